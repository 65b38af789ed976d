"""The thread that looks after what a worker holds in one store, whatever its handlers do to the loop."""

import asyncio
import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from functools import partial
from time import monotonic, sleep
from typing import TypeVar

from pgsquehub.contract import operations
from pgsquehub.contract.activity import RunningJob
from pgsquehub.contract.operations import Operation
from pgsquehub.errors import ConfigurationError, StoreError, StoreUnavailable
from pgsquehub.worker.announcer import Announcer
from pgsquehub.worker.attempt import Attempt
from pgsquehub.worker.backlog import LONGEST_WAIT
from pgsquehub.worker.feed import Feed
from pgsquehub.worker.loop_probe import LoopProbe
from pgsquehub.worker.runner import Runner
from pgsquehub.worker.settings import WorkerSettings
from pgsquehub.worker.settling import forget, settlement_of
from pgsquehub.worker.slow_jobs import SlowJobs

logger = logging.getLogger("pgsquehub.worker")

T = TypeVar("T")

_STORE_ERRORS = (StoreError, ConfigurationError)  # Redis raises the latter once its password has changed
_TICK = 0.5  # seconds; so a cancel reaches a handler, and its progress the store, within a second
# While jobs are reserved ahead, and for `_QUICK_FOR` seconds after, it looks for overdue ones more often.
_QUICK_TICK, _QUICK_FOR = LONGEST_WAIT / 5, 1.0
_STARVED_FOR = 1.0  # seconds; a loop that has not run for longer counts as blocked, whatever the cause


class Monitor:
    """Renews leases, stores progress, passes on cancels, and hands back jobs that have waited too long."""

    def __init__(
        self,
        feed: Feed,
        runner: Runner,
        announcer: Announcer,
        settings: WorkerSettings,
        crash: Callable[[BaseException], None],
    ) -> None:
        self._feed = feed
        self._source = feed.source
        self._runner = runner
        self._announcer = announcer
        self._settings = settings
        self._crash = crash
        self._loop = asyncio.get_running_loop()
        self._probe = LoopProbe(self._loop)
        self._slow_jobs = SlowJobs(settings.lease)
        self._session = feed.source.connection.backend.session(feed.worker_id)
        self._tick = min(settings.lease / 8, _TICK)
        self._quick_until = 0.0
        self._nudged = threading.Event()
        self._is_stopped = False
        self._has_own_connection = True
        self.is_failing = False
        self.has_announced_stop = asyncio.Event()  # the store knows that the worker has stopped
        if settings.claim is None:
            feed.on_reserving_ahead = self._tick_quickly
        threading.Thread(target=self._run, name="pgsquehub-monitor", daemon=True).start()

    def stop(self) -> None:
        """Announce that the worker has stopped. The thread stays to settle jobs whose handlers still run."""
        self._is_stopped = True
        self._nudged.set()

    def _tick_quickly(self, now: float) -> None:
        was_slowing = self._quick_until < now + LONGEST_WAIT
        self._quick_until = now + _QUICK_FOR
        if was_slowing:
            self._nudged.set()

    def _run(self) -> None:
        try:
            with closing(self._session):
                # Connect now. By the first renewal, the server may have no connection to spare.
                with suppress(*_STORE_ERRORS):
                    self._session.run(operations.inspect())
                self._watch()
                with suppress(*_STORE_ERRORS):
                    self._session.run(self._announcer.announcing((), monotonic(), lifetime=0))
                self._on_loop(self.has_announced_stop.set)
                self._settle_remaining()
        except BaseException as error:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._crash, error)

    def _watch(self) -> None:
        renew_at = 0.0
        while not self._is_stopped:
            if (now := monotonic()) >= renew_at:
                renew_at = now + self._tick
                self._renew_and_report()
            self._undo_unread()
            self._hand_back_overdue()
            is_quick = monotonic() < self._quick_until
            self._nudged.wait(min(_QUICK_TICK, self._tick) if is_quick else renew_at - monotonic())
            self._nudged.clear()

    def _renew_and_report(self) -> None:
        now, held = monotonic(), list(self._source.held.copy().values())
        running = [attempt for attempt in held if attempt.began and attempt.ending is None]
        self._slow_jobs.check(running, now)
        due = [attempt for attempt in held if now - attempt.renewed_at >= self._settings.lease / 4]
        # A job that has only just started will most likely be over before anyone could look at it.
        lasting = [each for each in running if now - each.began > LONGEST_WAIT and not each.is_lost]
        unchecked = [each for each in held if each.ending is None and now - each.renewed_at > LONGEST_WAIT]
        try:
            self._renew(due, self._settings.lease)
        except _STORE_ERRORS as error:
            if not self.is_failing:
                logger.warning("Leases cannot be renewed, so running jobs may be started again: %s", error)
            self.is_failing = True
            return
        self.is_failing = False
        with suppress(*_STORE_ERRORS):  # the feed and the next renewal report outages
            self._report(lasting)
            self._renew([attempt for attempt in unchecked if attempt.renewed_at < now], lease=None)
            ids = tuple(attempt.reservation.id for attempt in running)
            if self._announcer.is_due(ids, now) and not self._is_stopped:
                self._call(self._announcer.announcing(ids, now))

    def _renew(self, attempts: list[Attempt], lease: float | None) -> None:
        """Renew the leases, and stop the jobs that are cancelled or lost.

        With no lease, do only the latter.
        """
        if not attempts:
            return
        now, by_id = monotonic(), {attempt.reservation.id: attempt for attempt in attempts}
        tokens = [attempt.reservation.token for attempt in by_id.values()]
        renewed = self._call(operations.renew(list(by_id), tokens, lease))
        if renewed.lease_until is not None:
            for attempt in by_id.values():
                attempt.renewed_at, attempt.lease_until = max(attempt.renewed_at, now), renewed.lease_until
        for job_id in renewed.cancelled:
            by_id[job_id].context.cancel_requested = True
        for job_id in renewed.lost:
            by_id[job_id].mark_lost()
        for job_id in (*renewed.interrupted, *renewed.lost):
            self._cancel(by_id[job_id])

    def _cancel(self, attempt: Attempt) -> None:
        attempt.start_by = -math.inf
        if not attempt.began:
            self._on_loop(partial(self._runner.cancel_unstarted, attempt))
        elif attempt.ending is None and attempt.cancellation == "possible":
            attempt.cancellation, attempt.cancelled_at = "requested", monotonic()
            attempt.context.cancel_requested = True
            cause = "has lost its reservation" if attempt.is_lost else "has been cancelled"
            logger.warning("%r %s, so its handler is told to stop", attempt, cause)
            self._on_loop(partial(self._runner.cancel, attempt))

    def _report(self, running: list[Attempt]) -> None:
        reports = {}
        for attempt in running:
            waited = attempt.take_wait() if attempt.is_ahead else None
            progress = attempt.context.latest_progress
            if waited is not None or progress != attempt.reported_progress:
                reports[attempt] = RunningJob(
                    attempt.reservation.id, attempt.reservation.token, waited, progress
                )
        if reports and self._call(operations.report_running(list(reports.values()))) == len(reports):
            for attempt, sent in reports.items():
                attempt.reported_progress = sent.progress

    def _hand_back_overdue(self) -> None:
        if not (overdue := self._runner.backlog.take_overdue(self._source, monotonic())):
            return
        for attempt in overdue:
            attempt.state, attempt.ending = "ended", attempt.handed_back()
        try:
            self._call(operations.exchange(settlement_of(overdue)))
        except _STORE_ERRORS:
            self._on_loop(lambda: self._source.ended.extend(overdue))  # the feed will try again
        else:
            forget(overdue)
        self._on_loop(self._feed.after_settling_elsewhere)

    def _undo_unread(self) -> None:
        """Hand back the jobs of a reply that the loop cannot read, because a handler is blocking it."""
        for number, sent_at in self._feed.unread.copy().items():
            if not self._is_loop_blocked() or monotonic() < sent_at + LONGEST_WAIT:
                continue
            if self._feed.unread.pop(number, None) is not None:
                with suppress(*_STORE_ERRORS):  # the feed hands them back when it reads the reply
                    self._session.run(self._feed.undoing(number))

    def _is_loop_blocked(self) -> bool:
        """Whether a handler blocks the loop.

        A loop that only lacks CPU gets longer: undoing adds to the load.
        """
        seconds = self._probe.blocked_for()
        return seconds > _STARVED_FOR or (seconds > LONGEST_WAIT / 2 and bool(self._probe.attempt_on_stack()))

    def _settle_remaining(self) -> None:
        for number in list(self._feed.unread):
            with suppress(*_STORE_ERRORS):
                self._session.run(self._feed.undoing(number))
        while held := list(self._source.held.copy().values()):
            if ended := [attempt for attempt in held if attempt.ending is not None]:
                try:
                    self._session.run(operations.exchange(settlement_of(ended)))
                except _STORE_ERRORS as error:
                    logger.warning("%r will be run again when the lease expires: %s", ended, error)
                forget(ended)
            else:
                self._renew_and_report()
                sleep(self._tick)

    def _call(self, operation: Operation[T]) -> T:
        """Run an operation on this thread's own connection, or on the feed's if that cannot be had."""
        try:
            reply = self._session.run(operation)
        except (StoreUnavailable, ConfigurationError) as error:
            if self._is_stopped or self._feed.is_failing:
                raise
            return self._call_through_feed(operation, error)
        self._has_own_connection = True
        return reply

    def _call_through_feed(self, operation: Operation[T], own_error: Exception) -> T:
        call = self._feed.call(operation)
        try:
            # It is not cancelled if it is late, since that would close the feed's connection.
            reply = asyncio.run_coroutine_threadsafe(call, self._loop).result(self._settings.lease / 4)
        except RuntimeError:  # the loop has closed
            call.close()
            raise own_error from None
        except (TimeoutError, CancelledError):
            raise own_error from None
        if self._has_own_connection:
            logger.warning(
                "Leases have no connection of their own, so they share the worker's: %s", own_error
            )
        self._has_own_connection = False
        return reply

    def _on_loop(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed, and `_settle_remaining` takes over
            self._loop.call_soon_threadsafe(callback)

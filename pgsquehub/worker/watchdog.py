"""Watches the event loop from a thread, and settles for it when a handler has blocked it for good."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress

from pgsquehub.worker.attempt import Attempt
from pgsquehub.worker.feed import Feed
from pgsquehub.worker.handlers import Handlers
from pgsquehub.worker.launch import exit_now
from pgsquehub.worker.leases import settle_apart
from pgsquehub.worker.shift import Shift

logger = logging.getLogger("pgsquehub.worker")

TICK = 0.25
_OVERDUE = 2.0  # seconds past its timeout, for a blocking call to return by itself
_TIME_TO_SETTLE = 3.0


def start_vital_thread(name: str, work: Callable[[], None]) -> None:
    """If it dies, so does the process."""

    def run() -> None:
        try:
            work()
        except BaseException:
            logger.exception("The thread %s has died", name)
            exit_now(1)

    threading.Thread(target=run, name=name, daemon=True).start()


class Watchdog:
    """Made on the loop, and then used from another thread."""

    def __init__(self, shift: Shift) -> None:
        self._shift = shift
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        # Counted in ticks, so that time for which the whole process was suspended is left out.
        self.blocked_for = 0.0

    def tick(self) -> None:
        self.blocked_for += TICK
        if self.blocked_for == TICK:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(setattr, self, "blocked_for", 0.0)

    def is_hopeless(self) -> bool:
        """What blocks the loop is well past its timeout, and no thread has a job that it may yet finish."""
        if self.blocked_for < _OVERDUE or not any(_is_overdue(attempt) for attempt in self._suspects()):
            return False
        return all(_is_overdue(attempt) for attempt in self._running(is_async=False))

    def settle_everything(self) -> None:
        """The caller must then end the process. Only an attempt that is past its timeout spends a try."""
        frame = sys._current_frames().get(self._loop_thread)
        place = "".join(traceback.format_stack(frame, limit=3)).rstrip()
        logger.error("A handler is blocking the event loop, and cannot be interrupted. It is at:\n%s", place)
        for attempt in [*self._suspects(), *self._running(is_async=False)]:
            attempt.timed_out |= _is_overdue(attempt, by=0)
        settling = [threading.Thread(target=self._settle, args=[f], daemon=True) for f in self._shift.feeds]
        for thread in settling:
            thread.start()
        for thread in settling:
            thread.join(_TIME_TO_SETTLE)

    def _settle(self, feed: Feed) -> None:
        held = list(feed.held.values())
        for attempt in held:
            attempt.lost = True  # so that it does not start, should the loop come back just now
        for attempt in held:
            attempt.outcome = self._shift.runner.parting_outcome(attempt)
        with closing(feed.connection.backend.session()) as session:
            settle_apart(session, held)

    def _running(self, is_async: bool) -> list[Attempt]:
        started = [attempt for attempt in list(self._shift.runner.running) if attempt.began]
        return [a for a in started if not a.ended and a.job.__job__.is_async == is_async]

    def _suspects(self) -> list[Attempt]:
        """The handler on the loop's stack. A task that a handler started could be any handler's."""
        frame = sys._current_frames().get(self._loop_thread)
        while frame:
            if frame.f_code is Handlers.arun.__code__:
                return [frame.f_locals["attempt"]]
            frame = frame.f_back
        return self._running(is_async=True)


def _is_overdue(attempt: Attempt, by: float = _OVERDUE) -> bool:
    return attempt.timeout is not None and time.monotonic() > attempt.began + attempt.timeout + by

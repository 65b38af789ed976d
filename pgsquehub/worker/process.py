"""A worker that has the process to itself, and so can end handlers by ending the process."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Unpack

from pgsquehub.client.core import BaseQueue
from pgsquehub.worker.launch import Launch, exit_now
from pgsquehub.worker.settings import StopReason, WorkerOptions
from pgsquehub.worker.shift import Shift
from pgsquehub.worker.watchdog import TICK, Watchdog, start_vital_thread
from pgsquehub.worker.worker import Worker

logger = logging.getLogger("pgsquehub.worker")

WIND_UP_LIMIT = 10.0  # seconds to settle and exit, after the grace
_HURRIED_LIMIT = 1.5  # the same after a second signal, or while a handler that was given up still runs


class ProcessWorker(Worker):
    owns_process = True

    def __init__(
        self, launch: Launch, queue: BaseQueue, queues: Iterable[str], **options: Unpack[WorkerOptions]
    ) -> None:
        super().__init__(queue, queues, **options)
        self.shift: Shift | None = None
        self.on_change: Callable[[], None] = lambda: None  # called once it has started, and once stopped
        self._launch = launch
        self._watchdog: Watchdog | None = None
        self._asked_for: StopReason | None = None
        self._grace_ends = self._leave_by = self._time_is_up = math.inf
        self._has_finished = False
        self._exit_code = 0
        self._leaving = threading.Lock()

    @property
    def stopping_for(self) -> StopReason | None:
        return self._asked_for or (self.shift.reason if self.shift else None)

    def run(self) -> StopReason:
        start_vital_thread("pgsquehub-watchdog", self._watch)
        return super().run()

    def stop_for(self, reason: StopReason, grace: float) -> None:
        self._asked_for = reason if reason == "signal" else self._asked_for or reason
        self._grace_ends = min(self._grace_ends, time.monotonic() + grace)
        self._leave_within(grace + WIND_UP_LIMIT)
        super().stop_for(reason, grace)

    def on_signal(self, is_repeated: bool) -> None:
        super().on_signal(is_repeated)
        if is_repeated:
            self._leave_within(_HURRIED_LIMIT)

    async def _start(self) -> Shift:
        self.shift = shift = await super()._start()
        self._watchdog = Watchdog(shift)
        self._time_is_up = time.monotonic() + (self.settings.max_time or math.inf)
        self.on_change()
        return shift

    async def _finish(self, shift: Shift) -> StopReason:
        try:
            reason = await super()._finish(shift)
        except BaseException:
            self._exit_code = 1
            raise
        finally:
            self._has_finished = True
            # Python's own exit waits for every task and thread that a handler has left behind.
            self._leave_within(_HURRIED_LIMIT if shift.runner.has_abandoned else WIND_UP_LIMIT)
        self.on_change()
        if reason == "stuck":
            self._leave()
        return reason

    def _leave_within(self, seconds: float) -> None:
        self._leave_by = min(self._leave_by, time.monotonic() + seconds)

    def _watch(self) -> None:
        while time.monotonic() < self._leave_by:
            time.sleep(TICK)
            if self.shift and (watchdog := self._watchdog) and not self._has_finished:
                watchdog.tick()
                is_late = time.monotonic() >= self._grace_ends and watchdog.blocked_for > 2 * TICK
                if is_late or watchdog.is_hopeless():
                    self.shift.reason = self.stopping_for or "stuck"
                    watchdog.settle_everything()
                    self.shift.say_why_it_stopped()
                    self._leave()
        if not self._has_finished:
            logger.warning("Stopped: signal. Jobs that were not settled run again when their leases expire")
        self._leave()

    def _leave(self) -> NoReturn:
        with self._leaving:
            self.on_change()
            is_supervised = self._launch.inherited.lifeline is not None
            if self.stopping_for == "stuck" and not is_supervised and not self._exit_code:
                budgets = self._budgets_left()
                if all(left > 0 for left in budgets.values()):
                    logger.warning("Replacing this process, to be rid of a stuck handler")
                    self._launch.replace(budgets)
            exit_now(self._exit_code)

    def _budgets_left(self) -> dict[str, Any]:
        budgets = {}
        if self.settings.max_time:
            budgets["max_time"] = self._time_is_up - time.monotonic()
        if self.settings.max_jobs and self.shift:
            budgets["max_jobs"] = self.settings.max_jobs - self.shift.runner.started
        return budgets

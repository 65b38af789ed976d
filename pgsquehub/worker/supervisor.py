"""Keeps a number of worker processes running. It imports no application and opens no store."""

import logging
import math
import selectors
import time

from pgsquehub.errors import QueueError
from pgsquehub.worker.children import Child
from pgsquehub.worker.launch import Launch
from pgsquehub.worker.lifeline import Order, silence_limit
from pgsquehub.worker.process import WIND_UP_LIMIT
from pgsquehub.worker.settings import StopReason, WorkerSettings
from pgsquehub.worker.signals import stop_signals

logger = logging.getLogger("pgsquehub.worker")

_TICK, _QUICK_TICK = 0.2, 0.01
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0  # between crashes
_STEADY = 10.0  # a child that lived this long was not in a crash loop
_START_LIMIT = 120.0  # of silence; an import can keep a process from reporting
_MARGIN = 2.0  # a child gets the first chance to end itself


class Supervisor:
    def __init__(self, launch: Launch, processes: int, settings: WorkerSettings) -> None:
        self._launch = launch
        self._processes = processes
        self._settings = settings
        self._children: list[Child] = []
        # When to fill each, and after how many crashes. The first child goes alone, to try the configuration.
        self._vacancies = [(0.0, 0)]
        self._has_started = False
        self._reason: StopReason | None = None
        self._error: str | None = None
        self._signals: list[bool] = []
        self._time_is_up = self._kill_at = math.inf

    def run(self) -> StopReason:
        with stop_signals(self._signals.append):
            while self._children or self._vacancies:
                self._fill_vacancies()
                elapsed = self._wait()
                while self._signals:
                    self._stop("signal", is_repeated=self._signals.pop(0))
                if time.monotonic() >= self._time_is_up and not self._reason:
                    self._stop("max time")
                for child in list(self._children):
                    self._look_after(child, elapsed)
        if self._error:
            raise QueueError(self._error)
        logger.info("Every worker process has stopped: %s", self._reason or "empty")
        return self._reason or "empty"

    def _fill_vacancies(self) -> None:
        for vacancy in [vacancy for vacancy in self._vacancies if vacancy[0] <= time.monotonic()]:
            self._vacancies.remove(vacancy)
            try:
                self._children.append(Child(self._launch, vacancy[1]))
            except OSError as error:
                self._after_crash(f"A worker process could not be made: {error}.", vacancy[1])

    def _wait(self) -> float:
        """Gives the time that passed, leaving out any for which this process was itself suspended."""
        began = time.monotonic()
        with selectors.PollSelector() as selector:
            for child in self._children:
                if not child.lifeline.is_cut:
                    selector.register(child.lifeline.socket, selectors.EVENT_READ)
            is_one_exiting = len(selector.get_map()) < len(self._children)
            selector.select(_QUICK_TICK if is_one_exiting else _TICK)
        return min(time.monotonic() - began, 2 * _TICK)

    def _look_after(self, child: Child, elapsed: float) -> None:
        is_running = child.catch_up(elapsed)
        if child.report.has_started and not self._has_started:
            self._has_started = True
            self._time_is_up = time.monotonic() + (self._settings.max_time or math.inf)
            self._vacancies += [] if self._reason else [(0.0, 0)] * (self._processes - 1)
        if child.report.reason in ("restart", "max time") and not self._reason:
            self._stop(child.report.reason)  # the others may have started too late to know
        limit = max(silence_limit(self._settings), 0 if child.report.has_started else _START_LIMIT)
        if not is_running:
            self._children.remove(child)
            self._after_exit(child)
        elif child.silent_for > limit + _MARGIN or time.monotonic() > self._kill_at:
            logger.error("%s does not answer, and is being killed", child)
            child.process.kill()
            child.silent_for = 0.0

    def _after_exit(self, child: Child) -> None:
        failure, report = child.failure, child.report
        if self._reason:
            if failure and report.has_started:
                logger.error("%s", failure)
        elif failure and self._is_hopeless(child):
            self._give_up(failure)
        elif failure:
            self._after_crash(failure, child.crashes if time.monotonic() - child.born_at < _STEADY else 0)
        elif report.reason != "empty":
            logger.info("%s stopped (%s), and is being replaced", child, report.reason)
            self._vacancies.append((0.0, 0))

    def _is_hopeless(self, child: Child) -> bool:
        report = child.report
        if report.has_started and not report.error:
            return False
        if self._settings.stop_when_empty:
            return True
        return not report.is_outage and not any(other.report.has_started for other in self._children)

    def _after_crash(self, failure: str, crashes: int) -> None:
        if not self._has_started:
            self._give_up(failure)
            return
        pause = min(_FIRST_PAUSE * 2 ** min(crashes, 10), _LONGEST_PAUSE)
        logger.error("%s Starting another in %g s", failure, pause)
        self._vacancies.append((time.monotonic() + pause, crashes + 1))

    def _give_up(self, failure: str) -> None:
        self._error = failure
        self._stop("signal")

    def _stop(self, reason: StopReason, is_repeated: bool = False) -> None:
        self._reason = reason
        self._vacancies.clear()
        if reason == "signal":
            patience = _MARGIN if is_repeated else self._settings.grace + WIND_UP_LIMIT
            self._kill_at = min(self._kill_at, time.monotonic() + patience + _MARGIN)
        for child in self._children:
            child.lifeline.send(Order(reason, is_repeated))

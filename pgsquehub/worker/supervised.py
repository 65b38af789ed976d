"""A worker process's side of being supervised."""

import faulthandler
import logging
import math
import selectors
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pgsquehub.errors import QueueError, StoreUnavailable
from pgsquehub.worker.launch import exit_now
from pgsquehub.worker.lifeline import Lifeline, Order, Report, silence_limit
from pgsquehub.worker.process import ProcessWorker
from pgsquehub.worker.watchdog import start_vital_thread

logger = logging.getLogger("pgsquehub.worker")

_REPORT_INTERVAL, _ORPHAN_GRACE = 0.5, 1.0
_STDERR = 2


class Supervised:
    def __init__(self, lifeline: int) -> None:
        self._lifeline = Lifeline(socket.socket(fileno=lifeline), Order)
        self._worker: ProcessWorker | None = None
        self._report = Report()
        self._reporting = threading.Lock()
        start_vital_thread("pgsquehub-lifeline", self._listen)

    def attach(self, worker: ProcessWorker) -> None:
        self._worker = worker
        worker.on_change = self._send_report

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """The supervisor shows them, once, and decides whether to go on."""
        try:
            yield
        except QueueError as error:
            self._report.error, self._report.is_outage = str(error), isinstance(error, StoreUnavailable)
            self._send_report()
            raise SystemExit(1) from None

    def _send_report(self) -> None:
        with self._reporting:
            if worker := self._worker:
                self._report.reason = worker.stopping_for
                self._report.has_started = worker.shift is not None
                # Needs no GIL: so it ends, and shows, a handler that keeps every other thread from running.
                limit = min(silence_limit(worker.settings), 86_400)
                faulthandler.dump_traceback_later(limit, file=_STDERR, exit=True)
            self._lifeline.send(self._report)

    def _listen(self) -> None:
        selector = selectors.PollSelector()
        selector.register(self._lifeline.socket, selectors.EVENT_READ)
        while not self._lifeline.is_cut:
            selector.select(_REPORT_INTERVAL)
            for order in self._lifeline.receive():
                self._obey(order)
            self._send_report()
        if self._worker is None:
            exit_now(1)
        logger.error("The supervisor has gone, so this worker is stopping")
        self._worker.stop_for("signal", min(self._worker.settings.grace, _ORPHAN_GRACE))

    def _obey(self, order: Order) -> None:
        if self._worker is None:
            exit_now(0)
        if order.reason == "signal":
            # Counted apart from this process's own signals, since Ctrl-C arrives both ways.
            self._worker.on_signal(order.is_repeated)
        else:
            self._worker.stop_for(order.reason, math.inf)

"""A worker process, as its supervisor sees it."""

import signal
import socket
import time

from pgsquehub.worker.launch import Launch
from pgsquehub.worker.lifeline import Lifeline, Report


class Child:
    def __init__(self, launch: Launch, crashes: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = launch.child(theirs.fileno())
        self.lifeline = Lifeline(ours, Report)
        self.report = Report()
        self.crashes = crashes  # how many of those it replaces crashed in a row
        self.born_at = time.monotonic()
        self.silent_for = 0.0

    def __str__(self) -> str:
        return f"Worker process {self.process.pid}"

    def catch_up(self, elapsed: float) -> bool:
        """Read its reports. False if it has ended."""
        is_running = self.process.poll() is None  # asked first, so that its last words are not missed
        self.silent_for += elapsed
        if reports := self.lifeline.receive():
            self.report, self.silent_for = reports[-1], 0.0
        if not is_running:
            self.lifeline.socket.close()
        return is_running

    @property
    def failure(self) -> str | None:
        """Once it has ended: what went wrong, if anything."""
        code = self.process.returncode
        if self.report.error:
            return self.report.error
        if code < 0:
            return f"{self} was ended by signal {-code} ({signal.strsignal(-code)})."
        return None if code == 0 and self.report.reason else f"{self} exited with code {code}."

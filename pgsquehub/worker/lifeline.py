"""The socket between a supervisor and a child: orders go down it, and reports come up.

The kernel closes it however the supervisor ends, which is how a child knows not to live on.
"""

import socket
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec

from pgsquehub.worker.settings import StopReason, WorkerSettings

T = TypeVar("T")


class Order(msgspec.Struct):
    reason: StopReason
    is_repeated: bool = False


class Report(msgspec.Struct):
    has_started: bool = False
    reason: StopReason | None = None  # why it is stopping
    error: str | None = None
    is_outage: bool = False  # the error may pass by itself


def silence_limit(settings: WorkerSettings) -> float:
    """A process that has been silent this long has lost its leases, and so has nothing left to finish."""
    return max(settings.lease, 10.0)


class Lifeline(Generic[T]):
    """Never blocks, so that a frozen process at one end cannot hold up the other."""

    def __init__(self, end: socket.socket, incoming: type[T]) -> None:
        end.setblocking(False)
        end.set_inheritable(False)
        self.socket = end
        self.is_cut = False
        self._decoder = msgspec.json.Decoder(incoming)
        self._unread = b""

    def send(self, message: Order | Report) -> None:
        with suppress(OSError):
            self.socket.send(msgspec.json.encode(message) + b"\n")

    def receive(self) -> list[T]:
        try:
            while data := self.socket.recv(65536):
                self._unread += data
            self.is_cut = True
        except OSError as error:
            self.is_cut = not isinstance(error, BlockingIOError)
        lines, _, self._unread = self._unread.rpartition(b"\n")
        return self._decoder.decode_lines(lines)

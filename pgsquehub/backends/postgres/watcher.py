"""Waits on an event loop for a socket."""

import asyncio
import os
import weakref
from contextlib import suppress


class Watcher:
    """Stays registered between waits, since registering anew costs a tenth of a small call.

    It watches a copy of the socket: libpq closes its own without warning, and the number gets reused.
    """

    def __init__(self, socket: int) -> None:
        self.loop = asyncio.get_running_loop()
        self._socket = os.dup(socket)
        self._close_socket = weakref.finalize(self, os.close, self._socket)
        self._ready: asyncio.Future[bool] | None = None
        self._is_registered = False

    async def wait(self, or_writable: bool, seconds: float) -> bool:
        """False if the time ran out. It may be true with nothing to read."""
        loop = self.loop
        ready: asyncio.Future[bool] = loop.create_future()
        self._ready = ready
        if not self._is_registered:
            loop.add_reader(self._socket, self._resolve, True)
            self._is_registered = True
        if or_writable:
            loop.add_writer(self._socket, self._resolve, True)
        timer = loop.call_later(seconds, self._resolve, False)
        try:
            return await ready
        finally:
            self._ready = None
            timer.cancel()
            if or_writable:
                loop.remove_writer(self._socket)

    def close(self) -> None:
        """Safe from any thread."""
        with suppress(RuntimeError):  # the loop has closed, and let go of the socket
            self.loop.call_soon_threadsafe(self._close)

    def _close(self) -> None:
        self._unregister()
        self._close_socket()

    def _resolve(self, outcome: bool) -> None:
        if self._ready is None:  # someone else is using the connection, or it has died
            self._unregister()
        elif not self._ready.done():
            self._ready.set_result(outcome)

    def _unregister(self) -> None:
        if self._is_registered:
            self.loop.remove_reader(self._socket)
            self._is_registered = False

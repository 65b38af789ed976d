"""SIGTERM and SIGINT, as a request to stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_signals(stop: Callable[[bool], None]) -> Iterator[None]:
    """`stop` is told whether the signal is a repeat. Only the main thread can have signals."""
    owner, count = os.getpid(), 0

    def handle(number: int, frame: object) -> None:
        nonlocal count
        if os.getpid() == owner:
            count += 1
            stop(count > 1)
        else:  # a handler's fork, such as a multiprocessing pool's, expects to die of it
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

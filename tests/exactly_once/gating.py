"""Holds a job's first attempt until the test creates a file, its gate."""

from pathlib import Path

from tests.support.waiting import wait_until


def must_wait(booking, context):
    if not booking.gate or context.attempt > 1 or Path(booking.gate).exists():
        return False
    Path(f"{booking.gate}.{booking.seat}").touch()
    return True


def wait_at_gate(gate, count):
    """Waits until this many handlers have written, and have no statement under way.

    Their locks would not show that, since the server takes them before the handler reads its reply.
    """
    wait_until(lambda: len(list(gate.parent.glob(f"{gate.name}.*"))) == count, 30)

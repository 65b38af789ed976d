"""Holds a job's first attempt until the test creates a file, its gate."""

from pathlib import Path


def must_wait(booking, context):
    if not booking.gate or context.attempt > 1 or Path(booking.gate).exists():
        return False
    Path(f"{booking.gate}.{booking.seat}").touch()
    return True


def count_arrivals(gate):
    return len(list(gate.parent.glob(f"{gate.name}.*")))

import time

import psycopg

from pgsquehub import StoreUnavailable

PATIENCE = 120


def insist(call, *arguments):
    """Repeats a call, which must be safe to repeat, until the store answers."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return call(*arguments)
        except (StoreUnavailable, psycopg.OperationalError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)

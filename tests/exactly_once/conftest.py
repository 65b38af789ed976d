import threading
from contextlib import contextmanager

import pytest

from pgsquehub import Worker
from tests.exactly_once.app import TABLES, LoopBooking, ThreadBooking
from tests.exactly_once.gating import count_arrivals
from tests.support.waiting import wait_until


class Shop:
    """What another connection sees of the bookings."""

    def __init__(self, sql, gate):
        self._sql, self._gate = sql, gate
        sql.execute(TABLES)

    def committed(self):
        """Seats sold, the attempts that booked them, and the confirmations dispatched."""
        return self._sql.execute("""
            select (select sum(sold) from seats), array(select attempt from bookings),
                (select count(*) from pgsquehub.queue_jobs where job = 'booking.confirm')
        """).fetchone()

    def open_transactions(self):
        """Those in which a handler has done its writing."""
        return self._sql.execute("""
            select count(*) from pg_locks
            where relation = 'pgsquehub.queue_jobs'::regclass and mode = 'RowExclusiveLock'
                and pid in (select pid from pg_locks where relation = 'seats'::regclass)
                and database = (select oid from pg_database where datname = current_database())
        """).fetchone()[0]

    def wait_for_transactions(self, count):
        """Waits until this many are open, with their handlers at the gate.

        Locks alone would not do, since the server takes them before a handler has read its reply.
        """
        wait_until(lambda: count_arrivals(self._gate) >= count and self.open_transactions() == count, 30)


@pytest.fixture
def shop(sql, gate):
    return Shop(sql, gate)


@pytest.fixture(params=[ThreadBooking, LoopBooking], ids=["sync", "async"])
def booking(request):
    return request.param


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def working(queue, gate):
    """`with working():` runs a worker in the background. On leaving, it opens the gate and lets jobs end."""

    @contextmanager
    def work(**options):
        worker = Worker(queue, **options)
        thread = threading.Thread(target=worker.run)
        thread.start()
        try:
            yield
        finally:
            gate.touch()
            worker.stop()
            thread.join()

    return work

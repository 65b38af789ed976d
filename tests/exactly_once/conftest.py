import threading
from contextlib import contextmanager

import pytest

from pgsquehub import Worker
from tests.exactly_once.app import TABLES, LoopBooking, ThreadBooking
from tests.support.waiting import wait_until


class Shop:
    """What another connection sees of the bookings."""

    def __init__(self, sql):
        self._sql = sql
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
                and pid in (select pid from pg_locks where relation = 'bookings'::regclass)
                and database = (select oid from pg_database where datname = current_database())
        """).fetchone()[0]

    def wait_for_no_transactions(self):
        wait_until(lambda: self.open_transactions() == 0, 30)


@pytest.fixture
def shop(sql):
    return Shop(sql)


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

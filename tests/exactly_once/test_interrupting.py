"""An interrupted job commits nothing, and leaves nothing running on the server."""

from tests.support.waiting import wait_until

SLEEPING = (
    "select count(*) from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
)


def test_a_statement_that_is_under_way_is_cancelled(booking, postgres_url, queue, shop, sql, working):
    job_id = queue.dispatch(booking(postgres_url, then="query", seconds=20))
    with working():
        wait_until(lambda: sql.execute(SLEEPING).fetchone() == (1,))
        queue.cancel(job_id, interrupt=True)
        wait_until(lambda: queue.job(job_id).state == "cancelled", 10)
    assert (sql.execute(SLEEPING).fetchone(), shop.committed()) == ((0,), (0, [], 0))


def test_a_job_that_waits_for_a_transaction_never_starts(booking, postgres_url, queue, shop, gate, working):
    first, second = queue.dispatch_many([booking(postgres_url, 1, str(gate)), booking(postgres_url, 2)])
    with working(transactions=1):
        shop.wait_for_transactions(1)
        queue.cancel(second, interrupt=True)
        wait_until(lambda: queue.job(second).state == "cancelled", 5)
    assert (queue.job(first).state, shop.committed()) == ("succeeded", (1, [1], 1))

"""A handler's writes, the jobs it dispatches and its acknowledgement commit together or not at all."""

import pytest

from pgsquehub import Batch, Queue, Unsupported, Worker
from tests.exactly_once.app import ThreadBooking
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

NOTHING = (0, [], 0)
ONCE = (1, [1], 1)


def drain(queue):
    Worker(queue, stop_when_empty=True).run()


def test_nothing_shows_until_the_handler_returns(booking, postgres_url, queue, shop, gate, working):
    job_id = queue.dispatch(booking(postgres_url, gate=str(gate)))
    with working():
        shop.wait_for_transactions(1)
        assert shop.committed() == NOTHING

    assert shop.committed() == ONCE
    assert queue.result(job_id, timeout=0) == "seat 1"
    assert queue.diagnostics().processed == 1


def test_one_transaction_writes_dispatches_acknowledges_and_advances(booking, postgres_url, queue, shop, sql):
    queue.chain([booking(postgres_url), booking(postgres_url, seat=2)])

    Worker(queue, once=True).run()

    writers = sql.execute("""
        select xmin::text from bookings
        union all select xmin::text from pgsquehub.queue_jobs -- the confirmation, and the second step
        union all select xmin::text from pgsquehub.queue_results
        union all select xmin::text from pgsquehub.queue_compositions
    """).fetchall()
    assert writers == [writers[0]] * 5


@pytest.mark.parametrize("then", ["raise", "exit", "fail", "commit", "swallow an error"])
def test_a_failed_attempt_leaves_nothing_but_its_record(booking, then, postgres_url, queue, shop):
    job_id = queue.dispatch(booking(postgres_url, then=then), tries=2)

    drain(queue)

    assert shop.committed() == NOTHING
    assert queue.failed.get(job_id).attempts == (1 if then == "fail" else 2)


def test_putting_the_job_back_rolls_back(booking, postgres_url, queue, shop):
    queue.dispatch(booking(postgres_url, then="release"))

    drain(queue)

    assert shop.committed() == NOTHING
    assert [status.delayed for status in queue.status()] == [1]


def test_a_refused_commit_takes_the_acknowledgement_with_it(booking, postgres_url, queue, shop):
    no_such_seat = 99
    chain = queue.chain([booking(postgres_url, no_such_seat), booking(postgres_url)], tries=1)

    drain(queue)

    assert shop.committed() == NOTHING
    assert [record.error_type.rpartition(".")[2] for record in queue.failed.list()] == ["ForeignKeyViolation"]
    assert (chain.status().state, chain.status().succeeded) == ("failed", 0)


@pytest.mark.parametrize("then", ["sleep", "query", "block"])
def test_a_timeout_rolls_back(booking, then, postgres_url, queue, shop):
    job_id = queue.dispatch(booking(postgres_url, then=then, seconds=0.3), tries=1, timeout=0.15)

    drain(queue)

    wait_until(lambda: queue.failed.get(job_id))  # a thread that overran is settled when it ends
    assert queue.failed.get(job_id).error_type.endswith("JobTimeout")
    shop.wait_for_transactions(0)
    assert shop.committed() == NOTHING


def test_a_lost_reservation_rolls_back(booking, postgres_url, queue, shop, sql, gate, working):
    queue.dispatch(booking(postgres_url, gate=str(gate)))
    with working():
        shop.wait_for_transactions(1)
        with sql.transaction():
            sql.execute("update pgsquehub.queue_jobs set lease_until = '-infinity'")
            taken = sql.execute("select id, token from pgsquehub.reserve()").fetchone()

    assert shop.committed() == NOTHING
    assert sql.execute("select pgsquehub.ack(%s, %s)", taken).fetchone() == (True,)


def test_a_commit_whose_reply_is_lost_counts_once(booking, postgres_url, queue, shop):
    with Proxy(postgres_url) as proxy, Queue(proxy.url) as behind_proxy:
        job_id = queue.dispatch(booking(proxy.url))
        proxy.drop_next_reply(containing=b"COMMIT\0")
        drain(behind_proxy)

    assert proxy.dropped_replies == 1
    assert shop.committed() == ONCE
    assert queue.result(job_id, timeout=0) == "seat 1"


def test_a_member_cancelled_while_waiting_for_a_connection_is_skipped(
    postgres_url, queue, shop, gate, working
):
    batch = queue.batch([ThreadBooking(postgres_url, seat, str(gate)) for seat in (1, 2)])
    with working(transactions=1):
        shop.wait_for_transactions(1)
        assert batch.cancel()
        gate.touch()
        status = batch.wait(timeout=15)

    assert (status.state, status.succeeded, status.cancelled) == ("cancelled", 1, 1)
    assert shop.committed() == ONCE


@pytest.mark.parametrize(
    "send",
    [
        lambda queue, job: queue.dispatch(job),
        lambda queue, job: queue.dispatch_many([job]),
        lambda queue, job: queue.push(job.__job__.name, {"url": ""}),
        lambda queue, job: queue.after_commit(job),
        lambda queue, job: queue.chain([Batch([job])]),
    ],
    ids=["dispatch", "dispatch_many", "push", "after_commit", "chain"],
)
def test_redis_refuses_such_a_job_at_dispatch(booking, send, redis_url):
    with Queue(redis_url) as queue:
        with pytest.raises(Unsupported, match="PostgreSQL"):
            send(queue, booking(""))
        assert queue.status() == []

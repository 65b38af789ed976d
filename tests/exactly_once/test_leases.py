"""A transaction lasts for as long as its worker lives, and no longer."""

import os
import signal

import pytest

from tests.exactly_once.app import LoopBooking, ThreadBooking
from tests.support.waiting import wait_until

LEASE = 1


@pytest.fixture
def held_in_another_process(spawn, postgres_url, queue, shop, gate):
    """A worker process with a sync and an async handler in mid-transaction, and the ids of their jobs."""
    ids = queue.dispatch_many(
        [ThreadBooking(postgres_url, 1, str(gate)), LoopBooking(postgres_url, 2, str(gate))]
    )
    process = spawn("work", "tests.exactly_once.app", "--lease", LEASE, env={"DATABASE_URL": postgres_url})
    shop.wait_for_transactions(2)
    return process, ids


def test_a_killed_workers_writes_are_made_once_by_the_retry(held_in_another_process, queue, shop, working):
    process, ids = held_in_another_process

    process.kill_group()

    with working():
        assert [queue.result(job_id, timeout=30) for job_id in ids] == ["seat 1", "seat 2"]
    assert shop.committed() == (2, [2, 2], 2)


def test_the_server_ends_a_frozen_workers_transaction(
    held_in_another_process, postgres_url, queue, shop, working
):
    process, ids = held_in_another_process

    os.killpg(process.pid, signal.SIGSTOP)

    with working():  # the retries need the seats that the frozen worker has locked
        assert [queue.result(job_id, timeout=30) for job_id in ids] == ["seat 1", "seat 2"]
    os.killpg(process.pid, signal.SIGCONT)
    wait_until(lambda: process.output.count("the token is stale") == 2, message=lambda: process.output)
    assert shop.committed() == (2, [2, 2], 2)

    after_thawing = queue.dispatch(ThreadBooking(postgres_url, 3))
    assert queue.result(after_thawing, timeout=30) == "seat 3"


def test_a_slow_handler_outlasts_the_lease(postgres_url, queue, shop, sql, gate, working):
    ways = [(kind, then) for kind in (ThreadBooking, LoopBooking) for then in ("sleep", "query")]
    ways.append((LoopBooking, "block"))
    ids = queue.dispatch_many(
        kind(postgres_url, seat, str(gate), then, 2.5 * LEASE) for seat, (kind, then) in enumerate(ways, 1)
    )

    def all_end_with_none_up_for_grabs():
        assert sql.execute("select from pgsquehub.reserve()").fetchall() == []
        return shop.open_transactions() == 0

    with working(lease=LEASE):
        shop.wait_for_transactions(5)
        gate.touch()
        wait_until(all_end_with_none_up_for_grabs, interval=0.05)

    assert [queue.result(job_id, timeout=0) for job_id in ids] == [f"seat {seat}" for seat in range(1, 6)]
    assert shop.committed() == (5, [1] * 5, 5)


def test_connections_are_bounded_and_renewal_needs_none_of_them(
    postgres_url, queue, shop, sql, gate, working
):
    kinds = [ThreadBooking, LoopBooking] * 4
    ids = queue.dispatch_many(kind(postgres_url, seat, str(gate)) for seat, kind in enumerate(kinds, 1))
    open_at_once = set()

    def all_are_renewed_beyond(moment):
        open_at_once.add(shop.open_transactions())
        renewed = "select count(*) from pgsquehub.queue_jobs where lease_until > %s + %s * interval '1 s'"
        return sql.execute(renewed, [moment, 2.2 * LEASE]).fetchone() == (8,)

    with working(concurrency=8, transactions=2, lease=LEASE):
        shop.wait_for_transactions(2)
        [began] = sql.execute("select now()").fetchone()
        wait_until(lambda: all_are_renewed_beyond(began), interval=0.05)
        gate.touch()
        for job_id in ids:
            queue.result(job_id, timeout=30)

    assert open_at_once == {2}
    assert shop.committed() == (8, [1] * 8, 8)


def test_a_finished_handlers_work_commits_though_the_loop_is_blocked_as_it_acknowledges(
    postgres_url, queue, shop, working
):
    job_id = queue.dispatch(LoopBooking(postgres_url, then="block afterwards", seconds=2.5))
    with working(lease=LEASE):
        assert queue.result(job_id, timeout=30) == "seat 1"
    assert shop.committed() == (1, [1], 1)

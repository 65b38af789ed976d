"""Races on separate connections. An open transaction holds the winner in place while the loser arrives."""

import threading
import time
from functools import partial

import psycopg
import pytest

from pgsquehub.contract import operations
from pgsquehub.contract.producing import NewJob
from tests.sql.calling import members


def test_of_two_acknowledgements_one_counts(db, rivals):
    chain = db.chain(members(*"ABC"))
    job = db.take()
    winner, loser = rivals.connect(), rivals.connect()

    with winner.connection.transaction():
        assert winner.ack(job.id, job.token)
        second = rivals.blocked(loser.ack, job.id, job.token)

    assert second.result() is False
    assert db.job_names() == ["B"]
    assert db.outcome(chain) == ("active", 1, 0, 0)


@pytest.mark.parametrize("verb", ["ack", "release", "fail", "renew"])
def test_a_token_that_goes_stale_while_its_call_waits_is_refused(db, rivals, verb):
    db.dispatch("Contested")
    old = db.take()
    db.expire_leases()
    winner, loser = rivals.connect(), rivals.connect()

    with winner.connection.transaction():
        new = winner.take()
        late = rivals.blocked(getattr(loser, verb), old.id, old.token)

    assert late.result() is False
    assert db.ack(new.id, new.token)


def test_a_reservation_that_beats_a_cancel_is_skipped_by_its_check(db, rivals):
    batch, plain = db.batch(members("A", "B")), db.dispatch("Plain", queue="other")
    worker = rivals.connect()

    with worker.connection.transaction():
        [member], _ = worker.reserve(), worker.take("other")
        cancels = [
            rivals.blocked(rivals.connect().cancel_composition, batch),
            rivals.blocked(rivals.connect().cancel_job, plain),
        ]

    assert [cancel.result() for cancel in cancels] == [True, False]
    assert db.outcome(batch) == ("cancelling", 0, 0, 1)
    assert not db.should_run(member.id, member.token)
    assert db.outcome(batch) == ("cancelled", 0, 0, 2)


def test_a_cancel_that_beats_a_reservation_leaves_nothing_to_take_or_wait_for(db, rivals):
    batch = db.batch(members("A", "B"))
    db.dispatch("Bystander")
    operator = rivals.connect()

    with operator.connection.transaction():
        assert operator.cancel_composition(batch)
        assert db.finish() == ["Bystander"]

    assert db.outcome(batch) == ("cancelled", 0, 0, 2)


@pytest.mark.parametrize(("first", "state"), [("ack", "completed"), ("cancel", "cancelled")])
def test_a_cancel_against_the_last_acknowledgement_closes_once(db, rivals, first, state):
    chain = db.chain(members("Only"), on_finish={"job": "Tidy"})
    job = db.take()
    calls = {"ack": lambda c: c.ack(job.id, job.token), "cancel": lambda c: c.cancel_composition(chain)}
    winner, loser = rivals.connect(), rivals.connect()

    with winner.connection.transaction():
        assert calls.pop(first)(winner)
        second = rivals.blocked(*calls.values(), loser)

    assert second.result() is (first == "cancel")
    assert db.outcome(chain) == (state, 1, 0, 0)
    assert db.job_names() == ["Tidy"]


@pytest.mark.parametrize("are_named", [True, False], ids=["named", "looked up"])
def test_settling_locks_compositions_by_id_and_only_then_jobs(db, rivals, are_named):
    made = []
    while not made or made[0] == min(made):  # until the order of ids is not the order of the jobs
        db.rows("truncate pgsquehub.queue_jobs")
        made = [db.batch(members("A", "B")) for _ in range(4)]
    jobs = db.reserve(max_jobs=8)
    holder = rivals.connect()

    with holder.connection.transaction():
        holder.rows("select from pgsquehub.queue_compositions where id = %s for update", [min(made)])
        settling = rivals.blocked(rivals.connect().ack_together, jobs, made if are_named else None)
        holder.rows("select from pgsquehub.queue_compositions for update nowait")
        holder.rows("select from pgsquehub.queue_jobs for update nowait")

    assert settling.result() == []


def test_sixteen_workers_settle_two_batches_in_opposite_orders_while_one_is_cancelled(db, rivals):
    size, rounds = 480, 20
    db.rows(f"set pgsquehub.max_composition_jobs = {size}")
    kept, cancelled = (db.batch(members(*"J" * size), queue, on_finish={"job": queue}) for queue in "ab")
    under_way = threading.Event()

    def work(queues, client):
        acknowledged = 0
        for turn in range(rounds):
            taken = {queue: [job for job in client.reserve(queue, 2) if job.job == "J"] for queue in queues}
            named = [{"a": kept, "b": cancelled}[queue] for queue in queues] if turn % 2 else None
            assert client.ack_together([job for jobs in taken.values() for job in jobs], named) == []
            acknowledged += len(taken["b"])
            if turn == 3:
                under_way.set()
        return acknowledged

    def cancel(client):
        assert under_way.wait(60)
        return client.cancel_composition(cancelled)

    answer, *counts = rivals.race(cancel, *[partial(work, "ab"), partial(work, "ba")] * 8)

    assert answer is True
    assert db.outcome(kept) == ("completed", size, 0, 0)
    assert db.outcome(cancelled) == ("cancelled", sum(counts), 0, size - sum(counts))
    assert sorted(db.job_names()) == ["a", "b"]
    assert rivals.deadlocks() == 0


def test_members_that_finish_together_dispatch_the_follow_up_once(db, rivals):
    workers, batches = 10, 30
    for number in range(batches):
        db.batch(members(*"J" * workers), on_success={"job": f"After{number:02}"})
    jobs, together = db.reserve(max_jobs=workers * batches), threading.Barrier(workers, timeout=20)

    def work(share, client):
        for job in share:
            together.wait()
            assert client.ack(job.id, job.token)

    rivals.race(*(partial(work, jobs[n::workers]) for n in range(workers)))

    assert db.job_names() == [f"After{number:02}" for number in range(batches)]


@pytest.mark.parametrize(
    "rule", [{"concurrency": 2}, {"rate": 2, "per": "1 hour"}], ids=["concurrency", "rate"]
)
def test_an_uncommitted_reservation_counts_against_its_limit_on_every_queue(db, rivals, rule):
    for queue in "aabb":
        db.dispatch("Limited", queue=queue, limit_key="shared", **rule)
    first = rivals.connect()

    with first.connection.transaction():
        assert len(first.reserve("a", 9)) == 2
        assert db.reserve("b", 9) == []

    assert db.reserve("b", 9) == []


def test_concurrent_reservers_on_two_queues_never_exceed_a_limit(db, rivals):
    for queue in "ab" * 60:
        db.dispatch("Limited", queue=queue, limit_key="shared", concurrency=3)
    reserved = "select count(*) from pgsquehub.queue_jobs where token is not null"

    def work(queue, client):
        most = 0
        while client.value("select exists (select from pgsquehub.queue_jobs)"):
            for job in client.reserve(queue, 2):
                most = max(most, client.value(reserved))
                client.ack(job.id, job.token)
            time.sleep(0.002)
        return most

    assert 2 <= max(rivals.race(*[partial(work, "a"), partial(work, "b")] * 4)) <= 3


def test_limited_jobs_are_not_reserved_from_an_old_snapshot(db):
    db.dispatch("Limited", limit_key="k", concurrency=1)
    db.rows("set default_transaction_isolation = 'repeatable read'")

    with pytest.raises(psycopg.errors.FeatureNotSupported, match="READ COMMITTED"):
        db.reserve()


def test_producers_that_give_the_same_keys_in_opposite_orders_agree(db, rivals):
    together = threading.Barrier(4, timeout=20)

    def produce(order, client):
        ids = {}
        for turn in range(10):
            keys = [f"{turn}:{n}" for n in range(300)][::order]
            operation = operations.dispatch([NewJob("Unique", b"{}", "default", unique=key) for key in keys])
            together.wait()
            ids.update(zip(keys, client.perform(operation), strict=True))
        return ids

    first, *others = rivals.race(*[partial(produce, 1), partial(produce, -1)] * 2)

    assert others == [first] * 3
    assert len(db.job_names()) == len(set(first.values())) == 3000
    assert rivals.deadlocks() == 0


@pytest.mark.parametrize(("rolls_back", "stored"), [(False, "First"), (True, "Twin")])
def test_a_twin_waits_for_the_transaction_that_has_its_key(db, rivals, rolls_back, stored):
    producer = rivals.connect()

    with producer.connection.transaction(force_rollback=rolls_back):
        producer.dispatch("First", unique_key="k")
        twin = rivals.blocked(rivals.connect().dispatch, "Twin", unique_key="k")

    assert twin.result() == db.value("select id from pgsquehub.queue_jobs where job = %s", [stored])
    assert db.job_names() == [stored]


def test_a_key_freed_after_the_callers_snapshot_is_taken_anew(db, rivals):
    first = db.dispatch("First", unique_key="k")
    producer = rivals.connect()
    producer.rows("begin isolation level repeatable read; select")
    db.cancel_job(first)

    second = producer.dispatch("Second", unique_key="k")
    producer.rows("commit")

    assert db.take()[:3:2] == (second, "Second")

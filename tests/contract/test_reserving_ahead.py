"""Reservations that wait for a slot, and what a crash costs the jobs that a worker held."""

import os

import pytest

from pgsquehub import Limit
from pgsquehub.contract import operations
from tests.contract.consumer import label_of
from tests.contract.helpers import counts, one_face, outcome
from tests.contract.jobs import Note

pytestmark = one_face

ONE_AT_A_TIME = Limit("one", 1)


def take(consumer, **demand):
    [held] = consumer.reserve(1, **{"worker": "w", **demand})
    return held


def confirm(consumer, *held):
    """Gives the ids that must not start."""
    return consumer.exchange(starting=held).unconfirmed


def tally(held):
    """(attempts, lost, unconfirmed_try)"""
    extras = held.extras
    return (held.attempts, extras.lost, extras.unconfirmed_try) if extras else (held.attempts, 0, None)


def collect(consumer, limit=100):
    return consumer.run(operations.collect_expired(limit))


@pytest.mark.parametrize(
    ("demand", "is_confirmed", "expected"),
    [
        ({"ahead": 1}, False, (2, 1, 1)),
        ({"ahead": 1}, True, (2, 1, None)),
        ({}, False, (2, 1, None)),
        ({"ahead": 1, "worker": None}, False, (2, 1, None)),
    ],
    ids=["marked", "confirmed", "had a slot", "no worker"],
)
@pytest.mark.parametrize("limit", [None, ONE_AT_A_TIME], ids=["plain", "limited"])
def test_a_first_loss_says_whether_the_try_was_still_marked(
    queue, consumer, demand, is_confirmed, expected, limit
):
    queue.dispatch(Note(), limit=limit)
    held = take(consumer, **demand)
    assert tally(held) == (1, 0, None)
    if is_confirmed:
        assert confirm(consumer, held) == []
    consumer.expire(held)
    assert tally(take(consumer)) == expected


def test_a_job_that_was_lost_pays_for_another_crash_only_if_it_was_confirmed(queue, consumer):
    queue.dispatch(Note())
    consumer.expire(take(consumer, ahead=1))
    consumer.expire(take(consumer))
    held = take(consumer)
    assert tally(held) == (2, 1, 1)

    assert confirm(consumer, held) == []
    consumer.expire(held)
    held = take(consumer, worker=None)
    assert tally(held) == (3, 2, 1)

    consumer.expire(held)
    assert tally(take(consumer)) == (4, 3, 1)


def test_losses_are_remembered_through_a_release_and_forgotten_by_a_manual_retry(queue, consumer):
    job_id = queue.dispatch(Note())
    consumer.expire(take(consumer, ahead=1))
    assert consumer.release(take(consumer), delay=600)
    consumer.hasten()
    consumer.expire(take(consumer))
    held = take(consumer)
    assert tally(held) == (3, 1, 1)

    consumer.fail(held)
    queue.failed.retry(job_id)
    assert tally(take(consumer)) == (1, 0, None)


def test_a_lost_job_and_a_fresh_one_in_one_reply_keep_their_own_marks(queue, consumer):
    queue.dispatch_many([Note("lost"), Note("fresh")])
    consumer.expire(take(consumer))
    for held in consumer.reserve(worker="w"):
        consumer.expire(held)
    again = {label_of(held): tally(held) for held in consumer.reserve(worker="w")}
    assert again == {"lost": (2, 1, None), "fresh": (2, 1, None)}


def test_a_mark_outlasts_a_renewal_and_not_a_release(queue, consumer):
    queue.dispatch_many([Note("renewed"), Note("released")])
    renewed, released = consumer.reserve(worker="w", ahead=2)
    assert consumer.renew(renewed)
    assert consumer.release(released, refund=1)
    consumer.expire(take(consumer))
    consumer.expire(renewed)
    assert [tally(held) for held in consumer.reserve()] == [(2, 1, 1), (2, 1, None)]


def test_a_stale_or_cancelled_job_is_not_confirmed_and_the_others_are(queue, consumer):
    queue.dispatch_many([Note("stale"), Note("sound")])
    batch = queue.batch([Note("cancelled")])
    stale, sound, cancelled = consumer.reserve(worker="w", ahead=3)
    consumer.expire(stale)
    successor = take(consumer, worker="other")
    batch.cancel()
    assert sorted(confirm(consumer, stale, sound, cancelled)) == [stale.id, cancelled.id]

    assert consumer.ack(sound)
    assert consumer.release(cancelled, refund=1)
    assert outcome(batch.status()) == ("cancelled", 0, 0, 1, 100)
    consumer.expire(successor)
    assert tally(take(consumer)) == (2, 1, 1)  # the stale token did not clear its successor's mark


def test_a_refund_takes_off_that_many_attempts(queue, consumer):
    job_id = queue.dispatch(Note())
    for _ in range(3):
        consumer.release(take(consumer))
    assert consumer.release(take(consumer), refund=2)
    held = take(consumer)
    assert held.attempts == 3
    assert consumer.settle(held, "fail", refund=2, error_type="Lost")
    assert queue.failed.get(job_id).attempts == 1


def test_a_reply_says_when_its_leases_end_on_the_stores_clock(queue, consumer):
    queue.dispatch(Note("job"))
    before = consumer.now()
    reserved = consumer.exchange([], ["default"], 1, lease=100)
    [held] = reserved.jobs
    renewed = consumer.run(operations.renew([held.id], [held.token], 200))
    assert before - 0.001 < reserved.lease_until - 100 <= renewed.lease_until - 200 < consumer.now() + 0.001
    assert consumer.run(operations.renew([held.id], [held.token], None)).lease_until is None


@pytest.mark.parametrize("way", ["reserve", "collect"])
def test_a_call_recovers_jobs_only_if_it_arrives_in_time(queue, consumer, way):
    def recover(until):
        if way == "reserve":
            return len(consumer.reserve(recover_until=until))
        return consumer.run(operations.collect_expired(100, until))

    queue.dispatch(Note("expired"), limit=ONE_AT_A_TIME)
    consumer.expire(take(consumer))
    assert (recover(consumer.now()), recover(consumer.now() + 60)) == (0, 1)


def test_expired_jobs_are_left_to_others_by_a_worker_that_may_not_recover(queue, consumer):
    queue.dispatch_many([Note("expired"), Note("fresh")])
    consumer.expire(take(consumer))
    assert [label_of(held) for held in consumer.reserve(recover_until=0)] == ["fresh"]
    assert consumer.exchange([], ["default"], 5, recover_until=0).wake_in > 1
    assert consumer.labels() == ["expired"]


@pytest.mark.parametrize(
    ("kind", "limit"),
    [("database", None), ("redis", None), ("redis", Limit("wide", 100))],
    ids=["database", "redis", "redis-limited"],
)
@pytest.mark.parametrize(("ahead", "fewest", "most"), [(0, 30, 30), (10, 20, 20), (28, 4, 7), (30, 4, 7)])
def test_only_jobs_without_a_slot_are_left_out_to_bound_the_bytes(
    queue, consumer, limit, ahead, fewest, most
):
    ids = []
    for name, count in (("a", 3), ("b", 27)):
        jobs = [Note(os.urandom(25_000).hex()) for _ in range(count)]
        ids += queue.dispatch_many(jobs, queue=name, limit=limit)
    first = consumer.exchange([], ["a", "b"], 30, worker="w", ahead=ahead, max_bytes=300_000)
    assert fewest <= len(first.jobs) <= most
    assert len(first.jobs) == 30 or first.wake_in == 0
    rest = consumer.exchange([], ["a", "b"], 30).jobs
    assert [(held.id, held.attempts) for held in first.jobs + rest] == [(job_id, 1) for job_id in ids]


def test_a_thousand_small_jobs_are_reserved_ahead_in_one_call(queue, consumer):
    queue.dispatch_many([Note(number) for number in range(1001)])
    held = consumer.reserve(1000, worker="w", ahead=990)
    assert [label_of(each) for each in held] == list(range(1000))
    assert consumer.exchange(acks=held).stale == []
    assert counts(queue) == (1, 0, 0, 0)


def test_queues_are_served_in_the_order_given_among_many_empty_ones(queue, consumer):
    names = [f"q{number}" for number in range(1500)]
    assert consumer.exchange([], names, 5).jobs == []
    for name in ("q3", "q700", "q1400"):
        queue.dispatch_many([Note(name)] * 2, queue=name)
    assert sorted(map(label_of, consumer.exchange([], names[::-1], 3).jobs)) == ["q1400", "q1400", "q700"]
    assert sorted(map(label_of, consumer.exchange([], names, 2).jobs)) == ["q3", "q3"]


def test_an_exchange_that_finds_nothing_says_what_that_cost(queue, consumer):
    assert consumer.exchange([], ["default"], 5).idle_cost > 0
    queue.dispatch(Note())
    assert consumer.exchange([], ["default"], 5).idle_cost == 0


def test_undoing_an_exchange_hands_back_its_jobs_and_no_others(queue, consumer):
    queue.dispatch_many([Note("earlier"), Note("another's"), Note("plain")])
    queue.dispatch(Note("limited"), queue="mail", limit=ONE_AT_A_TIME)
    kept = [take(consumer, number=6), take(consumer, worker="w 2", number=7)]
    undone = consumer.exchange([], ["default", "mail"], 5, worker="w", number=7, ahead=3).jobs

    undo = operations.undo_exchange("w", 7, ["default", "mail"])
    assert (consumer.run(undo), consumer.run(undo)) == (2, 0)
    assert not any(consumer.ack(held) for held in undone)
    assert all(consumer.ack(held) for held in kept)
    again = consumer.exchange([], ["default", "mail"], 5).jobs
    assert {label_of(held): tally(held) for held in again} == dict.fromkeys(
        ["plain", "limited"], (1, 0, None)
    )


def test_undoing_an_exchange_ends_a_member_that_was_cancelled_meanwhile(queue, consumer):
    batch = queue.batch([Note()])
    take(consumer, number=1)
    batch.cancel()
    assert consumer.run(operations.undo_exchange("w", 1, ["default"])) == 1
    assert outcome(batch.status()) == ("cancelled", 0, 0, 1, 100)


def test_a_dead_workers_jobs_are_recovered_at_once_and_no_others(queue, consumer):
    queue.dispatch_many([Note("running"), Note("another's"), Note("waiting")])
    queue.dispatch(Note("limited"), queue="mail", limit=ONE_AT_A_TIME)
    take(consumer, number=1)
    alive = take(consumer, worker="w 2")
    consumer.exchange([], ["default", "mail"], 5, worker="w", number=2, ahead=5)

    assert consumer.run(operations.expire_worker("w", ["default", "mail"])) == 3
    recovered = {label_of(held): tally(held) for held in consumer.exchange([], ["default", "mail"], 5).jobs}
    assert recovered == {"running": (2, 1, None), "waiting": (2, 1, 1), "limited": (2, 1, 1)}
    assert consumer.ack(alive)


@pytest.mark.parametrize("was_seen", [False, True], ids=["unseen", "seen by a worker"])
def test_collecting_frees_the_slot_of_an_expired_job_in_a_paused_queue(queue, consumer, was_seen):
    queue.dispatch(Note("lost"), limit=ONE_AT_A_TIME)
    held = take(consumer, ahead=1)
    queue.dispatch(Note("blocked"), queue="mail", limit=ONE_AT_A_TIME)
    assert collect(consumer) == 0
    consumer.expire(held)
    if was_seen:
        assert consumer.reserve(recover_until=0) == []
    queue.pause("default")
    assert consumer.reserve(queue="mail") == []

    assert (collect(consumer), collect(consumer)) == (1, 0)
    assert not consumer.ack(held)
    assert consumer.ack(consumer.take("mail"))
    queue.resume("default")
    held = take(consumer)
    assert tally(held) == (2, 1, 1)

    consumer.expire(held)
    assert collect(consumer) == 1
    assert tally(take(consumer)) == (2, 1, 1)


def test_collecting_leaves_plain_jobs_and_those_that_were_renewed_late(queue, consumer):
    queue.dispatch(Note("plain"))
    queue.dispatch(Note("late"), limit=ONE_AT_A_TIME)
    plain, late = consumer.reserve(worker="w")
    consumer.expire(plain)
    consumer.expire(late)
    assert consumer.reserve(recover_until=0) == []
    assert consumer.renew(late)
    assert collect(consumer) == 0
    assert consumer.ack(plain)
    assert consumer.ack(late)


def test_collecting_closes_a_cancelled_composition_within_its_limit(queue, consumer):
    batch = queue.batch([Note()] * 3)
    queue.dispatch(Note(), limit=ONE_AT_A_TIME)
    held = consumer.reserve(worker="w")
    batch.cancel()
    for each in held:
        consumer.expire(each)
    assert batch.status().state == "cancelling"
    assert [collect(consumer, 3), collect(consumer, 3), collect(consumer, 3)] == [3, 1, 0]
    assert outcome(batch.status()) == ("cancelled", 0, 0, 3, 100)
    assert counts(queue) == (1, 0, 0, 0)

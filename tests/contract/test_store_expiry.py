"""No try of a job is reserved once it has expired.

A store may end such a job at any moment after its time, so these tests call `expire_jobs` before they look.
"""

import json
from datetime import timedelta

import pytest

from pgsquehub.contract import operations
from pgsquehub.contract.producing import NewComposition, NewItem, StoredDebounce, StoredLimit
from pgsquehub.contract.reports import StoredResult
from tests.contract.consumer import label_of, new_job
from tests.contract.helpers import STORES, counts, on, outcome
from tests.contract.store_helpers import SLACK, errors_of, fail_try, let_time_pass, timed

pytestmark = on(*STORES, "memory")

BRIEF = 0.01
ONE_AT_A_TIME = StoredLimit("key", 1, None, None)
AT_ONCE = StoredDebounce("key", 0.0, None)
# Each of these has a line of its own in some store.
any_job = pytest.mark.parametrize(
    "options",
    [{}, {"tenant": "acme"}, {"limit": ONE_AT_A_TIME}, {"tenant": "acme", "limit": ONE_AT_A_TIME}],
    ids=["plain", "tenant", "limited", "both"],
)


def expire_jobs(consumer, limit=100):
    return consumer.run(operations.expire_jobs(limit))


def add_overdue(consumer, label="overdue", **options):
    job_id = consumer.add(label, expires_in=BRIEF, **options)
    let_time_pass(consumer, BRIEF + SLACK)
    return job_id


def take_then_outlive(consumer, **options):
    """Gives the reservation of a job that is now past its expiry. A slow machine gets longer to take it."""
    for seconds in (0.05, 0.5, 5):
        consumer.add("overdue", expires_in=seconds, **options)
        for held in consumer.reserve(1):
            let_time_pass(consumer, held.extras.expires_in + SLACK)
            return held
        expire_jobs(consumer)
    raise AssertionError("the job was never reserved")


def state_of(consumer, job_id):
    expire_jobs(consumer)
    return consumer.find(job_id).state


def compose(consumer, kind, *jobs):
    """Its follow-ups have their names as labels."""
    members = [
        NewItem("job", 0, position, position if kind == "chain" and position > 1 else 0, 0, job)
        for position, job in enumerate(jobs, 1)
    ]
    follow_ups = map(new_job, ("on_success", "on_failure", "on_finish"))
    new = NewComposition([NewItem(kind, None, len(jobs), 0, len(jobs), None), *members], *follow_ups)
    return consumer.queue.composition(consumer.run(operations.compose(new)))


# Before its time


@any_job
@pytest.mark.parametrize("given_as", ["expires_in", "expires_at"])
def test_a_job_runs_before_its_time_and_tells_how_long_it_has(consumer, options, given_as):
    job_id, is_dispatch = timed(
        consumer,
        lambda: consumer.add(
            **{given_as: 600 + (consumer.now() if given_as == "expires_at" else 0)}, **options
        ),
    )
    assert is_dispatch(consumer.find(job_id).expires_at - timedelta(seconds=600))
    assert expire_jobs(consumer) == 0
    held = consumer.take()
    assert 570 < held.extras.expires_in <= 600 + SLACK
    consumer.ack(held)
    assert (consumer.find(job_id).state, consumer.find(job_id).expires_at) == ("succeeded", None)


def test_a_retry_does_not_move_the_time(consumer):
    before = consumer.find(consumer.add(expires_in=600))
    let_time_pass(consumer)
    fail_try(consumer, consumer.take(), delay=60)
    assert consumer.find(before.id).expires_at == before.expires_at


# While it waits


@any_job
def test_a_job_past_its_time_is_not_reserved_and_holds_up_no_other(consumer, options):
    overdue = add_overdue(consumer, **options)
    consumer.add("next", **options)
    reply = consumer.exchange([], ["default"], 1)
    if not reply.jobs:
        assert reply.wake_in == 0  # it has stopped short
        reply = consumer.exchange([], ["default"], 1)
    assert list(map(label_of, reply.jobs)) == ["next"]
    assert (state_of(consumer, overdue), counts(consumer.queue)) == ("expired", (0, 0, 1, 0))


def test_a_job_whose_time_is_past_at_its_dispatch_never_runs(consumer):
    job_id = consumer.add(expires_at=consumer.now() - 60)
    assert (consumer.reserve(), state_of(consumer, job_id)) == ([], "expired")


@any_job
def test_a_delayed_job_expires_without_falling_due(consumer, options):
    assert state_of(consumer, add_overdue(consumer, delay=600, **options)) == "expired"
    consumer.hasten()
    assert (consumer.reserve(), consumer.queue.status()) == ([], [])


def test_a_job_expires_in_a_paused_queue(consumer):
    consumer.queue.pause("default")
    assert state_of(consumer, add_overdue(consumer)) == "expired"


def test_a_job_expires_behind_a_full_limit_and_frees_no_slot(consumer):
    consumer.add("running", limit=ONE_AT_A_TIME)
    held = consumer.take()
    overdue = add_overdue(consumer, limit=ONE_AT_A_TIME)
    consumer.add("next", limit=ONE_AT_A_TIME)
    assert (state_of(consumer, overdue), consumer.reserve()) == ("expired", [])
    consumer.ack(held)
    assert consumer.labels() == ["next"]


def test_an_expired_job_spends_none_of_its_rate(consumer):
    limit = StoredLimit("key", None, 1, 300)
    add_overdue(consumer, limit=limit)
    assert consumer.reserve() == []
    consumer.add("next", limit=limit)
    assert consumer.labels() == ["next"]


def test_each_call_ends_no_more_than_its_limit_from_any_queue(consumer):
    consumer.run(operations.dispatch([new_job(queue=queue, expires_in=BRIEF) for queue in "aabbc"]))
    kept = [consumer.add(), consumer.add(expires_in=600)]
    let_time_pass(consumer, BRIEF + SLACK)
    assert [expire_jobs(consumer, 2) for _ in range(4)] == [2, 2, 1, 0]
    assert [held.id for held in consumer.reserve()] == kept


# Once it has started


@pytest.mark.parametrize(("action", "state"), [("ack", "succeeded"), ("fail", "failed")])
def test_a_try_that_began_in_time_runs_to_its_end(consumer, action, state):
    held = take_then_outlive(consumer)
    assert (expire_jobs(consumer), consumer.renew(held)) == (0, True)
    assert getattr(consumer, action)(held)
    assert (state_of(consumer, held.id), consumer.find(held.id).expires_at) == (state, None)


@any_job
@pytest.mark.parametrize("delay", [0, 600])
def test_a_job_gets_no_further_try_after_its_time(consumer, options, delay):
    held = take_then_outlive(consumer, **options)
    fail_try(consumer, held, delay=delay)
    assert (consumer.reserve(), state_of(consumer, held.id)) == ([], "expired")
    info = consumer.find(held.id)
    assert (info.attempts, errors_of(info)) == (1, [(1, "Stumbled")])


@any_job
@pytest.mark.parametrize("first", ["reserve", "expire_jobs"])
def test_a_lost_job_is_not_recovered_after_its_time_and_frees_its_slot(consumer, options, first):
    held = take_then_outlive(consumer, **options)
    consumer.expire(held)
    let_time_pass(consumer)
    if first == "reserve":
        assert consumer.reserve() == []
    assert (state_of(consumer, held.id), consumer.ack(held)) == ("expired", False)
    consumer.add("next", **options)
    assert consumer.labels() == ["next"]


@any_job
def test_a_call_that_is_too_late_to_recover_does_not_end_a_job_that_may_still_run(consumer, options):
    consumer.expire(take_then_outlive(consumer, **options))
    now = consumer.now()
    assert consumer.reserve(recover_until=now) == []
    assert consumer.run(operations.expire_jobs(100, now)) == 0
    assert consumer.run(operations.expire_jobs(100, now + 60)) == 1


def test_a_retry_by_hand_has_no_expiry(consumer):
    held = take_then_outlive(consumer)
    consumer.fail(held)
    retry = consumer.run(operations.retry_failed(held.id))
    assert (state_of(consumer, retry), consumer.find(retry).expires_at) == ("ready", None)
    assert consumer.take().id == retry


# Keys


@pytest.mark.parametrize("is_swept", [True, False])
def test_a_holder_past_its_time_gives_up_its_unique_key(consumer, is_swept):
    overdue = add_overdue(consumer, unique="key", delay=600)
    if is_swept:
        expire_jobs(consumer)
    fresh = consumer.add("fresh", unique="key")
    assert consumer.find(overdue).state == "expired"
    assert consumer.add("twin", unique="key") == fresh != overdue
    assert consumer.labels() == ["fresh"]


def test_a_holder_past_its_time_keeps_its_unique_key_while_its_lease_lives(consumer):
    held = take_then_outlive(consumer, unique="key")
    assert consumer.add("twin", unique="key") == held.id
    consumer.expire(held)
    let_time_pass(consumer)
    assert consumer.add("fresh", unique="key") != held.id
    assert (consumer.find(held.id).state, consumer.labels()) == ("expired", ["fresh"])


@pytest.mark.parametrize("is_swept", [True, False])
def test_a_debounced_dispatch_does_not_inherit_an_expiry(consumer, is_swept):
    add_overdue(consumer, debounce=AT_ONCE)
    if is_swept:
        expire_jobs(consumer)
    fresh = consumer.add("fresh", debounce=AT_ONCE)
    assert (state_of(consumer, fresh), consumer.labels()) == ("ready", ["fresh"])


def test_a_lost_job_that_expires_lets_the_next_with_its_debounce_key_start(consumer):
    held = take_then_outlive(consumer, debounce=AT_ONCE)
    consumer.add("next", debounce=AT_ONCE)
    consumer.expire(held)
    let_time_pass(consumer)
    assert state_of(consumer, held.id) == "expired"
    consumer.hasten()
    assert consumer.labels() == ["next"]


def test_a_job_expires_while_it_waits_for_its_debounce_key(consumer):
    consumer.add("running", debounce=AT_ONCE)
    held = consumer.take()
    assert state_of(consumer, add_overdue(consumer, debounce=AT_ONCE)) == "expired"
    fail_try(consumer, held)
    assert consumer.labels() == ["running"]


# Compositions


def test_an_expired_member_stops_its_chain(consumer):
    chain = compose(consumer, "chain", new_job("first", expires_in=BRIEF), new_job("second"))
    let_time_pass(consumer, BRIEF + SLACK)
    expire_jobs(consumer)
    assert outcome(chain.status())[:4] == ("cancelled", 0, 0, 2)
    assert consumer.labels() == ["on_finish"]


def test_a_batch_goes_on_without_its_expired_members(consumer):
    batch = compose(consumer, "batch", new_job(expires_in=BRIEF), new_job("kept"), new_job(expires_in=BRIEF))
    let_time_pass(consumer, BRIEF + SLACK)
    [held] = consumer.reserve()
    expire_jobs(consumer)
    assert (label_of(held), outcome(batch.status())[:4]) == ("kept", ("active", 0, 0, 2))
    consumer.ack(held)
    assert (batch.status().state, consumer.labels()) == ("cancelled", ["on_finish"])
    assert [info.composition_id for info in consumer.search(states=("expired",))] == [batch.id] * 2


def test_a_members_seconds_count_from_its_turn(consumer):
    compose(consumer, "chain", new_job("first"), new_job("second", expires_in=600))
    held = consumer.take()
    let_time_pass(consumer)
    _, is_its_turn = timed(consumer, lambda: consumer.ack(held))
    assert is_its_turn(consumer.find(consumer.take().id).expires_at - timedelta(seconds=600))


def test_a_member_whose_time_passes_before_its_turn_never_runs(consumer):
    chain = compose(consumer, "chain", new_job("first"), new_job("second", expires_at=consumer.now() + BRIEF))
    let_time_pass(consumer, BRIEF + SLACK)
    labels = [label_of(held) for held in consumer.exchange([], ["default"], 5, acks=[consumer.take()]).jobs]
    expire_jobs(consumer)
    assert labels + consumer.labels() == ["on_finish"]
    assert outcome(chain.status())[:4] == ("cancelled", 1, 0, 1)


# What is left of it


def test_an_expired_job_is_in_the_history_and_counts_as_cancelled(consumer):
    kept = add_overdue(consumer, "kept", keep_payload=True, tags=("t",), tenant="acme")
    bare = add_overdue(consumer)
    cancelled = consumer.add()
    consumer.queue.cancel(cancelled)
    expire_jobs(consumer)
    found = consumer.search(states=("expired",))
    assert found == [consumer.find(bare), consumer.find(kept)]
    assert [(info.attempts, info.started_at, info.expires_at) for info in found] == [(0, None, None)] * 2
    assert all(info.finished_at > info.dispatched_at for info in found)
    assert (found[0].payload, json.loads(found[1].payload)) == (None, {"label": "kept"})
    assert consumer.search(tag="t", tenant="acme") == found[1:]
    assert [info.id for info in consumer.search(states=("cancelled",))] == [cancelled]
    counted = consumer.run(operations.job_counts(0, 60, None))
    assert (sum(each.cancelled for each in counted), sum(each.failed for each in counted)) == (3, 0)


def test_a_kept_result_says_that_its_job_expired(consumer):
    kept, bare = add_overdue(consumer, keep_result=600), add_overdue(consumer)
    expire_jobs(consumer)
    assert consumer.run(operations.result(kept)) == StoredResult("cancelled", message="expired")
    assert consumer.run(operations.result(bare)) == StoredResult("unknown")

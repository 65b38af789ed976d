"""The last dispatch with a debounce key is followed by a run with its payload, and two never run at once."""

import json

import pytest

from pgsquehub.contract import operations
from pgsquehub.contract.producing import StoredDebounce, StoredLimit
from tests.contract.consumer import label_of, new_job
from tests.contract.debouncing import AT_ONCE, LATER, add, labels_left, reserve_all
from tests.contract.helpers import STORES, counts, on
from tests.contract.store_helpers import SLACK, fail_try, interrupt, let_time_pass, timed
from tests.support.waiting import wait_until

everywhere = on(*STORES, "memory")
# Each of these has a line of its own in some store.
any_job = pytest.mark.parametrize(
    "options",
    [{}, {"tenant": "acme"}, {"limit": StoredLimit("key", 5, None, None)}],
    ids=["plain", "tenant", "limited"],
)


# Replacing the job that waits


@everywhere
@any_job
def test_a_dispatch_takes_the_place_and_id_of_the_job_that_waits(consumer, options):
    first = add(consumer, "old", **options)
    assert [add(consumer, "newer", LATER, **options), add(consumer, "newest", LATER, **options)] == [
        first
    ] * 2
    assert consumer.reserve() == []
    assert consumer.delays() == {first: pytest.approx(600, abs=30)}
    assert add(consumer, "last", **options) == first
    assert consumer.labels() == ["last"]


@everywhere
def test_all_but_the_id_and_the_time_of_dispatch_is_the_new_jobs(consumer):
    old = {"tags": ("old",), "tenant": "a", "limit": StoredLimit("key", 1, None, None), "expires_in": 600}
    job_id = add(consumer, "old", options=b'{"tries":2}', **old)
    add(consumer, "new", job="other", queue="mail", priority=3, tags=("new",), tenant="b")
    [info] = consumer.search()
    assert (info.id, info.job, info.queue, info.priority) == (job_id, "other", "mail", 3)
    assert (info.tags, info.tenant, info.expires_at) == (("new",), "b", None)
    assert (consumer.search(tag="old"), consumer.search(tag="new")) == ([], [info])
    assert (consumer.reserve(), counts(consumer.queue)) == ([], (0, 0, 0, 0))
    held = consumer.take("mail")
    assert label_of(held) == "new"
    assert held.extras is None or not (held.extras.limited or bytes(held.extras.options))


@everywhere
def test_of_several_in_one_call_the_last_of_each_key_is_kept(consumer):
    other = StoredDebounce("other", 0.0, None)
    jobs = [new_job(n, debounce=debounce) for n, debounce in enumerate([LATER, other, None, AT_ONCE, other])]
    ids = consumer.run(operations.dispatch(jobs))
    assert (ids[3:], len(set(ids))) == (ids[:2], 3)
    assert {held.id: label_of(held) for held in consumer.reserve()} == {ids[2]: 2, ids[0]: 3, ids[1]: 4}


@everywhere
def test_debounce_keys_are_apart_from_unique_keys(consumer):
    assert len({consumer.add("unique", unique="key"), add(consumer, "debounced")}) == 2
    assert sorted(consumer.labels()) == ["debounced", "unique"]


@everywhere
def test_each_dispatch_moves_the_time_but_never_past_max_wait(consumer):
    def seconds_from_first_dispatch(wait):
        let_time_pass(consumer)
        info = consumer.find(add(consumer, "x", StoredDebounce("key", wait, 900.0)))
        assert is_first(info.dispatched_at)
        return (info.due_at - info.dispatched_at).total_seconds()

    _, is_first = timed(consumer, lambda: add(consumer, "x", StoredDebounce("key", 600.0, 900.0)))
    assert 600 + SLACK < seconds_from_first_dispatch(600.0) < seconds_from_first_dispatch(600.0) < 630
    assert seconds_from_first_dispatch(900.0) == pytest.approx(900, abs=SLACK)


@everywhere
def test_a_job_past_its_max_wait_stays_due(consumer):
    debounce = StoredDebounce("key", 0.02, 0.02)
    add(consumer, "old", debounce)
    let_time_pass(consumer, 0.03)
    add(consumer, "new", StoredDebounce("key", 600.0, 0.02))
    assert consumer.labels() == ["new"]


@everywhere
@any_job
def test_a_job_that_waits_for_a_retry_is_replaced_by_one_with_all_its_tries(consumer, options):
    job_id = add(consumer, "old", **options)
    fail_try(consumer, consumer.take(), delay=600)
    let_time_pass(consumer)
    new_id, is_dispatch = timed(consumer, lambda: add(consumer, "new", **options))
    info = consumer.find(job_id)
    assert (new_id, info.attempts, info.errors, is_dispatch(info.dispatched_at)) == (job_id, 0, (), True)
    held = consumer.take()
    assert (label_of(held), held.attempts) == ("new", 1)


@everywhere
def test_a_job_that_was_handed_back_untried_keeps_its_first_dispatch(consumer):
    first = consumer.find(add(consumer, "old"))
    consumer.release(consumer.take(), refund=1)
    let_time_pass(consumer)
    assert consumer.find(add(consumer, "new")).dispatched_at == first.dispatched_at


@everywhere
def test_a_cancel_frees_the_key(consumer):
    first = add(consumer, "cancelled", LATER)
    assert consumer.queue.cancel(first)
    assert add(consumer, "next") != first
    assert consumer.labels() == ["next"]


# While one runs


@everywhere
@any_job
@pytest.mark.parametrize("action", ["ack", "fail", "skip", "release"])
def test_one_more_waits_until_the_one_that_runs_has_ended(consumer, options, action):
    add(consumer, "running", **options)
    held = consumer.take()
    waiting = add(consumer, "second", **options)
    assert reserve_all(consumer) == []
    assert add(consumer, "third", **options) == waiting != held.id
    assert reserve_all(consumer) == []
    assert json.loads(consumer.find(held.id).payload) == {"label": "running"}
    assert consumer.fail(held) if action == "fail" else consumer.settle(held, action)
    assert consumer.find(held.id).state == {"ack": "succeeded", "fail": "failed"}.get(action, "cancelled")
    assert labels_left(consumer) == ["third"]


@everywhere
def test_the_next_starts_by_itself_soon_after_and_holds_up_no_other_job(consumer):
    add(consumer, "running")
    held = consumer.take()
    add(consumer, "next")
    consumer.add("plain")
    assert wait_until(lambda: consumer.labels(1)) == ["plain"]
    consumer.ack(held)
    assert wait_until(consumer.labels) == ["next"]


@everywhere
def test_the_end_of_a_run_does_not_cut_the_next_ones_wait_short(consumer):
    add(consumer, "running")
    held = consumer.take()
    waiting = add(consumer, "next", LATER)
    consumer.ack(held)
    assert (consumer.reserve(), consumer.delays()) == ([], {waiting: pytest.approx(600, abs=30)})


@everywhere
def test_a_key_holds_across_queues(consumer):
    add(consumer, "running")
    held = consumer.take()
    add(consumer, "next", queue="mail")
    assert reserve_all(consumer, "mail") == []
    consumer.ack(held)
    assert labels_left(consumer, "mail") == ["next"]


@everywhere
@any_job
def test_a_job_whose_lease_has_expired_runs_again_before_the_next(consumer, options):
    add(consumer, "lost", **options)
    lost = consumer.take()
    consumer.expire(lost)
    assert add(consumer, "next", **options) != lost.id
    consumer.hasten()
    assert consumer.reserve(recover_until=0) == []
    assert labels_left(consumer) == ["lost", "next"]
    assert not consumer.ack(lost)


@everywhere
@pytest.mark.parametrize("way", ["retry", "undo", "collect", "cancel", "interrupt"])
def test_however_a_job_loses_its_token_only_the_newer_one_is_left(consumer, way):
    add(consumer, "old", limit=StoredLimit("key", 1, None, None))
    held = consumer.take(worker="w", number=1)
    add(consumer, "new", limit=StoredLimit("key", 1, None, None))
    if way == "retry":
        fail_try(consumer, held, delay=600)
    elif way == "undo":
        assert consumer.run(operations.undo_exchange("w", 1, ["default"])) == 1
    elif way == "interrupt":
        assert interrupt(consumer, held) == 1
        assert reserve_all(consumer) == []
        consumer.fail(held)
    else:
        consumer.expire(held)
        remove = (
            operations.collect_expired(10) if way == "collect" else operations.cancel_jobs([held.id], False)
        )
        assert consumer.run(remove) == 1
    assert consumer.find(held.id).state == "cancelled"
    assert labels_left(consumer) == ["new"]


@everywhere
def test_a_job_is_retried_as_usual_once_the_newer_one_is_cancelled(consumer):
    add(consumer, "old")
    held = consumer.take()
    assert consumer.queue.cancel(add(consumer, "new"))
    fail_try(consumer, held)
    assert labels_left(consumer) == ["old"]


# Retried by hand


@pytest.fixture
def failed_id(consumer):
    job_id = add(consumer, "failed", LATER)
    consumer.fail(*reserve_all(consumer))
    return job_id


@everywhere
def test_a_retry_by_hand_is_due_now_and_has_the_key(consumer, failed_id):
    retry = consumer.run(operations.retry_failed(failed_id))
    assert (consumer.find(retry).state, consumer.find(retry).retry_of) == ("ready", failed_id)
    assert add(consumer, "new") == retry
    assert labels_left(consumer) == ["new"]


@everywhere
@pytest.mark.parametrize("has_overdue_successor", [False, True])
def test_a_newer_job_that_runs_stands_for_a_retry_by_hand(consumer, failed_id, has_overdue_successor):
    add(consumer, "running")
    held = consumer.take()
    if has_overdue_successor:
        add(consumer, "overdue", LATER, expires_in=0.01)
        let_time_pass(consumer, 0.02)
    assert consumer.run(operations.retry_failed(failed_id)) == held.id
    consumer.ack(held)
    assert labels_left(consumer) == []


@everywhere
@pytest.mark.parametrize("history_hours", [24, 0])
def test_a_retry_by_hand_runs_nothing_once_a_newer_job_has_succeeded(consumer, failed_id, history_hours):
    consumer.run(operations.history_settings(hours=history_hours))
    newer = add(consumer, "newer")
    consumer.ack(consumer.take())
    add(consumer, "newest")
    consumer.ack(consumer.take())
    consumer.run(operations.tidy(100))
    assert consumer.run(operations.retry_failed(failed_id)) == newer
    assert consumer.run(operations.get_failed(failed_id)) is None
    assert labels_left(consumer) == []


@everywhere
def test_only_the_last_failure_of_a_key_runs_again_however_often_it_fails(consumer, failed_id):
    newer = add(consumer, "newer")
    consumer.fail(consumer.take())
    retry = consumer.run(operations.retry_failed(newer))
    consumer.fail(consumer.take())
    assert consumer.run(operations.retry_failed(failed_id)) == newer
    assert labels_left(consumer) == []
    consumer.run(operations.retry_failed(retry))
    assert labels_left(consumer) == ["newer"]


@everywhere
def test_a_retry_by_hand_runs_if_the_newer_job_was_cancelled_or_has_another_key(consumer, failed_id):
    consumer.run(operations.cancel_jobs([add(consumer, "cancelled", LATER)], False))
    add(consumer, "other", StoredDebounce("other", 0.0, None))
    consumer.ack(consumer.take())
    consumer.run(operations.retry_failed(failed_id))
    assert labels_left(consumer) == ["failed"]


@everywhere
def test_a_newer_job_that_waits_stands_for_a_retry_by_hand(consumer, failed_id):
    waiting = add(consumer, "new", LATER)
    assert consumer.run(operations.retry_failed(failed_id)) == waiting
    assert (consumer.find(failed_id).retried_as, consumer.find(waiting).state) == (waiting, "delayed")
    assert consumer.run(operations.get_failed(failed_id)) is None
    assert labels_left(consumer) == ["new"]


@everywhere
@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_of_two_retries_by_hand_the_newer_payload_runs(consumer, failed_id, order):
    newer = add(consumer, "newer")
    consumer.fail(consumer.take())
    assert consumer.run(operations.retry_jobs([failed_id, newer][::order])) == 2
    assert labels_left(consumer) == ["newer"]


@everywhere
def test_a_waiting_job_past_its_expiry_does_not_stand_for_a_retry_by_hand(consumer, failed_id):
    overdue = add(consumer, "overdue", LATER, expires_in=0.01)
    let_time_pass(consumer, 0.02)
    assert consumer.run(operations.retry_failed(failed_id)) != overdue
    assert consumer.run(operations.find_job(overdue)).state == "expired"
    assert labels_left(consumer) == ["failed"]

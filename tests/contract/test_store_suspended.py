"""What becomes of a suspended job, its children and its steps when it is cancelled, expires or fails."""

import pytest

from pgsquehub.contract import operations
from pgsquehub.contract.producing import StoredDebounce, StoredLimit
from pgsquehub.contract.steps import Taken
from tests.contract.consumer import LEASE, label_of, new_job
from tests.contract.helpers import STORES, counts, on
from tests.contract.jobs import Note
from tests.contract.stepping import (
    DAY,
    children_of,
    gather,
    new_step,
    signal,
    start,
    start_children,
    state_of,
    steps_of,
    suspend,
    take,
    take_all,
    wait_for_signal,
)
from tests.contract.store_helpers import SLACK, fail_try, interrupt, let_time_pass
from tests.support.waiting import wait_until

everywhere = on(*STORES, "memory")
ONE_AT_A_TIME = StoredLimit("key", 1, None, None)
AT_ONCE = StoredDebounce("key", 0.0, None)
# Each of these has a line of its own in some store.
any_job = pytest.mark.parametrize(
    "options",
    [{}, {"tenant": "acme"}, {"limit": ONE_AT_A_TIME}, {"tenant": "acme", "limit": ONE_AT_A_TIME}],
    ids=["plain", "tenant", "limited", "limited tenant"],
)


def cancel(consumer, job_id):
    return consumer.run(operations.cancel_jobs([job_id], False))


# Suspended jobs


@everywhere
@any_job
@pytest.mark.parametrize("waker", ["signal", "time", "child"])
def test_a_suspended_job_holds_no_slot_and_no_try_and_goes_on_in_its_turn(consumer, options, waker):
    held = start(consumer, "sleeper", **options)
    consumer.add("other", **options)
    if waker == "child":
        gather(consumer, held, 1, [new_job("child", queue="children")])
    else:
        take(consumer, held, 1, "wait_for", seconds=DAY)
    assert suspend(consumer, held, 1)
    [other] = consumer.reserve()
    [status] = [status for status in consumer.queue.status() if status.queue == "default"]
    assert (label_of(other), status.suspended, status.delayed, status.ready) == ("other", 1, 0, 0)

    if waker == "signal":
        signal(consumer, held.id)
    elif waker == "time":
        assert [consumer.run(operations.hasten(None, timeouts)) for timeouts in (False, True)] == [0, 1]
    else:
        assert consumer.ack(consumer.take("children"))
    assert state_of(consumer, held) == "ready"
    if "limit" in options:
        assert consumer.reserve() == []
    assert consumer.ack(other)
    [woken] = consumer.reserve()
    assert (woken.id, woken.attempts) == (held.id, 1)


@everywhere
@any_job
def test_a_sleep_ends_by_itself(consumer, options):
    held = start(consumer, **options)
    take_all(consumer, [new_step(held, 1, "wait_for"), new_step(held, 2, "sleep", seconds=0.05)])
    assert suspend(consumer, held, 1, 2)
    [woken] = wait_until(consumer.reserve)
    assert take(consumer, woken, 2, "sleep").state == "done"


@everywhere
def test_a_suspended_job_keeps_its_unique_key(consumer):
    held = start(consumer, unique="key")
    wait_for_signal(consumer, held)
    assert (consumer.add("twin", unique="key"), state_of(consumer, held)) == (held.id, "suspended")
    assert cancel(consumer, held.id) == 1
    assert consumer.add("next", unique="key") != held.id


@everywhere
def test_a_debounced_job_with_steps_is_not_replaced_and_the_next_waits_for_its_end(consumer):
    held = start(consumer, "first", debounce=AT_ONCE)
    wait_for_signal(consumer, held)
    waiting = consumer.add("second", debounce=AT_ONCE)
    assert consumer.add("third", debounce=AT_ONCE) == waiting != held.id
    consumer.hasten()
    assert consumer.reserve() == []
    signal(consumer, held.id)
    fail_try(consumer, consumer.take())
    consumer.hasten()
    [again] = consumer.reserve()
    assert (label_of(again), again.extras.step_count) == ("first", 1)
    assert consumer.ack(again)
    consumer.hasten()
    assert consumer.labels() == ["third"]


@everywhere
def test_a_job_that_has_taken_a_step_no_longer_expires(consumer):
    def start_in_time():
        consumer.add("parent", expires_in=0.1)
        return consumer.reserve()

    [held] = wait_until(start_in_time)
    wait_for_signal(consumer, held)
    let_time_pass(consumer, 0.1 + SLACK)
    consumer.run(operations.expire_jobs(100))
    assert (consumer.find(held.id).expires_at, signal(consumer, held.id)) == (None, "sent")
    assert consumer.take().extras.expires_in is None


@everywhere
def test_an_interrupted_job_that_suspends_is_cancelled_with_its_children(consumer):
    held = start(consumer)
    assert interrupt(consumer, held) == 1
    batch = gather(consumer, held, 1, [new_job("child")]).composition_id
    assert suspend(consumer, held, 1)
    assert (state_of(consumer, held), consumer.reserve()) == ("cancelled", [])
    assert consumer.run(operations.composition_status(batch)).state == "cancelled"


# Parents and children


@everywhere
def test_cancelling_the_top_of_nested_gathers_reaches_every_level(consumer):
    top = start(consumer)
    upper, [middle, sibling] = start_children(consumer, top, "middle", "sibling")
    lower, [bottom, running] = start_children(consumer, middle, "bottom", "running")
    lowest, [leaf] = start_children(consumer, bottom, "leaf")
    assert consumer.release(leaf)
    wait_for_signal(consumer, sibling)

    assert cancel(consumer, top.id) == 1
    assert {state_of(consumer, held) for held in (top, middle, sibling, bottom, leaf)} == {"cancelled"}
    assert consumer.run(operations.renew([running.id], [running.token], LEASE)).cancelled == [running.id]
    assert consumer.settle(running, "ack", result="1")
    for batch in (upper, lower, lowest):
        assert consumer.run(operations.composition_status(batch)).state == "cancelled"
        assert children_of(consumer, batch) == []
    assert consumer.queue.status() == []


@everywhere
def test_gathers_that_nest_deeper_than_a_stack_can_be_cancelled(consumer):
    top = bottom = start(consumer)
    for _ in range(260):
        _, [bottom] = start_children(consumer, bottom, "child")
    wait_for_signal(consumer, bottom)

    assert cancel(consumer, top.id) == 1
    wait_until(lambda: consumer.reserve() == [] and state_of(consumer, bottom) == "cancelled")
    assert consumer.queue.status() == []


@everywhere
def test_cancelling_a_gathers_batch_wakes_the_parent_with_the_news(consumer):
    parent = start(consumer)
    batch, [child] = start_children(consumer, parent, "child")
    wait_for_signal(consumer, child)
    assert consumer.run(operations.cancel_composition(batch))
    assert take(consumer, consumer.take(), 1, "gather").state == "failed"
    assert [(each.job_id, each.state) for each in children_of(consumer, batch)] == [(child.id, "cancelled")]


@everywhere
@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_chain_waits_for_a_member_that_waits_for_children(consumer, is_cancelled):
    chain = consumer.queue.chain([Note("parent"), Note("next")], on_finish=Note("finish"))
    _, [child] = start_children(consumer, consumer.take(), "child")
    assert consumer.release(child)
    if is_cancelled:
        assert chain.cancel()
    ran = []
    while held := consumer.reserve():
        ran.append([label_of(each) for each in held])
        assert consumer.ack(held[0])
    assert ran == ([["finish"]] if is_cancelled else [["child"], ["parent"], ["next"], ["finish"]])
    assert chain.status().state == ("cancelled" if is_cancelled else "completed")


# Failing


@everywhere
def test_a_manual_retry_takes_over_the_steps_the_signals_and_the_children(consumer):
    held = start(consumer)
    take(consumer, held, 1, value="1")
    batch = gather(consumer, held, 2, [new_job("child", queue="children")]).composition_id
    signal(consumer, held.id, "2")
    assert consumer.fail(held)
    steps = steps_of(consumer, held.id)
    assert (len(steps), len(consumer.find(held.id).steps), signal(consumer, held.id)) == (2, 2, "missing")

    retry = consumer.queue.failed.retry(held.id)
    again = consumer.take()
    assert (again.id, again.extras.steps, steps_of(consumer, held.id)) == (retry, steps, [])
    assert take(consumer, again, 3, "wait_for") == Taken("done", "2")
    assert suspend(consumer, again, 2)
    assert consumer.settle(consumer.take("children"), "ack", result="3")
    assert consumer.take().id == retry
    assert [child.result for child in children_of(consumer, batch)] == ["3"]


@everywhere
@pytest.mark.parametrize("ending", ["ack", "skip", "cancel", "forget", "prune", "retry"])
def test_no_value_outlasts_its_job(consumer, kind, dump, ending):
    held = start(consumer)
    take(consumer, held, 1, value='"secret of a step"')
    for name in ("step", "untaken"):
        signal(consumer, held.id, '"secret of a signal"', name)
    take(consumer, held, 2, "wait_for")
    batches = [
        gather(consumer, held, position, [new_job(queue="children")] * count).composition_id
        for position, count in [(3, 1), (4, 2)]
    ]
    for child in consumer.reserve(2, "children"):
        assert consumer.settle(child, "ack", result='"secret of a child"')
    if kind != "memory":
        assert all(f"secret of a {each}" in dump() for each in ("step", "signal", "child"))

    if ending in ("ack", "skip"):
        assert consumer.settle(held, ending)
    elif ending == "cancel":
        assert suspend(consumer, held, 4)
        assert cancel(consumer, held.id) == 1
    else:
        assert consumer.fail(held)
        assert counts(consumer.queue, "children") == (1, 0, 0, 0)
        if ending == "retry":
            assert cancel(consumer, consumer.queue.failed.retry(held.id)) == 1
        elif ending == "forget":
            assert consumer.run(operations.forget_failed(held.id))
        else:
            assert consumer.run(operations.forget_oldest_failed(consumer.now() + 1, 10)) == 1
    assert (steps_of(consumer, held.id), [children_of(consumer, each) for each in batches]) == ([], [[], []])
    assert consumer.queue.status() == []
    assert kind == "memory" or "secret" not in dump()


@on(*STORES)
def test_a_signal_to_a_job_with_no_steps_goes_with_the_job(consumer, dump):
    held = start(consumer)
    assert signal(consumer, held.id, '"secret"') == "sent"
    assert consumer.ack(held)
    assert (signal(consumer, held.id, '"secret"'), "secret" in dump()) == ("missing", False)

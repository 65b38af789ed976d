"""A step is stored once and ends once, and a signal is taken once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgsquehub.contract.steps import MAX_SHOWN_STEPS, MAX_WAITING_SIGNALS, Taken
from tests.contract.consumer import new_job
from tests.contract.helpers import STORES, on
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
from tests.contract.store_helpers import SLACK, let_time_pass
from tests.support.waiting import wait_until

everywhere = on(*STORES, "memory")


# Sending a step again


@everywhere
def test_a_step_that_is_sent_again_is_stored_once_and_takes_one_signal(consumer):
    held = start(consumer)
    assert [signal(consumer, held.id, value) for value in "12"] == ["sent"] * 2
    steps = [new_step(held, 1, value="7"), new_step(held, 2, "wait_for"), new_step(held, 3, "wait_for", "no")]
    expected = [Taken("done"), Taken("done", "1"), Taken("waiting")]
    assert [take_all(consumer, steps), take_all(consumer, steps)] == [expected] * 2
    assert take(consumer, held, 1, value="8") == Taken("done")
    assert [step.value for step in steps_of(consumer, held.id)] == ["7", "1", None]
    assert consumer.find(held.id).step_count == 3
    assert take(consumer, held, 4, "wait_for") == Taken("done", "2")


@everywhere
def test_a_sleep_that_is_sent_again_keeps_its_time(consumer):
    held = start(consumer)
    assert take(consumer, held, 1, "sleep", seconds=DAY).state == "waiting"
    [first] = consumer.find(held.id).steps
    assert take(consumer, held, 1, "sleep", seconds=0.0).state == "waiting"
    assert suspend(consumer, held, 1)
    info = consumer.find(held.id)
    assert info.waiting_for == (first,)
    assert info.due_at.timestamp() == pytest.approx(first.until.timestamp(), abs=SLACK)
    assert first.until.timestamp() == pytest.approx(consumer.now() + DAY, abs=60)


@everywhere
def test_a_gather_that_is_sent_again_starts_its_children_once(consumer):
    held = start(consumer)
    first = gather(consumer, held, 1, [new_job("child")])
    assert gather(consumer, held, 1, [new_job("child")]) == first
    assert consumer.ack(consumer.take())
    assert gather(consumer, held, 1, [new_job("child")]) == Taken("done", None, first.composition_id)
    assert consumer.reserve() == []


@everywhere
def test_a_stale_token_stores_nothing_and_spoils_no_other_step_of_the_call(consumer):
    stale = start(consumer)
    assert consumer.release(stale)
    held = consumer.take()
    assert signal(consumer, held.id, "1") == "sent"
    steps = [new_step(stale, 1, "wait_for"), new_step(held, 1, value="2"), new_step(stale, 2, value="3")]
    assert [taken.state for taken in take_all(consumer, steps)] == ["stale", "done", "stale"]
    assert gather(consumer, stale, 2, [new_job("child")]) == Taken("stale")
    assert ([step.value for step in steps_of(consumer, held.id)], consumer.reserve()) == (["2"], [])
    assert take(consumer, held, 2, "wait_for") == Taken("done", "1")


# Reading steps and results back


@everywhere
def test_a_reservation_brings_the_first_steps_and_pages_have_them_all(consumer):
    held = start(consumer)
    positions = list(range(2, 260, 2))  # a call that was cut short leaves a gap
    take_all(consumer, [new_step(held, at, value=f'"é {at}"') for at in reversed(positions)])
    assert consumer.release(held)
    extras, steps = consumer.take().extras, steps_of(consumer, held.id, page=7)
    assert [(step.position, step.value) for step in steps] == [(at, f'"é {at}"') for at in positions]
    assert extras.step_count == len(positions) > len(extras.steps) > 0
    assert extras.steps == steps[: len(extras.steps)]


@everywhere
def test_childrens_results_come_in_order_even_after_their_batch_is_pruned(consumer):
    parent = start(consumer)
    batch, children = start_children(consumer, parent, *"abcdef")
    assert consumer.settle(children[5], "ack", result="6")
    assert consumer.settle(children[4], "ack", message="cannot be encoded")
    assert consumer.settle(children[3], "skip")
    assert consumer.fail(children[2])
    assert consumer.ack(children[1])
    assert state_of(consumer, parent) == "suspended"
    assert consumer.settle(children[0], "ack", result="1")
    assert consumer.queue.prune_compositions(hours=0) == 1
    assert take(consumer, consumer.take(), 1, "gather") == Taken("failed", None, batch)
    assert [(c.job_id, c.state, c.result, c.message) for c in children_of(consumer, batch, page=2)] == [
        (children[0].id, "succeeded", "1", None),
        (children[2].id, "failed", None, "Broken: on purpose"),
        (children[3].id, "cancelled", None, None),
        (children[4].id, "succeeded", None, "cannot be encoded"),
        (children[5].id, "succeeded", "6", None),
    ]


@everywhere
def test_the_history_shows_the_latest_steps_and_those_that_still_waited(consumer):
    held, last = start(consumer), MAX_SHOWN_STEPS + 20
    take(consumer, held, 1, "wait_for", "never")
    take_all(consumer, [new_step(held, position, value="1", ran=2.0) for position in range(2, last + 1)])
    running = consumer.find(held.id)
    assert [step.number for step in running.steps] == [1, *range(21, last + 1)]
    waiting, *_, done = running.steps
    assert (waiting.name, waiting.state, waiting.finished_at) == ("never", "waiting", None)
    assert (done.finished_at - done.started_at).total_seconds() == pytest.approx(2, abs=SLACK)
    assert consumer.ack(held)
    ended = consumer.find(held.id)
    assert (ended.state, ended.step_count, ended.steps) == ("succeeded", last, running.steps)
    assert [(info.step_count, info.steps) for info in consumer.search()] == [(last, ())]


# Signals


@everywhere
def test_a_job_keeps_so_many_signals_and_taking_one_makes_room(consumer):
    held = start(consumer)
    fates = [signal(consumer, held.id, str(n), f"name {n % 2}") for n in range(MAX_WAITING_SIGNALS + 1)]
    assert fates == ["sent"] * MAX_WAITING_SIGNALS + ["full"]
    assert take(consumer, held, 1, "wait_for", "name 1") == Taken("done", "1")
    assert [signal(consumer, held.id, name="other") for _ in range(2)] == ["sent", "full"]
    # Signals that nobody takes must not shut out the one that the job waits for.
    wait_for_signal(consumer, held, 2, "wanted")
    assert signal(consumer, held.id, "5", "wanted") == "sent"
    assert take(consumer, consumer.take(), 2, "wait_for", "wanted") == Taken("done", "5")


@everywhere
def test_a_signal_that_is_too_late_for_one_wait_is_kept_for_the_next(consumer):
    held = start(consumer)
    take(consumer, held, 1, "wait_for", seconds=0.02)
    let_time_pass(consumer, 0.02 + SLACK)
    assert signal(consumer, held.id, "1") == "sent"
    assert take(consumer, held, 1, "wait_for") == Taken("timed out")
    assert take(consumer, held, 2, "wait_for", seconds=0.0) == Taken("done", "1")


@on(*STORES)
def test_a_signal_that_races_a_timeout_is_taken_or_kept(consumer):
    """Each round moves the timeout towards the moment at which either can win."""
    held, seconds = start(consumer), 0.004

    def answer_of(position):
        def look():
            taken = take(consumer, held, position, "wait_for", seconds=seconds)
            return taken.state not in ("waiting", "locked") and taken

        return wait_until(look, interval=0)

    def send(number, barrier):
        barrier.wait()
        let_time_pass(consumer, SLACK)
        return signal(consumer, held.id, str(number))

    with ThreadPoolExecutor(1) as pool:
        for number in range(1, 80, 2):
            sending = pool.submit(send, number, barrier := threading.Barrier(2))
            barrier.wait()
            first = answer_of(number)
            assert sending.result() == "sent"
            assert answer_of(number) == first
            taken, timed_out = Taken("done", str(number)), Taken("timed out")
            assert [first, answer_of(number + 1)] in ([taken, timed_out], [timed_out, taken])
            seconds *= 0.7 if first == taken else 1.4


@on("database")
def test_a_signal_that_commits_just_after_its_job_has_failed_passes_to_the_retry(consumer, url):
    held = start(consumer)
    with psycopg.connect(url) as sender:
        assert sender.execute("select pgsquehub.signal(%s, 'step', 5)", [held.id]).fetchone() == (True,)
        assert consumer.fail(held)
    consumer.queue.failed.retry(held.id)
    assert take(consumer, consumer.take(), 1, "wait_for") == Taken("done", "5")

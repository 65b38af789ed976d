"""What a store tells of one job, from its dispatch until it leaves the history."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from pgsquehub.contract import operations
from pgsquehub.contract.job_info import MAX_KEPT_ERRORS, MAX_KEPT_MESSAGE, Progress
from pgsquehub.contract.producing import StoredLimit
from tests.contract.consumer import LEASE
from tests.contract.helpers import STORES, on, outcome
from tests.contract.jobs import Note
from tests.contract.store_helpers import errors_of, fail_try, interrupt, let_time_pass, report, timed

pytestmark = on(*STORES, "memory")

HALFWAY = Progress(1, 2.5, 'résumé "1/2"\n')
# A store has a shorter path for a job that uses no feature, and each path writes the history.
any_job = pytest.mark.parametrize(
    "options",
    [{}, {"tags": ("order:1", 'a "b", \\ é')}, {"limit": StoredLimit("key", 1, None, None), "priority": 3}],
    ids=["plain", "tagged", "limited"],
)


# One job


def test_an_id_that_was_never_given_finds_nothing(consumer):
    assert consumer.find(consumer.add() + 1000) is None


@any_job
def test_a_job_is_found_at_each_stage_with_its_times(consumer, options):
    job_id, is_dispatch = timed(consumer, lambda: consumer.add("x", queue="mail", **options))
    ready = consumer.find(job_id)
    assert (ready.id, ready.job, ready.queue, ready.state) == (job_id, "contract.note", "mail", "ready")
    assert (ready.tags, ready.priority) == (options.get("tags", ()), options.get("priority", 0))
    assert (ready.attempts, json.loads(ready.payload), ready.errors) == (0, {"label": "x"}, ())
    assert (ready.started_at, ready.worker, ready.finished_at) == (None, None, None)
    assert is_dispatch(ready.dispatched_at)
    assert is_dispatch(ready.due_at)

    let_time_pass(consumer)
    held, is_reservation = timed(consumer, lambda: consumer.take("mail", worker="w1"))
    let_time_pass(consumer)
    consumer.renew(held, LEASE / 2)
    running = consumer.find(job_id)
    assert running == replace(ready, state="reserved", attempts=1, worker="w1", started_at=running.started_at)
    assert is_reservation(running.started_at)

    _, is_end = timed(consumer, lambda: consumer.ack(held))
    done = consumer.find(job_id)
    assert done == replace(running, state="succeeded", payload=None, finished_at=done.finished_at)
    assert is_end(done.finished_at)


def test_jobs_that_end_in_one_call_each_keep_their_own_story(consumer):
    consumer.add(job="one")
    consumer.add(job="two", queue="mail", priority=2)
    consumer.add(job="three", tags=("t",))
    consumer.add(job="four")
    fail_try(consumer, consumer.take(worker="w0"))
    held = consumer.reserve(2, worker="w1") + consumer.exchange([], ["mail", "default"], 5, worker="w2").jobs
    before = consumer.search()
    assert consumer.exchange(acks=held).stale == []
    assert len(before) == 4
    for info in before:
        done = consumer.find(info.id)
        assert done == replace(info, state="succeeded", payload=None, finished_at=done.finished_at)


@any_job
def test_the_time_of_dispatch_survives_a_delay_and_a_retry(consumer, options):
    job_id, is_dispatch = timed(consumer, lambda: consumer.add(delay=600, **options))
    delayed = consumer.find(job_id)
    assert (delayed.state, is_dispatch(delayed.dispatched_at)) == ("delayed", True)
    assert is_dispatch(delayed.due_at - timedelta(seconds=600))
    let_time_pass(consumer)
    consumer.hasten()
    fail_try(consumer, consumer.take(), delay=600)
    assert consumer.find(job_id).dispatched_at == delayed.dispatched_at
    consumer.hasten()
    consumer.ack(consumer.take())
    assert consumer.find(job_id).dispatched_at == delayed.dispatched_at


@pytest.mark.parametrize(("action", "state"), [("ack", "succeeded"), ("skip", "cancelled")])
@pytest.mark.parametrize("asked_by", ["nobody", "the job", "the outcome"])
def test_the_history_has_a_payload_only_if_that_is_asked_for(consumer, action, state, asked_by):
    job_id = consumer.add("secret", keep_payload=asked_by == "the job")
    consumer.settle(consumer.take(), action, keep_payload=asked_by == "the outcome")
    info = consumer.find(job_id)
    assert (info.state, "secret" in (info.payload or "")) == (state, asked_by != "nobody")
    assert consumer.search(text="secret") == ([] if asked_by == "nobody" else [info])


def test_a_plain_acknowledgement_and_a_cancel_keep_a_payload_that_the_job_asks_for(consumer):
    acked, cancelled = (consumer.add("kept", keep_payload=True) for _ in range(2))
    consumer.ack(consumer.take())
    consumer.run(operations.cancel_jobs([cancelled], False))
    assert [info.id for info in consumer.search(text="kept")] == [cancelled, acked]


def test_a_stale_token_writes_no_history(consumer):
    job_id = consumer.add()
    consumer.expire(stale := consumer.take())
    consumer.take()
    before = consumer.find(job_id)
    assert (consumer.ack(stale), consumer.fail(stale), consumer.release(stale, error_type="E")) == (
        False,
    ) * 3
    assert report(consumer, stale, waited=5.0, progress=HALFWAY) == 0
    assert consumer.search() == [before]


# Tries


@any_job
def test_each_failed_try_leaves_its_error_start_and_worker(consumer, options):
    job_id = consumer.add(**options)
    first, is_first_start = timed(consumer, lambda: consumer.take(worker="w1"))
    let_time_pass(consumer)
    _, is_first_end = timed(consumer, lambda: fail_try(consumer, first, delay=600))
    waiting = consumer.find(job_id)
    [error] = waiting.errors
    assert (error.attempt, error.error_type, error.message, error.worker) == (1, "Stumbled", "not yet", "w1")
    assert (is_first_start(error.started_at), is_first_end(error.at)) == (True, True)
    assert (waiting.state, waiting.started_at, waiting.worker) == ("delayed", error.started_at, "w1")

    consumer.hasten()
    _, is_second = timed(consumer, lambda: consumer.fail(consumer.take(worker="w2")))
    failed = consumer.find(job_id)
    assert (failed.state, failed.attempts, failed.worker) == ("failed", 2, "w2")
    assert (failed.payload, failed.tags, failed.priority) == (waiting.payload, waiting.tags, waiting.priority)
    assert (errors_of(failed), failed.errors[0]) == ([(1, "Stumbled"), (2, "Broken")], error)
    assert (failed.errors[1].worker, failed.errors[1].started_at) == ("w2", failed.started_at)
    assert (is_second(failed.started_at), is_second(failed.finished_at)) == (True, True)


def test_a_reservation_that_is_handed_back_leaves_no_mark_on_the_story(consumer):
    job_id = consumer.add()
    for _ in range(2):
        before = consumer.find(job_id)
        consumer.release(consumer.take(worker="w2"), refund=1, error_type="Ignored", message="")
        assert consumer.find(job_id) == before
        fail_try(consumer, consumer.take(worker="w1"))


def test_the_first_error_and_the_latest_are_kept_and_their_messages_cut(consumer):
    job_id, message = consumer.add(), "é" * (MAX_KEPT_MESSAGE + 100)
    for _ in range(MAX_KEPT_ERRORS + 2):
        fail_try(consumer, consumer.take(), message)
    consumer.fail(consumer.take(), message=message)
    errors = consumer.find(job_id).errors
    assert [error.attempt for error in errors] == [1, *range(5, MAX_KEPT_ERRORS + 4)]
    assert {error.message for error in errors} == {message[:MAX_KEPT_MESSAGE]}
    assert consumer.run(operations.get_failed(job_id)).message == message


@any_job
def test_a_lost_try_is_an_error_and_collecting_the_job_adds_no_second_one(consumer, options):
    job_id = consumer.add(**options)
    held, is_start = timed(consumer, lambda: consumer.take(worker="w1"))
    consumer.expire(held)
    assert consumer.find(job_id).state == "ready"
    consumer.run(operations.collect_expired(10))
    let_time_pass(consumer)
    consumer.fail(consumer.take(worker="w2"), "WorkerLost", refund=1)
    failed = consumer.find(job_id)
    assert (failed.state, failed.attempts, errors_of(failed)) == ("failed", 1, [(1, "WorkerLost")])
    assert (failed.errors[0].worker, is_start(failed.errors[0].started_at)) == ("w1", True)
    assert (failed.worker, failed.started_at) == ("w1", failed.errors[0].started_at)


def test_a_job_that_is_collected_with_another_error_is_found_by_the_type_of_its_group(consumer):
    job_id = consumer.add()
    fail_try(consumer, consumer.take())
    consumer.fail(consumer.take(), "OutOfTries", refund=1)
    [group] = consumer.run(operations.failure_groups())
    assert [info.id for info in consumer.search(error_type=group.error_type)] == [job_id]
    assert [error.attempt for error in consumer.find(job_id).errors] == [1]


def test_a_try_that_is_not_counted_as_lost_is_no_error(consumer):
    job_id = consumer.add()
    for _ in range(3):  # from the second on, it needs confirming and so cannot have run
        consumer.expire(consumer.take(worker="w"))
    consumer.ack(consumer.take(worker="w"))
    assert errors_of(consumer.find(job_id)) == [(1, "WorkerLost")]


@pytest.mark.parametrize("told_by", ["nobody", "a report", "the outcome"])
@pytest.mark.parametrize("action", ["ack", "fail", "release"])
def test_a_job_reserved_ahead_has_no_start_until_its_worker_gives_one(consumer, action, told_by):
    job_id = consumer.add()
    held, is_reservation = timed(consumer, lambda: consumer.take(worker="w", ahead=1))
    waited = timedelta(seconds=0 if told_by == "nobody" else 0.03)
    assert (consumer.find(job_id).state, consumer.find(job_id).started_at) == ("reserved", None)
    let_time_pass(consumer, 0.03)
    if told_by == "a report":
        assert report(consumer, held, waited=0.03) == 1
        assert is_reservation(consumer.find(job_id).started_at - waited)
    details = {} if action == "ack" else {"error_type": "E", "message": "", "traceback": ""}
    consumer.settle(held, action, waited=0.03 if told_by == "the outcome" else None, **details)
    assert is_reservation(consumer.find(job_id).started_at - waited)


def test_a_confirmed_or_reported_start_makes_a_crash_cost_the_try(consumer):
    consumer.add()
    confirmed = consumer.take(worker="w", ahead=1)
    consumer.exchange(starting=[confirmed])
    assert consumer.find(confirmed.id).started_at is not None
    consumer.expire(confirmed)
    reported = consumer.take(worker="w", ahead=1)
    report(consumer, reported, waited=0.0)
    consumer.expire(reported)
    held = consumer.take()
    assert (held.attempts, held.extras.lost, held.extras.unconfirmed_try) == (3, 2, None)


@pytest.mark.parametrize("action", ["ack", "fail", "skip"])
@pytest.mark.parametrize("last_word", [None, Progress(2)])
def test_progress_is_seen_while_a_job_runs_and_stays_when_it_ends(consumer, action, last_word):
    job_id, held = consumer.add(), consumer.take()
    assert report(consumer, held, progress=HALFWAY) == 1
    report(consumer, held, waited=0.0)
    consumer.renew(held)
    assert consumer.find(job_id).progress == HALFWAY
    details = {"error_type": "E", "message": "", "traceback": ""} if action == "fail" else {}
    consumer.settle(held, action, progress=last_word, **details)
    assert consumer.find(job_id).progress == (last_word or HALFWAY)


def test_a_plain_acknowledgement_keeps_the_progress_of_its_own_try_only(consumer):
    once, twice = consumer.add(), consumer.add()
    first, second = consumer.reserve()
    assert (report(consumer, first, progress=HALFWAY), report(consumer, second, progress=HALFWAY)) == (1, 1)
    fail_try(consumer, second)
    second = consumer.take()
    assert consumer.find(twice).progress is None
    consumer.exchange(acks=[first, second])
    assert (consumer.find(once).progress, consumer.find(twice).progress) == (HALFWAY, None)


@pytest.mark.parametrize("keep_payload", [False, True])
def test_a_retried_job_and_its_retry_point_to_each_other(consumer, keep_payload):
    old_id = consumer.add("x", tags=("t",), priority=2, keep_payload=keep_payload)
    consumer.fail(consumer.take(worker="w"), progress=HALFWAY)
    failed = consumer.find(old_id)
    let_time_pass(consumer)
    new_id, is_retry = timed(consumer, lambda: consumer.run(operations.retry_failed(old_id)))
    payload = failed.payload if keep_payload else None
    assert consumer.find(old_id) == replace(failed, retried_as=new_id, payload=payload)
    new = consumer.find(new_id)
    assert (new.state, new.retry_of, new.tags, new.priority) == ("ready", old_id, ("t",), 2)
    assert (new.attempts, new.errors, new.progress, is_retry(new.dispatched_at)) == (0, (), None, True)
    consumer.ack(consumer.take())
    assert (consumer.find(new_id).retry_of, consumer.find(new_id).payload) == (old_id, payload)


def test_retrying_the_oldest_links_them_too_and_flushing_leaves_no_trace(consumer):
    retried, flushed = consumer.add(), consumer.add()
    for _ in range(2):
        consumer.fail(consumer.take())
        let_time_pass(consumer)
    assert consumer.run(operations.retry_oldest_failed(consumer.now(), 1)) == 1
    assert consumer.run(operations.forget_oldest_failed(consumer.now(), 10)) == 1
    assert (consumer.find(consumer.find(retried).retried_as).retry_of, consumer.find(flushed)) == (
        retried,
        None,
    )


# Interrupting


def test_an_interrupted_job_stays_with_its_worker_which_is_told(consumer):
    consumer.add(), consumer.add()
    flagged, other = held = consumer.reserve(worker="w", ahead=2)
    assert consumer.run(operations.cancel_jobs([flagged.id], False)) == 0
    assert interrupt(consumer, flagged) == 1
    for lease in (LEASE, None):
        renew = operations.renew([flagged.id, other.id], [flagged.token, other.token], lease)
        renewed = consumer.run(renew)
        assert (renewed.lost, renewed.cancelled, renewed.interrupted) == ([], [], [flagged.id])
    assert consumer.exchange(starting=held).unconfirmed == [flagged.id]
    assert consumer.find(flagged.id).state == "reserved"


def test_renewing_with_no_lease_only_asks(consumer):
    consumer.add()
    consumer.expire(held := consumer.take())
    assert consumer.renew(held, None)
    assert consumer.take().id == held.id
    assert not consumer.renew(held, None)


ENDINGS = {
    "a release": lambda consumer, held: consumer.release(held, refund=1),
    "a failed try": lambda consumer, held: fail_try(consumer, held, delay=600),
    "a fail": lambda consumer, held: consumer.fail(held),
    "a skip": lambda consumer, held: consumer.settle(held, "skip"),
    "an undone exchange": lambda consumer, held: consumer.run(operations.undo_exchange("w", 7, ["default"])),
    "recovery": lambda consumer, held: (consumer.expire(held), consumer.reserve()),
    "collection": lambda consumer, held: (consumer.expire(held), consumer.run(operations.collect_expired(9))),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_interrupted_job_ends_as_cancelled_and_frees_its_key(consumer, ending):
    job_id = consumer.add(unique="key", keep_result=60.0)
    interrupt(consumer, held := consumer.take(worker="w", number=7))
    ENDINGS[ending](consumer, held)
    assert (consumer.find(job_id).state, consumer.run(operations.status())) == ("cancelled", [])
    assert consumer.run(operations.result(job_id)).state == "cancelled"
    assert consumer.add(unique="key") != job_id


@any_job
def test_an_interrupted_job_that_is_acknowledged_has_succeeded(consumer, options):
    job_id = consumer.add(**options)
    interrupt(consumer, held := consumer.take())
    assert (consumer.ack(held), consumer.find(job_id).state) == (True, "succeeded")


def test_an_interrupted_member_stops_its_chain(consumer):
    chain = consumer.queue.chain([Note(), Note()])
    interrupt(consumer, held := consumer.take())
    consumer.fail(held)
    assert outcome(chain.status()) == ("cancelled", 0, 0, 2, 100)
    assert (consumer.find(held.id).state, consumer.find(held.id).composition_id) == ("cancelled", chain.id)

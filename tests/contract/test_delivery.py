"""Order, delays, leases and tokens."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from pgsquehub import InvalidArgument
from pgsquehub.contract.consuming import Outcome
from tests.contract.helpers import (
    counts,
    everywhere,
    one_face,
    where_jobs_run,
    where_jobs_wait,
    work,
    work_due,
)
from tests.contract.jobs import AsyncNote, Note, labels
from tests.support.waiting import wait_until


class Urgent(Note, name="contract.urgent", queue="urgent", priority=7):
    pass


@where_jobs_run
def test_each_way_to_dispatch_runs_the_job_once_and_leaves_nothing(queue):
    ids = [
        queue.dispatch(Note(0)),
        *queue.dispatch_many(job for job in [AsyncNote(1), Note(2)]),
        queue.push(Note, {"label": 3}),
        queue.push("contract.note", {"label": 4}),
    ]
    work(queue)
    assert labels() == [0, 1, 2, 3, 4]
    assert ids == sorted(set(ids))
    assert queue.status() == []


@everywhere
def test_dispatching_no_jobs_gives_no_ids(queue):
    assert queue.dispatch_many([]) == []


def test_jobs_start_by_priority_then_due_time_then_id(queue, consumer):
    queue.dispatch(Note("due last"), delay=600)
    queue.dispatch(Note("lowest"), priority=-32768)
    queue.dispatch_many([Note("first id"), Note("second id")])
    queue.dispatch(Note("high"), priority=5)
    queue.dispatch(Note("highest"), priority=32767)
    consumer.hasten()
    assert consumer.labels() == ["highest", "high", "first id", "second id", "due last", "lowest"]


def test_a_dispatch_argument_beats_the_class_queue_and_priority(queue, consumer):
    queue.dispatch(Urgent("lowered"), priority=0)
    queue.dispatch(Urgent("as the class says"))
    queue.dispatch(Urgent("moved"), queue=" other ")
    assert consumer.labels(queue="urgent") == ["as the class says", "lowered"]
    assert consumer.labels(queue="other") == ["moved"]


@one_face
def test_a_delayed_job_never_starts_early_by_the_clock_of_the_store(queue, consumer):
    before = consumer.now()
    queue.dispatch(Note("later"), delay=timedelta(milliseconds=200), priority=9)
    assert wait_until(consumer.labels) == ["later"]
    assert consumer.now() - before >= 0.2


def test_at_is_an_exact_time_in_any_zone(queue, consumer):
    moment = datetime.now(timezone(timedelta(hours=5, minutes=45))) + timedelta(hours=1)
    job_id = queue.dispatch(Note("future"), at=moment)
    queue.dispatch(Note("past"), at=datetime(1950, 1, 1, tzinfo=UTC))
    assert consumer.labels() == ["past"]
    assert consumer.delays() == {job_id: pytest.approx(3600, abs=30)}


@everywhere
def test_bad_options_are_refused_by_name_and_nothing_is_stored(queue):
    for options, cause in [
        ({"delay": -1}, "negative"),
        ({"delay": timedelta(seconds=-1)}, "negative"),
        ({"delay": float("nan")}, "delay"),
        ({"delay": float("inf")}, "delay"),
        ({"delay": "60"}, "delay"),
        ({"at": datetime(2100, 1, 1)}, "time zone"),
        ({"at": datetime.now(UTC), "delay": 1}, "not both"),
        ({"queue": ""}, "queue name"),
        ({"queue": "q" * 129}, "queue name"),
        ({"queue": "two words"}, "queue name"),
        ({"queue": "café"}, "queue name"),
        ({"connection": "a/b"}, "connection name"),
        ({"priority": 32768}, "priority"),
        ({"priority": 1.5}, "priority"),
        ({"tries": 0}, "tries"),
        ({"timeout": 0}, "timeout"),
        ({"backoff": []}, "backoff"),
        ({"backoff": lambda attempt: 1}, "function"),
        ({"unique": ""}, "unique"),
        ({"limit": 3}, "Limit"),
        ({"dealy": 1}, "dealy"),
    ]:
        with pytest.raises(InvalidArgument, match=cause):
            queue.dispatch(Note(), **options)
    assert (queue.status(), labels()) == ([], [])


@where_jobs_wait
def test_status_counts_each_queue_by_name(queue):
    longest = "A.b_-9" + "q" * 122
    queue.dispatch_many([Note(), Note()], queue="mail")
    queue.dispatch(Note(), queue="mail", delay=60)
    queue.dispatch(Note(), queue=longest, delay=60)
    first, second = queue.status()
    assert (first.queue, first.ready, first.delayed, first.oldest_ready_age) == (longest, 0, 1, None)
    assert (second.queue, second.ready, second.delayed) == ("mail", 2, 1)
    assert 0 <= second.oldest_ready_age < 30


@one_face
def test_a_reserved_job_is_given_to_no_one_else_until_its_lease_expires(queue, consumer):
    queue.dispatch(Note())
    first = consumer.take()
    assert (consumer.reserve(), counts(queue)) == ([], (0, 0, 1, 0))
    consumer.expire(first)
    assert counts(queue) == (1, 0, 0, 0)
    second = consumer.take()
    assert (second.id, first.attempts, second.attempts) == (first.id, 1, 2)
    assert second.token != first.token


@one_face
def test_a_stale_token_changes_nothing(queue, consumer):
    queue.dispatch(Note())
    consumer.expire(stale := consumer.take())
    current = consumer.take()
    for verb in (consumer.ack, consumer.release, consumer.fail, consumer.renew, consumer.expire):
        assert verb(stale) is False
        assert counts(queue) == (0, 0, 1, 0)
    assert consumer.ack(current)
    assert not consumer.ack(current)


@one_face
def test_an_expired_token_works_until_the_job_is_reserved_again(queue, consumer):
    queue.dispatch_many([Note(), Note()])
    acknowledged, renewed = consumer.reserve()
    consumer.expire(acknowledged)
    consumer.expire(renewed)
    assert consumer.reserve(recover_until=0) == []
    assert consumer.ack(acknowledged)
    assert consumer.renew(renewed)
    assert (consumer.reserve(), counts(queue)) == ([], (0, 0, 1, 0))


@one_face
def test_an_outcome_that_is_sent_twice_in_one_call_counts_once(queue, consumer):
    handle = queue.batch([Note(), Note()])
    held = consumer.take()
    assert consumer.exchange([Outcome(held.id, held.token, "ack")] * 2).stale == [held.id]
    assert handle.status().succeeded == 1


@where_jobs_wait
def test_cancel_removes_a_waiting_job_once(queue):
    ids = [queue.dispatch(Note()), queue.dispatch(Note(), delay=60)]
    assert [queue.cancel(job_id) for job_id in [ids[0], str(ids[1]), *ids, 2**62]] == [True] * 2 + [False] * 3
    assert queue.status() == []


def test_cancel_leaves_a_reserved_job(queue, consumer):
    job_id = queue.dispatch(Note())
    held = consumer.take()
    assert queue.cancel(job_id) is False
    assert consumer.ack(held)


@one_face
def test_a_worker_on_several_queues_starves_none(queue):
    queue.dispatch_many([Note("busy")] * 40, queue="busy", priority=9)
    queue.dispatch_many([Note("quiet")] * 3, queue="quiet")
    work_due(queue, "busy", "quiet", max_jobs=12)
    assert labels().count("quiet") == 3

"""Signals, and steps under `run_jobs` and the sync connection."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from pgsquehub import (
    AsyncSteps,
    ChildrenFailed,
    InvalidArgument,
    Job,
    JobEnded,
    Queue,
    Steps,
    TooManySignals,
    UnknownJob,
    Unsupported,
    WaitTimeout,
    Worker,
)
from pgsquehub.testing import FakeQueue, JobsNeverEnd, faking, run_jobs
from tests.contract.helpers import (
    STORES,
    everywhere,
    on,
    one_face,
    where_jobs_wait,
    where_transactions_are,
    work,
    work_due,
)
from tests.contract.jobs import Broken, Echo, Note, labels

WEEK = timedelta(days=7)


@dataclass
class Answer:
    granted: bool
    at: datetime | None = None


class Waits(Job, name="outside.waits", keep_result=60):
    seconds: float | None = None

    def handle(self, steps: Steps):
        steps.sleep("rest", WEEK)
        try:
            return repr(steps.wait_for("answer", Answer | list[Answer] | None, timeout=self.seconds))
        except WaitTimeout:
            return "timed out"


class Signals(Job, name="outside.signals"):
    job_id: int
    fails: bool = False

    def handle(self, connection: psycopg.Connection, queue: Queue):
        queue.signal(self.job_id, "answer")
        if self.fails:
            raise RuntimeError("after the signal")


class Child(Job, name="outside.child"):
    number: int

    def handle(self, steps: Steps) -> Answer:
        steps.sleep("rest", WEEK)
        return Answer(steps.run("divide", lambda: 1 / self.number) > 0)


class Parent(Job, name="outside.parent", keep_result=60):
    numbers: list[int]

    def handle(self, steps: Steps):
        steps.sleep("rest", WEEK)
        return [answer.granted for answer in steps.gather("children", map(Child, self.numbers), tries=1)]


class AsyncParent(Parent, name="outside.async-parent"):
    async def handle(self, steps: AsyncSteps):
        await steps.sleep("rest", WEEK)
        return [
            answer.granted for answer in await steps.gather("children", map(Child, self.numbers), tries=1)
        ]


class Books(Job, name="outside.books"):
    fails: bool = False

    def handle(self, steps: Steps):
        steps.transaction("book", self.book)

    def book(self, connection):
        connection.execute("select pgsquehub.pause('booked')")
        if self.fails:
            raise RuntimeError("after the write")


class AsyncBooks(Books, name="outside.async-books"):
    async def handle(self, steps: AsyncSteps):
        await steps.transaction("book", self.book)

    async def book(self, connection):
        await connection.execute("select pgsquehub.pause('booked')")
        if self.fails:
            raise RuntimeError("after the write")


def suspended(queue, job=None):
    job_id = queue.dispatch(job or Waits())
    work(queue)
    assert queue.job(job_id).state == "suspended"
    return job_id


@where_jobs_wait
def test_run_jobs_skips_sleeps_and_leaves_a_job_that_waits_for_its_signal(queue):
    job_id = suspended(queue, Waits(3600))
    info = queue.job(job_id)
    assert [(step.name, step.state) for step in info.steps] == [("rest", "done"), ("answer", "waiting")]
    assert info.waiting_for == info.steps[1:]
    assert [(each.delayed, each.suspended) for each in queue.status()] == [(0, 1)]

    answer = Answer(True, datetime(2030, 1, 1, tzinfo=UTC))
    queue.signal(str(job_id), " answer ", answer)

    assert work(queue).processed == 1
    assert queue.result(job_id) == repr(answer)


@where_jobs_wait
@one_face
def test_timeouts_pass_when_asked_to_and_a_wait_with_none_goes_on(queue):
    patient, impatient = queue.dispatch_many([Waits(), Waits(3600)])
    assert work(queue, time_out_waits=True).processed == 1
    assert (queue.job(patient).state, queue.result(impatient)) == ("suspended", "timed out")


@where_transactions_are
@one_face
def test_timeouts_pass_only_once_no_delayed_job_could_send_the_signal(make_queue):
    queue = make_queue(resolver=lambda kind: queue)
    job_id = suspended(queue, Waits(3600))
    queue.dispatch(Signals(job_id), delay=60)
    work(queue, time_out_waits=True)
    assert queue.result(job_id) == "None"


@on("fake")
@one_face
def test_a_job_that_sleeps_for_ever_is_named(queue):
    class Restless(Job, name="outside.restless"):
        def handle(self, steps: Steps):
            while True:
                steps.sleep("rest", WEEK)

    queue.dispatch(Restless())
    with pytest.raises(JobsNeverEnd, match=r"outside\.restless.*sleep"):
        work(queue, max_runs=3)


@on("fake")
@one_face
def test_an_early_signal_of_several_models_is_kept(queue):
    job_id = queue.dispatch(Waits())
    queue.signal(job_id, "answer", [Answer(True), Answer(False)])
    work(queue)
    assert queue.result(job_id) == repr([Answer(True), Answer(False)])


@where_jobs_wait
def test_a_signal_that_no_job_can_take_says_why(queue):
    succeeded, failed, cancelled = queue.dispatch_many([Note(), Broken(), Note()], tries=1)
    queue.cancel(cancelled)
    work(queue)
    for job_id, words in ((succeeded, "succeeded"), (cancelled, "cancelled"), (failed, "has failed")):
        with pytest.raises(JobEnded, match=words):
            queue.signal(job_id, "answer")
    retry = queue.failed.retry(failed)
    with pytest.raises(JobEnded, match=f"retried as job {retry}"):
        queue.signal(failed, "answer")
    with pytest.raises(UnknownJob, match="no job"):
        queue.signal(retry + 1000, "answer")


@on("fake")
@one_face
@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        (" ", None, "name of a step or signal"),
        ("a", "x" * 60_000, "too large"),
        ("a", object(), "cannot be written as JSON"),
        ("a", float("nan"), "not finite"),
        ("a", {1: "one"}, "would not come back"),
        ("a", Answer("yes"), "expected bool"),
    ],
    ids=["name", "size", "object", "nan", "key", "field"],
)
def test_a_bad_signal_is_refused(queue, name, value, words):
    with pytest.raises(InvalidArgument, match=words):
        queue.signal(queue.dispatch(Waits()), name, value)


@where_transactions_are
def test_a_signal_commits_or_rolls_back_with_its_transaction(queue):
    job_id = suspended(queue)
    with pytest.raises(RuntimeError), queue.transaction():  # noqa: PT012
        queue.signal(job_id, "answer", Answer(False))
        raise RuntimeError
    with queue.transaction() as connection:
        queue.signal(job_id, "answer", Answer(True), within=connection)
        with pytest.raises(UnknownJob):
            queue.signal(job_id + 1000, "answer")
        assert queue.job(job_id).state == "suspended"
        fresh = queue.dispatch(Waits())
        queue.signal(fresh, "answer")
    work(queue)
    assert (queue.result(job_id), queue.result(fresh)) == (repr(Answer(True)), "None")


@where_transactions_are
@one_face
def test_a_signal_joins_a_handlers_transaction(make_queue):
    queue = make_queue(resolver=lambda kind: queue)
    job_id = suspended(queue)
    queue.dispatch(Signals(job_id, fails=True), tries=1)
    assert (work(queue).failed, queue.job(job_id).state) == (1, "suspended")
    queue.dispatch(Signals(job_id))
    assert work(queue).processed == 2


@where_transactions_are
@one_face
def test_one_signal_too_many_leaves_the_transaction_usable(queue):
    job_id = queue.dispatch(Waits())
    with queue.transaction():
        for _ in range(1000):
            queue.signal(job_id, "other")
        with pytest.raises(TooManySignals, match="1000"):
            queue.signal(job_id, "answer")
        after = queue.dispatch(Note())
    assert queue.job(after).state == "ready"


@on("redis")
def test_redis_refuses_to_join_a_transaction(queue):
    with pytest.raises(Unsupported, match="cannot join"):
        queue.signal(queue.dispatch(Waits()), "answer", within=object())


@everywhere
@pytest.mark.parametrize("parent", [Parent, AsyncParent])
def test_children_with_steps_give_their_results(queue, parent):
    job_id = queue.dispatch(parent([1, -1, 2]))
    work(queue)
    assert queue.result(job_id) == [True, False, True]
    assert [step.kind for step in queue.job(job_id).steps] == ["sleep", "gather"]


@on(*STORES)
@one_face
def test_draining_leaves_suspended_jobs_and_runs_a_parent_after_its_children(queue):
    class Gathers(Job, name="outside.gathers", keep_result=60):
        def handle(self, steps: Steps):
            return steps.gather("children", map(Echo, "ab"))

    sleeper, parent = queue.dispatch_many([Waits(), Gathers()])
    work_due(queue)
    assert (queue.job(sleeper).state, queue.result(parent, timeout=0)) == ("suspended", ["a", "b"])
    assert [job.id for job in queue.jobs(state="waiting")] == [sleeper]
    assert queue.cancel_jobs(state="suspended") == 1


def test_a_fake_lists_the_children_and_retries_that_its_store_made():
    with Queue("postgresql://") as queue, faking(queue) as fake:
        queue.dispatch(Broken(), tries=1)
        queue.dispatch(Parent([1, 2]))
        with pytest.raises(JobsNeverEnd):
            run_jobs(queue, max_jobs=3)
        queue.failed.retry_all()
        fake.assert_batched([Child(1), Child(2)])
        fake.assert_queued(Broken)
        fake.clear()
        fake.assert_nothing_queued()


def test_a_fake_has_no_worker_once_run_jobs_has_returned():
    queue = FakeQueue()
    queue.dispatch(Note())
    assert run_jobs(queue).processed == 1
    with pytest.raises(Unsupported, match="run_jobs"):
        Worker(queue).run()


@on("sync")
def test_sync_refuses_to_wait_for_a_signal_and_raises_for_failed_children(queue):
    with pytest.raises(Unsupported, match="cannot wait for the signal 'answer'"):
        queue.dispatch(Waits())
    with pytest.raises(ChildrenFailed, match=r"\[1\] outside.child \d+: ZeroDivisionError") as caught:
        queue.dispatch(Parent([1, 0, 2]))
    assert caught.value.results == [Answer(True), None, Answer(True)]
    with pytest.raises(Unsupported, match="this queue has none"):
        queue.dispatch(Books())
    assert queue.status() == []


@on("database")
@pytest.mark.parametrize("job", [Books, AsyncBooks])
def test_on_sync_a_transaction_step_uses_the_queues_database(make_queue, job):
    queue = make_queue(default="sync")
    with pytest.raises(RuntimeError, match="after the write"):
        queue.dispatch(job(fails=True))
    assert queue.status("database") == []
    queue.dispatch(job())
    assert [status.queue for status in queue.status("database")] == ["booked"]


def test_on_sync_a_parent_that_is_cut_short_leaves_no_children():
    class Stalls(Job, name="outside.stalls"):
        async def handle(self):
            await asyncio.Event().wait()

    class Impatient(Job, name="outside.impatient"):
        async def handle(self, steps: AsyncSteps):
            async with asyncio.timeout(0.01):
                await steps.gather("children", [Stalls(), Note()])

    queue = Queue("sync")
    with pytest.raises(TimeoutError):
        queue.dispatch(Impatient())
    assert (queue.status(), labels()) == ([], [])

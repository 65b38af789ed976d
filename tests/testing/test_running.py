import pytest

from pgsquehub import Diagnostics, Job, JobContext, Queue, Release
from pgsquehub.testing import JobsNeverEnd, run_jobs
from tests.contract.jobs import Broken, Flaky, Note


class Restless(Job, name="testing.restless"):
    delay: float

    def handle(self):
        raise Release(self.delay)


class Multiplies(Job, name="testing.multiplies"):
    delay: float

    def handle(self, queue: Queue, context: JobContext):
        queue.dispatch(self, delay=self.delay, queue=context.queue)


@pytest.fixture
def queue(store_url):
    with Queue(store_url, resolver=lambda annotation: queue) as queue:
        yield queue


def test_it_skips_delays_and_backoffs_and_leaves_paused_and_unnamed_queues(queue):
    queue.dispatch_many([Flaky(), Broken()], delay=3600)
    queue.dispatch(Note(), queue="paused")
    queue.dispatch(Note(), queue="other")
    queue.pause("paused")
    assert run_jobs(queue, "default") == Diagnostics(processed=1, retried=3, failed=1)
    assert run_jobs(queue) == Diagnostics(processed=1)


def test_jobs_that_never_end_give_an_error_that_names_them(queue):
    for index, job in enumerate([Restless(0), Restless(60), Multiplies(0), Multiplies(60)]):
        queue.dispatch(job, queue=str(index))
        with pytest.raises(JobsNeverEnd, match=job.__job__.name):
            run_jobs(queue, str(index), max_runs=3, max_jobs=10)


def test_a_job_that_cannot_start_gives_an_error(queue):
    queue.push("testing.never-imported")
    with pytest.raises(JobsNeverEnd, match="imported"):
        run_jobs(queue)

"""For an application's tests: a queue that only records, and a way to run a real queue's jobs at once."""

from pgsquehub.testing.fakes import AsyncFakeQueue, FakeQueue, faking
from pgsquehub.testing.records import QueuedComposition, QueuedJob
from pgsquehub.testing.running import JobsNeverEnd, arun_jobs, run_jobs

__all__ = [
    "AsyncFakeQueue",
    "FakeQueue",
    "JobsNeverEnd",
    "QueuedComposition",
    "QueuedJob",
    "arun_jobs",
    "faking",
    "run_jobs",
]

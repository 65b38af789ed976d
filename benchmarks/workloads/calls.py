"""pgsquehub's public calls, timed in a child process. Times are in milliseconds."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import psutil

from benchmarks.ledger import Ledger, Miscount
from benchmarks.systems.pgsquehub import RAISED_LIMITS, Pgsquehub
from pgsquehub import Job, Queue, Worker

Times = dict[str, float]


class Answer(Job, name="answer", queue="answers", keep_result=600):
    def handle(self) -> int:
        return 42


def _timed(call: Callable[[Any], Any], arguments: Iterable[Any] = (None,)) -> tuple[float, list[Any]]:
    """The median time of a call for each argument, and what the calls gave."""
    times, answers = [], []
    for argument in arguments:
        began = time.perf_counter()
        answers.append(call(argument))
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times), answers


def _producing(queue: Queue, job: Any, **where: Any) -> dict[str, Callable[[int], Any]]:
    return {
        "dispatch": lambda n: queue.dispatch(job(n), **where),
        "dispatch, 50 KB": lambda n: queue.dispatch(job(n, "x" * 50_000), **where),
        "dispatch, unique": lambda n: queue.dispatch(job(n), unique=str(n), **where),
        "dispatch_many, 10": lambda n: queue.dispatch_many(map(job, range(10)), **where),
        "dispatch_many, 1,000": lambda n: queue.dispatch_many(map(job, range(1000)), **where),
        "push": lambda n: queue.push(job, {"number": n}, **where),
        "after_commit": lambda n: queue.after_commit(job(n), **where),
        "chain, 2": lambda n: queue.chain(map(job, range(2)), **where),
        "chain, 100": lambda n: queue.chain(map(job, range(100)), **where),
        "batch, 2": lambda n: queue.batch(map(job, range(2)), **where),
        "batch, 100": lambda n: queue.batch(map(job, range(100)), **where),
        "diagnostics": lambda n: queue.diagnostics(),
    }


async def on_sync(system: Pgsquehub, repeats: int) -> Times:
    calls = _producing(Queue(system.url), system.job, connection="sync")
    return {name: _timed(call, range(repeats))[0] for name, call in calls.items()}


async def on_store(system: Pgsquehub, repeats: int) -> Times:
    queue, times, turns = Queue(system.url), {}, range(repeats)

    def measure(name: str, call: Callable[[Any], Any], arguments: Iterable[Any] = turns) -> list[Any]:
        times[name], answers = _timed(call, arguments)
        return answers

    def in_transaction(number: int) -> None:
        with queue.transaction():
            queue.dispatch(system.job(number))

    measure("status", lambda _: queue.status())
    made = {name: measure(name, call) for name, call in _producing(queue, system.job).items()}
    if system.url.startswith("postgres"):
        measure("transaction with a dispatch", in_transaction)
    measure("cancel", queue.cancel, made["dispatch"])
    measure("composition", lambda batch: queue.composition(batch.id), made["batch, 100"])
    measure("handle.status", lambda batch: batch.status(), made["batch, 100"])
    measure("handle.cancel, 100", lambda batch: batch.cancel(), made["batch, 100"])
    measure("cancel_composition, 2", lambda chain: queue.cancel_composition(chain.id), made["chain, 2"])
    measure("handle.wait, finished", lambda chain: chain.wait(), made["chain, 2"])
    measure("prune_compositions", queue.prune_compositions, [0])
    answers = queue.dispatch_many(Answer() for _ in turns)
    await Worker(queue, "answers", stop_when_empty=True).arun()
    measure("result, finished", queue.result, answers)
    measure("pause", lambda n: queue.pause(f"queue_{n}"))
    measure("resume", lambda n: queue.resume(f"queue_{n}"))
    measure("restart", lambda _: queue.restart())
    measure("failed.list", lambda _: queue.failed.list())
    failed = [job.id for job in queue.failed.list(2 * repeats)]
    measure("failed.get", queue.failed.get, failed)
    measure("failed.retry", queue.failed.retry, failed[:repeats])
    measure("failed.forget", queue.failed.forget, failed[repeats:])
    measure("failed.prune, none old", lambda _: queue.failed.prune())
    measure("failed.retry_all", lambda _: queue.failed.retry_all(), [None])
    measure("failed.flush, none left", lambda _: queue.failed.flush())
    return times


async def on_one_batch(system: Pgsquehub, size: int) -> Times:
    """Creating and cancelling are in microseconds for each member."""
    queue, jobs = Queue(system.url, **RAISED_LIMITS), [*map(system.job, range(size))]
    queue.batch(jobs[:2]).cancel()  # warms up
    create, (batch,) = _timed(queue.batch, [jobs])
    status, _ = _timed(lambda _: batch.status(), range(200))
    cancel, _ = _timed(lambda _: batch.cancel())
    if batch.status().cancelled != size:
        raise Miscount("the batch was not cancelled")
    return {"create": 1000 * create / size, "cancel": 1000 * cancel / size, "status": status}


async def on_grown_store(system: Pgsquehub, last_call: str, failed: int) -> Times:
    queue = Queue(system.url)
    queue.failed.list(1)  # connects
    times = {
        "status": _timed(lambda _: queue.status())[0],
        "failed": _timed(lambda _: queue.failed.list())[0],
    }
    last = {"retry_all": lambda _: queue.failed.retry_all(), "prune": lambda _: queue.failed.prune(0)}
    times[last_call], (count,) = _timed(last[last_call])
    if count != failed:
        raise Miscount(f"{last_call} handled {count} of {failed} failed jobs")
    return {**times, "memory": psutil.Process().memory_info().rss / 1e6}


async def commit_together(system: Pgsquehub, ledger: Ledger, producers: int, seconds: float) -> float:
    """Commits a second, from many connections at once."""
    await system.connect()
    await asyncio.gather(*map(system.dispatch, range(producers)))
    await ledger.until_run(0)
    numbers, began = itertools.count(producers), time.monotonic()

    async def produce() -> None:
        while time.monotonic() - began < seconds:
            await system.dispatch(next(numbers))

    await asyncio.gather(*(produce() for _ in range(producers)))
    return (next(numbers) - producers) / (time.monotonic() - began)

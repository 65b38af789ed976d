"""Recovering from a worker's death."""

import os
import random
import signal

from pgsquehub import Limit, Worker
from pgsquehub.contract import operations
from pgsquehub.contract.consuming import Demand, Exchange, Outcome
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tests.worker.rig import APP, children_of, on_each_store, side_by_side, stays_true


def reserve(rig, lease, queue="default"):
    """As a consumer that is never heard of again."""
    demand = Demand(queues=[queue], jobs=1, lease=lease, limited=1)
    store = rig.queue.connections.known(None).backend
    [held] = wait_until(lambda: store.run(operations.exchange(Exchange(demand=demand))).jobs)
    return store, held


@side_by_side("survivor", "replacement", "sibling")
def test_a_dead_workers_jobs_run_side_by_side(rig, taker):
    rig.queue.dispatch_many([rig.job("job", seconds=None)] * 50)
    # A supervisor frees its child's jobs, so for those the lease is far longer than the test.
    flags = {"survivor": ["--lease", 1], "replacement": ["--lease", 600], "sibling": ["--processes", 2]}
    supervisor = rig.work("--concurrency", 50, *flags[taker])
    victim = rig.started("job", 50).pid
    if taker == "survivor":
        rig.work("--concurrency", 50)
        supervisor.kill_group()
    else:
        children_of(supervisor, 2 if taker == "sibling" else 1)
        os.kill(victim, signal.SIGKILL)
    rig.started("job", 100)
    assert (rig.ends(), rig.attempts("job")) == ([], [1] * 50 + [2] * 50)


@on_each_store
def test_of_many_jobs_only_those_that_kill_their_process_fail(rig):
    killers = set(random.Random(1).sample(range(40), 4))
    ids = rig.queue.dispatch_many(rig.job(n, "crash" if n in killers else "", 0.02) for n in range(40))
    rig.work()
    assert {(job.id, job.attempts) for job in rig.settled(100)} == {(ids[n], 3) for n in killers}
    assert {int(end.tag) for end in rig.ends()} == set(range(40)) - killers


@on_each_store
def test_a_suspect_waits_for_no_long_job_and_holds_up_no_others(rig):
    rig.hold("long")
    rig.work()
    rig.started("long")
    rig.hold("suspect", tries=2, queue="elsewhere")
    reserve(rig, 0.01, "elsewhere")
    rig.hold("beside", queue="elsewhere", priority=1)
    rig.work("--queue", "elsewhere")
    assert rig.started("suspect").pid != rig.started("beside").pid
    rig.dispatch("later", queue="elsewhere")
    assert rig.ended("later").pid != rig.started("suspect").pid
    assert rig.attempts("suspect") == [2]


@on_each_store
def test_a_job_never_runs_beyond_its_tries_however_it_was_handed_back(rig):
    job_id = rig.dispatch("job", tries=1)
    reserve(rig, 0.01)
    store, recovered = reserve(rig, 60)
    store.run(operations.exchange(Exchange(outcomes=[Outcome(job_id, recovered.token, "release", refund=1)])))
    Worker(rig.queue, stop_when_empty=True).run()
    assert [(job.error_type, job.attempts) for job in rig.settled()] == [("WorkerLost", 1)]
    assert rig.starts() == []


@on_each_store
def test_any_worker_frees_what_a_dead_one_held_in_a_queue_that_no_one_serves(rig):
    limit = Limit("shared", concurrency=1)
    rig.dispatch("holder", queue="unserved", limit=limit)
    reserve(rig, 0.5, "unserved")
    batch = rig.queue.batch([rig.job("member")], queue="paused")
    reserve(rig, 0.5, "paused")
    rig.queue.pause("paused")
    batch.cancel()
    rig.dispatch("waiting", limit=limit)
    rig.work("--lease", 1)
    rig.ended("waiting")
    assert batch.wait(timeout=30).state == "cancelled"
    assert rig.starts("holder") == rig.starts("member") == []


@on_each_store
def test_a_drain_whose_call_came_too_late_to_recover_a_job_asks_again(rig):
    rig.dispatch("abandoned")
    reserve(rig, lease=0.01)
    proxy = rig.enter_context(Proxy(rig.url))
    with proxy.delaying(b"\r\nexchange\r\n" if rig.is_redis else b"._exchange("):
        drain = rig.spawn("drain", APP, "--lease", 1, "--sleep", 0.1, url=proxy.url)
        wait_until(lambda: proxy.delayed)
        stays_true(lambda: not rig.starts(), 0.6)  # more than half a lease
    assert (drain.finish(), rig.attempts("abandoned")) == (0, [2])

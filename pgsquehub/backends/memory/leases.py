"""Renewing leases, and what follows when their worker is gone."""

import time

from pgsquehub.backends.memory.jobs import JobRecord, Lease
from pgsquehub.backends.memory.state import State
from pgsquehub.contract.consuming import Outcome, Renewed


def renew(state: State, ids: list[int], tokens: list[int], seconds: float | None) -> Renewed:
    reply = Renewed(lost=[], cancelled=[], lease_until=None if seconds is None else time.time() + seconds)
    for job_id, token in zip(ids, tokens, strict=True):
        job = state.held(job_id, token)
        if job is None or job.lease is None:
            reply.lost.append(job_id)
            continue
        if reply.lease_until is not None:
            job.lease.until = reply.lease_until
        if state.is_composition_cancelled(job):
            reply.cancelled.append(job_id)
        if job.is_interrupted:
            reply.interrupted.append(job_id)
    return reply


def undo_exchange(state: State, worker: str, number: int, queues: list[str]) -> int:
    jobs = [job for job, lease in _held_by(state, worker, queues) if lease.exchange_number == number]
    for job in jobs:
        state.release(job, Outcome(job.id, 0, "release", refund=1))
    return len(jobs)


def expire_worker(state: State, worker: str, queues: list[str]) -> int:
    state.workers.pop(worker, None)
    held = _held_by(state, worker, queues)
    for _, lease in held:
        lease.until = time.time()
    return len(held)


def may_recover(recover_until: float | None, now: float) -> bool:
    return recover_until is None or now < recover_until


def collect_expired(state: State, limit: int, recover_until: float | None) -> int:
    now = time.time()
    if not may_recover(recover_until, now):
        return 0
    jobs = [
        job
        for job in state.jobs.values()
        if job.has_expired_lease(now) and (job.new.limit or state.is_cancel_requested(job))
    ][:limit]
    for job in jobs:
        if job.id not in state.jobs:  # it has just gone with its parent
            continue
        if state.is_cancel_requested(job):
            state.cancel(job)
        else:
            job.count_lost(now)
            state.release(job, Outcome(job.id, 0, "release"))
    return len(jobs)


def _held_by(state: State, worker: str, queues: list[str]) -> list[tuple[JobRecord, Lease]]:
    return [
        (job, job.lease)
        for job in state.jobs.values()
        if job.lease and job.lease.worker == worker and job.new.queue in queues
    ]

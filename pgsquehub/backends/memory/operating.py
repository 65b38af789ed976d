"""The operations that cancel work, steer queues and delete what is old."""

import math
import time

from pgsquehub.backends.memory.jobs import JobRecord
from pgsquehub.backends.memory.leases import may_recover
from pgsquehub.backends.memory.state import State
from pgsquehub.contract.job_info import HistorySettings


def cancel_jobs(state: State, ids: list[int], interrupt: bool) -> int:
    now, count = time.time(), 0
    for job in [state.jobs[job_id] for job_id in dict.fromkeys(ids) if job_id in state.jobs]:
        if not job.is_reserved(now):
            if job.id in state.jobs:  # unless it has just gone with its parent
                state.cancel(job)
            count += 1
        elif interrupt:
            job.is_interrupted = True
            count += 1
    return count


def cancel_composition(state: State, composition_id: str) -> bool:
    composition = state.compositions.get(composition_id)
    if composition is None or composition.finished_at is not None:
        return False
    state.cancel_composition(composition)
    return True


def expire_jobs(state: State, limit: int, recover_until: float | None) -> int:
    now = time.time()
    if not may_recover(recover_until, now):
        return 0
    jobs = [job for job in state.jobs.values() if job.is_overdue(now)][:limit]
    for job in jobs:
        state.expire(job)
    return len(jobs)


def prune_compositions(state: State, before: float, limit: int) -> int:
    old = [
        composition
        for composition in state.compositions.values()
        if composition.finished_at is not None and composition.finished_at <= before
    ][:limit]
    for composition in old:
        state.discard(composition)
    return len(old)


def hasten(state: State, queues: list[str] | None, timeouts: bool) -> int:
    now, count = time.time(), 0
    for job in state.jobs.values():
        if queues is None or job.new.queue in queues:
            has_waited = job.was_suspended and _cut_waits_short(job, timeouts, now)
            if job.is_delayed(now) or (has_waited and job.is_suspended(now)):
                job.due_at = now
                count += 1
    return count


def _cut_waits_short(job: JobRecord, timeouts: bool, now: float) -> bool:
    steps = [
        step
        for step in job.own_steps().waiting.values()
        if now < step.until < math.inf and (step.new.kind == "sleep" or timeouts)
    ]
    for step in steps:
        step.until = now
    return bool(steps)


def pause(state: State, queue: str) -> bool:
    was_paused = queue in state.paused
    state.paused.add(queue)
    return not was_paused


def resume(state: State, queue: str) -> bool:
    was_paused = queue in state.paused
    state.paused.discard(queue)
    return was_paused


def restart(state: State) -> int:
    state.restarts += 1
    return state.restarts


def tidy(state: State, limit: int) -> int:
    now = time.time()
    unused_keys = [key for key, window in state.rate_windows.items() if max(window) <= now][:limit]
    for key in unused_keys:
        del state.rate_windows[key]
    return len(unused_keys) + state.results.delete_expired(limit)


def history_settings(state: State, hours: float | None, max_jobs: int | None) -> HistorySettings:
    old = state.history.settings
    state.history.settings = HistorySettings(
        old.hours if hours is None else hours, old.max_jobs if max_jobs is None else max_jobs
    )
    return state.history.settings


def trim_history(state: State, limit: int) -> int:
    state.counts.delete_expired()
    return state.history.trim(limit)

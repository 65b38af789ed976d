"""A worker's round trip: settle what has finished, confirm what is about to start, and reserve more."""

import math
import os
import time
from collections.abc import Callable, Iterator
from itertools import groupby, islice

from msgspec import Raw

from pgsquehub.backends.memory.jobs import JobRecord, Lease
from pgsquehub.backends.memory.leases import may_recover
from pgsquehub.backends.memory.limits import Limits
from pgsquehub.backends.memory.state import State
from pgsquehub.contract.consuming import Demand, Exchange, Exchanged, Extras, Outcome, Reservation
from pgsquehub.contract.steps import Step

_PLAIN = Extras()
_STEPS_WITH_A_JOB, _BYTES_OF_THOSE_STEPS = 50, 16_000


def exchange(state: State, request: Exchange) -> Exchanged:
    outcomes = [*request.outcomes, *(Outcome(held.id, held.token, "ack") for held in request.acks)]
    reply = Exchanged(
        stale=[outcome.id for outcome in outcomes if not _settle(state, outcome)],
        unconfirmed=[held.id for held in request.starting if not _confirm(state, held)],
    )
    if request.demand:
        reply.lease_until = time.time() + request.demand.lease
        reply.jobs, reply.wake_in = _reserve(state, request.demand)
        reply.has_limited = any(job.new.limit for job in _jobs_in_order(state, request.demand))
        reply.restarts = state.restarts
    return reply


def _settle(state: State, outcome: Outcome) -> bool:
    job = state.held(outcome.id, outcome.token)
    if job is None:
        return False
    if outcome.action in ("release", "suspend"):
        state.release(job, outcome)
    else:
        state.end(job, outcome)
    return True


def _confirm(state: State, held: Reservation) -> bool:
    job = state.held(held.id, held.token)
    if job is None or job.lease is None or state.is_cancel_requested(job):
        return False
    job.lease.start()
    return True


def _reserve(state: State, demand: Demand) -> tuple[list[Reservation], float | None]:
    """Gives the reservations and, if there are too few, the seconds until there may be more."""
    now = time.time()
    for job in _jobs_in_order(state, demand):
        if job.id not in state.jobs:  # it has just gone with its parent
            continue
        if job.has_expired_lease(now) and state.is_cancel_requested(job):
            state.cancel(job)
        elif job.is_overdue(now) and (not job.lease or may_recover(demand.recover_until, now)):
            state.expire(job)

    now = time.time()  # a follow-up may have just fallen due
    jobs, limits = _jobs_in_order(state, demand), Limits(state, now)
    reservations: list[Reservation] = []
    limited = payload_bytes = 0

    def may_start(job: JobRecord) -> bool:
        if job.lease and not may_recover(demand.recover_until, now):
            return False
        if job.new.limit and limited == demand.limited:
            return False
        return limits.has_room(job)

    for job in _in_turn(state, [job for job in jobs if _is_due(state, job, now)], may_start):
        if len(reservations) == demand.jobs:
            break
        size = len(job.new.payload)
        if payload_bytes + size > demand.max_bytes and len(reservations) >= demand.jobs - demand.ahead:
            return reservations, 0.0
        limits.count_start(job)
        reservations.append(_take(job, demand, now))
        limited += job.new.limit is not None
        payload_bytes += size
    if len(reservations) == demand.jobs:
        return reservations, None

    openings = [*limits.opens_at, *(job.lease.until if job.lease else job.due_at for job in jobs)]
    return reservations, min(
        (opening - now for opening in openings if now < opening < math.inf), default=None
    )


def _is_due(state: State, job: JobRecord, now: float) -> bool:
    is_barred = job.is_overdue(now) or state.is_cancel_requested(job)
    return job.is_ready(now) and not is_barred and not state.debounce_keys.is_held_by_another(job)


def _in_turn(
    state: State, due: list[JobRecord], may_start: Callable[[JobRecord], bool]
) -> Iterator[JobRecord]:
    for line, jobs in groupby(due, key=lambda job: (job.new.queue, job.new.priority)):
        yield from state.turns[line].in_turn(list(jobs), may_start)


def _jobs_in_order(state: State, demand: Demand) -> list[JobRecord]:
    turns = {queue: turn for turn, queue in enumerate(demand.queues) if queue not in state.paused}
    served = [job for job in state.jobs.values() if job.new.queue in turns]
    return sorted(served, key=lambda job: (turns[job.new.queue], job.place_in_line))


def first_steps(job: JobRecord) -> list[Step]:
    steps, size = [], 0
    for step in islice(job.steps.after(0), _STEPS_WITH_A_JOB) if job.steps else ():
        size += len(step.value.encode()) if step.value else 0
        if size > _BYTES_OF_THOSE_STEPS:
            break
        steps.append(step.for_replay())
    return steps


def _take(job: JobRecord, demand: Demand, now: float) -> Reservation:
    if job.lease:
        job.count_lost(now)
    token = int.from_bytes(os.urandom(6))
    is_marked = demand.worker is not None and (demand.ahead > 0 or job.lost > 0)
    job.reserve(Lease(token, now, now + demand.lease, demand.worker, demand.number, is_marked))
    extras = Extras(
        options=Raw(job.new.options or b""),
        composition_id=job.composition_id,
        limited=job.new.limit is not None,
        lost=job.lost,
        unconfirmed_try=job.unconfirmed_try,
        unknown_for=None if job.unknown_since is None else now - job.unknown_since,
        expires_in=None if job.expires_at is None else job.expires_at - now,
        step_count=job.step_count,
        steps=first_steps(job),
    )
    return Reservation(
        id=job.id,
        token=token,
        attempts=job.attempts,
        job=job.new.job,
        queue=job.new.queue,
        extras=None if extras == _PLAIN else extras,
        payload=job.new.payload,
    )

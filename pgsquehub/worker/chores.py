"""What a worker does by the clock: fire schedules, and delete what has expired."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from pgsquehub.client.connections import Connection, Connections
from pgsquehub.client.core import BaseQueue
from pgsquehub.client.dispatching import refuse_unfit
from pgsquehub.contract import operations
from pgsquehub.contract.plans import adrive
from pgsquehub.contract.producing import NewSchedule
from pgsquehub.errors import ConfigurationError, StoreError
from pgsquehub.jobs.schedules import Schedule, tick_after

logger = logging.getLogger("pgsquehub.worker")

_TIDY_INTERVAL, _TIDY_STEP = 30.0, 1000
_LONGEST_WAIT = 30.0  # another worker may have declared a schedule anew

Chore = Callable[[], Awaitable[float]]  # each round gives the seconds until the next


async def chores_for(queue: BaseQueue, served: list[Connection], application: str) -> list[Chore]:
    homes: dict[Connection, list[Schedule]] = {connection: [] for connection in served}
    for schedule in queue.schedules.values():
        homes.setdefault(await _home_of(schedule, queue.connections), []).append(schedule)
    return [
        chore
        for connection, schedules in homes.items()
        for chore in (Scheduler(connection, schedules, application).fire_due, partial(tidy, connection))
    ]


async def _home_of(schedule: Schedule, connections: Connections) -> Connection:
    if connections.is_auto(schedule.connection):
        home = connections.served("auto")[0]  # every process must agree on where a tick is decided
    else:
        home = await adrive(connections.choose(schedule.connection))
    if home.kind == "sync":
        raise ConfigurationError(f"The schedule {schedule.name!r} needs a store. Give it connection=.")
    refuse_unfit([schedule.job], home)
    return home


async def repeat(chore: Chore, wait: float) -> None:
    while True:
        await asyncio.sleep(wait)
        wait = await attempt_once(chore)


async def attempt_once(chore: Chore) -> float:
    try:
        return await chore()
    except StoreError as error:
        logger.warning("Housekeeping has to wait: %s", error)
        return 2.0


async def tidy(connection: Connection) -> float:
    tidied = await connection.backend.arun(operations.tidy(_TIDY_STEP))
    return 0.0 if tidied >= _TIDY_STEP else _TIDY_INTERVAL


class Scheduler:
    """Every worker runs one. The store lets only the first to ask fire a tick."""

    def __init__(self, connection: Connection, schedules: list[Schedule], application: str) -> None:
        self._backend = connection.backend
        self._schedules = {schedule.name: schedule for schedule in schedules}
        self._application = application
        self._declared = False

    async def fire_due(self) -> float:
        if self._declared and not self._schedules:
            return 3600.0
        now = (await self._backend.arun(operations.inspect())).now
        if not self._declared:
            await self._declare(now)
        stored = {status.name: status for status in await self._backend.arun(operations.list_schedules())}
        self._declared = stored.keys() >= self._schedules.keys()  # a store can come back empty
        wait = _LONGEST_WAIT if self._declared else 1.0
        for name in stored.keys() & self._schedules.keys():
            tick = stored[name].next_at.timestamp()
            if tick <= now:
                # From now, not from the tick, so that ticks missed in downtime fire once between them.
                # By the stored expression, so that workers agree in the middle of a deploy.
                following = tick_after(now, stored[name].cron, stored[name].timezone)
                firing = operations.fire_schedule(name, tick, following, self._schedules[name].job)
                if job_id := await self._backend.arun(firing):
                    logger.info("The schedule %r dispatched job %d", name, job_id)
                tick = following
            wait = min(wait, tick - now)
        return wait

    async def _declare(self, now: float) -> None:
        declared = [
            NewSchedule(
                s.name, s.cron, s.timezone, s.job.job, s.job.queue, tick_after(now, s.cron, s.timezone)
            )
            for s in self._schedules.values()
        ]
        await self._backend.arun(operations.declare_schedules(self._application, declared))

"""What a worker does by the clock, besides running jobs."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from pgsquehub.client.connections import Connection
from pgsquehub.client.core import BaseQueue
from pgsquehub.contract import operations
from pgsquehub.errors import ConfigurationError, StoreError
from pgsquehub.worker.feed import Feed
from pgsquehub.worker.scheduler import schedulers_for
from pgsquehub.worker.settings import WorkerSettings
from pgsquehub.worker.stored_schedules import StoredScheduler

logger = logging.getLogger("pgsquehub.worker")

_STEP = 1000  # rows in one call, so that no call holds up a store
_TIDY_INTERVAL = 30.0
_RETRY_INTERVAL = 2.0
_TRIM_STEP, _TRIM_INTERVAL = 20_000, 5.0  # most records hold many jobs, so a step can be large
_COLLECT_INTERVAL, _COLLECT_SPACING = 5.0, 200  # seconds, or this many times what the last look took
_EXPIRE_INTERVAL = 1.0

Routine = Callable[[], Awaitable[float]]  # each call gives the seconds until the next is due


def routines_for(
    queue: BaseQueue, feeds: list[Feed], settings: WorkerSettings
) -> dict[Connection, list[Routine]]:
    """The worker's maintenance routines, for each store."""
    routines: dict[Connection, list[Routine]] = defaultdict(list)
    for feed in feeds:
        store = feed.source.connection
        routines[store] += (
            partial(_collect_expired, feed, settings.lease),
            partial(_expire_jobs, feed, settings.stop_when_empty),
        )
        routines[store].append(partial(_trim_history, store))
        if queue.fires_stored_schedules:
            routines[store].append(StoredScheduler(feed, settings.stop_when_empty).fire_due)
    for scheduler in schedulers_for(queue, list(routines), settings.application, settings.queues):
        routines[scheduler.connection] += scheduler.fire_due, partial(_tidy, scheduler.connection)
    return {store: _one_at_a_time(its_routines) for store, its_routines in routines.items()}


def _one_at_a_time(routines: list[Routine]) -> list[Routine]:
    """Make the routines take turns. Otherwise each would open a connection when the server is slow."""
    turn = asyncio.Lock()

    async def in_turn(routine: Routine) -> float:
        async with turn:
            return await routine()

    return [partial(in_turn, routine) for routine in routines]


async def repeat(routine: Routine, wait: float) -> None:
    while True:
        await asyncio.sleep(wait)
        wait = await run_once(routine)


async def run_once(routine: Routine) -> float:
    try:
        return await routine()
    except (StoreError, ConfigurationError) as error:
        logger.warning("Maintenance has to wait: %s", error)
        return _RETRY_INTERVAL


async def _collect_expired(feed: Feed, lease: float) -> float:
    """Frees what dead workers' jobs hold in queues that no one is reserving from."""
    began, backend = time.monotonic(), feed.source.connection.backend
    if await backend.arun(operations.collect_expired(_STEP, feed.recover_until())) >= _STEP:
        return 0.0
    spacing = min((time.monotonic() - began) * _COLLECT_SPACING, _TIDY_INTERVAL)
    return max(min(_COLLECT_INTERVAL, max(lease, 1)), spacing)


async def _expire_jobs(feed: Feed, may_stop_soon: bool) -> float:
    """Ends the jobs that are past their expiry and that no one will reserve, as in a paused queue."""

    async def step() -> int:
        return await feed.source.connection.backend.arun(operations.expire_jobs(_STEP, feed.recover_until()))

    expired = await step()
    while expired and may_stop_soon:  # `drain` may get no second round
        expired = await step()
    return 0.0 if expired >= _STEP else 0.1 if expired else _EXPIRE_INTERVAL


async def _trim_history(connection: Connection) -> float:
    dropped = await connection.backend.arun(operations.trim_history(_TRIM_STEP))
    # A store may take smaller steps than it is allowed, so while it drops any, there may be more.
    return 0.0 if dropped >= _TRIM_STEP else 0.1 if dropped else _TRIM_INTERVAL


async def _tidy(connection: Connection) -> float:
    """Deletes what has expired, such as results."""
    tidied = await connection.backend.arun(operations.tidy(_STEP))
    return 0.0 if tidied >= _STEP else _TIDY_INTERVAL

"""Counts one store's jobs in the background, for all visitors at once.

On PostgreSQL a count reads every row. So no page asks for one itself, and the rest between two
counts grows with what the last one cost.
"""

import asyncio
import contextvars
import math
import time
from contextlib import suppress

from msgspec.structs import replace

from pgsquehub.client.connections import Connection
from pgsquehub.contract import operations
from pgsquehub.contract.backend import Session
from pgsquehub.contract.reports import QueueStatus
from pgsquehub.dashboard.history import SPAN, History, total
from pgsquehub.errors import QueueError

PATIENCE = 0.25  # the longest that a page waits for a count
_WATCHED_FOR = 30  # seconds after a visit
_MAX_IDLE_QUEUES = 100


def rest_after(cost: float, *, watched: bool, urgent: bool = False, failed: bool = False) -> float:
    """Seconds between a count that took `cost` and the next."""
    if failed:
        return max(1, 3 * cost)
    if urgent:
        return 5 * cost
    return max(1.5, 20 * cost) if watched else max(10, 100 * cost)


class Sampler:
    def __init__(self, store: Connection) -> None:
        self.store = store
        self.history = History()
        self.queues: dict[str, QueueStatus] = {}
        self.counted_at: float | None = None  # by the store's clock
        self.error: QueueError | None = None  # from the last count
        self._skew = 0.0
        self._last_seen: dict[str, float] = {}
        self._pauses: dict[str, bool] = {}  # made here since the last count began
        self._visited = -math.inf
        self._urgent = False
        self._task: asyncio.Task[None] | None = None

    @property
    def now(self) -> float:
        """The store's clock, which decides due times and leases."""
        return time.time() + self._skew

    def of(self, queue: str) -> QueueStatus:
        return self.queues.get(queue) or total([], queue)

    def start(self) -> None:
        if self._task is None or self._task.done() or self._task.get_loop().is_closed():
            self._nudged, self._counted = asyncio.Event(), asyncio.Event()
            # With a context of its own, or it would keep that of the first request for good.
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def watch(self) -> None:
        """Note a visit. The first in a while gives a new count a moment to arrive."""
        was_watched = self._is_watched()
        self._visited = time.monotonic()
        if not was_watched:
            await self.refresh()

    async def refresh(self) -> None:
        """Count again as soon as that is affordable, and wait a moment for it."""
        self._urgent = True
        self._nudged.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                await self._counted.wait()

    def note_pause(self, queue: str, paused: bool) -> None:
        """Show it at once, however far off the next count is."""
        self._pauses[queue] = paused
        self.queues[queue] = replace(self.of(queue), paused=paused)

    def _is_watched(self) -> bool:
        return time.monotonic() - self._visited < _WATCHED_FOR

    async def _run(self) -> None:
        session: Session | None = None  # its own, so that a slow count holds up no page
        try:
            while True:
                counted, self._counted = self._counted, asyncio.Event()
                self._urgent = False
                self._pauses.clear()
                began = time.monotonic()
                try:
                    session = session or self.store.backend.session()
                    self._skew = (await session.arun(operations.inspect())).now - time.time()
                    began = time.monotonic()  # connecting is no part of the cost
                    self._record(await session.arun(operations.status()))
                except QueueError as error:
                    self.error = error
                    self.history.add_gap(self.now)
                counted.set()
                await self._rest(time.monotonic() - began)
        finally:
            if session:
                await session.aclose()

    def _record(self, statuses: list[QueueStatus]) -> None:
        self.counted_at, self.error = (now := self.now), None
        self.history.add(now, statuses)
        self.queues = {status.queue: status for status in statuses}
        # A store forgets a queue that is empty, but its row should not come and go.
        idle = [(n, at) for n, at in self._last_seen.items() if n not in self.queues and now - at < SPAN]
        self._last_seen = dict.fromkeys(self.queues, now) | dict(idle[:_MAX_IDLE_QUEUES])
        self.queues = {name: self.of(name) for name in self._last_seen}
        for name, paused in self._pauses.items():
            self.queues[name] = replace(self.of(name), paused=paused)

    async def _rest(self, cost: float) -> None:
        ended = time.monotonic()
        with suppress(TimeoutError):
            while True:
                self._nudged.clear()
                rest = rest_after(
                    cost, watched=self._is_watched(), urgent=self._urgent, failed=self.error is not None
                )
                async with asyncio.timeout(ended + rest - time.monotonic()):
                    await self._nudged.wait()

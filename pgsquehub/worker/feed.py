"""The loop between a worker and one store: settle what has ended, reserve for what room there is, wait."""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from pgsquehub.contract import operations
from pgsquehub.contract.consuming import Demand, Exchanged
from pgsquehub.contract.operations import Operation
from pgsquehub.errors import SchemaError, StoreError, StoreUnavailable
from pgsquehub.jobs.context import JobContext
from pgsquehub.jobs.hooks import Counters
from pgsquehub.worker.allocator import LONGEST_OVERLAP, Allocator, Grant
from pgsquehub.worker.attempt import Attempt, Source
from pgsquehub.worker.backlog import LONGEST_WAIT
from pgsquehub.worker.runner import Runner
from pgsquehub.worker.settings import WorkerSettings
from pgsquehub.worker.settler import Settler
from pgsquehub.worker.settling import count_settled, forget, settlement_of
from pgsquehub.worker.sleeper import Sleeper
from pgsquehub.worker.stopping import Stop
from pgsquehub.worker.turns import QueueTurns

logger = logging.getLogger("pgsquehub.worker")

T = TypeVar("T")

_IMMINENT = 0.015  # seconds; a queue with a job this close to available is not empty
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_OUTAGE_LIMIT = 60.0  # for a worker that is meant to stop by itself
_MOST_REFUSED = 10_000  # outcomes; with so many waiting, the store is in no state to give out more jobs
# While wake-ups arrive, polling is only a safety net. A look that costs the store more than this many
# seconds is repeated that much less often, so that an idle worker's cost has a bound.
_CHEAP_LOOK, _LONGEST_POLL = 0.002, 30.0
# Jobs with steps end a few at a time, and an exchange for every few would take the store from their
# checkpoints. While the backlog can fill the slots, exchanges are this many seconds apart. For sync
# handlers of five empty steps, that saves a third of PostgreSQL's time.
_REST_BESIDE_STEPS = 0.01

# All feeds share these. Two connections may lead to one store, where undoing a demand must not undo another.
_demand_numbers = itertools.count(1)


class Feed:
    """Makes a worker's exchanges with one store, one at a time, on a connection of its own.

    It calls `changed` after each exchange. When the store has no job left, it calls `found_empty` with the
    number of jobs that had started before it asked.
    """

    def __init__(
        self,
        source: Source,
        runner: Runner,
        allocator: Allocator,
        stop: Stop,
        settings: WorkerSettings,
        counters: Counters,
        *,
        worker_id: str,
        changed: Callable[[], None],
        found_empty: Callable[["Feed", int], None],
    ) -> None:
        self.source = source
        self.worker_id = worker_id
        self._runner = runner
        self._allocator = allocator
        self._stop = stop
        self._settings = settings
        self._counters = counters
        self._changed = changed
        self._found_empty = found_empty
        self._loop = asyncio.get_running_loop()
        self._session = source.connection.backend.session(worker_id)
        self._session_lock = asyncio.Lock()
        self._sleeper = Sleeper()
        self._turns = QueueTurns(settings.queues)
        self.listener = source.connection.backend.listener(settings.queues, self.wake, worker_id)
        self.settler = Settler(source, counters, self.after_settling_elsewhere)

        self._look_at = 0.0  # when to ask for jobs, if there is room; infinity while asking
        self._is_woken = True
        self._exchanged_at = -math.inf
        self._idle_cost = 0.0
        self._restarts: int | None = None
        self._clock_offset = 0.0  # what to add to the monotonic clock to get the store's
        self._pause = _FIRST_PAUSE  # before connecting again; it grows until an exchange succeeds
        # The demands whose replies have not been read, and when each was sent. The reply may be on its way,
        # lost, or waiting for a blocked loop. Whoever takes one from here must read it or have it undone.
        self.unread: dict[int, float] = {}
        self._is_resending = False  # some outcomes were in a call that may have got through
        self.on_reserving_ahead: Callable[[float], None] = lambda now: None
        self.is_calling = False
        self.calling_since = math.inf
        self.is_failing = False  # the store has not answered since a call failed
        self._first_failed_at = 0.0

    async def call(self, operation: Operation[T]) -> T:
        """Runs an operation on the feed's own connection, between its exchanges."""
        async with self._session_lock:
            return await self._session.arun(operation)

    async def check(self) -> None:
        """Raises if the store cannot be reached, or does not serve this release."""
        sent_at = monotonic()
        store = await self.call(operations.inspect())
        self._clock_offset = store.now - sent_at
        if self._restarts is None:
            self._restarts = store.restarts

    def wake(self) -> None:
        """Ask for jobs as soon as there is room, since some may have become available."""
        self._look_at, self._is_woken = 0.0, True
        self._sleeper.nudge()

    def after_settling_elsewhere(self) -> None:
        """Ask for jobs again, since another connection has settled some and so may have freed others."""
        self._look_at = 0.0
        self._changed()

    def undoing(self, number: int) -> Operation[int]:
        """The operation that hands back what one demand reserved."""
        return operations.undo_exchange(self.worker_id, number, self._settings.queues)

    def nudge(self) -> None:
        """Check again whether there is room for jobs, or something to tell the store."""
        if not self.is_calling:
            self._sleeper.nudge()
        elif self._settings.claim is None:  # a fixed claim counts a job as held until its ack is sent
            self.settler.take_if_many()

    async def run(self) -> None:
        source = self.source
        while True:
            if self._restarts is None or self.is_failing or self.unread:
                await self._reconnect()
            now = monotonic()
            if source.ended:  # the end of one job often makes another available
                self._look_at = 0.0
                if (rest := self._exchanged_at + _REST_BESIDE_STEPS - now) > 0 and self._may_rest():
                    await self._sleeper.sleep(rest)
                    continue
            grant = self._ask_for_room(now)
            if grant or source.ended or source.confirming:
                await self._exchange(grant)
            elif self._look_at > now:
                await self._sleeper.sleep(self._look_at - now)
            else:
                turn_left = self._allocator.turn_ends - now
                await self._sleeper.sleep(turn_left if turn_left > 0 else math.inf)

    async def close(self) -> None:
        await self._session.aclose()
        await self.source.checkpoints.aclose()
        if self.source.transactions:
            await self.source.transactions.aclose()

    def recover_until(self) -> float:
        """The time on the store's clock until which a call may recover jobs whose leases have expired.

        That is while this worker's own leases all have half their length left. Later, as after an outage or a
        freeze, a job that looks abandoned may still be running here.
        """
        first_end = math.inf
        try:
            for attempt in self.source.held.values():
                if not attempt.is_lost:
                    first_end = min(first_end, attempt.lease_until)
                    if attempt.renewed_at == attempt.demanded_at:
                        break  # it has never been renewed, and the rest were reserved no earlier
        except RuntimeError:  # the monitor thread has just handed some back
            return self.recover_until()
        if first_end == math.inf:  # it holds none now, but may reserve one before the call arrives
            first_end = monotonic() + self._clock_offset + self._settings.lease
        return first_end - self._settings.lease / 2

    def _may_rest(self) -> bool:
        return (
            all(each.job is not None and each.job.__job__.has_steps for each in self.source.ended)
            and len(self._runner.backlog) >= self._settings.concurrency
            and not self.source.confirming
        )

    def _ask_for_room(self, now: float) -> Grant | None:
        if self._look_at <= now and self._runner.is_accepting and len(self.settler.refused) < _MOST_REFUSED:
            return self._allocator.ask(self, self._runner.load(), now)
        self._allocator.withdraw(self)
        return None

    async def _exchange(self, grant: Grant | None) -> None:
        source, runner, sent_at = self.source, self._runner, monotonic()
        ended, source.ended = source.ended, []
        starting, source.confirming = source.confirming, []
        if self.settler.refused:
            ended = self.settler.take_blocked(ended)
        # Only if this call settles all that it can does an empty reply mean that no job will follow.
        is_idle = not runner.in_slots and len(source.held) == len(ended) + len(self.settler.refused)
        started = runner.started

        request = settlement_of(ended)
        request.starting = [attempt.reservation for attempt in starting if attempt.state == "confirming"]
        request.demand = demand = self._demand_for(grant, sent_at) if grant else None
        self._allocator.withdraw(self)  # or a silent store would keep its place ahead of the others
        self.is_calling, self.calling_since, self._exchanged_at = True, sent_at, sent_at
        if grant and self._allocator.is_asked:  # the next in line has to learn when this turn ends
            self._changed()
        try:
            reply = await self.call(operations.exchange(request))
        except BaseException as error:
            self._after_failure(error, ended, starting, demand)
            return
        finally:
            self.is_calling, self.calling_since = False, math.inf
            has_overlapped = self._allocator.give_back(self, monotonic() - sent_at)

        is_undone = demand is not None and self.unread.pop(demand.number, None) is None  # by another thread
        self._after_settling(ended, reply)
        if reply.restarts not in (None, self._restarts):
            self._stop.request("restart")
        if starting:
            runner.start_confirmed(starting, reply.unconfirmed)
        if demand:
            self._after_reserving(demand, reply, sent_at, is_undone, has_overlapped)
            if is_idle and _shows_empty(demand, reply):
                self._found_empty(self, started)
        self._changed()

    def _demand_for(self, grant: Grant, now: float) -> Demand:
        number = next(_demand_numbers) % 2**31
        is_woken, self._is_woken = self._is_woken, False
        self._look_at = math.inf  # a wake-up from here on still counts
        self.unread[number] = now
        if grant.ahead:
            self.on_reserving_ahead(now)
        return Demand(
            queues=self._turns.order,
            jobs=grant.jobs,
            lease=self._settings.lease,
            limited=grant.limited,
            ahead=grant.ahead,
            recover_until=self.recover_until(),
            woken=is_woken,
            worker=self.worker_id,
            number=number,
        )

    def _after_settling(self, ended: list[Attempt], reply: Exchanged) -> None:
        forget(ended)
        # After a lost reply, a stale token most likely means that the first call got through.
        stale, self._is_resending = [] if self._is_resending else reply.stale, False
        if ended:  # counting can wait until the store is busy with the next exchange
            self._loop.call_soon(count_settled, ended, stale, self._counters)
        if self._pause != _FIRST_PAUSE:
            logger.info("The connection %r is back", self.source.connection.name)
            self._pause = _FIRST_PAUSE

    def _after_reserving(
        self, demand: Demand, reply: Exchanged, sent_at: float, is_undone: bool, has_overlapped: bool
    ) -> None:
        now, jobs = monotonic(), reply.jobs
        self._clock_offset = reply.lease_until - demand.lease - sent_at
        self._turns.record(jobs, demand.jobs)
        self._allocator.record_reply(now - sent_at, len(jobs), sum([len(job.payload) for job in jobs]))
        if reply.has_limited:
            self._allocator.record_limited(now)
        self._look_at = 0.0 if len(jobs) == demand.jobs else min(self._look_at, now + self._wait_after(reply))
        if not jobs:
            return
        source, name, is_ahead = self.source, self.source.connection.name, demand.ahead > 0
        # A reply that is read late is handed back: a blocked loop may have kept its leases from being
        # renewed.
        if is_undone or now - sent_at > max(self._settings.lease / 3, LONGEST_WAIT):
            start_by = -math.inf
        elif is_ahead and self._settings.claim is None:
            start_by = now + LONGEST_WAIT
        else:  # after an overlap, another store's jobs may have taken the slots
            start_by = now + LONGEST_OVERLAP if has_overlapped else math.inf
        attempts = [
            Attempt(
                job,
                source,
                JobContext(job.id, job.job, job.queue, name, job.attempts, 0),
                sent_at,
                now,
                sent_at,
                reply.lease_until,
                start_by,
                is_ahead,
            )
            for job in jobs
        ]
        source.held.update({attempt.reservation.token: attempt for attempt in attempts})
        self._runner.accept(attempts)

    def _wait_after(self, reply: Exchanged) -> float:
        """How long to wait for a wake-up, after a reply that left room to spare."""
        poll = self._settings.sleep
        cost, self._idle_cost = min(self._idle_cost, reply.idle_cost), reply.idle_cost
        if cost > _CHEAP_LOOK and self.listener.is_listening:
            poll = max(poll, min(poll * cost / _CHEAP_LOOK, _LONGEST_POLL))
        wake_in = math.inf if reply.wake_in is None else reply.wake_in
        return min(poll, wake_in, self.listener.poll_interval(found_jobs=bool(reply.jobs)))

    def _after_failure(
        self, error: BaseException, ended: list[Attempt], starting: list[Attempt], demand: Demand | None
    ) -> None:
        self.source.confirming[:0] = starting
        self._look_at, self._is_woken = 0.0, True
        is_refusal = isinstance(error, StoreError) and not isinstance(error, StoreUnavailable | SchemaError)
        if is_refusal and demand:  # it has reserved nothing
            self.unread.pop(demand.number, None)
        if is_refusal and ended:
            self.settler.take_refused(ended)
            return
        self.source.ended[:0] = ended
        self._is_resending = True
        if not isinstance(error, StoreError):
            raise error
        self._note_outage(error)

    def _note_outage(self, error: StoreError) -> None:
        self._counters.add("errors")
        self.is_failing = True
        if self._pause == _FIRST_PAUSE:
            logger.warning("Will keep trying: %s", error)
            self._first_failed_at = monotonic()
        is_over_limit = self._settings.stop_when_empty and monotonic() - self._first_failed_at > _OUTAGE_LIMIT
        if isinstance(error, SchemaError) or is_over_limit:
            raise error

    async def _reconnect(self) -> None:
        """Returns once the store answers. Until then this feed asks for no room, so others get it all."""
        self._allocator.withdraw(self)
        while True:
            self._changed()
            if self.is_failing:
                await asyncio.sleep(self._pause)
                self._pause = min(1.5 * self._pause, _LONGEST_PAUSE)
            try:
                await self.check()
                for number in list(self.unread):
                    await self.call(self.undoing(number))
                    self.unread.pop(number, None)
            except StoreError as error:
                self._note_outage(error)
                continue
            self.is_failing = False
            self._changed()
            return


def _shows_empty(demand: Demand, reply: Exchanged) -> bool:
    if reply.jobs or not reply.is_complete:
        return False
    is_imminent = reply.wake_in is not None and reply.wake_in <= _IMMINENT
    could_recover = demand.recover_until is None or reply.lease_until - demand.lease < demand.recover_until
    return could_recover and not is_imminent

"""awa, on its queue storage, with COPY for bulk dispatch."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import awa

from benchmarks.handlers import Handler, PlannedFailure
from benchmarks.systems.base import PostgresSystem, Work, queue_names


@dataclass
class Numbered:
    number: int
    text: str = ""


class Awa(PostgresSystem):
    UNSETTLED = "select count(*) from awa.jobs where state <> 'completed'"

    async def install(self) -> None:
        await self.connect()
        await self.client.migrate()
        await self.client.install_queue_storage()

    async def connect(self) -> None:
        self.client = awa.AsyncClient(self.url, max_connections=30)

    async def dispatch(self, number: int) -> None:
        await self.client.insert(Numbered(number))

    async def dispatch_many(self, numbers: range, text: str = "", queue: str = "default") -> None:
        await self.client.enqueue_many_copy([Numbered(number, text) for number in numbers], queue=queue)

    def blocking_dispatcher(self) -> Callable[[int], object]:
        client = awa.Client(self.url)
        return lambda number: client.insert(Numbered(number))

    async def work(self, work: Work, handler: Handler) -> None:
        run = work.awaitable(handler)

        @self.client.task(Numbered)
        async def handle(job: awa.Job) -> awa.RetryAfter | None:
            try:
                await run(job.args.number)
            except PlannedFailure:
                return awa.RetryAfter(0)
            return None

        queues = [(queue, work.concurrency // work.queues) for queue in queue_names(work.queues)]
        await self.client.start(queues, poll_interval_ms=50)
        await asyncio.Event().wait()

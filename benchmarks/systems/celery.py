"""Celery on Redis, for its canvases."""

import celery

from benchmarks.handlers import Handler
from benchmarks.systems.base import RedisSystem, Work, members_of

_handler: Handler


def _numbered(number: int) -> None:
    _handler(number)


class Celery(RedisSystem):
    NATIVE = "sync"

    async def connect(self) -> None:
        self.app = celery.Celery(broker=self.url, backend=self.url)
        # Late acknowledgement is what the others do. Its guide advises a large prefetch for short tasks.
        self.app.conf.update(task_acks_late=True, worker_prefetch_multiplier=64)
        self.task = self.app.task(name="numbered")(_numbered)

    async def start_workflow(self, first: int) -> None:
        members, step = members_of(first), self.task.si
        celery.chain(step(first), celery.chord([*map(step, members)], step(members.stop))).delay()

    async def work(self, work: Work, handler: Handler) -> None:
        global _handler
        _handler = handler
        self.app.Worker(
            concurrency=work.concurrency,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()

    def unsettled(self) -> int:
        return sum(self.observer.pipeline().llen("celery").hlen("unacked").execute())

"""Logic that takes several steps, written once for blocking and async callers.

A plan is a generator that yields (executor, operation) and is sent each reply, or thrown each error.
"""

import asyncio
import time
from collections.abc import Generator
from typing import Any, TypeVar

from pgsquehub.contract.backend import Executor
from pgsquehub.contract.operations import Operation

T = TypeVar("T")

Plan = Generator[tuple[Executor, Operation[Any]], Any, T]


def perform(executor: Executor, operation: Operation[T]) -> Plan[T]:
    reply: T = yield executor, operation
    return reply


def drive(plan: Plan[T]) -> T:
    try:
        executor, operation = next(plan)
        while True:
            try:
                reply = executor.run(operation)
            except Exception as error:
                executor, operation = plan.throw(error)
            else:
                executor, operation = plan.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def adrive(plan: Plan[T]) -> T:
    try:
        executor, operation = next(plan)
        while True:
            try:
                reply = await executor.arun(operation)
            except Exception as error:
                executor, operation = plan.throw(error)
            else:
                executor, operation = plan.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


class _Clock:
    def run(self, operation: Operation[Any]) -> Any:
        time.sleep(*operation.arguments)

    async def arun(self, operation: Operation[Any]) -> Any:
        await asyncio.sleep(*operation.arguments)


def sleep(seconds: float) -> Plan[None]:
    yield _Clock(), Operation("sleep", (seconds,), bytes)

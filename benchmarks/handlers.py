"""What the jobs do. Every system runs these same handlers."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal

from benchmarks.ledger import Ledger

Behaviour = Literal["no-op", "sync", "fail once", "sleep"]
Handler = Callable[[int], Any]


class PlannedFailure(Exception):
    pass


def sleep_of(number: int) -> float:
    """1 to 20 ms, evenly mixed."""
    return (1 + number * 7 % 20) / 1000


def runs_of(behaviour: Behaviour, number: int) -> int:
    return 2 if behaviour == "fail once" and number % 10 == 0 else 1


def handler_of(behaviour: Behaviour, ledger: Ledger) -> Handler:
    record = ledger.record

    async def no_op(number: int) -> None:
        record(number)

    async def fail_once(number: int) -> None:
        record(number)
        if ledger.runs[number] < runs_of(behaviour, number):
            raise PlannedFailure

    async def sleep(number: int) -> None:
        record(number)
        await asyncio.sleep(sleep_of(number))

    handlers: dict[Behaviour, Handler] = {
        "no-op": no_op,
        "sync": record,
        "fail once": fail_once,
        "sleep": sleep,
    }
    return handlers[behaviour]

"""What stands behind each of a fake's connections: a ledger, with transactions and savepoints."""

import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NoReturn, TypeVar

from pgsquehub.client.connections import Connection, Connections
from pgsquehub.contract.backend import Executor
from pgsquehub.contract.operations import Operation
from pgsquehub.contract.settings import StoreSettings
from pgsquehub.errors import Unsupported
from pgsquehub.testing.ledger import Entry, Ledger

T = TypeVar("T")


class _Transaction:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._uncommitted: list[Entry] = []
        self._held = 0

    def run(self, operation: Operation[Any]) -> Any:
        if operation.name != "count_held":
            return self._ledger.answer(operation, self._uncommitted)
        self._held += operation.arguments[0]
        return self._held

    async def arun(self, operation: Operation[Any]) -> Any:
        return self.run(operation)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        kept, held = len(self._uncommitted), self._held
        try:
            yield
        except BaseException as error:
            self._ledger.discard(self._uncommitted[kept:])
            del self._uncommitted[kept:]
            self._held = held
            # psycopg's own way to roll a block back and carry on. By name, to leave the driver unloaded.
            if (type(error).__module__, type(error).__name__) != ("psycopg", "Rollback"):
                raise

    @contextmanager
    def whole(self) -> Iterator[None]:
        with self.savepoint():
            yield
        for entry in self._uncommitted:
            entry.committed = True


class _NoDatabase:
    def __init__(self, executor: _Transaction) -> None:
        self.executor = executor

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A fake queue's transaction has no database behind it, so it has no {name}.")


class FakeConnection(_NoDatabase):
    """What `transaction()` gives in place of a psycopg connection. Statements go nowhere."""

    def execute(self, *arguments: object, **keywords: object) -> _NoDatabase:
        return _NoDatabase(self.executor)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.executor.savepoint():
            yield


class AsyncFakeConnection(_NoDatabase):
    async def execute(self, *arguments: object, **keywords: object) -> _NoDatabase:
        return _NoDatabase(self.executor)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        with self.executor.savepoint():
            yield


class FakeStore:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.transactions = self

    def run(self, operation: Operation[T]) -> T:
        return self.ledger.answer(operation)

    async def arun(self, operation: Operation[T]) -> T:
        return self.run(operation)

    @contextmanager
    def begin(self) -> Iterator[FakeConnection]:
        transaction = _Transaction(self.ledger)
        with transaction.whole():
            yield FakeConnection(transaction)

    @asynccontextmanager
    async def abegin(self) -> AsyncIterator[AsyncFakeConnection]:
        with self.begin() as connection:
            yield AsyncFakeConnection(connection.executor)

    def joining(self, within: object) -> Executor:
        if isinstance(within, _NoDatabase):
            return within.executor
        from pgsquehub.backends.postgres.joining import joining

        joining(within)  # refuses what is no connection; a real one's commit is not ours to see
        return self

    def session(self) -> NoReturn:
        raise Unsupported("A fake queue runs nothing, so it has no worker. Use a real Queue.")


class FakeConnections(Connections):
    """Named and chosen as the real ones are. Even `sync` only records."""

    def __init__(self, urls: dict[str, str], default: str | None) -> None:
        job_ids = itertools.count(1)
        sync = FakeStore(Ledger("sync", job_ids))
        super().__init__(None, urls, default, StoreSettings(), sync)
        self.fakes = {"sync": sync} | {s.name: FakeStore(Ledger(s.name, job_ids)) for s in self.stores}

    def open(self, connection: Connection) -> Executor:
        return self.fakes.get(connection.name, self.fakes["sync"])

"""Runs operations on a connection that belongs to the caller, however it is configured."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg

from pgsquehub.backends.postgres.failures import refusal
from pgsquehub.backends.postgres.statements import Call, call_for
from pgsquehub.contract.backend import Executor
from pgsquehub.contract.operations import Operation
from pgsquehub.errors import InvalidArgument, Unsupported

T = TypeVar("T")

_PLACE = "the caller's connection"


def joining(within: object) -> Executor:
    if isinstance(within, psycopg.Connection):
        return _OnConnection(within)
    if isinstance(within, psycopg.AsyncConnection):
        return _OnAsyncConnection(within)
    raise InvalidArgument(f"within= takes a psycopg connection, not a {type(within).__name__}")


def portable_call(operation: Operation[Any]) -> Call:
    """With %s placeholders and bytes, which no driver's adapters or client encoding can alter."""
    statement, parameters = call_for(operation)
    return statement.format(*["convert_from(%s, 'utf8')"] * len(parameters)), parameters


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except psycopg.errors.SerializationFailure:
        raise  # the caller's own retry loop is waiting for this one
    except psycopg.Error as error:
        raise refusal(_PLACE, error.sqlstate, error.diag.message_primary or str(error)) from error


def _raw_reply(cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any]) -> bytes:
    assert cursor.pgresult is not None
    return cursor.pgresult.get_value(0, 0) or b"null"


class _OnConnection:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def run(self, operation: Operation[T]) -> T:
        statement, parameters = portable_call(operation)
        with _translating(), psycopg.Cursor(self._connection) as cursor:
            cursor.execute(statement.encode(), parameters, prepare=False)
            cursor.scroll(0)  # waits for the result in pipeline mode, and runs no loader of the caller's
            return operation.decode(_raw_reply(cursor))

    async def arun(self, operation: Operation[T]) -> T:
        return self.run(operation)


class _OnAsyncConnection:
    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._connection = connection

    def run(self, operation: Operation[T]) -> T:
        raise Unsupported("A Queue cannot join an async connection's transaction. Use an AsyncQueue.")

    async def arun(self, operation: Operation[T]) -> T:
        statement, parameters = portable_call(operation)
        with _translating():
            async with psycopg.AsyncCursor(self._connection) as cursor:
                await cursor.execute(statement.encode(), parameters, prepare=False)
                await cursor.scroll(0)
                return operation.decode(_raw_reply(cursor))

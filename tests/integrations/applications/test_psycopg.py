"""`within=` a psycopg connection, however its owner has configured it."""

import asyncio
from contextlib import nullcontext

import psycopg
import pytest
from psycopg.adapt import Dumper, Loader

from pgsquehub import AsyncQueue, InvalidArgument, Unsupported
from tests.integrations.applications.notes import AWKWARD, Note


class BrokenLoader(Loader):
    def load(self, data):
        raise AssertionError("the caller's loader was used")


class BrokenDumper(Dumper):
    def dump(self, value):
        raise AssertionError("the caller's dumper was used")


def broken_rows(cursor):
    raise AssertionError("the caller's row factory was used")


def broken_adapters():
    adapters = psycopg.adapt.AdaptersMap(psycopg.adapters)
    for name in ("text", "json", "int8"):
        adapters.register_loader(name, BrokenLoader)
    for kind in (str, bytes, int):
        adapters.register_dumper(kind, BrokenDumper)
    return adapters


CONFIGURATIONS = {
    "row factory": {"row_factory": broken_rows},
    "client-side binding": {"cursor_factory": psycopg.ClientCursor},
    "raw cursors": {"cursor_factory": psycopg.RawCursor},
    "adapters": {"context": broken_adapters()},
    "latin1": {"client_encoding": "latin1"},
    "sql_ascii": {"client_encoding": "sql_ascii"},
    "prepares at once": {"prepare_threshold": 0},
    "autocommit": {"autocommit": True},
    "odd settings": {"options": "-c search_path= -c standard_conforming_strings=off -c datestyle=German"},
}


@pytest.mark.parametrize("pipelined", [False, True], ids=["plain", "pipeline"])
def test_a_dispatch_follows_the_transaction_of_any_connection(queue, postgres_url, stored, pipelined):
    for name, configuration in CONFIGURATIONS.items():
        before = stored()
        with (
            psycopg.connect(postgres_url, **configuration) as connection,
            connection.pipeline() if pipelined else nullcontext(),
        ):
            with connection.transaction(force_rollback=True):
                queue.dispatch(Note("dropped"), within=connection)
            with connection.transaction():
                assert queue.dispatch(Note(AWKWARD), within=connection) > 0
                chain = queue.chain([Note(name), Note("dormant")], within=connection)
                assert stored() == before, name
        assert stored() == [*before, AWKWARD, name]
        assert chain.status().total == 2


def test_an_async_connection_in_a_pipeline_is_joined(queue, postgres_url, stored):
    async def scenario():
        options = {"row_factory": broken_rows, "context": broken_adapters(), "client_encoding": "latin1"}
        async with (
            AsyncQueue(postgres_url) as async_queue,
            await psycopg.AsyncConnection.connect(postgres_url, **options) as connection,
            connection.pipeline(),
        ):
            await async_queue.dispatch(Note(AWKWARD), within=connection)
            assert stored() == []
            with pytest.raises(Unsupported, match="AsyncQueue"):
                queue.dispatch(Note("refused"), within=connection)

    asyncio.run(scenario())
    assert stored() == [AWKWARD]


def test_in_autocommit_a_dispatch_commits_at_once(queue, sql, postgres_url, stored):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        queue.dispatch(Note("now"), within=connection)
        assert stored() == ["now"]


def test_what_is_not_a_connection_is_refused(queue, sql, stored):
    with pytest.raises(InvalidArgument, match=r"not a psycopg\.Cursor"):
        queue.dispatch(Note("refused"), within=sql.cursor())
    with pytest.raises(Unsupported, match="bare Connection"):
        queue.after_commit(Note("refused"), within=sql)
    assert stored() == []

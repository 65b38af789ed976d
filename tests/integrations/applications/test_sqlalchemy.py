import asyncio
import traceback
from contextlib import suppress

import pytest
from sqlalchemy import URL, NullPool, create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from pgsquehub import AsyncQueue, InvalidArgument, Queue, SchemaError, StoreUnavailable, Unsupported
from tests.integrations.applications.notes import AWKWARD, Note

SYNC = {
    "session": Session,
    "scoped": lambda engine: scoped_session(sessionmaker(engine)),
    "connection": lambda engine: engine.connect(),
}
ASYNC = {
    "session": AsyncSession,
    "scoped": lambda engine: async_scoped_session(async_sessionmaker(engine), asyncio.current_task),
    "connection": lambda engine: engine.connect().start(),
}


@pytest.fixture
def url_for(sql):
    info = sql.info
    place = {"host": info.host, "port": str(info.port)}
    return lambda driver: URL.create(
        f"postgresql+{driver}", info.user, info.password or None, database=info.dbname, query=place
    )


@pytest.fixture(params=["psycopg", "psycopg2"])
def engine(request, url_for):
    return create_engine(url_for(request.param), poolclass=NullPool)


@pytest.fixture(params=["psycopg", "asyncpg"])
def async_engine(request, url_for):
    return create_async_engine(url_for(request.param), poolclass=NullPool)


@pytest.fixture
def session(url_for):
    with Session(create_engine(url_for("psycopg"), poolclass=NullPool)) as session:
        yield session


@pytest.mark.parametrize("kind", SYNC)
def test_jobs_and_compositions_exist_only_if_the_transaction_commits(queue, engine, stored, kind):
    within = SYNC[kind](engine)
    queue.dispatch(Note("dropped"), within=within)
    dropped = queue.batch([Note("dropped")], within=within)
    within.rollback()
    ids = queue.dispatch_many([Note(AWKWARD), Note("second")], within=within)
    queue.dispatch(Note("unique"), within=within, unique="key")
    chain = queue.chain([Note(AWKWARD), Note("dormant")], within=within)
    assert stored() == []
    within.commit()
    within.close()
    assert stored() == [AWKWARD, "second", "unique", AWKWARD]
    assert queue.cancel(ids[1])
    assert chain.status().total == 2
    assert queue.composition(dropped.id) is None


@pytest.mark.parametrize("kind", ASYNC)
def test_async_jobs_and_compositions_exist_only_if_the_transaction_commits(
    postgres_url, async_engine, stored, kind
):
    async def scenario():
        async with AsyncQueue(postgres_url) as queue:
            within = ASYNC[kind](async_engine)
            within = await within if kind == "connection" else within
            await queue.dispatch(Note("dropped"), within=within)
            await within.rollback()
            await queue.dispatch(Note(AWKWARD), within=within)
            chain = await queue.chain([Note(AWKWARD), Note("dormant")], within=within)
            assert stored() == []
            await within.commit()
            await within.close()
            assert (await chain.status()).total == 2

    asyncio.run(scenario())
    assert stored() == [AWKWARD, AWKWARD]


def test_a_refusal_is_a_queue_error_with_no_payload_in_it(queue, engine, sql):
    sql.execute("drop schema pgsquehub cascade")
    secret = Note("hunter2")
    with Session(engine) as session, pytest.raises(SchemaError, match="migrate") as raised:
        queue.dispatch(secret, within=session)
    shown = "".join(traceback.format_exception(raised.value))
    assert "hunter2" not in shown
    assert b"hunter2".hex() not in shown


def test_an_async_refusal_is_a_queue_error(postgres_url, async_engine, sql):
    async def scenario():
        async with AsyncQueue(postgres_url) as queue, AsyncSession(async_engine) as session:
            await queue.dispatch(Note("refused"), within=session)

    sql.execute("drop schema pgsquehub cascade")
    with pytest.raises(SchemaError, match="migrate"):
        asyncio.run(scenario())


def test_a_serialization_failure_reaches_the_callers_retry_loop(queue, engine):
    with Session(engine.execution_options(isolation_level="REPEATABLE READ")) as session:
        session.execute(text("select 1"))
        queue.dispatch(Note("first"), unique="key")
        with pytest.raises(DBAPIError, match="could not serialize"):
            queue.dispatch(Note("second"), unique="key", within=session)


def test_what_cannot_be_joined_is_refused(queue, session, url_for):
    with pytest.raises(InvalidArgument, match="Engine"):
        queue.dispatch(Note("refused"), within=session.bind)
    other = Session(create_engine("sqlite://", poolclass=NullPool))
    with other, pytest.raises(Unsupported, match=r"sqlite.*after_commit"):
        queue.dispatch(Note("refused"), within=other)
    with pytest.raises(Unsupported, match="AsyncQueue"):
        queue.dispatch(Note("refused"), within=AsyncSession(create_async_engine(url_for("asyncpg"))))


@pytest.mark.parametrize("kind", ["session", "scoped"])
def test_after_commit_waits_for_the_outermost_commit(queue, engine, stored, kind):
    session = SYNC[kind](engine)
    queue.after_commit(Note("first"), within=session)
    with session.begin_nested():
        queue.after_commit(Note("released"), within=session)
    with suppress(KeyError), session.begin_nested():
        with session.begin_nested():
            queue.after_commit(Note("released, then rolled back"), within=session)
        raise KeyError
    session.begin_nested()
    queue.after_commit(Note("still open"), within=session)
    assert stored() == []
    session.commit()
    assert stored() == ["first", "released", "still open"]
    session.commit()
    assert len(stored()) == 3


@pytest.mark.parametrize("end", ["rollback", "close", "invalidate"])
def test_after_commit_drops_its_job_when_the_transaction_ends_otherwise(queue, session, stored, end):
    queue.after_commit(Note("dropped"), within=session)
    getattr(session, end)()
    with session.begin():
        queue.after_commit(Note("kept"), within=session)
    assert stored() == ["kept"]


def test_after_commit_sends_nothing_when_the_server_rolls_a_commit_back(queue, session, stored):
    queue.after_commit(Note("dropped"), within=session)
    with suppress(DBAPIError):
        session.execute(text("select 1 / 0"))
    with pytest.raises(DBAPIError, match="aborted"):
        session.commit()
    session.rollback()
    session.commit()
    assert stored() == []


def test_after_commit_sends_the_other_jobs_when_one_store_is_down(postgres_url, session, stored, tmp_path):
    connections = {"database": postgres_url, "down": f"host={tmp_path}"}
    with Queue(connections=connections) as queue:
        queue.after_commit(Note("lost"), within=session, connection="down")
        queue.after_commit(Note("sent"), within=session)
        with pytest.raises(StoreUnavailable, match="has committed"):
            session.commit()
    assert stored() == ["sent"]
    assert session.scalar(text("select 1")) == 1


def test_after_commit_refuses_what_has_no_hook_after_the_outermost_commit(queue, session):
    with session.bind.connect() as connection:
        with pytest.raises(Unsupported, match="bare Connection"):
            queue.after_commit(Note("refused"), within=connection)
        with pytest.raises(Unsupported, match="bound to an engine"):
            queue.after_commit(Note("refused"), within=Session(connection))


def test_an_async_commit_waits_for_its_dispatch_and_lets_the_loop_run(
    postgres_url, async_engine, sql, stored
):
    waiting = (
        "select count(*) from pg_locks where not granted and relation = 'pgsquehub.queue_jobs'::regclass"
    )

    async def scenario():
        async with AsyncQueue(postgres_url) as queue, AsyncSession(async_engine) as session:
            await queue.after_commit(Note("sent"), within=session)
            savepoint = await session.begin_nested()
            await queue.after_commit(Note("dropped"), within=session)
            await savepoint.rollback()
            with sql.transaction():
                sql.execute("lock pgsquehub.queue_jobs")
                commit = asyncio.create_task(session.commit())
                while not (commit.done() or sql.execute(waiting).fetchone()[0]):
                    await asyncio.sleep(0.005)
                assert not commit.done()
            await commit
            assert stored() == ["sent"]

    asyncio.run(scenario())


def test_after_commit_carries_a_job_from_any_database_to_redis(redis_url):
    with Queue(redis_url) as queue, Session(create_engine("sqlite://", poolclass=NullPool)) as session:
        with pytest.raises(Unsupported, match="after_commit"):
            queue.dispatch(Note("refused"), within=session)
        queue.after_commit(Note("sent"), within=session)
        assert queue.status() == []
        session.commit()
        assert [status.ready for status in queue.status()] == [1]

"""An ORM's own transaction commits with the acknowledgement, or not at all.

Each test has one worker process run every ORM and driver at once, each job on a seat of its own.
"""

import itertools
import os
import signal
from collections.abc import Iterator
from contextlib import suppress

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from pgsquehub import SUPPLIED, InvalidJob, InvalidStep, Job, Queue, Steps, Transactional, Unsupported, job
from pgsquehub.testing import FakeQueue, run_jobs
from tests.support.waiting import wait_until

KINDS = ["psycopg", "psycopg2", "async psycopg", "async asyncpg", "django"]
LEASE = 1
NOTHING, ONCE, BY_THE_RETRY = (0, [], 0, 0), (1, [1], 1, 1), (1, [2], 1, 1)


class Seats:
    def __init__(self, queue, sql):
        self._queue, self._sql, self._numbers = queue, sql, itertools.count(1)
        self.ids = {}
        sql.execute("insert into seats select generate_series(11, 200), 0")

    def book(self, then="return", gate=None, **options):
        for kind in KINDS:
            payload = {"seat": (seat := next(self._numbers)), "then": then, "gate": gate and str(gate)}
            self.ids[kind, then] = seat, self._queue.push(kind, payload, **options)

    def committed(self):
        """For each job: seats sold, the attempts that booked them, jobs dispatched, and jobs held."""
        query = """
            select sold, array(select attempt from bookings where seat = seats.id),
                count(*) filter (where job = 'booking.confirm'), count(*) filter (where job = 'booking.held')
            from seats left join pgsquehub.queue_jobs on (payload::jsonb ->> 'seat')::int = seats.id
            where seats.id = %s group by seats.id"""
        return {key: self._sql.execute(query, [seat]).fetchone() for key, (seat, _) in self.ids.items()}

    def wait_for(self, state):
        wait_until(
            lambda: set(map(str, self.committed().values())) == {str(state)}, 30, message=self.committed
        )

    def infos(self):
        return {key: self._queue.job(job_id) for key, (_, job_id) in self.ids.items()}


@pytest.fixture
def seats(queue, sql, shop):
    return Seats(queue, sql)


@pytest.fixture
def start(spawn, postgres_url):
    environment = {"DATABASE_URL": postgres_url}
    return lambda command, *flags: spawn(command, "tests.exactly_once.orm_app", *flags, env=environment)


def test_whatever_a_handler_does_it_commits_all_with_its_acknowledgement_or_nothing(seats, shop, start, sql):
    succeeding = ["return", "savepoint", "raise after the commit"]
    failing = ["raise", "fail", "commit", "commit in SQL", "commit the connection", "rollback"]
    failing += ["swallow an error", "break a constraint", "fail to close", "write elsewhere"]
    states = dict.fromkeys(succeeding, "succeeded") | dict.fromkeys(failing, "failed")
    for then in states:
        seats.book(then, tries=2)
    seats.book("release")
    seats.book("query", tries=1, timeout=1)

    process = start("work")

    expected = {key: (states | {"release": "delayed", "query": "failed"})[key[1]] for key in seats.ids}
    found = lambda: {key: info.state for key, info in seats.infos().items()}  # noqa: E731
    wait_until(
        lambda: found() == expected, 40, interval=0.2, message=lambda: found().items() - expected.items()
    )
    process.terminate()
    process.finish()
    shop.wait_for_transactions(0)
    assert seats.committed() == {key: ONCE if key[1] in succeeding else NOTHING for key in seats.ids}
    infos = seats.infos()
    assert "flush()" in infos["psycopg", "commit"].errors[0].message
    assert "begin_nested()" in infos["async asyncpg", "rollback"].errors[0].message
    assert {infos[kind, "query"].errors[0].error_type.rpartition(".")[2] for kind in KINDS} == {"JobTimeout"}
    in_one_transaction = """
        select count(*) from bookings join pgsquehub.queue_results on bookings.xmin = queue_results.xmin"""
    assert sql.execute(in_one_transaction).fetchone()[0] >= 2 * len(KINDS)  # savepoints have ids of their own


def test_a_killed_workers_writes_are_made_once_by_the_retry(seats, shop, start, gate):
    seats.book(gate=gate)
    process = start("work", "--lease", LEASE)
    shop.wait_for_transactions(len(KINDS))

    process.kill_group()

    start("work")
    seats.wait_for(BY_THE_RETRY)


def test_the_server_ends_a_frozen_workers_transaction(seats, shop, start, gate):
    seats.book(gate=gate)
    process = start("work", "--lease", LEASE)
    shop.wait_for_transactions(len(KINDS))

    os.killpg(process.pid, signal.SIGSTOP)

    start("work")  # the retries need the seats that the frozen worker has locked
    seats.wait_for(BY_THE_RETRY)
    gate.touch()
    os.killpg(process.pid, signal.SIGCONT)
    process.terminate()
    process.finish()
    seats.wait_for(BY_THE_RETRY)


def test_a_slow_handler_outlasts_the_lease(seats, shop, start, sql, gate):
    seats.book(gate=gate)
    start("work", "--lease", LEASE)
    shop.wait_for_transactions(len(KINDS))
    [began] = sql.execute("select now()").fetchone()
    renewed = "select count(*) from pgsquehub.queue_jobs where lease_until > %s + %s * interval '1 s'"
    wait_until(lambda: sql.execute(renewed, [began, 2.5 * LEASE]).fetchone() == (len(KINDS),), interval=0.05)
    seats.wait_for(NOTHING)

    gate.touch()

    seats.wait_for(ONCE)


def test_a_lost_reservation_rolls_back(seats, shop, start, sql, gate):
    seats.book(gate=gate)
    process = start("work")
    shop.wait_for_transactions(len(KINDS))
    with sql.transaction():
        sql.execute("update pgsquehub.queue_jobs set lease_until = '-infinity'")
        taken = [sql.execute("select id, token from pgsquehub.reserve()").fetchone() for _ in KINDS]

    gate.touch()

    wait_until(lambda: process.output.count("the token is stale") == len(KINDS))
    shop.wait_for_transactions(0)
    seats.wait_for(NOTHING)
    assert all(sql.execute("select pgsquehub.ack(%s, %s)", each).fetchone()[0] for each in taken)


@job(name="orms.sell", tries=1)
def sell(session: Transactional[Session], fails: bool = False) -> None:
    session.execute(text("update seats set sold = 1 where id = 1"))
    assert not fails


def engine_for(url, **options):
    return create_engine("postgresql+psycopg://", connect_args=conninfo_to_dict(url), **options)


@pytest.mark.parametrize(
    "cause",
    ["another database", "sqlite", "AUTOCOMMIT", "SERIALIZABLE", "bound to a connection", "each attempt"],
)
def test_a_session_that_cannot_commit_with_the_job_is_refused_before_the_handler_runs(
    cause, queue, shop, postgres_url, empty_postgres_url
):
    engine = engine_for(
        empty_postgres_url if cause == "another database" else postgres_url,
        isolation_level=cause if cause.isupper() else "READ COMMITTED",
    )

    @queue.provide(scope="worker" if cause == "each attempt" else "attempt")
    def session() -> Iterator[Session]:
        with engine.connect() as connection:
            binds = {"sqlite": create_engine("sqlite://"), "bound to a connection": connection}
            with Session(binds.get(cause, engine)) as session:
                yield session

    job_id = queue.dispatch(sell())
    run_jobs(queue)
    engine.dispose()

    assert cause in queue.failed.get(job_id).message
    assert shop.committed()[0] == 0


def test_neither_a_wrapper_nor_the_sessions_provider_changes_the_outcome(queue, shop, postgres_url):
    engine = engine_for(postgres_url)
    queue.hooks.wrappers.append(lambda context: suppress(AssertionError))

    @queue.provide
    def session() -> Iterator[Session]:
        with Session(engine) as session:
            yield session
        raise OSError("after the commit")

    failing, committing = queue.dispatch_many([sell(fails=True), sell()])
    counts = run_jobs(queue)
    engine.dispose()

    assert (queue.job(failing).state, queue.job(committing).state) == ("failed", "succeeded")
    assert (counts.failed, counts.processed, shop.committed()[0]) == (1, 1, 1)


def test_stores_with_no_transactions_refuse_such_a_job_at_dispatch(redis_url):
    for url in (redis_url, "sync"):
        with Queue(url) as queue, pytest.raises(Unsupported, match="PostgreSQL"):
            queue.dispatch(sell())


def test_a_handler_that_could_not_have_one_transaction_is_refused():
    class Optional(Job, name="orms.optional"):
        def handle(self, session: Transactional[Session] | None): ...

    class Twice(Job, name="orms.twice"):
        def handle(self, one: Transactional[Session], other: Transactional[Session] = SUPPLIED): ...

    class WithSteps(Job, name="orms.steps"):
        def handle(self, session: Transactional[Session], steps: Steps): ...

    for kind, cause in [(Optional, "optional"), (Twice, "two transactions"), (WithSteps, "steps")]:
        with pytest.raises(InvalidJob, match=cause):
            Queue("sync").dispatch(kind())


def test_a_step_refuses_a_function_that_expects_its_orm_to_commit_with_it():
    class Stepping(Job, name="orms.stepping"):
        def handle(self, steps: Steps):
            steps.transaction("sell", sell.function)

    with pytest.raises(InvalidStep, match="an ORM's transaction"):
        Queue("sync").dispatch(Stepping())


def test_on_a_fake_the_session_commits_on_its_own_database(tmp_path):
    queue, engine = FakeQueue(), create_engine(f"sqlite:///{tmp_path}/shop")

    @queue.provide
    def session() -> Iterator[Session]:
        with Session(engine) as session:
            yield session

    with engine.connect() as connection:
        connection.execute(text("create table seats as select 1 as id, 0 as sold"))
        for fails in (True, False):
            queue.dispatch(sell(fails=fails))
            assert run_jobs(queue).failed == fails
            assert connection.scalar(text("select sold from seats")) == (not fails)
    engine.dispose()

"""Bookings through each ORM and driver. Each writes its seat, dispatches, and then does as it is told."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Annotated

import django
from django.conf import settings
from django.db import DatabaseError, models, transaction
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, event, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from pgsquehub import AsyncQueue, Fail, Job, JobContext, Queue, Release, Transactional, Unsupported
from tests.exactly_once.gating import must_wait

URL = os.environ["DATABASE_URL"]
PARAMETERS = conninfo_to_dict(URL)
options = dict(PARAMETERS)
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
settings.configure(DATABASES={"default": database, "other": dict(database)})
django.setup()

from pgsquehub.integrations.django import Atomic  # noqa: E402

queue, async_queue = Queue(), AsyncQueue()
ERRORS = {"raise": RuntimeError, "fail": Fail, "release": lambda: Release(3600)}
SELL = "update seats set sold = sold + 1 where id = %d"


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "bookings"
    seat: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]


class DjangoRow(models.Model):
    seat = models.IntegerField(primary_key=True)
    attempt = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "bookings"


class Confirm(Job, name="booking.confirm", queue="mail"):
    seat: int

    def handle(self): ...


class Held(Confirm, name="booking.held"):
    pass


class Closing:
    """Its provider fails as it closes, if the handler says so."""

    fails = False


@queue.provide
def closing() -> Iterator[Closing]:
    yield (given := Closing())
    if given.fails:
        raise OSError("not closed")


class Booking(Job, backoff=(0,), keep_result=60):
    seat: int
    then: str = "return"
    gate: str | None = None  # the first attempt waits until this file exists

    def conclude(self, closing):
        closing.fails = self.then == "fail to close"
        if self.then in ERRORS:
            raise ERRORS[self.then]()
        return self.seat

    def write(self, session, context):
        session.execute(text(SELL % self.seat))
        session.add(Row(seat=-1 if self.then == "break a constraint" else self.seat, attempt=context.attempt))

    def misbehave(self, session):
        match self.then:
            case "commit":
                session.commit()
            case "commit in SQL":
                with suppress(DBAPIError):
                    session.execute(text("commit"))
            case "commit the connection":
                with suppress(DBAPIError):
                    session.connection().commit()
            case "rollback":
                session.rollback()
                with suppress(Unsupported):
                    session.execute(text(SELL % self.seat))
            case "swallow an error":
                with suppress(DBAPIError):
                    session.execute(text("select 1 / 0"))
            case "savepoint":
                with suppress(DBAPIError), session.begin_nested():
                    session.execute(text(SELL % self.seat))
                    session.execute(text("select 1 / 0"))
                with session.begin_nested():
                    session.execute(text("select 1"))
            case "write elsewhere":
                session.bind_mapper(Row, session.get_bind().execution_options(logging_token="other"))
            case "raise after the commit":
                event.listen(session, "after_commit", lambda _: 1 / 0)
            case "query":
                session.execute(text("select pg_sleep(60)"))


def define_sync(driver):
    engine = create_engine(f"postgresql+{driver}://", connect_args=PARAMETERS, pool_size=1, max_overflow=20)

    @queue.provide
    def session() -> Iterator[Annotated[Session, driver]]:
        with Session(engine, autoflush=False) as session, session.begin():
            yield session

    class SyncBooking(Booking, name=driver):
        def handle(
            self, context: JobContext, closing: Closing, session: Transactional[Annotated[Session, driver]]
        ):
            self.write(session, context)
            queue.dispatch(Confirm(self.seat))
            queue.after_commit(Held(self.seat))
            while must_wait(self, context):
                time.sleep(0.01)
            self.misbehave(session)
            return self.conclude(closing)


def define_async(driver, **connect_args):
    engine = create_async_engine(f"postgresql+{driver}://", connect_args=connect_args)

    @queue.provide
    async def session() -> AsyncIterator[Annotated[AsyncSession, driver]]:
        async with AsyncSession(engine, autoflush=False) as session:
            yield session

    class AsyncBooking(Booking, name=f"async {driver}"):
        async def handle(
            self,
            context: JobContext,
            closing: Closing,
            session: Transactional[Annotated[AsyncSession, driver]],
        ):
            await session.run_sync(self.write, context)
            await async_queue.dispatch(Confirm(self.seat))
            await async_queue.after_commit(Held(self.seat), within=session)
            # This prepares the worker's ping, since a freeze while asyncpg does so would outlast the lease.
            await session.execute(text("select 1"))
            while must_wait(self, context):
                await asyncio.sleep(0.01)
            await session.run_sync(self.misbehave)
            return self.conclude(closing)


define_sync("psycopg")
define_sync("psycopg2")
define_async("psycopg", **PARAMETERS)
define_async(
    "asyncpg",
    database=PARAMETERS["dbname"],
    **{name: PARAMETERS.get(name) for name in ("host", "port", "user", "password")},
)


class DjangoBooking(Booking, name="django"):
    def handle(self, context: JobContext, closing: Closing, connection: Atomic):
        connection.cursor().execute(SELL % self.seat)
        rows = DjangoRow.objects.using("other" if self.then == "write elsewhere" else "default")
        rows.create(seat=-1 if self.then == "break a constraint" else self.seat, attempt=context.attempt)
        queue.dispatch(Confirm(self.seat))
        transaction.on_commit(lambda: queue.dispatch(Held(self.seat)))
        while must_wait(self, context):
            time.sleep(0.01)
        match self.then:
            case "commit":
                transaction.commit()
            case "commit in SQL":
                with suppress(DatabaseError):
                    connection.cursor().execute("commit")
            case "commit the connection":
                with suppress(Exception):
                    connection.connection.commit()
            case "rollback":
                transaction.set_rollback(True)
            case "swallow an error":
                with suppress(DatabaseError):
                    connection.cursor().execute("select 1 / 0")
            case "savepoint":
                with suppress(DatabaseError), transaction.atomic():
                    connection.cursor().execute(SELL % self.seat)
                    transaction.on_commit(lambda: queue.dispatch(Held(self.seat)))
                    connection.cursor().execute("select 1 / 0")
            case "raise after the commit":
                transaction.on_commit(lambda: 1 / 0)
            case "query":
                connection.cursor().execute("select pg_sleep(60)")
        return self.conclude(closing)

"""Jobs that write a row and dispatch a job in their transaction, and then do as they are told."""

import asyncio
import time
from contextlib import suppress

import psycopg

from pgsquehub import AsyncQueue, Fail, Job, JobContext, Queue, Release
from tests.exactly_once.gating import must_wait

queue = Queue()

TABLES = """
    create table seats (id integer primary key, sold integer not null);
    insert into seats select generate_series(1, 10), 0;
    create table bookings (
        attempt integer, seat integer references seats deferrable initially deferred
    );
"""
SELL = "update seats set sold = sold + 1 where id = %s"
BOOK = "insert into bookings values (%s, %s)"
ERRORS = {"raise": RuntimeError, "exit": SystemExit, "fail": Fail, "release": lambda: Release(3600)}


class Booking(Job, backoff=(0,), keep_result=60):
    url: str
    seat: int = 1
    gate: str | None = None  # the first attempt waits until this file exists
    then: str = "return"
    seconds: float = 0

    def conclude(self):
        if self.then in ERRORS:
            raise ERRORS[self.then]()
        if self.then == "block":
            time.sleep(self.seconds)
        return f"seat {self.seat}"


class ThreadBooking(Booking, name="booking.thread"):
    def handle(self, context: JobContext, connection: psycopg.Connection):
        connection.execute(SELL, [self.seat])
        connection.execute(BOOK, [context.attempt, self.seat])
        Queue(self.url).push("booking.confirm", queue="mail")
        while must_wait(self, context):
            time.sleep(0.01)
        match self.then:
            case "sleep":
                time.sleep(self.seconds)
            case "query":
                connection.execute("select pg_sleep(%s)", [self.seconds])
            case "commit":
                connection.commit()
            case "swallow an error":
                with suppress(psycopg.DataError):
                    connection.execute("select 1 / 0")
        return self.conclude()


class LoopBooking(Booking, name="booking.loop"):
    async def handle(self, context: JobContext, connection: psycopg.AsyncConnection):
        await connection.execute(SELL, [self.seat])
        await connection.execute(BOOK, [context.attempt, self.seat])
        await AsyncQueue(self.url).push("booking.confirm", queue="mail")
        while must_wait(self, context):
            await asyncio.sleep(0.01)
        match self.then:
            case "sleep":
                await asyncio.sleep(self.seconds)
            case "query":
                await connection.execute("select pg_sleep(%s)", [self.seconds])
            case "block afterwards":  # as another handler would, once this one awaits its acknowledgement
                asyncio.get_running_loop().call_soon(time.sleep, self.seconds)
            case "commit":
                await connection.commit()
            case "swallow an error":
                with suppress(psycopg.DataError):
                    await connection.execute("select 1 / 0")
        return self.conclude()

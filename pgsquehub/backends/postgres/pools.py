"""psycopg's pools, opened on first use: one for threads, and one for each event loop."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

from pgsquehub.backends.postgres.errors import unavailable
from pgsquehub.backends.postgres.server import CONNECT_OPTIONS, AnyConnection, Server
from pgsquehub.errors import StoreUnavailable


class Pools:
    """Lends live connections to one server. Each pool opens up to `size` of them."""

    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._options: dict[str, Any] = {
            "kwargs": CONNECT_OPTIONS,
            "min_size": 0,
            "max_size": size,
            "timeout": server.timeout,
            "max_idle": 60,
            # The pool soon gives up and starts afresh. Its backoff would keep it down long after an outage.
            "reconnect_timeout": 2,
        }
        self._opening = threading.Lock()
        self._pool: ConnectionPool | None = None
        self._async_pools: dict[asyncio.AbstractEventLoop, AsyncConnectionPool] = {}

    @contextmanager
    def borrow(self) -> Iterator[psycopg.Connection[Any]]:
        if _is_exiting():  # Finalizers may already have run, and a pool left open delays the exit by 20 s.
            with closing(self._server.connect()) as single:
                yield single
            return
        while True:
            pool = self._open()
            try:
                if not self._has_died(connection := pool.getconn()):
                    break
                pool.putconn(connection)
            except PoolTimeout:
                raise self._exhausted() from None
            except PoolClosed:  # by another thread; a closed queue opens again when it is used
                continue
        try:
            yield connection
        finally:
            pool.putconn(connection)

    @asynccontextmanager
    async def aborrow(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        while True:
            pool = await self._aopen()
            try:
                if not self._has_died(connection := await pool.getconn()):
                    break
                await pool.putconn(connection)
            except PoolTimeout:
                raise self._exhausted() from None
            except PoolClosed:
                continue
        try:
            yield connection
        finally:
            await pool.putconn(connection)

    def has_connections(self) -> bool:
        """Whether any pool has connected.

        None has before its first use, or while the server is unreachable.
        """
        pools = filter(None, [self._pool, *self._async_pools.values()])
        stats = [pool.get_stats() for pool in pools]
        return any(s["pool_available"] or s["pool_size"] > 1 for s in stats)

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close(timeout=0.5)

    async def aclose(self) -> None:
        self.close()
        if pool := self._async_pools.pop(asyncio.get_running_loop(), None):
            await pool.close(timeout=0.5)

    def _open(self) -> ConnectionPool:
        with self._opening:
            if self._pool is None or self._pool.closed:
                self._pool = ConnectionPool(self._server.conninfo, open=True, **self._options)
                weakref.finalize(self, _close, self._pool, os.getpid())
            return self._pool

    async def _aopen(self) -> AsyncConnectionPool:
        loop = asyncio.get_running_loop()
        with self._opening:
            if loop not in self._async_pools:
                self._async_pools = {old: p for old, p in self._async_pools.items() if not old.is_closed()}
                self._async_pools[loop] = AsyncConnectionPool(
                    self._server.aconninfo, open=False, **self._options
                )
            pool = self._async_pools[loop]
        if pool.closed:
            await pool.open()
        return pool

    def _has_died(self, connection: AnyConnection) -> bool:
        wire = self._server.wire(connection)
        if wire.is_usable():
            return False
        wire.close()
        return True

    def _exhausted(self) -> StoreUnavailable:
        return unavailable(self._server.place, f"no connection came free in {self._server.timeout:g} s")


def _is_exiting() -> bool:
    """Whether this is an `atexit` function. Those run on the main thread, once it is marked as stopped."""
    main = threading.main_thread()
    return main.ident == threading.get_ident() and not main.is_alive()


def _close(pool: ConnectionPool, owner: int) -> None:
    if os.getpid() == owner:
        pool.close(timeout=0.5)

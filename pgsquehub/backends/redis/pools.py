"""Lends links to callers. When all are lent, a caller waits its turn."""

import asyncio
import queue
from collections.abc import AsyncIterator
from typing import Any

from pgsquehub.backends.redis.conversation import Conversation
from pgsquehub.backends.redis.links import AsyncLink, Link
from pgsquehub.backends.redis.server import Server
from pgsquehub.errors import StoreUnavailable


def _exhausted(server: Server) -> StoreUnavailable:
    return StoreUnavailable(f"No connection to Redis at {server} came free in {server.timeout:g} s.")


class Pool:
    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._idle = [Link(server) for _ in range(size)]  # a stack, so few of them ever connect
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self._turns.put(None)

    def converse(self, conversation: Conversation) -> Any:
        try:
            self._turns.get(timeout=self._server.timeout)
        except queue.Empty:
            raise _exhausted(self._server) from None
        link = self._idle.pop()
        try:
            return link.converse(conversation)
        finally:
            self._give_back(link)

    def close(self) -> None:
        """Close the links that are not in use."""
        links = []
        try:
            while True:
                self._turns.get_nowait()
                links.append(self._idle.pop())
        except queue.Empty:
            for link in links:
                link.close()
                self._give_back(link)

    def _give_back(self, link: Link) -> None:
        self._idle.append(link)
        self._turns.put(None)


async def _close_all(links: list[AsyncLink]) -> None:
    for link in list(links):
        await link.close()


async def _close_at_shutdown(links: list[AsyncLink]) -> AsyncIterator[None]:
    """A loop finalises its suspended generators before it closes: the only such hook that it has."""
    try:
        yield
    finally:
        await _close_all(links)


class AsyncPool:
    """For one event loop."""

    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._idle = [AsyncLink(server) for _ in range(size)]
        self._turns = asyncio.Semaphore(size)
        self._closer = _close_at_shutdown(self._idle)

    async def open(self) -> None:
        await anext(self._closer)

    async def converse(self, conversation: Conversation) -> Any:
        if self._turns.locked():
            await self._wait_for_turn()
        else:
            await self._turns.acquire()
        link = self._idle.pop()
        try:
            return await link.converse(conversation)
        finally:
            self._idle.append(link)
            self._turns.release()

    async def close(self) -> None:
        """Close the links that are not in use."""
        await _close_all(self._idle)

    async def _wait_for_turn(self) -> None:
        try:
            async with asyncio.timeout(self._server.timeout):
                await self._turns.acquire()
        except TimeoutError:
            raise _exhausted(self._server) from None

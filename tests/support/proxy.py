import asyncio
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from pgsquehub.backends.postgres.url import parameters
from tests.support.network import LOOPBACK, free_port, postgres_url_with


@dataclass(eq=False)
class _Link:
    client: asyncio.StreamWriter
    server: asyncio.StreamWriter
    flowing: asyncio.Event
    drop_reply: bool = False

    def drop(self):
        self.client.transport.abort()
        self.server.transport.abort()
        self.flowing.set()


class Proxy:
    """A faulty network before a PostgreSQL or Redis URL. Connect to `Proxy(url).url` instead."""

    def __init__(self, url):
        self.port = free_port()
        self.requests = self.delayed = self.dropped_replies = 0
        if url.startswith("redis"):
            parts = urlsplit(url)
            self._target = (parts.hostname, parts.port)
            self.url = url.replace(f"{parts.hostname}:{parts.port}", f"{LOOPBACK}:{self.port}", 1)
        else:
            found = parameters(url)
            self._target = (found["host"], int(found.get("port", 5432)))
            self.url = postgres_url_with(url, host=LOOPBACK, port=self.port)
        self._links = set()
        self._freeze_new = False
        self._doomed_request = None
        self._delays = []
        self._listener = None

    def __enter__(self):
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self.accept()
        return self

    def __exit__(self, *exception):
        self.refuse()
        self.drop_connections()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    @property
    def connections(self):
        return len(self._links)

    def freeze(self, *, new_connections=True):
        """Stops forwarding and keeps the sockets open. Later connections freeze too, unless told not to."""
        self._freeze_new = new_connections
        self._each_link(lambda link: link.flowing.clear())

    def thaw(self):
        self._freeze_new = False
        self._each_link(lambda link: link.flowing.set())

    def drop_connections(self):
        self._each_link(_Link.drop)

    def refuse(self):
        """Refuses new connections until `accept`. Open ones carry on."""

        async def close():
            self._listener.close()

        self._call(close())

    def accept(self):
        self._listener = self._call(asyncio.start_server(self._serve, LOOPBACK, self.port))

    def drop_next_reply(self, containing=b""):
        """Forwards the next request that holds these bytes, and drops its connection when the reply comes."""
        self._doomed_request = containing

    @contextmanager
    def delaying(self, containing=b""):
        """Keeps back each request that holds these bytes, until the block ends."""
        over = asyncio.Event()
        self._delays.append((containing, over))
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(over.set)

    def _run(self):
        with self._runner:
            self._loop.run_forever()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _each_link(self, action):
        async def apply():
            for link in list(self._links):
                action(link)

        self._call(apply())

    async def _serve(self, requests, client):
        host, port = self._target
        try:
            if host.startswith("/"):
                replies, server = await asyncio.open_unix_connection(f"{host}/.s.PGSQL.{port}")
            else:
                replies, server = await asyncio.open_connection(host, port)
        except OSError:
            client.transport.abort()
            return
        link = _Link(client, server, asyncio.Event())
        if not self._freeze_new:
            link.flowing.set()
        self._links.add(link)
        await asyncio.gather(self._forward(link, requests, server), self._forward(link, replies, client))
        self._links.discard(link)

    async def _forward(self, link, source, sink):
        try:
            while data := await source.read(1 << 16):
                await link.flowing.wait()
                for containing, over in self._delays:
                    if sink is link.server and containing in data and not over.is_set():
                        self.delayed += 1
                        await over.wait()
                if sink.is_closing():
                    break
                if sink is link.client and link.drop_reply:
                    self.dropped_replies += 1
                    link.drop()
                    break
                if sink is link.server and self._doomed_request is not None and self._doomed_request in data:
                    self._doomed_request, link.drop_reply = None, True
                self.requests += sink is link.server
                sink.write(data)
                await sink.drain()
        except OSError:
            pass
        await link.flowing.wait()  # A frozen link hides the other end's closing too.
        sink.close()

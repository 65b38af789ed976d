import asyncio
from contextlib import ExitStack, closing

import pytest

from pgsquehub.backends.redis import RedisBackend
from pgsquehub.contract.settings import StoreSettings
from tests.redis.calls import Awaiting
from tests.support.redis_server import RedisServer


@pytest.fixture
def make_backend():
    with ExitStack() as cleanup:
        yield lambda url, **settings: cleanup.enter_context(
            closing(RedisBackend(url, StoreSettings(**settings)))
        )


@pytest.fixture(params=["sync", "async"])
def connect(request, make_backend):
    """`connect(url, **settings)` gives something to `run` operations on, through either driver."""
    if request.param == "sync":
        yield make_backend
    else:
        with asyncio.Runner() as runner:
            yield lambda url, **settings: Awaiting(make_backend(url, **settings), runner)


@pytest.fixture
def backend(make_backend, redis_url):
    return make_backend(redis_url)


@pytest.fixture
def client(redis_server, redis_url):
    with redis_server.client() as client:
        yield client


@pytest.fixture
def own_server():
    """A server that a test may stop or reconfigure."""
    with RedisServer("--appendfsync", "always") as server:
        yield server

import asyncio
import time

import pytest

from pgsquehub.contract import operations
from pgsquehub.errors import StoreUnavailable
from tests.redis.calls import dispatch, drain, exchange, expect_wake, job, listening, outcomes, ready
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until


@pytest.fixture
def proxy(redis_url):
    with Proxy(redis_url) as proxy:
        yield proxy


def test_flushed_scripts_are_sent_again(connect, redis_url, client):
    store = connect(redis_url)
    dispatch(store)
    client.script_flush()
    assert dispatch(store) == [2]


def test_a_restart_costs_no_job_and_no_error(connect, own_server):
    store = connect(own_server.url)
    dispatch(store, job(), job())
    held = exchange(store, max_jobs=1).jobs
    own_server.kill()
    own_server.start()
    assert dispatch(store) == [3]
    assert exchange(store, outcomes(held), max_jobs=0).stale == []
    assert [held.id for held in drain(store)] == [2, 3]


def test_a_token_is_not_repeated_after_the_server_loses_its_writes(make_backend):
    with RedisServer("--appendonly", "no") as server:
        backend = make_backend(server.url)
        dispatch(backend)
        before = exchange(backend).jobs
        server.kill()
        server.start()
        dispatch(backend)
        after = exchange(backend).jobs
        assert before[0].id == after[0].id
        assert exchange(backend, outcomes(before)).stale == [before[0].id]


def test_a_dispatch_whose_reply_is_lost_is_not_sent_again(connect, proxy):
    store = connect(proxy.url)
    dispatch(store)
    proxy.drop_next_reply(b"doomed")
    with pytest.raises(StoreUnavailable):
        dispatch(store, job(b'{"doomed":1}'))
    assert ready(store) == 2


def test_a_half_open_connection_is_given_up_and_replaced(connect, proxy):
    store = connect(proxy.url, timeout=0.5)
    dispatch(store)
    proxy.freeze(new_connections=False)
    with pytest.raises(StoreUnavailable):
        ready(store)
    assert ready(store) == 1


def test_a_server_that_accepts_and_stays_silent_is_given_up(connect, proxy):
    proxy.freeze()
    with pytest.raises(StoreUnavailable):
        dispatch(connect(proxy.url, timeout=0.2))


def test_a_cancelled_call_leaves_its_reply_to_nobody(make_backend, proxy):
    backend = make_backend(proxy.url, pool_size=1)

    async def scenario():
        await backend.arun(operations.dispatch([job()]))
        proxy.freeze()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(backend.arun(operations.status()), 0.05)
        proxy.thaw()
        return await backend.arun(operations.dispatch([job()]))

    assert asyncio.run(scenario()) == [2]


def test_a_reply_that_came_while_the_loop_was_blocked_is_not_late(make_backend, redis_url):
    backend = make_backend(redis_url, timeout=0.5)

    async def scenario():
        await backend.arun(operations.dispatch([job()]))
        asyncio.get_running_loop().call_soon(time.sleep, 0.6)
        return await backend.arun(operations.dispatch([job()]))

    assert asyncio.run(scenario()) == [2]


def test_a_demoted_primary_counts_as_unavailable(connect, own_server, redis_server):
    store = connect(own_server.url)
    with own_server.client() as client:
        client.replicaof("127.0.0.1", redis_server.port)
        with pytest.raises(StoreUnavailable, match=r"read only|read-only|readonly"):
            dispatch(store)
        client.replicaof("NO", "ONE")
    assert len(dispatch(store)) == 1


def test_a_listener_that_was_cut_off_reconnects_and_wakes(make_backend, backend, proxy, caplog):
    with listening(make_backend(proxy.url)) as woken:
        proxy.refuse()
        proxy.drop_connections()
        wait_until(lambda: "Not hearing of new jobs" in caplog.text)
        woken.clear()
        proxy.accept()
        expect_wake(woken)
        dispatch(backend)
        expect_wake(woken)


def test_a_listener_replaces_a_half_open_connection(make_backend, proxy):
    with listening(make_backend(proxy.url, timeout=0.3)) as woken:
        proxy.freeze(new_connections=False)
        expect_wake(woken)

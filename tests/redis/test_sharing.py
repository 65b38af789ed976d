"""One backend in many threads, tasks, loops and processes; many namespaces on one server."""

import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pgsquehub.contract import operations
from pgsquehub.errors import ConfigurationError
from tests.redis.calls import dispatch, drain, expect_wake, job, keys, listening, ready
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

DISPATCH = operations.dispatch([job()])


def test_more_threads_than_connections_take_turns(make_backend, redis_url):
    with Proxy(redis_url) as proxy, ThreadPoolExecutor(20) as threads:
        replies = list(threads.map(make_backend(proxy.url, pool_size=2).run, [DISPATCH] * 200))
        assert proxy.connections <= 2
    assert sorted(replies) == [[job_id] for job_id in range(1, 201)]


def test_more_tasks_than_connections_take_turns(make_backend, redis_url):
    async def scenario(backend):
        return await asyncio.gather(*(backend.arun(DISPATCH) for _ in range(500))), proxy.connections

    with Proxy(redis_url) as proxy:
        replies, connections = asyncio.run(scenario(make_backend(proxy.url, pool_size=2)))
    assert connections == 2
    assert sorted(replies) == [[job_id] for job_id in range(1, 501)]


def test_successive_event_loops_each_close_their_connections(make_backend, redis_url):
    with Proxy(redis_url) as proxy:
        backend = make_backend(proxy.url)
        assert [asyncio.run(backend.arun(DISPATCH)) for _ in range(3)] == [[1], [2], [3]]
        wait_until(lambda: proxy.connections == 0)


def test_a_closed_backend_has_no_connections_and_can_be_used_again(make_backend, redis_url):
    with Proxy(redis_url) as proxy, asyncio.Runner() as runner:
        backend = make_backend(proxy.url)
        backend.run(DISPATCH)
        runner.run(backend.arun(DISPATCH))
        runner.run(backend.aclose())
        wait_until(lambda: proxy.connections == 0)
        assert runner.run(backend.arun(DISPATCH)) == [3]


def test_a_session_is_not_held_up_by_the_pool(make_backend, redis_url):
    with Proxy(redis_url) as proxy, ThreadPoolExecutor(1) as thread:
        backend = make_backend(proxy.url, pool_size=1)
        backend.run(DISPATCH)
        proxy.freeze(new_connections=False)
        stuck = thread.submit(backend.run, DISPATCH)
        with closing(backend.session()) as session:
            assert session.run(DISPATCH) == [2]
        proxy.thaw()
        assert stuck.result() == [3]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_leave_the_connections_of_their_parent_alone(backend):
    def child():
        for _ in range(25):
            backend.run(DISPATCH)
        asyncio.run(backend.arun(DISPATCH))
        backend.close()

    with asyncio.Runner() as runner:
        backend.run(DISPATCH)
        runner.run(backend.arun(DISPATCH))
        children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(4)]
        for process in children:
            process.start()
        for process in children:
            process.join()
        assert [process.exitcode for process in children] == [0] * 4
        assert (backend.run(DISPATCH), runner.run(backend.arun(DISPATCH))) == ([107], [108])


def test_two_namespaces_never_meet(make_backend, redis_url, client):
    shop, other = (make_backend(redis_url, namespace=name) for name in ("shop", "shop:queue"))
    dispatch(shop, job(unique="same"))
    assert {key.partition("}")[0] for key in keys(client)} == {"{shop"}
    shop.run(operations.pause("default"))
    shop.run(operations.restart())
    assert (ready(other), other.run(operations.inspect()).restarts) == (0, 0)
    dispatch(other, job(b'{"other":1}', unique="same"))
    assert [held.payload for held in drain(other)] == [b'{"other":1}']
    assert ready(shop) == 1


def test_wake_ups_stay_within_their_namespace_database_and_queue(make_backend, backend, redis_url):
    strangers = make_backend(redis_url, namespace="other"), make_backend(redis_url.removesuffix("0") + "1")
    with listening(backend) as woken:
        for stranger in strangers:
            dispatch(stranger)
            stranger.run(operations.restart())
        dispatch(backend, job(queue="mail"))
        assert not woken.wait(0.2)
        dispatch(backend)
        expect_wake(woken)


@pytest.mark.parametrize("namespace", ["", " ", "a}b", "{a}", "a\nb"])
def test_a_namespace_that_is_no_hash_tag_is_refused(make_backend, redis_url, namespace):
    with pytest.raises(ConfigurationError, match="namespace"):
        make_backend(redis_url, namespace=namespace)

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from redis.crc import key_slot

from pgsquehub.contract import operations
from pgsquehub.contract.producing import StoredLimit
from pgsquehub.errors import StoreUnavailable
from tests.redis.calls import dispatch, drain, expect_wake, group, job, listening
from tests.support.network import LOOPBACK
from tests.support.redis_server import RedisCluster


@pytest.fixture(scope="module")
def cluster():
    with RedisCluster() as cluster:
        yield cluster


def namespace_on(node, stem):
    first, last = RedisCluster.SLOTS[node]
    return next(name for n in range(100) if first <= key_slot((name := f"{stem}{n}").encode()) <= last)


@pytest.mark.parametrize(("node", "scheme"), [(0, "redis"), (1, "redis"), (2, "redis+cluster")])
def test_any_node_leads_to_the_namespace(connect, make_backend, cluster, request, node, scheme):
    namespace = namespace_on(node, request.node.name)
    url = cluster.url.replace("redis", scheme, 1)
    store = connect(url, namespace=namespace)
    with listening(make_backend(url, namespace=namespace)) as woken:
        dispatch(store, job(unique="u"), job(limit=StoredLimit("{elsewhere}", 1, 5, 1.0)))
        expect_wake(woken)
    chain = store.run(operations.compose(group("chain", [job(), job()], on_success=job())))
    assert len(drain(store)) == 5
    assert store.run(operations.composition_status(chain)).state == "completed"
    with cluster.nodes[node].client() as client:
        assert client.exists(f"{{{namespace}}}:meta")


def test_calls_wait_while_the_slot_moves_and_then_follow_it(connect, make_backend, cluster, request):
    namespace = namespace_on(0, request.node.name)
    slot = key_slot(namespace.encode())
    store = connect(cluster.url, namespace=namespace)
    with ExitStack() as cleanup:
        clients = source, target, _ = [cleanup.enter_context(node.client()) for node in cluster.nodes]
        source_id, target_id = (client.execute_command("CLUSTER", "MYID") for client in (source, target))
        dispatch(store)
        woken = cleanup.enter_context(listening(make_backend(cluster.url, namespace=namespace)))

        def move_keys(count):
            names = source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, count)
            source.migrate(LOOPBACK, cluster.nodes[1].port, names, 0, 5000)

        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        move_keys(2)
        with pytest.raises(StoreUnavailable, match="moving this namespace"):
            dispatch(connect(cluster.url, namespace=namespace, timeout=0.3))
        waiting = cleanup.enter_context(ThreadPoolExecutor(1)).submit(dispatch, store)
        move_keys(100)
        for client in (target, source, clients[2]):
            client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)

        assert waiting.result() == [2]
        expect_wake(woken)
        assert dispatch(store) == [3]
        expect_wake(woken)
    assert [held.id for held in drain(store)] == [1, 2, 3]


def test_other_nodes_show_the_way_when_the_known_one_is_gone(make_backend):
    with RedisCluster() as cluster:
        namespace = namespace_on(0, "orphan")
        backend = make_backend(cluster.url, namespace=namespace)
        dispatch(backend)
        cluster.nodes[0].kill()
        with cluster.nodes[1].client() as heir, cluster.nodes[2].client() as other:
            heir_id = heir.execute_command("CLUSTER", "MYID")
            for client in (heir, other):
                client.execute_command("CLUSTER", "SETSLOT", key_slot(namespace.encode()), "NODE", heir_id)
            dispatch(backend)
            assert heir.hlen(f"{{{namespace}}}:jobs") == 1

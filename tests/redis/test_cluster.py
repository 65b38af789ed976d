from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from redis.crc import key_slot

from pgsquehub.contract import operations
from pgsquehub.contract.producing import StoredLimit
from pgsquehub.errors import StoreUnavailable
from tests.redis.calls import dispatch, drain, expect_wake, group, job, listening
from tests.support.network import LOOPBACK, free_port
from tests.support.redis_server import RedisCluster, RedisServer
from tests.support.waiting import wait_until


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


@pytest.fixture
def primary_and_replica():
    """A cluster of one shard."""
    bus = free_port()
    common = "--cluster-enabled", "yes", "--repl-diskless-sync-delay", 0, "--cluster-port"
    with (
        RedisServer(*common, bus) as primary,
        RedisServer(*common, free_port()) as replica,
        primary.client() as first,
        replica.client() as second,
    ):
        first.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        second.execute_command("CLUSTER", "MEET", LOOPBACK, primary.port, bus)
        primary_id = first.execute_command("CLUSTER", "MYID")
        wait_until(lambda: primary_id in second.execute_command("CLUSTER", "NODES"))
        second.execute_command("CLUSTER", "REPLICATE", primary_id)
        wait_until(lambda: first.cluster("info")["cluster_state"] == "ok")
        wait_until(lambda: second.info("replication")["master_link_status"] == "up")
        first.set("written", 1)  # a replica is advertised once it has replicated something
        wait_until(lambda: len(first.execute_command("CLUSTER", "SLOTS")[0]) == 4)
        yield primary, replica


def test_producers_and_listeners_follow_a_failover_from_the_node_in_the_url(
    make_backend, primary_and_replica
):
    primary, replica = primary_and_replica
    backend = make_backend(primary.url)
    dispatch(backend)
    with listening(backend) as woken, replica.client() as client:
        wait_until(lambda: client.dbsize() > 1)
        primary.kill()
        client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        expect_wake(woken)
        assert dispatch(backend) == [2]
        expect_wake(woken)
    assert [held.id for held in drain(backend)] == [1, 2]

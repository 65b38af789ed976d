"""A fault test proves nothing unless its fault really happens."""

import psycopg
import pytest
import redis

from pgsquehub.embedded import PrivateServer
from tests.support.pgbouncer import PgBouncer
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisCluster, RedisServer
from tests.support.standby import Standby
from tests.support.waiting import wait_until


def test_redis_keeps_its_data_through_a_kill_behind_tls_and_a_password():
    with RedisServer("--appendfsync", "always", password="p@ss/word", tls=True) as server:
        server.client().set("kept", 1)
        server.kill()
        assert not server.answers()
        server.start()
        assert server.client().get("kept") == b"1"


def test_a_redis_cluster_spreads_keys_over_its_nodes():
    with RedisCluster() as cluster, redis.RedisCluster.from_url(cluster.url) as client:
        for number in range(30):
            client.set(f"key{number}", number)
        assert all(node.client().dbsize() for node in cluster.nodes)


def test_pgbouncer_shares_one_backend_between_clients(empty_postgres_url):
    with (
        PgBouncer(empty_postgres_url, default_pool_size=1) as pooler,
        psycopg.connect(pooler.url, autocommit=True) as first,
        psycopg.connect(pooler.url, autocommit=True) as second,
    ):
        backend = "SELECT pg_backend_pid()"
        assert first.execute(backend).fetchone() == second.execute(backend).fetchone()


def test_a_promoted_standby_has_the_primarys_commits():
    with PrivateServer() as primary, Standby(primary) as standby:
        with psycopg.connect(standby.failover_url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 1 AS n")
        primary.stop("immediate")
        standby.promote()
        with psycopg.connect(standby.failover_url) as connection:
            assert connection.execute("UPDATE kept SET n = n + 1 RETURNING n").fetchone() == (2,)


def test_the_proxy_drops_a_reply_after_the_commit(empty_postgres_url):
    with Proxy(empty_postgres_url) as proxy:
        connection = psycopg.connect(proxy.url, autocommit=True)
        proxy.drop_next_reply(containing=b"CREATE")
        connection.execute("SELECT 1")
        with pytest.raises(psycopg.OperationalError):
            connection.execute("CREATE TABLE made ()")
        assert proxy.dropped_replies == 1
        with psycopg.connect(proxy.url) as connection:
            assert connection.execute("TABLE made").fetchall() == []


def test_the_proxy_freezes_drops_and_refuses(redis_url):
    with Proxy(redis_url) as proxy:
        link = redis.ConnectionPool.from_url(proxy.url).get_connection()
        proxy.freeze()
        link.send_command("PING")
        assert not link.can_read(timeout=0.1)
        proxy.thaw()
        assert link.read_response() == b"PONG"

        proxy.refuse()
        proxy.drop_connections()
        wait_until(lambda: proxy.connections == 0)
        with pytest.raises(redis.ConnectionError):
            link.read_response()
        with pytest.raises(redis.ConnectionError, match="refused"):
            link.connect()
        proxy.accept()
        assert redis.Redis.from_url(proxy.url).ping()

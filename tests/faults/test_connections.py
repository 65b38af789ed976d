"""Networks, poolers and servers that fail or differ."""

import itertools
import multiprocessing
import signal
import subprocess
import sys

import psycopg
import pytest

from pgsquehub import Limit, StoreUnavailable
from pgsquehub.backends.postgres.url import parameters
from pgsquehub.embedded import PrivateServer
from pgsquehub.migrations import upgrade
from tests.support.network import postgres_url_with
from tests.support.pgbouncer import PgBouncer
from tests.support.proxy import Proxy
from tests.support.queries import query
from tests.support.redis_server import RedisServer
from tests.support.standby import Standby
from tests.support.waiting import wait_until
from tests.worker.rig import NO_POLLING, on_each_store, on_postgres, side_by_side, stays_true


@on_each_store
def test_a_lost_listener_reconnects_and_looks_at_once_and_logs_no_password(rig):
    proxy = rig.enter_context(Proxy(rig.url))
    has_password = rig.is_redis or "password" in parameters(rig.url)
    url = proxy.url if has_password else postgres_url_with(proxy.url, password="hunter2")
    worker = rig.work(*NO_POLLING, url=url)
    rig.dispatch("before")
    rig.settled()
    proxy.refuse()
    proxy.drop_connections()
    worker.wait_for_output("WARNING")
    rig.dispatch("in the gap")
    proxy.accept()
    rig.settled()
    rig.dispatch("after")
    rig.ended("after")
    assert "hunter2" not in worker.output


@on_each_store
def test_a_half_open_connection_is_replaced_and_cannot_hold_up_a_stop(rig):
    proxy = rig.enter_context(Proxy(rig.url))
    worker = rig.work("--grace", 0, "--sleep", 0.1, url=proxy.url, env={"STORE_TIMEOUT": 1})
    proxy.freeze(new_connections=False)
    rig.hold("job")
    rig.started("job")
    proxy.freeze()
    worker.send_signal(signal.SIGTERM)
    assert worker.finish(15) == 0
    assert "leases expire" in worker.output


@on_postgres
def test_a_lock_that_outlasts_the_deadline_costs_no_job_a_try(rig):
    worker = rig.work("--sleep", 0.1, env={"STORE_TIMEOUT": 1})
    with psycopg.connect(rig.url) as holder:
        rig.queue.dispatch_many((rig.job(n) for n in range(30)), within=holder)
        holder.execute("lock pgsquehub.queue_jobs")
        worker.wait_for_output("Will keep trying")
    assert rig.settled() == []
    assert {start.attempt for start in rig.starts()} == {1}


@on_postgres
def test_on_auto_a_silent_store_keeps_no_slots_from_the_other(rig):
    proxy = rig.enter_context(Proxy(rig.enter_context(RedisServer()).url))
    environment = {"PGSQUEHUB_REDIS_URL": proxy.url, "STORE_TIMEOUT": 5}
    worker = rig.work("--connection", "auto", "--sleep", 0.1, env=environment)
    proxy.freeze()
    worker.wait_for_output("Will keep trying")
    rig.queue.chain([rig.job(n, seconds=0.05) for n in range(40)])
    assert rig.settled() == []
    # No step had to wait for one of the silent store's deadlines.
    assert max(later.at - start.at for start, later in itertools.pairwise(rig.starts())) < 4


@on_each_store
def test_after_a_freeze_a_worker_does_not_take_over_its_own_running_job(rig):
    worker = rig.work("--lease", 1, "--sleep", 0.01)
    rig.hold("job")
    rig.started("job")
    for _ in range(3):
        worker.signal_group(signal.SIGSTOP)
        wait_until(lambda: rig.count("ready"))
        worker.signal_group(signal.SIGCONT)
        wait_until(lambda: rig.count("reserved"))
    rig.let_go("job")
    assert (rig.settled(), rig.attempts("job")) == ([], [1])


@side_by_side({}, {"limit": Limit("one", 1)}, {"expires": 2})
def test_a_call_that_arrives_after_the_lease_has_ended_spares_the_workers_own_job(rig, options):
    proxy = rig.enter_context(Proxy(rig.url))
    rig.work("--lease", 2, "--sleep", 0.01, url=proxy.url)
    with proxy.delaying(b"\r\nrenew\r\n" if rig.is_redis else b"._renew("):
        rig.hold("job", **options)
        rig.started("job")
        with proxy.delaying():  # The worker makes these calls while its lease is still fresh.
            wait_until(lambda: not rig.count("reserved"))
            requests = proxy.requests
        wait_until(lambda: proxy.requests > requests + 10)
    wait_until(lambda: rig.count("reserved"))
    rig.let_go("job")
    assert (rig.settled(), rig.attempts("job")) == ([], [1])


@side_by_side(stores=["redis"])  # On PostgreSQL, the proxy cannot tell one prepared statement from another.
def test_a_late_call_spares_a_job_that_the_worker_has_reserved_since_making_it(rig):
    proxy = rig.enter_context(Proxy(rig.url))
    rig.work("--lease", 2, "--sleep", 0.01, url=proxy.url)
    with proxy.delaying(b"\r\nrenew\r\n"):
        with proxy.delaying(b"\r\nexpire_jobs\r\n"):
            wait_until(lambda: proxy.delayed)
            rig.hold("job", expires=2)
            rig.started("job")
            wait_until(lambda: not rig.count("reserved"))
        requests = proxy.requests
        wait_until(lambda: proxy.requests > requests + 10)
    wait_until(lambda: rig.count("reserved"))


@on_each_store
def test_a_lost_reply_repeats_no_dispatch_and_no_settlement(rig):
    proxy = rig.enter_context(Proxy(rig.url))
    producer = rig.connect(proxy.url)
    producer.status()
    proxy.drop_next_reply(b"doomed")
    with pytest.raises(StoreUnavailable):
        producer.dispatch(rig.job("doomed"))
    assert rig.count("ready") == 1
    batch = rig.queue.batch([rig.job("member", "give up")])
    proxy.drop_next_reply(b"no use")
    rig.drain(url=proxy.url)
    assert (proxy.dropped_replies, batch.status().failed, len(rig.settled())) == (2, 1, 1)
    assert len(rig.starts()) == 2


@side_by_side("restart", "failover", stores=["database"])
def test_work_goes_on_after_postgres_crashes(rig, recovery):
    primary = rig.enter_context(PrivateServer(settings={"fsync": "off"}))
    upgrade(primary.url)
    standby = rig.enter_context(Standby(primary)) if recovery == "failover" else None
    rig.use(standby.failover_url if standby else primary.url)
    survive(rig, lambda: primary.stop("immediate"), standby.promote if standby else primary.start)


def test_migrate_picks_the_primary_when_a_standby_is_listed_first(spawn):
    with PrivateServer(settings={"fsync": "off"}) as primary, Standby(primary, synchronous=False) as standby:
        url = postgres_url_with(primary.url, host=f"{standby.cluster.sockets},{primary.cluster.sockets}")
        assert spawn("migrate", "--url", url).finish() == 0
        assert query(primary.url, "select count(*) from pgsquehub.queue_jobs") == [(0,)]


@side_by_side(stores=["redis"])
def test_work_goes_on_after_redis_crashes_or_forgets_its_scripts(rig):
    server = rig.enter_context(RedisServer("--appendfsync", "always"))
    rig.use(server.url)
    survive(rig, server.kill, server.start)
    rig.enter_context(server.client()).script_flush()
    rig.dispatch("flushed")
    rig.ended("flushed")


def survive(rig, crash, recover):
    rig.hold("running")
    rig.dispatch("waiting")
    worker = rig.work("--concurrency", 1, *NO_POLLING)
    rig.started("running")
    crash()
    rig.let_go("running")
    worker.wait_for_output("Will keep trying")
    recover()
    rig.dispatch("later")
    assert rig.settled() == []
    assert [start.tag for start in rig.starts()] == ["running", "waiting", "later"]


@side_by_side(False, True, stores=["database"])
def test_through_pgbouncer_a_worker_polls_or_listens_on_a_url_of_its_own(rig, has_listen_url):
    direct = rig.url
    rig.use(rig.enter_context(PgBouncer(direct, default_pool_size=2)).url)
    if has_listen_url:
        rig.work(*NO_POLLING, env={"PGSQUEHUB_LISTEN_URL": direct})
    else:
        rig.work("--sleep", 0.1).wait_for_output("through a pooler")
    for n in range(3):
        rig.queue.chain([rig.job(n), rig.job(n)]).wait(timeout=20)
    assert len(rig.ends()) == 6


@side_by_side(False, True, stores=["database"])
def test_a_worker_listens_through_a_proxy_that_keeps_its_session(rig, is_listen_url):
    keeping = rig.enter_context(
        PgBouncer(rig.url, pool_mode="session", default_pool_size=1 if is_listen_url else 9)
    )
    if is_listen_url:
        pooling = rig.enter_context(PgBouncer(rig.url))
        worker = rig.work(*NO_POLLING, url=pooling.url, env={"PGSQUEHUB_LISTEN_URL": keeping.url})
    else:
        worker = rig.work(*NO_POLLING, url=keeping.url)
    listening = """select 1 from pg_locks join pg_database on database = pg_database.oid
        where locktype = 'advisory' and datname = current_database()"""
    for n in range(3):
        wait_until(lambda: query(rig.url, listening), message=lambda: worker.output)
        rig.dispatch(n)
        rig.ended(n)
    assert "through a pooler" not in worker.output


@on_postgres
def test_a_prepared_transaction_can_dispatch_with_notifications_off(rig):
    if query(rig.url, "show max_prepared_transactions") == [("0",)]:
        pytest.skip("This server has two-phase commit switched off.")
    query(rig.url, "select pgsquehub.set_notify_mode('off')")
    rig.work("--sleep", 0.1)
    with psycopg.connect(rig.url) as connection:
        connection.tpc_begin(rig.namespace)
        rig.dispatch("job", within=connection)
        connection.tpc_prepare()
        ready_before_commit = rig.count("ready", "reserved")
        connection.tpc_commit()
    rig.ended("job")
    assert ready_before_commit == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("store", ["database", "redis"])
def test_forked_producers_have_their_own_connections(make_rig, store):
    rig = make_rig(store)

    def produce():
        for n in range(25):
            rig.dispatch(n)

    produce()
    children = [multiprocessing.get_context("fork").Process(target=produce, daemon=True) for _ in range(4)]
    for child in children:
        child.start()
    produce()
    wait_until(lambda: all(child.exitcode == 0 for child in children))
    produce()
    assert rig.count("ready") == 175


@pytest.mark.parametrize("earlier", [0, 1])
def test_a_transaction_can_be_opened_as_the_process_exits_and_does_not_hold_it_up(postgres_url, earlier):
    program = """if True:
        import atexit, sys, pgsquehub
        queue = pgsquehub.Queue(sys.argv[1])
        @atexit.register
        def dispatch():
            with queue.transaction():
                queue.push("Parting")
        for _ in range(int(sys.argv[2])):
            dispatch()"""
    command = [sys.executable, "-c", program, postgres_url, str(earlier)]
    assert subprocess.run(command, check=True, timeout=30, capture_output=True).stderr == b""
    assert query(postgres_url, "select count(*) from pgsquehub.queue_jobs") == [(earlier + 1,)]


@on_postgres
def test_the_hosts_settings_make_no_difference(rig):
    [(database,)] = query(rig.url, "select current_database()")
    for setting in (
        "default_transaction_isolation = serializable",
        "search_path = ''",
        "timezone = 'Pacific/Chatham'",
        "datestyle = 'German, DMY'",
        "intervalstyle = sql_standard",
    ):
        query(rig.url, f"alter database {database} set {setting}")
    rig.work("--backoff", 0.05)
    rig.work("--backoff", 0.05)
    batch = rig.queue.batch([rig.job(n, "raise once") for n in range(50)])
    with psycopg.connect(rig.url, row_factory=psycopg.rows.dict_row) as own:
        rig.dispatch("rolled back", within=own)
        assert own.execute("show timezone").fetchone() == {"TimeZone": "Pacific/Chatham"}
        own.rollback()
    assert batch.wait(timeout=30).succeeded == 50
    assert (rig.settled(), len(rig.starts())) == ([], 100)
    assert not any("Will keep trying" in worker.output for worker in rig.processes)


@on_postgres
def test_on_auto_the_stores_take_turns_also_after_an_outage(rig):
    server = rig.enter_context(RedisServer())
    rig.queue.dispatch_many([rig.job("database", seconds=0.01)] * 5000)
    rig.work("--connection", "auto", "--concurrency", 1, env={"PGSQUEHUB_REDIS_URL": server.url})
    for round_ in (1, 2):
        rig.connect(server.url).dispatch_many([rig.job("redis")] * 5)
        rig.ended("redis", 5 * round_)
        server.stop()
        server.start()
    assert rig.count("ready") > 0


@side_by_side("connection limit", "password", stores=["database"])
def test_a_worker_that_can_open_no_new_connection_keeps_its_leases(rig, obstacle):
    user = f"worker_{rig.namespace}"
    query(rig.url, f"create user {user} password 'old' in role pg_read_all_data, pg_write_all_data")
    rig.callback(query, rig.url, f"drop user {user}")
    worker = rig.work(
        "--lease", 1, "--sleep", 0.05, url=postgres_url_with(rig.url, user=user, password="old")
    )
    rig.hold("job")
    rig.started("job")
    renewing = f"select pid from pg_stat_activity where usename = '{user}' and query like '%_renew%'"
    [(backend,)] = wait_until(lambda: query(rig.url, renewing))
    # The test server asks for no password, so a user who may not log in stands in for a wrong one.
    query(rig.url, f"alter user {user} {'nologin' if obstacle == 'password' else 'connection limit 0'}")
    query(rig.url, f"select pg_terminate_backend({backend})")
    worker.wait_for_output("Leases have no connection of their own")
    stays_true(lambda: rig.count("reserved") == 1, 2.5)
    rig.let_go("job")
    assert (rig.settled(), rig.attempts("job")) == ([], [1])


@on_each_store
def test_jobs_whose_reservation_was_lost_on_the_way_keep_their_try_and_wait_for_no_lease(rig):
    proxy = rig.enter_context(Proxy(rig.url))
    rig.work(*NO_POLLING, "--queue", "doomed", url=proxy.url)
    rig.dispatch("first", queue="doomed")
    rig.settled()
    stays_true(lambda: not rig.count("ready"), 0.3)  # until the worker has gone idle
    proxy.drop_next_reply(b"doomed")
    rig.dispatch("job", queue="doomed", tries=1)
    assert (rig.ended("job").attempt, proxy.dropped_replies) == (1, 1)

"""Sync, auto, namespaces, and several connections in one queue."""

import logging

import pytest

from pgsquehub import ConfigurationError, InvalidJob, StoreUnavailable, Unsupported, Worker
from tests.contract.helpers import counts, on, one_face, work, work_due
from tests.contract.jobs import AsyncNote, Broken, Echo, Note, contexts, labels


@pytest.fixture
def both(database_url, redis_url):
    return {"database": database_url, "redis": redis_url}


@pytest.fixture
def dead_redis_url(tmp_path):
    return f"unix://{tmp_path}/absent"


@pytest.fixture
def append_only_off(redis_server):
    with redis_server.client() as client:
        client.config_set("appendonly", "no")
        yield
        client.config_set("appendonly", "yes")


@on("sync")
def test_sync_runs_a_copy_of_the_job_in_the_caller_without_waiting(queue):
    sent = ["a list"]
    queue.dispatch(Note(sent), delay=3600)
    queue.dispatch(AsyncNote(sent))
    assert labels() == [sent, sent]
    assert labels()[0] is not sent


@on("sync")
def test_sync_runs_a_job_once_and_raises_its_exception(queue):
    with pytest.raises(RuntimeError, match="it broke"):
        queue.dispatch(Broken("once"), tries=5)
    assert (labels(), queue.failed.list()) == (["once"], [])


@on("sync")
def test_a_sync_composition_is_terminal_and_lives_as_long_as_its_queue(make_queue):
    queue = make_queue()
    handle = queue.chain([Note(), Broken(), Note()])
    assert (handle.status().state, handle.cancel()) == ("failed", False)
    assert queue.prune_compositions(hours=0) == 0
    assert queue.composition(handle.id, "sync").status() == handle.status()
    assert make_queue().composition(handle.id, "sync") is None


@one_face
@on("sync", "fake")
def test_there_is_no_worker_where_there_is_no_store(queue):
    with pytest.raises(Unsupported, match="no worker"):
        Worker(queue, stop_when_empty=True).run()


@on("redis")
def test_two_namespaces_never_meet(make_queue, redis_server):
    first, second = make_queue(namespace="shop"), make_queue(namespace="shop.eu")
    first.dispatch(Note("first"), unique="key")
    handle = first.chain([Note("first")] * 2)
    first.pause()
    second.dispatch(Echo("second"), unique="key")
    work(second)
    assert (labels(), second.composition(handle.id), counts(first)) == (["second"], None, (2, 0, 0, 0))
    with redis_server.client() as client:
        assert {key.partition(b"}")[0] for key in client.scan_iter()} == {b"{shop", b"{shop.eu"}


@one_face
@on("redis")
def test_a_redis_composition_has_at_most_10000_jobs_whatever_the_setting(make_queue):
    with pytest.raises(InvalidJob, match="at most 10000"):
        make_queue(max_composition_jobs=20_000).batch([Note()] * 10_001)


def test_each_named_connection_keeps_its_own_jobs(open_queue, both):
    queue = open_queue(connections={"main": both["database"], "fast": both["redis"]}, default="fast")
    queue.dispatch(Note("fast"))
    queue.chain([Note("main")], connection=" Main ")
    queue.dispatch(Note("sync"), connection="sync")
    assert counts(queue) == counts(queue, connection="main") == (1, 0, 0, 0)
    work(queue)
    assert labels() == [context.connection for context in contexts()] == ["sync", "main", "fast"]
    with pytest.raises(ConfigurationError, match="main, fast"):
        queue.dispatch(Note(), connection="database")


def test_with_several_stores_an_id_needs_its_connection(open_queue, both):
    queue = open_queue(connections=both)
    job_id, handle = queue.dispatch(Note()), queue.chain([Note()])
    for call in (queue.cancel, queue.result, queue.failed.get, queue.failed.retry, queue.failed.forget):
        with pytest.raises(ConfigurationError, match="database or redis"):
            call(job_id)
    for call in (queue.composition, queue.cancel_composition):
        with pytest.raises(ConfigurationError, match="database or redis"):
            call(handle.id)
    assert (queue.cancel(job_id, "redis"), queue.cancel(job_id, "database")) == (False, True)


def test_auto_takes_a_durable_redis_and_logs_that_once(open_queue, both, caplog):
    caplog.set_level(logging.INFO, "pgsquehub")
    queue = open_queue(connections=both, default="auto")
    queue.dispatch(Note())
    queue.dispatch(Note())
    assert counts(queue, connection="redis") == (2, 0, 0, 0)
    assert caplog.text.count("chose 'redis'") == 1


def test_auto_takes_the_database_if_redis_is_not_durable_and_keeps_that_choice(
    open_queue, both, append_only_off, redis_server
):
    queue = open_queue(connections=both, default="auto")
    queue.dispatch(Note())
    with redis_server.client() as client:
        client.config_set("appendonly", "yes")
    queue.dispatch(Note())
    assert counts(queue, connection="database") == (2, 0, 0, 0)


def test_auto_takes_the_database_if_redis_is_silent_or_not_configured(
    open_queue, database_url, dead_redis_url
):
    for redis in ({"redis": dead_redis_url}, {}):
        queue = open_queue(connections={"database": database_url, **redis})
        queue.dispatch(Note(), connection="auto")
    assert counts(queue) == (2, 0, 0, 0)


def test_nothing_ever_falls_back_to_sync(open_queue, dead_redis_url):
    with pytest.raises(ConfigurationError, match="no database"):
        open_queue(dead_redis_url).dispatch(Note(), connection="auto")
    for connection in (None, "auto"):
        with pytest.raises(ConfigurationError, match="PGSQUEHUB_DATABASE_URL"):
            open_queue().dispatch(Note(), connection=connection)
    assert labels() == []


def test_a_store_that_does_not_answer_raises_and_counts_an_error(open_queue, dead_redis_url, tmp_path):
    for url in (dead_redis_url, f"postgresql://user:hunter2@/shop?host={tmp_path}"):
        queue = open_queue(url)
        with pytest.raises(StoreUnavailable) as refusal:
            queue.dispatch(Note())
        assert "hunter2" not in str(refusal.value)
        assert (queue.diagnostics().dispatched, queue.diagnostics().errors) == (0, 1)


@on("database", "redis", "fake")
def test_compositions_refuse_auto(queue):
    for compose in (queue.chain, queue.batch):
        with pytest.raises(Unsupported, match="auto"):
            compose([Note()], connection="auto")


@one_face
def test_a_worker_on_auto_serves_both_stores(open_queue, both):
    queue = open_queue(connections=both)
    for name in both:
        queue.dispatch(Note(name), connection=name)
    work_due(queue, connection="auto")
    assert sorted(labels()) == ["database", "redis"]


def test_the_environment_configures_a_queue(open_queue, both, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", both["database"])
    monkeypatch.setenv("PGSQUEHUB_REDIS_URL", both["redis"])
    assert open_queue().chain([Note()]).connection == "database"
    monkeypatch.setenv("PGSQUEHUB_CONNECTION", "redis")
    monkeypatch.setenv("PGSQUEHUB_REDIS_NAMESPACE", "shop")
    open_queue().dispatch(Note())
    assert counts(open_queue(both["redis"], namespace="shop")) == (1, 0, 0, 0)

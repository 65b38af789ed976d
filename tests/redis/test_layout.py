"""The stored layout is the one that docs/redis-layout.md describes."""

import re

import pytest

from pgsquehub.contract import operations
from pgsquehub.contract.activity import Announcement
from pgsquehub.contract.producing import NewSchedule, StoredDebounce, StoredLimit
from pgsquehub.errors import SchemaError
from tests.redis.calls import (
    FOR_EVER,
    dispatch,
    drain,
    exchange,
    gather,
    group,
    job,
    keys,
    keys_without_history,
    outcomes,
    ready,
    suspend,
)
from tests.support.processes import CHECKOUT

MANUAL = (CHECKOUT / "docs/redis-layout.md").read_text()
PLACEHOLDERS = {"Q": r"[\w.-]+", "KEY": r'"\w+"', "ID": "[0-9a-f-]+", "N": r"\d+"}
PLACEHOLDERS |= {"P": r"-?\d+", "TENANT": r'"\w+"'}
PLACEHOLDERS |= {"GROUP": r"\[.*\]", "Q NAME": r'[\w.-]+ ".*"'}


def documented_types():
    """By a pattern for the key's name."""
    return {
        ":".join(PLACEHOLDERS.get(part, part) for part in name.split(":")): kind.replace("sorted ", "z")
        for names, kind in re.findall(r"(?m)^\| (`.*?`) \| (hash|string|list|set|sorted set)", MANUAL)
        for name in re.findall("`(.*?)`", names)
    }


def use_flow_control(backend):
    shared, debounce = StoredLimit("shared", 1, None, None), StoredDebounce("doc", 0, None)
    for _ in range(2):
        dispatch(backend, job(queue="flow", debounce=debounce))
        exchange(backend, outcomes(exchange(backend, queues=["flow"]).jobs, "fail"), max_jobs=0)
    dispatch(backend, job(queue="flow", debounce=debounce))
    dispatch(backend, *[job(queue="flow", tenant="a", limit=shared, expires_in=600)] * 2)
    exchange(backend, queues=["flow"])
    dispatch(backend, job(queue="flow", debounce=debounce), job(queue="flow", tenant="b"))
    dispatch(backend, job(queue="flow", tenant="b", limit=shared))


def use_steps(backend):
    dispatch(backend, job(queue="steps"))
    [parent] = exchange(backend, queues=["steps"]).jobs
    gather(backend, parent, [job(queue="steps")] * 2)
    suspend(backend, [parent], 1)
    exchange(backend, outcomes(exchange(backend, queues=["steps"]).jobs[:1], result="1"), max_jobs=0)
    backend.run(operations.signal(parent.id, "early", "1"))


def abandon_children(backend):
    dispatch(backend, job(queue="steps"))
    [parent] = exchange(backend, queues=["steps"]).jobs
    for position in (1, 2):
        gather(backend, parent, [job(queue="steps")] * 1000, position)
    exchange(backend, outcomes([parent]), max_jobs=0)


def use_every_feature(backend):
    use_steps(backend)
    use_flow_control(backend)
    backend.run(operations.pause("idle"))
    schedule = NewSchedule("nightly", "0 0 * * *", "UTC", "Noop", "default", FOR_EVER)
    backend.run(operations.declare_schedules("shop", [schedule]))
    backend.run(operations.set_schedule_paused("nightly", True, False))
    backend.run(operations.save_schedule("report", "0 0 * * *", "UTC", job()))
    for action in ("ack", "fail"):
        backend.run(operations.compose(group("batch", [job()])))
        exchange(backend, outcomes(exchange(backend).jobs, action, result="1", keep_result=600))
    dispatch(backend, job(), *[job(limit=StoredLimit("rated", 5, 1, 600))] * 2)
    exchange(backend, max_jobs=1)
    exchange(backend, lease=0)
    dispatch(backend, job(queue="mail", limit=StoredLimit("open", 1, None, None)))
    exchange(backend, recover_until=0)  # finds that lease expired
    dispatch(backend, job(delay=600, unique="later", tags=("order:1",)))
    worker = {"id": "w", "host": "h", "pid": 1, "version": "1", "queues": (), "concurrency": 1, "running": ()}
    backend.run(operations.announce_worker(Announcement(**worker, lifetime=60)))
    backend.run(operations.compose(group("chain", [job(), job()])))
    abandon_children(backend)


def test_the_manual_lists_every_key_with_its_type_and_no_other(backend, client):
    use_every_feature(backend)
    documented = documented_types()

    def pattern_of(key):
        return next((known for known in documented if re.fullmatch("{pgsquehub}:" + known, key)), key)

    found = {(pattern_of(key), client.type(key).decode()) for key in keys(client)}
    assert found == set(documented.items())
    assert f"This is layout version {client.hget('{pgsquehub}:meta', 'layout').decode()}." in MANUAL


def test_the_manuals_record_is_what_a_job_is_stored_as(backend, client):
    limit = StoredLimit("shop:7", 2, 10, 60.0)
    options = {"priority": 5, "keep_result": 3600.0, "options": b'{"tries":3}', "at": 4102444800.0}
    (job_id,) = dispatch(backend, job(queue="mail", unique="order:1", limit=limit, **options))
    examples = re.findall(r"(?m)^\| \d+ \|.*\| `?(.*?)`? ?\|$", MANUAL)
    record = client.hget("{pgsquehub}:jobs:0", job_id).decode()
    assert re.sub(r"\tdispatched=\d+", "", record).split("\n") == examples


def test_jobs_taken_from_many_buckets_at_once_keep_their_own_payloads(backend, client):
    ids = dispatch(backend, *[job(b"[%d]" % n, priority=n % 700) for n in range(1, 2101)])
    assert [client.hlen(f"{{pgsquehub}}:payloads:{n}") for n in range(3)] == [999, 1000, 101]
    taken = drain(backend, max_jobs=50)
    assert [held.id for held in taken] == sorted(ids, key=lambda job_id: -(job_id % 700))
    assert all(held.payload == b"[%d]" % held.id for held in taken)
    assert keys_without_history(backend, client) == {"{pgsquehub}:meta"}


def test_a_later_layout_is_used_unless_it_says_that_this_client_is_too_old(connect, redis_url, client):
    store = connect(redis_url)
    dispatch(store)
    client.hset("{pgsquehub}:meta", "layout", 3)
    dispatch(store)
    assert client.hget("{pgsquehub}:meta", "layout") == b"3"
    client.hset("{pgsquehub}:meta", "oldest_client", 3)
    for call in (dispatch, exchange, ready):
        with pytest.raises(SchemaError, match=r"layout version 3.*Upgrade the pgsquehub package"):
            call(store)
    assert client.hlen("{pgsquehub}:jobs:0") == 2


def test_named_fields_of_a_later_layout_are_kept(backend, client):
    def record(job_id):
        return client.hget("{pgsquehub}:jobs:0", job_id).decode().split("\n")

    _, job_id = dispatch(backend, job(), job(priority=5))
    lines = record(job_id)
    lines[0] += '\tnotes=["a\\tlost=9"]'
    lines[7] += '\tlabels=["order:1"]'
    client.hset("{pgsquehub}:jobs:0", job_id, "\n".join(lines))

    exchange(backend, max_jobs=1, lease=0)
    released = outcomes(exchange(backend, max_jobs=1).jobs, "release")
    [held] = exchange(backend, released, max_jobs=1).jobs
    assert (held.id, held.attempts, held.extras.lost) == (job_id, 3, 1)
    assert record(job_id)[0].startswith(lines[0] + "\tlost=1\t")
    exchange(backend, outcomes([held], "fail"), max_jobs=0)
    assert record(backend.run(operations.retry_failed(job_id)))[7] == lines[7]

"""Dispatching, consuming and operating, with SQL alone."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from tests.support.waiting import wait_until

HOUR = timedelta(hours=1)


def test_a_job_is_reserved_once_and_deleted_by_its_acknowledgement(db):
    job_id = db.dispatch(" Greet ", {"name": "Ada"})

    job = db.take()

    assert (job.id, job.job, job.payload, job.attempts) == (job_id, "Greet", {"name": "Ada"}, 1)
    assert db.reserve() == []
    assert db.should_run(job.id, job.token)
    assert db.ack(job.id, job.token)
    assert not db.ack(job.id, job.token)
    assert db.job_names() == []


def test_a_payload_comes_back_as_it_was_written(db):
    payload = '{"z": 1e16,\n "a": [], "n": 123456789012345678, "s": "\\u0000 \\\\u0000 🦆"}'
    db.dispatch("Text", payload)
    db.rows("select pgsquehub.dispatch('Json', %s::json)", [payload])
    db.chain(f'[{{"job": "Member", "payload": {payload}}}]')

    for _ in range(2):
        jobs = db.rows("select id, token, payload::text from pgsquehub.reserve(max_jobs => 9)")
        assert [job.payload for job in jobs] == [payload] * 3
        assert all(db.fail(job.id, job.token) for job in jobs)
        assert db.retry_all_failed() == 3


def test_a_dispatch_is_part_of_the_callers_transaction(db):
    with db.connection.transaction(force_rollback=True):
        db.dispatch("RolledBack")
        db.chain([{"job": "RolledBack"}])

    assert db.job_names() == []
    assert db.rows("table pgsquehub.compositions") == []


def test_a_delay_counts_from_the_dispatch_not_from_the_start_of_its_transaction(db):
    with db.connection.transaction():
        before = db.value("select clock_timestamp() from pg_sleep(0.01)")
        db.dispatch("Later", delay=HOUR)

    assert db.value("select due_at from pgsquehub.queue_jobs") >= before + HOUR


def test_due_jobs_start_by_priority_and_then_in_order(db):
    db.dispatch("Low", priority=-1)
    db.dispatch("First")
    db.dispatch("Overdue", delay=None, at=datetime(2001, 1, 1, tzinfo=UTC))
    db.dispatch("High", priority=5)
    db.dispatch("Delayed", priority=9, delay=HOUR)
    db.dispatch("Timed", priority=9, at=datetime.now(UTC) + HOUR)
    db.dispatch("Elsewhere", queue="other")

    assert [job.job for job in db.reserve(max_jobs=2)] == ["High", "First"]
    assert db.reserve(max_jobs=0) == []
    assert db.finish() == ["Overdue", "Low"]


@pytest.mark.parametrize("verb", ["ack", "release", "fail", "renew", "should_run"])
def test_a_stale_token_changes_nothing(db, verb):
    db.dispatch("Contested")
    stale = db.take()
    db.expire_leases()
    current = db.take()
    before = db.rows("table pgsquehub.queue_jobs")

    assert getattr(db, verb)(stale.id, stale.token) is False
    assert getattr(db, verb)(stale.id, None) is False

    assert db.rows("table pgsquehub.queue_jobs") == before
    assert current.attempts == 2
    assert getattr(db, verb)(current.id, current.token) is True


def test_the_workers_short_acknowledgement_is_fenced_too(db):
    db.dispatch("Contested")
    [stale] = db.exchange(1).jobs
    db.expire_leases()
    db.take()

    assert db.exchange(acks=[stale]).stale == [stale.id]
    assert db.job_names() == ["Contested"]


def test_renewing_keeps_a_job_whose_lease_ran_out_unnoticed(db):
    db.dispatch("Slow")
    job = db.take()
    db.expire_leases()

    assert db.renew(job.id, job.token, HOUR)

    assert db.reserve() == []
    assert db.value("select lease_until - now() from pgsquehub.queue_jobs") > 0.9 * HOUR


def test_a_released_job_is_due_after_its_delay(db):
    db.dispatch("Again")
    first = db.take()
    db.release(first.id, first.token)
    second = db.take()
    db.release(second.id, second.token, HOUR)

    assert second.attempts == 2
    assert db.reserve() == []


def test_only_a_job_without_a_live_lease_can_be_cancelled(db):
    reserved, waiting = db.dispatch("Reserved"), db.dispatch("Waiting")
    db.reserve()

    assert [db.cancel_job(job_id) for job_id in (reserved, waiting, waiting)] == [False, True, False]
    db.expire_leases()
    assert db.cancel_job(reserved)


def test_a_result_tells_how_a_job_ended(db):
    ids = [db.dispatch(name) for name in ("Kept", "Expired", "Unkept", "Failed", "Pending")]
    kept, expired, unkept, failed = db.reserve(max_jobs=4)
    db.ack(kept.id, kept.token, {"total": 7})
    db.ack(expired.id, expired.token, {}, keep_result="1 microsecond")
    db.ack(unkept.id, unkept.token)
    db.fail(failed.id, failed.token, "no paper", "PrinterError")

    assert [db.job_result(job_id)[0] for job_id in ids] == [
        ("succeeded", {"total": 7}, None),
        ("unknown", None, None),
        ("unknown", None, None),
        ("failed", None, "PrinterError"),
        ("pending", None, None),
    ]


def test_failed_jobs_are_listed_newest_first_and_retried_oldest_first(db):
    ids = [db.dispatch(name, {"n": 1}, "mail") for name in "ABCD"]
    for job in db.reserve("mail", 4):
        db.fail(job.id, job.token, "x" * 10_000)

    listed = db.rows("table pgsquehub.failed_jobs")
    assert [(job.job, job.queue, job.payload, len(job.message)) for job in listed] == [
        (name, "mail", {"n": 1}, 4000) for name in "DCBA"
    ]
    assert db.retry_failed(ids[2]) > max(ids)
    assert db.retry_failed(ids[2]) is None
    assert [db.forget_failed(ids[1]), db.forget_failed(ids[1])] == [True, False]
    assert db.retry_all_failed() == 2
    assert [(job.job, job.attempts) for job in db.reserve("mail", 9)] == [("C", 1), ("A", 1), ("D", 1)]


def test_pruning_takes_old_failed_jobs_and_flushing_takes_all(db):
    old, _, _ = (db.dispatch("Broken") for _ in range(3))
    db.finish(failing=["Broken"])
    db.rows(
        "update pgsquehub.queue_failed_jobs set failed_at = now() - interval '169 h' where id = %s", [old]
    )

    assert [db.prune_failed(170), db.prune_failed(), db.flush_failed(), db.flush_failed()] == [0, 1, 2, 0]


def test_a_unique_key_lasts_as_long_as_its_job(db):
    first = db.dispatch("First", unique_key="invoice:7")
    assert db.dispatch("Twin", queue="other", unique_key="invoice:7") == first
    job = db.take()
    assert db.dispatch("Twin", unique_key="invoice:7") == first
    db.fail(job.id, job.token)

    assert db.dispatch("Second", unique_key="invoice:7") != first
    db.retry_failed(first)
    assert db.job_names() == ["Second", "First"]


def test_a_limit_holds_back_its_own_key_only(db):
    for name in ("A1", "A2", "B1"):
        db.dispatch(name, limit_key=name[0], concurrency=1)
    for name in ("R1", "R2", "R3"):
        db.dispatch(name, limit_key="R", rate=2, per=HOUR)

    assert db.finish() == ["A1", "B1", "R1", "R2"]
    assert db.finish() == ["A2"]
    assert db.job_names() == ["R3"]


def test_a_paused_queue_gives_nothing_until_it_is_resumed(db):
    db.dispatch("Plain")
    db.dispatch("Limited", limit_key="k", concurrency=1)

    assert [db.pause(), db.pause(" default ")] == [True, False]
    assert db.reserve() == []
    assert [db.resume(), db.resume()] == [True, False]
    assert db.finish() == ["Plain", "Limited"]


def test_queue_status_counts_each_queue(db):
    db.dispatch("Failed", queue="broken")
    db.finish("broken", failing=["Failed"])
    for _ in range(3):
        db.dispatch("Due")
    db.dispatch("Later", delay=HOUR)
    db.reserve()
    db.pause("empty")

    status = db.rows("table pgsquehub.queue_status")

    assert [(s.queue, s.ready, s.delayed, s.reserved, s.failed, s.paused) for s in status] == [
        ("broken", 0, 0, 0, 1, False),
        ("default", 2, 1, 1, 0, False),
        ("empty", 0, 0, 0, 0, True),
    ]
    assert [bool(s.oldest_ready_age) for s in status] == [False, True, False]


def test_the_notify_mode_decides_what_a_listener_hears(db, postgres_url):
    assert db.notify_mode() == "gated"
    with psycopg.connect(postgres_url, autocommit=True) as listener:
        heard = []
        listener.add_notify_handler(lambda notification: heard.append(notification.payload))
        listener.execute("listen pgsquehub")

        for mode in ("gated", "off", " Always "):
            db.set_notify_mode(mode)
            db.dispatch("Announced", {"secret": 1}, queue=db.notify_mode())
        assert db.restart() == 1

        wait_until(lambda: listener.execute("select") and "*" in heard)
    assert heard == ["always", "*"]

"""Chains and batches, with SQL alone."""

import pytest

from tests.sql.calling import members

FOLLOW_UPS = {name: {"job": name} for name in ("on_success", "on_failure", "on_finish")}
PIPELINE = members("Fetch", {"batch": members("Small", {"chain": members("Large", "Shrink")})}, "Publish")


def waves(db, failing=()):
    """Settles until nothing is left, and gives the names that were available together."""
    return list(iter(lambda: db.finish(failing=failing), []))


def test_a_chain_advances_with_each_acknowledgement_and_not_with_a_release(db):
    chain = db.chain(members("A", "B", "C"), "imports")
    first = db.take("imports")
    db.release(first.id, first.token)

    assert [db.finish("imports"), db.finish("imports")] == [["A"], ["B"]]
    [status] = db.rows("table pgsquehub.compositions")
    assert status[:10] == (chain, "chain", "active", 3, 2, 0, 0, 1, 66, False)
    assert db.composition_status(f" {chain.upper()} ") == [status]
    assert db.finish("imports") == ["C"]
    assert db.outcome(chain) == ("completed", 3, 0, 0)


@pytest.mark.parametrize(
    ("kind", "jobs", "failing", "ran", "outcome"),
    [
        ("chain", members(*"ABC"), ["B"], [["A"], ["B"]], ("failed", 1, 1, 1)),
        ("batch", members(*"ABC"), [], [["A", "B", "C"]], ("completed", 3, 0, 0)),
        ("batch", members(*"ABC"), ["B"], [["A", "B", "C"]], ("completed_with_failures", 2, 1, 0)),
        (
            "chain",
            PIPELINE,
            [],
            [["Fetch"], ["Small", "Large"], ["Shrink"], ["Publish"]],
            ("completed", 5, 0, 0),
        ),
        ("chain", PIPELINE, ["Small"], [["Fetch"], ["Small", "Large"], ["Shrink"]], ("failed", 3, 1, 1)),
        ("chain", PIPELINE, ["Large"], [["Fetch"], ["Small", "Large"]], ("failed", 2, 1, 2)),
        (
            "batch",
            [{"chain": members("A", "B")}, {"chain": members("C", "D")}],
            ["A"],
            [["A", "C"], ["D"]],
            ("completed_with_failures", 2, 1, 1),
        ),
    ],
)
def test_a_tree_runs_in_order_and_then_its_follow_ups_once(db, kind, jobs, failing, ran, outcome):
    composition = getattr(db, kind)(jobs, **FOLLOW_UPS)

    assert waves(db, failing) == [*ran, ["on_failure" if failing else "on_success", "on_finish"]]
    assert db.outcome(composition) == outcome


def test_cancelling_with_nothing_reserved_is_final_at_once_and_erases_payloads(db):
    secret = {"job": "Secret", "payload": {"password": "hunter2"}}
    chain = db.chain([secret, secret, secret], on_success=secret, on_finish={"job": "Tidy"})

    assert [db.cancel_composition(chain), db.cancel_composition(chain)] == [True, False]

    assert db.outcome(chain) == ("cancelled", 0, 0, 3)
    assert db.job_names() == ["Tidy"]
    for table in ("queue_compositions", "queue_composition_items"):
        assert "hunter2" not in repr(db.rows(f"table pgsquehub.{table}"))


@pytest.mark.parametrize(
    ("verb", "answer", "counts"),
    [
        ("should_run", False, (0, 0, 3)),
        ("release", True, (0, 0, 3)),
        ("ack", True, (1, 0, 2)),
        ("fail", True, (0, 1, 2)),
    ],
)
def test_a_cancel_waits_for_the_reserved_member(db, verb, answer, counts):
    chain = db.chain(members(*"ABC"))
    job = db.take()

    assert [db.cancel_composition(chain), db.cancel_composition(chain)] == [True, True]
    assert db.outcome(chain) == ("cancelling", 0, 0, 2)
    assert getattr(db, verb)(job.id, job.token) is answer
    assert db.outcome(chain) == ("cancelled", *counts)
    assert db.job_names() == []


def test_a_cancelled_member_whose_lease_expires_is_collected_not_run(db):
    chain = db.chain(members(*"ABC"))
    db.take()
    db.cancel_composition(chain)
    db.expire_leases()

    assert db.reserve() == []
    assert db.outcome(chain) == ("cancelled", 0, 0, 3)


def test_a_retried_member_stands_alone(db):
    chain = db.chain(members(*"AB"))
    db.finish(failing=["A"])
    assert db.value("select composition_id from pgsquehub.failed_jobs") == chain

    db.retry_all_failed()

    assert waves(db) == [["A"]]
    assert db.outcome(chain) == ("failed", 0, 1, 1)


def test_pruning_takes_only_what_finished_long_enough_ago(db):
    finished, active = db.batch(members("A")), db.batch(members("B"), "other")
    db.finish()

    assert [db.prune_compositions(), db.prune_compositions(0)] == [0, 1]

    assert db.rows("select distinct composition_id from pgsquehub.queue_composition_items") == [(active,)]
    for unknown in (finished, "not an id", None):
        assert (db.composition_status(unknown), db.cancel_composition(unknown)) == ([], False)


@pytest.mark.parametrize(
    "removal",
    [
        "delete from pgsquehub.queue_jobs",
        "truncate pgsquehub.queue_jobs",
        "select pgsquehub.cancel_job(id) from pgsquehub.queue_jobs",
    ],
)
def test_members_removed_by_hand_count_as_cancelled(db, removal):
    chain = db.chain(PIPELINE, **FOLLOW_UPS)
    db.finish()
    batch = db.batch(members(*"ABC"))

    db.rows(removal)

    assert db.outcome(chain) == ("cancelled", 1, 0, 4)
    assert db.outcome(batch) == ("cancelled", 0, 0, 3)
    assert db.job_names() == ["on_finish"]


def test_deleting_a_reserved_member_stops_its_chain_but_not_its_batch(db):
    chain = db.chain(PIPELINE)
    db.finish()
    small, large = db.reserve(max_jobs=2)

    with db.connection.transaction():  # what the acknowledgement sets must not hide the delete
        db.ack(large.id, large.token)
        db.rows("delete from pgsquehub.queue_jobs where id = %s", [small.id])

    assert not db.ack(small.id, small.token)
    assert waves(db) == [["Shrink"]]
    assert db.outcome(chain) == ("cancelled", 3, 0, 2)

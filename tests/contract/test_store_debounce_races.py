"""Debounced dispatches in open transactions, and beside workers and other producers."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgsquehub.contract import operations
from pgsquehub.contract.producing import StoredDebounce
from tests.contract.consumer import Consumer, label_of, new_job
from tests.contract.debouncing import AT_ONCE, add, labels_left, reserve_all
from tests.contract.helpers import STORES, counts, on
from tests.contract.store_helpers import fail_try
from tests.support.waiting import wait_until

everywhere = on(*STORES, "memory")


# Transactions


@pytest.fixture
def transaction(database_url):
    with psycopg.connect(database_url) as connection:
        yield connection


def add_within(consumer, connection, label):
    joined = consumer.queue.connections.known(None).backend.joining(connection)
    [job_id] = joined.run(operations.dispatch([new_job(label, debounce=AT_ONCE)]))
    return job_id


@on("database")
@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("before", ["nothing", "waiting", "running", "both"])
def test_a_dispatch_counts_only_once_its_transaction_commits(consumer, transaction, before, commit):
    """Meanwhile a worker does all that it can, and the open transaction never makes it wait."""
    held = []
    if before in ("running", "both"):
        add(consumer, "running")
        held = consumer.reserve()
    committed = ["waiting"] if before in ("waiting", "both") else []
    for label in committed:
        add(consumer, label)
    add_within(consumer, transaction, "open")
    assert consumer.exchange(acks=held).stale == []
    early = reserve_all(consumer)
    transaction.commit() if commit else transaction.rollback()
    if early:
        assert reserve_all(consumer) == []
        consumer.exchange(acks=early)
    assert list(map(label_of, early)) in ([], committed)
    later = labels_left(consumer)
    assert later == (["open"] if commit else [] if early else committed)


@on("database")
@pytest.mark.parametrize("commit", [True, False])
def test_a_release_during_an_open_dispatch_loses_neither_job(consumer, transaction, commit):
    add(consumer, "old")
    held = consumer.take()
    add_within(consumer, transaction, "open")
    fail_try(consumer, held)
    early = reserve_all(consumer)
    transaction.commit() if commit else transaction.rollback()
    if early:
        assert reserve_all(consumer) == []
        consumer.exchange(acks=early)
    assert [*map(label_of, early), *labels_left(consumer)][-1] == ("open" if commit else "old")


@on("database")
@pytest.mark.parametrize("commit", [True, False])
def test_of_two_transactions_the_last_to_commit_has_the_last_run(consumer, transaction, database_url, commit):
    add_within(consumer, transaction, "first")
    with ThreadPoolExecutor() as pool, psycopg.connect(database_url) as second:
        adding = pool.submit(add_within, consumer, second, "second")
        is_blocked = "select cardinality(pg_blocking_pids(%s)) > 0"
        pid = second.info.backend_pid
        wait_until(lambda: adding.done() or transaction.execute(is_blocked, [pid]).fetchone()[0])
        transaction.commit() if commit else transaction.rollback()
        adding.result()
    assert labels_left(consumer) == ["second"]


# Races


@everywhere
def test_dispatches_that_race_leave_one_job(consumer):
    barrier = threading.Barrier(4)

    def add_together(key):
        barrier.wait()
        return add(consumer, key, StoredDebounce(key, 600.0, None))

    with ThreadPoolExecutor(4) as pool:
        for key in map(str, range(10)):
            assert len(set(pool.map(add_together, [key] * 4))) == 1
    assert counts(consumer.queue) == (0, 10, 0, 0)


@everywhere
def test_among_racing_producers_and_workers_none_overlap_and_the_last_payload_runs(consumer):
    """Each key has one producer, whose last dispatch is thus known. One more key is shared by all."""
    running = {key: threading.Lock() for key in ("a", "b", "shared")}
    succeeded = {key: [] for key in running}
    may_stop = threading.Event()

    def produce(own):
        for number, key in itertools.product(range(60), (own, "shared")):
            add(consumer, [key, number], StoredDebounce(key, 0.0, None))
            if number % 20 == 19:  # a dispatch is lost for good only if no other follows it
                wait_until(lambda: any(each >= number for each in succeeded[key]) or key == "shared")  # noqa: B023

    def work(seed):
        worker, choices = Consumer(consumer.queue), random.Random(seed)
        while not may_stop.is_set():
            for held in reserve_all(worker):
                key, number = label_of(held)
                assert running[key].acquire(blocking=False), f"two jobs of {key} were reserved at once"
                assert worker.renew(held)  # a round trip, in which another worker could be given the key
                if has_succeeded := choices.random() < 0.6:
                    succeeded[key].append(number)
                running[key].release()
                assert worker.ack(held) if has_succeeded else worker.release(held, error_type="Stumbled")

    with ThreadPoolExecutor(5) as pool:
        workers = [pool.submit(work, seed) for seed in range(3)]
        try:
            list(pool.map(produce, "ab"))
            wait_until(lambda: counts(consumer.queue) == (0, 0, 0, 0))
        finally:
            may_stop.set()
            for each in workers:
                each.result()
    assert {key: numbers[-1] for key, numbers in succeeded.items()} == {"a": 59, "b": 59, "shared": 59}
    assert (succeeded["a"], succeeded["b"]) == (sorted(set(succeeded["a"])), sorted(set(succeeded["b"])))

"""Cancelling a composition, and the table of what can become of a member that was reserved by then."""

import pytest

from pgsquehub import JobContext, Queue
from tests.contract.helpers import counts, one_face, outcome, where_jobs_wait, work, work_due
from tests.contract.jobs import Note, labels, runs
from tests.support.waiting import wait_until


class CancelsItsOwn(Note, name="contract.cancels-its-own"):
    notices: bool = False

    def handle(self, context: JobContext, queue: Queue):
        assert queue.cancel_composition(context.composition_id)
        if self.notices:
            wait_until(lambda: context.cancel_requested)
        runs.append((self, context))


def collect(consumer, held):
    consumer.expire(held)
    return consumer.reserve() == []


@pytest.fixture
def resolving_queue(make_queue):
    queue = make_queue(resolver=lambda annotation: queue)
    return queue


@where_jobs_wait
def test_with_nothing_reserved_it_is_cancelled_at_once(queue):
    chain, batch = queue.chain([Note()] * 3), queue.batch([Note()] * 3)
    assert (chain.cancel(), queue.cancel_composition(batch.id, batch.connection)) == (True, True)
    assert outcome(chain.status()) == outcome(batch.status()) == ("cancelled", 0, 0, 3, 100)
    assert (chain.cancel(), queue.status()) == (False, [])


@one_face
def test_a_member_that_waits_to_retry_is_removed(queue, consumer):
    handle = queue.chain([Note()] * 3)
    consumer.release(consumer.take(), delay=60)
    assert handle.cancel()
    assert (outcome(handle.status()), queue.status()) == (("cancelled", 0, 0, 3, 100), [])


@one_face
@pytest.mark.parametrize(
    ("settle", "final"),
    [
        pytest.param(lambda consumer, held: consumer.settle(held, "skip"), (0, 0, 3), id="skipped"),
        pytest.param(lambda consumer, held: consumer.release(held, 60), (0, 0, 3), id="released"),
        pytest.param(collect, (0, 0, 3), id="expired"),
        pytest.param(lambda consumer, held: consumer.ack(held), (1, 0, 2), id="succeeds"),
        pytest.param(lambda consumer, held: consumer.fail(held), (0, 1, 2), id="fails"),
    ],
)
def test_it_is_cancelling_until_the_reserved_member_settles(queue, consumer, settle, final):
    for compose in (queue.chain, queue.batch):
        handle = compose([Note()] * 3)
        held = consumer.take()
        assert (handle.cancel(), handle.cancel()) == (True, True)
        assert outcome(handle.status()) == ("cancelling", 0, 0, 2, 66)
        assert settle(consumer, held)
        assert outcome(handle.status()) == ("cancelled", *final, 100)
        assert (handle.cancel(), counts(queue)[:3]) == (False, (0, 0, 0))


@one_face
def test_a_cancel_that_returned_true_ends_cancelled_though_every_member_succeeds(queue, consumer):
    handle = queue.batch([Note()])
    held = consumer.take()
    assert handle.cancel()
    consumer.ack(held)
    assert outcome(handle.status()) == ("cancelled", 1, 0, 0, 100)


@one_face
def test_members_that_were_claimed_ahead_are_skipped(resolving_queue):
    handle = resolving_queue.batch([CancelsItsOwn("finished"), Note("skipped"), Note("skipped")])
    work_due(resolving_queue, claim=3)
    assert (labels(), outcome(handle.status())) == (["finished"], ("cancelled", 1, 0, 2, 100))


@one_face
def test_a_running_handler_is_told_and_not_interrupted(resolving_queue):
    handle = resolving_queue.chain([CancelsItsOwn("finished", notices=True), Note("never")])
    work(resolving_queue)
    assert (labels(), outcome(handle.status())) == (["finished"], ("cancelled", 1, 0, 1, 100))


@one_face
def test_cancelling_one_member_stops_its_chain(queue, consumer):
    handle = queue.chain([Note()] * 3)
    consumer.release(held := consumer.take())
    assert queue.cancel(held.id)
    assert (outcome(handle.status()), queue.status()) == (("cancelled", 0, 0, 3, 100), [])

"""What the tests of debounced jobs share."""

from pgsquehub.contract.producing import StoredDebounce
from tests.contract.consumer import label_of
from tests.contract.helpers import counts

AT_ONCE = StoredDebounce("key", 0.0, None)
LATER = StoredDebounce("key", 600.0, None)


def add(consumer, label, debounce=AT_ONCE, **options):
    return consumer.add(label, debounce=debounce, **options)


def reserve_all(consumer, queue="default"):
    """A job that has waited for its key may have been put off, so this skips delays."""
    consumer.hasten()
    return consumer.reserve(queue=queue)


def labels_left(consumer, queue="default"):
    """Runs every job, and none beside another."""
    labels = []
    while held := reserve_all(consumer, queue):
        [only] = held
        labels.append(label_of(only))
        assert consumer.ack(only)
    assert counts(consumer.queue, queue)[:3] == (0, 0, 0)
    return labels

"""A worker's side of steps, one call at a time."""

from pgsquehub.contract import operations
from pgsquehub.contract.producing import NewComposition, NewItem
from pgsquehub.contract.steps import NewStep
from tests.contract.consumer import LEASE, label_of, new_job

DAY = 86400.0


def new_step(held, position, kind="run", name="step", **details):
    return NewStep(held.id, held.token, position, name, position, kind, **details)


def take(consumer, held, position, kind="run", name="step", **details):
    [taken] = consumer.run(operations.take_steps([new_step(held, position, kind, name, **details)], LEASE))
    return taken


def batch_of(jobs):
    members = [NewItem("job", 0, position, 0, 0, job) for position, job in enumerate(jobs, 1)]
    return NewComposition([NewItem("batch", None, len(jobs), 0, len(jobs), None), *members])


def gather(consumer, held, position, jobs):
    step = new_step(held, position, "gather", value=str(len(jobs)))
    return consumer.run(operations.gather(step, batch_of(jobs), LEASE))


def suspend(consumer, held, *positions):
    """False if the token is stale."""
    return consumer.settle(held, "suspend", waits_for=list(positions))


def wait_for_signal(consumer, held, position=1, name="step", **details):
    assert take(consumer, held, position, "wait_for", name, **details).state == "waiting"
    assert suspend(consumer, held, position)


def signal(consumer, job_id, value="null", name="step"):
    return consumer.run(operations.signal(job_id, name, value))


def steps_of(consumer, job_id, page=1000):
    return _every_page(consumer, operations.list_steps, job_id, page)


def children_of(consumer, composition_id, page=1000):
    return _every_page(consumer, operations.list_children, composition_id, page)


def _every_page(consumer, operation, owner, size):
    found = []
    while page := consumer.run(operation(owner, found[-1].position if found else 0, size)):
        assert len(page) <= size
        found += page
    return found


def start(consumer, label="parent", **options):
    consumer.add(label, **options)
    return consumer.take()


def take_all(consumer, steps):
    return consumer.run(operations.take_steps(steps, LEASE))


def state_of(consumer, held):
    return consumer.find(held.id).state


def start_children(consumer, parent, *labels):
    """Suspends the parent for them. Gives their batch's id and their reservations."""
    batch = gather(consumer, parent, 1, [new_job(label) for label in labels]).composition_id
    assert suspend(consumer, parent, 1)
    return batch, sorted(consumer.reserve(), key=label_of)

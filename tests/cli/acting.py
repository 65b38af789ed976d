"""Plays the worker's part, one step at a time."""

from pgsquehub import Job
from pgsquehub.contract import operations
from pgsquehub.contract.consuming import Exchange, Outcome


class Chore(Job, name="cli.chore"):
    note: str = ""

    def handle(self):
        pass


def run(queue, operation, connection=None):
    return queue.connections.served(connection)[0].backend.run(operation)


def exchange(queue, outcomes=(), name="default", count=0, lease=60, connection=None):
    request = Exchange(
        ack_ids=[],
        ack_tokens=[],
        outcomes=list(outcomes),
        queues=[name],
        max_jobs=count,
        lease=lease,
        max_recovered=count,
        max_limited=count,
    )
    return run(queue, operations.exchange(request), connection).jobs


def reserve(queue, count=1, **where):
    return exchange(queue, count=count, **where)


def ack(queue, jobs):
    exchange(queue, [Outcome(job.id, job.token, "ack") for job in jobs])


def fail_one(queue, message="it broke", name="default", connection=None, job="Gone", traceback=""):
    """A failed job, of a class that no process has. Gives its id."""
    queue.push(job, {"card": 4242}, queue=name, connection=connection)
    [held] = reserve(queue, name=name, connection=connection)
    outcome = Outcome(
        held.id, held.token, "fail", error_type="ValueError", message=message, traceback=traceback
    )
    exchange(queue, [outcome], connection=connection)
    return held.id

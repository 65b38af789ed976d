"""One reservation, from its arrival in this process until the store has heard its outcome."""

import asyncio
import math
import time
from collections import deque
from typing import Any, Literal

from msgspec import Struct

from pgsquehub.client.connections import Connection
from pgsquehub.contract.activity import RunTime
from pgsquehub.contract.backend import JobTransactions
from pgsquehub.contract.consuming import Outcome, Reservation
from pgsquehub.contract.job_info import Progress
from pgsquehub.jobs.backoff import BackoffPolicy
from pgsquehub.jobs.context import JobContext
from pgsquehub.worker.checkpoints import Checkpoints

# An attempt has one owner at a time, and only that changes its state:
#
#   waiting       the backlog, and then whoever takes it out
#   confirming    the runner; it has a slot, and the store has yet to agree that it starts
#   running       the runner
#   timed out     the runner; its handler has not returned yet
#   interrupted   the runner; the worker is stopping, and has given up waiting for it
#   ended         its source's `ended`, and then whoever takes it out to tell the store
State = Literal["waiting", "confirming", "running", "timed out", "interrupted", "ended"]

# "succeeded" is an acknowledgement with nothing more to say. "committed" is one that the store already
# has, since it was part of the handler's own transaction.
Ending = Outcome | Literal["succeeded", "committed"]


class Source:
    """A store that the worker takes jobs from, and the attempts that it holds there."""

    def __init__(
        self, connection: Connection, transactions: JobTransactions | None, checkpoints: Checkpoints
    ) -> None:
        self.connection = connection
        self.transactions = transactions
        self.checkpoints = checkpoints
        self.held: dict[int, Attempt] = {}  # all whose leases must be renewed, by token and oldest first
        self.confirming: list[Attempt] = []
        self.ended: list[Attempt] = []
        self.run_times: deque[RunTime] = deque()  # not yet announced


class Attempt(Struct, eq=False, gc=False):
    """Its times are on the monotonic clock, except for `lease_until`.

    The garbage collector does not track it, so `task` and its place in `held` must be cleared by hand.
    """

    reservation: Reservation
    source: Source
    context: JobContext
    demanded_at: float  # when the call that reserved it was sent
    reserved_at: float  # infinity once the store has been told how long after this it started
    renewed_at: float  # infinity once the lease is known to be lost
    lease_until: float  # on the store's clock
    start_by: float  # if it has not started by then, it is handed back
    is_ahead: bool  # it was reserved without a free slot, or has had to wait since
    state: State = "waiting"
    ending: Ending | None = None  # set by its handler, on any thread
    # The monitor thread tells a handler to stop when its job is cancelled or its reservation is lost. For
    # one that is acknowledging in its own transaction it is too late, and the job would merely look lost.
    cancellation: Literal["possible", "requested", "too late"] = "possible"
    cancelled_at: float = math.inf
    reported_progress: Progress | None = None

    # Set by `Policy.prepare`:
    job: Any = None
    backoff: BackoffPolicy = ()
    timeout: float | None = None
    needs_confirming: bool = False  # before it starts, if it is ahead
    is_gathered: bool = False  # its parent waits for its result
    expires_at: float | None = None  # its handler must not be called from then on

    # Set when it starts:
    began: float = 0.0
    ran: float = 0.0  # seconds, once it has finished
    task: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle | None = None
    may_have_children: bool = False  # a gather of its own may not have ended

    def __repr__(self) -> str:
        return f"{self.reservation.job} {self.reservation.id}"

    @property
    def is_lost(self) -> bool:
        return self.renewed_at == math.inf

    def has_expired(self) -> bool:
        return self.expires_at is not None and time.monotonic() >= self.expires_at

    def mark_lost(self) -> None:
        """Keeps it from being renewed or started."""
        self.renewed_at, self.start_by = math.inf, -math.inf

    def overran(self, now: float) -> bool:
        return self.timeout is not None and self.began > 0 and now - self.began > self.timeout

    def take_wait(self) -> float | None:
        """The seconds from its reservation to its start, for the one caller that is to tell the store."""
        reserved_at, self.reserved_at = self.reserved_at, math.inf
        return None if reserved_at == math.inf else max(self.began - reserved_at, 0.0)

    def handed_back(self, delay: float = 0.0) -> Outcome:
        """A release that spends no try."""
        return Outcome(self.reservation.id, self.reservation.token, "release", delay, refund=1)

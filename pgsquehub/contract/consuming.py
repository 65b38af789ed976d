"""What passes between a worker and a store.

A job can be reserved ahead of a free slot. The store marks such a reservation, and clears the mark when
the worker confirms that the job is about to start. A worker must confirm before it starts a job's last
try, and before it starts any job that has been `lost`. So if one of those is found expired with its mark
still on, it has not run, and the crash costs it nothing.

To recover a job is to take it from a worker whose lease has expired. A worker that was frozen or cut off
must not recover its own jobs, which are still running. It cannot rule that out by itself, since its call may
reach the store long after it was made. So each call that may recover jobs has a `recover_until`: a time on
the store's clock, before any of the caller's leases ends. A call that arrives later recovers nothing,
though an exchange may still end a job that has been cancelled.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Raw, Struct

from pgsquehub.contract.job_info import Progress
from pgsquehub.contract.steps import Step

Action = Literal["ack", "release", "fail", "skip", "suspend"]


class Extras(Struct, gc=False):
    """What only some reservations have. A plain job's reservation has no `Extras` at all."""

    options: Raw = Raw()
    composition_id: str | None = None
    limited: bool = False
    # How many of its tries have ended with an expired lease. From the first on, a worker's reservations of
    # it are always marked, and one that expires with its mark counts neither here nor in `attempts`.
    lost: int = 0
    # The number of the first lost try, if that was still marked. If it was the job's last, it never ran.
    unconfirmed_try: int | None = None
    unknown_for: float | None = None  # seconds since a worker first released it as `unknown`
    expires_in: float | None = None  # seconds left in which it may start; after that, it is to be released
    step_count: int = 0
    steps: list[Step] = []  # the first ones by position, up to about 50 and 16 kB; `list_steps` has the rest


class Reservation(Struct, array_like=True, gc=False):
    """A job that is held under a token. A backend may give a subclass, to find the job again quickly."""

    id: int
    token: int
    attempts: int  # this one included
    job: str
    queue: str
    extras: Extras | None = None
    payload: bytes = b""


class Outcome(Struct, omit_defaults=True, gc=False):
    """How a reservation ended. With a stale token it changes nothing.

    `skip` settles the job as cancelled. So does `release` once its composition is cancelled, and so do
    `release` and `fail` once it has been interrupted, and `release` while a job with its debounce key waits.

    `suspend` is a release that gives back its try. The job is then due once one of the steps `waits_for` has
    ended or reached its time, which may be so already. It keeps its keys, and holds no slot of its limit.
    """

    id: int
    token: int
    action: Action
    delay: float = 0.0  # release: due this many seconds from now; at 0 it keeps its place in line
    refund: int = 0  # release, fail: this many of its counted attempts never ran, so take them off
    unknown: bool = False  # release: start or keep the `unknown_for` clock, which other releases clear
    error_type: str | None = None  # fail; with release, this try failed, and joins the job's errors
    message: str | None = None  # of that error; with ack, why `result` could not be encoded
    traceback: str | None = None  # fail
    result: str | None = None  # ack: JSON text; a gather keeps it, or `message`, even with no `keep_result`
    keep_result: float | None = None  # ack: keep `result` or `message` for this many seconds
    keep_payload: bool = False  # the class asks for it, whatever was stored with the job
    progress: Progress | None = None  # the last that the handler reported
    waited: float | None = None  # seconds from its reservation to its start, if that was a noticeable time
    waits_for: list[int] | None = None  # suspend: the positions of steps


class Demand(Struct, kw_only=True, gc=False):
    """The jobs that a worker has room for.

    Within a queue and a priority, the tenants that have due jobs take turns of one job each, and jobs with no
    tenant count as one tenant. The store keeps the turn, so it holds across calls and consumers. Within
    a tenant, jobs go by due time and id. Tenants that share a limit's key take turns at that too.
    """

    queues: Sequence[str]  # each gives all that it has before the next is asked; a paused one gives nothing
    jobs: int
    lease: float
    limited: int  # how many of `jobs` may be under a limit; one with an expired lease need not count
    # How many of `jobs` have no free slot yet. If any, all are marked. The store leaves such jobs out,
    # from the last, to keep the reply's payloads within about `max_bytes`. It need not count limited ones.
    ahead: int = 0
    max_bytes: int = 6_000_000
    recover_until: float | None = None  # seconds since the epoch, or None for no limit
    # Whether a job may have become available in the middle of a line, as after a wake-up. Without this
    # hint, a session may take up to a second to notice one.
    woken: bool = True
    # Stored with each reservation, for `expire_worker` and `undo_exchange`. A consumer that gives no
    # worker is taken to start its jobs at once, so nothing is marked for it.
    worker: str | None = None
    number: int = 0


class Exchange(Struct, kw_only=True, gc=False):
    """One atomic round trip: settle what has finished, confirm what is about to start, and reserve."""

    acks: Sequence[Reservation] = ()  # those that succeeded and keep no result
    outcomes: Sequence[Outcome] = ()
    starting: Sequence[Reservation] = ()  # to confirm
    demand: Demand | None = None


class Exchanged(Struct, gc=False):
    jobs: list[Reservation] = []  # in the order in which they should start
    # In every reply to a demand: the store's time as it began to reserve, plus the lease. In seconds since
    # the epoch. None of `jobs` expires sooner.
    lease_until: float = 0.0
    stale: list[int] = []  # ids whose acknowledgement or outcome was refused
    # Ids among `starting` that must not start, and are to be released: the token is stale, the
    # job or its composition is cancelled, or someone else has the job locked.
    unconfirmed: list[int] = []
    # With fewer jobs than were demanded: seconds until more may be available with no wake-up, because a
    # job falls due, a lease expires, a limit opens, or the store stopped short.
    wake_in: float | None = None
    has_limited: bool = False  # a limit may let a job start, whether or not this reply has room for it
    is_complete: bool = True  # False if the store may have passed over an available job
    restarts: int | None = None  # how often `restart` has been called; in every complete reply to a demand
    # Seconds that the store spent on finding nothing. 0 if it sends no wake-ups, and so must be polled.
    idle_cost: float = 0.0


class Renewed(Struct):
    lost: list[int]  # ids whose token is stale
    cancelled: list[int]  # ids, still held and renewed, whose composition has been cancelled
    interrupted: list[int] = []  # ids, likewise, that have themselves been cancelled
    lease_until: float | None = None  # as in `Exchanged`; None if `renew` was called without a lease

"""What a handler can know about the job that it is running."""

from collections.abc import Mapping
from contextvars import ContextVar

from msgspec import Struct

from pgsquehub.contract.reports import CompositionStatus


class JobContext(Struct, gc=False):
    id: int
    job: str
    queue: str
    connection: str
    attempt: int  # from 1
    tries: int
    composition_id: str | None = None  # the one it is a member of, or that it follows
    composition_status: CompositionStatus | None = None  # for a follow-up job, the final status
    metadata: Mapping[str, str] | None = None  # what `Hooks.stamps` added at dispatch
    # Turns true within about a second of the composition being cancelled. Stopping is up to the handler.
    cancel_requested: bool = False


current_job: ContextVar[JobContext | None] = ContextVar("pgsquehub_job", default=None)

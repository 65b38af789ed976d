"""Dispatching jobs, reserving and settling them, and their leases."""

from pgsquehub.contract.activity import RunningJob
from pgsquehub.contract.consuming import Exchange, Exchanged, Renewed
from pgsquehub.contract.operations.operation import Operation, decoder_for
from pgsquehub.contract.producing import NewJob
from pgsquehub.contract.reports import StoredResult

RECORD_SEPARATOR = b"\x1e"  # cannot occur in JSON text

_decode_ids = decoder_for(list[int])
_decode_exchanged = decoder_for(Exchanged)


def _decode_exchange(reply: bytes) -> Exchanged:
    # Payloads trail the JSON, each after a separator, so that a damaged one fails only its own job.
    head, *payloads = reply.split(RECORD_SEPARATOR)
    exchanged: Exchanged = _decode_exchanged(head)
    for reservation, payload in zip(exchanged.jobs, payloads, strict=True):
        reservation.payload = payload
    return exchanged


def dispatch(jobs: list[NewJob]) -> Operation[list[int]]:
    """Store all or none. A job whose unique key is taken gets the id of the job that holds it.

    A holder that is past its expiry, and has no live lease, ends as expired and gives up the key.
    Of several jobs with one debounce key, the last takes the place of the others.
    """
    return Operation("dispatch", (jobs,), _decode_ids)


def exchange(request: Exchange) -> Operation[Exchanged]:
    """A worker's round trip: see `Exchange`."""
    return Operation("exchange", (request,), _decode_exchange)


def report_running(jobs: list[RunningJob]) -> Operation[int]:
    """Store when jobs started, and their progress. It waits for no lock. Gives how many it stored."""
    return Operation("report_running", (jobs,), decoder_for(int))


def renew(ids: list[int], tokens: list[int], lease: float | None) -> Operation[Renewed]:
    """Extend these jobs' leases, and say which are lost or cancelled. With no `lease` it only says that."""
    return Operation("renew", (ids, tokens, lease), decoder_for(Renewed))


def undo_exchange(worker: str, number: int, queues: list[str]) -> Operation[int]:
    """Release, with their tries, the jobs that one demand reserved. For a reply that was lost or not read.

    It may miss some, which then wait for their leases to expire. Gives how many it found.
    """
    return Operation("undo_exchange", (worker, number, queues), decoder_for(int))


def expire_worker(worker: str, queues: list[str]) -> Operation[int]:
    """End the leases of a worker that is known to be dead, and wake the others. It may miss some too."""
    return Operation("expire_worker", (worker, queues), decoder_for(int))


def collect_expired(limit: int, recover_until: float | None = None) -> Operation[int]:
    """Recover up to `limit` jobs of any queue whose expired leases hold others up. Gives how many.

    One under a limit gives up its slot and goes back in line, as `lost`. A cancelled member is removed.
    After `recover_until`, it does nothing.
    """
    return Operation("collect_expired", (limit, recover_until), decoder_for(int))


def expire_jobs(limit: int, recover_until: float | None = None) -> Operation[int]:
    """End up to `limit` jobs, of any queue, that are past their expiry and have no live lease.

    Gives how many. Reserving may end such jobs too. They count as cancelled in compositions and counts.
    A kept result says "cancelled", with the message "expired". After `recover_until`, it does nothing.
    """
    return Operation("expire_jobs", (limit, recover_until), decoder_for(int))


def result(job_id: int) -> Operation[StoredResult]:
    return Operation("result", (job_id,), decoder_for(StoredResult))


def hasten(queues: list[str] | None, timeouts: bool = False) -> Operation[int]:
    """Make delayed jobs due now, for tests. Gives how many; call again until that is 0.

    The sleeps that suspended jobs wait for reach their time too, and with `timeouts` so do their waits for
    signals, if they have one.
    """
    return Operation("hasten", (queues, timeouts), decoder_for(int))

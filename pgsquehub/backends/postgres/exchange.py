"""Builds the call of the SQL function `_exchange`, and reads its reply."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import msgspec
from psycopg.pq.abc import PGresult

from pgsquehub.backends.postgres.statements import Call, array_literal
from pgsquehub.contract.consuming import Exchange, Exchanged, Reservation

_STATEMENT = """select head, payload from pgsquehub._exchange(
    ack_ids => {}::bigint[], ack_places => {}::tid[], ack_tokens => {}::bigint[],
    ack_compositions => {}::text[], outcomes => {}::json,
    starting_ids => {}::bigint[], starting_tokens => {}::bigint[],
    queues => {}::text[], cursors => {}::pgsquehub._cursor[], max_jobs => {}::int, lease => {}::float8,
    max_limited => {}::int, jobs_ahead => {}::int, max_bytes => {}::bigint, recover_until => {}::float8,
    holder => {}::text, number => {}::int)"""
_NO_DEMAND = (None, None, b"0", *[None] * 7)


class PlacedReservation(Reservation, gc=False):
    """A reservation with its row's `ctid`. Acknowledging the row at that place saves an index lookup."""

    place: str = "(0,0)"


class Reply(Exchanged, gc=False):
    """A reply with what only the session reads."""

    # A sweep gives every queue's cursor. Any other call gives those that have moved.
    cursors: list[str] = []  # noqa: RUF012 (msgspec copies it)
    sweep_cost: float = 0.0  # seconds


_decode_reply = msgspec.json.Decoder(Reply, strict=False).decode
_decode_reservations = msgspec.json.Decoder(list[PlacedReservation]).decode


def call_of(request: Exchange, cursors: Sequence[str] | None = None) -> Call:
    """The statement and parameters for an exchange. Without cursors, it sweeps the queues from the front."""
    acks = cast(Sequence[PlacedReservation], request.acks)
    compositions = {ack.extras.composition_id for ack in acks if ack.extras} - {None}
    settlement = (
        _array_or_null([ack.id for ack in acks]),
        _array_or_null([ack.place for ack in acks]),
        _array_or_null(sorted([ack.token for ack in acks])),
        _array_or_null(list(compositions)),
        msgspec.json.encode(request.outcomes) if request.outcomes else None,
        _array_or_null([each.id for each in request.starting]),
        _array_or_null([each.token for each in request.starting]),
    )
    if (demand := request.demand) is None:
        return _STATEMENT, (*settlement, *_NO_DEMAND)
    return _STATEMENT, (
        *settlement,
        array_literal(demand.queues) if cursors is None else None,
        None if cursors is None else array_literal(cursors),
        b"%d" % demand.jobs,
        b"%f" % demand.lease,
        b"%d" % demand.limited,
        b"%d" % demand.ahead,
        b"%d" % demand.max_bytes if demand.ahead else None,
        None if demand.recover_until is None else b"%f" % demand.recover_until,
        demand.worker.encode() if demand.worker else None,
        b"%d" % demand.number,
    )


def reply_of(result: PGresult) -> Reply:
    """The first row sums up the call. Each other row has a reserved job's fields, and then its payload."""
    value: Callable[[int, int], Any] = result.get_value
    reply = _decode_reply(value(0, 0))
    if result.ntuples > 1:
        jobs = _decode_reservations(b"[%b]" % b",".join([value(row, 0) for row in range(1, result.ntuples)]))
        for row, reservation in enumerate(jobs, 1):
            reservation.payload = value(row, 1)
        reply.jobs = cast(list[Reservation], jobs)
    return reply


def _array_or_null(values: list[Any]) -> bytes | None:
    return array_literal(values) if values else None

"""Which Lua function serves each operation, and the bytes that call it."""

from collections.abc import Callable
from hashlib import sha1
from typing import Any, NamedTuple

import msgspec

from pgsquehub.backends.redis import arguments
from pgsquehub.backends.redis.scripts import Access, source
from pgsquehub.contract.settings import StoreSettings
from pgsquehub.errors import ConfigurationError, InvalidArgument

MAX_CALL_BYTES = 256 * 1024 * 1024


class Route(NamedTuple):
    function: str
    access: Access
    convert: Callable[..., arguments.Arguments] = lambda *given: given


ROUTES = {
    "handshake": Route("control.handshake", Access.READS),
    "inspect": Route("control.inspect", Access.READS),
    "upgrade_layout": Route("layout.upgrade", Access.UPDATES),
    "ready_jobs": Route("doctor.ready_jobs", Access.READS),
    "pause": Route("control.pause", Access.UPDATES),
    "resume": Route("control.resume", Access.UPDATES),
    "restart": Route("control.restart", Access.UPDATES),
    "tidy": Route("control.tidy", Access.UPDATES),
    "dispatch": Route("dispatching.dispatch", Access.ADDS, arguments.dispatch),
    "cancel_jobs": Route("cancelling.cancel", Access.UPDATES, arguments.job_ids),
    "result": Route("kept_results.describe", Access.READS, arguments.job_id),
    "exchange": Route("exchange.run", Access.UPDATES, arguments.exchange),
    "renew": Route("leases.renew", Access.UPDATES, arguments.renew),
    "report_running": Route("leases.report", Access.UPDATES, arguments.report_running),
    "undo_exchange": Route("leases.undo_exchange", Access.UPDATES),
    "expire_worker": Route("leases.expire_worker", Access.UPDATES),
    "collect_expired": Route("leases.collect_expired", Access.UPDATES),
    "expire_jobs": Route("expiry.expire_jobs", Access.UPDATES),
    "hasten": Route("overdue.hasten", Access.UPDATES),
    "take_steps": Route("checkpoints.take", Access.UPDATES, arguments.take_steps),
    "gather": Route("checkpoints.gather", Access.ADDS, arguments.gather),
    "list_steps": Route("steps.list", Access.READS, arguments.job_id),
    "signal": Route("signals.send", Access.ADDS, arguments.signal),
    "list_results": Route("results.of_members", Access.READS),
    "list_children": Route("results.of_children", Access.READS),
    "status": Route("status.of_queues", Access.READS, lambda exact: ()),  # Redis always counts exactly.
    "find_job": Route("job_info.find", Access.READS, arguments.job_id),
    "search_jobs": Route("searching.search", Access.READS, arguments.search),
    "match_jobs": Route("searching.match", Access.READS, arguments.search),
    "history_settings": Route("history.settings", Access.UPDATES),
    "trim_history": Route("trimming.trim", Access.UPDATES),
    "job_counts": Route("counts.list", Access.READS),
    "announce_worker": Route("workers.announce", Access.UPDATES, arguments.announce_worker),
    "list_workers": Route("workers.list", Access.READS),
    "failure_groups": Route("failed_index.groups", Access.READS),
    "retry_jobs": Route("failed.retry_many", Access.UPDATES, arguments.job_ids),
    "forget_jobs": Route("failed.forget_many", Access.UPDATES, arguments.job_ids),
    "list_failed": Route("failed.list", Access.READS),
    "get_failed": Route("failed.get", Access.READS, arguments.job_id),
    "retry_failed": Route("failed.retry", Access.UPDATES, arguments.job_id),
    "retry_oldest_failed": Route("failed.retry_oldest", Access.UPDATES),
    "forget_failed": Route("failed.forget", Access.UPDATES, arguments.job_id),
    "forget_oldest_failed": Route("failed.forget_oldest", Access.UPDATES),
    "compose": Route("compositions.create", Access.ADDS, arguments.compose),
    "composition_status": Route("compositions.status", Access.READS),
    "composition_items": Route("compositions.items", Access.READS),
    "list_members": Route("compositions.members", Access.READS),
    "list_compositions": Route("compositions.list", Access.UPDATES),
    "cancel_composition": Route("compositions.cancel", Access.UPDATES),
    "prune_compositions": Route("compositions.prune", Access.UPDATES),
    "declare_schedules": Route("schedules.declare", Access.UPDATES, arguments.declare_schedules),
    "list_declared_schedules": Route("schedules.list", Access.READS),
    "fire_schedule": Route("schedules.fire", Access.ADDS, arguments.fire_schedule),
    "save_schedule": Route("schedules_changes.save", Access.ADDS, arguments.save_schedule),
    "change_schedule": Route("schedules_changes.change", Access.ADDS),
    "set_schedule_paused": Route("schedules_changes.set_paused", Access.UPDATES),
    "run_schedule": Route("schedules_changes.run", Access.ADDS, arguments.run_schedule),
    "delete_schedule": Route("schedules_changes.delete", Access.UPDATES),
    "list_stored_schedules": Route("schedules_stored.list", Access.READS),
    "take_due_schedules": Route("schedules_stored.take_due", Access.UPDATES),
    "fire_stored_schedules": Route("schedules_stored.fire", Access.ADDS),
}

_encode = msgspec.msgpack.Encoder().encode


def _bulk(*words: bytes) -> bytes:
    return b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)


def pack(*words: bytes) -> bytes:
    return b"*%d\r\n%b" % (len(words), _bulk(*words))


def encode_arguments(name: str, given: tuple[Any, ...]) -> bytes:
    """Encode the last argument of the Redis command, which has a MessagePack value for each of ours."""
    try:
        encoded = b"".join(map(_encode, ROUTES[name].convert(*given))) or _encode(None)
    except (UnicodeError, OverflowError):
        raise InvalidArgument(
            "An argument holds text that is not valid Unicode, or too large a number."
        ) from None
    if len(encoded) > MAX_CALL_BYTES:
        raise InvalidArgument(f"One call to Redis holds at most {MAX_CALL_BYTES >> 20} MiB of jobs.")
    return b"$%d\r\n%b\r\n" % (len(encoded), encoded)


class Commands:
    """The commands of one namespace. Each is packed once, up to its last argument."""

    def __init__(self, settings: StoreSettings, database: int) -> None:
        namespace = settings.namespace.strip()
        if not namespace or not namespace.isprintable() or {"{", "}"} & set(namespace):
            raise ConfigurationError("A Redis namespace must be printable, not empty, and without { or }.")
        self._prefix = f"{{{namespace}}}:".encode()
        self._database = b"%d" % database
        self._retention = repr(float(settings.retention_hours)).encode()
        self._headers: dict[str, bytes] = {}

    def by_hash(self, name: str) -> bytes:
        if name not in self._headers:
            digest = sha1(source(ROUTES[name].access), usedforsecurity=False).hexdigest()
            self._headers[name] = self._header(name, b"EVALSHA", digest.encode())
        return self._headers[name]

    def with_source(self, name: str) -> bytes:
        return self._header(name, b"EVAL", source(ROUTES[name].access))

    def subscribe(self, queues: list[str]) -> bytes:
        topics = ["restart", *(f"queue:{queue}" for queue in queues)]
        return pack(b"SSUBSCRIBE", *(b"%b%b:%b" % (self._prefix, self._database, t.encode()) for t in topics))

    def _header(self, name: str, command: bytes, script: bytes) -> bytes:
        # The one declared key never exists. So while a cluster moves the slot, it answers ASK, and
        # no script runs on a node that has only some of the namespace.
        function = ROUTES[name].function.encode().split(b".")
        words = command, script, b"1", self._prefix, *function, self._database, self._retention
        return b"*%d\r\n%b" % (len(words) + 1, _bulk(*words))

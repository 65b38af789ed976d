"""Gives the SQL statement and the parameters for each operation. A statement's first value is the reply."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from pgsquehub.contract.job_info import MAX_KEPT_MESSAGE, JobFilter
from pgsquehub.contract.operations import RECORD_SEPARATOR, Operation
from pgsquehub.contract.producing import NewComposition, NewJob, NewSchedule

Parameters = Sequence[bytes | None]
Call = tuple[str, Parameters]  # SQL with a {} for each parameter, and the parameters as UTF-8 text

_json = msgspec.json.Encoder().encode


def _rows(query: str) -> str:
    return f"select coalesce(json_agg(found), '[]') from ({query}) found"


def _row(query: str) -> str:
    return f"select (select to_json(found) from ({query}) found)"


def _value(expression: str) -> str:
    return f"select to_json({expression})"


def _recovering(count: str) -> str:
    """Adds the parameter `recover_until` to a call that gives a count."""
    return f"select coalesce((select {count} where pgsquehub._may_recover({{}}::float8)), 0)"


_FAILED = """select id, job, queue, payload::text, attempts, error_type, message, traceback, failed_at,
    composition_id from pgsquehub.queue_failed_jobs"""
_OLDEST_FAILED = "pgsquehub._oldest_failed(to_timestamp({}::float8), {}::int)"
_NEW_JOB = "json_populate_record(null::pgsquehub._new_job, {}::json)"
_FILTER = "json_populate_record(null::pgsquehub._filter, {}::json)"

_STATEMENTS = {
    "inspect": _row("""
        select date_part('epoch', clock_timestamp()) as now, current_setting('fsync')::bool as durable,
            (select count from pgsquehub.queue_restarts) as restarts,
            (select version_num from pgsquehub.alembic_version) as revision,
            pgsquehub._oldest_client() as oldest_client"""),
    "renew": _value("pgsquehub._renew({}::bigint[], {}::bigint[], {}::float8)"),
    "undo_exchange": "select pgsquehub._undo_exchange({}::text, {}::int, {}::text[])",
    "expire_worker": "select pgsquehub._expire_worker({}::text, {}::text[])",
    "collect_expired": _recovering("pgsquehub._collect_expired({}::int)"),
    "expire_jobs": _recovering("pgsquehub.expire_jobs({}::int)"),
    "result": _row("select state, result::text, message from pgsquehub.job_result({}::bigint)"),
    "hasten": "select pgsquehub._hasten({}::text[], {}::bool)",
    "find_job": "select pgsquehub._find_job({}::bigint)",
    "list_steps": "select pgsquehub._list_steps({}::bigint, {}::int, {}::int, 4000000, 1)",
    "signal": _value("pgsquehub._signal({}::bigint, {}::text, {}::text)"),
    "list_results": "select pgsquehub._list_results({}::text, {}::int, {}::int)",
    "list_children": "select pgsquehub._list_children({}::text, {}::int, {}::int)",
    "search_jobs": f"select pgsquehub._search_jobs({_FILTER}, {{}}::bigint, {{}}::int)",
    "match_jobs": f"select pgsquehub._match_jobs({_FILTER}, {{}}::bigint, {{}}::bigint, {{}}::int)",
    "cancel_jobs": "select pgsquehub._cancel_jobs({}::bigint[], {}::bool)",
    "retry_jobs": "select cardinality(pgsquehub._retry({}::bigint[]))",
    "forget_jobs": "select pgsquehub._forget({}::bigint[])",
    "failure_groups": _rows(f"""
        select *, (
            select left(f.message, {MAX_KEPT_MESSAGE}) from pgsquehub.queue_failed_jobs f
            where f.queue = g.queue and f.failed_at = g.last_failed_at
                and f.job = g.job and f.error_type = g.error_type
            order by f.id desc limit 1
        ) as message
        from (
            select queue, job, error_type, count(*),
                min(failed_at) as first_failed_at, max(failed_at) as last_failed_at
            from pgsquehub.queue_failed_jobs group by queue, job, error_type
        ) g"""),
    "history_settings": _value("pgsquehub.history_settings({}::float8, {}::bigint)"),
    "trim_history": "select pgsquehub.trim_history({}::int)",
    "list_workers": _rows("table pgsquehub.workers"),
    "list_members": _rows("select * from pgsquehub._list_members({}::text, {}::int, {}::int, {}::bool)"),
    "status": _rows("""
        select queue, ready, delayed, reserved, failed, paused, suspended, estimated,
            date_part('epoch', oldest_ready_age) as oldest_ready_age
        from pgsquehub.status({}::bool)"""),
    "pause": _value("pgsquehub.pause({}::text)"),
    "resume": _value("pgsquehub.resume({}::text)"),
    "restart": "select pgsquehub.restart()",
    "tidy": "select pgsquehub._tidy({}::int)",
    "get_failed": _row(f"{_FAILED} where id = {{}}::bigint"),
    "retry_failed": "select pgsquehub.retry_failed({}::bigint)",
    "retry_oldest_failed": f"select cardinality(pgsquehub._retry({_OLDEST_FAILED}))",
    "forget_failed": _value("pgsquehub.forget_failed({}::bigint)"),
    "forget_oldest_failed": f"select pgsquehub._forget({_OLDEST_FAILED})",
    "composition_status": _row("select * from pgsquehub.composition_status({}::text)"),
    "composition_items": _rows("""
        select position, case when position > 0 then coalesce(parent, 0) end as parent, kind, job, state
        from pgsquehub.queue_composition_items
        where composition_id = {}::text order by position limit {}::int"""),
    "list_compositions": """
        select pgsquehub._list_compositions({}::text[], {}::text, {}::text, {}::bigint, {}::text, {}::int)""",
    "cancel_composition": _value("pgsquehub.cancel_composition({}::text)"),
    "prune_compositions": "select pgsquehub._prune_compositions(to_timestamp({}::float8), {}::int)",
    "list_declared_schedules": _rows("table pgsquehub._declared_schedules"),
    "save_schedule": _value(f"pgsquehub._save_schedule({{}}::text, {{}}::text, {{}}::text, {_NEW_JOB})"),
    "change_schedule": _value("pgsquehub._change_schedule({}::text, {}::text, {}::text, {}::text)"),
    "set_schedule_paused": _value("pgsquehub._set_schedule_paused({}::text, {}::bool, {}::bool)"),
    "run_schedule": f"select pgsquehub._run_schedule({{}}::text, {{}}::text, {_NEW_JOB}, {{}}::bigint)",
    "delete_schedule": _value("pgsquehub._delete_schedule({}::text)"),
    "list_stored_schedules": _rows("""
        select * from pgsquehub._stored_schedules where starts_with(name, {}::text) and name > {}::text
        order by name limit {}::int offset {}::int"""),
    "take_due_schedules": "select pgsquehub._take_due_schedules({}::int, {}::float8)",
    "identify": _value("concat(date_part('epoch', pg_postmaster_start_time()), ' ', current_database())"),
    "count_held": """
        select set_config('pgsquehub.held', (pgsquehub._setting('held', 0) + {}::int)::text, true)""",
}

_STORE_ALIKE = (
    "select pgsquehub._store_alike({}::text, {}::text, {}::text, {}::smallint, {}::float8, {}::json)"
)
_NEW_JOBS = "array(select j from json_populate_recordset(null::pgsquehub._new_job, {}::json) j)"
_STORE = _value(f"pgsquehub._store({_NEW_JOBS})")
_STORE_ALONE = _value(f"pgsquehub._store({_NEW_JOBS}, hold_twins => false)")
# After an acknowledgement, only the commit is still to come. If a handler blocks the loop before the reply is
# read, no heartbeat can use the connection. So from here on the server waits much longer than a lease.
_AWAIT_COMMIT = "set_config('idle_in_transaction_session_timeout', '10min', true)"
_ACKNOWLEDGE = f"""select to_json(pgsquehub._settle(
    array[json_populate_record(null::pgsquehub._outcome, {{}}::json)]
) <> array[]::bigint[]), {_AWAIT_COMMIT}"""
_NEW_STEP = "json_populate_record(null::pgsquehub._new_step, {}::json)"
_NEW_ITEMS = "array(select i from json_populate_recordset(null::pgsquehub._new_item, {}::json) i)"
_TAKE_STEP_WITHIN = f"select pgsquehub._take_step_within({_NEW_STEP}, {{}}::float8), {_AWAIT_COMMIT}"
_TAKE_STEPS = """select pgsquehub._take_steps(
    array(select s from json_populate_recordset(null::pgsquehub._new_step, {}::json) s), {}::float8)"""
_GATHER = f"select pgsquehub._gather({_NEW_STEP}, {_NEW_ITEMS}, {{}}::float8)"
_COMPOSE = _value(f"pgsquehub._compose({_NEW_ITEMS}, {_NEW_JOB}, {_NEW_JOB}, {_NEW_JOB})")
_JOB_COUNTS = _rows("""
    select pgsquehub._period_start(minute, {}::int) as at, queue, job,
        sum(succeeded) as succeeded, sum(failed) as failed, sum(cancelled) as cancelled,
        sum(wait_seconds) as wait_seconds, sum(runs) as runs, sum(run_seconds) as run_seconds
    from pgsquehub.job_counts
    where minute >= pgsquehub._period_start(to_timestamp({}::float8), 60) and queue = {}::text is not false
    group by 1, 2, 3 order by 1, 2, 3""")
_EXTRAS = ("tags", "keep_payload", "tenant", "debounce", "expires_in", "expires_at")
_NEWEST_FIRST = "order by failed_at desc, id desc"


def _text(value: object) -> bytes | None:
    if isinstance(value, list):
        return array_literal(value)
    if isinstance(value, NewJob):
        return _job(value)
    if isinstance(value, JobFilter):
        return _json(
            msgspec.structs.replace(value, error=_in_any_case(value.error), text=_in_any_case(value.text))
        )
    return None if value is None else str(value).encode()


def _in_any_case(text: str | None) -> str | None:
    """A regular expression that matches the text in any case. The database may fold only ASCII letters."""
    if text is None:
        return None
    cases = [{each for each in (char, char.lower(), char.upper()) if len(each) == 1} for char in text]
    return "".join("[" + "".join(rf"\U{ord(each):08x}" for each in chars) + "]" for chars in cases)


def array_literal(values: Sequence[Any]) -> bytes:
    """A PostgreSQL array of numbers or printable text, which are spelled there as they are in JSON."""
    return b"{%b}" % _json(values)[1:-1]


def _job_row(job: NewJob) -> dict[str, Any]:
    # The JSON inside travels as strings, which keeps PostgreSQL from interpreting its escapes.
    row = {name: value for name, value in msgspec.structs.asdict(job).items() if value is not None}
    row["payload"] = job.payload.decode()
    extras = {name: value for name in _EXTRAS if (value := row.pop(name, None))}
    if extras:  # in the form that `_with_extras` gives
        row["options"] = RECORD_SEPARATOR.join([job.options or b"", _json(extras)]).decode()
    elif job.options:
        row["options"] = job.options.decode()
    return row


def _job(job: NewJob | None) -> bytes | None:
    return _json(_job_row(job)) if job else None


def _dispatch(jobs: list[NewJob], is_alone: bool) -> Call:
    """Plain jobs that differ only in their payloads go to `_store_alike`, and all others to `_store`."""
    first = jobs[0]
    plain = (first.job, first.queue, first.priority, first.delay, first.options, None, None, None, None)
    payloads = [
        j.payload
        for j in jobs
        if (j.job, j.queue, j.priority, j.delay, j.options, j.at, j.keep_result, j.limit, j.unique) == plain
        and not (j.tags or j.keep_payload or j.tenant or j.debounce or j.expires_in or j.expires_at)
    ]
    if len(payloads) < len(jobs):
        return _STORE_ALONE if is_alone else _STORE, [_json([_job_row(job) for job in jobs])]
    return _STORE_ALIKE, (
        first.job.encode(),
        b"\n".join(payloads),
        first.queue.encode(),
        b"%d" % first.priority,
        b"%f" % first.delay,
        first.options,
    )


def _items(composition: NewComposition) -> bytes:
    return _json(
        [
            msgspec.structs.asdict(item) | {"job": item.job and _job_row(item.job)}
            for item in composition.items
        ]
    )


def _compose(composition: NewComposition) -> Call:
    follow_ups = (composition.on_success, composition.on_failure, composition.on_finish)
    return _COMPOSE, [_items(composition), *map(_job, follow_ups)]


def _schedule_row(schedule: NewSchedule) -> dict[str, Any]:
    return msgspec.structs.asdict(schedule) | {"new_job": schedule.new_job and _job_row(schedule.new_job)}


def _list_failed(queue: str | None, *page: int) -> Call:
    # The ids are paged first, since an offset would read each payload that it skips.
    condition, arguments = ("true", page) if queue is None else ("queue = {}::text", (queue, *page))
    ids = f"""select id from pgsquehub.queue_failed_jobs where {condition} {_NEWEST_FIRST}
        limit {{}}::int offset {{}}::int"""
    return _rows(f"{_FAILED} where id = any (array({ids})) {_NEWEST_FIRST}"), [*map(_text, arguments)]


_BUILDERS: dict[str, Callable[..., Call]] = {
    "acknowledge": lambda outcome: (_ACKNOWLEDGE, [_json(outcome)]),
    "announce_worker": lambda worker: (_value("pgsquehub._announce_worker({}::json)"), [_json(worker)]),
    "report_running": lambda jobs: ("select pgsquehub._report_running({}::json)", [_json(jobs)]),
    "job_counts": lambda since, period, queue: (_JOB_COUNTS, [*map(_text, (period, since, queue))]),
    "compose": _compose,
    "take_steps": lambda steps, lease: (_TAKE_STEPS, [_json(steps), _text(lease)]),
    "take_step_within": lambda step, lease: (_TAKE_STEP_WITHIN, [_json(step), _text(lease)]),
    "gather": lambda step, children, lease: (_GATHER, [_json(step), _items(children), _text(lease)]),
    "list_failed": _list_failed,
    "declare_schedules": lambda application, schedules: (
        _value("pgsquehub._declare_schedules({}::text, {}::json)"),
        [_text(application), _json([_schedule_row(schedule) for schedule in schedules])],
    ),
    "fire_schedule": lambda application, schedule, tick: (
        "select pgsquehub._fire_schedule({}::text, {}::json, {}::float8)",
        [_text(application), _json(_schedule_row(schedule)), _text(tick)],
    ),
    "fire_stored_schedules": lambda ticks: (
        "select pgsquehub._fire_stored_schedules({}::json)",
        [_json(ticks)],
    ),
}


def is_worth_preparing(statement: str) -> bool:
    """Whether the statement only calls a function. A query's cached plan might suit only an empty table."""
    return statement.startswith(
        ("select pgsquehub.", "select to_json(pgsquehub.", "select head, payload from pgsquehub.")
    )


def call_for(operation: Operation[Any], *, is_alone: bool = False) -> Call:
    """The call for an operation. `is_alone` promises that it will be a transaction of its own."""
    if operation.name == "dispatch":
        return _dispatch(operation.arguments[0], is_alone)
    if builder := _BUILDERS.get(operation.name):
        return builder(*operation.arguments)
    return _STATEMENTS[operation.name], [_text(argument) for argument in operation.arguments]

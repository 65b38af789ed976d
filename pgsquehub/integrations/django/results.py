"""Reads a task's state through Django's own connection, so that a transaction sees what it enqueued."""

import re
import sys
from typing import Any

import msgspec
from django.db import connections
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist

from pgsquehub.errors import InvalidArgument
from pgsquehub.integrations.django.calls import Call, Run, declared, discover
from pgsquehub.integrations.django.queues import database_alias
from pgsquehub.jobs.arguments import job_id_of

# One statement, so that a job on its way from one table to another is seen in one of them.
_STATE = """
    select case when lease_until > clock_timestamp() then 'RUNNING' else 'READY' end,
        job, payload::text, attempts, null::timestamptz, null, null
    from pgsquehub.queue_jobs where id = %(id)s
    union all
    select 'FAILED', job, payload::text, attempts, failed_at, error_type, traceback
    from pgsquehub.queue_failed_jobs where id = %(id)s
    union all
    select 'SUCCESSFUL', null, result::text, null, null, null, null
    from pgsquehub.queue_results
    where job_id = %(id)s and result is not null and expires_at > clock_timestamp()"""


def result_of(result_id: str) -> "TaskResult[..., Any]":
    try:
        job_id = job_id_of(result_id)
    except InvalidArgument:
        raise TaskResultDoesNotExist(result_id) from None
    with connections[database_alias()].cursor() as cursor:
        cursor.execute(_STATE, {"id": job_id})
        row = cursor.fetchone()
    if row is None:
        raise TaskResultDoesNotExist(result_id)
    status, name, stored, attempts, failed_at, error_type, traceback = row
    try:
        if name is None:
            run = msgspec.json.decode(stored, type=Run)
        else:
            run = Run(name, msgspec.json.decode(stored, type=Call), attempts, finished_at=failed_at)
    except msgspec.DecodeError:  # the id of some other job
        raise TaskResultDoesNotExist(result_id) from None
    if run.task not in declared:
        discover()
    if run.task not in declared:
        raise TaskResultDoesNotExist(result_id)
    return run.describe(
        job_id, TaskResultStatus(status), *([_error(error_type, traceback)] if failed_at else [])
    )


class _StoredError(TaskError):
    @property
    def exception_class(self) -> type[BaseException]:
        """Django's would import whatever the stored path names."""
        if self.exception_class_path.rpartition(".")[0] not in sys.modules:
            raise ValueError(
                f"{self.exception_class_path!r} is not in a module that this process has loaded."
            )
        return super().exception_class


def _error(error_type: str, traceback: str) -> TaskError:
    # A failed job records the class's bare name. Its traceback has the module too, unless that is builtins.
    modules = re.findall(rf"^[ |]*([\w.<>]+\.)?{re.escape(error_type)}(?::|$)", traceback, re.MULTILINE)
    module = (modules and modules[-1]) or "builtins."
    return _StoredError(exception_class_path=f"{module}{error_type}", traceback=traceback)

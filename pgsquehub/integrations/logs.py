"""Log records as JSON, one a line, each with the job that it is about."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from pgsquehub.jobs.context import JobContext, current_job
from pgsquehub.worker.attempt import Attempt

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    """Must run on the thread that logs: behind a `QueueHandler`, set it on that handler."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "process": record.process,
        }
        if job := _job_of(record):
            line |= {"job_id": job.id, "job": job.job, "queue": job.queue}
            line |= {"connection": job.connection, "attempt": job.attempt}
            if job.composition_id:
                line["composition_id"] = job.composition_id
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        for name, value in vars(record).items():
            if name not in _STANDARD:
                line.setdefault(str(name), _plain(value))
        return json.dumps(line, default=str)


def _job_of(record: logging.LogRecord) -> JobContext | None:
    # The worker's own lines name their attempt. They may be written anywhere, even in another job's context.
    for argument in record.args if isinstance(record.args, tuple) else ():
        if type(argument) is Attempt:
            return argument.context
    return current_job.get()


def _plain(extra: object) -> object:
    try:
        json.dumps(extra, default=str, allow_nan=False)
    except (TypeError, ValueError):
        return repr(extra)
    return extra

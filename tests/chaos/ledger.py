"""What the handlers did, kept outside the queue: one append-only file for each worker process."""

import os
import time
from contextlib import contextmanager
from functools import cache

import msgspec


class Run(msgspec.Struct, array_like=True, gc=False):
    """Times are on the monotonic clock, which all processes of a machine share."""

    number: int
    job_id: int
    attempt: int
    composition_id: str | None
    follows: str | None  # the state that a follow-up job was told of
    worker: str
    started: float
    ended: float | None = None
    error: str | None = None

    @property
    def succeeded(self):
        return self.ended is not None and self.error is None


@cache
def _own_file():
    path = os.environ["CHAOS_LEDGER"]
    return os.path.basename(path), os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@contextmanager
def recording(number, context):
    """Writes the run as it starts and again as it ends, unbuffered, so that a kill hides nothing."""
    worker, file = _own_file()
    follows = context.composition_status and context.composition_status.state
    run = Run(number, context.id, context.attempt, context.composition_id, follows, worker, time.monotonic())
    os.write(file, msgspec.json.encode(run) + b"\n")
    try:
        yield
    except BaseException as error:
        run.error = type(error).__name__
        raise
    finally:
        run.ended = time.monotonic()
        os.write(file, msgspec.json.encode(run) + b"\n")


def read(folder):
    decoder = msgspec.json.Decoder(Run)
    latest = {}
    for path in folder.iterdir():
        whole_lines, _, _ = path.read_bytes().rpartition(b"\n")
        for run in decoder.decode_lines(whole_lines):
            latest[run.worker, run.number, run.started] = run
    return sorted(latest.values(), key=lambda run: run.started)

"""Jobs that leave a trace of their runs."""

from typing import Any

from pgsquehub import Job, JobContext

runs = []  # (job, context), emptied before each test


def labels():
    return [job.label for job, _ in runs]


def contexts():
    return [context for _, context in runs]


class Note(Job, name="contract.note"):
    label: Any = None

    def handle(self, context: JobContext):
        runs.append((self, context))


class AsyncNote(Note, name="contract.async-note"):
    async def handle(self, context: JobContext):
        super().handle(context)


class Broken(Note, name="contract.broken"):
    def handle(self, context: JobContext):
        super().handle(context)
        raise RuntimeError("it broke")


class Flaky(Note, name="contract.flaky"):
    def handle(self, context: JobContext):
        super().handle(context)
        if context.attempt == 1:
            raise RuntimeError("not yet")


class Echo(Note, name="contract.echo", keep_result=60):
    def handle(self, context: JobContext):
        super().handle(context)
        return self.label

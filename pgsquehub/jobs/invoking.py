"""Calls a handler with what it asks for, inside the application's wrappers."""

import copy
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from typing import Any, Protocol

from pgsquehub.contract.plans import adrive, drive
from pgsquehub.errors import InvalidJob, JobTimeout
from pgsquehub.jobs import return_values, round_trip
from pgsquehub.jobs.context import JobContext, enter_job
from pgsquehub.jobs.control import Fail
from pgsquehub.jobs.hooks import Hooks
from pgsquehub.jobs.loops import block_on, call_on_thread
from pgsquehub.jobs.providers import Providers
from pgsquehub.jobs.resources import AsyncResources, Resources
from pgsquehub.jobs.supplying import Supplier, builtin_arguments, run_synchronously
from pgsquehub.jobs.unawaited_calls import queue_calls, refuse_unawaited
from pgsquehub.jobs.worker_scope import WorkerScope

HandlerScope = AbstractContextManager[None] | None
AsyncHandlerScope = AbstractAsyncContextManager[None] | None


class Committer(Protocol):
    """Calls a handler in the transaction of an ORM's session, and commits that with the acknowledgement."""

    def call(self, session: object, handle: Callable[[], Any]) -> None: ...

    async def acall(self, session: object, handle: Callable[[], Awaitable[Any]]) -> None: ...


class Invoker:
    """Runs a handler to the end of its work. Callers give each job a `contextvars` context of its own.

    `given` is the connection or the steps that the handler asks for, or the `Committer` for its session.
    From the outside in, a handler runs inside the wrappers, its providers and `scope`.
    """

    def __init__(self, providers: Providers, hooks: Hooks, max_result_bytes: int) -> None:
        self.providers = providers
        self.hooks = hooks
        self.max_result_bytes = max_result_bytes
        self.worker_scope: WorkerScope | None = None

    def within(self, worker_scope: WorkerScope) -> "Invoker":
        """Return a copy for a worker. With no worker, each attempt opens all the providers that it needs."""
        invoker = copy.copy(self)
        invoker.worker_scope = worker_scope
        return invoker

    def call(self, job: Any, context: JobContext, given: Any = None, scope: HandlerScope = None) -> Any:
        enter_job(context)
        spec, has_hooks = job.__job__, self.hooks.wrappers or self.hooks.listeners
        # A bare handler is called directly, which saves a microsecond.
        if not (spec.parameters or has_hooks):
            value = job.handle()
            if value is None and not queue_calls.get():  # The usual case has nothing to check.
                return None
            return _unless_calls_are_left(_finish_sync(value, job), context)
        if not has_hooks:
            return self._call(job, context, given, scope)
        with Resources(self.worker_scope) as wrappers:
            for wrapper in self.hooks.wrappers:
                wrappers.wrap_in(wrapper(context))
            self.hooks.report("start", context)
            return self._call(job, context, given, scope)

    async def acall(
        self, job: Any, context: JobContext, given: Any = None, scope: AsyncHandlerScope = None
    ) -> Any:
        enter_job(context)
        spec, has_hooks = job.__job__, self.hooks.wrappers or self.hooks.listeners
        if not (spec.parameters or spec.is_wrapped_async or has_hooks):
            value = await job.handle()
            if value is None and not queue_calls.get():  # The usual case has nothing to check.
                return None
            return await _aunless_calls_are_left(await _finish_async(value, job), context)
        if not has_hooks:
            return await self._acall(job, context, given, scope)
        async with AsyncResources() as wrappers:
            for wrapper in self.hooks.wrappers:
                await wrappers.wrap_in(wrapper(context))
            self.hooks.report("start", context)
            return await self._acall(job, context, given, scope)

    def encode_result(self, value: object) -> tuple[str | None, str | None]:
        """Return the result as JSON and None, or else None and the reason why it cannot be stored."""
        try:
            return round_trip.encode_result(value, self.max_result_bytes).decode(), None
        except InvalidJob as error:
            return None, ascii(str(error))[1:-1]  # This escapes the message, without the quotes.
        except Exception as error:
            return None, f"the result cannot be encoded ({type(error).__name__})"

    def _call(self, job: Any, context: JobContext, given: Any, scope: HandlerScope) -> Any:
        spec = job.__job__
        if not spec.needs_supplier:  # Nothing needs closing, and skipping that saves a microsecond.
            value = _handle(job, builtin_arguments(spec.parameters, context, given), scope)
            return _unless_calls_are_left(value, context)
        supplier = Supplier(self.providers, self.worker_scope, context, given)
        if spec.orm_parameter is None:
            return self._call_supplied(job, context, supplier, scope)
        # The session outlives the commit. The other providers close before it, since they may fail.
        with Resources(self.worker_scope) as resources:
            session = run_synchronously(supplier.session(spec.orm_parameter, resources))
            return given.call(session, partial(self._call_supplied, job, context, supplier, scope))

    async def _acall(self, job: Any, context: JobContext, given: Any, scope: AsyncHandlerScope) -> Any:
        spec = job.__job__
        if not spec.needs_supplier:
            value = await _ahandle(job, builtin_arguments(spec.parameters, context, given), scope)
            return await _aunless_calls_are_left(value, context)
        supplier = Supplier(self.providers, self.worker_scope, context, given)
        if spec.orm_parameter is None:
            return await self._acall_supplied(job, context, supplier, scope)
        async with AsyncResources() as resources:
            session = await supplier.session(spec.orm_parameter, resources)
            return await given.acall(session, partial(self._acall_supplied, job, context, supplier, scope))

    def _call_supplied(self, job: Any, context: JobContext, supplier: Supplier, scope: HandlerScope) -> Any:
        with Resources(self.worker_scope) as resources:
            arguments = run_synchronously(supplier.arguments(job.__job__.parameters, resources))
            value = _handle(job, arguments, scope)
            if resources.has_opened:
                _raise_if_late(context)
        return _unless_calls_are_left(value, context)

    async def _acall_supplied(
        self, job: Any, context: JobContext, supplier: Supplier, scope: AsyncHandlerScope
    ) -> Any:
        async with AsyncResources() as resources:
            value = await _ahandle(job, await supplier.arguments(job.__job__.parameters, resources), scope)
            if resources.has_opened:
                _raise_if_late(context)
        return await _aunless_calls_are_left(value, context)


def _raise_if_late(context: JobContext) -> None:
    """The worker will fail a try that has overrun, so its providers must not take it for a success."""
    if context.deadline is not None and time.monotonic() > context.deadline:
        raise JobTimeout("the handler returned after its timeout")


def _handle(job: Any, arguments: dict[str, Any], scope: HandlerScope) -> Any:
    if scope is None:
        return _finish_sync(job.handle(**arguments), job)
    with scope:
        return _handle(job, arguments, None)


async def _ahandle(job: Any, arguments: dict[str, Any], scope: AsyncHandlerScope) -> Any:
    if scope is not None:
        async with scope:
            return await _ahandle(job, arguments, None)
        return None  # The scope has swallowed a suspension.
    if job.__job__.is_wrapped_async:
        # A plain decorator either hands back the coroutine, or runs it with `asyncio.run`. There is no
        # telling which, and only on a thread do both work.
        value = await call_on_thread(partial(job.handle, **arguments))
    else:
        value = await job.handle(**arguments)
    return None if value is None else await _finish_async(value, job)


def _finish_sync(value: Any, job: Any) -> Any:
    """Check what a sync handler returned. It may be a coroutine, if a decorator hides an async handler."""
    if return_values.is_pending(value):
        if job.__job__.transactional:  # On another loop, its dispatches would not join the transaction.
            return_values.discard(value)
            raise Fail(f"{job.__job__.name} is async, so it takes a psycopg.AsyncConnection")
        value = block_on(return_values.finish(value))
    return return_values.checked(value, job)


async def _finish_async(value: Any, job: Any) -> Any:
    return return_values.checked(await return_values.finish(value), job)


def _unless_calls_are_left(value: Any, context: JobContext) -> Any:
    """Fail a job that left a queue's call unawaited. Its providers must have closed, as one may await it."""
    if (calls := queue_calls.get()) and not context.is_suspended:
        drive(refuse_unawaited(calls))
    return value


async def _aunless_calls_are_left(value: Any, context: JobContext) -> Any:
    if (calls := queue_calls.get()) and not context.is_suspended:
        await adrive(refuse_unawaited(calls))
    return value

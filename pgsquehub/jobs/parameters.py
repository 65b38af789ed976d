"""What a handler asks for, by the annotations of its parameters."""

import inspect
import typing
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from pgsquehub.errors import ConfigurationError, InvalidJob
from pgsquehub.jobs.context import JobContext

Resolver = Callable[[Any], Any]
Source = Literal["context", "transaction", "resolver"]


class Parameter(Struct, frozen=True):
    name: str
    annotation: Any
    source: Source
    optional: bool


def source_of(annotation: Any) -> Source:
    if annotation in (JobContext, JobContext | None):
        return "context"
    return "transaction" if _connection_class(annotation) else "resolver"


def _connection_class(annotation: Any) -> str | None:
    # By name, so that defining a job does not import the driver.
    kind = typing.get_origin(annotation) or annotation
    is_psycopg = isinstance(kind, type) and kind.__module__ == "psycopg"
    return kind.__name__ if is_psycopg and kind.__name__ in ("Connection", "AsyncConnection") else None


def parameters_of(handle: Callable[..., Any], job: str, is_async: bool) -> tuple[Parameter, ...]:
    declared = [
        parameter
        for parameter in list(inspect.signature(handle).parameters.values())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    try:
        hints = typing.get_type_hints(handle) if declared else {}
    except NameError as error:
        raise InvalidJob(f"{job}.handle: {error}; its annotations are needed at run time") from None
    parameters = []
    for parameter in declared:
        optional = parameter.default is not parameter.empty
        if parameter.name not in hints:
            if optional:
                continue
            raise InvalidJob(f"{job}.handle: annotate `{parameter.name}`, so that it can be supplied")
        hint = hints[parameter.name]
        suitable = "AsyncConnection" if is_async else "Connection"
        if _connection_class(hint) not in (None, suitable):
            raise InvalidJob(f"{job}.handle: this kind of handler takes a psycopg.{suitable}")
        parameters.append(Parameter(parameter.name, hint, source_of(hint), optional))
    return tuple(parameters)


def supply(
    parameters: tuple[Parameter, ...], context: JobContext, resolver: Resolver | None, transaction: object
) -> dict[str, Any]:
    supplied: dict[str, Any] = {}
    for parameter in parameters:
        if parameter.source == "context":
            supplied[parameter.name] = context
        elif parameter.source == "transaction":
            supplied[parameter.name] = transaction
        elif resolver is not None:
            supplied[parameter.name] = resolver(parameter.annotation)
        elif not parameter.optional:
            raise ConfigurationError(
                f"{context.job}.handle asks for `{parameter.name}`: give the Queue a resolver="
            )
    return supplied


async def asupply(
    parameters: tuple[Parameter, ...], context: JobContext, resolver: Resolver | None, transaction: object
) -> dict[str, Any]:
    """For async handlers the resolver may be async too."""
    supplied = supply(parameters, context, resolver, transaction)
    for name, value in supplied.items():
        if inspect.iscoroutine(value):
            supplied[name] = await value
    return supplied

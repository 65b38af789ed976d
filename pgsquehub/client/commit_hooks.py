"""Holds a dispatch until the commit of a transaction that the caller names."""

from collections.abc import Callable

from pgsquehub.contract.plans import Plan
from pgsquehub.errors import Unsupported


def on_commit(within: object, send: Callable[[], Plan[object]]) -> None:
    raise Unsupported(
        f"after_commit() cannot learn when a bare {type(within).__name__} commits. Use it in "
        "queue.transaction(), or with a SQLAlchemy session or Django's connection."
    )

"""Chains and batches as values, and their flattening into the items that a store keeps."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import ClassVar, Literal

from pgsquehub.contract.producing import NewItem, NewJob
from pgsquehub.errors import InvalidJob
from pgsquehub.jobs.job import Job

MAX_NESTING = 8


class Group:
    kind: ClassVar[Literal["chain", "batch"]]

    def __init__(self, members: Iterable["Job | Group"]) -> None:
        if isinstance(members, str | bytes | Set | Mapping) or not isinstance(members, Iterable):
            raise InvalidJob(f"a {self.kind} takes an ordered list of jobs, not a {type(members).__name__}")
        self.members = tuple(members)
        if not self.members:
            raise InvalidJob(f"a {self.kind} needs at least one job")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.members)!r})"


class Chain(Group):
    """Members that run in order, each once the one before has succeeded."""

    kind = "chain"


class Batch(Group):
    """Members that run side by side. A failure stops no other."""

    kind = "batch"


def flatten(root: Group, prepare: Callable[[Job], NewJob]) -> list[NewItem]:
    items: list[NewItem] = []

    def visit(node: Job | Group, parent: int | None, opener: int, depth: int) -> None:
        position = len(items)
        if not isinstance(node, Group):
            items.append(NewItem("job", parent, position, opener, 0, prepare(node)))
            return
        if depth > MAX_NESTING:
            raise InvalidJob(f"chains and batches nest at most {MAX_NESTING} deep")
        items.append(NewItem(node.kind, parent, position, opener, len(node.members), None))
        for index, member in enumerate(node.members):
            waits_for_sibling = node.kind == "chain" and index > 0
            visit(member, position, len(items) if waits_for_sibling else opener, depth + 1)
        items[position].last = len(items) - 1

    visit(root, None, 0, 1)
    return items

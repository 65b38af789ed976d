"""Typed fields come back as they went in. A refusal names the path and never quotes the value."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import pytest

from pgsquehub import InvalidJob, Job
from pgsquehub.testing import FakeQueue


@dataclass
class Line:
    price: float


class Order(Job, name="encoding.order"):
    id: UUID | None = None
    at: datetime | None = None
    total: Decimal | None = None
    lines: tuple[Line, ...] = ()
    size: Literal["small", "large"] = "small"
    extra: Any = None

    def handle(self):
        pass


class Renamed(Job, name="encoding.renamed"):
    number: int

    def to_payload(self):
        return {"n": self.number}

    @classmethod
    def from_payload(cls, payload):
        return cls(payload["n"])

    def handle(self):
        pass


def stored(job):
    queue = FakeQueue()
    queue.dispatch(job)
    return queue.jobs[0]


def test_typed_fields_come_back_as_their_types():
    job = Order(UUID(int=7), datetime.now(UTC), Decimal("1.10"), (Line(2.5),), "large", {"a": [1]})
    assert stored(job).job == Order.from_payload(job.to_payload()) == job


def test_the_payload_methods_can_be_overridden():
    assert (stored(Renamed(3)).payload, stored(Renamed(3)).job) == ({"n": 3}, Renamed(3))


@pytest.mark.parametrize(
    ("job", "path"),
    [
        (Order(id="hunter2"), "$.id"),
        (Order(size="hunter2"), "$.size"),
        (Order(lines=(Line(1.0), Line("hunter2"))), "$.lines[1].price"),
        (Order(lines=(Line(float("nan")),)), "$.lines[0].price"),
        (Order(extra={"key": b"hunter2"}), "$.extra.key"),
        (Order(extra={"hunter2 as a key": object()}), "$.extra[...]"),
        (Order(extra={1: "hunter2"}), "$.extra"),
        (Order(extra={"hunter2"}), "$.extra"),
        (Renamed(float("inf")), "$.n"),
    ],
)
def test_a_refusal_names_the_path_and_not_the_value(job, path):
    with pytest.raises(InvalidJob) as refusal:
        stored(job)
    assert path in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(InvalidJob, match="64 deep"):
        stored(Order(extra=loop))

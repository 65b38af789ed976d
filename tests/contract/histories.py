"""What the state machine draws. Nothing here depends on a store's replies, so a seed gives one history.

A pick is a number that chooses among whatever the model has at that step.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from hypothesis import strategies as st

from tests.contract.model import ModelGroup

QUEUES = ("a", "b", "c")
WORKERS = ("first", "second", None)  # the last gives no name, as a consumer in SQL does

picks = st.integers(0, 30)
mostly_true = st.sampled_from([True, True, True, False])
queues = st.sampled_from(["a", "a", "a", "b", "b", "c"])
workers = st.sampled_from(["first", "first", "first", "second", "second", None])
named_workers = st.sampled_from(["first", "first", "second"])
tenants = st.sampled_from([None, "m", "t", "z"])
# Arguments of `ModelJob`.
job_options = st.fixed_dictionaries(
    {
        "priority": st.sampled_from([0, 0, 0, 5, -5]),
        "limit": st.sampled_from([None, None, None, 1, 2]),
        "tenant": tenants,
        "expiry": st.sampled_from([None, None, None, None, "far", "past"]),
    }
)
keys = st.sampled_from([{}] * 4 + [{"unique": "x"}, {"unique": "y"}, {"debounce": "x"}, {"debounce": "y"}])
keyed_job_options = st.builds(operator.or_, job_options, keys)
# The options that a history does without. Each loosens the order that can be asked of a store, and a store
# has shorter paths for a queue in which no job has them.
left_out = st.sampled_from([(), (), ("limit",), ("expiry",), ("tenant",), ("tenant", "expiry")])
actions = st.sampled_from(
    [
        *("ack", "ack", "ack", "ack", "ack", "keep result", "fail", "fail unstarted", "skip"),
        *("release", "fail_try", "delay", "refund", "unknown", "suspend", "suspend"),
    ]
)
tags = st.sampled_from([(), (), ("red",), ("red", "blue")])
# Arguments of `retry_jobs`, `forget_jobs` and `cancel_jobs`.
filters = st.sampled_from(
    [
        *({"queue": "a"}, {"queue": "b"}, {"tag": "red"}, {"tag": "blue", "queue": "a"}),
        *({"error": "o"}, {"tenant": "m"}),
    ]
)


def _groups(members):
    return st.builds(
        ModelGroup, st.sampled_from(["chain", "batch"]), st.lists(members, min_size=1, max_size=3)
    )


trees = _groups(st.recursive(job_options, _groups, max_leaves=4))

# Arguments of `Demand`. `ahead` and `limited` are cut down to `jobs`.
demands = st.fixed_dictionaries(
    {
        "jobs": st.sampled_from([2, 1, 1, 3, 4, 50]),
        "queues": st.sampled_from([QUEUES, QUEUES, ("b", "a", "c"), ("c", "b", "a"), ("a",), ("b", "c")]),
        "limited": st.sampled_from([50, 50, 1, 0]),
        "ahead": st.sampled_from([0, 1, 2, 50]),
        "max_bytes": st.sampled_from([6_000_000] * 5 + [20]),
        "recover_until": mostly_true.map(lambda may_recover: None if may_recover else 0),
        "woken": mostly_true.map(lambda is_busy: not is_busy),
    }
)
ALL_OF_C = {"queues": ("c",), "jobs": 50, "ahead": 0, "limited": 50}


class Trip(NamedTuple):
    """One exchange."""

    settling: Sequence[tuple[int, str]] = ()  # picks among the worker's reservations, and their actions
    starting: Sequence[int] = ()  # picks likewise
    stale_action: str | None = None  # what to send, as well, for reservations that the worker no longer has
    demand: dict | None = None


trips = st.builds(
    Trip,
    settling=st.lists(st.tuples(picks, actions), max_size=4),
    starting=st.lists(picks, max_size=2),
    stale_action=st.one_of(st.none(), st.sampled_from(["ack", "confirm"]), actions),
    demand=st.tuples(demands, mostly_true).map(lambda drawn: drawn[0] if drawn[1] else None),
)

# Most of their jobs are in one line. A store has a shorter path for a queue in which no job has a limit.
backlogs = st.one_of(
    st.lists(st.builds(dict, st.sampled_from([{}, {}, {}, odd_one]), tenant=tenants), min_size=8, max_size=12)
    for odd_one in [{"priority": 5}, {"limit": 2}]
)
_small_demands = st.fixed_dictionaries(
    {
        "jobs": st.integers(1, 4),
        "limited": st.just(4),
        "ahead": st.integers(0, 4),
        "max_bytes": st.sampled_from([6_000_000, 20]),
    }
)
busy_trips = st.lists(
    st.builds(
        Trip,
        settling=st.lists(st.tuples(picks, actions), min_size=2, max_size=5),
        starting=st.lists(picks, max_size=2),
        stale_action=st.sampled_from([None, "ack"]),
        demand=_small_demands,
    ),
    min_size=3,
    max_size=5,
)


def chosen(items, pick):
    return items[-1 - pick % len(items)]

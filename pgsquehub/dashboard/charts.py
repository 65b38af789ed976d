"""Lays a history out in a box of 1000 by 100, which the page stretches to fit."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from pgsquehub.dashboard.history import SPAN, Reading
from pgsquehub.dashboard.wording import compact, duration

_WIDTH, _HEIGHT = 1000, 100
_WINDOWS = (60, 120, 300, 600, 1200, 1800, SPAN)  # the shortest that holds the history is shown
_ROUND_WAITS = (1, 2, 4, 10, 20, 30, 60, 120, 240, 600, 1200, 1800, 3600, 7200, 14400, 28800, 43200, 86400)


class Column(NamedTuple):
    """The strip around one point, and what pointing at it says."""

    left: float
    width: float
    caption: str


class Chart(NamedTuple):
    line: str  # SVG path data
    area: str
    levels: list[str]  # labels, from the top down
    times: list[str]  # from the left
    peak: str
    columns: list[Column]


def _peaks(run: list[tuple[float, float]], step: float) -> list[tuple[float, float]]:
    """The highest value of each `step` seconds, and then the last, where the line must end."""
    steps = itertools.groupby(run[:-1], lambda value: value[0] // step)
    return [*(max(close, key=lambda value: value[1]) for _, close in steps), run[-1]]


def _round_counts(unit: int = 1) -> Iterator[int]:
    return (step * unit * 10**power for power in itertools.count() for step in (2, 4, 6, 10))


def chart(
    history: Sequence[tuple[float, Reading | None]],
    measure: Literal["depth", "wait"],
    now: float,
    points: int,
) -> Chart:
    """About `points` points at most. The line breaks where nothing is known."""
    age = now - history[0][0] if history else 0
    window = next((window for window in _WINDOWS if window >= age), SPAN)
    label: Callable[[float], str] = compact if measure == "depth" else duration
    runs = [
        _peaks([(at, getattr(reading, measure)) for at, reading in run], window / points)
        for is_known, run in itertools.groupby(history, lambda entry: entry[1] is not None)
        if is_known
    ]
    known = [value for run in runs for value in run]
    peak = max((value for _, value in known), default=0)
    tops = _round_counts() if measure == "depth" else itertools.chain(_ROUND_WAITS, _round_counts(86400))
    top = next(top for top in tops if top >= peak)

    def x(at: float) -> float:
        return round(_WIDTH * (1 - (now - at) / window), 1)

    line = area = ""
    for run in runs:
        trace = " ".join(f"{x(at)},{_HEIGHT * (1 - value / top):.1f}" for at, value in run)
        line += f"M{trace}h0"  # with round ends, a lone point is a dot
        area += f"M{x(run[0][0])},{_HEIGHT} {trace}V{_HEIGHT}Z"
    width = _WIDTH / points
    columns = [
        Column(x(at) - width, 2 * width, f"{label(value)}, {duration(max(0, math.ceil(now - at)))} ago")
        for at, value in known
    ]
    times = [f"{duration(window)} ago", duration(window / 2), "now"]
    return Chart(line, area, [label(top), label(top / 2), "0"], times, label(peak), columns)

"""Numbers and times, as people read them."""

from datetime import UTC, datetime

import msgspec

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def compact(count: float) -> str:
    """Three digits at most: 950, 12.3k, 1.5M."""
    rounded = float(f"{count:.3g}")
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def duration(seconds: float) -> str:
    """The largest unit, and the next while that matters: 4 min 10 s, 25 min."""
    if 0.001 <= seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    index, (unit, size) = next((i, u) for i, u in enumerate(_UNITS) if round(seconds) >= u[1])
    whole, rest = divmod(round(seconds), size)
    if whole >= 10:
        return f"{whole:,} {unit}"
    lesser_unit, lesser_size = _UNITS[index + 1]
    return f"{whole} {unit}" + (f" {rest // lesser_size} {lesser_unit}" if rest >= lesser_size else "")


def relative(moment: datetime, now: float) -> str:
    ahead = round(moment.timestamp() - now)
    if ahead == 0:
        return "now"
    return f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"


def utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def indented(payload: str) -> str:
    """A payload that is damaged, which may be why its job failed, is left as it is."""
    try:
        return msgspec.json.format(payload)
    except (msgspec.DecodeError, RecursionError):
        return payload

"""When to look from the very front of the line, and not from the cursor.

A sweep finds what the cursor has passed, but while an old transaction is open it has to step over
every job finished since. So sweeps are spaced by what the last one cost.
"""

from pgsquehub.contract.consuming import Exchanged

_CHEAP = 0.003  # seconds; such a sweep can be had whenever it is wanted
_WANTED_SPACING = 4  # times the cost
_ROUTINE_SPACING, _LONGEST_ROUTINE = 30, 0.6  # so a late commit starts within a second


class Pace:
    def __init__(self) -> None:
        self.wanted = True  # there is reason to think that something lies behind the cursor
        self.allowed_at = 0.0
        self._routine_at = 0.0
        self._cursor: str | None = None

    def cursor(self, now: float) -> str | None:
        """For the next exchange; None to sweep."""
        if now >= (self.allowed_at if self.wanted else self._routine_at):
            self.wanted = False
            return None
        return self._cursor

    def record(self, reply: Exchanged, swept: bool, now: float) -> None:
        self._cursor = reply.cursor
        if swept:
            rest = 0 if reply.seconds < _CHEAP else reply.seconds * _WANTED_SPACING
            self.allowed_at = now + rest
            self._routine_at = now + max(rest, min(reply.seconds * _ROUTINE_SPACING, _LONGEST_ROUTINE))

"""Which incidents are history, and which are news.

Until a run has first caught up, an incident is news only if its rows are recent. From then on every new one
is, however late it is read.
"""

import math
from typing import NamedTuple

from .pages import CaughtUp, Incident

RECENT_SECONDS, RECENT_STEPS = 3600.0, 3  # Rows are recent for an hour or three steps, whichever is longer.
MAX_OFFSET = 86_400.0  # A wrong time zone or a slow supplier puts a live stream less than a day off.
STEADY_SECONDS = 300.0  # A run that has not gained on its source for so long will never reach the end.
PAUSE_SECONDS = 15.0  # A longer gap between batches is an outage or compiling, and no sign of speed.
FIRST_DATE = 1e8  # Times before this, in 1973, count from some start of their own and have no age.


class RowsTime(NamedTuple):
    """The time that the rows have reached, or NaN before the first, and their usual step, in seconds."""

    now: float
    step: float


def _is_within(age: float, limit: float) -> bool:
    return -max(MAX_OFFSET, limit) <= age <= limit


class History:
    """Follows a run until it has caught up. Each `clock` is the time of day, in seconds since 1970.

    Parameters
    ----------
    recent
        For how many seconds rows are recent, or None for the default.
    endless
        Whether the source may never end.
    """

    def __init__(self, recent: float | None, caught_up: CaughtUp | None, *, endless: bool) -> None:
        self.caught_up = caught_up
        self.endless, self._given = endless, recent
        self._rows: RowsTime | None = None
        self._has_read = self._has_just_read = False
        self._read_at = -math.inf
        self._current_at: float | None = None
        self._mark: tuple[float, float] | None = None  # This is a time, and how far behind the run was then.

    def read(self, rows: RowsTime | None) -> None:
        """Take note of a batch."""
        self._rows = None if rows is None or abs(rows.now) < FIRST_DATE else rows
        self._has_read = self._has_just_read = True

    def is_recent(self, record: Incident, clock: float) -> bool:
        return self._given == math.inf or (
            record.time is not None and _is_within(clock - record.time / 1e6, self._recent())
        )

    def is_new(self, record: Incident, clock: float) -> bool:
        """Tell whether a record comes after catching up.

        For an hour its time must show that too, since history may be sorted by key and not yet be over.
        """
        mark = self.caught_up
        if not mark or record.row < mark.position:
            return False
        if mark.time is None or record.time is None or clock > mark.at + RECENT_SECONDS:
            return True
        return record.time / 1e6 >= mark.time

    def fires_open(self, position: int, lag: int | None, clock: float) -> bool:
        """Tell whether to page for all that is open, as is due when a run reaches the present.

        It is due again when `is_new` stops going by the rows' time, which may have been a key's wrong clock.
        """
        if not (self._is_current(position, lag, clock) and self.caught_up):
            return False
        before, self._current_at = self._current_at, clock
        return before is None or before <= self.caught_up.at + RECENT_SECONDS < clock

    def _is_current(self, position: int, lag: int | None, clock: float) -> bool:
        """Tell whether the rows read so far reach the present, and note when that first happens."""
        rows, has_just_read, self._has_just_read = self._rows, self._has_just_read, False
        if not self._has_read or (rows and math.isnan(rows.now)):
            return False
        if self.caught_up:
            return lag == 0 and position > self.caught_up.position
        is_current = lag == 0 and (
            not rows or _is_within(clock - rows.now, max(self._recent(), RECENT_SECONDS))
        )
        is_current |= self.endless and has_just_read and self._is_steady(lag, clock)
        if is_current or (lag == 0 and not self.endless):
            news_from = min(rows.now - rows.step, clock - self._recent()) if rows else None
            self.caught_up = CaughtUp(clock, position, news_from)
        return is_current

    def _recent(self) -> float:
        step = self._rows.step if self._rows else 0.0
        return max(RECENT_SECONDS, RECENT_STEPS * step) if self._given is None else self._given

    def _is_steady(self, lag: int | None, clock: float) -> bool:
        """Tell whether the run has stopped gaining: it cannot keep up, or its rows always come late."""
        has_paused, self._read_at = clock > self._read_at + PAUSE_SECONDS, clock
        behind = clock - self._rows.now if self._rows else lag
        if behind is None:
            return False
        if self._mark is None or (has_paused and not self._rows):
            self._mark = clock, behind
        since, was_behind = self._mark
        if clock - since < STEADY_SECONDS:
            return False
        self._mark = clock, behind
        if not self._rows:
            return behind >= was_behind
        return abs(behind) < MAX_OFFSET and was_behind - behind < clock - since

"""Time zones for whole columns, in microseconds. Arrow's own kernels read only the system's zone files."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from .cells import Ints, distinct

SECOND, MINUTE, DAY = 10**6, 60 * 10**6, 86_400 * 10**6
FIRST, LAST = -719_162 * DAY, 2_932_897 * DAY  # These bound the years 1 to 9999.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def zone_named(name: str) -> tzinfo:
    """Take a name such as Europe/Berlin, or an offset such as +01:00."""
    try:
        if re.fullmatch(r"[-+]\d\d(:?\d\d)?", name):
            return datetime.fromisoformat(f"1970-01-01T00:00{name}").tzinfo or UTC
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"there is no time zone {name!r}: give a name such as Europe/Berlin") from None


def offsets_at(times: Ints, zone: tzinfo) -> Ints:
    """Return the seconds by which a zone is ahead of UTC. Only a day on which that changes takes long."""
    times = times.clip(FIRST + 2 * DAY, LAST - 3 * DAY)
    days, indices = distinct(times // DAY)
    at_start, at_end = (_look_up(DAY * (days + later), zone) for later in (0, 1))
    offsets, changing = at_start[indices], np.flatnonzero((at_start != at_end)[indices])
    minutes, indices = distinct(times[changing] // MINUTE)
    offsets[changing] = _look_up(MINUTE * minutes, zone)[indices]
    return offsets


def from_local(clocks: Ints, zone: tzinfo, recent: list[int]) -> Ints:
    """Return the times at which a zone's clocks showed these.

    An hour comes twice as the clocks go back. A time in it is read as the one nearer to the row before, or if
    that is hours away, to the last such time. `recent` holds those two, and is brought up to date.
    """
    before, after = (offsets_at(clocks + away, zone) for away in (-DAY, DAY))
    times, changing = clocks - SECOND * before, np.flatnonzero(before != after)
    first, second = times[changing], (clocks - SECOND * after)[changing]
    is_first = offsets_at(first, zone) == before[changing]
    is_second = offsets_at(second, zone) == after[changing]
    times[changing] = np.where(is_second & ~is_first, second, first)
    for row, early, late in np.column_stack([changing, first, second])[is_first & is_second].tolist():
        neighbours = times.item(row - 1) if row else recent[0], recent[1]
        near = next((it for it in neighbours if abs(it - early) <= 2 * (late - early)), early)
        times[row] = recent[1] = late if late - near <= near - early else early
    recent[0] = times.item(-1) if len(times) else recent[0]
    return times


def _look_up(times: Ints, zone: tzinfo) -> Ints:
    local = ((_EPOCH + timedelta(microseconds=time)).astimezone(zone) for time in times.tolist())
    return np.array([(it.utcoffset() or timedelta()).total_seconds() for it in local], np.int64)

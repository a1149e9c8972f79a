"""Time zones from Python's database. Arrow reads only the system's files, which a small image lacks."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from .cells import Ints

_SECOND = 10**6
_QUARTER_HOUR = 900  # Clocks change at a multiple of so many seconds, so one look-up serves each.
_FIRST, _LAST = -62_135_000_000, 253_402_000_000  # seconds that any zone can spell: the years 1 to 9999
_EPOCH = datetime(1970, 1, 1)


def zone_named(name: str) -> tzinfo:
    """Take a name such as Europe/Berlin, or an offset such as +05:30."""
    try:
        if re.fullmatch(r"[-+]\d\d(:?\d\d)?", name):
            return datetime.fromisoformat(f"1970-01-01T00:00{name}").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        raise ValueError(f"there is no time zone {name!r}: give a name such as Europe/Berlin") from None


def offsets_at(times: Ints, zone: tzinfo) -> Ints:
    """Return the seconds by which the zone is ahead of UTC, at each of these microseconds since 1970."""
    return _by_quarter_hour(times, lambda naive: naive.replace(tzinfo=UTC).astimezone(zone))


def offsets_of_local(times: Ints, zone: tzinfo) -> Ints:
    """Do the same for times as the zone's clocks show them. An hour that comes twice is the first."""
    return _by_quarter_hour(times, lambda naive: naive.replace(tzinfo=zone))


def _by_quarter_hour(times: Ints, place: Callable[[datetime], datetime]) -> Ints:
    coded = pa.array(np.clip(times // _SECOND, _FIRST, _LAST) // _QUARTER_HOUR).dictionary_encode()
    placed = (place(_EPOCH + timedelta(seconds=_QUARTER_HOUR * it)) for it in coded.dictionary.to_pylist())
    offsets = np.array([(it.utcoffset() or timedelta()).total_seconds() for it in placed], np.int64)
    return offsets[coded.indices.to_numpy()]

"""Lengths of time as people write them, such as 90s or 1h30m, and in microseconds."""

import re
from datetime import timedelta

Duration = str | float | timedelta

_UNITS = {"w": 604_800e6, "d": 86_400e6, "h": 3600e6, "m": 60e6, "s": 1e6, "ms": 1e3}
_PART = r"(\d+(?:\.\d+)?) ?(ms|min|[wdhms])"
LONGEST = 10**15  # about 30 years


def parse_duration(name: str, value: Duration, *, least: int = 1000) -> int:
    """Read text with units, a `timedelta` or a number of seconds."""
    length = -1.0
    if isinstance(value, timedelta):
        length = value / timedelta(microseconds=1)
    elif not isinstance(value, str) or value.strip() == "0":
        length = float(value) * 1e6
    elif re.fullmatch(f"(?:{_PART} ?)+", value.strip()):
        length = sum(float(n) * _UNITS[unit.removesuffix("in")] for n, unit in re.findall(_PART, value))
    if not least <= length <= LONGEST:
        raise ValueError(f"{name} must be a length of time such as 30s, 5m, 2h or 1d, not {value!r}")
    return round(length)


def spell_duration(microseconds: int) -> str:
    """Write a length in the largest unit that keeps it whole."""
    unit = next((unit for unit, size in _UNITS.items() if unit != "w" and not microseconds % size), "ms")
    return f"{microseconds / _UNITS[unit]:.15g}{unit}" if microseconds else "0s"

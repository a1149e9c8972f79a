"""Times as float seconds since 1970, each with the seconds that its zone is ahead of UTC.

A time without a zone is taken to be in UTC, and a missing one is NaN.
"""

import math
from collections.abc import Hashable
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Column, Table

from .frames import as_frame, as_series
from .values import Names, as_column, as_number, as_table

# 1e11 seconds is the year 5138 and 1e11 milliseconds is 1973, so an epoch time's size gives its unit.
LATEST = 1e11
_EPOCH = datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def ticks_per_second(epoch: Any) -> Any:
    """Tell seconds, milliseconds, microseconds and nanoseconds apart, for a number or an array."""
    size = abs(epoch)
    return 1000 ** (1 * (size >= LATEST) + (size >= 1e3 * LATEST) + (size >= 1e6 * LATEST))


def split_datetime(value: datetime) -> tuple[int, float | None]:
    """Return the microseconds since 1970, and the seconds by which the zone is ahead, if there is one."""
    if (offset := value.utcoffset()) is None:
        return (value - _EPOCH) // _MICROSECOND, None
    return (value - _ZONED_EPOCH) // _MICROSECOND, offset.total_seconds()


def parse_iso(text: str) -> datetime:
    """Read any form of ISO 8601, or raise ValueError."""
    return datetime.fromisoformat(text.strip())


def as_moment(value: Any, name: Hashable) -> tuple[float, float]:
    """Read a datetime, a date, NumPy's or pandas' kind of either, ISO 8601 text or an epoch number."""
    if isinstance(value, datetime):
        if value != value:  # This is pandas' NaT.
            return math.nan, 0.0
        microseconds, offset = split_datetime(value)
        return microseconds / 1e6, offset or 0.0
    if isinstance(value, date):
        return (value - _EPOCH.date()).total_seconds(), 0.0
    if isinstance(value, np.datetime64):
        return float(_from_numpy(value)), 0.0
    try:
        epoch = as_number(value, name)
    except ValueError:
        return as_moment(_from_text(value, name), name)
    return epoch / ticks_per_second(epoch) if abs(epoch) < 1e9 * LATEST else math.nan, 0.0


def as_moments(values: Any, name: Hashable) -> tuple[Column, Column]:
    """Read a sequence, or a NumPy, Arrow, pandas or polars column, by the rules of `as_moment`."""
    if (series := as_series(values)) is not None and getattr(series.dtype, "time_zone", None):
        clocks = series.dt.convert_time_zone("UTC"), series
        utc, local = (_from_numpy(clock.dt.replace_time_zone(None).to_numpy()) for clock in clocks)
        return utc, np.nan_to_num(np.round(local - utc))
    found = np.asarray(values)
    if found.dtype.kind == "M":
        return _from_numpy(found), np.zeros(len(found))
    if found.dtype.kind not in "iuf":
        moments = np.array([as_moment(value, name) for value in found.tolist()]).reshape(-1, 2)
        return moments[:, 0], moments[:, 1]
    epochs = as_column(found, name)
    seconds = np.where(abs(epochs) < 1e9 * LATEST, epochs / ticks_per_second(epochs), math.nan)
    return seconds, np.zeros(len(found))


def timed_table(X: Any, time: Hashable) -> tuple[Names, Column, Column, Table]:
    """Like `as_table`, with the column named `time` taken out and read by `as_moments`."""
    frame = as_frame(X)
    X = np.asarray(X) if frame is None else X
    names: list[Any] = list(range(X.shape[-1])) if frame is None else frame.columns
    if time not in names:
        raise ValueError(f"one column must be named {time!r} and hold the times, but none is")
    at, others = names.index(time), tuple(name for name in names if name != time)
    if frame is None:
        return others, *as_moments(X[..., at], time), as_table(np.delete(X, at, axis=-1))[1]
    rest = frame[:, [i for i in range(len(names)) if i != at]].to_native()
    others, table = as_table(rest) if others else ((), np.empty((len(frame), 0)))
    return others, *as_moments(frame[:, at].to_native(), time), table


def _from_numpy(times: Any) -> Any:
    return np.where(np.isnat(times), math.nan, times.astype("M8[us]").astype(np.int64) / 1e6)


def _from_text(value: Any, name: Hashable) -> datetime:
    try:
        return parse_iso(value)
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"{name!r} must be a datetime, ISO 8601 text or an epoch number, not {value!r:.80}"
        ) from None

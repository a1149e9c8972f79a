"""Times as float seconds since 1970. One without a zone is taken to be in UTC, and a missing one is NaN."""

import math
from collections.abc import Hashable
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Column, Table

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


def as_second(value: Any, name: Hashable) -> float:
    """Read a datetime, a date, NumPy's or pandas' kind of either, ISO 8601 text or an epoch number."""
    if isinstance(value, datetime):
        if value != value:  # pandas' NaT
            return math.nan
        return (value - (_EPOCH if value.tzinfo is None else _ZONED_EPOCH)) // _MICROSECOND / 1e6
    if isinstance(value, date):
        return (value - _EPOCH.date()).total_seconds()
    if isinstance(value, np.datetime64):
        return float(_from_numpy(value))
    try:
        epoch = as_number(value, name)
    except ValueError:
        return as_second(_from_text(value, name), name)
    return epoch / ticks_per_second(epoch) if abs(epoch) < 1e9 * LATEST else math.nan


def as_seconds(values: Any, name: Hashable) -> Column:
    """Read a sequence, or a NumPy, Arrow, pandas or polars column, by the rules of `as_second`."""
    found = np.asarray(values)
    if found.dtype.kind == "M":
        return _from_numpy(found)
    if found.dtype.kind not in "iuf":
        return np.array([as_second(value, name) for value in found.tolist()], dtype=np.float64)
    epochs = as_column(found, name)
    return np.where(abs(epochs) < 1e9 * LATEST, epochs / ticks_per_second(epochs), math.nan)


def timed_table(X: Any, time: Hashable) -> tuple[Names, Column, Table]:
    """Like `as_table`, with the column named `time` taken out and read as seconds."""
    is_arrow, is_frame = hasattr(X, "num_rows"), hasattr(X, "columns")
    X = X if is_frame else np.asarray(X)
    names = list(X.schema.names if is_arrow else X.columns if is_frame else range(X.shape[-1]))
    if (count := names.count(time)) != 1:
        raise ValueError(f"one column must be named {time!r} and hold the times, but {count} are")
    at, others = names.index(time), [name for name in names if name != time]
    if is_arrow:
        times, rest = X.column(at), X.remove_column(at)
    elif is_frame:
        times, rest = X[time], X[others]
    else:
        times, rest = X[..., at], np.delete(X, at, axis=-1)
    table = as_table(rest)[1] if others else np.empty((len(X), 0))
    return tuple(others), as_seconds(times, time), table


def _from_numpy(times: Any) -> Any:
    return np.where(np.isnat(times), math.nan, times.astype("M8[us]").astype(np.int64) / 1e6)


def _from_text(value: Any, name: Hashable) -> datetime:
    try:
        return datetime.fromisoformat(value.strip())
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"{name!r} must be a datetime, ISO 8601 text or an epoch number, not {value!r:.80}"
        ) from None

"""What users pass, as float64: single values, columns, tables and parameters."""

import math
import numbers
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import numpy as np
from narwhals.dependencies import get_pyarrow

from streamrobust.compiler.jit import Column, Floats, Table

from .frames import as_frame, as_series, is_arrow

Names = tuple[Hashable, ...]
Reader = Callable[[Any, Hashable], Column]  # of a column, given its name

MAX_WEIGHT = 1e12  # sums of weights must stay far from overflow


def is_missing(value: Any) -> bool:
    """Say whether a value is `None`, NaN, ±inf or one of the nulls of pandas."""
    if isinstance(value, float | np.floating):
        return not math.isfinite(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def as_number(value: Any, name: Hashable) -> float:
    """Read a number or numeric text. What is missing comes back as NaN or ±inf."""
    try:
        return float(value)
    except OverflowError:
        return math.nan
    except (TypeError, ValueError):
        if is_missing(value):
            return math.nan
        raise ValueError(f"{name!r} must be a number, not {value!r:.80}") from None


def as_column(values: Any, name: Hashable, length: int | None = None) -> Column:
    """Read a sequence, or a NumPy, Arrow, pandas or polars column, by the rules of `as_number`."""
    found = np.asarray(values)
    if found.ndim != 1 or length not in (None, len(found)):
        wanted = "one dimension" if length is None else f"one value for each of the {length} rows"
        raise ValueError(f"{name!r} must have {wanted}, but has the shape {found.shape}")
    if found.dtype.kind in "biuf":
        return np.require(found, np.float64, "A")
    if found.dtype.kind in "mM":
        raise ValueError(f"{name!r} must hold numbers, not times")
    items = values if isinstance(values, list | tuple) else found.tolist()
    return np.array([as_number(value, name) for value in items], dtype=np.float64)


def as_labels(values: Any, name: str, length: int | None = None) -> list[Any]:
    """Read a sequence or a column as Python's own values: whole numbers stay whole beside a missing one."""
    if len(shape := getattr(values, "shape", (0,))) != 1:
        raise ValueError(f"{name!r} must have one dimension, but has the shape {shape}")
    if (series := as_series(values)) is not None:
        labels = series.to_list()
    else:
        labels = values.tolist() if isinstance(values, np.ndarray) else list(values)
    if length not in (None, len(labels)):
        raise ValueError(f"{name!r} must have one value for each of the {length} rows, but has {len(labels)}")
    return labels


def as_weights(w: Any, has_target: Any) -> Floats:
    """Read one weight, or a column of them. Each row gets its own, which is 0 where it has no target."""
    if isinstance(w, int | float | np.number):
        check_weight(float(w))
        return has_target * float(w)
    weights = as_column(w, "w", len(has_target))
    for extreme in (weights.min(initial=0), weights.max(initial=0)):
        check_weight(float(extreme))
    return has_target * weights


def is_row_index(name: str) -> bool:
    """Tell whether a column is the unnamed index that pandas adds to an Arrow table or a Parquet file."""
    return name.startswith("__index_level_")


def as_table(X: Any, read: Reader = as_column) -> tuple[Names, Table]:
    """Read an Arrow table or batch, a pandas or polars frame, or an array, whose names are 0, 1, …"""
    if is_arrow(X):  # narwhals would take as long to wrap a small batch as a model takes to learn it
        names: Names = tuple(X.schema.names)
        if names and is_row_index(str(names[-1])):
            return as_table(X.drop_columns(names[-1]), read)
        if len(set(names)) == len(names) and (table := _from_tensor(X)) is not None:
            return names, table
    if (frame := as_frame(X)) is None:
        return _from_array(X, read)
    names = tuple(frame.columns)
    return names, _from_columns(names, (column.to_native() for column in frame.iter_columns()), len(X), read)


def _from_array(X: Any, read: Reader) -> tuple[Names, Table]:
    found = np.asarray(X)
    if found.ndim != 2:
        shape = f" with the shape {found.shape}" if found.ndim else ""
        raise ValueError(f"X must be a table of rows and fields, not a {type(X).__name__}{shape}")
    names = tuple(range(found.shape[1]))
    if found.dtype.kind in "biuf":
        return names, np.require(found, np.float64, "A")
    return names, _from_columns(names, found.T, len(found), read)


def _from_columns(names: Names, columns: Iterable[Any], rows: int, read: Reader) -> Table:
    table = np.empty((rows, len(names)), order="F")
    for j, column in enumerate(columns):
        table[:, j] = read(column, names[j])
    return table


def _from_tensor(X: Any) -> Table | None:
    """Convert one Arrow batch of plain numbers in a single call, or give up."""
    batches = [X] if isinstance(X, get_pyarrow().RecordBatch) else X.to_batches()
    if len(batches) != 1 or not X.num_columns or not X.num_rows:
        return None
    try:
        table = batches[0].to_tensor(null_to_nan=True, row_major=False).to_numpy()
    except (TypeError, NotImplementedError):
        return None
    return table if table.dtype == np.float64 else None


def check_range(name: str, value: Any, low: float, high: float, *, ends: str = "[]") -> None:
    """Refuse a parameter outside an interval, whose `ends` are written as in mathematics."""
    if not (
        isinstance(value, numbers.Real)
        and (low <= value if ends[0] == "[" else low < value)  # type: ignore[operator]
        and (value <= high if ends[1] == "]" else value < high)
    ):
        raise ValueError(f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}")


def check_contamination(share: Any) -> None:
    """Refuse a share of outliers that gives no block size: from a half on, the outliers are the data."""
    check_range("contamination", share, 1e-9, 0.5, ends="[)")


def check_weight(w: float) -> None:
    if not 0.0 <= w <= MAX_WEIGHT:
        raise ValueError(f"w must be a number from 0 to {MAX_WEIGHT:g}, not {w!r}")


def check_count(name: str, value: Any, low: int, high: int) -> None:
    """Refuse a parameter that is not a whole number from `low` to `high`."""
    if not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a parameter that is not one of the choices."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")

"""Tables as events, and answers in the shape of the table that was asked about."""

from typing import Any, Protocol

import numpy as np
from narwhals.dependencies import get_pandas

from streamrobust.compiler.jit import Table

from .fields import Event
from .frames import as_frame, is_pandas
from .values import Names, Reader, as_column, as_table


class PandasFrame(Protocol):
    """For type checkers, which may not know pandas."""

    @property
    def iloc(self) -> Any: ...


def as_events(X: Any) -> list[Event]:
    """Return a table's rows with their values as they are, since the model may take text."""
    if (frame := as_frame(X)) is not None:
        return list(frame.iter_rows(named=True))
    return [dict(enumerate(row)) for row in np.asarray(X).tolist()]


def as_table_or_events(X: Any, read: Reader = as_column) -> tuple[Names, Table | list[Event]]:
    """Like `as_table`, but a pandas frame with sparse columns, as river's encoders give, becomes events.

    The zeros that it does not store are absent keys, as they are when those encoders take one event.
    """
    if not is_pandas(X) or not any(map(_omits_zeros, X.dtypes)) or not X.columns.is_unique:
        return as_table(X, read)
    events: list[Any] = [{} for _ in range(len(X))]
    for name, column in X.items():
        rows, values = range(len(X)), column.array
        if _omits_zeros(column.dtype):
            rows, values = values.sp_index.indices.tolist(), values.sp_values
        for row, value in zip(rows, read(values, name).tolist(), strict=True):
            events[row][name] = value
    return (), events


def like(X: Any, values: Any, columns: Any = None) -> Any:
    """Give results the index of a pandas frame, as river's pipelines expect. Other inputs get the array."""
    if not is_pandas(X):
        return values
    pandas = get_pandas()
    if values.ndim == 1:
        return pandas.Series(values, index=X.index, dtype=values.dtype)
    return pandas.DataFrame(values, index=X.index, columns=pandas.Index(columns, tupleize_cols=False))


def _omits_zeros(dtype: Any) -> bool:
    return isinstance(fill := getattr(dtype, "fill_value", None), int | float | np.generic) and fill == 0

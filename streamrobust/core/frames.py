"""Data frames and columns of any library, through narwhals."""

from typing import Any

import narwhals as nw
from narwhals.dependencies import get_pandas, get_pyarrow
from narwhals.exceptions import DuplicateError


def is_arrow(X: Any) -> bool:
    return bool((arrow := get_pyarrow()) and isinstance(X, (arrow.RecordBatch, arrow.Table)))


def is_pandas(X: Any) -> bool:
    return bool((pandas := get_pandas()) and isinstance(X, pandas.DataFrame))


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """Wrap an Arrow table or batch, or a pandas or polars frame. Anything else gives None."""
    if (arrow := get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.Table.from_batches([X])
    try:
        frame = nw.from_native(X, eager_only=True, pass_through=True)
    except DuplicateError:
        names = list(X.column_names if is_arrow(X) else X.columns)
        raise ValueError(
            f"two columns are named {next(it for it in names if names.count(it) > 1)!r}"
        ) from None
    return frame if isinstance(frame, nw.DataFrame) else None


def as_series(values: Any) -> nw.Series[Any] | None:
    """Wrap an Arrow, pandas or polars column. Anything else gives None."""
    if (arrow := get_pyarrow()) and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None

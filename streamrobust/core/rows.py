"""Tables as events, for wrappers around models that take one event at a time."""

from typing import Any

import numpy as np

from .fields import Event


def as_events(X: Any) -> list[Event]:
    """Return a table's rows with their values as they are, since the model may take text."""
    if hasattr(X, "num_rows"):  # Arrow
        return X.to_pylist()
    if hasattr(X, "columns"):  # pandas or polars
        return X.to_dict("records") if hasattr(X, "iloc") else X.to_dicts()
    return [dict(enumerate(row)) for row in np.asarray(X).tolist()]

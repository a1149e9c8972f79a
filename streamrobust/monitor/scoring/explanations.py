"""Why a row was an alert: its leading fields, what each was, and what was expected."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamrobust.pipeline.read.cells import Floats, Mask

MOST_FIELDS = 5  # of one explanation
LEAST_SHARE = 0.05  # a field with less is not worth reading, unless it is the first

Item = dict[str, Any]
_PARTS = {"field": pa.string(), "value": pa.float64(), "expected": pa.float64(), "share": pa.float64()}
_ITEM = pa.struct(_PARTS)
EXPLANATION = pa.list_(_ITEM)


def explain(
    names: tuple[str, ...], values: Floats, expected: Floats, shares: Floats, alerts: Mask
) -> pa.Array:
    """Return a column with an explanation where `alerts` is true. The matrices hold those rows only."""
    ranked = np.argsort(-shares, axis=1, kind="stable")[:, :MOST_FIELDS]
    told = np.take_along_axis(shares, ranked, 1) >= LEAST_SHARE
    told[:, :1] = True
    rows, slots = np.nonzero(told)[0], ranked[told]
    numbers = [pa.array(matrix[rows, slots], from_pandas=True) for matrix in (values, expected, shares)]
    items = pa.StructArray.from_arrays(
        [pa.array(names, pa.string()).take(slots), *numbers], fields=list(_ITEM)
    )
    lengths = np.zeros(len(alerts) + 1, np.int32)
    lengths[1:][alerts] = told.sum(axis=1)
    return pa.ListArray.from_arrays(lengths.cumsum(dtype=np.int32), items, mask=pa.array(~alerts))


def explain_row(
    names: tuple[str, ...], values: list[float], expected: list[float], shares: list[float]
) -> list[Item]:
    """Return one row's explanation as plain values."""
    first, *rest = sorted(range(len(names)), key=lambda slot: -shares[slot])[:MOST_FIELDS]
    told = [first, *(slot for slot in rest if shares[slot] >= LEAST_SHARE)]
    items = ((names[slot], values[slot], expected[slot], shares[slot]) for slot in told)
    return [dict(zip(_PARTS, (x if x == x else None for x in item), strict=True)) for item in items]

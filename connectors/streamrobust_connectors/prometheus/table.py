"""The answers to several queries as one table: a row for each step and key, and a column for each field."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..formats.columns import check_width
from ..formats.metrics.prometheus import METRIC_NAME, Matrix
from ..formats.metrics.samples import SCHEMA, TIME
from ..names import SeriesNames, join_labels
from ..protocol import StreamError

Ints = NDArray[np.int64]
Key = tuple[str, ...]


class Points(NamedTuple):
    """Values with their keys, as indices into `keys`, and their times in microseconds."""

    keys: Sequence[Key]
    key: Ints
    times: Ints
    values: NDArray[np.float64]


def fields_of(name: str, found: Matrix, names: SeriesNames) -> dict[str, Points]:
    """Share a query's series out among fields. There is just one unless the key leaves labels over."""
    places = [names.place(join_labels(labels | {METRIC_NAME: ""}), name) for labels in found.labels]
    if len(set(places)) < len(places):
        raise StreamError(f"the query {name} gives several series with the same labels: ask for one metric")
    keys, fields = [key for key, _ in places], np.array([field for _, field in places], object)
    distinct, codes = np.unique(fields, return_inverse=True)
    order = np.argsort(codes[found.series], kind="stable")
    shares = np.split(order, np.searchsorted(codes[found.series][order], np.arange(1, len(distinct))))
    return {
        field: Points(keys, found.series[share], found.times[share], found.values[share])
        for field, share in zip(distinct, shares, strict=False)
    }


def table(fields: Mapping[str, Points], blanks: Points, columns: Sequence[str]) -> pa.RecordBatch:
    """Join the fields, in order of time and then of key. The `blanks` are rows with no value."""
    check_width(len(fields))
    every = [blanks, *fields.values()]
    keys = sorted({key for listed in {id(it.keys): it.keys for it in every}.values() for key in listed})
    number = {key: index for index, key in enumerate(keys)}
    times = np.sort(pa.array(np.concatenate([it.times for it in every])).unique().to_numpy())
    cells = [
        np.searchsorted(times, it.times) * len(keys) + np.array([*map(number.get, it.keys)], int)[it.key]
        for it in every
    ]
    is_row = np.zeros(len(times) * len(keys), bool)
    is_row[np.concatenate(cells)] = True
    steps, key = np.divmod(np.flatnonzero(is_row), max(len(keys), 1))
    row_of = np.cumsum(is_row) - 1
    found = {
        name: pa.DictionaryArray.from_arrays(key, pa.array([it[i] for it in keys], pa.string()))
        for i, name in enumerate(columns)
    }
    found[TIME] = pa.array(times[steps], SCHEMA.field(TIME).type)
    for (name, points), its_cells in zip(fields.items(), cells[1:], strict=True):
        found[name] = np.full(len(key), np.nan)
        found[name][row_of[its_cells]] = points.values
    return pa.record_batch(found)

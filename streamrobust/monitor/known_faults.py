"""A file of known faults: a row for each, with its `start`, its `end` and, if it is in one key, that key."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamrobust.pipeline.read.cells import Cells, Floats, no_such_field, to_labels
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.read.times import Times
from streamrobust.pipeline.rows import Rows
from streamrobust_connectors import Batch, StreamError
from streamrobust_connectors.files.sequence import open_stream

from .backtest import Fault

CHUNK_ROWS = 100_000


def read_faults(path: Path, flags: Mapping[str, Any]) -> list[Fault]:
    """Read times as the monitor with these flags does, or row numbers if it has no time."""
    order = flags["time_format"] if flags["time_format"] in ("day-first", "month-first") else None
    clocks = {
        name: Times([name], order, flags["time_zone"]) if flags["time"] else None for name in ("start", "end")
    }
    faults: list[Fault] = []
    with open_stream(path, None, resumable=False) as source:
        for chunk in source.chunks(CHUNK_ROWS):
            for batch in chunk.batches:
                cells = Cells(batch)
                starts, ends = (_moments(cells, batch, name, clock, path) for name, clock in clocks.items())
                cells.reject(ends < starts, "it ends before it starts")
                for reject in cells.rejects()[:1]:
                    raise StreamError(f"{path}, {chunk.letter(batch, reject).place}: {reject.cause}")
                faults += map(Fault, starts.tolist(), ends.tolist(), _keys(cells, batch, flags["key"], path))
    return faults


def _moments(cells: Cells, batch: Batch, name: str, clock: Times | None, path: Path) -> Floats:
    if cells.find(name) is None:
        raise StreamError(f"{path}: {no_such_field(name, cells.columns)}")
    if clock:
        clock.read(cells, rows := Rows(positions=batch.positions))
        return rows.times / 1e6
    numbers = cells.numbers(cells.column(name)).values
    cells.reject(np.isnan(numbers), f"without --time, {name!r} must be a row number")
    return numbers


def _keys(cells: Cells, batch: Batch, key: str | None, path: Path) -> Iterator[str | None]:
    """Read the key's own columns, or else one named `key`."""
    columns, rows = KeyColumns(key), Rows(positions=batch.positions)
    columns.find(cells)
    absent = [name for name in columns.names if cells.find(name) is None]
    if 0 < len(absent) < len(columns.names):
        raise StreamError(f"{path} names part of the key: add a column for {absent[0]!r}")
    columns.read(cells, rows)
    codes, texts = rows.keys if columns.state.names else to_labels(cells.column("key" if key else ""))
    return (texts[code] if code >= 0 else None for code in codes.tolist())

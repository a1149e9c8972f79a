"""Long rows, each with one name and one value, into wide rows with a field for each name.

`--pivot` and all the metric formats come this way. A key has one open row at a time. It is let go as soon as
it has every name that the key has had, and otherwise when the key's next row begins or the key falls behind
the others. It takes the position of the long row that let it go, so no result depends on batch cuts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust_connectors import Batch, Reject
from streamrobust_connectors.formats.messages import MAX_CELLS, batch_of
from streamrobust_connectors.formats.metrics.samples import NAME, SCHEMA, TIME
from streamrobust_connectors.names import LABELS, SeriesNames, fold

from ..rows import Rows
from ..stages import Stage
from .cells import Cells, Labels, to_labels
from .key_columns import KeyColumns
from .rates import Tally, rates
from .times import Times

MAX_SERIES = 2_000  # A key remembers so many names, and then forgets the one that it met first.
JITTER = 0.1  # Times this share of a key's step apart are one time, since collectors stamp each metric anew.
LATE_STEPS = 10  # A new name so many steps behind its key shows a table that is sorted by name.
_TALLY_COLUMNS = SCHEMA.names[SCHEMA.names.index("@temporality") :]
_BLANK = (None, "0", "false")


class _Series(msgspec.Struct):
    """The latest long row of one key and name, and the number of the wide row that it went into."""

    row: int = -1
    time: int = 0
    value: float | str | None = None
    is_numeric: bool = False
    tally: Tally | None = None


class _Key(msgspec.Struct):
    """A key's names, and its latest row, which is open while any of them is `filled`."""

    series: dict[str, _Series] = {}
    row: int = -1
    time: int = 0
    offset: int = 0
    origin: int = 0
    step: int = 0
    filled: int = 0
    fields: dict[str, Any] = {}
    others: dict[str, str | None] = {}  # the cells of the long rows' other columns
    is_idle: bool = False  # whether it has had no long row since the last sweep


class PivotState(msgspec.Struct):
    keys: dict[str, _Key] = {}  # in the order in which their latest rows began
    series: int = 0
    until_sweep: int = 0
    position: int = 0
    partition: int | None = None
    origin: int = 0


class _WideRow(NamedTuple):
    position: int
    key: str
    time: int
    offset: int
    fields: dict[str, Any]
    others: dict[str, str | None]


class Wide(NamedTuple):
    """A batch of wide rows, and their keys and times, which have been read already."""

    batch: Batch
    keys: Labels
    times: np.ndarray
    offsets: np.ndarray


class Pivot(Stage):
    """Runs before the read stages, which then take the wide rows as they would any table.

    Parameters
    ----------
    columns
        Those of the name and of the value.
    times
        The stage that reads times, if there are any. It sees the long rows in place of the wide ones.
    ignored
        Labels to leave out of a metric's key.
    """

    name = "pivot"

    def __init__(
        self,
        columns: Sequence[str],
        keys: KeyColumns,
        times: Times | None,
        ignored: Sequence[str],
        max_keys: int,
    ) -> None:
        if len(columns) != 2 or len({*map(fold, [*columns, *keys.names])}) != 2 + len(keys.names):
            raise ValueError("pivot takes two columns that are not in the key: the name's and the value's")
        self.state = PivotState()
        self.columns, self.times = list(columns), times
        self._keys, self._max_keys = keys, max_keys
        self._series_names = SeriesNames(",".join(keys.names), ignored)
        self._done: list[_WideRow] = []

    def with_key_columns(self, batch: Batch) -> Batch:
        """Give samples of metrics the columns and the names that a key of just some labels calls for."""
        names = self._series_names
        if batch.rows.schema != SCHEMA or names.is_plain or not len(batch.positions):
            return batch
        columns = dict(zip(SCHEMA.names, batch.rows.columns, strict=True))
        series = list(zip(columns[LABELS].to_pylist(), columns[NAME].to_pylist(), strict=True))
        keys, fields = zip(*map({it: names.place(*it) for it in set(series)}.get, series), strict=True)
        columns |= dict(zip(names.columns, map(pa.array, zip(*keys, strict=True)), strict=True))
        columns |= dict.fromkeys(names.ignored_so_far, pa.nulls(len(series))) | {NAME: pa.array(fields)}
        return replace(batch, rows=pa.record_batch(columns))

    def widen(self, cells: Cells, origin: int) -> list[Wide]:
        """Take in long rows, reject the bad ones, and return the wide rows that are now whole."""
        rows = Rows(positions=cells.positions)
        self._keys.read(cells, rows)
        if self.times:
            self.times.read(cells, rows)
        self._keys.require(cells, rows)
        names = to_labels(cells.column(self.columns[0]))
        cells.reject(names.codes < 0, f"{self.columns[0]!r} has no value")
        self.state.partition, self.state.origin = cells.partition, origin
        self._take(cells, rows, names)
        return self._wide()

    def holds_rows(self) -> bool:
        return any(key.filled for key in self.state.keys.values())

    def flush(self) -> list[Wide]:
        """Return the open rows, when the stream ends. The pipeline undoes the change of state."""
        for name, key in self.state.keys.items():
            self._let_go(name, key)
        return self._wide()

    def _take(self, cells: Cells, rows: Rows, names: Labels) -> None:
        state, good = self.state, np.flatnonzero(cells.good)
        is_metrics = cells.find(TIME) is not None
        causes = {}
        for index, position, name, field, time, offset, value, tally, others in self._cells(
            cells, rows.take(good), names, good, is_metrics
        ):
            state.position = position
            key = state.keys.get(name) or self._admit(name)
            if (series := key.series.get(field)) is None:
                if key.step and time < key.time - LATE_STEPS * key.step:
                    causes[index] = f"{field!r} comes after the rows of its time were judged: sort by time"
                    continue
                series = self._add(key, field)
            elif is_metrics and time == series.time and value == series.value:  # a message that came twice
                continue
            if series.is_numeric and isinstance(value, str):
                causes[index], value = f"{field!r} is not a number: {value!r:.60}", None
            if not key.filled or series.row == key.row or abs(time - key.time) > JITTER * key.step:
                self._begin(name, key, time, offset)
            series.row, series.time, series.value = key.row, time, value
            series.is_numeric |= isinstance(value, float)
            if not (tally and tally[0]):
                key.fields[field] = value
            elif value is not None:
                before, series.tally = series.tally, Tally(time, value, *tally[1:])
                key.fields |= rates(field, series.tally, before, tally[0])
            if others and others != key.others:  # so that a mark on any long row holds for the wide one
                key.others = others | {column: it for column, it in key.others.items() if it not in _BLANK}
            key.filled, key.is_idle = key.filled + 1, False
            if key.row and key.filled >= len(key.series):
                self._let_go(name, key)
            state.until_sweep -= 1
            if state.until_sweep <= 0:
                self._sweep(time)
        cells.report_each(causes)

    def _cells(
        self, cells: Cells, rows: Rows, names: Labels, good: np.ndarray, is_metrics: bool
    ) -> Iterator[tuple[Any, ...]]:
        """Yield the good rows as plain values."""
        column = cells.column(self.columns[1]).take(good)
        numbers, is_text = cells.numbers(column)
        values = np.where(np.isnan(numbers), None, numbers)  # type: ignore[call-overload]
        values[is_text] = _texts(to_labels(column.filter(is_text)))
        tallies: Any = repeat(None)
        others: Any = repeat(None)
        if is_metrics and cells.column(_TALLY_COLUMNS[0]).null_count < len(cells.positions):
            tallies = zip(
                *(cells.column(name).take(good).to_pylist() for name in _TALLY_COLUMNS), strict=True
            )
        times = cells.whole(self.times.names if self.times else [])
        used = set(map(fold, [*self.columns, *self._keys.names, *times]))
        if rest := [] if is_metrics else [name for name in cells.names if fold(name) not in used]:
            texts = [_texts(to_labels(cells.column(name).take(good))) for name in rest]
            others = (dict(zip(rest, row, strict=True)) for row in zip(*texts, strict=True))
        return zip(
            good.tolist(),
            rows.positions.tolist(),
            _texts(rows.keys),
            _texts(Labels(names.codes[good], names.texts)),
            rows.times.tolist() or repeat(0),
            rows.offsets.tolist() or repeat(0),
            values.tolist(),
            tallies,
            others,
            strict=False,
        )

    def _admit(self, name: str) -> _Key:
        keys = self.state.keys
        while len(keys) >= self._max_keys:
            stalest = next(iter(keys))
            self._let_go(stalest, keys[stalest])
            self.state.series -= len(keys.pop(stalest).series)
        return keys.setdefault(name, _Key())

    def _add(self, key: _Key, field: str) -> _Series:
        if len(key.series) < MAX_SERIES:
            self.state.series += 1
        else:
            del key.series[next(iter(key.series))]
        return key.series.setdefault(field, _Series())

    def _begin(self, name: str, key: _Key, time: int, offset: int) -> None:
        self._let_go(name, key)
        if key.row >= 0 and time != key.time:
            key.step = abs(time - key.time)
        key.row, key.time, key.offset, key.origin = key.row + 1, time, offset, self.state.origin
        self.state.keys[name] = self.state.keys.pop(name)

    def _let_go(self, name: str, key: _Key) -> None:
        if key.fields:  # a counter's first sample gives none
            self._done.append(
                _WideRow(self.state.position, name, key.time, key.offset, key.fields, key.others)
            )
        key.filled, key.fields, key.others = 0, {}, {}

    def _sweep(self, now: int) -> None:
        """Let go the open rows of keys that have had nothing while each series could have come twice."""
        for name, key in self.state.keys.items():
            is_overdue = key.origin == self.state.origin and key.step and now > key.time + key.step
            if key.filled and key.is_idle and is_overdue:
                self._let_go(name, key)
            key.is_idle = True
        self.state.until_sweep = 2 * self.state.series

    def _wide(self) -> list[Wide]:
        done, self._done = self._done, []
        fields = {name for row in done for name in row.fields}
        size = max(MAX_CELLS // max(len(fields), 1), 1)
        return [self._batch(done[at : at + size], fields) for at in range(0, len(done), size)]

    def _batch(self, rows: list[_WideRow], fields: set[str]) -> Wide:
        positions, keys, times, offsets, _, others = zip(*rows, strict=True)
        batch = batch_of([row.others | row.fields for row in rows], positions, list[Reject]())
        on_request = list({name for cells in others for name in cells} - fields)
        batch = replace(
            batch, partition=self.state.partition, origin=self.state.origin, on_request=on_request
        )
        coded, timed = pa.array(keys).dictionary_encode(), slice(None if self.times else 0)
        labels = Labels(coded.indices.to_numpy().astype(np.int64), coded.dictionary.to_pylist())
        return Wide(batch, labels, np.array(times)[timed], np.array(offsets)[timed])


def _texts(labels: Labels) -> list[Any]:
    return list(np.array([*labels.texts, None], object)[labels.codes])

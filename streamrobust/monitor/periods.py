"""A file of periods, such as known faults or planned work: a row for each, with its `start` and `end`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamrobust.pipeline.read.cells import Cells, no_such_field, to_labels
from streamrobust.pipeline.read.times import ORDERS, Times
from streamrobust.pipeline.read.zones import zone_named
from streamrobust.pipeline.rows import Rows
from streamrobust_connectors import Batch, StreamError
from streamrobust_connectors.files.sequence import FileSequence
from streamrobust_connectors.names import (
    LABELS,
    fold,
    join_key,
    join_labels,
    key_columns,
    split_key,
    split_labels,
)

MAX_PERIODS = 100_000
ANY = "*"
NO_LABELS = {"start", "end", "date", "key", "note", "notes", "comment", "description", "reason", "why"}
TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:[\d.]+)?\s?([ap]m)?", re.IGNORECASE)
NAMES_MIDNIGHT = re.compile(r":|\d \d\d?\.\d\d|\dT\d|^\d{9}|^\d+\.\d+$")  # as opposed to a date alone
ISO_ADVICE = "write it as 2024-03-14 15:09"


class Period(NamedTuple):
    """From `start` to `end`, both included: in microseconds since 1970, or without a time in rows.

    `key` has a value for each of the key's columns, in which "*" stands for any text. Without values, the
    period is of all keys. For series of metrics, it has the `labels` that they must have instead.
    """

    start: int
    end: int
    key: tuple[str, ...] = ()
    labels: tuple[tuple[str, str], ...] = ()

    @property
    def key_text(self) -> str:
        return join_labels(dict(self.labels)) if self.labels else join_key(self.key)

    def covers(self, key: str) -> bool:
        if self.labels:
            has = {fold(name): value for name, value in split_labels(key).items()}
            return all(fold(name) in has and _matches(has[fold(name)], it) for name, it in self.labels)
        values = split_key(key, len(self.key))
        return len(values) == len(self.key) and all(map(_matches, values, self.key))


def _matches(value: str, pattern: str) -> bool:
    if ANY not in pattern:
        return value == pattern
    return fnmatchcase(value, re.sub(r"([?[])", r"[\1]", pattern))


def read_periods(
    path: Path,
    *,
    key: str | None,
    timed: bool,
    time_format: str | None = None,
    time_zone: str | None = None,
    strict: bool = False,
) -> list[Period]:
    """Read periods for a monitor with these settings.

    An end that is a date alone takes in that whole day, and one that is a time of day alone is the next such
    time after the start. A row with no end ends where it starts. With a column `date`, the start may be a
    time of day too. The key is in its own columns, or in one named `key`, and an empty cell means any.
    `strict` refuses a file with no such column, if it has another that may be meant to select keys.
    """
    try:
        cells, places = _table(path)
    except StreamError as error:
        raise StreamError(f"{path}: {_without_flags(error)}") from None
    if not places:
        return []
    for name in ("start", "end"):
        if cells.find(name) is None:
            raise StreamError(f"{path}: {no_such_field(name, cells.columns)}")
    try:
        spans = _times(cells, time_format, time_zone) if timed else _rows(cells)
        for row, (start, end) in enumerate(spans):
            if end < start:
                raise _BadRowError(row, "it ends before it starts")
    except _BadRowError as error:
        raise StreamError(f"{path}, {places[error.row]}: {error.cause}") from None
    if key == LABELS:
        return [Period(*span, labels=its) for span, its in zip(spans, _labels(cells), strict=True)]
    is_named = any(cells.find(name) is not None for name in ("key", *key_columns(key, cells.columns)))
    if (
        strict
        and key
        and not is_named
        and (others := [it for it in cells.columns if fold(it) not in NO_LABELS])
    ):
        raise StreamError(
            f"{path}: {others[0]!r} is not the key: add a column {key!r}, and leave it empty for all keys"
        )
    return [Period(*span, its_key) for span, its_key in zip(spans, _keys(cells, key), strict=True)]


class _BadRowError(Exception):
    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


def _table(path: Path) -> tuple[Cells, list[str]]:
    """Return the whole file as text, and where each of its rows is."""
    tables, places = [], list[str]()
    with FileSequence(path, None, resumable=False) as source:
        for chunk in source.chunks(MAX_PERIODS):
            for batch in chunk.batches:
                for reject in batch.rejects[:1]:
                    raise StreamError(f"{chunk.letter(reject).place}: {reject.cause}")
                if len(places) + len(batch.rows) > MAX_PERIODS:
                    raise StreamError(f"there are more than {MAX_PERIODS:,} periods")
                cells = Cells(batch)
                tables.append(pa.table({it: to_labels(cells.columns[it]).to_arrow() for it in cells.columns}))
                cells.report(cells.good, "")
                places += [chunk.letter(row).place for row in cells.rejects()]
    whole = pa.concat_tables(tables, promote_options="default") if places else pa.table({})
    return _cells({name: whole[name].to_pylist() for name in whole.column_names}), places


def _without_flags(error: StreamError) -> str:
    """The flags that say how a file was saved are for the data, and do not reach this file."""
    advice = ": save it as CSV in UTF-8, with start and end among the names in its first line"
    return re.sub(r": (pass|check) --.*", advice, str(error))


def _cells(columns: dict[str, list[str | None]]) -> Cells:
    rows = pa.record_batch({name: pa.array(texts, pa.string()) for name, texts in columns.items()})
    return Cells(Batch(rows, np.arange(len(rows)), fixed_columns=True))


def _rows(cells: Cells) -> list[tuple[int, int]]:
    starts = cells.numbers(cells.column("start")).values
    ends, is_text = cells.numbers(cells.column("end"))
    for row in np.flatnonzero(np.isnan(starts) | is_text)[:1].tolist():
        raise _BadRowError(row, "without --time, the start and the end must be row numbers")
    return [
        (int(start), int(start if np.isnan(end) else end)) for start, end in zip(starts, ends, strict=True)
    ]


def _times(cells: Cells, time_format: str | None, time_zone: str | None) -> list[tuple[int, int]]:
    dates, starts, ends = (cells.column(name).to_pylist() for name in ("date", "start", "end"))
    texts, clocks = [], []
    for row, (date, start, end) in enumerate(zip(dates, starts, ends, strict=True)):
        if not (start := start or date):
            raise _BadRowError(row, "'start' has no value")
        start = f"{date} {start}" if date and TIME_OF_DAY.fullmatch(start) else start
        clocks.append(bool(end and TIME_OF_DAY.fullmatch(end)))
        texts += [start, f"1970-01-01 {end}Z" if clocks[-1] else end or start]
    moments, zone = _moments(texts, time_format, time_zone), zone_named(time_zone) if time_zone else UTC
    epoch, tick = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)

    def midnight(moment: int, days: int = 0, later: int = 0) -> int:
        """Return the start of a local day, or a time of that day by the local clock."""
        day = (epoch + moment * tick).astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0)
        return (day + timedelta(days=days, microseconds=later) - epoch) // tick

    spans = []
    for start, end, text, is_clock in zip(moments[::2], moments[1::2], texts[1::2], clocks, strict=True):
        if is_clock:
            end = midnight(start, days=midnight(start, later=end) < start, later=end)
        elif end == midnight(end) and not NAMES_MIDNIGHT.search(text):
            end = midnight(end, days=1) - 1
        spans.append((start, end))
    return spans


def _moments(texts: list[str], time_format: str | None, time_zone: str | None) -> list[int]:
    """Read each row's start and end. Any date in the file may show whether the day or the month is first."""
    pattern = time_format or ""
    given = ORDERS[pattern.index("%m") < pattern.index("%d")] if "%m" in pattern and "%d" in pattern else None
    given = time_format if time_format in ORDERS else given
    as_data = _parsed(texts, time_format, time_zone) if time_format else [None] * len(texts)
    readings = [
        [it if own is None else own for own, it in zip(as_data, _parsed(texts, way, time_zone), strict=True)]
        for way in ([given] if given else ORDERS)
    ]
    best, *others = sorted(readings, key=lambda times: times.count(None))
    if None in best:
        at = best.index(None)
        raise _BadRowError(at // 2, f"{texts[at]!r:.60} is not a time: {ISO_ADVICE}")
    for other in (times for times in others if None not in times):
        for at in (at for at, time in enumerate(other) if time != best[at]):
            raise _BadRowError(at // 2, f"cannot tell the day from the month in {texts[at]!r}: {ISO_ADVICE}")
    return [time for time in best if time is not None]


def _parsed(texts: list[str], time_format: str | None, time_zone: str | None) -> list[int | None]:
    cells = _cells({"time": [*texts]})
    with suppress(StreamError):  # which is about numbers that may be several kinds of time
        Times(["time"], time_format, time_zone).read(cells, rows := Rows(positions=cells.positions))
        return [time if good else None for time, good in zip(rows.times.tolist(), cells.good, strict=True)]
    return [None] * len(texts)


def _keys(cells: Cells, key: str | None) -> Iterator[tuple[str, ...]]:
    names = key_columns(key, cells.columns)
    if any(cells.find(name) is not None for name in names):
        rows = zip(*(cells.column(name).to_pylist() for name in names), strict=True)
        return (tuple(value or ANY for value in row) if any(row) else () for row in rows)
    return ((text,) if text else () for text in cells.column("key" if key else "").to_pylist())


def _labels(cells: Cells) -> Iterator[tuple[tuple[str, str], ...]]:
    """Labels are in columns of their own, or in one named `key`, as in "job=web,port=80"."""
    columns = {name: it.to_pylist() for name, it in cells.columns.items() if fold(name) not in NO_LABELS}
    for row, text in enumerate(cells.column("key").to_pylist()):
        labels = {name: values[row] for name, values in columns.items() if values[row]}
        yield tuple((labels | (split_labels(text) or {"key": text} if text else {})).items())

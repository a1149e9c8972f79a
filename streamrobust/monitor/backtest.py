"""Pages at several sensitivities from one pass over history, set against the faults that are known."""

import bisect
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamrobust.pipeline.read.cells import Cells, no_such_field
from streamrobust.pipeline.rows import Rows
from streamrobust.pipeline.stages import KeyedBatch, KeyStage, ReadStage
from streamrobust_connectors import Batch, Result, StreamError

from .findings import Findings
from .incidents.stage import Tracking
from .incidents.state import Record
from .monitor import Monitor
from .rows import MonitorRows

FACTORS = (0.5, 0.7, 1.0, 1.4, 2.0)  # times the sensitivity that was asked for
BEFORE, AFTER = 5, 10  # of a key's rows around a fault, in which a page catches it
JOINED = 10  # labelled rows up to so many of their key's rows apart are one fault
WEEK_SECONDS, WEEK_ROWS = 604_800, 10_080  # without a time, a row counts as a minute


class Fault(NamedTuple):
    """From `start` to `end`, in seconds since 1970 or else in rows, in one key or with None in any."""

    start: float
    end: float
    key: str | None = None


class Page(NamedTuple):
    key: str
    at: float


class Outcome(NamedTuple):
    """`per_week` counts the false pages of one key, or without labels all its pages."""

    sensitivity: float
    pages: int
    caught: int
    missed: list[Fault]
    false_pages: int
    per_week: float
    delay: float  # the median, in seconds or rows


@dataclass
class _Key:
    rows: int = 0
    first: float = math.inf
    last: float = -math.inf
    extent: tuple[float, float] = (math.inf, -math.inf)  # of all its times, wrong ones too
    faults: list[Fault] = field(default_factory=list)
    labelled_at: float = -math.inf  # the count of rows at the last that was labelled


class _History(ReadStage[Rows]):
    """Keeps each key's span and labelled rows, and the moments of the latest batch."""

    name = "history"

    def __init__(self, column: str | None) -> None:
        self.keys: dict[str, _Key] = {}
        self._column, self._positions = column, np.zeros(0, np.int64)
        self._moments: np.ndarray = np.zeros(0)

    def read(self, cells: Cells, rows: Rows) -> None:
        codes, names = rows.keys
        if not len(good := np.flatnonzero(cells.good & (codes >= 0))):
            return
        self._positions = rows.positions[good]
        self._moments = rows.times[good] / 1e6 if len(rows.times) else self._positions * 1.0
        is_labelled = self._labels(cells)[good]
        order = np.argsort(codes[good], kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(codes[good][order])) + 1):
            name, moments = names[codes[good[own[0]]]], self._moments[own]
            key = self.keys.setdefault(name, _Key())
            for i in np.flatnonzero(is_labelled[own]).tolist():
                start = (
                    key.faults.pop().start if key.rows + i - key.labelled_at <= JOINED else moments.item(i)
                )
                key.faults.append(Fault(start, moments.item(i), name))
                key.labelled_at = key.rows + i
            key.rows += len(own)
            key.first, key.last = min(key.first, moments.item(0)), moments.item(-1)
            key.extent = min(key.extent[0], moments.min()), max(key.extent[1], moments.max())

    def _labels(self, cells: Cells) -> np.ndarray:
        if self._column is None:
            return np.zeros(len(cells.positions), bool)
        if cells.fixed and cells.find(self._column) is None:
            raise StreamError(f"--labels is no file, and {no_such_field(self._column, cells.columns)}")
        values, is_text = cells.numbers(column := cells.column(self._column))
        if is_text.any():
            word = column[int(is_text.argmax())].as_py()
            raise StreamError(
                f"a label must be 1 or true for a fault and 0 or false otherwise, not {word!r:.40}"
            )
        return values > 0

    def moment(self, position: int) -> float:
        return self._moments.item(min(int(self._positions.searchsorted(position)), len(self._moments) - 1))


class _Trial(KeyStage[Any, MonitorRows, Findings]):
    """Follows incidents at one sensitivity, and keeps the pages."""

    KeyState = Tracking.KeyState

    def __init__(self, tracking: Tracking, history: _History) -> None:
        self.name = tracking.name = f"trial at {tracking.sensitivity}"  # type: ignore[misc]
        self.tracking, self.pages, self._history = tracking, list[Page](), history
        self._paged: set[tuple[str, int]] = set()

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        for record in first_critical(self.tracking.follow(batch, found.scores), self._paged):
            self.pages.append(Page(record["key"], self._history.moment(record["row"])))

    def move_fields(self, state: Any, before: tuple[str, ...], after: tuple[str, ...]) -> None:
        self.tracking.move_fields(state, before, after)


def first_critical(records: Sequence[Record], paged: set[tuple[str, int]]) -> list[Record]:
    """Return the records that are pages. `paged` holds the open incidents that have had theirs."""
    pages = []
    for record in records:
        identity = record.get("key", ""), record["incident"]
        if record["severity"] == "critical" and identity not in paged:
            pages.append(record)
            paged.add(identity)
        if record["status"] == "closed":
            paged.discard(identity)
    return pages


class Backtest(Monitor):
    """A monitor that writes its pages alone, and meanwhile tries other sensitivities.

    `labels` is the column that marks faulty rows, or the known faults, or None.
    """

    def __init__(self, labels: str | Sequence[Fault] | None, flags: Mapping[str, Any]) -> None:
        column = labels if isinstance(labels, str) else None
        ignored = [*flags.get("ignore", ()), *filter(None, [column])]
        super().__init__(**{**flags, "emit": "incidents", "ignore": ignored})
        self._labels, self._history, self._paged = labels, _History(column), set[tuple[str, int]]()
        sensitivities = (round(self._tracking.sensitivity * factor, 4) for factor in FACTORS)
        self._trials = [
            _Trial(self._tracking.at(sensitivity), self._history) for sensitivity in sensitivities
        ]
        stages = self._stages
        self._stages = replace(
            stages, read=[*stages.read, self._history], for_each_key=[*stages.for_each_key, *self._trials]
        )
        self._reader.state.unmatched = list(flags.get("ignore", ()))  # the history has a better message

    def process(self, batch: Batch) -> Result:
        return self._only_pages(super().process(batch))

    def finish(self) -> Result:
        return self._only_pages(super().finish())

    def _only_pages(self, result: Result) -> Result:
        pages = first_critical(result.output.to_pylist(), self._paged)
        return Result(pa.RecordBatch.from_pylist(pages, result.output.schema), result.rejects)

    def faults(self) -> list[Fault]:
        """Return the known faults that fall within the history."""
        keys = self._history.keys
        if self._labels is None or isinstance(self._labels, str):
            return [fault for key in keys.values() for fault in key.faults]
        first, last = min(key.extent[0] for key in keys.values()), max(key.extent[1] for key in keys.values())
        return [it for it in self._labels if it.key in (None, *keys) and it.start <= last and it.end >= first]

    def left_out(self) -> list[Fault]:
        """Return the known faults of a key that never came, or outside the history."""
        used = set(self.faults())
        return [] if isinstance(self._labels, str) else [it for it in self._labels or () if it not in used]

    def outcomes(self) -> list[Outcome]:
        """Return how each sensitivity did."""
        keys, faults, settings = self._history.keys, self.faults(), self._settings
        spans = {name: max(key.last - key.first, 0.0) for name, key in keys.items()}
        steps = {name: self._every or spans[name] / max(key.rows - 1, 1) for name, key in keys.items()}
        weeks = (
            sum(spans.values()) / WEEK_SECONDS
            if settings["time"]
            else sum(it.rows for it in keys.values()) / WEEK_ROWS
        )
        return [judged(it.tracking.sensitivity, it.pages, faults, steps, weeks) for it in self._trials]


def judged(
    sensitivity: float, pages: list[Page], faults: list[Fault], steps: dict[str, float], weeks: float
) -> Outcome:
    """Match pages with faults. `steps` are the usual distances between each key's rows."""
    pages, longest = sorted(pages, key=lambda page: page.at), max(steps.values())
    moments, true, delays, missed = [page.at for page in pages], set(), [], []
    for fault in faults:
        start, end, key = fault
        near = range(
            bisect.bisect_left(moments, start - BEFORE * longest),
            bisect.bisect(moments, end + AFTER * longest),
        )
        own = (i for i in near if key in (None, pages[i].key))
        hits = [
            i
            for i in own
            if start - BEFORE * steps[pages[i].key] <= moments[i] <= end + AFTER * steps[pages[i].key]
        ]
        true.update(hits)
        missed += [] if hits else [fault]
        delays += [max(moments[i] - start, 0.0) for i in hits[:1]]
    false, delay = len(pages) - len(true), statistics.median(delays) if delays else math.nan
    per_week = false / weeks if weeks else math.nan
    return Outcome(sensitivity, len(pages), len(delays), missed, false, per_week, delay)

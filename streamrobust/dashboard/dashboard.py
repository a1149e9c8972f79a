"""All that the page and the metrics know of a run. One thread writes it, and others read it."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

import numpy as np

from streamrobust.compiler.jit import Ints, Matrix
from streamrobust.monitor import Incident, Scored
from streamrobust.pipeline.keys import MAX_KEYS, KeyRows
from streamrobust.pipeline.read.fields import MAX_FIELDS
from streamrobust_connectors import Progress
from streamrobust_connectors.names import LABELS, labels_of

from .backtest import BacktestResults
from .buckets import Parts, ScoredRows
from .excerpts import FAVOURED, Span
from .history import History, compile_kernels
from .ledger import Ledger, is_open, is_page, latest_and_worst, rank
from .roster import Name, Roster


class Dashboard:
    """Observes monitors and their progress. Readers hold `lock`, and only for as long as it takes to copy.

    Parameters
    ----------
    source, key
        What to call the stream and its keys.

    Attributes
    ----------
    last_row_time, last_good_time
        When a row was last read, and when one that was not bad, by the clock.
    is_restored
        Whether a monitor has taken up saved state.
    latest_at
        The time or position that most keys have reached.
    notes
        The lines of the run's summary, of the form "Title: text".
    counts
        What this process has seen: "scored" rows, "alerts", incidents that "opened" and turned "critical",
        and "pages".
    """

    def __init__(self, source: str, key: str | None = None, *, max_keys: int = MAX_KEYS) -> None:
        self.source, self.key = source, key
        self.url: str | None = None  # once it is served
        self.lock = threading.Lock()
        self.status: Literal["running", "finished", "stopped"] = "running"
        self.started = time.time()
        self.progress = Progress()
        self.last_row_time: float | None = None
        self.last_good_time: float | None = None
        self.is_restored = False
        self.timed, self.threshold = False, 0.0
        self.fields: tuple[str, ...] = ()
        self.key_columns: Sequence[str] = ()
        self.every: float | None = None
        self.latest_at = 0.0
        self.notes: list[str] = []
        self.backtest = BacktestResults()
        self.counts: Counter[str] = Counter()
        self.alerts_by_field: Counter[str] = Counter()
        self.closed_by_kind: Counter[str] = Counter()
        self.history, self.ledger = History(), Ledger()
        self.roster = Roster(max_keys, lambda: list(map(self.slot_of, self.ledger.open.values())))
        self._rows = ScoredRows()
        self._writer = ThreadPoolExecutor(1, "dashboard")
        self._writing: Future[None] | None = None

    def on_progress(self, progress: Progress) -> None:
        before, self.progress = self.progress, replace(progress)
        if (new := progress.rows - max(before.rows, progress.resumed)) > 0:
            self.last_row_time = time.time()
            if new > progress.rejected - max(before.rejected, progress.resumed_rejected):
                self.last_good_time = self.last_row_time
        if progress.partitions != before.partitions:
            self.catch_up()
            with self.lock:
                left = set(before.partitions or ()).difference(progress.partitions or ())
                for record in [it for it in self.ledger.open.values() if it.partition in left]:
                    self.ledger.remove(record.id)  # Only the partition's new worker knows how it goes on.
                    self.history.excerpts.drop(record.id)

    def on_summary(self, lines: list[str]) -> None:
        self.notes = lines

    def on_scored(self, scored: Scored) -> None:
        """Hand the rows to the dashboard's own thread, which takes them in while the stream reads on."""
        self.catch_up()
        self._writing = self._writer.submit(self._take, scored)

    def catch_up(self) -> None:
        """Wait until the last rows have been taken in."""
        if self._writing:
            self._writing.result()

    def end(self, progress: Progress) -> None:
        self.catch_up()
        self.on_progress(progress)
        self.status = "stopped" if progress.stopped else "finished"

    def has_moved(self, name: Name) -> bool:
        """Tell whether a key's partition has gone to another worker."""
        held = self.progress.partitions
        return held is not None and name.partition is not None and name.partition not in held

    def labels(self, key: str) -> dict[str, str]:
        """Return the value of each of a key's columns."""
        return labels_of(key, [LABELS] if self.key == LABELS else self.key_columns)

    def slot_of(self, record: Incident) -> int:
        """Every incident in the ledger has its key in the roster."""
        return self.roster.slots[Name.of(record).id]

    def add_fields(self, names: Sequence[str]) -> None:
        if names != self.fields:
            self.fields = tuple(dict.fromkeys([*self.fields, *names]))[:MAX_FIELDS]
            self._rows.resize("fields", len(self.fields))

    def admit(self, keys: list[str], partition: int | None) -> Ints:
        """Return the slots of at most `roster.limit` keys. Others may lose theirs, and all that they had."""
        slots, emptied = self.roster.admit(keys, partition)
        self.history.resize(len(self.roster.tally), len(self.fields))
        if emptied:
            self.history.forget(emptied)
            self.ledger.drop([it for it in self.ledger.records() if Name.of(it).id not in self.roster.slots])
        return slots

    def trim(self) -> None:
        """Let go of the incidents and excerpts that are past their time or their room."""
        excerpts = self.history.excerpts
        self.ledger.drop(surplus := self.ledger.surplus())
        for record in surplus:
            excerpts.drop(record.id)
        if excerpts.is_full:
            records = self.ledger.records()
            pages = latest_and_worst(list(filter(is_page, records)), FAVOURED)
            excerpts.thin({record.id for record in latest_and_worst(records, FAVOURED) + pages})

    def _take(self, scored: Scored) -> None:
        if not self.counts["scored"]:
            compile_kernels()  # before taking the lock, so that the page answers meanwhile
        with self.lock:
            key_rows = scored.key_rows
            if key_rows:
                self._load(scored)
                self.latest_at = float(np.median(self._rows.at[[rows.stop - 1 for _, rows in key_rows]]))
            if scored.incidents:
                silent = {record.key for record in scored.incidents}.difference(key for key, _ in key_rows)
                no_rows = slice(len(scored.scores), len(scored.scores))
                key_rows = key_rows + [KeyRows(key, no_rows) for key in sorted(silent)]
            partition = scored.incidents[0].partition if scored.incidents else scored.partition
            for first in range(0, len(key_rows), self.roster.limit):
                self._add(scored, key_rows[first : first + self.roster.limit], partition)
            for key in scored.evicted:
                if (slot := self.roster.slots.get(Name(key, scored.partition).id)) is not None:
                    self.roster.tally["retired"][slot] = True
            self.trim()

    def _load(self, scored: Scored) -> None:
        """Hand the rows to the kernel, with their fields in the dashboard's order."""
        self.timed, self.threshold = scored.times is not None, scored.threshold
        self.key_columns, self.every = scored.key_columns, scored.every
        self.add_fields(names := scored.names)
        rows = self._rows
        rows.threshold = scored.threshold
        rows.at = np.ascontiguousarray(scored.positions if scored.times is None else scored.times, float)
        rows.positions = np.ascontiguousarray(scored.positions, np.int64)
        rows.scores = np.ascontiguousarray(scored.scores, float)
        rows.values = aligned(scored.values, names, self.fields)
        rows.expected = aligned(scored.expected, names, self.fields)
        rows.shares = aligned(scored.shares, names, self.fields, 0.0)
        if scored.forecasts is not None and scored.margins is not None:
            rows.forecasts = aligned(scored.forecasts, names, self.fields)
            rows.margins = aligned(scored.margins, names, self.fields)

    def _add(self, scored: Scored, key_rows: Sequence[KeyRows], partition: int | None) -> None:
        """Take in the records and the rows of these keys, some of which may have no rows."""
        keys = [key for key, _ in key_rows]
        slots = self.admit(keys, partition)
        starts = np.array([rows.start for _, rows in key_rows], np.int64)
        stops = np.array([rows.stop for _, rows in key_rows], np.int64)
        parts = self.roster.without_replayed(self._rows, Parts(slots, starts, stops))
        places, news = dict(zip(keys, range(len(keys)), strict=True)), {}
        for record in scored.incidents:
            if record.key in places and self.ledger.is_news(record):
                self._count_incident(record, slots.item(places[record.key]))
                self.ledger.put(record)
                news[record.id] = record
        spans = [
            Span(it.id, places[it.key], it.start_row, None if is_open(it) else it.end_row, rank(it))
            for it in (self.ledger.open | news).values()
            if it.partition == partition and it.key in places
        ]
        spans += self.backtest.spans(self._rows, parts, places, timed=self.timed) if scored.key_rows else ()
        self.history.excerpts.follow(spans, self._rows, parts)
        if (has_rows := parts.starts < parts.stops).any():
            parts = Parts(*(column[has_rows] for column in parts))
            self.counts["scored"] += int((parts.stops - parts.starts).sum())
            self._count_alerts(scored, self.roster.add(self._rows, parts))
            self.history.add(self._rows, parts)

    def _count_incident(self, record: Incident, slot: int) -> None:
        held, tally = self.ledger.get(record.id), self.roster.tally[slot]
        if held is None:
            self.counts["opened"] += 1
            tally["incidents"] += 1
        if record.is_critical and not (held and held.is_critical):
            self.counts.update(critical=1, pages=is_page(record))
            tally["critical"] += 1
        if not is_open(record):
            self.closed_by_kind[record.kind] += 1
        tally["magnitude"] = max(tally["magnitude"], record.magnitude)

    def _count_alerts(self, scored: Scored, alerts: Ints) -> None:
        self.counts["alerts"] += len(alerts)
        is_rare = np.array([row in scored.rare for row in alerts.tolist()], bool)
        self.alerts_by_field.update(scored.rare[row][0].field for row in alerts[is_rare].tolist())
        leads = self._rows.shares[alerts[~is_rare]].argmax(axis=1).tolist() if self.fields else []
        self.alerts_by_field.update(self.fields[j] for j in leads)


def aligned(matrix: Matrix, names: Sequence[str], fields: Sequence[str], absent: float = np.nan) -> Matrix:
    """Reorder the last axis. The partitions of a topic, and saved state, may have other orders of fields."""
    if tuple(names) == tuple(fields):
        return np.ascontiguousarray(matrix, float)
    padded = np.concatenate([matrix, np.full((*matrix.shape[:-1], 1), absent)], axis=-1)
    return padded.take([names.index(name) if name in names else -1 for name in fields], axis=-1)

"""All that the page and the metrics know of a run. One thread writes it, and others read it."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from streamrobust.compiler.jit import Ints, Matrix
from streamrobust.pipeline.keys import MAX_KEYS, KeyRows
from streamrobust.pipeline.read.fields import MAX_FIELDS
from streamrobust_connectors import Progress

from ..monitor import Scored
from .history import History, compile_kernels
from .ledger import CRITICAL, Incident, Ledger, weigh
from .notes import Range, Table
from .roster import Name, Roster
from .traces import Stretch

STORM = 1_000  # incidents in one stretch, past which rows are kept only for those on the run's own list


class Board:
    """Observes monitors and their progress. Readers hold `lock`, and only for as long as it takes to copy.

    Parameters
    ----------
    source, key
        What to call the stream and its keys.

    Attributes
    ----------
    notes
        The lines of the run's summary, of the form "Title: text".
    latest_at
        The time or position that most keys have reached.
    """

    def __init__(self, source: str, key: str | None = None, *, max_keys: int = MAX_KEYS) -> None:
        self.source, self.key = source, key
        self.url: str | None = None  # once it is served
        self.lock = threading.Lock()
        self.status: Literal["running", "finished", "stopped"] = "running"
        self.started = time.time()
        self.progress = Progress()
        self.last_row_time: float | None = None
        self.timed, self.threshold = False, 0.0
        self.fields: tuple[str, ...] = ()
        self.key_columns: Sequence[str] = ()
        self.every: float | None = None
        self.latest_at = 0.0
        self.notes: list[str] = []
        self.ranges: list[Range] = []
        self.tables: list[Table] = []
        self.alerts = 0
        self.alerts_by_field: Counter[str] = Counter()
        self.roster, self.history, self.ledger = Roster(max_keys), History(), Ledger()
        self._stretch = Stretch()
        self._writer = ThreadPoolExecutor(1, "board")
        self._writing: Future[None] | None = None

    def on_progress(self, progress: Progress) -> None:
        if progress.rows > max(self.progress.rows, progress.resumed):
            self.last_row_time = time.time()
        before, self.progress = self.progress.partitions, replace(progress)
        if progress.partitions != before:
            self.catch_up()
            with self.lock:
                self.ledger.suspend([i for i in self.ledger.open if self.has_moved(self.roster.names[i])])

    def on_summary(self, lines: list[str]) -> None:
        self.notes = lines

    def has_moved(self, name: Name) -> bool:
        """Tell whether a key's partition has gone to another worker."""
        held = self.progress.partitions
        return held is not None and name.partition is not None and name.partition not in held

    def end(self, progress: Progress) -> None:
        self.catch_up()
        self.on_progress(progress)
        self.status = "stopped" if progress.stopped else "finished"

    def on_scored(self, scored: Scored) -> None:
        """Hand the rows to the board's own thread, which takes them in while the stream reads on."""
        self.catch_up()
        self._writing = self._writer.submit(self._take, scored)

    def catch_up(self) -> None:
        """Wait until the last rows have been taken in."""
        if self._writing:
            self._writing.result()

    def ranking(self, *, lately: bool) -> Ints:
        """Return the slots in use, by what is open and then what is fresh, or else by their worst ever."""
        tally = self.roster.tally
        weights = tally["lately" if lately else "worst"].copy()
        tiers = np.zeros(len(tally), int) if lately else np.sign(self.ledger.counts[:, CRITICAL])
        for slot, incidents in self.ledger.open.items() if lately else ():
            is_critical, weights[slot] = max(incident.rank for incident in incidents.values())
            tiers[slot] = 1 + is_critical
        ranked = np.lexsort((-weights, -tiers))
        return ranked[tally["seen"][ranked] > 0]

    def _take(self, scored: Scored) -> None:
        if not self.roster.names:
            compile_kernels()  # before taking the lock, so that the page answers meanwhile
        with self.lock:
            self.timed, self.threshold = scored.times is not None, scored.threshold
            self.key_columns, self.every = scored.key_columns, scored.every
            self._load(scored)
            evicted = (Name(key, scored.partition).id for key in scored.evicted)
            self.ledger.suspend(self.roster.slots[id] for id in evicted if id in self.roster.slots)
            groups = scored.key_rows
            if not len(scored.scores):
                return
            if groups:
                self.latest_at = float(np.median(self._stretch.at[[rows.stop - 1 for _, rows in groups]]))
            if silent := {record.key for record in scored.incidents}.difference(key for key, _ in groups):
                groups = groups + [
                    KeyRows(key, slice(len(scored.scores), len(scored.scores))) for key in sorted(silent)
                ]
            for first in range(0, len(groups), self.roster.limit):
                self._add(scored, groups[first : first + self.roster.limit])
            if self.history.excerpts.is_full:
                self.history.excerpts.thin(self.ledger.listed())

    def _load(self, scored: Scored) -> None:
        """Hand the rows to the kernel, with their fields in the board's order."""
        names, stretch = scored.names, self._stretch
        if names != self.fields:
            self.fields = tuple(dict.fromkeys(self.fields + names))[:MAX_FIELDS]
            stretch.resize("fields", len(self.fields))
        stretch.threshold = scored.threshold
        stretch.at = np.ascontiguousarray(scored.positions if scored.times is None else scored.times, float)
        stretch.positions = np.ascontiguousarray(scored.positions, np.int64)
        stretch.scores = np.ascontiguousarray(scored.scores, float)
        stretch.values = _aligned(scored.values, names, self.fields, np.nan)
        stretch.expected = _aligned(scored.expected, names, self.fields, np.nan)
        stretch.shares = _aligned(scored.shares, names, self.fields, 0.0)
        if scored.forecasts is not None and scored.margins is not None:
            stretch.forecasts = _aligned(scored.forecasts, names, self.fields, np.nan)
            stretch.margins = _aligned(scored.margins, names, self.fields, np.nan)

    def _add(self, scored: Scored, groups: Sequence[KeyRows]) -> None:
        """Take in the rows and records of these keys. A silent key has a group with no rows."""
        roster = self.roster
        room = len(roster.tally)
        slots, emptied = roster.admit([group.key for group in groups], scored.partition)
        self.history.resize(len(roster.tally), len(self.fields))
        if len(roster.tally) > room:
            self.ledger.resize(len(roster.tally))
        for slot in emptied.tolist():
            self.history.forget(slot)
            self.ledger.forget(slot)
        starts = np.array([group.rows.start for group in groups], np.int64)
        stops = np.array([group.rows.stop for group in groups], np.int64)
        known = roster.tally["position"][slots]  # after a rebalance, a topic's rows may come a second time
        heard = np.flatnonzero(starts < stops)
        for i in heard[scored.positions[starts[heard]] <= known[heard]].tolist():
            starts[i] += np.searchsorted(scored.positions[groups[i].rows], known[i], "right")
        roster.fade(int((stops - starts).sum()))
        places = {group.key: i for i, group in enumerate(groups)} if scored.incidents else {}
        incidents = self._note_incidents(scored, {key: slots.item(i) for key, i in places.items()})
        for incident in incidents:
            new = slice(starts[places[incident.name.key]], stops[places[incident.name.key]])
            self.history.excerpts.note(incident, scored.positions[new], scored.scores[new])
        self._note_alerts(scored, slots, starts, stops)
        roster.tally["rows"][slots] += stops - starts
        roster.tally["position"][slots[heard]] = np.maximum(known[heard], scored.positions[stops[heard] - 1])
        self.history.add(self._stretch, slots, starts, stops)

    def _note_alerts(self, scored: Scored, slots: Ints, starts: Ints, stops: Ints) -> None:
        scores, tally = self._stretch.scores, self.roster.tally
        if not len(rows := np.flatnonzero(scores >= self.threshold)):
            return
        groups = np.searchsorted(starts, rows, "right") - 1
        is_ours = (groups >= 0) & (rows < stops[groups])
        rows, owners = rows[is_ours], slots[groups[is_ours]]
        self.alerts += len(rows)
        np.add.at(tally["alerts"], owners, 1)
        np.maximum.at(tally["peak"], owners, scores[rows])
        self.roster.blame(owners, scores[rows], scored.positions.max() - scored.positions[rows])
        is_rare = np.isin(rows, list(scored.rare))
        self.alerts_by_field.update(scored.rare[row][0].field for row in rows[is_rare].tolist())
        if self.fields:
            leads = self._stretch.shares[rows[~is_rare]].argmax(axis=1)
            self.alerts_by_field.update(self.fields[j] for j in leads.tolist())

    def _note_incidents(self, scored: Scored, slots: dict[str, int]) -> list[Incident]:
        """Take in the records of these keys, and return the incidents whose rows are worth keeping."""
        known, ledger = self.roster.tally["position"], self.ledger
        rows_a_step = None if self.timed else len(self.roster.slots)
        noted: dict[tuple[int, int], Incident] = {}
        for record in msgspec.to_builtins(scored.incidents):
            if (slot := slots.get(record["key"])) is None:
                continue
            if record["row"] > known[slot] or ledger.was_left_open(slot, record):
                weight = weigh(record, self.threshold, rows_a_step)
                noted[slot, record["incident"]] = ledger.note(slot, self.roster.names[slot], record, weight)
        incidents = list(noted.values())
        if incidents:
            owners, weights, rows = map(
                np.array, zip(*((it.slot, it.weight, it.record["row"]) for it in incidents), strict=True)
            )
            self.roster.blame(owners, weights, scored.positions.max(initial=rows.max()) - rows)
        if len(incidents) > STORM:
            return [it for it in ledger.listed() if noted.get((it.slot, it.number)) is it]
        return incidents


def _aligned(matrix: Matrix, names: tuple[str, ...], fields: tuple[str, ...], absent: float) -> Matrix:
    """Reorder columns. Only the partitions of a topic can disagree on their order."""
    if names == fields:
        return np.ascontiguousarray(matrix, float)
    padded = np.pad(matrix, ((0, 0), (0, 1)), constant_values=absent)
    return padded.take([names.index(name) if name in names else -1 for name in fields], axis=1)

"""All that the page and the metrics know of a run. One thread writes it, and others read it."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from typing import Literal

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix
from streamrobust_connectors import Progress

from ..monitor import Scored
from ..monitor.fields import MAX_FIELDS
from ..monitor.keys import MAX_KEYS, Group
from .history import History
from .ledger import Ledger
from .notes import Range, Table
from .roster import Name, Roster
from .traces import Stretch


class Board:
    """Observes monitors and their progress. Readers hold `lock`, and only for as long as it takes to copy.

    Parameters
    ----------
    source, key
        What to call the stream and its keys.
    live
        Whether to keep the latest rows one by one, besides the whole run in buckets.
    """

    def __init__(
        self, source: str, key: str | None = None, *, live: bool = True, max_keys: int = MAX_KEYS
    ) -> None:
        self.source, self.key = source, key
        self.url: str | None = None  # once it is served
        self.lock = threading.Lock()
        self.status: Literal["running", "finished", "stopped"] = "running"
        self.started = time.time()
        self.progress = Progress()
        self.last_row_time: float | None = None
        self.timed, self.threshold = False, 0.0
        self.fields: tuple[str, ...] = ()
        self.ranges: list[Range] = []
        self.tables: list[Table] = []
        self.alerts = 0
        self.alerts_by_field: Counter[str] = Counter()
        self.roster, self.history, self.ledger = Roster(max_keys), History(live=live), Ledger()
        self._stretch = Stretch()
        self._writer = ThreadPoolExecutor(1, "board")
        self._writing: Future[None] | None = None

    def on_progress(self, progress: Progress) -> None:
        if progress.rows > max(self.progress.rows, progress.resumed):
            self.last_row_time = time.time()
        self.progress = replace(progress)

    def end(self, progress: Progress) -> None:
        self.catch_up()
        self.on_progress(progress)
        self.status = "stopped" if progress.stopped else "finished"

    def on_scored(self, scored: Scored) -> None:
        """Hand the rows to the board's own thread, which takes them in while the stream reads on."""
        self.catch_up()
        if scored.names:
            self._writing = self._writer.submit(self._take, scored)

    def catch_up(self) -> None:
        """Wait until the last rows have been taken in."""
        if self._writing:
            self._writing.result()

    def trouble(self, *, lately: bool) -> Floats:
        """Return what ranks the slots: what is open and then what is fresh, or else their worst ever."""
        trouble = self.roster.tally["lately" if lately else "worst"][: len(self.roster.names)].copy()
        above_all = trouble.max(initial=0.0)
        for slot, incidents in self.ledger.open.items() if lately else ():
            trouble[slot] = above_all + max(incident.severity for incident in incidents.values())
        return trouble

    def _take(self, scored: Scored) -> None:
        with self.lock:
            self.timed, self.threshold = scored.times is not None, scored.threshold
            self._load(scored)
            evicted = (Name(key, scored.partition).id for key in scored.evicted)
            self.ledger.suspend(self.roster.slots[id] for id in evicted if id in self.roster.slots)
            for first in range(0, len(scored.groups), self.roster.limit):
                self._add(scored, scored.groups[first : first + self.roster.limit])

    def _load(self, scored: Scored) -> None:
        """Hand the rows to the kernel, with their fields in the board's order."""
        names, stretch = scored.names, self._stretch
        if names != self.fields:
            self.fields = tuple(dict.fromkeys(self.fields + names))[:MAX_FIELDS]
            stretch.resize("fields", len(self.fields))
        stretch.threshold = scored.threshold
        stretch.at = np.ascontiguousarray(scored.positions if scored.times is None else scored.times, float)
        stretch.scores = np.ascontiguousarray(scored.scores, float)
        stretch.values = _aligned(scored.values, names, self.fields, np.nan)
        stretch.expected = _aligned(scored.expected, names, self.fields, np.nan)
        stretch.shares = _aligned(scored.shares, names, self.fields, 0.0)
        if scored.forecasts is not None and scored.margins is not None:
            stretch.forecasts = _aligned(scored.forecasts, names, self.fields, np.nan)
            stretch.margins = _aligned(scored.margins, names, self.fields, np.nan)

    def _add(self, scored: Scored, groups: Sequence[Group]) -> None:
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
        for i in np.flatnonzero(scored.positions[starts] <= known).tolist():
            starts[i] += np.searchsorted(scored.positions[groups[i].rows], known[i], "right")
        roster.fade(int((stops - starts).sum()))
        moved = compress(zip((group.key for group in groups), slots.tolist(), strict=True), starts < stops)
        self._note_incidents(scored, dict(moved))
        self._note_alerts(scored.positions, slots, starts, stops)
        roster.tally["rows"][slots] += stops - starts
        roster.tally["position"][slots] = np.maximum(known, scored.positions[stops - 1])
        if not self.history.follows_all(len(roster.names)):
            self.history.follow(self.trouble(lately=True))
        self.history.add(self._stretch, slots, starts, stops)

    def _note_alerts(self, positions: Ints, slots: Ints, starts: Ints, stops: Ints) -> None:
        scores, tally = self._stretch.scores, self.roster.tally
        if not len(rows := np.flatnonzero(scores >= self.threshold)):
            return
        groups = np.searchsorted(starts, rows, "right") - 1
        is_ours = (groups >= 0) & (rows < stops[groups])
        rows, owners = rows[is_ours], slots[groups[is_ours]]
        self.alerts += len(rows)
        np.add.at(tally["alerts"], owners, 1)
        np.maximum.at(tally["peak"], owners, scores[rows])
        self.roster.blame(owners, scores[rows], positions.max() - positions[rows])
        leads, counts = np.unique(self._stretch.shares[rows].argmax(axis=1), return_counts=True)
        self.alerts_by_field.update({self.fields[j]: n for j, n in zip(leads, counts.tolist(), strict=True)})

    def _note_incidents(self, scored: Scored, slots: dict[str, int]) -> None:
        """Take in the records of these keys. What is open is told anew with each stretch."""
        self.ledger.suspend(slots.values())
        known, owners, severities, rows = self.roster.tally["position"], [], [], []
        for record in scored.incidents:
            slot = slots.get(record["key"])
            if slot is not None and record["row"] > known[slot]:
                owners.append(slot)
                severities.append(self.ledger.note(slot, self.roster.names[slot], record, scored.threshold))
                rows.append(record["row"])
        if owners:
            self.roster.blame(np.array(owners), np.array(severities), scored.positions.max() - np.array(rows))


def _aligned(matrix: Matrix, names: tuple[str, ...], fields: tuple[str, ...], absent: float) -> Matrix:
    """Reorder columns. Only the partitions of a topic can disagree on their order."""
    if names == fields:
        return np.ascontiguousarray(matrix, float)
    padded = np.pad(matrix, ((0, 0), (0, 1)), constant_values=absent)
    return padded.take([names.index(name) if name in names else -1 for name in fields], axis=1)

"""All that the dashboard and the metrics know of a run. One thread writes it, and others read it."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

import numpy as np

from streamrobust.compiler.jit import Ints, load
from streamrobust.monitor import Incident, Scored
from streamrobust.pipeline.keys import MAX_KEYS
from streamrobust.pipeline.read.fields import MAX_FIELDS
from streamrobust_connectors import Progress
from streamrobust_connectors.names import LABELS, labels_of

from .backtest import BacktestResults
from .excerpts import Excerpt, Excerpts
from .history import History
from .incidents import Incidents, is_open, is_page, rank
from .keys import Key, Keys
from .recording import Batch, record_rows

GROWTH = 1.25  # The history grows by this factor, since slots that stand empty cost the others detail.


class Dashboard:
    """Observes monitors and their progress. `source` and `key` are what to call the stream and its keys."""

    url: str | None = None  # once it is served
    status: Literal["running", "finished", "stopped"] = "running"
    last_row_time: float | None = None  # when a row was last read, by the clock
    last_good_time: float | None = None  # the same, for a row that was not bad
    is_restored = False  # whether a monitor has taken up saved state
    timed = False
    threshold = 0.0
    every: float | None = None
    fields: tuple[str, ...] = ()
    key_columns: Sequence[str] = ()
    notes: Sequence[str] = ()  # the lines of the run's summary, of the form "Title: text"

    def __init__(self, source: str, key: str | None = None, *, max_keys: int = MAX_KEYS) -> None:
        self.source, self.key, self.started = source, key, time.time()
        self.lock = threading.Lock()  # Readers hold it.
        self.progress, self.backtest = Progress(), BacktestResults()
        self.reached = np.zeros(1)  # the time or position that each key of the last batch has reached
        self.counts = Counter[str]()  # of this process, as are the next two
        self.alerts_by_field, self.closed_by_kind = Counter[str](), Counter[str]()
        self.keys, self.history, self.incidents = Keys(max_keys), History(), Incidents()
        self.excerpts = Excerpts(self.history)
        self._batches = 0
        self._writer = ThreadPoolExecutor(1, "dashboard")
        self._writing: Future[None] | None = None

    @property
    def unit(self) -> float:
        """Records count in microseconds where charts count in seconds."""
        return 1e6 if self.timed else 1

    def on_progress(self, progress: Progress) -> None:
        before, self.progress = self.progress, replace(progress)
        read, bad = progress.rows - progress.resumed, progress.rejected - progress.resumed_rejected
        if read > self.counts["rows"]:
            self.last_row_time = time.time()
            if read - bad > self.counts["rows"] - self.counts["rejected"]:
                self.last_good_time = self.last_row_time
        self.counts["rows"], self.counts["rejected"] = read, bad
        if progress.partitions != before.partitions:
            self.catch_up()
            with self.lock:
                left = set(before.partitions or ()).difference(progress.partitions or ())
                for record in [it for it in self.incidents.open.values() if it.partition in left]:
                    self.incidents.remove(record.id)  # Only the partition's new worker knows how it goes on.
                    self.excerpts.drop(record.id)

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

    def has_moved(self, key: Key) -> bool:
        """Tell whether a key's partition has gone to another worker."""
        held = self.progress.partitions
        return held is not None and key.partition is not None and key.partition not in held

    def labels(self, key: str) -> dict[str, str]:
        """Return the value of each of a key's columns."""
        return labels_of(key, [LABELS] if self.key == LABELS else self.key_columns)

    def admit(self, texts: list[str], partition: int | None, names: Sequence[str]) -> Ints:
        """Make room for these keys and fields, and return the keys' slots. Other keys may lose theirs."""
        keys, history, self._batches = self.keys, self.history, self._batches + 1
        slots = keys.look_up(texts, partition)
        if newcomers := dict.fromkeys(texts[i] for i in np.flatnonzero(slots < 0).tolist()):
            history.table["seen"][slots[slots >= 0]] = self._batches
            self._drop_keys(len(keys.slots) + len(newcomers) - keys.limit, self._batches)
            for text in newcomers:
                keys.add(Key(text, partition))
            slots = keys.look_up(texts, partition)
        room, fields = len(history.table), tuple(dict.fromkeys([*self.fields, *names]))[:MAX_FIELDS]
        if len(keys.in_slot) > room:
            room = max(len(keys.in_slot), min(int(GROWTH * room), keys.limit))
        if (room, fields) != (len(history.table), self.fields):
            self.excerpts.lay_out(self.fields, fields)
            history.lay_out(room, self.fields, fields)
            self.fields = fields
        history.table["seen"][slots] = self._batches
        return slots

    def excerpt_of(self, record: Incident) -> Excerpt:
        end_row = None if is_open(record) else record.end_row
        return Excerpt(record.id, self.keys.slot_of(record), record.start_row, end_row, rank(record))

    def trim(self) -> None:
        """Let go of the keys, incidents and excerpts that are past their time or their room."""
        self._drop_keys(len(self.keys.slots) - self.keys.limit, self._batches + 1)
        self._drop_incidents(self.incidents.surplus())
        self.excerpts.thin()

    def _drop_keys(self, needed: int, batch: int) -> None:
        keys, history = self.keys, self.history
        if needed > 0:
            in_trouble = map(keys.slot_of, self.incidents.open.values())
            history.clear("keys", keys.drop_stalest(needed, history.table, batch, in_trouble))
            self._drop_incidents([it for it in self.incidents.records() if Key.of(it).id not in keys.slots])
            for excerpt in [it for it in self.excerpts.kept.values() if not history.stats[it.slot].seen]:
                self.excerpts.drop(excerpt.id)

    def _drop_incidents(self, records: Iterable[Incident]) -> None:
        for record in records:
            self.incidents.remove(record.id)
            self.excerpts.drop(record.id)
            self.counts.update(dropped_pages=is_page(record), dropped_warnings=not record.is_critical)

    def _take(self, scored: Scored) -> None:
        load(record_rows)  # before taking the lock, so that the dashboard answers while it compiles
        texts, bounds = scored.keys, scored.bounds
        partition = scored.incidents[0].partition if scored.incidents else scored.partition
        with self.lock:
            slots = self.admit(texts + [it.key for it in scored.incidents], partition, scored.names)
            slots, stats = slots[: len(texts)], self.history.table
            stats["start"][slots], stats["stop"][slots] = bounds[:-1], bounds[1:]
            batch = Batch.of(scored, self.fields, len(self.keys.slots))
            news = {it.id: self.excerpt_of(it) for it in scored.incidents if self._take_record(it)}
            if texts:
                self.timed, self.threshold = scored.times is not None, scored.threshold
                self.key_columns, self.every = scored.key_columns, scored.every
                self.reached = batch.at[bounds[1:] - 1]
                news |= {it.id: it for it in self.backtest.excerpts(batch, texts, slots, stats, self.unit)}
            self.excerpts.follow(news.values(), batch.positions)
            stats["lately"] *= batch.fading ** len(batch.scores)
            while len(slots := slots[: record_rows(self.history, batch, slots)]):
                for slot in slots.tolist():
                    self.excerpts.collect(slot)
            self._count_alerts(scored, batch.alerts[: batch.alerted].tolist())
            evicted = self.keys.look_up(scored.evicted, scored.partition)
            stats["retired"][evicted[evicted >= 0]] = True
            self.trim()

    def _take_record(self, record: Incident) -> bool:
        """Count and keep a record, unless it has come before."""
        if not self.incidents.is_news(record):
            return False
        held, key = self.incidents.get(record.id), self.history.stats[self.keys.slot_of(record)]
        if held is None:
            self.counts["opened"] += 1
            key.incidents += 1
        if record.is_critical and not (held and held.is_critical):
            self.counts.update(critical=1, pages=is_page(record))
            key.critical += 1
        self.closed_by_kind[record.kind] += not is_open(record)
        key.magnitude = max(key.magnitude, record.magnitude)
        self.incidents.put(record)
        return True

    def _count_alerts(self, scored: Scored, alerts: list[int]) -> None:
        self.counts.update(scored=len(scored.scores), alerts=len(alerts))
        self.alerts_by_field.update(scored.rare[row][0].field for row in alerts if row in scored.rare)
        if others := [row for row in alerts if row not in scored.rare]:
            self.alerts_by_field.update(scored.names[j] for j in scored.shares[others].argmax(axis=1))

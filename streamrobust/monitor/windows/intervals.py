"""Raw events, gathered into one row for each key and interval."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

import msgspec
import numpy as np

from streamrobust.compiler.jit import Matrix
from streamrobust.pipeline.durations import spell_duration
from streamrobust.pipeline.read.cells import Cells, Ints, Labels, Mask, listing
from streamrobust.pipeline.stages import GatherStage, Models, ReadStage
from streamrobust.saving.migrations.intervals import with_tracks
from streamrobust.saving.versions import Migrations

from ..clock.state import LEAP, MOVED_ON, KeyedClock, slots_of
from ..rows import Closings, MonitorRows
from . import watermarks as w
from .fields import IntervalFields
from .open_intervals import Events, Windows

LOOSE_EVENTS = 2_000  # This many may wait to be sorted into windows, or all that those hold,
LOOSE_BATCHES = 50  # in at most this many batches.
IDLE_ROWS = 200_000  # After this many rows of others, an origin that sends nothing holds no interval open.
SLICE_ROWS = 100_000  # At most this many rows are handed on at once, however long a gap was.
CUT_SHARE, CUT_EVENTS = 0.1, 4  # An interval is cut short if its track misses this share, and so many events.
LATE_KEYS = 100  # The late rows of this many keys are counted.


class _Origin(KeyedClock):
    position: int = 0  # That of its last row.


class IntervalsState(msgspec.Struct):
    _migrations: ClassVar[Migrations] = (with_tracks,)

    origins: dict[int, _Origin] = {}
    mixed: bool = False  # Whether some key has come from two origins.
    slots: dict[str, int] = {}
    tracks: w.Tracks = msgspec.field(default_factory=w.Tracks)
    windows: Windows = msgspec.field(default_factory=Windows)
    loose: list[Events] = []
    partition: int | None = None
    rows: int = 0
    late: int = 0
    late_keys: dict[str, int] = {}


class Intervals(ReadStage[MonitorRows], GatherStage[MonitorRows]):
    """Closes an interval when time is `lateness` past its end, and rejects rows that come later.

    An interval's row has its start as its time, and the position of the row that closed it. List this stage
    after all others that reject rows. Durations are in microseconds.
    """

    name = "intervals"

    def __init__(self, fields: IntervalFields, every: int, lateness: int, max_keys: int) -> None:
        self.state = IntervalsState()
        self._fields, self._every, self._lateness, self._max_keys = fields, every, lateness, max_keys

    def read(self, cells: Cells, rows: MonitorRows) -> None:
        good = np.flatnonzero(cells.good & (rows.keys.codes >= 0))
        if not len(good):
            return
        rows.tracks = np.zeros(len(rows), np.int64)
        rows.tracks[good], rows.closings = self._place(rows, good)
        is_late = rows.tracks == w.IS_LATE
        cells.reject(is_late, f"its interval has closed (--lateness {spell_duration(self._lateness)})")
        cells.reject(rows.tracks == w.IS_FAR, "its time is more than a year from that of the rows before it")
        self.state.late, late_keys = self.state.late + int(is_late.sum()), self.state.late_keys
        for code, count in Counter(rows.keys.codes[is_late].tolist()).items():
            if (key := rows.keys.texts[code]) in late_keys or len(late_keys) < LATE_KEYS:
                late_keys[key] = late_keys.get(key, 0) + count

    def _place(self, rows: MonitorRows, good: Ints) -> tuple[Ints, Closings]:
        """Return the track of each good row, and the closings that they bring about."""
        state, codes, times = self.state, rows.keys.codes[good], rows.times[good]
        origin = state.origins.get(rows.origin) or state.origins.setdefault(rows.origin, _Origin())
        origin.position, state.partition = rows.positions.item(good[-1]), rows.partition
        # A jump of more than an interval is a leap, however close the events are.
        origin.prepare(self._max_keys, self._every / 1e6 / LEAP, MOVED_ON * self._every / 1e6)
        slots = slots_of(rows.keys.texts, state.slots, state.tracks)
        is_known = ~np.isnan(state.tracks.stamps[slots])
        state.mixed |= bool((state.tracks.origins[slots[is_known]] != rows.origin).any())
        voters = slots_of(rows.keys.texts, origin.slots, origin.clock)
        events = np.column_stack(
            [slots[codes], voters[codes], times / 1e6, times // self._every, rows.offsets[good]]
        )
        found, parts, done = np.empty(len(good), np.int64), [], 0
        while done < len(good):
            room = self._prepare(rows.origin)
            done = w.place_events(state.tracks, origin.clock, events, done, room, found)
            parts.append(room[: state.tracks.written])
        return found, self._closings(np.concatenate(parts), rows.positions[good])

    def _prepare(self, number: int) -> Matrix:
        """Set the tracks up for an origin's rows, and return room for closings."""
        state, tracks, origin = self.state, self.state.tracks, self.state.origins[number]
        others = (it for it in state.origins.values() if it.position >= origin.position - IDLE_ROWS)
        tracks.others_now = min((it.clock.now for it in others if it is not origin), default=math.inf)
        tracks.every, tracks.lateness = self._every / 1e6, self._lateness / 1e6
        tracks.origin, tracks.is_mixed, tracks.row, tracks.written = number, state.mixed, 0, 0
        return np.empty((2 * len(tracks.stamps) + 4096, w.ENDED + 1))

    def _closings(self, table: Matrix, positions: Ints) -> Closings:
        slots, codes = np.unique(table[:, w.KEY].astype(np.int64), return_inverse=True)
        names = {slot: key for key, slot in self.state.slots.items()} if len(slots) else {}
        keys = Labels(codes, [names[slot] for slot in slots.tolist()])
        return Closings(table, keys, positions[table[:, w.ROW].astype(np.int64)])

    def gather(self, rows: MonitorRows) -> Iterator[MonitorRows]:
        state, wanted = self.state, set(self._fields.quantities())
        if len(rows):
            numbers = {name: it for name, it in zip(rows.names, rows.columns, strict=True) if name in wanted}
            state.loose.append(
                Events(rows.tracks, rows.times // self._every, rows.offsets, numbers, rows.codes)
            )
        if rows.closings:
            yield from self._close(rows.closings, rows.origin)
        loose = sum(len(events.keys) for events in state.loose)
        if loose > max(LOOSE_EVENTS, len(state.windows.owners)) or len(state.loose) > LOOSE_BATCHES:
            state.windows, state.loose = state.windows.added(state.loose), []

    def holds_rows(self) -> bool:
        return not np.isnan(self.state.tracks.stamps).all()

    def flush(self) -> Iterator[MonitorRows]:
        state = self.state
        for number, origin in sorted(state.origins.items()):
            w.end_tracks(state.tracks, origin.clock, room := self._prepare(number))
            position = np.array([max(it.position for it in state.origins.values())])
            yield from self._close(self._closings(room[: state.tracks.written], position), number)

    def _close(self, closings: Closings, origin: int) -> Iterator[MonitorRows]:
        """Hand on the windows that are due and the empty intervals among them, in the order of closing."""
        if not len(table := closings.table):
            return
        state, (codes, texts) = self.state, closings.keys
        held, state.loose = state.windows.added(state.loose), []
        closers = _first_closings(table, held.keys, held.intervals)
        due, state.windows = held.filter(closers >= 0), held.filter(closers < 0)
        count, *others = self._fields.values(due)
        count[self._are_cut_short(due, table[closers[closers >= 0]])] = np.nan
        columns = [np.append(count, 0), *(np.append(column, np.nan) for column in others)]

        closers, intervals, windows = _with_empty_intervals(table, closers[closers >= 0], due.intervals)
        offsets = np.where(windows < 0, table[closers, w.ZONE], np.append(due.offsets, 0)[windows])
        ranks = np.argsort(sorted(range(len(texts)), key=texts.__getitem__))
        order = np.lexsort((ranks[codes[closers]], intervals, table[closers, w.ROW]))
        state.rows += len(order)
        fields = self._fields.state.fields
        for start in range(0, len(order), SLICE_ROWS):
            part = order[start : start + SLICE_ROWS]
            positions = closings.positions[closers[part]]
            yield MonitorRows(
                positions=positions,
                partition=state.partition,
                origin=min(state.origins) if state.mixed else origin,
                keys=Labels(codes[closers[part]], texts),
                times=intervals[part] * self._every,
                offsets=offsets[part].astype(np.int64),
                names=tuple(field.name for field in fields),
                joined=np.searchsorted(positions, [field.since for field in fields]).tolist(),
                columns=[column[windows[part]] for column in columns],
                initialise_from=self._fields.initialise_from(),
            )

    def _are_cut_short(self, due: Windows, closings: Matrix) -> Mask:
        """Mark the windows in which a track began or ended: a low count there says nothing."""
        began, ended = (closings[:, edge] * 1e6 / self._every - due.intervals for edge in (w.BEGAN, w.ENDED))
        missed = np.clip(began, 0, 1) + np.where(ended < 0, 0, 1 - np.clip(ended, 0, 1))
        return missed > np.maximum(CUT_SHARE, CUT_EVENTS * (1 - missed) / due.counts)

    def summary(self, models: Models) -> list[str]:
        lines = [f"Intervals: {self.state.rows:,} of {spell_duration(self._every)}"]
        if late := self.state.late:
            needed = self._lateness + int(self.state.tracks.lateness_needed) * self._every
            lines.append(
                f"Note: {late:,} rows came more than {spell_duration(self._lateness)} after their interval "
                f"had ended, and were left out. Sort by time, or pass --lateness {spell_duration(needed)}."
            )
            counts = Counter(self.state.late_keys).most_common()
            if named := [f"{key} ({count:,})" for key, count in counts if key]:
                lines.append(f"Note: The late rows were of {listing(named)}.")
        return lines


def _first_closings(closings: Matrix, tracks: Ints, intervals: Ints) -> Ints:
    """Return the closing that hands on each window, or −1. Complex numbers sort as pairs do."""
    limits = closings[:, [w.TRACK, w.UNTIL]].copy(order="C").view(np.complex128)[:, 0]
    order = np.argsort(limits, kind="stable")
    first = np.append(order, -1)[np.searchsorted(limits[order], tracks + 1j * intervals, "right")]
    return np.where(closings[first, w.TRACK] == tracks, first, -1)


def _with_empty_intervals(closings: Matrix, closers: Ints, intervals: Ints) -> tuple[Ints, Ints, Ints]:
    """Add the empty intervals to those of windows. Return each row's closing, interval and window, or −1."""
    starts, stops = closings[:, [w.START, w.STOP]].astype(np.int64).T
    owners = np.repeat(np.arange(len(closings)), stops - starts)
    # An interval plus its closing's shift is its place in `owners`.
    shifts = np.cumsum(stops - starts) - stops
    is_empty = np.ones(len(owners), bool)
    is_among = (intervals >= starts[closers]) & (intervals < stops[closers])
    is_empty[(intervals + shifts[closers])[is_among]] = False
    places = np.flatnonzero(is_empty)
    return (
        np.concatenate([closers, owners[places]]),
        np.concatenate([intervals, places - shifts[owners[places]]]),
        np.concatenate([np.arange(len(closers)), np.full(len(places), -1)]),
    )

"""Raw events, gathered into one row for each key and interval."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from streamrobust.compiler.jit import Ints, kernel
from streamrobust.pipeline.durations import spell_duration
from streamrobust.pipeline.read.cells import Cells, Labels, Mask, listing
from streamrobust.pipeline.stages import GatherStage, Models, ReadStage

from ..rows import MonitorRows
from .fields import IntervalFields
from .open_intervals import Events, Windows
from .stream_time import StreamTime, follow_time

EARNED_EMPTY, MOST_EMPTY = 60, 1440  # empty intervals that follow a key's last: so many for each that was not
LOOSE_EVENTS, LOOSE_BATCHES = 2_000, 50  # that may wait to be sorted into windows, or as many as those hold
IDLE_ROWS = 200_000  # of other origins, after which one that sends nothing holds no interval open
SLICE_ROWS = 100_000  # handed on at once, however long a gap was
CUT_SHARE, CUT_EVENTS = 0.1, 4  # an interval is cut short if the stream misses this share, and so many events
LATE_KEYS = 100
NEVER = -(2**60)
_NEXT, _UNTIL, _OFFSET, _ORIGIN = range(4)


class _Origin(msgspec.Struct):
    time: StreamTime = msgspec.field(default_factory=StreamTime)
    closed: int = NEVER  # the first interval that is still open
    position: int = 0  # of its last row


class IntervalsState(msgspec.Struct):
    """`progress` has a row for each of `keys`: its next interval, where its empty ones end, its last offset
    from UTC and its origin. `mixed` says that some key has come from two origins."""

    origins: dict[int, _Origin] = {}
    mixed: bool = False
    keys: dict[str, int] = {}
    progress: np.ndarray = msgspec.field(default_factory=lambda: np.zeros((0, 4), np.int64))
    windows: Windows = msgspec.field(default_factory=Windows)
    loose: list[Events] = []
    partition: int | None = None
    began: int | None = None  # the time of the first event
    rows: int = 0
    late: int = 0
    late_keys: dict[str, int] = {}  # the first few that had late rows, and how many
    lateness_needed: int = 0  # in intervals


class Intervals(ReadStage[MonitorRows], GatherStage[MonitorRows]):
    """Closes an interval when the stream's time is `lateness` past its end, and rejects rows that come later.

    An interval's row has its start as its time and the position of the row that closed
    it. Each origin has a time of its own, unless they share keys: then the one that is furthest behind
    counts. List this stage after all others that read. Durations are in microseconds.
    """

    name = "intervals"

    def __init__(self, fields: IntervalFields, every: int, lateness: int) -> None:
        self.state = IntervalsState()
        self._fields, self._every, self._lateness = fields, every, lateness

    def read(self, cells: Cells, rows: MonitorRows) -> None:
        keys = rows.keys
        good = np.flatnonzero(cells.good & (keys.codes >= 0))
        intervals = rows.intervals = rows.times // self._every
        closed = rows.closed = np.full(len(intervals), NEVER)
        if not len(good):
            return
        state, known = self.state, np.array([self.state.keys.get(key, -1) for key in keys.texts])
        state.mixed |= bool((state.progress[known[known >= 0], _ORIGIN] != rows.origin).any())
        closed[good] = self._watermarks(rows.origin, rows.times[good], rows.positions.item(good[-1]))
        is_late = np.zeros(len(intervals), bool)
        own = np.append(state.progress[:, _NEXT], NEVER)[known][keys.codes[good]]
        is_late[good] = intervals[good] < np.maximum(closed[good], own)
        if is_late.any():
            self._note_late(keys.codes[is_late], keys.texts, (closed - intervals)[is_late].max())
        cells.reject(is_late, f"its interval has closed (--lateness {spell_duration(self._lateness)})")

    def _note_late(self, codes: Ints, keys: list[str], intervals: int) -> None:
        state = self.state
        state.late, state.lateness_needed = (
            state.late + len(codes),
            max(state.lateness_needed, int(intervals)),
        )
        for code, count in Counter(codes.tolist()).items():
            if keys[code] in state.late_keys or len(state.late_keys) < LATE_KEYS:
                state.late_keys[keys[code]] = state.late_keys.get(keys[code], 0) + count

    def _watermarks(self, number: int, times: Ints, position: int) -> Ints:
        origins = self.state.origins
        origin = origins.get(number) or origins.setdefault(number, _Origin())
        follow_time(
            origin.time, times.astype(float), self._lateness, self._every, now := np.empty(len(times))
        )
        if self.state.mixed:
            active = (it for it in origins.values() if it.position >= position - IDLE_ROWS or it is origin)
            now = np.minimum(now, min(it.time.now for it in active))
        closed = (
            np.floor((now - self._lateness) / self._every).clip(NEVER).astype(np.int64).clip(origin.closed)
        )
        origin.closed, origin.position = closed.item(-1), position
        return closed

    def gather(self, rows: MonitorRows) -> Iterator[MonitorRows]:
        if not len(rows):
            return
        state, closed = self.state, rows.closed
        self._keep(rows)
        in_scope = (state.progress[:, _ORIGIN] == rows.origin) | state.mixed
        if (state.progress[in_scope, _NEXT] < closed[-1]).any():
            ends = np.where(in_scope, closed[-1], NEVER)
            yield from self._close(ends, ends, closed, rows.positions, rows.origin)
        loose = sum(len(events.keys) for events in state.loose)
        if loose > max(LOOSE_EVENTS, len(state.windows.owners)) or len(state.loose) > LOOSE_BATCHES:
            self._sort_in()

    def _keep(self, rows: MonitorRows) -> None:
        state, (indices, texts) = self.state, rows.keys
        codes = np.full(len(texts), -1)
        for index in np.flatnonzero(np.bincount(indices)).tolist():
            codes[index] = state.keys.setdefault(texts[index], len(state.keys))
        if new := len(state.keys) - len(state.progress):
            state.progress = np.vstack([state.progress, np.tile([NEVER, NEVER, 0, rows.origin], (new, 1))])
        state.partition = rows.partition
        state.began = rows.times.item(0) if state.began is None else state.began
        wanted = set(self._fields.quantities())
        numbers = {name: it for name, it in zip(rows.names, rows.columns, strict=True) if name in wanted}
        state.loose.append(Events(codes[indices], rows.intervals, rows.offsets, numbers, rows.codes))

    def _sort_in(self) -> None:
        self.state.windows, self.state.loose = self.state.windows.added(self.state.loose), []

    def holds_rows(self) -> bool:
        return bool(self.state.keys)

    def flush(self) -> Iterator[MonitorRows]:
        """Close every interval. One that is far ahead of the stream's time brings no empty ones with it."""
        self._sort_in()
        state, intervals = self.state, self.state.windows.intervals
        position = max(origin.position for origin in state.origins.values())
        for number, origin in sorted(state.origins.items()):
            now = max(it.time.now for it in state.origins.values()) if state.mixed else origin.time.now
            in_scope = (state.progress[:, _ORIGIN] == number) | state.mixed
            intervals = state.windows.intervals[in_scope[state.windows.keys]]
            end = intervals[intervals <= now // self._every + EARNED_EMPTY].max(initial=NEVER) + 1
            ends, horizons = np.where(in_scope, -NEVER, NEVER), np.where(in_scope, end, NEVER)
            yield from self._close(
                ends, horizons, np.array([-NEVER]), np.array([position]), number, int(max(now, NEVER))
            )

    def _close(
        self, ends: Ints, horizons: Ints, closed: Ints, positions: Ints, origin: int, ended: int | None = None
    ) -> Iterator[MonitorRows]:
        """Hand on each key's windows before its `ends`, and its empty intervals before its `horizons`."""
        self._sort_in()
        state, texts = self.state, list(self.state.keys)
        is_due = state.windows.intervals < ends[state.windows.keys]
        due, state.windows = state.windows.filter(is_due), state.windows.filter(~is_due)
        keys, intervals, windows, offsets = _with_empty_intervals(due, state.progress, horizons)
        state.progress[:, _NEXT] = np.maximum(state.progress[:, _NEXT], horizons)
        state.rows += len(keys)
        self._forget_finished_keys()

        count, *others = self._fields.values(due)
        count[self._are_cut_short(due, ended)] = np.nan
        columns = [np.append(count, 0), *(np.append(column, np.nan) for column in others)]
        fields = self._fields.state.fields
        order = np.lexsort((np.argsort(sorted(range(len(texts)), key=texts.__getitem__))[keys], intervals))
        for start in range(0, len(order), SLICE_ROWS):
            part = order[start : start + SLICE_ROWS]
            closers = positions[np.searchsorted(closed, intervals[part], "right")]
            joined = np.searchsorted(closers, [field.since for field in fields]).tolist()
            yield MonitorRows(
                positions=closers,
                partition=state.partition,
                origin=origin,
                keys=Labels(keys[part], texts),
                times=intervals[part] * self._every,
                offsets=offsets[part],
                names=tuple(field.name for field in fields),
                joined=joined,
                columns=[column[windows[part]] for column in columns],
                initialise_from=self._fields.initialise_from(),
            )

    def _are_cut_short(self, due: Windows, ended: int | None) -> Mask:
        """Mark the windows in which the stream began or ended: a low count there says nothing."""
        is_cut, every, began = np.zeros(len(due.keys), bool), self._every, self.state.began or 0
        edges = [(began, began % every)] + ([] if ended is None else [(ended, every - ended % every)])
        for time, missed in edges:
            inside = due.intervals == time // every
            is_cut |= inside & (
                missed / every > max(CUT_SHARE, CUT_EVENTS / max(due.counts[inside].sum(), 1))
            )
        return is_cut

    def _forget_finished_keys(self) -> None:
        state = self.state
        is_live = state.progress[:, _UNTIL] > state.progress[:, _NEXT]
        is_live[state.windows.keys] = True
        if not is_live.all():
            live = (key for key, lives in zip(state.keys, is_live.tolist(), strict=True) if lives)
            state.keys, state.progress = {key: code for code, key in enumerate(live)}, state.progress[is_live]
            state.windows.keys = (np.cumsum(is_live) - 1)[state.windows.keys]

    def summary(self, models: Models) -> list[str]:
        lines = [f"Intervals: {self.state.rows:,} of {spell_duration(self._every)}"]
        if late := self.state.late:
            needed = self._lateness + self.state.lateness_needed * self._every
            lines.append(
                f"Note: {late:,} rows came more than {spell_duration(self._lateness)} after their interval "
                f"had ended, and were left out. Sort by time, or pass --lateness {spell_duration(needed)}."
            )
            if named := [
                f"{key} ({count:,})" for key, count in Counter(self.state.late_keys).most_common() if key
            ]:
                lines.append(f"Note: The late rows were of {listing(named)}. Check the senders' clocks.")
        return lines


def _with_empty_intervals(
    due: Windows, progress: np.ndarray, horizons: Ints
) -> tuple[Ints, Ints, Ints, Ints]:
    """Return the key, interval, window (−1 if empty) and offset of each row, and bring `progress` up to date.

    Rows come in runs: a window and the empty intervals after it, or those that a key's earlier window is
    owed.
    """
    count, until = len(progress), progress[:, _UNTIL].copy()
    earn_empty_intervals(due.keys, due.intervals, until.copy(), earned := np.empty_like(due.keys))
    order = np.argsort(np.concatenate([np.arange(count), due.keys]), kind="stable")
    keys, firsts, limits, windows, offsets = (
        np.concatenate(pair)[order]
        for pair in (
            (np.arange(count), due.keys),
            (progress[:, _NEXT], due.intervals),
            (until, earned),
            (np.full(count, -1), np.arange(len(due.keys))),
            (progress[:, _OFFSET], due.offsets),
        )
    )
    is_last = np.append(keys[1:] != keys[:-1], True)[: len(keys)]
    progress[:, _UNTIL], progress[:, _OFFSET] = limits[is_last], offsets[is_last]
    stops = np.minimum(np.where(is_last, limits, np.minimum(limits, np.roll(firsts, -1))), horizons[keys])
    lengths = np.maximum(stops - firsts, windows >= 0)
    runs = np.repeat(np.arange(len(keys)), lengths)
    steps = np.arange(len(runs)) - (np.cumsum(lengths) - lengths)[runs]
    return keys[runs], firsts[runs] + steps, np.where(steps, -1, windows[runs]), offsets[runs]


@kernel
def earn_empty_intervals(keys: Ints, intervals: Ints, until: Ints, found: Ints) -> None:
    """Give the interval at which each window's key is forgotten if no other follows.

    So a key that came once, or a stamp from 1970, costs little.
    """
    for i in range(len(keys)):
        after = intervals[i] + 1
        until[keys[i]] = found[i] = min(max(until[keys[i]], after) + EARNED_EMPTY, after + MOST_EMPTY)

"""What the charts are drawn from, within a fixed amount of memory. Keys are known here by their slots."""

from typing import NamedTuple

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix

from .bands import Bands
from .buckets import Buckets, Parts, ScoredRows, add_rows, squeeze
from .excerpts import Excerpts
from .latest import PARTS, SCALARS, Latest

WHOLE_BYTES, LATEST_BYTES = 136 << 20, 96 << 20  # All keys share these for their buckets and latest rows.
FEWEST_BUCKETS, MOST_BUCKETS = 8, 1024  # A chart is about a thousand pixels wide.
FEWEST_ROWS, MOST_ROWS = 9, 500
MOST_CELLS = 32_768  # A browser redraws this many points, over all fields, each second with ease.


class KeyBuckets(NamedTuple):
    """A copy of one key's buckets, the oldest first. The matrices have a column for each field."""

    rows: Floats
    start: Floats
    end: Floats
    peak: Floats
    peak_at: Floats
    alerts: Floats
    low: Matrix
    high: Matrix
    band_low: Matrix
    band_high: Matrix
    mark_at: Matrix
    mark_score: Matrix
    mark_value: Matrix
    mark_expected: Matrix


class History:
    """The whole run of every key in buckets, and one by one its latest rows and those around incidents."""

    def __init__(self) -> None:
        self.latest = Latest()
        self.excerpts = Excerpts(self.latest)
        self._bands, self._whole = Bands(), Buckets()
        self._spare = Buckets(keys=1, buckets=MOST_BUCKETS, fields=0)  # in which one key's are merged
        self._size = (0, 0)

    def resize(self, keys: int, fields: int) -> None:
        """Make room, at the cost of detail."""
        if (keys, fields) == self._size:
            return
        self._size = keys, fields
        drawable = MOST_CELLS // max(fields, 1)
        room = min(MOST_BUCKETS, drawable, WHOLE_BYTES // (keys * bucket_bytes(fields)))
        buckets = max(FEWEST_BUCKETS, room - room % 2)
        squeeze(self._whole, buckets)
        self._whole.resize("buckets", buckets)
        for state in (self._bands, self._whole):
            state.resize("keys", keys)
            state.resize("fields", fields)
        room = min(MOST_ROWS, drawable, LATEST_BYTES // (keys * 8 * (SCALARS + PARTS * fields)))
        self.latest.resize(keys, max(FEWEST_ROWS, room), fields)

    def add(self, scored: ScoredRows, parts: Parts) -> None:
        """Take in each key's rows, pausing wherever an excerpt is complete."""
        slots, starts, stops = parts.slots, parts.starts.copy(), parts.stops
        for i in np.flatnonzero(np.isin(slots, list(self.excerpts.due))).tolist():
            while (rows := self.excerpts.cut(slots.item(i))) and starts[i] + rows <= stops[i]:
                self._add(scored, slots[i : i + 1], starts[i : i + 1], starts[i : i + 1] + rows)
                starts[i] += rows
        self._add(scored, slots, starts, stops)

    def forget(self, slots: list[int]) -> None:
        self._bands.rows[slots] = self._whole.begun[slots] = 0
        self.latest.counts[slots] = self.latest.firsts[slots] = 0
        self._whole.stride[slots] = 1
        self.excerpts.forget(set(slots))

    def buckets(self, slot: int, most: int = MOST_BUCKETS) -> KeyBuckets:
        return self._merged(_copy_of(self._whole, slot), most)

    def restore(self, slot: int, buckets: KeyBuckets) -> None:
        _put(self._whole, slot, self._merged(buckets, self._whole.rows.shape[1]))

    def _merged(self, buckets: KeyBuckets, most: int) -> KeyBuckets:
        if len(buckets.rows) <= most:
            return buckets
        if self._spare.low.shape[2] != (fields := buckets.low.shape[1]):
            self._spare = Buckets(keys=1, buckets=MOST_BUCKETS, fields=fields)
        _put(self._spare, 0, buckets)
        squeeze(self._spare, most)
        return _copy_of(self._spare, 0)

    def peaks(self, slot: int) -> Floats:
        """Return the scores of `buckets` alone."""
        return self._whole.peak[slot, : self._whole.begun[slot]].copy()

    def peak_between(self, slot: int, start: float, end: float) -> float:
        whole, begun = self._whole, self._whole.begun[slot]
        is_within = (whole.start[slot, :begun] <= end) & (start <= whole.end[slot, :begun])
        return float(self.peaks(slot)[is_within].max(initial=0))

    def _add(self, scored: ScoredRows, slots: Ints, starts: Ints, stops: Ints) -> None:
        add_rows(
            scored, starts, stops, slots, self._bands, self._whole, self.latest.rings, self.latest.counts
        )


def bucket_bytes(fields: int) -> int:
    return 8 * (6 + 8 * fields)


def _copy_of(buckets: Buckets, slot: int) -> KeyBuckets:
    begun = buckets.begun[slot]
    return KeyBuckets(*(getattr(buckets, name)[slot, :begun].copy() for name in KeyBuckets._fields))


def _put(buckets: Buckets, slot: int, own: KeyBuckets) -> None:
    buckets.begun[slot], buckets.stride[slot] = len(own.rows), own.rows.max(initial=1)
    for name, column in own._asdict().items():
        getattr(buckets, name)[slot, : len(column)] = column


def compile_kernels() -> None:
    history, none = History(), np.zeros(0, np.int64)
    history.resize(1, 1)
    history.add(ScoredRows(), Parts(none, none, none))

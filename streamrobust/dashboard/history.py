"""What the charts are drawn from, within a fixed amount of memory. Keys are known here by their slots."""

from typing import NamedTuple

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix

from .bands import Bands
from .excerpts import Excerpts
from .latest import PARTS, SCALARS, Latest
from .traces import Stretch, Traces, record, squeeze

WHOLE_BYTES, LATEST_BYTES = 136 << 20, 96 << 20
FEWEST_BUCKETS, MOST_BUCKETS = 8, 1024  # a chart is about a thousand pixels wide
FEWEST_ROWS, MOST_ROWS = 9, 500
MOST_CELLS = 32_768  # buckets × fields of one key: what a browser redraws each second with ease


class Buckets(NamedTuple):
    """A copy of one key's trace, oldest bucket first. The matrices have a column for each field."""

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
        self._bands, self._whole = Bands(), Traces()
        self._size = (0, 0)

    def resize(self, keys: int, fields: int) -> None:
        """Make room, at the cost of detail."""
        if (keys, fields) == self._size:
            return
        self._size = keys, fields
        drawable = MOST_CELLS // max(fields, 1)
        room = min(MOST_BUCKETS, drawable, WHOLE_BYTES // (keys * 8 * (6 + 8 * fields)))
        buckets = max(FEWEST_BUCKETS, room - room % 2)
        squeeze(self._whole, buckets)
        self._whole.resize("buckets", buckets)
        for state in (self._bands, self._whole):
            state.resize("keys", keys)
            state.resize("fields", fields)
        room = min(MOST_ROWS, drawable, LATEST_BYTES // (keys * 8 * (SCALARS + PARTS * fields)))
        self.latest.resize(keys, max(FEWEST_ROWS, room), fields)

    def add(self, stretch: Stretch, slots: Ints, starts: Ints, stops: Ints) -> None:
        """Take in a range of the stretch's rows for each slot, pausing wherever an excerpt is complete."""
        starts = starts.copy()
        for i in np.flatnonzero(np.isin(slots, list(self.excerpts.due))).tolist():
            while (rows := self.excerpts.cut(slots.item(i))) and starts[i] + rows <= stops[i]:
                self._record(stretch, slots[i : i + 1], starts[i : i + 1], starts[i : i + 1] + rows)
                starts[i] += rows
        self._record(stretch, slots, starts, stops)

    def forget(self, slot: int) -> None:
        self._bands.rows[slot] = self._whole.begun[slot] = self.latest.counts[slot] = 0
        self._whole.stride[slot] = 1
        self.excerpts.forget(slot)

    def buckets(self, slot: int) -> Buckets:
        begun = self._whole.begun[slot]
        return Buckets(*(getattr(self._whole, name)[slot, :begun].copy() for name in Buckets._fields))

    def peaks(self, slot: int) -> Floats:
        """Return the scores of `buckets` alone."""
        return self._whole.peak[slot, : self._whole.begun[slot]].copy()

    def _record(self, stretch: Stretch, slots: Ints, starts: Ints, stops: Ints) -> None:
        record(stretch, starts, stops, slots, self._bands, self._whole, self.latest.rings, self.latest.counts)


def compile_kernels() -> None:
    history, none = History(), np.zeros(0, np.int64)
    history.resize(1, 1)
    history.add(Stretch(), none, none, none)

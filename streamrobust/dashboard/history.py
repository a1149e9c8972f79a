"""What the charts are drawn from, within a fixed amount of memory. Keys are known here by their slots."""

from typing import NamedTuple

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix

from .bands import Bands
from .traces import Stretch, Traces, record, squeeze

WHOLE_BYTES, RECENT_BYTES = 200 << 20, 64 << 20
FEWEST_BUCKETS, MOST_BUCKETS = 8, 1024  # a chart is about a thousand pixels wide
MOST_CELLS = 32_768  # buckets × fields of one key: what a browser redraws each second with ease
RECENT_ROWS = 500


class Buckets(NamedTuple):
    """A copy of one key's trace, oldest bucket first. The matrices have a column for each field."""

    rows: Floats
    start: Floats
    end: Floats
    peak: Floats
    alerts: Floats
    low: Matrix
    high: Matrix
    band_low: Matrix
    band_high: Matrix
    mark_score: Matrix
    mark_value: Matrix
    mark_expected: Matrix


class History:
    """The whole run of every key, in buckets, and if it is `live` the latest rows of as many keys as fit."""

    def __init__(self, *, live: bool) -> None:
        self._live = live
        self._bands, self._whole = Bands(), Traces()
        self._recent = Traces(buckets=RECENT_ROWS)
        self._recent_slots = np.zeros(0, np.int64)  # for each key, or −1
        self._size = (0, 0)

    def resize(self, keys: int, fields: int) -> None:
        """Make room, at the cost of detail."""
        if (keys, fields) == self._size:
            return
        self._size = keys, fields
        bucket_bytes = 8 * (5 + 7 * fields)
        room = min(MOST_BUCKETS, MOST_CELLS // max(fields, 1), WHOLE_BYTES // (keys * bucket_bytes))
        buckets = max(FEWEST_BUCKETS, room - room % 2)
        squeeze(self._whole, buckets)
        self._whole.resize("buckets", buckets)
        self._whole.resize("keys", keys)
        self._bands.resize("keys", keys)
        followed = min(keys, RECENT_BYTES // (RECENT_ROWS * bucket_bytes)) if self._live else 0
        self._recent.resize("keys", followed)
        for state in (self._bands, self._whole, self._recent):
            state.resize("fields", fields)
        slots = np.pad(self._recent_slots, (0, keys - len(self._recent_slots)), constant_values=-1)
        self._recent_slots = np.where(slots < followed, slots, -1)

    def follows_all(self, keys: int) -> bool:
        """Tell whether `follow` would have nothing to choose."""
        return not len(self._recent.begun) or bool((self._recent_slots[:keys] >= 0).all())

    def follow(self, trouble: Floats) -> None:
        """Keep the latest rows of the keys in most trouble. In a tie, a key that has them keeps them."""
        slots, room = self._recent_slots[: len(trouble)], len(self._recent.begun)
        ranked = np.lexsort((slots < 0, -trouble))
        slots[ranked[room:]] = -1
        newcomers = ranked[:room][slots[ranked[:room]] < 0]
        slots[newcomers] = np.setdiff1d(np.arange(room), slots)[: len(newcomers)]
        self._recent.begun[slots[newcomers]] = 0

    def add(self, stretch: Stretch, slots: Ints, starts: Ints, stops: Ints) -> None:
        """Take in a range of the stretch's rows for each slot."""
        record(
            stretch, starts, stops, self._bands, self._whole, slots, self._recent, self._recent_slots[slots]
        )

    def forget(self, slot: int) -> None:
        self._bands.rows[slot] = self._whole.begun[slot] = 0
        self._whole.stride[slot] = 1
        self._recent_slots[slot] = -1

    def has_recent(self, slot: int) -> bool:
        return bool(self._recent_slots[slot] >= 0 and self._recent.begun[self._recent_slots[slot]])

    def buckets(self, slot: int, *, recent: bool) -> Buckets:
        """Return a key's latest rows, if they are wanted and kept, or else its whole run."""
        traces, key, order = self._find(slot, recent)
        return Buckets(*(getattr(traces, name)[key, order] for name in Buckets._fields))

    def peaks(self, slot: int, *, recent: bool) -> Floats:
        """Return the scores of `buckets` alone."""
        traces, key, order = self._find(slot, recent)
        return traces.peak[key, order]

    def _find(self, slot: int, recent: bool) -> tuple[Traces, int, Ints]:
        if not (recent and self.has_recent(slot)):
            return self._whole, slot, np.arange(self._whole.begun[slot])
        key = int(self._recent_slots[slot])
        begun = int(self._recent.begun[key])
        shown = min(begun, RECENT_ROWS, MOST_CELLS // self._size[1])
        return self._recent, key, np.arange(begun - shown, begun) % RECENT_ROWS

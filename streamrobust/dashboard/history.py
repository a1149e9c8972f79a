"""What the charts are drawn from, within a fixed amount of memory. Keys are known here by their slots."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from streamrobust.compiler.jit import Cube, Ints, Matrix
from streamrobust.compiler.records import Record, Records
from streamrobust.compiler.state import State, array

from .buckets import merge_down
from .points import BUCKET, POSITION, ROW, Layout

BUCKETS_BYTES, ROWS_BYTES = 80 << 20, 48 << 20  # All keys share these for their buckets and latest rows.
MOST_BUCKETS, MOST_ROWS = 1024, 500  # A chart is about a thousand pixels wide.
FEWEST_POINTS = 16  # Each key gets this many of both, even where that takes more memory.
MOST_CELLS = 32_768  # A browser redraws this many points, over all fields, each second with ease.
BLOCKS = 8  # The band of a stream with no time comes from this many blocks of rows.
NEVER = 1 << 60
RANGES = Layout(0, 2)  # A range is stored as the negated low of each field, and then the high.


class KeyStats(Record):
    """What is counted of one key, and where its stored points end."""

    rows: int
    blank: int  # rows with no value
    alerts: int
    incidents: int
    critical: int
    position: int = -1  # of the last row
    at: float  # the time or position of the last row
    peak: float  # the highest score of an alert
    lately: float  # the same, fading
    magnitude: float  # the highest of an incident
    judged: bool  # whether a row has scored above 0, which none does in the warm-up
    retired: bool  # whether the monitor has let go of it
    seen: int  # the number of the last batch that had the key, or 0 in a free slot
    start: int  # Its rows of the batch in hand that have yet to be recorded go from here to `stop`.
    stop: int
    recorded: int  # the rows that have gone into its ring
    due: int = NEVER  # With this many recorded, an excerpt must collect rows before more overwrite them.
    buckets: int
    normal: int  # the rows that have gone into its blocks


# The members of `KeyStats` before `seen` are saved and shown. The others hold only in this process.
COUNTS = list(takewhile("seen".__ne__, KeyStats.__annotations__))


class History(State):
    """For each key: a ring of its latest rows, its whole run in buckets, and its blocks and their band."""

    stats: Records[KeyStats] = array("keys")
    rings: Cube = array(0, 1, ROW.width(0))
    buckets: Cube = array(0, 1, BUCKET.width(0))
    blocks: Cube = array(0, BLOCKS + 1, 0)

    @property
    def table(self) -> np.ndarray:
        """The `stats`, to be read by column."""
        return np.asarray(self.stats)

    def lay_out(self, keys: int, before: Sequence[str], fields: Sequence[str]) -> None:
        """Make room for more keys or fields, at the cost of detail. Memory is touched only as it is used."""

        def room(layout: Layout, size: int, most: int) -> tuple[int, int, int]:
            width = layout.width(len(fields))
            count = min(most, MOST_CELLS // max(len(fields), 1), size // (8 * width * max(keys, 1)))
            return keys, max(FEWEST_POINTS, count - count % 2), width

        rings = np.empty(room(ROW, ROWS_BYTES, MOST_ROWS))
        buckets = np.empty(room(BUCKET, BUCKETS_BYTES, MOST_BUCKETS))
        blocks, table = np.empty((keys, BLOCKS + 1, RANGES.width(len(fields)))), self.table
        slots = np.flatnonzero(table["recorded"])[:, None]
        numbers = table["recorded"][slots] + np.arange(-rings.shape[1], 0)
        kept = self.rings[slots, numbers % self.rings.shape[1]]
        rings[slots, numbers % rings.shape[1]] = ROW.aligned(kept, before, fields)
        for slot in np.flatnonzero(table["buckets"] > buckets.shape[1]).tolist():
            table["buckets"][slot] = merge_down(self.whole(slot), buckets.shape[1])
        used = slice(len(table)), slice(table["buckets"].max(initial=0))
        buckets[used] = BUCKET.aligned(self.buckets[used], before, fields)
        slots = np.flatnonzero(table["normal"])
        blocks[slots] = RANGES.aligned(self.blocks[slots], before, fields)
        self.rings, self.buckets, self.blocks = rings, buckets, blocks
        self.resize("keys", keys)

    def latest(self, slot: int, most: int = MOST_ROWS) -> Matrix:
        """Return a copy of a key's latest rows. Its row number n is in place n modulo the ring's length."""
        ring, recorded = self.rings[slot], self.stats[slot].recorded
        return ring.take(np.arange(max(0, recorded - min(most, len(ring))), recorded) % len(ring), axis=0)

    def number(self, slot: int, position: int, batch: Ints) -> int:
        """Return the number of a key's row, which is in its ring or among these positions of the batch."""
        key = self.stats[slot]
        if position <= key.position:
            return int(key.recorded - (self.rings[slot, : key.recorded, POSITION] >= position).sum())
        first, own = batch[key.start : key.stop].searchsorted((key.position + 1, position)).tolist()
        return int(key.recorded + own - first)

    def whole(self, slot: int) -> Matrix:
        """Return a view of a key's buckets."""
        return self.buckets[slot, : self.stats[slot].buckets]

    def put(self, slot: int, rows: Matrix, buckets: Matrix) -> None:
        """Give a key these points in place of its own."""
        stats, rows = self.stats[slot], rows[-self.rings.shape[1] :]
        stats.recorded, stats.buckets = len(rows), merge_down(buckets, self.buckets.shape[1])
        self.rings[slot, : len(rows)], self.whole(slot)[:] = rows, buckets[: stats.buckets]

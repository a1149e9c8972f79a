"""The one compiled pass that takes a batch of scored rows into the history.

A stream with no time has no forecasts, so its band comes from the latest rows that its model found normal.
Those are cut into blocks, and the band reaches the second most extreme block on each side, so a wild value
that slips past the model does not stretch it.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline, kernel
from streamrobust.compiler.lanes import LANES, Lanes, load, splat, store, where
from streamrobust.compiler.prefetch import prefetch
from streamrobust.compiler.state import State, array
from streamrobust.monitor import Scored

from ..core.algebra import copy, fill
from . import points
from .buckets import halve, higher, merge, parts, widen
from .history import BLOCKS, History, KeyStats

MARKED_SHARE = 0.5  # An alert marks each field that has at least this much of the leading field's share.
HALF_LIFE = 300  # After this many rows for each key, an alert's score counts half.
LOOK_AHEAD = 4  # The memory of the key this many places ahead is asked for.
BLOCK_ROWS = 64
# With this share added on each side, one Gaussian value in a few hundred lies outside the band.
PADDING = 0.1


class Batch(State):
    """The arrays of a `Scored`, with the dashboard's fields. `margins` has no rows if there is no time."""

    threshold: float
    fading: float  # An alert's score fades by this factor with each row of the stream.
    last_position: int
    at: Floats = array(0)
    positions: Ints = array(0)
    scores: Floats = array(0)
    values: Matrix = array(0, 0)
    expected: Matrix = array(0, 0)
    shares: Matrix = array(0, 0)
    forecasts: Matrix = array(0, 0)
    margins: Matrix = array(0, 0)
    run: Floats = array(0)  # the run in hand, as a bucket
    alerts: Ints = array(0)  # The first `alerted` of these become the indices of the alerts.
    alerted: int

    @classmethod
    def of(cls, scored: Scored, fields: Sequence[str], keys: int) -> "Batch":
        """The partitions of a topic may each have their own order of fields."""
        batch = cls(threshold=scored.threshold, fading=0.5 ** (1 / (HALF_LIFE * max(keys, 1))))
        batch.at = np.ascontiguousarray(scored.positions if scored.times is None else scored.times, float)
        batch.positions = np.ascontiguousarray(scored.positions, np.int64)
        batch.scores = np.ascontiguousarray(scored.scores, float)
        for name in ("values", "expected", "shares", "forecasts", "margins"):
            if (matrix := getattr(scored, name)) is not None:
                setattr(batch, name, points.Layout(0, 1).aligned(matrix, scored.names, fields))
        batch.last_position, batch.alerts = batch.positions.max(initial=0), np.empty_like(batch.positions)
        batch.run = np.empty(points.BUCKET.width(len(fields)))
        return batch


@kernel
def record_rows(history: History, batch: Batch, slots: Ints) -> int:
    """Record these keys' rows until each is `due`. Move those with rows left to the front, and count them.

    Rows go in by runs, which costs little more than reading them. A run is one alert, or rows with none
    that share a bucket and a block.
    """
    paused = 0
    for i in range(len(slots)):
        _fetch(history, slots[min(i + LOOK_AHEAD, len(slots) - 1)])
        slot, key = slots[i], history.stats[slots[i]]
        ring, buckets, blocks = history.rings[slot], history.buckets[slot], history.blocks[slot]
        while key.start < key.stop and _is_replayed(key, batch):
            key.start += 1
        stop = min(key.stop, key.start + key.due - key.recorded)
        while key.start < stop:
            key.judged |= batch.scores[key.start] > 0
            room = min(_bucket_room(key, buckets), BLOCK_ROWS - key.normal % BLOCK_ROWS)
            end = _run_end(key, batch, min(stop, key.start + room))
            _gather(key, batch, end, blocks[BLOCKS])
            for row in range(max(key.start, stop - len(ring)), end):  # Earlier ones would be overwritten.
                _store_row(ring[(key.recorded + row - key.start) % len(ring)], batch, row)
            _add_to_buckets(key, buckets, batch.run)
            if key.judged and not batch.run[points.ALERTS] and not len(batch.margins):
                _add_to_blocks(key, blocks, batch.run)
            _count(key, batch, end)
        if stop < key.stop:
            slots[paused] = slot
            paused += 1
    return paused


@inline
def _fetch(history: History, slot: int) -> None:
    """In a live fleet each key has one row, and most of the time would go into waiting for memory."""
    key, rings, buckets = history.stats[slot], history.rings, history.buckets
    prefetch(rings[slot, key.recorded % rings.shape[1]], 8 * rings.shape[2])
    prefetch(buckets[slot, max(key.buckets - 1, 0)], 8 * buckets.shape[2])
    prefetch(buckets[slot, 0], 8 * points.BUCKET_SCALARS)


@inline
def _is_replayed(key: KeyStats, batch: Batch) -> bool:
    """A rebalance brings rows again. Intervals that close together share a position."""
    position = batch.positions[key.start]
    return position < key.position or (position == key.position and batch.at[key.start] <= key.at)


@inline
def _bucket_room(key: KeyStats, buckets: Matrix) -> int:
    """Return how many rows the last bucket lacks, or else a new one takes. The first is always full."""
    if not key.buckets:
        return 1
    lacking = buckets[0, points.ROWS] - buckets[key.buckets - 1, points.ROWS]
    if not lacking and key.buckets == len(buckets):
        key.buckets = halve(buckets, key.buckets)
    return int(lacking or buckets[0, points.ROWS])


@inline
def _add_to_buckets(key: KeyStats, buckets: Matrix, run: Floats) -> None:
    if key.buckets and buckets[key.buckets - 1, points.ROWS] < buckets[0, points.ROWS]:
        merge(buckets[key.buckets - 1], run)
    else:
        copy(buckets[key.buckets], run)
        key.buckets += 1


@inline
def _run_end(key: KeyStats, batch: Batch, stop: int) -> int:
    scores, end = batch.scores, key.start + 1
    if scores[key.start] < batch.threshold:
        while end < stop and scores[end] < batch.threshold and (key.judged or scores[end] == 0):
            end += 1
    return end


@inline
def _gather(key: KeyStats, batch: Batch, end: int, band: Floats) -> None:
    """Make a bucket of a run. Without a time, it gets the band as it was when the last block closed."""
    run, start, fields, peak = batch.run, key.start, batch.values.shape[1], 0.0
    for i in range(start, end):
        peak = max(peak, batch.scores[i])
    run[points.START] = run[points.PEAK_AT] = batch.at[start]
    run[points.END], run[points.ROWS] = batch.at[end - 1], end - start
    run[points.PEAK], run[points.ALERTS] = peak, peak >= batch.threshold
    for j in range(0, fields, LANES):
        minus_low = high = minus_band_low = band_high = splat(-math.inf)
        if key.normal >= BLOCK_ROWS:
            minus_band_low, band_high = load(band[:fields], j), load(band[fields:], j)
        for i in range(start, end):
            values = load(batch.values[i], j)
            minus_low, high = higher(minus_low, -1.0 * values), higher(high, values)
            if len(batch.margins):
                centres, margins = load(batch.forecasts[i], j), load(batch.margins[i], j)
                minus_band_low = higher(minus_band_low, margins - centres)
                band_high = higher(band_high, centres + margins)
        _store_parts(run[points.BUCKET_SCALARS :], fields, j, (minus_low, high, minus_band_low, band_high))
    fill(parts(run, points.MARKED, 2), math.nan)
    if run[points.ALERTS]:
        _mark(batch, start)


@inline
def _store_row(row: Floats, batch: Batch, i: int) -> None:
    """Keep one row of the run in hand."""
    run, fields = batch.run, batch.values.shape[1]
    row[points.AT], row[points.POSITION], row[points.SCORE] = batch.at[i], batch.positions[i], batch.scores[i]
    for j in range(0, fields, LANES):
        if len(batch.margins):
            centres, margins = load(batch.forecasts[i], j), load(batch.margins[i], j)
            low, high = centres - margins, centres + margins
        else:
            low = -1.0 * load(parts(run, points.MINUS_BAND_LOW, 1), j)
            high = load(parts(run, points.BAND_HIGH, 1), j)
        values, expected = load(batch.values[i], j), load(parts(run, points.EXPECTED, 1), j)
        _store_parts(row[points.ROW_SCALARS :], fields, j, (values, low, high, expected))


@inline
def _store_parts(into: Floats, fields: int, j: int, lanes: tuple[Lanes, ...]) -> None:
    """Write to the first four parts."""
    store(into[:fields], j, lanes[0])
    store(into[fields : 2 * fields], j, lanes[1])
    store(into[2 * fields : 3 * fields], j, lanes[2])
    store(into[3 * fields : 4 * fields], j, lanes[3])


@compiled
def _mark(batch: Batch, i: int) -> None:
    shares, leading = batch.shares[i], 0.0
    for j in range(len(shares)):
        leading = shares[j] if shares[j] > leading else leading
    for j in range(len(shares)):
        if leading > 0 and shares[j] >= MARKED_SHARE * leading:
            parts(batch.run, points.MARKED, 1)[j] = batch.values[i, j]
            parts(batch.run, points.EXPECTED, 1)[j] = batch.expected[i, j]


@inline
def _add_to_blocks(key: KeyStats, blocks: Matrix, run: Floats) -> None:
    block = blocks[key.normal // BLOCK_ROWS % BLOCKS]
    if key.normal % BLOCK_ROWS == 0:
        fill(block, -math.inf)
    widen(block, parts(run, points.MINUS_LOW, 2))
    key.normal += int(run[points.ROWS])
    if key.normal % BLOCK_ROWS == 0:
        _renew_band(blocks, min(key.normal // BLOCK_ROWS, BLOCKS))


@compiled
def _renew_band(blocks: Matrix, count: int) -> None:
    """Take the second largest of each extreme, or the largest while there are too few, and pad the range."""
    band, fields = blocks[BLOCKS], blocks.shape[1] // 2
    for j in range(0, len(band), LANES):
        first, second, present = splat(-math.inf), splat(-math.inf), splat(0.0)
        for block in range(count):
            values = load(blocks[block], j)
            first, second = higher(first, values), higher(second, where(values > first, first, values))
            present += where(values > -math.inf, splat(1.0), splat(0.0))
        store(band, j, where(present > 2.0, second, first))
    for j in range(fields):
        padding = max(0.0, PADDING * band[j] + PADDING * band[fields + j])
        band[j], band[fields + j] = band[j] + padding, band[fields + j] + padding


@inline
def _count(key: KeyStats, batch: Batch, end: int) -> None:
    start, score = key.start, batch.scores[key.start]
    key.rows, key.recorded, key.start = key.rows + end - start, key.recorded + end - start, end
    key.position, key.at, key.retired = batch.positions[end - 1], batch.at[end - 1], False
    for i in range(start, end):
        values, missing = batch.values[i], 0
        while batch.scores[i] == 0 and missing < len(values) and math.isnan(values[missing]):
            missing += 1
        key.blank += missing == max(len(values), 1)
    if score >= batch.threshold:
        key.alerts, key.peak = key.alerts + 1, max(key.peak, score)
        key.lately = max(key.lately, score * batch.fading ** float(batch.last_position - key.position))
        batch.alerts[batch.alerted] = start
        batch.alerted += 1

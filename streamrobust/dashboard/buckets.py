"""Rows gathered into a fixed number of buckets, each of which keeps its extremes, so no peak is lost."""

import math
from typing import NamedTuple

from streamrobust.compiler.jit import Cube, Floats, Ints, Matrix, compiled, inline, kernel
from streamrobust.compiler.lanes import LANES, load, splat, store
from streamrobust.compiler.state import State, array, scratch

from ..core.algebra import copy, fill
from .bands import Bands, accept, block_room, empty, has_band, higher, lower, widen
from .latest import AT, BAND_HIGH, BAND_LOW, EXPECTED, POSITION, SCALARS, SCORE, VALUES

MARKED_SHARE = 0.5  # An alert marks each field that has at least this much of the leading field's share.


class Buckets(State):
    """The buckets of each key. When they are full, neighbours are merged and each takes twice the rows."""

    begun: Ints = array("keys")  # buckets; with 0 here and 1 in `stride`, a key starts afresh
    stride: Ints = array("keys", fill=1)
    rows: Matrix = array("keys", "buckets")
    start: Matrix = array("keys", "buckets")  # the time or position of the first row
    end: Matrix = array("keys", "buckets")
    peak: Matrix = array("keys", "buckets")
    peak_at: Matrix = array("keys", "buckets")  # if the peak is an alert
    alerts: Matrix = array("keys", "buckets")
    low: Cube = array("keys", "buckets", "fields", fill=math.inf)
    high: Cube = array("keys", "buckets", "fields", fill=-math.inf)
    band_low: Cube = array("keys", "buckets", "fields", fill=math.inf)
    band_high: Cube = array("keys", "buckets", "fields", fill=-math.inf)
    mark_score: Cube = array("keys", "buckets", "fields")  # of the strongest alert that blames the field
    mark_at: Cube = array("keys", "buckets", "fields")
    mark_value: Cube = array("keys", "buckets", "fields")
    mark_expected: Cube = array("keys", "buckets", "fields")


class ScoredRows(State):
    """Scored rows, and the extremes of the run in hand. `margins` has no rows if the model gives no band."""

    threshold: float
    at: Floats = array(0)
    positions: Ints = array(0)
    scores: Floats = array(0)
    values: Matrix = array(0, 0)
    expected: Matrix = array(0, 0)
    forecasts: Matrix = array(0, 0)
    margins: Matrix = array(0, 0)
    shares: Matrix = array(0, 0)
    peak: float = scratch()
    low: Floats = scratch("fields")
    high: Floats = scratch("fields")
    band_low: Floats = scratch("fields")
    band_high: Floats = scratch("fields")


class Parts(NamedTuple):
    """For each of some keys: its slot, and where its part of the scored rows starts and stops."""

    slots: Ints
    starts: Ints
    stops: Ints

    def rows(self, place: int) -> slice:
        return slice(self.starts.item(place), self.stops.item(place))


@kernel
def add_rows(
    scored: ScoredRows,
    starts: Ints,
    stops: Ints,
    keys: Ints,
    bands: Bands,
    whole: Buckets,
    rings: Cube,
    counts: Ints,
) -> None:
    """Add each group of rows to its key's buckets, and the last of them to its ring of latest rows.

    Rows go in by runs, which costs little more than reading them. A run is one alert, or rows with none
    that share a bucket and a block of the band.
    """
    for group in range(len(keys)):
        key, start, stop = keys[group], starts[group], stops[group]
        length, shift = rings.shape[1], counts[key] - start
        counts[key] += stop - start
        while start < stop:
            is_judged = scored.scores[start] > 0 or bands.rows[key] > 0  # in the warm-up all rows score 0
            room = min(stop - start, _make_room(whole, key, scored.at[start]), block_room(bands, key))
            end = _run_end(scored.scores, start, start + room, scored.threshold, is_judged)
            _gather(scored, start, end, bands, key)
            for i in range(max(start, stop - length), end):
                _store(rings[key, (shift + i) % length], scored, i)
            _add(whole, key, scored, start, end)
            if is_judged and scored.peak < scored.threshold and not len(scored.margins):
                accept(bands, key, scored.low, scored.high, end - start)
            start = end


@kernel
def squeeze(buckets: Buckets, most: int) -> None:
    """Merge until no key has more than this many buckets."""
    for key in range(len(buckets.begun)):
        while buckets.begun[key] > most:
            _halve(buckets, key)


@inline
def _run_end(scores: Floats, start: int, stop: int, threshold: float, is_judged: bool) -> int:
    end = start + 1
    if scores[start] < threshold:
        while end < stop and scores[end] < threshold and (is_judged or scores[end] == 0):
            end += 1
    return end


@compiled
def _gather(scored: ScoredRows, start: int, stop: int, bands: Bands, key: int) -> None:
    """Find the extremes of a run's scores, values and band."""
    peak = 0.0
    for i in range(start, stop):
        peak = max(peak, scored.scores[i])
    scored.peak = peak
    for j in range(0, len(scored.low), LANES):
        low, high = splat(math.inf), splat(-math.inf)
        band_low, band_high = low, high
        for i in range(start, stop):
            values = load(scored.values[i], j)
            low, high = lower(low, values), higher(high, values)
        if len(scored.margins):
            for i in range(start, stop):
                centres, margins = load(scored.forecasts[i], j), load(scored.margins[i], j)
                band_low, band_high = (
                    lower(band_low, centres - margins),
                    higher(band_high, centres + margins),
                )
        elif has_band(bands, key):
            band_low, band_high = load(bands.low[key], j), load(bands.high[key], j)
        store(scored.low, j, low)
        store(scored.high, j, high)
        store(scored.band_low, j, band_low)
        store(scored.band_high, j, band_high)


@inline
def _part(row: Floats, part: int, fields: int) -> Floats:
    return row[SCALARS + part * fields : SCALARS + (part + 1) * fields]


@compiled
def _store(row: Floats, scored: ScoredRows, i: int) -> None:
    """Keep one row of the run that has been gathered."""
    fields = len(scored.low)
    row[AT], row[POSITION], row[SCORE] = scored.at[i], scored.positions[i], scored.scores[i]
    copy(_part(row, VALUES, fields), scored.values[i])
    low, high = _part(row, BAND_LOW, fields), _part(row, BAND_HIGH, fields)
    if len(scored.margins):
        for j in range(0, fields, LANES):
            centres, margins = load(scored.forecasts[i], j), load(scored.margins[i], j)
            store(low, j, centres - margins)
            store(high, j, centres + margins)
    else:
        copy(low, scored.band_low)
        copy(high, scored.band_high)
    expected = _part(row, EXPECTED, fields)
    fill(expected, math.nan)
    if scored.scores[i] >= scored.threshold:
        least = _least_marked(scored.shares[i])
        for j in range(fields):
            if scored.shares[i, j] >= least:
                expected[j] = scored.expected[i, j]


@compiled
def _least_marked(shares: Floats) -> float:
    leading = 0.0
    for j in range(len(shares)):
        leading = max(leading, shares[j])
    return MARKED_SHARE * leading if leading > 0 else math.inf


@compiled
def _add(buckets: Buckets, key: int, scored: ScoredRows, start: int, stop: int) -> None:
    """Put the run that has been gathered into the key's last bucket."""
    last = buckets.begun[key] - 1
    buckets.rows[key, last] += stop - start
    buckets.end[key, last] = scored.at[stop - 1]
    if scored.peak > buckets.peak[key, last]:
        buckets.peak[key, last], buckets.peak_at[key, last] = scored.peak, scored.at[start]
    widen(buckets.low[key, last], buckets.high[key, last], scored.low, scored.high)
    widen(buckets.band_low[key, last], buckets.band_high[key, last], scored.band_low, scored.band_high)
    if scored.peak >= scored.threshold:
        _mark(buckets, key, last, scored, start)


@inline
def _make_room(buckets: Buckets, key: int, at: float) -> int:
    """Return how many more rows the last bucket takes, after beginning a new one if it is full."""
    if buckets.begun[key] == 0 or buckets.rows[key, buckets.begun[key] - 1] >= buckets.stride[key]:
        if buckets.begun[key] == buckets.rows.shape[1]:
            _halve(buckets, key)
        _clear(buckets, key, buckets.begun[key], at)
        buckets.begun[key] += 1
    return buckets.stride[key] - int(buckets.rows[key, buckets.begun[key] - 1])


@compiled
def _clear(buckets: Buckets, key: int, bucket: int, at: float) -> None:
    buckets.start[key, bucket] = buckets.peak_at[key, bucket] = at
    buckets.rows[key, bucket] = buckets.peak[key, bucket] = buckets.alerts[key, bucket] = 0.0
    empty(buckets.low[key, bucket], buckets.high[key, bucket])
    empty(buckets.band_low[key, bucket], buckets.band_high[key, bucket])
    fill(buckets.mark_score[key, bucket], 0.0)


@compiled
def _mark(buckets: Buckets, key: int, bucket: int, scored: ScoredRows, i: int) -> None:
    buckets.alerts[key, bucket] += 1
    shares, score = scored.shares[i], scored.scores[i]
    least = _least_marked(shares)
    for j in range(len(shares)):
        if shares[j] >= least and score > buckets.mark_score[key, bucket, j]:
            buckets.mark_score[key, bucket, j] = score
            buckets.mark_at[key, bucket, j] = scored.at[i]
            buckets.mark_value[key, bucket, j] = scored.values[i, j]
            buckets.mark_expected[key, bucket, j] = scored.expected[i, j]


@compiled
def _halve(buckets: Buckets, key: int) -> None:
    for old in range(1, buckets.begun[key]):
        if old % 2 == 0:
            _clear(buckets, key, old // 2, buckets.start[key, old])
        _merge(buckets, key, old // 2, old)
    buckets.begun[key] = (buckets.begun[key] + 1) // 2
    buckets.stride[key] *= 2


@compiled
def _merge(buckets: Buckets, key: int, into: int, later: int) -> None:
    buckets.rows[key, into] += buckets.rows[key, later]
    buckets.alerts[key, into] += buckets.alerts[key, later]
    buckets.end[key, into] = buckets.end[key, later]
    if buckets.peak[key, later] > buckets.peak[key, into]:
        buckets.peak[key, into], buckets.peak_at[key, into] = (
            buckets.peak[key, later],
            buckets.peak_at[key, later],
        )
    low, high, band_low, band_high = (
        buckets.low[key],
        buckets.high[key],
        buckets.band_low[key],
        buckets.band_high[key],
    )
    widen(low[into], high[into], low[later], high[later])
    widen(band_low[into], band_high[into], band_low[later], band_high[later])
    for j in range(low.shape[1]):
        if buckets.mark_score[key, later, j] > buckets.mark_score[key, into, j]:
            buckets.mark_score[key, into, j] = buckets.mark_score[key, later, j]
            buckets.mark_at[key, into, j] = buckets.mark_at[key, later, j]
            buckets.mark_value[key, into, j] = buckets.mark_value[key, later, j]
            buckets.mark_expected[key, into, j] = buckets.mark_expected[key, later, j]

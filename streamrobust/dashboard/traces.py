"""Rows gathered into a fixed number of buckets, each of which keeps its extremes, so no peak is lost."""

import math

from streamrobust.compiler.jit import Cube, Floats, Ints, Matrix, compiled, inline, kernel
from streamrobust.compiler.lanes import LANES, load, splat, store
from streamrobust.compiler.state import State, array, scratch

from ..core.algebra import copy, fill
from .bands import Bands, accept, block_room, empty, has_band, higher, lower, widen
from .latest import AT, BAND_HIGH, BAND_LOW, EXPECTED, POSITION, SCALARS, SCORE, VALUES

MARKED_SHARE = 0.5  # of the leading field's share in an alert, from which another field is marked too


class Traces(State):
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


class Stretch(State):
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


@kernel
def record(
    stretch: Stretch,
    starts: Ints,
    stops: Ints,
    keys: Ints,
    bands: Bands,
    whole: Traces,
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
            is_judged = stretch.scores[start] > 0 or bands.rows[key] > 0  # in the warm-up all rows score 0
            room = min(stop - start, _make_room(whole, key, stretch.at[start]), block_room(bands, key))
            end = _run_end(stretch.scores, start, start + room, stretch.threshold, is_judged)
            _gather(stretch, start, end, bands, key)
            for i in range(max(start, stop - length), end):
                _store(rings[key, (shift + i) % length], stretch, i)
            _add(whole, key, stretch, start, end)
            if is_judged and stretch.peak < stretch.threshold and not len(stretch.margins):
                accept(bands, key, stretch.low, stretch.high, end - start)
            start = end


@kernel
def squeeze(traces: Traces, buckets: int) -> None:
    """Merge until no key has more than this many buckets."""
    for key in range(len(traces.begun)):
        while traces.begun[key] > buckets:
            _halve(traces, key)


@inline
def _run_end(scores: Floats, start: int, stop: int, threshold: float, is_judged: bool) -> int:
    end = start + 1
    if scores[start] < threshold:
        while end < stop and scores[end] < threshold and (is_judged or scores[end] == 0):
            end += 1
    return end


@compiled
def _gather(stretch: Stretch, start: int, stop: int, bands: Bands, key: int) -> None:
    """Find the extremes of a run's scores, values and band."""
    peak = 0.0
    for i in range(start, stop):
        peak = max(peak, stretch.scores[i])
    stretch.peak = peak
    for j in range(0, len(stretch.low), LANES):
        low, high = splat(math.inf), splat(-math.inf)
        band_low, band_high = low, high
        for i in range(start, stop):
            values = load(stretch.values[i], j)
            low, high = lower(low, values), higher(high, values)
        if len(stretch.margins):
            for i in range(start, stop):
                centres, margins = load(stretch.forecasts[i], j), load(stretch.margins[i], j)
                band_low, band_high = (
                    lower(band_low, centres - margins),
                    higher(band_high, centres + margins),
                )
        elif has_band(bands, key):
            band_low, band_high = load(bands.low[key], j), load(bands.high[key], j)
        store(stretch.low, j, low)
        store(stretch.high, j, high)
        store(stretch.band_low, j, band_low)
        store(stretch.band_high, j, band_high)


@inline
def _part(row: Floats, part: int, fields: int) -> Floats:
    return row[SCALARS + part * fields : SCALARS + (part + 1) * fields]


@compiled
def _store(row: Floats, stretch: Stretch, i: int) -> None:
    """Keep one row of the run that has been gathered."""
    fields = len(stretch.low)
    row[AT], row[POSITION], row[SCORE] = stretch.at[i], stretch.positions[i], stretch.scores[i]
    copy(_part(row, VALUES, fields), stretch.values[i])
    low, high = _part(row, BAND_LOW, fields), _part(row, BAND_HIGH, fields)
    if len(stretch.margins):
        for j in range(0, fields, LANES):
            centres, margins = load(stretch.forecasts[i], j), load(stretch.margins[i], j)
            store(low, j, centres - margins)
            store(high, j, centres + margins)
    else:
        copy(low, stretch.band_low)
        copy(high, stretch.band_high)
    expected = _part(row, EXPECTED, fields)
    fill(expected, math.nan)
    if stretch.scores[i] >= stretch.threshold:
        least = _least_marked(stretch.shares[i])
        for j in range(fields):
            if stretch.shares[i, j] >= least:
                expected[j] = stretch.expected[i, j]


@compiled
def _least_marked(shares: Floats) -> float:
    leading = 0.0
    for j in range(len(shares)):
        leading = max(leading, shares[j])
    return MARKED_SHARE * leading if leading > 0 else math.inf


@compiled
def _add(traces: Traces, key: int, stretch: Stretch, start: int, stop: int) -> None:
    """Put the run that has been gathered into the key's last bucket."""
    last = traces.begun[key] - 1
    traces.rows[key, last] += stop - start
    traces.end[key, last] = stretch.at[stop - 1]
    if stretch.peak > traces.peak[key, last]:
        traces.peak[key, last], traces.peak_at[key, last] = stretch.peak, stretch.at[start]
    widen(traces.low[key, last], traces.high[key, last], stretch.low, stretch.high)
    widen(traces.band_low[key, last], traces.band_high[key, last], stretch.band_low, stretch.band_high)
    if stretch.peak >= stretch.threshold:
        _mark(traces, key, last, stretch, start)


@inline
def _make_room(traces: Traces, key: int, at: float) -> int:
    """Return how many more rows the last bucket takes, after beginning a new one if it is full."""
    if traces.begun[key] == 0 or traces.rows[key, traces.begun[key] - 1] >= traces.stride[key]:
        if traces.begun[key] == traces.rows.shape[1]:
            _halve(traces, key)
        _clear(traces, key, traces.begun[key], at)
        traces.begun[key] += 1
    return traces.stride[key] - int(traces.rows[key, traces.begun[key] - 1])


@compiled
def _clear(traces: Traces, key: int, bucket: int, at: float) -> None:
    traces.start[key, bucket] = traces.peak_at[key, bucket] = at
    traces.rows[key, bucket] = traces.peak[key, bucket] = traces.alerts[key, bucket] = 0.0
    empty(traces.low[key, bucket], traces.high[key, bucket])
    empty(traces.band_low[key, bucket], traces.band_high[key, bucket])
    fill(traces.mark_score[key, bucket], 0.0)


@compiled
def _mark(traces: Traces, key: int, bucket: int, stretch: Stretch, i: int) -> None:
    traces.alerts[key, bucket] += 1
    shares, score = stretch.shares[i], stretch.scores[i]
    least = _least_marked(shares)
    for j in range(len(shares)):
        if shares[j] >= least and score > traces.mark_score[key, bucket, j]:
            traces.mark_score[key, bucket, j] = score
            traces.mark_at[key, bucket, j] = stretch.at[i]
            traces.mark_value[key, bucket, j] = stretch.values[i, j]
            traces.mark_expected[key, bucket, j] = stretch.expected[i, j]


@compiled
def _halve(traces: Traces, key: int) -> None:
    for old in range(1, traces.begun[key]):
        if old % 2 == 0:
            _clear(traces, key, old // 2, traces.start[key, old])
        _merge(traces, key, old // 2, old)
    traces.begun[key] = (traces.begun[key] + 1) // 2
    traces.stride[key] *= 2


@compiled
def _merge(traces: Traces, key: int, into: int, later: int) -> None:
    traces.rows[key, into] += traces.rows[key, later]
    traces.alerts[key, into] += traces.alerts[key, later]
    traces.end[key, into] = traces.end[key, later]
    if traces.peak[key, later] > traces.peak[key, into]:
        traces.peak[key, into], traces.peak_at[key, into] = (
            traces.peak[key, later],
            traces.peak_at[key, later],
        )
    low, high, band_low, band_high = (
        traces.low[key],
        traces.high[key],
        traces.band_low[key],
        traces.band_high[key],
    )
    widen(low[into], high[into], low[later], high[later])
    widen(band_low[into], band_high[into], band_low[later], band_high[later])
    for j in range(low.shape[1]):
        if traces.mark_score[key, later, j] > traces.mark_score[key, into, j]:
            traces.mark_score[key, into, j] = traces.mark_score[key, later, j]
            traces.mark_at[key, into, j] = traces.mark_at[key, later, j]
            traces.mark_value[key, into, j] = traces.mark_value[key, later, j]
            traces.mark_expected[key, into, j] = traces.mark_expected[key, later, j]

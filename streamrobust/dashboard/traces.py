"""Rows gathered into a fixed number of buckets, each of which keeps its extremes, so no peak is lost."""

import math

from ..core.algebra import copy, fill
from ..core.jit import Cube, Floats, Ints, Matrix, compiled, inline, kernel
from ..core.state import State, array, scratch
from .bands import Bands, accept, empty, has_band, widen

MARKED_SHARE = 0.5  # of the leading field's share in an alert, from which another field is marked too


class Traces(State):
    """The buckets of each key.

    When a key's buckets are full, neighbours are merged and each then takes twice the rows. In `rolling`
    traces the oldest bucket is used again instead, so each holds one of the latest rows.
    """

    rolling: bool
    begun: Ints = array("keys")  # buckets; with 0 here and 1 in `stride`, a key starts afresh
    stride: Ints = array("keys", fill=1)
    rows: Matrix = array("keys", "buckets")
    start: Matrix = array("keys", "buckets")  # the time or position of the first row
    end: Matrix = array("keys", "buckets")
    peak: Matrix = array("keys", "buckets")
    alerts: Matrix = array("keys", "buckets")
    low: Cube = array("keys", "buckets", "fields", fill=math.inf)
    high: Cube = array("keys", "buckets", "fields", fill=-math.inf)
    band_low: Cube = array("keys", "buckets", "fields", fill=math.inf)
    band_high: Cube = array("keys", "buckets", "fields", fill=-math.inf)
    mark_score: Cube = array("keys", "buckets", "fields")  # of the strongest alert that blames the field
    mark_value: Cube = array("keys", "buckets", "fields")
    mark_expected: Cube = array("keys", "buckets", "fields")


class Stretch(State):
    """Scored rows, and the band of the one in hand. `margins` has no rows if the model gives no band."""

    threshold: float
    at: Floats = array(0)
    scores: Floats = array(0)
    values: Matrix = array(0, 0)
    expected: Matrix = array(0, 0)
    margins: Matrix = array(0, 0)
    shares: Matrix = array(0, 0)
    band_low: Floats = scratch("fields")
    band_high: Floats = scratch("fields")


@kernel
def record(
    stretch: Stretch,
    starts: Ints,
    stops: Ints,
    bands: Bands,
    whole: Traces,
    keys: Ints,
    recent: Traces,
    recent_keys: Ints,
) -> None:
    """Add each group of rows to its key's traces. A key with no recent trace has −1 in `recent_keys`."""
    for group in range(len(keys)):
        key, stop = keys[group], stops[group]
        first_recent = stop - recent.rows.shape[1] if recent_keys[group] >= 0 else stop
        for i in range(starts[group], stop):
            _find_band(stretch, i, bands, key)
            _add(whole, key, stretch, i)
            if i >= first_recent:
                _add(recent, recent_keys[group], stretch, i)


@kernel
def squeeze(traces: Traces, buckets: int) -> None:
    """Merge until no key has more than this many buckets."""
    for key in range(len(traces.begun)):
        while traces.begun[key] > buckets:
            _halve(traces, key)


@inline
def _find_band(stretch: Stretch, i: int, bands: Bands, key: int) -> None:
    low, high, score = stretch.band_low, stretch.band_high, stretch.scores[i]
    if len(stretch.margins):
        expected, margins = stretch.expected[i], stretch.margins[i]
        for j in range(len(expected)):
            low[j], high[j] = expected[j] - margins[j], expected[j] + margins[j]
        return
    if has_band(bands, key):
        copy(low, bands.low[key])
        copy(high, bands.high[key])
    else:
        empty(low, high)
    is_judged = score > 0 or bands.rows[key] > 0  # in the warm-up even a wild row scores 0
    if is_judged and score < stretch.threshold:
        accept(bands, key, stretch.values[i])


@inline
def _add(traces: Traces, key: int, stretch: Stretch, i: int) -> None:
    last = traces.begun[key] - 1
    if traces.rolling or last < 0 or traces.rows[key, last] >= traces.stride[key]:
        last = _begin(traces, key, stretch.at[i])
    traces.rows[key, last] += 1
    traces.end[key, last] = stretch.at[i]
    traces.peak[key, last] = max(traces.peak[key, last], stretch.scores[i])
    widen(traces.low[key, last], traces.high[key, last], stretch.values[i], stretch.values[i])
    widen(traces.band_low[key, last], traces.band_high[key, last], stretch.band_low, stretch.band_high)
    if stretch.scores[i] >= stretch.threshold:
        _mark(traces, key, last, stretch, i)


@compiled
def _begin(traces: Traces, key: int, at: float) -> int:
    if traces.begun[key] == traces.rows.shape[1] and not traces.rolling:
        _halve(traces, key)
    bucket = traces.begun[key] % traces.rows.shape[1]
    traces.begun[key] += 1
    _clear(traces, key, bucket, at)
    return bucket


@compiled
def _clear(traces: Traces, key: int, bucket: int, at: float) -> None:
    traces.start[key, bucket] = at
    traces.rows[key, bucket] = traces.peak[key, bucket] = traces.alerts[key, bucket] = 0.0
    empty(traces.low[key, bucket], traces.high[key, bucket])
    empty(traces.band_low[key, bucket], traces.band_high[key, bucket])
    fill(traces.mark_score[key, bucket], 0.0)


@compiled
def _mark(traces: Traces, key: int, bucket: int, stretch: Stretch, i: int) -> None:
    traces.alerts[key, bucket] += 1
    shares, score, leading = stretch.shares[i], stretch.scores[i], 0.0
    for j in range(len(shares)):
        leading = max(leading, shares[j])
    for j in range(len(shares)):
        if shares[j] >= MARKED_SHARE * leading > 0 and score > traces.mark_score[key, bucket, j]:
            traces.mark_score[key, bucket, j] = score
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
    traces.peak[key, into] = max(traces.peak[key, into], traces.peak[key, later])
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
            traces.mark_value[key, into, j] = traces.mark_value[key, later, j]
            traces.mark_expected[key, into, j] = traces.mark_expected[key, later, j]

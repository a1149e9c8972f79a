"""Counters as rates, and histograms as their count, mean and 95th percentile, from one sample to the next."""

import math
from typing import Any

import msgspec
import numpy as np

from streamrobust_connectors.formats.metrics.samples import DELTA

QUANTILE = 0.95


class Tally(msgspec.Struct, frozen=True):
    """A sample of a counter or a histogram. See `formats.metrics.samples.Sample`."""

    time: int
    count: float
    start: int | None
    sum: float | None
    bounds: list[float] | None
    counts: list[float] | None


def rates(name: str, now: Tally, before: Tally | None, temporality: int) -> dict[str, Any]:
    """Return the fields for the span that ends with this sample. A first cumulative one has no span."""
    if temporality == DELTA:
        since = now.start or (before.time if before else now.time)
        return _fields(name, now, now.time - since)
    if before is None or now.time <= before.time:
        return {}
    if now.start and before.time < now.start < now.time:  # it has restarted, and says when
        return _fields(name, now, now.time - now.start)
    if now.start == now.time:  # OTLP's way to say that it does not know
        return {}
    # After a fall it has counted from 0 again, as Prometheus's rate() assumes too.
    return _fields(
        name, now if now.count < before.count else _difference(now, before), now.time - before.time
    )


def _difference(now: Tally, before: Tally) -> Tally:
    total = None if now.sum is None or before.sum is None else now.sum - before.sum
    counts = now.counts
    if now.bounds and counts and before.bounds and before.counts:
        # An exponential histogram merges and adds buckets, so the earlier counts are brought to these bounds.
        up_to = np.cumsum([0, *before.counts])[np.searchsorted(before.bounds, _just_above(now.bounds))]
        counts = np.maximum(counts - np.diff([0, *up_to, before.count]), 0).tolist()
    return Tally(now.time, now.count - before.count, None, total, now.bounds, counts)


def _just_above(bounds: list[float]) -> np.ndarray:
    """Allow for rounding in bounds that were worked out at another scale."""
    return np.nextafter(bounds + 1e-9 * np.abs(bounds), np.inf)


def _fields(name: str, span: Tally, microseconds: int) -> dict[str, Any]:
    if microseconds <= 0:
        return {}
    rate = span.count * 1e6 / microseconds
    if span.bounds is None:
        return {name: rate}
    fields = {f"{name}.count": rate}
    if span.count > 0 and span.sum is not None:
        fields[f"{name}.mean"] = span.sum / span.count
    if span.count > 0 and span.bounds and span.counts:
        fields[f"{name}.p{100 * QUANTILE:g}"] = bucket_quantile(span.bounds, span.counts)
    return fields


def bucket_quantile(bounds: list[float], counts: list[float]) -> float:
    """Interpolate within the bucket that holds the quantile, as Prometheus's histogram_quantile does.

    The first bucket starts at 0, and the last, which has no upper bound, counts as its lower one.

    >>> bucket_quantile([100, 200], [90, 10, 0])
    150.0
    """
    rank, lower = QUANTILE * sum(counts), min(bounds[0], 0.0)
    for upper, count in zip(bounds, counts, strict=False):
        if count and rank <= count:
            return lower + (upper - lower) * rank / count
        rank, lower = rank - count, upper
    return lower if rank else math.nan

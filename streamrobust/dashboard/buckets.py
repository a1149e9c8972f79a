"""Merging buckets. When a key's buckets are all full, neighbours merge and each takes twice the rows."""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline, kernel
from streamrobust.compiler.lanes import LANES, Lanes, load, store, where

from ..core.algebra import copy
from .points import ALERTS, BUCKET_PARTS, BUCKET_SCALARS, END, EXPECTED, MARKED, PEAK, PEAK_AT, ROWS


@inline
def parts(bucket: Floats, first: int, count: int) -> Floats:
    """Return `count` of a bucket's parts."""
    fields = (len(bucket) - BUCKET_SCALARS) // BUCKET_PARTS
    return bucket[BUCKET_SCALARS + first * fields : BUCKET_SCALARS + (first + count) * fields]


@inline
def higher(high: Lanes, values: Lanes) -> Lanes:
    """Take the larger in each lane. A value that is NaN changes nothing."""
    return where(values > high, values, high)


@inline
def widen(extremes: Floats, others: Floats) -> None:
    """Keep the larger of each pair, or the one that is not NaN."""
    for j in range(0, len(extremes), LANES):
        held, other = load(extremes, j), load(others, j)
        store(extremes, j, where(held == held, higher(held, other), other))


@compiled
def merge(bucket: Floats, later: Floats) -> None:
    bucket[END] = later[END]
    bucket[ROWS] += later[ROWS]
    bucket[ALERTS] += later[ALERTS]
    if later[PEAK] > bucket[PEAK]:
        bucket[PEAK], bucket[PEAK_AT] = later[PEAK], later[PEAK_AT]
    widen(parts(bucket, 0, MARKED), parts(later, 0, MARKED))
    if later[ALERTS]:
        marked, expected = parts(bucket, MARKED, 1), parts(bucket, EXPECTED, 1)
        for j in range(len(marked)):
            value, its_expected = parts(later, MARKED, 1)[j], parts(later, EXPECTED, 1)[j]
            if math.isnan(marked[j]) or abs(value - its_expected) > abs(marked[j] - expected[j]):
                marked[j], expected[j] = value, its_expected


@compiled
def halve(buckets: Matrix, count: int) -> int:
    """Merge the first `count` buckets in pairs, and return how many that leaves."""
    for old in range(1, count):
        if old % 2:
            merge(buckets[old // 2], buckets[old])
        else:
            copy(buckets[old // 2], buckets[old])
    return (count + 1) // 2


@kernel
def merge_down(buckets: Matrix, most: int) -> int:
    """Halve buckets until at most this many are left, at the front, and return their number."""
    count = len(buckets)
    while count > most:
        count = halve(buckets, count)
    return count

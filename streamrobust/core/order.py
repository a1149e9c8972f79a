"""Medians and other order statistics. Each reorders or overwrites the non-empty array that it is given."""

import math

from streamrobust.compiler.jit import Floats, compiled, inline

MAD_TO_SIGMA = 1.482602218505602  # 1 / Φ⁻¹(3/4): the MAD of normal values, as their deviation


@inline
def _move_to_front(values: Floats, start: int, stop: int, pivot: float, or_equal: bool) -> int:
    """Partition with no branch that depends on the data, and return where the second part starts."""
    front = start
    for i in range(start, stop):
        value = values[i]
        values[i] = values[front]
        values[front] = value
        front += int(not value > pivot) if or_equal else int(value < pivot)
    return front


@compiled
def select(values: Floats, rank: int) -> float:
    """Return the value of that rank, from 0, leaving no larger one before it and no smaller one after."""
    start, stop = 0, len(values)
    while stop - start > 1:
        quarter = (stop - start) // 4
        a, b, c = values[start + quarter], values[(start + stop) // 2], values[stop - 1 - quarter]
        pivot = max(min(a, b), min(max(a, b), c))
        split = _move_to_front(values, start, stop, pivot, False)
        if split == start:  # the pivot is the least, so set its ties aside
            split = _move_to_front(values, start, stop, pivot, True)
            if rank < split:
                break
        if rank < split:
            stop = split
        else:
            start = split
    return values[rank]


@compiled
def quantile(values: Floats, share: float) -> float:
    """Interpolate between the two nearest ranks, as NumPy does."""
    position = share * (len(values) - 1)
    rank = int(position)
    low = select(values, rank)
    if position == rank:
        return low
    high = math.inf
    for i in range(rank + 1, len(values)):
        high = min(high, values[i])
    return low if high == low else low * (rank + 1 - position) + high * (position - rank)


@inline
def median(values: Floats) -> float:
    return quantile(values, 0.5)


@inline
def median_of_few(values: Floats) -> float:
    """Like `median`, by an insertion sort with no branch on the data: faster for up to about ten values."""
    for i in range(1, len(values)):
        carried = values[i]
        for j in range(i):
            values[j], carried = min(values[j], carried), max(values[j], carried)
        values[i] = carried
    low, high = values[(len(values) - 1) // 2], values[len(values) // 2]
    return low if high == low else 0.5 * low + 0.5 * high


@compiled
def median_and_mad(values: Floats) -> tuple[float, float]:
    """Return the median, and the MAD as a normal deviation. `values` become their absolute deviations."""
    centre = median(values)
    for i in range(len(values)):
        values[i] = abs(values[i] - centre)
    return centre, MAD_TO_SIGMA * median(values)

"""The mean and deviation of the bulk of a sample: all of it, up to the first wide gap.

On clean data, skewed or discrete too, they are close to the plain ones, which the median and MAD are not.
"""

import math
import sys

from streamrobust.compiler.jit import Floats, compiled

from .order import median, quantile, select

TRUSTED_SHARE = 0.75  # of the values, nearest their median: the rest may be outliers
GAP = 5.0  # root mean square deviations of the bulk, past which a value is not part of it
LEAST_SCALE = 0.5  # of the typical deviation that is not 0: a flag has that scale however rare it is
_SMALLEST_STEPS = 10  # among ties, the bulk starts from the smallest tenth of the other deviations
_MOST_ROUNDS = 30
_LARGEST = sys.float_info.max


@compiled
def _first_radius(deviations: Floats) -> float:
    """Return a distance from the median within which no value is an outlier. A constant gives 0."""
    radius, ties = quantile(deviations, TRUSTED_SHARE), 0
    for i in range(len(deviations)):
        ties += int(deviations[i] == 0.0)
    if radius > 0.0 or ties == len(deviations):
        return radius
    return select(deviations, ties + (len(deviations) - ties) // _SMALLEST_STEPS)


@compiled
def bulk_mean_and_scale(values: Floats, work: Floats) -> tuple[float, float]:
    """Take finite values, which are reordered, and `work` at least as long. Only a constant has scale 0."""
    centre, deviations = median(values), work[: len(values)]
    for i in range(len(values)):
        deviations[i] = min(abs(values[i] - centre), _LARGEST)
    unit = _first_radius(deviations)
    if not unit > 0.0:
        return centre, 0.0
    radius, mean, square, step = 2.0, 0.0, 0.0, 0.0  # in that unit, so that no square overflows
    for _ in range(_MOST_ROUNDS):
        inside = moved = 0
        mean = square = 0.0
        for i in range(len(values)):
            gap = max(-_LARGEST, min(values[i] - centre, _LARGEST)) / unit
            if abs(gap) <= radius:
                inside += 1
                moved += int(gap != 0.0)
                mean += gap
                square += gap * gap
        step = math.sqrt(square / max(moved, 1))
        mean, square = mean / max(inside, 1), square / max(inside, 1)
        if GAP * step <= radius:
            break
        radius = GAP * step
    scale = max(math.sqrt(max(square - mean * mean, 0.0)), LEAST_SCALE * step)
    return centre + mean * unit, min(scale * unit, _LARGEST)

"""Robust scales, beside the plain MAD of `order.median_and_mad`.

- `median_and_scale`: the MAD of a sample with ties, such as flags and counts.
- `bulk_mean_and_scale`: the plain mean and deviation after sigma clipping. On clean data, skewed or discrete
  too, they are close to the plain ones, which the median and MAD are not.
- `RunningScale`: the MAD of a stream of residuals, with no sample kept.
"""

import math

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.state import State, setting

from .algebra import LARGEST, clamp
from .order import MAD_TO_SIGMA, median, quantile, select

TRUSTED_SHARE = 0.75  # of the values, nearest their median: the rest may be outliers
GAP = 5.0  # root mean square deviations of the bulk, past which a value is not part of it
LEAST_SCALE = 0.5  # of the typical deviation that is not 0: a flag has that scale however rare it is
SQUARES_MEMORY = 4000.0  # events: the mean square of a long tail settles far more slowly than its median
_SMALLEST_STEPS = 10  # among ties, the bulk starts from the smallest tenth of the other deviations
_MOST_ROUNDS = 30


@compiled
def median_and_scale(values: Floats) -> tuple[float, float]:
    """Return the median and the MAD, as a normal deviation, of values that are overwritten.

    Values tied with the median count once at most, or a flag would have no scale. The fewer that remain, the
    lower their quantile, since outliers make up more of them. Only a constant has a scale of 0.
    """
    centre, count = median(values), 0
    for i in range(len(values)):
        values[count] = abs(values[i] - centre)
        count += int(values[count] > 0.0)
    if count == 0 or len(values) > count > len(values) // 2:
        values[count] = 0.0
        count += 1
    share = 0.25 + 0.25 * count / len(values)
    return centre, min(MAD_TO_SIGMA * quantile(values[:count], share), LARGEST)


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
        deviations[i] = min(abs(values[i] - centre), LARGEST)
    unit = _first_radius(deviations)
    if not unit > 0.0:
        return centre, 0.0
    radius, mean, square, step = 2.0, 0.0, 0.0, 0.0  # in that unit, so that no square overflows
    for _ in range(_MOST_ROUNDS):
        inside = moved = 0
        mean = square = 0.0
        for i in range(len(values)):
            gap = clamp(values[i] - centre, LARGEST) / unit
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
    return centre + mean * unit, min(scale * unit, LARGEST)


class RunningScale(State):
    """The running median of absolute residuals, as a normal deviation, in constant time and memory.

    Frugal quantile tracking: each residual moves it up or down by the same small factor, so a spike
    counts no more than any other.
    """

    memory: float = setting()
    seen: int
    sigma: float


@inline
def track_scale(scale: RunningScale, residual: float) -> None:
    """Follow one finite residual. Exact zeros say nothing about the size of the others."""
    size = MAD_TO_SIGMA * abs(residual)
    if size == 0.0:
        return
    scale.seen += 1
    factor = 1.0 + 3.0 / min(scale.seen, scale.memory)
    scale.sigma = size if scale.seen == 1 else min(max(size, scale.sigma / factor), scale.sigma * factor)


@inline
def track_mean_square(scale: RunningScale, residual: float) -> None:
    """Follow the plain root mean square instead, of residuals from which gross errors have been left out."""
    scale.seen += 1
    variance = scale.sigma * scale.sigma
    scale.sigma = math.sqrt(variance + (residual * residual - variance) / min(scale.seen, SQUARES_MEMORY))

"""Which fields make an event's distance long, and what they should have held.

With P the precision, field j's residual on the others is Pⱼ·(x − a) / Pⱼⱼ, for the median anchor a within
reach. Its share is residual² · Pⱼⱼ: what the squared Mahalanobis distance loses without that field.
"""

import math

from streamrobust.compiler.jit import compiled

from ..core.algebra import fill
from ..core.order import median
from .field_history import likelier_fault
from .field_scale import unstandardise
from .neighbours import Neighbours, Probe, marginal_distance, marginalise, project, reduced_distance

MOST_FAULTS = 8  # At most this many fields are at fault in one event.


@compiled
def attribute(neighbours: Neighbours, probe: Probe, usual: float, calm: float) -> None:
    """Explain the event that was just measured, by slot. The shares are not yet scaled to add up to 1.

    This is backward elimination: the field with the largest share is marginalised out, again and again,
    until the rest lies within the `usual` distance. So one wild field does not spoil what is expected of
    the others. A stuck or biased field goes first, if that brings the rest within the `calm` distance.
    """
    used, shares, present = probe.used, probe.shares, 0
    if len(used) == 0:
        return
    for j in range(len(used)):
        present += used[j] > 0.0
    fill(shares, 0.0)
    left = marginal_distance(neighbours, probe)
    worst = _residuals(neighbours, probe, left)
    other = likelier_fault(neighbours.history, neighbours.scales, neighbours.fields.row, used, worst)
    if left > calm and other != worst:
        used[other] = 0.0
        worst = other if marginal_distance(neighbours, probe) <= calm else worst
        used[other] = 1.0
        marginal_distance(neighbours, probe)
    for _ in range(min(MOST_FAULTS, (present + 1) // 2)):
        if left <= usual:
            break
        marginalise(neighbours, probe, worst)
        before, left = left, reduced_distance(neighbours, probe)
        shares[worst] = max(shares[worst], before * before - left * left)
        worst = _residuals(neighbours, probe, left)


@compiled
def _residuals(neighbours: Neighbours, probe: Probe, reach: float) -> int:
    """Predict each field from the others in use, by the anchors within reach, and return the worst in use."""
    along, point, expected, shares = probe.along, probe.point, probe.expected, probe.shares
    worst, largest, bound = 0, -1.0, reach * reach * (1.0 + 1e-9) + 1e-9
    for j in range(len(expected)):
        row = probe.reduced[j]
        own = project(along, neighbours, probe, row)
        count = 0
        for a in range(len(along)):
            along[count] = along[a]
            count += probe.gaps[a] <= bound
        expected[j] = math.nan
        if count > 0 and row[j] > 0.0:
            residual = (own - median(along[:count])) / row[j]
            expected[j] = unstandardise(neighbours.scales, j, point[j] - residual)
            if probe.used[j] > 0.0:
                shares[j] = residual * residual * row[j]
                if shares[j] > largest:
                    worst, largest = j, shares[j]
    return worst

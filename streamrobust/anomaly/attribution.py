"""Which fields put an event far from the cloud, and what they should have held."""

import math

from streamrobust.compiler.jit import Floats, compiled

from ..core.algebra import dot, fill
from ..core.order import median
from .field_history import suspect
from .field_scale import raw_value
from .neighbours import Neighbours, distance, project, reduce_to_used, set_aside

MOST_CULPRITS = 8


@compiled
def attribute(cloud: Neighbours, usual: float, calm: float, expected: Floats, shares: Floats) -> None:
    """Explain the event that was just measured, by slot. The shares are not yet scaled to add up to 1.

    The field that departs most from what the others predict is set aside, again and again, until the rest
    lies within the `usual` distance. So one wild field does not spoil what is expected of the others.
    A field with a bad record goes first, if that brings the rest within the `calm` distance.
    """
    reduce_to_used(cloud)
    fill(shares, 0.0)
    present = int(dot(cloud.used, cloud.used))
    left = distance(cloud, cloud.reduced, cloud.reduced_norms)
    culprit = _compare(cloud, left, expected, shares)
    if left > calm:
        culprit = _reconsider(cloud, culprit, calm)
    for _ in range(min(MOST_CULPRITS, (present + 1) // 2)):
        if left <= usual:
            break
        set_aside(cloud, culprit)
        before, left = left, distance(cloud, cloud.reduced, cloud.reduced_norms)
        shares[culprit] = max(shares[culprit], before * before - left * left)
        culprit = _compare(cloud, left, expected, shares)


@compiled
def _reconsider(cloud: Neighbours, culprit: int, calm: float) -> int:
    other = suspect(cloud.suspects, cloud.ruler, cloud.fields.row, cloud.used, culprit)
    if other == culprit:
        return culprit
    set_aside(cloud, other)
    explains = distance(cloud, cloud.reduced, cloud.reduced_norms) <= calm
    cloud.used[other] = 1.0
    reduce_to_used(cloud)
    return other if explains else culprit


@compiled
def _compare(cloud: Neighbours, reach: float, expected: Floats, shares: Floats) -> int:
    """Predict each field from the others in use, by the anchors within reach, and return the worst in use."""
    along, worst, largest = cloud.along, 0, -1.0
    bound = reach * reach * (1.0 + 1e-9) + 1e-9
    for j in range(len(expected)):
        row = cloud.reduced[j]
        project(along, cloud.anchors, row)
        count = 0
        for a in range(len(along)):
            along[count] = along[a]
            count += int(cloud.gaps[a] <= bound)
        if not (count and row[j] > 0.0):
            expected[j] = math.nan
            continue
        residual = (dot(row, cloud.point) - median(along[:count])) / row[j]
        expected[j] = raw_value(cloud.ruler, j, cloud.point[j] - residual)
        if cloud.used[j]:
            shares[j] = residual * residual * row[j]
            if shares[j] > largest:
                worst, largest = j, shares[j]
    return worst

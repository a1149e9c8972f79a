"""A field's own tail: how far it reaches without a gap, and the value that stands for one out there."""

import math

from streamrobust.compiler.jit import inline

LINK = 3.0  # a tail starts at so many deviations, and a value within this factor of its end extends it
BROKEN = 10.0  # times the trusted range and the tail, past which a value is taken for missing
WIDEST = 1e50  # deviations to which a range is widened at most, so that sums of squares stay finite


@inline
def tamed(z: float, trusted: float, tail: float) -> float:
    """Return the value that stands for z, which is ±trusted·(1 + log(|z| / trusted)) in the tail, or NaN."""
    if abs(z) <= trusted:
        return z
    end = max(trusted, tail)
    if not abs(z) <= BROKEN * end:
        return math.nan
    return math.copysign(trusted * (1.0 + math.log(min(abs(z), end) / trusted)), z)


@inline
def extended(tail: float, size: float) -> float:
    """Return where a tail ends after a value of that size: unchanged if a gap lies between them."""
    return size if max(tail, LINK) < size <= min(LINK * max(tail, LINK), WIDEST) else tail

"""Split conformal prediction: an interval from the ranks of recent residuals, less the gross ones."""

import math

from streamrobust.compiler.jit import Floats, compiled

from .order import MAD_TO_SIGMA, select
from .reweighting import REJECTED
from .values import check_range

MOST_COVERAGE = 0.99  # a few hundred residuals say nothing of rarer ones
TAIL_REACH = 3.0  # good residuals end within this multiple of their own 90th percentile


def check_coverage(coverage: float) -> None:
    check_range("coverage", coverage, 0, MOST_COVERAGE, ends="(]")


@compiled
def _keep_within(work: Floats, residuals: Floats, reach: float) -> int:
    count = 0
    for i in range(len(residuals)):
        work[count] = residuals[i]
        count += int(abs(residuals[i]) <= reach)
    return count


@compiled
def _size_at(work: Floats, rank: int) -> float:
    for i in range(len(work)):
        work[i] = abs(work[i])
    return select(work, rank)


@compiled
def good_reach(residuals: Floats, work: Floats) -> float:
    """Return the size past which residuals are set apart from the rest by a gap."""
    count = _keep_within(work, residuals, math.inf)
    if count == 0:
        return 0.0
    reach = REJECTED * MAD_TO_SIGMA * _size_at(work[:count], count // 2)
    good, count = 0, _keep_within(work, residuals, reach)
    while count > good:
        reach = max(reach, TAIL_REACH * _size_at(work[:count], int(0.9 * (count - 1))))
        good, count = count, _keep_within(work, residuals, reach)
    return reach


@compiled
def bounds_within(residuals: Floats, work: Floats, coverage: float, reach: float) -> tuple[float, float]:
    """Of the n residuals within `reach`, return those of rank ⌊(n + 1)(1 − coverage)/2⌋ from each end.

    They are infinite while there are too few. `work` is at least as long as `residuals`.
    """
    count = _keep_within(work, residuals, reach)
    rank = int((count + 1) * (1.0 - coverage) / 2.0 + 1e-9)
    if rank == 0:
        return -math.inf, math.inf
    return select(work[:count], rank - 1), select(work[:count], count - rank)

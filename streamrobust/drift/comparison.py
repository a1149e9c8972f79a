"""The median-of-means test between a window of block means and the reference blocks before it.

For a kernel with a single feature, the MONK estimate of the maximum mean discrepancy (eq. 7.2.4) is the
median over the blocks of their departure from the reference. The test takes the largest over all features.
A median is past a limit when most blocks are, so it only counts them.
"""

import math

from streamrobust.compiler.jit import Cube, Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, below, scratch, setting, upto

from ..core.algebra import copy
from ..core.order import quantile
from .embedding import IMAGE, PAIRS, RESIDUAL_SINE, SINE

BLOCKS = 11  # in the window
MAJORITY = BLOCKS // 2 + 1
MOST_REFERENCE = 6 * BLOCKS  # it then stops growing, so that slow drift adds up against it
WARNING_BLOCKS, WARNING_COUNT = 4, 3  # a warning: of the newest four blocks, three are past a limit

DECILE = 0.1  # the reference is judged by its outer deciles, which a burst does not reach
DECILES_APART = 2.563  # in normal deviations
DECILE_EFFICIENCY = 0.62  # of a deviation measured so, beside the standard one
MEDIAN_VARIANCE = 1.51  # of the window's median, over that of a mean
MIDPOINT_VARIANCE = 1.63  # the same, of the deciles' midpoint
CLUMPING = 0.2  # alarms for each feature past its limit, since windows overlap and features move together
WIDEST_MARGIN = 1.2  # features lie in [−1, 1], so however slow the signal, wild values are past it
NEW_MARGIN = 0.25  # for a field that the reference never saw, and whose features were therefore 0
MOST_CORRELATION = 0.95


class Comparison(State):
    """Built as `Comparison(window=BLOCKS, history=MOST_REFERENCE, block_size=..., run_length=...)`."""

    block_size: int = setting()
    run_length: float = setting()
    recent: Cube = array("window", *IMAGE)  # a ring
    oldest: int = below("window")
    filled: int = upto("window")
    reference: Cube = array("history", *IMAGE)
    kept: int = upto("history")
    centre: Matrix = array(*IMAGE)
    margin: Matrix = array(*IMAGE, fill=NEW_MARGIN)
    work: Floats = scratch("history")


@compiled
def add_block(comparison: Comparison, mean: Matrix, kinds: int) -> None:
    """Put a block's mean in the window. The one that leaves joins the reference, while that is growing."""
    place = comparison.recent[comparison.oldest]
    grows = comparison.filled == BLOCKS and comparison.kept < MOST_REFERENCE
    for kind in range(len(mean)):
        if grows:
            copy(comparison.reference[comparison.kept, kind], place[kind])
        copy(place[kind], mean[kind])
    comparison.oldest = (comparison.oldest + 1) % BLOCKS
    comparison.filled = min(comparison.filled + 1, BLOCKS)
    comparison.kept += int(grows)
    if grows and comparison.kept % BLOCKS == 0:
        _set_limits(comparison, kinds)


@compiled
def blocks_past(comparison: Comparison, newest: int, side: float, kinds: int) -> int:
    """Return the most of the newest blocks that lie past one feature's limit, on the side +1 or −1."""
    most = 0
    for kind in range(kinds if comparison.kept >= BLOCKS else 0):
        centre, margin = comparison.centre[kind], comparison.margin[kind]
        for j in range(len(centre)):
            count = 0
            for age in range(1, newest + 1):  # a negative index counts from the end
                count += int(
                    side * (comparison.recent[comparison.oldest - age, kind, j] - centre[j]) > margin[j]
                )
            most = max(most, count)
    return most


@compiled
def measure_departures(comparison: Comparison, into: Matrix) -> None:
    """Write how far the blocks that made the majority lie from the reference, in margins."""
    for kind in range(len(into)):
        for j in range(into.shape[1]):
            for age in range(1, MAJORITY + 2):
                comparison.work[age - 1] = comparison.recent[comparison.oldest - age, kind, j]
            departure = quantile(comparison.work[: MAJORITY + 1], 0.5) - comparison.centre[kind, j]
            into[kind, j] = abs(departure) / comparison.margin[kind, j]


@compiled
def _set_limits(comparison: Comparison, kinds: int) -> None:
    """Give each feature the margin that its window's median passes by chance as rarely as was asked."""
    count, width = comparison.kept, comparison.centre.shape[1]
    partners = max(kinds - PAIRS, 0)
    features = kinds * width - partners * (partners + 1) // 2
    odds = math.log(max(2.0 * CLUMPING * features * comparison.run_length / comparison.block_size, 20.0))
    normal_squared = 2.0 * odds - math.log(2.0 * math.pi * (2.0 * odds - 3.0))  # inverts the normal tail
    for j in range(width):
        persistence = max(_persistence(comparison, SINE, j), _persistence(comparison, RESIDUAL_SINE, j))
        freedom = max(DECILE_EFFICIENCY * count / persistence, 0.5 * normal_squared)
        student_squared = freedom * (math.exp(normal_squared / freedom) - 1.0)
        variance = min(persistence * (MEDIAN_VARIANCE / BLOCKS + MIDPOINT_VARIANCE / count), 2.0)
        reach = max(math.sqrt(student_squared * variance) / DECILES_APART, 0.5)
        for kind in range(kinds):
            low, high = _deciles(comparison, kind, j)
            comparison.centre[kind, j] = 0.5 * (low + high)
            least = 1.0 / comparison.block_size  # one event's worth, for flags whose deciles are equal
            comparison.margin[kind, j] = min(max(reach * (high - low), least), WIDEST_MARGIN)


@compiled
def _deciles(comparison: Comparison, kind: int, slot: int) -> tuple[float, float]:
    means = comparison.work[: comparison.kept]
    for block in range(len(means)):
        means[block] = comparison.reference[block, kind, slot]
    share = (DECILE * (len(means) + 1 / 3) - 2 / 3) / (len(means) - 1)  # unbiased in a small sample
    return quantile(means, share), quantile(means, 1.0 - share)


@inline
def _persistence(comparison: Comparison, kind: int, slot: int) -> float:
    """Return how many consecutive blocks are worth one independent block."""
    low, high = _deciles(comparison, kind, slot)
    count, previous, products, squares = comparison.kept, 0.0, 0.0, 0.0
    for block in range(count):
        value = min(max(comparison.reference[block, kind, slot], low), high) - 0.5 * (low + high)
        products += value * previous
        squares += value * value
        previous = value
    if not products > squares / math.sqrt(count):  # no more than chance
        return 1.0
    correlation = min(products / squares + (1.0 + 3.0 * products / squares) / count, MOST_CORRELATION)
    return (1.0 + correlation) / (1.0 - correlation)

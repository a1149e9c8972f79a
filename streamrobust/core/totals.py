"""Estimating a target's mean, long tail included, where some targets are gross errors.

Least squares gets the totals right, and one sentinel ruins it. So `Fences` first set apart the targets that
lie beyond a gap. `Bias` then corrects what is left over, by Huber's estimate of large block means of the
residual (chapter 6): the mean of a large block is nearly normal, however skewed its values are.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch, setting

from .algebra import copy, fill, multiply
from .blocks import EARLY_BLOCKS, BlockMeans, add_value, closed_means, most_outliers
from .scales import median_and_scale
from .scores import HUBER, m_estimate

BINS, UNIT_BIN = 128, 48  # of half an octave: distances from 2⁻²⁴ to 2⁴⁰ units
GAP_BINS = 6  # a factor of 8, which a long tail seldom skips
SPARSE = 0.25  # a gap may hold this share of the count beyond it, as errors of many sizes leave none empty
FEWEST_INSIDE = 1 / 3  # of the targets that differ from the median: in a mostly-zero target, errors are many
MEMORY = 20_000.0  # events
BLOCKS, BLOCK_SIZE = 16, 512
BETA = 3.0  # deviations of a block's mean: a smaller one would trim what skew is left in it


class Fences(State):
    """The range of plausible targets, from a fading histogram of log |target − median| on each side.

    A fence stands at the far end of the first gap that has at most `contamination` of the events beyond it.
    Targets equal to the median are in no bin, so the claims among zeros are not beyond a gap.
    """

    contamination: float = setting()
    centre: float
    unit: float  # 0 until a target has differed from the centre
    counts: Matrix = array(2, BINS)  # below the centre, and above it
    events: float
    low: float = -math.inf
    high: float = math.inf


@inline
def is_plausible(fences: Fences, target: float) -> bool:
    return fences.low <= target <= fences.high


@compiled
def track_target(fences: Fences, target: float) -> None:
    """Count a finite target, plausible or not. The fences move at the next `place_fences`."""
    fences.events += 1.0
    distance = min(abs(target - fences.centre), 1e308)
    if distance > 0.0:
        fences.unit = fences.unit or distance
        position = UNIT_BIN + 0.5 + 2.0 * math.log2(distance / fences.unit)  # no round ratio is on an edge
        fences.counts[int(target > fences.centre), int(max(0.0, min(position, BINS - 1.0)))] += 1.0


@compiled
def place_fences(fences: Fences) -> None:
    counts, total = fences.counts, 0.0
    for b in range(BINS):
        total += counts[0, b] + counts[1, b]
    first, inside = 0, 0.0
    while inside < FEWEST_INSIDE * total:
        inside += counts[0, first] + counts[1, first]
        first += 1
    fences.low = fences.centre - _reach(fences, counts[0], first) if total else -math.inf
    fences.high = fences.centre + _reach(fences, counts[1], first) if total else math.inf
    if fences.events > MEMORY:
        multiply(counts[0], MEMORY / fences.events)
        multiply(counts[1], MEMORY / fences.events)
        fences.events = MEMORY


@compiled
def _reach(fences: Fences, counts: Floats, first: int) -> float:
    """Return the distance at which the first gap from that bin on ends.

    One that is not empty holds the end of the tail or the least of the errors, so there it is the middle of
    the emptiest stretch before most errors.
    """
    end, fewest, errors, beyond = BINS, math.inf, 0.0, 0.0
    for stop in range(BINS, first + GAP_BINS - 1, -1):
        beyond += counts[stop] if stop < BINS else 0.0
        within = 0.0
        for b in range(stop - GAP_BINS, stop):
            within += counts[b]
        is_gap = within <= SPARSE * beyond and beyond <= most_outliers(fences.contamination, fences.events)
        if is_gap and (within <= fewest or beyond > (1.0 + SPARSE) * errors):
            end, fewest, errors = stop - GAP_BINS // 2 * int(within >= 1.0), within, beyond
    return fences.unit * 2.0 ** (0.5 * (end - UNIT_BIN - 0.5))


@compiled
def clear_fences(fences: Fences, centre: float, unit: float) -> None:
    fences.centre, fences.unit, fences.events = centre, unit, 0.0
    fill(fences.counts[0], 0.0)
    fill(fences.counts[1], 0.0)


@compiled
def fit_fences(fences: Fences, targets: Floats, work: Floats) -> None:
    """Forget the past, and place the fences by these targets. `work` is at least as long."""
    copy(work[: len(targets)], targets)
    centre, unit = median_and_scale(work[: len(targets)])
    clear_fences(fences, centre, unit)
    for i in range(len(targets)):
        track_target(fences, targets[i])
    place_fences(fences)


class Bias(State):
    """The robust mean of a model's recent residuals, to be added to its predictions."""

    blocks: BlockMeans
    value: float
    work: Floats = scratch(BLOCKS)

    def __init__(self) -> None:
        full_sized = EARLY_BLOCKS * BLOCK_SIZE  # the short blocks of a young ring would estimate the median
        super().__init__(blocks=BlockMeans(blocks=BLOCKS, size=BLOCK_SIZE, seen=full_sized))


@inline
def track_bias(bias: Bias, residual: float) -> None:
    """Follow the finite residual of a plausible target, from before the correction."""
    if add_value(bias.blocks, residual) and 2 * bias.blocks.closed >= BLOCKS:
        bias.value = m_estimate(closed_means(bias.blocks), bias.work, BETA, HUBER, 0.0)


@inline
def forget_bias(bias: Bias) -> None:
    bias.value, bias.blocks.closed, bias.blocks.open_count, bias.blocks.open_mean = 0.0, 0, 0, 0.0

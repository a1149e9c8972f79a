"""Estimating a mean, long tail included, where some values are gross errors.

`Fences` set the gross errors aside. The mean of a large block of the rest is nearly normal, however skewed
its values are, so Huber's estimate of such block means loses no tail (chapter 6). Where the noise is
symmetric, the typical value is the mean and a robust fit finds it far better, so `Skew` tells which to use.
"""

import math

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.state import State, scratch

from .algebra import clamp, copy, total_of
from .blocks import EARLY_BLOCKS, BlockMeans, add_value, closed_means
from .fences import Fences, clear_fences, count_residual, is_plausible, place_fences
from .order import median_and_mad
from .scales import median_and_scale
from .scores import HUBER, m_estimate, reweighted_mean

BLOCKS, BLOCK_SIZE = 16, 512
BETA = 3.0  # deviations of a block's mean: a smaller one would trim what skew is left in it

WIDE_CLIP = 10.0  # deviations, so that no one residual decides the test of skew
BALANCE = 1.465  # 1 / P(|Z| < 1): with it, a shift of normal residuals does not look like skew
SKEW_BLOCK = 32  # events: a burst of 250 fills 8 blocks, and so gives a t of at most √8
YOUNG_BLOCKS = 64  # no block holds more than this part of what came before, so that a skew shows early
SKEW_MEMORY = 256.0  # blocks
SKEWED, SYMMETRIC = 5.0, 1.0  # sizes of t, between which the verdict stays as it is
SKEWED_IF_TIED = 3.0  # the robust fit is then a constant, and so less is lost by a wrong verdict
FEWEST_SYMMETRIC = 64.0  # blocks, which would have shown a skew that matters

FAR = 5.0  # robust deviations of the target, within which its bulk lies
MOST_RELATIVE_NOISE = 0.25  # of a far prediction: with more, no target on its side would be an outlier


class Skew(State):
    """A sequential t-test of symmetry, on block sums of ψ₁₀(r) − 1.465·ψ₁(r), where ψ_β clips r at ±β.

    That score compares a near-mean with a near-median, so its own mean is 0 only if they agree.
    """

    seen: int
    open_count: int
    open_sum: float
    blocks: float  # this and the next two fade
    total: float
    squares: float


@inline
def track_tails(fences: Fences, skew: Skew, residual: float, sigma: float, from_median: float) -> None:
    """Count a residual in the fences, and in the test if it is plausible.

    `from_median` is the target less its median. Where most targets are tied, a robust σ is 0, and so every
    other target is far out on its side.
    """
    count_residual(fences, residual, from_median == 0.0)
    if fences.mostly_tied:
        is_counted = from_median != 0.0 and is_plausible(fences, residual, False)
        deviations = math.copysign(WIDE_CLIP, from_median) if is_counted else 0.0
    else:  # the nearer fence holds on both sides, or the fences themselves would make a skew
        is_counted = abs(residual) <= min(fences.high, -fences.low) and sigma > 0.0
        deviations = residual / sigma if is_counted else 0.0
    wide, narrow = clamp(deviations, WIDE_CLIP), clamp(deviations, 1.0)
    skew.seen, skew.open_count = skew.seen + 1, skew.open_count + 1
    skew.open_sum += wide - BALANCE * narrow
    if skew.open_count >= min(SKEW_BLOCK, skew.seen // YOUNG_BLOCKS):
        if skew.open_sum:  # exact fits say nothing, and a rare claim's evidence must outlast them
            kept = 1.0 - 1.0 / SKEW_MEMORY
            skew.blocks, skew.total = kept * skew.blocks + 1.0, kept * skew.total + skew.open_sum
            skew.squares = kept * kept * skew.squares + skew.open_sum * skew.open_sum
        skew.open_count, skew.open_sum = 0, 0.0


@inline
def is_skewed(fences: Fences, skew: Skew, was_skewed: bool) -> bool:
    """Return the verdict of t = Σ sum / √(Σ sum²), which needs clear evidence to change."""
    if was_skewed:
        return skew.blocks < FEWEST_SYMMETRIC or abs(skew.total) > SYMMETRIC * math.sqrt(skew.squares)
    return abs(skew.total) > (SKEWED_IF_TIED if fences.mostly_tied else SKEWED) * math.sqrt(skew.squares)


@inline
def far_excess(fitted: float, target: float) -> float:
    """Return how far beyond the bulk of the targets the fields put an event, if its target is out there too.

    Both are in robust deviations from the median target. Such an event is explained by its fields, and its
    noise is taken to grow with this excess: a firm that pays 5,000 is not off by the 2 of those who pay 20.
    """
    return abs(fitted) - FAR if abs(fitted) > FAR and math.copysign(1.0, fitted) * target > FAR else 0.0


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


@compiled
def fenced_mean(values: Floats, size: int, fences: Fences, work: Floats) -> tuple[float, float]:
    """Return the mean of finite values without their gross errors, and its standard error.

    Each value is the mean of `size` events. `work` is at least twice as long as `values`.
    """
    copy(work[: len(values)], values)
    centre, unit = median_and_scale(work[: len(values)])
    if unit == 0.0:
        return centre, 0.0
    clear_fences(fences, 1.0)
    for i in range(len(values)):
        work[i] = clamp((values[i] - centre) / unit, 1e150)
        count_residual(fences, work[i], False)
    place_fences(fences, centre / unit)
    count, squares = 0, 0.0
    for i in range(len(values)):
        if is_plausible(fences, work[i], False):
            work[count], count, squares = work[i], count + 1, squares + work[i] * work[i]
    blocks = max(1, min(count * size // BLOCK_SIZE, count, BLOCKS))
    for index in range(blocks):
        members = work[index * count // blocks : (index + 1) * count // blocks]
        work[index] = total_of(members) / len(members)
    copy(work[blocks : 2 * blocks], work)
    middle, scale = median_and_mad(work[blocks : 2 * blocks])
    error = math.sqrt(squares) / count  # the MAD of a few blocks is often far below what this implies
    mean = reweighted_mean(work[:blocks], middle, BETA * max(scale, error * math.sqrt(blocks)), HUBER, 0.0)
    return centre + unit * mean, unit * error

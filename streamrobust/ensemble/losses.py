"""The stored events, and for each loss their gradients and the values of a tree's leaves."""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, SingleMatrix, Singles, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ..core.algebra import clamp, clear, total_of
from ..core.fences import Fences
from ..core.fields import ABSENT
from ..core.random import uniform
from ..core.reservoir import Reservoir, held, ring
from ..core.reweighting import residual_weight
from ..core.scores import huber_weight
from ..core.totals import MOST_RELATIVE_NOISE, far_excess
from .arrays import ByteMatrix, Bytes
from .trees import LEAVES, Trees

CAPACITY = 8192
FARTHEST = 1e12  # in units of the target
LEAST_CHANCE = 1e-12
RATE, CLASS_RATE = 0.12, 0.16  # the share of its Newton step that a leaf takes
LEAF_L2, CLASS_L2 = 3.0, 1.0  # curvature
FEWEST_AGREEING = 12.0  # events, for a leaf to follow gross residuals: fewer may all be outliers by chance
HUBER = 1.5  # deviations within which a residual has full weight
REJECTION = 3.0  # a residual is gross at this many times the linear learner's limit: trees fit more closely
LONGEST_STEP = 4.0  # of a logit
SPREAD_RATE, SPREAD_L2 = 0.2, 30.0
SPREAD_CAP = 4.0  # times its predicted size, the most that one error counts for


class Sample(State):
    """The latest events, a column for each field."""

    reservoir: Reservoir
    rows: Matrix = array("fields", "capacity", fill=ABSENT)
    binned: ByteMatrix = array("fields", "capacity")
    targets: Floats = array("capacity")
    weights: Singles = array("capacity")
    errors: Floats = array("capacity")  # the size of each one's, as it was predicted
    live: Singles = array("capacity")  # the relative weight, or 0 for an event that the ensemble leaves out
    # Under the trees so far: the residual, each class's odds, or the error over its predicted size.
    fits: SingleMatrix = array("classes", "capacity")
    sigma: float
    flips: Floats = array("classes")  # the chance that a label is a flip to this class
    trust: Singles = scratch("capacity")  # `live` times the robust weight
    sums: Matrix = scratch("leaves", 3)
    side: Floats = scratch("classes")

    def __init__(self, seed: int | None) -> None:
        super().__init__(capacity=CAPACITY, leaves=LEAVES, reservoir=ring(CAPACITY, seed))


@inline
def standard(trees: Trees, target: float) -> float:
    return clamp((target - trees.origin) / trees.unit, FARTHEST)


@inline
def far_spread(fitted: float, target: float, sigma: float) -> float:
    """Return the noise of an event over σ, which is more than 1 only where it has a `far_excess`."""
    return max(1.0, MOST_RELATIVE_NOISE * far_excess(fitted, target) / sigma)


@compiled
def weigh_residuals(sample: Sample, trees: Trees, fences: Fences, mean: bool, convex: bool) -> None:
    """Give each event Huber's weight, and unless `convex` let gross residuals count for nothing.

    For the `mean`, all residuals inside the fences have full weight.
    """
    sigma, size, mass = sample.sigma, 0.0, 0.0
    beta, wide = HUBER * sigma, 1.0 / (REJECTION * sigma)
    low, high = (fences.low / trees.unit, fences.high / trees.unit) if mean else (-beta, beta)
    for place in range(held(sample.reservoir)):
        residual, live = np.float64(sample.fits[0, place]), np.float64(sample.live[place])
        weight = 1.0
        if not low <= residual <= high:
            target = standard(trees, sample.targets[place])
            scaled = residual / far_spread(target - residual, target, sigma)
            if not (mean and (low <= scaled <= high or target == 0.0)):
                live *= 1.0 if convex else 0.0 if mean else residual_weight(abs(scaled) * wide, 0.0)
                weight = huber_weight(scaled, beta)
        sample.trust[place] = live * weight
        size += live * min(abs(residual), 2.5 * sigma)
        mass += live
    sample.sigma = max(1.25 * size / (mass + 1e-30), 1e-9)


@compiled
def residual_slopes(sample: Sample, chosen: Ints, slopes: SingleMatrix) -> None:
    for i in range(len(chosen)):
        place = chosen[i]
        slopes[i, 0] = np.float64(sample.trust[place]) * np.float64(sample.fits[0, place])
        slopes[i, 1] = sample.live[place]


@compiled
def fit_residual_leaves(sample: Sample, trees: Trees, nodes: Bytes) -> None:
    sums, residuals, values = sample.sums, sample.fits[0], trees.values[trees.count]
    clear(sums)
    for place in range(held(sample.reservoir)):
        leaf, trust = nodes[place] & (len(sums) - 1), np.float64(sample.trust[place])
        sums[leaf, 0] += trust * np.float64(residuals[place])
        sums[leaf, 1] += trust
        sums[leaf, 2] += np.float64(sample.live[place])
    for leaf in range(len(sums)):
        mean, events = sums[leaf, 0] / (sums[leaf, 1] + 1e-30), sums[leaf, 2]
        trusted = events if events >= FEWEST_AGREEING else sums[leaf, 1]
        values[leaf, 0] = RATE * mean * trusted / (trusted + LEAF_L2)
    for place in range(held(sample.reservoir)):
        residuals[place] -= values[nodes[place] & (len(sums) - 1), 0]


@inline
def label_at(sample: Sample, place: int) -> int:
    """Return a stored event's class. A damaged file must not lead outside the arrays."""
    return min(max(int(sample.targets[place]), 0), len(sample.fits) - 1)


@inline
def label_weight(flips: Floats, flipped: float, label: int, chance: float) -> float:
    """Return the chance that a label was not drawn at random."""
    genuine = (1.0 - flipped) * chance
    return genuine / (genuine + flips[label] + 1e-300)


@compiled
def weigh_labels(sample: Sample) -> None:
    """Turn `fits` into probabilities, and weigh each event by the chance that its label is no flip."""
    count, fits, flipped = held(sample.reservoir), sample.fits, total_of(sample.flips)
    totals = sample.trust
    for place in range(count):
        totals[place] = 0.0
    for k in range(len(fits)):
        for place in range(count):
            totals[place] += fits[k, place]
    for k in range(len(fits)):
        for place in range(count):
            fits[k, place] = max(fits[k, place] / totals[place], np.float32(LEAST_CHANCE))
    for place in range(count):
        label = label_at(sample, place)
        weight = label_weight(sample.flips, flipped, label, np.float64(fits[label, place]))
        sample.trust[place] = np.float64(sample.live[place]) * weight


@compiled
def choose_side(sample: Sample) -> None:
    """Pit a random half of the classes against the rest."""
    side = sample.side
    while True:
        for k in range(len(side)):
            side[k] = 1.0 if uniform(sample.reservoir.random) < 0.5 else 0.0
        if 0.0 < total_of(side) < len(side):
            break


@compiled
def label_slopes(sample: Sample, chosen: Ints, slopes: SingleMatrix) -> None:
    side, fits = sample.side, sample.fits
    for i in range(len(chosen)):
        slopes[i, 1] = 0.0
    for k in range(len(side)):
        for i in range(len(chosen) if side[k] else 0):
            slopes[i, 1] += fits[k, chosen[i]]
    for i in range(len(chosen)):
        place, chance = chosen[i], min(np.float64(slopes[i, 1]), 1.0 - 1e-7)
        trust, label = np.float64(sample.trust[place]), label_at(sample, place)
        slopes[i, 0], slopes[i, 1] = trust * (side[label] - chance), trust * chance * (1.0 - chance)


@compiled
def fit_label_leaves(sample: Sample, trees: Trees, nodes: Bytes) -> None:
    sums, values, classes = sample.sums, trees.values[trees.count], len(sample.fits)
    for k in range(1 if classes == 2 else 0, classes):
        chances = sample.fits[k]
        clear(sums)
        for place in range(held(sample.reservoir)):
            leaf, trust = nodes[place] & (len(sums) - 1), np.float64(sample.trust[place])
            chance = np.float64(chances[place])
            sums[leaf, 0] += trust * (int(sample.targets[place] == k) - chance)
            sums[leaf, 1] += trust * chance * (1.0 - chance)
        for leaf in range(len(sums)):
            step = sums[leaf, 0] / (sums[leaf, 1] + CLASS_L2)
            values[leaf, k] = CLASS_RATE * clamp(step, LONGEST_STEP)
            sums[leaf, 2] = math.exp(np.float64(values[leaf, k]))
            if classes == 2:
                values[leaf, 0] = 0.0
        for place in range(held(sample.reservoir)):
            chances[place] = np.float64(chances[place]) * sums[nodes[place] & (len(sums) - 1), 2]


@inline
def _spread_slopes(sample: Sample, place: int) -> tuple[float, float]:
    """Return the gradient and expected curvature of the exponential likelihood, in log size."""
    ratio, live = np.float64(sample.fits[0, place]), np.float64(sample.live[place])
    return live * (min(ratio, SPREAD_CAP) - 1.0), live


@compiled
def spread_slopes(sample: Sample, chosen: Ints, slopes: SingleMatrix) -> None:
    for i in range(len(chosen)):
        slopes[i, 0], slopes[i, 1] = _spread_slopes(sample, chosen[i])


@compiled
def fit_spread_leaves(sample: Sample, trees: Trees, nodes: Bytes) -> None:
    sums, ratios, values = sample.sums, sample.fits[0], trees.values[trees.count]
    clear(sums)
    for place in range(held(sample.reservoir)):
        leaf = nodes[place] & (len(sums) - 1)
        gradient, curvature = _spread_slopes(sample, place)
        sums[leaf, 0] += gradient
        sums[leaf, 1] += curvature
    for leaf in range(len(sums)):
        values[leaf, 0] = SPREAD_RATE * sums[leaf, 0] / (sums[leaf, 1] + SPREAD_L2)
        sums[leaf, 2] = math.exp(-np.float64(values[leaf, 0]))
    for place in range(held(sample.reservoir)):
        ratios[place] = np.float64(ratios[place]) * sums[nodes[place] & (len(sums) - 1), 2]

"""Gradient boosting on the reservoir, one small step at a time.

Each tree's splits are chosen on a block of a fresh partition, and its leaves are fitted to all events with
their Huber weights. A step bins one field or grows one tree, while events go on coming.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, compiled, inline
from streamrobust.compiler.state import State, array, scratch, setting

from ..core.algebra import clamp, fill, total_of
from ..core.fences import Fences
from ..core.fields import ABSENT, Fields, absent_value
from ..core.reservoir import admit, held, partition
from ..core.scales import median_and_scale
from .arrays import Bytes, Shorts
from .bins import BINS, bin_of, measure_bins
from .categories import FIRST_CODE
from .losses import (
    CAPACITY,
    CLASS_RATE,
    FARTHEST,
    RATE,
    Sample,
    choose_side,
    fit_label_leaves,
    fit_residual_leaves,
    fit_spread_leaves,
    label_at,
    label_slopes,
    residual_slopes,
    spread_slopes,
    standard,
    weigh_labels,
    weigh_residuals,
)
from .splits import Splitter, credit_fields, descend, split_level, sum_block
from .trees import ALL_TREES, DEPTH, SLOTS, TREES, Trees, find_leaves, sum_leaves

BINNING, GROWING, FINISHED = range(3)
CLASS_TREES = 100
FEWEST_BINS, BIN_EVENTS = 8, 24  # a field gets a further bin for so many values
DRAWN_SHARE, MOST_DRAWN = 0.6, 3072  # of the events, on which a tree's splits are chosen
CREDITED = TREES // 8  # trees that give the importances: later ones add little
LEAST_ROWS, LEAST_SPREAD_ROWS, LEAST_CURVATURE = 4.0, 25.0, 0.2  # on each side of a split
CONVEX = 0.3  # of the trees, before gross residuals are left out: until then they may be a real cluster
MOST_GROSS = 0.3  # of the targets, that may be left out of a mean
WIDEST_LOGIT = 40.0


class Booster(State):
    classifies: bool = setting()
    mean: bool  # whether plausible targets are fitted by least squares
    sample: Sample
    trees: Trees
    splitter: Splitter
    phase: int
    next_field: int  # to be binned
    since: int  # the first event of the present regime
    usual_weight: float = 1.0
    fences: Fences  # around the errors of the predictions
    credit: Floats = array("fields")  # the out-of-bag gains of the trees so far
    work: Floats = scratch("capacity")
    binned: Bytes = scratch(SLOTS)
    leaves: Shorts = scratch(ALL_TREES)

    def __init__(self, estimate: str | None, seed: int | None) -> None:
        super().__init__(
            classifies=estimate is None,
            mean=estimate == "mean",
            capacity=CAPACITY,
            sample=Sample(seed),
            splitter=Splitter(CAPACITY),
            fences=Fences(contamination=MOST_GROSS, valleys=estimate == "auto"),
        )


@inline
def trees_of(booster: Booster) -> int:
    return CLASS_TREES if booster.classifies else ALL_TREES


@compiled
def begin(booster: Booster, since: int) -> None:
    """Start a new ensemble, on the events from that one on."""
    sample, seen = booster.sample, booster.sample.reservoir.seen
    booster.phase, booster.next_field, booster.since, booster.trees.count = BINNING, 0, since, 0
    total, count = 0.0, max(1, min(held(sample.reservoir), seen - since))
    for age in range(count):
        total += np.float64(sample.weights[(seen - 1 - age) % CAPACITY])
    booster.usual_weight = max(total / count, 1e-30)
    for age in range(held(sample.reservoir)):
        place = (seen - 1 - age) % CAPACITY
        sample.live[place] = np.float64(sample.weights[place]) / booster.usual_weight if age < count else 0.0


@compiled
def store(booster: Booster, row: Floats, target: float, weight: float, error: float) -> None:
    """Put an event in the reservoir, fitted as far as the others are."""
    sample, trees = booster.sample, booster.trees
    place = admit(sample.reservoir)
    sample.targets[place], sample.weights[place], sample.errors[place] = target, weight, error
    sample.live[place] = min(weight / booster.usual_weight, CAPACITY)
    find_leaves(trees, row, booster.binned, booster.leaves[: trees.count])
    for field in range(len(row)):
        sample.rows[field, place], sample.binned[field, place] = row[field], booster.binned[field]
    _fit_stored(booster, place, trees.count)


@compiled
def _fit_stored(booster: Booster, place: int, count: int) -> None:
    """Set a stored event's entry in `fits`, given its `leaves` in the first `count` trees."""
    sample, trees, leaves = booster.sample, booster.trees, booster.leaves
    if booster.classifies:
        for k in range(len(trees.start)):
            logit = trees.start[k] + sum_leaves(trees, leaves, 0, count, k)
            sample.fits[k, place] = math.exp(clamp(logit, WIDEST_LOGIT))
    elif count < TREES:
        sample.fits[0, place] = standard(trees, sample.targets[place]) - sum_leaves(
            trees, leaves, 0, count, 0
        )
    else:
        spread = trees.usual_error * math.exp(sum_leaves(trees, leaves, TREES, count, 0))
        sample.fits[0, place] = min(sample.errors[place] / spread, FARTHEST)


@compiled
def advance(booster: Booster, fields: Fields) -> None:
    """Take one step: bin a field, or grow a tree."""
    trees = booster.trees
    if booster.phase == GROWING:
        _grow(booster)
        if trees.count >= trees_of(booster):
            booster.phase = FINISHED
        elif trees.count == TREES:
            _start_spread(booster)
    elif booster.next_field < len(fields.row):
        _bin_field(booster, booster.next_field, absent_value(fields, booster.next_field))
        booster.next_field += 1
    else:
        _start(booster)
        booster.phase = GROWING


@compiled
def _gather(booster: Booster, values: Floats, absent: float) -> int:
    count = 0
    for place in range(held(booster.sample.reservoir)):
        value = booster.work[count] = absent if values[place] == ABSENT else values[place]
        count += int(math.isfinite(value) and booster.sample.live[place] > 0.0)
    return count


@compiled
def _bin_field(booster: Booster, field: int, absent: float) -> None:
    sample, bins = booster.sample, booster.trees.bins
    values = booster.work[: _gather(booster, sample.rows[field], absent)]
    measure_bins(bins, field, values, min(BINS - 1, FEWEST_BINS + len(values) // BIN_EVENTS))
    middle = values[len(values) // 2] if len(values) else math.nan
    booster.trees.usual[field] = middle if middle < FIRST_CODE else math.nan
    for place in range(held(sample.reservoir)):
        value = sample.rows[field, place]
        sample.binned[field, place] = bin_of(bins, field, absent if value == ABSENT else value)


@compiled
def _start(booster: Booster) -> None:
    sample, trees, count = booster.sample, booster.trees, held(booster.sample.reservoir)
    fill(trees.gains, 0.0)
    fill(booster.credit, 0.0)
    if booster.classifies:
        fill(trees.start, 0.5)
        for place in range(count):
            trees.start[label_at(sample, place)] += np.float64(sample.live[place])
        total = total_of(trees.start)
        for k in range(len(trees.start)):
            trees.start[k] = math.log(trees.start[k] / total)
    else:
        trees.origin, unit = median_and_scale(booster.work[: max(1, _gather(booster, sample.targets, 0.0))])
        trees.unit, sample.sigma = min(unit, 1e300) if unit > 0.0 else 1e-300, 1.0
    for place in range(count):
        _fit_stored(booster, place, 0)


@compiled
def _start_spread(booster: Booster) -> None:
    sample = booster.sample
    middle, scale = median_and_scale(booster.work[: max(1, _gather(booster, sample.errors, 0.0))])
    booster.trees.usual_error = max(1.2 * middle if middle > 0.0 else scale, 1e-300)
    for place in range(held(sample.reservoir)):
        _fit_stored(booster, place, TREES)


@inline
def _draw(booster: Booster) -> Ints:
    """Return a block of a fresh partition."""
    sample = booster.sample
    order, count = partition(sample.reservoir), 0
    for i in range(min(int(DRAWN_SHARE * len(order)), MOST_DRAWN)):
        order[count] = order[i]
        count += int(sample.live[order[i]] > 0.0)
    return order[:count]


@compiled
def _credit(booster: Booster, chosen: Ints) -> None:
    """Judge the new tree's splits on the rest of the partition, which had no say in them."""
    sample, splitter, count = booster.sample, booster.splitter, held(booster.sample.reservoir)
    judges = sample.reservoir.order[min(int(DRAWN_SHARE * count), MOST_DRAWN) : count]
    sum_block(splitter, splitter.blocks[0], chosen)
    if booster.classifies:
        label_slopes(sample, judges, splitter.slopes)
    else:
        residual_slopes(sample, judges, splitter.slopes)
    sum_block(splitter, splitter.blocks[1], judges)
    live = len(judges) * min(1.0, (sample.reservoir.seen - booster.since) / count)
    scale = 2.0 * (CLASS_RATE if booster.classifies else RATE) / max(live, 1.0)
    credit_fields(splitter, booster.trees, booster.credit, scale)
    for field in range(len(booster.credit)):  # past its peak, the trees only undo each other's overfitting
        booster.trees.gains[field] = max(booster.trees.gains[field], booster.credit[field])


@compiled
def _grow(booster: Booster) -> None:
    sample, trees, splitter = booster.sample, booster.trees, booster.splitter
    chosen, count, spread = _draw(booster), held(sample.reservoir), trees.count >= TREES
    least = LEAST_ROWS
    if booster.classifies:
        weigh_labels(sample)
        least = LEAST_CURVATURE
    elif spread:
        spread_slopes(sample, chosen, splitter.slopes)
        least = LEAST_SPREAD_ROWS
    else:
        weigh_residuals(sample, trees, booster.fences, booster.mean, trees.count < CONVEX * TREES)
        residual_slopes(sample, chosen, splitter.slopes)
    for place in range(count):
        splitter.nodes[place] = 1
    for level in range(DEPTH):
        if booster.classifies and (level == 0 or len(trees.start) > 2):
            choose_side(sample)
            label_slopes(sample, chosen, splitter.slopes)
        split_level(splitter, trees, level, sample.binned, chosen, least, sample.reservoir.random)
        descend(splitter, trees, sample.binned, count)
    if trees.count < CREDITED:
        _credit(booster, chosen)
    if booster.classifies:
        fit_label_leaves(sample, trees, splitter.nodes)
    elif spread:
        fit_spread_leaves(sample, trees, splitter.nodes)
    else:
        fit_residual_leaves(sample, trees, splitter.nodes)
    trees.count += 1

"""The steps that a boosted learner takes for each event: blend its terms, weigh it, and grow a tree or so."""

import math

import numpy as np

from streamrobust.compiler.jit import Column, Floats, Matrix, Table, compiled, inline, kernel

from ..core.algebra import copy, dot, fill, multiply
from ..core.blocks import add_value, closed_means, median_of_means
from ..core.conformal import bounds_within, good_reach
from ..core.fences import (
    clear_fences,
    fade_fences,
    is_plausible,
    place_fences,
    plausible_sigma,
)
from ..core.fields import note_usage, pending, spread
from ..core.reservoir import admit, held, place_of
from ..core.reweighting import DOWNWEIGHTED, FLOOR, TRUSTED, residual_weight
from ..core.scales import median_and_scale, track_scale
from ..core.scores import huber_weight
from ..core.totals import is_skewed, track_tails
from ..linear_model.short_memory import (
    WINDOW,
    follows_below_zero,
    forget_change,
    has_lasted,
    is_following,
    is_in_burst,
    is_of_interest,
    short_correction,
    track_change,
)
from .blend import (
    CONSTANT,
    EARLY,
    LATE,
    LEVELS,
    LINEAR,
    MIDDLE,
    add_evidence,
    add_label,
    forget_blend,
    update_shares,
)
from .booster import FINISHED, advance, begin, store, trees_of
from .levels import find_cells, read_levels, renew_levels, track_levels
from .losses import CAPACITY, FARTHEST, HUBER, REJECTION, far_spread, label_weight, standard, total_of
from .model import BLOCK_SIZE, BLOCKS, Boosted
from .trees import ALL_TREES, TREES, copy_trees, find_leaves, sum_leaves

FEWEST_EVENTS = 32  # before the first tree
# An ensemble of n events is grown during the next n·(early + late·n/CAPACITY). Labels each say less.
WAIT, CLASS_WAIT, SHORTEST_WAIT = (0.12, 0.4), (0.18, 0.8), 24.0
LEVEL_EVENTS = 3.0  # of a residual of 0, that each level starts from
MOST_WORK = 16_384  # stored events times the trees that one event grows, so that no call stalls
LEAST_CHANCE = 1e-4  # added to the linear learner's, so that its logarithm is bounded
FLIP_MEMORY = 2000.0
FEWEST_FLIPS, MOST_FLIPS = 0.01, 0.5  # of a class's labels
RISE = 0.2  # of the events that were predicted well: if so many no longer are, the regime has changed
WILD_TERMS = 20.0  # deviations: an event whose terms are larger says less about their shares
KEPT_ERRORS = 0.8  # of the fences' counts, at each new ensemble
UNIT_RANGE = 4096.0  # the factor by which their unit may be off, with bins to spare on each side
OVERSHOOT = 3.0  # deviations of the latest targets
HUGE = 1e300


@compiled
def _softmax(values: Floats) -> None:
    highest = -math.inf
    for k in range(len(values)):
        highest = max(highest, values[k])
    for k in range(len(values)):
        values[k] = math.exp(values[k] - highest)
    multiply(values, 1.0 / total_of(values))


@compiled
def _load(model: Boosted, values: Column) -> None:
    """Make an event the one at hand, and find the terms that the trees and the levels give."""
    trees, terms, classifies = model.trees, model.blend.terms, model.booster.classifies
    spread(model.fields, values)
    leaves = model.leaves[: trees.count]
    find_leaves(trees, model.fields.row, model.binned, leaves)
    find_cells(model.levels, model.fields.row, leaves, model.late)
    read_levels(model.levels, terms, LEVELS, LEVEL_EVENTS * (0.25 if classifies else 1.0))
    for k in range(len(terms)):
        terms[k, CONSTANT] = trees.start[k] if classifies else 1.0
        terms[k, MIDDLE] = sum_leaves(trees, leaves, TREES // 8, 3 * TREES // 8, k)
        terms[k, LATE] = sum_leaves(trees, leaves, 3 * TREES // 8, TREES, k)


@compiled
def _blend(model: Boosted, linear: Floats) -> None:
    """Fill `blended` for the event at hand."""
    trees, terms, classifies = model.trees, model.blend.terms, model.booster.classifies
    for k in range(len(terms)):
        offset = model.offsets[k] = math.log(linear[k] + LEAST_CHANCE) if classifies else linear[k]
        terms[k, LINEAR] = (offset if classifies else standard(trees, offset)) - trees.start[k]
        terms[k, EARLY] = sum_leaves(trees, model.leaves, 0, TREES // 8, k) - terms[k, LINEAR]
        if trees.count == 0:
            fill(terms[k], 0.0)
        model.blended[k] = offset + max(-HUGE, min(trees.unit * dot(terms[k], model.blend.shares), HUGE))
    if classifies:
        _softmax(model.blended)


@inline
def _answer(model: Boosted, values: Column) -> float:
    _load(model, values)
    _blend(model, model.linear)
    if not model.booster.classifies:
        return _floored(model, _prediction(model))
    flips = model.booster.sample.flips
    genuine = 1.0 - total_of(flips)
    for k in range(len(flips)):
        model.probabilities[k] = model.blended[k] if model.denoise else genuine * model.blended[k] + flips[k]
    return 0.0


@compiled
def _describe(model: Boosted) -> None:
    """Fill `design` for the event at hand. A rank of ±√3 at the ends has a variance of 1."""
    model.design[1] = standard(model.trees, model.blended[0])
    for field in range(len(model.fields.row)):
        index, bins = int(model.binned[field]), model.trees.bins.numeric[field]
        model.design[2 + field] = (
            math.sqrt(3.0) * ((2 * index - 1) / bins - 1.0) if 0 < index <= bins else 0.0
        )


@inline
def _prediction(model: Boosted) -> float:
    return _corrected(model) if is_following(model.short) else model.blended[0]


@compiled
def _corrected(model: Boosted) -> float:
    """Add the short memory's correction, unless it overshoots because the blend has just caught up."""
    _describe(model)
    sample, blended = model.booster.sample, model.blended[0]
    corrected = blended + max(-HUGE, min(short_correction(model.short, model.design), HUGE))
    count = min(model.short.count, WINDOW)
    for age in range(count):
        model.work[age] = sample.targets[place_of(sample.reservoir, age)]
    centre, scale = median_and_scale(model.work[:count])
    return blended if abs(corrected - centre) > abs(blended - centre) + OVERSHOOT * scale else corrected


@inline
def _floored(model: Boosted, value: float) -> float:
    return value if model.signed or follows_below_zero(model.short) else max(value, 0.0)


@inline
def _spread(model: Boosted) -> float:
    """Return the size of error that is expected of the event at hand."""
    trees = model.trees
    if trees.count == 0:
        return model.noise.sigma
    return trees.usual_error * math.exp(sum_leaves(trees, model.leaves, TREES, ALL_TREES, 0))


@compiled
def _residual_bounds(model: Boosted, coverage: float) -> tuple[float, float]:
    residuals = model.residuals[: held(model.recent)]
    return bounds_within(
        residuals, model.work, coverage, HUGE if model.booster.mean else good_reach(residuals, model.work)
    )


@inline
def _bound(model: Boosted, residual: float) -> float:
    return _floored(
        model, residual if math.isinf(residual) else _prediction(model) + residual * _spread(model)
    )


@compiled
def _weight(model: Boosted, y: float) -> float:
    """Return the robust weight of the event at hand, from the answer that it had when it was wanted."""
    booster = model.booster
    if booster.classifies:
        return label_weight(
            booster.sample.flips, total_of(booster.sample.flips), int(y), model.blended[int(y)]
        )
    if model.late:
        _blend(model, model.linear[1:])
    error = (y - model.blended[0]) / _far_spread(model, y)
    if booster.mean:
        is_good = is_plausible(booster.fences, error, y == model.trees.origin)
        return 1.0 if is_good and not is_in_burst(model.short) else 0.0
    scale = max(model.noise.sigma, _spread(model))
    return residual_weight(abs(error) / (REJECTION * scale), FLOOR) if scale else 1.0


@inline
def _far_spread(model: Boosted, y: float) -> float:
    """The fields explain a far target that the trees or the linear learner foresee, whatever its share."""
    trees, terms, sigma = model.trees, model.blend.terms[0], model.noise.sigma
    if trees.count == 0 or sigma == 0.0:
        return 1.0
    target, sigma = standard(trees, y), max(1.0 / FARTHEST, sigma / trees.unit)
    fitted = terms[LINEAR] + terms[EARLY] + terms[MIDDLE] + terms[LATE]
    return max(far_spread(fitted, target, sigma), far_spread(terms[LINEAR], target, sigma))


@compiled
def _watch_tails(model: Boosted, y: float, error: float) -> None:
    """Move the fences around the errors, and let their skew choose between the mean and the typical value."""
    booster, fences = model.booster, model.booster.fences
    track_tails(fences, model.skew, error, model.noise.sigma, y - model.trees.origin)
    seen = booster.sample.reservoir.seen
    if seen > BLOCK_SIZE and seen % BLOCK_SIZE:
        return
    place_fences(fences, model.trees.origin)
    if model.automatic and is_skewed(model.skew, booster.mean) != booster.mean:
        booster.mean = not booster.mean
        begin(booster, booster.since)
        forget_blend(model.blend)
    if booster.mean:
        model.noise.sigma = plausible_sigma(fences)


@compiled
def _learn_target(model: Boosted, y: float, w: float, weight: float) -> float:
    """Update the blend and the levels, and return the size of the error."""
    blend, unit, mean = model.blend, model.trees.unit, model.booster.mean
    error, expected = max(-HUGE, min(y - model.blended[0], HUGE)), _spread(model)
    if weight > 0.0 and expected > 0.0:
        model.residuals[admit(model.recent)] = max(-HUGE, min(error / expected, HUGE))
    spread = _far_spread(model, y)
    usual = max(model.noise.sigma * spread, expected)
    if model.short.follows and model.trees.count and is_of_interest(model.short, error, usual):
        _describe(model)
        track_change(model.short, model.design, y, error, usual)
    if not (mean or is_in_burst(model.short)):
        track_scale(model.noise, error)
    model.signed |= y < 0.0 and weight >= DOWNWEIGHTED
    if model.trees.count and model.noise.sigma > 0.0:
        sigma = max(1.0 / FARTHEST, min(model.noise.sigma / unit, FARTHEST))
        residual, terms = max(-FARTHEST, min(error / unit, FARTHEST)), blend.terms[0]
        pull = w * weight * (1.0 if mean else huber_weight(residual / (sigma * spread), HUBER))
        precision = pull / (sigma * sigma + dot(terms[EARLY:], terms[EARLY:]) / (WILD_TERMS * WILD_TERMS))
        model.curvatures[0] = pull / spread
        model.gradients[0] = pull / spread * (residual + dot(terms[LEVELS:], blend.shares[LEVELS:]))
        track_levels(model.levels, model.gradients, model.curvatures)
        add_evidence(blend, terms, precision * residual, precision)
        update_shares(blend)
    if (mean or model.automatic) and not is_in_burst(model.short):
        _watch_tails(model, y, error / spread)
    return abs(error)


@compiled
def _learn_label(model: Boosted, label: int, w: float, weight: float) -> None:
    """Update the flip rates by online EM, and then the blend and the levels."""
    blend, flips, chances = model.blend, model.booster.sample.flips, model.blended
    kept = 1.0 - 1.0 / min(FLIP_MEMORY, 50.0 + 0.2 * blend.seen)
    multiply(model.counts, kept)
    multiply(model.flipped, kept)
    model.counts[label] += 1.0
    model.flipped[label] += 1.0 - weight
    total = total_of(model.counts)
    for k in range(len(flips)):
        flips[k] = (
            min(max(model.flipped[k], FEWEST_FLIPS * model.counts[k]), MOST_FLIPS * model.counts[k]) / total
        )
    if model.trees.count:
        for k in range(len(chances)):
            model.gradients[k] = model.offsets[k] + dot(blend.terms[k, :LEVELS], blend.shares)
        _softmax(model.gradients)
        for k in range(len(chances)):
            chance = model.gradients[k]
            model.gradients[k] = w * weight * (int(k == label) - chance)
            model.curvatures[k] = w * weight * chance * (1.0 - chance)
        track_levels(model.levels, model.gradients, model.curvatures)
        add_label(blend, chances, label, w * weight)
        update_shares(blend)


@compiled
def _learn(model: Boosted, values: Column, y: float, w: float) -> float:
    """Learn the event at hand, and return its robust weight."""
    booster, weight, error = model.booster, _weight(model, y), 0.0
    share = min(w / booster.usual_weight, CAPACITY) if booster.sample.reservoir.seen else 1.0
    if booster.classifies:
        is_miss = False
        for k in range(len(model.blended)):
            is_miss |= model.blended[k] > model.blended[int(y)]
        _learn_label(model, int(y), share, weight)
    else:
        error = _learn_target(model, y, share, weight)
        is_miss = model.trees.count > 0 and error > TRUSTED * _spread(model)
    model.downweighted += int(weight < DOWNWEIGHTED)
    note_usage(model.fields, values)
    store(booster, model.fields.row, y, 0.0 if booster.mean and is_in_burst(model.short) else w, error)
    _watch_regime(model, 1.0 if is_miss else 0.0)
    _grow(model)
    return weight


@inline
def _watch_regime(model: Boosted, loss: float) -> None:
    """When a sudden change has lasted, or the MOM of the loss rises, learn from the events since then."""
    booster, window = model.booster, BLOCKS * BLOCK_SIZE
    if has_lasted(model.short):
        _restart(model, min(model.short.count, window))
        model.trees.count = 0  # the linear learner has taken up the change by now, and these have not
        forget_change(model.short)
    if not add_value(model.losses, loss) or is_following(model.short):
        return
    seen, median = booster.sample.reservoir.seen, median_of_means(closed_means(model.losses), model.work)
    if seen - booster.since < 2 * window:
        model.usual_loss = median
    elif median > model.usual_loss + RISE * (1.0 - model.usual_loss):
        _restart(model, window // 2)
    else:
        model.usual_loss += (median - model.usual_loss) * BLOCK_SIZE / CAPACITY * 2.0


@compiled
def _restart(model: Boosted, events: int) -> None:
    """Learn anew from so many of the latest events, also those that had been left out as a burst."""
    booster, sample = model.booster, model.booster.sample
    for age in range(events):
        place = place_of(sample.reservoir, age)
        sample.weights[place] = np.float64(sample.weights[place]) or booster.usual_weight
    begin(booster, sample.reservoir.seen - events)
    forget_blend(model.blend)
    if booster.mean:
        fade_fences(booster.fences, min(1.0, events / (booster.fences.events + 1.0)))


@inline
def _grow(model: Boosted) -> None:
    """Take this event's share of the steps that grow the next ensemble."""
    booster, stored = model.booster, held(model.booster.sample.reservoir)
    if stored < FEWEST_EVENTS or len(model.fields.row) == 0 or len(model.blended) <= booster.classifies:
        return
    count = min(stored, booster.sample.reservoir.seen - booster.since)
    early, late = CLASS_WAIT if booster.classifies else WAIT
    wait = max(SHORTEST_WAIT, count * (early + late * count / CAPACITY))
    model.credit = min(model.credit + (len(model.fields.row) + trees_of(booster)) / wait, MOST_WORK / stored)
    while model.credit >= 1.0:
        model.credit -= 1.0
        advance(booster, model.fields)
        if booster.phase == FINISHED:
            renew_levels(model.levels, model.trees.unit / booster.trees.unit)
            copy_trees(model.trees, booster.trees)
            _renew_fences(model)
            begin(booster, booster.since)


@inline
def _renew_fences(model: Boosted) -> None:
    """Let the errors of earlier trees fade, or forget them if the target's unit is now quite another."""
    fences, unit = model.booster.fences, model.trees.unit
    fade_fences(fences, KEPT_ERRORS)
    if not fences.unit / UNIT_RANGE < unit < fences.unit * UNIT_RANGE:
        clear_fences(fences, unit)


@kernel
def answer_pending(model: Boosted) -> float:
    return _answer(model, pending(model.fields))


@kernel
def bound_pending(model: Boosted, coverage: float) -> tuple[float, float]:
    _answer(model, pending(model.fields))
    below, above = _residual_bounds(model, coverage)
    return _bound(model, below), _bound(model, above)


@kernel
def weigh_pending(model: Boosted, y: float) -> float:
    _answer(model, pending(model.fields))
    return _weight(model, y)


@kernel
def learn_pending(model: Boosted, y: float, w: float) -> None:
    values = pending(model.fields)
    _answer(model, values)
    _learn(model, values, y, w)


@kernel
def run(
    model: Boosted, X: Table, linear: Matrix, y: Column, w: Column, out: Matrix, answer: bool, learn: bool
) -> None:
    """`out` is laid out as for the linear learners."""
    classifies, stale = model.booster.classifies, True
    audit, below, above = model.audit if classifies else out.shape[1] > 1, math.nan, math.nan
    for i in range(len(X)):
        copy(model.linear, linear[i])
        prediction = _answer(model, X[i])
        if answer and classifies:
            copy(out[i, : len(model.probabilities)], model.probabilities)
        elif answer:
            out[i, 0] = prediction
            if audit and model.coverage > 0.0:
                if stale:
                    (below, above), stale = _residual_bounds(model, model.coverage), False
                out[i, 1], out[i, 2] = _bound(model, below), _bound(model, above)
        if learn and w[i] > 0.0:
            weight, stale = _learn(model, X[i], y[i], w[i]), True
            if audit:
                out[i, -1] = weight

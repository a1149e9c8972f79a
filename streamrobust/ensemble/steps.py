"""The steps that a boosted learner takes for each event: blend its terms, weigh it, and grow a tree or so."""

import math

import numpy as np

from streamrobust.compiler.jit import Column, Floats, Matrix, Table, compiled, inline, kernel

from ..core.algebra import clamp, copy, dot, fill, multiply, total_of
from ..core.blocks import add_value, closed_means, median_of_means
from ..core.fences import fade_fences
from ..core.fields import note_usage, pending, spread
from ..core.losses import softmax
from ..core.reservoir import held, place_of
from ..core.reweighting import DOWNWEIGHTED, TRUSTED
from ..linear_model.short_memory import forget_change, has_lasted, is_convincing
from .blend import CONSTANT, EARLY, LATE, LEVELS, LINEAR, MIDDLE, add_label, forget_blend, update_shares
from .booster import FINISHED, advance, begin, store, trees_of
from .levels import LEVEL_EVENTS, find_cells, read_levels, renew_levels, track_levels
from .losses import CAPACITY, label_weight, standard
from .model import BLOCK_SIZE, BLOCKS, Boosted
from .targets import (
    HUGE,
    bound,
    expected_error,
    learn_target,
    prediction,
    renew_fences,
    residual_bounds,
    weigh_target,
)
from .trees import TREES, copy_trees, find_leaves, sum_leaves

FEWEST_EVENTS = 32  # before the first tree
# An ensemble of n events is grown during the next n·(early + late·n/CAPACITY). Labels each say less.
WAIT, CLASS_WAIT, SHORTEST_WAIT = (0.12, 0.4), (0.18, 0.8), 24.0
CLASS_LEVEL_PRIOR = 0.25 * LEVEL_EVENTS  # a label's curvature is at most a quarter
MOST_WORK = 16_384  # stored events times the trees that one event grows, so that no call stalls
LEAST_CHANCE = 1e-4  # added to the linear learner's, so that its logarithm is bounded
FLIP_MEMORY = 2000.0
FEWEST_FLIPS, MOST_FLIPS = 0.01, 0.5  # of a class's labels
RISE = 0.2  # of the events that were predicted well: if so many no longer are, the regime has changed


@compiled
def _load(model: Boosted, values: Column) -> None:
    """Make an event the one at hand, and find the terms that the trees and the levels give."""
    trees, terms, classifies = model.trees, model.blend.terms, model.booster.classifies
    spread(model.fields, values)
    leaves = model.leaves[: trees.count]
    find_leaves(trees, model.fields.row, model.binned, leaves)
    find_cells(model.levels, model.fields.row, leaves, model.late)
    read_levels(model.levels, terms, LEVELS, CLASS_LEVEL_PRIOR if classifies else LEVEL_EVENTS)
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
        model.blended[k] = offset + clamp(trees.unit * dot(terms[k], model.blend.shares), HUGE)
    if classifies:
        softmax(model.blended)


@inline
def _answer(model: Boosted, values: Column) -> float:
    _load(model, values)
    _blend(model, model.linear)
    if not model.booster.classifies:
        return prediction(model)
    flips = model.booster.sample.flips
    genuine = 1.0 - total_of(flips)
    for k in range(len(flips)):
        model.probabilities[k] = model.blended[k] if model.denoise else genuine * model.blended[k] + flips[k]
    return 0.0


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
    return weigh_target(model, y)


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
        softmax(model.gradients)
        for k in range(len(chances)):
            chance = model.gradients[k]
            model.gradients[k] = w * weight * (int(k == label) - chance)
            model.curvatures[k] = w * weight * chance * (1.0 - chance)
        track_levels(model.levels, model.gradients, model.curvatures, CLASS_LEVEL_PRIOR, math.inf)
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
        error = learn_target(model, y, share, weight)
        is_miss = model.trees.count > 0 and error > TRUSTED * expected_error(model)
    model.downweighted += int(weight < DOWNWEIGHTED)
    note_usage(model.fields, values)
    store(booster, model.fields.row, y, 0.0 if model.in_burst else w, error)
    _watch_regime(model, 1.0 if is_miss else 0.0)
    _grow(model)
    return weight


@inline
def _watch_regime(model: Boosted, loss: float) -> None:
    """When a sudden change has lasted, or the MOM of the loss rises, learn from the events since then."""
    booster, window = model.booster, BLOCKS * BLOCK_SIZE
    if has_lasted(model.short):
        _restart(model, min(model.short.count, window))
        model.signed |= model.short.signed
        model.trees.count = 0  # the linear learner has taken up the change by now, and these have not
        forget_change(model.short)
    if not add_value(model.losses, loss) or is_convincing(model.short):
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
            renew_fences(model)
            begin(booster, booster.since)


@kernel
def answer_pending(model: Boosted) -> float:
    return _answer(model, pending(model.fields))


@kernel
def bound_pending(model: Boosted, coverage: float) -> tuple[float, float]:
    _answer(model, pending(model.fields))
    below, above = residual_bounds(model, coverage)
    return bound(model, below), bound(model, above)


@kernel
def weigh_pending(model: Boosted, y: float) -> float:
    """A new label is −1."""
    _answer(model, pending(model.fields))
    return 1.0 if model.booster.classifies and y < 0.0 else _weight(model, y)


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
        predicted = _answer(model, X[i])
        if answer and classifies:
            copy(out[i, : len(model.probabilities)], model.probabilities)
        elif answer:
            out[i, 0] = predicted
            if audit and model.coverage > 0.0:
                if stale:
                    (below, above), stale = residual_bounds(model, model.coverage), False
                out[i, 1], out[i, 2] = bound(model, below), bound(model, above)
        if learn and w[i] > 0.0:
            weight, stale = _learn(model, X[i], y[i], w[i]), True
            if audit:
                out[i, -1] = weight

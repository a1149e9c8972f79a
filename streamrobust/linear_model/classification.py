"""The compiled state and steps of `RobustClassifier`.

Each batch of events gives one Newton step to models that forget at three speeds; the one that has predicted
best is in use. Steps cannot leave a bad start or an old regime when its events pass for flips, so now and
then a challenger is fitted to the reservoir, and takes over if it is right far more often.
"""

import math
from typing import Any

from streamrobust.compiler.dicts import Dict, zipped
from streamrobust.compiler.jit import Column, Cube, Cubes, Floats, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import array, scratch, setting

from ..core.algebra import add_scaled, copy, dot, fill, times_symmetric
from ..core.challenger import HELD_OUT, is_right_more_often
from ..core.fields import pending
from ..core.order import median
from ..core.reservoir import held, place_of
from .linear import (
    MEMORIES,
    Linear,
    choose_memory,
    fade_in,
    is_dominated,
    load_event,
    memory_of,
    restart_from_reservoir,
    store_event,
    updates_due,
)
from .logistic import (
    FIRST_THETA,
    INTERCEPT,
    REACH,
    Logistic,
    add_flips,
    chance_of_no_flip,
    count_label,
    fade_counts,
    first_fitted,
    flip_rates,
    likelihood_terms,
    softmax,
    step,
    sum_evidence,
)
from .scaler import (
    CAPACITY,
    refit_scaler,
    rescale_coefficients,
    rescale_products,
    scale_new_fields,
    shrink_ranges,
    stored_row,
    widen_for_class,
)
from .sparse import calibrate, kalman_update, offset_variance, track_fields

HEADROOM = 1.5  # a flip rate only nears its ceiling, so that lies this far above `contamination`
MOST_FLIPS = 0.45  # at a half, a model and its opposite would be one
SPARSE_PRIOR = 12.0  # the variance that an event's unknown sparse fields add to its logit
# A refit starts on the central half of each class, away from leverage points. It frees the flip rates last,
# or they would explain away what the slopes have yet to learn.
CENTRAL_STEPS, PLAIN_STEPS, FINAL_STEPS = 3, 4, 4
AGEING = 0.8  # of the time since a rebuild, the most that is remembered: early steps were taken far off
DAMPING = 0.6  # of a refit's steps among three or more classes, where two rivals both correct one error
FIELDS_PER_EVENT = 16  # with more, as in a text's first events, a refit's dozen factorisations are wasted
JUMP = 0.12  # a rise in the share of errors that calls for a challenge


class Classification(Linear):
    denoise: bool = setting()
    logistic: Logistic
    parameters: Cube = array("memories", "classes", "3+dense")
    information: Cubes = array("memories", "classes", "3+dense", "3+dense")
    chances: Floats = scratch("classes")  # of the true label of the event at hand
    probabilities: Floats = scratch("classes")  # the answer: those, or the chances of the label that is seen
    audit: bool = scratch()  # whether a batch asks for the weights
    design: Floats = scratch("1+dense", fill=1.0)
    trial: Matrix = scratch("classes", "3+dense")
    gap: Floats = scratch("3+dense")
    pull: Floats = scratch("3+dense")
    leverages: Floats = scratch("capacity")
    distances: Floats = scratch("capacity")

    def __init__(self, model: Any) -> None:
        """Take the parameters of a `RobustClassifier`."""
        most_flips = min(HEADROOM * model.contamination, MOST_FLIPS)
        logistic = Logistic(capacity=CAPACITY, most_flips=most_flips, l2=model.l2)
        super().__init__(model, SPARSE_PRIOR, logistic=logistic, denoise=bool(model.denoise))

    def dense_terms(self) -> tuple[Matrix, Floats]:
        return self.scaler.in_raw_units(self.parameters[self.best, :, INTERCEPT:].T)

    def add_to_intercepts(self, amounts: Floats) -> None:
        self.parameters[:, :, INTERCEPT] += amounts

    def on_new_class(self) -> None:
        """Start the newest class with the odds of one event in all so far."""
        parameters, information = self.parameters, self.information
        parameters[:, -1, :INTERCEPT] = FIRST_THETA
        if parameters.shape[1] > 1:
            parameters[:, -1, INTERCEPT] = parameters[:, :-1, INTERCEPT].max(axis=1) - math.log1p(
                self.logistic.total
            )
        if parameters.shape[1] == 3:  # the first class is now fitted, and is as well known as the second
            parameters[:, 0, :INTERCEPT] = parameters[:, 1, INTERCEPT - 1 :: -1]
            information[:, 0, INTERCEPT:, INTERCEPT:] = information[:, 1, INTERCEPT:, INTERCEPT:]
            information[:, 0, [0, 1], [0, 1]] = information[:, 1, [1, 0], [1, 0]]


@inline
def _load(model: Classification, values: Column) -> int:
    """Make an event the one at hand, fill its `chances`, and return the likeliest class."""
    load_event(model, values, model.design[1:])
    if len(model.chances) == 0:
        return 0
    return softmax(model.chances, model.parameters[model.best], model.design, model.sparse.offsets)


@inline
def _answer(model: Classification) -> None:
    """Fill the `probabilities` of the event at hand."""
    for k in range(len(model.chances)):
        model.probabilities[k] = model.chances[k]
    if not model.denoise:
        add_flips(model.logistic, model.probabilities, model.parameters[model.best])


@inline
def _weight(model: Classification, label: int) -> float:
    """Return the leverage weight of the event at hand, times the chance that its label is no flip."""
    if len(model.probabilities) < 2:
        return model.leverage
    k = max(label, first_fitted(len(model.probabilities)))
    a, b, _, _ = flip_rates(model.logistic, k, model.parameters[model.best, k])
    return model.leverage * chance_of_no_flip(model.chances[k], a, b, k == label)


@inline
def _learn(model: Classification, values: Column, likeliest: int, label: int, w: float) -> float:
    """Learn the event at hand, and return its robust weight."""
    if model.scaler.irregular:
        scale_new_fields(model.scaler)
    count_label(model.logistic, label)
    weight = _weight(model, label)
    if model.wide:
        _learn_sparse(model, values, label, w)
    store_event(model, values, label, w, weight)
    due, rescale, challenge = updates_due(model, likeliest != label)
    if due:
        _update(model, rescale, challenge)
    return weight


@compiled
def _learn_sparse(model: Classification, values: Column, label: int, w: float) -> None:
    model.logistic.wide = True
    track_fields(model.sparse, model.fields, values)
    offset_variance(model.sparse, model.fields, values)
    chances, precision = model.chances, 0.0
    for k in range(first_fitted(len(chances)), len(chances)):
        a, b, _, _ = flip_rates(model.logistic, k, model.parameters[model.best, k])
        score, slope, curvature = likelihood_terms(chances[k], a, b, k == label)
        model.sparse.pulls[k], precision = (
            w * score * slope,
            max(precision, w * curvature, w * abs(score) * slope / REACH),
        )
    kalman_update(model.sparse, model.fields, values, precision)
    calibrate(model.sparse, precision)


@compiled
def _update(model: Classification, rescale: bool, challenge: bool) -> None:
    _add_batch(model)
    if rescale:
        refit_scaler(model.scaler, model.fields)
        shrink_ranges(model.scaler)
        for k in range(len(model.probabilities)):
            widen_for_class(model.scaler, k)
        for index in range(len(model.parameters)):
            for k in range(len(model.probabilities)):
                rescale_products(model.scaler, model.information[index, k])
                rescale_coefficients(model.scaler, model.parameters[index, k, INTERCEPT:])
    is_worthwhile = FIELDS_PER_EVENT * model.scaler.reservoir.seen >= len(model.scaler.row)
    if challenge and is_worthwhile and len(model.probabilities) > 1:
        _challenge(model)


@compiled
def _gather(model: Classification, count: int) -> None:
    """Lay out the latest events for scoring, newest first."""
    scaler, logistic = model.scaler, model.logistic
    for age in range(count):
        place = place_of(model.scaler.reservoir, age)
        leverage = stored_row(scaler, model.fields, place, logistic.design[age, INTERCEPT + 1 :])
        logistic.trust[age] = model.leverages[age] = leverage * scaler.weights[place]
        logistic.labels[age] = scaler.targets[place]


@inline
def _is_right(model: Classification, age: int, parameters: Matrix) -> bool:
    """Fill a gathered event's `chances`, and say whether its label is the likeliest."""
    logistic, offsets = model.logistic, model.offsets[place_of(model.scaler.reservoir, age)]
    return (
        softmax(logistic.chances[age], parameters, logistic.design[age, INTERCEPT:], offsets)
        == logistic.labels[age]
    )


@compiled
def _predict(model: Classification, count: int, parameters: Matrix) -> int:
    """Fill the gathered events' `chances`, and count the errors."""
    errors = 0
    for age in range(count):
        errors += int(not _is_right(model, age, parameters))
    return errors


@compiled
def _add_batch(model: Classification) -> None:
    """Judge and step each memory by the likelihood's quadratic form around the model in use."""
    count, logistic, gap, pull = model.batched, model.logistic, model.gap, model.pull
    model.batched = 0
    _gather(model, count)
    _predict(model, count, model.parameters[model.best])
    fill(model.losses, 0.0)
    longest = CAPACITY + AGEING * max(0, model.scaler.reservoir.seen - model.rebuild_until)
    for k in range(first_fitted(len(model.trial)), len(model.trial)):
        copy(model.trial[k], model.parameters[model.best, k])
        sum_evidence(logistic, count, k, model.trial[k])
        for index in range(len(model.parameters)):
            copy(gap, model.trial[k])
            add_scaled(gap, model.parameters[index, k], -1.0)
            times_symmetric(pull, logistic.information, gap)
            model.losses[index] += dot(gap, logistic.gradient) + 0.5 * dot(gap, pull)
            add_scaled(pull, logistic.gradient, 1.0)
            memory = min(memory_of(model, index), longest)
            kept = memory / (memory + count)
            fade_in(model.information[index, k], logistic.information, kept)
            step(logistic, model.information[index, k], pull, 1.0 - kept, model.parameters[index, k], 1.0)
    choose_memory(model, count)
    for index in range(len(model.parameters)):
        for k in range(len(model.trial) if is_dominated(model, index, count) else 0):
            copy(model.parameters[index, k], model.parameters[model.best, k])
            fade_in(model.information[index, k], model.information[model.best, k], 0.0)
    fade_counts(logistic, MEMORIES[0] / (MEMORIES[0] + count))


@compiled
def _challenge(model: Classification) -> None:
    count = held(model.scaler.reservoir)
    _gather(model, count)
    if model.scaler.reservoir.seen > model.rebuild_until and _challenger_wins(model, count):
        restart_from_reservoir(model)
    if model.scaler.reservoir.seen <= model.rebuild_until:
        _rebuild(model, count)
    model.trigger.alarm_level = _predict(model, count, model.parameters[model.best]) / count + JUMP


@compiled
def _challenger_wins(model: Classification, count: int) -> bool:
    """McNemar's test, on events that the challenger has not seen."""
    _refit(model, count, True)
    wins = losses = 0
    for age in range(0, count, HELD_OUT):
        edge = int(_is_right(model, age, model.trial)) - int(
            _is_right(model, age, model.parameters[model.best])
        )
        wins += int(edge > 0)
        losses += int(edge < 0)
    return is_right_more_often(wins, losses)


@compiled
def _refit(model: Classification, count: int, hold_out: bool) -> None:
    """Fit `trial` to the gathered events, from nothing."""
    logistic, trial, classes = model.logistic, model.trial, len(model.trial)
    size = 1.0 if classes == 2 else DAMPING
    _mark_central(model, count)
    for k in range(classes):
        fill(trial[k], 0.0)
    for taken in range(CENTRAL_STEPS + PLAIN_STEPS + FINAL_STEPS):
        for age in range(count):
            left_out = (hold_out and age % HELD_OUT == 0) or (
                taken < CENTRAL_STEPS and model.distances[age] > 0.0
            )
            logistic.trust[age] = 0.0 if left_out else model.leverages[age]
        _predict(model, count, trial)
        for k in range(first_fitted(classes), classes):
            if taken <= CENTRAL_STEPS + PLAIN_STEPS:
                fill(trial[k, :INTERCEPT], FIRST_THETA)
            sum_evidence(logistic, count, k, trial[k])
            step(logistic, logistic.information, logistic.gradient, 1.0, trial[k], size)


@compiled
def _mark_central(model: Classification, count: int) -> None:
    """Fill `distances` with how much farther out each gathered event lies than the median of its class."""
    logistic = model.logistic
    for k in range(len(model.trial)):
        members = 0
        for age in range(count):
            if logistic.labels[age] == k:
                row = logistic.design[age, INTERCEPT:]
                logistic.weights[members] = model.distances[age] = dot(row, row)
                members += 1
        middle = median(logistic.weights[:members]) if members else 0.0
        for age in range(count):
            model.distances[age] -= middle if logistic.labels[age] == k else 0.0


@compiled
def _rebuild(model: Classification, count: int) -> None:
    """Forget all but the reservoir."""
    _refit(model, count, False)
    _predict(model, count, model.trial)
    for k in range(len(model.trial)):
        sum_evidence(model.logistic, count, k, model.trial[k])
        for index in range(len(model.parameters)):
            copy(model.parameters[index, k], model.trial[k])
            fade_in(model.information[index, k], model.logistic.information, 0.0)
    fill(model.errors, 0.0)


@kernel
def answer_pending(model: Classification) -> int:
    """Return the first class with the highest chance, as a batch does."""
    _load(model, pending(model.fields))
    _answer(model)
    likeliest = 0
    for k in range(len(model.probabilities)):
        likeliest = k if model.probabilities[k] > model.probabilities[likeliest] else likeliest
    return likeliest


@kernel
def chances_pending(model: Classification, labels: Dict) -> Dict:
    _load(model, pending(model.fields))
    _answer(model)
    return zipped(labels, model.probabilities)


@kernel
def weigh_pending(model: Classification, label: int) -> float:
    """Return the weight that `learn_pending` would give, and change nothing. A new label is −1."""
    _load(model, pending(model.fields))
    return _weight(model, label) if label >= 0 else model.leverage


@kernel
def learn_pending(model: Classification, label: int, w: float) -> None:
    values = pending(model.fields)
    _learn(model, values, _load(model, values), label, w)


@kernel
def run(
    model: Classification, X: Table, y: Column, w: Column, out: Matrix, answer: bool, learn: bool
) -> None:
    """With `model.audit`, the last column of `out` receives the weights."""
    for i in range(len(X)):
        likeliest = _load(model, X[i])
        if answer:
            _answer(model)
            copy(out[i, : len(model.probabilities)], model.probabilities)
        if learn and w[i] > 0.0:
            weight = _learn(model, X[i], likeliest, int(y[i]), w[i])
            if model.audit:
                out[i, -1] = weight

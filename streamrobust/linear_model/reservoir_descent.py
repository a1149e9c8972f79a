"""The compiled state and steps of the stream learners that run the papers' descents.

The latest events are kept in a `FieldScaler`. Every few events they are cut into fresh random blocks, and
the model takes one step on the blocks that their losses select. A row's inputs are a 1, any Fourier features,
and its standardised fields. A regression's targets are held as (y − origin) / unit.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamrobust.compiler.jit import Column, Floats, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.versions import renamed

from ..core.algebra import LARGEST, clamp, clear, copy, fill, multiply
from ..core.challenger import has_lower_risk
from ..core.descent import Descent, robust_risk_of, score_row, take_step, whiten
from ..core.fields import ABSENT, Absent, Fields, absent_value, note_usage, pending, spread_over
from ..core.fourier import Fourier, embed
from ..core.losses import ABSOLUTE, PERCEPTRON, SQUARED, softmax
from ..core.random import seeded
from ..core.reservoir import held
from ..core.scales import median_and_scale
from ..core.selection import MEDIAN, SHARP_HUBER
from .scaler import (
    CAPACITY,
    STALE,
    FieldScaler,
    is_outdated,
    refit_scaler,
    rescale_coefficients,
    scale_new_fields,
    standardise,
    store_row,
)

MAX_FIELDS = CAPACITY // 2  # the reservoir cannot determine more slopes
YOUNG = 64  # a stream takes one more event between steps for each this many, up to `interval`
AVERAGED = 64  # steps
CHALLENGE_EVERY = 32  # steps
CHALLENGER_STEPS = 6
CENTRAL = 8  # the power of its leverage weight that an event has for a challenger: 5% at six deviations
DAMPING = 0.01  # keeps the noise of a few blocks out of the directions in which the fields hardly vary
_FARTHEST = 1e30  # in units of the target: a step's products of such values are still finite


class ReservoirDescent(State):
    """Built around a `Descent` of `CAPACITY` rows. With no `waves`, the model is linear."""

    _migrations = (renamed({"frame": "scaler"}),)

    fields: Fields
    scaler: FieldScaler
    fourier: Fourier
    descent: Descent
    step: float = setting()
    interval: int = setting()
    bandwidth: float = setting()  # 0 to follow the number of fields
    follows_noise: bool = setting()  # whether the ridge is set from `risk`
    risk: float  # before the last step
    steps: int
    averaged: int  # steps since the model started again
    origin: float
    unit: float  # 0 while the target has been constant
    stand_ins: Floats = array("fields")  # for a field in the events from before its name was seen
    laid_out: bool = scratch()  # whether the descent's rows are those of the scaler
    leverages: Floats = scratch(CAPACITY)
    inputs: Floats = scratch("1+features", fill=1)  # of the event at hand
    probabilities: Floats = scratch("classes")

    def __init__(
        self, descent: Descent, *, waves: int, absent: Absent, seed: int | None, **settings: float
    ) -> None:
        fourier = Fourier(waves=waves, random=seeded(None if seed is None else seed + 1))
        fields = Fields(limit=MAX_FIELDS, absent=absent)
        super().__init__(
            fields=fields, scaler=FieldScaler(seed), fourier=fourier, descent=descent, **settings
        )
        self.resize("fields", 0)
        self.resize("classes", int(descent.loss in (SQUARED, ABSOLUTE)))

    def resize(self, size: str, length: int, keep: NDArray[np.intp] | None = None) -> None:
        """Keep the axes that run over the fields in step."""
        super().resize(size, length, keep)
        if size == "fields":
            super().resize("dense", length, keep)
            curved = _curved(self)
            kept = None if keep is None else np.concatenate([np.arange(curved), curved + keep])
            for axis in ("features", "whitened"):
                super().resize(axis, curved + length, kept)
        self.laid_out = False

    def on_new_fields(self) -> None:
        self.fourier.draw()

    def on_new_class(self) -> None:
        """Its scores start at 0."""


@inline
def _regresses(model: ReservoirDescent) -> bool:
    return model.descent.loss in (SQUARED, ABSOLUTE)


@inline
def _curved(model: ReservoirDescent) -> int:
    """Return the number of Fourier features."""
    return 2 * model.fourier.frequencies.shape[1]


@compiled
def _expand(model: ReservoirDescent, inputs: Floats) -> float:
    """Write the inputs of the scaler's row, and return its leverage weight."""
    inputs[0], curved, z = 1.0, inputs[1 : 1 + _curved(model)], inputs[1 + _curved(model) :]
    leverage = standardise(model.scaler, model.scaler.row, z)
    if len(curved):
        embed(model.fourier, z, model.bandwidth or math.sqrt(0.5 * len(z)), curved)
    return leverage


@inline
def _standard_target(model: ReservoirDescent, target: float) -> float:
    return clamp((target - model.origin) / model.unit, _FARTHEST) if model.unit > 0.0 else 0.0


@compiled
def _describe(model: ReservoirDescent, place: int, leverage: float) -> None:
    """Give a row of the descent its target, its group and its importance."""
    descent, target = model.descent, model.scaler.targets[place]
    model.leverages[place], descent.importance[place] = leverage, model.scaler.weights[place] * leverage
    if _regresses(model):
        descent.targets[place] = _standard_target(model, target)
    else:  # a label in a damaged file must not lead outside the scores
        label = int(target) if 0.0 <= target < len(descent.scores) else 0
        descent.targets[place], descent.selection.groups[place] = label, label


@compiled
def _lay_out(model: ReservoirDescent) -> None:
    scaler = model.scaler
    for place in range(0 if model.laid_out else held(scaler.reservoir)):
        for j in range(len(scaler.row)):
            scaler.row[j] = model.stand_ins[j] if scaler.rows[place, j] == ABSENT else scaler.rows[place, j]
        _describe(model, place, _expand(model, model.descent.inputs[place]))
    model.laid_out = True


@inline
def _rescale(model: ReservoirDescent, coefficients: Floats) -> None:
    """Carry the linear part through a refit of the scaler. The steps that follow adjust the curved part."""
    linear = coefficients[_curved(model) :]
    displaced, linear[0] = linear[0], coefficients[0]
    rescale_coefficients(model.scaler, linear)
    linear[0], coefficients[0] = displaced, linear[0]


@compiled
def _refit_scaler(model: ReservoirDescent) -> None:
    descent = model.descent
    refit_scaler(model.scaler, model.fields)
    for j in range(len(model.stand_ins)):
        model.stand_ins[j] = absent_value(model.fields, j)
    for c in range(len(descent.scores)):
        _rescale(model, descent.coefficients[c])
        _rescale(model, descent.average[c])
    model.laid_out = False
    _lay_out(model)
    whiten(descent, held(model.scaler.reservoir), DAMPING)


@compiled
def _rescale_targets(model: ReservoirDescent) -> None:
    """Take the origin and the unit from the reservoir. A model of targets in a far larger unit is void."""
    scaler, descent = model.scaler, model.descent
    targets = scaler.work[: held(scaler.reservoir)]
    copy(targets, scaler.targets)
    origin, unit = median_and_scale(targets)
    stretch, shift = model.unit / unit, (model.origin - origin) / unit
    if not (stretch <= STALE and abs(shift) <= STALE * STALE):
        stretch = shift = 0.0
    multiply(descent.coefficients[0], stretch)
    multiply(descent.average[0], stretch)
    descent.coefficients[0, 0] += shift
    descent.average[0, 0] += shift
    model.origin, model.unit = origin, unit
    for place in range(len(targets)):
        descent.targets[place] = _standard_target(model, scaler.targets[place])


@compiled
def _challenge(model: ReservoirDescent, rows: int) -> None:
    """Fit the central events roughly from 0, and start again from there if its median block is far better."""
    descent, weights, aggregator = model.descent, model.scaler.weights, model.descent.selection.aggregator
    clear(descent.coefficients)
    for i in range(rows):
        descent.importance[i] = weights[i] * model.leverages[i] ** CENTRAL
    descent.selection.aggregator = SHARP_HUBER
    for _ in range(CHALLENGER_STEPS):
        take_step(descent, rows, 1.0, 0.0)
    descent.selection.aggregator = MEDIAN
    champion = robust_risk_of(descent, descent.average, rows)
    if has_lower_risk(robust_risk_of(descent, descent.coefficients, rows), champion):
        model.averaged = 0
    for c in range(len(descent.scores) if model.averaged else 0):
        copy(descent.coefficients[c], descent.average[c])
    descent.selection.aggregator = aggregator
    for i in range(rows):
        descent.importance[i] = weights[i] * model.leverages[i]


@compiled
def _learn(model: ReservoirDescent, values: Column, y: float, w: float) -> None:
    scaler = model.scaler
    spread_over(scaler.row, model.fields, values)
    note_usage(model.fields, values)
    if scale_new_fields(scaler):
        model.laid_out = False
    leverage = _expand(model, model.inputs)
    place = store_row(scaler, y, w, leverage)
    copy(model.descent.inputs[place], model.inputs)
    _describe(model, place, leverage)

    now, rows = scaler.reservoir.seen, held(scaler.reservoir)
    if now % min(model.interval, 1 + now // YOUNG):
        return
    if model.follows_noise:  # the ridge of a prior under which all slopes together explain one deviation
        model.descent.ridge = min(model.risk, 1.0) * len(scaler.row) / rows
    if is_outdated(scaler):
        _refit_scaler(model)
    _lay_out(model)
    if _regresses(model) and (now <= YOUNG or model.steps % CHALLENGE_EVERY == 0):
        _rescale_targets(model)
    if (
        model.steps % CHALLENGE_EVERY == 0 and model.descent.loss != PERCEPTRON
    ):  # whose risk is least for no model
        _challenge(model, rows)
    model.steps, model.averaged = model.steps + 1, model.averaged + 1
    model.risk = take_step(model.descent, rows, model.step, 1.0 / min(1 + model.averaged // 8, AVERAGED))


@compiled
def _answer(model: ReservoirDescent, values: Column) -> float:
    """Return the prediction of a regression, or fill in the probabilities of the classes."""
    scores = model.probabilities
    spread_over(model.scaler.row, model.fields, values)
    _expand(model, model.inputs)
    score_row(scores, model.descent.average, model.inputs)
    if _regresses(model):
        scores[0] = clamp(model.origin + model.unit * scores[0], LARGEST)
    elif len(scores):
        softmax(scores)
    return scores[0] if len(scores) else 0.0


@kernel
def answer_pending(model: ReservoirDescent) -> float:
    return _answer(model, pending(model.fields))


@kernel
def learn_pending(model: ReservoirDescent, y: float, w: float) -> None:
    _learn(model, pending(model.fields), y, w)


@kernel
def run(
    model: ReservoirDescent, X: Table, y: Column, w: Column, out: Matrix, answer: bool, learn: bool
) -> None:
    values = pending(model.fields)  # copying each row here lets single events and batches share their code
    for i in range(len(X)):
        for j in range(len(values)):
            values[j] = X[i, j]
        if answer:
            _answer(model, values)
            copy(out[i, : len(model.probabilities)], model.probabilities)
        if learn and w[i] > 0.0:
            _learn(model, values, y[i], w[i])


@kernel
def count_visits(model: ReservoirDescent, partitions: int) -> None:
    """Count in `visits` how many of that many partitions select each row. It advances the generator."""
    descent, rows = model.descent, held(model.scaler.reservoir)
    _lay_out(model)
    fill(descent.visits, 0.0)
    for _ in range(partitions if rows else 0):
        robust_risk_of(descent, descent.average, rows)
        for i in range(rows):
            descent.visits[i] += descent.selection.weights[i] > 0.0

"""The compiled state and steps of `RobustRegressor`.

Each event is weighted by its residual and its leverage, and added to normal equations that forget at three
speeds; the one that has predicted best is in use. Reweighting cannot leave a bad start or an old regime, so
now and then a challenger is fitted to the reservoir, and takes over if it is far better.

Targets are held as t = (y − offset − origin) / unit, with an origin and a unit from the last rebuild.
"""

import math

from streamrobust.compiler.jit import Column, Cube, Floats, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.lanes import LANES, load, splat, total, where
from streamrobust.compiler.state import array, scratch

from ..core.algebra import add_outer_products, copy, dot, fill, multiply
from ..core.challenger import challenge_soon, has_lower_risk
from ..core.fields import Absent, pending
from ..core.order import MAD_TO_SIGMA, median
from ..core.reservoir import held, place_of
from ..core.reweighting import FLOOR, TRUSTED, residual_weight
from ..core.scales import RunningScale, median_and_scale, track_scale
from ..core.schedule import Schedule, is_due
from .frame import (
    CAPACITY,
    measure,
    meet_new_values,
    restate_coefficients,
    restate_products,
    standardise,
    stored_row,
)
from .level import Level, choose_gains, correction, track_level
from .linear import Linear, fade_in, is_outclassed, judge, keep, memory_of, start_afresh, take, upkeep_due
from .ridge import RESTRAINT, Ridge, solve, tune
from .sparse import nudge, observe
from .trimmed_fit import (
    TrimmedFit,
    allow_for_ties,
    challenger,
    fill_losses,
    fit_weighted,
    held_out_loss,
    tied_sigma,
)

RISE = 1.3  # of σ between two challenges, which may be the start of a new regime
LEAST_SIGMA = 1e-12  # an exact fit would otherwise give no weight to anything new
SPARSE_PRIOR = 4.0  # the variance, in σ², that an event's unknown sparse fields add
CAPPED = 4.0 * TRUSTED  # deviations, past which a residual counts no further against a memory
FADING = 0.99  # of the heaviest weight, with each event
_FARTHEST = 1e150


class Regression(Linear):
    origin: float
    unit: float  # 0 while the target has been constant
    products: Cube = array("memories", "2+dense", "2+dense")
    coefficients: Matrix = array("memories", "1+dense")
    batch: Matrix = array("batch_size", "2+dense")
    batch_weights: Floats = array("batch_size")
    residuals: Floats = array("capacity")  # of the events in the reservoir, in t
    noise: RunningScale
    least_sigma: float = LEAST_SIGMA
    heaviest: float  # of the recent weights that the user gave
    calm_sigma: float  # σ at the last challenge
    level: Level
    ridge: Ridge
    tuning: Schedule
    fit: TrimmedFit
    design: Floats = scratch("2+dense", fill=1.0)  # of the event at hand

    def __init__(
        self,
        *,
        contamination: float,
        l2: float | None,
        memory: float | None,
        absent: Absent,
        seed: int | None,
    ) -> None:
        super().__init__(
            seed=seed,
            absent=absent,
            prior=SPARSE_PRIOR,
            memory=memory,
            noise=RunningScale(memory=CAPACITY),
            ridge=Ridge(automatic=l2 is None, strength=1.0 if l2 is None else l2),
            tuning=Schedule(growth=0.3, longest=4096),
            fit=TrimmedFit(CAPACITY, contamination),
        )

    def dense_terms(self) -> tuple[Matrix, Floats]:
        slopes, intercepts = self.frame.in_raw_units(self.unit * self.coefficients[self.best, :, None])
        return slopes, intercepts + (self.origin + self.unit * correction(self.level))

    def add_to_intercepts(self, amounts: Floats) -> None:
        self.origin += amounts[0]


@inline
def _sigma(model: Regression) -> float:
    return max(model.noise.sigma, model.least_sigma)


@inline
def _standard_target(model: Regression, target: float) -> float:
    return max(-_FARTHEST, min((target - model.origin) / model.unit, _FARTHEST)) if model.unit > 0.0 else 0.0


@inline
def _take(model: Regression, values: Column) -> float:
    """Make an event the one at hand, and return its fit in t, before the level and the offset."""
    take(model, values, model.design[2:])
    return dot(model.coefficients[model.best], model.design[1:])


@inline
def _prediction(model: Regression, fitted: float) -> float:
    return model.origin + model.unit * (fitted + correction(model.level)) + model.sparse.offsets[0]


@compiled
def doubt(model: Regression) -> float:
    """Return the variance of the residual at hand over σ²: a missing field adds what it would explain."""
    variance, coefficients = 1.0, model.coefficients[model.best]
    for j in range(len(model.frame.gaps) if model.frame.irregular else 0):
        effect = model.frame.gaps[j] * coefficients[1 + j] / _sigma(model)
        variance += effect * effect
    return variance


@inline
def _learn(model: Regression, values: Column, fitted: float, y: float, w: float) -> None:
    frame, target = model.frame, y - model.sparse.offsets[0]
    if frame.irregular or model.unit == 0.0:
        fitted = _meet_irregular(model, target)
    t = model.design[0] = _standard_target(model, target)
    residual, sigma, variance = t - fitted - correction(model.level), _sigma(model), 1.0
    if frame.irregular:
        variance = doubt(model)
    if model.wide:
        observe(model.sparse, model.fields, values)
        variance += model.sparse.variance
    scaled = residual if variance == 1.0 else residual / math.sqrt(variance)
    weight = residual_weight(abs(scaled) / sigma, FLOOR * model.leverage)
    if model.wide:
        model.sparse.pulls[0] = w * weight * residual * model.unit
        nudge(model.sparse, model.fields, values, w * weight)
    track_scale(model.noise, scaled)
    model.heaviest = max(w, FADING * model.heaviest)
    track_level(model.level, t - fitted, weight * model.leverage * (w / model.heaviest))
    copy(model.batch[model.batched], model.design)
    model.batch_weights[model.batched] = w * weight * model.leverage / variance
    model.residuals[keep(model, values, y, w)] = scaled
    # A fall in the noise is a change too: the old fit is then too rough.
    changed = abs(scaled) > TRUSTED * model.calm_sigma or TRUSTED * sigma < model.calm_sigma
    due, reframe, challenge = upkeep_due(model, changed)
    if due:
        _maintain(model, reframe, challenge)


@compiled
def _meet_irregular(model: Regression, target: float) -> float:
    """Extend the frame to the event at hand where it needs that and earns it, and return its fit anew."""
    frame, z, coefficients = model.frame, model.design[2:], model.coefficients[model.best]
    if frame.reservoir.seen == 0:
        model.origin = target
    if model.unit == 0.0 and target != model.origin:
        model.unit = min(abs(target - model.origin), 1e308)
    if meet_new_values(frame):
        model.leverage = standardise(frame, frame.row, z)
    guarded = unguarded = dot(coefficients, model.design[1:])
    for j in range(len(z)):
        raw = (frame.row[j] - frame.centre[j]) / frame.scale[j]
        unguarded += coefficients[1 + j] * (raw - z[j]) if math.isfinite(raw) else 0.0
    t = _standard_target(model, target) - correction(model.level)
    # A target that follows the line far outside the trusted range shows that the line holds out there.
    if abs(t - unguarded) + TRUSTED * _sigma(model) < 0.25 * abs(t - guarded) < _FARTHEST**0.1:
        for j in range(len(z)):
            raw = (frame.row[j] - frame.centre[j]) / frame.scale[j]
            if abs(coefficients[1 + j] * (raw - z[j])) > _sigma(model) and math.isfinite(raw):
                frame.low[j], frame.high[j] = min(frame.low[j], 2.0 * raw), max(frame.high[j], 2.0 * raw)
        model.leverage = standardise(frame, frame.row, z)
    return dot(coefficients, model.design[1:])


@compiled
def _maintain(model: Regression, reframe: bool, challenge: bool) -> None:
    _add_batch(model)
    if reframe:
        measure(model.frame, model.fields)
        for index in range(len(model.products)):
            restate_products(model.frame, model.products[index])
            restate_coefficients(model.frame, model.coefficients[index])
    if challenge:
        _challenge(model)


@compiled
def _add_batch(model: Regression) -> None:
    """Judge each memory on the batch, which none has seen, then add it to their equations and solve them."""
    count, sigma, fresh = model.batched, _sigma(model), model.fit.products
    model.batched = 0
    for j in range(len(fresh)):
        fill(fresh[j], 0.0)
    add_outer_products(fresh, model.batch, model.batch_weights[:count])
    model.ridge.restraint = RESTRAINT * sigma
    shares, residuals = model.batch_weights[:count], model.fit.work[:count]
    for i in range(count):
        shares[i] = model.frame.weights[place_of(model.frame.reservoir, count - 1 - i)] / model.heaviest
    for index in range(len(model.products)):
        memory = memory_of(model, index)
        for i in range(count):
            residuals[i] = model.batch[i, 0] - dot(model.coefficients[index], model.batch[i, 1:])
        model.losses[index] = _capped_huber_loss(residuals, shares, sigma)
        fade_in(model.products[index], fresh, memory / (memory + count))
    judge(model, count)
    for index in range(len(model.products)):
        if is_outclassed(model, index, count):
            fade_in(model.products[index], model.products[model.best], 0.0)
        solve(model.ridge, model.products[index], model.coefficients[index])
        if index == model.best and is_due(model.tuning, model.frame.reservoir.seen):
            tune(model.ridge, model.products[index], model.coefficients[index], sigma)
    choose_gains(model.level, count, sigma)


@inline
def _capped_huber_loss(residuals: Floats, shares: Floats, sigma: float) -> float:
    losses = splat(0.0)
    for i in range(0, len(residuals), LANES):
        size = abs(load(residuals, i)) / sigma
        size = where(size > CAPPED, splat(CAPPED), size)
        trusted = where(size > TRUSTED, splat(TRUSTED), size)
        losses += load(shares, i) * trusted * (size - 0.5 * trusted)
    return total(losses)


@compiled
def _challenge(model: Regression) -> None:
    frame, fit, count = model.frame, model.fit, held(model.frame.reservoir)
    now, incumbent = frame.reservoir.seen, model.coefficients[model.best]
    for i in range(count):
        leverage = stored_row(frame, model.fields, i, fit.design[i, 2:])
        fit.trust[i] = frame.weights[i] * leverage / (doubt(model) if frame.irregular else 1.0)
        fit.design[i, 0] = _standard_target(model, frame.targets[i] - model.offsets[i, 0])
        fit.design[i, 1] = 1.0
    allow_for_ties(fit, frame.targets[:count])
    model.least_sigma = max(LEAST_SIGMA, tied_sigma(fit, count, incumbent))
    too_few = count < min(CAPACITY, 8 + 3 * len(incumbent))  # half of them could be fitted exactly
    if not too_few:
        challenger(fit, model.ridge, frame.reservoir, count)
        risk = held_out_loss(fit, count, fit.best) + LEAST_SIGMA
        if has_lower_risk(risk, held_out_loss(fit, count, incumbent)):
            copy(incumbent, fit.best)
            fill(model.level.sums, 0.0)  # the level only made up for the old model
            start_afresh(model)
    if now <= model.rebuild_until:
        _rebuild(model, count, too_few)
    elif _sigma(model) > RISE * model.calm_sigma:
        challenge_soon(model.trigger)
    model.calm_sigma, model.trigger.alarm_level = _sigma(model), 0.5


@compiled
def _rebuild(model: Regression, count: int, from_median: bool) -> None:
    """Forget all but the reservoir, and fit that by reweighting, from the incumbent or from its median."""
    frame, fit, coefficients = model.frame, model.fit, model.fit.best
    for i in range(count):
        fit.work[i] = frame.targets[i] - model.offsets[i, 0]
    origin, unit = median_and_scale(fit.work[:count])
    copy(coefficients, model.coefficients[model.best])
    multiply(coefficients, model.unit / unit)
    coefficients[0] += (model.origin - origin) / unit
    if from_median or not dot(coefficients, coefficients) < _FARTHEST:
        fill(coefficients, 0.0)
    model.origin, model.unit = origin, unit
    for i in range(count):
        fit.design[i, 0] = _standard_target(model, frame.targets[i] - model.offsets[i, 0])
    optimism = sigma = 1.0
    for _ in range(5 if from_median else 3):
        model.least_sigma = max(LEAST_SIGMA, tied_sigma(fit, count, coefficients))
        fill_losses(fit, count, coefficients)
        copy(fit.work[:count], fit.losses)
        sigma = max(optimism * MAD_TO_SIGMA * median(fit.work[:count]), model.least_sigma)
        for i in range(count):
            fit.weights[i] = fit.trust[i] * residual_weight(
                fit.losses[i] / sigma, FLOOR * min(fit.trust[i], 1.0)
            )
        model.ridge.restraint = RESTRAINT * sigma
        fit_weighted(fit, model.ridge, count, coefficients)
        optimism = count / max(count - tune(model.ridge, fit.products, coefficients, sigma), 0.1 * count)
    model.noise.sigma, model.noise.seen = sigma, count
    for i in range(count):
        model.residuals[i] = optimism * (fit.design[i, 0] - dot(coefficients, fit.design[i, 1:]))
    model.level.fast = model.level.slow = 0.0
    fill(model.errors, 0.0)
    for index in range(len(model.products)):
        copy(model.coefficients[index], coefficients)
        for j in range(len(fit.products)):
            copy(model.products[index, j], fit.products[j])
            multiply(model.products[index, j], min(1.0, memory_of(model, index) / count))


@kernel
def answer_pending(model: Regression) -> float:
    return _prediction(model, _take(model, pending(model.fields)))


@kernel
def learn_pending(model: Regression, y: float, w: float) -> None:
    values = pending(model.fields)
    _learn(model, values, _take(model, values), y, w)


@kernel
def run(model: Regression, X: Table, y: Column, w: Column, out: Matrix, answer: bool, learn: bool) -> None:
    """A second column of `out` receives each residual's deviation, over σ."""
    for i in range(len(X)):
        fitted = _take(model, X[i])
        if answer:
            out[i, 0] = _prediction(model, fitted)
            if out.shape[1] > 1:
                out[i, 1] = math.sqrt(doubt(model))
        if learn and w[i] > 0.0:
            _learn(model, X[i], fitted, y[i], w[i])

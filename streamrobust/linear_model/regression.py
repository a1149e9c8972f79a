"""The steps that `RobustRegressor` takes for each event: predict it, weigh it, and add it to the batch."""

import math

from streamrobust.compiler.jit import Column, Matrix, Table, compiled, inline, kernel

from ..core.algebra import clamp, copy, dot
from ..core.conformal import bounds_within, good_reach
from ..core.fences import fence_reach
from ..core.fields import pending
from ..core.reservoir import held
from ..core.reweighting import DOWNWEIGHTED, FLOOR, LEVERAGE, TRUSTED, residual_weight
from ..core.scales import track_mean_square, track_scale
from ..core.totals import FAR, far_excess, track_bias, track_tails
from .level import correction, past_correction, track_level
from .linear import load_event, store_event, updates_due
from .regression_fit import update
from .regression_state import (
    FARTHEST,
    Regression,
    corrected,
    far_spread,
    floored,
    in_raw_units,
    is_inside_fences,
    noise_sigma,
    prediction,
    relative_variance,
    standard_target,
    target_weight,
)
from .scaler import CLIP, narrow_range, scale_new_fields, standardise, unclipped, widen_range
from .short_memory import has_lasted, is_in_burst, is_of_interest, short_correction, track_change
from .sparse import kalman_update, offset_variance, track_fields

FADING = 0.99  # of the largest weight, with each event
MATURE = 16_384  # events, after which the test of skew has seen as many as it remembers
SAMPLED_RUN, SAMPLED_EVERY = 61, 251  # events; primes, so as to keep step with no cycle
HEADROOM = 4.0  # times a value at which the line held: the next record of a long tail is seldom farther


@inline
def _load(model: Regression, values: Column) -> float:
    """Make an event the one at hand, and return its fit in t, before the level and the offset."""
    load_event(model, values, model.design[2:])
    return dot(model.coefficients[model.best], model.design[1:])


@inline
def _learn(model: Regression, values: Column, fitted: float, y: float, w: float) -> float:
    """Learn the event at hand, and return its robust weight."""
    scaler, target = model.scaler, y - model.sparse.offsets[0]
    if scaler.irregular or model.unit == 0.0:
        fitted = _extend_scaler(model, target)
    t = model.design[0] = standard_target(model, target)
    residual, sigma = t - fitted - past_correction(model.level), noise_sigma(model)
    variance = relative_variance(model) if scaler.irregular else 1.0
    if model.wide:
        track_fields(model.sparse, model.fields, values)
        variance += offset_variance(model.sparse, model.fields, values)
    scaled = residual if variance == 1.0 else residual / math.sqrt(variance)
    excess, spread = far_excess(fitted, t), 1.0
    if excess:
        spread = far_spread(model, excess)
        track_scale(model.relative_noise, scaled / excess)
        scaled /= spread
    fitting = target_weight(model, y, scaled, sigma, model.leverage)
    weight = fitting * model.leverage

    if model.wide:
        model.sparse.pulls[0] = w * fitting * residual * model.unit
        kalman_update(model.sparse, model.fields, values, w * fitting)
    model.largest_weight = max(w, FADING * model.largest_weight)
    share = w / model.largest_weight
    if not is_in_burst(model.short):
        _track_noise(model, y, scaled, sigma, spread == 1.0)
    smoothing = weight
    if model.mean and is_inside_fences(model, y, scaled):
        _track_bias(model, y, t - residual, share)
        if model.level.fast_gain:
            smoothing = model.leverage
        else:  # a claim or a burst must not pass for autocorrelation
            smoothing *= residual_weight(abs(scaled) / sigma, FLOOR)
    if is_of_interest(model.short, scaled, sigma):
        track_change(model.short, model.design[1:], y, residual, sigma * spread * math.sqrt(variance))
    track_level(model.level, t - fitted, smoothing * share / spread)
    model.signed |= y < 0.0 and weight >= DOWNWEIGHTED
    copy(model.batch[model.batched], model.design)
    model.batch_weights[model.batched] = w * weight / (variance * spread)
    model.residuals[store_event(model, values, y, w, weight)] = scaled
    # A fall in the noise is a change too: the old fit is then too rough.
    changed = abs(scaled) > TRUSTED * model.reference_sigma or TRUSTED * sigma < model.reference_sigma
    due, rescale, challenge = updates_due(model, changed)
    if due or has_lasted(model.short):
        update(model, rescale, challenge)
    return weight


@inline
def _is_sampled(model: Regression) -> bool:
    """Say whether to test this event for skew. After a long time with none, a sample of runs is enough."""
    seen = model.scaler.reservoir.seen
    return seen < MATURE or seen % SAMPLED_EVERY < SAMPLED_RUN or model.fences.mostly_tied


@inline
def _track_noise(model: Regression, y: float, residual: float, sigma: float, is_ordinary: bool) -> None:
    if model.mean or (model.automatic and _is_sampled(model)):
        track_tails(model.fences, model.skew, residual, sigma, y - model.median)
    if is_ordinary and not model.mean:
        track_scale(model.noise, residual)
    elif is_ordinary and is_inside_fences(model, y, residual) and model.unit > 0.0:
        track_mean_square(model.noise, residual)


@compiled
def _track_bias(model: Regression, y: float, expected: float, share: float) -> None:
    if model.unit > 0.0:
        expected += short_correction(model.short, model.design[1:])
        error = (y - floored(model, in_raw_units(model, expected))) / model.unit
        track_bias(model.bias, share * clamp(error, FARTHEST))


@compiled
def _far_evidence(model: Regression, target: float) -> tuple[int, float]:
    """Say whether the target at hand shows that the line holds far out (1), or that it does not (−1).

    It must lie less than half as far from one fit as from the other: that of the fields as they are, and
    that of the fields clipped at `LEVERAGE`. The first is returned too.
    """
    coefficients = model.coefficients[model.best]
    near = far = coefficients[0]
    for j in range(len(model.scaler.row)):
        z = unclipped(model.scaler, j)
        near += coefficients[1 + j] * clamp(z, LEVERAGE)
        far += coefficients[1 + j] * z
    t, sigma = standard_target(model, target) - correction(model.level), noise_sigma(model)
    holds = abs(t - far) + sigma < 0.5 * abs(t - near) < FARTHEST**0.1
    return int(holds) - int(abs(t - near) + sigma < 0.5 * abs(t - far)), far


@compiled
def _extend_scaler(model: Regression, target: float) -> float:
    """Scale new fields, move the ranges of far ones as the target shows, and return the fit anew."""
    scaler, coefficients = model.scaler, model.coefficients[model.best]
    if scaler.reservoir.seen == 0:
        model.origin = target
    if model.unit == 0.0 and target != model.origin:
        model.unit = min(abs(target - model.origin), 1e308)
    scale_new_fields(scaler)
    evidence, _ = _far_evidence(model, target)
    for j in range(len(scaler.row) if evidence else 0):
        z = unclipped(scaler, j)
        if abs(coefficients[1 + j]) * (abs(z) - LEVERAGE) > noise_sigma(model):
            if evidence > 0:
                widen_range(scaler, j, HEADROOM * z)
            elif abs(z) > CLIP:  # a nearer value says nothing against the widened part
                narrow_range(scaler, j, z)
    model.leverage = standardise(scaler, scaler.row, model.design[2:])
    return dot(coefficients, model.design[1:])


@compiled
def _residual_bounds(model: Regression, coverage: float) -> tuple[float, float]:
    residuals, work = model.residuals[: held(model.scaler.reservoir)], model.fit.work
    reach = fence_reach(model.fences) if model.mean else good_reach(residuals, work)
    return bounds_within(residuals, work, coverage, reach)


@inline
def _bound(model: Regression, fitted: float, residual: float) -> float:
    """Return the target that has this residual, for the event at hand."""
    if math.isinf(residual):
        return floored(model, residual)
    spread = math.sqrt(relative_variance(model)) * far_spread(model, abs(fitted) - FAR)
    return floored(model, in_raw_units(model, corrected(model, fitted) + residual * spread))


@kernel
def answer_pending(model: Regression) -> float:
    return prediction(model, _load(model, pending(model.fields)))


@inline
def _as_predicted(model: Regression, fitted: float) -> float:
    """Return the prediction with the correction that the event at hand got, if its target comes only now."""
    return prediction(model, fitted + (past_correction(model.level) - correction(model.level)))


@kernel
def both_answers_pending(model: Regression) -> tuple[float, float]:
    fitted = _load(model, pending(model.fields))
    return prediction(model, fitted), _as_predicted(model, fitted)


@kernel
def bound_pending(model: Regression, coverage: float) -> tuple[float, float]:
    fitted, (below, above) = _load(model, pending(model.fields)), _residual_bounds(model, coverage)
    return _bound(model, fitted, below), _bound(model, fitted, above)


@kernel
def weigh_pending(model: Regression, y: float) -> float:
    """Return the weight that `learn_pending` would give, and change nothing."""
    values = pending(model.fields)
    fitted, sigma = _load(model, values), noise_sigma(model)
    target, leverage, variance = y - model.sparse.offsets[0], model.leverage, relative_variance(model)
    evidence, far = _far_evidence(model, target)
    if evidence > 0:
        fitted, leverage, variance = far, 1.0, 1.0
    if model.wide:
        variance += offset_variance(model.sparse, model.fields, values)
    t = standard_target(model, target)
    residual = (t - fitted - past_correction(model.level)) / math.sqrt(variance)
    residual /= far_spread(model, far_excess(fitted, t))
    if model.unit == 0.0 and model.scaler.reservoir.seen and target != model.origin:
        residual = 1.0
    return target_weight(model, y, residual, sigma, leverage) * leverage


@kernel
def learn_pending(model: Regression, y: float, w: float) -> None:
    values = pending(model.fields)
    _learn(model, values, _load(model, values), y, w)


@kernel
def run(model: Regression, X: Table, y: Column, w: Column, out: Matrix, answer: bool, learn: bool) -> None:
    """`out` has a column of predictions, or two as from `both_answers_pending`, or four.

    Those are the predictions, the bounds at `model.coverage`, and the weights.
    """
    audit, stale = out.shape[1] == 4, True
    below = above = math.nan
    for i in range(len(X)):
        fitted = _load(model, X[i])
        if answer:
            out[i, 0] = prediction(model, fitted)
        if answer and out.shape[1] == 2:
            out[i, 1] = _as_predicted(model, fitted)
        if answer and audit and model.coverage > 0.0:
            if stale:
                (below, above), stale = _residual_bounds(model, model.coverage), False
            out[i, 1], out[i, 2] = _bound(model, fitted, below), _bound(model, fitted, above)
        if learn and w[i] > 0.0:
            weight, stale = _learn(model, X[i], fitted, y[i], w[i]), True
            if audit:
                out[i, 3] = weight

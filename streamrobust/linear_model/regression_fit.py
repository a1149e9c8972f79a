"""How `RobustRegressor` fits: iteratively reweighted least squares, a batch at a time, and its challenger.

Each batch is added to normal equations that forget at three speeds, and the one that has predicted best is
in use. Now and then a challenger is fitted to the reservoir. If it takes over, all is rebuilt from there.
"""

import math

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.lanes import LANES, load, splat, total, where

from ..core.algebra import add_outer_products, add_scaled, clear, copy, dot, fill, multiply
from ..core.challenger import HELD_OUT, challenge_soon, has_lower_risk
from ..core.fences import clear_fences, count_residual, fence_reach, place_fences
from ..core.order import MAD_TO_SIGMA, median
from ..core.reservoir import held, place_of
from ..core.reweighting import DOWNWEIGHTED, TRUSTED
from ..core.scales import median_and_scale
from ..core.schedule import is_due
from ..core.totals import far_excess, forget_bias, is_skewed
from .level import choose_gains, correction, forget_level
from .linear import choose_memory, fade_in, is_dominated, memory_of, restart_from_reservoir
from .regression_state import (
    FARTHEST,
    LEAST_SIGMA,
    Regression,
    far_spread,
    is_inside_fences,
    noise_sigma,
    relative_variance,
    standard_target,
    target_weight,
)
from .ridge import BASE_RIDGE, FIRST_RIDGE, fit_weighted, solve, tune
from .scaler import CAPACITY, refit_scaler, rescale_coefficients, rescale_products, stored_row
from .short_memory import forget_change, has_lasted, is_convincing
from .trimmed_fit import allow_for_ties, challenger, held_out_loss, tied_sigma

RISE = 1.3  # of σ between two challenges, which may be the start of a new regime
CAPPED = 4.0 * TRUSTED  # deviations, past which a residual counts no further against a memory


@compiled
def update(model: Regression, rescale: bool, challenge: bool) -> None:
    _add_batch(model)
    if model.automatic and is_skewed(model.fences, model.skew, model.mean) != model.mean:
        model.mean = not model.mean
        forget_bias(model.bias)
        if model.mean:  # what was learned left out the tail
            model.rebuild_until, challenge = max(model.rebuild_until, model.scaler.reservoir.seen), True
    if has_lasted(model.short):
        _adopt_change(model)
        challenge = True
    if rescale:
        refit_scaler(model.scaler, model.fields)
        rescale_coefficients(model.scaler, model.short.coefficients)
        for index in range(len(model.products)):
            rescale_products(model.scaler, model.products[index])
            rescale_coefficients(model.scaler, model.coefficients[index])
    if challenge:
        _challenge(model)


@compiled
def _adopt_change(model: Regression) -> None:
    """Start again from the short memory's fit, with the events since the change alone."""
    scaler, short = model.scaler, model.short
    add_scaled(model.coefficients[model.best], short.coefficients, short.unit)
    for age in range(short.count, held(scaler.reservoir)):
        scaler.weights[place_of(scaler.reservoir, age)] = 0.0
    model.coefficients[model.best, 0] += correction(model.level)
    fill(model.level.sums, 0.0)
    forget_change(short)
    forget_level(model.level)
    restart_from_reservoir(model)


@compiled
def _add_batch(model: Regression) -> None:
    """Score each memory on the batch, which none has seen, then add it to their equations and solve them."""
    count, sigma, fresh = model.batched, noise_sigma(model), model.fit.products
    model.batched = 0
    clear(fresh)
    add_outer_products(fresh, model.batch, model.batch_weights[:count])
    model.ridge.base = BASE_RIDGE * sigma
    shares, residuals = model.batch_weights[:count], model.fit.work[:count]
    for i in range(0 if model.mean else count):
        shares[i] = model.scaler.weights[place_of(model.scaler.reservoir, count - 1 - i)]
    cap = min(fence_reach(model.fences) / sigma, FARTHEST) if model.mean else CAPPED
    for index in range(len(model.products)):
        memory = memory_of(model, index)
        for i in range(count):
            residuals[i] = model.batch[i, 0] - dot(model.coefficients[index], model.batch[i, 1:])
        loss = _capped_huber_loss(residuals, shares, sigma, cap if model.mean else TRUSTED, cap)
        model.losses[index] = loss / model.largest_weight
        fade_in(model.products[index], fresh, memory / (memory + count))
    choose_memory(model, count)
    for index in range(len(model.products)):
        if is_dominated(model, index, count):
            fade_in(model.products[index], model.products[model.best], 0.0)
        solve(model.ridge, model.products[index], model.coefficients[index])
        if index == model.best and is_due(model.tuning, model.scaler.reservoir.seen):
            tune(model.ridge, model.products[index], model.coefficients[index], sigma)
    choose_gains(model.level, count, sigma)
    seen = model.scaler.reservoir.seen
    if model.mean or (model.automatic and (seen < CAPACITY or seen % CAPACITY < count)):
        _place_fences(model)  # seldom, while they only guard the test of skew


@inline
def _place_fences(model: Regression) -> None:
    place_fences(model.fences, model.median / model.unit if model.unit else 0.0)


@inline
def _capped_huber_loss(residuals: Floats, shares: Floats, sigma: float, beta: float, cap: float) -> float:
    """Return Σ share · ρ(min(|residual| / σ, cap)), for Huber's ρ with that β."""
    losses = splat(0.0)
    for i in range(0, len(residuals), LANES):
        size = abs(load(residuals, i)) / sigma
        size = where(size > cap, splat(cap), size)
        inner = where(size > beta, splat(beta), size)
        losses += load(shares, i) * inner * (size - 0.5 * inner)
    return total(losses)


@compiled
def _challenge(model: Regression) -> None:
    scaler, fit, count = model.scaler, model.fit, held(model.scaler.reservoir)
    now, champion = scaler.reservoir.seen, model.coefficients[model.best]
    for i in range(count):
        leverage = stored_row(scaler, model.fields, i, fit.design[i, 2:])
        fit.trust[i] = scaler.weights[i] * leverage / relative_variance(model)
        fit.design[i, 0] = standard_target(model, scaler.targets[i] - model.offsets[i, 0])
        fit.design[i, 1] = 1.0
        fit.work[i] = scaler.targets[i]
    model.median = median(fit.work[:count])
    if not model.mean:
        allow_for_ties(fit, scaler.targets[:count], model.median)
    model.least_sigma = max(LEAST_SIGMA, tied_sigma(fit, count, champion))
    too_few = count < min(CAPACITY, 8 + 3 * len(champion))  # half of them could be fitted exactly
    if not too_few and not is_convincing(model.short):  # that change will end, or be adopted
        strength = model.ridge.strength
        if model.ridge.automatic:  # a ridge that suited a time of no signal would hide the start of one
            model.ridge.strength = min(strength, FIRST_RIDGE)
        challenger(fit, model.ridge, scaler.reservoir, count)
        if not _challenger_wins(model, count):
            model.ridge.strength = strength
        else:
            copy(champion, fit.best)
            fill(model.level.sums, 0.0)  # the level only made up for the old model
            if not (model.mean and now <= model.rebuild_until):
                forget_change(model.short)
                restart_from_reservoir(model)
    if now <= model.rebuild_until:
        _rebuild(model, count, too_few)
    elif noise_sigma(model) > RISE * model.reference_sigma:
        challenge_soon(model.trigger)
    model.reference_sigma, model.trigger.alarm_level = noise_sigma(model), 0.5


@compiled
def _challenger_wins(model: Regression, count: int) -> bool:
    """Compare the median absolute residuals of the held-out events.

    On a skewed target those would always favour the challenger over a fit of the mean. So that is compared
    by the root mean square inside the fences, and loses too once most of the reservoir is outside them.
    While it is being rebuilt anyway, the challenger is only a start from which gross errors show their gap.
    """
    fit, champion = model.fit, model.coefficients[model.best]
    if not model.mean or model.scaler.reservoir.seen <= model.rebuild_until:
        risk = held_out_loss(fit, count, fit.best) + LEAST_SIGMA
        return has_lower_risk(risk, held_out_loss(fit, count, champion))
    outside, judges, new, old = 0, 0, 0.0, 0.0
    for i in range(count):
        y, residual = model.scaler.targets[i], fit.design[i, 0] - dot(fit.best, fit.design[i, 1:])
        outside += int(not is_inside_fences(model, y, model.residuals[i]))
        if i % HELD_OUT == 0 and is_inside_fences(model, y, residual):
            judges += 1
            new += residual * residual
            old += (fit.design[i, 0] - dot(champion, fit.design[i, 1:])) ** 2
    risk = max(math.sqrt(new / max(judges, 1)), noise_sigma(model))
    return 2 * outside > count or has_lower_risk(risk, math.sqrt(old / max(judges, 1)))


@compiled
def _rebuild(model: Regression, count: int, from_median: bool) -> None:
    """Forget all but the reservoir, and fit that by reweighting, from the champion or from its median."""
    scaler, fit, coefficients = model.scaler, model.fit, model.fit.best
    for i in range(count):
        fit.work[i] = scaler.targets[i] - model.offsets[i, 0]
    origin, unit = median_and_scale(fit.work[:count])
    copy(coefficients, model.coefficients[model.best])
    multiply(coefficients, model.unit / unit)
    coefficients[0] += (model.origin - origin) / unit
    if from_median or not dot(coefficients, coefficients) < FARTHEST:
        fill(coefficients, 0.0)
    model.short.unit *= model.unit / unit if model.short.count else 0.0
    model.origin, model.unit = origin, unit
    for i in range(count):
        fit.design[i, 0] = standard_target(model, scaler.targets[i] - model.offsets[i, 0])
    optimism = sigma = 1.0  # n / (n − degrees of freedom), by which residuals understate new errors
    for _ in range(5 if from_median else 3):
        model.least_sigma = max(LEAST_SIGMA, tied_sigma(fit, count, coefficients))
        sigma = max(optimism * _measure_noise(model, count), model.least_sigma)
        model.signed, model.noise.sigma = False, sigma
        for i in range(count):
            y = scaler.targets[i]
            weight = target_weight(model, y, model.residuals[i], sigma, min(fit.trust[i], 1.0))
            fit.weights[i] = fit.trust[i] * weight / _stored_spread(model, i)
            model.signed |= y < 0.0 and weight >= DOWNWEIGHTED
        model.ridge.base = BASE_RIDGE * sigma
        fit_weighted(model.ridge, fit.products, fit.design, fit.weights[:count], coefficients)
        optimism = count / max(count - tune(model.ridge, fit.products, coefficients, sigma), 0.1 * count)
    model.noise.seen = count
    for i in range(count):
        residual = fit.design[i, 0] - dot(coefficients, fit.design[i, 1:])
        model.residuals[i] = optimism * residual / _stored_spread(model, i)
    forget_level(model.level)
    forget_bias(model.bias)
    fill(model.errors, 0.0)
    for index in range(len(model.products)):
        copy(model.coefficients[index], coefficients)
        for j in range(len(fit.products)):
            copy(model.products[index, j], fit.products[j])
            multiply(model.products[index, j], min(1.0, memory_of(model, index) / count))


@inline
def _stored_spread(model: Regression, place: int) -> float:
    """Return the `far_spread` of an event in the reservoir, under the fit in `best`."""
    row = model.fit.design[place]
    return far_spread(model, far_excess(dot(model.fit.best, row[1:]), row[0]))


@compiled
def _measure_noise(model: Regression, count: int) -> float:
    """Fill `residuals` for the fit in `best`, place the fences around them, and return their σ."""
    fit, residuals, targets = model.fit, model.residuals, model.scaler.targets
    live = 0
    for i in range(count):
        residuals[i] = fit.design[i, 0] - dot(fit.best, fit.design[i, 1:])
        fit.work[live] = abs(residuals[i])
        live += int(fit.trust[i] > 0.0)
    model.noise.sigma = MAD_TO_SIGMA * median(fit.work[: max(live, 1)])
    clear_fences(model.fences, 1.0)
    for i in range(count):
        residuals[i] /= _stored_spread(model, i)
        if fit.trust[i] > 0.0:
            count_residual(model.fences, residuals[i], targets[i] == model.median)
    _place_fences(model)
    if not model.mean:
        return model.noise.sigma
    squares = inside = 0.0
    for i in range(count):
        if is_inside_fences(model, targets[i], residuals[i]) and fit.trust[i] > 0.0:
            squares, inside = squares + residuals[i] * residuals[i], inside + 1.0
    return math.sqrt(squares / max(inside, 1.0))

"""The steps of a boosted regressor that concern its target: predictions, bounds, weights and errors."""

import math

from streamrobust.compiler.jit import compiled, inline

from ..core.algebra import clamp, dot
from ..core.conformal import bounds_within, good_reach
from ..core.fences import clear_fences, fade_fences, is_plausible, place_fences, plausible_sigma
from ..core.reservoir import admit, held, place_of
from ..core.reweighting import DOWNWEIGHTED, FLOOR, residual_weight
from ..core.scales import median_and_scale, track_scale
from ..core.scores import huber_weight
from ..core.totals import is_skewed, track_tails
from ..linear_model.short_memory import (
    WINDOW,
    extends_burst,
    follows_below_zero,
    is_following,
    is_in_burst,
    is_of_interest,
    short_correction,
    track_change,
)
from .blend import CONSTANT, EARLY, LATE, LEVELS, LINEAR, MIDDLE, add_evidence, forget_blend, update_shares
from .booster import begin
from .levels import LEVEL_EVENTS, track_levels
from .losses import FARTHEST, HUBER, REJECTION, far_spread, standard
from .model import BLOCK_SIZE, Boosted
from .trees import ALL_TREES, TREES, sum_leaves

LARGE_ERROR = 8.0  # deviations, past which an error moves neither the blend's shares nor a level in time
WILD_TERMS = 20.0  # deviations: an event whose terms are larger says less about their shares
KEPT_ERRORS = 0.8  # of the fences' counts, at each new ensemble
UNIT_RANGE = 4096.0  # the factor by which their unit may be off, with bins to spare on each side
OVERSHOOT = 3.0  # deviations of the latest targets
HUGE = 1e300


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
def _unfloored(model: Boosted) -> float:
    return _corrected(model) if is_following(model.short) else model.blended[0]


@inline
def prediction(model: Boosted) -> float:
    return _floored(model, _unfloored(model))


@compiled
def _corrected(model: Boosted) -> float:
    """Add the short memory's correction, unless it overshoots because the blend has just caught up."""
    _describe(model)
    sample, blended = model.booster.sample, model.blended[0]
    corrected = blended + clamp(short_correction(model.short, model.design), HUGE)
    count = min(model.short.count, WINDOW)
    for age in range(count):
        model.work[age] = sample.targets[place_of(sample.reservoir, age)]
    centre, scale = median_and_scale(model.work[:count])
    return blended if abs(corrected - centre) > abs(blended - centre) + OVERSHOOT * scale else corrected


@inline
def _floored(model: Boosted, value: float) -> float:
    return value if model.signed or follows_below_zero(model.short) else max(value, 0.0)


@inline
def expected_error(model: Boosted) -> float:
    """Return the size of error that is expected of the event at hand."""
    trees = model.trees
    if trees.count == 0:
        return model.noise.sigma
    return trees.usual_error * math.exp(sum_leaves(trees, model.leaves, TREES, ALL_TREES, 0))


@compiled
def residual_bounds(model: Boosted, coverage: float) -> tuple[float, float]:
    residuals = model.residuals[: held(model.recent)]
    return bounds_within(
        residuals, model.work, coverage, HUGE if model.booster.mean else good_reach(residuals, model.work)
    )


@inline
def bound(model: Boosted, residual: float) -> float:
    return _floored(
        model, residual if math.isinf(residual) else _unfloored(model) + residual * expected_error(model)
    )


@compiled
def weigh_target(model: Boosted, y: float) -> float:
    booster = model.booster
    error, spread = y - model.blended[0], _far_spread(model, y)
    model.in_burst = booster.mean and extends_burst(model.short, error / spread, model.noise.sigma)
    if booster.mean:
        is_good = is_plausible(booster.fences, error / spread, y == model.trees.origin)
        return 1.0 if is_good and not model.in_burst else 0.0
    scale = max(model.noise.sigma * spread, expected_error(model))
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
def learn_target(model: Boosted, y: float, w: float, weight: float) -> float:
    """Update the blend and the levels, and return the size of the error."""
    blend, unit, mean = model.blend, model.trees.unit, model.booster.mean
    error, expected = clamp(y - model.blended[0], HUGE), expected_error(model)
    if weight > 0.0 and expected > 0.0:
        model.residuals[admit(model.recent)] = clamp(error / expected, HUGE)
    spread = _far_spread(model, y)
    usual = max(model.noise.sigma * spread, expected)
    if model.trees.count and is_of_interest(model.short, error, usual):
        _describe(model)
        track_change(model.short, model.design, y, error, usual)
    if not (mean or is_in_burst(model.short)):
        track_scale(model.noise, error)
    model.signed |= y < 0.0 and weight >= DOWNWEIGHTED
    if model.trees.count and model.noise.sigma > 0.0:
        sigma = max(1.0 / FARTHEST, min(model.noise.sigma / unit, FARTHEST))
        residual, terms = clamp(error / unit, FARTHEST), blend.terms[0]
        pull = w * weight * (1.0 if mean else huber_weight(residual / (sigma * spread), HUBER))
        noise, wildness = sigma * spread, dot(terms[EARLY:], terms[EARLY:]) / (WILD_TERMS * WILD_TERMS)
        precision = pull / (noise * noise + wildness)
        model.curvatures[0] = pull / spread
        model.gradients[0] = pull / spread * (residual + dot(terms[LEVELS:], blend.shares[LEVELS:]))
        track_levels(model.levels, model.gradients, model.curvatures, LEVEL_EVENTS, LARGE_ERROR * sigma)
        cap = LARGE_ERROR * noise
        capped = clamp(residual, cap) if mean else residual
        add_evidence(blend, terms, precision * capped, precision)
        blend.evidence[CONSTANT] += precision * (residual - capped)  # which keeps the totals right
        update_shares(blend)
    if (mean or model.automatic) and not is_in_burst(model.short):
        _watch_tails(model, y, error / spread)
    return abs(error)


@compiled
def _watch_tails(model: Boosted, y: float, error: float) -> None:
    """Move the fences around the errors, and let their skew choose between the mean and the typical value."""
    booster, fences = model.booster, model.booster.fences
    track_tails(fences, model.skew, error, model.noise.sigma, y - model.trees.origin)
    seen = booster.sample.reservoir.seen
    if seen > BLOCK_SIZE and seen % BLOCK_SIZE:
        return
    place_fences(fences, model.trees.origin)
    if model.automatic and is_skewed(fences, model.skew, booster.mean) != booster.mean:
        booster.mean = not booster.mean
        begin(booster, booster.since)
        forget_blend(model.blend)
    if booster.mean:
        model.noise.sigma = plausible_sigma(fences)


@inline
def renew_fences(model: Boosted) -> None:
    """Let the errors of earlier trees fade, or forget them if the target's unit is now quite another."""
    fences, unit = model.booster.fences, model.trees.unit
    fade_fences(fences, KEPT_ERRORS)
    if not fences.unit / UNIT_RANGE < unit < fences.unit * UNIT_RANGE:
        clear_fences(fences, unit)

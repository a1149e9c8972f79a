"""Score functions ψ, the weights ψ(r)/r that they give, and the M-estimate of a mean (§2.2.1)."""

import math
from typing import Annotated, Literal

from streamrobust.compiler.jit import Floats, compiled, inline

from .algebra import clamp, copy
from .order import median_and_mad
from .parameters import Range

HUBER, CATONI, POLYNOMIAL = range(3)
Psi = Literal["huber", "catoni", "polynomial"]
Order = Annotated[float, Range(1, math.inf, "[)")]  # of the polynomial score
SCORES = {"huber": HUBER, "catoni": CATONI, "polynomial": POLYNOMIAL}

EFFICIENT_BETA = 1.345  # in deviations: Huber's estimate then keeps 95% of the mean's efficiency
_MAX_STEPS = 100
_TOLERANCE = 1e-10  # of a step, in units of β
_FARTHEST = 1e150  # in units of β: a residual whose square is still finite


@inline
def huber_weight(residual: float, beta: float) -> float:
    """ψ(r) = min(r, β)."""
    size = abs(residual)
    return 1.0 if size <= beta else beta / size


@inline
def score_weight(score: int, ratio: float, p: float) -> float:
    """Return ψ(r)/r for one of `SCORES`, where `ratio` is |r|/β and `p` is the polynomial's order."""
    if score == HUBER:
        return huber_weight(ratio, 1.0)
    if score == CATONI:
        return math.log1p(ratio + 0.5 * ratio * ratio) / ratio if ratio > 0.0 else 1.0
    return 1.0 / (1.0 + ratio ** (1.0 - 1.0 / p))


@compiled
def reweighted_mean(values: Floats, start: float, beta: float, score: int, p: float) -> float:
    """Solve Σ ψ(value − θ) = 0 for θ by iterative reweighting from `start` (§4.5.1)."""
    centre = start
    for _ in range(_MAX_STEPS if 0.0 < beta < math.inf else 0):
        pull = mass = 0.0
        for i in range(len(values)):
            ratio = clamp((values[i] - centre) / beta, _FARTHEST)
            weight = score_weight(score, abs(ratio), p)
            pull += weight * ratio
            mass += weight
        centre += beta * (pull / mass)
        if abs(pull) <= _TOLERANCE * mass:
            break
    return centre


@compiled
def m_estimate(values: Floats, work: Floats, beta: float, score: int, p: float) -> float:
    """Return the M-estimate of the values' mean, with β in robust deviations. `work` is at least as long."""
    copy(work[: len(values)], values)
    centre, scale = median_and_mad(work[: len(values)])
    return reweighted_mean(values, centre, beta * scale, score, p)

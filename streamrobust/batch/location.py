"""M-estimates of a mean in any dimension (§4.5.1), and three ways to choose their β."""

import math

import numpy as np
from scipy import optimize, stats

from streamrobust.compiler.jit import Floats, Matrix, kernel

from ..core.algebra import add_scaled, dot, fill, squared_distance
from ..core.scores import EFFICIENT_BETA, HUBER, reweighted_mean, score_weight
from .arrays import Units

_FARTHEST = 1e140  # in units of β: the squares of many such coordinates have a finite sum
_MAX_STEPS = 1000
_TOLERANCE = 1e-9  # of a step, in units of β
_LEPSKI_GRID = 50
_LEPSKI_POINTS = 1000  # whose pairs estimate the variance
_RESAMPLES = 30
_SEARCH_STEPS = 15
_SEARCH_RANGE = 3.0  # natural logarithms either side of the starting β

_reweighted_mean = kernel(reweighted_mean)


@kernel
def _reweight(points: Matrix, centre: Floats, pull: Floats, score: int, p: float) -> None:
    """Move `centre` to the weighted mean of the points until it settles, with β = 1."""
    for _ in range(_MAX_STEPS):
        fill(pull, 0.0)
        mass = 0.0
        for i in range(len(points)):
            weight = score_weight(score, math.sqrt(squared_distance(points[i], centre)), p)
            add_scaled(pull, points[i], weight)
            mass += weight
        add_scaled(pull, centre, -mass)
        add_scaled(centre, pull, 1.0 / mass)
        if math.sqrt(dot(pull, pull)) <= _TOLERANCE * mass:
            break


def _in_units_of(beta: float | Floats, points: Matrix, start: Floats) -> Matrix:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(np.clip((points - start) / beta, -_FARTHEST, _FARTHEST))


def m_location(points: Matrix, beta: float | Floats, score: int = HUBER, p: float = 1.0) -> Floats:
    """Return the M-estimate, starting from each coordinate's median. β is one number or one a coordinate."""
    start = np.median(points, axis=0)
    centre, pull = np.zeros((2, len(start)))
    _reweight(_in_units_of(beta, points, start), centre, pull, score, p)
    return start + beta * centre


def typical_beta(points: Matrix) -> float:
    """Return the radius that holds as much of a round Gaussian cloud as 1.345 deviations do on a line."""
    distances = np.hypot.reduce(points - np.median(points, axis=0), axis=1, initial=0.0)
    if not distances.any():
        return 1.0
    typical = np.median(distances) or np.median(distances[distances > 0])
    radius, median = stats.chi.ppf([stats.chi.cdf(EFFICIENT_BETA, 1), 0.5], points.shape[1])
    return float(typical * radius / median)


def lepski_beta(points: Matrix, t: float, sigma: float) -> float:
    """Return the largest β whose confidence interval meets those of all smaller ones.

    The intervals allow for a bias of 2σ²/β (§4.5.2), and so for none if `sigma` is 0 (§4.6.1).
    """
    n, units = len(points), Units.of(points)
    # The thesis's level t/β² needs a β with no unit, so all is in robust deviations.
    values = units.standardise(points[:, 0])
    thinned = np.sort(values)[:: 1 + n // _LEPSKI_POINTS]
    gaps = np.sort(np.abs(thinned[:, None] - thinned)[np.triu_indices(len(thinned), 1)])
    if not gaps.any():
        return float(units.scale[0])
    sums = np.append(0.0, np.cumsum(gaps**2))

    def variance(beta: float) -> float:
        unclipped = np.searchsorted(gaps, beta)
        return (sums[unclipped] + (len(gaps) - unclipped) * beta**2) / len(gaps)

    largest = np.sqrt(2 * n * variance(gaps[-1]))
    for _ in range(_LEPSKI_GRID):  # falls to the largest solution of β = √(2nV)
        largest = np.sqrt(2 * n * variance(largest))

    chosen, low, high = 1.0, -np.inf, np.inf
    for beta in np.geomspace(1.0, max(largest, 1.0), _LEPSKI_GRID):
        level = t / beta**2 / n
        radius = 4 * np.sqrt(variance(beta) * level + np.sqrt(2) * beta**2 * level**1.5) + 4 * beta * level
        radius += 2 * (sigma / units.scale[0]) ** 2 / beta
        centre = _reweighted_mean(values, 0.0, beta, HUBER, 1.0)
        low, high = max(low, centre - radius), min(high, centre + radius)
        if low > high:
            break
        chosen = beta
    return float(chosen * units.scale[0])


def bootstrap_betas(points: Matrix, score: int, p: float, rng: np.random.RandomState) -> Floats:
    """Return the β of each coordinate that makes the estimate vary least between resamples (§4.9)."""
    units = Units.of(points)
    start = units.scale * typical_beta(units.standardise(points))
    resamples = rng.randint(len(points), size=(_RESAMPLES, len(points)))

    def log_variance(log_factors: Floats) -> float:
        betas = start * np.exp(log_factors)
        estimates = np.array([m_location(points[rows], betas, score, p) for rows in resamples])
        return math.log(np.var(estimates / start.max(), axis=0).sum() + _TOLERANCE**2)

    bounds = [(-_SEARCH_RANGE, _SEARCH_RANGE)] * len(start)
    options = {"maxiter": _SEARCH_STEPS, "eps": 1e-3, "ftol": 1e-3}
    found = optimize.minimize(log_variance, np.zeros(len(start)), bounds=bounds, options=options)
    return start * np.exp(found.x)

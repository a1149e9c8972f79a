"""Softmax regression that allows for wrong labels, and Fisher scoring of it on the reservoir's events.

If p is a class's true chance, its label is seen with the chance q = a + (1 − a − b)·p. The flip rate a is
how often other events get its label, and b is how often its own events do not. An event far on the wrong
side is then put down to a flip, and pulls no slope.

A class's parameters are (θa, θb, intercept, slopes), where a rate is its ceiling times θ² / (1 + θ²). Each
class is stepped by its own block of the Fisher information. Of two classes, the first is left at 0.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch, setting

from ..core.algebra import (
    add_outer_products,
    add_scaled,
    cholesky,
    clear,
    copy,
    dot,
    fill,
    multiply,
    solve_factored,
)

INTERCEPT = 2  # its place among a class's parameters
FIRST_THETA = 0.3  # a twelfth of the ceiling
LEAST_THETA, MOST_THETA = 0.02, 3.0  # at 0 no evidence could raise a rate again
THETA_STEP = 0.25  # the most that one step raises θ
FLIP_PENALTY, INTERCEPT_PENALTY = 4.0, 0.01  # the precisions of their Gaussian priors
REACH = 2.5  # the longest step, in logits: far from the optimum, Newton's overshoots
_SUREST = 1e-9


class Logistic(State):
    """The caller fills `design` from its third column on, and `labels`, `trust` and `chances`."""

    most_flips: float = setting()
    l2: float = setting()
    counts: Floats = array("classes")  # of recent labels
    total: float
    wide: bool  # the noise in sparse weights passes for flips, so then a rare class may have fewer
    design: Matrix = scratch("capacity", "3+dense", fill=1.0)
    labels: Floats = scratch("capacity")
    trust: Floats = scratch("capacity")
    chances: Matrix = scratch("capacity", "classes")
    weights: Floats = scratch("capacity")
    gradient: Floats = scratch("3+dense")
    information: Matrix = scratch("3+dense", "3+dense")
    factor: Matrix = scratch("3+dense", "3+dense")


@inline
def first_fitted(classes: int) -> int:
    return 1 if classes <= 2 else 0


@inline
def softmax(chances: Floats, parameters: Matrix, row: Floats, offsets: Floats) -> int:
    """Write each class's true chance for a row of (1, z), and return the likeliest class."""
    likeliest = 0
    for k in range(len(chances)):
        chances[k] = dot(parameters[k, INTERCEPT:], row) + offsets[k]
        likeliest = k if chances[k] > chances[likeliest] else likeliest
    highest, total = chances[likeliest], 0.0
    for k in range(len(chances)):
        chances[k] = 1.0 if k == likeliest else math.exp(chances[k] - highest)
        total += chances[k]
    for k in range(len(chances)):
        chances[k] /= total
    return likeliest


@inline
def count_label(logistic: Logistic, k: int) -> None:
    logistic.counts[k] += 1.0
    logistic.total += 1.0


@inline
def fade_counts(logistic: Logistic, kept: float) -> None:
    multiply(logistic.counts, kept)
    logistic.total *= kept


@inline
def _flip_rate(logistic: Logistic, count: float, theta: float) -> tuple[float, float]:
    """Return the rate of flips towards a label with that count, and its slope in θ."""
    share = max(count, 0.0) / logistic.total
    ceiling = min(logistic.most_flips, share * (min(2.0 * share, 1.0) if logistic.wide else 1.0))
    spread = 1.0 + theta * theta
    return ceiling * theta * theta / spread, 2.0 * ceiling * theta / (spread * spread)


@inline
def flip_rates(logistic: Logistic, k: int, parameters: Floats) -> tuple[float, float, float, float]:
    """Return a class's a, b, and their slopes in θa and θb."""
    a, slope_a = _flip_rate(logistic, logistic.counts[k], parameters[0])
    b, slope_b = _flip_rate(logistic, logistic.total - logistic.counts[k], parameters[1])
    return a, b, slope_a, slope_b


@inline
def add_flips(logistic: Logistic, chances: Floats, parameters: Matrix) -> None:
    """Turn each class's true chance p into the chance q that its label is seen."""
    total = 0.0
    for k in range(first_fitted(len(chances)), len(chances)):
        a, b, _, _ = flip_rates(logistic, k, parameters[k])
        chances[k] = a + (1.0 - a - b) * chances[k]
        total += chances[k]
    if len(chances) == 2:
        chances[0] = 1.0 - total
    elif len(chances) > 2:
        multiply(chances, 1.0 / total)


@inline
def likelihood_terms(p: float, a: float, b: float, seen: bool) -> tuple[float, float, float]:
    """Return the log-likelihood's slope in q, the slope of q in the logit, and the curvature in the logit."""
    p = max(_SUREST, min(p, 1.0 - _SUREST))
    q, slope = a + (1.0 - a - b) * p, (1.0 - a - b) * p * (1.0 - p)
    score = 1.0 / q if seen else -1.0 / (1.0 - q)
    return score, slope, slope * slope / (q * (1.0 - q))


@inline
def chance_of_no_flip(p: float, a: float, b: float, seen: bool) -> float:
    """Bayes' rule, for a class's label being seen, or not being seen."""
    p = max(_SUREST, min(p, 1.0 - _SUREST))
    q = a + (1.0 - a - b) * p
    return (1.0 - b) * p / q if seen else (1.0 - a) * (1.0 - p) / (1.0 - q)


@compiled
def sum_evidence(logistic: Logistic, count: int, k: int, parameters: Floats) -> None:
    """Fill one class's `gradient` of the log-likelihood and its `information`, from the first events."""
    a, b, slope_a, slope_b = flip_rates(logistic, k, parameters)
    gradient, design = logistic.gradient, logistic.design
    fill(gradient, 0.0)
    pull_a = pull_b = 0.0
    for i in range(count):
        p, trust = max(_SUREST, min(logistic.chances[i, k], 1.0 - _SUREST)), logistic.trust[i]
        score, slope, curvature = likelihood_terms(p, a, b, logistic.labels[i] == k)
        by_a, by_b = slope_a * (1.0 - p), -slope_b * p
        design[i, 0], design[i, 1], logistic.weights[i] = by_a / slope, by_b / slope, trust * curvature
        pull_a += trust * score * by_a
        pull_b += trust * score * by_b
        add_scaled(gradient[INTERCEPT:], design[i, INTERCEPT:], trust * score * slope)
    gradient[0], gradient[1] = pull_a, pull_b
    clear(logistic.information)
    add_outer_products(logistic.information, design, logistic.weights[:count])


@compiled
def step(
    logistic: Logistic, information: Matrix, gradient: Floats, prior: float, parameters: Floats, size: float
) -> None:
    """Take a Newton step of that size, using up the gradient. A share of the `prior` is not yet counted."""
    factor = logistic.factor
    for j in range(len(factor)):
        penalty = logistic.l2 if j > INTERCEPT else INTERCEPT_PENALTY if j == INTERCEPT else FLIP_PENALTY
        copy(factor[j, : j + 1], information[j])
        factor[j, j] += penalty
        gradient[j] -= prior * penalty * parameters[j]
    cholesky(factor)
    solve_factored(factor, gradient)
    size = min(size, REACH / math.sqrt(dot(gradient[INTERCEPT:], gradient[INTERCEPT:]) + _SUREST))
    for j in range(INTERCEPT):
        theta = parameters[j]
        lowest, highest = max(LEAST_THETA, 0.5 * theta), min(MOST_THETA, theta + THETA_STEP)
        parameters[j] = max(lowest, min(theta + size * gradient[j], highest))
    add_scaled(parameters[INTERCEPT:], gradient[INTERCEPT:], size)

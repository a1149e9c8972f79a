"""Weighted normal equations: solving them, and choosing their ridge.

A row of a design is (target, 1, z), so the lower triangle of Σ weight · row rowᵀ holds both sides.
"""

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, scratch, setting
from streamrobust.saving.migrations import learners

from ..core.algebra import add_outer_products, cholesky, clear, copy, dot, fill, solve_factored, solve_lower
from ..core.scores import huber_weight

LEAST_RIDGE, FIRST_RIDGE, MOST_RIDGE = 1e-9, 1.0, 1e3
# With the floor under event weights, this ridge lets one wild event of a new category move its coefficient
# by no more than twice the target's scale. It is in units of σ over that scale.
BASE_RIDGE = 0.02
# Past a slope of this size, that penalty grows only linearly, like Huber's loss. So a few events that agree
# outweigh it, however large their category's effect.
LARGE_SLOPE = 5.0


class Ridge(State):
    """The penalty on a slope is `strength` times its field's variance, plus `base`."""

    _migrations = learners.RIDGE_STATE

    automatic: bool = setting()
    strength: float
    base: float
    factor: Matrix = scratch("1+dense", "1+dense")
    penalties: Floats = scratch("1+dense")
    probe: Floats = scratch("1+dense")


@inline
def _variance(products: Matrix, j: int) -> float:
    mean = products[j, 1] / products[1, 1]
    return max(0.0, products[j, j] / products[1, 1] - mean * mean)


@compiled
def solve(ridge: Ridge, products: Matrix, coefficients: Floats) -> None:
    """Write the penalised least-squares intercept and slopes, unless the equations hold no weight.

    `coefficients` come in as the last solution, which is one step of reweighting for the `base` penalty.
    """
    if not products[1, 1] > 0.0:
        return
    factor = ridge.factor
    for j in range(len(factor)):
        copy(factor[j, : j + 1], products[j + 1, 1:])
        base = ridge.base * huber_weight(coefficients[j], LARGE_SLOPE)
        ridge.penalties[j] = ridge.strength * _variance(products, j + 1) + base if j else 0.0
        factor[j, j] += ridge.penalties[j]
        coefficients[j] = products[j + 1, 0]
    cholesky(factor)
    solve_factored(factor, coefficients)


@compiled
def fit_weighted(ridge: Ridge, products: Matrix, rows: Matrix, weights: Floats, coefficients: Floats) -> None:
    """Build the equations of as many rows as have weights, and solve them."""
    clear(products)
    add_outer_products(products, rows, weights)
    solve(ridge, products, coefficients)


@compiled
def tune(ridge: Ridge, products: Matrix, coefficients: Floats, sigma: float) -> float:
    """After `solve`, take one step of MacKay's evidence rule, and return the degrees of freedom of the fit.

    The rule sets the strength to σ² over the mean square of the slopes that the data have pinned down.
    """
    freedom = size = 0.0
    for j in range(1, len(coefficients)):
        if ridge.factor[j, j] > 0.0:
            fill(ridge.probe, 0.0)
            ridge.probe[j] = 1.0
            solve_lower(ridge.factor, ridge.probe)
            freedom += max(0.0, 1.0 - ridge.penalties[j] * dot(ridge.probe, ridge.probe))
            size += _variance(products, j + 1) * (coefficients[j] / sigma) * (coefficients[j] / sigma)
    if ridge.automatic and size > 0.0:
        ridge.strength = max(LEAST_RIDGE, min(freedom / size, MOST_RIDGE))
    return freedom + 1.0

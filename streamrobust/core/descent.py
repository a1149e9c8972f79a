"""One gradient step on the robust risk of a linear model, for whole arrays and reservoirs alike."""

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch, setting

from .algebra import (
    add_outer_products,
    add_scaled,
    cholesky,
    copy,
    dot,
    fill,
    multiply,
    solve_factored,
    total_of,
)
from .losses import curvature, differentiate, loss_of
from .selection import Selection, weigh_rows


class Descent(State):
    """Its owner writes the standardised `inputs`, each after a leading 1, and the `targets`.

    It calls `whiten` before the first step. That covers the first inputs, as many as the size "whitened".
    """

    loss: int = setting()
    ridge: float = setting()
    selection: Selection
    coefficients: Matrix = array("classes", "1+features")
    average: Matrix = array("classes", "1+features")  # of the latest iterates: the model that predicts
    metric: Matrix = array("1+whitened", "1+whitened")  # the Cholesky factor of the inputs' mean products
    inputs: Matrix = scratch("rows", "1+features")
    targets: Floats = scratch("rows")
    importance: Floats = scratch("rows", fill=1)
    baseline: Floats = scratch("rows")  # taken from each loss before blocks are compared (§6.2.3)
    visits: Floats = scratch("rows")  # how many steps each row has had a part in
    gradient: Matrix = scratch("classes", "1+features")
    direction: Matrix = scratch("classes", "1+features")
    scores: Floats = scratch("classes")


@inline
def score_row(scores: Floats, coefficients: Matrix, row: Floats) -> None:
    for c in range(len(scores)):
        scores[c] = dot(row, coefficients[c])


@compiled
def whiten(descent: Descent, rows: int, damping: float) -> None:
    """Make later steps those of uncorrelated inputs, weighing the first rows by their `importance`.

    Otherwise correlated fields slow the descent by their condition number. Directions whose variance is
    under `damping`, in that of one standardised input, stay slow.
    """
    metric, mass = descent.metric, total_of(descent.importance[:rows])
    for j in range(len(metric)):
        fill(metric[j], 0.0)
        metric[j, j] = mass * (damping + descent.ridge)
    add_outer_products(metric, descent.inputs, descent.importance[:rows])
    for j in range(len(metric)):
        multiply(metric[j], 1.0 / mass)
    cholesky(metric)


@compiled
def robust_risk_of(descent: Descent, coefficients: Matrix, rows: int) -> float:
    """Return the robust risk of a model on the first rows, leaving their losses and weights selected."""
    for i in range(rows):
        score_row(descent.scores, coefficients, descent.inputs[i])
        loss = loss_of(descent.loss, descent.scores, descent.targets[i])
        descent.selection.losses[i] = loss - descent.baseline[i]
    return weigh_rows(descent.selection, rows)


@compiled
def take_step(descent: Descent, rows: int, step: float, averaging: float) -> float:
    """Move down the gradient of the selected rows, then move the average that share of the way.

    A step of 1 goes to the bottom of the parabola that bounds their loss in that direction. So the
    step has no unit, and needs no tuning to the data. Returns the robust risk before the step.
    """
    risk = robust_risk_of(descent, descent.coefficients, rows)
    # Two scores share one margin, so each carries half of it and a quarter of its square.
    ridge = descent.ridge * (2.0 if len(descent.scores) == 2 else 1.0)
    _find_gradient(descent, rows, ridge)
    slope = bend = 0.0
    for c in range(len(descent.scores)):
        direction = descent.direction[c]
        copy(direction, descent.gradient[c])
        solve_factored(descent.metric, direction[: len(descent.metric)])
        slope += dot(direction, descent.gradient[c])
        bend += 2.0 * ridge * dot(direction[1:], direction[1:])
    bend += _bend_along_direction(descent, rows, risk)
    for c in range(len(descent.scores)):
        if bend > 0.0:
            add_scaled(descent.coefficients[c], descent.direction[c], -step * slope / bend)
        multiply(descent.average[c], 1.0 - averaging)
        add_scaled(descent.average[c], descent.coefficients[c], averaging)
    return risk


@compiled
def _find_gradient(descent: Descent, rows: int, ridge: float) -> None:
    weights, slopes, mass = descent.selection.weights, descent.scores, 0.0
    for i in range(rows):
        weights[i] *= descent.importance[i]
        mass += weights[i]
    for c in range(len(slopes)):
        fill(descent.gradient[c], 0.0)
        add_scaled(descent.gradient[c][1:], descent.coefficients[c][1:], 2.0 * ridge)
    for i in range(rows):
        if weights[i] > 0.0:
            weights[i] /= mass
            descent.visits[i] += 1.0
            score_row(slopes, descent.coefficients, descent.inputs[i])
            differentiate(descent.loss, slopes, descent.targets[i])
            for c in range(len(slopes)):
                add_scaled(descent.gradient[c], descent.inputs[i], weights[i] * slopes[c])


@compiled
def _bend_along_direction(descent: Descent, rows: int, risk: float) -> float:
    weights, moves, bend = descent.selection.weights, descent.scores, 0.0
    for i in range(rows):
        if weights[i] > 0.0:
            score_row(moves, descent.direction, descent.inputs[i])
            own = descent.selection.losses[i] + descent.baseline[i]
            bend += weights[i] * curvature(descent.loss, own, risk) * dot(moves, moves)
    return bend

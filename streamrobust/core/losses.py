"""The losses of the descents, as functions of a model's scores: one for a regression, else one a class.

With two classes they are the usual losses of the margin scores[1] − scores[0].
"""

import math
from typing import Literal

from streamrobust.compiler.jit import Floats, compiled, inline

from .algebra import fill

SQUARED, ABSOLUTE, LOGISTIC, HINGE, PERCEPTRON = range(5)
ClassLoss = Literal["logistic", "hinge", "perceptron"]
LOSSES = {
    "squared": SQUARED,
    "absolute": ABSOLUTE,
    "logistic": LOGISTIC,
    "hinge": HINGE,
    "perceptron": PERCEPTRON,
}

# Most losses of a classifier are near 0, so their MAD would make outliers of the rows at the boundary.
# A logistic loss of 4 is a label that had a chance of 2%: rare, and yet to be learned from.
PLAUSIBLE_LOSS = 4.0
_LEAST_CURVATURE = 0.05  # a tenth of the largest: a step may carry a row to where its loss bends more
_LEAST_RISK = 1e-12  # in deviations of the target: an exact fit


@inline
def tolerated_loss(loss: int) -> float:
    """Return the largest loss that is ordinary whatever the others are. Two of the losses have no unit."""
    return PLAUSIBLE_LOSS if loss in (LOGISTIC, HINGE) else 0.0


@inline
def _top(scores: Floats, skipped: int) -> int:
    """Return the class with the highest score, leaving one out if there is any other."""
    top = 1 if skipped == 0 and len(scores) > 1 else 0
    for c in range(top + 1, len(scores)):
        if c != skipped and scores[c] > scores[top]:
            top = c
    return top


@inline
def _shortfall(loss: int, scores: Floats, label: int, rival: int) -> float:
    return (1.0 if loss == HINGE else 0.0) + scores[rival] - scores[label]


@inline
def loss_of(loss: int, scores: Floats, target: float) -> float:
    """Return the loss of one row. The target of a classification is the index of its class."""
    if loss == SQUARED:
        return (scores[0] - target) * (scores[0] - target)
    if loss == ABSOLUTE:
        return abs(scores[0] - target)
    label = int(target)
    if loss != LOGISTIC:
        return max(0.0, _shortfall(loss, scores, label, _top(scores, label)))
    if len(scores) == 2:  # the same, with no branch that depends on the data
        error = (scores[1] - scores[0]) * (1.0 - 2.0 * target)
        return 0.5 * (error + abs(error)) + math.log(1.0 + math.exp(-abs(error)))
    top, others = _top(scores, -1), 0.0
    for c in range(len(scores)):
        if c != top:
            others += math.exp(scores[c] - scores[top])
    return scores[top] - scores[label] + math.log(1.0 + others)


@compiled
def softmax(scores: Floats) -> None:
    """Replace scores by probabilities. A classifier that has yet to see a label has none."""
    highest, mass = -math.inf, 0.0
    for score in scores:
        highest = max(highest, score)
    for c in range(len(scores)):
        scores[c] = math.exp(scores[c] - highest)
        mass += scores[c]
    for c in range(len(scores)):
        scores[c] /= mass


@compiled
def differentiate(loss: int, scores: Floats, target: float) -> None:
    """Replace the scores by the derivatives of the loss with respect to them."""
    if loss == SQUARED:
        scores[0] = 2.0 * (scores[0] - target)
    elif loss == ABSOLUTE:
        scores[0] = 0.0 if scores[0] == target else math.copysign(1.0, scores[0] - target)
    elif loss == LOGISTIC:
        softmax(scores)
        scores[int(target)] -= 1.0
    else:
        rival = _top(scores, int(target))
        violated = _shortfall(loss, scores, int(target), rival) >= 0.0
        fill(scores, 0.0)
        if violated:
            scores[rival] += 1.0
            scores[int(target)] -= 1.0


@inline
def curvature(loss: int, own: float, risk: float) -> float:
    """Bound the second derivative in the scores, for a row whose loss is `own` where `risk` is typical.

    A loss with a kink has none. The absolute error takes that of the parabola which touches it at a
    typical error, and the margin losses borrow the square's.
    """
    if loss == ABSOLUTE:
        return 1.0 / max(risk, _LEAST_RISK)
    return max(_LEAST_CURVATURE, min(2.0 * own, 0.5)) if loss == LOGISTIC else 2.0

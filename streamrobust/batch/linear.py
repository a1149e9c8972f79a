"""What the linear models share: standardising, the schedule of steps, and coefficients in raw units."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin

from streamrobust.compiler.jit import Floats, Matrix, kernel

from ..core.descent import Descent, robust_risk_of, take_step, whiten
from ..core.losses import LOSSES, SQUARED, ClassLoss, tolerated_loss
from ..core.parameters import NotNegative, Range, Steps, parameters
from ..core.selection import MEDIAN, Selection
from .arrays import Blocked, Units, central_weights, read_rows, read_task
from .decisions import Decisions

_DECAY = 4.0  # the last step is a fifth of the first
_START_STEPS = 20
_DAMPING = 1e-3
_MOST_WHITENED = 1000  # features, since that costs their square

_robust_risk_of, _whiten = kernel(robust_risk_of), kernel(whiten)


@kernel
def descend(descent: Descent, steps: int, step: float, fixed_blocks: bool, burn_in: int) -> None:
    """Take steps that shrink as 1/t, and average the second half of the iterates."""
    selection = descent.selection
    start = selection.random.counter
    for t in range(steps):
        if fixed_blocks:
            selection.random.counter = start
        selection.frozen = t >= burn_in
        averaging = 1.0 / max(1, t + 1 - steps // 2)
        take_step(descent, len(descent.targets), step / (1.0 + _DECAY * t / steps), averaging)


def risk_on_same_blocks(descent: Descent, coefficients: Matrix) -> float:
    """Return a model's robust risk, and leave the generator as it was, so that models can be compared."""
    counter = descent.selection.random.counter
    risk = _robust_risk_of(descent, coefficients, len(descent.targets))
    descent.selection.random.counter = counter
    return risk


def find_start(descent: Descent) -> None:
    """Start from the better of two rough fits: to all rows, and to the central ones.

    From zero, a far row whose loss happens to be ordinary is selected, and can then hold the fit in a
    local minimum. The median block judges the two, since a wide Δ may prefer the fit that serves outliers.
    """
    selection, rows, fits = descent.selection, len(descent.targets), []
    central = descent.importance[:] = central_weights(descent.inputs, selection.groups)
    _whiten(descent, rows, _DAMPING)
    for importance in (central, 1.0):
        descent.coefficients[:], descent.importance[:] = 0.0, importance
        descend(descent, _START_STEPS, 1.0, False, _START_STEPS)
        fits.append(descent.average.copy())
    aggregator, selection.aggregator = selection.aggregator, MEDIAN
    start = min(fits, key=lambda fit: risk_on_same_blocks(descent, fit))
    selection.aggregator = aggregator
    start_from(descent, start)


def start_from(descent: Descent, coefficients: Matrix) -> None:
    """Whiten by the central rows and those that this model selects: a far one would keep each step short."""
    risk_on_same_blocks(descent, coefficients)
    central = central_weights(descent.inputs, descent.selection.groups)
    descent.importance[:] = np.maximum(central, descent.selection.weights > 0)
    _whiten(descent, len(descent.targets), _DAMPING)
    descent.coefficients[:], descent.importance[:], descent.visits[:] = coefficients, 1.0, 0.0


@parameters
class LinearModel(Blocked):
    """A subclass defines `_minimise`, which works on standardised rows."""

    ridge: NotNegative = 0.0
    step: Annotated[float, Range(0, 2, "()")] = 1.0
    max_iter: Steps = 1000

    def _minimise(self, inputs: Matrix, targets: Floats, loss_unit: float) -> tuple[Matrix, Floats]:
        """Return the coefficients, and how many steps each row had a part in."""
        raise NotImplementedError

    def _loss(self) -> tuple[int, int]:
        """Return the loss and the number of scores that it takes."""
        raise NotImplementedError

    def _descent(self, inputs: Matrix, targets: Floats, selection: Selection) -> Descent:
        (loss, classes), (rows, columns) = self._loss(), inputs.shape
        selection.tolerated = tolerated_loss(loss)
        sizes = {"rows": rows, "features": columns - 1, "whitened": min(columns - 1, _MOST_WHITENED)}
        descent = Descent(loss=loss, ridge=self.ridge, selection=selection, classes=classes, **sizes)
        descent.inputs[:], descent.targets[:] = inputs, targets
        return descent

    def _fit(self, X: Matrix, targets: Floats, loss_unit: float) -> tuple[Floats, Matrix]:
        """Return the intercept and the slopes of each score, in the units of X."""
        units, inputs = Units.of(X), np.ones((len(X), 1 + X.shape[1]))
        inputs[:, 1:] = units.standardise(X)
        coefficients, visits = self._minimise(inputs, targets, loss_unit)
        self.depth_, self.n_iter_ = visits / self.max_iter, self.max_iter
        slopes = coefficients[:, 1:] / units.scale
        return coefficients[:, 0] - slopes @ units.centre, slopes


class LinearRegressor(RegressorMixin, LinearModel):
    def _loss(self) -> tuple[int, int]:
        return SQUARED, 1

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn `coef_`, `intercept_` and each row's `depth_`."""
        rows, targets = read_task(self, X, y)
        units = Units.of(targets)
        intercepts, slopes = self._fit(rows, units.standardise(targets), units.scale[0] ** 2)
        self.intercept_ = float(units.centre[0] + units.scale[0] * intercepts[0])
        self.coef_ = units.scale[0] * slopes[0]
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        return read_rows(self, X) @ self.coef_ + self.intercept_


@parameters
class LinearClassifier(Decisions, LinearModel):
    loss: ClassLoss = "logistic"
    per_class: bool = True
    ridge: NotNegative = 1e-4

    def _loss(self) -> tuple[int, int]:
        return LOSSES[self.loss], len(self.classes_)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn `classes_`, `coef_`, `intercept_` and each row's `depth_`."""
        self.intercept_, self.coef_ = self._fit(*read_task(self, X, y), 1.0)
        if len(self.classes_) == 2:
            self.intercept_, self.coef_ = np.diff(self.intercept_), np.diff(self.coef_, axis=0)
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return a score for each class, or with two classes the margin of the second."""
        scores = read_rows(self, X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

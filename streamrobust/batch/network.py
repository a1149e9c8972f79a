"""A small multi-layer perceptron, trained on the median block (§5.4.1)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from streamrobust.compiler.jit import Floats, Matrix, kernel

from ..core.losses import LOGISTIC, SQUARED, differentiate, loss_of
from ..core.parameters import NotNegative, Positive, Steps, parameters
from ..core.values import check_count
from .arrays import Blocked, Units, read_rows, read_task, select_rows
from .decisions import Decisions

# Adam's usual constants. A block of a few rows gives too noisy a gradient for a plain step.
_MOMENTUM, _SQUARE_MOMENTUM, _EPSILON = 0.9, 0.999, 1e-8


@kernel
def _evaluate(loss: int, scores: Matrix, targets: Floats, losses: Floats) -> None:
    for i in range(len(targets)):
        losses[i] = loss_of(loss, scores[i], targets[i])


@kernel
def _differentiate(loss: int, scores: Matrix, targets: Floats) -> None:
    for i in range(len(targets)):
        differentiate(loss, scores[i], targets[i])


def forward(layers: list[Matrix], inputs: Matrix) -> list[Matrix]:
    """Return the input of each layer, and last the scores. A layer's first row is its bias."""
    values = [inputs]
    for depth, layer in enumerate(layers, 1):
        sums = values[-1] @ layer[1:] + layer[0]
        values.append(sums if depth == len(layers) else np.maximum(sums, 0.0))
    return values


def backward(layers: list[Matrix], values: list[Matrix], slopes: Matrix) -> list[Matrix]:
    """Return each layer's gradient, given the derivatives with respect to the scores."""
    gradients: list[Matrix] = []
    for layer, inputs in zip(layers[::-1], values[-2::-1], strict=True):
        gradients.insert(0, np.vstack([slopes.sum(axis=0), inputs.T @ slopes]))
        slopes = (slopes @ layer[1:].T) * (inputs > 0)
    return gradients


@parameters
class _Network(Blocked):
    hidden_layer_sizes: Sequence[int] = (32,)
    ridge: NotNegative = 1e-4
    step: Positive = 0.02
    max_iter: Steps = 2000

    def _train(self, X: Matrix, targets: Floats, loss: int, outputs: int) -> None:
        for size in self.hidden_layer_sizes:
            check_count("each of hidden_layer_sizes", size, 1, 10**6)
        rng = check_random_state(self.random_state)
        selection = self._median_selection(targets, rng)
        self._units = Units.of(X)
        inputs, losses, visits = self._units.standardise(X), np.empty(len(X)), np.zeros(len(X))

        widths = pairwise([X.shape[1], *self.hidden_layer_sizes, outputs])
        layers = [rng.normal(0, (1 + before) ** -0.5, (1 + before, after)) for before, after in widths]
        moments = [np.zeros((2, *layer.shape)) for layer in layers]
        for t in range(1, self.max_iter + 1):
            values = forward(layers, inputs)
            _evaluate(loss, values[-1], targets, losses)
            select_rows(selection, losses)
            chosen = np.flatnonzero(selection.weights)
            visits[chosen] += 1
            values = [value[chosen] for value in values]
            _differentiate(loss, values[-1], targets[chosen])
            gradients = backward(layers, values, values[-1] * selection.weights[chosen, None])

            unbiased = np.sqrt(1 - _SQUARE_MOMENTUM**t) / (1 - _MOMENTUM**t)
            step = self.step * unbiased * (1 - (t - 1) / self.max_iter)
            for layer, gradient, (mean, square) in zip(layers, gradients, moments, strict=True):
                gradient[1:] += 2 * self.ridge * layer[1:]
                mean += (1 - _MOMENTUM) * (gradient - mean)
                square += (1 - _SQUARE_MOMENTUM) * (gradient**2 - square)
                layer -= step * mean / (np.sqrt(square) + _EPSILON)
        self._layers, self.depth_, self.n_iter_ = layers, visits / self.max_iter, self.max_iter

    def _scores(self, X: ArrayLike) -> Matrix:
        rows = read_rows(self, X)
        return forward(self._layers, self._units.standardise(rows))[-1]


class MOMMLPRegressor(RegressorMixin, _Network):
    """A network of rectified units that minimises the median of the blocks' squared errors, on raw units.

    Parameters
    ----------
    hidden_layer_sizes
        The width of each hidden layer.
    step
        Adam's first step. It falls to 0 by the last.
    contamination, n_blocks, ridge, max_iter, random_state
        As in `MOMRegressor`, as is the attribute `depth_`.

    Examples
    --------
    >>> X = np.linspace(-2, 2, 300)[:, None]
    >>> y = X[:, 0] ** 2
    >>> y[::30] = 1000
    >>> MOMMLPRegressor(random_state=0).fit(X, y).predict([[-1.0], [1.0]]).round()
    array([1., 1.])

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4.1.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, targets = read_task(self, X, y)
        self._target_units = Units.of(targets)
        self._train(rows, self._target_units.standardise(targets), SQUARED, 1)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        return self._scores(X)[:, 0] * self._target_units.scale + self._target_units.centre


class MOMMLPClassifier(Decisions, _Network):
    """The network of `MOMMLPRegressor`, with its parameters, and the logistic loss judged within each class.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> MOMMLPClassifier(random_state=0).fit(X, X[:, 0] * X[:, 1] > 0).predict([[1, 1], [1, -1], [-1, -1]])
    array([ True, False,  True])
    """

    per_class = True

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, targets = read_task(self, X, y)
        self._train(rows, targets, LOGISTIC, len(self.classes_))
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return a score for each class, or with two classes the margin of the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

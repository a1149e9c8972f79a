"""Kernel logistic regression by MOM, plain and fast (§5.4.3)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit
from sklearn.utils import check_random_state, gen_batches

from streamrobust.compiler.jit import Floats, Matrix

from ..core.parameters import Contamination, Positive, Steps, parameters
from ..kernel.functions import RBF, Kernel, gram
from .arrays import Blocked, Units, read_rows, read_task, select_rows
from .decisions import Decisions

_LEAST_CURVATURE = 0.01  # of a row's loss: the true one vanishes far out, and Newton's step would explode
_NEWTON_STEPS = 6  # that fit one block of the fast form
_MOST_PRODUCTS = 1 << 20  # held at once while predicting


def _newton_step(products: Matrix, scores: Floats, targets: Floats, weights: Floats, ridge: float) -> Floats:
    """Return the α that minimises ridge · αᵀKα plus the weighted losses, expanded about these scores."""
    probabilities = expit(scores)
    curvatures = np.maximum(probabilities * (1 - probabilities), _LEAST_CURVATURE)
    system = products + np.diag(2 * ridge / (weights * curvatures))
    try:
        return cho_solve(cho_factor(system), scores + (targets - probabilities) / curvatures)
    except np.linalg.LinAlgError:
        raise ValueError("the kernel is not positive definite, or too large beside ridge") from None


def _log_losses(scores: Floats, targets: Floats) -> Floats:
    return np.logaddexp(0.0, scores * (1 - 2 * targets))


@parameters
class MOMKernelClassifier(Decisions, Blocked):
    """Kernel logistic regression for two classes, in which each Newton step solves one block.

    The plain form draws new blocks at each step, solves the median one, and moves the model towards that
    solution. The fast form evaluates the kernel only inside fixed blocks: it fits each, and keeps the fit
    whose loss is the median. Its model is thus that of one block, which should hold some hundred rows.

    Parameters
    ----------
    kernel
        One from `streamrobust.kernel`, or a function of two arrays that returns their Gram matrix. It is
        given the rows in robust deviations from their median. The default is an `RBF` half as wide as
        their median distance.
    fast
        Choose the fast form, which has no use for `per_class` and `max_iter`.
    ridge
        Adds `ridge · ‖f‖²` to the risk.
    contamination
        The largest share of outliers to resist. The default is low, since a bend in the boundary that
        concerns fewer rows than this is ignored with them.
    n_blocks, per_class, max_iter, random_state
        As in `MOMClassifier`.

    Attributes
    ----------
    support_, dual_coef_
        The training rows that make up the model, and their coefficients.
    depth_
        For each training row, the share of steps in which it was in the median block.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> inside = np.hypot(*X.T) < 1.2
    >>> MOMKernelClassifier(random_state=0).fit(X, inside).predict([[0, 0], [2, 0], [-2, 0]])
    array([ True, False, False])

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4.3.
    """

    kernel: Kernel | None = None
    fast: bool = False
    contamination: Contamination = 0.01
    per_class: bool = True
    ridge: Positive = 1e-4
    max_iter: Steps = 100

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, targets = read_task(self, X, y)
        if len(self.classes_) > 2:
            raise ValueError("Only binary classification is supported. Wrap this in OneVsRestClassifier.")
        self._units = Units.of(rows)
        points = self._units.standardise(rows)
        self.kernel_ = RBF(RBF.from_sample(points).bandwidth / 2) if self.kernel is None else self.kernel
        alpha, self.depth_ = (self._fit_fast if self.fast else self._fit_plain)(points, targets)
        self.support_ = np.flatnonzero(self.depth_)
        self.dual_coef_, self._points = alpha[self.support_], points[self.support_]
        self.n_iter_ = _NEWTON_STEPS if self.fast else self.max_iter
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the log-odds of the second class."""
        rows = read_rows(self, X)
        return self._evaluate(self._units.standardise(rows), self._points, self.dual_coef_)

    def _products(self, left: Matrix, right: Matrix) -> Matrix:
        return gram(self.kernel_, left, right) + 1.0  # the constant gives the model an intercept

    def _evaluate(self, points: Matrix, support: Matrix, alpha: Floats) -> Floats:
        parts = gen_batches(len(points), 1 + _MOST_PRODUCTS // len(support))
        return np.concatenate([self._products(points[part], support) @ alpha for part in parts])

    def _fit_plain(self, points: Matrix, targets: Floats) -> tuple[Floats, Floats]:
        selection = self._median_selection(targets, self.random_state)
        alpha, scores, visits = np.zeros((3, len(points)))
        for t in range(self.max_iter):
            select_rows(selection, _log_losses(scores, targets))
            block = np.flatnonzero(selection.weights)
            products, weights = self._products(points[block], points[block]), selection.weights[block]
            solution = _newton_step(products, scores[block], targets[block], weights, self.ridge)
            step = 2 / (t + 2)  # unlike 1/t, this soon forgets the first blocks, which were chosen blind
            alpha *= 1 - step
            alpha[block] += step * solution
            scores += step * (self._evaluate(points, points[block], solution) - scores)
            visits[block] += 1
        return alpha, visits / self.max_iter

    def _fit_fast(self, points: Matrix, targets: Floats) -> tuple[Floats, Floats]:
        order = check_random_state(self.random_state).permutation(len(points))
        order = order[np.argsort(targets[order], kind="stable")]  # deals each class out evenly
        fits, n_blocks = [], self._count_blocks(len(points))
        for block in (order[first::n_blocks] for first in range(n_blocks)):
            products, solution = self._products(points[block], points[block]), np.zeros(len(block))
            weights = np.full(len(block), 1 / len(block))
            for _ in range(_NEWTON_STEPS):
                solution = _newton_step(products, products @ solution, targets[block], weights, self.ridge)
            scores = products @ solution
            risk = _log_losses(scores, targets[block]).mean() + self.ridge * solution @ scores
            fits.append((risk, block, solution))
        _, block, solution = sorted(fits, key=lambda fit: fit[0])[(n_blocks - 1) // 2]
        alpha, depth = np.zeros((2, len(points)))
        alpha[block], depth[block] = solution, 1.0
        return alpha, depth

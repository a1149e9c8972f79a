"""Iterative reweighting around any estimator that takes `sample_weight` (§2.6.3)."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, ClusterMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter, validate_data

from streamrobust.compiler.jit import Floats, Matrix

from ..core.parameters import Positive, Steps, check_parameters, parameters
from .arrays import Blocked, Units, central_weights, read_rows, read_task
from .location import m_location

Loss = Callable[[Any, Matrix, Any], ArrayLike]

# One median block is too few rows to fit most models on. So MOM weights count how often a row falls
# in the middle fifth of the blocks, over this many partitions.
_PARTITIONS = 50
_MIDDLE = 0.1  # of the blocks, either side of the median one
_BETA = 3.0  # robust deviations of the losses, which are skewed: nine in ten Gaussian errors keep full weight
_SETTLED = 1e-3  # no weight moved by more, so another fit would change nothing


def huber_weights(losses: Floats, beta: float | None, least_beta: float) -> Floats:
    """Return ψ(r)/r, where r is a loss's excess over Huber's estimate of them all."""
    if beta is None:
        beta = max(least_beta, _BETA * Units.of(losses).scale[0])
    return beta / np.maximum(losses - m_location(losses[:, None], beta), beta)


def mom_weights(losses: Floats, n_blocks: int, rng: np.random.RandomState) -> Floats:
    """Return how often each row falls in a block whose mean loss is near the median."""
    blocks, counts = np.arange(len(losses)) % n_blocks, np.zeros(len(losses))
    sizes, middle, reach = np.bincount(blocks), (n_blocks - 1) // 2, int(_MIDDLE * n_blocks)
    for _ in range(_PARTITIONS):
        rng.shuffle(blocks)
        means = np.bincount(blocks, losses) / sizes
        low, high = np.sort(means)[[middle - reach, middle + reach]]
        counts += ((low <= means) & (means <= high))[blocks]
    return counts / counts.mean()


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self.estimator, method)


@parameters
class _Reweighted(MetaEstimatorMixin, Blocked):
    _least_beta = 0.0

    estimator: Any = field(kw_only=False)
    weighting: Literal["huber", "mom"] = "huber"
    loss: Loss | None = None
    beta: Positive | None = None
    max_iter: Steps = 10

    def _reweight(self, X: Matrix, y: Any, groups: Floats, central: Floats, usual_loss: Loss) -> Self:
        """Alternate fits and weights, starting from weights that favour the central rows."""
        loss = self.loss or usual_loss
        if not callable(loss):
            raise ValueError(f"loss must be a function of the fitted estimator, X and y, not {loss!r}")
        if not has_fit_parameter(self.estimator, "sample_weight"):
            raise ValueError(f"the fit method of {type(self.estimator).__name__} takes no sample_weight")
        n_blocks = self._count_blocks(len(X))
        rng = check_random_state(self.random_state)
        unseeded = self.estimator.get_params().get("random_state", 0) is None
        seed = {"random_state": rng.randint(2**31)} if unseeded else {}

        weights = central
        for fits in range(1, self.max_iter + 1):
            self.estimator_ = clone(self.estimator).set_params(**seed).fit(X, y, sample_weight=weights)
            self.weights_, self.n_iter_ = weights, fits
            with np.errstate(over="ignore"):
                found = np.asarray(loss(self.estimator_, X, y), dtype=float)
            if found.shape != (len(X),) or np.isnan(found).any():
                raise ValueError("the loss must give one number for each row")
            weights = self._weigh(np.nan_to_num(found), groups, n_blocks, rng)
            if self.weighting == "huber":  # which bounds the pull of a row's loss, but not of its leverage
                weights *= central + (1 - central) * weights
            if np.abs(weights - self.weights_).max() < _SETTLED:
                break
        return self

    def _weigh(self, losses: Floats, groups: Floats, n_blocks: int, rng: np.random.RandomState) -> Floats:
        weights = np.empty(len(losses))
        for group in np.unique(groups):
            own = groups == group
            if self.weighting == "huber":
                weights[own] = huber_weights(losses[own], self.beta, self._least_beta)
            else:
                weights[own] = mom_weights(losses[own], int(np.ceil(n_blocks * own.mean())), rng)
        return weights

    def predict(self, X: ArrayLike) -> NDArray:
        rows = read_rows(self, X)
        return self.estimator_.predict(rows)


class ReweightedRegressor(RegressorMixin, _Reweighted):
    """Make a regressor robust: fit it, weigh each row by its loss, and fit again.

    The first fit already discounts the rows that lie far out. A model that fits every training row exactly,
    such as a deep tree, leaves no loss to judge by.

    Parameters
    ----------
    estimator
        Its `fit` must take `sample_weight`. Put a scaler before this wrapper, not inside it.
    weighting
        `"huber"` gives full weight up to β above the typical loss, and less beyond: the square of Huber's
        weight for a row that also lies far out. `"mom"` weighs a row by how often its block's mean loss is
        near the median.
    loss
        A function of the fitted estimator, X and y that returns each row's loss. By default, squared error.
    beta
        In the units of the loss. By default it follows the MAD of the losses.
    contamination, n_blocks
        The blocks of `"mom"`, as in `MOMRegressor`.
    max_iter
        The most fits.
    random_state
        Seed of the blocks, and of the estimator if it has none.

    Attributes
    ----------
    estimator_, weights_
        The last fit, and the weights that it was given.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1))
    >>> y = 3 * X[:, 0] + rng.normal(0, 0.1, 300)
    >>> X[:10], y[:10] = 40, -500
    >>> ReweightedRegressor(LinearRegression()).fit(X, y).estimator_.coef_.round(1)
    array([3.])

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §2.6.3.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, targets = read_task(self, X, y)
        groups = np.zeros(len(rows))
        start = central_weights(np.column_stack([rows, targets]), groups)
        return self._reweight(rows, targets, groups, start, _squared_errors)


class ReweightedClassifier(ClassifierMixin, _Reweighted):
    """Make a classifier robust, as `ReweightedRegressor` does and with its parameters.

    Losses are judged within each class. The default `loss` is the log loss if the estimator gives
    probabilities, and else the hinge loss.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> y = X[:, 0] > 0
    >>> X[:8], y[:8] = (90, 0), False
    >>> ReweightedClassifier(LogisticRegression()).fit(X, y).predict([[-1, 0], [1, 0]])
    array([False,  True])
    """

    _least_beta = 1.0  # most losses of separate classes are near 0, and the rows at the boundary must count

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, targets = read_task(self, X, y)
        labels = self.classes_[targets.astype(int)]
        return self._reweight(rows, labels, targets, central_weights(rows, targets), _label_losses)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        rows = read_rows(self, X)
        return self.estimator_.predict_proba(rows)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        rows = read_rows(self, X)
        return self.estimator_.decision_function(rows)


class ReweightedKMeans(ClusterMixin, _Reweighted):
    """Make `KMeans` or one of its kind robust, as `ReweightedRegressor` does and with its parameters.

    The default `loss` is the squared distance to the nearest centre. A fit gives `cluster_centers_` and
    `labels_`.

    Examples
    --------
    >>> from sklearn.cluster import KMeans
    >>> X = np.random.default_rng(0).normal(0, 0.1, (200, 1)) + np.arange(200)[:, None] % 2 + 1
    >>> X[:5] = 1000
    >>> np.sort(ReweightedKMeans(KMeans(2), random_state=0).fit(X).cluster_centers_[:, 0]).round(1)
    array([1., 2.])
    """

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        check_parameters(self)
        rows = validate_data(self, X, dtype=float)
        groups = np.zeros(len(rows))
        self._reweight(rows, None, groups, central_weights(rows, groups), _squared_distances)
        self.cluster_centers_, self.labels_ = self.estimator_.cluster_centers_, self.estimator_.labels_
        return self


def _squared_errors(regressor: Any, X: Matrix, y: Floats) -> Floats:
    return np.square(regressor.predict(X) - y)


def _squared_distances(kmeans: Any, X: Matrix, y: None) -> Floats:
    return np.square(X - kmeans.cluster_centers_[kmeans.predict(X)]).sum(axis=1)


def _label_losses(classifier: Any, X: Matrix, y: NDArray) -> Floats:
    own = y[:, None] == classifier.classes_
    if hasattr(classifier, "predict_proba"):
        return -np.log(np.maximum(classifier.predict_proba(X)[own], np.finfo(float).tiny))
    scores = classifier.decision_function(X)
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros_like(scores), scores])
    return np.maximum(0.0, 1 + np.where(own, -np.inf, scores).max(axis=1) - scores[own])

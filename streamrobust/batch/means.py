"""Robust means of a sample of numbers or vectors, with their deviation bounds."""

import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from streamrobust.compiler.jit import Floats, Matrix

from ..core.parameters import NotNegative, Positive, check_parameters, parameters
from ..core.scores import SCORES, Order, Psi
from ..core.values import check_choice, check_range
from .arrays import Blocked, RandomState
from .location import bootstrap_betas, lepski_beta, m_location, typical_beta

_MEDIAN_BETA = 1e-5  # of the typical β: Huber's estimate is then the geometric median, to about that share


class DeviationBound(NamedTuple):
    """With probability at least `confidence`, the estimate is within `radius` of the true mean."""

    radius: float
    confidence: float


class _Mean(BaseEstimator):
    def _locate(self, points: Matrix) -> Floats:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Estimate `location_`: a number for a sample of numbers, and a vector for a table of rows."""
        check_parameters(self)
        numbers = np.asarray(X).ndim == 1
        points = validate_data(self, np.asarray(X)[:, None] if numbers else X, dtype=float)
        location, self.n_samples_ = self._locate(points), len(points)
        self.location_ = float(location[0]) if numbers else location
        return self

    def _check_bound(self, sigma: float) -> None:
        check_is_fitted(self)
        check_range("sigma", sigma, 0, math.inf, ends="()")
        if self.n_features_in_ != 1:
            raise ValueError("the deviation bound holds in one dimension only")


class _OfMeans(_Mean, Blocked):
    def _block_means(self, points: Matrix) -> Matrix:
        self.n_blocks_ = self._count_blocks(len(points))
        shuffled = points[check_random_state(self.random_state).permutation(len(points))]
        edges = np.arange(self.n_blocks_ + 1) * len(points) // self.n_blocks_
        sizes = np.diff(edges)
        return np.add.reduceat(shuffled / np.repeat(sizes, sizes)[:, None], edges[:-1])


def _given_beta(beta: Any, points: Matrix) -> float | Floats:
    if beta is None:
        return typical_beta(points)
    if np.shape(beta) not in ((), points.shape[1:]):
        raise ValueError(f"beta must be one number, or one for each of the {points.shape[1]} coordinates")
    for value in np.ravel(beta).tolist():
        check_range("beta", value, 0, math.inf, ends="()")
    return np.asarray(beta, dtype=float) if np.ndim(beta) else float(beta)


class MedianOfMeans(_OfMeans):
    """The median of the means of random blocks (MOM); for vectors, their geometric median.

    Parameters
    ----------
    contamination
        The largest share of outliers to resist. It sets the size of the blocks, and small blocks read
        skewed data low.
    n_blocks
        The thesis's K, in place of `contamination`: more than twice the number of outliers.
    random_state
        Seed of the partition.

    Examples
    --------
    >>> sample = np.append(np.random.default_rng(0).normal(5, 1, 2399), 1e9)
    >>> mean = MedianOfMeans(n_blocks=24, random_state=0).fit(sample)
    >>> round(mean.location_, 1), mean.deviation_bound(sigma=1)
    (5.0, DeviationBound(radius=0.2, confidence=0.950212931632136))

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §2.2.2.
    """

    def _locate(self, points: Matrix) -> Floats:
        means = self._block_means(points)
        if points.shape[1] == 1:
            return np.median(means, axis=0)
        return m_location(means, _MEDIAN_BETA * typical_beta(means))

    def deviation_bound(self, sigma: float) -> DeviationBound:
        """Return Theorem 9's bound, for independent draws from a law whose deviation is at most `sigma`."""
        self._check_bound(sigma)
        smallest_block = self.n_samples_ // self.n_blocks_
        return DeviationBound(2 * sigma / math.sqrt(smallest_block), 1 - math.exp(-self.n_blocks_ / 8))


@parameters
class HuberOfMeans(_OfMeans):
    """Huber's estimate of the centre of the means of random blocks (HOME).

    Parameters
    ----------
    beta
        The distance past which a block's mean pulls no harder: one number, or one for each coordinate.
        By default it follows the spread of the means. The value used is `beta_`.
    contamination, n_blocks, random_state
        As in `MedianOfMeans`.

    Examples
    --------
    >>> sample = np.random.default_rng(0).normal((1, 2), 0.1, (500, 2))
    >>> sample[:10] = 1e6
    >>> HuberOfMeans(random_state=0).fit(sample).location_.round(1)
    array([1., 2.])

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §4.4.4.
    """

    beta: float | ArrayLike | None = None

    def _locate(self, points: Matrix) -> Floats:
        means = self._block_means(points)
        self.beta_ = _given_beta(self.beta, means)
        return m_location(means, self.beta_)


@parameters
class MEstimator(_Mean):
    """The θ at which the pulls ψ(‖x − θ‖) of the points cancel, by iterative reweighting.

    Parameters
    ----------
    psi
        Huber's score is bounded. Catoni's grows as a logarithm, and the polynomial one as a p-th root.
    beta
        The distance at which ψ bends, in the data's units: one number, or one for each coordinate. By
        default it follows the median distance. The value used is `beta_`.

        `"lepski"` picks it by Lepski's method, for Huber's score in one dimension (§4.5.2). `"bootstrap"`
        picks one for each coordinate (§4.9), in a time that grows as the square of the dimension.
    p
        The order of the polynomial score.
    t
        Lepski's level, from 0.1 to 10: small for corrupted data, large for clean and skewed data.
    sigma
        The deviation of the good data, from which Lepski's intervals allow for bias (§4.5.2). With 0 they
        do not (§4.6.1), which stops at outliers sooner, and reads a large skewed sample low.
    random_state
        Seed of the bootstrap.

    Examples
    --------
    >>> sample = np.append(np.random.default_rng(0).normal(5, 1, 2000), 1e100)
    >>> [round(MEstimator(psi=psi).fit(sample).location_, 1) for psi in ("huber", "catoni")]
    [5.0, 5.3]

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §4.5.
    """

    psi: Psi = "huber"
    beta: float | ArrayLike | Literal["lepski", "bootstrap"] | None = None
    p: Order = 5
    t: Positive = 1.0
    sigma: NotNegative = 0.0
    random_state: RandomState = None

    def _locate(self, points: Matrix) -> Floats:
        self.beta_ = (
            self._choose_beta(points) if isinstance(self.beta, str) else _given_beta(self.beta, points)
        )
        return m_location(points, self.beta_, SCORES[self.psi], self.p)

    def _choose_beta(self, points: Matrix) -> float | Floats:
        check_choice("beta, if not a number,", self.beta, ("lepski", "bootstrap"))
        if self.beta == "bootstrap":
            return bootstrap_betas(points, SCORES[self.psi], self.p, check_random_state(self.random_state))
        if self.psi != "huber" or points.shape[1] != 1:
            raise ValueError("Lepski's method is for Huber's score in one dimension")
        return lepski_beta(points, self.t, self.sigma)

    def deviation_bound(self, sigma: float) -> DeviationBound:
        """Return Theorem 11's bound, for independent draws from a law whose deviation is at most `sigma`.

        It is for Huber's score, and a `beta` fixed beforehand. `beta = sigma · √(n / 2t)` gives the radius
        8 · sigma · √(2t / n) with confidence 1 − 2·exp(−t) − exp(−n/8).
        """
        self._check_bound(sigma)
        if self.psi != "huber" or self.beta is None or isinstance(self.beta, str):
            raise ValueError("the deviation bound is for Huber's score with a beta that is given as a number")
        beta, n = np.asarray(self.beta_).item(), self.n_samples_
        if beta < math.sqrt(12) * sigma:  # Lemma 18's condition, which is t ≤ n/24
            raise ValueError(
                f"the deviation bound needs a beta of at least √12 · sigma = {12**0.5 * sigma:g}"
            )
        t = n * (sigma / beta) ** 2 / 2
        return DeviationBound(8 * sigma**2 / beta, max(0.0, 1 - 2 * math.exp(-t) - math.exp(-n / 8)))

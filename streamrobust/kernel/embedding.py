"""MONK's estimate of a kernel mean embedding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.values import check_count
from .functions import Kernel, gram
from .samples import Seed, as_sample, kernel_for

# Steps on one partition. The objective is flat to within its own sampling error long before.
_STEPS = 50


@dataclass(frozen=True, eq=False)
class Embedding:
    """The function Σᵢ weights[i] · kernel(points[i], ·). Call it on a sample to evaluate it there."""

    kernel: Kernel
    points: NDArray
    weights: NDArray[np.float64]

    def __call__(self, X: Any) -> NDArray[np.float64]:
        return gram(self.kernel, as_sample(X), self.points) @ self.weights


def mean_embedding(
    X: Any, *, kernel: Kernel | None = None, n_blocks: int = 11, max_iter: int = 10, random_state: Seed = None
) -> Embedding:
    """Estimate the function E[kernel(X, ·)] so that fewer than `n_blocks / 2` outliers cannot ruin it.

    MONK minimises over f the supremum over g of the median of ‖f − μ‖² − ‖g − μ‖², where μ runs over the
    blocks' mean embeddings. With g = f + r·u and the best r, that is the square of the largest median of
    ⟨u, μ − f⟩ over unit functions u. The search for u tries the direction of each block and their sum.

    Parameters
    ----------
    X, kernel, n_blocks, random_state
        As in `mmd`. One block gives the plain mean.
    max_iter
        Partitions whose solutions are averaged.

    Examples
    --------
    >>> from streamrobust.kernel import Polynomial
    >>> x = np.random.default_rng(0).normal(size=2000)
    >>> x[:4] = 1e4
    >>> mean_embedding(x, kernel=Polynomial(2), random_state=0)([0.0, 1.0]).round()  # 1 + t² at t
    array([1., 2.])

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §7.2.
    """
    points = as_sample(X)
    check_count("n_blocks", n_blocks, 1, len(points))
    check_count("max_iter", max_iter, 1, 10**6)
    kernel, rng = kernel_for(points, kernel), np.random.default_rng(random_state)
    matrix, weights = gram(kernel, points, points), np.zeros(len(points))
    for _ in range(max_iter):
        members = rng.permutation(len(points)) % n_blocks == np.arange(n_blocks)[:, None]
        means = members / members.sum(axis=1, keepdims=True)
        weights += _minmax(means @ matrix @ means.T) @ means / max_iter
    return Embedding(kernel, points, weights)


def _minmax(products: NDArray) -> NDArray[np.float64]:
    """Return f as a mixture of the block means, given their inner products."""
    blocks = np.eye(len(products))
    lengths = np.diag(products)
    f = blocks[np.median(lengths[:, None] + lengths - 2 * products, axis=1).argmin()]
    best, least = f, np.inf
    for step in range(_STEPS):
        directions = _unit(blocks - f, products)
        directions = np.vstack([directions, _unit(directions.sum(axis=0, keepdims=True), products)])
        medians = np.median(directions @ products @ (blocks - f).T, axis=1)
        worst = np.abs(medians).argmax()
        if abs(medians[worst]) < least:
            best, least = f, abs(medians[worst])
        f = f + medians[worst] * directions[worst] / np.sqrt(step + 2)
    return best


def _unit(mixtures: NDArray, products: NDArray) -> NDArray[np.float64]:
    norms = np.sqrt(np.maximum(np.sum(mixtures @ products * mixtures, axis=1, keepdims=True), 0.0))
    return np.divide(mixtures, norms, out=np.zeros_like(mixtures), where=norms > 0)

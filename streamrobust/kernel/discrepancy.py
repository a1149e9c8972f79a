"""MONK: the maximum mean discrepancy by median of means, and the two-sample test built on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..core.values import check_choice, check_count, check_range
from .functions import Kernel, gram
from .samples import Seed, kernel_for, pool

Method = Literal["bcd", "bcd-fast", "u-statistic"]
Rows = NDArray[np.intp]
# Returns the Gram matrix of some rows of the pooled sample.
Products = Callable[[Rows], NDArray[np.float64]]

# BCD forgets its start in two or three steps; the rest steady the median that it reports.
# Each round of BCD-Fast costs 1 / n_blocks of the whole Gram matrix.
_ITERATIONS = {"bcd": 20, "bcd-fast": 5, "u-statistic": 1}


def mmd(
    X: Any,
    Y: Any,
    *,
    kernel: Kernel | None = None,
    method: Method = "bcd",
    n_blocks: int = 11,
    max_iter: int | None = None,
    random_state: Seed = None,
) -> float:
    """Estimate the maximum mean discrepancy between the laws of two samples.

    Parameters
    ----------
    X, Y
        Numbers, vectors, or whatever `kernel` takes. Their lengths may differ.
    kernel
        `RBF`, `Polynomial`, `Subsequence`, or a function of two samples that returns their Gram matrix.
        The default is `RBF.from_sample` of both samples.
    method
        `"bcd"` is MONK by block coordinate descent. `"bcd-fast"` evaluates the kernel only inside blocks,
        and reads high by the sampling error of one block. `"u-statistic"` is the classical estimate, which
        is not robust: the square root of the unbiased estimate of MMD², negative where that is.
    n_blocks
        More than twice the number of outliers.
    max_iter
        Partitions drawn: 20 for `"bcd"` and 5 for `"bcd-fast"` by default.
    random_state
        Seed of the partitions.

    Examples
    --------
    >>> from streamrobust.kernel import Polynomial
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000))
    >>> x[:3] = 2000
    >>> mmd(x, y, kernel=Polynomial(2), random_state=0) < 0.2
    True
    >>> mmd(x, y, kernel=Polynomial(2), method="u-statistic") > 1000
    True

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §7.4.
    """
    points, x, y = pool(X, Y)
    estimate = _Estimator(method, n_blocks, max_iter, np.random.default_rng(random_state))
    return estimate(_products(kernel_for(points, kernel), points), x, y)


@dataclass(frozen=True)
class TwoSampleResult:
    """The outcome of `two_sample_test`. It rejects equal laws when `statistic` exceeds `threshold`."""

    statistic: float
    threshold: float
    p_value: float
    reject: bool
    kernel: Kernel


def two_sample_test(
    X: Any,
    Y: Any,
    *,
    kernel: Kernel | Sequence[Kernel] | None = None,
    method: Method = "bcd",
    n_blocks: int = 11,
    max_iter: int | None = None,
    level: float = 0.05,
    n_permutations: int = 150,
    random_state: Seed = None,
) -> TwoSampleResult:
    """Test whether two samples have the same law, by comparing `mmd` with its value on shuffled samples.

    Given a list of kernels, the test cuts each sample in three. The first part picks the kernel with the
    largest discrepancy, the second gives the threshold and the third the statistic. Given one kernel there
    is nothing to pick, and every point serves both.

    Parameters
    ----------
    X, Y, kernel, method, n_blocks, max_iter, random_state
        As in `mmd`.
    level
        The chance of rejecting when the laws are equal.
    n_permutations
        Shuffles from which the threshold is taken.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200))
    >>> two_sample_test(x, y, random_state=0).reject, two_sample_test(x, 3 * y, random_state=0).reject
    (False, True)

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §7.9.
    """
    check_range("level", level, 0, 1, ends="()")
    # The observed statistic is one more draw under the null, so this many draws may reach it.
    allowed = int(level * (n_permutations + 1))
    if allowed < 1:
        raise ValueError(f"n_permutations={n_permutations} is too few for a test at level {level}")
    points, x, y = pool(X, Y)
    rng = np.random.default_rng(random_state)
    estimate = _Estimator(method, n_blocks, max_iter, rng)

    null_rows = np.concatenate([x, y])
    if isinstance(kernel, Sequence):
        if not kernel:
            raise ValueError("kernel is an empty list")
        tune_x, null_x, x = _thirds(x, rng)
        tune_y, null_y, y = _thirds(y, rng)
        kernel = max(kernel, key=lambda candidate: estimate(_products(candidate, points), tune_x, tune_y))
        null_rows = np.concatenate([null_x, null_y])
    kernel = kernel_for(points, kernel)
    products = _products(kernel, points)

    statistic, matrix = estimate(products, x, y), products(null_rows)
    shuffles = (np.split(rng.permutation(len(matrix)), [len(x)]) for _ in range(n_permutations))
    null = np.sort([estimate(lambda rows: matrix[rows][:, rows], *halves) for halves in shuffles])
    threshold = float(null[-allowed])
    p_value = float(1 + np.sum(null >= statistic)) / (n_permutations + 1)
    return TwoSampleResult(statistic, threshold, p_value, statistic > threshold, kernel)


def _thirds(rows: Rows, rng: np.random.Generator) -> NDArray[np.intp]:
    return rng.permutation(rows)[: len(rows) - len(rows) % 3].reshape(3, -1)


def _products(kernel: Kernel, points: NDArray) -> Products:
    def products(rows: Rows) -> NDArray[np.float64]:
        chosen = points[rows]
        return gram(kernel, chosen, chosen)

    return products


class _Estimator:
    """One of the three estimates, as a function of the rows x and y of a pooled sample."""

    def __init__(self, method: Method, n_blocks: int, max_iter: int | None, rng: np.random.Generator):
        check_choice("method", method, _ITERATIONS)
        self.iterations = _ITERATIONS[method] if max_iter is None else max_iter
        check_count("max_iter", self.iterations, 1, 10**6)
        self.method, self.n_blocks, self.rng = method, n_blocks, rng

    def __call__(self, products: Products, x: Rows, y: Rows) -> float:
        rows = np.concatenate([x, y])
        if self.method == "u-statistic":
            return _u_statistic(products(rows), len(x))
        check_count("n_blocks", self.n_blocks, 1, min(len(x), len(y)))
        partitions = [self._partition(len(x), len(y)) for _ in range(self.iterations + 1)]
        if self.method == "bcd":
            return _descend(products(rows), partitions)
        medians = [
            np.median([_norm(products(rows[block == q]), sign[block == q]) for q in range(self.n_blocks)])
            for block, sign in partitions[1:]
        ]
        return float(np.median(medians))

    def _partition(self, n_x: int, n_y: int) -> tuple[Rows, NDArray[np.float64]]:
        """Return each point's block, and its coefficient in that block's difference of means."""
        of_x = self.rng.permutation(n_x) % self.n_blocks
        of_y = of_x if n_y == n_x else self.rng.permutation(n_y) % self.n_blocks
        signs = 1 / np.bincount(of_x)[of_x], -1 / np.bincount(of_y)[of_y]
        return np.concatenate([of_x, of_y]), np.concatenate(signs)


def _norm(matrix: NDArray, coefficients: NDArray) -> float:
    return float(np.sqrt(max(coefficients @ matrix @ coefficients, 0.0)))


def _descend(matrix: NDArray, partitions: list[tuple[Rows, NDArray[np.float64]]]) -> float:
    """Turn the witness function towards the median block of each partition in turn."""
    witness, objective = np.zeros(len(matrix)), []
    for block, sign in partitions:
        gaps = np.bincount(block, sign * witness)
        objective.append(np.median(gaps))
        members = np.flatnonzero(block == np.argsort(gaps)[len(gaps) // 2])
        witness = sign[members] @ matrix[members]
        squared_norm = sign[members] @ witness[members]
        witness *= squared_norm**-0.5 if squared_norm > 0 else 0.0
    # The zero function is a witness too, so the supremum is never negative.
    return max(float(np.median(objective[1:])), 0.0)


def _u_statistic(matrix: NDArray, n_x: int) -> float:
    if min(n_x, len(matrix) - n_x) < 2:
        raise ValueError("the U-statistic needs at least two points in each sample")
    square = -2 * matrix[:n_x, n_x:].mean()
    for within in (matrix[:n_x, :n_x], matrix[n_x:, n_x:]):
        square += within.mean(where=~np.eye(len(within), dtype=bool))
    return float(np.sign(square) * np.sqrt(abs(square)))

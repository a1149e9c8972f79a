"""Kernels. A kernel is any callable that takes two samples and returns the matrix of their products."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist, pdist

from ..core.values import check_count, check_range

Kernel = Callable[[Any, Any], ArrayLike]

# Pairs among this many points settle a median distance to within a few percent.
_BANDWIDTH_POINTS = 500


def as_points(sample: ArrayLike) -> NDArray[np.float64]:
    """Return a sample of numbers or vectors with one point in each row."""
    points = np.asarray(sample, dtype=float)
    if not np.isfinite(points).all():
        raise ValueError("the sample holds NaN or infinity; drop or fill those points first")
    return points.reshape(len(points), -1)


def gram(kernel: Kernel, left: Any, right: Any) -> NDArray[np.float64]:
    """Evaluate a kernel, which may be the user's, and check what it returns."""
    matrix = np.asarray(kernel(left, right), dtype=float)
    if matrix.shape != (len(left), len(right)):
        raise ValueError(
            f"a kernel takes two samples and returns one value for each pair: expected shape "
            f"{(len(left), len(right))}, got {matrix.shape}"
        )
    if not np.isfinite(matrix).all():
        raise ValueError("the kernel returned NaN or infinity; are some points too large for it?")
    return matrix


@dataclass(frozen=True)
class RBF:
    """The Gaussian kernel, exp(−‖x − y‖² / (2 · bandwidth²)).

    Examples
    --------
    >>> RBF(bandwidth=2)([0], [0, 2]).round(3)
    array([[1.   , 0.607]])
    """

    bandwidth: float = 1.0

    def __post_init__(self) -> None:
        check_range("bandwidth", self.bandwidth, 0, np.inf, ends="()")

    @classmethod
    def from_sample(cls, sample: ArrayLike) -> "RBF":
        """Take the bandwidth from the median distance between distinct points."""
        points = as_points(sample)
        distances = pdist(points[:: 1 + len(points) // _BANDWIDTH_POINTS])
        return cls(float(np.median(distances[distances > 0]))) if distances.any() else cls()

    def __call__(self, left: ArrayLike, right: ArrayLike) -> NDArray[np.float64]:
        matrix = cdist(as_points(left), as_points(right), "sqeuclidean")
        matrix *= -0.5 / self.bandwidth**2
        return np.exp(matrix, out=matrix)


@dataclass(frozen=True)
class Polynomial:
    """The kernel (⟨x, y⟩ + offset)^degree. Its features are unbounded, so one outlier can ruin a mean.

    Examples
    --------
    >>> Polynomial(degree=2)([2], [1, 3])
    array([[ 9., 49.]])
    """

    degree: int = 2
    _: KW_ONLY
    offset: float = 1.0

    def __post_init__(self) -> None:
        check_count("degree", self.degree, 1, 100)
        check_range("offset", self.offset, 0, np.inf, ends="[)")

    def __call__(self, left: ArrayLike, right: ArrayLike) -> NDArray[np.float64]:
        matrix = as_points(left) @ as_points(right).T
        matrix += self.offset
        matrix **= self.degree
        return matrix

"""Samples as the kernel methods take them: arrays of numbers, or lists of anything a kernel accepts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .functions import RBF, Kernel

Seed = int | np.random.Generator | None


def as_sample(sample: Any) -> NDArray:
    """Return an array whose first axis runs over the points."""
    try:
        points = np.asarray(sample)
    except ValueError:  # points of different lengths, for a kernel of the user's
        points = np.fromiter(sample, dtype=object)
    if points.ndim == 0 or len(points) == 0:
        raise ValueError("a sample must be a list or array of at least one point")
    return points


def pool(X: Any, Y: Any) -> tuple[NDArray, NDArray[np.intp], NDArray[np.intp]]:
    """Return both samples in one array, and the rows of each."""
    X, Y = as_sample(X), as_sample(Y)
    if X.shape[1:] != Y.shape[1:]:
        raise ValueError(f"the samples' points differ in shape: {X.shape[1:]} and {Y.shape[1:]}")
    return np.concatenate([X, Y]), np.arange(len(X)), len(X) + np.arange(len(Y))


def kernel_for(points: NDArray, kernel: Kernel | None) -> Kernel:
    """Return the kernel given, or a Gaussian one at the scale of the points."""
    if kernel is not None:
        return kernel
    if points.dtype.kind == "U" or isinstance(points[0], str):
        raise ValueError("a sample of strings needs a kernel, such as kernel=Subsequence()")
    return RBF.from_sample(points)

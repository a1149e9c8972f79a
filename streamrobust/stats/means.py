"""Three robust running means."""

import math
from dataclasses import field
from typing import Literal

import numpy as np

from streamrobust.compiler.jit import Floats, kernel
from streamrobust.saving.migrations import learners

from ..core.blocks import CLEAN_BLOCKS, BlockMeans, huber_of_means, median_of_means
from ..core.fences import Fences
from ..core.parameters import Contamination, Positive, parameters
from ..core.scores import EFFICIENT_BETA, SCORES, Order, Psi, m_estimate
from ..core.totals import fenced_mean
from .windowed import BlockSize, Windowed

STRETCHES = 4  # default windows: a mean of rare, large amounts is still off by several percent after one
AGREEING = 3.0  # standard errors

_fenced_mean = kernel(fenced_mean)
_median_of_means = kernel(median_of_means)
_huber_of_means = kernel(huber_of_means)
_m_estimate = kernel(m_estimate)


@parameters
class _OfMeans(Windowed):
    contamination: Contamination = 0.05
    block_size: BlockSize | None = None


class MedianOfMeans(_OfMeans):
    """The median of the means of consecutive blocks (MOM).

    Small blocks resist more outliers, but read skewed data low: at the default contamination, a
    log-normal mean by 12%. For skewed data, use `HuberOfMeans`.

    Parameters
    ----------
    contamination
        The largest share of outliers to resist. It sets the size of the blocks.
    window
        How many of the latest values count. By default 10,000, or 32 blocks if that is more.
    block_size
        Overrides the size that `contamination` gives.

    Examples
    --------
    >>> mean = MedianOfMeans()
    >>> mean.update_many([20.0, 21.0, -9999.0, 19.0, 20.0])
    >>> mean.get()
    20.0

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §2.2.
    """

    def _combine(self, means: Floats, work: Floats) -> float:
        return _median_of_means(means, work)


@parameters
class HuberOfMeans(_OfMeans):
    """Huber's estimate of the centre of the means of consecutive blocks (HOME).

    It gives the mean of skewed amounts too, and on clean data it is close to the plain mean.

    Parameters
    ----------
    estimate
        `"mean"` leaves out the blocks that a gap sets apart, and joins the rest into large ones, which lose
        no tail. `"typical"` takes the small blocks as they are: it reads skewed data low, and resists
        outliers that lie close to the rest.
    contamination
        The largest share of outliers to resist. It sets the size of the blocks.
    window
        How many of the latest values count. By default 10,000, or 32 blocks if that is more. The mean
        then goes back up to four times as far, while the older values agree.
    block_size
        Overrides the size that `contamination` gives.

    Examples
    --------
    >>> mean = HuberOfMeans()
    >>> mean.update_many([20.0, 21.0, -9999.0, 19.0, 20.0])
    >>> round(mean.get(), 1)
    20.0

    References
    ----------
    [^1]: Minsker and Mathieu (2021), Excess risk bounds in robust empirical risk minimization.
    """

    _migrations = learners.HUBER_OF_MEANS

    estimate: Literal["mean", "typical"] = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._stretch = len(self._state.means)
        if self.estimate == "mean" and self.window is None:
            self._state = BlockMeans(blocks=STRETCHES * self._stretch, size=self._state.size)

    def _combine(self, means: Floats, work: Floats) -> float:
        """Pool the stretches from the newest back, until one differs from the rest (Lepski's method)."""
        if self.estimate == "typical":
            return _huber_of_means(means, work)
        newest_first = np.roll(means, -self._state.closed)[::-1].copy()
        fences = Fences(contamination=max(self.contamination, 1.0 - CLEAN_BLOCKS), valleys=True)
        work, mean, error = np.empty(2 * min(len(means), self._stretch)), 0.0, 0.0
        for start in range(0, len(means), self._stretch):
            stretch = newest_first[start : start + self._stretch]
            found, doubt = _fenced_mean(stretch, self._state.size, fences, work)
            if start and not abs(found - mean) <= AGREEING * math.hypot(error, doubt):
                break
            share = len(stretch) / (start + len(stretch))
            mean, error = mean + share * (found - mean), math.hypot((1.0 - share) * error, share * doubt)
        return mean


@parameters
class MEstimator(Windowed):
    """The θ at which the scores ψ(value − θ) of the latest values sum to 0.

    Parameters
    ----------
    psi
        Huber's score is bounded, so an outlier's size does not matter. Catoni's grows like a logarithm and
        the polynomial like a `p`-th root: they are less biased on heavy tails, but follow huge outliers.
    beta
        Where ψ departs from the identity, in robust deviations of the values.
    p
        The order of the polynomial score.
    window
        How many of the latest values count; by default 10,000. `get` takes time in proportion.

    Examples
    --------
    >>> mean = MEstimator(psi="catoni")
    >>> mean.update_many([20.0, 21.0, 25.0, 19.0, 20.0])
    >>> round(mean.get(), 1)
    20.9

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §2.2.1.
    """

    _settable = ("psi", "beta", "p")

    psi: Psi = field(default="huber", kw_only=False)
    beta: Positive = EFFICIENT_BETA
    p: Order = 5.0

    def _combine(self, means: Floats, work: Floats) -> float:
        return _m_estimate(means, work, float(self.beta), SCORES[self.psi], float(self.p))

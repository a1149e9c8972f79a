"""Kernel classification of a stream, in bounded memory."""

from typing import Annotated

from ..core.losses import ClassLoss
from ..core.parameters import Range, parameters
from ..linear_model.base import CompiledClassifier
from ..linear_model.mom import DescentLearner, Events, Ridge


@parameters
class KernelClassifier(DescentLearner, CompiledClassifier):
    """A classifier with curved boundaries: `linear_model.MOMClassifier`, with a Gaussian kernel added.

    Random Fourier features of the fields, in robust deviations, stand in for the kernel. They resolve
    the shape of a few fields; with dozens, the linear part does most of the work.

    Parameters
    ----------
    bandwidth
        The width of the kernel, in robust deviations. By default √(fields / 2). Less gives finer detail.
    n_waves
        Random frequencies, each of which gives two features. Time and memory grow with it.
    aggregator, loss, contamination, n_blocks, step, interval, ridge, absent, seed
        As in `linear_model.MOMClassifier`.

    Examples
    --------
    >>> model = KernelClassifier(seed=0)
    >>> for i in range(500):
    ...     celsius = i % 41
    ...     model.learn_one({"celsius": celsius}, "fine" if 15 < celsius < 27 else "harsh")
    >>> [model.predict_one({"celsius": celsius}) for celsius in (5, 21, 35)]
    ['harsh', 'fine', 'harsh']

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4.3, §6.7.
    """

    bandwidth: Annotated[float, Range(1e-6, 1e6)] | None = None
    n_waves: Annotated[int, Range(1, 512)] = 48
    loss: ClassLoss = "logistic"
    interval: Events = 8
    ridge: Ridge = 1e-4

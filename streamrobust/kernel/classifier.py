"""Kernel classification of a stream, in bounded memory."""

from ..core.fields import Absent
from ..core.losses import CLASS_LOSSES
from ..core.values import check_count, check_range
from ..linear_model.base import CompiledClassifier
from ..linear_model.mom import Aggregator, ClassLoss, DescentLearner

MAX_WAVES = 512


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

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        n_waves: int = 48,
        aggregator: Aggregator = "huber",
        loss: ClassLoss = "logistic",
        contamination: float = 0.05,
        n_blocks: int | None = None,
        step: float = 1.0,
        interval: int = 8,
        ridge: float = 1e-4,
        absent: Absent = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if bandwidth is not None:
            check_range("bandwidth", bandwidth, 1e-6, 1e6)
        check_count("n_waves", n_waves, 1, MAX_WAVES)
        self.bandwidth, self.n_waves = bandwidth, n_waves
        self.aggregator, self.loss = aggregator, loss
        self.contamination, self.n_blocks = contamination, n_blocks
        self.step, self.interval, self.ridge, self.absent, self.seed = step, interval, ridge, absent, seed
        self._start(CLASS_LOSSES, n_waves, bandwidth or 0.0)

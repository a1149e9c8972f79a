"""Median-of-means and Huber versions of three of river's metrics."""

import math
from typing import Any, ClassVar, Literal

from river.metrics import base

from streamrobust.compiler.jit import Column, inline, kernel
from streamrobust.saving.envelope import Saved

from ..core.blocks import block_size_for
from ..core.frames import as_frame
from ..core.parameters import Contamination, check_parameters, parameters
from ..core.risk import (
    LARGEST_LOSS,
    Losses,
    absolute_error,
    log_loss,
    next_place,
    probability_of,
    robust_mean,
)
from ..core.rows import as_events
from ..core.values import as_column, as_labels, as_number, is_missing

_robust_mean = kernel(robust_mean)


@inline
def _add_error(losses: Losses, true: float, predicted: float, squared: bool) -> None:
    if math.isfinite(true):
        error = absolute_error(true, predicted)
        losses.values[0, next_place(losses, 0)] = min(error * error if squared else error, LARGEST_LOSS)


_update_error = kernel(_add_error)


@kernel
def _update_errors(losses: Losses, true: Column, predicted: Column, squared: bool) -> None:
    for i in range(len(true)):
        _add_error(losses, true[i], predicted[i], squared)


@kernel
def _update_log_loss(losses: Losses, group: int, probability: float) -> None:
    losses.values[0, next_place(losses, group)] = log_loss(probability)


@parameters
class _RobustLoss(Saved, base.Metric):
    _settable = ("aggregator", "contamination")

    _by_class: ClassVar[bool] = False
    _fmt = ",.6f"

    aggregator: Literal["median", "huber"] = "median"
    contamination: Contamination = 0.1
    window: int = 10_000

    def __post_init__(self) -> None:
        check_parameters(self)
        self._state = Losses(window=self.window, by_class=self._by_class)

    @property
    def bigger_is_better(self) -> bool:
        return False

    @property
    def works_with_weights(self) -> bool:
        """An event with `w=0` is skipped, and any other counts once."""
        return False

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        raise NotImplementedError(f"{type(self).__name__} forgets by itself: give it window=, not Rolling")

    def get(self) -> float:
        """Return the loss, or NaN before the first event. It takes time in proportion to `window`."""
        losses, block_size = self._state, block_size_for(self.contamination)
        if not losses.reservoir.seen:
            return math.nan
        return float(_robust_mean(losses, losses.values[0], block_size, self.aggregator == "huber"))


class _RobustError(_RobustLoss, base.RegressionMetric):
    _squared: ClassVar[bool]

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Add an event. A missing target is skipped, and a missing prediction is as wrong as can be."""
        true, predicted = as_number(y_true, "y_true"), as_number(y_pred, "y_pred")
        if w:
            _update_error(self._state, true, predicted, self._squared)

    def update_many(self, y_true: Any, y_pred: Any) -> None:
        """Add the events of two sequences, or NumPy, Arrow, pandas or polars columns, in order."""
        true = as_column(y_true, "y_true")
        _update_errors(self._state, true, as_column(y_pred, "y_pred", len(true)), self._squared)


class RobustMSE(_RobustError):
    """The mean squared error, from the means of consecutive blocks.

    Losses are skewed, so small blocks read low: by default, the MSE of clean normal errors by 21%.
    Compare it with other values of the same metric, or give the smallest contamination that is true.

    Parameters
    ----------
    aggregator
        Combines the blocks. Huber's estimate is closer to the plain mean, and outliers move it more.
    contamination
        The largest share of outliers to resist. It sets the size of the blocks.
    window
        How many of the latest events count.

    Examples
    --------
    >>> metric = RobustMSE()
    >>> metric.update_many([20, 21, -9999, 19, 20], [22, 19, 20, 21, 19])
    >>> metric.get()
    4.0
    """

    _squared = True


class RobustMAE(_RobustError):
    """The mean absolute error, from the means of consecutive blocks.

    By default it reads the MAE of clean normal errors 5% low. The parameters are those of `RobustMSE`.

    Examples
    --------
    >>> metric = RobustMAE()
    >>> metric.update_many([20, 21, -9999, 19, 20], [22, 19, 20, 21, 19])
    >>> metric.get()
    2.0
    """

    _squared = False


class RobustLogLoss(_RobustLoss, base.MultiClassMetric):
    """The log loss for any number of classes, from the means of blocks within each class.

    Each class counts by its share, so a rare one is not mistaken for outliers. A good classifier's honest
    errors look like wrong labels, so this reads well below the plain loss and is kind to overconfidence.
    The parameters are those of `RobustMSE`, with `contamination` a share of each class.

    Examples
    --------
    >>> metric = RobustLogLoss()
    >>> for p in [0.9, 0.9, 1e-9, 0.8, 0.9]:
    ...     metric.update("spam", {"spam": p, "ham": 1 - p})
    >>> round(metric.get(), 3)
    0.105
    """

    _by_class = True

    @property
    def requires_labels(self) -> bool:
        return False

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Add an event, given each label's probability or that of True. A missing label is skipped."""
        if w and not is_missing(y_true):
            probability = probability_of(y_true, y_pred)
            _update_log_loss(self._state, self._state.group(y_true), probability)

    def update_many(self, y_true: Any, y_pred: Any) -> None:
        """Add a column of labels, with a column of what `update` takes or a frame with one for each label."""
        labels, rows = (
            as_labels(y_true, "y_true"),
            y_pred if as_frame(y_pred) is None else as_events(y_pred),
        )
        predictions = as_labels(rows, "y_pred", len(labels))
        pairs = zip(labels, predictions, strict=True)
        for label, probability in [(y, probability_of(y, p)) for y, p in pairs if not is_missing(y)]:
            _update_log_loss(self._state, self._state.group(label), probability)

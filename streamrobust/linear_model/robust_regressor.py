"""The default regressor."""

from collections.abc import Hashable
from typing import Annotated, Literal

import numpy as np

from streamrobust.saving.migrations import learners

from ..core.fields import Absent, Event
from ..core.parameters import Contamination, Range, parameters
from . import regression
from .explained import ExplainedRegressor
from .linear import Memory
from .regression_state import Regression

Estimate = Literal["auto", "mean", "typical"]
LONGEST_HORIZON = 100_000
Horizon = Annotated[int, Range(0, LONGEST_HORIZON)]


@parameters
class RobustRegressor(ExplainedRegressor):
    """Linear regression that dirty data cannot ruin, on raw units and with no learning rate.

    It resists wrong targets, wild or missing fields, a bad start and bursts, follows a change, and is
    close to least squares on clean data. Until a target has been negative, no prediction or bound is.

    Parameters
    ----------
    estimate
        `"auto"` predicts the mean, so that totals of money or counts are right, and leaves out gross
        errors. It fits the typical target for as long as the noise looks symmetric, since that is then the
        mean. `"mean"` does not wait to see skew. `"typical"` takes a long tail for outliers.
    follow_bursts
        Whether a sudden change is followed within tens of events, and dropped at once if it ends. With
        `False`, it is ignored until it has lasted some 250.
    horizon
        How many events are predicted before a target comes. Predictions and intervals then rely only on
        what is known that far ahead.
    contamination
        The largest share of outliers to resist.
    l2
        The ridge penalty on standardised slopes, in events' worth. By default the stream's evidence sets it.
    memory
        Over how many events the past fades. By default the best of 250, 2,000 and 20,000 so far.
    absent
        What an absent key means: `"zero"` or `"missing"`. By default, zero for an indicator or a usually
        absent field, and missing for a reading.
    seed
        Fixes all randomness.

    Examples
    --------
    >>> model = RobustRegressor(seed=0)
    >>> for hpa in range(990, 1030):
    ...     model.learn_one({"hpa": hpa}, -9999 if hpa % 10 == 0 else 2 * hpa + 5)
    >>> round(model.predict_one({"hpa": 1013}), 3)
    2031.0
    >>> round(model.weights["hpa"], 3)
    2.0

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §2.6.3, §6.7.
    """

    _migrations = learners.REGRESSOR
    _answer = staticmethod(regression.answer_pending)
    _bound = staticmethod(regression.bound_pending)
    _learn = staticmethod(regression.learn_pending)
    _weigh = staticmethod(regression.weigh_pending)
    _run = staticmethod(regression.run)

    estimate: Estimate = "auto"
    follow_bursts: bool = True
    horizon: Horizon = 0
    contamination: Contamination = 0.3
    l2: Annotated[float, Range(0, 1e12)] | None = None
    memory: Memory | None = None
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._state: Regression = Regression(self)

    @property
    def weights(self) -> dict[Hashable, float]:
        """The slope of each field, in the target's units for one of the field's."""
        return dict(zip(self._state.fields.names, self._state.terms()[0][:, 0].tolist(), strict=True))

    @property
    def intercept(self) -> float:
        """The prediction that `weights` give when every field is 0."""
        return float(self._state.terms()[1][0])

    def _explain(self, x: Event) -> tuple[dict[Hashable, float], float]:
        state, predicted = self._state, self.predict_one(x)
        parts = state.parts(x, state.coefficients_in_use()[1:] * state.design[2:], np.ones(1))
        return parts, predicted - sum(parts.values())

"""The default regressor."""

import math
from collections.abc import Hashable
from typing import Any, Literal, get_args

import numpy as np

from streamrobust.saving.migrations import learners

from ..core.fields import Absent, Event
from ..core.values import as_number, check_choice, check_contamination, check_count, check_range
from . import regression
from .base import IntervalRegressor
from .explained import Explained
from .regression_state import Regression

Estimate = Literal["auto", "mean", "typical"]
LONGEST_HORIZON = 100_000


class RobustRegressor(Explained, IntervalRegressor):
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

    _state: Regression
    _migrations = learners.REGRESSOR
    _answer = staticmethod(regression.answer_pending)
    _bound = staticmethod(regression.bound_pending)
    _learn = staticmethod(regression.learn_pending)
    _run = staticmethod(regression.run)

    def __init__(
        self,
        *,
        estimate: Estimate = "auto",
        follow_bursts: bool = True,
        horizon: int = 0,
        contamination: float = 0.3,
        l2: float | None = None,
        memory: float | None = None,
        absent: Absent = "auto",
        seed: int | None = None,
    ) -> None:
        check_choice("estimate", estimate, get_args(Estimate))
        check_count("horizon", horizon, 0, LONGEST_HORIZON)
        check_contamination(contamination)
        if l2 is not None:
            check_range("l2", l2, 0, 1e12)
        self.estimate = estimate
        self.follow_bursts = follow_bursts
        self.horizon = horizon
        self.contamination = contamination
        self.l2 = l2
        self.memory = memory
        self.absent = absent
        self.seed = seed
        self._state = Regression(
            estimate=estimate,
            follow_bursts=follow_bursts,
            horizon=horizon,
            contamination=contamination,
            l2=l2,
            memory=memory,
            absent=absent,
            seed=seed,
        )

    @property
    def weights(self) -> dict[Hashable, float]:
        """The slope of each field, in the target's units for one of the field's."""
        return dict(zip(self._state.fields.names, self._state.terms()[0][:, 0].tolist(), strict=True))

    @property
    def intercept(self) -> float:
        """The prediction that `weights` give when every field is 0."""
        return float(self._state.terms()[1][0])

    def weight_one(self, x: Event, y: Any) -> float:
        """Return the weight, from 0 to 1, that `learn_one` would give an event. It is NaN with no target."""
        self._state.fields.read(x)
        target = as_number(y, "y")
        return regression.weigh_pending(self._state, target) if math.isfinite(target) else math.nan

    def contributions_one(self, x: Event) -> dict[Hashable, float]:
        """Return what each field adds to the prediction, in the target's units: 0 at its usual value."""
        return self._explain(x)[0]

    def _explain(self, x: Event) -> tuple[dict[Hashable, float], float]:
        state, predicted = self._state, self.predict_one(x)
        parts = self._parts(x, state.coefficients_in_use()[1:] * state.design[2:], np.ones(1))
        return parts, predicted - sum(parts.values())

"""The regressor for curves, interactions and text."""

import math
from collections.abc import Hashable
from typing import Any

from streamrobust.saving.migrations import learners

from ..core.fields import Absent, Event
from ..core.values import MAX_WEIGHT, as_number, check_weight
from ..linear_model import RobustRegressor, regression
from ..linear_model.base import IntervalRegressor
from ..linear_model.robust_regressor import Estimate
from . import steps
from .base import BoostedLearner
from .model import Boosted


class BoostedRegressor(BoostedLearner, IntervalRegressor):
    """Gradient-boosted trees that learn one event at a time, from raw tables and dirty targets.

    Text values are categories, and missing values need no filling. The trees are regrown, a few at a time,
    on the latest 8,192 events, and blended with a `RobustRegressor`, so small or linear data loses nothing.

    Parameters
    ----------
    estimate
        `"auto"` and `"mean"` predict the mean, and `"typical"` the usual target, as in `RobustRegressor`.
    follow_bursts
        Whether a sudden change is followed within tens of events, rather than after some 250.
    horizon
        How many events are predicted before a target comes.
    absent
        What an absent key means: `"zero"` or `"missing"`. By default, zero for an indicator or a usually
        absent field, and missing for a reading.
    seed
        Fixes all randomness.

    Examples
    --------
    >>> model = BoostedRegressor(seed=0)
    >>> for i in range(2000):
    ...     km, cab = i % 23, ["black", "yellow"][i % 2]
    ...     fare = max(10, km * (3 if cab == "black" else 2))
    ...     model.learn_one({"km": km, "cab": cab}, -9999 if i % 19 == 0 else fare)
    >>> [round(model.predict_one({"km": km, "cab": "black"})) for km in (2, 20)]
    [10, 60]
    >>> list(model.importances)
    ['km', 'cab']

    References
    ----------
    [^1]: Friedman (2001), Greedy function approximation: a gradient boosting machine, §4.4.
    [^2]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §6.7.
    """

    _migrations = learners.BOOSTED_REGRESSOR
    _answer = staticmethod(steps.answer_pending)
    _bound = staticmethod(steps.bound_pending)

    def __init__(
        self,
        *,
        estimate: Estimate = "auto",
        follow_bursts: bool = True,
        horizon: int = 0,
        absent: Absent = "auto",
        seed: int | None = None,
    ) -> None:
        self._linear = RobustRegressor(
            estimate=estimate, follow_bursts=False, horizon=horizon, absent=absent, seed=seed
        )
        self.estimate = estimate
        self.follow_bursts = follow_bursts
        self.horizon = horizon
        self.absent = absent
        self.seed = seed
        self._state = Boosted(
            estimate=estimate, follow_bursts=follow_bursts, horizon=horizon, absent=absent, seed=seed
        )

    def _lay_out(self, x: Event, *, learn: bool = False) -> Event:
        numbers, linear = self._read(x, learn=learn), self._linear._state
        linear.fields.read(numbers)
        self._state.linear[0], self._state.linear[1] = regression.both_answers_pending(linear)
        return numbers

    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        """Learn one event. A missing target, or a weight of 0, teaches nothing."""
        target = as_number(y, "y")
        if 0.0 < w <= MAX_WEIGHT and math.isfinite(target):
            numbers = self._lay_out(x, learn=True)
            steps.learn_pending(self._state, target, w)
            self._linear.learn_one(numbers, target, w)
        else:
            check_weight(w)
            self._read(x)

    def weight_one(self, x: Event, y: Any) -> float:
        """Return the weight, from 0 to 1, that `learn_one` would give an event. It is NaN with no target."""
        self._lay_out(x)
        target = as_number(y, "y")
        return steps.weigh_pending(self._state, target) if math.isfinite(target) else math.nan

    def contributions_one(self, x: Event) -> dict[Hashable, float]:
        """Return by how much each field moves the prediction from that with its usual value."""
        return self._explain(x)[0]

    def _explain(self, x: Event) -> tuple[dict[Hashable, float], float]:
        return self._occluded(x, self.predict_one)

"""The regressor for curves, interactions and text."""

import math
from collections.abc import Hashable
from typing import Any

from streamrobust.saving.migrations import learners

from ..core.fields import Absent, Event
from ..core.parameters import parameters
from ..core.values import as_number
from ..linear_model import RobustRegressor, regression
from ..linear_model.explained import ExplainedRegressor
from ..linear_model.robust_regressor import Estimate, Horizon
from . import steps
from .base import BoostedLearner
from .model import Boosted


@parameters
class BoostedRegressor(BoostedLearner, ExplainedRegressor):
    """Gradient-boosted trees that learn one event at a time, from raw tables and dirty targets.

    Text values are categories, and missing values need no filling. The trees are regrown, a few at a time,
    on the latest 8,192 events, and blended with a `RobustRegressor`, so small or linear data loses nothing.

    Parameters
    ----------
    estimate, follow_bursts, horizon, absent, seed
        As in `RobustRegressor`.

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
    _bound = staticmethod(steps.bound_pending)

    estimate: Estimate = "auto"
    follow_bursts: bool = True
    horizon: Horizon = 0
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        self._linear = RobustRegressor(
            estimate=self.estimate,
            follow_bursts=False,
            horizon=self.horizon,
            absent=self.absent,
            seed=self.seed,
        )
        self._state = Boosted(self, self.estimate, self.follow_bursts)

    def _ask_linear(self, numbers: Event) -> tuple[float, float]:
        self._linear._lay_out(numbers)
        return regression.both_answers_pending(self._linear._state)

    def _target(self, x: Event, y: Any, w: float) -> float | None:
        return target if math.isfinite(target := as_number(y, "y")) and w else None

    def _explain(self, x: Event) -> tuple[dict[Hashable, float], float]:
        return self._occluded(x, self.predict_one)

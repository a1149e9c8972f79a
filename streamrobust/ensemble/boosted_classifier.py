"""The classifier for curved boundaries, interactions and text."""

import math
from collections.abc import Hashable
from typing import Any

from streamrobust.saving.migrations import learners
from streamrobust.saving.versions import Export

from ..core.fields import Absent, Event
from ..core.parameters import parameters
from ..core.values import is_missing
from ..linear_model import RobustClassifier
from ..linear_model.explained import ExplainedClassifier
from ..linear_model.robust_regressor import Horizon
from .base import BoostedLearner
from .model import Boosted

SUREST = 1e-12  # the least chance that a log-odds is taken of


@parameters
class BoostedClassifier(BoostedLearner, ExplainedClassifier):
    """Gradient-boosted trees for any number of classes, from raw tables and wrong labels.

    Text values are categories, and missing values need no filling. The trees are regrown, a few at a time,
    on the latest 8,192 events, and blended with a `RobustClassifier`, so small or linear data loses nothing.
    Each event weighs as much as the chance that its label is no flip.

    Parameters
    ----------
    horizon
        How many events are predicted before a label comes. If any are, the latest labels are not leant on.
    denoise, absent, seed
        As in `RobustClassifier`.

    Examples
    --------
    >>> model = BoostedClassifier(seed=0)
    >>> for i in range(3000):
    ...     hour, day = i % 24, "sun" if i % 7 == 0 else "mon"
    ...     is_open, mislabelled = 9 <= hour < 17 and day != "sun", i % 13 == 0
    ...     model.learn_one({"hour": hour, "day": day}, is_open != mislabelled)
    >>> [model.predict_one({"hour": hour, "day": "mon"}) for hour in (3, 12, 22)]
    [False, True, False]
    >>> model.predict_one({"hour": 12, "day": "sun"})
    False

    References
    ----------
    [^1]: Friedman (2001), Greedy function approximation: a gradient boosting machine, §4.6.
    """

    _migrations = learners.BOOSTED_CLASSIFIER

    denoise: bool = False
    horizon: Horizon = 0
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._linear = RobustClassifier(denoise=True, absent=self.absent, seed=self.seed)
        self._state = Boosted(self, estimate=None, follow_bursts=False)
        self._state.denoise = bool(self.denoise)

    def _ask_linear(self, numbers: Event) -> Any:
        return self._linear._probabilities(numbers)

    def _target(self, x: Event, y: Any, w: float) -> float | None:
        if y not in self._index_of and w and not is_missing(y):
            self._lay_out(x)  # which refuses an event before anything has changed
            self._add_class(y)
        return self._index_of.get(y) if w else None

    def _explain_class(self, x: Event, index: int) -> tuple[dict[Hashable, float], float]:
        def log_odds(event: Event) -> float:
            chance = self._probabilities(event)[index]
            return math.log(max(chance, SUREST) / max(1.0 - chance, SUREST))

        return self._occluded(x, log_odds)

    def _with_classes(self) -> list[Any]:
        return [*super()._with_classes(), *self._linear._with_classes()]

    def _make_room_for(self, label: Hashable) -> None:
        self._linear._make_room_for(label)
        super()._make_room_for(label)

    def _restore(self, saved: Export) -> None:
        super()._restore(saved)
        if self._linear.classes != self.classes:
            raise ValueError("the linear learner has other classes")

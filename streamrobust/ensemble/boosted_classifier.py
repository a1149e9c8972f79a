"""The classifier for curved boundaries, interactions and text."""

import math
from collections.abc import Hashable
from typing import Any

from streamrobust.saving.migrations import learners
from streamrobust.saving.versions import Export

from ..core.fields import Absent, Event
from ..core.values import MAX_WEIGHT, check_count, check_weight, is_missing
from ..linear_model import RobustClassifier
from ..linear_model.base import CompiledClassifier, check_classes
from ..linear_model.robust_regressor import LONGEST_HORIZON
from . import steps
from .base import BoostedLearner
from .model import Boosted

SUREST = 1e-12  # the least chance that a log-odds is taken of


class BoostedClassifier(BoostedLearner, CompiledClassifier):
    """Gradient-boosted trees for any number of classes, from raw tables and wrong labels.

    Text values are categories, and missing values need no filling. The trees are regrown, a few at a time,
    on the latest 8,192 events, and blended with a `RobustClassifier`, so small or linear data loses nothing.
    Each event weighs as much as the chance that its label is no flip.

    Parameters
    ----------
    denoise
        By default the probabilities are those of the label that will be seen, flips included, which is
        what a log loss measures. With `True` they are those of the true label.
    horizon
        How many events are predicted before a label comes. If any are, the latest labels are not leant on.
    absent
        What an absent key means: `"zero"` or `"missing"`. By default, zero for an indicator or a usually
        absent field, and missing for a reading.
    seed
        Fixes all randomness.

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

    def __init__(
        self, *, denoise: bool = False, horizon: int = 0, absent: Absent = "auto", seed: int | None = None
    ) -> None:
        super().__init__()
        check_count("horizon", horizon, 0, LONGEST_HORIZON)
        self._linear = RobustClassifier(denoise=True, absent=absent, seed=seed)
        self.denoise = denoise
        self.horizon = horizon
        self.absent = absent
        self.seed = seed
        self._state = Boosted(estimate=None, horizon=horizon, absent=absent, seed=seed)
        self._state.denoise = bool(denoise)

    def _lay_out(self, x: Event, *, learn: bool = False) -> Event:
        numbers = self._read(x, learn=learn)
        self._state.linear[:] = self._linear._probabilities(numbers)
        return numbers

    def _probabilities(self, x: Event) -> Any:
        self._lay_out(x)
        steps.answer_pending(self._state)
        return self._state.probabilities

    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        """Learn one event. A missing label, or a weight of 0, teaches nothing."""
        index = self._index_of.get(y)
        if not 0.0 < w <= MAX_WEIGHT or (index is None and is_missing(y)):
            check_weight(w)
            self._read(x)
            return
        if index is None:
            check_classes(len(self._index_of) + 1, y)
            self._read(x)
            index = self._add_class(y)
        numbers = self._lay_out(x, learn=True)
        steps.learn_pending(self._state, index, w)
        self._linear.learn_one(numbers, y, w)

    def weight_one(self, x: Event, y: Any) -> float:
        """Return the chance that a label is no flip, which is its weight. It is NaN with no label."""
        self._lay_out(x)
        if y not in self._index_of:
            return math.nan if is_missing(y) else 1.0
        return steps.weigh_pending(self._state, self._index_of[y])

    def contributions_one(self, x: Event, label: Hashable | None = None) -> dict[Hashable, float]:
        """Return by how much each field moves the log-odds of a label from those with its usual value.

        The label is by default the likeliest.
        """
        return self._explain(x, label)[0]

    def _explain(self, x: Event, label: Hashable | None = None) -> tuple[dict[Hashable, float], float]:
        if label is not None and label not in self._index_of:
            raise ValueError(f"the label {label!r:.80} has not been learned")
        chosen = self.predict_one(x) if label is None else label

        def log_odds(event: Event) -> float:
            chance = self.predict_proba_one(event).get(chosen, 0.5)
            return math.log(max(chance, SUREST) / max(1.0 - chance, SUREST))

        return self._occluded(x, log_odds)

    def _with_classes(self) -> list[Any]:
        return [*super()._with_classes(), *self._linear._with_classes()]

    def _make_room_for(self, label: Hashable) -> None:
        self._linear._make_room_for(label)
        super()._make_room_for(label)
        self._state.on_new_class()

    def _restore(self, saved: Export) -> None:
        super()._restore(saved)
        if self._linear.classes != self.classes:
            raise ValueError("the linear learner has other classes")

"""Labelled events that disturb a learning task."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from river import base

from streamrobust.compiler.jit import Floats
from streamrobust.saving.envelope import Saved

from ..core.fields import Event
from ..core.rows import as_events
from ..core.values import (
    as_column,
    as_labels,
    as_number,
    as_weights,
    check_contamination,
    check_weight,
    is_missing,
)
from ..linear_model import RobustClassifier, RobustRegressor
from ..linear_model.base import MAX_CLASSES, CompiledClassifier, CompiledRegressor, check_classes
from .labels import Labels, judge_many, judge_one
from .rescaler import Rescaler, rescale_many, rescale_one


@contextmanager
def _as_judge(model: Any) -> Iterator[None]:
    """Have a learner of ours answer with what is right, rather than with what is likely to be seen.

    A classifier then gives the chances of the true label, and a regressor follows no burst.
    """
    if isinstance(model, CompiledClassifier) and not getattr(model, "denoise", True):
        state, name, value = model._state, "denoise", True
    elif isinstance(model, CompiledRegressor) and getattr(model, "follow_bursts", False):
        state, name, value = model._state.short, "follows", False
    else:
        yield
        return
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, not value)


class ResidualDetector(Saved, base.SupervisedAnomalyDetector):
    """Scores how badly an event's target disagrees with its fields, by the model that it trains.

    A score is −log10 of the chance that a good event disagrees as much, and is 0 for the first 64 events.
    A regressor's events are judged by the size of their residual. A classifier's are judged by the
    probability of their label among the examples of that class, so a rare class is not an anomaly. An
    event that is unusual but fits the model is normal here: `RobustDetector` finds those.

    Parameters
    ----------
    model
        A regressor, a classifier that gives probabilities, or a pipeline that ends in one. The default is
        a `RobustRegressor` of the typical target that follows no burst, so that a fault stays one. For
        labels, pass a `RobustClassifier`. The detector trains it on every event.
    contamination
        The largest share of the events that may be faults.
    seed
        The seed of the default model.

    Examples
    --------
    >>> import random
    >>> from streamrobust import anomaly
    >>> noise = random.Random(0).gauss
    >>> detector = anomaly.ResidualDetector(seed=0)
    >>> for _ in range(1000):
    ...     km = abs(noise(0, 10))
    ...     detector.learn_one({"km": km}, 3 + 2 * km + noise(0, 1))

    A fare of 30 is common, but not for 2 km.

    >>> detector.score_one({"km": 14}, 30) < 1, detector.score_one({"km": 2}, 30) > 3
    (True, True)

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §2.6.2.
    """

    _settable = ("model",)

    def __init__(self, model: Any = None, *, contamination: float = 0.1, seed: int | None = None) -> None:
        if not (model is None or isinstance(model, (base.Regressor, base.Classifier))):
            raise TypeError(f"model must be a river regressor or classifier, not {model!r:.80}")
        check_contamination(contamination)
        if model is None:
            model = RobustRegressor(estimate="typical", follow_bursts=False, seed=seed)
        self.model: Any = model
        self.contamination = contamination
        self.seed = seed
        self._classifies = isinstance(model, base.Classifier)
        self._index_of: dict[Hashable, int] = {}
        self._state = Labels(contamination=contamination) if self._classifies else Rescaler(contamination)

    def score_one(self, x: Event, y: Any) -> float:
        """Return −log10 of the chance that a good event's target is as far off, or 0 if it is missing."""
        return self._judge(self._evidence(x, y), y, learn=False)

    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        """Learn an event, faulty or not. A missing target, or `w=0`, teaches nothing."""
        check_weight(w)
        evidence = self._evidence(x, y)
        y = y if self._classifies else as_number(y, "y")
        if w and not is_missing(y):
            classes = self._with_classes([y]) if self._classifies else self._index_of
            with _as_judge(self.model):
                self.model.learn_one(x, y, **({} if w == 1 else {"w": w}))
            self._adopt(classes)
            self._judge(evidence, y, learn=True)

    def score_many(self, X: Any, y: Any) -> Floats:
        """Score the rows of an Arrow table or batch, a pandas or polars frame or an array, and learn none."""
        return self.score_learn_many(X, y, 0.0)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn each row, in order."""
        self.score_learn_many(X, y, w)

    def score_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Floats:
        """Score each row, then learn it."""
        scores = np.empty(len(X))
        weights = as_weights(w, np.ones(len(X)))
        if isinstance(self.model, CompiledRegressor):
            targets = as_column(y, "y", len(X))
            with _as_judge(self.model):
                predictions = np.asarray(self.model.predict_learn_many(X, targets, weights))
            with np.errstate(over="ignore"):
                sizes = np.where(np.isfinite(targets), np.abs(targets - predictions), math.nan)
            rescale_many(self._state, sizes, weights, scores)
            return scores
        labels = as_labels(y, "y", len(X))
        if isinstance(self.model, CompiledClassifier):
            self._judge_labels(X, labels, weights, scores)
            return scores
        for i, (x, label, weight) in enumerate(zip(as_events(X), labels, weights.tolist(), strict=True)):
            scores[i] = self.score_one(x, label)
            self.learn_one(x, label, weight)
        return scores

    def _evidence(self, x: Event, y: Any) -> Any:
        """Return the model's probabilities, or the size of its residual, which is NaN if there is none."""
        with _as_judge(self.model):
            if self._classifies:
                return self.model.predict_proba_one(x)
            target, prediction = as_number(y, "y"), self.model.predict_one(x)
        return (
            abs(target - float(prediction)) if math.isfinite(target) and prediction is not None else math.nan
        )

    def _judge(self, evidence: Any, y: Any, learn: bool) -> float:
        if not self._classifies:
            return rescale_one(self._state, evidence, learn)
        if is_missing(y):
            return 0.0
        self._state.probabilities[:] = [evidence.get(label, 0.0) for label in self._index_of]
        return judge_one(self._state, self._index_of.get(y, -1), learn)

    def _judge_labels(self, X: Any, labels: list[Any], weights: Floats, scores: Floats) -> None:
        missing = {label for label in set(labels) if is_missing(label)}
        taught = [
            label for label, w in zip(labels, weights.tolist(), strict=True) if w and label not in missing
        ]
        classes = self._with_classes(taught)
        with _as_judge(self.model):
            probabilities = np.asarray(self.model.predict_proba_learn_many(X, labels, weights))
        self._adopt(classes)
        columns = [self.model.classes.index(label) for label in classes]
        indices = np.array(
            [math.nan if label in missing else classes.get(label, -1) for label in labels], float
        )
        judge_many(self._state, probabilities[:, columns], indices, weights, scores)

    def _with_classes(self, labels: list[Any]) -> dict[Hashable, int]:
        """Return the index of each class, were these labels learned."""
        classes = self._index_of
        for label in dict.fromkeys(labels):
            if label not in classes:
                check_classes(len(classes) + 1, label)
                classes = classes | {label: len(classes)}
        return classes

    def _adopt(self, classes: dict[Hashable, int]) -> None:
        if classes is not self._index_of:
            self._index_of = classes
            self._state.resize("classes", len(classes))

    def _export(self) -> dict[str, Any]:
        return super()._export() | {"classes": list(self._index_of)}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._index_of = {label: index for index, label in enumerate(saved["classes"])}
        if not len(self._index_of) == saved["sizes"].get("classes", 0) <= MAX_CLASSES:
            raise ValueError("the classes do not match their arrays")
        super()._restore(saved)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": RobustRegressor(seed=0)}
        yield {"model": RobustClassifier(seed=0)}

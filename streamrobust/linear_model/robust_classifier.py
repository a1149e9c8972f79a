"""The default classifier."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix
from streamrobust.saving.migrations import learners

from ..core.fields import Absent, Event
from ..core.values import check_contamination, check_range, is_missing
from . import classification
from .base import CompiledClassifier
from .explained import Explained
from .logistic import INTERCEPT

HEADROOM = 1.5  # a flip rate only nears its ceiling, so that lies this far above `contamination`
MOST_FLIPS = 0.45  # at a half, a model and its opposite would be one


class RobustClassifier(Explained, CompiledClassifier):
    """Logistic regression for any number of classes, on raw units, that wrong labels cannot ruin.

    It estimates how often labels are flipped, so that flips do not move its boundaries. It resists
    leverage points and wild or missing fields, follows a change, and keeps rare classes. Labels are any
    hashable values, and a class may appear at any time.

    Parameters
    ----------
    denoise
        By default the probabilities are those of the label that will be seen, flips included, which is
        what a log loss measures. With `True` they are those of the true label.
    contamination
        The largest share of a class's labels that may be wrong.
    l2
        The ridge penalty on standardised slopes.
    memory
        Over how many events the past fades. By default the best of 250, 2,000 and 20,000 so far.
    absent
        What an absent key means: `"zero"` or `"missing"`. By default, zero for an indicator or a usually
        absent field, and missing for a reading.
    seed
        Fixes all randomness.

    Examples
    --------
    >>> model = RobustClassifier(seed=0)
    >>> for i in range(2000):
    ...     kelvin, mislabelled = 253 + i % 41, i % 10 == 0
    ...     model.learn_one({"kelvin": kelvin}, "ice" if (kelvin < 273) != mislabelled else "water")
    >>> model.predict_one({"kelvin": 265})
    'ice'
    >>> round(model.predict_proba_one({"kelvin": 285})["water"], 1)
    0.9

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4, §6.7.
    """

    _migrations = learners.CLASSIFIER
    _state: classification.Classification
    _answer = staticmethod(classification.answer_pending)
    _learn = staticmethod(classification.learn_pending)
    _run = staticmethod(classification.run)

    def __init__(
        self,
        *,
        denoise: bool = False,
        contamination: float = 0.3,
        l2: float = 1.0,
        memory: float | None = None,
        absent: Absent = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__()
        check_contamination(contamination)
        check_range("l2", l2, 1e-6, 1e12)
        self.denoise = denoise
        self.contamination = contamination
        self.l2 = l2
        self.memory = memory
        self.absent = absent
        self.seed = seed
        self._state = classification.Classification(
            most_flips=min(HEADROOM * contamination, MOST_FLIPS),
            l2=l2,
            memory=memory,
            absent=absent,
            seed=seed,
        )
        self._state.denoise = bool(denoise)

    @property
    def weights(self) -> dict[Hashable, dict[Hashable, float]]:
        """For each class and field, the change in the true label's log-odds for one of the field's units.

        Of two classes, the odds are against the other; of more, against the average class.
        """
        names, slopes = self._state.fields.names, self._contrasts(self._state.terms()[0])
        return {
            label: dict(zip(names, slopes[:, k].tolist(), strict=True))
            for k, label in enumerate(self.classes)
        }

    @property
    def intercept(self) -> dict[Hashable, float]:
        """For each class, the log-odds that `weights` give when every field is 0."""
        return dict(zip(self.classes, self._contrasts(self._state.terms()[1]).tolist(), strict=True))

    def predict_one(self, x: Event, **kwargs: Any) -> Any:
        """Return the likeliest label, or `None` until one has been learned."""
        self._state.fields.read(x)
        return [*self._index_of, None][classification.answer_pending(self._state)]

    def predict_proba_one(self, x: Event, **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each class learned so far."""
        self._state.fields.read(x)
        return classification.chances_pending(self._state, self._index_of)

    def weight_one(self, x: Event, y: Any) -> float:
        """Return the weight, from 0 to 1, that `learn_one` would give an event. It is NaN with no label.

        It is the chance that the label is no flip, and less where the fields lie far out.
        """
        self._state.fields.read(x)
        if is_missing(y):
            return math.nan
        return classification.weigh_pending(self._state, self._index_of.get(y, -1))

    def contributions_one(self, x: Event, label: Hashable | None = None) -> dict[Hashable, float]:
        """Return what each field adds to the log-odds of a label, by default the likeliest.

        A field at its usual value adds 0. The odds are those of `weights`.
        """
        return self._explain(x, label)[0]

    def _explain(self, x: Event, label: Hashable | None = None) -> tuple[dict[Hashable, float], float]:
        state, likeliest = self._state, self.predict_one(x)
        if label is not None and label not in self._index_of:
            raise ValueError(f"the label {label!r:.80} has not been learned")
        if likeliest is None:
            return dict.fromkeys(x, 0.0), 0.0
        k, classes = self._index_of[likeliest if label is None else label], len(self._index_of)
        contrast = self._contrasts(np.eye(classes))[:, k]
        dense = contrast @ state.parameters[state.best, :, INTERCEPT:]
        return self._parts(x, dense[1:] * state.design[1:], contrast), float(dense[0])

    def _contrasts(self, terms: Matrix | Floats) -> Matrix | Floats:
        if terms.shape[-1] == 2:
            return terms - terms[..., ::-1]
        return terms - terms.sum(axis=-1, keepdims=True) / max(1, terms.shape[-1])

    def _make_room_for(self, label: Hashable) -> None:
        super()._make_room_for(label)
        self._state.on_new_class()

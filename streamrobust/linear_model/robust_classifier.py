"""The default classifier."""

from collections.abc import Hashable
from typing import Annotated, Any

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix
from streamrobust.saving.migrations import learners

from ..core.fields import Absent, Event
from ..core.parameters import Contamination, Range, parameters
from . import classification
from .explained import ExplainedClassifier
from .linear import Memory
from .logistic import INTERCEPT


@parameters
class RobustClassifier(ExplainedClassifier):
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
    _answer = staticmethod(classification.answer_pending)
    _learn = staticmethod(classification.learn_pending)
    _weigh = staticmethod(classification.weigh_pending)
    _run = staticmethod(classification.run)

    denoise: bool = False
    contamination: Contamination = 0.3
    l2: Annotated[float, Range(1e-6, 1e12)] = 1.0
    memory: Memory | None = None
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._state: classification.Classification = classification.Classification(self)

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

    def _explain_class(self, x: Event, index: int) -> tuple[dict[Hashable, float], float]:
        state, contrast = self._state, self._contrasts(np.eye(len(self._index_of)))[:, index]
        dense = contrast @ state.parameters[state.best, :, INTERCEPT:]
        return state.parts(x, dense[1:] * state.design[1:], contrast), float(dense[0])

    def _contrasts(self, terms: Matrix | Floats) -> Matrix | Floats:
        if terms.shape[-1] == 2:
            return terms - terms[..., ::-1]
        return terms - terms.sum(axis=-1, keepdims=True) / max(1, terms.shape[-1])

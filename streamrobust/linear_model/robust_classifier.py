"""The default classifier."""

from collections.abc import Hashable

from streamrobust.compiler.jit import Floats, Matrix

from ..core.fields import Absent
from ..core.values import check_contamination, check_range
from . import classification
from .base import CompiledClassifier

HEADROOM = 1.5  # a flip rate only nears its ceiling, so that lies this far above `contamination`
MOST_FLIPS = 0.45  # at a half, a model and its opposite would be one


class RobustClassifier(CompiledClassifier):
    """Logistic regression for any number of classes, on raw units, that wrong labels cannot ruin.

    It estimates how often labels are flipped, and gives the probabilities of the true ones. It resists
    leverage points and wild or missing fields, follows a change, and keeps rare classes. Labels are any
    hashable values, and a class may appear at any time.

    Parameters
    ----------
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
    >>> model.predict_proba_one({"kelvin": 285})["water"] > 0.99
    True

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4, §6.7.
    """

    _state: classification.Classification
    _answer = staticmethod(classification.answer_pending)
    _learn = staticmethod(classification.learn_pending)
    _run = staticmethod(classification.run)

    def __init__(
        self,
        *,
        contamination: float = 0.3,
        l2: float = 1.0,
        memory: float | None = None,
        absent: Absent = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__()
        check_contamination(contamination)
        check_range("l2", l2, 1e-6, 1e12)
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

    @property
    def weights(self) -> dict[Hashable, dict[Hashable, float]]:
        """For each class and field, the change in log-odds for one of the field's units.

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

    def _contrasts(self, terms: Matrix | Floats) -> Matrix | Floats:
        if terms.shape[-1] == 2:
            return terms - terms[..., ::-1]
        return terms - terms.sum(axis=-1, keepdims=True) / max(1, terms.shape[-1])

    def _add_class(self, label: Hashable) -> int:
        index = super()._add_class(label)
        self._state.on_new_class()
        return index

"""The papers' descents on a stream, with their settings exposed."""

import copy
from collections.abc import Hashable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ..core.blocks import block_size_for
from ..core.descent import Descent
from ..core.fields import Absent
from ..core.losses import LOSSES, ClassLoss, tolerated_loss
from ..core.parameters import Contamination, Range, parameters
from ..core.random import seeded
from ..core.reservoir import held
from ..core.selection import AGGREGATORS, Selection
from ..core.values import check_count
from . import reservoir_descent
from .base import CompiledClassifier, CompiledRegressor, Learner
from .reservoir_descent import ReservoirDescent
from .scaler import CAPACITY

Ridge = Annotated[float, Range(0, 1e12)]
Events = Annotated[int, Range(1, CAPACITY)]


class EventDepth(NamedTuple):
    """An event in the reservoir. `position` counts the events learned before it; `x` omits missing values."""

    position: int
    x: dict[Hashable, float]
    y: Any
    depth: float


@parameters
class DescentLearner(Learner):
    """What the learners on a `ReservoirDescent` share."""

    aggregator: Literal["median", "huber", "smooth-huber"] = "huber"
    loss: str
    contamination: Contamination = 0.05
    n_blocks: Events | None = None
    step: Annotated[float, Range(0, 2, "()")] = 1.0
    interval: Events = 4
    ridge: Ridge | None = None
    absent: Absent = "auto"
    seed: int | None = None

    _answer = staticmethod(reservoir_descent.answer_pending)
    _learn = staticmethod(reservoir_descent.learn_pending)
    _run = staticmethod(reservoir_descent.run)

    def __post_init__(self) -> None:
        super().__post_init__()
        loss = LOSSES[self.loss]
        selection = Selection(
            rows=CAPACITY,
            aggregator=AGGREGATORS[self.aggregator],
            block_size=block_size_for(self.contamination),
            n_blocks=self.n_blocks or 0,
            tolerated=tolerated_loss(loss),
            random=seeded(self.seed),
        )
        self._state: ReservoirDescent = ReservoirDescent(
            Descent(rows=CAPACITY, loss=loss, ridge=self.ridge or 0.0, selection=selection),
            waves=getattr(self, "n_waves", 0),
            bandwidth=getattr(self, "bandwidth", None) or 0.0,
            follows_noise=self.ridge is None,
            step=self.step,
            interval=self.interval,
            absent=self.absent,
            seed=self.seed,
        )

    def depths(self, n_partitions: int = 2000) -> list[EventDepth]:
        """Return the latest 512 events with their depths, lowest first. The model does not change.

        An event's depth is the share of random partitions in which the descent would learn from its block
        (§5.5.3). Those that disturb the task have the lowest. Compare a classifier's within a class.
        """
        check_count("n_partitions", n_partitions, 1, 10**7)
        state = copy.deepcopy(self._state)
        reservoir_descent.count_visits(state, n_partitions)
        scaler, names, events = state.scaler, state.fields.names, []
        for position in range(scaler.reservoir.seen - held(scaler.reservoir), scaler.reservoir.seen):
            place = position % CAPACITY
            x = {
                names[j]: float(scaler.rows[place, j])
                for j in np.flatnonzero(np.isfinite(scaler.rows[place]))
            }
            depth = float(state.descent.visits[place]) / n_partitions
            events.append(EventDepth(position, x, self._target(scaler.targets[place]), depth))
        return sorted(events, key=lambda event: event.depth)

    def _target(self, stored: float) -> Any:
        return self.classes[int(stored)] if isinstance(self, CompiledClassifier) else float(stored)

    def _terms(self) -> tuple[list[dict[Hashable, float]], list[float]]:
        """Return the slopes and the intercept of each score, in the units of the fields."""
        names = self._state.fields.names
        slopes, intercepts = self._state.scaler.in_raw_units(self._state.descent.average.T)
        return [dict(zip(names, row, strict=True)) for row in slopes.T.tolist()], intercepts.tolist()


@parameters
class MOMRegressor(DescentLearner, CompiledRegressor):
    """Linear regression by the papers' descents, on raw units.

    Every few events, the latest 512 are cut into random blocks, and the model takes a gradient step on
    those whose mean loss is typical. `RobustRegressor` is faster and remembers more; this one is the
    published method, with its settings exposed. It keeps the 256 commonest fields.

    Parameters
    ----------
    aggregator
        `"median"` follows the median block (§5.4.1). `"huber"` follows every block near Huber's estimate of
        their losses (§6.7), and `"smooth-huber"` fades blocks out by the smoothed function of §6.2.1.
    loss
        `"squared"` or `"absolute"` error.
    contamination
        The largest share of outliers to resist. It sets the size of the blocks.
    n_blocks
        The thesis's K, in place of `contamination`: more than twice the number of outliers in 512 events.
    step
        As a share of the step that would fit the chosen blocks best. Below 2.
    interval
        Events between steps. The model that predicts is the mean of about the latest 64 steps.
    ridge
        Adds `ridge · ‖w‖²` to the risk, with the fields and the target in robust deviations. By default
        it grows with the noise and the number of fields.
    absent
        What an absent key means, as in `RobustRegressor`.
    seed
        Fixes all randomness.

    Examples
    --------
    >>> model = MOMRegressor(seed=0)
    >>> for i in range(500):
    ...     hpa = 990 + i % 37
    ...     model.learn_one({"hpa": hpa}, -9999 if i % 50 == 49 else 2 * hpa + 5)
    >>> round(model.predict_one({"hpa": 1013})), round(model.weights["hpa"], 2)
    (2031, 2.0)
    >>> model.depths()[0].y
    -9999.0

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4.1, §6.7.
    """

    loss: Literal["squared", "absolute"] = "squared"

    @property
    def weights(self) -> dict[Hashable, float]:
        """The slope of each field, in the target's units for one of the field's."""
        return {name: float(self._state.unit * slope) for name, slope in self._terms()[0][0].items()}

    @property
    def intercept(self) -> float:
        """The prediction that `weights` give when every field is 0."""
        return float(self._state.origin + self._state.unit * self._terms()[1][0])


@parameters
class MOMClassifier(DescentLearner, CompiledClassifier):
    """A linear classifier of two or more classes by the descents of `MOMRegressor`, on raw units.

    Each class is cut into blocks of its own, so a rare one is not taken for outliers, and `contamination`
    is a share of each class.

    Parameters
    ----------
    loss
        `"logistic"`, `"hinge"` or `"perceptron"`. The probabilities are the softmax of the scores, which
        only the logistic loss calibrates.
    ridge
        Adds `ridge · ‖w‖²` to the risk, with the fields in robust deviations.
    aggregator, contamination, n_blocks, step, interval, absent, seed
        As in `MOMRegressor`.

    Examples
    --------
    >>> model = MOMClassifier(seed=0)
    >>> for i in range(500):
    ...     kelvin = 250 + i % 47
    ...     model.learn_one({"kelvin": 9999 if i % 50 == 49 else kelvin}, "ice" if kelvin < 273 else "water")
    >>> model.predict_one({"kelvin": 265}), model.predict_one({"kelvin": 280})
    ('ice', 'water')

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §5.4.1, §6.7.
    """

    loss: ClassLoss = "logistic"
    ridge: Ridge = 1e-4

    @property
    def weights(self) -> dict[Hashable, dict[Hashable, float]]:
        """For each class, the slope of its score in each field."""
        return dict(zip(self.classes, self._terms()[0], strict=True))

    @property
    def intercept(self) -> dict[Hashable, float]:
        """For each class, the score that `weights` give when every field is 0."""
        return dict(zip(self.classes, self._terms()[1], strict=True))

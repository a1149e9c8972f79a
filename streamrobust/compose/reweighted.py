"""Reweighting around any river regressor or classifier."""

import copy
import inspect
import math
from dataclasses import field
from typing import Annotated, Any, Generic, Literal, TypeVar, overload

import numpy as np
from river import base, compose

from streamrobust.saving.envelope import Saved

from ..core.blocks import block_size_for
from ..core.fields import Event
from ..core.parameters import Contamination, Range, check_parameters, parameters
from ..core.random import seeded
from ..core.reweighting import DOWNWEIGHTED
from ..core.risk import Losses, absolute_error, log_loss, probability_on
from ..core.rows import as_events
from ..core.values import as_labels, as_number, as_weights, check_weight, is_missing
from .weights import FEWEST, LEAST_ROOT_LOG_LOSS, Weighing, draw, record, weigh

LONGEST_WINDOW = 100_000  # each event takes time in proportion


Model = TypeVar("Model")
Regressor = TypeVar("Regressor", bound=base.Regressor)


@parameters
class Reweighted(Saved, base.Wrapper, base.Estimator, Generic[Model]):
    """Make a regressor or a classifier robust, by weighing each event by the model's own loss on it.

    The loss is the squared error, or the log loss, judged among the latest ones of the same class, or
    of a like prediction. The
    weight goes to the model as `w` if its `learn_one` declares that, and is otherwise the chance that
    the event is learned. A regressor gets its first 10 events together, once they can be compared.

    Fields are passed through as they are. Against spikes in them, put a `RobustScaler` before this.

    Parameters
    ----------
    model
        A river regressor, a classifier that gives probabilities, or a pipeline that ends in one.
    weighting
        "huber" gives full weight up to 9 times the median loss, and bounds the weighted loss beyond.
        "mom" gives the chance that the event's block has a loss near the median block's, or below it:
        outliers then count for nothing, and hard events are learned more slowly.
    contamination
        The largest share of outliers that "mom" resists. It sets the size of the blocks.
    window
        How many of the latest losses are kept. Large ones are a new regime once they fill half of it,
        or with "mom" half of the blocks.
    seed
        Fixes the blocks, and which events are skipped.

    Examples
    --------
    >>> from river import tree
    >>> model = Reweighted(tree.HoeffdingTreeRegressor(leaf_prediction="mean"), seed=0)
    >>> for celsius in [-9999] + [19, 20, 21] * 20:
    ...     model.learn_one({"hour": 12}, celsius)
    >>> round(model.predict_one({"hour": 12}))
    20

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §2.6.3.
    """

    _settable = ("model",)

    model: Model = field(kw_only=False)
    weighting: Literal["huber", "mom"] = "huber"
    contamination: Contamination = 0.1
    window: Annotated[int, Range(FEWEST, LONGEST_WINDOW)] = 500
    seed: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, (base.Regressor, base.Classifier)):
            raise TypeError(f"model must be a river regressor or classifier, not {self.model!r:.80}")
        check_parameters(self)
        self._classifier = isinstance(self.model, base.Classifier)
        self._takes_weights = "w" in inspect.signature(self._last_step.learn_one).parameters
        self._held: list[tuple[Event, Any, float, dict[str, Any], float]] = []
        self._state = Weighing(
            losses=Losses(window=self.window, by_class=self._classifier),
            random=seeded(self.seed),
            window=self.window,
            block_size=block_size_for(self.contamination) if self.weighting == "mom" else 0,
            least_unit=LEAST_ROOT_LOG_LOSS * self._classifier,
        )

    @property
    def _wrapped_model(self) -> Any:
        return self.model

    @property
    def _last_step(self) -> Any:
        """river takes an estimator to be of the same kind as this: a regressor, or a classifier."""
        step = self._wrapped_model
        while isinstance(step, compose.Pipeline):
            step = step._last_step
        return step

    @classmethod
    def _unit_test_params(cls) -> Any:
        from river import tree

        yield {"model": tree.HoeffdingTreeRegressor(leaf_prediction="mean")}

    def learn_one(self, x: Event, y: Any, w: float = 1.0, **kwargs: Any) -> None:
        """Learn one event, with `w` times its weight. A missing target, or `w=0`, teaches nothing."""
        check_weight(w)
        state, y = self._state, y if self._classifier else as_number(y, "y")
        if not w or is_missing(y):
            return
        (root, prediction), group = self._judge(x, y), state.losses.group(y)
        record(state, group, root, prediction)
        if not self._classifier and state.losses.reservoir.seen < FEWEST:
            self._held.append((dict(x), y, w, kwargs, root))
            return
        self._held.append((x, y, w, kwargs, root))
        while self._held:
            x, y, w, kwargs, root = self._held.pop(0)
            weight = weigh(state, group, root, prediction)
            state.downweighted += weight < DOWNWEIGHTED
            self._teach(x, y, w * weight, kwargs)

    @property
    def n_learned(self) -> int:
        """How many events have been weighed."""
        return self._state.losses.reservoir.seen

    @property
    def n_downweighted(self) -> int:
        """How many of those got less than half of the full weight."""
        return self._state.downweighted

    def weight_one(self, x: Event, y: Any) -> float:
        """Return the weight, from 0 to 1, that `learn_one` would give an event. It is NaN with no target."""
        state, y = copy.deepcopy(self._state), y if self._classifier else as_number(y, "y")
        if is_missing(y):
            return math.nan
        (root, prediction), group = self._judge(x, y), state.losses.group(y)
        record(state, group, root, prediction)
        return weigh(state, group, root, prediction)

    def _judge(self, x: Event, y: Any) -> tuple[float, float]:
        """Return the root of an event's loss, and a regressor's prediction."""
        if self._classifier:
            return math.sqrt(log_loss(probability_on(self.model, x, y))), 0.0
        prediction = as_number(self._wrapped_model.predict_one(x), "the prediction")
        return absolute_error(y, prediction), prediction if math.isfinite(prediction) else 0.0

    def _teach(self, x: Event, y: Any, weight: float, kwargs: dict[str, Any]) -> None:
        if self._takes_weights and weight > 0.0:
            self._wrapped_model.learn_one(x, y, w=weight, **kwargs)
        elif not self._takes_weights and draw(self._state) < weight:
            self._wrapped_model.learn_one(x, y, **kwargs)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, **kwargs: Any) -> None:
        """Learn the rows of an Arrow table or batch, a pandas or polars frame, or an array, one by one."""
        events = as_events(X)
        targets, weights = as_labels(y, "y", len(events)), as_weights(w, np.ones(len(events)))
        for x, target, weight in zip(events, targets, weights.tolist(), strict=True):
            self.learn_one(x, target, weight, **kwargs)

    @overload
    def predict_one(self: "Reweighted[Regressor]", x: Event) -> float: ...
    @overload
    def predict_one(self, x: Event, **kwargs: Any) -> Any: ...

    def predict_one(self, x: Event, **kwargs: Any) -> Any:
        return self._wrapped_model.predict_one(x, **kwargs)

    def predict_proba_one(self, x: Event, **kwargs: Any) -> Any:
        return self._wrapped_model.predict_proba_one(x, **kwargs)

    def predict_many(self, X: Any, **kwargs: Any) -> Any:
        """Call the model's `predict_many`, where it has one."""
        return self._wrapped_model.predict_many(X, **kwargs)

    def predict_proba_many(self, X: Any, **kwargs: Any) -> Any:
        """Call the model's `predict_proba_many`, where it has one."""
        return self._wrapped_model.predict_proba_many(X, **kwargs)

    def _export(self) -> dict[str, Any]:
        return super()._export() | {"held": list(self._held)}

    def _restore(self, saved: dict[str, Any]) -> None:
        super()._restore(saved)
        self._held = [(dict(x), y, w, dict(kwargs), float(root)) for x, y, w, kwargs, root in saved["held"]]

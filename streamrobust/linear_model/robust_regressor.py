"""The default regressor."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from streamrobust.compiler.jit import kernel

from ..core.fields import Absent, Event
from ..core.order import MAD_TO_SIGMA
from ..core.reservoir import held
from ..core.reweighting import REJECTED
from ..core.rows import like
from ..core.values import check_contamination, check_range
from . import regression
from .base import CompiledRegressor

TAIL_REACH = 3.0  # good residuals end within this multiple of their own 90th percentile

_doubt = kernel(regression.doubt)


class RobustRegressor(CompiledRegressor):
    """Linear regression that dirty data cannot ruin, on raw units and with no learning rate.

    It resists wrong targets, wild or missing fields, a bad start and bursts of up to 250 events, follows
    a change that lasts longer, and is close to least squares on clean data.

    Parameters
    ----------
    contamination
        The largest share of outliers to resist. For a target that is mostly 0, give less than the
        share of the other values.
    l2
        The ridge penalty on standardised slopes, in events' worth. By default the stream's evidence sets it.
    memory
        Over how many events the past fades. By default the best of 250, 2,000 and 20,000 so far.
    absent
        What an absent key means: `"zero"` or `"missing"`. By default, zero for an indicator or a usually
        absent field, and missing for a reading.
    seed
        Fixes all randomness.

    Examples
    --------
    >>> model = RobustRegressor(seed=0)
    >>> for hpa in range(990, 1030):
    ...     model.learn_one({"hpa": hpa}, -9999 if hpa % 10 == 0 else 2 * hpa + 5)
    >>> round(model.predict_one({"hpa": 1013}), 3)
    2031.0
    >>> round(model.weights["hpa"], 3)
    2.0

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §2.6.3, §6.7.
    """

    _state: regression.Regression
    _answer = staticmethod(regression.answer_pending)
    _learn = staticmethod(regression.learn_pending)
    _run = staticmethod(regression.run)

    def __init__(
        self,
        *,
        contamination: float = 0.3,
        l2: float | None = None,
        memory: float | None = None,
        absent: Absent = "auto",
        seed: int | None = None,
    ) -> None:
        check_contamination(contamination)
        if l2 is not None:
            check_range("l2", l2, 0, 1e12)
        self.contamination = contamination
        self.l2 = l2
        self.memory = memory
        self.absent = absent
        self.seed = seed
        self._state = regression.Regression(
            contamination=contamination, l2=l2, memory=memory, absent=absent, seed=seed
        )

    @property
    def weights(self) -> dict[Hashable, float]:
        """The slope of each field, in the target's units for one of the field's."""
        return dict(zip(self._state.fields.names, self._state.terms()[0][:, 0].tolist(), strict=True))

    @property
    def intercept(self) -> float:
        """The prediction that `weights` give when every field is 0."""
        return float(self._state.terms()[1][0])

    def predict_interval_one(self, x: Event, coverage: float = 0.9) -> tuple[float, float]:
        """Return bounds that hold the target of a good event with that chance, which is at most 0.99.

        They come from the latest 512 residuals, and are infinite until there are enough of them.
        """
        below, above = self._residual_bounds(coverage)
        prediction = self.predict_one(x)
        width = math.sqrt(_doubt(self._state))
        return prediction + width * below, prediction + width * above

    def predict_interval_many(self, X: Any, coverage: float = 0.9) -> Any:
        """Return the lower and upper bound of each row, as two columns."""
        bounds, out = np.array(self._residual_bounds(coverage)), self._answer_many(X, 2)
        return like(X, out[:, :1] + out[:, 1:] * bounds, ["lower", "upper"])

    def _residual_bounds(self, coverage: float) -> tuple[float, float]:
        """Return conformal quantiles of the residuals that are not set apart from the rest by a gap."""
        check_range("coverage", coverage, 0, 0.99, ends="(]")
        residuals = self._state.residuals[: held(self._state.frame.reservoir)]
        sizes = np.sort(np.abs(residuals))
        if not len(sizes):
            return -math.inf, math.inf
        good, reach = 0, REJECTED * MAD_TO_SIGMA * sizes[len(sizes) // 2]
        while (within := int(np.searchsorted(sizes, reach, "right"))) > good:
            good, reach = within, TAIL_REACH * sizes[int(0.9 * (within - 1))]
        ordered = np.sort(residuals[np.abs(residuals) <= sizes[good - 1]])
        rank = int((good + 1) * (1 - coverage) / 2 + 1e-9)
        if rank == 0:
            return -math.inf, math.inf
        return float(self._state.unit * ordered[rank - 1]), float(self._state.unit * ordered[-rank])

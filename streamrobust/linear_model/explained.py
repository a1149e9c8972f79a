"""What the linear and the boosted learners can tell about an event, and about those that they learned."""

import math
import numbers
from collections.abc import Callable, Hashable
from typing import Any, Literal, overload

from river.conf import Interval
from river.utils.pretty import print_table

from streamrobust.compiler.jit import Matrix

from ..core.conformal import check_coverage
from ..core.fields import Event
from ..core.rows import like
from ..core.values import as_number, is_missing
from .base import CompiledClassifier, CompiledRegressor, Learner

Parts = dict[Hashable, float]


class Explained(Learner):
    _weigh: Callable[[Any, Any], float]  # like `_answer`, given the target, or a class's index, or −1

    def _explain(self, x: Event) -> tuple[Parts, float]:
        """Return the contributions, and the baseline that they are added to."""
        raise NotImplementedError

    @property
    def n_learned(self) -> int:
        """How many events have been learned."""
        return self._state.fields.events

    @property
    def n_downweighted(self) -> int:
        """How many of those got less than half of the full weight when they came."""
        return self._state.downweighted

    def clipped_one(self, x: Event) -> Parts:
        """Return the fields that lie outside their trusted range, each with the value that is used instead.

        That is NaN for one so far out that it is taken for missing.
        """
        self._lay_out(x)
        return self._state.clipped(x)

    def debug_one(self, x: Event, decimals: int = 5) -> str:
        """Return a table of each field's value, the one used if it was clipped, and its contribution."""
        (parts, baseline), clipped = self._explain(x), self.clipped_one(x)

        def cell(value: Any) -> str:
            if is_missing(value):
                return "missing"
            return f"{float(value):,.{decimals}f}" if isinstance(value, numbers.Real) else str(value)

        rows = [
            [str(name), cell(x.get(name, "absent")), cell(clipped.get(name, "")), cell(parts[name])]
            for name in sorted(parts, key=lambda name: -abs(parts[name]))
        ]
        columns = zip(*rows, ["Baseline", "", "", cell(baseline)], strict=True)
        return print_table(["Name", "Value", "Used as", "Contribution"], list(columns))


class ExplainedRegressor(Explained, CompiledRegressor):
    """Also gives its intervals as river's `conf` models do, which is what a pipeline passes on."""

    _bound: Callable[[Any, float], tuple[float, float]]  # like `_answer`, given the coverage

    def predict_interval_one(self, x: Event, coverage: float = 0.9) -> tuple[float, float]:
        """Return bounds that hold the target of a good event with that chance, which is at most 0.99.

        They come from the latest residuals, and are infinite until there are enough of them.
        """
        check_coverage(coverage)
        self._lay_out(x)
        return self._bound(self._state, coverage)

    def predict_interval_many(self, X: Any, coverage: float = 0.9) -> Any:
        """Return the lower and upper bound of each row, as two columns."""
        check_coverage(coverage)
        self._state.coverage = coverage
        return like(X, self._answer_many(X, 4)[:, 1:3], ["lower", "upper"])

    def _audit_learn_many(self, X: Any, y: Any, w: Any = 1.0, coverage: float | None = 0.9) -> Matrix:
        """Like `predict_learn_many`, with four columns: the prediction, its two bounds and the weight.

        The weight is NaN for a row that is not learned, and so are the bounds with no `coverage`.
        """
        if coverage is not None:
            check_coverage(coverage)
        self._state.coverage = coverage or 0.0
        return self._learn_many(X, y, w, answer=True, columns=4)

    @overload
    def predict_one(self, x: Event, with_interval: Literal[False] = False) -> float: ...
    @overload
    def predict_one(self, x: Event, with_interval: Literal[True], coverage: float = 0.9) -> Interval: ...

    def predict_one(self, x: Event, with_interval: bool = False, coverage: float = 0.9) -> float | Interval:
        """Predict the target, which is 0 before anything has been learned, or `with_interval` its bounds."""
        if with_interval:
            return Interval(*self.predict_interval_one(x, coverage))
        self._lay_out(x)
        return self._answer(self._state)

    def weight_one(self, x: Event, y: Any) -> float:
        """Return the weight, from 0 to 1, that `learn_one` would give an event. It is NaN with no target."""
        self._lay_out(x)
        target = as_number(y, "y")
        return self._weigh(self._state, target) if math.isfinite(target) else math.nan

    def contributions_one(self, x: Event) -> Parts:
        """Return what each field adds to the prediction, in the target's units: 0 at its usual value."""
        return self._explain(x)[0]


class ExplainedClassifier(Explained, CompiledClassifier):
    def weight_one(self, x: Event, y: Any) -> float:
        """Return the weight, from 0 to 1, that `learn_one` would give an event. It is NaN with no label.

        It is the chance that the label is no flip. The linear learner gives less where fields lie far out.
        """
        self._lay_out(x)
        return math.nan if is_missing(y) else self._weigh(self._state, self._index_of.get(y, -1))

    def contributions_one(self, x: Event, label: Hashable | None = None) -> Parts:
        """Return what each field adds to the log-odds of a label, by default the likeliest.

        A field at its usual value adds 0.
        """
        return self._explain(x, label)[0]

    def _explain(self, x: Event, label: Hashable | None = None) -> tuple[Parts, float]:
        likeliest = self.predict_one(x)
        if label is not None and label not in self._index_of:
            raise ValueError(f"the label {label!r:.80} has not been learned")
        if likeliest is None:
            return dict.fromkeys(x, 0.0), 0.0
        return self._explain_class(x, self._index_of[likeliest if label is None else label])

    def _explain_class(self, x: Event, index: int) -> tuple[Parts, float]:
        """Like `_explain`, for the event at hand."""
        raise NotImplementedError

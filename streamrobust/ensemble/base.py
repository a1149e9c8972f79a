"""What the boosted learners share: text as categories, and a linear learner that goes first."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Column, Matrix, Table
from streamrobust.saving.versions import Export

from ..core.debug import debug_table
from ..core.fields import Event
from ..core.rows import as_table_or_events
from ..core.values import Names
from ..linear_model.base import Learner, first_lesson
from . import steps
from .categories import FIRST_CODE, as_column_or_codes, with_codes
from .model import Boosted


def _holds_codes(values: Table | Column) -> bool:
    return bool(((values >= FIRST_CODE) & (values < math.inf)).any())


class BoostedLearner(Learner):
    """`_linear` gets every event, with its texts missing, and its answer is a term of the blend."""

    _state: Boosted
    _linear: Any

    @property
    def importances(self) -> dict[Hashable, float]:
        """Each field's share of what its splits and categories gain on events that they have not seen.

        The largest comes first. All are 0 at first.
        """
        gains = self._state.trees.gains + np.maximum(self._state.levels.gains(), 0.0)
        shares = zip(self._state.fields.names, (gains / (gains.sum() or 1.0)).tolist(), strict=True)
        return dict(sorted(shares, key=lambda item: -item[1]))

    @property
    def n_learned(self) -> int:
        """How many events have been learned."""
        return self._state.booster.sample.reservoir.seen

    @property
    def n_downweighted(self) -> int:
        """How many of those got less than half of the full weight when they came."""
        return self._state.downweighted

    def clipped_one(self, x: Event) -> dict[Hashable, float]:
        """Return the fields that lie outside their trusted range, each with the value that is used instead.

        That is NaN for one so far out that the linear part takes it for missing. The trees put either in an
        end bin, so the answer lies between that for no value and that for the most extreme one seen.
        """
        return self._linear.clipped_one(with_codes(x)[1])

    def debug_one(self, x: Event, decimals: int = 5) -> str:
        """Return a table of each field's value, the one used if it was clipped, and its contribution."""
        parts, whole = self._explain(x)
        return debug_table(x, parts, self.clipped_one(x), whole - sum(parts.values()), decimals)

    def _explain(self, x: Event) -> tuple[dict[Hashable, float], float]:
        raise NotImplementedError

    def _occluded(self, x: Event, answer: Callable[[Event], float]) -> tuple[dict[Hashable, float], float]:
        """Return by how much each field moves the answer from that with its usual value, and the answer."""
        whole, usual = (
            answer(x),
            dict(zip(self._state.fields.names, self._state.trees.usual.tolist(), strict=True)),
        )
        return {name: whole - answer({**x, name: usual[name]}) if name in usual else 0.0 for name in x}, whole

    def _read(self, x: Event, *, learn: bool = False) -> Event:
        """Lay out an event, and return it as the linear learner takes it."""
        coded, numbers = with_codes(x)
        if (
            learn
            and coded is not x
            and not self._state.has_categories()
            and _holds_codes(np.array([*coded.values()]))
        ):
            self._state.fields.read(coded)  # which refuses an event before anything has changed
            self._state.expect_categories()
        self._state.fields.read(coded, self._state if learn else None)
        return numbers

    def _read_table(self, X: Any) -> tuple[Names, Table | list[Event]]:
        return as_table_or_events(X, as_column_or_codes)

    def _feed(
        self, names: Names, X: Table | list[Event], y: Column, w: Column, out: Matrix, answer: bool
    ) -> None:
        if isinstance(X, list):
            super()._feed(names, X, y, w, out, answer)
            return
        state, linear = self._state, np.zeros((len(X), len(self._state.linear)))
        if not state.has_categories() and _holds_codes(X[w > 0.0]):
            state.fields.read(dict.fromkeys(names, 0.0))
            state.expect_categories()
        plan = state.fields.plan(names, len(X), state, answer, first_lesson(w))
        for number, (rows, *what) in enumerate(plan):
            if not number:  # the plan has checked the names
                self._linear._feed(names, np.where(X >= FIRST_CODE, math.nan, X), y, w, linear, True)
            steps.run(state, X[rows], linear[rows], y[rows], w[rows], out[rows], *what)

    def _export(self) -> Export:
        return super()._export() | {"linear": self._linear}

    def _restore(self, saved: Export) -> None:
        if type(saved["linear"]) is not type(self._linear):
            raise ValueError("the linear learner is of another kind")
        self._linear = saved["linear"]
        super()._restore(saved)

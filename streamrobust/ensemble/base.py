"""What the boosted learners share: text as categories, and a linear learner that goes first."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Column, Matrix, Table
from streamrobust.saving.versions import Export

from ..core.fields import Event
from ..core.rows import as_table_or_events
from ..core.values import Names, check_weight
from ..linear_model.base import first_lesson
from ..linear_model.explained import Explained
from . import steps
from .categories import FIRST_CODE, as_column_or_codes, with_codes
from .model import Boosted


def _holds_codes(values: Table | Column) -> bool:
    return bool(((values >= FIRST_CODE) & (values < math.inf)).any())


class BoostedLearner(Explained):
    """`_linear` gets every event, with its texts missing, and its answer is a term of the blend."""

    _state: Boosted
    _linear: Any
    _answer = staticmethod(steps.answer_pending)
    _weigh = staticmethod(steps.weigh_pending)

    @property
    def importances(self) -> dict[Hashable, float]:
        """Each field's share of what its splits and categories gain on events that they have not seen.

        The largest comes first. All are 0 at first.
        """
        gains = self._state.trees.gains + np.maximum(self._state.levels.gains(), 0.0)
        shares = zip(self._state.fields.names, (gains / (gains.sum() or 1.0)).tolist(), strict=True)
        return dict(sorted(shares, key=lambda item: -item[1]))

    def clipped_one(self, x: Event) -> dict[Hashable, float]:
        """Return the fields that lie outside their trusted range, each with the value that is used instead.

        That is NaN for one so far out that the linear part takes it for missing. The trees put either in an
        end bin, so the answer lies between that for no value and that for the most extreme one seen.
        """
        return self._linear.clipped_one(with_codes(x)[1])

    def _occluded(self, x: Event, answer: Callable[[Event], float]) -> tuple[dict[Hashable, float], float]:
        """Explain an answer by how far each field moves it from that with the field's usual value."""
        usual, whole = (
            dict(zip(self._state.fields.names, self._state.trees.usual.tolist(), strict=True)),
            answer(x),
        )
        parts = {name: whole - answer({**x, name: usual[name]}) if name in usual else 0.0 for name in x}
        return parts, whole - sum(parts.values())

    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        """Learn one event. A missing target, or a weight of 0, teaches nothing."""
        check_weight(w)
        target = self._target(x, y, w)
        numbers = self._lay_out(x, learn=target is not None)
        if target is not None:
            steps.learn_pending(self._state, target, w)
            self._linear.learn_one(numbers, y, w)

    def _target(self, x: Event, y: Any, w: float) -> float | None:
        """Return a target as the kernels take it, or None if it teaches nothing."""
        raise NotImplementedError

    def _ask_linear(self, numbers: Event) -> Any:
        raise NotImplementedError

    def _lay_out(self, x: Event, *, learn: bool = False) -> Event:
        """Lay out an event with the linear learner's answer, and return it as that learner takes it."""
        state, (coded, numbers) = self._state, with_codes(x)
        if (
            learn
            and coded is not x
            and not state.has_categories()
            and _holds_codes(np.array([*coded.values()]))
        ):
            state.fields.read(coded)  # which refuses an event before anything has changed
            state.expect_categories()
        state.fields.read(coded, state if learn else None)
        state.linear[:] = self._ask_linear(numbers)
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

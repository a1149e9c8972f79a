"""What the detectors of unlabelled events share: batches, and `min_change` for each slot."""

import abc
from collections.abc import Iterator
from typing import Any

from river import base

from streamrobust.compiler.jit import Floats
from streamrobust.saving.envelope import Saved

from ..core.fields import Fields
from ..core.parameters import check_parameters
from ..core.values import Names
from .explanation import MinChange, check_min_change, min_changes

MAX_FIELDS = 512


class Detector(Saved, base.AnomalyDetector):
    """A subclass's `_state` has a scratch array `min_change` over the fields, filled with −1."""

    min_change: MinChange
    _fields: Fields

    def _check_parameters(self) -> None:
        check_parameters(self)
        vars(self)["min_change"] = check_min_change(self.min_change)

    def learn_many(self, X: Any) -> None:
        """Learn each row of an Arrow table or batch, a pandas or polars frame, or an array."""
        self._many(X, answer=False, learn=True)

    def score_many(self, X: Any) -> Floats:
        """Score each row as if it came next, and learn none."""
        return self._many(X, answer=True, learn=False)

    def score_learn_many(self, X: Any) -> Floats:
        """Score each row, then learn it."""
        return self._many(X, answer=True, learn=True)

    @abc.abstractmethod
    def _many(self, X: Any, *, answer: bool, learn: bool) -> Floats: ...

    def _plan(
        self, names: Names, rows: int, *, answer: bool, learn: bool
    ) -> Iterator[tuple[slice, bool, bool]]:
        for part in self._fields.plan(names, rows, self._state if learn else None, answer):
            if self.min_change is not None:
                self._align_min_change()
            yield part

    def _align_min_change(self) -> None:
        by_slot = self._state.min_change
        if len(by_slot) and by_slot[0] < 0:  # a change of the fields has emptied it
            by_slot[:] = min_changes(self.min_change, self._fields.names)

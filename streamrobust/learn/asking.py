"""Rows put to an estimator: as a table where they can be, and else one event at a time."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streamrobust.ensemble.base import BoostedLearner
from streamrobust.pipeline.read.cells import Floats

from .flags import as_fields
from .tasks import Recipe, Task

REASONS = pa.list_(pa.struct({"field": pa.string(), "contribution": pa.float64()}))
MOST_REASONS = 5


class Answers:
    """For each row: its answer from before it was learned, its weight, and the fields behind the answer.

    `known` is how many classes the stream had shown before the row.
    """

    def __init__(self, rows: int, width: int) -> None:
        self.values, self.weights = np.full((rows, width), np.nan), np.full(rows, np.nan)
        self.reasons = np.full(rows, None)
        self.known = np.zeros(rows, np.int64)


class Questions:
    """The rows of one batch. Those with sparse flags, and those that are to be explained, go one at a time.

    `column_of` names the column that a field was made from.
    """

    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        names: tuple[str, ...],
        values: Floats,
        flags: list[str | None],
        column_of: Callable[[Hashable], str] = str,
    ) -> None:
        self._task, self._recipe, self._column_of = task, recipe, column_of
        self._names, self._values, self._flags = names, values, flags
        self._table = pa.record_batch(list(values.T), names=list(names))
        self._is_single = np.not_equal(np.array(flags, object), np.array(None)) | recipe.explain
        self._changes = 1 + np.flatnonzero(np.diff(self._is_single))

    def ask(self, model: Any, at: slice, lessons: Floats | None, found: Answers) -> None:
        """Answer these rows, and learn each that has one of `lessons` after its answer."""
        first, last = self._changes.searchsorted([at.start + 1, at.stop])
        for start, stop in pairwise([at.start, *self._changes[first:last].tolist(), at.stop]):
            run = slice(start, stop)
            y = None if lessons is None else self._task.decode(model, lessons[run])
            if not self._is_single[start]:
                self._task.answer_many(model, self._table[run], y, found.values[run], found.weights[run])
                continue
            for row, target in enumerate([None] * (stop - start) if y is None else y.tolist(), start):
                self._ask_one(model, row, target, found)

    def _ask_one(self, model: Any, row: int, target: Any, found: Answers) -> None:
        values = self._values[row]  # Trees look for the codes of texts only among values that are no `float`.
        x = dict(
            zip(self._names, values if isinstance(model, BoostedLearner) else values.tolist(), strict=True)
        )
        x |= as_fields(self._flags[row])
        self._task.answer_one(model, x, found.values[row])
        if self._recipe.explain:
            found.reasons[row] = self._reasons(model.contributions_one(x))
        if target is not None and target == target:
            if self._recipe.weights:
                found.weights[row] = model.weight_one(x, target)
            model.learn_one(x, target)

    def _reasons(self, contributions: dict[Hashable, float]) -> list[dict[str, Any]]:
        """Add up the fields of each column, and return the largest contributions."""
        totals: dict[str, float] = {}
        for field, part in contributions.items():
            column = self._column_of(field)
            totals[column] = totals.get(column, 0.0) + part
        largest = sorted(totals.items(), key=lambda item: -abs(item[1]))[:MOST_REASONS]
        return [{"field": column, "contribution": part} for column, part in largest if part]

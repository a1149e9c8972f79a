"""Rows put to an estimator: as a table where they can be, and else one event at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streamrobust.core.fields import Event
from streamrobust.ensemble.base import BoostedLearner
from streamrobust.pipeline.read.cells import Floats, Labels

from .calendar import SHARES
from .flags import as_fields
from .rows import text_at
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
        flags: Labels,
        column_of: Callable[[Hashable], str] = str,
    ) -> None:
        self._task, self._recipe, self._column_of = task, recipe, column_of
        self._names, self._values, self._flags = names, values, flags
        self._table = pa.record_batch(list(values.T), names=list(names))
        self._is_single = (
            flags.codes >= 0 if len(flags.codes) else np.zeros(len(values), bool)
        ) | recipe.explain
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
        x |= as_fields(text_at(self._flags, row))
        self._task.answer_one(model, x, found.values[row])
        if self._recipe.explain:
            found.reasons[row] = self._reasons(model, x)
        if target is not None and target == target:
            if self._recipe.weights:
                found.weights[row] = model.weight_one(x, target)
            model.learn_one(x, target)

    def _reasons(self, model: Any, x: Event) -> list[dict[str, Any]]:
        """Add up the contributions of each column's fields, and return the largest.

        A wide model measures each flag from 0, though every row has one, so an average flag is taken off.
        """
        of_class = (model.predict_one(x),) if self._task.classes else ()
        parts = list(model.contributions_one(x, *of_class).items())
        if getattr(model._state, "wide", False):
            usual = model.contributions_one(self._even_flags, *of_class)
            parts += [(flag, -usual[flag]) for flag in self._even_flags]
        totals: dict[str, float] = defaultdict(float)
        for field, part in parts:
            totals[self._column_of(field)] += part
        largest = sorted(totals.items(), key=lambda item: -abs(item[1]))[:MOST_REASONS]
        return [{"field": column, "contribution": part} for column, part in largest if part]

    @cached_property
    def _even_flags(self) -> dict[str, float]:
        """Return the share of rows that each flag of the table would have if all values were as common."""
        columns = {name: self._column_of(name) for name in self._names}
        flags = {name: column for name, column in columns.items() if name.startswith(f"{column}=")}
        counts = Counter(flags.values())
        times = {
            name: SHARES.get(name.removeprefix(f"{column}."))
            for name, column in columns.items()
            if name != column
        }
        return {name: share for name, share in times.items() if share} | {
            name: 1 / counts[column] for name, column in flags.items()
        }

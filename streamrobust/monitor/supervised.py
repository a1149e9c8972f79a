"""What `Learner` and `Predictor` share: targets, a line for each prediction, and how good they were."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .cells import Cells, Floats, Ints, Mask, to_labels
from .keyed import KeyedProcessor, Rows
from .keys import Group
from .reader import Extras, FieldSource
from .tasks import Regression, Task

JUDGED_ROWS = 10_000  # the latest predictions with a target, which the summary reports on


class Pupil:
    """One key's estimator, and whether it has learned anything."""

    def __init__(self, model: Any, *, taught: bool = False) -> None:
        self.model = model
        self.taught = taught

    def export(self) -> dict[str, Any]:
        return {"model": self.model, "taught": self.taught}

    def restore(self, saved: dict[str, Any]) -> None:
        self.model, self.taught = saved["model"], saved["taught"]


class Supervised(KeyedProcessor[Pupil]):
    """A processor whose settings also have a target and an id, either of which may be None."""

    def __init__(
        self, settings: dict[str, Any], fields: FieldSource, named: Sequence[str], threads: int | None
    ) -> None:
        super().__init__(settings, fields, named, threads)
        self._task: Task = Regression()
        self._outcomes = np.empty((0, 2))

    def _new_model(self) -> Pupil:
        return Pupil(self._task.new_model())

    def _schema(self) -> pa.Schema:
        id = {"id": pa.string()} if self._settings["id"] else {}
        return pa.schema(self._identity() | id | self._task.columns)

    def _encode(self, cells: Cells, column: pa.Array, labelled: Mask, strict_from: int = 0) -> Floats:
        """Return the targets. From a given row on, one that the task cannot use rejects its row."""
        targets, is_bad = np.full(len(column), np.nan), np.zeros(len(column), bool)
        targets[labelled], is_bad[labelled] = self._task.encode(
            column if labelled.all() else column.take(np.flatnonzero(labelled))
        )
        is_bad[:strict_from] = False
        cells.reject(is_bad, f"{self._settings['target']!r} {self._task.complaint}", column)
        return targets

    def _read_ids(self, cells: Cells) -> Extras:
        if not self._settings["id"]:
            return {}
        codes, ids = to_labels(cells.column(self._settings["id"]))
        return {"id": np.array([*ids, None], object)[codes]}

    def _ask(self, rows: Rows, work: list[tuple[Pupil, Group]], *, learn: bool) -> Floats:
        """Return each row's answer from before it was learned, or NaN if nothing had been learned yet."""
        answers, targets = np.full((len(rows.values), self._task.width), np.nan), rows.extras["target"]
        if not rows.names:
            return answers
        X = pa.record_batch(list(rows.values.T), names=list(rows.names))

        def ask(pupil: Pupil, at: slice) -> None:
            self._task.answer(pupil.model, X[at], targets[at] if learn else None, answers[at])
            if not pupil.taught:
                lessons = np.flatnonzero(~np.isnan(targets[at]))
                pupil.taught = bool(len(lessons))
                answers[at][: lessons[0] + 1 if pupil.taught else None] = np.nan

        self._spread(ask, work)
        return answers

    def _judge(self, rows: Rows, answers: Floats) -> None:
        targets = rows.extras["target"]
        judged = rows.in_input_order(~np.isnan(targets) & ~np.isnan(answers[:, 0]))[-JUDGED_ROWS:]
        outcomes = self._task.outcomes(answers[judged], targets[judged])
        self._outcomes = np.concatenate([self._outcomes, outcomes])[-JUDGED_ROWS:]

    def _lines(self, rows: Rows, chosen: Ints, answers: Floats) -> pa.RecordBatch:
        columns = self._identify(rows, chosen)
        if self._settings["id"]:
            columns["id"] = pa.array(rows.extras["id"][chosen], pa.string())
        return pa.record_batch(columns | self._task.lines(answers[chosen], rows.extras["target"][chosen]))

    def _report(self) -> list[str]:
        if not (count := len(self._outcomes)):
            return []
        return [f"Last {count:,} predictions: {self._task.report(self._outcomes)}"]

    def _export(self) -> dict[str, Any]:
        return super()._export() | {"classes": self._task.classes, "outcomes": self._outcomes}

    def _restore(self, saved: dict[str, Any]) -> None:
        super()._restore(saved)
        self._task.classes, self._outcomes = saved["classes"], saved["outcomes"]

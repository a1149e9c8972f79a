"""The stages of `Learner` and `Predictor` that predict, judge the predictions and write them."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.pipeline.read.cells import Floats
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.stages import KeyedBatch, KeyStage, Output

from .rows import LabelledRows
from .targets import Targets
from .tasks import AUDITS, Recipe, Runs
from .waiting import NONE, Waiting

JUDGED_ROWS = 10_000  # the latest predictions with a target, which the summary reports on


class KeyEstimator(msgspec.Struct):
    """One key's estimator, and whether it has learned anything."""

    model: Any
    taught: bool = False


class PredictionsState(msgspec.Struct):
    outcomes: np.ndarray = msgspec.field(default_factory=lambda: np.empty((0, 2)))
    learned: int = 0  # rows
    runs: Runs = msgspec.field(default_factory=Runs)


class Answers(NamedTuple):
    """Each row's answer from before it was learned, or NaN if nothing had been learned yet."""

    values: Floats
    audits: Floats


class Predictions(KeyStage[KeyEstimator, LabelledRows, Answers]):
    """Answers each row, and then learns it if `learn` is set."""

    name = "predictions"
    KeyState = KeyEstimator

    def __init__(self, targets: Targets, waiting: Waiting | None, recipe: Recipe, *, learn: bool) -> None:
        self.state = PredictionsState()
        self._targets, self._waiting, self._recipe, self._learn = targets, waiting, recipe, learn

    def new_key(self) -> KeyEstimator:
        return KeyEstimator(self._targets.task.new_model(self._recipe))

    def no_answers(self, batch: KeyedBatch[LabelledRows]) -> Answers:
        widths = self._targets.task.width, len(AUDITS)
        return Answers(*(np.full((len(batch.rows), width), np.nan) for width in widths))

    def run(self, batch: KeyedBatch[LabelledRows], found: Answers) -> None:
        task, targets, state = self._targets.task, batch.rows.targets, self.state
        answers = found.values
        self._ask(batch, *found)
        if self._learn:
            state.learned += int((~np.isnan(targets)).sum())
            if task.classes:
                state.runs.add(targets[batch.in_input_order()])
        if self._waiting:
            self._waiting.recall(batch, answers)
        judged = batch.in_input_order(~np.isnan(targets) & ~np.isnan(answers[:, 0]))[-JUDGED_ROWS:]
        outcomes = task.outcomes(answers[judged], targets[judged])
        state.outcomes = np.concatenate([state.outcomes, outcomes])[-JUDGED_ROWS:]

    def _ask(self, batch: KeyedBatch[LabelledRows], answers: Floats, audits: Floats) -> None:
        task, targets = self._targets.task, batch.rows.targets
        if not batch.rows.names:
            return
        X = pa.record_batch(list(batch.values.T), names=list(batch.rows.names))

        def ask(estimator: KeyEstimator, at: slice) -> None:
            lessons = targets[at] if self._learn else None
            task.answer(estimator.model, X[at], lessons, self._recipe.coverage, answers[at], audits[at])
            if not estimator.taught:
                labelled = np.flatnonzero(~np.isnan(targets[at]))
                estimator.taught = bool(len(labelled))
                answers[at][: labelled[0] + 1 if estimator.taught else None] = np.nan

        batch.for_each_key(self, ask)

    def report(self) -> list[str]:
        """Say how good the latest predictions were."""
        if not (count := len(self.state.outcomes)):
            return []
        first, *others = self._targets.task.report(self.state.outcomes)
        return [f"Last {count:,} predictions: {first}", *others]


class PredictionLines(Output[LabelledRows, Answers]):
    """A line for each row, except the labels that were joined to an earlier event."""

    def __init__(self, keys: KeyColumns, targets: Targets, recipe: Recipe, *, with_id: bool) -> None:
        self._keys, self._targets, self._with_id = keys, targets, with_id
        self._audits = recipe.columns

    def schema(self) -> pa.Schema:
        id = {"id": pa.string()} if self._with_id else {}
        return pa.schema(
            self._keys.types() | id | self._targets.task.columns | dict.fromkeys(self._audits, pa.float64())
        )

    def lines(self, batch: KeyedBatch[LabelledRows], found: Answers) -> pa.RecordBatch:
        chosen = batch.in_input_order(batch.rows.events == NONE if len(batch.rows.events) else None)
        columns = self._keys.columns(batch.rows.positions, batch.rows.keys, chosen)
        if self._with_id:
            columns["id"] = batch.rows.ids.to_arrow(chosen)
        answers, audits = found.values[chosen], found.audits[chosen]
        columns |= self._targets.task.lines(answers, batch.rows.targets[chosen])
        for name in self._audits:
            values = audits[:, AUDITS.index(name)]
            columns[name] = pa.array(values, mask=~np.isfinite(values))
        return pa.record_batch(columns)

"""The stages of `Learner` and `Predictor` that predict, judge the predictions and write them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.linear_model.robust_regressor import LONGEST_HORIZON
from streamrobust.pipeline.read.cells import Floats
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.stages import KeyedBatch, KeyStage, Output
from streamrobust.saving.migrations.learning import PREDICTIONS
from streamrobust.saving.versions import Migrations
from streamrobust_connectors import StreamError

from .asking import REASONS, Answers, Questions
from .intervals import Margin, Sample
from .measures import JUDGED_ROWS, Runs, report, with_outcomes
from .rows import LabelledRows, as_labels
from .targets import Targets
from .tasks import OWN_BOUNDS, Recipe, Regression, Task, class_codes
from .trial import MOST_NUMBERED_CLASSES, is_quantity

Batch = KeyedBatch[LabelledRows]


class KeyEstimator(msgspec.Struct):
    """One key's estimator, whether it has learned anything, and what its intervals are widened by."""

    model: Any
    taught: bool = False
    asked: int = 0  # events, while it had learned nothing
    sample: Sample = msgspec.field(default_factory=Sample)
    margin: Margin = msgspec.field(default_factory=Margin)


class PredictionsState(msgspec.Struct):
    outcomes: np.ndarray = msgspec.field(default_factory=lambda: np.empty((0, 2)))
    learned: int = 0  # rows
    runs: Runs = msgspec.field(default_factory=Runs)
    defaults: dict[str, Any] = {}  # of the recipe, where the run began with others than today's

    _migrations: ClassVar[Migrations] = PREDICTIONS


class Predictions(KeyStage[KeyEstimator, LabelledRows, Answers]):
    """Answers each row, and then learns it if `learn` is set.

    `columns` gives the names of the stream's columns, and of the time, that fields are made from.
    """

    name = "predictions"
    KeyState = KeyEstimator

    def __init__(
        self, targets: Targets, recipe: Recipe, columns: Callable[[], Sequence[str]], *, learn: bool
    ) -> None:
        self.state = PredictionsState()
        self._targets, self._recipe, self._columns, self._learn = targets, recipe, columns, learn
        self._inherited_classes = len(targets.state.classes)

    @property
    def recipe(self) -> Recipe:
        today = Recipe._field_defaults
        kept = {
            name: it for name, it in self.state.defaults.items() if getattr(self._recipe, name) == today[name]
        }
        return self._recipe._replace(**kept)

    def new_key(self) -> KeyEstimator:
        return KeyEstimator(self._targets.task.new_model(self.recipe))

    def no_answers(self, batch: Batch) -> Answers:
        return Answers(len(batch.rows), self._targets.task.width)

    def run(self, batch: Batch, found: Answers) -> None:
        task, rows, state = self._targets.task, batch.rows, self.state
        targets = np.where(rows.labelled, rows.targets, np.nan)
        if rows.names:
            self._ask(task, batch, targets if self._learn else None, found)
        if self._recipe.coverage or len(rows.events):
            for (_, at), estimator in zip(batch.key_rows, batch.states(self), strict=True):
                self._complete(task, estimator, rows, at, found.values)
        found.known[:] = self._inherited_classes
        if self._learn:
            state.learned += int((~np.isnan(targets)).sum())
            if task.classes:
                self._count_classes(task, batch, targets, found)
        judged = batch.in_input_order(~np.isnan(targets) & ~np.isnan(found.values[:, 0]))[-JUDGED_ROWS:]
        state.outcomes = with_outcomes(state.outcomes, task, found.values[judged], targets[judged])

    def _ask(self, task: Task, batch: Batch, lessons: Floats | None, found: Answers) -> None:
        rows = batch.rows
        column_of = functools.cache(functools.partial(_column_of, self._columns()))
        questions = Questions(task, self._recipe, rows.names, batch.values, rows.flags, column_of)

        def ask(estimator: KeyEstimator, at: slice) -> None:
            if lessons is None:
                return questions.ask(estimator.model, at, None, found)
            learned = at.start + np.flatnonzero(~np.isnan(lessons[at]))
            untaught = slice(at.start, at.start if estimator.taught else [*learned[:1] + 1, at.stop][0])
            if not estimator.taught and len(rows.events):
                self._measure_delay(estimator, rows, untaught)
            questions.ask(estimator.model, at, lessons, found)
            found.values[untaught], found.reasons[untaught] = np.nan, None
            estimator.taught |= bool(len(learned))
            if isinstance(task, Regression) and len(learned):
                estimator.sample.add(rows.names, batch.values, lessons, rows.flags, learned)
            return None

        batch.for_each_key(self, ask)

    def _measure_delay(self, estimator: KeyEstimator, rows: LabelledRows, untaught: slice) -> None:
        """Give a new model the delay of its first label as its horizon, unless it has been given one."""
        for event, is_late in zip(rows.events[untaught], rows.is_late[untaught], strict=True):
            if not is_late:
                event.number, estimator.asked = estimator.asked, estimator.asked + 1
            elif event.number is not None and getattr(estimator.model, "horizon", None) == 0:
                delay = min(max(estimator.asked - event.number - 1, 0), LONGEST_HORIZON)
                estimator.model = estimator.model.clone({"horizon": delay})

    def _complete(
        self, task: Task, estimator: KeyEstimator, rows: LabelledRows, at: slice, answers: Floats
    ) -> None:
        """Widen a key's bounds. Keep the answer of an event that waits, and judge it when that is learned."""
        coverage = self._recipe.coverage
        if coverage and estimator.margin.coverage != coverage:
            estimator.margin = Margin(coverage)
            if not self._learn and estimator.sample.seen:
                self._backcast(estimator)
        if not len(rows.events):
            estimator.margin.widen(answers[at])
            return
        columns = (column[at].tolist() for column in (rows.events, rows.is_late, rows.labelled, rows.targets))
        padding, none = (np.full(task.width, fill).tobytes() for fill in (task.padding, np.nan))
        for answer, event, is_late, teaches, target in zip(answers[at], *columns, strict=True):
            if is_late:
                given = event.answer + padding[len(event.answer) :] if event.answer else none
                answer[:], event.answer = np.frombuffer(given), b""
                if coverage:
                    estimator.margin.add(target, *answer[OWN_BOUNDS].tolist())
                continue
            if coverage:
                estimator.margin.widen(answer)
            event.answer = b"" if teaches else answer.tobytes()

    def _backcast(self, estimator: KeyEstimator) -> None:
        sample, recipe = estimator.sample, Recipe(coverage=self._recipe.coverage)
        task = Regression([], recipe)
        found = Answers(len(sample.targets), task.width)
        questions = Questions(task, recipe, sample.names, sample.values, as_labels(sample.flags))
        questions.ask(estimator.model, slice(0, len(sample.targets)), None, found)
        estimator.margin.fit(sample.targets, found.values[:, OWN_BOUNDS])

    def _count_classes(self, task: Task, batch: Batch, targets: Floats, found: Answers) -> None:
        runs, order = self.state.runs, batch.arrival
        before = max(self._inherited_classes, len(np.trim_zeros(runs.counts, "b")))
        found.known[order] = np.maximum.accumulate(np.append(before, class_codes(targets[order]) + 1))[:-1]
        was_few = np.count_nonzero(runs.counts) <= MOST_NUMBERED_CLASSES
        runs.add(targets[order])
        counts = {label: count for label, count in zip(task.classes, runs.counts, strict=False) if count}
        if self._targets.is_guess and was_few and len(counts) > MOST_NUMBERED_CLASSES and is_quantity(counts):
            raise StreamError(
                f"the first targets looked like classes, but {len(counts)} values have come that look like "
                "a quantity: pass --task regression, or --task classification"
            )

    def report(self) -> list[str]:
        """Say how good the latest predictions were."""
        return report(self._targets.task, self.state.outcomes)


def _column_of(columns: Sequence[str], field: Hashable) -> str:
    """A flag is named `column=value`, and a field of the calendar `time.part`."""
    name = str(field)
    owners = (it for it in columns if name == it or name.startswith((f"{it}=", f"{it}.")))
    return max(owners, key=len, default=name)


class PredictionLines(Output[LabelledRows, Answers]):
    """A line for each event."""

    def __init__(self, keys: KeyColumns, targets: Targets, recipe: Recipe, *, with_id: bool) -> None:
        self._keys, self._targets, self._recipe, self._with_id = keys, targets, recipe, with_id

    def schema(self) -> pa.Schema:
        columns = self._keys.types() | ({"id": pa.string()} if self._with_id else {})
        columns |= self._targets.task.columns | ({"weight": pa.float64()} if self._recipe.weights else {})
        return pa.schema(columns | ({"fields": REASONS} if self._recipe.explain else {}))

    def lines(self, batch: Batch, found: Answers) -> pa.RecordBatch:
        rows = batch.rows
        chosen = batch.in_input_order(~rows.is_late if len(rows.is_late) else None)
        columns = self._keys.columns(rows.positions, rows.keys, chosen)
        if self._with_id:
            columns["id"] = rows.ids.to_arrow(chosen)
        columns |= self._targets.task.lines(found.values[chosen], rows.targets[chosen], found.known[chosen])
        if self._recipe.weights:
            columns["weight"] = pa.array(found.weights[chosen], from_pandas=True)
        if self._recipe.explain:
            columns["fields"] = pa.array(found.reasons[chosen].tolist(), REASONS)
        return pa.record_batch(columns)

"""Predict each row, then learn it, with one model for each key."""

from collections import Counter
from itertools import islice
from typing import Annotated, Any, Literal

import numpy as np

from streamrobust.core.conformal import check_coverage
from streamrobust.core.values import check_choice, check_count
from streamrobust.linear_model.robust_regressor import LONGEST_HORIZON
from streamrobust.pipeline.keys import MAX_KEYS
from streamrobust.pipeline.pipeline import Pipeline
from streamrobust.pipeline.read.categories import EncodedFields
from streamrobust.pipeline.read.cells import fold, listing
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.read.reader import Reader
from streamrobust.pipeline.read.times import Times
from streamrobust.pipeline.settings import (
    Identity,
    Key,
    Model,
    Names,
    Policy,
    Values,
    declared,
    texts,
    unless,
)
from streamrobust.pipeline.stages import ReadStage, Stages
from streamrobust_connectors import Result, StreamError

from .calendar import Calendar
from .model import KeyedModel, describe_coefficients
from .predictions import Answers, PredictionLines, Predictions
from .rows import LabelledRows
from .targets import Ids, Targets
from .tasks import TASKS, Recipe
from .waiting import MAX_WAITING, Waiting

BIASED = 0.1  # of the total, by which predictions may miss it before a note says why
SETS_DESCRIBED = 4  # of coefficients: each key has one, or one for each class


class Learner(Pipeline[LabelledRows, Answers]):
    """Predicts each row from the earlier rows of its key, and then learns it if it has a target.

    This is the processor behind `streamrobust learn`, and its parameters are that command's flags.
    For the linear learner, columns of text become flags, one for each value that comes twice.

    Parameters
    ----------
    target
        The column to predict.
    task
        "regression" or "classification". By default the first targets show which, and the output is held
        back until they have: for up to 100 targets, or while they are all alike.
    id
        The column by which a label that comes later, as a row of its own, finds its event.
    max_waiting
        The most events that wait for a label. Beyond it, the oldest is dropped.
    learner
        "linear" or "boosted" trees.
    estimate, horizon
        As for the regressors. Either makes the task a regression.
    categories
        Columns of numbers that are names, such as postcodes.
    time
        A column of times, which gives fields for the hour, the day of the week and the season.
    coverage
        Write the `lower` and `upper` bound of an interval that holds this share of the targets.
    weights
        Write the `weight` that each row was learned with.
    key, fields, ignore, missing, time_format, time_zone, max_keys, threads
        As for `Monitor`.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from streamrobust.monitor import Learner
    >>> from streamrobust_connectors import transform
    >>> fares = [-9999 if km % 10 == 0 else 3 + 2 * km for km in range(100)]
    >>> table = pa.table({"km": [*range(100), 250], "fare": [*fares, None]})
    >>> learner = Learner(target="fare")
    >>> output = pa.Table.from_batches(transform(learner, table))
    >>> round(output["prediction"][-1].as_py())
    503
    >>> round(learner.model().models[""].weights["km"], 2)
    2.0
    """

    def __init__(
        self,
        *,
        target: Identity[str],
        task: Identity[Literal["regression", "classification"] | None] = None,
        key: Identity[Key] = None,
        id: Identity[str | None] = None,
        fields: Model[Names] = (),
        ignore: Model[Names] = (),
        missing: Model[Values] = (),
        learner: Identity[Annotated[Literal["linear", "boosted"], unless("linear")]] = "linear",
        estimate: Identity[Annotated[Literal["typical", "mean"], unless("typical")]] = "typical",
        horizon: Identity[Annotated[int, unless(0)]] = 0,
        categories: Identity[Key] = None,
        time: Identity[Key] = None,
        time_format: Policy[str | None] = None,
        time_zone: Policy[str | None] = None,
        coverage: Policy[float | None] = None,
        weights: Policy[bool] = False,
        max_keys: Policy[int] = MAX_KEYS,
        max_waiting: Policy[int] = MAX_WAITING,
        threads: int | None = None,
    ) -> None:
        settings = declared("learn", Learner.__init__, locals())
        fields, ignore, excluded = (
            settings["fields"],
            settings["ignore"],
            [target, *texts(id), *(times := texts(time))],
        )
        check_choice("task", task, (None, *TASKS))
        check_count("max_waiting", max_waiting, 1, 10**8)
        check_choice("learner", learner, ("linear", "boosted"))
        check_choice("estimate", estimate, ("typical", "mean"))
        check_count("horizon", horizon, 0, LONGEST_HORIZON)
        if coverage is not None:
            check_coverage(coverage)
        recipe = Recipe(learner == "boosted", estimate, horizon, coverage, weights)
        task = task or ("regression" if estimate == "mean" or horizon else None)

        self._times, self._is_guess = times, task is None
        keys, nominal = KeyColumns(settings["key"]), texts(categories)
        self._fields = EncodedFields(
            keys, fields, excluded, ignore, categories="codes" if recipe.boosted else "flags", nominal=nominal
        )
        reader = Reader(
            keys,
            self._fields,
            [*excluded, *fields, *nominal],
            ignore,
            settings["missing"],
            needs_fields=not times,
        )
        self._targets = Targets(target, task, strict=True)
        waiting = Waiting(max_waiting) if id else None
        self._predictions = Predictions(self._targets, waiting, recipe, learn=True)
        joins: list[ReadStage[Any]] = [Ids(id), waiting] if id and waiting else []
        dates: list[ReadStage[Any]] = []
        if times:
            dates = [
                Times(times, time_format, time_zone, required=False),
                Calendar(settings["time"], linear=not recipe.boosted),
            ]
        stages = Stages(
            rows=LabelledRows,
            read=[self._targets, self._fields, *dates, *joins],
            gather=[self._targets],
            findings=self._predictions.no_answers,
            for_each_key=[self._predictions],
            output=PredictionLines(keys, self._targets, recipe, with_id=bool(id)),
        )
        super().__init__(settings, reader, stages, threads)

    def model(self) -> KeyedModel:
        """Return what has been learned, for `streamrobust.save` and `Predictor`."""
        if not (models := self._estimators()):
            raise StreamError(
                f"nothing was learned, since no row had both {self._settings['target']!r} and a field"
            )
        named = {
            name: self._settings[name] for name in ("target", "key", "missing", "time_format", "time_zone")
        }
        named |= {"time": self._times, "nominal": self._fields.nominal()}
        return KeyedModel(models, numbers=self._fields.used(), categories=self._fields.encoded(), **named)

    def _estimators(self) -> dict[str, Any]:
        with self._as_ended():
            return {key: one.model for key, one in self._predictions.states(self._models) if one.taught}

    def finish(self) -> Result:
        """Return the lines that were still held back."""
        result = super().finish()
        with self._as_ended():
            if not self._predictions.state.learned:
                raise StreamError(f"no row has a value of {self._settings['target']!r} to learn")
        return result

    def summary(self) -> list[str]:
        if (trial := self._targets.state.trial) and not trial.texts:
            return super().summary()
        with self._as_ended():
            return super().summary()

    def _describe(self) -> list[str]:
        if self._targets.state.trial:
            return super()._describe()
        task, state = self._targets.task, self._predictions.state
        line = f"Task: {task.name} of {self._settings['target']}"
        line += f", with {len(task.classes)} classes" * bool(task.classes)
        lines = [line + " (a guess, which --task overrides)" * self._is_guess]
        lines.append(f"Learned: {state.learned:,} rows")
        if unusable := self._targets.state.unusable:
            lines.append(f"Note: {unusable} of the first targets were not numbers, and counted as missing.")
        if state.runs.are_long:
            lines.append(
                "Note: The classes came in long runs, so the accuracy flatters the model, which favours the "
                "last of them. If the file is sorted by class, shuffle it."
            )
        spellings = Counter(map(fold, task.classes))
        if alike := sorted(repr(label) for label in task.classes if spellings[fold(label)] > 1):
            lines.append(f"Note: Some classes differ only in letter case or spacing: {listing(alike)}.")
        lines += [*super()._describe(), *self._predictions.report(), *self._distrust()]
        described = (line for item in self._estimators().items() for line in describe_coefficients(*item))
        lines += islice(described, SETS_DESCRIBED)
        if next(described, None):
            lines.append("More coefficients: save the model, and pass it to streamrobust inspect")
        return lines

    def _distrust(self) -> list[str]:
        models = self._estimators().values()
        count, learned = (
            sum(model.n_downweighted for model in models),
            sum(model.n_learned for model in models),
        )
        lines = [f"Weighed down: {count:,} rows ({count / max(learned, 1):.1%})"]
        targets, predictions = self._predictions.state.outcomes.T
        is_typical = self._targets.task.name == "regression" and not self._settings["estimate"]
        if (
            is_typical
            and len(targets)
            and abs(np.sum(targets - predictions)) > BIASED * np.abs(targets).sum()
        ):
            lines.append(
                "Note: If the large targets are real, as with money or counts, pass --estimate mean."
            )
        return lines

"""Predict each row, then learn it, with one model for each key."""

import copy
from collections import Counter
from itertools import islice
from typing import Any, Literal

import numpy as np

from streamrobust.pipeline.checkpoint import pack_part
from streamrobust.pipeline.durations import parse_duration
from streamrobust.pipeline.keys import MAX_KEYS
from streamrobust.pipeline.pipeline import Pipeline
from streamrobust.pipeline.read.cells import fold, listing
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.read.reader import Reader
from streamrobust.pipeline.read.times import Times
from streamrobust.pipeline.settings import (
    Allowance,
    Identity,
    Key,
    Model,
    Names,
    Policy,
    Value,
    Values,
    declared,
    texts,
)
from streamrobust.pipeline.stages import GatherStage, ReadStage, Stages
from streamrobust.saving.structs import export_struct
from streamrobust_connectors import Batch, Result, StreamError
from streamrobust_connectors.labelled import LABELS

from .asking import Answers
from .calendar import Calendar
from .categories import EncodedFields
from .events import BareRows, Ids, read_labels
from .flags import SparseFlags
from .join import MAX_WAITING, Join
from .model import KEPT_SETTINGS, KeyedModel, as_keyed, describe_coefficients
from .predictions import KeyEstimator, PredictionLines, Predictions
from .rows import LabelledRows
from .settings import as_trained, check, recipe_of, task_of
from .targets import Targets

BIASED = 0.1  # of the total, by which predictions may miss it before a note says why
SETS_DESCRIBED = 4  # of coefficients: each key has one, or one for each class


class Learner(Pipeline[LabelledRows, Answers]):
    """Predicts each row from the earlier rows of its key, and then learns it if it has a target.

    This is the processor behind `streamrobust learn`, and its parameters are that command's flags.

    Parameters
    ----------
    target
        The column to predict.
    task
        "regression" or "classification". By default the first targets show which, and the output is held
        back until they have: for up to 100 targets, or while they are all alike.
    model
        Go on from what `model()` returned, or from one estimator, or from the file of either. It gives the
        target, the key and all else that it was trained with.
    id
        The column by which a label, as a row of its own, finds its event.
    wait, unlabelled
        How long each event waits for its label, by the `time` column, and its target if none has come.
        With either, an event is learned when its wait ends.
    labels
        Whether the labels have a source of their own: the `labels` of `streamrobust_connectors.run`.
    max_waiting
        The most events that are kept for their labels. Beyond it, the oldest wait is cut short.
    learner
        "linear" or "boosted" trees.
    estimate, horizon, denoise
        As for the estimators. With an `id`, the horizon is by default the delay of each key's first label.
    categories
        Columns of numbers that are names, such as postcodes.
    time
        A column of times, which gives fields for the hour, the day of the week and the season.
    coverage
        Write the `lower` and `upper` bound of an interval that holds this share of the targets.
    weights, explain
        Write the `weight` that each row was learned with, and the `fields` that moved its prediction most.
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
        target: Identity[str | None] = None,
        task: Identity[Literal["regression", "classification"] | None] = None,
        model: Any = None,
        key: Identity[Key] = None,
        id: Identity[str | None] = None,
        wait: Policy[Allowance] = None,
        unlabelled: Policy[Value] = None,
        labels: Policy[bool] = False,
        fields: Model[Names] = (),
        ignore: Model[Names] = (),
        missing: Model[Values] = (),
        learner: Identity[Literal["linear", "boosted"]] = "linear",
        estimate: Identity[Literal["auto", "mean", "typical"]] = "auto",
        denoise: Identity[bool] = False,
        horizon: Identity[int] = 0,
        categories: Identity[Key] = None,
        time: Identity[Key] = None,
        time_format: Policy[str | None] = None,
        time_zone: Policy[str | None] = None,
        coverage: Policy[float | None] = None,
        weights: Policy[bool] = False,
        explain: Policy[bool] = False,
        max_keys: Policy[int] = MAX_KEYS,
        max_waiting: Policy[int] = MAX_WAITING,
        threads: int | None = None,
    ) -> None:
        settings = declared("learn", Learner.__init__, locals())
        trained = None if model is None else as_keyed(model)
        if trained:
            settings = as_trained(settings, trained, Learner.__init__)
        check(settings)
        recipe, target, unlabelled = recipe_of(settings), settings["target"], settings["unlabelled"]
        times = list(trained.time if trained else ()) or texts(time)
        keys, nominal = KeyColumns(settings["key"]), (trained and trained.nominal) or texts(categories)
        self._fields = EncodedFields(
            keys,
            settings["fields"],
            [target, *texts(id), *times],
            settings["ignore"],
            categories="codes" if recipe.boosted else "flags",
            nominal=nominal,
        )
        named = [*([] if labels else [target]), *texts(id), *times, *settings["fields"], *nominal]
        reader = Reader(
            keys, self._fields, named, settings["ignore"], settings["missing"], needs_fields=not times
        )
        self._targets = Targets(
            target, task_of(settings), recipe, strict=True, unlabelled=unlabelled, joins=bool(id)
        )
        self._times, self._inherited = times, trained._estimators() if trained else {}
        if trained:
            self._targets.state.classes = trained._classes()
            self._fields.assume(trained.numbers, trained.categories)
        self._predictions = Predictions(
            self._targets, recipe, lambda: [*self._fields.seen(), settings["time"] or ""], learn=True
        )
        if not all(getattr(it.model, "follow_bursts", True) for it in self._inherited.values()):
            self._predictions.state.defaults = {"follow_bursts": False}
        self._clock = Times(times, settings["time_format"], settings["time_zone"], required=False)
        read: list[ReadStage[Any]] = [self._targets, self._fields]
        gather: list[GatherStage[LabelledRows]] = [self._targets]
        read += [] if recipe.boosted else [SparseFlags(self._fields)]
        read += [self._clock] if times else []
        if id:
            read += [Ids(id), BareRows()]
            length = None if wait is None else parse_duration("wait", wait)
            gather.append(Join(self._targets, max_waiting, length, reads_ahead=labels))
        read += [Calendar(settings["time"], linear=not recipe.boosted, season=wait is None)] if times else []
        stages = Stages(
            rows=LabelledRows,
            read=read,
            gather=gather,
            findings=self._predictions.no_answers,
            for_each_key=[self._predictions],
            output=PredictionLines(keys, self._targets, recipe, with_id=bool(id)),
        )
        super().__init__(settings, reader, stages, threads)
        parts = {key: pack_part({Predictions.name: one}) for key, one in self._inherited.items()}
        self._start_from({}, parts)

    def process(self, batch: Batch) -> Result:
        if batch.origin != LABELS:
            return super().process(batch)
        self._final_summary = None
        rows, rejects = read_labels(
            batch, self._settings, self._targets, self._clock if self._times else None
        )
        return Result(self._joined(self._answer(self._gather([rows]))), rejects)

    def model(self) -> KeyedModel:
        """Return what has been learned, for `streamrobust.save`, `Predictor` or another learner's `model`."""
        if not (taught := self._taught()):
            raise StreamError(
                f"nothing was learned, since no row had both {self._settings['target']!r} and a field"
            )
        named = {name: self._settings[name] for name in ("missing", *KEPT_SETTINGS)}
        return KeyedModel(
            {key: one.model for key, one in taught.items()},
            numbers=self._fields.used(),
            categories=self._fields.encoded(),
            nominal=self._fields.nominal(),
            time=self._times,
            samples={
                key: copy.deepcopy(export_struct(one.sample))
                for key, one in taught.items()
                if one.sample.seen
            },
            **named,
        )

    def _taught(self) -> dict[str, KeyEstimator]:
        with self._as_ended():
            return self._inherited | {
                key: it for key, it in self._predictions.states(self._models) if it.taught
            }

    def _estimators(self) -> dict[str, Any]:
        return {key: one.model for key, one in self._taught().items()}

    def finish(self) -> Result:
        """Return the lines that were still held back."""
        result = super().finish()
        with self._as_ended():
            waits = self._settings["labels"] or self._settings["wait"] or self._settings["unlabelled"]
            if not (self._predictions.state.learned or self._inherited or waits):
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
        lines = [line + " (a guess, which --task overrides)" * self._targets.is_guess]
        lines.append(f"Learned: {state.learned:,} rows")
        if not (state.learned or self._inherited):
            lines.append("Warning: Nothing has been learned, since no event has got its label yet.")
        if unusable := self._targets.state.unusable:
            lines.append(f"Note: {unusable} of the first targets were not numbers, and counted as missing.")
        if np.count_nonzero(state.runs.counts) == 1 and not self._inherited:
            lines.append(
                "Warning: Only one class was learned, so its chance is always 1. If an event with no label "
                "is of another, name that with --unlabelled."
            )
        name, flag = ("denoise", "--denoise") if task.classes else ("estimate", "--estimate typical")
        if getattr(self._predictions.recipe, name) != self._settings[name]:
            lines.append(f"Note: This run began when {flag} was the default, and its models keep it.")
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
        targets, predictions = self._predictions.state.outcomes.T[:2]
        is_typical = (
            self._targets.task.name == "regression" and self._predictions.recipe.estimate == "typical"
        )
        if is_typical and abs(np.sum(targets - predictions)) > BIASED * np.abs(targets).sum():
            lines.append("Note: If the large targets are real, as with money or counts, use --estimate auto.")
        return lines

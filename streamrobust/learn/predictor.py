"""Predict each row with a saved model, and learn nothing."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamrobust.linear_model.explained import ExplainedRegressor
from streamrobust.pipeline.models import KeyModels
from streamrobust.pipeline.pipeline import Pipeline
from streamrobust.pipeline.read.cells import Cells, listing, no_such_field
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.read.reader import FieldStage, Reader
from streamrobust.pipeline.read.times import Times
from streamrobust.pipeline.rows import Rows
from streamrobust.pipeline.settings import Identity, Model, Policy, Values, declared, texts
from streamrobust.pipeline.stages import Models, ReadStage, Stages
from streamrobust.saving.envelope import dumps
from streamrobust_connectors import Snapshot, StreamError

from .asking import Answers
from .calendar import Calendar
from .categories import codes, flag
from .events import Ids
from .flags import flags_of, joined_flags
from .model import KeyedModel, as_keyed
from .predictions import PredictionLines, Predictions
from .rows import LabelledRows, as_labels
from .targets import Targets
from .tasks import Recipe


class _KnownKeys(ReadStage[Rows]):
    """Rejects the rows of any key that has no model."""

    name = "known keys"

    def __init__(self, model: KeyedModel) -> None:
        self._known = set(model.models)

    def read(self, cells: Cells, rows: Rows) -> None:
        keys = rows.keys
        if unknown := [code for code, key in enumerate(keys.texts) if key not in self._known]:
            cells.reject(np.isin(keys.codes, unknown), "there is no model for the key", keys.to_arrow())


class _ModelFieldsState(msgspec.Struct):
    names: list[str] = []
    unknown: dict[str, int] = {}  # for each column, the rows with a text that has no flag


class _ModelFields(FieldStage):
    """The fields that a model was taught. A table must have them all, and JSON may leave some out."""

    def __init__(self, model: KeyedModel) -> None:
        self.state = _ModelFieldsState(unknown=dict.fromkeys(model.categories, 0))
        self._model = model
        self._taught = {name for one in model.models.values() for name in one._state.fields.names}
        dense = {f"{name}={value}" for name, values in model.categories.items() for value in values}
        sparse = self._taught - dense
        self._sparse = [name for name in model.categories if any(it.startswith(f"{name}=") for it in sparse)]

    def read(self, cells: Cells, rows: Any) -> None:
        absent = [name for name in self.seen() if cells.find(name) is None]
        if absent and cells.fixed:
            raise StreamError(no_such_field(absent[0], cells.columns))
        self.state.names = [name for name in self.seen() if name in self.state.names or name not in absent]
        found = {}
        for name in self._model.numbers:
            found[name], is_text = cells.numbers(column := cells.column(name))
            cells.reject(is_text, f"{name!r} is not a number", column)
        for name, values in self._model.categories.items():
            labels = cells.categories(cells.column(name))
            if self._model.is_boosted:
                found[name] = codes(labels, name, is_nominal=name in self._model.nominal)
                continue
            found |= {f"{name}={value}": flag(labels, value) for value in values}
            known = [code for code, text in enumerate(labels.texts) if f"{name}={text}" in self._taught]
            self.state.unknown[name] += int(np.isin(labels.codes, [-1, *known], invert=True).sum())
        rows.names, rows.joined, rows.columns = tuple(found), [0] * len(found), list(found.values())
        if self._sparse:
            columns = [flags_of(cells, name, self._model.categories[name]) for name in self._sparse]
            rows.flags = as_labels(joined_flags(columns))

    def seen(self) -> list[str]:
        return [*self._model.numbers, *self._model.categories]

    def summary(self, models: Models) -> list[str]:
        groups = {
            "Fields used": self.state.names,
            "Never came": [n for n in self.seen() if n not in self.state.names],
        }
        groups["Rows with a text that the model does not know"] = [
            f"{name} ({count:,})" for name, count in self.state.unknown.items() if count
        ]
        return [f"{title}: {listing(names)}" for title, names in groups.items() if names]


class Predictor(Pipeline[LabelledRows, Answers]):
    """Predicts each row with the model of its key. A row of any other key is rejected.

    This is the processor behind `streamrobust predict`. Where rows have the target, the summary says how
    good the predictions were.

    Parameters
    ----------
    model
        What `Learner.model` returned, or one regressor or classifier whose fields are named like columns,
        or the path of a file in which either was saved.
    id
        A column to copy into the output.
    missing
        Values that stand for a missing one, besides those that the model was taught with.
    coverage
        Write the `lower` and `upper` bound of an interval that holds this share of the targets.
    explain
        Write the `fields` that moved each prediction most.
    threads
        As for `Monitor`.
    """

    def __init__(
        self,
        model: Any,
        *,
        id: Identity[str | None] = None,
        missing: Model[Values] = (),
        coverage: Policy[float | None] = None,
        explain: Policy[bool] = False,
        threads: int | None = None,
    ) -> None:
        settings = declared("predict", Predictor.__init__, locals())
        is_path = isinstance(model, str | Path)
        digest = hashlib.sha256(Path(model).read_bytes() if is_path else dumps(model)).hexdigest()[:16]
        model = as_keyed(model)
        settings |= {"model": digest, "target": model.target, "key": model.key, "ignore": []}
        settings |= {"missing": [*model.missing, *settings["missing"]], "max_keys": len(model.models)}

        if coverage is not None and not all(
            isinstance(it, ExplainedRegressor) for it in model.models.values()
        ):
            raise ValueError("this model gives no intervals")
        recipe = Recipe(coverage=coverage, explain=explain)
        keys, fields = KeyColumns(model.key), _ModelFields(model)
        reader = Reader(
            keys, fields, [*texts(id), *model.time], [], settings["missing"], needs_fields=not model.time
        )
        targets = Targets(model.target, model.task, recipe, strict=False)
        targets.state.classes = model._classes()
        self._predictions = Predictions(
            targets, recipe, lambda: [*fields.seen(), ",".join(model.time)], learn=False
        )
        read: list[ReadStage[Any]] = [_KnownKeys(model), targets, fields, *([Ids(id)] if id else [])]
        if model.time:
            read.append(Times(model.time, model.time_format, model.time_zone, required=False))
            read.append(Calendar(",".join(model.time), linear=not model.is_boosted))
        stages = Stages(
            rows=LabelledRows,
            read=read,
            findings=self._predictions.no_answers,
            for_each_key=[self._predictions],
            output=PredictionLines(keys, targets, recipe, with_id=bool(id)),
        )
        super().__init__(settings, reader, stages, threads)
        estimators = model._estimators()
        self._models = KeyModels({key: {Predictions.name: one} for key, one in estimators.items()})

    def snapshot(self) -> Snapshot:
        """The models never change, so they are no part of the state."""
        return super().snapshot()._replace(changed=[])

    def _describe(self) -> list[str]:
        return [*super()._describe(), *self._predictions.report()]

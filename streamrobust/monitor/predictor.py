"""Predict each row with a saved model, and learn nothing."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamrobust.linear_model.base import CompiledClassifier, CompiledRegressor
from streamrobust.saving.envelope import dumps, load
from streamrobust_connectors import Snapshot, StreamError

from .cells import Cells, listing, no_such_field
from .fields import Table, flag
from .keyed import Entry, Rows, texts
from .keyed_model import KeyedModel
from .keys import Group
from .reader import Parsed
from .supervised import Pupil, Supervised
from .tasks import TASKS, class_name, has_target


class _ModelFields:
    """The fields that a model was taught. A table must have them all, and JSON may leave some out."""

    def __init__(self, model: KeyedModel) -> None:
        self.names: list[str] = []
        self._model = model
        self._unknown = dict.fromkeys(model.categories, 0)  # rows with a text that has no flag

    def read(self, cells: Cells) -> Table:
        absent = [name for name in self.seen() if cells.find(name) is None]
        if absent and cells.fixed:
            raise StreamError(no_such_field(absent[0], cells.columns))
        self.names = [name for name in self.seen() if name in self.names or name not in absent]
        found = {}
        for name in self._model.numbers:
            found[name], is_text = cells.numbers(column := cells.column(name))
            cells.reject(is_text, f"{name!r} is not a number", column)
        for name, values in self._model.categories.items():
            labels = cells.categories(cells.column(name))
            found |= {f"{name}={value}": flag(labels, value) for value in values}
            known = [code for code, text in enumerate(labels.texts) if text in values]
            self._unknown[name] += int(np.isin(labels.codes, [-1, *known], invert=True).sum())
        return Table(tuple(found), [0] * len(found), list(found.values()))

    def seen(self) -> list[str]:
        return [*self._model.numbers, *self._model.categories]

    def summary(self) -> list[str]:
        groups = {"Fields used": self.names, "Never came": [n for n in self.seen() if n not in self.names]}
        groups["Rows with a text that the model does not know"] = [
            f"{name} ({count:,})" for name, count in self._unknown.items() if count
        ]
        return [f"{title}: {listing(names)}" for title, names in groups.items() if names]

    def export(self) -> dict[str, Any]:
        return {"names": self.names, "unknown": self._unknown}

    def restore(self, saved: dict[str, Any]) -> None:
        self.names, self._unknown = saved["names"], saved["unknown"]


class Predictor(Supervised):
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
    threads
        As for `Monitor`.
    """

    def __init__(
        self,
        model: Any,
        *,
        id: str | None = None,
        missing: Sequence[str | float] = (),
        threads: int | None = None,
    ) -> None:
        is_path = isinstance(model, str | Path)
        digest = hashlib.sha256(Path(model).read_bytes() if is_path else dumps(model)).hexdigest()[:16]
        model = _keyed(load(model) if is_path else model)
        settings: dict[str, Any] = {
            "processor": "predict",
            "model": digest,
            "id": id,
        }
        settings |= {"target": model.target, "key": model.key, "missing": [*model.missing, *texts(missing)]}
        settings |= {"ignore": [], "max_keys": len(model.models)}
        super().__init__(settings, _ModelFields(model), [*texts(model.key), *texts(id)], threads)
        self._entries = {key: Entry(Pupil(one, taught=True)) for key, one in model.models.items()}
        self._task = TASKS[model.task]()
        labels = (label for one in model.models.values() for label in getattr(one, "classes", ()))
        self._task.classes = list(dict.fromkeys(map(class_name, labels)))

    def _parse(self, cells: Cells) -> list[Parsed]:
        keys, count = self._reader.keys(cells), len(cells.positions)
        if self._key and (
            unknown := [code for code, key in enumerate(keys.texts) if key not in self._entries]
        ):
            cells.reject(
                np.isin(keys.codes, unknown), "there is no model for the key", cells.column(self._key)
            )
        column = cells.column(self._settings["target"]) if self._settings["target"] else pa.nulls(count)
        targets = self._encode(cells, column, has_target(cells, column), strict_from=count)
        extras = {"target": targets} | self._read_ids(cells)
        return [self._reader.good_rows(cells, keys, self._reader.fields.read(cells), extras)]

    def _answer(self, rows: Rows, work: list[tuple[Pupil, Group]]) -> pa.RecordBatch:
        answers = self._ask(rows, work, learn=False)
        self._judge(rows, answers)
        return self._lines(rows, rows.in_input_order(), answers)

    def snapshot(self) -> Snapshot:
        """The models never change, so they are no part of the state."""
        return super().snapshot()._replace(changed=[])

    def summary(self) -> list[str]:
        return [*super().summary(), *self._report()]


def _keyed(model: Any) -> KeyedModel:
    if isinstance(model, KeyedModel):
        return model
    if not isinstance(model, CompiledRegressor | CompiledClassifier):
        raise ValueError(f"the model is a {type(model).__name__}, and not a regressor or a classifier")
    names = model._state.fields.names
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("the model's fields must have names, as columns do")
    return KeyedModel({"": model}, numbers=names)

"""Regression and classification behind one face.

A target is a float: the number, or the index of its class. An answer is a row of floats: the prediction with
its bounds, or the chance of each class. NaN means that there is none.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamrobust import ensemble, linear_model
from streamrobust.core.fields import Event
from streamrobust.linear_model.base import MAX_CLASSES
from streamrobust.linear_model.robust_regressor import Estimate
from streamrobust.pipeline.read.cells import Cells, Floats, Ints, Labels, Mask, to_labels, to_numbers
from streamrobust_connectors import StreamError

SEED = 0  # A resumed or replayed run must give the same predictions.
CHANCES = pa.map_(pa.string(), pa.float64())
_NO_TARGET = {"", "?", "na", "n/a", "nan", "null", "inf", "-inf"}  # "none" and "-" may be classes.

# A regressor's answer has the bounds twice: as the estimator gave them, and as they are written.
PREDICTION, OWN_BOUNDS, BOUNDS = 0, slice(1, 3), slice(3, 5)


class Recipe(NamedTuple):
    """Which model each key gets, and what is written of it besides its predictions."""

    boosted: bool = False
    estimate: Estimate = "auto"
    denoise: bool = False
    horizon: int = 0
    coverage: float | None = None
    weights: bool = False
    explain: bool = False
    follow_bursts: bool = True  # No flag sets it, but the models of a saved run may differ.


def has_target(cells: Cells, column: pa.Array) -> Mask:
    """Tell which rows have a target, whatever the task."""
    found = ~np.isnan(cells.numbers(column).values)
    others = np.flatnonzero(np.isnan(to_numbers(column).values))
    found[others] = to_labels(column.take(others), _NO_TARGET.union(cells.missing)).codes >= 0
    return found


class Regression:
    name = "regression"
    complaint = "is not a number"
    width = BOUNDS.stop
    padding = math.nan  # of an answer that was kept when answers were narrower

    def __init__(self, classes: list[str], recipe: Recipe) -> None:
        self.classes, self._recipe = classes, recipe
        names = ["prediction", "target", *(("lower", "upper") if recipe.coverage else ())]
        self.columns = dict.fromkeys(names, pa.float64())

    def new_model(self, recipe: Recipe) -> Any:
        kind = ensemble.BoostedRegressor if recipe.boosted else linear_model.RobustRegressor
        return kind(
            estimate=recipe.estimate, follow_bursts=recipe.follow_bursts, horizon=recipe.horizon, seed=SEED
        )

    def encode(self, column: pa.Array) -> tuple[Floats, Mask]:
        """Return the targets, and which of them cannot be used."""
        return to_numbers(column)

    def decode(self, model: Any, targets: Floats) -> Any:
        """Return the targets as this model is taught them."""
        return targets

    def answer_many(self, model: Any, X: pa.RecordBatch, y: Any, out: Floats, weights: Floats) -> None:
        """Answer each row, and then learn it if `y` is given."""
        coverage = self._recipe.coverage
        if y is not None:
            found = model._audit_learn_many(X, y, coverage=coverage)
            out[:, : OWN_BOUNDS.stop], weights[:] = found[:, :-1], found[:, -1]
            return
        out[:, PREDICTION] = model.predict_many(X)
        if coverage:
            out[:, OWN_BOUNDS] = model.predict_interval_many(X, coverage)

    def answer_one(self, model: Any, x: Event, out: Floats) -> None:
        out[PREDICTION] = model.predict_one(x)
        if self._recipe.coverage:
            out[OWN_BOUNDS] = model.predict_interval_one(x, self._recipe.coverage)

    def lines(self, answers: Floats, targets: Floats, known: Ints) -> dict[str, pa.Array]:
        values = answers[:, PREDICTION], targets, *answers[:, BOUNDS].T
        return {
            name: pa.array(it, mask=~np.isfinite(it)) for name, it in zip(self.columns, values, strict=False)
        }


class Classification:
    name = "classification"
    complaint = f"is over the limit of {MAX_CLASSES} classes (for a quantity, pass --task regression)"
    padding = 0.0

    def __init__(self, classes: list[str], recipe: Recipe) -> None:
        self.classes = classes
        self.columns = {"prediction": pa.string(), "probability": pa.float64(), "target": pa.string()}
        self.columns["probabilities"] = CHANCES
        self._places: dict[tuple[Any, ...], list[int]] = {}

    @property
    def width(self) -> int:
        return max(len(self.classes), 1)

    def new_model(self, recipe: Recipe) -> Any:
        if recipe.estimate == "mean" or recipe.coverage or (recipe.horizon and not recipe.boosted):
            raise StreamError(
                "the target is taken for classes, which have no mean, horizon or interval: see --task"
            )
        if recipe.boosted:
            return ensemble.BoostedClassifier(denoise=recipe.denoise, horizon=recipe.horizon, seed=SEED)
        return linear_model.RobustClassifier(denoise=recipe.denoise, seed=SEED)

    def encode(self, column: pa.Array) -> tuple[Floats, Mask]:
        codes, spellings = to_labels(column)
        labels = [class_name(text) for text in spellings]
        self.classes[:] = list(dict.fromkeys(self.classes + labels))[:MAX_CLASSES]
        index = {label: float(code) for code, label in enumerate(self.classes)}
        targets = np.array([*(index.get(label, np.nan) for label in labels), np.nan])[codes]
        return targets, np.isnan(targets) & (codes >= 0)

    def decode(self, model: Any, targets: Floats) -> Any:
        """A model that was trained in Python keeps its own labels, such as True for "true"."""
        labels = np.array([*self.classes, None], object)
        for place, label in zip(self._places_of(model), model.classes, strict=True):
            labels[place] = label
        return labels[class_codes(targets)]

    def answer_many(self, model: Any, X: pa.RecordBatch, y: Any, out: Floats, weights: Floats) -> None:
        if y is None:
            found = model.predict_proba_many(X)
        else:
            audited = model._audit_learn_many(X, y)
            found, weights[:] = audited[:, :-1], audited[:, -1]
        out[:] = 0
        out[:, self._places_of(model)] = found

    def answer_one(self, model: Any, x: Event, out: Floats) -> None:
        out[:] = 0
        out[self._places_of(model)] = [*model.predict_proba_one(x).values()]

    def _places_of(self, model: Any) -> list[int]:
        if (labels := tuple(model.classes)) not in self._places:
            self._places[labels] = [self.classes.index(class_name(label)) for label in labels]
        return self._places[labels]

    def lines(self, answers: Floats, targets: Floats, known: Ints) -> dict[str, pa.Array]:
        """A line has the chances of the `known` first classes: those that the stream had shown before it."""
        is_blank = np.isnan(answers[:, 0])
        best = np.where(is_blank, -1, answers.argmax(axis=1))
        prediction, target = (Labels(it, self.classes).to_arrow() for it in (best, class_codes(targets)))
        counts = np.where(is_blank, 0, known)
        rows, codes = np.nonzero(np.arange(answers.shape[1]) < counts[:, None])
        chances = pa.MapArray.from_arrays(
            pa.array(np.append(0, counts.cumsum()), pa.int32()),
            Labels(codes, self.classes).to_arrow(),
            pa.array(answers[rows, codes]),
            mask=pa.array(is_blank),
        )
        probability = pa.array(answers.max(axis=1), from_pandas=True)
        return dict(zip(self.columns, (prediction, probability, target, chances), strict=True))


Task = Regression | Classification
TASKS: dict[str, type[Task]] = {"regression": Regression, "classification": Classification}


def class_name(label: Any) -> str:
    """Spell a class the same however it was saved: 1.0 is 1, and True is true."""
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", str(label))
    return text.lower() if text.lower() in ("true", "false") else text


def class_codes(targets: Floats) -> Any:
    return np.nan_to_num(targets, nan=-1).astype(np.int64)

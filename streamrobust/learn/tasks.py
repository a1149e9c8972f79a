"""Regression and classification behind one face, and how the first targets tell them apart.

A target is a float: the number, or the index of its class. An answer is a row of floats: the prediction, or
the probability of each class. NaN means that there is none.
"""

import re
from collections import Counter
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust import ensemble, linear_model, metrics
from streamrobust.linear_model.base import MAX_CLASSES
from streamrobust.pipeline.read.cells import Cells, Floats, Labels, Mask, to_labels, to_numbers
from streamrobust.pipeline.read.column_types import is_mostly_numbers
from streamrobust_connectors import StreamError

AUDITS = ("lower", "upper", "weight")
SEED = 0  # a resumed or replayed run must give the same predictions
MOST_NUMBERED_CLASSES = 10  # a target with more distinct numbers is a quantity
TRIAL_TEXTS, TRIAL_NUMBERS = 20, 100  # targets that settle the task, if they are mostly text or numbers
LONG_RUNS = 25  # times as long as in a shuffled file
CLEARLY = 0.995  # of a constant's error
_ERRORS = "robust MAE {1:.4g} (plain {0:.4g}), RMSE {2:.4g}"
NO_BETTER = "Warning: The model is no better than a constant guess."
_NO_TARGET = {"", "?", "na", "n/a", "nan", "null", "inf", "-inf"}  # "none" and "-" may be classes


class Recipe(NamedTuple):
    """Which model each key gets, and what is written of it besides its predictions."""

    boosted: bool = False
    estimate: Literal["typical", "mean"] = "typical"
    horizon: int = 0
    coverage: float | None = None
    weights: bool = False

    @property
    def columns(self) -> list[str]:
        return [name for name in AUDITS if (self.weights if name == "weight" else self.coverage)]


def has_target(cells: Cells, column: pa.Array) -> Mask:
    """Tell which rows have a target, whatever the task."""
    found = ~np.isnan(cells.numbers(column).values)
    others = np.flatnonzero(np.isnan(to_numbers(column).values))
    found[others] = to_labels(column.take(others), _NO_TARGET.union(cells.missing)).codes >= 0
    return found


class Regression:
    name = "regression"
    complaint = "is not a number"

    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self.width = 1
        self.columns = {"prediction": pa.float64(), "target": pa.float64()}

    def new_model(self, recipe: Recipe) -> Any:
        kind = ensemble.BoostedRegressor if recipe.boosted else linear_model.RobustRegressor
        return kind(estimate=recipe.estimate, horizon=recipe.horizon, seed=SEED)

    def encode(self, column: pa.Array) -> tuple[Floats, Mask]:
        """Return the targets, and which of them cannot be used."""
        return to_numbers(column)

    def answer(
        self,
        model: Any,
        X: pa.RecordBatch,
        targets: Floats | None,
        coverage: float | None,
        out: Floats,
        audits: Floats,
    ) -> None:
        """Answer each row, and then learn it if there are `targets`. Fill `audits` as AUDITS says."""
        if targets is not None:
            found = model._audit_learn_many(X, targets, coverage=coverage)
            out[:, 0], audits[:] = found[:, 0], found[:, 1:]
            return
        out[:, 0] = model.predict_many(X)
        if coverage:
            audits[:, :2] = model.predict_interval_many(X, coverage)

    def lines(self, answers: Floats, targets: Floats) -> dict[str, pa.Array]:
        values = (pa.array(column, from_pandas=True) for column in (answers[:, 0], targets))
        return dict(zip(self.columns, values, strict=True))

    def outcomes(self, answers: Floats, targets: Floats) -> Floats:
        """Return what `report` needs to know of each row."""
        return np.column_stack([targets, answers[:, 0]])

    def report(self, outcomes: Floats) -> list[str]:
        """The constant to beat is the median for the absolute error, and the mean for the squared one."""
        targets, predictions = outcomes.T
        with np.errstate(all="ignore"):
            mae, robust_mae, rmse = _errors(targets, predictions)
            by_median = _errors(targets, np.full(len(targets), np.quantile(targets, 0.5, method="lower")))
            by_mean = _errors(targets, np.full(len(targets), targets.mean()))
            predicted, true = predictions.sum(), targets.sum()
        lines = [
            _ERRORS.format(mae, robust_mae, rmse),
            "A constant guess: " + _ERRORS.format(*by_median[:2], by_mean[2]),
            f"Total: {predicted:.6g} predicted, against {true:.6g} in the targets",
        ]
        is_better = (
            mae < CLEARLY * by_median[0] or robust_mae < CLEARLY * by_median[1] or rmse < CLEARLY * by_mean[2]
        )
        return lines + [NO_BETTER] * (not is_better)


def _errors(targets: Floats, predictions: Floats) -> tuple[float, float, float]:
    """Return the plain and the robust mean absolute error, and the root mean square one."""
    robust, errors = metrics.RobustMAE(), abs(targets - predictions)
    robust.update_many(targets, predictions)
    return errors.mean(), robust.get(), np.sqrt(np.mean(errors * errors))


class Classification:
    name = "classification"
    complaint = f"is over the limit of {MAX_CLASSES} classes (for a quantity, pass --task regression)"

    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self.columns = {"prediction": pa.string(), "probability": pa.float64(), "target": pa.string()}

    @property
    def width(self) -> int:
        return max(len(self.classes), 1)

    def new_model(self, recipe: Recipe) -> Any:
        if recipe.estimate == "mean" or recipe.horizon or recipe.coverage:
            raise StreamError(
                "the target is taken for classes, which have no mean, horizon or interval: see --task"
            )
        return (ensemble.BoostedClassifier if recipe.boosted else linear_model.RobustClassifier)(seed=SEED)

    def encode(self, column: pa.Array) -> tuple[Floats, Mask]:
        codes, spellings = to_labels(column)
        labels = [class_name(text) for text in spellings]
        self.classes[:] = list(dict.fromkeys(self.classes + labels))[:MAX_CLASSES]
        index = {label: float(code) for code, label in enumerate(self.classes)}
        targets = np.array([*(index.get(label, np.nan) for label in labels), np.nan])[codes]
        return targets, np.isnan(targets) & (codes >= 0)

    def answer(
        self,
        model: Any,
        X: pa.RecordBatch,
        targets: Floats | None,
        coverage: float | None,
        out: Floats,
        audits: Floats,
    ) -> None:
        if targets is None:
            found = model.predict_proba_many(X)
        else:
            audited = model._audit_learn_many(X, np.array([*self.classes, None], object)[_codes(targets)])
            found, audits[:, -1] = audited[:, :-1], audited[:, -1]
        out[:] = 0
        out[:, [self.classes.index(class_name(label)) for label in model.classes]] = found

    def lines(self, answers: Floats, targets: Floats) -> dict[str, pa.Array]:
        best = np.where(np.isnan(answers[:, 0]), -1, answers.argmax(axis=1))
        prediction, target = (Labels(codes, self.classes).to_arrow() for codes in (best, _codes(targets)))
        probability = pa.array(answers.max(axis=1), from_pandas=True)
        return dict(zip(self.columns, (prediction, probability, target), strict=True))

    def outcomes(self, answers: Floats, targets: Floats) -> Floats:
        """Return each row's class and its probability, with a minus sign if another was predicted."""
        chances = answers[np.arange(len(answers)), _codes(targets)]
        return np.column_stack([targets, np.where(answers.argmax(axis=1) == targets, chances, -chances)])

    def report(self, outcomes: Floats) -> list[str]:
        labels, chances = _codes(outcomes[:, 0]), outcomes[:, 1]
        loss = metrics.RobustLogLoss()
        for label, chance in zip(labels.tolist(), np.abs(chances).tolist(), strict=True):
            loss.update(label, {label: chance})
        commonest = np.bincount(labels).max() / len(labels)
        accuracy = (chances > 0).mean()
        line = f"accuracy {accuracy:.1%} (the commonest class would give {commonest:.1%})"
        is_better = 1 - accuracy < CLEARLY * (1 - commonest)
        return [f"{line}, robust log loss {loss.get():.4g}"] + [NO_BETTER] * (not is_better)


Task = Regression | Classification
TASKS: dict[str, type[Task]] = {"regression": Regression, "classification": Classification}


class Trial(msgspec.Struct):
    """The first targets of a stream, as text, until they show the task."""

    texts: list[str] = []
    numbers: int = 0
    distinct: list[float] = []
    words: list[str] = []

    def add(self, text: str, number: float) -> bool:
        """Take in a target, and tell whether the task is now plain."""
        self.texts.append(text)
        if number == number:
            self.numbers += 1
            self.distinct += [number] * (number not in self.distinct)
        else:
            self.words += [text] * (text not in self.words)
        if not self._is_numeric():
            return (len(self.texts) if len(self.words) > 1 else self.numbers) >= TRIAL_TEXTS
        distinct = len(self.distinct)
        return distinct > MOST_NUMBERED_CLASSES or (distinct > 1 and len(self.texts) >= TRIAL_NUMBERS)

    def verdict(self) -> str:
        """Classes are text, 0 and 1, or a few whole numbers that are small or repeat."""
        few = len(self.distinct) <= min(MOST_NUMBERED_CLASSES, self.numbers / 2)
        repeated = sum(count > 1 for count in Counter(self.texts).values())
        are_codes = 2 * repeated > len(self.distinct) or np.ptp([0, *self.distinct]) <= MOST_NUMBERED_CLASSES
        numbered = set(self.distinct) <= {0, 1} or (
            few and are_codes and all(map(float.is_integer, self.distinct))
        )
        return Classification.name if numbered or not self._is_numeric() else Regression.name

    def _is_numeric(self) -> bool:
        """One word among many different numbers, such as "pending", is no class however often it comes."""
        is_status = len(self.words) == 1 and len(self.distinct) > MOST_NUMBERED_CLASSES
        return is_status or bool(is_mostly_numbers(self.numbers, len(self.texts) - self.numbers))


class Runs(msgspec.Struct):
    """How often the class changes from one target to the next, which shows a file sorted by class."""

    counts: list[int] = msgspec.field(default_factory=lambda: [0] * MAX_CLASSES)
    changes: int = 0
    last: list[int] = []

    def add(self, targets: Floats) -> None:
        codes = _codes(targets[~np.isnan(targets)])
        self.counts = (self.counts + np.bincount(codes, minlength=MAX_CLASSES)).tolist()
        self.changes += int(np.count_nonzero(np.diff(codes, prepend=self.last)))
        self.last = codes[-1:].tolist() or self.last

    @property
    def are_long(self) -> bool:
        total = sum(self.counts)
        if_shuffled = total - sum(count * count for count in self.counts) / max(total, 1)
        return if_shuffled > LONG_RUNS * (self.changes + 1)


def class_name(label: Any) -> str:
    """Spell a class the same however it was saved: 1.0 is 1, and True is true."""
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", str(label))
    return text.lower() if text.lower() in ("true", "false") else text


def _codes(targets: Floats) -> Any:
    return np.nan_to_num(targets, nan=-1).astype(np.int64)

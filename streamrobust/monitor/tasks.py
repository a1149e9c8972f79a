"""Regression and classification behind one face, and how the first targets tell them apart.

A target is a float: the number, or the index of its class. An answer is a row of floats: the prediction, or
the probability of each class. NaN means that there is none.
"""

import re
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust import linear_model, metrics
from streamrobust.linear_model.base import MAX_CLASSES

from .cells import Cells, Floats, Labels, Mask, to_labels, to_numbers
from .fields import is_mostly_numbers

SEED = 0  # a resumed or replayed run must give the same predictions
MOST_NUMBERED_CLASSES = 10  # a target with more distinct numbers is a quantity
TRIAL_TEXTS, TRIAL_NUMBERS = 20, 100  # targets that settle the task, if they are mostly text or numbers
LONG_RUNS = 25  # times as long as in a shuffled file
_NO_TARGET = {"", "?", "na", "n/a", "nan", "null", "inf", "-inf"}  # "none" and "-" may be classes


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

    def new_model(self) -> Any:
        return linear_model.RobustRegressor(seed=SEED)

    def encode(self, column: pa.Array) -> tuple[Floats, Mask]:
        """Return the targets, and which of them cannot be used."""
        return to_numbers(column)

    def answer(self, model: Any, X: pa.RecordBatch, targets: Floats | None, out: Floats) -> None:
        """Answer each row, and then learn it if there are `targets`."""
        out[:, 0] = model.predict_many(X) if targets is None else model.predict_learn_many(X, targets)

    def lines(self, answers: Floats, targets: Floats) -> dict[str, pa.Array]:
        values = (pa.array(column, from_pandas=True) for column in (answers[:, 0], targets))
        return dict(zip(self.columns, values, strict=True))

    def outcomes(self, answers: Floats, targets: Floats) -> Floats:
        """Return what `report` needs to know of each row."""
        return np.column_stack([targets, answers[:, 0]])

    def report(self, outcomes: Floats) -> str:
        targets, predictions = outcomes.T
        error, square, plain = metrics.RobustMAE(), metrics.RobustMSE(), metrics.RobustMAE()
        error.update_many(targets, predictions)
        square.update_many(targets, predictions)
        plain.update_many(targets, np.full(len(targets), np.quantile(targets, 0.5, method="lower")))
        return (
            f"robust MAE {error.get():.4g} (the median target would give {plain.get():.4g}), "
            f"robust RMSE {square.get() ** 0.5:.4g}"
        )


class Classification:
    name = "classification"
    complaint = f"is over the limit of {MAX_CLASSES} classes (for a quantity, pass --task regression)"

    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self.columns = {"prediction": pa.string(), "probability": pa.float64(), "target": pa.string()}

    @property
    def width(self) -> int:
        return max(len(self.classes), 1)

    def new_model(self) -> Any:
        return linear_model.RobustClassifier(seed=SEED)

    def encode(self, column: pa.Array) -> tuple[Floats, Mask]:
        codes, spellings = to_labels(column)
        labels = [class_name(text) for text in spellings]
        self.classes[:] = list(dict.fromkeys(self.classes + labels))[:MAX_CLASSES]
        index = {label: float(code) for code, label in enumerate(self.classes)}
        targets = np.array([*(index.get(label, np.nan) for label in labels), np.nan])[codes]
        return targets, np.isnan(targets) & (codes >= 0)

    def answer(self, model: Any, X: pa.RecordBatch, targets: Floats | None, out: Floats) -> None:
        if targets is None:
            found = model.predict_proba_many(X)
        else:
            labels = np.array([*self.classes, None], object)[_codes(targets)]
            found = model.predict_proba_learn_many(X, labels)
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

    def report(self, outcomes: Floats) -> str:
        labels, chances = _codes(outcomes[:, 0]), outcomes[:, 1]
        loss = metrics.RobustLogLoss()
        for label, chance in zip(labels.tolist(), np.abs(chances).tolist(), strict=True):
            loss.update(label, {label: chance})
        commonest = np.bincount(labels).max() / len(labels)
        return (
            f"accuracy {(chances > 0).mean():.1%} (the commonest class would give {commonest:.1%}), "
            f"robust log loss {loss.get():.4g}"
        )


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
        """Classes are text, 0 and 1, or a few whole numbers that repeat."""
        few = len(self.distinct) <= min(MOST_NUMBERED_CLASSES, self.numbers / 2)
        numbered = set(self.distinct) <= {0, 1} or (few and all(map(float.is_integer, self.distinct)))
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

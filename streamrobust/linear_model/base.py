"""The Python side of a compiled learner: river's methods, batches and labels, around three kernels.

A subclass builds `_state`, with a `Fields` member named `fields`, and sets as static methods:

- `_answer(state)`, for the event that `fields.read` laid out. It returns a regressor's prediction; a
  classifier's fills `state.probabilities`, which has the growing axis "classes". Its state hears of each
  new class in `on_new_class`.
- `_learn(state, y, w)`, where `y` is finite (for a classifier, the index of the class) and `w` is above 0.
- `_run(state, X, y, w, out, answer, learn)`, which does the same for each row of a table, with answers in
  the first columns of `out`. It must skip learning where `w` is 0.
"""

import itertools
from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np
from river import base

from streamrobust.compiler.atomic import atomic
from streamrobust.compiler.jit import Column, Floats, Matrix, Table
from streamrobust.saving.envelope import Saved

from ..core.fields import Event
from ..core.parameters import check_parameters
from ..core.rows import PandasFrame, as_table_or_events, like
from ..core.values import (
    MAX_WEIGHT,
    Names,
    as_column,
    as_labels,
    as_number,
    as_weights,
    check_weight,
    is_missing,
)

MAX_CLASSES = 256  # more is nearly always a number or an identifier taken for a label


class Learner(Saved):
    _answer: Callable[..., Any]
    _learn: Callable[..., None]
    _run: Callable[..., None]

    def __post_init__(self) -> None:
        check_parameters(self)

    def _lay_out(self, x: Event) -> Any:
        self._state.fields.read(x)

    def _read_table(self, X: Any) -> tuple[Names, Table | list[Event]]:
        return as_table_or_events(X)

    def _feed(
        self, names: Names, X: Table | list[Event], y: Column, w: Column, out: Matrix, answer: bool
    ) -> None:
        """Answer each row if asked to, and learn those with a weight."""
        if isinstance(X, list):
            for i, x in enumerate(X):
                row = slice(i, i + 1)
                self._feed(tuple(x), np.array([[*x.values()]]), y[row], w[row], out[row], answer)
            return
        for rows, *steps in self._state.fields.plan(names, len(X), self._state, answer, first_lesson(w)):
            self._run(self._state, X[rows], y[rows], w[rows], out[rows], *steps)

    def _answer_many(self, X: Any, columns: int) -> Matrix:
        names, table = self._read_table(X)
        if not isinstance(table, list):
            self._state.fields.warn_if_all_new(names)
        out, nothing = np.zeros((len(table), columns)), np.zeros(len(table))
        self._feed(names, table, nothing, nothing, out, answer=True)
        return out


class CompiledRegressor(Learner, base.MiniBatchRegressor):
    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        """Learn one event. A missing target, or a weight of 0, teaches nothing."""
        state = self._state
        if type(y) is not float:
            y = as_number(y, "y")
        if 0.0 < w <= MAX_WEIGHT and y - y == 0.0:
            state.fields.read(x, state)
            self._learn(state, y, w)
        else:
            check_weight(w)
            state.fields.read(x)

    def predict_one(self, x: Event) -> float:
        """Predict the target, which is 0 before anything has been learned."""
        self._lay_out(x)
        return self._answer(self._state)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn the rows of an Arrow table or batch, a pandas or polars frame or an array, in order."""
        self._learn_many(X, y, w, answer=False)

    @overload
    def predict_many(self, X: PandasFrame) -> Any: ...
    @overload
    def predict_many(self, X: Any) -> Floats: ...

    def predict_many(self, X: Any) -> Any:
        """Predict each row, as a NumPy array, or as a Series for a pandas frame."""
        return like(X, self._answer_many(X, 1)[:, 0])

    def predict_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Predict each row, then learn it."""
        return like(X, self._learn_many(X, y, w, answer=True)[:, 0])

    def _learn_many(self, X: Any, y: Any, w: Any, answer: bool, columns: int = 1) -> Matrix:
        names, table = self._read_table(X)
        targets, out = as_column(y, "y", len(table)), np.full((len(table), columns), np.nan)
        self._feed(names, table, targets, as_weights(w, np.isfinite(targets)), out, answer)
        return out


class CompiledClassifier(Learner, base.MiniBatchClassifier):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._index_of: dict[Hashable, int] = {}

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def classes(self) -> list[Hashable]:
        """The labels learned so far, in the order in which they first came."""
        return list(self._index_of)

    def learn_one(self, x: Event, y: Any, w: float = 1.0) -> None:
        """Learn one event. A missing label, or a weight of 0, teaches nothing."""
        state, index = self._state, self._index_of.get(y)
        if not 0.0 < w <= MAX_WEIGHT or (index is None and is_missing(y)):
            check_weight(w)
            state.fields.read(x)
            return
        if index is None:
            state.fields.read(x)
            index = self._add_class(y)
        state.fields.read(x, state)
        self._learn(state, index, w)

    def predict_one(self, x: Event, **kwargs: Any) -> Any:
        """Return the likeliest label, or `None` until one has been learned."""
        probabilities = self._probabilities(x).tolist()
        return [*self._index_of][probabilities.index(max(probabilities))] if self._index_of else None

    def predict_proba_one(self, x: Event, **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each class learned so far."""
        return dict(zip(self._index_of, self._probabilities(x).tolist(), strict=True))

    def _probabilities(self, x: Event) -> Floats:
        self._lay_out(x)
        self._answer(self._state)
        return self._state.probabilities

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn the rows of an Arrow table or batch, a pandas or polars frame or an array, in order."""
        self._learn_many(X, y, w, answer=False)

    def predict_proba_many(self, X: Any) -> Any:
        """Return a column for each of `classes`, as a NumPy array, or as a frame for a pandas frame."""
        return like(X, self._answer_many(X, len(self._index_of)), self.classes)

    @overload
    def predict_many(self, X: PandasFrame) -> Any: ...
    @overload
    def predict_many(self, X: Any) -> np.ndarray: ...

    def predict_many(self, X: Any) -> Any:
        """Predict each row's label, as a NumPy array, or as a Series for a pandas frame."""
        return like(X, self._likeliest(self._answer_many(X, len(self._index_of))))

    def predict_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Predict each row's label, then learn the row. The label is `None` until one has been learned."""
        return like(X, self._likeliest(self._learn_many(X, y, w, answer=True)))

    def predict_proba_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Like `predict_learn_many`, with a column for each of `classes` as they stand after the batch."""
        return like(X, self._learn_many(X, y, w, answer=True), self.classes)

    def _audit_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Matrix:
        """Like `predict_proba_learn_many`, with a last column of weights: NaN for a row not learned."""
        self._state.audit = True
        try:
            return self._learn_many(X, y, w, answer=True, extra=1)
        finally:
            self._state.audit = False

    def _add_class(self, label: Hashable) -> int:
        check_classes(len(self._index_of) + 1, label)
        with self._state.fields.claimed(), atomic(*self._with_classes()):
            self._make_room_for(label)
        return self._index_of[label]

    def _with_classes(self) -> list[Any]:
        """Return the states and dicts that a new class changes."""
        return [self._state, self._index_of]

    def _make_room_for(self, label: Hashable) -> None:
        self._index_of[label] = len(self._index_of)
        self._state.resize("classes", len(self._index_of))
        self._state.on_new_class()

    def _learn_many(self, X: Any, y: Any, w: Any, answer: bool, extra: int = 0) -> Matrix:
        names, table = self._read_table(X)
        labels = as_labels(y, "y", len(table))
        present = {label: label in self._index_of or not is_missing(label) for label in set(labels)}
        weights = as_weights(w, np.fromiter(map(present.__getitem__, labels), bool, len(labels)))
        classes = list(self._index_of | dict.fromkeys(itertools.compress(labels, weights.tolist())))
        check_classes(len(classes), classes[-1:])
        index_of = {label: index for index, label in enumerate(classes)}
        indices = np.fromiter(map(index_of.get, labels, itertools.repeat(0)), np.float64, len(labels))
        out = np.zeros((len(table), len(classes) + extra))
        out[:, len(classes) :] = np.nan

        def feed(start: int, stop: int, answer: bool, teach: bool) -> None:
            rows = slice(start, stop)
            self._feed(names, table[rows], indices[rows], weights[rows] * teach, out[rows], answer)

        start = 0
        for index in range(len(self._index_of), len(classes)):  # a class is unknown to its first row's answer
            first = int(np.argmax((indices == index) & (weights > 0)))
            feed(start, first, answer, teach=True)
            feed(first, first + 1, answer, teach=False)
            self._add_class(classes[index])
            feed(first, start := first + 1, answer=False, teach=True)
        feed(start, len(table), answer, teach=True)
        return out

    def _likeliest(self, probabilities: Matrix) -> Any:
        labels = np.fromiter([None, *self._index_of], object)
        chosen = np.column_stack([np.zeros(len(probabilities)), probabilities]).argmax(axis=1)
        kinds = {np.dtype(type(label)).kind for label in self._index_of if isinstance(label, _PLAIN_LABELS)}
        if len(kinds) == 1 and chosen.all() and all(isinstance(label, _PLAIN_LABELS) for label in labels[1:]):
            return np.array(self.classes)[chosen - 1]
        return labels[chosen]

    def _export(self) -> dict[str, Any]:
        return super()._export() | {"classes": self.classes}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._index_of = {label: index for index, label in enumerate(saved["classes"])}
        if not len(saved["classes"]) == len(self._index_of) == saved["sizes"]["classes"] <= MAX_CLASSES:
            raise ValueError("the classes do not match their arrays")
        super()._restore(saved)


_PLAIN_LABELS = (int, float, np.bool_, np.number)  # these come back in a typed array, the rest as objects


def first_lesson(w: Column) -> int:
    """Return the first row with a weight, or the number of rows."""
    return 0 if len(w) and w[0] else int(np.argmax(np.append(w, 1) > 0))


def check_classes(count: int, label: Any) -> None:
    if count > MAX_CLASSES:
        raise ValueError(f"the label {label!r:.80} is over the limit of {MAX_CLASSES} classes")

"""Outliers among several fields."""

import math
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Column, Floats, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import State, scratch, setting

from ..core.algebra import multiply
from ..core.fields import Absent, Event, Fields, note_usage, pending, spread
from ..core.values import Names, as_table, check_contamination, check_count
from .attribution import attribute
from .base import MAX_FIELDS, NO_ROWS, Detector
from .explanation import Contribution, MinChange, check_min_change, ranked
from .field_scale import any_value
from .inflation import Inflation, deflated_score, inflated_distance, learn_inflated
from .neighbours import Neighbours, absorb, distance, fit_neighbours, measure, reduce_to_used

USUAL_SCORE = 1.0  # below it an event needs no excuse
CALM_SCORE = 2.5  # and below this one it is seldom worth an alert
_NEVER = math.nan  # a threshold that no score reaches, not even one from a damaged model


class _Detection(State):
    cloud: Neighbours
    gauge: Inflation
    lenient: bool = setting()  # whether there is a `min_change`
    min_change: Floats = scratch("fields", fill=-1.0)
    expected: Floats = scratch("fields")
    shares: Floats = scratch("fields")

    def resize(self, size: str, length: int, keep: Any = None) -> None:
        super().resize(size, length, keep)
        self.cloud.stale |= keep is not None
        self.cloud.stock.scarce = True


class RobustDetector(Detector):
    """Scores how unusual an event is among the recent ones, on raw units and with no tuning.

    It finds wild values, broken relations between fields, and events that fall between operating modes.
    Earlier faults do not hide later ones, and a lasting change becomes the new normal. It takes no account
    of the events' order: for values with a trend or a daily cycle, use `SeriesDetector`.

    A score is −log10 of the chance that a normal event is as extreme, so 3 is one in a thousand. It is 0
    for the first 64 events. An event is judged on the fields that it has, of which there may be 512.

    Parameters
    ----------
    contamination
        The largest share of the events that may be faults. A group of alike events that is larger than
        this is an operating mode, and normal.
    window
        The mean age, in events, of the sample that says what is normal. A lasting change stops alerting
        after about `contamination * window` events.
    min_change
        The smallest departure from its expected value that is worth an alert, in a field's own unit:
        one number for all fields, or one for each name. A field that departs by less does not count.
    absent
        What an absent key means: "zero", "missing", or "auto" to tell indicators from readings.
    seed
        Fixes all randomness.

    Examples
    --------
    >>> import random
    >>> from streamrobust import anomaly
    >>> noise = random.Random(0).gauss
    >>> detector = anomaly.RobustDetector(seed=0)
    >>> for _ in range(2000):
    ...     load = noise(50, 10)
    ...     detector.learn_one({"load": load, "rpm": 30 * load + noise(0, 30), "heat": load + noise(20, 1)})
    >>> detector.score_one({"load": 60, "rpm": 1800, "heat": 80}) < 1
    True

    A heat of 65 is common, but not at this load.

    >>> event = {"load": 60, "rpm": 1800, "heat": 65}
    >>> detector.score_one(event) > 3
    True
    >>> worst = detector.explain_one(event)[0]
    >>> worst.field, round(worst.expected, -1)
    ('heat', 80.0)
    """

    def __init__(
        self,
        *,
        contamination: float = 0.1,
        window: int = 2000,
        min_change: MinChange = None,
        absent: Absent = "auto",
        seed: int | None = None,
    ) -> None:
        check_contamination(contamination)
        check_count("window", window, 100, 10**9)
        self.contamination = contamination
        self.window = window
        self.min_change = check_min_change(min_change)
        self.absent = absent
        self.seed = seed
        self._fields = Fields(limit=MAX_FIELDS, absent=absent)
        self._state = _Detection(
            cloud=Neighbours(contamination, window, self._fields, seed),
            gauge=Inflation(contamination, patience=contamination * window),
            lenient=min_change is not None,
        )

    def learn_one(self, x: Event) -> None:
        """Learn an event, faulty or not."""
        self._fields.read(x, self._state)
        if _learn_one(self._state):
            _fit(self._state, np.empty_like(self._state.cloud.events))

    def score_one(self, x: Event) -> float:
        """Return −log10 of the chance that a normal event is as extreme."""
        self._fields.read(x)
        if self.min_change is None:
            return _score_one(self._state)
        return self._explain_pending()

    def explain_one(self, x: Event) -> list[Contribution]:
        """Return each judged field's value, expected value and share of the score, largest share first."""
        self._fields.read(x)
        self._explain_pending()
        state, values = self._state, self._fields.row
        return ranked(self._fields.names, values.tolist(), state.expected.tolist(), state.shares.tolist())

    def _many(self, X: Any, *, answer: bool, learn: bool) -> Floats:
        names, table = as_table(X)
        scores = np.empty(len(table))
        self._explain_many(names, table, _NEVER, scores, NO_ROWS, NO_ROWS, answer, learn)
        return scores

    def _explain_many(
        self,
        names: Names,
        table: Table,
        threshold: float,
        scores: Floats,
        expected: Matrix,
        shares: Matrix,
        answer: bool = True,
        learn: bool = True,
    ) -> None:
        """Score and learn rows. Those that reach the threshold get their row of `expected` and `shares`."""
        state = self._state
        for rows, answers, learns in self._fields.plan(names, len(table), state if learn else None, answer):
            if self.min_change is not None:
                self._align_min_change()
            room = np.empty_like(state.cloud.events)
            _run(
                state,
                room,
                table,
                rows.start,
                rows.stop,
                answers,
                learns,
                threshold,
                scores,
                expected,
                shares,
            )

    def _explain_pending(self) -> float:
        self._align_min_change()
        return _explain_one(self._state)


@inline
def _score(state: _Detection, values: Column) -> tuple[float, float]:
    """Return an event's distance, and its score before any `min_change`."""
    spread(state.cloud.fields, values)
    measured = measure(state.cloud)
    return measured, deflated_score(state.gauge, max(measured, 0.0))


@compiled
def _learn(state: _Detection, values: Column, measured: float, score: float) -> bool:
    """Learn the event just scored, and say whether a fit is due."""
    note_usage(state.cloud.fields, values)
    if measured >= 0.0:
        learn_inflated(state.gauge, measured, score)
    elif not any_value(state.cloud.fields.row):
        return False
    return absorb(state.cloud, score + (state.gauge.inflation - 1.0))


@compiled
def _explain(state: _Detection, score: float) -> float:
    """Fill `expected` and `shares` for the event just measured, and return its score after `min_change`."""
    cloud, shares, row = state.cloud, state.shares, state.cloud.fields.row
    usual, calm = inflated_distance(state.gauge, USUAL_SCORE), inflated_distance(state.gauge, CALM_SCORE)
    attribute(cloud, usual, calm, state.expected, shares)
    whole, excused = 0.0, False
    for j in range(len(row)):
        cloud.used[j] = abs(row[j] - state.expected[j]) >= state.min_change[j]
        excused |= abs(row[j] - state.expected[j]) < state.min_change[j]
        shares[j] *= cloud.used[j]
        whole += shares[j]
    multiply(shares, 1.0 / whole if whole > 1e-12 else 0.0)
    if not excused or score < USUAL_SCORE:
        return score
    reduce_to_used(cloud)
    return min(score, deflated_score(state.gauge, distance(cloud, cloud.reduced, cloud.reduced_norms)))


@kernel
def _score_one(state: _Detection) -> float:
    return _score(state, pending(state.cloud.fields))[1]


@kernel
def _learn_one(state: _Detection) -> bool:
    values = pending(state.cloud.fields)
    measured, score = _score(state, values)
    return _learn(state, values, measured, score)


@kernel
def _fit(state: _Detection, room: Matrix) -> None:
    fit_neighbours(state.cloud, room)


@kernel
def _explain_one(state: _Detection) -> float:
    return _explain(state, _score(state, pending(state.cloud.fields))[1])


@kernel
def _run(
    state: _Detection,
    room: Matrix,
    table: Table,
    start: int,
    stop: int,
    answer: bool,
    learn: bool,
    threshold: float,
    scores: Floats,
    expected: Matrix,
    shares: Matrix,
) -> None:
    fields = state.cloud.fields
    for i in range(start, stop):
        measured, score = _score(state, table[i])
        if answer:
            explained = score >= threshold or (state.lenient and score >= USUAL_SCORE)
            scores[i] = _explain(state, score) if explained else score
            if scores[i] >= threshold:
                for column in range(table.shape[1]):
                    slot = fields.slots[column]
                    expected[i, column] = state.expected[slot] if slot >= 0 else math.nan
                    shares[i, column] = state.shares[slot] if slot >= 0 else 0.0
        if learn and _learn(state, table[i], measured, score):
            fit_neighbours(state.cloud, room)

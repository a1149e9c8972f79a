"""Outliers among several fields."""

import math
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Column, Floats, Matrix, Table, compiled, kernel
from streamrobust.compiler.state import State, scratch, setting
from streamrobust.saving.versions import renamed

from ..core.algebra import multiply
from ..core.fields import Absent, Event, Fields, note_usage, pending, spread
from ..core.values import as_table, check_contamination, check_count
from .answers import NO_ANSWERS, Answers
from .attribution import attribute
from .base import MAX_FIELDS, Detector
from .explanation import Contribution, MinChange, check_min_change, ranked
from .field_scale import any_value
from .inflation import InflatedCalibration, deflated_score, inflated_distance, learn_inflated
from .neighbours import (
    CAPACITY,
    Neighbours,
    fit_neighbours,
    learn_event,
    marginal_distance,
    measure,
    working_space,
)

USUAL_SCORE = 1.0  # An event that scores less needs no excuse.
CALM_SCORE = 2.5  # One that scores less than this is seldom worth an alert.


class Detection(State):
    """The state of a `RobustDetector`."""

    _migrations = (renamed({"cloud": "neighbours", "gauge": "calibration"}),)

    neighbours: Neighbours
    calibration: InflatedCalibration
    lenient: bool = setting()  # It says whether there is a `min_change`
    min_change: Floats = scratch("fields", fill=-1.0)
    min_share: Floats = scratch("fields")  # This is a share of the expected value.
    expected: Floats = scratch("fields")
    shares: Floats = scratch("fields")
    # An event is usually scored and then learned, so `score_one` leaves its row and results for `learn_one`.
    remembered: bool = scratch()
    scored_row: Floats = scratch("fields", fill=math.inf)
    measured: float = scratch()
    score: float = scratch()

    def __init__(
        self, *, contamination: float, window: int, absent: Absent, seed: int | None, capacity: int = CAPACITY
    ) -> None:
        super().__init__(
            neighbours=Neighbours(
                contamination, window, Fields(limit=MAX_FIELDS, absent=absent), seed, capacity
            ),
            calibration=InflatedCalibration(contamination, lasting=contamination * window),
        )

    def resize(self, size: str, length: int, keep: Any = None) -> None:
        super().resize(size, length, keep)
        self.neighbours.stale |= keep is not None
        self.neighbours.sparse.scarce = True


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
        self._state = Detection(contamination=contamination, window=window, absent=absent, seed=seed)
        self._state.lenient = min_change is not None
        self._fields = self._state.neighbours.fields

    def learn_one(self, x: Event) -> None:
        """Learn an event, faulty or not."""
        self._fields.read(x, self._state)
        if _learn_one(self._state):
            _fit(self._state, *self._working_space())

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
        found, space = Answers(scores=np.empty(len(table))), self._working_space
        for rows, answers, learns in self._plan(names, len(table), answer=answer, learn=learn):
            _run(
                self._state, *space(), table, rows.start, rows.stop, learns, found if answers else NO_ANSWERS
            )
        return found.scores

    def _working_space(self) -> tuple[Matrix, Matrix]:
        return working_space(len(self._fields.row))

    def _explain_pending(self) -> float:
        self._align_min_change()
        return _explain_one(self._state)


@compiled
def _score(state: Detection) -> float:
    """Return the score of `fields.row` before any `min_change`, and keep it and the distance for `_learn`."""
    state.remembered, state.measured = False, measure(state.neighbours)
    state.score = deflated_score(state.calibration, max(state.measured, 0.0))
    return state.score


@compiled
def _learn(state: Detection, values: Column) -> bool:
    """Learn the event just scored, and say whether a fit is due."""
    note_usage(state.neighbours.fields, values)
    state.remembered = False
    if state.measured >= 0.0:
        learn_inflated(state.calibration, state.measured, state.score)
    elif not any_value(state.neighbours.fields.row):
        return False
    return learn_event(state.neighbours, state.score + (state.calibration.inflation - 1.0))


@compiled
def _explain(state: Detection, score: float) -> float:
    """Fill `expected` and `shares` for the event just measured, and return its score after `min_change`."""
    neighbours, shares, row = state.neighbours, state.shares, state.neighbours.fields.row
    usual, calm = (
        inflated_distance(state.calibration, USUAL_SCORE),
        inflated_distance(state.calibration, CALM_SCORE),
    )
    attribute(neighbours, usual, calm, state.expected, shares)
    whole, excused = 0.0, False
    for j in range(len(row)):
        change = abs(row[j] - state.expected[j])
        least = max(state.min_change[j], state.min_share[j] * abs(state.expected[j]))
        neighbours.used[j] = change >= least
        excused |= change < least
        shares[j] *= neighbours.used[j]
        whole += shares[j]
    multiply(shares, 1.0 / whole if whole > 1e-12 else 0.0)
    if not excused or score < USUAL_SCORE:
        return score
    return min(score, deflated_score(state.calibration, marginal_distance(neighbours)))


@kernel
def _score_one(state: Detection) -> float:
    fields = state.neighbours.fields
    spread(fields, pending(fields))
    score = _score(state)
    for j in range(len(fields.row)):
        state.scored_row[j] = fields.row[j]
    state.remembered = True
    return score


@kernel
def _learn_one(state: Detection) -> bool:
    fields, same = state.neighbours.fields, state.remembered
    spread(fields, pending(fields))
    for j in range(len(fields.row)):
        same &= fields.row[j] == state.scored_row[j]
    if not same:
        _score(state)
    return _learn(state, pending(fields))


@kernel
def _fit(state: Detection, room: Matrix, work: Matrix) -> None:
    fit_neighbours(state.neighbours, room, work)


@kernel
def _explain_one(state: Detection) -> float:
    fields = state.neighbours.fields
    spread(fields, pending(fields))
    return _explain(state, _score(state))


@compiled
def score_rows(
    state: Detection,
    room: Matrix,
    work: Matrix,
    table: Table,
    start: int,
    stop: int,
    learn: bool,
    out: Answers,
) -> None:
    """Step through rows whose columns the state's `Fields` has laid out, in a `working_space`."""
    fields = state.neighbours.fields
    for i in range(start, stop):
        spread(fields, table[i])
        score = _score(state)
        if len(out.scores):
            explained = score >= out.threshold or (state.lenient and score >= USUAL_SCORE)
            out.scores[i] = _explain(state, score) if explained else score
            for column in range(table.shape[1] if out.scores[i] >= out.threshold else 0):
                slot = fields.slots[column]
                out.expected[i, column] = state.expected[slot] if slot >= 0 else math.nan
                out.shares[i, column] = state.shares[slot] if slot >= 0 else 0.0
        if learn and _learn(state, table[i]):
            fit_neighbours(state.neighbours, room, work)


@kernel
def _run(
    state: Detection,
    room: Matrix,
    work: Matrix,
    table: Table,
    start: int,
    stop: int,
    learn: bool,
    out: Answers,
) -> None:
    score_rows(state, room, work, table, start, stop, learn, out)

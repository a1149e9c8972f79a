"""The kernels of a `RobustDetector`: an event's distance, its score and its explanation."""

import math
from typing import Any

from streamrobust.compiler.jit import Column, Floats, Table, compiled
from streamrobust.compiler.state import State, scratch, setting
from streamrobust.saving.versions import renamed

from ..core.algebra import multiply
from ..core.fields import Absent, Fields, note_usage, spread
from .answers import Answers
from .attribution import attribute
from .base import MAX_FIELDS
from .field_scale import any_value
from .inflation import InflatedCalibration, deflated_score, inflated_distance, learn_inflated
from .neighbours import Neighbours, Probe, fit_neighbours, learn_event, marginal_distance, measure
from .sample import CAPACITY, Sample

USUAL_SCORE = 1.0  # An event that scores less needs no excuse.
CALM_SCORE = 2.5  # One that scores less than this is seldom worth an alert.


class Detection(State):
    _migrations = (renamed({"cloud": "neighbours", "gauge": "calibration"}),)

    neighbours: Neighbours
    calibration: InflatedCalibration
    lenient: bool = setting()  # It says whether there is a `min_change`.
    min_change: Floats = scratch("fields", fill=-1.0)
    min_share: Floats = scratch("fields")  # This is a share of the expected value.
    measured: float = scratch()  # The distance and the score are those of the event at hand.
    score: float = scratch()

    def __init__(
        self,
        *,
        contamination: float,
        window: int,
        absent: Absent,
        seed: int | None,
        capacity: int = CAPACITY,
        **members: Any,
    ) -> None:
        fields = Fields(limit=MAX_FIELDS, absent=absent)
        super().__init__(
            neighbours=Neighbours(contamination, window, fields, seed, capacity),
            calibration=InflatedCalibration(contamination, lasting=contamination * window),
            **members,
        )

    def resize(self, size: str, length: int, keep: Any = None) -> None:
        super().resize(size, length, keep)
        self.neighbours.stale |= keep is not None
        self.neighbours.sparse.scarce = True


@compiled
def score_event(state: Detection, probe: Probe) -> float:
    """Return the score of `fields.row` before any `min_change`, and keep it and the distance."""
    state.measured = measure(state.neighbours, probe)
    state.score = deflated_score(state.calibration, max(state.measured, 0.0))
    return state.score


@compiled
def learn_scored(state: Detection, probe: Probe, values: Column) -> bool:
    """Learn the event just scored, and say whether a fit is due."""
    note_usage(state.neighbours.fields, values)
    if state.measured >= 0.0:
        learn_inflated(state.calibration, state.measured, state.score)
    elif not any_value(state.neighbours.fields.row):
        return False
    return learn_event(state.neighbours, probe, state.score + (state.calibration.inflation - 1.0))


@compiled
def explain_event(state: Detection, probe: Probe) -> float:
    """Fill `expected` and `shares` for the event just scored, and return its score after `min_change`."""
    calibration, shares, row = state.calibration, probe.shares, state.neighbours.fields.row
    usual, calm = inflated_distance(calibration, USUAL_SCORE), inflated_distance(calibration, CALM_SCORE)
    attribute(state.neighbours, probe, usual, calm)
    whole, excused = 0.0, False
    for j in range(len(row)):
        change = abs(row[j] - probe.expected[j])
        least = max(state.min_change[j], state.min_share[j] * abs(probe.expected[j]))
        probe.used[j] = change >= least
        excused |= change < least
        shares[j] *= probe.used[j]
        whole += shares[j]
    multiply(shares, 1.0 / whole if whole > 1e-12 else 0.0)
    if not excused or state.score < USUAL_SCORE:
        return state.score
    return min(state.score, deflated_score(calibration, marginal_distance(state.neighbours, probe)))


@compiled
def score_rows(
    state: Detection,
    probe: Probe,
    sample: Sample,
    table: Table,
    start: int,
    stop: int,
    learn: bool,
    out: Answers,
) -> None:
    """Step through rows whose columns the state's `Fields` has laid out."""
    fields = state.neighbours.fields
    for i in range(start, stop):
        spread(fields, table[i])
        score = score_event(state, probe)
        if len(out.scores):
            explained = score >= out.threshold or (state.lenient and score >= USUAL_SCORE)
            out.scores[i] = explain_event(state, probe) if explained else score
            for column in range(table.shape[1] if out.scores[i] >= out.threshold else 0):
                slot = fields.slots[column]
                out.expected[i, column] = probe.expected[slot] if slot >= 0 else math.nan
                out.shares[i, column] = probe.shares[slot] if slot >= 0 else 0.0
        if learn and learn_scored(state, probe, table[i]):
            fit_neighbours(state.neighbours, probe, sample)

"""Calibration of any measure of strangeness, in any unit: a residual's size, or another detector's score."""

import math

from streamrobust.compiler.jit import Column, Floats, compiled, kernel
from streamrobust.compiler.state import State, array, scratch
from streamrobust.saving.versions import renamed

from ..core.algebra import copy
from ..core.order import median_and_mad, quantile
from .field_scale import CONSTANT_SCALE, LARGEST, ZERO_SCALE
from .inflation import InflatedCalibration, deflated_score, learn_inflated

RECENT, INTERVAL = 512, 32  # The last 512 measures give a centre and a scale, every 32 events.
HEADROOM = 1.0  # Distances start this many deviations below the centre: at about 0 for a residual's size.
TIE_REACH = 1.5  # Among ties, the other measures set the scale if their share passes this × `contamination`.


class Rescaler(State):
    """Built as `Rescaler(contamination)`."""

    _migrations = (renamed({"gauge": "calibration"}),)

    calibration: InflatedCalibration
    seen: int
    centre: float
    scale: float
    recent: Floats = array(RECENT)
    work: Floats = scratch(RECENT)

    def __init__(self, contamination: float) -> None:
        super().__init__(calibration=InflatedCalibration(contamination, lasting=RECENT / 2))


@compiled
def _rescale(state: Rescaler, measure: float, learn: bool) -> float:
    if math.isnan(measure):
        return 0.0
    measure, score = min(max(measure, -LARGEST), LARGEST), 0.0
    if state.scale > 0.0:
        distance = min(max((measure - state.centre) / state.scale + HEADROOM, 0.0), LARGEST)
        score = deflated_score(state.calibration, distance)
        if learn:
            learn_inflated(state.calibration, distance, score)
    if learn:
        state.recent[state.seen % RECENT] = measure
        state.seen += 1
        if state.seen % INTERVAL == 0:
            work = state.work[: min(state.seen, RECENT)]
            copy(work, state.recent)
            state.centre, scale = median_and_mad(work)
            scale = scale or quantile(work, 1.0 - TIE_REACH * state.calibration.plain.contamination)
            state.scale = max(scale, CONSTANT_SCALE * abs(state.centre)) or ZERO_SCALE
    return score


@kernel
def rescale_one(state: Rescaler, measure: float, learn: bool) -> float:
    """Return a measure's score, which is 0 for NaN, and learn it if asked."""
    return _rescale(state, measure, learn)


@kernel
def rescale_many(state: Rescaler, measures: Column, weights: Column, scores: Floats) -> None:
    """Score each measure, then learn it if its weight is above 0."""
    for i in range(len(measures)):
        scores[i] = _rescale(state, measures[i], weights[i] > 0.0)

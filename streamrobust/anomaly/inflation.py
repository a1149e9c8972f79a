"""Calibration for a model that takes time to catch up with a lasting change.

Until it has, all distances are too long. Counted as they are, they would stretch the tail, and hide faults
long after the model had recovered. So while every recent block runs high, distances are divided by
inflation = min over the blocks of their upper quartile / the usual upper quartile.
"""

import math

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.state import State, array, below
from streamrobust.saving.versions import renamed

from ..core.calibration import Calibration, calibrated_score, distance_at, learn_distance
from ..core.order import select

BLOCK = 64  # This many distances are judged by their upper quartile, which a few faults do not move.
QUARTILE_SCORE = math.log10(4.0)
MOST_BLOCKS = 1024
LEAST_QUARTILE = 0.5  # On tied values the usual quartile can be 0, so it counts as at least this.


class InflatedCalibration(State):
    """Built as `InflatedCalibration(contamination, lasting)`: a change has lasted after that many events."""

    _migrations = (renamed({"tail": "plain"}),)

    plain: Calibration
    inflation: float = 1.0
    filled: int = below("block")
    distances: Floats = array("block")
    newest: int = below("blocks")
    quartiles: Floats = array("blocks")

    def __init__(self, contamination: float, lasting: float) -> None:
        blocks = min(max(2, math.ceil(lasting / BLOCK)), MOST_BLOCKS)
        super().__init__(plain=Calibration(contamination=contamination), block=BLOCK, blocks=blocks)


@inline
def deflated_score(state: InflatedCalibration, distance: float) -> float:
    """Return the score of a finite distance of 0 or more. It is 0 during the warm-up."""
    return calibrated_score(state.plain, distance / state.inflation)


@inline
def inflated_distance(state: InflatedCalibration, score: float) -> float:
    """Return the distance that gets a positive score. It is infinite during the warm-up."""
    return distance_at(state.plain, score) * state.inflation


@inline
def learn_inflated(state: InflatedCalibration, distance: float, score: float) -> None:
    """Count the distance of an event that the model had not yet learned, given its `deflated_score`."""
    learn_distance(state.plain, distance / state.inflation, score)
    state.distances[state.filled] = distance
    state.filled = (state.filled + 1) % BLOCK
    if state.filled == 0:
        _close_block(state)


@compiled
def _close_block(state: InflatedCalibration) -> None:
    state.newest = (state.newest + 1) % len(state.quartiles)
    least = state.quartiles[state.newest] = select(state.distances, 3 * BLOCK // 4)
    for block in range(len(state.quartiles)):
        least = min(least, state.quartiles[block])
    state.inflation = max(1.0, least / max(distance_at(state.plain, QUARTILE_SCORE), LEAST_QUARTILE))

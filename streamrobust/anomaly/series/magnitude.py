"""How much a departure matters, whether or not it is rare: its size against the field's noise and range.

The *magnitude* is the largest of three exponentially weighted means of the forecast's errors, over about 1,
3 and 12 readings, each divided by three of its deviations plus a share of the field's range. The *drift* is
the same for a mean of the departures from the baseline, over several hundred readings.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array

from .history import HIGH, LOW, History, usual_drift, usual_reach
from .noise import CLIP, LASTING, clipped, follow_scale, rate_after

RATES = (1.0, 0.5, 0.15, 0.003)  # the last is the drift's
WEIGHTS = (0.8, 0.8, 1.35, 2.0)  # what lasts counts for more
SLOW = 3
RANGE_SHARE = 0.15
MOST_RANGE = 100.0  # times the noise's part: a gross error matters however wide the range
DRIFT_MARGIN = 4.0  # times the usual drift
FEWEST_BLOCKS = 3
FIRST_SCALE = 0.7  # of the first move of a constant, which is then critical once it has lasted three readings
NOTABLE = 0.6  # a further field adds to a row's magnitude from here,
SECOND, THIRD, AMONG = 0.3, 0.2, 0.3  # by these powers; and the number of fields takes this power away


class Magnitudes(State):
    means: Matrix = array("fields", len(RATES))
    scales: Matrix = array("fields", len(RATES), fill=math.inf)
    gains: Matrix = array("fields", len(RATES))  # each window's weight over its scale
    noise: Floats = array("fields")  # the deviation of the damped errors of readings that move
    moves: Floats = array("fields")


@compiled
def start_magnitudes(state: Magnitudes, field: int) -> None:
    state.noise[field] = state.moves[field] = 0.0
    for window in range(len(RATES)):
        state.means[field, window], state.scales[field, window] = 0.0, math.inf
        state.gains[field, window] = 0.0


@inline
def _mean(state: Magnitudes, field: int, window: int, error: float, learn: bool) -> float:
    """Return a window's weighted mean with an error. A spike leaves no more than one scale behind."""
    mean, scale = state.means[field, window], state.scales[field, window]
    mean = clipped(mean + RATES[window] * (error - mean), scale + CLIP * abs(error))
    if learn:
        state.means[field, window] = mean
    return mean * state.gains[field, window]


@inline
def magnitude(state: Magnitudes, field: int, error: float, learn: bool) -> float:
    """Return the magnitude, with the sign of the departure."""
    largest = 0.0
    for window in range(SLOW):
        size = _mean(state, field, window, error, learn)
        largest = size if abs(size) > abs(largest) else largest
    return largest


@inline
def least_damping(state: Magnitudes, history: History, field: int, damped: float) -> float:
    """Limit a loud hour's damping, so that an error across most of the field's range still counts."""
    if damped == 1.0 or history.count[field] < FEWEST_BLOCKS:
        return damped
    span = history.extremes[field, HIGH] + history.extremes[field, LOW]
    return max(
        damped, min(state.scales[field, 0] / (CLIP * state.noise[field] / damped + RANGE_SHARE * span), 1.0)
    )


@inline
def drift(state: Magnitudes, field: int, departure: float, learn: bool) -> float:
    return _mean(state, field, SLOW, departure, learn)


@inline
def clipped_drift(state: Magnitudes, field: int) -> float:
    return min(abs(state.means[field, SLOW]), state.scales[field, SLOW])


@inline
def learn_move(state: Magnitudes, field: int, error: float) -> None:
    state.moves[field] += 1.0
    state.noise[field] = follow_scale(
        state.noise[field], error, rate_after(state.moves[field] + 1.0, LASTING)
    )


@compiled
def rescale(state: Magnitudes, history: History, field: int) -> None:
    """Set the scales from the history. A field that has never moved is measured by its first move."""
    if history.count[field] < FEWEST_BLOCKS:
        return
    reach = RANGE_SHARE * usual_reach(history, field)
    for window in range(len(RATES)):
        averaged = math.sqrt(RATES[window] / (2.0 - RATES[window]))  # the noise that is left in the mean
        scale = CLIP * state.noise[field] * averaged
        if window == SLOW:
            scale = max(scale, DRIFT_MARGIN * usual_drift(history, field))
        state.scales[field, window] = scale + min(reach, MOST_RANGE * scale) or FIRST_SCALE * averaged
        state.gains[field, window] = WEIGHTS[window] / state.scales[field, window]


@inline
def row_magnitude(sizes: Floats, among: int) -> float:
    """Join the three largest of a row's unsigned magnitudes, so that fields that move together count more."""
    first = second = third = 0.0
    for size in sizes:
        third = max(third, min(second, size))
        first, second = max(first, size), max(second, min(first, size))
    if among < 2:
        return first
    power = -AMONG * math.log(among)
    if second > NOTABLE:
        power += SECOND * math.log(second / NOTABLE) + THIRD * math.log(max(third / NOTABLE, 1.0))
    return first * math.exp(power)

"""How much a departure matters, whether or not it is rare: its size against the field's noise and range.

A window's size is weight · m / (3σₘ + 0.15 · reach). Here m is an exponentially weighted mean of errors, σₘ
is its deviation, and the reach is how far the field usually strays from its level. The *magnitude* is the
largest size over about 1, 3 and 12 readings. The *drift* is the size of the departure from the baseline, over
several hundred readings.
"""

import math

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.records import Record
from streamrobust.compiler.state import array

from .cycles import DAY
from .history import HIGH, LOW, History, usual_drift, usual_reach
from .noise import CLIP, SCALE_MEMORY, clipped, follow_scale, rate_after

RATES = (1.0, 0.5, 0.15, 0.003)
WEIGHTS = (0.8, 0.8, 1.35, 2.0)  # What lasts counts for more.
LASTING, SLOW = 2, 3  # These are the magnitude's longest window, and the drift's.
REACH_SHARE = 0.15
# The reach adds at most this many times the noise's part, so a gross error always matters.
MOST_REACH = 100.0
DRIFT_MARGIN = 4.0  # The drift's scale is at least this many times the usual drift.
FEWEST_BLOCKS = 3  # A shorter history gives no scales.
FIRST_SCALE = 0.7  # A constant's scale is this share of its first move, which is then large after three rows.
NEGLIGIBLE = 1e-3  # A departure under this share of the field's level has no size.
GROSS = 4.0  # This magnitude is a fault however often it has come.
NOTABLE = 0.6  # A further field adds to a row's magnitude from this size.


class Magnitudes(Record):
    noise: float  # This is the deviation of the damped errors of readings that move.
    moves: float
    means: Floats = array(len(RATES))
    scales: Floats = array(len(RATES), fill=math.inf)
    gains: Floats = array(len(RATES))  # Each is a window's weight over its scale.


@compiled
def start_magnitudes(state: Magnitudes) -> None:
    state.noise = state.moves = 0.0
    for window in range(len(RATES)):
        state.means[window], state.scales[window], state.gains[window] = 0.0, math.inf, 0.0


@inline
def window_size(state: Magnitudes, window: int, error: float, level: float, learn: bool) -> float:
    """Return a window's size with one more error. A spike leaves no more than one scale behind."""
    mean = state.means[window]
    mean = clipped(mean + RATES[window] * (error - mean), state.scales[window] + CLIP * abs(error))
    if learn:
        state.means[window] = mean
    return mean * state.gains[window] * (abs(mean) >= NEGLIGIBLE * level)


@inline
def magnitude(state: Magnitudes, error: float, level: float, learn: bool) -> float:
    """Return the magnitude, with the sign of the departure."""
    first, second = window_size(state, 0, error, level, learn), window_size(state, 1, error, level, learn)
    third = window_size(state, LASTING, error, level, learn)
    highest, lowest = max(first, second, third), min(first, second, third)
    return highest if highest >= -lowest else lowest


@inline
def least_damping(state: Magnitudes, history: History, damped: float) -> float:
    """Limit a loud hour's damping, so that an error across most of the field's range still counts."""
    if damped == 1.0 or history.count < FEWEST_BLOCKS:
        return damped
    span = history.extremes[HIGH] + history.extremes[LOW]
    return max(damped, min(state.scales[0] / (CLIP * state.noise / damped + REACH_SHARE * span), 1.0))


@inline
def learn_move(state: Magnitudes, error: float) -> None:
    """The n-th move weighs about n², since the first errors are those of models that knew no cycle."""
    state.moves += 1.0
    state.noise = follow_scale(state.noise, error, rate_after(1.0 + state.moves / 3.0, SCALE_MEMORY))


@compiled
def rescale(state: Magnitudes, history: History, interval: float) -> None:
    """Set the scales from the history. A reading that stands for a day weighs as one that has lasted."""
    if history.count < FEWEST_BLOCKS:
        return
    reach = REACH_SHARE * usual_reach(history)
    for window in range(len(RATES)):
        averaged = math.sqrt(RATES[window] / (2.0 - RATES[window]))  # This share of the noise is in the mean.
        scale = CLIP * state.noise * averaged
        if window == SLOW:
            scale = max(scale, DRIFT_MARGIN * usual_drift(history))
        state.scales[window] = scale + min(reach, MOST_REACH * scale) or FIRST_SCALE * averaged
        weight = max(WEIGHTS[window], WEIGHTS[LASTING] * min(interval / DAY, 1.0))
        state.gains[window] = weight / state.scales[window]


@inline
def row_magnitude(sizes: Floats, among: int) -> float:
    """Join the three largest of n unsigned magnitudes: m₁ · (m₂/0.6)^0.3 · (m₃/0.6)^0.2 · n^−0.3.

    So fields that move together count for more. One under `NOTABLE` is left out.
    """
    first = second = third = 0.0
    for size in sizes:
        third = max(third, min(second, size))
        first, second = max(first, size), max(second, min(first, size))
    if among < 2:
        return first
    power = -0.3 * math.log(among)
    if second > NOTABLE:
        power += 0.3 * math.log(second / NOTABLE) + 0.2 * math.log(max(third / NOTABLE, 1.0))
    return first * math.exp(power)

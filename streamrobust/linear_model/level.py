"""Exponential smoothing of the residual, for streams in which it is autocorrelated.

The correction is a direct forecast: the regression of a residual on the two levels as they stood `horizon`
events before it, when its prediction had to be made.
"""

from streamrobust.compiler.jit import Floats, Matrix, inline
from streamrobust.compiler.state import State, array, below

from ..core.algebra import clear, multiply

FAST, SLOW = 0.6, 0.06  # the shares of a residual that move the two levels
MEMORY = 2000.0  # events over which the levels are judged
WORTHWHILE = 15.0  # a χ² of two degrees, which residuals with no level seldom reach
WILD = 3.0  # times today's σ: a few residuals from such a spell would outweigh thousands of later ones


class Level(State):
    """Built with the `horizon`. Two running means of the residual, and the regression on them."""

    fast: float
    slow: float
    fast_gain: float
    slow_gain: float
    sums: Floats = array(7)
    past: Matrix = array(2, "horizon")  # a ring of each level
    oldest: int = below("horizon")


_FAST_FAST, _FAST_SLOW, _SLOW_SLOW, _FAST_NEXT, _SLOW_NEXT, _NEXT_NEXT, _WEIGHT = range(7)


@inline
def correction(level: Level) -> float:
    return level.fast_gain * level.fast + level.slow_gain * level.slow


@inline
def _past_levels(level: Level) -> tuple[float, float]:
    if level.past.shape[1] == 0:
        return level.fast, level.slow
    return level.past[0, level.oldest], level.past[1, level.oldest]


@inline
def past_correction(level: Level) -> float:
    """Return the correction that the event whose target comes now was predicted with."""
    fast, slow = _past_levels(level)
    return level.fast_gain * fast + level.slow_gain * slow


@inline
def forget_level(level: Level) -> None:
    level.fast = level.slow = 0.0
    clear(level.past)


@inline
def track_level(level: Level, residual: float, weight: float) -> None:
    """Follow a residual from before the correction, by its robust weight."""
    (fast, slow), sums = _past_levels(level), level.sums
    judged = weight * weight  # a bounded pull on the square of a residual
    sums[_FAST_FAST] += judged * fast * fast
    sums[_FAST_SLOW] += judged * fast * slow
    sums[_SLOW_SLOW] += judged * slow * slow
    sums[_FAST_NEXT] += judged * residual * fast
    sums[_SLOW_NEXT] += judged * residual * slow
    sums[_NEXT_NEXT] += (weight * residual) * (weight * residual)
    sums[_WEIGHT] += judged
    if level.past.shape[1]:
        level.past[0, level.oldest], level.past[1, level.oldest] = level.fast, level.slow
        level.oldest = (level.oldest + 1) % level.past.shape[1]
    level.fast += FAST * weight * (residual - level.fast)
    level.slow += SLOW * weight * (residual - level.slow)


@inline
def choose_gains(level: Level, events: int, sigma: float) -> None:
    """Use the levels only while they lower the error, and forget `events` events' worth of the past."""
    sums = level.sums
    fast_fast, slow_slow = 1.001 * sums[_FAST_FAST], 1.001 * sums[_SLOW_SLOW]  # the two may be nearly one
    determinant = fast_fast * slow_slow - sums[_FAST_SLOW] * sums[_FAST_SLOW]
    fast = (slow_slow * sums[_FAST_NEXT] - sums[_FAST_SLOW] * sums[_SLOW_NEXT]) / determinant
    slow = (fast_fast * sums[_SLOW_NEXT] - sums[_FAST_SLOW] * sums[_FAST_NEXT]) / determinant
    explained = fast * sums[_FAST_NEXT] + slow * sums[_SLOW_NEXT]
    useful = determinant > 0.0 and sums[_WEIGHT] * explained > WORTHWHILE * sums[_NEXT_NEXT]
    level.fast_gain, level.slow_gain = (fast, slow) if useful and abs(fast) + abs(slow) < 4.0 else (0.0, 0.0)
    wild = sums[_NEXT_NEXT] > (WILD * sigma) * (WILD * sigma) * sums[_WEIGHT]
    multiply(sums, 0.5 if wild else MEMORY / (MEMORY + events))

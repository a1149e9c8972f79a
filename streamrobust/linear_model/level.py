"""A fast tracker of the residual's level, for streams in which neighbours err alike."""

from streamrobust.compiler.jit import Floats, inline
from streamrobust.compiler.state import State, array

from ..core.algebra import multiply

FAST, SLOW = 0.6, 0.06  # the shares of a residual that move the two levels
MEMORY = 2000.0  # events over which the levels are judged
WORTHWHILE = 15.0  # a χ² of two degrees, which residuals with no level seldom reach
WILD = 3.0  # times today's σ: a few residuals from such a spell would outweigh thousands of later ones


class Level(State):
    """Two running means of the residual, and the regression of the next residual on them."""

    fast: float
    slow: float
    fast_gain: float
    slow_gain: float
    sums: Floats = array(7)


_FAST_FAST, _FAST_SLOW, _SLOW_SLOW, _FAST_NEXT, _SLOW_NEXT, _NEXT_NEXT, _WEIGHT = range(7)


@inline
def correction(level: Level) -> float:
    return level.fast_gain * level.fast + level.slow_gain * level.slow


@inline
def track_level(level: Level, residual: float, weight: float) -> None:
    """Follow a residual from before the correction, by its robust weight."""
    fast, slow, sums = level.fast, level.slow, level.sums
    judged = weight * weight  # a bounded pull on the square of a residual
    sums[_FAST_FAST] += judged * fast * fast
    sums[_FAST_SLOW] += judged * fast * slow
    sums[_SLOW_SLOW] += judged * slow * slow
    sums[_FAST_NEXT] += judged * residual * fast
    sums[_SLOW_NEXT] += judged * residual * slow
    sums[_NEXT_NEXT] += (weight * residual) * (weight * residual)
    sums[_WEIGHT] += judged
    level.fast += FAST * weight * (residual - fast)
    level.slow += SLOW * weight * (residual - slow)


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

"""The size of a field's noise: a profile over the day, times a factor that follows the last few readings."""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array

CLIP = 3.0  # deviations: the most that one error counts for
HALF_HOURS = 48
RECENT, LASTING = 64.0, 512.0  # readings: the memory of the factor, and of all else
PRIOR = 8.0  # readings for which the overall scale counts in each half hour's
RARITY = 1 / 6  # of a field that seldom moves, the noise is its moves' size times their share to this power
QUIET_SHARE, LOUD = 0.4, 2.0  # an hour is loud if its noise is so many times that of this share of the day
_MEAN_TO_SIGMA = math.sqrt(math.pi / 2)  # the mean size of normal errors, as their deviation


class Noise(State):
    """Scales are learned from the readings that move: a flat stretch says nothing of the size of moves."""

    overall: Floats = array("fields")
    factor: Floats = array("fields", fill=1.0)
    profile: Matrix = array("fields", HALF_HOURS)
    counts: Matrix = array("fields", HALF_HOURS)
    moves: Floats = array("fields")
    moving: Floats = array("fields", fill=1.0)  # their share of the readings
    quiet: Floats = array("fields")  # the `QUIET_SHARE` quantile of the profile


@inline
def clipped(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))


@inline
def least(a: float, b: float) -> float:
    """Return the one nearer to 0, or 0 if their signs differ."""
    return max(min(a, b), min(max(a, b), 0.0))


@inline
def follow_scale(scale: float, error: float, rate: float) -> float:
    """Move a normal deviation towards an error, which counts for `CLIP` deviations at most."""
    size = _MEAN_TO_SIGMA * abs(error)
    return size if scale == 0.0 else scale + (min(size, CLIP * scale) - scale) * rate


@inline
def rate_after(count: float, memory: float) -> float:
    """Return the weight of the latest of so many values, in a mean that forgets once it has a `memory`."""
    return 1.0 / count if count < memory else 1.0 / memory


@inline
def half_hour(local_time: float) -> int:
    halves = np.floor(local_time / 1800.0)
    return int(halves - HALF_HOURS * np.floor(halves / HALF_HOURS))


@inline
def usual_noise(noise: Noise, field: int, half: int) -> float:
    return noise.profile[field, half] or noise.overall[field]


@inline
def noise_now(noise: Noise, field: int, half: int) -> float:
    """Return the deviation of an error, which is 0 until the field has moved."""
    scale, moving = usual_noise(noise, field, half) * noise.factor[field], noise.moving[field]
    return scale if moving > 0.9 else scale * math.exp(RARITY * math.log(moving))


@inline
def learn_noise(noise: Noise, field: int, half: int, error: float, moved: bool, seen: float) -> None:
    moving = noise.moving[field]
    if moving != moved:
        noise.moving[field] += (moved - moving) / min(seen, max(LASTING, CLIP / moving))
    if not moved:
        return
    moves = noise.moves[field] = noise.moves[field] + 1.0
    count = noise.counts[field, half] = noise.counts[field, half] + 1.0
    usual = usual_noise(noise, field, half)
    if usual > 0.0:
        noise.factor[field] = follow_scale(noise.factor[field], error / usual, 1.0 / RECENT)
    noise.profile[field, half] = follow_scale(
        usual, error, rate_after(0.5 * (count + 1.0 + min(moves, PRIOR)), LASTING)
    )
    noise.overall[field] = follow_scale(noise.overall[field], error, rate_after(moves + 1.0, LASTING))


@inline
def damping(noise: Noise, field: int, half: int) -> float:
    """Return the factor, at most 1, that makes a loud hour's errors no larger than a quiet one's."""
    usual, quiet = usual_noise(noise, field, half), noise.quiet[field]
    if not usual > LOUD * quiet > 0.0:
        return 1.0
    ratio = quiet / usual
    return max(LOUD * LOUD * ratio * ratio, ratio)


@inline
def learn_quiet(noise: Noise, field: int, half: int, rate: float) -> None:
    """Frugal quantile tracking: step up or down by a factor."""
    usual, quiet = usual_noise(noise, field, half), noise.quiet[field]
    noise.quiet[field] = quiet * (1.0 + rate * (QUIET_SHARE - (usual <= quiet))) if quiet else usual


@compiled
def start_noise(noise: Noise, field: int, scale: float) -> None:
    noise.overall[field], noise.factor[field], noise.moving[field], noise.moves[field] = scale, 1.0, 1.0, 0.0
    noise.quiet[field] = 0.0
    for half in range(HALF_HOURS):
        noise.profile[field, half] = noise.counts[field, half] = 0.0

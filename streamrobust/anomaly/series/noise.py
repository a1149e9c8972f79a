"""The size of a field's noise: a profile over the day, times a factor that follows the last few readings."""

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from streamrobust.compiler.jit import Singles, compiled, inline
from streamrobust.compiler.records import Record
from streamrobust.compiler.state import array

Counts = Annotated[NDArray[np.int16], types.int16[::1]]

CLIP = 3.0  # An error beyond this many deviations is a miss, and counts for no more in any scale.
HALF_HOURS = 48
FACTOR_MEMORY = 64.0  # The factor is a mean over this many readings.
SCALE_MEMORY = 512.0  # Every other scale is a mean over this many.
PRIOR_READINGS = 8.0  # The overall scale counts as this many readings in each half hour's.
RARITY_POWER = 1 / 6  # If only a share p of the readings move, the noise is their size times p to this power.
QUIET_SHARE = 0.4  # The quiet level is this quantile of the profile.
LOUD_RATIO = 2.0  # A half hour is loud if its noise is this many times the quiet level.
_MEAN_TO_SIGMA = math.sqrt(math.pi / 2)  # This turns the mean size of normal errors into their deviation.


class Noise(Record):
    """Scales are learned from the readings that move: a flat stretch says nothing of the size of moves."""

    overall: float
    factor: float = 1.0
    moves: float
    moving: float = 1.0  # This share of the readings move.
    quiet: float
    profile: Singles = array(HALF_HOURS)
    counts: Counts = array(HALF_HOURS)


@inline
def clipped(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))


@inline
def middle(a: float, b: float, c: float) -> float:
    """Return the median of three."""
    return max(min(a, b), min(max(a, b), c))


@inline
def least(a: float, b: float) -> float:
    """Return the one nearer to 0, or 0 if their signs differ: the minmod function."""
    return middle(a, b, 0.0)


@inline
def follow_scale(scale: float, error: float, rate: float) -> float:
    """Move a deviation by a winsorised error: σ += rate · (min(√(π/2)·|error|, 3σ) − σ)."""
    size = _MEAN_TO_SIGMA * abs(error)
    return size if scale == 0.0 else scale + (min(size, CLIP * scale) - scale) * rate


@inline
def rate_after(count: float, memory: float) -> float:
    """Return the weight of the latest of so many values, in a mean that forgets once it has a `memory`."""
    return 1.0 / count if count < memory else 1.0 / memory


@inline
def half_hour(local_time: float) -> int:
    return int(np.floor(local_time / 1800.0)) % HALF_HOURS


@inline
def usual_noise(noise: Noise, half: int) -> float:
    return np.float64(noise.profile[half]) or noise.overall


@inline
def noise_now(noise: Noise, half: int) -> float:
    """Return the deviation of an error, which is 0 until the field has moved."""
    scale = usual_noise(noise, half) * noise.factor
    return scale if noise.moving > 0.9 else scale * math.exp(RARITY_POWER * math.log(noise.moving))


@inline
def learn_noise(noise: Noise, half: int, error: float, moved: bool, seen: float) -> None:
    if noise.moving != moved:
        noise.moving += (moved - noise.moving) / min(seen, max(SCALE_MEMORY, CLIP / noise.moving))
    if not moved:
        return
    noise.moves += 1.0
    count = noise.counts[half] = min(int(noise.counts[half]) + 1, int(2 * SCALE_MEMORY))
    usual, weight = usual_noise(noise, half), 0.5 * (count + 1.0 + min(noise.moves, PRIOR_READINGS))
    if usual > 0.0:
        noise.factor = follow_scale(noise.factor, error / usual, 1.0 / FACTOR_MEMORY)
    noise.profile[half] = follow_scale(usual, error, rate_after(weight, SCALE_MEMORY))
    noise.overall = follow_scale(noise.overall, error, rate_after(noise.moves + 1.0, SCALE_MEMORY))


@inline
def damping(noise: Noise, half: int) -> float:
    """Return the factor, at most 1, that makes a loud half hour's errors no larger than a quiet one's."""
    usual = usual_noise(noise, half)
    if not usual > LOUD_RATIO * noise.quiet > 0.0:
        return 1.0
    ratio = noise.quiet / usual
    return max(LOUD_RATIO * LOUD_RATIO * ratio * ratio, ratio)


@inline
def learn_quiet(noise: Noise, half: int, daily_rate: float) -> None:
    """Frugal quantile tracking: step up or down by a factor, by at most about e⁴ in a day."""
    usual, rate = usual_noise(noise, half), min(4.0 * daily_rate, 0.5)
    noise.quiet = noise.quiet * (1.0 + rate * (QUIET_SHARE - (usual <= noise.quiet))) or usual


@compiled
def start_noise(noise: Noise, scale: float) -> None:
    noise.overall, noise.factor, noise.moving, noise.moves, noise.quiet = scale, 1.0, 1.0, 0.0, 0.0
    for half in range(HALF_HOURS):
        noise.profile[half] = noise.counts[half] = 0

"""The size of a field's noise, and how it grows with the level, as that of counts and traffic does."""

import math

from streamrobust.compiler.jit import Floats, inline
from streamrobust.compiler.state import State, array

CLIP = 3.0  # deviations: the most that one error counts for
SCALE_MEMORY = 64.0  # readings
TILT_MEMORY = 256.0
HIGHEST, STEEPEST = 3.0, 1.0  # the bounds of a height and of a tilt
QUIETEST = 0.2  # of the usual noise
_MEAN_TO_SIGMA = math.sqrt(math.pi / 2)  # the mean size of normal errors, as their deviation


class Tilt(State):
    """Noise is its usual size times 1 + tilt · height. A height says how high a level is, in deviations."""

    centre: Floats = array("fields")  # of the levels
    extent: Floats = array("fields")  # their deviation
    tilt: Floats = array("fields")


@inline
def clipped(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))


@inline
def least(a: float, b: float) -> float:
    """Return the one nearer to 0, or 0 if their signs differ."""
    return max(min(a, b), min(max(a, b), 0.0))


@inline
def follow_scale(scale: float, error: float, memory: float) -> float:
    """Move a normal deviation towards an error, which counts for `CLIP` deviations at most."""
    size = _MEAN_TO_SIGMA * abs(error)
    return size if scale == 0.0 else scale + (min(size, CLIP * scale) - scale) / memory


@inline
def _height(tilt: Tilt, field: int, level: float, scale: float) -> float:
    unit = tilt.extent[field] + scale
    return clipped((level - tilt.centre[field]) / unit, HIGHEST) if unit > 0.0 else 0.0


@inline
def loudness(tilt: Tilt, field: int, level: float, scale: float) -> float:
    """Return by what factor the noise at a level exceeds its usual size, `scale`."""
    return max(QUIETEST, 1.0 + tilt.tilt[field] * _height(tilt, field, level, scale))


@inline
def follow_tilt(tilt: Tilt, field: int, level: float, scale: float, error: float, memory: float) -> None:
    """Learn the error at a level, after dividing it by that level's `loudness`."""
    if not scale > 0.0:
        tilt.centre[field] = level
        return
    height, excess = _height(tilt, field, level, scale), min(_MEAN_TO_SIGMA * abs(error) / scale, CLIP) - 1.0
    tilt.tilt[field] = clipped(tilt.tilt[field] + height * excess / TILT_MEMORY, STEEPEST)
    away = clipped(level - tilt.centre[field], CLIP * CLIP * (tilt.extent[field] + scale))
    tilt.centre[field] += away / memory
    tilt.extent[field] += (_MEAN_TO_SIGMA * abs(away) - tilt.extent[field]) / memory

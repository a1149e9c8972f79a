"""The two levels that a model adds to its seasonal shape, both by robust exponential smoothing.

The quick level gives the forecast: level += gain · w(error) · error, with Huber's weight w. The slow level, a
winsorised mean over about a day, gives the baseline.
"""

import math

from streamrobust.compiler.jit import inline
from streamrobust.compiler.records import Record

from ...core.reweighting import residual_weight
from .noise import CLIP, clipped, follow_scale, least

LEAST_GAIN = 0.02  # The quick level is at most the mean of about 100 readings.
JUMP_MISSES = 3  # The quick level jumps after this many misses in a row on one side.


class Model(Record):
    level: float = math.nan  # It is NaN while the model has no shape.
    moved: float  # The level has moved this far since it jumped.
    gain: float
    pull: float  # This is the last error, in deviations, clipped to 1.
    run: float  # This many misses in a row were on one side.
    miss: float  # This is the least of them.
    loss: float  # This is a fading sum of squared errors, in deviations.
    slow_level: float
    slow_scale: float


@inline
def follow_quickly(model: Model, error: float, size: float, rate: float) -> float:
    """Move the quick level and its gain by an error of `size` deviations. Return its jump, or 0."""
    move = model.gain * residual_weight(size, 0.0) * error

    # Errors that keep their sign call for a quicker level, and errors that alternate for a slower one.
    pull = math.copysign(min(size, 1.0), error)
    model.gain, model.pull = max(LEAST_GAIN, min(model.gain + rate * pull * model.pull, 1.0)), pull

    jump = 0.0
    if size < CLIP:
        model.run = 0.0
    else:
        shared = least(error, model.miss) if model.run else 0.0
        model.miss, model.run = shared or error, model.run + 1.0 if shared else 1.0
        if model.run >= JUMP_MISSES:
            move, jump, model.run = shared, shared, 0.0
    model.level += move
    model.moved += move
    return jump


@inline
def follow_slowly(model: Model, deseasoned: float, rate: float, scale_rate: float) -> float:
    """Move the slow level and its scale, and return the level's step."""
    away = deseasoned - model.slow_level
    step = rate * clipped(away, CLIP * model.slow_scale)
    model.slow_level += step
    model.slow_scale = follow_scale(model.slow_scale, away, scale_rate)
    return step

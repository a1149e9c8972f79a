"""What a field should read next.

Three models run side by side: a level with a trend, the same on a daily cycle, and on a weekly one. The one
with the least recent error speaks.
"""

import math

from ...core.jit import Floats, Matrix, compiled, inline
from ...core.order import MAD_TO_SIGMA, median
from ...core.reweighting import REJECTED, residual_weight
from ...core.state import State, array, scratch
from .cycles import CLIP, DAY, SCALE_MEMORY, Cycle, cycle_of, follow_scale, least, locate, reset_cycle, visit

PLAIN, DAILY, WEEKLY = range(3)
MODELS = 3
OPENING = 9  # readings whose medians start the models, so that a bad first one does no harm
LEAST_GAIN = 0.02  # the level is at most the mean of about 100 readings
GAIN_RATE = 0.01
TREND_GAIN = 0.02  # of the level's gain
PATIENCE = 3  # misses in a row on one side, after which the level moves
CALM, CALM_RUN = 0.01, 4  # so many errors in a row, under this share of the scale, show that it is wrong
REACH = 10.0  # usual intervals for which the trend is carried into a gap
LOSS_CAP = 20.0  # deviations: wide, since a weekly cycle may show only in two edges a week
LOSS_SPAN, LOSS_READINGS = 14 * DAY, 200.0  # errors are compared over at least both of these


class Forecast(State):
    day: Cycle
    week: Cycle
    seen: Floats = array("fields")
    opening: Matrix = array("fields", OPENING)
    time: Floats = array("fields")  # of the last reading
    value: Floats = array("fields")
    interval: Floats = array("fields")  # the usual one
    level: Matrix = array("fields", MODELS)
    trend: Matrix = array("fields", MODELS)  # per second
    gain: Matrix = array("fields", MODELS)  # the share of an error by which the level moves
    scale: Matrix = array("fields", MODELS)
    calm: Matrix = array("fields", MODELS)
    pull: Matrix = array("fields", MODELS)  # the last error, clipped, in deviations
    run: Matrix = array("fields", MODELS)  # misses in a row on one side
    miss: Matrix = array("fields", MODELS)  # the least of them
    moved: Matrix = array("fields", MODELS)  # by errors, since `settle`
    loss: Matrix = array("fields", MODELS)
    ahead: Floats = scratch(MODELS)  # each level, carried to the time at hand
    within: Floats = scratch(MODELS)

    def __init__(self) -> None:
        super().__init__(day=cycle_of(DAY, 288), week=cycle_of(7 * DAY, 336))


@inline
def best_model(forecast: Forecast, field: int) -> int:
    loss = forecast.loss[field]
    best = DAILY if loss[DAILY] < loss[PLAIN] else PLAIN
    return WEEKLY if loss[WEEKLY] < loss[best] else best


@compiled
def predict(forecast: Forecast, field: int, time: float) -> float:
    """Return the expected value at a time, or NaN, and leave each model's in `ahead` and `within`."""
    if forecast.seen[field] < OPENING:
        return math.nan
    ahead, within, reach = forecast.ahead, forecast.within, REACH * forecast.interval[field]
    ahead[PLAIN], within[PLAIN] = 0.0, 0.0
    ahead[DAILY], within[DAILY] = locate(forecast.day, field, time)
    ahead[WEEKLY], within[WEEKLY] = locate(forecast.week, field, time)
    elapsed = max(-reach, min(time - forecast.time[field], reach))
    for model in range(MODELS):
        ahead[model] += forecast.level[field, model] + forecast.trend[field, model] * elapsed
    best = best_model(forecast, field)
    return ahead[best] + within[best]


@inline
def widening(forecast: Forecast, field: int, time: float, unheeded: float) -> float:
    """Return how much less sure a forecast is after a gap, or after readings that it leaves out."""
    usual, gain = forecast.interval[field], forecast.gain[field, best_model(forecast, field)]
    skipped = max(0.0, abs(time - forecast.time[field]) / usual - 1.0) if usual > 0.0 else 0.0
    return math.sqrt(1.0 + gain * gain * (skipped + unheeded))


@inline
def settle(forecast: Forecast, field: int, undo: bool) -> None:
    """Keep or undo the levels' moves since the last call. Call it between `predict` and `correct`."""
    for model in range(MODELS):
        if undo:
            forecast.ahead[model] -= forecast.moved[field, model]
        forecast.moved[field, model] = 0.0


@compiled
def correct(forecast: Forecast, field: int, time: float, value: float) -> None:
    """Learn a reading, after `predict` for its time."""
    elapsed = time - forecast.time[field] if forecast.seen[field] else 0.0
    seen = forecast.seen[field] = forecast.seen[field] + 1.0
    if elapsed > 0.0:
        usual = forecast.interval[field] or elapsed
        forecast.interval[field] = usual + (min(elapsed, CLIP * usual) - usual) / min(seen, SCALE_MEMORY)
    if not seen > OPENING:
        _open(forecast, field, value)
    else:
        unit = forecast.scale[field, best_model(forecast, field)]
        forgetting = min(max(elapsed, 0.0) / LOSS_SPAN, 1.0 / LOSS_READINGS)
        for model in range(MODELS):
            error = value - forecast.within[model] - forecast.ahead[model]
            cost = min(abs(error) / unit, LOSS_CAP) if unit > 0.0 else 0.0
            forecast.loss[field, model] += cost * cost - forgetting * forecast.loss[field, model]
            _follow(forecast, field, model, error, elapsed)
            if value != forecast.value[field]:  # a flat stretch says nothing about the size of moves
                _rescale(forecast, field, model, error)
        visit(forecast.day, field, time, value - forecast.within[DAILY])
        visit(forecast.week, field, time, value - forecast.within[WEEKLY])
    forecast.time[field], forecast.value[field] = time, value


@compiled
def _open(forecast: Forecast, field: int, value: float) -> None:
    """Keep one of the first readings, and start every model afresh at the last of them."""
    opening = forecast.opening[field]
    opening[(int(forecast.seen[field]) - 1) % OPENING] = value
    if forecast.seen[field] < OPENING:
        return
    a, b = opening[OPENING - 3], opening[OPENING - 2]
    level = max(min(a, b), min(max(a, b), value))
    for i in range(OPENING - 1):
        opening[i] = abs(opening[i + 1] - opening[i])
    scale = MAD_TO_SIGMA * median(opening[: OPENING - 1])
    for model in range(MODELS):
        at = field, model
        forecast.level[at], forecast.scale[at], forecast.gain[at] = level, scale, 0.5
        forecast.trend[at] = forecast.pull[at] = forecast.run[at] = forecast.miss[at] = 0.0
        forecast.calm[at] = forecast.moved[at] = forecast.loss[at] = 0.0
    reset_cycle(forecast.day, field, scale)
    reset_cycle(forecast.week, field, scale)


@inline
def _follow(forecast: Forecast, field: int, model: int, error: float, elapsed: float) -> None:
    """Move one model's level, trend and gain by its error."""
    at = field, model
    scale, gain = forecast.scale[at], forecast.gain[at]
    deviations = abs(error) / scale if scale > 0.0 else REJECTED * (error != 0.0)
    move = gain * residual_weight(deviations, 0.0) * error
    if elapsed > 0.0:
        forecast.trend[at] += TREND_GAIN * gain * move / max(elapsed, forecast.interval[field])

    # Errors that keep their sign call for a quicker level, and errors that alternate for a slower one.
    pull = math.copysign(min(deviations, 1.0), error)
    rate = max(GAIN_RATE, 1.0 / forecast.seen[field])
    forecast.gain[at] = max(LEAST_GAIN, min(gain + rate * pull * forecast.pull[at], 1.0))
    forecast.pull[at] = pull

    shared = least(error, forecast.miss[at])
    forecast.run[at] = 0.0 if deviations < CLIP else forecast.run[at] + 1.0 if shared != 0.0 else 1.0
    forecast.miss[at] = shared if forecast.run[at] > 1.0 else error
    if forecast.run[at] >= PATIENCE:
        move, forecast.run[at] = shared, 0.0
    forecast.level[at] = forecast.ahead[model] + move
    forecast.moved[at] += move


@inline
def _rescale(forecast: Forecast, field: int, model: int, error: float) -> None:
    at = field, model
    scale = forecast.scale[at]
    forecast.calm[at] = forecast.calm[at] + 1.0 if abs(error) < CALM * scale else 0.0
    memory = 2.0 if forecast.calm[at] > CALM_RUN else min(forecast.seen[field], SCALE_MEMORY)
    forecast.scale[at] = follow_scale(scale, error, memory)

"""What a field should read next.

Three models run side by side: a level with a trend, the same on a daily cycle, and on a weekly one. The one
with the least recent error speaks, unless it misses what one with a longer cycle foresaw.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ...core.order import MAD_TO_SIGMA, median
from ...core.reweighting import REJECTED, residual_weight
from .cycles import DAY, Cycle, cycle_of, locate, reset_cycle, visit
from .noise import CLIP, SCALE_MEMORY, Tilt, clipped, follow_scale, follow_tilt, least, loudness

PLAIN, DAILY, WEEKLY = range(3)
MODELS = 3
OPENING = 9  # readings whose medians start the models, so that a bad first one does no harm
LEAST_GAIN = 0.02  # the level is at most the mean of about 100 readings
GAIN_RATE = 0.01
TREND_GAIN = 0.02  # of the level's gain
PATIENCE = 3  # misses in a row on one side, after which the level moves
CALM, CALM_RUN = 0.01, 4  # so many errors in a row, under this share of the scale, show that it is wrong
LOST, LOST_RUN = 1e-6, 32  # likewise for moves: the models were learned from nonsense, and cannot recover
REACH = 10.0  # usual intervals for which the trend is carried into a gap
HABIT = 2.0  # laps before a cycle knows its edges
FORESEEN = 4.0  # deviations by which a longer cycle must be nearer than the best model, to speak instead
LOSS_CAP = 12.0  # deviations: wide, since a cycle may show in only two edges
SPAN, SPAN_READINGS = 3 * DAY, 200.0  # models are compared over at least both of these


class Forecast(State):
    day: Cycle
    week: Cycle
    tilt: Tilt
    seen: Floats = array("fields")
    opening: Matrix = array("fields", OPENING)
    time: Floats = array("fields")  # of the last reading
    value: Floats = array("fields")
    interval: Floats = array("fields")  # the usual one
    lost: Floats = array("fields")  # moves in a row that were nothing beside the scale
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
    # What `predict` leaves. A model expects its level, carried `ahead`, plus its rise `within` the bin.
    ahead: Floats = scratch(MODELS)
    within: Floats = scratch(MODELS)
    slope: Floats = scratch(MODELS)  # `within`, or 0 at an edge
    best: int = scratch()
    loudness: float = scratch()

    def __init__(self) -> None:
        super().__init__(day=cycle_of(DAY, 288), week=cycle_of(7 * DAY, 336))


@compiled
def predict(forecast: Forecast, field: int, time: float, value: float) -> float:
    """Return what was expected of a reading, or NaN. Its value decides only between foreseen outcomes."""
    if forecast.seen[field] < OPENING:
        return math.nan
    elapsed = clipped(time - forecast.time[field], REACH * forecast.interval[field])
    best, loss = PLAIN, forecast.loss[field]
    for model in range(MODELS):
        forecast.ahead[model] = forecast.level[field, model] + forecast.trend[field, model] * elapsed
        best = model if loss[model] < loss[best] else best
    _add_cycle(forecast, DAILY, locate(forecast.day, field, time), value)
    _add_cycle(forecast, WEEKLY, locate(forecast.week, field, time), value)
    expected, scale = _expected(forecast, best), forecast.scale[field, best]
    forecast.best, forecast.loudness = best, loudness(forecast.tilt, field, expected, scale)
    for model in range(best + 1, MODELS):
        lead = FORESEEN * forecast.loudness * max(scale, forecast.scale[field, model])
        laps = forecast.day.laps[field] if model == DAILY else forecast.week.laps[field]
        if laps >= HABIT and abs(value - _expected(forecast, model)) + lead < abs(value - expected):
            expected = _expected(forecast, model)
            forecast.loudness = loudness(forecast.tilt, field, expected, scale)
    return expected


@inline
def _add_cycle(forecast: Forecast, model: int, place: tuple[float, float, float], value: float) -> None:
    rise, low, high = place
    forecast.ahead[model] += rise
    forecast.within[model] = max(low, min(value - forecast.ahead[model], high))
    forecast.slope[model] = low if low == high else 0.0


@inline
def _expected(forecast: Forecast, model: int) -> float:
    return forecast.ahead[model] + forecast.within[model]


@inline
def noise(forecast: Forecast, field: int) -> float:
    """Return the deviation of the error of the last `predict`."""
    return forecast.scale[field, forecast.best] * forecast.loudness


@inline
def doubt(forecast: Forecast, field: int, time: float, unheeded: float) -> float:
    """Return the `noise`, widened for a gap, and for readings that the forecast leaves out."""
    usual, gain = forecast.interval[field], forecast.gain[field, forecast.best]
    skipped = max(0.0, abs(time - forecast.time[field]) / usual - 1.0) if usual > 0.0 else 0.0
    return noise(forecast, field) * math.sqrt(1.0 + gain * gain * (skipped + unheeded))


@inline
def unmoved(forecast: Forecast, field: int) -> float:
    """Return what the last `predict` would have expected, had the level stayed put since `settle`."""
    return _expected(forecast, forecast.best) - forecast.moved[field, forecast.best]


@inline
def settle(forecast: Forecast, field: int, undo: bool) -> None:
    """Keep or undo the levels' moves since the last call. Call it between `predict` and `correct`."""
    for model in range(MODELS):
        if undo:
            forecast.ahead[model] -= forecast.moved[field, model]
        forecast.moved[field, model] = 0.0


@inline
def knows_cycle(forecast: Forecast, field: int) -> bool:
    return max(forecast.day.laps[field], forecast.week.laps[field]) >= HABIT


@inline
def is_lost(forecast: Forecast, field: int, expected: float) -> bool:
    """Tell whether a field's models have to start afresh."""
    return forecast.seen[field] >= OPENING and (
        forecast.lost[field] >= LOST_RUN or not math.isfinite(expected)
    )


@compiled
def correct(forecast: Forecast, field: int, time: float, value: float) -> None:
    """Learn a reading, after `predict` for it."""
    elapsed = max(0.0, time - forecast.time[field]) if forecast.seen[field] else 0.0
    seen = forecast.seen[field] = forecast.seen[field] + 1.0
    if elapsed > 0.0:
        usual = forecast.interval[field] or elapsed
        forecast.interval[field] = usual + (min(elapsed, CLIP * usual) - usual) / min(seen, SCALE_MEMORY)
    if not seen > OPENING:
        _open(forecast, field, value)
    else:
        unit, forgetting = noise(forecast, field), min(elapsed / SPAN, 1.0 / SPAN_READINGS)
        moving = value != forecast.value[field]  # a flat stretch says nothing about the size of moves
        if moving:
            level, scale = _expected(forecast, forecast.best), forecast.scale[field, forecast.best]
            error, memory = (value - level) / forecast.loudness, 1.0 / max(forgetting, 1.0 / seen)
            follow_tilt(forecast.tilt, field, level, scale, error, memory)
            is_slight = abs(value - forecast.value[field]) < LOST * scale
            forecast.lost[field] = forecast.lost[field] + 1.0 if is_slight else 0.0
        for model in range(MODELS):
            error = value - _expected(forecast, model)
            cost = min(abs(error) / unit, LOSS_CAP) if unit > 0.0 else LOSS_CAP * (error != 0.0)
            forecast.loss[field, model] += cost * cost - forgetting * forecast.loss[field, model]
            _follow(forecast, field, model, error, elapsed)
            if moving:
                _rescale(forecast, field, model, error / forecast.loudness)
        visit(forecast.day, field, time, value - forecast.slope[DAILY])
        visit(forecast.week, field, time, value - forecast.slope[WEEKLY])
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
    forecast.tilt.centre[field], forecast.tilt.extent[field], forecast.tilt.tilt[field] = level, 0.0, 0.0
    forecast.lost[field] = 0.0
    reset_cycle(forecast.day, field, scale)
    reset_cycle(forecast.week, field, scale)


@inline
def _follow(forecast: Forecast, field: int, model: int, error: float, elapsed: float) -> None:
    """Move one model's level, trend and gain by its error."""
    at = field, model
    scale, gain = forecast.scale[at] * forecast.loudness, forecast.gain[at]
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

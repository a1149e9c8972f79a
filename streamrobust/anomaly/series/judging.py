"""One field's reading: how surprising it is, how new, how large, and whether the field is stuck."""

import math

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from .forecast import FIRST_MOVE, OPENING, PLAIN, PRECISION, Forecast, correct, open_with, predict, unit_of
from .history import History, learn_news, novelty, remember, start_history
from .magnitude import (
    Magnitudes,
    clipped_drift,
    drift,
    learn_move,
    least_damping,
    magnitude,
    rescale,
    start_magnitudes,
)
from .noise import CLIP, clipped, damping, learn_quiet
from .sensors import Sensors, as_signal, is_late, note_reading, stuck_score

ALERT = 3.0  # a score
WARM_UP = OPENING + 12  # readings of a field before it is judged
ACCEPTED = 32  # readings after a large jump for which the error is taken from the level before it,
COUNTED = 6  # and for which that error goes into the magnitude
BIAS_MEMORY = 8.0
BIAS_WEIGHT = 0.85 * math.sqrt(2.0 * BIAS_MEMORY - 1.0)  # as a deviation, less a little: spikes come first
ROUNDING = 1e-15  # of a value: a smaller move is the arithmetic's
LARGEST = 1e300  # so that differences stay finite
QUIET_LAPS = 4.0  # the quantile of the day's noise may move by about this many factors of e in a day


class Judge(State):
    sensors: Sensors
    forecast: Forecast
    history: History
    magnitudes: Magnitudes
    bias: Floats = array("fields")  # the mean of recent errors, in deviations
    # The findings for the reading at hand. The first four are in its own unit.
    expected: float = scratch()
    spread: float = scratch()
    baseline: float = scratch()
    season: float = scratch()  # the baseline, had its level never adapted
    distance: float = scratch()  # in deviations
    is_typical: bool = scratch()  # whether the calibration may learn that distance
    novelty: float = scratch()
    magnitude: float = scratch()
    drift: float = scratch()
    stuck: float = scratch()


@inline
def weigh(judge: Judge, field: int, time: float, shift: float, value: float, among: int, learn: bool) -> bool:
    """Leave the findings for a reading, learn it if asked, and return whether it could be judged.

    `shift` is the seconds by which summer time has moved the local clock.
    """
    sensors, forecast = judge.sensors, judge.forecast
    signal, origin, span = as_signal(sensors, field, time, value)
    is_judged = signal == signal and forecast.seen[field] >= WARM_UP
    if signal == signal:
        if abs(signal - forecast.value[field]) * span <= ROUNDING * abs(value):
            signal = forecast.value[field]
        judge.stuck = stuck_score(sensors, field, value, among)
        teaches = learn and judge.stuck < ALERT and not is_late(sensors, field, time)
        judge_signal(judge, field, time, shift, clipped(signal, LARGEST), teaches)
        judge.expected, judge.spread = origin + span * judge.expected, span * judge.spread
        judge.baseline, judge.season = origin + span * judge.baseline, origin + span * judge.season
        judge.is_typical = judge.is_typical and teaches
    if learn and note_reading(sensors, field, time, value):
        forecast.seen[field] = 0.0
    return is_judged


@inline
def judge_signal(judge: Judge, field: int, time: float, shift: float, signal: float, learn: bool) -> None:
    forecast, history, sizes = judge.forecast, judge.history, judge.magnitudes
    if forecast.seen[field] < OPENING:
        if learn:
            _open(judge, field, time, signal)
        return
    predict(forecast, field, time, shift, signal)
    reading, displaced = forecast.reading, forecast.displaced[field]
    origin, unit = forecast.origin[field], unit_of(forecast, field, signal)
    error = reading - forecast.expected
    deviations = _deviations(error, forecast.deviation)
    bias = judge.bias[field] + (clipped(deviations, CLIP) - judge.bias[field]) / BIAS_MEMORY
    expected, spread = forecast.expected, forecast.deviation
    judge.distance, judge.is_typical = max(abs(deviations), BIAS_WEIGHT * abs(bias)), True
    damped = damping(forecast.noise, field, forecast.half)
    is_far = damped * abs(reading - forecast.former) > sizes.scales[field, 0]
    if 0.0 < displaced <= ACCEPTED and is_far and not forecast.is_back:
        gain = forecast.gain[field, forecast.best]
        expected, spread = forecast.former, spread * math.sqrt(1.0 + gain * gain * displaced)
        judge.distance, judge.is_typical = abs(_deviations(reading - expected, spread)), False
    shown = expected if abs(expected) > PRECISION else 0.0  # a level that decays to 0 would read 1e-228
    judge.expected, judge.spread = origin + unit * shown, unit * spread
    judge.baseline = origin + unit * forecast.baseline
    judge.season = judge.baseline - unit * forecast.adapted[field]

    counted = reading - forecast.former if 0.0 < displaced <= COUNTED else error
    judge.magnitude = magnitude(sizes, field, least_damping(sizes, history, field, damped) * counted, learn)
    judge.drift = drift(sizes, field, damped * (reading - forecast.baseline), learn)
    judge.novelty = novelty(history, field, reading)
    if not learn:
        return
    day, reach = forecast.day[field], damped * abs(reading - forecast.slow_level[field, PLAIN])
    judge.bias[field] = bias if judge.is_typical and not forecast.is_back else 0.0
    learn_news(history, field, judge.novelty >= 1.0 and abs(bias) < 1.0)
    learn_quiet(forecast.noise, field, forecast.half, QUIET_LAPS * min(forecast.slow_rate[field], 0.125))
    if signal != forecast.value[field]:
        learn_move(sizes, field, damped * error)
    if remember(history, field, reading, reach, clipped_drift(sizes, field), day):
        rescale(sizes, history, field)
    correct(forecast, field, time, signal)


@compiled
def _open(judge: Judge, field: int, time: float, signal: float) -> None:
    open_with(judge.forecast, field, time, signal)
    start_history(judge.history, field)
    start_magnitudes(judge.magnitudes, field)
    judge.bias[field] = 0.0


@inline
def _deviations(error: float, scale: float) -> float:
    if error == 0.0:
        return 0.0
    return clipped(error / scale, LARGEST) if scale > 0.0 else math.copysign(FIRST_MOVE, error)

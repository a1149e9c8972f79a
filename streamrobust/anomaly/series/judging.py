"""One field's reading: how surprising it is, how novel, how large, and whether the field is stuck."""

import math

from streamrobust.compiler.jit import compiled, inline
from streamrobust.compiler.records import Record, on_stack

from .forecast import (
    FIRST_MOVE,
    LARGEST_READING,
    OPENING,
    PLAIN,
    PRECISION,
    Forecast,
    Moment,
    Prediction,
    correct,
    open_with,
    predict,
    unit_of,
)
from .halves import Ring
from .history import History, learn_novelty, novelty, remember, start_history
from .magnitude import (
    GROSS,
    SLOW,
    Magnitudes,
    learn_move,
    least_damping,
    magnitude,
    rescale,
    start_magnitudes,
    window_size,
)
from .months import Months, add_departure, scheduled_part, start_months
from .noise import CLIP, clipped, damping, learn_quiet
from .sensors import Sensor, as_signal, note_reading, stuck_score

ALERT = 3.0  # This score is an alert at the default rate.
WARM_UP = OPENING + 12  # A field is judged after this many readings.
SHIFT_ALERTS = 32  # After a large jump, the error is taken from the old level for this many readings.
SHIFT_ERRORS = 6  # That error goes into the magnitude for this many.
BIAS_MEMORY = 8.0  # The bias is a mean of this many errors.
BIAS_WEIGHT = 0.85 * math.sqrt(2.0 * BIAS_MEMORY - 1.0)  # This makes it a deviation, a little behind spikes.
ROUNDING = 1e-15  # A move under this share of a value is the arithmetic's.
LARGEST = 1e300  # Values are clipped here, so that their differences stay finite.


class Field(Record):
    """All that is known of one field, but for its ring."""

    sensor: Sensor
    bias: float  # This is the mean of recent errors, in deviations.
    is_faulty: bool  # Its readings have all missed since two in a row made a gross departure.
    magnitudes: Magnitudes
    forecast: Forecast
    months: Months
    history: History  # It comes last, since it ends in blocks that few readings touch.


class Finding(Record):
    """What is made of one reading. The first four are in its own unit."""

    expected: float
    spread: float
    baseline: float
    season: float  # This is the baseline, had its level never adapted.
    distance: float  # This is the error, or the bias if that is greater, in deviations.
    is_typical: bool  # The calibration may learn that distance.
    novelty: float
    magnitude: float
    drift: float
    stuck: float
    share: float


_new_prediction = on_stack(Prediction)


@inline
def weigh(
    field: Field, ring: Ring, moment: Moment, value: float, among: int, learn: bool, out: Finding
) -> bool:
    """Judge one of `among` readings, learn it if asked, and return whether there is a finding."""
    signal, origin, span = as_signal(field.sensor, moment.time, value)
    is_judged = signal == signal and field.forecast.seen >= WARM_UP
    if signal == signal:
        if abs((signal - field.forecast.value) * span) <= ROUNDING * abs(value):
            signal = field.forecast.value
        out.stuck = stuck_score(field.sensor, value, among)
        judge_signal(field, ring, moment, clipped(signal, LARGEST), learn and out.stuck < ALERT, out)
        out.expected, out.spread = origin + span * out.expected, abs(span) * out.spread
        out.baseline, out.season = origin + span * out.baseline, origin + span * out.season
    if learn and note_reading(field.sensor, moment.time, value):
        field.forecast.seen = 0.0
    return is_judged


@inline
def judge_signal(field: Field, ring: Ring, moment: Moment, signal: float, learn: bool, out: Finding) -> None:
    forecast, history, sizes, made = field.forecast, field.history, field.magnitudes, _new_prediction()
    if forecast.seen < OPENING:
        if learn:
            _open(field, ring, moment.time, signal)
        return
    predict(forecast, ring, moment, signal, made)

    # What the day of the month explains is taken out, and such a reading teaches nothing else.
    error = made.reading - made.expected
    scheduled = scheduled_part(field.months, moment.day, error) if abs(error) > CLIP * made.deviation else 0.0
    if learn:
        usual = forecast.models[made.steadiest].slow_scale
        add_departure(field.months, moment.day, made.reading - made.baseline, usual)
    reading, learn, unit = made.reading - scheduled, learn and not scheduled, unit_of(forecast, signal)
    origin, error = forecast.origin + unit * scheduled, reading - made.expected

    deviations = _deviations(error, made.deviation)
    bias = field.bias + (clipped(deviations, CLIP) - field.bias) / BIAS_MEMORY
    expected, spread, damped = made.expected, made.deviation, damping(forecast.noise, moment.half_hour)
    out.distance, out.is_typical = max(abs(deviations), BIAS_WEIGHT * abs(bias)), learn
    displaced, shift = forecast.displaced, reading - made.former
    if 0.0 < displaced <= SHIFT_ALERTS and damped * abs(shift) > sizes.scales[0] and not made.is_back:
        gain = forecast.models[made.best].gain
        expected, spread = made.former, spread * math.sqrt(1.0 + gain * gain * displaced)
        out.distance, out.is_typical = abs(_deviations(shift, spread)), False
    shown = expected if abs(expected) > PRECISION else 0.0  # A level that decays to 0 would read 1e-228.
    out.expected, out.spread = origin + unit * shown, unit * spread
    out.baseline = origin + unit * made.baseline
    out.season = out.baseline - unit * forecast.adapted

    counted = least_damping(sizes, history, damped) * (shift if 0.0 < displaced <= SHIFT_ERRORS else error)
    level = damped * abs(out.baseline / unit)
    out.magnitude = magnitude(sizes, counted, level, learn)
    out.drift = window_size(sizes, SLOW, damped * (reading - made.baseline), level, learn)
    distance = min(out.distance, LARGEST_READING)
    out.novelty = novelty(history, reading, made.deviation, distance)
    if not learn:
        return
    field.bias = bias if out.is_typical and not made.is_back else 0.0
    is_gross = forecast.models[made.best].run > 0.0 and abs(out.magnitude) > GROSS
    field.is_faulty = is_gross or (field.is_faulty and out.distance > CLIP)
    out.is_typical &= not field.is_faulty  # A fault counts once, or a few would pass for a heavy tail.
    learn_novelty(history, out.novelty >= 1.0 and abs(bias) < 1.0)
    learn_quiet(forecast.noise, moment.half_hour, forecast.slow_rate)
    if signal != forecast.value:
        learn_move(sizes, damped * error)
    reach = damped * abs(reading - forecast.models[PLAIN].slow_level)
    drift = min(abs(sizes.means[SLOW]), sizes.scales[SLOW])
    if remember(history, reading, distance, reach, drift, forecast.day):
        rescale(sizes, history, forecast.interval)
    correct(forecast, ring, moment, signal, made)


@compiled
def _open(field: Field, ring: Ring, time: float, signal: float) -> None:
    open_with(field.forecast, ring, time, signal)
    if field.forecast.seen == OPENING:
        start_history(field.history)
        start_magnitudes(field.magnitudes)
        start_months(field.months)
        field.bias = 0.0


@inline
def _deviations(error: float, scale: float) -> float:
    if error == 0.0:
        return 0.0
    return clipped(error / scale, LARGEST) if scale > 0.0 else math.copysign(FIRST_MOVE, error)

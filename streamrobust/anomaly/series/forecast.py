"""What a field should read next, and what it usually reads at this time.

Four models run side by side, each a seasonal shape plus a level: no shape, that of the last seven days, that
of a week ago, and that of a period of the field's own. The one with the least recent loss gives the
*forecast*, and the one that strays least from its slow level gives the *baseline*.

Readings are standardised by the field's first few, so that a ring of half floats holds any unit.
"""

import math

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.records import Record, Records
from streamrobust.compiler.state import array

from ...core.order import MAD_TO_SIGMA, median
from .cycles import (
    DAY,
    DAY_SLOTS,
    DAYS,
    NOW,
    Cycle,
    Place,
    add_reading,
    is_unpunctual,
    locate,
    oldest_shape,
    start_cycle,
    usual_shape,
)
from .halves import Ring
from .levels import Model, follow_quickly, follow_slowly
from .noise import CLIP, Noise, clipped, learn_noise, middle, noise_now, rate_after, start_noise
from .period import LAPS, SLOTS, find_period, start_search

PLAIN, DAILY, WEEKLY, OWN = range(4)
MODELS = 4
WEEK_SLOTS = DAYS * DAY_SLOTS
RING_SLOTS = WEEK_SLOTS + SLOTS  # A field's ring holds the week, and then the laps of its own period.
OPENING = 9  # The medians of this many readings start the models, so that a bad first one does no harm.
LARGEST_READING = 1e30
PRECISION = 1e-6  # An error under this share of a standardised reading is taken for rounding.
LOST_MOVES = 32  # A field starts afresh after this many moves in a row that its unit cannot hold.
GAIN_MEMORY = 100.0  # The gain follows the errors of about this many readings.
FAR_MISS = 4.0  # A reading is unforeseen if it misses the forecast by this many deviations.
EDGE_SWINGS = 6.0  # A miss of this many times the cycle's swing and noise is an edge, and no mere slope.
FIRST_MOVE = 6.0  # The first move of a constant, which has no scale, counts as this many deviations.
LOSS_CAP = 12.0  # The loss caps errors at this many deviations, since a cycle may show in only two edges.
LOSS_DAYS = 3.0  # Models are compared over this many days.
FEWEST_READINGS, MOST_READINGS = 48.0, 2048.0  # A day counts as this many readings, however often they come.


class Moment(Record):
    """An event's time, in the forms that the cycles need."""

    time: float
    clock: float  # This is the time, moved by summer time.
    half_hour: int
    day: float  # The local date is counted from 1970.


class Forecast(Record):
    seen: float
    origin: float
    unit: float  # It is 0 until the field has moved.
    time: float  # The time and the value are those of the last reading.
    value: float
    elapsed: float
    interval: float
    day: float = MOST_READINGS  # A day has this many readings.
    slow_rate: float  # This is the rate of a mean over a day, or over half of the readings.
    lost: float
    # The level jumped this many readings ago. It is 0 once the field is back or has settled.
    displaced: float
    adapted: float  # The baseline's level has moved this far in all.
    models: Records[Model] = array(MODELS)
    days: Cycle
    own: Cycle
    noise: Noise
    opening: Floats = array(OPENING)


class Prediction(Record):
    """What `predict` leaves for `correct`, all standardised."""

    reading: float
    expected: float
    former: float  # This was expected before the level jumped.
    baseline: float
    deviation: float
    best: int
    steadiest: int
    is_back: bool  # The reading is nearer to the level from before the jump.
    shapes: Floats = array(MODELS)
    days: Place
    own: Place


@inline
def unit_of(forecast: Forecast, value: float) -> float:
    return forecast.unit or abs(value - forecast.origin) or 1.0


@inline
def predict(forecast: Forecast, ring: Ring, moment: Moment, value: float, out: Prediction) -> None:
    """Forecast a reading of a field that has opened. Its value decides only between foreseen outcomes."""
    reading = out.reading = clipped((value - forecast.origin) / unit_of(forecast, value), LARGEST_READING)
    deviation, models, shapes = noise_now(forecast.noise, moment.half_hour), forecast.models, out.shapes
    _find_shapes(forecast, ring, moment, deviation, out)
    best = steadiest = PLAIN
    for model in range(DAILY, MODELS):
        if not math.isnan(shapes[model] + models[model].level):
            best = model if models[model].loss < models[best].loss else best
            steadiest = model if models[model].slow_scale < models[steadiest].slow_scale else steadiest
    expected = shapes[best] + models[best].level
    former = expected - models[best].moved
    out.is_back = abs(reading - former) < 0.5 * abs(reading - expected)
    expected = former if out.is_back else expected
    if abs(reading - expected) > FAR_MISS * deviation:
        expected = _excused(forecast, ring, out, expected, deviation)
    out.best, out.steadiest, out.expected = best, steadiest, expected
    out.former = former if forecast.displaced else expected
    out.baseline = shapes[steadiest] + models[steadiest].slow_level

    elapsed, gain = abs(moment.time - forecast.time), models[best].gain
    if elapsed > 1.5 * forecast.interval > 0.0:  # A field that wanders has wandered in a gap too.
        deviation *= math.sqrt(1.0 + gain * gain * (elapsed / forecast.interval - 1.0))
    out.deviation = deviation and max(deviation, PRECISION * abs(expected))


@inline
def _find_shapes(forecast: Forecast, ring: Ring, moment: Moment, noise: float, out: Prediction) -> None:
    days, own, reading = forecast.days, forecast.own, out.reading
    daily, weekly = forecast.models[DAILY], forecast.models[WEEKLY]
    locate(days, ring[:WEEK_SLOTS], moment.clock, noise, out.days)
    usual = usual_shape(days, out.days, reading, daily.level, noise)
    oldest = oldest_shape(days, out.days, usual, reading - weekly.level, noise)
    # Where last week had a gap or a one-off, the weekly model forecasts as the daily one.
    if oldest != oldest:
        oldest = usual + (daily.level - daily.moved) - (weekly.level - weekly.moved)
    out.shapes[DAILY], out.shapes[WEEKLY], out.shapes[OWN] = usual, oldest, math.nan
    if own.laps > 1.0:
        locate(own, ring[WEEK_SLOTS:], moment.time, noise, out.own)
        out.shapes[OWN] = usual_shape(own, out.own, reading, forecast.models[OWN].level, noise)
    else:
        out.own.position, out.own.usual[NOW] = moment.time / own.width, math.nan  # A search has no shape.


@compiled
def _excused(forecast: Forecast, ring: Ring, out: Prediction, expected: float, deviation: float) -> float:
    """Return a better forecast for a reading that the best model missed, or else the same one."""
    reading, models = out.reading, forecast.models

    # Another model may have foreseen it, such as last week's on a Saturday. Until three days outvote a fault,
    # the daily shape may hold one, so the model with no shape will do too.
    is_young = forecast.days.filled < LAPS * DAY_SLOTS and forecast.own.laps == 1.0
    for model in range(PLAIN if is_young else DAILY, MODELS):
        other = out.shapes[model] + models[model].level
        if CLIP * abs(reading - other) + deviation < abs(reading - expected):
            expected = other
    if abs(reading - expected) <= EDGE_SWINGS * (forecast.days.swing + deviation):
        return expected

    # An edge may usually come about now, or lead back to a cycle that the quick levels have left.
    if is_unpunctual(forecast.days, ring[:WEEK_SLOTS], out.days.position, reading, expected):
        return reading
    for model in range(DAILY, MODELS):
        usual = out.shapes[model] + models[model].slow_level
        if abs(reading - usual) < CLIP * deviation:
            return usual
    return expected


@inline
def _note_time(forecast: Forecast, time: float) -> None:
    """Count a reading, and learn the interval. One that comes twice in a row is exact."""
    elapsed, usual = abs(time - forecast.time) if forecast.seen else 0.0, forecast.interval
    forecast.seen, forecast.time = forecast.seen + 1.0, time
    if elapsed > 0.0:
        if usual == 0.0 or elapsed == forecast.elapsed:
            forecast.interval = elapsed
        else:
            forecast.interval += (min(elapsed, CLIP * usual) - usual) / min(forecast.seen, 64.0)
        forecast.elapsed = elapsed
    if forecast.interval != usual or forecast.seen <= 2.0 * MOST_READINGS:
        forecast.day = max(FEWEST_READINGS, min(DAY / (forecast.interval or 1.0), MOST_READINGS))
        forecast.slow_rate = 1.0 / min(0.5 * forecast.seen, forecast.day)


@compiled
def open_with(forecast: Forecast, ring: Ring, time: float, value: float) -> None:
    """Keep one of the first readings, and start every model afresh at the last of them."""
    _note_time(forecast, time)
    opening = forecast.opening
    opening[(int(forecast.seen) - 1) % OPENING] = forecast.value = value
    if forecast.seen < OPENING:
        return
    forecast.origin = middle(opening[-3], opening[-2], value)
    for i in range(OPENING - 1):
        opening[i] = abs(opening[i + 1] - opening[i])
    forecast.unit = MAD_TO_SIGMA * median(opening[: OPENING - 1])
    forecast.lost = forecast.displaced = forecast.adapted = 0.0
    for model in range(MODELS):
        forecast.models[model].level, forecast.models[model].moved = math.nan, 0.0
    plain = forecast.models[PLAIN]
    plain.level = plain.pull = plain.run = plain.loss = plain.slow_level = 0.0
    plain.slow_scale, plain.gain = 1.0 if forecast.unit > 0.0 else 0.0, 0.5
    start_noise(forecast.noise, plain.slow_scale)
    start_cycle(forecast.days, ring[:WEEK_SLOTS], DAY / DAY_SLOTS, float(DAY_SLOTS), float(DAYS), 0.0)
    start_cycle(forecast.own, ring[WEEK_SLOTS:], forecast.interval or 1.0, float(SLOTS), 1.0, 0.0)


@inline
def correct(forecast: Forecast, ring: Ring, moment: Moment, value: float, made: Prediction) -> None:
    """Learn a reading, after `predict` for it."""
    reading, move = made.reading, abs(value - forecast.value)
    _note_time(forecast, moment.time)
    forecast.unit, forecast.value = forecast.unit or abs(value - forecast.origin), value
    _learn_levels(forecast, made, move != 0.0)
    learn_noise(forecast.noise, moment.half_hour, reading - made.expected, move != 0.0, forecast.seen)
    _learn_shapes(forecast, ring, made)
    if move:
        is_slight = move < PRECISION * forecast.unit * max(made.deviation, PRECISION * abs(reading))
        forecast.lost = forecast.lost + 1.0 if is_slight or abs(reading) == LARGEST_READING else 0.0
        if forecast.lost >= LOST_MOVES:
            forecast.seen = 0.0


@inline
def _learn_levels(forecast: Forecast, made: Prediction, has_moved: bool) -> None:
    precision = 1.0 / made.deviation if made.deviation else FIRST_MOVE
    gain_rate, slow_rate = rate_after(forecast.seen, GAIN_MEMORY), forecast.slow_rate
    forgetting, has_jumped = slow_rate * (1.0 / LOSS_DAYS), False
    if made.is_back or forecast.displaced > forecast.day:
        _settle(forecast, made.is_back)
    for index in range(MODELS):
        model, deseasoned = forecast.models[index], made.reading - made.shapes[index]
        if deseasoned != deseasoned:
            model.level = math.nan
            continue
        if model.level != model.level:
            _join(forecast, made, index)
        error = deseasoned - model.level
        size = min(abs(error) * precision, LOSS_CAP)
        model.loss += size * size - forgetting * model.loss
        jump = follow_quickly(model, error, size, gain_rate)
        if jump:
            has_jumped |= _is_displacement(forecast, made, index, jump)
        step = follow_slowly(model, deseasoned, slow_rate, slow_rate if has_moved else forgetting)
        forecast.adapted += step * (index == made.steadiest)
    if has_jumped or forecast.displaced:
        forecast.displaced += 1.0
    else:
        for index in range(MODELS):
            forecast.models[index].moved = 0.0


@inline
def _is_displacement(forecast: Forecast, made: Prediction, index: int, jump: float) -> bool:
    """Tell whether a model's jump was the best one's, and unforeseen."""
    if index == WEEKLY:  # Last week's change of level must not move the baseline again.
        weekly, daily = forecast.models[WEEKLY], made.shapes[DAILY] + forecast.models[DAILY].slow_level
        if abs(made.shapes[WEEKLY] + weekly.slow_level + jump - daily) < 0.5 * abs(jump):
            weekly.slow_level += jump
    return index == made.best and abs(made.reading - made.expected) >= max(
        CLIP * made.deviation, 0.25 * abs(jump)
    )


@inline
def _settle(forecast: Forecast, is_back: bool) -> None:
    """End a displacement: take back the levels' moves if the field is back, or else keep them."""
    for index in range(MODELS):
        model = forecast.models[index]
        model.level, model.moved = model.level - model.moved if is_back else model.level, 0.0
    forecast.displaced = 0.0


@inline
def _join(forecast: Forecast, made: Prediction, index: int) -> None:
    """Let a model whose shape has just appeared start level with the best."""
    model, best = forecast.models[index], forecast.models[made.best]
    model.level, model.pull, model.run = made.expected - made.shapes[index], 0.0, 0.0
    model.gain, model.loss, model.moved = best.gain, best.loss, best.moved
    model.slow_level, model.slow_scale = 0.0, forecast.models[made.steadiest].slow_scale


@inline
def _learn_shapes(forecast: Forecast, ring: Ring, made: Prediction) -> None:
    own, error = forecast.own, made.reading - made.former
    miss = error if abs(error) > FAR_MISS * made.deviation else 0.0
    add_reading(forecast.days, ring[:WEEK_SLOTS], made.days, made.reading, miss, forecast.interval)
    add_reading(own, ring[WEEK_SLOTS:], made.own, made.reading, 0.0, forecast.interval)
    if own.filled >= (SLOTS if own.laps == 1.0 else LAPS * SLOTS):
        _review_period(forecast, ring[WEEK_SLOTS:], made.expected, made.best == OWN)


@compiled
def _review_period(forecast: Forecast, ring: Ring, centre: float, is_best: bool) -> None:
    """Adopt a period that the search has found, keep one that forecasts best, or else search on."""
    own = forecast.own
    lag = find_period(own, ring) if own.laps == 1.0 else 0
    if lag > 0:
        start_cycle(own, ring, own.width, float(lag), float(LAPS), centre)
    elif is_best:
        own.filled = 2.0 * SLOTS
    else:
        start_search(own, ring, forecast.interval or 1.0, centre)

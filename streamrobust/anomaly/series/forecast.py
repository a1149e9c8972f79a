"""What a field should read next, and what it usually reads at this time.

Four models run side by side, each a seasonal shape plus a level: no shape, that of the last seven days,
that of a week ago, and that of a period of the field's own. Each has a quick level, by robust exponential
smoothing, for the *forecast*, and a slow one, of about a day, for the *baseline*.

Readings are standardised by the field's first few, so that a ring of half floats holds any unit.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ...core.order import MAD_TO_SIGMA, median
from ...core.reweighting import residual_weight
from .cycles import (
    DAY,
    DAY_SLOTS,
    DAYS,
    LEEWAY,
    USUAL,
    Cycle,
    add_reading,
    is_unpunctual,
    locate,
    oldest_at,
    shape_at,
    start_cycle,
)
from .noise import (
    CLIP,
    Noise,
    clipped,
    follow_scale,
    half_hour,
    learn_noise,
    least,
    noise_now,
    rate_after,
    start_noise,
)
from .period import LAPS, LONGEST_LAG, SLOTS, find_period, start_search

PLAIN, DAILY, WEEKLY, OWN = range(4)
MODELS = 4
OPENING = 9  # readings whose medians start the models, so that a bad first one does no harm
LARGEST = 1e30  # of a standardised reading
PRECISION = 1e-6  # of a standardised reading: a smaller error is taken to be the arithmetic's
LOST_RUN = 32  # moves in a row that are too small or large to hold, after which the field starts afresh
LEAST_GAIN = 0.02  # the quick level is at most the mean of about 100 readings
GAIN_MEMORY = 100.0
PATIENCE = 3  # misses in a row on one side, after which the level jumps
FORESEEN = 4.0  # deviations by which another model must be nearer than the best, to give the forecast
FIRST_MOVE = 6.0  # deviations, for a field that has never moved and so has no scale
LOSS_CAP = 12.0  # deviations: wide, since a cycle may show in only two edges
FEWEST_READINGS, MOST_READINGS = 48.0, 2048.0  # that count as a day, however often they come
COMPARED_DAYS = 3.0


class Forecast(State):
    days: Cycle
    own: Cycle
    noise: Noise
    seen: Floats = array("fields")
    opening: Matrix = array("fields", OPENING)
    origin: Floats = array("fields")
    unit: Floats = array("fields")  # 0 until the field has moved
    time: Floats = array("fields")  # of the last reading
    value: Floats = array("fields")
    elapsed: Floats = array("fields")
    interval: Floats = array("fields")  # the usual one
    day: Floats = array("fields", fill=MOST_READINGS)  # in readings
    slow_rate: Floats = array("fields")  # that of a mean over a day, or half of the readings
    lost: Floats = array("fields")
    displaced: Floats = array(
        "fields"
    )  # readings since the level jumped, or 0 once it is back or has settled
    adapted: Floats = array("fields")  # the sum of the moves of the baseline's level
    level: Matrix = array("fields", MODELS, fill=math.nan)  # NaN while the model has no shape
    moved: Matrix = array("fields", MODELS)  # since the jump
    gain: Matrix = array("fields", MODELS)  # the share of an error by which the level moves
    pull: Matrix = array("fields", MODELS)  # the last error, clipped, in deviations
    run: Matrix = array("fields", MODELS)  # misses in a row on one side
    miss: Matrix = array("fields", MODELS)  # the least of them
    loss: Matrix = array("fields", MODELS)
    slow_level: Matrix = array("fields", MODELS)
    slow_scale: Matrix = array("fields", MODELS)
    # What `predict` leaves, all standardised.
    reading: float = scratch()
    expected: float = scratch()
    former: float = scratch()  # what was expected before the level jumped
    baseline: float = scratch()
    deviation: float = scratch()  # of the forecast's error
    half: int = scratch()
    best: int = scratch()
    steadiest: int = scratch()
    is_back: bool = scratch()
    shapes: Floats = scratch(MODELS)
    ordered: Floats = scratch(SLOTS)
    differences: Floats = scratch(LONGEST_LAG + 1)

    def __init__(self) -> None:
        super().__init__(days=Cycle(slots=DAYS * DAY_SLOTS), own=Cycle(slots=SLOTS))


@inline
def unit_of(forecast: Forecast, field: int, value: float) -> float:
    return forecast.unit[field] or abs(value - forecast.origin[field]) or 1.0


@inline
def predict(forecast: Forecast, field: int, time: float, offset: float, value: float) -> None:
    """Forecast a reading of a field that has opened. Its value decides only between foreseen outcomes."""
    reading = clipped((value - forecast.origin[field]) / unit_of(forecast, field, value), LARGEST)
    forecast.reading, forecast.half = reading, half_hour(time + offset)
    deviation = noise_now(forecast.noise, field, forecast.half)
    days, own, shapes, level = forecast.days, forecast.own, forecast.shapes, forecast.level[field]
    locate(days, field, time + offset, deviation)
    shapes[DAILY] = shape_at(days, field, USUAL, reading - level[DAILY], deviation)
    shapes[WEEKLY] = oldest_at(days, field, shapes[DAILY], reading - level[WEEKLY], deviation)
    shapes[OWN] = math.nan
    if own.laps[field] > 1.0:
        locate(own, field, time, deviation)
        shapes[OWN] = shape_at(own, field, USUAL, reading - level[OWN], deviation)

    best = steadiest = PLAIN
    loss, slow_scale = forecast.loss[field], forecast.slow_scale[field]
    for model in range(1, MODELS):
        if shapes[model] + level[model] == shapes[model] + level[model]:
            best = model if loss[model] < loss[best] else best
            steadiest = model if slow_scale[model] < slow_scale[steadiest] else steadiest
    expected = shapes[best] + level[best]
    former = expected - forecast.moved[field, best]
    forecast.is_back = abs(reading - former) < 0.5 * abs(reading - expected)
    expected = former if forecast.is_back else expected
    if abs(reading - expected) > FORESEEN * deviation:
        expected = _foreseen(forecast, field, expected, deviation)
    if abs(reading - expected) > LEEWAY * (days.swing[field] + deviation):  # an edge, and no mere slope
        expected = _at_edge(forecast, field, time + offset, expected, deviation)
    forecast.best, forecast.steadiest, forecast.expected = best, steadiest, expected
    forecast.former = former if forecast.displaced[field] else expected
    forecast.baseline = shapes[steadiest] + forecast.slow_level[field, steadiest]

    elapsed, interval = abs(time - forecast.time[field]), forecast.interval[field]
    if elapsed > 1.5 * interval > 0.0:  # a field that wanders has wandered in a gap too
        skipped = elapsed / interval - 1.0
        deviation *= math.sqrt(1.0 + forecast.gain[field, best] * forecast.gain[field, best] * skipped)
    forecast.deviation = deviation and max(deviation, PRECISION * abs(expected))


@compiled
def _foreseen(forecast: Forecast, field: int, expected: float, deviation: float) -> float:
    """Return the forecast of a model that is much nearer than the best, such as last week's on a Saturday.

    Until three days outvote a fault, the daily shape may hold one, so no shape at all will do too.
    """
    is_young = forecast.days.filled[field] < LAPS * DAY_SLOTS and forecast.own.laps[field] == 1.0
    for model in range(PLAIN if is_young else DAILY, MODELS):
        other = forecast.shapes[model] + forecast.level[field, model]
        if CLIP * abs(forecast.reading - other) + deviation < abs(forecast.reading - expected):
            expected = other
    return expected


@compiled
def _at_edge(forecast: Forecast, field: int, local_time: float, expected: float, deviation: float) -> float:
    """Excuse an edge that usually comes about now, and the return to a cycle that a quick level has left."""
    if is_unpunctual(forecast.days, field, local_time, forecast.reading, expected):
        return forecast.reading
    for model in range(DAILY, MODELS):
        usual = forecast.shapes[model] + forecast.slow_level[field, model]
        if abs(forecast.reading - usual) < CLIP * deviation:
            return usual
    return expected


@inline
def note_time(forecast: Forecast, field: int, time: float) -> None:
    """Count a reading, and learn the interval. One that comes twice in a row is exact."""
    elapsed = time - forecast.time[field] if forecast.seen[field] else 0.0
    forecast.seen[field], forecast.time[field] = forecast.seen[field] + 1.0, time
    usual = forecast.interval[field]
    if elapsed > 0.0:
        if usual == 0.0 or elapsed == forecast.elapsed[field]:
            forecast.interval[field] = elapsed
        else:
            forecast.interval[field] += (min(elapsed, CLIP * usual) - usual) / min(forecast.seen[field], 64.0)
        forecast.elapsed[field] = elapsed
    if forecast.interval[field] != usual or forecast.seen[field] <= 2.0 * MOST_READINGS:
        day = forecast.day[field] = max(
            FEWEST_READINGS, min(DAY / (forecast.interval[field] or 1.0), MOST_READINGS)
        )
        forecast.slow_rate[field] = 1.0 / min(0.5 * forecast.seen[field], day)


@compiled
def open_with(forecast: Forecast, field: int, time: float, value: float) -> None:
    """Keep one of the first readings, and start every model afresh at the last of them."""
    note_time(forecast, field, time)
    opening = forecast.opening[field]
    opening[(int(forecast.seen[field]) - 1) % OPENING] = forecast.value[field] = value
    if forecast.seen[field] < OPENING:
        return
    a, b = opening[OPENING - 3], opening[OPENING - 2]
    forecast.origin[field] = max(min(a, b), min(max(a, b), value))
    for i in range(OPENING - 1):
        opening[i] = abs(opening[i + 1] - opening[i])
    unit = forecast.unit[field] = MAD_TO_SIGMA * median(opening[: OPENING - 1])
    scale = 1.0 if unit > 0.0 else 0.0
    forecast.lost[field] = forecast.displaced[field] = forecast.adapted[field] = 0.0
    for model in range(MODELS):
        forecast.level[field, model], forecast.moved[field, model] = math.nan, 0.0
    at = field, PLAIN
    forecast.level[at] = forecast.pull[at] = forecast.run[at] = forecast.loss[at] = 0.0
    forecast.slow_level[at], forecast.slow_scale[at], forecast.gain[at] = 0.0, scale, 0.5
    start_noise(forecast.noise, field, scale)
    start_cycle(forecast.days, field, DAY / DAY_SLOTS, float(DAY_SLOTS), float(DAYS), 0.0)
    start_cycle(forecast.own, field, forecast.interval[field] or 1.0, float(SLOTS), 1.0, 0.0)


@inline
def correct(forecast: Forecast, field: int, time: float, value: float) -> None:
    """Learn a reading, after `predict` for it."""
    reading, deviation, move = forecast.reading, forecast.deviation, value - forecast.value[field]
    note_time(forecast, field, time)
    if forecast.unit[field] == 0.0:
        forecast.unit[field] = abs(value - forecast.origin[field])
    seen, day = forecast.seen[field], forecast.day[field]
    precision, slow_rate = 1.0 / deviation if deviation else FIRST_MOVE, forecast.slow_rate[field]
    gain_rate, forgetting = rate_after(seen, GAIN_MEMORY), slow_rate * (1.0 / COMPARED_DAYS)
    if forecast.is_back or forecast.displaced[field] > day:
        _settle(forecast, field)
    has_jumped, unforeseen = False, abs(reading - forecast.expected)
    for model in range(MODELS):
        at, deseasoned = (field, model), reading - forecast.shapes[model]
        if deseasoned != deseasoned:
            forecast.level[at] = math.nan
            continue
        if forecast.level[at] != forecast.level[at]:
            _join(forecast, field, model)
        error = deseasoned - forecast.level[at]
        cost = min(abs(error) * precision, LOSS_CAP)
        forecast.loss[at] += cost * cost - forgetting * forecast.loss[at]
        jump = _follow(forecast, field, model, error, cost, gain_rate)
        if jump and model == WEEKLY:  # last week's change of level must not move the baseline again
            daily = forecast.shapes[DAILY] + forecast.slow_level[field, DAILY]
            mended = forecast.shapes[WEEKLY] + forecast.slow_level[at] + jump
            forecast.slow_level[at] += jump if abs(mended - daily) < 0.5 * abs(jump) else 0.0
        has_jumped |= (
            jump != 0.0 and model == forecast.best and unforeseen >= max(CLIP * deviation, 0.25 * abs(jump))
        )
        away, scale = deseasoned - forecast.slow_level[at], forecast.slow_scale[at]
        step = slow_rate * clipped(away, CLIP * scale)
        forecast.slow_level[at] += step
        forecast.adapted[field] += step if model == forecast.steadiest else 0.0
        forecast.slow_scale[at] = follow_scale(scale, away, slow_rate if move else forgetting)
    if has_jumped or forecast.displaced[field]:
        forecast.displaced[field] += 1.0
    else:
        for model in range(MODELS):
            forecast.moved[field, model] = 0.0
    learn_noise(forecast.noise, field, forecast.half, reading - forecast.expected, move != 0.0, seen)
    _learn_shapes(forecast, field, time)
    if move:
        is_slight = abs(move) < PRECISION * PRECISION * forecast.unit[field] * abs(reading)
        is_lost = (
            is_slight or abs(reading) == LARGEST or abs(move) < PRECISION * forecast.unit[field] * deviation
        )
        forecast.lost[field] = forecast.lost[field] + 1.0 if is_lost else 0.0
        if forecast.lost[field] >= LOST_RUN:
            forecast.seen[field] = 0.0
    forecast.value[field] = value


@compiled
def _settle(forecast: Forecast, field: int) -> None:
    """End a displacement: take back the levels' moves if the field is back, or else keep them."""
    for model in range(MODELS):
        if forecast.is_back:
            forecast.level[field, model] -= forecast.moved[field, model]
        forecast.moved[field, model] = 0.0
    forecast.displaced[field] = 0.0


@compiled
def _join(forecast: Forecast, field: int, model: int) -> None:
    """Let a model whose shape has just appeared start level with the best."""
    at, best, steadiest = (field, model), (field, forecast.best), (field, forecast.steadiest)
    forecast.level[at] = forecast.expected - forecast.shapes[model]
    forecast.gain[at], forecast.loss[at] = forecast.gain[best], forecast.loss[best]
    forecast.moved[at], forecast.pull[at], forecast.run[at] = forecast.moved[best], 0.0, 0.0
    forecast.slow_level[at], forecast.slow_scale[at] = 0.0, forecast.slow_scale[steadiest]


@inline
def _follow(forecast: Forecast, field: int, model: int, error: float, size: float, rate: float) -> float:
    """Move one model's quick level and gain by an error of `size` deviations. Return its jump, or 0."""
    at = field, model
    move = forecast.gain[at] * residual_weight(size, 0.0) * error

    # Errors that keep their sign call for a quicker level, and errors that alternate for a slower one.
    pull = math.copysign(min(size, 1.0), error)
    forecast.gain[at] = max(LEAST_GAIN, min(forecast.gain[at] + rate * pull * forecast.pull[at], 1.0))
    forecast.pull[at] = pull

    shared = least(error, forecast.miss[at])
    run = 0.0 if size < CLIP else forecast.run[at] + 1.0 if shared != 0.0 else 1.0
    forecast.miss[at], forecast.run[at] = shared if run > 1.0 else error, run if run < PATIENCE else 0.0
    move = shared if run >= PATIENCE else move
    forecast.level[at] += move
    forecast.moved[at] += move
    return move if run >= PATIENCE else 0.0


@inline
def _learn_shapes(forecast: Forecast, field: int, time: float) -> None:
    own, interval = forecast.own, forecast.interval[field]
    add_reading(forecast.days, field, forecast.reading, interval)
    if own.laps[field] == 1.0:
        own.position, own.jump = time / own.width[field], 0.0
    add_reading(own, field, forecast.reading, interval)
    if own.filled[field] >= (SLOTS if own.laps[field] == 1.0 else LAPS * SLOTS):
        _review_period(forecast, field)


@compiled
def _review_period(forecast: Forecast, field: int) -> None:
    """Adopt a period that the search has found, keep one that forecasts best, or else search on."""
    own, is_searching = forecast.own, forecast.own.laps[field] == 1.0
    lag = find_period(own, field, forecast.ordered, forecast.differences) if is_searching else 0
    if lag > 0:
        start_cycle(own, field, own.width[field], float(lag), float(LAPS), forecast.expected)
    elif forecast.best == OWN:
        own.filled[field] = 2.0 * SLOTS
    else:
        start_search(own, field, forecast.interval[field] or 1.0, forecast.expected)

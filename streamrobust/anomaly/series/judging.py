"""One field's reading, weighed against its forecast, its past and its own repeats."""

import math

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ...core.calibration import Calibration, calibrated_score
from .forecast import OPENING, PLAIN, Forecast, correct, doubt, is_lost, knows_cycle, predict, settle, unmoved
from .noise import CLIP, clipped
from .novelty import LIFE, NEWS, Landmarks, forget, novelty, remember
from .sensors import Sensors, as_signal, is_late, note_reading, stuck_score

WARM_UP = OPENING + 12  # readings of a field before it is judged
ALERT, TROUBLE = 3.0, 2.0  # the scores that open a run and keep it open
LASTING = 3  # readings, from which a gross excursion is an outage
ACCEPTED = 32  # readings, after which it is the new baseline
GROSS, FEW_OUTAGES = 10.0, 3.0  # deviations; and how many in `LIFE` readings are still rare
BIAS_MEMORY = 8.0
BIAS_WEIGHT = 0.85 * math.sqrt(2.0 * BIAS_MEMORY - 1.0)  # as a deviation, less a little: spikes come first
FAMILIAR = math.log10(LIFE)  # what has happened within `LIFE` readings is no rarer than this score
FALL = 3.0  # the power by which the chance of a new value falls with its size, in a heavy tail
OPENNESS = 7.0  # a gap of a seventh of the range lets the surprise add 1 to a score, and half of it 12
FIRST_MOVE = 6.0  # deviations, for a field that has never moved and so has no scale
ROUNDING, TABLE_ROUNDING = 1e-12, 1e-6  # of a value and of a cycle: a smaller error is the arithmetic's
LARGEST = 1e300  # so that differences stay finite
_LN_10 = math.log(10.0)


class Judge(State):
    """An *excursion* is a run of readings that stay away from the level that came before them."""

    sensors: Sensors
    forecast: Forecast
    marks: Landmarks
    tail: Calibration
    bias: Floats = array("fields")  # the mean of recent errors, in deviations
    held: Floats = array("fields")  # readings of the open excursion
    peak: Floats = array("fields")  # its highest score
    depth: Floats = array("fields")  # its greatest departure, in deviations
    outages: Floats = array("fields")  # a fading count of the gross ones that lasted
    streak: Floats = array("fields")  # readings of the open run of alerts, of any cause
    # The findings for the reading at hand, in its own unit.
    expected: float = scratch()
    spread: float = scratch()
    distance: float = scratch()  # for the calibration, or NaN
    grain: float = scratch()  # of rounding


@compiled
def weigh(
    judge: Judge, field: int, time: float, value: float, min_change: float, among: int, learn: bool
) -> float:
    """Return the score of a reading `among` an event's others, and learn it if asked."""
    sensors, forecast = judge.sensors, judge.forecast
    signal, origin, span = as_signal(sensors, field, time, value)
    judge.expected, judge.spread, judge.distance, score = math.nan, math.nan, math.nan, 0.0
    if signal == signal:
        signal, stuck = clipped(signal, LARGEST), stuck_score(sensors, field, value, among)
        teaches = learn and stuck < ALERT and not is_late(sensors, field, time)
        expected = predict(forecast, field, time, signal)
        if is_lost(forecast, field, expected):
            if teaches:
                _start_afresh(judge, field)
        elif forecast.seen[field] >= WARM_UP:
            judge.grain = max(ROUNDING * abs(value) / span, TABLE_ROUNDING * forecast.tilt.extent[field])
            expected = signal if abs(signal - expected) <= judge.grain else expected
            score = _compare(judge, field, time, signal, expected, among, teaches)
            judge.expected, judge.spread = origin + span * judge.expected, span * judge.spread
            judge.distance = judge.distance if teaches else math.nan
            score = 0.0 if abs(value - judge.expected) < min_change else score
            if stuck > min(score, ALERT):  # where the forecast goes from here is no further news
                score = max(stuck, min(score, judge.peak[field]))
        if teaches:
            correct(forecast, field, time, signal)
    if learn and note_reading(sensors, field, time, value):
        _start_afresh(judge, field)
    return score


@inline
def _compare(
    judge: Judge, field: int, time: float, value: float, expected: float, among: int, learn: bool
) -> float:
    """Score a value's error, or the bias of the last few if that is the greater."""
    forecast, held, error = judge.forecast, judge.held[field], value - expected
    deviations = _deviations(error, doubt(forecast, field, time, 0.0))
    bias = judge.bias[field] + (clipped(deviations, CLIP) - judge.bias[field]) / BIAS_MEMORY
    judge.distance = max(abs(deviations), BIAS_WEIGHT * abs(bias))
    judge.expected = unmoved(forecast, field) if held else expected
    judge.spread = doubt(forecast, field, time, held)
    departure = abs(_deviations(value - judge.expected, judge.spread))
    drifting = not held and judge.distance > departure and bias * deviations > 0.0

    surprise = _surprise(judge.tail, judge.distance if drifting else departure)
    gap = novelty(judge.marks, field, value, error, judge.grain, forecast.best != PLAIN)
    score = _blend(surprise, gap, among)
    if held:  # an excursion does not make itself familiar
        score = max(score, min(surprise, judge.peak[field]))
    if held + 1.0 == LASTING and departure >= GROSS and judge.outages[field] < FEW_OUTAGES:
        score = max(score, surprise)  # a rare outage is news, even at a level that has been seen
    if learn:
        streak = judge.streak[field]
        if streak:  # the bias only echoes an alert, and would fill the gap that sets faults apart
            judge.distance = abs(deviations)
        judge.bias[field], judge.streak[field] = bias, _run_on(streak, score)
        judge.peak[field] = max(score, judge.peak[field]) if held else score
        is_back = held > 0.0 and abs(value - judge.expected) < abs(error)
        _follow_excursion(judge, field, 0.0 if drifting else surprise, departure, is_back)
        remember(judge.marks, field, knows_cycle(forecast, field), not streak)
    return score


@inline
def _follow_excursion(judge: Judge, field: int, surprise: float, departure: float, is_back: bool) -> None:
    """When an excursion ends nearer to where it began, take back what the forecast has followed of it.

    One that is gross and lasts is an outage. Unless they are common, outages stay out of the calibration,
    where a few of them would pass for a heavy tail and hide the next.
    """
    held = judge.held[field]
    goes_on = judge.held[field] = _run_on(held, surprise)
    if not (held and goes_on):
        settle(judge.forecast, field, is_back)
        if is_back:
            judge.bias[field], judge.distance = 0.0, departure
    depth = judge.depth[field] = max(departure, judge.depth[field]) if held else departure
    is_gross = (held > 0.0 or goes_on > 0.0) and depth >= GROSS
    judge.outages[field] += (is_gross and held > 1.0 and not goes_on) - judge.outages[field] / LIFE
    if is_gross and judge.outages[field] < FEW_OUTAGES:
        judge.distance = depth if held == 1.0 and not goes_on else math.nan


@inline
def _run_on(length: float, score: float) -> float:
    return length + 1.0 if score >= (TROUBLE if length else ALERT) and length < ACCEPTED else 0.0


@inline
def _deviations(error: float, scale: float) -> float:
    if error == 0.0:
        return 0.0
    return clipped(error / scale, LARGEST) if scale > 0.0 else math.copysign(FIRST_MOVE, error)


@inline
def _surprise(tail: Calibration, distance: float) -> float:
    """Return the calibrated score, but no more than normal noise would give: counts leave false gaps."""
    score = calibrated_score(tail, distance)
    if score > 1.0 and distance < 30.0:
        return min(score, max(1.0, -math.log(math.erfc(distance / math.sqrt(2.0))) / _LN_10))
    return score


@inline
def _blend(surprise: float, gap: float, among: int) -> float:
    """Join the surprise of an error with the gap that the reading leaves to the field's past.

    However great the surprise, what is familiar stays under `FAMILIAR`. News starts there, and a wider gap
    lets more of the surprise through.
    """
    score, room = surprise, FAMILIAR - ALERT
    if surprise > ALERT:
        score = FAMILIAR - room * room / (room + surprise - ALERT)
    rarity = FAMILIAR * (gap / NEWS) * (gap / NEWS)
    if gap > NEWS:
        rarity = FAMILIAR + FALL * math.log(1.0 + 2.0 * (gap - NEWS)) / _LN_10
        opening = OPENNESS * (gap - NEWS)
        score = max(score, min(surprise, rarity + opening * opening))
    return max(score, rarity - math.log(among) / _LN_10) if rarity > score else score


@compiled
def _start_afresh(judge: Judge, field: int) -> None:
    judge.forecast.seen[field] = judge.bias[field] = judge.held[field] = judge.streak[field] = 0.0
    judge.outages[field] = 0.0
    forget(judge.marks, field)

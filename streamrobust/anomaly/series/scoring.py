"""The kernels: each field is weighed against its forecast, its past and its own repeats."""

import math

from ...core.fields import Fields, note_usage, pending, spread
from ...core.jit import Column, Floats, Ints, Matrix, Table, compiled, inline, kernel
from ...core.state import State, array, scratch, setting
from ..tail import Tail, tail_distance, tail_learn, tail_score
from .cycles import CLIP
from .forecast import OPENING, Forecast, best_model, correct, predict, settle, widening
from .novelty import LIFE, RESOLUTION, Landmarks, nearest, remember, reset_landmarks
from .sensors import Sensors, as_signal, is_late, note_reading, stuck_score

SPIKE, SHIFT, STUCK = range(3)
KINDS = ("spike", "shift", "stuck")

WARM_UP = OPENING + 12  # readings of a field before it is judged
ALERT, TROUBLE = 3.0, 2.0  # the scores that open an excursion and keep it open
LASTING = 3  # readings, from which an excursion is a shift
ACCEPTED = 32  # readings, after which it is the new baseline
BIAS_MEMORY = 8.0
BIAS_WEIGHT = 0.85 * math.sqrt(2.0 * BIAS_MEMORY - 1.0)  # as a deviation, less a little: spikes come first
FIRST_MOVE = 6.0  # deviations, for a field that has never moved and so has no scale
ROUNDING = 1e-12  # of a value: a smaller error is the arithmetic's
LARGEST = 1e300


class Series(State):
    fields: Fields
    sensors: Sensors
    forecast: Forecast
    values: Landmarks
    errors: Landmarks
    tail: Tail
    timed: bool = setting()  # otherwise events are a second apart
    bias: Floats = array("fields")  # the mean of recent errors, in deviations
    held: Floats = array("fields")  # readings of the open excursion
    min_change: Floats = scratch("fields", fill=-1.0)
    kind: int = scratch()
    expected: Floats = scratch("fields")
    spreads: Floats = scratch("fields")
    shares: Floats = scratch("fields")
    scores: Floats = scratch("fields")
    kinds: Ints = scratch("fields")


@inline
def _deviations(error: float, scale: float) -> float:
    if error == 0.0:
        return 0.0
    return max(-LARGEST, min(error / scale, LARGEST)) if scale > 0.0 else math.copysign(FIRST_MOVE, error)


@inline
def _share(gap: float, extent: float) -> float:
    return 0.0 if gap <= 0.0 else min(gap / extent, LARGEST) if extent > 0.0 else 1.0


@inline
def _combined(surprise: float, novelty: float, seen: float, fields: int) -> float:
    if surprise > ALERT:
        surprise = ALERT + math.log(1.0 + surprise - ALERT) / math.log(10.0)
    if novelty <= RESOLUTION:
        return surprise
    return max(
        surprise, (math.log(min(seen, LIFE) / fields) + 2.0 * math.log(novelty / RESOLUTION)) / math.log(10.0)
    )


@compiled
def _weigh(state: Series, field: int, time: float, value: float, present: int, learn: bool) -> float:
    """Fill in one field's findings, and return its distance for the calibration, or NaN."""
    sensors, forecast = state.sensors, state.forecast
    signal, origin, span = as_signal(sensors, field, time, value)
    signal = max(-LARGEST, min(signal, LARGEST)) if signal == signal else signal
    teaches = learn and signal == signal and not is_late(sensors, field, time)
    quick = predict(forecast, field, time)
    distance = math.nan
    if signal == signal and forecast.seen[field] >= WARM_UP and math.isfinite(quick):
        best, held = best_model(forecast, field), state.held[field]
        scale = forecast.scale[field, best]
        error = signal - quick if abs(signal - quick) * span > ROUNDING * abs(value) else 0.0
        deviations = _deviations(error, scale * widening(forecast, field, time, 0.0))
        bias = state.bias[field] + (max(-CLIP, min(deviations, CLIP)) - state.bias[field]) / BIAS_MEMORY
        distance = max(abs(deviations), BIAS_WEIGHT * abs(bias))

        # During an excursion the baseline is the forecast that has not followed it.
        baseline = quick - forecast.moved[field, best] if held else quick
        spread_ = scale * widening(forecast, field, time, held)
        departure = abs(_deviations(signal - baseline, spread_) if held else deviations)
        drifting = BIAS_WEIGHT * abs(bias) > departure and not held and bias * deviations > 0.0
        surprise = tail_score(state.tail, distance if drifting else departure)

        value_mark, value_gap, value_range = nearest(state.values, field, signal)
        error_mark, error_gap, error_range = nearest(state.errors, field, error)
        wander = 2.0 * forecast.gain[field, best] * scale
        novelty = max(_share(value_gap - wander, value_range), _share(error_gap, error_range))
        score = _combined(surprise, novelty, state.values.seen[field], present)
        if abs(signal - baseline) * span < state.min_change[field]:
            score = 0.0
        stuck = stuck_score(sensors, field, value) - math.log(present) / math.log(10.0)

        state.scores[field] = max(score, stuck)
        state.expected[field] = origin + span * baseline
        state.spreads[field] = span * spread_
        lasting = drifting or held + 1.0 >= LASTING
        state.kinds[field] = (
            STUCK if stuck >= min(score, ALERT) and stuck > 0.0 else SHIFT if lasting else SPIKE
        )
        if teaches:
            remember(state.values, field, signal, value_mark)
            remember(state.errors, field, error, error_mark)
            state.bias[field] = bias
            away = not drifting and surprise >= (TROUBLE if held else ALERT) and held < ACCEPTED
            if not (away and held):
                back = held > 0.0 and abs(signal - baseline) < abs(error)
                settle(forecast, field, back)
                if back:
                    distance, state.bias[field] = departure, 0.0
            state.held[field] = held + 1.0 if away else 0.0
        if stuck >= ALERT or not teaches:
            distance = math.nan
    if teaches:
        correct(forecast, field, time, signal)
    broken = forecast.seen[field] > OPENING and not math.isfinite(quick)
    if learn and (note_reading(sensors, field, time, value) or broken):
        forecast.seen[field] = state.bias[field] = state.held[field] = 0.0
        reset_landmarks(state.values, field)
        reset_landmarks(state.errors, field)
    return distance


@compiled
def _step(state: Series, time: float, values: Column, learn: bool) -> float:
    """Score one event, leaving each field's findings in the state, and then learn it if asked."""
    fields, tail = state.fields, state.tail
    spread(fields, values)
    row, present = fields.row, 0
    for field in range(len(row)):
        state.expected[field], state.spreads[field], state.scores[field] = math.nan, math.nan, 0.0
        present += int(row[field] == row[field])
    time = time if state.timed else float(fields.events)
    score, farthest, state.kind = 0.0, -1.0, SPIKE
    for field in range(len(row)):
        if row[field] == row[field] and abs(time) < 1e15:
            distance = _weigh(state, field, time, row[field], present, learn)
            if distance > farthest:
                farthest = distance
            if state.scores[field] > score:
                score, state.kind = state.scores[field], state.kinds[field]
    _share_out(state)
    score = score if tail.fitted else 0.0
    if learn:
        note_usage(fields, values)
        if farthest >= 0.0:
            tail_learn(tail, farthest, tail_score(tail, farthest))
    return score


@inline
def _share_out(state: Series) -> None:
    total = 0.0
    for field in range(len(state.scores)):
        if not state.tail.fitted:
            state.expected[field], state.scores[field] = math.nan, 0.0
        total += state.scores[field] * state.scores[field]
    for field in range(len(state.scores)):
        state.shares[field] = state.scores[field] * state.scores[field] / total if total > 0.0 else 0.0


@kernel
def step_one(state: Series, time: float, learn: bool) -> float:
    return _step(state, time, pending(state.fields), learn)


@kernel
def step_many(
    state: Series,
    times: Column,
    table: Table,
    start: int,
    stop: int,
    answer: bool,
    learn: bool,
    threshold: float,
    scores: Floats,
    expected: Matrix,
    shares: Matrix,
    margins: Matrix,
    kinds: Ints,
) -> None:
    """Step through rows. The findings from `expected` on are filled in only if they have rows."""
    slots, fitted, band = state.fields.slots, -1, math.inf
    for i in range(start, stop):
        if len(margins) and fitted != state.tail.fitted:
            fitted, band = state.tail.fitted, tail_distance(state.tail, threshold)
        score = _step(state, times[i], table[i], learn)
        if not answer:
            continue
        scores[i] = score
        if len(kinds):
            kinds[i] = state.kind
        for column in range(table.shape[1] if len(expected) else 0):
            slot = slots[column]
            expected[i, column] = state.expected[slot] if slot >= 0 else math.nan
            shares[i, column] = state.shares[slot] if slot >= 0 else 0.0
            if len(margins):
                known = expected[i, column] == expected[i, column]
                margins[i, column] = (
                    max(band * state.spreads[slot], state.min_change[slot]) if known else math.nan
                )

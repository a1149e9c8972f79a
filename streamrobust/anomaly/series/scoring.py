"""The kernels: an event's score, from its fields' findings.

Up to `ALERT` the score is the calibrated surprise of the largest error, which keeps the promised rate. Rare
is not the same as important, so beyond it the score grows with what is large or new.
"""

import math

from streamrobust.compiler.jit import Column, Cube, Floats, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import State, scratch, setting

from ...core.calibration import Calibration, calibrated_score, distance_at, learn_distance
from ...core.fields import Fields, note_usage, pending, spread
from .history import MATURE
from .judging import ALERT, Judge, weigh
from .magnitude import row_magnitude

FARTHEST_TIME = 1e15  # seconds: slots are counted exactly up to here
SUMMER_TIME = 3600.0  # a greater change of the offset from UTC is another way to write the time
MAGNITUDE, DRIFT, SPREAD, BASELINE, SEASON = range(5)  # the details of a field
DETAILS = 5
NEWS_SLOPE = 2.0  # score for each factor of e by which a large reading is news
LARGE = 2.0  # a magnitude that is an alert however often it has come
AFTERMATH = 12.0  # events after a large one that are not calibrated on: they would pass for a heavy tail
UNCOMMON = 1.15  # a magnitude that normal noise reaches less than once in a thousand readings
DRIFT_SHARE = 0.7  # a drift is important sooner than it is rare
SLOW_CEILING = ALERT - 0.05  # a drift lasts for days, and must not alert on each row
_NEWS_SCORE = math.log10(MATURE)
_LN_10 = math.log(10.0)


class Series(State):
    fields: Fields
    judge: Judge
    tail: Calibration
    zone: float = math.nan  # the offset from UTC by which the cycles are laid out
    aftermath: float
    timed: bool = setting()  # otherwise events are a second apart
    min_change: Floats = scratch("fields", fill=-1.0)
    # The findings for the event at hand.
    expected: Floats = scratch("fields")
    shares: Floats = scratch("fields")
    sizes: Floats = scratch("fields")
    slow_sizes: Floats = scratch("fields")  # with the drifts
    details: Matrix = scratch("fields", DETAILS)


@compiled
def _step(state: Series, time: float, offset: float, values: Column, learn: bool) -> float:
    """Score one event, leaving the findings in the state, and then learn it if asked."""
    fields, judge, tail = state.fields, state.judge, state.tail
    spread(fields, values)
    row, present = fields.row, 0
    for field in range(len(row)):
        state.expected[field] = math.nan
        state.shares[field] = state.sizes[field] = state.slow_sizes[field] = 0.0
        present += int(row[field] == row[field])
    time = time if state.timed else float(fields.events)
    zone = state.zone if abs(offset - state.zone) <= SUMMER_TIME else offset
    farthest, typical, newest, stuck, is_gross = 0.0, -1.0, 0.0, 0.0, False
    for field in range(len(row) if abs(time) < FARTHEST_TIME else 0):
        value = row[field]
        if value != value or not weigh(judge, field, time, offset - zone, value, present, learn):
            continue
        typical = judge.distance if judge.is_typical and judge.distance > typical else typical
        is_gross |= abs(judge.magnitude) > LARGE
        if not tail.fitted:
            continue
        if not abs(value - judge.expected) >= state.min_change[field]:
            judge.distance = judge.novelty = judge.magnitude = 0.0
        if not abs(value - judge.baseline) >= state.min_change[field]:
            judge.drift = 0.0
        farthest, newest = max(farthest, judge.distance), max(newest, judge.novelty)
        stuck = max(stuck, judge.stuck)
        _note(state, field)
    score = max(stuck, _join(state, farthest, newest, present))
    _share_out(state.shares)
    if learn:
        note_usage(fields, values)
        state.zone = zone if time == time else state.zone
        state.aftermath = AFTERMATH if is_gross and tail.fitted else max(state.aftermath - 1.0, 0.0)
        if typical >= 0.0 and not state.aftermath:
            learn_distance(tail, typical, calibrated_score(tail, typical))
    return score


@inline
def _note(state: Series, field: int) -> None:
    """Keep the judge's findings. In a field's share, each kind of evidence counts about 1 where it alerts."""
    judge, details = state.judge, state.details[field]
    state.expected[field], details[SPREAD] = judge.expected, judge.spread
    details[BASELINE], details[SEASON] = judge.baseline, judge.season
    details[MAGNITUDE], details[DRIFT] = judge.magnitude, judge.drift
    size = state.sizes[field] = abs(judge.magnitude)
    state.slow_sizes[field] = max(size, DRIFT_SHARE * abs(judge.drift))
    rarity = min(0.25 * judge.distance, 2.0) + min(judge.novelty, 1.0)
    evidence = min(rarity + size + 0.5 * judge.stuck, 1e30)
    state.shares[field] = (evidence * evidence) * (evidence * evidence)


@inline
def _join(state: Series, distance: float, news: float, among: int) -> float:
    surprise = _surprise(state.tail, distance)
    slow = row_magnitude(state.slow_sizes, among)
    score = SLOW_CEILING * _saturated(slow * slow / UNCOMMON)
    if surprise > ALERT:
        surprise = ALERT + 1.5 * math.log(surprise / ALERT) * _saturated(slow * slow / (LARGE * LARGE))
    size = row_magnitude(state.sizes, among) if slow > LARGE and surprise > 1.0 else 0.0
    if size > LARGE:
        score = ALERT + 0.5 * math.log(size / LARGE)
    if news > 0.0:
        rarity = _NEWS_SCORE * min(news, 1.0) ** 2 - math.log(among) / _LN_10
        score = max(score, rarity + NEWS_SLOPE * math.log(max(news, 1.0)) * _saturated(slow * slow))
    return max(score, surprise)


@inline
def _saturated(size: float) -> float:
    """Rise from 0 with a slope of 1, and level off at 1."""
    size = min(size, 1e30)
    return size / math.sqrt(1.0 + size * size)


@inline
def _surprise(tail: Calibration, distance: float) -> float:
    """Return the calibrated score, but no more than normal noise would give: counts leave false gaps."""
    score = calibrated_score(tail, distance)
    if score > 1.0 and distance < 30.0:
        return min(score, max(1.0, -math.log(math.erfc(distance / math.sqrt(2.0))) / _LN_10))
    return score


@inline
def _share_out(parts: Floats) -> None:
    whole = 0.0
    for i in range(len(parts)):
        whole += parts[i]
    for i in range(len(parts) if whole > 0.0 else 0):
        parts[i] /= whole


@kernel
def step_one(state: Series, time: float, offset: float, learn: bool) -> float:
    return _step(state, time, offset, pending(state.fields), learn)


@kernel
def step_many(
    state: Series,
    times: Column,
    offsets: Column,
    table: Table,
    start: int,
    stop: int,
    answer: bool,
    learn: bool,
    threshold: float,
    narrowest: float,
    scores: Floats,
    expected: Matrix,
    shares: Matrix,
    margins: Matrix,
    details: Cube,
) -> None:
    """Step through rows. The findings from `expected` on are filled in only if they have rows.

    A margin is the distance that scores the `threshold`, and at least `narrowest` deviations.
    """
    slots, tail, fitted, band = state.fields.slots, state.tail, -1, math.inf
    for i in range(start, stop):
        if len(margins) and fitted != tail.fitted:
            fitted, band = tail.fitted, max(distance_at(tail, threshold), narrowest)
        score = _step(state, times[i], offsets[i], table[i], learn)
        if not answer:
            continue
        scores[i] = score
        for column in range(table.shape[1] if len(expected) else 0):
            slot = slots[column]
            known = slot >= 0 and state.expected[slot] == state.expected[slot]
            expected[i, column] = state.expected[slot] if known else math.nan
            shares[i, column] = state.shares[slot] if known else 0.0
            if len(margins):
                margin = (
                    max(band * state.details[slot, SPREAD], state.min_change[slot]) if known else math.nan
                )
                margins[i, column] = margin
            for detail in range(DETAILS if len(details) else 0):
                details[i, column, detail] = state.details[slot, detail] if known else 0.0

"""The kernels: an event scores what its worst field does."""

import math

from streamrobust.compiler.jit import Column, Floats, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import State, scratch, setting

from ...core.calibration import calibrated_score, distance_at, learn_distance
from ...core.fields import Fields, note_usage, pending, spread
from .judging import Judge, weigh

FARTHEST_TIME = 1e15  # seconds: bins are counted exactly up to here


class Series(State):
    fields: Fields
    judge: Judge
    timed: bool = setting()  # otherwise events are a second apart
    min_change: Floats = scratch("fields", fill=-1.0)
    # The findings for the event at hand.
    expected: Floats = scratch("fields")
    spreads: Floats = scratch("fields")
    shares: Floats = scratch("fields")


@compiled
def _step(state: Series, time: float, values: Column, learn: bool) -> float:
    """Score one event, leaving the findings in the state, and then learn it if asked."""
    fields, judge, tail = state.fields, state.judge, state.judge.tail
    spread(fields, values)
    row, present = fields.row, 0
    for field in range(len(row)):
        state.expected[field], state.shares[field] = math.nan, 0.0
        present += int(row[field] == row[field])
    time = time if state.timed else float(fields.events)
    worst, farthest = 0.0, -1.0
    for field in range(len(row) if abs(time) < FARTHEST_TIME else 0):
        if row[field] != row[field]:
            continue
        score = weigh(judge, field, time, row[field], state.min_change[field], present, learn)
        farthest = judge.distance if judge.distance > farthest else farthest
        if tail.fitted:
            state.expected[field], state.spreads[field] = judge.expected, judge.spread
            state.shares[field] = score * score
            worst = max(worst, score)
    _share_out(state.shares)
    if learn:
        note_usage(fields, values)
        if farthest >= 0.0:
            learn_distance(tail, farthest, calibrated_score(tail, farthest))
    return worst


@inline
def _share_out(parts: Floats) -> None:
    whole = 0.0
    for i in range(len(parts)):
        whole += parts[i]
    for i in range(len(parts) if whole > 0.0 else 0):
        parts[i] /= whole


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
    narrowest: float,
    scores: Floats,
    expected: Matrix,
    shares: Matrix,
    margins: Matrix,
) -> None:
    """Step through rows. The findings from `expected` on are filled in only if they have rows.

    A margin is the distance that scores the `threshold`, and at least `narrowest` deviations.
    """
    slots, tail, fitted, band = state.fields.slots, state.judge.tail, -1, math.inf
    for i in range(start, stop):
        if len(margins) and fitted != tail.fitted:
            fitted, band = tail.fitted, max(distance_at(tail, threshold), narrowest)
        score = _step(state, times[i], table[i], learn)
        if not answer:
            continue
        scores[i] = score
        for column in range(table.shape[1] if len(expected) else 0):
            slot = slots[column]
            expected[i, column] = state.expected[slot] if slot >= 0 else math.nan
            shares[i, column] = state.shares[slot] if slot >= 0 else 0.0
            if len(margins):
                known = expected[i, column] == expected[i, column]
                margins[i, column] = (
                    max(band * state.spreads[slot], state.min_change[slot]) if known else math.nan
                )

"""The kernels: an event's score, from its fields' findings.

Up to `ALERT` the score is the calibrated surprise of the largest error, which keeps the promised rate. Rare
is not the same as important, so beyond it the score grows with what is large or novel.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Column, Floats, Table, compiled, inline, kernel
from streamrobust.compiler.records import Records, on_stack
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.migrations.series_records import as_records

from ...core.calibration import Calibration, calibrated_score, distance_at, learn_distance
from ...core.fields import Absent, Fields, note_usage, pending, spread
from ..answers import Answers
from ..base import MAX_FIELDS
from .cycles import DAY
from .forecast import RING_SLOTS, Moment
from .halves import Halves, Ring
from .history import MATURE
from .judging import ALERT, Field, Finding, weigh
from .magnitude import GROSS, row_magnitude
from .noise import half_hour

MAGNITUDE, DRIFT, SPREAD, BASELINE, SEASON = range(5)  # These are the details of a field.
DETAILS = 5
FARTHEST_TIME = 1e15  # Slots are counted exactly up to this many seconds.
SUMMER_TIME = 3600.0  # A greater change of the offset from UTC is only another way to write the time.
UNCOMMON = 1.15  # Normal noise reaches this magnitude less than once in a thousand readings.
DRIFT_SHARE = 0.7  # A drift counts this much in a score, since it is important sooner than it is rare.
SLOW_CEILING = ALERT - 0.05  # A drift lasts for days, and must not alert on each row.
_LN_10 = math.log(10.0)


class Series(State):
    """The state of a `SeriesDetector`."""

    _migrations = (as_records,)

    fields: Fields
    calibration: Calibration
    zone: float = math.nan  # The cycles are laid out by this offset from UTC.
    timed: bool = setting()  # Otherwise events are a second apart.
    known: Records[Field] = array("fields")
    rings: Halves = array(RING_SLOTS, "fields")
    min_change: Floats = scratch("fields", fill=-1.0)
    min_share: Floats = scratch("fields")  # This is a share of the expected value.
    # These describe the event at hand.
    findings: Records[Finding] = scratch("fields")
    sizes: Floats = scratch("fields")
    slow_sizes: Floats = scratch("fields")  # These count the drifts too.

    def __init__(self, *, timed: bool, contamination: float, absent: Absent) -> None:
        fields, calibration = (
            Fields(limit=MAX_FIELDS, absent=absent),
            Calibration(contamination=contamination),
        )
        super().__init__(fields=fields, calibration=calibration, timed=timed)


_new_moment = on_stack(Moment)


@inline
def ring_of(state: Series, slot: int) -> Ring:
    return state.rings[:, slot]


@inline
def set_moment(moment: Moment, time: float, offset: float, zone: float) -> None:
    moment.time, moment.clock = time, time + (offset - zone)
    moment.half_hour, moment.day = half_hour(moment.clock), np.floor((time + offset) / DAY)


@compiled
def step(state: Series, time: float, offset: float, values: Column, learn: bool) -> float:
    """Score one event, leaving the findings in the state, and then learn it if asked."""
    fields, calibration, moment = state.fields, state.calibration, _new_moment()
    spread(fields, values)
    row, present = fields.row, 0
    time = time if state.timed else float(fields.events)
    zone = state.zone if abs(offset - state.zone) <= SUMMER_TIME else offset
    if abs(time) < FARTHEST_TIME:
        set_moment(moment, time, offset, zone)
        for value in row:
            present += int(value == value)
    farthest, typical, newest, stuck = 0.0, -1.0, 0.0, 0.0
    for slot in range(len(row)):
        value, found, ring = row[slot], state.findings[slot], ring_of(state, slot)
        is_judged = (
            present
            and value == value
            and weigh(state.known[slot], ring, moment, value, present, learn, found)
        )
        if is_judged and found.is_typical:
            typical = max(typical, found.distance)
        if not (is_judged and calibration.fitted):
            found.expected, found.share = math.nan, 0.0
            state.sizes[slot] = state.slow_sizes[slot] = 0.0
            continue
        _weigh_finding(state, slot, value)
        farthest, newest, stuck = (
            max(farthest, found.distance),
            max(newest, found.novelty),
            max(stuck, found.stuck),
        )
    score = max(stuck, _join(state, farthest, newest, present))
    if learn:
        note_usage(fields, values)
        state.zone = zone if time == time else state.zone
        if typical >= 0.0:
            learn_distance(calibration, typical, calibrated_score(calibration, typical))
    return score


@inline
def _least(state: Series, slot: int, expected: float) -> float:
    return max(state.min_change[slot], state.min_share[slot] * abs(expected))


@inline
def _weigh_finding(state: Series, slot: int, value: float) -> None:
    """Apply `min_change`, and find the field's share. Each kind of evidence is about 1 at an alert."""
    found = state.findings[slot]
    if not abs(value - found.expected) >= _least(state, slot, found.expected):
        found.distance = found.novelty = found.magnitude = 0.0
    if not abs(value - found.baseline) >= _least(state, slot, found.baseline):
        found.drift = 0.0
    size = state.sizes[slot] = abs(found.magnitude)
    state.slow_sizes[slot] = max(size, DRIFT_SHARE * abs(found.drift))
    rarity = min(0.25 * found.distance, 2.0) + min(found.novelty, 1.0)
    evidence = min(rarity + size + 0.5 * found.stuck, 1e30)
    found.share = (evidence * evidence) * (evidence * evidence)


@inline
def _join(state: Series, distance: float, novelty: float, among: int) -> float:
    """Return the highest of the scores for a row's error, its magnitude and its novelty."""
    score, size = _surprise(state.calibration, distance), row_magnitude(state.slow_sizes, among)
    if score > ALERT:
        score = ALERT + 0.6 * math.log(score / ALERT) * _saturated(0.25 * size * size)
    score = max(score, SLOW_CEILING * _saturated(size * size / UNCOMMON))
    sudden = row_magnitude(state.sizes, among) if size > GROSS and distance > 2.0 else 0.0
    if sudden > GROSS:
        score = max(score, ALERT + 0.5 * math.log(sudden / GROSS))
    if novelty > 0.0:  # What no field did in n readings has a chance of about `among` / n.
        rarity = (math.log(MATURE) * min(novelty, 1.0) ** 2 - math.log(among)) / _LN_10
        score = max(score, rarity + 2.0 * math.log(max(novelty, 1.0)) * _saturated(size * size))
    return score


@inline
def _saturated(size: float) -> float:
    """Rise from 0 with a slope of 1, and level off at 1."""
    size = min(size, 1e30)
    return size / math.sqrt(1.0 + size * size)


@inline
def _surprise(calibration: Calibration, distance: float) -> float:
    """Return the calibrated score, but no more than normal noise would give: counts leave false gaps."""
    score = calibrated_score(calibration, distance)
    if score > 1.0 and distance < 30.0:
        return min(score, max(1.0, -math.log(math.erfc(distance / math.sqrt(2.0))) / _LN_10))
    return score


@compiled
def score_rows(
    state: Series,
    times: Column,
    offsets: Column,
    table: Table,
    start: int,
    stop: int,
    learn: bool,
    out: Answers,
) -> None:
    """Step through rows whose columns `fields` has laid out. Times and offsets are in seconds."""
    fitted, band, normal = -1, math.inf, _normal_band(out.threshold) if len(out.margins) else 0.0
    for i in range(start, stop):
        if len(out.margins) and fitted != state.calibration.fitted:
            fitted, band = state.calibration.fitted, distance_at(state.calibration, out.threshold)
        score = step(state, times[i], offsets[i], table[i], learn)
        if len(out.scores):
            out.scores[i] = score
        if len(out.expected):
            _write_findings(state, i, band, normal, out)


@compiled
def _normal_band(threshold: float) -> float:
    """Return the distance at which normal noise reaches a threshold, by bisection."""
    low, high, chance = 0.0, 40.0, math.exp(-_LN_10 * threshold)
    for _ in range(16):
        mid = 0.5 * (low + high)
        low, high = (mid, high) if math.erfc(mid / math.sqrt(2.0)) > chance else (low, mid)
    return high


@inline
def _write_findings(state: Series, i: int, band: float, normal: float, out: Answers) -> None:
    whole = 0.0
    for slot in range(len(state.sizes)):
        whole += state.findings[slot].share
    portion = 1.0 / whole if whole > 1e-300 else 0.0
    for column in range(out.expected.shape[1]):
        slot = state.fields.slots[column]
        found = state.findings[slot]
        if slot < 0 or found.expected != found.expected:
            out.expected[i, column], out.shares[i, column] = math.nan, 0.0
            for detail in range(DETAILS if len(out.details) else 0):
                out.details[i, column, detail] = 0.0
            continue
        out.expected[i, column], out.shares[i, column] = found.expected, found.share * portion
        if len(out.margins):
            # One field's heavy tail widens `band` for all, so a margin ends where an error has a size of 1.
            margin, gain = band * found.spread, state.known[slot].magnitudes.gains[0]
            margin = max(1.0 / gain if margin * gain > 1.0 else margin, normal * found.spread)
            out.margins[i, column] = max(margin, _least(state, slot, found.expected))
        if len(out.details):
            details = out.details[i, column]
            details[MAGNITUDE], details[DRIFT], details[SPREAD] = found.magnitude, found.drift, found.spread
            details[BASELINE], details[SEASON] = found.baseline, found.season


@kernel
def step_one(state: Series, time: float, offset: float, learn: bool) -> float:
    return step(state, time, offset, pending(state.fields), learn)


@kernel
def step_many(
    state: Series,
    times: Column,
    offsets: Column,
    table: Table,
    start: int,
    stop: int,
    learn: bool,
    out: Answers,
) -> None:
    score_rows(state, times, offsets, table, start, stop, learn, out)

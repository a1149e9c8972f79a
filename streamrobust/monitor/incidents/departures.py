"""A field's departures from what was expected: how large each is, and to which episode it belongs."""

import math

from streamrobust.anomaly.series.magnitude import NOTABLE, RATES, SLOW
from streamrobust.anomaly.series.scoring import BASELINE, DRIFT, MAGNITUDE, SEASON, SPREAD
from streamrobust.compiler.jit import Flags, Floats, Matrix, compiled, inline
from streamrobust.compiler.records import Record, Records
from streamrobust.compiler.state import State, array, scratch

from ..fleet.routine import Routine, is_fleet
from ..fleet.standing_out import Errors, drift_in_fleet, scale_of, size_in_fleet
from . import episodes as pool
from .collapse import Lows, collapse_size
from .episodes import (
    DEPARTED,
    ENDED,
    NONE,
    ROW,
    STUCK,
    TIME,
    UNLIKE,
    Episodes,
    find,
    is_critical,
    note_update,
)
from .readings import WHOLE_ROW, Readings, detail, is_worth, may_be_critical
from .recovery import (
    BACK,
    CALM_ROWS,
    CLEAR,
    VALUE,
    deepen,
    follow,
    note_move,
    reference_of,
    start_departure,
    weigh_evidence,
)

NAMED_SHARE = 0.25  # A field with this share of an alert is part of it.
SCORE_WEIGHT = 0.2  # In an explanation, a score of 5 weighs as much as a size of 1.
LARGE = 1.0  # From this size the detector still finds a field wrong.
FRESH_ROWS = 30.0  # A critical departure is old news after so many rows.
FADING = 1.0 - 0.5 / FRESH_ROWS  # A field's recent peak falls to 0.6 of itself in that time.
JUMP_ROWS = 12.0  # The detector's sizes remember a jump for so long,
DRIFT_ROWS = 1.0 / RATES[SLOW]  # and its drift for so long.
MOST_OPEN = 4  # A field has at most so many departures open, each on top of the one before.
QUICK, GRADUAL = range(2)  # A field's size comes from its errors or from its drift.


class Course(Record):
    """One field of one key. The counts of rows run down by one with each row."""

    errors: Errors
    lows: Lows
    last_size: Floats = array(2)
    recent_peak: float
    sudden: float  # The rows for which a size of twice that peak is still new.
    returning: float  # Those in which an error of this sign is a recovery.
    resting: float  # Those in which any is, as a sensor comes back.
    muted: float  # The calm rows before the baseline has recovered too.
    onset: Matrix = array(2, 2)  # The first of the notable rows on end.


class Departures(State):
    courses: Records[Course] = array("keys", "1+fields")

    # What the row in hand did in each field.
    size: Floats = scratch("1+fields")  # This is 0 where the field may not page.
    drifts: Flags = scratch("1+fields")  # The drift gave that size.
    move: Floats = scratch("1+fields")  # How far a field that has an open departure has just moved.
    growth: Floats = scratch("1+fields")  # The factor by which an old fault has raised the field's level.
    is_known: Flags = scratch("1+fields")  # The field is in a fault that is old news.
    is_explained: bool = scratch()  # Some field is in a fault, which explains a broken relation.


@inline
def measure(state: Departures, episodes: Episodes, routine: Routine, rows: Readings, slot: int) -> None:
    """Follow a field's open episodes, and leave its size."""
    course, value = state.courses[rows.first + slot], rows.values[rows.i, slot - 1]
    state.is_known[slot], state.growth[slot] = False, 1.0
    if not (rows.timed or rows.is_alert or episodes.newest[rows.key, slot] != NONE or _is_unsettled(course)):
        state.size[slot], state.drifts[slot] = 0.0, False  # Without a time, only an alert has errors.
        return
    error = value - rows.forecasts[rows.i, slot - 1] if rows.timed or rows.is_alert else 0.0
    error = error if abs(error) < math.inf else 0.0
    size, drift = detail(rows, slot, MAGNITUDE), detail(rows, slot, DRIFT)
    fall = collapse_size(course.lows, rows, value)
    size = -fall if fall > abs(size) else size
    if episodes.newest[rows.key, slot] != NONE:
        drift = _follow_open(state, episodes, rows, slot, error, drift)
    _note_onset(course, rows, QUICK, abs(size))
    _note_onset(course, rows, GRADUAL, abs(drift))
    _note_peak(course, rows, slot, abs(size))

    # A recovery is no departure.
    if course.muted:
        course.muted, drift = max(0.0, course.muted - (abs(detail(rows, slot, DRIFT)) <= NOTABLE)), 0.0
        state.is_explained = True
    if drift * (value - detail(rows, slot, BASELINE)) < 0.0:
        drift = 0.0
    if course.resting:
        course.resting, size, error, drift = course.resting - 1.0, 0.0, 0.0, 0.0
    if course.returning:
        size, error = (0.0, 0.0) if size * course.returning > 0.0 else (size, error)
        course.returning -= math.copysign(1.0, course.returning)

    quick = abs(size) if may_be_critical(rows, slot, size) else 0.0
    slow = abs(drift) if may_be_critical(rows, slot, drift) else 0.0
    if rows.timed and is_fleet(routine, rows.fleet):
        quick = size_in_fleet(course.errors, routine, rows, slot, error, quick, not state.is_known[slot])
        slow = drift_in_fleet(routine, rows.fleet, slot, slow, not state.is_known[slot])
    if state.growth[slot] > 1.0:  # Noise grows with the level, and the detector's scales do not yet know it.
        scale = scale_of(detail(rows, slot, SPREAD), value - error)
        quick = min(quick, max(quick / state.growth[slot], abs(error) / scale))
    if quick and not is_worth(rows, slot, value, rows.forecasts[rows.i, slot - 1]):
        quick = 0.0
    if state.is_known[slot]:  # Only a further jump counts.
        quick = quick if _has_jumped(state, rows, slot, error) else 0.0
    state.size[slot], state.drifts[slot] = max(quick, slow), slow > quick


@inline
def _is_unsettled(course: Course) -> bool:
    """Tell whether anything is still running down. A peak under half of `NOTABLE` can hide nothing."""
    return (
        2.0 * course.recent_peak >= NOTABLE
        or course.sudden + course.resting + course.muted > 0.0
        or course.returning != 0.0
    )


@inline
def _has_jumped(state: Departures, rows: Readings, slot: int, error: float) -> bool:
    """Tell whether a field that is away has itself moved. While a forecast adapts, it too can jump."""
    return state.move[slot] >= max(0.5 * abs(error), 2.0 * CLEAR * detail(rows, slot, SPREAD))


@inline
def _note_onset(course: Course, rows: Readings, pace: int, size: float) -> None:
    """A departure dates from the row at which it became notable, or doubled."""
    last, course.last_size[pace] = course.last_size[pace], size
    if size >= NOTABLE and (last < NOTABLE or size > 2.0 * last):
        course.onset[pace, ROW] = rows.positions[rows.i]
        course.onset[pace, TIME] = rows.times[rows.i]


@inline
def _note_peak(course: Course, rows: Readings, slot: int, size: float) -> None:
    if not rows.timed and rows.is_alert:
        size = rows.scores[rows.i] * rows.shares[rows.i, slot - 1]
    peak, sudden = course.recent_peak, course.sudden
    is_sudden = size > 2.0 * peak and size >= NOTABLE
    course.sudden = JUMP_ROWS if is_sudden else max(sudden - 1.0, 0.0)
    course.recent_peak = max(size, FADING * peak)


@compiled
def follow_whole_row(state: Departures, episodes: Episodes, rows: Readings) -> None:
    episode = find(episodes, rows.key, WHOLE_ROW, DEPARTED)
    if episode != NONE:
        episodes.rows[episode] += 1.0
        state.is_explained |= is_critical(episodes, episode)
        episodes.back[episode] = BACK
        follow(episodes, episode, rows, math.nan, math.nan)


@compiled
def _follow_open(
    state: Departures, episodes: Episodes, rows: Readings, slot: int, error: float, drift: float
) -> float:
    """Take a reading into each of a field's episodes. Return its drift, or 0 if that is no news."""
    key, episode, course = rows.key, episodes.newest[rows.key, slot], state.courses[rows.first + slot]
    stuck, newest = find(episodes, key, slot, STUCK), find(episodes, key, slot, DEPARTED)
    while episode != NONE:
        kind, has_paged = episodes.kind[episode], is_critical(episodes, episode)
        episodes.rows[episode] += 1.0
        if has_paged and kind != UNLIKE:
            is_old, is_latest = episodes.rows[episode] > FRESH_ROWS, kind != DEPARTED or episode == newest
            state.is_known[slot] |= is_old and is_latest and not episodes.calm[episode]
            drift = 0.0 if is_old else drift
            state.is_explained |= not episodes.stands[episode]
        elif has_paged and episodes.calm[episode]:  # It is like its peers again, however sudden that was.
            course.resting, course.muted = 1.0, DRIFT_ROWS
        if kind == DEPARTED and stuck != NONE and not episodes.stands[episode]:
            pool.worsen(episodes, stuck, rows, episodes.peak[episode])  # It was the start of the stuck value.
            note_update(episodes, episode, ENDED)
        elif kind == DEPARTED:
            _follow_departure(state, episodes, episode, rows, error, episode == newest)
            drift = 0.0 if has_paged and drift * episodes.depth[episode] < 0.0 else drift
        if episodes.updates[episode] & ENDED and kind != UNLIKE and (has_paged or episodes.stands[episode]):
            # The baseline needs about as long to recover as the field was away. An older drift is still news.
            was_drifting = course.onset[GRADUAL, TIME] < episodes.start[episode, TIME]
            was_drifting &= episodes.older[episode] != NONE and not episodes.stands[episode]
            away = min(1.0 + episodes.away[episode] / rows.step[rows.i], DRIFT_ROWS)
            course.muted = max(course.muted, 0.0 if was_drifting else away)
            course.resting = 0.0 if kind == DEPARTED else CALM_ROWS
        episode = episodes.older[episode]
    if stuck != NONE:
        course.resting = max(course.resting, 1.0)
    return drift


@inline
def _follow_departure(
    state: Departures, episodes: Episodes, episode: int, rows: Readings, error: float, is_newest: bool
) -> None:
    slot, has_paged = episodes.slot[episode], is_critical(episodes, episode)
    reference = reference_of(episodes, episode, rows, detail(rows, slot, SEASON))
    departure, spread = rows.values[rows.i, slot - 1] - reference, detail(rows, slot, SPREAD)
    if has_paged and episodes.rows[episode] > FRESH_ROWS and not episodes.stands[episode]:
        state.growth[slot] = max(state.growth[slot], abs(episodes.lately[episode, VALUE] / reference))
    is_large = abs(detail(rows, slot, MAGNITUDE)) >= LARGE
    is_wrong = is_large or (rows.is_alert and rows.shares[rows.i, slot - 1] >= NAMED_SHARE)
    is_away = max(CLEAR * spread, 0.5 * abs(error)) < abs(departure) < math.inf
    # A fall from three times the reference to nothing is no recovery, though it ends nearer to the reference.
    is_past = departure * episodes.depth[episode] < 0.0
    overshoots = is_past and abs(departure) > max(CLEAR * spread, 0.5 * abs(reference))
    if overshoots and not is_newest:
        return
    is_recovery = abs(departure) < 0.5 * abs(error) and error * episodes.depth[episode] < 0.0
    if has_paged and is_wrong and is_recovery and not overshoots:
        state.courses[rows.first + slot].returning = math.copysign(JUMP_ROWS, error)
    if (
        has_paged
        and is_newest
        and episodes.back[episode] >= BACK
        and is_large
        and is_away
        and abs(error) > CLEAR * spread
    ):
        note_update(episodes, episode, ENDED)  # It was over, and this is another.
        return
    if is_newest:
        state.move[slot] = note_move(episodes, episode, rows.values[rows.i, slot - 1], departure)
    if is_wrong and is_away and is_newest and not episodes.stands[episode]:
        deepen(episodes, episode, departure, reference, episodes.rows[episode] > FRESH_ROWS)
    else:
        weigh_evidence(episodes, episode, departure, reference, spread)
    follow(episodes, episode, rows, departure, reference)
    if episodes.updates[episode] & ENDED and abs(departure) < 0.5 * abs(episodes.depth[episode]):
        _end_those_on_top(episodes, episode)


@compiled
def _end_those_on_top(episodes: Episodes, episode: int) -> None:
    """A field that is back where it first was has also left the faults that began while it was away."""
    newer = episodes.newest[episodes.key[episode], episodes.slot[episode]]
    while newer != episode:
        is_on_top = abs(episodes.level[newer] - episodes.level[episode]) > 0.5 * abs(episodes.depth[episode])
        if episodes.kind[newer] == DEPARTED and is_on_top:
            note_update(episodes, newer, ENDED)
        newer = episodes.older[newer]


@compiled
def report(state: Departures, episodes: Episodes, rows: Readings, slot: int, magnitude: float) -> int:
    """Give a field's departure to its newest episode, or to a new one. Return that, or `NONE`."""
    key, i, course = rows.key, rows.i, state.courses[rows.first + slot]
    stuck, episode = find(episodes, key, slot, STUCK), find(episodes, key, slot, DEPARTED)
    is_returning = course.returning * detail(rows, slot, MAGNITUDE) > 0.0
    if stuck != NONE or course.resting or is_returning:
        return episode if stuck == NONE else stuck
    value = expected = math.nan
    weight = SCORE_WEIGHT * rows.scores[i] * rows.is_alert
    if slot != WHOLE_ROW:
        value = rows.values[i, slot - 1]
        expected = (rows.forecasts if state.size[slot] >= LARGE else rows.expected)[i, slot - 1]
        expected = detail(rows, slot, BASELINE) if state.drifts[slot] else expected
        weight = max(state.size[slot], weight * rows.shares[i, slot - 1])
    if episode == NONE or _is_another(state, episodes, episode, rows, value - expected):
        episode = _begin(state, episodes, rows, slot)
        _set_reference(state, episodes, episode, rows, value, expected)
    elif state.drifts[slot] and not episodes.peak[episode]:  # A drift began long before the alert that led.
        _set_reference(state, episodes, episode, rows, value, expected)
    if episodes.depth[episode] != episodes.depth[episode]:  # With no reference, only its alerts extend it.
        pool.extend(episodes, episode, rows)
    if not state.drifts[slot]:
        episodes.calm[episode] = 0.0
    had_paged = is_critical(episodes, episode)
    pool.describe(episodes, episode, value, expected, weight)
    pool.worsen(episodes, episode, rows, magnitude)
    if is_critical(episodes, episode) and not had_paged:
        episodes.rows[episode] = 0.0
    return episode


@inline
def _is_another(state: Departures, episodes: Episodes, episode: int, rows: Readings, error: float) -> bool:
    """Tell whether an error is a further fault on top of an old one, and not that one's ups and downs."""
    slot, depth = episodes.slot[episode], abs(episodes.depth[episode])
    count, older, is_sudden = 0, episode, state.courses[rows.first + slot].sudden > 0.0
    while older != NONE:
        count, older = count + 1, episodes.older[older]
    if episodes.rows[episode] <= FRESH_ROWS or count >= MOST_OPEN or state.drifts[slot]:
        return False
    if not is_critical(episodes, episode):
        return is_sudden and abs(error) >= 0.5 * depth and state.move[slot] >= 0.5 * abs(error)
    move = state.move[slot]
    is_far = move >= depth or (is_sudden and (episodes.stands[episode] or move >= 0.5 * depth))
    return is_far and _has_jumped(state, rows, slot, error)


@inline
def _begin(state: Departures, episodes: Episodes, rows: Readings, slot: int) -> int:
    episode = pool.begin(
        episodes, rows.key, slot, DEPARTED, rows.positions[rows.i], rows.times[rows.i], rows.age
    )
    course, pace = state.courses[rows.first + slot], GRADUAL if state.drifts[slot] else QUICK
    if course.last_size[pace] >= NOTABLE:
        episodes.start[episode, ROW] = course.onset[pace, ROW]
        episodes.start[episode, TIME] = course.onset[pace, TIME]
    return episode


@inline
def _set_reference(
    state: Departures, episodes: Episodes, episode: int, rows: Readings, value: float, expected: float
) -> None:
    slot = episodes.slot[episode]
    depth, spread = value - expected, detail(rows, slot, SPREAD)
    is_relation = slot != WHOLE_ROW and expected != rows.forecasts[rows.i, slot - 1]
    if state.drifts[slot]:  # One value says little of a drift that is within the noise.
        depth = math.copysign(max(abs(depth) - 2.0 * spread, spread), detail(rows, slot, DRIFT))
    elif is_relation:  # What others expect of it is no guide to its course.
        expected = detail(rows, slot, BASELINE)
        depth = math.copysign(max(abs(value - expected), CLEAR * spread), depth)
    start_departure(episodes, episode, expected - detail(rows, slot, SEASON), depth)

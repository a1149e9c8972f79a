"""The kernel that follows one key's rows until one of them is news for its incidents."""

import math

from streamrobust.anomaly.series.cycles import DAY
from streamrobust.anomaly.series.magnitude import row_magnitude
from streamrobust.anomaly.series.scoring import DRIFT, MAGNITUDE, SEASON, SPREAD
from streamrobust.compiler.jit import Cube, Floats, Ints, Matrix, inline, kernel
from streamrobust.compiler.state import State, scratch

from .recovery import CALM, GOING, ROW, TIME, Excursions, follow, is_recovery, note_size, settle
from .silence import Pulse, step_pulse
from .stuck import STUCK, Runs, step_runs

LINE = 2.05  # the magnitude at which a row is critical
PATIENCE = 6.0  # a stuck or missing field is critical at this many times the run that makes it a fault
# Relations and categories have scores but no magnitudes. They are critical if their running mean is high,
# or, where there is no time to judge a spike by, if one is gross.
LASTING_SCORE, GROSS_SCORE = 5.0, 7.0
SCORE_MEMORY, SCORE_CAP = 24.0, 8.0
NAMED_SHARE = 0.25  # of an alert, from which a field is part of it
UNTIMED_ROW = 60.0  # seconds that a row counts for, where there is no time


class Thresholds(State):
    alert: float  # a score
    sensitivity: float
    baseline_after: float  # in seconds
    gathered: bool  # whether rows are intervals, with their count first


class Watch(State):
    runs: Runs
    pulse: Pulse
    excursions: Excursions
    rows: float
    clock: float  # the confirmed time
    age: float  # in seconds
    mean_score: float
    # What the last row did.
    sizes: Floats = scratch("fields")  # of the fields that have not paged, if their direction matters
    is_large: bool = scratch()
    is_certain: bool = scratch()  # the relations or the categories are critical
    runs_changed: bool = scratch()
    pulse_changed: bool = scratch()
    has_news: bool = scratch()  # of a held field


@kernel
def advance(
    watch: Watch,
    thresholds: Thresholds,
    directions: Floats,
    values: Matrix,
    expected: Matrix,
    shares: Matrix,
    details: Cube,
    clocks: Matrix,
    rows: Ints,
    times: Floats,
    scores: Floats,
    evidence: Floats,
    start: int,
    stop: int,
) -> int:
    """Take in rows until one is an alert, is critical, or changes a fault. Return its index, or else `stop`.

    `details` and `clocks` have no rows if there is no time.
    """
    runs, state, timed = watch.runs, watch.excursions, len(clocks) > 0
    for i in range(start, stop):
        row, time, is_alert = float(rows[i]), times[i], scores[i] >= thresholds.alert
        watch.pulse_changed = timed and step_pulse(watch.pulse, row, time, clocks[i])
        _keep_time(watch, timed)
        is_empty = thresholds.gathered and values[i, 0] == 0.0  # its other fields are missing for that reason
        watch.runs_changed = step_runs(
            runs,
            values[i, :1] if is_empty else values[i],
            row,
            time,
            timed and watch.age < DAY,
            PATIENCE / thresholds.sensitivity,
        )
        watch.has_news, present, is_explained = False, 0, state.paged[0] > 0.0
        for j in range(min(values.shape[1], len(watch.sizes))):
            slot, size, spread, season = j + 1, 0.0, 0.0, 0.0
            if timed:
                size = note_size(state, slot, details[i, j, MAGNITUDE], details[i, j, DRIFT], row, time)
                spread, season = details[i, j, SPREAD], details[i, j, SEASON]
                is_explained |= state.muted[slot] > 0.0
                if is_recovery(state, slot, values[i, j], season, size, watch.clock):
                    size, state.muted[slot] = 0.0, max(state.muted[slot], CALM)
            present += int(values[i, j] == values[i, j])
            is_free = not (state.paged[slot] or runs.faulty[STUCK, j]) and size * directions[j] >= 0.0
            watch.sizes[j] = abs(size) if is_free else 0.0
            is_explained |= state.paged[slot] > 0.0
            if state.holder[slot]:
                is_hot = (timed and abs(details[i, j, MAGNITUDE]) >= 1.0) or (
                    is_alert and shares[i, j] >= NAMED_SHARE
                )
                error = values[i, j] - expected[i, j]
                _follow(watch, thresholds, slot, values[i, j], season, error, spread, is_hot, row, time)
        if state.holder[0]:
            _follow(watch, thresholds, 0, math.nan, 0.0, 0.0, 0.0, False, row, time)
        watch.is_large = timed and row_magnitude(watch.sizes, present) * thresholds.sensitivity >= LINE
        watch.mean_score += (min(evidence[i], SCORE_CAP) - watch.mean_score) / SCORE_MEMORY
        watch.mean_score = 0.0 if is_explained else watch.mean_score
        certainty = max(0.0 if timed else evidence[i] / GROSS_SCORE, watch.mean_score / LASTING_SCORE)
        watch.is_certain = certainty * thresholds.sensitivity >= 1.0 and evidence[i] >= thresholds.alert
        if is_alert or watch.is_large or watch.has_news or watch.runs_changed or watch.pulse_changed:
            return i
    return stop


@inline
def _keep_time(watch: Watch, timed: bool) -> None:
    clock = watch.pulse.confirmed if timed else watch.rows * UNTIMED_ROW
    watch.age += clock - watch.clock if -math.inf < watch.clock < clock and watch.rows else 0.0
    watch.clock, watch.rows = clock, watch.rows + 1.0


@inline
def _follow(
    watch: Watch,
    thresholds: Thresholds,
    slot: int,
    value: float,
    season: float,
    error: float,
    spread: float,
    is_hot: bool,
    row: float,
    time: float,
) -> None:
    state = watch.excursions
    if follow(state, slot, value, season, error, spread, is_hot):
        state.end[slot, ROW], state.end[slot, TIME] = row, time
    if state.news[slot] == GOING:
        settle(state, slot, value, season, spread, watch.clock, thresholds.baseline_after, is_hot)
    watch.has_news |= state.news[slot] != GOING

"""Gaps in a key's rows, and keys that fall silent while others go on, by the rows' own time.

A stamp may be wrong, so a time is *confirmed* only when the next row's is no earlier.
"""

import math

from streamrobust.anomaly.series.sensors import LATE_RUN
from streamrobust.compiler.jit import Floats, Matrix, inline, kernel
from streamrobust.compiler.state import State, scratch

from .stuck import EVIDENCE, HABIT, MARGIN, SHORTEST_RUN, count_similar

UPTIME, PAUSED, COUNT = range(3)  # a stream's clocks at a row
STEP_MEMORY = 64.0


class Silences(State):
    """What is known of the gaps between a key's rows, in seconds."""

    latest: float = math.nan  # the time of the last row
    ended: float
    total: float
    longest: float  # of the ordinary gaps
    last_fault: float
    similar_faults: float


@inline
def limit_of(silences: Silences) -> float:
    """Return the shortest gap that is a fault."""
    if silences.ended < EVIDENCE:
        return math.inf
    return max(SHORTEST_RUN * silences.total / silences.ended, MARGIN * silences.longest)


@inline
def learn_gap(silences: Silences, gap: float) -> None:
    is_fault = gap >= limit_of(silences)
    if is_fault:
        silences.similar_faults = count_similar(gap, silences.last_fault, silences.similar_faults)
        silences.last_fault = gap
    else:
        silences.ended, silences.total = silences.ended + 1.0, silences.total + gap
    if not is_fault or silences.similar_faults >= HABIT:
        silences.longest = max(silences.longest, gap)


class Pulse(State):
    """A key's `gaps` by its own stamps, and its `absences` by the uptime of its stream."""

    gaps: Silences
    absences: Silences
    confirmed: float = -math.inf
    late: float
    before: float = math.nan  # the time at which the last row's gap began
    before_row: float
    latest_row: float
    is_leap: bool  # that gap was longer than the key's whole past, and waits to be confirmed
    paused: float
    count: float
    deadline: float = math.inf  # the uptime at which the key is silent
    # What the last row ended: the deadline that it missed, or a gap's first and last row and time.
    missed: float = scratch()
    gap: Floats = scratch(4)
    has_gap: bool = scratch()


@inline
def step_pulse(pulse: Pulse, row: float, time: float, clocks: Floats) -> bool:
    """Take in a row, and tell whether it ends a gap or a silence."""
    gaps, last = pulse.gaps, pulse.gaps.latest
    pulse.has_gap, is_confirmed = False, pulse.confirmed <= last <= time
    if is_confirmed:
        if pulse.is_leap:
            _report(pulse, pulse.latest_row, last)
        if last > pulse.before:
            learn_gap(gaps, last - pulse.before)
        pulse.confirmed, pulse.before_row = last, pulse.latest_row
    pulse.late = pulse.late + 1.0 if time < pulse.confirmed else 0.0
    if pulse.late >= LATE_RUN:
        pulse.confirmed = time
    pulse.before = pulse.confirmed if pulse.confirmed > -math.inf else math.nan
    own_gap = time - pulse.before - max(clocks[PAUSED] - pulse.paused, 0.0)
    is_fault = own_gap >= limit_of(gaps) and clocks[UPTIME] < pulse.deadline
    pulse.is_leap = is_fault and own_gap > gaps.total
    if is_fault and not pulse.is_leap:
        _report(pulse, row, time)
    gaps.latest, pulse.latest_row, pulse.paused = time, row, clocks[PAUSED]
    return _ends_absence(pulse, clocks) | pulse.has_gap


@inline
def _report(pulse: Pulse, row: float, time: float) -> None:
    pulse.gap[0], pulse.gap[1], pulse.gap[2], pulse.gap[3] = pulse.before_row, pulse.before, row, time
    pulse.has_gap = True


@inline
def _ends_absence(pulse: Pulse, clocks: Floats) -> bool:
    """Only absences that other keys' rows filled count, so a file that is sorted by key has no silences."""
    absences, uptime = pulse.absences, clocks[UPTIME]
    pulse.missed = pulse.deadline if uptime >= pulse.deadline else math.nan
    if uptime > absences.latest and clocks[COUNT] > pulse.count + 1.0:
        learn_gap(absences, uptime - absences.latest)
    absences.latest, pulse.count, pulse.deadline = uptime, clocks[COUNT], uptime + limit_of(absences)
    return pulse.missed == pulse.missed


class StreamClock(State):
    """The time of all keys together: `paused` while all were silent, and otherwise `uptime`."""

    latest: float = math.nan
    confirmed: float = math.nan
    before_leap: float = math.inf  # the confirmed time, while the steps since the last pause are few
    since_leap: float
    late: float
    step: float  # the usual one
    steps: float
    uptime: float
    paused: float
    count: float


@kernel
def tick(clock: StreamClock, times: Floats, clocks: Matrix) -> None:
    """Give the clocks at each row. Rows that come late, as from a device's buffer, do not move them.

    A leap is taken back if the rows after it go on from where they were.
    """
    for i in range(len(times)):
        now = min(times[i], clock.latest) if clock.latest == clock.latest else math.nan
        step, clock.latest = now - clock.confirmed, times[i]
        clock.late = clock.late + 1.0 if clock.before_leap <= now < clock.confirmed else 0.0
        if step > 0.0:
            counted = min(step, MARGIN * clock.step) if clock.steps else step
            clock.since_leap = 0.0 if step > SHORTEST_RUN * counted else clock.since_leap + 1.0
            if clock.since_leap == 0.0 or clock.since_leap > LATE_RUN:
                clock.before_leap = math.inf if clock.since_leap else clock.confirmed
            clock.steps += 1.0
            clock.step += (counted - clock.step) / min(clock.steps, STEP_MEMORY)
            clock.uptime, clock.paused = clock.uptime + counted, clock.paused + (step - counted)
        if not step <= 0.0 or clock.late >= LATE_RUN:
            clock.confirmed = now
        clock.count += 1.0
        clocks[i, UPTIME], clocks[i, PAUSED], clocks[i, COUNT] = clock.uptime, clock.paused, clock.count

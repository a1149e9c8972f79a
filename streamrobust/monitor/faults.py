"""Faults that no single row shows: a field that is stuck or missing, and a key that falls silent."""

import math

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline, kernel
from streamrobust.compiler.state import State, array, scratch

STUCK, MISSING = range(2)
SHORTEST_RUN = 10  # rows; a shorter one is nobody's concern
MARGIN = 3  # a fault lasts this many times the longest ordinary run: about one run in a million, by chance
EVIDENCE = 50  # runs that must have ended before any is judged
HABIT = 3  # this many faults of much the same length on end, such as every night, become ordinary
SIMILAR = 1.25


class Runs(State):
    """For each kind of fault and each field, the current run of dull rows and what is known of earlier ones.

    A row is dull for STUCK if it repeats the value before, and for MISSING if it has none.
    """

    length: Matrix = array(2, "fields")
    start_row: Matrix = array(2, "fields")
    start_time: Matrix = array(2, "fields")
    faulty: Matrix = array(2, "fields")  # 1 while the run is a fault
    ended: Matrix = array(2, "fields")
    longest: Matrix = array(2, "fields")  # of the ordinary runs
    last_fault: Matrix = array(2, "fields")
    similar_faults: Matrix = array(2, "fields")
    value: Floats = array("fields", fill=math.nan)
    changed: bool = scratch()  # whether the last row began or ended a fault


class Silences(State):
    """The same for the gaps between a key's rows, in seconds."""

    latest: float = math.nan
    gap: float  # that the last row ended, if it was a fault, or else 0
    ended: float
    total: float
    longest: float
    last_fault: float
    similar_faults: float


@compiled
def _count_similar(length: float, last: float, count: float) -> float:
    return count + 1 if last / SIMILAR <= length <= last * SIMILAR else 1.0


@inline
def _step(runs: Runs, kind: int, j: int, dull: bool, row: float, time: float) -> bool:
    """Go on with one run, and tell whether it became a fault or ceased to be one."""
    length, was_faulty = runs.length[kind, j], runs.faulty[kind, j] > 0
    if (dull and length == 0) if kind == MISSING else not dull:  # a stuck value dates from its first row
        runs.start_row[kind, j], runs.start_time[kind, j] = row, time
    if dull:
        runs.length[kind, j] = length + 1
        is_long = length + 1 >= max(SHORTEST_RUN, MARGIN * (runs.longest[kind, j] + 1))
        if is_long and not was_faulty and runs.ended[kind, j] >= EVIDENCE:
            runs.faulty[kind, j] = 1
            return True
        return False
    if was_faulty:
        runs.similar_faults[kind, j] = _count_similar(
            length, runs.last_fault[kind, j], runs.similar_faults[kind, j]
        )
        runs.last_fault[kind, j] = length
    if runs.ended[kind, j] > 0 and (not was_faulty or runs.similar_faults[kind, j] >= HABIT):
        runs.longest[kind, j] = max(runs.longest[kind, j], length)
    runs.ended[kind, j] += 1
    runs.length[kind, j] = runs.faulty[kind, j] = 0
    return was_faulty


@compiled
def _step_fields(runs: Runs, values: Floats, row: float, time: float) -> bool:
    changed = False
    for j in range(min(len(values), len(runs.value))):
        changed |= _step(runs, MISSING, j, math.isnan(values[j]), row, time)
        if not math.isnan(values[j]):
            changed |= _step(runs, STUCK, j, values[j] == runs.value[j], row, time)
            runs.value[j] = values[j]
    return changed


@inline
def _all_moved(before: Floats, after: Floats) -> bool:
    moved = True
    for j in range(len(after)):
        moved &= abs(after[j] - before[j]) > 0
    return moved


@compiled
def _pass_over(runs: Runs, count: int, last: Floats, row: float, time: float) -> None:
    """Do at once what `_step_fields` would for rows that are not dull, and follow one that was not."""
    for j in range(min(len(last), len(runs.value)) if count > 0 else 0):
        runs.ended[STUCK, j] += count
        runs.ended[MISSING, j] += count
        runs.value[j], runs.start_row[STUCK, j], runs.start_time[STUCK, j] = last[j], row, time


@inline
def _ends_silence(silences: Silences, time: float) -> bool:
    gap, silences.gap = time - silences.latest, 0.0
    if not gap <= 0:
        silences.latest = time
    if not gap > 0:  # the first row, a late one, or one with no time
        return False
    if silences.ended >= EVIDENCE and gap >= max(
        SHORTEST_RUN * silences.total / silences.ended, MARGIN * silences.longest
    ):
        silences.similar_faults = _count_similar(gap, silences.last_fault, silences.similar_faults)
        silences.gap = silences.last_fault = gap
    if silences.gap == 0 or silences.similar_faults >= HABIT:
        silences.longest = max(silences.longest, gap)
    if silences.gap == 0:
        silences.ended += 1
        silences.total += gap
    return silences.gap > 0


@kernel
def advance(
    runs: Runs,
    silences: Silences,
    values: Matrix,
    rows: Ints,
    times: Floats,
    scores: Floats,
    threshold: float,
    start: int,
    stop: int,
) -> int:
    """Take in rows until one is an alert, or begins or ends a fault. Return its index, or else `stop`."""
    lively = 0  # rows on end in which every field has moved; after the first, no run is going on
    for i in range(start, stop):
        runs.changed = _ends_silence(silences, times[i])
        if i > start and _all_moved(values[i - 1], values[i]):
            lively += 1
        elif lively:
            _pass_over(runs, lively - 1, values[i - 1], rows[i - 1], times[i - 1])
            lively = 0
        if lively <= 1:
            runs.changed |= _step_fields(runs, values[i], rows[i], times[i])
        if runs.changed or scores[i] >= threshold:
            _pass_over(runs, lively - 1, values[i], rows[i], times[i])
            return i
    _pass_over(runs, lively - 1, values[stop - 1], rows[stop - 1], times[stop - 1])
    return stop

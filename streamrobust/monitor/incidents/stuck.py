"""Faults that no single row shows: a field that is stuck or missing."""

import math

from streamrobust.compiler.jit import Floats, Matrix, inline
from streamrobust.compiler.state import State, array

STUCK, MISSING = range(2)
WARNING, CRITICAL = 1, 2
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
    faulty: Matrix = array(2, "fields")  # 0, or the run's severity
    ended: Matrix = array(2, "fields")
    longest: Matrix = array(2, "fields")  # of the ordinary runs
    last_fault: Matrix = array(2, "fields")
    similar_faults: Matrix = array(2, "fields")
    value: Floats = array("fields", fill=math.nan)
    lowest: Floats = array("fields", fill=math.inf)


@inline
def count_similar(length: float, last: float, count: float) -> float:
    return count + 1 if last / SIMILAR <= length <= last * SIMILAR else 1.0


@inline
def _step(runs: Runs, kind: int, j: int, dull: bool, row: float, time: float, patience: float) -> bool:
    """Go on with one run. It is critical once it is `patience` times as long as makes it a fault."""
    length, was_faulty = runs.length[kind, j], runs.faulty[kind, j] > 0
    if (dull and length == 0) if kind == MISSING else not dull:  # a stuck value dates from its first row
        runs.start_row[kind, j], runs.start_time[kind, j] = row, time
    if dull:
        runs.length[kind, j] = length + 1
        limit = max(SHORTEST_RUN, MARGIN * (runs.longest[kind, j] + 1))
        severity = 0 if length + 1 < limit else WARNING if length + 1 < patience * limit else CRITICAL
        if severity > runs.faulty[kind, j] and runs.ended[kind, j] >= EVIDENCE:
            runs.faulty[kind, j] = severity
            return True
        return False
    if was_faulty:
        runs.similar_faults[kind, j] = count_similar(
            length, runs.last_fault[kind, j], runs.similar_faults[kind, j]
        )
        runs.last_fault[kind, j] = length
    if runs.ended[kind, j] > 0 and (not was_faulty or runs.similar_faults[kind, j] >= HABIT):
        runs.longest[kind, j] = max(runs.longest[kind, j], length)
    runs.ended[kind, j] += 1
    runs.length[kind, j] = runs.faulty[kind, j] = 0
    return was_faulty


@inline
def step_runs(runs: Runs, values: Floats, row: float, time: float, is_young: bool, patience: float) -> bool:
    """Take in a row, and tell whether a fault began, turned critical or ended.

    A field that rests at its lowest value in a key's first day is off, as it may be each night.
    """
    changed = False
    for j in range(min(len(values), len(runs.value))):
        value = values[j]
        changed |= _step(runs, MISSING, j, value != value, row, time, patience)
        if value == value:
            runs.lowest[j] = min(runs.lowest[j], value)
            repeats = value == runs.value[j]
            if repeats and is_young and value == runs.lowest[j] and not runs.faulty[STUCK, j]:
                runs.longest[STUCK, j] = max(runs.longest[STUCK, j], runs.length[STUCK, j] + 1)
            changed |= _step(runs, STUCK, j, repeats, row, time, patience)
            runs.value[j] = value
    return changed

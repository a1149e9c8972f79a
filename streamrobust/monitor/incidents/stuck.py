"""Faults that no single row shows: a field that repeats its value, or has none."""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.records import Record
from streamrobust.compiler.state import array

from ..fleet.routine import RUN, Routine, note_departure, routine_level
from .episodes import (
    ENDED,
    MISSING,
    NONE,
    ROW,
    STUCK,
    TIME,
    Episodes,
    begin,
    extend,
    find,
    note_update,
    worsen,
)
from .pauses import BLANKS, FEWEST_PAUSES, REPEATS, Pauses, fault_length, learn_pause
from .readings import Readings, may_be_critical
from .recovery import DAY
from .severity import CRITICAL_MAGNITUDE, CRITICAL_RUN, beyond_routine


class Runs(Record):
    """A field's run of repeated values and its run of blanks. A blank does not end a run of repeats."""

    length: Floats = array(2)
    start: Matrix = array(2, 2)
    value: float = math.nan
    lowest: float = math.inf


@inline
def follow_runs(
    runs: Runs, pauses: Pauses, episodes: Episodes, routine: Routine, rows: Readings, slot: int
) -> None:
    key, value = rows.key, rows.values[rows.i, slot - 1]
    if value != value:
        if not runs.length[BLANKS]:
            _start_run(runs, rows, BLANKS)
        _lengthen(runs, pauses, episodes, routine, rows, slot, BLANKS)
        return
    if runs.length[BLANKS] or pauses.ended[key, slot, BLANKS] < FEWEST_PAUSES:
        _end_run(runs, pauses, episodes, key, slot, BLANKS)
    if value == runs.value:
        _lengthen(runs, pauses, episodes, routine, rows, slot, REPEATS)
        return
    if runs.length[REPEATS] or pauses.ended[key, slot, REPEATS] < FEWEST_PAUSES:
        _end_run(runs, pauses, episodes, key, slot, REPEATS)
    _start_run(runs, rows, REPEATS)
    runs.value, runs.lowest = value, min(runs.lowest, value)


@inline
def _start_run(runs: Runs, rows: Readings, run: int) -> None:
    runs.start[run, ROW] = rows.positions[rows.i]
    runs.start[run, TIME] = rows.times[rows.i]


@compiled
def _end_run(runs: Runs, pauses: Pauses, episodes: Episodes, key: int, slot: int, run: int) -> None:
    episode = find(episodes, key, slot, STUCK if run == REPEATS else MISSING)
    learn_pause(pauses, key, slot, run, runs.length[run] + 1.0, episode != NONE)
    runs.length[run] = 0.0
    if episode != NONE:
        note_update(episodes, episode, ENDED)


@compiled
def _lengthen(
    runs: Runs, pauses: Pauses, episodes: Episodes, routine: Routine, rows: Readings, slot: int, run: int
) -> None:
    """A field at its lowest value is off. It may be so each night, and it counts as a departure downwards."""
    key, kind = rows.key, STUCK if run == REPEATS else MISSING
    length = runs.length[run] = runs.length[run] + 1.0
    episode = find(episodes, key, slot, kind)
    is_off = run == REPEATS and runs.value == runs.lowest
    if is_off and rows.timed and rows.age < DAY and episode == NONE:
        pauses.longest[key, slot, run] = max(pauses.longest[key, slot, run], length + 1.0)
    shortest = fault_length(pauses, key, slot, run, 1.0)
    if length < shortest:
        return
    if episode == NONE:
        start = runs.start[run]
        episode = begin(episodes, key, slot, kind, start[ROW], start[TIME], rows.age)
        episodes.away[episode] = (length - 1.0) * rows.elapsed
        episodes.value[episode] = runs.value if run == REPEATS else math.nan
    extend(episodes, episode, rows)
    faults = length / shortest
    if episodes.peak[episode] < CRITICAL_MAGNITUDE:
        note_departure(routine, rows.fleet, slot, RUN, faults)
    if not is_off or may_be_critical(rows, slot, -1.0):
        magnitude = beyond_routine(
            faults / CRITICAL_RUN, faults, routine_level(routine, rows.fleet, slot, RUN)
        )
        worsen(episodes, episode, rows, magnitude * rows.table.sensitivity[rows.policy])

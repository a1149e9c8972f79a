"""Keeps enough values of a sparse or new field in the reservoir for it to be judged.

A sample of events holds few values of a field that most events lack. So such a value is lent to a stored
event that has none. That keeps the field's spread and loosens its relations, which can only lower a score.
"""

import math

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array

from ..core.fields import ABSENT, Fields, absent_value
from ..core.random import integer
from ..core.reservoir import Places, held

ENOUGH = 64  # The reservoir keeps at least this many values of a field.


class SparseFields(State):
    scarce: bool  # Some field is short of values. Other streams skip all this.
    count: Ints = array("fields")  # The reservoir has this many values of the field.
    heard: Ints = array("fields")  # This was the last event with a value.


@inline
def _is_value(stored: float, absent: float) -> bool:
    value = absent if stored == ABSENT else stored
    return value == value


@compiled
def count_values(sparse: SparseFields, fields: Fields, reservoir: Places, events: Matrix) -> None:
    """Count each field's values afresh."""
    sparse.scarce = False
    for j in range(len(sparse.count)):
        absent, count = absent_value(fields, j), 0
        for i in range(held(reservoir)):
            count += int(_is_value(events[i, j], absent))
        sparse.count[j] = count
        sparse.scarce |= count <= ENOUGH


@compiled
def store_sparse(
    sparse: SparseFields, fields: Fields, reservoir: Places, events: Matrix, place: int, scales: Floats
) -> bool:
    """Store `fields.row` at its place, or lend its scarce values if that is −1. No gap overwrites one.

    Returns whether a field that has no scale now has enough values for one.
    """
    row, ready = fields.row, False
    for j in range(len(row)):
        has = row[j] == row[j]
        if has:
            sparse.heard[j] = reservoir.seen
        wanted = sparse.count[j] < ENOUGH and reservoir.seen - sparse.heard[j] < reservoir.reach
        target = integer(reservoir.random, len(events)) if place < 0 and wanted and has else place
        if target < 0:
            continue
        had = _is_value(events[target, j], absent_value(fields, j))
        spared = wanted and not has and math.isfinite(events[target, j])
        if not (had if place < 0 else spared):
            events[target, j] = row[j]
            sparse.count[j] = max(0, sparse.count[j] + int(has) - int(had))
        ready |= sparse.count[j] >= ENOUGH and not scales[j] > 0.0
    return ready

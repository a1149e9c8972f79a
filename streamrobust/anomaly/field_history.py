"""Which field has lately behaved oddly by itself.

When two related fields disagree and each holds a common value, one event cannot show which is wrong.
The events before it can: that field has stopped moving, or has kept to one side of its centre.
"""

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.lanes import LANES, load, splat, store, where
from streamrobust.compiler.state import State, array

from .field_scale import FieldScales

LEAN_EVENTS = 16.0  # over which deviations are averaged
MOST_LEAN = 4.0  # deviations that one event counts for, so that a spike leaves no suspicion
FURTHER = 1.25  # deviations by which a suspect leans more than the field that it replaces
STILL_CHANCE = 1e-3  # of so many repeats in a healthy field
TINY = 1e-308


class FieldHistory(State):
    lean: Floats = array("fields")  # the recent mean deviation
    repeats: Floats = array("fields")  # of the previous value, in a row


@inline
def note_history(suspects: FieldHistory, ruler: FieldScales, row: Floats, point: Floats) -> None:
    """Take in an event and its deviations, before the ruler does."""
    for i in range(0, len(row), LANES):
        deviation, lean = load(point, i), load(suspects.lean, i)
        deviation = where(deviation > MOST_LEAN, splat(MOST_LEAN), deviation)
        deviation = where(deviation < -MOST_LEAN, splat(-MOST_LEAN), deviation)
        store(suspects.lean, i, lean + (deviation - lean) * (1.0 / LEAN_EVENTS))
        change = abs(load(row, i) - load(ruler.previous, i))
        store(suspects.repeats, i, where(change < TINY, load(suspects.repeats, i) + 1.0, splat(0.0)))


@compiled
def suspect(suspects: FieldHistory, ruler: FieldScales, row: Floats, used: Floats, culprit: int) -> int:
    """Return a field in use that is likelier to be at fault than `culprit`, or else `culprit`."""
    leaning, furthest = culprit, abs(suspects.lean[culprit]) + FURTHER
    for j in range(len(row)):
        if not used[j]:
            continue
        still = 1.0 - ruler.moves[j] / max(ruler.events, 1.0)
        if row[j] == ruler.previous[j] and still ** (1.0 + suspects.repeats[j]) < STILL_CHANCE:
            return j
        if abs(suspects.lean[j]) > furthest:
            leaning, furthest = j, abs(suspects.lean[j])
    return leaning

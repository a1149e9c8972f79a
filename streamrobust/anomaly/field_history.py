"""Which field has lately behaved oddly by itself.

When two related fields disagree and each holds a common value, one event cannot show which is wrong.
The events before it can: that field is stuck, or has kept to one side of its centre.
"""

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.lanes import LANES, load, splat, store, where
from streamrobust.compiler.state import State, array
from streamrobust.saving.versions import renamed

from .field_scale import FieldScales

BIAS_MEMORY = 16.0  # The bias is a mean over this many events.
MOST_BIAS = 4.0  # One event counts for at most this many deviations, so that a spike leaves no trace.
FURTHER = 1.25  # To take the blame, a field's bias must pass the other's by this many deviations.
STUCK_CHANCE = 1e-3  # A field is stuck if a healthy one repeats so long with less than this chance.


class FieldHistory(State):
    _migrations = (renamed({"lean": "bias"}),)

    bias: Floats = array("fields")  # This is an exponentially weighted mean of the standardised values.
    repeats: Floats = array("fields")  # The previous value has come again this many times.


@inline
def note_history(history: FieldHistory, scales: FieldScales, row: Floats, point: Floats) -> None:
    """Take in an event, raw and standardised, before `note_moves` does."""
    for i in range(0, len(row), LANES):
        z, bias = load(point, i), load(history.bias, i)
        clipped = where(abs(z) > MOST_BIAS, where(z > 0.0, splat(MOST_BIAS), splat(-MOST_BIAS)), z)
        store(history.bias, i, bias + (clipped - bias) * (1.0 / BIAS_MEMORY))
        repeated = load(row, i) == load(scales.previous, i)
        store(history.repeats, i, where(repeated, load(history.repeats, i) + 1.0, splat(0.0)))


@compiled
def likelier_fault(history: FieldHistory, scales: FieldScales, row: Floats, used: Floats, slot: int) -> int:
    """Return a field in use that is stuck, or clearly more biased than the one in `slot`, or else `slot`."""
    likeliest, furthest = slot, abs(history.bias[slot]) + FURTHER
    for j in range(len(row)):
        if used[j] == 0.0:
            continue
        chance = (1.0 - scales.moves[j] / max(scales.events, 1.0)) ** (1.0 + history.repeats[j])
        if row[j] == scales.previous[j] and chance < STUCK_CHANCE:
            return j
        if abs(history.bias[j]) > furthest:
            likeliest, furthest = j, abs(history.bias[j])
    return likeliest

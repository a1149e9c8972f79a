"""The one rule for when nothing has happened for too long: no new value, no value at all, or no row.

A pause is a fault from max(10 · the usual step, 3 · the longest ordinary pause).
"""

import math

from streamrobust.compiler.jit import Cube, inline
from streamrobust.compiler.state import State, array

REPEATS, BLANKS = range(2)  # A field has these two kinds of pause, in rows,
GAPS, ABSENCES = range(2)  # and the whole row these: by the key's own stamps, and by the stream's uptime.
SHORTEST_FAULT = 10.0  # A pause of fewer steps is nobody's concern.
MARGIN = 3.0  # By chance, about one pause in a million is so many times the longest.
FEWEST_PAUSES = 50.0  # So many must have ended before any is judged.
HABIT = 3.0  # So many faults of much the same length on end, such as every night, become ordinary.
SIMILAR = 1.25  # Lengths within this factor are much the same.


class Pauses(State):
    ended: Cube = array("keys", "1+fields", 2)
    longest: Cube = array("keys", "1+fields", 2)
    last_fault: Cube = array("keys", "1+fields", 2)
    similar_faults: Cube = array("keys", "1+fields", 2)


@inline
def fault_length(pauses: Pauses, key: int, slot: int, kind: int, step: float) -> float:
    if pauses.ended[key, slot, kind] < FEWEST_PAUSES:
        return math.inf
    return max(SHORTEST_FAULT * step, MARGIN * pauses.longest[key, slot, kind])


@inline
def learn_pause(pauses: Pauses, key: int, slot: int, kind: int, length: float, is_fault: bool) -> None:
    at = key, slot, kind
    if is_fault:
        is_similar = pauses.last_fault[at] / SIMILAR <= length <= pauses.last_fault[at] * SIMILAR
        pauses.similar_faults[at] = pauses.similar_faults[at] + 1.0 if is_similar else 1.0
        pauses.last_fault[at] = length
    if pauses.ended[at] and (not is_fault or pauses.similar_faults[at] >= HABIT):
        pauses.longest[at] = max(pauses.longest[at], length)
    pauses.ended[at] += 1.0

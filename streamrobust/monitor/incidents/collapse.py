"""A fall to almost nothing, in a field that has stayed well above it.

Against a wide range such a fall is small, yet traffic that stops is an outage. Its size is the logarithm of
(the lowest value of the last week or two) / value.
"""

import math

from streamrobust.compiler.jit import Matrix, inline
from streamrobust.compiler.state import State, array

from .readings import Readings
from .severity import CRITICAL_SIZE

CRITICAL_FALL, DEEPEST_FALL = 4.0, 16.0  # A fall by the first factor is critical, and none counts for more.
FEWEST_ROWS, MOST_ROWS = 3.0, 24.0  # A dip counts from the first, and after the second it is the new low.


class Lows(State):
    low: Matrix = array("keys", "1+fields", fill=math.inf)  # This leaves out a dip that is going on.
    this_week: Matrix = array("keys", "1+fields", fill=math.inf)
    dip_rows: Matrix = array("keys", "1+fields")


@inline
def collapse_size(lows: Lows, rows: Readings, slot: int, value: float) -> float:
    """Learn a value, and return the size of its fall, or 0."""
    at = rows.key, slot
    if rows.begins_week:
        lows.low[at], lows.this_week[at] = lows.this_week[at], math.inf
    if value < lows.this_week[at]:
        lows.this_week[at] = value
    if value < lows.low[at] and lows.dip_rows[at] < MOST_ROWS and rows.is_seasoned:
        lows.dip_rows[at] += 1.0
        if lows.dip_rows[at] >= FEWEST_ROWS and 0.0 <= value < 0.5 * lows.low[at] < math.inf:
            fall = lows.low[at] / max(value, lows.low[at] / DEEPEST_FALL)
            return CRITICAL_SIZE * math.log(fall) / math.log(CRITICAL_FALL)
    elif lows.dip_rows[at] or value < lows.low[at]:
        lows.low[at], lows.dip_rows[at] = min(lows.low[at], lows.this_week[at]), 0.0
    return 0.0

"""A fall to almost nothing, in a field that has stayed well above it.

Against a wide range such a fall is small, yet traffic that stops is an outage. Its size is the logarithm of
(the lowest value of the last week or two) / value.
"""

import math

from streamrobust.compiler.jit import inline
from streamrobust.compiler.records import Record

from .readings import Readings
from .severity import CRITICAL_SIZE

CRITICAL_FALL, DEEPEST_FALL = 4.0, 16.0  # A fall by the first factor is critical, and none counts for more.
FEWEST_ROWS, MOST_ROWS = 3.0, 24.0  # A dip counts from the first, and after the second it is the new low.


class Lows(Record):
    low: float = math.inf  # This leaves out a dip that is going on.
    this_week: float = math.inf
    dip_rows: float


@inline
def collapse_size(lows: Lows, rows: Readings, value: float) -> float:
    """Learn a value, and return the size of its fall, or 0."""
    if rows.begins_week:
        lows.low, lows.this_week = lows.this_week, math.inf
    if value < lows.this_week:
        lows.this_week = value
    if value < lows.low and lows.dip_rows < MOST_ROWS and rows.is_seasoned:
        lows.dip_rows += 1.0
        if lows.dip_rows >= FEWEST_ROWS and 0.0 <= value < 0.5 * lows.low < math.inf:
            fall = lows.low / max(value, lows.low / DEEPEST_FALL)
            return CRITICAL_SIZE * math.log(fall) / math.log(CRITICAL_FALL)
    elif lows.dip_rows or value < lows.low:
        lows.low, lows.dip_rows = min(lows.low, lows.this_week), 0.0
    return 0.0

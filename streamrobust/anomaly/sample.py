"""The room in which a reservoir's events are fitted. It is too large for each of many models to keep."""

from streamrobust.compiler.jit import Floats, Ints, Matrix
from streamrobust.compiler.lanes import LANES
from streamrobust.compiler.state import State, scratch

CAPACITY = 512  # A reservoir holds at most this many events.
_LENGTH = CAPACITY + LANES  # Columns that lay a power of two apart would evict each other from the cache.


class Sample(State):
    """Built as `Sample(fields=...)`. `columns` holds `size` standardised events, in random order."""

    size: int = scratch()
    order: Ints = scratch(CAPACITY)
    columns: Matrix = scratch("fields", _LENGTH)
    differences: Matrix = scratch("fields", _LENGTH)
    scatter: Matrix = scratch("fields", "fields")
    values: Floats = scratch(_LENGTH)
    work: Floats = scratch(_LENGTH)

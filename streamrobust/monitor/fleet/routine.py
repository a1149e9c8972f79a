"""How large a departure a fleet has all the time: the median of block maxima.

For each field and each measure, a block keeps the largest departure of any key. The median of the last
blocks is the *routine level*. It rises with the number of keys and with the weight of the tail, so the rate
of pages does not, and up to half of the blocks may hold faults. A departure is critical from

    margin · (1 − 1 / keys) · max(median · √(q₇₅ / q₂₅), min(the largest block, a slight change))

The root raises the level where the tail is so heavy that the blocks differ widely. The last term lets a
slight change that has come before pass, however flat the field is otherwise. For single rows q₇₅ is routine
too, so that a small fleet's blips are. Faults in a quarter of the blocks then delay a page by two rows.
"""

import math

from streamrobust.compiler.jit import Cube, Cubes, Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch
from streamrobust.core.order import select

from ..incidents.readings import WHOLE_ROW

# A field's measures are its error, the least of its last three errors, a running mean of those, the least
# over the key's own scale, its drift, and its run of repeats or blanks.
SPIKE, LASTING, SUSTAINED, RELATIVE, DRIFTING, RUN = range(6)
MEASURES = 6
# Single errors vary most from block to block. RELATIVE is only for a key in other units than the rest.
MARGINS = (10.0, 4.0, 7.0, 16.0, 6.0, 3.0)
# The whole row has two measures, a SPIKE and a LASTING score. Those are logarithms, so they need less.
SCORE_MARGINS = (1.5, 3.5)
BLOCKS = 48
FIRST_ROWS = 12.0  # The first block has so many rows for each key, so that a young fleet can soon page,
SHORTEST_ROWS = 30.0  # and the next ones so many.
LONGEST_SECONDS = 3600.0  # When all are in use they merge in pairs, unless they would be longer than this.
WIDEST_SPREAD = 4.0  # Faults in a quarter of the blocks raise the level by at most the root of this.
SLIGHT = 0.15  # A slight change is this share of the keys' mean scale: about 3% of their level.


class Routine(State):
    keys: Floats = array("fleets")  # Those whose rows are judged, and that have not been retired.
    maxima: Cubes = array("fleets", "1+fields", MEASURES, BLOCKS)  # The oldest block is first.
    blocks: Floats = array("fleets")
    length: Floats = array("fleets", fill=SHORTEST_ROWS)
    current: Cube = array("fleets", "1+fields", MEASURES)
    filled: Floats = array("fleets")
    level: Cube = array("fleets", "1+fields", MEASURES, fill=math.inf)
    scale: Matrix = array("fleets", "1+fields")  # The mean of the keys' own scales.
    work: Floats = scratch(BLOCKS)


@inline
def note_departure(routine: Routine, fleet: int, slot: int, measure: int, departure: float) -> None:
    routine.current[fleet, slot, measure] = max(routine.current[fleet, slot, measure], departure)


@inline
def is_fleet(routine: Routine, fleet: int) -> bool:
    """A lone key has no routine: its operators do want to hear of a spike that it has had before."""
    return routine.keys[fleet] > 1.0


@inline
def routine_level(routine: Routine, fleet: int, slot: int, measure: int) -> float:
    """Return the departure that is just critical."""
    if not is_fleet(routine, fleet):
        return 0.0
    margin = SCORE_MARGINS[measure] if slot == WHOLE_ROW else MARGINS[measure]
    return margin * (1.0 - 1.0 / routine.keys[fleet]) * routine.level[fleet, slot, measure]


@inline
def weight_in_fleet(routine: Routine, fleet: int, slot: int, own_scale: float) -> float:
    """Return mean / (own + mean), by which a key's errors count: a small key's are no larger for its size."""
    mean = routine.scale[fleet, slot]
    memory = routine.keys[fleet] * SHORTEST_ROWS if routine.blocks[fleet] else routine.filled[fleet] + 1.0
    routine.scale[fleet, slot] += (own_scale - mean) / memory
    return mean / (own_scale + mean) if own_scale > 0.0 else 1.0


@inline
def count_row(routine: Routine, fleet: int, step: float) -> None:
    routine.filled[fleet] += 1.0
    length = routine.length[fleet] if routine.blocks[fleet] else FIRST_ROWS
    if routine.filled[fleet] >= length * routine.keys[fleet]:
        _end_block(routine, fleet, step)


@compiled
def _end_block(routine: Routine, fleet: int, step: float) -> None:
    count = int(routine.blocks[fleet]) if 0.0 <= routine.blocks[fleet] < BLOCKS else BLOCKS
    merges = count == BLOCKS and 2.0 * routine.length[fleet] * step <= LONGEST_SECONDS
    kept = count if count < BLOCKS else BLOCKS // 2 if merges else BLOCKS - 1
    for slot in range(routine.maxima.shape[1]):
        for measure in range(MEASURES):
            maxima = routine.maxima[fleet, slot, measure]
            for block in range(kept if count == BLOCKS else 0):
                maxima[block] = max(maxima[2 * block], maxima[2 * block + 1]) if merges else maxima[block + 1]
            maxima[kept], routine.current[fleet, slot, measure] = routine.current[fleet, slot, measure], 0.0
            routine.level[fleet, slot, measure] = _level(routine, fleet, slot, measure, kept + 1)
    routine.length[fleet] *= 2.0 if merges else 1.0
    routine.blocks[fleet], routine.filled[fleet] = kept + 1.0, 0.0


@inline
def _level(routine: Routine, fleet: int, slot: int, measure: int, count: int) -> float:
    maxima = routine.work[:count]
    for block in range(count):
        maxima[block] = routine.maxima[fleet, slot, measure, block]
    median = select(maxima, count // 2)
    if slot == WHOLE_ROW:
        return median
    low, high = select(maxima, count // 4), select(maxima, 3 * count // 4)
    spread = high / low if high < WIDEST_SPREAD * low else WIDEST_SPREAD
    # An error's weight is about a half, so the mean scale in those terms is two of a key's own.
    scale = routine.scale[fleet, slot] if measure < RELATIVE else 2.0 * (measure == RELATIVE)
    slight = min(select(maxima, count - 1), SLIGHT * scale)
    return max(median * math.sqrt(spread), slight, high if measure == SPIKE else 0.0)

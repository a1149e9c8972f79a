"""The expected band of a stream with no time: the range of the latest rows that its model found normal."""

import math

from ..core.algebra import fill
from ..core.jit import Cube, Floats, Ints, Matrix, compiled, inline
from ..core.state import State, array

BLOCKS, BLOCK_ROWS = 4, 128  # so the band forgets a value after about 500 rows
FEWEST_ROWS = 30  # the range of fewer says little


class Bands(State):
    """For each key, the extremes of each block of normal rows, and of all the blocks together."""

    rows: Ints = array("keys")
    low: Matrix = array("keys", "fields", fill=math.inf)
    high: Matrix = array("keys", "fields", fill=-math.inf)
    block_low: Cube = array("keys", BLOCKS, "fields", fill=math.inf)
    block_high: Cube = array("keys", BLOCKS, "fields", fill=-math.inf)


@inline
def widen(low: Floats, high: Floats, lows: Floats, highs: Floats) -> None:
    """Stretch ranges to cover others. NaN leaves them as they are."""
    for j in range(len(lows)):
        low[j] = lows[j] if lows[j] < low[j] else low[j]
    for j in range(len(highs)):
        high[j] = highs[j] if highs[j] > high[j] else high[j]


@inline
def empty(low: Floats, high: Floats) -> None:
    fill(low, math.inf)
    fill(high, -math.inf)


@inline
def accept(bands: Bands, key: int, values: Floats) -> None:
    """Take in a normal row. With `rows` set to 0, a key starts afresh."""
    rows = bands.rows[key]
    block = rows // BLOCK_ROWS % BLOCKS
    if rows % BLOCK_ROWS == 0:
        _rotate(bands, key, block)
    widen(bands.block_low[key, block], bands.block_high[key, block], values, values)
    widen(bands.low[key], bands.high[key], values, values)
    bands.rows[key] = rows + 1


@compiled
def _rotate(bands: Bands, key: int, oldest: int) -> None:
    empty(bands.low[key], bands.high[key])
    for block in range(BLOCKS):
        if block == oldest or bands.rows[key] == 0:
            empty(bands.block_low[key, block], bands.block_high[key, block])
        widen(bands.low[key], bands.high[key], bands.block_low[key, block], bands.block_high[key, block])

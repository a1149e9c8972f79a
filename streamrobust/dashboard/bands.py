"""The expected band of a stream with no time, from the latest rows that its model found normal.

Those rows are cut into blocks, and the band reaches the second most extreme block on each side, so a wild
value that slips past the model does not stretch it.
"""

import math

from streamrobust.compiler.jit import Cube, Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, Lanes, load, store, where
from streamrobust.compiler.state import State, array

from ..core.algebra import fill

BLOCKS, BLOCK_ROWS = 8, 64
PADDING = 0.1  # With this share added on each side, one Gaussian value in a few hundred lies outside.


class Bands(State):
    """For each key, the extremes of each block, and the band as it was when the last block closed."""

    rows: Ints = array("keys")  # with 0 here, a key has no band and starts afresh
    low: Matrix = array("keys", "fields", fill=math.inf)
    high: Matrix = array("keys", "fields", fill=-math.inf)
    block_low: Cube = array("keys", BLOCKS, "fields", fill=math.inf)
    block_high: Cube = array("keys", BLOCKS, "fields", fill=-math.inf)


@inline
def lower(low: Lanes, values: Lanes) -> Lanes:
    """Take the smaller in each lane. Here and in `higher`, a value that is NaN changes nothing."""
    return where(values < low, values, low)


@inline
def higher(high: Lanes, values: Lanes) -> Lanes:
    return where(values > high, values, high)


@inline
def widen(low: Floats, high: Floats, lows: Floats, highs: Floats) -> None:
    """Stretch ranges to cover others."""
    for j in range(0, len(low), LANES):
        store(low, j, lower(load(low, j), load(lows, j)))
        store(high, j, higher(load(high, j), load(highs, j)))


@inline
def empty(low: Floats, high: Floats) -> None:
    fill(low, math.inf)
    fill(high, -math.inf)


@inline
def has_band(bands: Bands, key: int) -> bool:
    return bands.rows[key] >= BLOCK_ROWS


@inline
def block_room(bands: Bands, key: int) -> int:
    return BLOCK_ROWS - bands.rows[key] % BLOCK_ROWS


@compiled
def accept(bands: Bands, key: int, lows: Floats, highs: Floats, rows: int) -> None:
    """Take in the extremes of some normal rows, for which the block has room."""
    block = bands.rows[key] // BLOCK_ROWS % BLOCKS
    low, high = bands.block_low[key, block], bands.block_high[key, block]
    if bands.rows[key] % BLOCK_ROWS == 0:
        empty(low, high)
    widen(low, high, lows, highs)
    bands.rows[key] += rows
    if bands.rows[key] % BLOCK_ROWS == 0:
        _renew(bands, key, min(bands.rows[key] // BLOCK_ROWS, BLOCKS))


@compiled
def _renew(bands: Bands, key: int, blocks: int) -> None:
    for j in range(bands.low.shape[1]):
        low = -_runner_up(bands.block_low[key], blocks, j, -1.0)
        high = _runner_up(bands.block_high[key], blocks, j, 1.0)
        padding = max(0.0, PADDING * high - PADDING * low)
        bands.low[key, j], bands.high[key, j] = low - padding, high + padding


@compiled
def _runner_up(extremes: Matrix, blocks: int, j: int, sign: float) -> float:
    """Return the second largest of a field's signed extremes, or the largest while there are too few."""
    first, second, count = -math.inf, -math.inf, 0
    for block in range(blocks):
        value = sign * extremes[block, j]
        first, second = max(first, value), max(second, min(first, value))
        count += value > -math.inf
    return second if count > 2 else first

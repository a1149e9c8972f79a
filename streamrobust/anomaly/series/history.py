"""A field's last two weeks or so, as a ring of blocks that each keep a few extremes and a mean.

Blocks start short and merge in pairs until each is about a day long, so a young stream has as many as an old
one.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, SingleMatrix, compiled, inline
from streamrobust.compiler.records import Record, on_stack
from streamrobust.compiler.state import array

from ...core.order import median
from .noise import CLIP

BLOCKS, FIRST_LENGTH = 16, 8.0
# A block keeps the highest of the value, of its short mean, of both negated, of the error in deviations, and
# of how far the value lay from its slow level. It also keeps the mean size of the drift.
HIGH, LOW, MEAN_HIGH, MEAN_LOW, DISTANCE, REACH, DRIFT = range(7)
CHANNELS = 7
MEAN_MEMORY = 16.0  # The short mean is over this many readings.
MATURE = 4096.0  # A history of fewer readings is left more often, so a gap beyond it counts for less.
NOVEL_GAP = 0.015  # A reading is novel if it leaves its range by this share.
NOISE_RANGE = 10.0  # The range is widened by this many deviations, since mere noise sets records too.
DISTANCE_WEIGHT = 0.125  # A record error counts this much, against a record value.
NOVEL_SHARE = 0.001  # At most this share of the readings may be novel.
BAR_STEP = 0.05  # Each novel reading raises the bar by this much.


class History(Record):
    count: float  # This many blocks are whole.
    length: float = FIRST_LENGTH
    filled: float
    mean: float
    bar: float  # A gap must exceed `NOVEL_GAP` by this share, where such gaps are common.
    current: Floats = array(CHANNELS)  # This is the block that is being filled.
    extremes: Floats = array(REACH)  # These are the first channels' highest, over all blocks.
    blocks: SingleMatrix = array(CHANNELS, BLOCKS)  # Oldest first.


class _Work(Record):
    values: Floats = array(BLOCKS)


_new_work = on_stack(_Work)


@compiled
def start_history(history: History) -> None:
    history.count, history.mean, history.bar, history.length = 0.0, 0.0, 0.0, FIRST_LENGTH
    _start_block(history)
    for channel in range(REACH):
        history.extremes[channel] = 0.0


@inline
def _start_block(history: History) -> None:
    for channel in range(CHANNELS):
        history.current[channel] = -math.inf if channel < REACH else 0.0
    history.filled = 0.0


@inline
def _gap(value: float, high: float, low: float, noise: float) -> float:
    gap, span = max(value - high, -value - low), high + low + NOISE_RANGE * noise
    return 0.0 if gap <= 0.0 else min(gap / span, 1e100) if span > 0.0 else 1.0


@inline
def novelty(history: History, value: float, noise: float, distance: float) -> float:
    """Return how far a reading, its short mean or its error lies outside all before. From 1 it is novel."""
    mean, extremes = history.mean + (value - history.mean) / MEAN_MEMORY, history.extremes
    gap = max(
        _gap(value, extremes[HIGH], extremes[LOW], noise),
        _gap(mean, extremes[MEAN_HIGH], extremes[MEAN_LOW], noise / math.sqrt(2.0 * MEAN_MEMORY - 1.0)),
        DISTANCE_WEIGHT * _gap(distance, max(extremes[DISTANCE], CLIP), 0.0, 0.0),
    )
    if gap == 0.0:
        return 0.0
    seen = history.count * history.length + history.filled
    return gap * math.sqrt(min(seen / MATURE, 1.0)) / (NOVEL_GAP * (1.0 + history.bar))


@inline
def learn_novelty(history: History, is_novel: bool) -> None:
    """Raise the bar until novel readings are rare, as they would not be under a trend."""
    history.bar = max(0.0, history.bar + BAR_STEP * (is_novel - NOVEL_SHARE))


@inline
def remember(history: History, value: float, distance: float, reach: float, drift: float, day: float) -> bool:
    """Learn a reading, and return whether it completed a block. `day` is the number of readings in one."""
    mean = history.mean = history.mean + (value - history.mean) / MEAN_MEMORY
    _raise(history, HIGH, value)
    _raise(history, LOW, -value)
    _raise(history, MEAN_HIGH, mean)
    _raise(history, MEAN_LOW, -mean)
    _raise(history, DISTANCE, distance)
    history.current[REACH] = max(history.current[REACH], reach)
    history.current[DRIFT] += drift
    history.filled += 1.0
    if history.filled < history.length:
        return False
    _end_block(history, day)
    return True


@inline
def _raise(history: History, channel: int, value: float) -> None:
    history.current[channel] = max(history.current[channel], value)
    history.extremes[channel] = max(history.extremes[channel], value)


@compiled
def _end_block(history: History, day: float) -> None:
    count, merges = _whole(history), history.length < 0.7 * day
    history.current[DRIFT] /= history.filled
    kept = count if count < BLOCKS else BLOCKS // 2 if merges else BLOCKS - 1
    for channel in range(CHANNELS):
        blocks, highest = history.blocks[channel], history.current[channel]
        for i in range(kept):
            if count == BLOCKS and merges:
                a, b = np.float64(blocks[2 * i]), np.float64(blocks[2 * i + 1])
                blocks[i] = 0.5 * (a + b) if channel == DRIFT else max(a, b)
            elif count == BLOCKS:
                blocks[i] = blocks[i + 1]
            highest = max(highest, np.float64(blocks[i]))
        blocks[kept] = history.current[channel]
        if channel < REACH:
            history.extremes[channel] = highest
    if count == BLOCKS:
        history.length = min(2.0 * history.length, day)
    history.count = kept + 1.0
    _start_block(history)


@inline
def _whole(history: History) -> int:
    return int(history.count) if 0.0 <= history.count < BLOCKS else BLOCKS


@inline
def usual_reach(history: History) -> float:
    """Return the second highest reach of a block, so that no single sentinel sets it."""
    first = second = 0.0
    for i in range(_whole(history)):
        reach = np.float64(history.blocks[REACH, i])
        first, second = max(first, reach), max(second, min(first, reach))
    return second


@inline
def usual_drift(history: History) -> float:
    """Return the median of the block means of the drift."""
    means = _new_work().values[: max(_whole(history), 1)]
    for i in range(len(means)):
        means[i] = history.blocks[DRIFT, i]
    return median(means)

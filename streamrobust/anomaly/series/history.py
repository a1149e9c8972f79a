"""A field's last two weeks or so, as a ring of blocks that each keep a few extremes and means.

Blocks start short and merge in pairs until each is about a day long, so a young stream has as many as an old
one.
"""

import math

from streamrobust.compiler.jit import Cube, Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ...core.order import median

BLOCKS, FIRST_LENGTH = 16, 8.0
# What a block keeps: the highest of the value, of its short mean, of both negated and of the value's
# distance from its slow level; and the mean size of the drift.
HIGH, LOW, MEAN_HIGH, MEAN_LOW, REACH, DRIFT = range(6)
CHANNELS = 6
MEAN_MEMORY = 16.0  # readings
MATURE = 4096.0  # readings: a shorter history is left more often, so a gap beyond it counts for less
NEWS = 0.02  # of the range: normal noise leaves such a gap about once in `MATURE` readings
NEWS_SHARE, BAR_STEP = 0.001, 0.05  # the most readings that may be news, and what each adds to the bar
WIDEST = 1e100  # ranges, so that a gap's square is finite


class History(State):
    blocks: Cube = array("fields", CHANNELS, BLOCKS)  # oldest first
    count: Floats = array("fields")  # of whole blocks
    length: Floats = array("fields", fill=FIRST_LENGTH)
    current: Matrix = array("fields", CHANNELS)  # the block that is being filled
    filled: Floats = array("fields")
    extremes: Matrix = array("fields", REACH)  # of the first channels, over all blocks
    mean: Floats = array("fields")
    bar: Floats = array("fields")  # by what share a gap must exceed `NEWS`, where such gaps are common
    work: Floats = scratch(BLOCKS)


@compiled
def start_history(history: History, field: int) -> None:
    history.count[field] = history.mean[field] = history.bar[field] = 0.0
    history.length[field] = FIRST_LENGTH
    _start_block(history, field)
    for channel in range(REACH):
        history.extremes[field, channel] = 0.0


@inline
def _start_block(history: History, field: int) -> None:
    for channel in range(CHANNELS):
        history.current[field, channel] = -math.inf if channel < REACH else 0.0
    history.filled[field] = 0.0


@inline
def _gap(value: float, high: float, low: float) -> float:
    gap = max(value - high, -value - low)
    return 0.0 if gap <= 0.0 else min(gap / (high + low), WIDEST) if high + low > 0.0 else 1.0


@inline
def novelty(history: History, field: int, value: float) -> float:
    """Return how far a reading, or the short mean with it, lies outside its range. From 1 it is news."""
    mean, extremes = (
        history.mean[field] + (value - history.mean[field]) / MEAN_MEMORY,
        history.extremes[field],
    )
    gap = max(_gap(value, extremes[HIGH], extremes[LOW]), _gap(mean, extremes[MEAN_HIGH], extremes[MEAN_LOW]))
    if gap == 0.0:
        return 0.0
    seen = history.count[field] * history.length[field] + history.filled[field]
    return gap * math.sqrt(min(seen / MATURE, 1.0)) / (NEWS * (1.0 + history.bar[field]))


@inline
def learn_news(history: History, field: int, is_news: bool) -> None:
    """Raise the bar until news is rare, as it would not be under a trend."""
    history.bar[field] = max(0.0, history.bar[field] + BAR_STEP * (is_news - NEWS_SHARE))


@inline
def remember(history: History, field: int, value: float, reach: float, drift: float, day: float) -> bool:
    """Learn a reading, and return whether it completed a block. `day` is the readings in one."""
    mean = history.mean[field] = history.mean[field] + (value - history.mean[field]) / MEAN_MEMORY
    current, extremes = history.current[field], history.extremes[field]
    for channel, here in enumerate((value, -value, mean, -mean)):
        current[channel], extremes[channel] = max(current[channel], here), max(extremes[channel], here)
    current[REACH] = max(current[REACH], reach)
    current[DRIFT] += drift
    history.filled[field] += 1.0
    if history.filled[field] < history.length[field]:
        return False
    _end_block(history, field, day)
    return True


@compiled
def _end_block(history: History, field: int, day: float) -> None:
    count, merges = _whole(history, field), history.length[field] < 0.7 * day
    history.current[field, DRIFT] /= history.filled[field]
    kept = count if count < BLOCKS else BLOCKS // 2 if merges else BLOCKS - 1
    for channel in range(CHANNELS):
        blocks, highest = history.blocks[field, channel], history.current[field, channel]
        for i in range(kept):
            if count == BLOCKS and merges:
                a, b = blocks[2 * i], blocks[2 * i + 1]
                blocks[i] = 0.5 * (a + b) if channel == DRIFT else max(a, b)
            elif count == BLOCKS:
                blocks[i] = blocks[i + 1]
            highest = max(highest, blocks[i])
        blocks[kept] = history.current[field, channel]
        if channel < REACH:
            history.extremes[field, channel] = highest
    if count == BLOCKS:
        history.length[field] = min(2.0 * history.length[field], day)
    history.count[field] = kept + 1.0
    _start_block(history, field)


@inline
def _whole(history: History, field: int) -> int:
    return int(history.count[field]) if 0.0 <= history.count[field] < BLOCKS else BLOCKS


@inline
def usual_reach(history: History, field: int) -> float:
    """Return the second highest reach of a block: no single sentinel sets it."""
    first = second = 0.0
    for i in range(_whole(history, field)):
        reach = history.blocks[field, REACH, i]
        first, second = max(first, reach), max(second, min(first, reach))
    return second


@inline
def usual_drift(history: History, field: int) -> float:
    """Return the median of the block means of the drift."""
    count = max(_whole(history, field), 1)
    for i in range(count):
        history.work[i] = history.blocks[field, DRIFT, i]
    return median(history.work[:count])

"""How far a reading lies from all that a field has done lately, whatever its errors' law.

Three *views* of a field are watched: its value, a short mean of it, and its error. The values that each has
taken are a short sorted list of landmarks.
"""

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from streamrobust.compiler.jit import Cube, Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch

Counts = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Ages = Annotated[NDArray[np.uint8], types.uint8[:, :, ::1]]

VALUE, MEAN, ERROR = range(3)
VIEWS = 3
MEAN_MEMORY = 16.0  # readings
LANDMARKS = 32
RESOLUTION = 1.0 / (LANDMARKS - 2)  # of the range: a value this near a landmark makes no new one
LIFE = 4096.0  # readings: two weeks at five minutes, so that a weekly event is met again in time
SWEEP = 64  # readings between searches for old landmarks
NEWS = 0.02  # of the range: normal noise leaves such a gap about once in `LIFE` readings
NEWS_SHARE, BAR_STEP = 0.001, 0.05  # the most readings that may be news, and what each adds to the bar
WIDEST = 1e100  # ranges, so that a gap's square is finite


class Landmarks(State):
    mean: Floats = array("fields")
    seen: Matrix = array("fields", VIEWS)
    count: Counts = array("fields", VIEWS, below="room")
    values: Cube = array("fields", VIEWS, "room")
    ages: Ages = array("fields", VIEWS, "room")  # sweeps since each was last the nearest
    bar: Floats = array("fields")  # by what share the gap that is news exceeds `NEWS`
    views: Floats = scratch(VIEWS)  # of the reading at hand
    gap: float = scratch()

    def __init__(self) -> None:
        super().__init__(room=LANDMARKS + 1)


@compiled
def novelty(marks: Landmarks, field: int, value: float, error: float, grain: float, cyclic: bool) -> float:
    """Return the widest gap between a view and its landmarks, as a share of their range.

    A gap between two landmarks counts half, or nothing for the mean, which must pass there on its way back.
    The many gaps of a short history count less, and one within the `grain` of rounding not at all. Without a
    cycle an error tells no more than the value. With one it counts half, against at least the values' range.
    """
    mean = marks.mean[field] if marks.seen[field, MEAN] else value
    marks.views[VALUE], marks.views[ERROR] = value, error
    marks.views[MEAN] = mean + (value - mean) / MEAN_MEMORY
    widest = whole = 0.0
    for view in range(VIEWS if cyclic else ERROR):
        values, here = marks.values[field, view, : marks.count[field, view]], marks.views[view]
        if len(values) == 0:
            continue
        gap, extent = abs(here - values[_nearest(values, here)]), values[-1] - values[0]
        if values[0] < here < values[-1]:
            gap = 0.5 * gap if gap > RESOLUTION * extent and view != MEAN else 0.0
        if view == VALUE:
            whole = extent
        elif view == ERROR:
            gap, extent = 0.5 * gap, max(extent, whole)
        if gap > grain:
            share = min(gap / extent, WIDEST) if extent > 0.0 else 1.0
            widest = max(widest, share * math.sqrt(min(marks.seen[field, view] / LIFE, 1.0)))
    marks.gap = widest / (1.0 + marks.bar[field])
    return marks.gap


@inline
def _rank(values: Floats, value: float) -> int:
    """Return how many landmarks lie below a value."""
    rank = 0
    for i in range(len(values)):
        rank += int(values[i] < value)
    return rank


@inline
def _nearest(values: Floats, value: float) -> int:
    rank = _rank(values, value)
    low, high = max(rank - 1, 0), min(rank, len(values) - 1)
    return low if value - values[low] < values[high] - value else high


@compiled
def remember(marks: Landmarks, field: int, cyclic: bool, fresh: bool) -> None:
    """Learn the reading whose `novelty` was just taken, and its error once the forecast is `cyclic`.

    Where `fresh` news is common, as under a trend, the bar rises until it is rare.
    """
    is_news = fresh and marks.gap >= NEWS
    marks.bar[field] = max(0.0, marks.bar[field] + BAR_STEP * (is_news - NEWS_SHARE))
    marks.mean[field] = marks.views[MEAN]
    for view in range(VIEWS if cyclic else ERROR):
        _mark(marks, field, view)
        marks.seen[field, view] += 1.0
        if marks.count[field, view] > LANDMARKS:
            _drop(marks, field, view, _most_crowded(marks.values[field, view]))
        if int(marks.seen[field, view]) % SWEEP == 0:
            for i in range(marks.count[field, view] - 1, -1, -1):
                marks.ages[field, view, i] += 1
                if marks.ages[field, view, i] > LIFE / SWEEP:
                    _drop(marks, field, view, i)


@inline
def _mark(marks: Landmarks, field: int, view: int) -> None:
    """Refresh the nearest landmark, or add one. The ends follow the extremes, and leave a trail behind."""
    values, ages, count = marks.values[field, view], marks.ages[field, view], marks.count[field, view]
    here = marks.views[view]
    index = _nearest(values[:count], here) if count else 0
    is_beyond = count > 0 and not values[0] <= here <= values[count - 1]
    mark = index if not is_beyond or count == 1 else 1 if index == 0 else count - 2
    if count == 0 or abs(here - values[mark]) > RESOLUTION * (values[count - 1] - values[0]):
        index = _rank(values[:count], here)
        for i in range(count, index, -1):
            values[i], ages[i] = values[i - 1], ages[i - 1]
        values[index], marks.count[field, view] = here, count + 1
    elif is_beyond:
        values[index] = here
    ages[index] = 0


@inline
def _most_crowded(values: Floats) -> int:
    crowded = 1
    for i in range(2, len(values) - 1):
        if values[i + 1] - values[i - 1] < values[crowded + 1] - values[crowded - 1]:
            crowded = i
    return crowded


@compiled
def _drop(marks: Landmarks, field: int, view: int, index: int) -> None:
    values, ages = marks.values[field, view], marks.ages[field, view]
    marks.count[field, view] -= 1
    for i in range(index, marks.count[field, view]):
        values[i], ages[i] = values[i + 1], ages[i + 1]


@inline
def forget(marks: Landmarks, field: int) -> None:
    marks.bar[field] = 0.0
    for view in range(VIEWS):
        marks.count[field, view], marks.seen[field, view] = 0, 0.0

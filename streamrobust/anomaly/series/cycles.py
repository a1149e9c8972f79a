"""Daily and weekly cycles, each kept as the usual step from one bin of time to the next.

A table of steps needs no baseline to be measured from. A trend adds the same to every step, a level shift
spoils only one, and an empty table is simply no cycle.
"""

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from ...core.jit import Floats, Matrix, compiled, inline
from ...core.state import State, array, setting

Bytes = Annotated[NDArray[np.uint8], types.uint8[:, ::1]]

DAY = 86_400.0
LAPS = 8.0  # a step is the mean of about this many cycles
CLIP = 3.0  # deviations by which one cycle may disagree with the table
SCALE_MEMORY = 64.0
NO_MISS, FULL_MISS = 128, 127  # a miss is a signed count of clips, stored in a byte


class Cycle(State):
    """One period, for every field. A *visit* is the run of readings that fall in one bin."""

    width: float = setting()  # of a bin, in seconds
    steps: Matrix = array("fields", "bins")
    misses: Bytes = array("fields", "bins", fill=NO_MISS)  # by how much each step was wrong a cycle ago
    covered: Floats = array("fields")  # bins learned
    scale: Floats = array("fields")  # of the errors of steps
    readings: Floats = array("fields")
    phase: Floats = array("fields")  # where in its bin the mean reading falls, from 0 to 1
    bin: Floats = array("fields", fill=math.nan)  # of this visit, counted from 1970
    count: Floats = array("fields")
    mean: Floats = array("fields")
    last_bin: Floats = array("fields", fill=math.nan)  # of the visit before
    last_mean: Floats = array("fields")


def cycle_of(period: float, bins: int) -> Cycle:
    return Cycle(width=period / bins, bins=bins)


@inline
def least(a: float, b: float) -> float:
    """Return the one nearer to 0, or 0 if their signs differ."""
    return max(min(a, b), min(max(a, b), 0.0))


@inline
def follow_scale(scale: float, error: float, memory: float) -> float:
    """Move a normal deviation towards an error, which counts for `CLIP` deviations at most."""
    size = math.sqrt(math.pi / 2) * abs(error)
    return size if scale == 0.0 else scale + (min(size, CLIP * scale) - scale) / memory


@inline
def _index(bin: float, bins: int) -> int:
    return int(bin) % bins


@compiled
def _climb(steps: Floats, start: float, stop: float) -> float:
    """Add the steps between two bins. Whole cycles in between are left to the trend."""
    if not abs(stop - start) > 0.0:
        return 0.0
    bins, total = len(steps), 0.0
    index, count = _index(min(start, stop), bins), int(abs(stop - start))
    for _ in range(count if count < bins else count % bins):
        index = index + 1 if index + 1 < bins else 0
        total += steps[index]
    return total if stop > start else -total


@compiled
def locate(cycle: Cycle, field: int, time: float) -> tuple[float, float]:
    """Return the cycle's rise from the current visit to a time's bin, and from there to the time itself.

    The slope within a bin is the lesser of the steps on either side, so curves are smooth and edges sharp.
    """
    steps, position = cycle.steps[field], time / cycle.width
    bin = np.floor(position)
    index = _index(bin, len(steps))
    slope = least(steps[index], steps[index + 1 if index + 1 < len(steps) else 0])
    return _climb(steps, cycle.bin[field], bin), slope * (position - bin - cycle.phase[field])


@compiled
def visit(cycle: Cycle, field: int, time: float, value: float) -> None:
    """Learn a reading, from which the slope within its bin has been taken."""
    position = time / cycle.width
    bin = np.floor(position)
    if bin != cycle.bin[field]:
        if 0.0 < cycle.bin[field] - cycle.last_bin[field] < cycle.steps.shape[1]:
            _learn_steps(cycle, field)
        cycle.last_bin[field], cycle.last_mean[field] = cycle.bin[field], cycle.mean[field]
        cycle.bin[field], cycle.count[field], cycle.mean[field] = bin, 0.0, 0.0
    cycle.count[field] += 1.0
    cycle.mean[field] += (value - cycle.mean[field]) / cycle.count[field]
    cycle.readings[field] += 1.0
    cycle.phase[field] += (position - bin - cycle.phase[field]) / cycle.readings[field]


@compiled
def _learn_steps(cycle: Cycle, field: int) -> None:
    """Spread the error between the last two visits over the bins between them.

    A large error is clipped, unless the cycle before erred the same way: once is a fault, twice a habit.
    """
    steps, misses, bins = cycle.steps[field], cycle.misses[field], cycle.steps.shape[1]
    start, stop = cycle.last_bin[field], cycle.bin[field]
    error = cycle.mean[field] - cycle.last_mean[field] - _climb(steps, start, stop)
    clip, span = CLIP * cycle.scale[field], int(stop - start)
    change = least(error, math.copysign(clip, error)) / min(1.0 + np.floor(cycle.covered[field] / bins), LAPS)
    miss = 0
    if abs(error) > clip:
        before = int(misses[_index(stop, bins)]) - NO_MISS
        habit = least(error, before * clip if abs(before) < FULL_MISS else before * abs(error))
        change = habit if habit != 0.0 else change
        left = error - change
        if abs(left) > clip:
            miss = int(math.copysign(abs(left) / clip if abs(left) < FULL_MISS * clip else FULL_MISS, left))
    index = _index(start, bins)
    for _ in range(span):
        index = index + 1 if index + 1 < bins else 0
        steps[index] += change / span
        misses[index] = NO_MISS + miss
    cycle.covered[field] += span
    if error != 0.0:
        cycle.scale[field] = follow_scale(
            cycle.scale[field], error, min(2.0 + cycle.covered[field], SCALE_MEMORY)
        )


@compiled
def reset_cycle(cycle: Cycle, field: int, scale: float) -> None:
    """Forget a field's cycle, given the size of its noise."""
    for index in range(cycle.steps.shape[1]):
        cycle.steps[field, index], cycle.misses[field, index] = 0.0, NO_MISS
    cycle.covered[field], cycle.readings[field], cycle.scale[field] = 0.0, 0.0, scale
    cycle.bin[field] = math.nan

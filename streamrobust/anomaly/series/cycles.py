"""Daily and weekly cycles, each kept as the usual step from one bin of time to the next.

A table of steps needs no baseline to be measured from. A trend adds the same to every step, a level shift
spoils only one, and an empty table is simply no cycle.
"""

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.state import State, array, setting

from .noise import CLIP, SCALE_MEMORY, clipped, follow_scale, least

# The tables are most of a detector's memory, so their entries are narrow.
Singles = Annotated[NDArray[np.float32], types.float32[:, ::1]]
Bytes = Annotated[NDArray[np.uint8], types.uint8[:, ::1]]

DAY = 86_400.0
LAPS = 8.0  # a step is the mean of about this many cycles
LARGEST_STEP = 1e30  # units
NO_MISS = 128  # a miss is stored in a byte, as this plus or minus its grade
GRADES, UNIT_GRADE, TOP_GRADE = 5.0, 40, 127  # grades for each factor of e, that of a unit, and the highest


class Cycle(State):
    """One period, for every field. A *visit* is the run of readings that fall in one bin."""

    width: float = setting()  # of a bin, in seconds
    steps: Singles = array("fields", "bins")  # into each bin, in units
    unit: Floats = array("fields")  # the first error, since a single float cannot hold values of any size
    misses: Bytes = array("fields", "bins", fill=NO_MISS)  # by how much each step was wrong a cycle ago
    laps: Floats = array("fields")  # learned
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
def _step(cycle: Cycle, field: int, index: int) -> float:
    """Return a step, by an index that may lie up to a cycle outside the table."""
    bins = cycle.steps.shape[1]
    return cycle.unit[field] * np.float64(cycle.steps[field, index - bins if index >= bins else index])


@inline
def _climb(cycle: Cycle, field: int, start: float, stop: float) -> float:
    """Add the steps between two bins. Whole cycles in between are left to the trend."""
    if not abs(stop - start) > 0.0:
        return 0.0
    bins, total = cycle.steps.shape[1], 0.0
    first = int(min(start, stop)) % bins + 1
    for index in range(first, first + int(abs(stop - start)) % bins):
        total += _step(cycle, field, index)
    return total if stop > start else -total


@compiled
def locate(cycle: Cycle, field: int, time: float) -> tuple[float, float, float]:
    """Return the rise from the current visit to a time's bin, and the least and most from there to the time.

    The slope within a bin is the lesser of the steps on either side, so curves are smooth and edges sharp.
    Where both stand out from their neighbours, an edge lies somewhere in the bin, and either side will do.
    """
    position = time / cycle.width
    bin = np.floor(position)
    index, rise = int(bin) % cycle.steps.shape[1], _climb(cycle, field, cycle.bin[field], bin)
    into, out = _step(cycle, field, index), _step(cycle, field, index + 1)
    slope = least(into, out)
    around = max(abs(_step(cycle, field, index - 1)), abs(_step(cycle, field, index + 2)))
    if abs(slope) > 2.0 * around + CLIP * cycle.scale[field]:
        return rise, min(-into, out), max(-into, out)
    within = slope * (position - bin - cycle.phase[field])
    return rise, within, within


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


@inline
def _learn_steps(cycle: Cycle, field: int) -> None:
    """Spread the error between the last two visits over the bins between them.

    A large error is clipped, unless the cycle before erred the same way: once is a fault, twice a habit.
    """
    start, stop, bins = cycle.last_bin[field], cycle.bin[field], cycle.steps.shape[1]
    error = cycle.mean[field] - cycle.last_mean[field] - _climb(cycle, field, start, stop)
    clip, span, last = CLIP * cycle.scale[field], int(stop - start), int(stop) % bins
    if cycle.unit[field] == 0.0:
        cycle.unit[field] = abs(error)
    unit = cycle.unit[field]
    change = clipped(error, clip) / min(1.0 + np.floor(cycle.laps[field] + 1e-9), LAPS)
    if abs(error) > clip:
        habit = least(error, unit * _from_byte(int(cycle.misses[field, last])))
        change = habit if abs(habit) > abs(change) else change
    miss = _to_byte((error - change) / unit) if abs(error) > clip and error != change else NO_MISS
    share = change / unit / span if change != 0.0 else 0.0
    for index in range(last, last - span, -1):
        cycle.steps[field, index] = clipped(np.float64(cycle.steps[field, index]) + share, LARGEST_STEP)
        cycle.misses[field, index] = miss
    cycle.laps[field] += span / bins
    if error != 0.0:
        memory = min(2.0 + cycle.readings[field], SCALE_MEMORY)
        cycle.scale[field] = follow_scale(cycle.scale[field], error, memory)


@inline
def _to_byte(miss: float) -> int:
    """Round a miss, in units, up to the next grade."""
    grade = UNIT_GRADE + 1.5 + GRADES * math.log(max(abs(miss), 1.0 / LARGEST_STEP))
    return NO_MISS + int(math.copysign(max(1.0, min(grade, TOP_GRADE)), miss))


@inline
def _from_byte(byte: int) -> float:
    grade = abs(byte - NO_MISS)
    size = math.exp((grade - UNIT_GRADE) / GRADES) if grade < TOP_GRADE else LARGEST_STEP
    return math.copysign(size, byte - NO_MISS) if grade else 0.0


@compiled
def reset_cycle(cycle: Cycle, field: int, scale: float) -> None:
    """Forget a field's cycle, given the size of its noise."""
    for index in range(cycle.steps.shape[1]):
        cycle.steps[field, index], cycle.misses[field, index] = 0.0, NO_MISS
    cycle.laps[field] = cycle.readings[field] = cycle.unit[field] = 0.0
    cycle.scale[field], cycle.bin[field] = scale, math.nan

"""Seasonality as a median of means: a ring of block means, read at the same phase of each earlier lap.

The ring holds a whole number of laps, so a slot that a gap has left stale still has the right phase.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Cube, Floats, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ...core.order import median_of_few
from .halves import EMPTY, Halves, from_half, to_half
from .noise import CLIP, least

DAY = 86_400.0
DAY_SLOTS, DAYS = 288, 7
USUAL, OLDEST = range(2)  # shapes: the median of the laps, and the oldest alone, which is a week ago
BEFORE, NOW, NEXT = range(3)
BRIDGED = 3.0  # intervals: the slots of a shorter gap are interpolated
BEND = 4.0  # deviations
LEEWAY, HABIT = 6, 3  # slots on either side of a time, and the days that make it usual then
OFF_CENTRE = 256.0  # swings, at which rounding to a half float begins to show


class Cycle(State):
    """Built as `Cycle(slots=...)`. Each field uses the first `lag` × `laps` of them."""

    means: Halves = array("fields", "slots", fill=EMPTY)  # less the centre: they are most of the memory
    centre: Floats = array("fields")
    width: Floats = array("fields")  # of a slot, in seconds
    lag: Floats = array("fields")  # slots in a lap
    laps: Floats = array("fields")
    slot: Floats = array("fields", fill=math.nan)  # of the latest reading, counted from 1970
    count: Floats = array("fields")  # its readings
    total: Floats = array("fields")
    filled: Floats = array("fields")  # slots written
    phase: Floats = array("fields")  # where in its slot the mean reading falls, from 0 to 1
    swing: Floats = array("fields")  # the mean range of the usual shape over three slots
    bias: Floats = array("fields")  # added to the usual shape, so that it is continuous
    shapes: Cube = array("fields", 2, 3, fill=math.nan)  # around `slot`
    # What `locate` leaves.
    near: Floats = scratch(6)  # the shapes around the reading at hand
    jump: float = scratch()  # of the bias
    position: float = scratch()  # its time, in slots
    work: Floats = scratch(DAYS)


@compiled
def start_cycle(cycle: Cycle, field: int, width: float, lag: float, laps: float, centre: float) -> None:
    cycle.centre[field] = centre
    for index in range(cycle.means.shape[1]):
        cycle.means[field, index] = EMPTY
    cycle.width[field], cycle.lag[field], cycle.laps[field], cycle.slot[field] = width, lag, laps, math.nan
    cycle.count[field] = cycle.total[field] = cycle.filled[field] = cycle.swing[field] = 0.0
    cycle.bias[field] = 0.0


@inline
def mean_at(cycle: Cycle, field: int, index: int) -> float:
    return cycle.centre[field] + from_half(int(cycle.means[field, index]))


@inline
def _index(cycle: Cycle, field: int, slot: float) -> int:
    length = cycle.lag[field] * cycle.laps[field]
    return min(int(slot - length * np.floor(slot / length)), cycle.means.shape[1] - 1)


@compiled
def _look_up(cycle: Cycle, field: int, slot: float, place: int) -> None:
    lag, laps, count = int(cycle.lag[field]), min(int(cycle.laps[field]), DAYS), 0
    index, length = _index(cycle, field, slot), min(lag * laps, cycle.means.shape[1])
    cycle.near[3 * OLDEST + place] = mean_at(cycle, field, index)
    for _ in range(laps):
        mean = cycle.work[count] = mean_at(cycle, field, index)
        count += int(mean == mean)
        index += lag - length if index + lag >= length else lag
    cycle.near[3 * USUAL + place] = (
        median_of_few(cycle.work[:count]) + cycle.bias[field] if count else math.nan
    )


@inline
def locate(cycle: Cycle, field: int, time: float, noise: float) -> None:
    """Find the shapes around a time."""
    cycle.position = time / cycle.width[field]
    slot = np.floor(cycle.position)
    ahead = slot - cycle.slot[field]
    shift = int(ahead) if 0.0 <= ahead <= 1.0 else 3
    for place in range(3):
        if place + shift < 3:
            cycle.near[place] = cycle.shapes[field, USUAL, place + shift]
            cycle.near[3 + place] = cycle.shapes[field, OLDEST, place + shift]
        else:
            _look_up(cycle, field, slot + place - NOW, place)
    step, limit = cycle.near[NOW] - cycle.shapes[field, USUAL, NOW], CLIP * (cycle.swing[field] + noise)
    cycle.jump = 0.0
    if abs(step) > limit:
        cycle.jump = -step if _is_outvoted(cycle, field, slot, step) else 0.0
        for place in range(int(shift == 1), 3):
            cycle.near[place] += cycle.jump


@compiled
def _is_outvoted(cycle: Cycle, field: int, slot: float, step: float) -> bool:
    """Tell whether a step of the usual shape is only a change of level that has come to outvote older laps.

    Then the laps do not step here themselves, and the newest is that far from the oldest at other times too.
    """
    laps, lag, stepping, shifted = min(int(cycle.laps[field]), DAYS), cycle.lag[field], 0, 0
    for lap in range(laps):
        start, end = (
            _index(cycle, field, cycle.slot[field] - lap * lag),
            _index(cycle, field, slot - lap * lag),
        )
        stepping += int((mean_at(cycle, field, end) - mean_at(cycle, field, start)) / step > 0.5)
    for quarter in range(1, 4):
        earlier = slot - np.floor(0.25 * quarter * lag)
        newest = oldest = mean_at(cycle, field, _index(cycle, field, earlier))
        for lap in range(1, laps):
            mean = mean_at(cycle, field, _index(cycle, field, earlier - lap * lag))
            oldest = mean if mean == mean else oldest
        shifted += int((newest - oldest) / step > 0.5)
    return stepping <= 1 and shifted == 3


@inline
def _smoothed(before: float, now: float, after: float, otherwise: float, noise: float) -> float:
    """Return the mean of three slots, if they bend no more than noise would make them."""
    bend = before + after - 2.0 * now
    return now + bend * (1.0 / 3.0) if abs(bend) < BEND * noise else otherwise


@inline
def shape_at(cycle: Cycle, field: int, shape: int, target: float, noise: float) -> float:
    """Return a shape at the time that was located, or NaN.

    Its slope within a slot is the lesser of the steps on either side, so curves are smooth and edges sharp.
    A usual edge may come a slot early or late, so there the side that is nearest to the `target` will do.
    """
    before, now, after = cycle.near[3 * shape], cycle.near[3 * shape + NOW], cycle.near[3 * shape + NEXT]
    before, after = before if before == before else now, after if after == after else now
    slope, low, high = least(now - before, after - now), min(before, now, after), max(before, now, after)
    if not high - low > CLIP * (cycle.swing[field] + noise):
        return _smoothed(before, now, after, now, noise) + slope * (
            cycle.position - np.floor(cycle.position) - cycle.phase[field]
        )
    if abs(slope) > CLIP * noise:  # the edge lies inside the slot
        return max(low, min(target, high))
    side = before if abs(target - before) < abs(target - after) else after
    return side if shape == USUAL and abs(target - side) + CLIP * noise < abs(target - now) else now


@inline
def oldest_at(cycle: Cycle, field: int, usual: float, target: float, noise: float) -> float:
    """Return the `usual` shape plus the oldest lap's difference from it, over three slots.

    That leaves out the lap's noise and spikes, unless the `target` shows a spike to be a job that recurs.
    """
    near = cycle.near
    a, b, c = near[3 + BEFORE] - near[BEFORE], near[3 + NOW] - near[NOW], near[3 + NEXT] - near[NEXT]
    middle = max(min(a, b), min(max(a, b), c)) if a + c == a + c else b
    smooth = usual + _smoothed(a, b, c, middle, noise)
    if not abs(target - smooth) > CLIP * noise:
        return smooth if b == b else math.nan
    exact = shape_at(cycle, field, OLDEST, target, noise)
    return exact if abs(target - exact) + CLIP * noise < abs(target - smooth) else smooth


@compiled
def is_unpunctual(cycle: Cycle, field: int, time: float, value: float, expected: float) -> bool:
    """Tell whether several laps went between a value and the expected one about now, each at its own time.

    A job that starts early or runs long does that. One that keeps its times exactly is held to them.
    """
    slot, tolerance = np.floor(time / cycle.width[field]), 0.25 * abs(value - expected)
    laps, ever, always = 0, 0, -1  # a bit for each slot in which a lap had the value
    for lap in range(1, DAYS):
        had, had_expected = 0, False
        for place in range(2 * LEEWAY + 1):
            mean = mean_at(cycle, field, _index(cycle, field, slot - lap * DAY_SLOTS + place - LEEWAY))
            had |= int(abs(mean - value) < tolerance) << place
            had_expected |= abs(mean - expected) < tolerance
        if had and had_expected:
            laps, ever, always = laps + 1, ever | had, always & had
    varying = ever & ~always
    return laps >= HABIT and varying & (varying - 1) != 0  # in two slots or more


@inline
def add_reading(cycle: Cycle, field: int, value: float, interval: float) -> None:
    """Learn a reading at the time that was located."""
    slot = np.floor(cycle.position)
    if slot != cycle.slot[field]:
        _turn(cycle, field, slot, value, interval)
    cycle.count[field] += 1.0
    cycle.total[field] += value
    if cycle.filled[field] < DAY_SLOTS:
        readings = cycle.count[field] + cycle.filled[field]
        cycle.phase[field] += (cycle.position - slot - cycle.phase[field]) / readings


@compiled
def _turn(cycle: Cycle, field: int, slot: float, value: float, interval: float) -> None:
    """Write the mean of the slot that has ended, and open another."""
    ahead, length = slot - cycle.slot[field], cycle.lag[field] * cycle.laps[field]
    if cycle.count[field] > 0.0:
        mean, index = cycle.total[field] / cycle.count[field], _index(cycle, field, cycle.slot[field])
        steps = int(ahead) if 1.0 < ahead <= min(BRIDGED * interval / cycle.width[field] + 1.0, length) else 1
        for step in range(steps):
            cycle.means[field, index] = to_half(mean + (value - mean) * step / steps - cycle.centre[field])
            index = index + 1 if index + 1 < min(length, cycle.means.shape[1]) else 0
        cycle.filled[field] += steps
    cycle.slot[field], cycle.count[field], cycle.total[field] = slot, 0.0, 0.0
    cycle.bias[field] += cycle.jump
    for place in range(3):
        cycle.shapes[field, USUAL, place] = cycle.near[place]
        cycle.shapes[field, OLDEST, place] = cycle.near[3 + place]
    before, now, after = cycle.near[BEFORE], cycle.near[NOW], cycle.near[NEXT]
    if before + now + after == before + now + after:
        memory = max(1.0, min(cycle.filled[field] - cycle.lag[field], DAY_SLOTS))
        swing = max(before, now, after) - min(before, now, after)
        if cycle.swing[field] > 0.0:
            swing = min(swing, cycle.lag[field] * cycle.swing[field])
        cycle.swing[field] += (swing - cycle.swing[field]) / memory
        centre = now - cycle.bias[field]
        is_far = abs(centre - cycle.centre[field]) > OFF_CENTRE * cycle.swing[field]
        if is_far and slot % cycle.lag[field] == 0.0:
            _recentre(cycle, field, centre)


@inline
def _recentre(cycle: Cycle, field: int, centre: float) -> None:
    for index in range(cycle.means.shape[1]):
        if cycle.means[field, index] != EMPTY:
            cycle.means[field, index] = to_half(mean_at(cycle, field, index) - centre)
    cycle.centre[field] = centre

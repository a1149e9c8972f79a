"""Seasonality as a median of means: a ring of block means, read at the same phase of each earlier lap.

The ring holds a whole number of laps, so a slot that a gap has left stale still has the right phase. A mean
is flagged as a *one-off* if neither the forecast nor the lap that it replaces had it. It is no schedule.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.records import Record
from streamrobust.compiler.state import array

from ...core.order import median_of_few
from .halves import EMPTY, Ring, flag_of, from_half, to_half
from .noise import CLIP, least, middle

DAY = 86_400.0
DAY_SLOTS, DAYS = 288, 7
BEFORE, NOW, NEXT = range(3)
BRIDGED_INTERVALS = 3.0  # The slots of a gap up to this long are interpolated.
NOISE_BEND = 4.0  # Noise alone bends three slots by up to this many deviations.
JITTER_SLOTS = 6  # An unpunctual edge may come this many slots early or late.
HABIT_DAYS = 3  # It is a habit once this many of the last six days had it.
OFF_CENTRE = 128.0  # Rounding begins to show this many swings from the centre.


class Cycle(Record):
    """It uses the first `lag` × `laps` slots of a ring, which hold means less the `centre`."""

    centre: float
    width: float  # A slot lasts this many seconds.
    lag: float  # A lap has this many slots.
    laps: float
    filled: float  # This many slots have been written.
    phase: float  # The mean reading falls this far into its slot, from 0 to 1.
    swing: float  # This is the mean range of the usual shape over three slots.
    bias: float  # It is added to the usual shape, to keep that continuous.
    # These describe the open slot, which is counted from 1970.
    slot: float = math.nan
    count: float
    total: float
    errors: float
    previous: float = math.nan  # This is the mean of the slot before it.
    usual: Floats = array(3, fill=math.nan)
    oldest: Floats = array(3, fill=math.nan)


class Place(Record):
    """What a cycle holds around one time: the median of the laps, and the oldest lap alone."""

    position: float  # This is the time, in slots.
    previous: float
    jump: float  # The cycle's bias moves by this much.
    usual: Floats = array(3)
    oldest: Floats = array(3)
    laps: Floats = array(DAYS)


@compiled
def start_cycle(cycle: Cycle, ring: Ring, width: float, lag: float, laps: float, centre: float) -> None:
    for index in range(len(ring) if cycle.filled else 0):
        ring[index] = EMPTY
    cycle.centre, cycle.width, cycle.lag, cycle.laps, cycle.slot = centre, width, lag, laps, math.nan
    cycle.count = cycle.total = cycle.errors = cycle.filled = cycle.swing = cycle.bias = 0.0


@inline
def _index(cycle: Cycle, ring: Ring, slot: float) -> int:
    length = cycle.lag * cycle.laps
    return max(0, min(int(slot - length * np.floor(slot / length)), len(ring) - 1))


@inline
def mean_at(cycle: Cycle, ring: Ring, slot: float) -> float:
    return cycle.centre + from_half(int(ring[_index(cycle, ring, slot)]))


@compiled
def _look_up(cycle: Cycle, ring: Ring, slot: float, place: Place, side: int) -> None:
    lag, laps, count = int(cycle.lag), min(int(cycle.laps), DAYS), 0
    index, length = _index(cycle, ring, slot), min(lag * laps, len(ring))
    code = int(ring[index])
    place.oldest[side] = math.nan if flag_of(code) else cycle.centre + from_half(code)
    for _ in range(laps):
        place.laps[count] = cycle.centre + from_half(int(ring[index]))
        count += int(ring[index] != EMPTY)
        index += lag - length if index + lag >= length else lag
    place.usual[side] = median_of_few(place.laps[:count]) + cycle.bias if count else math.nan


@inline
def locate(cycle: Cycle, ring: Ring, time: float, noise: float, place: Place) -> None:
    """Find the shapes around a time."""
    place.position = time / cycle.width
    slot = np.floor(place.position)
    ahead = slot - cycle.slot
    shift = int(ahead) if 0.0 <= ahead <= 1.0 else 3
    place.previous = cycle.previous if shift == 0 else cycle.total / cycle.count if shift == 1 else math.nan
    for side in range(3):
        if side + shift < 3:
            place.usual[side], place.oldest[side] = cycle.usual[side + shift], cycle.oldest[side + shift]
        else:
            _look_up(cycle, ring, slot + side - NOW, place, side)
    step, place.jump = place.usual[NOW] - cycle.usual[NOW], 0.0
    if abs(step) > CLIP * (cycle.swing + noise) and _is_outvoted(cycle, ring, slot, step):
        place.jump = -step
        for side in range(int(shift == 1), 3):
            place.usual[side] -= step


@compiled
def _is_outvoted(cycle: Cycle, ring: Ring, slot: float, step: float) -> bool:
    """Tell whether a step of the usual shape is only a change of level that has come to outvote older laps.

    Then the laps do not step here themselves, and the newest is that far from the oldest at other times too.
    """
    laps, lag, stepping, shifted = min(int(cycle.laps), DAYS), cycle.lag, 0, 0
    for lap in range(laps):
        own_step = mean_at(cycle, ring, slot - lap * lag) - mean_at(cycle, ring, cycle.slot - lap * lag)
        stepping += int(own_step / step > 0.5)
    for quarter in range(1, 4):
        earlier = slot - np.floor(0.25 * quarter * lag)
        newest = oldest = mean_at(cycle, ring, earlier)
        for lap in range(1, laps):
            mean = mean_at(cycle, ring, earlier - lap * lag)
            oldest = mean if mean == mean else oldest
        shifted += int((newest - oldest) / step > 0.5)
    return stepping <= 1 and shifted == 3


@inline
def _smoothed(before: float, now: float, after: float, otherwise: float, noise: float) -> float:
    """Return the mean of three slots, if they bend no more than noise would make them."""
    bend = before + after - 2.0 * now
    return now + bend * (1.0 / 3.0) if abs(bend) < NOISE_BEND * noise else otherwise


@inline
def _shape(cycle: Cycle, place: Place, means: Floats, target: float, noise: float) -> tuple[float, bool]:
    """Interpolate three slots, and tell whether an edge lies between them.

    The slope is the lesser of the two steps (the minmod limiter), so curves are smooth and edges sharp.
    """
    before, now, after = means[BEFORE], means[NOW], means[NEXT]
    before, after = before if before == before else now, after if after == after else now
    slope, low, high = least(now - before, after - now), min(before, now, after), max(before, now, after)
    if not high - low > CLIP * (cycle.swing + noise):
        offset = place.position - np.floor(place.position) - cycle.phase
        return _smoothed(before, now, after, now, noise) + slope * offset, False
    if abs(slope) > CLIP * noise + 0.1 * (high - low):  # The edge lies inside the slot.
        return max(low, min(target, high)), False
    return now, True


@inline
def usual_shape(cycle: Cycle, place: Place, reading: float, level: float, noise: float) -> float:
    """Return the median of the laps, or NaN. An edge may come a slot early or late.

    What never began cannot end early, so a job of two slots is not excused from both.
    """
    target, previous = reading - level, place.previous - level
    shape, is_edge = _shape(cycle, place, place.usual, target, noise)
    if not is_edge:
        return shape
    before, after = place.usual[BEFORE], place.usual[NEXT]
    may_be_early = abs(target - after) < abs(target - before) and not (
        abs(previous - after) + CLIP * noise < abs(previous - before)
    )
    side = after if may_be_early else before
    return side if abs(target - side) + CLIP * noise < abs(target - shape) else shape


@inline
def oldest_shape(cycle: Cycle, place: Place, usual: float, target: float, noise: float) -> float:
    """Return the `usual` shape plus the oldest lap's difference from it, over three slots, or NaN.

    That leaves out the lap's noise and spikes, unless the `target` shows a spike to be a job that recurs.
    """
    old, new = place.oldest, place.usual
    a, b, c = old[BEFORE] - new[BEFORE], old[NOW] - new[NOW], old[NEXT] - new[NEXT]
    if b != b:
        return math.nan
    smooth = usual + _smoothed(a, b, c, middle(a, b, c) if a + c == a + c else b, noise)
    if not abs(target - smooth) > CLIP * noise:
        return smooth
    exact = _shape(cycle, place, old, target, noise)[0]
    return exact if abs(target - exact) + CLIP * noise < abs(target - smooth) else smooth


@compiled
def is_unpunctual(cycle: Cycle, ring: Ring, position: float, value: float, expected: float) -> bool:
    """Tell whether several days went between a value and the expected one about now, each at its own time.

    A job that starts early or runs long does that. One that keeps its times exactly is held to them.
    """
    first, tolerance = np.floor(position) - JITTER_SLOTS, 0.25 * abs(value - expected)
    days, ever, always = 0, 0, -1  # The last two have a bit for each slot in which a day had the value.
    for day in range(1, DAYS):
        had, had_expected = 0, False
        for slot in range(2 * JITTER_SLOTS + 1):
            mean = mean_at(cycle, ring, first + slot - day * DAY_SLOTS)
            had |= int(abs(mean - value) < tolerance) << slot
            had_expected |= abs(mean - expected) < tolerance
        if had and had_expected:
            days, ever, always = days + 1, ever | had, always & had
    varying = ever & ~always
    return days >= HABIT_DAYS and varying & (varying - 1) != 0  # They differ in two slots or more.


@inline
def add_reading(cycle: Cycle, ring: Ring, place: Place, value: float, miss: float, interval: float) -> None:
    """Learn a reading at the time that was located. `miss` is its error if that was large, and else 0."""
    slot = np.floor(place.position)
    if slot != cycle.slot:
        _turn(cycle, ring, place, slot, value, interval)
    cycle.count += 1.0
    cycle.total += value
    cycle.errors += miss
    if cycle.filled < DAY_SLOTS:
        cycle.phase += (place.position - slot - cycle.phase) / (cycle.count + cycle.filled)


@compiled
def _turn(cycle: Cycle, ring: Ring, place: Place, slot: float, value: float, interval: float) -> None:
    """Write the mean of the slot that has ended, and open another."""
    ahead, length = slot - cycle.slot, cycle.lag * cycle.laps
    if cycle.count > 0.0:
        mean, index = cycle.total / cycle.count, _index(cycle, ring, cycle.slot)
        is_one_off = cycle.errors != 0.0 and (
            abs(mean - mean_at(cycle, ring, cycle.slot)) > 0.5 * abs(cycle.errors) / cycle.count
        )
        steps = (
            int(ahead) if 1.0 < ahead <= min(BRIDGED_INTERVALS * interval / cycle.width + 1.0, length) else 1
        )
        for step in range(steps):
            ring[index] = to_half(mean + (value - mean) * step / steps - cycle.centre, is_one_off)
            index = index + 1 if index + 1 < min(length, len(ring)) else 0
        cycle.filled += steps
    cycle.slot, cycle.previous, cycle.bias = slot, place.previous, cycle.bias + place.jump
    cycle.count = cycle.total = cycle.errors = 0.0
    for side in range(3):
        cycle.usual[side], cycle.oldest[side] = place.usual[side], place.oldest[side]
    before, now, after = place.usual[BEFORE], place.usual[NOW], place.usual[NEXT]
    if before + now + after == before + now + after:
        swing = max(before, now, after) - min(before, now, after)
        swing = min(swing, cycle.lag * cycle.swing) if cycle.swing > 0.0 else swing
        cycle.swing += (swing - cycle.swing) / max(1.0, min(cycle.filled - cycle.lag, DAY_SLOTS))
        if abs(now - cycle.bias - cycle.centre) > OFF_CENTRE * cycle.swing and slot % cycle.lag == 0.0:
            _recentre(cycle, ring, now - cycle.bias)


@inline
def _recentre(cycle: Cycle, ring: Ring, centre: float) -> None:
    for index in range(len(ring)):
        code = int(ring[index])
        if code != EMPTY:
            ring[index] = to_half(cycle.centre + from_half(code) - centre, flag_of(code))
    cycle.centre = centre

"""How a field behaves as an instrument: whether it is a counter, and whether it is stuck."""

import math

import numpy as np

from streamrobust.compiler.jit import inline
from streamrobust.compiler.records import Record

COUNT_MEMORY = 4096.0  # The counts remember this many readings, and a longer run is no longer stuck.
FIRST_RISES = 16.0  # A field is a counter after this many rises, and stays one with as many for each fall.
RISES_PER_FALL = 200.0  # Each fall calls for this many more before it becomes one.
RESTART_SHARE = 0.5  # A counter that falls under this share of its value has started again.


class Sensor(Record):
    time: float = math.nan  # The time and the value are those of the last reading.
    value: float = math.nan
    lowest: float = math.inf
    rises: float
    falls: float
    is_counter: bool
    repeats: float  # The last reading has come again this many times.
    repeating: float  # This share of the values came more than once.
    longest: float  # These are the two longest runs of repeats, which fade.
    second: float


@inline
def as_signal(sensor: Sensor, time: float, value: float) -> tuple[float, float, float]:
    """Return what is judged, and the `origin` and `span` that turn it back: value = origin + span · signal.

    For a counter that is its rate, which is NaN when no time has passed or it has started again.
    """
    if not sensor.is_counter:
        return value, 0.0, 1.0
    elapsed = time - sensor.time
    earlier, later = (sensor.value, value) if elapsed > 0.0 else (value, sensor.value)
    if elapsed == 0.0 or 0.0 <= later < RESTART_SHARE * earlier:
        return math.nan, sensor.value, 1.0
    return (value - sensor.value) / elapsed, sensor.value, elapsed


@inline
def stuck_score(sensor: Sensor, value: float, among: int) -> float:
    """Score a run of equal readings. Among n runs, one longer than is usual has a chance of 1 / n.

    With r = repeats / (2 · longest run + 5), the score is r · log₁₀ n up to r = 1. It then gains a quarter of
    that for each doubling, since a longer run is the same news. Where repeats are rare the second longest run
    stands in, so that one stuck spell does not hide the next. A field at its lowest value is off, not stuck.
    """
    if value != sensor.value or value <= sensor.lowest or sensor.repeats >= COUNT_MEMORY:
        return 0.0
    longest = sensor.second + sensor.repeating * (sensor.longest - sensor.second)
    ratio = (sensor.repeats + 1.0) / (2.0 * longest + 5.0)
    rarity = math.log(max(1.0, (sensor.rises + sensor.falls) / among)) / math.log(10.0)
    if ratio < 1.0:
        return rarity * ratio
    return rarity * (1.0 + 0.25 * np.floor(math.log(ratio) / math.log(2.0) + 1e-9))


@inline
def note_reading(sensor: Sensor, time: float, value: float) -> bool:
    """Learn a reading, and return whether the field has just become a counter or stopped being one."""
    if sensor.is_counter and time == sensor.time:
        return False
    change = sensor.value - value if time < sensor.time else value - sensor.value
    sensor.time, sensor.value, sensor.lowest = time, value, min(sensor.lowest, value)
    if change == 0.0:
        sensor.repeats += 1.0
        return False
    run, sensor.repeats = sensor.repeats, 0.0
    kept = COUNT_MEMORY / (COUNT_MEMORY + 1.0 + run) if run else COUNT_MEMORY / (COUNT_MEMORY + 1.0)
    rises, falls = sensor.rises + (change > 0.0), sensor.falls + (change < 0.0)
    fading = kept if rises + falls > COUNT_MEMORY else 1.0
    sensor.rises, sensor.falls = fading * rises, fading * falls
    if run or sensor.longest:
        sensor.repeating += ((run > 0.0) - sensor.repeating) / (1.0 + rises + falls)
        sensor.second = max(kept * sensor.second, min(run, sensor.longest))
        sensor.longest = max(kept * sensor.longest, run)
    was = sensor.is_counter
    sensor.is_counter = rises >= (FIRST_RISES * falls if was else FIRST_RISES + RISES_PER_FALL * falls)
    return sensor.is_counter != was

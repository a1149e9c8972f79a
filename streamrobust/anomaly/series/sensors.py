"""How each field behaves as an instrument: whether it is a counter, whether it is stuck, and its clock."""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, inline
from streamrobust.compiler.state import State, array

LIFE = 4096.0  # readings that the counts remember
RISES = 16.0  # with no fall, that make a counter. It stays one while it has as many for each fall
RISES_PER_FALL = 200.0  # that make a counter of a field that has fallen
RESTART = 0.5  # a counter that falls under this share of its value has started again
LATE_RUN = 8  # late times in a row, after which it is the clock that was wrong
MARGIN, REPEATS = 2.0, 5.0  # a usual run is up to this many times the longest, plus so many repeats
DOUBLING = 0.25  # of the score of a usual run, added each time that a longer one doubles


class Sensors(State):
    time: Floats = array("fields", fill=math.nan)  # of the last reading
    value: Floats = array("fields", fill=math.nan)
    lowest: Floats = array("fields", fill=math.inf)
    late: Floats = array("fields")
    rises: Floats = array("fields")
    falls: Floats = array("fields")
    counter: Floats = array("fields")  # 1 or 0
    repeats: Floats = array("fields")  # of the last reading
    repeating: Floats = array("fields")  # the share of readings that are repeats
    longest: Floats = array("fields")  # run of repeats, fading
    second: Floats = array("fields")


@inline
def is_late(sensors: Sensors, field: int, time: float) -> bool:
    return time < sensors.time[field] and sensors.late[field] < LATE_RUN


@inline
def as_signal(sensors: Sensors, field: int, time: float, value: float) -> tuple[float, float, float]:
    """Return what is judged, and the `origin` and `span` that turn it back: value = origin + span · signal.

    For a counter that is its rate, which is NaN when no time has passed or it has started again.
    """
    if not sensors.counter[field]:
        return value, 0.0, 1.0
    before, elapsed = sensors.value[field], time - sensors.time[field]
    if elapsed <= 0.0 or 0.0 <= value < RESTART * before:
        return math.nan, before, 1.0
    return (value - before) / elapsed, before, elapsed


@inline
def stuck_score(sensors: Sensors, field: int, value: float, among: int) -> float:
    """Score a run of equal readings. Among n runs, one longer than is usual has a chance of 1 / n.

    Where repeats are rare the second longest run stands for what is usual, so that one stuck spell does not
    hide the next. Past that the score rises only when the run has doubled, since it is the same news.
    A field that rests at its lowest value is off, and not stuck.
    """
    if value != sensors.value[field] or value <= sensors.lowest[field] or sensors.repeats[field] >= LIFE:
        return 0.0
    second = sensors.second[field]
    longest = second + sensors.repeating[field] * (sensors.longest[field] - second)
    ratio = (sensors.repeats[field] + 1.0) / (MARGIN * longest + REPEATS)
    rarity = math.log(max(1.0, (sensors.rises[field] + sensors.falls[field]) / among)) / math.log(10.0)
    if ratio < 1.0:
        return rarity * ratio
    return rarity * (1.0 + DOUBLING * np.floor(math.log(ratio) / math.log(2.0) + 1e-9))


@inline
def note_reading(sensors: Sensors, field: int, time: float, value: float) -> bool:
    """Learn a reading, and return whether the field has just become a counter or stopped being one."""
    late = is_late(sensors, field, time)
    sensors.late[field] = sensors.late[field] + 1.0 if time < sensors.time[field] else 0.0
    if late or (sensors.counter[field] and time == sensors.time[field]):
        return False
    before = sensors.value[field]
    sensors.time[field], sensors.value[field] = time, value
    sensors.lowest[field] = min(sensors.lowest[field], value)
    if value == before:
        sensors.repeats[field] += 1.0
        return False
    run, sensors.repeats[field] = sensors.repeats[field], 0.0
    kept = LIFE / (LIFE + 1.0 + run) if run else LIFE / (LIFE + 1.0)
    rises = sensors.rises[field] = sensors.rises[field] + (value > before)
    falls = sensors.falls[field] = sensors.falls[field] + (value < before)
    if rises + falls > LIFE:
        sensors.rises[field], sensors.falls[field] = kept * rises, kept * falls
    if run or sensors.longest[field]:
        sensors.repeating[field] += ((run > 0.0) - sensors.repeating[field]) / (1.0 + rises + falls)
        sensors.second[field] = max(kept * sensors.second[field], min(run, sensors.longest[field]))
        sensors.longest[field] = max(kept * sensors.longest[field], run)
    was = sensors.counter[field] > 0.0
    counter = rises >= RISES * falls if was else rises >= RISES + RISES_PER_FALL * falls
    sensors.counter[field] = 1.0 if counter else 0.0
    return counter != was

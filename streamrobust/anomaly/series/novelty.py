"""Which values a quantity has taken lately, as a short sorted list of landmarks."""

from ...core.jit import Floats, Ints, Matrix, compiled, inline
from ...core.state import State, array

LANDMARKS = 48
RESOLUTION = 1.0 / (LANDMARKS - 2)  # of the range: a value this near a landmark makes no new one
LIFE = 4096.0  # readings: two weeks at five minutes, so that a weekly event is met again in time
SWEEP = 64  # readings between searches for old landmarks


class Landmarks(State):
    seen: Floats = array("fields")
    count: Ints = array("fields", below="room")
    values: Matrix = array("fields", "room")
    visited: Matrix = array("fields", "room")  # `seen` when each was last the nearest

    def __init__(self) -> None:
        super().__init__(room=LANDMARKS + 1)


@inline
def _rank(values: Floats, count: int, value: float) -> int:
    """Return how many landmarks lie below a value."""
    rank = 0
    for i in range(count):
        rank += int(values[i] < value)
    return rank


@compiled
def nearest(marks: Landmarks, field: int, value: float) -> tuple[int, float, float]:
    """Return the nearest landmark's index, how far away it is, and the range of them all."""
    values, count = marks.values[field], marks.count[field]
    if count == 0:
        return 0, 0.0, 0.0
    rank = _rank(values, count, value)
    low, high = max(rank - 1, 0), min(rank, count - 1)
    index = low if value - values[low] < values[high] - value else high
    return index, abs(value - values[index]), values[count - 1] - values[0]


@compiled
def remember(marks: Landmarks, field: int, value: float, index: int) -> None:
    """Learn a value, given the index of its `nearest` landmark."""
    values, visited, count = marks.values[field], marks.visited[field], marks.count[field]
    now = marks.seen[field] = marks.seen[field] + 1.0
    if count == 0 or abs(value - values[index]) > RESOLUTION * (values[count - 1] - values[0]):
        index = _rank(values, count, value)
        for i in range(count, index, -1):
            values[i], visited[i] = values[i - 1], visited[i - 1]
        values[index] = value
        count += 1
    elif not values[0] <= value <= values[count - 1]:
        values[index] = value
    visited[index] = now
    if count > LANDMARKS or int(now) % SWEEP == 0:
        count = _thin(values, visited, count, now)
    marks.count[field] = count


@compiled
def _thin(values: Floats, visited: Floats, count: int, now: float) -> int:
    """Drop the landmarks that are old and, if there is no room, the one whose neighbours are closest."""
    crowded = -1
    if count > LANDMARKS:
        crowded = 1
        for i in range(2, count - 1):
            if values[i + 1] - values[i - 1] < values[crowded + 1] - values[crowded - 1]:
                crowded = i
    kept = 0
    for i in range(count):
        if i != crowded and now - visited[i] < LIFE:
            values[kept], visited[kept] = values[i], visited[i]
            kept += 1
    return kept


@inline
def reset_landmarks(marks: Landmarks, field: int) -> None:
    marks.count[field], marks.seen[field] = 0, 0.0

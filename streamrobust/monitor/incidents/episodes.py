"""An *episode* is one stretch of trouble in one field of one key. An incident is made of one or several.

Few are open at a time, so all keys share a pool of them. Each field has a list of its own, newest first.
"""

import math

from streamrobust.compiler.jit import Flags, Floats, IntMatrix, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, below, scratch, upto

from .readings import Readings
from .severity import CRITICAL_MAGNITUDE, grade

DEPARTED, UNLIKE, STUCK, MISSING, SILENT, GAP = range(6)  # These are the kinds. UNLIKE is unlike its peers.
BEGAN, GRADED, WORSENED, SETTLED, ENDED = 1, 2, 4, 8, 16  # These are the bits of an episode's updates.
NONE = 0  # The first entry of the pool is never used.
ROW, TIME = range(2)
HOURS = 24


class Episodes(State):
    newest: IntMatrix = array("keys", "1+fields", below="episodes")
    older: Ints = array("episodes", below="episodes")  # The next in its field's list, or among the free.
    free: int = below("episodes")
    used: int = upto("episodes")

    kind: Ints = array("episodes")
    key: Ints = array("episodes", below="keys")
    slot: Ints = array("episodes")
    start: Matrix = array("episodes", 2)
    end: Matrix = array("episodes", 2)
    born: Floats = array("episodes")  # The key's age at its start.
    rows: Floats = array("episodes")  # The rows since then,
    away: Floats = array("episodes")  # the seconds of those in which it was at fault,
    calm: Floats = array("episodes")  # and the rows since the last such.
    peak: Floats = array("episodes")
    magnitude: Floats = array("episodes")  # This is the peak, once it has lasted as `--for` asks.
    alerts: Floats = array("episodes")
    peak_score: Floats = array("episodes")
    value: Floats = array("episodes")  # Its worst reading,
    expected: Floats = array("episodes")
    weight: Floats = array("episodes")  # and how much that matters beside other fields'.
    told: Floats = array("episodes")  # The greatest departure that has been reported.
    stands: Flags = array("episodes")  # It has lasted for `--baseline-after`.

    # `recovery.py` keeps these for a departure.
    level: Floats = array("episodes")
    depth: Floats = array("episodes")
    depth_reference: Floats = array("episodes")
    depth_samples: Floats = array("episodes")
    depth_before: Floats = array("episodes")
    grows: Flags = array("episodes")  # It has grown since `depth_before` was last taken.
    lately: Matrix = array("episodes", 2)  # Running means of the value and of the departure.
    back: Floats = array("episodes")
    profile: Matrix = array("episodes", HOURS)

    # What the last row did.
    updates: Ints = scratch("episodes")
    updated: Ints = scratch("episodes")
    update_count: int = scratch()

    def make_room(self, count: int) -> None:
        """Let so many episodes begin. A kernel cannot allocate, so this comes before each call of one."""
        if self.used + count >= (size := len(self.older)):
            self.resize("episodes", length := 2 * (size + count))
            self.older[max(size, 1) :] = [*range(max(size, 1) + 1, length), self.free]
            self.free = max(size, 1)

    def of_key(self, key: int) -> list[int]:
        found = []
        for episode in self.newest[key].tolist():
            while episode != NONE:
                found.append(episode)
                episode = self.older.item(episode)
        return found


@inline
def note_update(episodes: Episodes, episode: int, update: int) -> None:
    if not episodes.updates[episode]:
        episodes.updated[episodes.update_count] = episode
        episodes.update_count += 1
    episodes.updates[episode] |= update


@inline
def find(episodes: Episodes, key: int, slot: int, kind: int) -> int:
    """Return a field's newest episode of a kind that has not ended, or `NONE`."""
    episode = episodes.newest[key, slot]
    while episode != NONE and (episodes.kind[episode] != kind or episodes.updates[episode] & ENDED):
        episode = episodes.older[episode]
    return episode


@compiled
def begin(episodes: Episodes, key: int, slot: int, kind: int, row: float, time: float, age: float) -> int:
    episode = episodes.free
    episodes.free, episodes.used = episodes.older[episode], episodes.used + 1
    episodes.older[episode], episodes.newest[key, slot] = episodes.newest[key, slot], episode
    episodes.kind[episode], episodes.key[episode], episodes.slot[episode] = kind, key, slot
    episodes.start[episode, ROW] = episodes.end[episode, ROW] = row
    episodes.start[episode, TIME] = episodes.end[episode, TIME] = time
    episodes.born[episode] = age
    episodes.rows[episode] = episodes.away[episode] = episodes.calm[episode] = 0.0
    episodes.stands[episode] = episodes.grows[episode] = False
    episodes.peak[episode] = episodes.magnitude[episode] = episodes.told[episode] = 0.0
    episodes.alerts[episode] = episodes.peak_score[episode] = episodes.weight[episode] = 0.0
    episodes.value[episode] = episodes.expected[episode] = math.nan
    note_update(episodes, episode, BEGAN)
    return episode


@compiled
def extend(episodes: Episodes, episode: int, rows: Readings) -> None:
    """Count the row in hand as one in which the field is at fault."""
    if (
        episodes.end[episode, ROW] != rows.positions[rows.i]
        or episodes.end[episode, TIME] < rows.times[rows.i]
    ):
        episodes.away[episode] += rows.elapsed
    episodes.end[episode, ROW], episodes.end[episode, TIME] = rows.positions[rows.i], rows.times[rows.i]
    episodes.calm[episode] = 0.0
    worsen(episodes, episode, rows, 0.0)


@inline
def worsen(episodes: Episodes, episode: int, rows: Readings, magnitude: float) -> None:
    peak = episodes.peak[episode] = max(episodes.peak[episode], min(magnitude, 1e30))
    if episodes.away[episode] >= rows.table.lasting[rows.policy]:
        if grade(peak) > grade(episodes.magnitude[episode]):
            note_update(episodes, episode, GRADED)
        episodes.magnitude[episode] = peak


@compiled
def describe(episodes: Episodes, episode: int, value: float, expected: float, weight: float) -> None:
    """Keep the reading that departs most. It is an update if it departs twice as far as the last that was."""
    departure = abs(value - expected)
    if not departure <= abs(episodes.value[episode] - episodes.expected[episode]) and value == value:
        episodes.value[episode], episodes.expected[episode] = value, expected
    episodes.weight[episode] = max(episodes.weight[episode], min(weight, 1e300))
    if departure > 2.0 * episodes.told[episode]:
        episodes.told[episode] = departure
        note_update(episodes, episode, WORSENED)


@inline
def count_alert(episodes: Episodes, episode: int, score: float) -> None:
    episodes.alerts[episode] += 1.0
    episodes.peak_score[episode] = max(episodes.peak_score[episode], score)


@inline
def is_critical(episodes: Episodes, episode: int) -> bool:
    return episodes.magnitude[episode] >= CRITICAL_MAGNITUDE


@compiled
def clear_updates(episodes: Episodes) -> None:
    """Forget the updates once they have been read, and give the episodes that ended back to the pool."""
    for place in range(episodes.update_count):
        episode = episodes.updated[place]
        if episodes.updates[episode] & ENDED:
            key, slot = episodes.key[episode], episodes.slot[episode]
            newer = episodes.newest[key, slot]
            if newer == episode:
                episodes.newest[key, slot] = episodes.older[episode]
            else:
                while episodes.older[newer] != episode:
                    newer = episodes.older[newer]
                episodes.older[newer] = episodes.older[episode]
            episodes.older[episode], episodes.free = episodes.free, episode
            episodes.used -= 1
        episodes.updates[episode] = 0
    episodes.update_count = 0

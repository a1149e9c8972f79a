"""The kernel that takes the rows of all keys in the order in which they came, until one needs Python."""

from streamrobust.anomaly.series.magnitude import NOTABLE
from streamrobust.compiler.jit import Flags, Floats, Ints, compiled, inline, kernel
from streamrobust.compiler.prefetch import prefetch
from streamrobust.compiler.records import Records, size_of
from streamrobust.compiler.state import State, array, scratch

from ..fleet.peers import Peers, Unlikeness, compare
from ..fleet.routine import LASTING, SPIKE, Routine, count_row, is_fleet, note_departure, routine_level
from .departures import LARGE, NAMED_SHARE, Course, Departures, follow_whole_row, measure, report
from .episodes import NONE, Episodes, clear_updates, count_alert
from .pauses import Pauses
from .readings import WHOLE_ROW, Readings, fetch_row, may_be_critical, take_row
from .severity import GROSS_SCORE, LASTING_SCORE, NOTICED_MAGNITUDE, beyond_routine, magnitude_of
from .silence import Arrivals, arrive, has_overdue
from .stuck import Runs, follow_runs

MEMBER_ROWS = 16.0  # A key counts in its fleet from here: before it is judged, but not if it is a stray.
SCORE_MEMORY, SCORE_CAP = 24.0, 8.0  # The running mean is of so many rows, and no score counts for more.
RUNS_BYTES, COURSE_BYTES = size_of(Runs), size_of(Course)


class Tracker(State):
    """All that is kept of each key and field, beside the detectors."""

    arrivals: Arrivals
    pauses: Pauses
    runs: Records[Runs] = array("keys", "1+fields")
    departures: Departures
    unlikeness: Unlikeness
    peers: Peers
    episodes: Episodes
    policy: Ints = array("keys")
    mean_score: Floats = array("keys")
    known_score: Floats = array("keys")  # The same mean, while a fault explains it.
    checksum: Floats = array("keys")  # The sum of the key's values, which sets its incidents' ids apart.
    member_of: Ints = array("keys")  # One more than the fleet in which it is counted, or 0.
    incidents: Ints = array("keys")  # How many it has had.
    sweep: int
    is_retired: Flags = array("keys")

    # Why `track_rows` stopped, if not for the episodes' updates.
    is_birth: bool = scratch()
    is_overdue: bool = scratch()
    ends_sweep: bool = scratch()
    is_awaited: bool = scratch()  # This is set from outside: the end of a sweep stops it too.


@kernel
def track_rows(tracker: Tracker, routine: Routine, rows: Readings, order: Ints, start: int) -> int:
    """Take in `order[start:]`. Return the place of the row at which it stopped, or their number."""
    arrivals, episodes = tracker.arrivals, tracker.episodes
    clear_updates(episodes)
    for place in range(start, len(order)):
        if place + 2 < len(order) and order[place + 2] != order[place] + 2:
            fetch_row(rows, order[place + 2])
            _fetch_key(tracker, rows, rows.keys[order[place + 1]])
        take_row(rows, order[place], tracker.policy)
        key, uptime = rows.key, rows.uptime[rows.i]
        tracker.is_birth = arrivals.rows[key] == 0.0
        if not (rows.is_empty and tracker.is_retired[key]):
            tracker.is_retired[key] = False
            arrive(arrivals, tracker.pauses, episodes, rows)
            if not rows.planned[rows.i]:
                _judge(tracker, routine, rows)
        tracker.is_overdue = uptime >= arrivals.soonest and has_overdue(arrivals, rows.origin, uptime)
        tracker.ends_sweep, tracker.sweep = rows.sweep[rows.i] != tracker.sweep, rows.sweep[rows.i]
        if (
            episodes.update_count
            or tracker.is_birth
            or tracker.is_overdue
            or (tracker.ends_sweep and tracker.is_awaited)
        ):
            return place
    return len(order)


@inline
def _fetch_key(tracker: Tracker, rows: Readings, key: int) -> None:
    """Ask for what is kept of the key that is due next, since a fleet's is too much for the cache."""
    slots = tracker.episodes.newest.shape[1]
    prefetch(tracker.episodes.newest[key], 8 * slots)
    prefetch(tracker.pauses.ended[key], 16 * slots)
    prefetch(tracker.pauses.longest[key], 8)
    rows.next_first = key * slots  # Its records follow field by field: a burst of requests would be dropped.


@inline
def _judge(tracker: Tracker, routine: Routine, rows: Readings) -> None:
    state, episodes, key = tracker.departures, tracker.episodes, rows.key
    is_member = tracker.arrivals.rows[key] >= MEMBER_ROWS or rows.scores[rows.i] > 0.0
    if is_member and tracker.member_of[key] != rows.fleet + 1:
        _join_fleet(tracker, routine, rows)
    if rows.has_peers:
        compare(tracker.peers, tracker.unlikeness, episodes, routine, rows)
    state.is_explained, present, largest = False, 0, 0.0
    if episodes.newest[key, WHOLE_ROW] != NONE:
        follow_whole_row(state, episodes, rows)
    for slot in range(1, 1 + rows.values.shape[1]):
        value = rows.values[rows.i, slot - 1]
        prefetch(tracker.runs[rows.next_first + slot], RUNS_BYTES)
        prefetch(state.courses[rows.next_first + slot], COURSE_BYTES)
        if slot == 1 or not rows.is_empty:  # An empty interval's other fields are missing for that reason.
            follow_runs(tracker.runs[rows.first + slot], tracker.pauses, episodes, routine, rows, slot)
        measure(state, episodes, routine, rows, slot)
        largest = max(largest, state.size[slot])
        if value == value:
            present, tracker.checksum[key] = present + 1, tracker.checksum[key] + value
    certainty = _certainty(tracker, routine, rows)
    if rows.is_alert or largest * max(rows.table.sensitivity[rows.policy], 1.0) >= NOTABLE:
        _report(tracker, rows, present, largest, certainty)
    if rows.scores[rows.i] > 0.0 and is_fleet(routine, rows.fleet):
        count_row(routine, rows.fleet, rows.step[rows.i])


@compiled
def _join_fleet(tracker: Tracker, routine: Routine, rows: Readings) -> None:
    leave_fleet(tracker, routine, rows.key)
    tracker.member_of[rows.key] = rows.fleet + 1
    routine.keys[rows.fleet] += 1.0


@compiled
def leave_fleet(tracker: Tracker, routine: Routine, key: int) -> None:
    if 0 < tracker.member_of[key] <= len(routine.keys):
        routine.keys[tracker.member_of[key] - 1] -= 1.0
    tracker.member_of[key] = 0


@inline
def _certainty(tracker: Tracker, routine: Routine, rows: Readings) -> float:
    """Return the magnitude of a broken relation or a rare category, which have a score but no size."""
    key, fleet, score = rows.key, rows.fleet, rows.evidence[rows.i]
    # A relation that a fault broke stays broken until it has been learned anew, however old that fault is.
    is_explained = tracker.departures.is_explained or tracker.known_score[key] >= 0.5 * LASTING_SCORE
    tracker.known_score[key] = _running_mean(tracker.known_score[key], score) if is_explained else 0.0
    mean = tracker.mean_score[key] = 0.0 if is_explained else _running_mean(tracker.mean_score[key], score)
    note_departure(routine, fleet, WHOLE_ROW, LASTING, mean)
    note_departure(routine, fleet, WHOLE_ROW, SPIKE, 0.0 if is_explained else score)
    if score < rows.alert_score:
        return 0.0
    lasting = beyond_routine(mean / LASTING_SCORE, mean, routine_level(routine, fleet, WHOLE_ROW, LASTING))
    gross = beyond_routine(score / GROSS_SCORE, score, routine_level(routine, fleet, WHOLE_ROW, SPIKE))
    return lasting if rows.timed else max(lasting, gross)


@inline
def _running_mean(mean: float, score: float) -> float:
    return mean + (min(score, SCORE_CAP) - mean) / SCORE_MEMORY


@compiled
def _report(tracker: Tracker, rows: Readings, present: int, largest: float, certainty: float) -> None:
    """Give the episodes the fields that an alert names, and those of a row that is large enough."""
    state, episodes, i, slots = tracker.departures, tracker.episodes, rows.i, 1 + rows.values.shape[1]
    sensitivity = rows.table.sensitivity[rows.policy]
    magnitude, most = sensitivity * magnitude_of(state.size[1:slots], present), 0.0
    for slot in range(1, slots if rows.is_alert else 0):
        most = max(most, rows.shares[i, slot - 1])

    is_counted = rows.is_alert and (rows.rare[i] or not most)
    if is_counted:
        count_alert(
            episodes, report(state, episodes, rows, WHOLE_ROW, certainty * sensitivity), rows.scores[i]
        )
    for slot in range(1, slots):
        share = rows.shares[i, slot - 1]
        is_named = share >= min(most, NAMED_SHARE) > 0.0
        is_large = magnitude >= NOTICED_MAGNITUDE and state.size[slot] >= min(largest, LARGE)
        if is_named or is_large:
            error = rows.values[i, slot - 1] - rows.expected[i, slot - 1]
            # The blame for a broken relation is unsure, and a field that departs by itself has first claim.
            is_blamed = is_named and (largest < NOTABLE or state.size[slot] >= NOTABLE)
            relation = certainty * sensitivity if is_blamed and may_be_critical(rows, slot, error) else 0.0
            episode = report(state, episodes, rows, slot, max(magnitude if is_large else 0.0, relation))
            if episode != NONE and is_named and share == most and not is_counted:
                count_alert(episodes, episode, rows.scores[i])
                is_counted = True

"""Gaps in a key's rows, and keys that fall silent while others go on."""

import math

from streamrobust.compiler.jit import Flags, Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from .episodes import ENDED, GAP, NONE, ROW, SILENT, TIME, Episodes, begin, find, note_update
from .pauses import ABSENCES, FEWEST_PAUSES, GAPS, SHORTEST_FAULT, Pauses, fault_length, learn_pause
from .readings import WHOLE_ROW, Readings
from .recovery import DAY, WEEK


class Arrivals(State):
    """When each key was last heard, and by when it must be heard again."""

    rows: Floats = array("keys")
    age: Floats = array("keys")
    origin: Ints = array("keys")
    fleet: Ints = array("keys")
    last: Matrix = array("keys", 2, fill=math.nan)  # Its last row whose stamp was believed.
    doubted: Matrix = array("keys", 2, fill=math.nan)  # The first since then whose stamp was not.
    heard_at: Floats = array("keys", fill=math.nan)  # The stream's uptime at its last row,
    heard_after: Floats = array("keys")  # and the stream's rows.
    totals: Matrix = array("keys", 2)  # The sums of its ordinary gaps, and of its ordinary absences.
    deadline: Floats = array("keys", fill=math.inf)
    is_expected: Flags = array("keys")  # At its deadline it is silent, and not just retired.
    stream_rows: float
    last_gap: float = -math.inf  # The start of the last gap that was reported, of any key.
    soonest: float = scratch(fill=-math.inf)  # No key of the origin in hand has an earlier deadline.


@inline
def _shortest(arrivals: Arrivals, pauses: Pauses, key: int, kind: int) -> float:
    step = arrivals.totals[key, kind] / max(pauses.ended[key, WHOLE_ROW, kind], 1.0)
    return fault_length(pauses, key, WHOLE_ROW, kind, step)


@inline
def _learn(arrivals: Arrivals, pauses: Pauses, key: int, kind: int, length: float) -> bool:
    """Learn a pause, and tell whether it was a fault."""
    shortest = _shortest(arrivals, pauses, key, kind)
    learn_pause(pauses, key, WHOLE_ROW, kind, length, length >= shortest)
    arrivals.totals[key, kind] += length if length < shortest else shortest / SHORTEST_FAULT
    return length >= shortest


@inline
def arrive(arrivals: Arrivals, pauses: Pauses, episodes: Episodes, rows: Readings) -> None:
    """Take in the arrival of the row in hand, and give it its `age` and `elapsed`."""
    key, i = rows.key, rows.i
    uptime, step = rows.uptime[i], rows.step[i]
    absence = uptime - arrivals.heard_at[key] if arrivals.origin[key] == rows.origin else math.nan
    # Only absences that other keys' rows filled count, so a file that is sorted by key has no silences.
    if absence > 0.0 and arrivals.stream_rows > arrivals.heard_after[key] and rows.timed:
        _learn(arrivals, pauses, key, ABSENCES, absence)
    was_silent = episodes.newest[key, WHOLE_ROW] != NONE and _end_silence(episodes, rows)
    own_gap = _follow_stamps(arrivals, pauses, episodes, rows, was_silent) if rows.timed else step
    rows.elapsed = min(own_gap, max(absence, SHORTEST_FAULT * step) if absence == absence else own_gap)
    rows.age = arrivals.age[key] = arrivals.age[key] + rows.elapsed
    rows.begins_week = rows.age // WEEK > (rows.age - rows.elapsed) // WEEK
    rows.is_seasoned = rows.timed and rows.age >= DAY and arrivals.rows[key] >= FEWEST_PAUSES
    arrivals.rows[key] += 1.0
    arrivals.stream_rows += 1.0
    arrivals.origin[key], arrivals.heard_at[key] = rows.origin, uptime
    arrivals.heard_after[key], arrivals.fleet[key] = arrivals.stream_rows, rows.fleet

    patience = max(_shortest(arrivals, pauses, key, ABSENCES), rows.table.lasting[rows.policy])
    arrivals.is_expected[key] = patience < math.inf
    if patience == math.inf:
        patience = max(rows.table.retire_after[rows.policy], SHORTEST_FAULT * step)
    arrivals.deadline[key] = uptime + patience if rows.timed else math.inf
    arrivals.soonest = min(arrivals.soonest, arrivals.deadline[key])


@compiled
def _end_silence(episodes: Episodes, rows: Readings) -> bool:
    episode = find(episodes, rows.key, WHOLE_ROW, SILENT)
    if episode != NONE:
        episodes.end[episode, ROW], episodes.end[episode, TIME] = rows.positions[rows.i], rows.times[rows.i]
        note_update(episodes, episode, ENDED)
    return episode != NONE


@inline
def _follow_stamps(
    arrivals: Arrivals, pauses: Pauses, episodes: Episodes, rows: Readings, was_silent: bool
) -> float:
    """Report a gap by the key's own stamps, and return the seconds by which they have moved on.

    A stamp that is late, or further ahead than the key's whole past, must agree with the stream's time.
    """
    key, time = rows.key, rows.times[rows.i]
    last, doubted, reach = arrivals.last[key], arrivals.doubted[key], SHORTEST_FAULT * rows.step[rows.i]
    gap, is_now = time - last[TIME], abs(time - rows.now[rows.i]) <= reach
    is_near = 0.0 <= gap <= max(arrivals.totals[key, GAPS], reach)
    if not (is_near or gap != gap or (is_now and abs(gap) > reach)):
        if not doubted[TIME] <= time <= doubted[TIME] + reach:
            doubted[ROW], doubted[TIME] = rows.positions[rows.i], time
        return 0.0
    is_fault = gap > 0.0 and _learn(arrivals, pauses, key, GAPS, gap) and not was_silent
    # A pause of the whole feed is a gap in every key, and one report of it will do.
    if is_fault and abs(last[TIME] - arrivals.last_gap) > _shortest(arrivals, pauses, key, GAPS) / 2:
        episode = begin(episodes, key, WHOLE_ROW, GAP, last[ROW], last[TIME], arrivals.age[key])
        episodes.end[episode, ROW], episodes.end[episode, TIME] = rows.positions[rows.i], time
        if time - reach <= doubted[TIME] <= time:
            episodes.end[episode, ROW], episodes.end[episode, TIME] = doubted[ROW], doubted[TIME]
        note_update(episodes, episode, ENDED)
        arrivals.last_gap = last[TIME]
    last[ROW], last[TIME] = rows.positions[rows.i], time
    return gap if gap > 0.0 else 0.0


@compiled
def has_overdue(arrivals: Arrivals, origin: int, uptime: float) -> bool:
    soonest = math.inf
    for key in range(len(arrivals.deadline)):
        soonest = min(soonest, arrivals.deadline[key]) if arrivals.origin[key] == origin else soonest
    arrivals.soonest = soonest
    return soonest <= uptime

"""When each key's intervals close: by the stream's time, held to within reach of the key's own clock.

So a sender whose clock is wrong is judged in its own time, and closes no other key's interval. A *track* is
a run of one key's intervals. A key begins a new one when its clock has been set back, or far ahead.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline, kernel
from streamrobust.compiler.state import State, array, scratch, setting

from ..clock.rounds import tick
from ..clock.state import LEAP, MOVED_ON, Clock

EARNED_EMPTY, MOST_EMPTY = 60.0, 1440.0  # Each interval with events allows 60 empty ones, and 1,440 at most.
STREAM_LAG = 3.0  # The stream's time may be this many intervals behind that of a key which is in step.
MOST_SUPPORT = 100.0  # This many rows on end outweigh all that a key has sent before.
FAR = 366 * 86_400.0  # A stamp this many seconds from its key's time is wrong, unless the key stays there.
IS_LATE, IS_FAR = -1, -2  # A rejected row has one of these in place of a track.

SLOT, VOTER, STAMP, INTERVAL, OFFSET = range(5)  # The columns of an event.
# A closing hands on a track's windows before UNTIL, and an empty one for any other from START before STOP.
ROW, KEY, TRACK, UNTIL, START, STOP, ZONE, BEGAN, ENDED = range(9)


class Tracks(State):
    """The current track of each key. Times are in seconds, and intervals are counted from 1970."""

    count: int
    lateness_needed: float  # The most intervals by which a row has been late.
    stamps: Floats = array("keys", fill=math.nan)  # The key's own time. NaN marks a slot that is free.
    heard_at: Floats = array("keys")  # The stream's uptime then.
    rounds: Floats = array("keys")  # Its round then.
    leaps: Floats = array("keys", fill=math.nan)  # The first of the stamps on end that disagree with it.
    support: Floats = array("keys")  # Recent rows that agree less those that do not, as in a majority vote.
    earliest: Floats = array("keys")
    latest: Floats = array("keys")
    closed: Floats = array("keys")  # The first interval that is still open.
    empties: Floats = array("keys")  # The number of intervals that may yet be handed on without events.
    numbers: Floats = array("keys")
    origins: Floats = array("keys")
    offsets: Floats = array("keys")

    every: float = setting()
    lateness: float = setting()
    origin: float = setting()
    is_mixed: bool = setting()  # Whether origins share keys, so that the one furthest behind counts.
    others_now: float = setting()  # The earliest time among the other origins.
    row: int = scratch()
    written: int = scratch()


@kernel
def place_events(
    tracks: Tracks, clock: Clock, events: Matrix, start: int, closings: Matrix, found: Ints
) -> int:
    """Give each event its track, and write the closings. Return the event for which there was no room."""
    for row in range(start, len(events)):
        if tracks.written + len(tracks.stamps) + 1 > len(closings):
            return row
        key, stamp, tracks.row = int(events[row, SLOT]), events[row, STAMP], row
        own = tracks.stamps[key]
        found[row] = _place(tracks, clock, events[row], closings)
        is_doubted = (found[row] < 0 or tracks.support[key] > 0.0) and not tracks.is_mixed
        now, uptime = _now(tracks, clock), clock.uptime
        tick(clock, int(events[row, VOTER]), tracks.stamps[key] if is_doubted else stamp)
        tracks.origins[key] = tracks.origin
        if found[row] >= 0:
            tracks.offsets[key] = events[row, OFFSET]
        if found[row] < 0 or stamp <= tracks.stamps[key] or tracks.stamps[key] > own:
            tracks.heard_at[key] = _uptime(tracks, clock) + clock.furthest
            tracks.rounds[key] = clock.round

        if _due(tracks, _now(tracks, clock)) == _due(tracks, now):
            _follow_watermark(tracks, clock, key, closings)
            continue
        pause = 0.0 if tracks.is_mixed else (clock.now - now) - (clock.uptime - uptime)
        for other in range(len(tracks.stamps)):
            if _is_in_scope(tracks, other):
                # A pause of the whole stream has passed for each key that has not been heard since it began.
                if 0.0 < pause < FAR and tracks.rounds[other] <= clock.leap_round:
                    tracks.heard_at[other] -= pause
                _follow_watermark(tracks, clock, other, closings)
    return len(events)


@kernel
def end_tracks(tracks: Tracks, clock: Clock, closings: Matrix) -> None:
    """Close all intervals at the end of the stream. One that is far ahead brings no empty ones with it."""
    for key in range(len(tracks.stamps)):
        if _is_in_scope(tracks, key):
            own = tracks.stamps[key]
            end = max(own, min(clock.now, own + _silence(tracks, clock, key)))
            if tracks.latest[key] < end + EARNED_EMPTY * tracks.every:
                end = max(end, tracks.latest[key])
            _end_track(tracks, key, end, closings)


@inline
def _place(tracks: Tracks, clock: Clock, event: Floats, closings: Matrix) -> int:
    """Let a stamp move its key's time, or count against it. Return its track, or why it has none."""
    key, stamp, interval, every = int(event[SLOT]), event[STAMP], event[INTERVAL], tracks.every
    own, reach = tracks.stamps[key], max(every, LEAP * clock.steps[int(event[VOTER])])
    ahead = stamp - own - _silence(tracks, clock, key)
    is_far, is_late = abs(stamp - own) > FAR + reach, interval < tracks.closed[key]
    if math.isnan(own):
        _begin_track(tracks, key, stamp, interval)
    elif not (is_far or is_late) and ahead <= max(tracks.lateness, reach):
        tracks.stamps[key], tracks.leaps[key] = max(own, stamp), math.nan
        tracks.support[key] = min(tracks.support[key] + 1.0, MOST_SUPPORT)
    else:
        leap = tracks.leaps[key]
        if not (leap - every <= stamp <= leap + FAR and (leap > own) == (stamp > own)):
            leap = tracks.leaps[key] = stamp
        tracks.support[key] = max(tracks.support[key] - 1.0, 0.0)
        is_believed = not tracks.support[key] and stamp - leap > MOVED_ON * every
        if is_far or is_late:
            is_young = tracks.closed[key] * every <= tracks.earliest[key]
            if not (is_believed or (is_young and not tracks.support[key])):
                if not is_far:
                    tracks.lateness_needed = max(tracks.lateness_needed, tracks.closed[key] - interval)
                return IS_FAR if is_far else IS_LATE
            _end_track(tracks, key, own, closings)
            _begin_track(tracks, key, stamp, interval)
        elif is_believed:  # Where events are rare, this one is a leap again, and waits for the next.
            tracks.stamps[key] = min(stamp, leap + STREAM_LAG * every)
            tracks.leaps[key] = stamp if stamp > tracks.stamps[key] else math.nan

    is_newest = interval > _interval(tracks, tracks.latest[key])
    if is_newest or _interval(tracks, tracks.stamps[key]) > _interval(tracks, own):
        tracks.empties[key] = min(tracks.empties[key] + EARNED_EMPTY, MOST_EMPTY)
        tracks.support[key] //= 2.0
    tracks.earliest[key], tracks.latest[key] = (
        min(tracks.earliest[key], stamp),
        max(tracks.latest[key], stamp),
    )
    return int(tracks.numbers[key])


@compiled
def _begin_track(tracks: Tracks, key: int, stamp: float, interval: float) -> None:
    tracks.stamps[key] = tracks.earliest[key] = tracks.latest[key] = stamp
    tracks.closed[key] = min(interval, _due(tracks, stamp))
    tracks.leaps[key], tracks.support[key], tracks.empties[key] = math.nan, 1.0, EARNED_EMPTY
    tracks.numbers[key], tracks.count = tracks.count, tracks.count + 1


@compiled
def _end_track(tracks: Tracks, key: int, end: float, closings: Matrix) -> None:
    _close(tracks, key, _interval(tracks, end), closings)
    closings[tracks.written - 1, UNTIL], closings[tracks.written - 1, ENDED] = math.inf, end
    tracks.stamps[key] = math.nan


@inline
def _follow_watermark(tracks: Tracks, clock: Clock, key: int, closings: Matrix) -> None:
    """Close a key's intervals that are due. While it is silent, its own time goes on with the uptime."""
    own, silence, now = tracks.stamps[key], _silence(tracks, clock, key), _now(tracks, clock)
    sure_silence = max(silence - LEAP * clock.step, 0.0)  # The last round's track_rows may be in both.
    at_least = -math.inf if tracks.is_mixed else own + sure_silence - STREAM_LAG * tracks.every
    closed = _due(tracks, min(max(now, at_least), own + silence))
    if not tracks.empties[key] and sure_silence > tracks.lateness:
        _end_track(tracks, key, own + silence, closings)
    elif closed > tracks.closed[key]:
        _close(tracks, key, closed, closings)


@compiled
def _close(tracks: Tracks, key: int, until: float, closings: Matrix) -> None:
    start = max(tracks.closed[key], _interval(tracks, tracks.earliest[key]))
    length = min(max(until - start, 0.0), tracks.empties[key])
    closing = closings[tracks.written]
    closing[ROW], closing[KEY], closing[TRACK] = tracks.row, key, tracks.numbers[key]
    closing[UNTIL], closing[START], closing[STOP] = until, start, start + length
    closing[ZONE], closing[BEGAN], closing[ENDED] = tracks.offsets[key], tracks.earliest[key], math.inf
    tracks.closed[key], tracks.empties[key] = until, tracks.empties[key] - length
    tracks.written += 1


@inline
def _interval(tracks: Tracks, time: float) -> float:
    return np.floor(time / tracks.every)


@inline
def _due(tracks: Tracks, time: float) -> float:
    """Return the first interval that is still open at a time."""
    return _interval(tracks, time - tracks.lateness)


@inline
def _is_in_scope(tracks: Tracks, key: int) -> bool:
    return not math.isnan(tracks.stamps[key]) and (tracks.is_mixed or tracks.origins[key] == tracks.origin)


@inline
def _now(tracks: Tracks, clock: Clock) -> float:
    return min(clock.now, tracks.others_now) if tracks.is_mixed else clock.now


@inline
def _uptime(tracks: Tracks, clock: Clock) -> float:
    return _now(tracks, clock) if tracks.is_mixed else clock.uptime


@inline
def _silence(tracks: Tracks, clock: Clock, key: int) -> float:
    silence = _uptime(tracks, clock) - tracks.heard_at[key]
    return silence if silence > 0.0 else 0.0

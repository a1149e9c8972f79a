"""The vote on the stream's time.

Rows are taken in *rounds*, in which each key has one vote: its latest stamp. A round ends when every key of
the round before has been heard, or when one of its keys has moved on. The median vote is the stream's time.
"""

import math

from streamrobust.compiler.jit import compiled, inline
from streamrobust.core.order import select

from .census import learn_step, take_census, usual_step
from .state import LEAP, MOVED_ON, Clock

# A minority's leap is believed once its clocks have run on by the least of a share of the leap, a number of
# steps, and a multiple of the stream's uptime. So a burst dated 2099 is not, and half a fleet's restart is.
LEAP_SHARE, MOST_DOUBT, DOUBT_PER_UPTIME = 0.01, 1440.0, 10.0
QUORUM_DECAY = 0.9  # Keys that have gone lose their say over some ten rounds.


@compiled
def tick(clock: Clock, key: int, stamp: float) -> None:
    """Take in one row, of the key that has this slot."""
    round_before, is_new = clock.round, math.isnan(clock.stamps[key])
    if is_new:
        clock.roll[clock.known] = key
        clock.known += 1
    _hear(clock, key, stamp, is_new)
    if clock.heard and (not clock.missing or clock.heard >= clock.most_keys):
        _end_round(clock)
    clock.until_census = max(clock.until_census - 1, 0)
    if not clock.until_census:
        take_census(clock)
        clock.step = clock.fixed_step or usual_step(clock)
    clock.sweep += int(clock.round > round_before)


@inline
def _hear(clock: Clock, key: int, stamp: float, is_new: bool) -> None:
    """Take in a row, after ending the round if the row shows that time has moved on."""
    gap, step = stamp - clock.stamps[key], clock.step
    clock.last_censuses[key] = clock.census
    if gap == 0.0 and clock.expected + clock.heard > 1:
        return  # More rows with one stamp are no further turn.
    run = 0.0
    if is_new:  # Keys that come only once must move time too, so all newcomers share one run.
        clock.first_newcomer = stamp if math.isnan(clock.first_newcomer) else clock.first_newcomer
        run = stamp - clock.first_newcomer if stamp - clock.first_newcomer > MOVED_ON * step else 0.0
    elif clock.last_rounds[key] == clock.round:
        run = clock.runs[key] + (gap if abs(gap) <= LEAP * max(step, clock.steps[key]) else 0.0)
    has_moved_on = run > MOVED_ON * step or (run > 0.5 * step and stamp > clock.now + MOVED_ON * step)
    if has_moved_on and clock.heard:
        _end_round(clock)
    clock.stamps[key], clock.runs[key] = stamp, 0.0 if has_moved_on else run
    clock.furthest = max(clock.furthest, clock.runs[key])
    learn_step(clock, key, gap)

    is_expected = clock.last_rounds[key] == clock.round - 1
    if has_moved_on and is_expected and clock.expected > 1:
        # The key sits the next round out. If it had only run ahead, it would otherwise cut each one short.
        clock.last_rounds[key], clock.missing = 0, clock.missing - 1
    elif clock.last_rounds[key] < clock.round - 1 and stamp <= clock.now + 0.5 * step:
        # The row belongs to the round before, which did not know to wait for it.
        clock.last_rounds[key] = clock.round - 1
        clock.expected, clock.missing = clock.expected + 1, clock.missing + 1
        clock.quorum = max(clock.quorum, clock.expected)
    elif clock.last_rounds[key] < clock.round:
        clock.last_rounds[key], clock.voters[clock.heard] = clock.round, key
        clock.heard, clock.missing = clock.heard + 1, clock.missing - int(is_expected)


@compiled
def _end_round(clock: Clock) -> None:
    votes, reach = clock.work[: clock.heard], LEAP * clock.step
    for seat in range(clock.heard):
        votes[seat] = clock.stamps[clock.voters[seat]]
    median = select(votes, (clock.heard - 1) // 2)
    if median < clock.now - reach:  # Half of the keys are too few to turn time back.
        median = select(votes, clock.heard // 2)

    run, was_leap = median - clock.median, abs(clock.median - clock.now) > reach
    clock.median, patience = median, max(MOVED_ON * clock.step, clock.least_run)
    if math.isnan(clock.now):
        _advance(clock, median, 0.0)
    elif abs(median - clock.now) <= reach:
        if median > clock.now:
            _advance(clock, median, median - clock.now)
    elif not was_leap or run < -reach or (median - run < clock.now < median):
        clock.since_leap, clock.leap_round = 0.0, clock.round
    else:  # Rows that come in short bursts run on by leaps.
        clock.since_leap += run if run <= reach else patience
        if clock.since_leap > max(patience, _doubt(clock, median - clock.now)):
            _advance(clock, median, clock.step)

    expected = _end_of_step(clock)
    for seat in range(expected, clock.heard):
        clock.last_rounds[clock.voters[seat]] = 0
    clock.round, clock.first_newcomer, clock.furthest = clock.round + 1, math.nan, 0.0
    clock.expected, clock.missing, clock.heard = expected, expected, 0


@inline
def _end_of_step(clock: Clock) -> int:
    """Return the seat at which a round crossed into the next step of a grid, or else its length.

    The next round waits only for the keys before that seat, and so ends where the step does.
    """
    stamps, voters, half = clock.stamps, clock.voters, 0.5 * clock.step
    if half < stamps[voters[clock.heard - 1]] - stamps[voters[0]] < MOVED_ON * clock.step:
        for seat in range(1, clock.heard):
            if stamps[voters[seat]] - stamps[voters[seat - 1]] > half:
                return seat
    return clock.heard


@inline
def _advance(clock: Clock, now: float, elapsed: float) -> None:
    clock.now, clock.uptime = now, clock.uptime + elapsed
    clock.quorum = max(clock.heard, QUORUM_DECAY * clock.quorum)


@inline
def _doubt(clock: Clock, leap: float) -> float:
    """Return how far this round's keys must have run on from a leap before it is believed."""
    if 2 * clock.heard > clock.quorum:
        return 0.0
    if leap < 0.0 and clock.uptime > LEAP_SHARE * -leap:
        return math.inf  # These keys are catching up, as with a backlog or in a file that is sorted by key.
    return min(LEAP_SHARE * abs(leap), MOST_DOUBT * clock.step, DOUBT_PER_UPTIME * clock.uptime)

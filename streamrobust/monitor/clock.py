"""The one rule for which times to trust: the keys vote, and a leap counts once their clocks run on from it.

Rows are taken in *rounds*, in which each key has one vote: its latest stamp. A round ends when every key of
the round before has been heard, or when one of its keys has moved on. The median vote is the stream's time.
"""

import math
from collections.abc import Iterable

import msgspec
import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline, kernel
from streamrobust.compiler.state import State, array, scratch, upto
from streamrobust.core.order import select
from streamrobust.pipeline.keys import MAX_KEYS
from streamrobust.pipeline.read.cells import Labels
from streamrobust.pipeline.stages import GatherStage

from .rows import MonitorRows

DEFAULT_STEP = 60.0  # A step has so many seconds until the stamps show otherwise, or if there are none.
LEAP = 5.0  # A move of more steps than this is a leap. Of Poisson arrivals, one gap in 150 is so long.
MOVED_ON = 1.5  # Time has moved on by two steps, give or take some jitter, once it has gone this far.
LEAP_SHARE = 0.01  # A minority's leap is believed once its clocks have run on by this share of the leap,
MOST_DOUBT = 1440.0  # or by this many steps,
DOUBT_PER_UPTIME = 10.0  # or for this many times as long as the stream had run before.
QUORUM_DECAY = 0.9  # Keys that have gone lose their say over some ten rounds.
STEP_MEMORY = 16  # A key's step is a mean over this many gaps.
PACEMAKERS = 3  # The usual step is the shortest that this many keys keep, so that one can be outvoted.
RECENT, FORGOTTEN = 4, 64  # An overdue key is active, and then remembered, for this many censuses.
NOW, UPTIME, SWEEP, STEP = range(4)


class Clock(State):
    """The time of one stream, in seconds, and what is known of its keys' own clocks."""

    now: float = math.nan
    uptime: float
    sweep: int
    step: float = DEFAULT_STEP
    median: float = math.nan  # The last round's vote, believed or not.
    since_leap: float  # How far the votes have run on from a leap that is not yet believed.
    quorum: float  # The number of keys that have lately voted in one round.
    untimed: float  # The stamp of the last row, in a stream without times.

    round: int = 2  # A key whose last round is 0 is then in neither this one nor the one before.
    expected: int  # The keys of the round before,
    missing: int  # and those of them that have yet to be heard.
    first_newcomer: float = math.nan  # The stamp of this round's first unknown key.
    heard: int = upto("keys")
    voters: Ints = array("keys", below="keys")

    # A census comes after as many rows as there are keys, so it costs a constant for each row.
    census: int
    until_census: int
    active: int = 1
    known: int = upto("keys")
    roll: Ints = array("keys", below="keys")

    stamps: Floats = array("keys", fill=math.nan)  # NaN marks a slot that is free.
    runs: Floats = array("keys")  # How far each key has run on in this round, leaps apart.
    steps: Floats = array("keys")
    last_gaps: Floats = array("keys")
    gap_counts: Ints = array("keys")
    last_rounds: Ints = array("keys")
    last_censuses: Ints = array("keys")
    work: Floats = scratch("keys")


@kernel
def keep_time(clock: Clock, slots: Ints, stamps: Floats, step: float, most_keys: int, found: Matrix) -> None:
    """Give the clock's readings after each row. A `step` of 0 is learned, and `stamps` may be empty."""
    clock.step = step or clock.step
    for i in range(len(slots)):
        key, round_before = slots[i], clock.round
        is_new = math.isnan(clock.stamps[key])
        if is_new:
            clock.roll[clock.known] = key
            clock.known += 1
        elif not len(stamps):
            clock.untimed += clock.step / clock.active
        _hear(clock, key, stamps[i] if len(stamps) else clock.untimed, is_new)
        if clock.heard and (not clock.missing or clock.heard >= 2 * most_keys):
            _end_round(clock)
        clock.until_census = max(clock.until_census - 1, 0)
        if not clock.until_census:
            _take_census(clock, most_keys)
            clock.step = step or _usual_step(clock)
        clock.sweep += int(clock.round > round_before)
        found[NOW, i], found[UPTIME, i] = clock.now, clock.uptime
        found[SWEEP, i], found[STEP, i] = clock.sweep, clock.step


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
    _learn_step(clock, key, gap)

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


@inline
def _learn_step(clock: Clock, key: int, gap: float) -> None:
    """Keep a running mean of a key's gaps. A long one counts in full only after another."""
    if gap > 0.0:
        count, step = min(clock.gap_counts[key] + 1, STEP_MEMORY), clock.steps[key]
        if count <= 2:  # One wrong stamp lengthens only one of the first two gaps.
            clock.steps[key] = min(step, gap) if count == 2 else gap
        else:
            clock.steps[key] += (min(gap, LEAP * max(step, clock.last_gaps[key])) - step) / count
        clock.gap_counts[key] = count
    clock.last_gaps[key] = gap if gap > 0.0 else 0.0


@compiled
def _end_round(clock: Clock) -> None:
    votes, reach = clock.work[: clock.heard], LEAP * clock.step
    for seat in range(clock.heard):
        votes[seat] = clock.stamps[clock.voters[seat]]
    median = select(votes, (clock.heard - 1) // 2)
    if median < clock.now - reach:  # Half of the keys are too few to turn time back.
        median = select(votes, clock.heard // 2)

    run, clock.median = median - clock.median, median
    if math.isnan(clock.now):
        _advance(clock, median, 0.0)
    elif abs(median - clock.now) <= reach:
        clock.since_leap = 0.0
        if median > clock.now:
            _advance(clock, median, median - clock.now)
    else:
        clock.since_leap = clock.since_leap + run if abs(run) <= reach else 0.0
        if clock.since_leap > max(MOVED_ON * clock.step, _doubt(clock, median - clock.now)):
            _advance(clock, median, clock.step)

    expected = _end_of_step(clock)
    for seat in range(expected, clock.heard):
        clock.last_rounds[clock.voters[seat]] = 0
    clock.round, clock.first_newcomer = clock.round + 1, math.nan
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
    clock.now, clock.uptime, clock.since_leap = now, clock.uptime + elapsed, 0.0
    clock.quorum = max(clock.heard, QUORUM_DECAY * clock.quorum)


@inline
def _doubt(clock: Clock, leap: float) -> float:
    """Return how far this round's keys must have run on from a leap before it is believed."""
    if 2 * clock.heard > clock.quorum:
        return 0.0
    if leap < 0.0 and clock.uptime > LEAP_SHARE * -leap:
        return math.inf  # These keys are catching up, as with a backlog or in a file that is sorted by key.
    return min(LEAP_SHARE * abs(leap), MOST_DOUBT * clock.step, DOUBT_PER_UPTIME * clock.uptime)


@compiled
def _take_census(clock: Clock, most_keys: int) -> None:
    """Count the active keys, and forget those that are long gone, or sooner if there are too many."""
    kept, active, is_crowded = 0, 0, clock.known > 2 * most_keys
    for place in range(clock.known):
        key = clock.roll[place]
        missed, is_active = clock.census - clock.last_censuses[key], _is_active(clock, key)
        is_kept = missed == 0 if is_crowded else is_active or missed < FORGOTTEN
        if is_kept or clock.last_rounds[key] == clock.round:
            clock.roll[kept] = key
            kept, active = kept + 1, active + int(is_active)
        else:
            clock.stamps[key], clock.steps[key] = math.nan, 0.0
            clock.gap_counts[key], clock.last_rounds[key] = 0, 0
    clock.known, clock.active = kept, max(active, 1)
    clock.census, clock.until_census = clock.census + 1, min(kept, 2 * most_keys)


@inline
def _is_active(clock: Clock, key: int) -> bool:
    is_on_time = abs(clock.median - clock.stamps[key]) <= LEAP * (clock.steps[key] or DEFAULT_STEP)
    return is_on_time or clock.census - clock.last_censuses[key] < RECENT


@compiled
def _usual_step(clock: Clock) -> float:
    """Go by the fastest keys, so that rare ones hold nothing up. Until steps are sure, take their median."""
    for least in (STEP_MEMORY, 2):
        count = 0
        for place in range(clock.known):
            key = clock.roll[place]
            if clock.gap_counts[key] >= least and _is_active(clock, key):
                clock.work[count] = clock.steps[key]
                count += 1
        if count >= min(PACEMAKERS, clock.active) or (count and least == 2):
            rank = min(count // 2, PACEMAKERS - 1) if least == STEP_MEMORY else count // 2
            return select(clock.work[:count], rank)
    return clock.step


class KeyedClock(msgspec.Struct):
    """A clock, and the slot that each key has in its arrays."""

    clock: Clock = msgspec.field(default_factory=Clock)
    slots: dict[str, int] = {}

    def read(self, keys: Labels, stamps: Floats, step: float, most_keys: int) -> Matrix:
        """Take in rows, and return the readings `NOW`, `UPTIME`, `SWEEP` and `STEP` after each."""
        found = np.empty((4, len(keys.codes)))
        keep_time(self.clock, self._slots_of(keys.texts)[keys.codes], stamps, step, most_keys, found)
        return found

    def _slots_of(self, keys: list[str]) -> Ints:
        try:
            return np.array([self.slots[key] for key in keys], np.int64)
        except KeyError:
            pass
        clock = self.clock
        is_free = np.isnan(clock.stamps).tolist()
        self.slots = slots = {key: slot for key, slot in self.slots.items() if not is_free[slot]}
        new = [key for key in keys if key not in slots]
        if len(slots) + len(new) > len(is_free):
            clock.resize("keys", len(slots) + len(new))
        slots.update(zip(new, np.flatnonzero(np.isnan(clock.stamps)).tolist(), strict=False))
        return np.array([slots[key] for key in keys], np.int64)


class StreamClockState(msgspec.Struct):
    origins: dict[int, KeyedClock] = {}


class StreamClock(GatherStage[MonitorRows]):
    """Fills in the rows' `now`, `uptime`, `sweep` and `step`, from a clock for each origin.

    Parameters
    ----------
    step
        The seconds between a key's rows, where that is known.
    """

    name = "stream clock"

    def __init__(self, step: float | None, max_keys: int) -> None:
        self.state = StreamClockState()
        self._step, self._most_keys = step or 0.0, max(max_keys, MAX_KEYS)

    def gather(self, rows: MonitorRows) -> Iterable[MonitorRows]:
        if len(rows):
            origins, step = self.state.origins, self._step if len(rows.times) else DEFAULT_STEP
            clock = origins.get(rows.origin) or origins.setdefault(rows.origin, KeyedClock())
            found = clock.read(rows.keys, rows.times / 1e6, step, self._most_keys)
            rows.now, rows.uptime, rows.step = found[NOW], found[UPTIME], found[STEP]
            rows.sweep = found[SWEEP].astype(np.int64)
        return [rows]

    def holds_rows(self) -> bool:
        return False

    def flush(self) -> Iterable[MonitorRows]:
        return []

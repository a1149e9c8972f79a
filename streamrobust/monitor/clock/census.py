"""Which keys are active, and how long a step of the stream usually is."""

import math

from streamrobust.compiler.jit import compiled, inline
from streamrobust.core.order import select

from .state import DEFAULT_STEP, LEAP, Clock

STEP_MEMORY = 16  # A key's step is a mean over this many gaps.
PACEMAKERS = 3  # The usual step is the shortest that this many keys keep, so that one can be outvoted.
RECENT, FORGOTTEN = 4, 64  # An overdue key is active, and then remembered, for this many censuses.


@inline
def learn_step(clock: Clock, key: int, gap: float) -> None:
    """Keep a running mean of a key's gaps. A long one counts in full only after another."""
    clock.steps_forward += int(gap > 0.0)
    clock.steps_back += int(gap < 0.0)
    if gap > 0.0:
        count, step = min(clock.gap_counts[key] + 1, STEP_MEMORY), clock.steps[key]
        if count <= 2:  # One wrong stamp lengthens only one of the first two gaps.
            clock.steps[key] = min(step, gap) if count == 2 else gap
        else:
            clock.steps[key] += (min(gap, LEAP * max(step, clock.last_gaps[key])) - step) / count
        clock.gap_counts[key] = count
    clock.last_gaps[key] = gap if gap > 0.0 else 0.0


@compiled
def take_census(clock: Clock) -> None:
    """Count the active keys, and forget those that are long gone, or sooner if there are too many."""
    kept, active, is_crowded = 0, 0, clock.known > clock.most_keys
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
    clock.census, clock.until_census = clock.census + 1, min(kept, clock.most_keys)


@inline
def _is_active(clock: Clock, key: int) -> bool:
    is_on_time = abs(clock.median - clock.stamps[key]) <= LEAP * (clock.steps[key] or DEFAULT_STEP)
    return is_on_time or clock.census - clock.last_censuses[key] < RECENT


@compiled
def usual_step(clock: Clock) -> float:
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

"""What the clock of one stream keeps."""

import math
from typing import Any

import msgspec
import numpy as np

from streamrobust.compiler.jit import Floats, Ints
from streamrobust.compiler.state import State, array, scratch, setting, upto
from streamrobust.pipeline.keys import MAX_KEYS, places_in

DEFAULT_STEP = 60.0  # A step has this many seconds until the stamps show otherwise, or if there are none.
LEAP = 5.0  # A move of more steps than this is a leap. Of Poisson arrivals, one gap in 150 is so long.
MOVED_ON = 1.5  # Time has moved on by two steps, give or take some jitter, once it has gone this far.


class Clock(State):
    """The time of one stream, in seconds, and what is known of its keys' own clocks."""

    fixed_step: float = setting()  # With 0, the step is learned.
    least_run: float = setting()  # No leap is believed until clocks have run on from it this far.
    most_keys: int = setting()

    now: float = math.nan
    uptime: float
    sweep: int
    step: float = DEFAULT_STEP
    median: float = math.nan  # The last round's vote, believed or not.
    since_leap: float  # How far the votes have run on from a leap that is not yet believed.
    leap_round: int  # The round that first voted for it.
    quorum: float  # The number of keys that have lately voted in one round.
    steps_forward: int  # These two count the moves of the keys' own stamps.
    steps_back: int
    untimed: float  # The stamp of the last row, in a stream without times.

    round: int = 2  # A key whose last round is 0 is then in neither this one nor the one before.
    expected: int  # The number of keys that the round waits for.
    missing: int  # Those of them that have yet to be heard.
    first_newcomer: float = math.nan  # The stamp of this round's first unknown key.
    furthest: float  # The longest of the keys' `runs`.
    heard: int = upto("keys")
    voters: Ints = array("keys", below="keys")  # The slots of the keys that have been heard, in order.

    # A census comes after as many rows as there are keys, so it costs a constant for each row.
    census: int
    until_census: int
    active: int = 1
    known: int = upto("keys")
    roll: Ints = array("keys", below="keys")  # The slots of the keys that are known.

    stamps: Floats = array("keys", fill=math.nan)  # NaN marks a slot that is free.
    runs: Floats = array("keys")  # How far each key has run on in this round, leaps apart.
    steps: Floats = array("keys")
    last_gaps: Floats = array("keys")
    gap_counts: Ints = array("keys")
    last_rounds: Ints = array("keys")
    last_censuses: Ints = array("keys")
    work: Floats = scratch("keys")


class KeyedClock(msgspec.Struct):
    """A clock, and the slot that each key has in its arrays."""

    clock: Clock = msgspec.field(default_factory=Clock)
    slots: dict[str, int] = {}

    def prepare(self, max_keys: int, fixed_step: float, least_run: float = 0.0) -> None:
        clock = self.clock
        clock.fixed_step, clock.least_run, clock.step = fixed_step, least_run, fixed_step or clock.step
        clock.most_keys = 2 * max(max_keys, MAX_KEYS)


def slots_of(keys: list[str], slots: dict[str, int], state: Any) -> Ints:
    """Return each key's slot in a state's arrays. A new key takes one whose `stamps` is NaN, or adds one."""
    found = places_in(slots, keys)
    if new := [keys[i] for i in np.flatnonzero(found < 0).tolist()]:
        is_free, present = np.isnan(state.stamps).tolist(), set(keys)
        for key in [key for key, slot in slots.items() if is_free[slot] and key not in present]:
            del slots[key]
        if len(slots) + len(new) > len(is_free):
            state.resize("keys", len(slots) + len(new))
        slots.update(zip(new, sorted(set(range(len(state.stamps))) - set(slots.values())), strict=False))
    return places_in(slots, keys) if new else found

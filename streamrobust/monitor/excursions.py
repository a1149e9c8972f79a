"""Each field's excursion from where it was before an incident: when it began, how deep it is, when it ends.

An incident *holds* a field. The field's reference is what was expected of it at the start, carried on along
its cycle. A CUSUM test tells whether it is still away or back, and it is let go after `CALM` calm rows.
"""

import math

from streamrobust.anomaly.series.magnitude import NOTABLE
from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array

CALM = 30.0  # rows
BACK = 3.0  # the sum of evidence at which a field is back. A row gives 1 at most,
ROW_EVIDENCE = 3.0  # for this log-likelihood ratio
DEPTH_MEMORY = 8.0
CLEAR = 3.0  # deviations from the reference, at which a row counts towards the depth
CREEP = 0.25  # deviations by which the second half of a period lies further out, if the field still moves
GOING, WORSE, RETURNED, SETTLED = range(4)  # news of a field
ROW, TIME = range(2)


class Excursions(State):
    """The first slot stands for all categories."""

    holder: Floats = array("1+fields")  # the number of the incident, or 0
    paged: Floats = array("1+fields")  # 1 once the field has been critical in it
    news: Floats = array("1+fields")
    level: Floats = array("1+fields")  # the reference, less the season
    depth: Floats = array("1+fields")  # a geometric mean of the departures, with their sign
    samples: Floats = array("1+fields")
    told: Floats = array("1+fields")  # the greatest departure that has been reported
    back: Floats = array("1+fields")
    calm: Floats = array("1+fields")
    away: Floats = array("1+fields")  # rows
    since: Floats = array("1+fields")  # the clock at the start of this period
    halves: Matrix = array("1+fields", 4)  # of the period: the rows and the sum of departures in each
    end: Matrix = array("1+fields", 2)
    # Of every field, held or not.
    size: Floats = array("1+fields")  # in the last row
    start: Matrix = array("1+fields", 2)  # of the run of notable sizes
    muted: Floats = array("1+fields")  # 1 while the baseline catches up with a field that was let go


@inline
def note_size(state: Excursions, slot: int, magnitude: float, drift: float, row: float, time: float) -> float:
    """Return the larger of the two, with its sign. An excursion starts where that is notable, or doubles."""
    if state.muted[slot]:
        state.muted[slot], drift = 1.0 if abs(drift) > NOTABLE else 0.0, 0.0
    size, last = drift if abs(drift) > abs(magnitude) else magnitude, state.size[slot]
    if last < NOTABLE or abs(size) > 2.0 * last:
        state.start[slot, ROW], state.start[slot, TIME] = row, time
    state.size[slot] = abs(size)
    return size


@compiled
def begin(state: Excursions, slot: int, level: float, departure: float, clock: float) -> None:
    state.level[slot], state.depth[slot], state.told[slot] = level, departure, abs(departure)
    state.samples[slot] = state.away[slot] = 1.0
    state.back[slot] = state.calm[slot] = state.paged[slot] = 0.0
    _start_period(state, slot, clock)


@inline
def _start_period(state: Excursions, slot: int, clock: float) -> None:
    state.since[slot] = clock
    for part in range(4):
        state.halves[slot, part] = 0.0


@compiled
def follow(state: Excursions, slot: int, departure: float, error: float, spread: float, is_hot: bool) -> bool:
    """Take in a held field's departure from its reference and its error, and return whether it is away.

    A row is hot if it alerts or is large. One with an error but no departure is the field's recovery.
    """
    size, depth, back = abs(departure), abs(state.depth[slot]), state.back[slot]
    is_clear = max(CLEAR * spread, 0.5 * abs(error)) < size < math.inf
    if is_hot and is_clear:
        samples = state.samples[slot] = min(state.samples[slot] + 1.0, DEPTH_MEMORY)
        depth = depth * math.exp(math.log(size / depth) / samples) if 0.0 < size / depth < math.inf else size
        state.depth[slot], back = math.copysign(depth, departure), 0.0
    elif back < BACK and departure == departure:
        sharpness = min(depth / spread, 1e6) if spread > 0.0 else 1e6
        evidence = (0.5 - departure / state.depth[slot]) * sharpness * sharpness / ROW_EVIDENCE
        back = max(0.0, back + max(-1.0, min(evidence, 1.0))) if evidence == evidence else BACK
    is_away = back == 0.0 and departure == departure
    if is_away and is_clear and size >= 2.0 * max(state.told[slot], CLEAR * spread):
        state.news[slot], state.told[slot] = WORSE, size
    state.back[slot], state.calm[slot] = back, 0.0 if is_hot or is_away else state.calm[slot] + 1.0
    state.away[slot] += is_away
    if state.calm[slot] >= CALM and not (0.0 < back < BACK and departure == departure):
        state.news[slot] = RETURNED
    return is_away


@compiled
def settle(
    state: Excursions, slot: int, departure: float, spread: float, clock: float, period: float, is_hot: bool
) -> None:
    """Let go of a field that has been held for a `period`, unless it is still moving away, as a leak does."""
    halves, age, depth = state.halves[slot], clock - state.since[slot], abs(state.depth[slot])
    outward = departure if state.depth[slot] > 0.0 else -departure
    half = 2 if halves[0] >= 0.5 * CALM and age >= 0.5 * period else 0
    halves[half] += 1.0
    halves[half + 1] += max(-depth, min(outward, CLEAR * depth)) if outward == outward else depth
    if age < 0.0:
        state.since[slot] = clock
    elif age >= period and halves[2] >= 0.5 * CALM and not is_hot:
        is_away, creep = state.back[slot] < BACK, halves[3] / halves[2] - halves[1] / halves[0]
        if is_away and creep > max(CREEP * spread, depth / CALM):
            _start_period(state, slot, clock)
        else:
            state.news[slot] = SETTLED if is_away else RETURNED

"""Each field's excursion from where it was before an incident: when it began, how deep it is, when it ends.

An incident *holds* a field. The field's reference is what was expected of it at the start, carried on along
its cycle. A CUSUM test tells whether it is still away or back, and it is let go after `CALM` calm rows.
"""

import math

from streamrobust.anomaly.series.cycles import DAY, DAYS
from streamrobust.anomaly.series.magnitude import NOTABLE, RATES, SLOW
from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array

CALM = 30.0  # rows
BACK = 3.0  # the sum of evidence at which a field is back. A row gives 1 at most,
ROW_EVIDENCE = 3.0  # for this log-likelihood ratio
DEPTH_MEMORY = 8.0
CLEAR = 3.0  # deviations from the reference, at which a row counts towards the depth
CREEP = 0.25  # deviations by which the second half of a period lies further out, if the field still moves
GOING, WORSE, RETURNED, SETTLED = range(4)  # news of a field
MOST_MUTED = 1.0 / RATES[SLOW]  # rows: the memory of the drift
TREND_AGE = 2.0 * DAY
REMEMBERED = DAYS * DAY  # for so long, the end of a regime is a recovery
ROW, TIME = range(2)
LEVEL, DEPTH, UNTIL = range(3)


class Excursions(State):
    """The first slot stands for all categories."""

    holder: Floats = array("1+fields")  # the number of the incident, or 0
    paged: Floats = array("1+fields")  # 1 once the field has been critical in it
    news: Floats = array("1+fields")
    level: Floats = array("1+fields")  # the reference, less the season
    depth: Floats = array("1+fields")  # a geometric mean of the departures, with their sign
    reference: Floats = array("1+fields")  # its size when the depth was last measured
    samples: Floats = array("1+fields")
    told: Floats = array("1+fields")  # the greatest departure that has been reported
    back: Floats = array("1+fields")
    calm: Floats = array("1+fields")
    away: Floats = array("1+fields")  # rows
    since: Floats = array("1+fields")  # the clock at the start of this period
    halves: Matrix = array("1+fields", 4)  # of the period: the rows and the sum of departures in each
    trend: Floats = array("1+fields")  # seconds for which it has kept moving away
    reach: Floats = array("1+fields")  # how far it had come by the last period,
    season: Floats = array("1+fields")  # and the season then
    end: Matrix = array("1+fields", 2)
    # Of every field, held or not.
    size: Floats = array("1+fields")  # in the last row
    start: Matrix = array("1+fields", 2)  # of the run of notable sizes
    muted: Floats = array("1+fields")  # calm rows until the drift of a field that was let go counts again
    former: Matrix = array("1+fields", 3, fill=-math.inf)  # the regime before the last change


@inline
def note_size(state: Excursions, slot: int, magnitude: float, drift: float, row: float, time: float) -> float:
    """Return the larger of the two, with its sign. An excursion starts where that is notable, or doubles."""
    if state.muted[slot]:
        state.muted[slot], drift = max(0.0, state.muted[slot] - (abs(drift) <= NOTABLE)), 0.0
    size, last = drift if abs(drift) > abs(magnitude) else magnitude, state.size[slot]
    if last < NOTABLE or abs(size) > 2.0 * last:
        state.start[slot, ROW], state.start[slot, TIME] = row, time
    state.size[slot] = abs(size)
    return size


@compiled
def begin(state: Excursions, slot: int, level: float, departure: float, clock: float) -> None:
    state.level[slot], state.depth[slot], state.told[slot] = level, departure, abs(departure)
    state.samples[slot] = state.away[slot] = 1.0
    state.reference[slot] = state.trend[slot] = state.reach[slot] = 0.0
    state.back[slot] = state.calm[slot] = state.paged[slot] = 0.0
    _start_period(state, slot, clock)


@inline
def _start_period(state: Excursions, slot: int, clock: float) -> None:
    state.since[slot] = clock
    for part in range(4):
        state.halves[slot, part] = 0.0


@inline
def depth_at(state: Excursions, slot: int, reference: float) -> float:
    """Return the depth, less where the cycle is lower: traffic that falls to a tenth loses less by night."""
    share = abs(reference) / state.reference[slot]
    return state.depth[slot] * share if share < 1.0 else state.depth[slot]


@compiled
def follow(
    state: Excursions, slot: int, value: float, season: float, error: float, spread: float, is_hot: bool
) -> bool:
    """Take in a held field's reading and its error, and return whether it is away.

    A row is hot if it alerts or is large. One with an error but no departure is the field's recovery.
    """
    reference = season + state.level[slot]
    departure, back = value - reference, state.back[slot]
    size, depth = abs(departure), abs(depth_at(state, slot, reference))
    is_clear = max(CLEAR * spread, 0.5 * abs(error)) < size < math.inf
    if is_hot and is_clear:
        samples = state.samples[slot] = min(state.samples[slot] + 1.0, DEPTH_MEMORY)
        depth = depth * math.exp(math.log(size / depth) / samples) if 0.0 < size / depth < math.inf else size
        state.depth[slot], state.reference[slot], back = math.copysign(depth, departure), abs(reference), 0.0
    elif departure == departure:
        sharpness = min(depth / spread, 1e6) if spread > 0.0 else 1e6
        evidence = (
            (0.5 - departure / math.copysign(depth, state.depth[slot])) * sharpness * sharpness / ROW_EVIDENCE
        )
        back = max(0.0, min(back + max(-1.0, min(evidence, 1.0)), 2 * BACK)) if evidence == evidence else BACK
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
    state: Excursions,
    slot: int,
    value: float,
    season: float,
    spread: float,
    clock: float,
    period: float,
    is_hot: bool,
) -> None:
    """Let go of a field that has been held for a `period`, unless it is still moving away, as a leak does.

    The daily cycle soon takes in a trend, so one that has lasted is followed by whole days of plain values.
    """
    halves, age, depth = state.halves[slot], clock - state.since[slot], abs(state.depth[slot])
    departure = value - season - state.level[slot]
    if state.trend[slot] >= TREND_AGE:
        departure, period = (
            value - state.level[slot] - state.season[slot],
            2.0 * DAY * math.ceil(0.5 * period / DAY),
        )
    outward = departure if state.depth[slot] > 0.0 else -departure
    reach = max(depth, state.reach[slot])
    half = 2 if halves[0] >= 0.5 * CALM and age >= 0.5 * period else 0
    halves[half] += 1.0
    halves[half + 1] += max(-reach, min(outward, CLEAR * reach)) if outward == outward else reach
    if age < 0.0:
        state.since[slot] = clock
    elif age >= period and halves[2] >= 0.5 * CALM and not is_hot:
        is_away, creep = state.back[slot] < BACK, halves[3] / halves[2] - halves[1] / halves[0]
        if is_away and creep > max(CREEP * spread, depth / CALM):
            state.reach[slot], state.season[slot] = halves[3] / halves[2], season
            state.trend[slot] += age
            _start_period(state, slot, clock)
        else:
            state.news[slot] = SETTLED if is_away else RETURNED


@compiled
def release(state: Excursions, slot: int, clock: float) -> None:
    """Let a field go, by its `news`. Its baseline needs about as long to recover as the field was away."""
    has_settled = state.news[slot] == SETTLED
    if has_settled or state.paged[slot]:
        state.muted[slot] = max(state.muted[slot], min(state.away[slot], MOST_MUTED))
    if has_settled:
        former = state.former[slot]
        former[LEVEL], former[DEPTH], former[UNTIL] = state.level[slot], state.depth[slot], clock + REMEMBERED


@inline
def is_recovery(state: Excursions, slot: int, value: float, season: float, size: float, clock: float) -> bool:
    """Tell whether a notable reading is back where the field was before its last change of regime."""
    former = state.former[slot]
    if not clock < former[UNTIL] or abs(size) < NOTABLE or size * former[DEPTH] > 0.0:
        return False
    return abs(value - season - former[LEVEL]) < 0.5 * abs(former[DEPTH])

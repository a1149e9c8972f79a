"""`--peers`: each key beside its like at the same time. That takes no history, so it needs no warm-up.

A value's size is |value − median| / (3σ + a tenth of the median), by the peers' median and MAD in the
last sweep.
"""

import math

from streamrobust.anomaly.series.scoring import SPREAD
from streamrobust.compiler.jit import Cube, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array
from streamrobust.core.order import MAD_TO_SIGMA, median

from ..incidents.episodes import (
    ENDED,
    NONE,
    UNLIKE,
    Episodes,
    begin,
    describe,
    extend,
    find,
    note_update,
    worsen,
)
from ..incidents.readings import Readings, detail, is_worth, may_be_critical
from ..incidents.recovery import CALM_ROWS
from ..incidents.severity import NOTICED_MAGNITUDE
from .routine import LASTING, Routine
from .standing_out import scale_of

SAMPLE = 63  # The median of so many peers is known to a sixth of their spread.
FEWEST_PEERS = 3  # With fewer, there is no majority.
UNLIKE_ROWS = 8.0  # A key must be unlike its peers for so many rows on end. Its past shows quicker faults.
CRITICAL_UNLIKENESS = 2.0  # That is six deviations and a fifth of the level.
RISE = 0.25  # A size falls at once and rises by this share of a step, so that no blip sets it.


class Peers(State):
    sample: Cube = array("fleets", "1+fields", SAMPLE)
    sampled: Matrix = array("fleets", "1+fields")
    centre: Matrix = array("fleets", "1+fields", fill=math.nan)
    scale: Matrix = array("fleets", "1+fields")
    sweep: Ints = array("fleets")  # The one that the sample is of.


class Unlikeness(State):
    rows: Matrix = array("keys", "1+fields")  # On end, with the sign of the side.
    size: Matrix = array("keys", "1+fields")


@compiled
def compare(peers: Peers, unlike: Unlikeness, episodes: Episodes, routine: Routine, rows: Readings) -> None:
    """Add the row in hand to its fleet's sample, and follow the fields in which it is unlike the last one."""
    fleet, key = rows.fleet, rows.key
    if peers.sweep[fleet] != rows.sweep[rows.i]:
        _summarise(peers, fleet)
        peers.sweep[fleet] = rows.sweep[rows.i]
    for slot in range(1, 1 + rows.values.shape[1]):
        value, centre = rows.values[rows.i, slot - 1], peers.centre[fleet, slot]
        if value != value:
            continue
        peers.sample[fleet, slot, _place(peers.sampled[fleet, slot])] = value
        peers.sampled[fleet, slot] += 1.0
        blips = routine.level[fleet, slot, LASTING]
        scale = max(peers.scale[fleet, slot], blips if blips < math.inf else 0.0)
        scale = max(scale, scale_of(detail(rows, slot, SPREAD), 0.0))  # The MAD of small counts is 0.
        size = min(abs(value - centre) / scale, 1e6) if value != centre else 0.0
        side = math.copysign(1.0, value - centre) if size >= 1.0 else 0.0
        run = unlike.rows[key, slot] = side + (
            unlike.rows[key, slot] if unlike.rows[key, slot] * side > 0 else 0
        )
        before = unlike.size[key, slot] if abs(run) > 1.0 else size
        size = unlike.size[key, slot] = min(size, before + RISE * (size - before))

        magnitude = size / CRITICAL_UNLIKENESS * rows.table.sensitivity[rows.policy]
        counts = (
            abs(run) >= UNLIKE_ROWS
            and may_be_critical(rows, slot, side)
            and is_worth(rows, slot, value, centre)
        )
        episode = find(episodes, key, slot, UNLIKE)
        if episode == NONE and counts and magnitude >= NOTICED_MAGNITUDE:
            episode = begin(episodes, key, slot, UNLIKE, rows.positions[rows.i], rows.times[rows.i], rows.age)
        if episode != NONE and abs(run) >= UNLIKE_ROWS / 2:
            extend(episodes, episode, rows)
            describe(episodes, episode, value, centre, size if counts else 0.0)
            worsen(episodes, episode, rows, magnitude if counts else 0.0)
        elif episode != NONE:
            episodes.calm[episode] += 1.0
            if episodes.calm[episode] >= CALM_ROWS:
                note_update(episodes, episode, ENDED)


@inline
def _place(count: float) -> int:
    return int(count) % SAMPLE if 0.0 <= count < 1e15 else 0


@compiled
def _summarise(peers: Peers, fleet: int) -> None:
    for slot in range(1, peers.sample.shape[1]):
        if peers.sampled[fleet, slot] >= FEWEST_PEERS:
            sample = peers.sample[fleet, slot, : int(min(peers.sampled[fleet, slot], SAMPLE))]
            centre = peers.centre[fleet, slot] = median(sample)
            for peer in range(len(sample)):
                sample[peer] = abs(sample[peer] - centre)
            peers.scale[fleet, slot] = scale_of(MAD_TO_SIGMA * median(sample), centre)
        else:
            peers.centre[fleet, slot] = math.nan
        peers.sampled[fleet, slot] = 0.0

"""Robust standardisation of each field: z = (value − median) / scale, and a logarithm far from the bulk."""

import math
from http import HTTPStatus

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, splat, store, where
from streamrobust.compiler.state import State, array, setting

from ..core.algebra import multiply
from ..core.fields import ABSENT, Fields, absent_value
from ..core.order import select
from .sample import Sample

FEWEST_VALUES = 16  # A field is judged once it has this many values.
ENOUGH_VALUES = 256  # A median needs no more values than this.
EDGE_SHARE = 0.1  # This share of the values lie beyond each edge of the bulk.
WIDEST = 1e4  # An edge more deviations than this from the centre would cost the distances their precision.
SENTINEL = 30.0  # An edge that is this many times the other values' gaps away is no reading.
MARGIN = 2.0  # Values count by their logarithm from this many deviations past an edge.
SOFTNESS = 4.0  # Each further factor of e then counts as this many deviations.

# A long tail, as of rainfall or latency, would make faults in every other field look ordinary. So on such a
# side the logarithm starts at one deviation. It takes twice the default `contamination`, which faults do
# not reach.
FAR = 1.25  # Beyond this many deviations lie 12% of normal values and 21% of log-normal ones.
LONG_SHARE, RAMP = 0.18, 0.03  # A side bends as its share beyond `FAR` goes from 18% to 21%.
MODE_SHARE, MODE_REACH = 0.12, 1.25  # So many values within that factor of the edge are a mode, not a tail.

ROUNDING = 1e-15  # A difference under this share of a value, about four of its last bits, is rounding.
CONSTANT_SCALE = 1e-6  # A constant's scale is this share of its value, for want of any other measure.
ZERO_SCALE = 1e-100  # A constant 0 has not even that.
LEAST_NOISE = 1e-4  # No relation between fields is trusted to be tighter than this variance.
LARGEST = 1e300
FEWEST_MOVES = 2.5  # This is more than the way out and back of a lone fault.
MOVES_MEMORY = 20_000.0  # Moves are counted over this many events.

# The gaps between HTTP statuses are arbitrary, but their classes are in order of gravity. With this scale
# and noise, a redirection is 1.6 deviations from success, a client's error 3.2 and a server's 4.7.
_IS_STATUS = np.isin(np.arange(600), list(HTTPStatus))
STATUS_CENTRE, STATUS_SCALE, STATUS_NOISE = 200.0, 100.0, 0.4


class FieldScales(State):
    """A scale is the median of |x − x′| over random unequal pairs, a relative of Rousseeuw and Croux's Qn.

    Modes, ties and spikes all leave it sane. It is 0 for a field that is not yet judged. `noise` is the
    variance that ties hide: with it, a flag's step is as many deviations as an equally rare normal value.
    """

    centre: Floats = array("fields")
    scale: Floats = array("fields")
    low: Floats = array("fields")  # These are the bulk's edges, in deviations.
    high: Floats = array("fields")
    noise: Floats = array("fields")
    bends: bool = setting()  # It says whether long tails get an early knee.
    knees: Matrix = array("fields", 2)  # The logarithm starts here, below and above the centre.
    softness: Matrix = array("fields", 2, fill=SOFTNESS)
    tails: Matrix = array("fields", 2)  # This is the share beyond `FAR`, averaged over the fits.
    # A rare flag is often not in the sample at all, so every event's changes are counted too.
    previous: Floats = array("fields", fill=math.nan)
    step: Floats = array("fields")  # This was the latest change.
    moves: Floats = array("fields")
    events: float


@inline
def any_value(row: Floats) -> bool:
    """Say whether a row holds anything that is not missing."""
    found = False
    for j in range(len(row)):
        found |= row[j] == row[j]
    return found


@inline
def note_moves(scales: FieldScales, row: Floats) -> None:
    """Count which fields differ from the event before."""
    scales.events += 1.0
    for i in range(0, len(row), LANES):
        values = load(row, i)
        change = abs(values - load(scales.previous, i))
        store(scales.step, i, where(change > 0.0, change, load(scales.step, i)))
        store(scales.moves, i, load(scales.moves, i) + where(change > 0.0, splat(1.0), splat(0.0)))
        store(scales.previous, i, values)


@compiled
def fit_scales(scales: FieldScales, fields: Fields, events: Matrix, order: Ints, sample: Sample) -> float:
    """Fit to stored events in a random order, and write them to `sample` standardised, in that order.

    Returns how many fields differ between two events, on average.
    """
    varying, values, sample.size = 0.0, sample.values, len(order)
    if scales.events > MOVES_MEMORY:
        multiply(scales.moves, MOVES_MEMORY / scales.events)
        scales.events = MOVES_MEMORY
    for j in range(len(scales.scale)):
        column, absent, count = sample.columns[j], absent_value(fields, j), 0
        for i in range(len(order)):
            value = events[order[i], j]
            column[i] = values[count] = value = absent if value == ABSENT else value
            count += value == value
        judged, donor = count >= FEWEST_VALUES, count // 2
        scales.scale[j] = scales.noise[j] = 0.0
        if judged:
            varying += _fit_field(scales, j, values[:count], sample.work)
        for i in range(len(order)):
            value = column[i]
            if judged and value != value:  # hot-deck imputation, which keeps the field's spread
                donor = (donor + 1) % count
                value = values[donor]
            # Single precision is within a thousandth of a deviation, and lets a model keep a sample in half.
            column[i] = np.float32(standardise(scales, j, value)) if judged else 0.0
    return varying


@inline
def _fit_field(scales: FieldScales, slot: int, values: Floats, work: Floats) -> float:
    """Fit one field to its values, given in random order, and return the share of pairs that differ."""
    count = len(values)
    size = min(count, ENOUGH_VALUES)
    for i in range(size):
        work[i] = values[i]
    middle, beyond = size // 2, int(EDGE_SHARE * size)
    centre = select(work[:size], middle)
    low, high = select(work[:middle], beyond), select(work[middle:size], size - 1 - middle - beyond)
    unequal, at_low, at_high = 0, 0, 0
    for i in range(1, count):
        work[unequal] = gap = abs(values[i] - values[i - 1])
        unequal += gap > ROUNDING * abs(values[i])
        at_low += values[i] == low
        at_high += values[i] == high
    share, moves = max(unequal, 1) / (count - 1), scales.moves[slot]
    scale, noise = CONSTANT_SCALE * abs(centre) or ZERO_SCALE, LEAST_NOISE
    if unequal and centre == STATUS_CENTRE and _are_statuses(values):
        scale, noise = STATUS_SCALE, STATUS_NOISE
    elif not unequal and moves > FEWEST_MOVES and scales.step[slot] > ROUNDING * abs(centre):
        scale, share = min(scales.step[slot], LARGEST * 1e8), min(share, moves / scales.events)
    elif unequal and not (low == high and 0.0 < moves <= FEWEST_MOVES):
        size = min(unequal, ENOUGH_VALUES)
        scale = min(select(work[:size], (size - 1) // 2), LARGEST * 1e8)
        # A sentinel that fills an edge is in most unequal pairs. The median of the others has a lower rank.
        others = (count - 1.0 - max(at_low, at_high)) ** 2 / (count - 1)
        if FEWEST_VALUES <= others < 0.75 * unequal:
            inner = select(work[: (size + 1) // 2], int(0.5 * (size - 1) * others / unequal))
            if scale > SENTINEL * inner:
                scale, centre = inner, high if at_low > at_high else low
    scales.centre[slot], scales.scale[slot] = centre, scale
    scales.low[slot] = max((low - centre) / scale, -WIDEST)
    scales.high[slot] = min((high - centre) / scale, WIDEST)
    for side in range(2):
        _fit_knee(scales, slot, side, values)
    tied = (1.0 - share) * (1.0 - share)
    scales.noise[slot] = max(noise, LEAST_NOISE + tied * tied / (2.0 * math.log(2.0 / share)))
    return share


@inline
def _are_statuses(values: Floats) -> bool:
    """Say whether most of the values other than 200 are HTTP statuses too. Servers add a few of their own."""
    votes = 0
    for i in range(len(values)):
        value = values[i]
        listed = 0.0 < value < len(_IS_STATUS) and value == int(value) and _IS_STATUS[int(value)]
        votes += 0 if value == STATUS_CENTRE else 1 if listed else -4
    return votes > 0


@inline
def _fit_knee(scales: FieldScales, slot: int, side: int, values: Floats) -> None:
    """Start the logarithm `MARGIN` past the edge, or at one deviation on the side of a long tail."""
    centre, step = scales.centre[slot], (2 * side - 1) / scales.scale[slot]
    edge = scales.high[slot] if side else -scales.low[slot]
    far, at_edge = 0, 0
    for i in range(len(values) if scales.bends and edge > FAR else 0):
        z = (values[i] - centre) * step
        far += z > FAR
        at_edge += (z > edge / MODE_REACH) & (z < edge * MODE_REACH)
    tail = far / len(values) if at_edge < MODE_SHARE * len(values) else 0.0
    scales.tails[slot, side] = tail = 0.5 * (tail + scales.tails[slot, side])
    bend = min(max((tail - LONG_SHARE) / RAMP, 0.0), 1.0)
    scales.knees[slot, side] = bend + (1.0 - bend) * (edge + MARGIN)
    scales.softness[slot, side] = bend + (1.0 - bend) * SOFTNESS


@inline
def standardise(scales: FieldScales, slot: int, value: float) -> float:
    """Return z, or past the knee k, k + s·log(1 + (|z| − k) / s): a modest number, however wild the value."""
    z = (value - scales.centre[slot]) / scales.scale[slot]
    side = int(z > 0.0)
    knee, softness = scales.knees[slot, side], scales.softness[slot, side]
    if abs(z) <= knee:
        return z
    return math.copysign(knee + softness * math.log(1.0 + min(abs(z) - knee, LARGEST) / softness), z)


@compiled
def unstandardise(scales: FieldScales, slot: int, z: float) -> float:
    """Undo `standardise`."""
    side = int(z > 0.0)
    straight, softness = min(abs(z), scales.knees[slot, side]), scales.softness[slot, side]
    past = softness * (math.exp(min((abs(z) - straight) / softness, 690.0)) - 1.0)
    value = scales.centre[slot] + scales.scale[slot] * math.copysign(straight + past, z)
    return min(max(value, -LARGEST * 1e8), LARGEST * 1e8)

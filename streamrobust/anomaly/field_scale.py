"""Each field's own ruler: it turns raw values into deviations from the bulk of the recent ones."""

import math

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, splat, store, where
from streamrobust.compiler.state import State, array, setting

from ..core.algebra import multiply
from ..core.fields import ABSENT, Fields, absent_value
from ..core.order import select

FEWEST_VALUES = 16  # before a field is judged
ENOUGH_VALUES = 256  # for a median
EDGE_SHARE = 0.1  # of the values lie beyond each edge of the bulk
WIDEST = 1e4  # deviations from the centre to an edge: more would cost the distances their precision
MARGIN = 2.0  # deviations past an edge, from which values count by their logarithm
SOFTNESS = 4.0  # deviations that each further factor of e then counts for

# A long tail, as of rainfall or latency, would make faults in every other field look ordinary. So on such a
# side the logarithm starts early. It takes twice the default `contamination`, which faults do not reach.
FAR = 1.25  # deviations, beyond which lie 12% of normal values and 21% of log-normal ones
LONG_SHARE, RAMP = 0.18, 0.03  # beyond `FAR`, from which a side begins to bend, and over which it does so
EARLY_KNEE, EARLY_SOFTNESS = 1.0, 1.0  # in place of the edge plus `MARGIN`, and of `SOFTNESS`
MODE_SHARE, MODE_REACH = 0.12, 1.25  # so many values within that factor of the edge are a mode, not a tail

ROUNDING = 1e-13  # of a value: differences this small are rounding error
CONSTANT_SCALE = 1e-6  # of a constant's value, which is all that there is to measure a change against
ZERO_SCALE = 1e-100  # for a constant 0, where there is not even that
FEWEST_MOVES = 2.5  # more than the one excursion of a lone spike
MOVES_MEMORY = 20_000.0  # events
LEAST_NOISE = 1e-4  # as a variance: no relation between fields is trusted to be tighter
LARGEST = 1e300


class FieldScales(State):
    """A scale is the median gap between two unequal values, which modes, ties and spikes all leave sane.

    It is 0 for a field that is not yet judged. `noise` is the variance that a field's ties hide: with it,
    a step in a flag is as many deviations as a normal value that is equally rare.
    """

    centre: Floats = array("fields")
    scale: Floats = array("fields")
    low: Floats = array("fields")  # the bulk's edges, in deviations
    high: Floats = array("fields")
    noise: Floats = array("fields")
    bends: bool = setting()  # whether long tails get an early knee
    knees: Matrix = array("fields", 2)  # below and above the centre: where the logarithm starts
    softness: Matrix = array("fields", 2, fill=SOFTNESS)
    tails: Matrix = array("fields", 2)  # the share beyond `FAR`, averaged over the fits
    # A rare flag is often not in the sample at all, so every event's changes are counted too.
    previous: Floats = array("fields", fill=math.nan)
    step: Floats = array("fields")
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
def note_moves(ruler: FieldScales, row: Floats) -> None:
    ruler.events += 1.0
    for i in range(0, len(row), LANES):
        values = load(row, i)
        change = abs(values - load(ruler.previous, i))
        store(ruler.step, i, where(change > 0.0, change, load(ruler.step, i)))
        store(ruler.moves, i, load(ruler.moves, i) + where(change > 0.0, splat(1.0), splat(0.0)))
        store(ruler.previous, i, values)


@inline
def _fade_moves(ruler: FieldScales) -> None:
    if ruler.events > MOVES_MEMORY:
        multiply(ruler.moves, MOVES_MEMORY / ruler.events)
        ruler.events = MOVES_MEMORY


@compiled
def fit_scales(
    ruler: FieldScales,
    fields: Fields,
    events: Matrix,
    order: Ints,
    rows: Matrix,
    values: Floats,
    work: Floats,
) -> float:
    """Fit to stored events in a random order, and write their deviations to `rows`, in that order.

    Returns how many fields differ between two events, on average. `values` and `work` are working space.
    """
    varying = 0.0
    _fade_moves(ruler)
    for j in range(len(ruler.scale)):
        absent, count = absent_value(fields, j), 0
        for i in range(len(order)):
            value = events[order[i], j]
            rows[i, j] = values[count] = absent if value == ABSENT else value
            count += int(values[count] == values[count])
        varying += _fit_field(ruler, j, values[:count], work)
        judged, donor = ruler.scale[j] > 0.0, count // 2
        for i in range(len(order)):
            value = rows[i, j]
            if judged and value != value:  # another event's value keeps the field's spread
                donor = (donor + 1) % count
                value = values[donor]
            rows[i, j] = deviations(ruler, j, value) if judged else 0.0
    return varying


@inline
def _fit_field(ruler: FieldScales, slot: int, values: Floats, work: Floats) -> float:
    """Fit one field to its values, given in random order, and return the share of pairs that differ."""
    count = len(values)
    if count < FEWEST_VALUES:
        ruler.scale[slot] = ruler.noise[slot] = 0.0
        return 0.0
    size = min(count, ENOUGH_VALUES)
    for i in range(size):
        work[i] = values[i]
    middle, beyond = size // 2, int(EDGE_SHARE * size)
    centre = select(work[:size], middle)
    low, high = select(work[:middle], beyond), select(work[middle:size], size - 1 - middle - beyond)
    unequal, rounding = 0, ROUNDING * abs(centre)
    for i in range(1, count):
        work[unequal] = gap = abs(values[i] - values[i - 1])
        unequal += int(gap > rounding)
    share = max(unequal, 1) / (count - 1)
    if unequal:
        size = min(unequal, ENOUGH_VALUES)
        scale = select(work[:size], (size - 1) // 2)
    elif ruler.moves[slot] > FEWEST_MOVES and ruler.step[slot] > rounding:
        scale, share = ruler.step[slot], min(share, ruler.moves[slot] / ruler.events)
    else:
        scale = CONSTANT_SCALE * abs(centre) or ZERO_SCALE
    scale = min(scale, LARGEST * 1e8)
    ruler.centre[slot], ruler.scale[slot] = centre, scale
    ruler.low[slot] = max((low - centre) / scale, -WIDEST)
    ruler.high[slot] = min((high - centre) / scale, WIDEST)
    _fit_knee(ruler, slot, 0, -ruler.low[slot], values)
    _fit_knee(ruler, slot, 1, ruler.high[slot], values)
    tied = (1.0 - share) * (1.0 - share)
    ruler.noise[slot] = LEAST_NOISE + tied * tied / (2.0 * math.log(2.0 / share))
    return share


@inline
def _fit_knee(ruler: FieldScales, slot: int, side: int, edge: float, values: Floats) -> None:
    centre, step = ruler.centre[slot], (2 * side - 1) / ruler.scale[slot]
    far, at_edge = 0, 0
    for i in range(len(values) if ruler.bends and edge > FAR else 0):
        raw = (values[i] - centre) * step
        far += int(raw > FAR)
        at_edge += int(raw > edge / MODE_REACH) & int(raw < edge * MODE_REACH)
    tail = far / len(values) if at_edge < MODE_SHARE * len(values) else 0.0
    ruler.tails[slot, side] += (tail - ruler.tails[slot, side]) / 2.0
    bend = min(max((ruler.tails[slot, side] - LONG_SHARE) / RAMP, 0.0), 1.0)
    ruler.knees[slot, side] = bend * EARLY_KNEE + (1.0 - bend) * (edge + MARGIN)
    ruler.softness[slot, side] = bend * EARLY_SOFTNESS + (1.0 - bend) * SOFTNESS


@inline
def deviations(ruler: FieldScales, slot: int, value: float) -> float:
    """Measure a value of a judged field. However wild it is, the result is a modest number."""
    raw = (value - ruler.centre[slot]) / ruler.scale[slot]
    if -ruler.knees[slot, 0] <= raw <= ruler.knees[slot, 1]:
        return raw
    knee, softness = ruler.knees[slot, int(raw > 0.0)], ruler.softness[slot, int(raw > 0.0)]
    return math.copysign(knee + softness * math.log(1.0 + min(abs(raw) - knee, LARGEST) / softness), raw)


@compiled
def raw_value(ruler: FieldScales, slot: int, measured: float) -> float:
    """Undo `deviations`."""
    knee, softness = ruler.knees[slot, int(measured > 0.0)], ruler.softness[slot, int(measured > 0.0)]
    straight = min(abs(measured), knee)
    past = softness * (math.exp(min((abs(measured) - straight) / softness, 690.0)) - 1.0)
    value = ruler.centre[slot] + ruler.scale[slot] * math.copysign(straight + past, measured)
    return min(max(value, -LARGEST * 1e8), LARGEST * 1e8)

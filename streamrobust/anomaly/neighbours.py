"""The recent events as a cloud, and how far an event lies from it.

A few of the events, the anchors, are dealt into blocks. The distance is the median over the blocks of the
distance to each block's nearest anchor: a median of minima. A group of events too small to reach half of
the blocks cannot make itself look normal, while each larger one is an operating mode.
"""

import math

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, splat, store, where
from streamrobust.compiler.state import State, array, scratch, setting

from ..core.algebra import add_scaled, copy, dot, multiply
from ..core.fields import ABSENT, Fields
from ..core.random import seeded
from ..core.reservoir import Reservoir, admit, partition
from .covariance import Covariance, fit_covariance, squared_length
from .field_history import FieldHistory, note_history
from .field_scale import FieldScales, deviations, fit_scales, note_moves
from .sparse_fields import ENOUGH, SparseFields, count_values, store_sparse

CAPACITY = 512  # events in the reservoir
BLOCKS = 3 * LANES
STRATA = 64  # shells around the centre, from which the anchors are drawn in proportion

FIRST_FIT = 32  # events
# Fits are spaced by urgency. An event adds 1, and `HASTE` times the square of its surprise, which is a score.
FIT_INTERVAL = 0.75  # of the window
EARLY_INTERVAL = 0.6  # of a young stream's length
HASTE, MOST_SURPRISE = 1.5, 3.0


class Neighbours(State):
    """Built as `Neighbours(contamination, window, fields, seed)`."""

    fields: Fields
    reservoir: Reservoir
    ruler: FieldScales
    shape: Covariance
    stock: SparseFields
    suspects: FieldHistory
    rank: int = setting()  # of the block whose nearest anchor gives the distance
    events: Matrix = array("capacity", "fields", fill=ABSENT)
    anchors: Matrix = array("fields", "dealt")
    norms: Floats = array("dealt")  # aᵀ P a
    urgency: float
    fitted: int  # events at the last fit
    stale: bool  # the fit leans on fields that have been dropped, or lacks one
    # The event at hand: its deviations, 1 for each field in use, and its squared distance to each anchor.
    point: Floats = scratch("fields")
    used: Floats = scratch("fields")
    gaps: Floats = scratch("dealt")
    # The precision and the norms, once fields have been set aside.
    reduced: Matrix = scratch("fields", "fields")
    reduced_norms: Floats = scratch("dealt")
    pull: Floats = scratch("fields")
    along: Floats = scratch("dealt")
    strata: Ints = scratch(STRATA + 1)

    def __init__(self, contamination: float, window: int, fields: Fields, seed: int | None) -> None:
        capacity = min(CAPACITY, window)
        block_size = int(min(0.5 / contamination + 1e-9, CAPACITY // BLOCKS))
        super().__init__(
            capacity=capacity,
            dealt=BLOCKS * block_size,
            rank=math.ceil(contamination * BLOCKS * block_size - 1e-9),
            fields=fields,
            reservoir=Reservoir(capacity=capacity, reach=window, random=seeded(seed)),
            ruler=FieldScales(bends=True),
            shape=Covariance(capacity=capacity),
        )


@compiled
def measure(cloud: Neighbours) -> float:
    """Return the distance of `fields.row`, on the fields that it has, or −1 if none of them is judged."""
    row, ruler, point, used = cloud.fields.row, cloud.ruler, cloud.point, cloud.used
    present, missing = 0, 0
    for j in range(len(row)):
        point[j] = used[j] = 0.0
        if ruler.scale[j] > 0.0:
            if row[j] == row[j]:
                point[j], used[j] = deviations(ruler, j, row[j]), 1.0
                present += 1
            else:
                missing += 1
    if not present:
        return -1.0
    if not missing:
        return distance(cloud, cloud.shape.precision, cloud.norms)
    reduce_to_used(cloud)
    return distance(cloud, cloud.reduced, cloud.reduced_norms)


@compiled
def reduce_to_used(cloud: Neighbours) -> None:
    """Make `reduced` and `reduced_norms` those of the fields in use."""
    copy(cloud.reduced_norms, cloud.norms)
    for j in range(len(cloud.used)):
        copy(cloud.reduced[j], cloud.shape.precision[j])
    for j in range(len(cloud.used)):
        if not cloud.used[j]:
            set_aside(cloud, j)


@compiled
def set_aside(cloud: Neighbours, slot: int) -> None:
    """Stop using a field, by one Gauss–Jordan step on the reduced precision.

    The other rows are then the precision of the other fields. Its own gives its residual on them.
    """
    row = cloud.reduced[slot]
    pivot, cloud.used[slot] = row[slot], 0.0
    if not pivot > 0.0:
        return
    multiply(row, 1.0 / pivot)
    project(cloud.along, cloud.anchors, row)
    for a in range(0, len(cloud.along), LANES):
        along = load(cloud.along, a)
        store(cloud.reduced_norms, a, load(cloud.reduced_norms, a) - along * along * pivot)
    for j in range(len(row)):
        if j != slot:
            add_scaled(cloud.reduced[j], row, -cloud.reduced[j, slot])
            cloud.reduced[j, slot] = 0.0


@compiled
def project(into: Floats, anchors: Matrix, direction: Floats) -> None:
    """Take each anchor's product with a direction."""
    for a in range(0, len(into), BLOCKS):
        first, second, third = splat(0.0), splat(0.0), splat(0.0)
        for j in range(len(direction)):
            values, weight = anchors[j], direction[j]
            first += load(values, a) * weight
            second += load(values, a + LANES) * weight
            third += load(values, a + 2 * LANES) * weight
        store(into, a, first)
        store(into, a + LANES, second)
        store(into, a + 2 * LANES, third)


@compiled
def distance(cloud: Neighbours, precision: Matrix, norms: Floats) -> float:
    """Return the median of minima for `point`, using (x − a)ᵀ P (x − a) = xᵀPx − 2 aᵀPx + aᵀPa."""
    point, used, pull, gaps, nearest = cloud.point, cloud.used, cloud.pull, cloud.gaps, cloud.along
    for start in range(0, len(pull), LANES):
        product = splat(0.0)
        for j in range(len(point)):
            product += load(precision[j], start) * (point[j] * used[j])
        store(pull, start, product)
    length = dot(pull, point)
    project(gaps, cloud.anchors, pull)
    for block in range(0, BLOCKS, LANES):
        least = splat(math.inf)
        for a in range(block, len(gaps), BLOCKS):
            gap = load(norms, a) - 2.0 * load(gaps, a) + length
            store(gaps, a, gap)
            least = where(gap < least, gap, least)
        store(nearest, block, least)
    return math.sqrt(_ranked(nearest[:BLOCKS], float(cloud.rank)))


@inline
def _ranked(values: Floats, rank: float) -> float:
    """Return the largest of 0 and the values with fewer than `rank` others below them, with no branch."""
    best = splat(0.0)
    for start in range(0, BLOCKS, LANES):
        candidates, below = load(values, start), splat(0.0)
        for i in range(BLOCKS):
            below = where(candidates > values[i], below + 1.0, below)
        best = where(below < rank, where(candidates > best, candidates, best), best)
    store(values, 0, best)
    result = 0.0
    for i in range(LANES):
        result = max(result, values[i])
    return result


@inline
def absorb(cloud: Neighbours, surprise: float) -> bool:
    """Learn the event just measured, and say whether a fit is due. Surprises hasten it."""
    reservoir, row = cloud.reservoir, cloud.fields.row
    note_history(cloud.suspects, cloud.ruler, row, cloud.point)
    note_moves(cloud.ruler, row)
    place = admit(reservoir)
    if cloud.stock.scarce:
        ready = store_sparse(cloud.stock, cloud.fields, reservoir, cloud.events, place, cloud.ruler.scale)
        cloud.stale |= ready and reservoir.seen >= cloud.fitted + ENOUGH
    elif place >= 0:
        copy(cloud.events[place], row)
    cloud.urgency += 1.0 + HASTE * min(surprise * surprise, MOST_SURPRISE * MOST_SURPRISE)
    due = min(FIT_INTERVAL * reservoir.reach, EARLY_INTERVAL * cloud.fitted)
    return reservoir.seen >= FIRST_FIT and (cloud.urgency >= due or cloud.stale)


@compiled
def fit_neighbours(cloud: Neighbours, room: Matrix) -> None:
    """Fit to the reservoir. `room` is as large as `events`: too large for each of many models to keep."""
    order, shape = partition(cloud.reservoir), cloud.shape
    rows = room[: len(order)]
    varying = fit_scales(cloud.ruler, cloud.fields, cloud.events, order, rows, shape.weights, shape.work)
    fit_covariance(shape, rows, cloud.ruler.noise, varying)
    _deal_anchors(cloud, rows, order)
    count_values(cloud.stock, cloud.fields, cloud.reservoir, cloud.events)
    cloud.urgency, cloud.fitted, cloud.stale = 0.0, cloud.reservoir.seen, False


@inline
def _deal_anchors(cloud: Neighbours, rows: Matrix, order: Ints) -> None:
    """Deal evenly spaced events, sorted into shells, so that a group gets its share of every block."""
    lengths, shells, starts = cloud.shape.weights, cloud.shape.work, cloud.strata
    for shell in range(STRATA + 1):
        starts[shell] = 0
    for i in range(len(rows)):
        lengths[i] = squared_length(cloud.shape.precision, rows[i])
        radius = 4.0 * math.log(1.0 + abs(lengths[i]))
        shells[i] = radius if radius < STRATA else STRATA - 1
        starts[int(shells[i]) + 1] += 1
    for shell in range(STRATA):
        starts[shell + 1] += starts[shell]
    for i in range(len(rows)):
        order[starts[int(shells[i])]] = i
        starts[int(shells[i])] += 1
    count = len(cloud.norms)
    for a in range(count):
        chosen = order[(2 * a + 1) * len(rows) // (2 * count)]
        cloud.norms[a] = lengths[chosen]
        for j in range(len(cloud.anchors)):
            cloud.anchors[j, a] = rows[chosen, j]

"""How far an event lies from the recent ones: a nearest-neighbour distance, made robust by blocks.

A sample of the reservoir, the anchors, is dealt into blocks. The distance is the median over the blocks of
the Mahalanobis distance to each block's nearest anchor: a median of minima. A group of events too small to
reach half of the blocks cannot make itself look normal, while each larger one is an operating mode.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, load_whole, splat, store, where
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.versions import renamed

from ..core.algebra import add_scaled, copy, multiply
from ..core.fields import ABSENT, Fields
from ..core.random import seeded
from ..core.reservoir import Reservoir, admit, partition
from .covariance import Covariance, fit_covariance, squared_length
from .field_history import FieldHistory, note_history
from .field_scale import FieldScales, fit_scales, note_moves, standardise
from .sparse_fields import ENOUGH, SparseFields, count_values, store_sparse

CAPACITY = 512  # The reservoir holds this many events.
BLOCKS = 3 * LANES
STRATA = 64  # Anchors are drawn in proportion from strata of log(1 + squared distance from the centre).

# Refit when Σ (1 + HASTE · min(score, MOST_SURPRISE)²) over the events since the last fit reaches
# FIT_INTERVAL · window, or EARLY_INTERVAL times the length that the stream then had.
FIRST_FIT = 32  # The first fit comes after this many events.
FIT_INTERVAL, EARLY_INTERVAL = 0.75, 0.6
HASTE, MOST_SURPRISE = 1.5, 3.0


class Neighbours(State):
    _migrations = (
        renamed({"ruler": "scales", "shape": "covariance", "stock": "sparse", "suspects": "history"}),
    )

    fields: Fields
    reservoir: Reservoir
    scales: FieldScales
    covariance: Covariance
    sparse: SparseFields
    history: FieldHistory
    rank: int = setting()  # The block of this rank gives the distance.
    events: Matrix = array("capacity", "fields", fill=ABSENT)
    anchors: Matrix = array("fields", "dealt")
    norms: Floats = array("dealt")  # Each is aᵀ P a.
    urgency: float  # This sum decides on a refit.
    fitted: int  # The last fit came after this many events.
    stale: bool  # The fit leans on fields that have been dropped, or lacks one.
    # The event at hand: standardised, 1 for each field in use, and its squared distance to each anchor.
    point: Floats = scratch("fields")
    used: Floats = scratch("fields")
    gaps: Floats = scratch("dealt")
    # The precision and the norms, once fields have been marginalised out.
    reduced: Matrix = scratch("fields", "fields")
    reduced_norms: Floats = scratch("dealt")
    weighted: Floats = scratch("fields")  # This is P x.
    along: Floats = scratch("dealt")
    strata: Ints = scratch(STRATA + 1)

    def __init__(
        self, contamination: float, window: int, fields: Fields, seed: int | None, capacity: int
    ) -> None:
        capacity = min(capacity, window)
        block_size = int(min(0.5 / contamination + 1e-9, CAPACITY // BLOCKS))
        super().__init__(
            capacity=capacity,
            dealt=BLOCKS * block_size,
            rank=math.ceil(contamination * BLOCKS * block_size - 1e-9),
            fields=fields,
            reservoir=Reservoir(capacity=capacity, reach=window, random=seeded(seed)),
            scales=FieldScales(bends=True),
        )


@compiled
def measure(neighbours: Neighbours) -> float:
    """Return the distance of `fields.row`, on the fields that it has, or −1 if none of them is judged."""
    row, scales, point, used = neighbours.fields.row, neighbours.scales, neighbours.point, neighbours.used
    judged, present = 0, 0
    for j in range(len(row)):
        point[j] = used[j] = 0.0
        judged += scales.scale[j] > 0.0
        if scales.scale[j] > 0.0 and row[j] == row[j]:
            point[j], used[j] = standardise(scales, j, row[j]), 1.0
            present += 1
    if present == 0:
        return -1.0
    if present < judged:
        return marginal_distance(neighbours)
    return _distance(neighbours, neighbours.covariance.precision, neighbours.norms)


@compiled
def marginal_distance(neighbours: Neighbours) -> float:
    """Make `reduced` and `reduced_norms` those of the fields in use, and return the distance on them."""
    copy(neighbours.reduced_norms, neighbours.norms)
    for j in range(len(neighbours.used)):
        copy(neighbours.reduced[j], neighbours.covariance.precision[j])
    for j in range(len(neighbours.used)):
        if neighbours.used[j] == 0.0:
            marginalise(neighbours, j)
    return reduced_distance(neighbours)


@inline
def reduced_distance(neighbours: Neighbours) -> float:
    return _distance(neighbours, neighbours.reduced, neighbours.reduced_norms)


@compiled
def marginalise(neighbours: Neighbours, slot: int) -> None:
    """Stop using a field, by one Gauss–Jordan step on the reduced precision (a Schur complement).

    The other rows are then the precision of the other fields. Its own gives its residual on them.
    """
    reduced, norms, along = neighbours.reduced, neighbours.reduced_norms, neighbours.along
    row = reduced[slot]
    pivot, neighbours.used[slot] = row[slot], 0.0
    if not pivot > 0.0:
        return
    multiply(row, 1.0 / pivot)
    project(along, neighbours, row)
    for a in range(len(along)):
        norms[a] -= along[a] * along[a] * pivot
    for j in range(len(row)):
        if j != slot:
            add_scaled(reduced[j], row, -reduced[j, slot])
            reduced[j, slot] = 0.0


@compiled
def project(into: Floats, neighbours: Neighbours, direction: Floats) -> float:
    """Write each anchor's product with a direction, and return that of the event at hand."""
    for a in range(0, len(into), BLOCKS):
        first = second = third = splat(0.0)
        for j in range(len(direction)):
            values, weight = neighbours.anchors[j], direction[j]
            first = first + load_whole(values, a) * weight
            second = second + load_whole(values, a + LANES) * weight
            third = third + load_whole(values, a + 2 * LANES) * weight
        store(into, a, first)
        store(into, a + LANES, second)
        store(into, a + 2 * LANES, third)
    own = 0.0
    for j in range(len(direction)):
        own += direction[j] * neighbours.point[j]
    return own


@compiled
def _distance(neighbours: Neighbours, precision: Matrix, norms: Floats) -> float:
    """Return the median of minima for `point`, using (x − a)ᵀ P (x − a) = xᵀPx − 2 aᵀPx + aᵀPa."""
    point, weighted, gaps, nearest = neighbours.point, neighbours.weighted, neighbours.gaps, neighbours.along
    for start in range(0, len(point), LANES):
        product = splat(0.0)
        for j in range(len(point)):
            product += load(precision[j], start) * (point[j] * neighbours.used[j])
        store(weighted, start, product)
    length = project(gaps, neighbours, weighted)
    for block in range(0, BLOCKS, LANES):
        least = splat(math.inf)
        for a in range(block, len(gaps), BLOCKS):
            gap = load_whole(norms, a) - 2.0 * load_whole(gaps, a) + length
            store(gaps, a, gap)
            least = where(gap < least, gap, least)
        store(nearest, block, least)
    return math.sqrt(_order_statistic(nearest, float(neighbours.rank)))


@inline
def _order_statistic(values: Floats, rank: float) -> float:
    """Return the largest of 0 and the first `BLOCKS` values with fewer than `rank` below them.

    For so few values, comparing all pairs with no branch is faster than `select`.
    """
    best, one, zero = splat(0.0), splat(1.0), splat(0.0)
    for start in range(0, BLOCKS, LANES):
        candidates, below = load_whole(values, start), splat(0.0)
        for i in range(0, BLOCKS, 2):  # in pairs, which halves the chain of sums
            below += where(candidates > values[i], one, zero) + where(candidates > values[i + 1], one, zero)
        best = where(below < rank, where(candidates > best, candidates, best), best)
    store(values, 0, best)
    result = 0.0
    for i in range(LANES):
        result = max(result, values[i])
    return result


@inline
def learn_event(neighbours: Neighbours, surprise: float) -> bool:
    """Learn the event just measured, given its score, and say whether a fit is due."""
    reservoir, fields, scales = neighbours.reservoir, neighbours.fields, neighbours.scales
    row = fields.row
    note_history(neighbours.history, scales, row, neighbours.point)
    note_moves(scales, row)
    place = admit(reservoir)
    if neighbours.sparse.scarce:
        ready = store_sparse(neighbours.sparse, fields, reservoir, neighbours.events, place, scales.scale)
        neighbours.stale |= ready and reservoir.seen >= neighbours.fitted + ENOUGH
    elif place >= 0:
        copy(neighbours.events[place], row)
    neighbours.urgency += 1.0 + HASTE * min(surprise * surprise, MOST_SURPRISE * MOST_SURPRISE)
    due = min(FIT_INTERVAL * reservoir.reach, EARLY_INTERVAL * neighbours.fitted)
    return reservoir.seen >= FIRST_FIT and (neighbours.urgency >= due or neighbours.stale)


def working_space(fields: int) -> tuple[Matrix, Matrix]:
    """Return the `room` and `work` of a fit, which are too large for each of many models to keep."""
    return np.empty((CAPACITY, fields)), np.empty((2, CAPACITY))


@compiled
def fit_neighbours(neighbours: Neighbours, room: Matrix, work: Matrix) -> None:
    """Fit to the reservoir."""
    reservoir, fields, scales = neighbours.reservoir, neighbours.fields, neighbours.scales
    order = partition(reservoir)
    rows = room[: len(order)]
    varying = fit_scales(scales, fields, neighbours.events, order, rows, work)
    fit_covariance(neighbours.covariance, rows, scales.noise, varying, work)
    _deal_anchors(neighbours, rows, order, work)
    count_values(neighbours.sparse, fields, reservoir, neighbours.events)
    neighbours.urgency, neighbours.fitted, neighbours.stale = 0.0, reservoir.seen, False


@inline
def _deal_anchors(neighbours: Neighbours, rows: Matrix, order: Ints, work: Matrix) -> None:
    """Take a stratified sample, by a counting sort, so that a group gets its share of every block."""
    lengths, strata, starts = work[0], work[1], neighbours.strata
    for stratum in range(STRATA + 1):
        starts[stratum] = 0
    for i in range(len(rows)):
        lengths[i] = squared_length(neighbours.covariance.precision, rows[i])
        radius = 4.0 * math.log(1.0 + abs(lengths[i]))
        strata[i] = radius if radius < STRATA else STRATA - 1.0
        starts[int(strata[i]) + 1] += 1
    for stratum in range(STRATA):
        starts[stratum + 1] += starts[stratum]
    for i in range(len(rows)):
        stratum = int(strata[i])
        order[starts[stratum]] = i
        starts[stratum] += 1
    count = len(neighbours.norms)
    for a in range(count):
        chosen = order[(2 * a + 1) * len(rows) // (2 * count)]
        neighbours.norms[a] = lengths[chosen]
        for j in range(len(neighbours.anchors)):
            neighbours.anchors[j, a] = rows[chosen, j]

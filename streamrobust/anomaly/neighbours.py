"""How far an event lies from the recent ones: a nearest-neighbour distance, made robust by blocks.

A sample of the reservoir, the anchors, is dealt into blocks. The distance is the median over the blocks of
the Mahalanobis distance to each block's nearest anchor: a median of minima. A group of events too small to
reach half of the blocks cannot make itself look normal, while each larger one is an operating mode.
"""

import math

from streamrobust.compiler.jit import Floats, Ints, Matrix, SingleMatrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, load_singles, load_whole, splat, store, where
from streamrobust.compiler.records import Record, on_stack
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.migrations.singles import with_single_anchors
from streamrobust.saving.versions import renamed

from ..core.algebra import add_scaled, copy, multiply
from ..core.fields import ABSENT, Fields, absent_value
from ..core.random import permute, seeded
from ..core.reservoir import Places, admit, held
from .covariance import Covariance, fit_covariance, squared_lengths
from .field_history import FieldHistory, note_history
from .field_scale import FieldScales, fit_scales, note_moves, standardise
from .sample import CAPACITY, Sample
from .sparse_fields import ENOUGH, SparseFields, count_values, store_sparse

BLOCKS = 3 * LANES
STRATA = 64  # Anchors are drawn in proportion from strata of log(1 + squared distance from the centre).

# Refit when Σ (1 + HASTE · min(score, MOST_SURPRISE)²) over the events since the last fit reaches
# FIT_INTERVAL · window, or EARLY_INTERVAL times the length that the stream then had.
FIRST_FIT = 32  # The first fit comes after this many events.
FIT_INTERVAL, EARLY_INTERVAL = 0.75, 0.6
HASTE, MOST_SURPRISE = 1.5, 3.0
WIDE, HELD_OUT = 24, 8  # With more than 24 fields, 8 events are held out of a young fit.
LEAST_WIDTH = 8.0  # Distances stay as long as those of this many fields, so the calibration can resolve them.
MOST_RISE = 1.2  # A fit that has caught up with a change finds them nearer, which must not undo the factor.


class Neighbours(State):
    _migrations = (
        renamed({"ruler": "scales", "shape": "covariance", "stock": "sparse", "suspects": "history"}),
        with_single_anchors,
    )

    fields: Fields
    reservoir: Places
    scales: FieldScales
    covariance: Covariance
    sparse: SparseFields
    history: FieldHistory
    rank: int = setting()  # The block of this rank gives the distance.
    events: Matrix = array("capacity", "fields", fill=ABSENT)
    anchors: SingleMatrix = array("fields", "dealt")
    norms: Floats = array("dealt")  # Each is aᵀ P a.
    factor: float = 1.0  # The precision is multiplied by this.
    urgency: float  # This sum decides on a refit.
    fitted: int  # The last fit came after this many events.
    stale: bool  # The fit leans on fields that have been dropped, or lacks one.

    def __init__(
        self, contamination: float, window: int, fields: Fields, seed: int | None, capacity: int
    ) -> None:
        capacity, dealt = min(capacity, window), anchors_for(contamination)
        super().__init__(
            capacity=capacity,
            dealt=dealt,
            rank=math.ceil(contamination * dealt - 1e-9),
            fields=fields,
            reservoir=Places(capacity=capacity, reach=window, random=seeded(seed)),
            scales=FieldScales(bends=True),
        )


class Probe(State):
    """The event at hand, beside a model's anchors. The models that one thread serves in turn share one."""

    point: Floats = scratch("fields")  # It is standardised.
    used: Floats = scratch("fields")  # This is 1 for each field in use.
    weighted: Floats = scratch("fields")  # This is P x.
    gaps: Floats = scratch("dealt")  # These are the squared distances to the anchors.
    along: Floats = scratch("dealt")
    # These are the precision and the norms, once fields have been marginalised out.
    reduced: Matrix = scratch("fields", "fields")
    reduced_norms: Floats = scratch("dealt")
    # These explain the distance.
    expected: Floats = scratch("fields")
    shares: Floats = scratch("fields")


def anchors_for(contamination: float) -> int:
    """Return the number of anchors: as many as leave half of the blocks with no fault."""
    return BLOCKS * int(min(0.5 / contamination + 1e-9, CAPACITY // BLOCKS))


@compiled
def measure(neighbours: Neighbours, probe: Probe) -> float:
    """Return the distance of `fields.row`, on the fields that it has, or −1 if none of them is judged."""
    row, scales, point, used = neighbours.fields.row, neighbours.scales, probe.point, probe.used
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
        return marginal_distance(neighbours, probe)
    return _distance(neighbours, probe, neighbours.covariance.precision, neighbours.norms)


@compiled
def marginal_distance(neighbours: Neighbours, probe: Probe) -> float:
    """Make `reduced` and `reduced_norms` those of the fields in use, and return the distance on them."""
    copy(probe.reduced_norms, neighbours.norms)
    for j in range(len(probe.used)):
        copy(probe.reduced[j], neighbours.covariance.precision[j])
    for j in range(len(probe.used)):
        if probe.used[j] == 0.0:
            marginalise(neighbours, probe, j)
    return reduced_distance(neighbours, probe)


@inline
def reduced_distance(neighbours: Neighbours, probe: Probe) -> float:
    return _distance(neighbours, probe, probe.reduced, probe.reduced_norms)


@compiled
def marginalise(neighbours: Neighbours, probe: Probe, slot: int) -> None:
    """Stop using a field, by one Gauss–Jordan step on the reduced precision (a Schur complement).

    The other rows are then the precision of the other fields. Its own gives its residual on them.
    """
    reduced, norms, along = probe.reduced, probe.reduced_norms, probe.along
    row = reduced[slot]
    pivot, probe.used[slot] = row[slot], 0.0
    if not pivot > 0.0:
        return
    multiply(row, 1.0 / pivot)
    project(along, neighbours, probe, row)
    for a in range(len(along)):
        norms[a] -= along[a] * along[a] * pivot
    for j in range(len(row)):
        if j != slot:
            add_scaled(reduced[j], row, -reduced[j, slot])
            reduced[j, slot] = 0.0


@compiled
def project(into: Floats, neighbours: Neighbours, probe: Probe, direction: Floats) -> float:
    """Write each anchor's product with a direction, and return that of the event at hand."""
    for a in range(0, len(into), BLOCKS):
        first = second = third = splat(0.0)
        for j in range(len(direction)):
            values, weight = neighbours.anchors[j], direction[j]
            first = first + load_singles(values, a) * weight
            second = second + load_singles(values, a + LANES) * weight
            third = third + load_singles(values, a + 2 * LANES) * weight
        store(into, a, first)
        store(into, a + LANES, second)
        store(into, a + 2 * LANES, third)
    own = 0.0
    for j in range(len(direction)):
        own += direction[j] * probe.point[j]
    return own


@compiled
def _distance(neighbours: Neighbours, probe: Probe, precision: Matrix, norms: Floats) -> float:
    """Return the median of minima for `point`, using (x − a)ᵀ P (x − a) = xᵀPx − 2 aᵀPx + aᵀPa."""
    point, weighted, gaps, nearest = probe.point, probe.weighted, probe.gaps, probe.along
    for start in range(0, len(point), LANES):
        product = splat(0.0)
        for j in range(len(point)):
            product += load(precision[j], start) * (point[j] * probe.used[j])
        store(weighted, start, product)
    length = project(gaps, neighbours, probe, weighted)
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
def learn_event(neighbours: Neighbours, probe: Probe, surprise: float) -> bool:
    """Learn the event just measured, given its score, and say whether a fit is due."""
    reservoir, fields, scales = neighbours.reservoir, neighbours.fields, neighbours.scales
    row = fields.row
    note_history(neighbours.history, scales, row, probe.point)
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


@compiled
def fit_neighbours(neighbours: Neighbours, probe: Probe, sample: Sample) -> None:
    """Fit to the reservoir.

    While that of a wide stream fills, each fit gives longer distances than the last, which would
    pass for a fault. So the latest events are held out, and the fit is scaled to leave them as far as before.
    """
    reservoir, fields, scales = neighbours.reservoir, neighbours.fields, neighbours.scales
    judged = 0
    for scale in scales.scale:
        judged += scale > 0.0
    is_young = judged > WIDE and neighbours.fitted <= reservoir.seen <= reservoir.capacity
    size = held(reservoir) - (min(HELD_OUT, reservoir.seen - neighbours.fitted) if is_young else 0)
    order, before = sample.order[:size], _typical_distance(neighbours, probe, size)
    permute(reservoir.random, order)
    varying = fit_scales(scales, fields, neighbours.events, order, sample)
    fit_covariance(neighbours.covariance, sample, scales.noise, varying)
    _deal_anchors(neighbours, sample)
    if is_young:
        ratio = before / _typical_distance(neighbours, probe, size)
        factor = min(ratio * ratio, MOST_RISE * neighbours.factor)
        neighbours.factor = min(max(factor, LEAST_WIDTH / max(varying, 1.0)), 1.0)
    multiply(neighbours.norms, neighbours.factor)
    for j in range(len(fields.row)):
        multiply(neighbours.covariance.precision[j], neighbours.factor)
    count_values(neighbours.sparse, fields, reservoir, neighbours.events)
    neighbours.urgency, neighbours.fitted, neighbours.stale = 0.0, reservoir.seen, False


@compiled
def _typical_distance(neighbours: Neighbours, probe: Probe, start: int) -> float:
    """Return the geometric mean of the distances of the stored events from this place on."""
    row, stop, mean = neighbours.fields.row, held(neighbours.reservoir), 0.0
    for place in range(start, stop):
        for j in range(len(row)):
            value = neighbours.events[place, j]
            row[j] = absent_value(neighbours.fields, j) if value == ABSENT else value
        mean += math.log(max(measure(neighbours, probe), 1.0)) / (stop - start)
    return math.exp(mean)


class _Strata(Record):
    starts: Ints = array(STRATA + 1)


_new_strata = on_stack(_Strata)


@inline
def _deal_anchors(neighbours: Neighbours, sample: Sample) -> None:
    """Take a stratified sample, by a counting sort, so that a group gets its share of every block."""
    lengths, strata, starts = sample.values[: sample.size], sample.work, _new_strata().starts
    squared_lengths(lengths, neighbours.covariance.precision, sample.columns)
    for i in range(sample.size):
        radius = 4.0 * math.log(1.0 + abs(lengths[i]))
        strata[i] = radius if radius < STRATA else STRATA - 1.0
        starts[int(strata[i]) + 1] += 1
    for stratum in range(STRATA):
        starts[stratum + 1] += starts[stratum]
    for i in range(sample.size):
        stratum = int(strata[i])
        sample.order[starts[stratum]] = i
        starts[stratum] += 1
    count = len(neighbours.norms)
    for a in range(count):
        chosen = sample.order[(2 * a + 1) * sample.size // (2 * count)]
        neighbours.norms[a] = lengths[chosen]
        for j in range(len(neighbours.anchors)):
            neighbours.anchors[j, a] = sample.columns[j, chosen]

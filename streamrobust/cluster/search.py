"""k-means with a capped loss, on a reservoir.

An event costs its squared distance to the nearest centre, up to a cap. Past the cap it pulls on no centre,
and a centre gains from a group of events only by their number, not by how far out they lie.
"""

import math

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, splat, store, where
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.versions import renamed

from ..core.algebra import clamp, copy, fill
from ..core.blocks import most_outliers
from ..core.fields import ABSENT, Fields, absent_value
from ..core.order import quantile
from ..core.random import uniform
from ..core.reservoir import Reservoir, held
from ..core.scales import GAP, bulk_mean_and_scale
from ..core.schedule import Schedule

FARTHEST = 1e6  # deviations, at which a value is held so that no square overflows
ROUNDING = 1e-12  # a squared distance that counts as none
REMOTE = 3.0**2  # in squared radii of the sample: what lies farther from its middle is left out
CAP_OVER_EDGE = 2.0**2  # the cap, over the squared distance that only outliers should pass
LEAST_CAP = 1.1**2  # over that same distance
CAP_OVER_MEDIAN = 5.0**2  # the cap, over the median squared distance
SWAPS = 2  # tried in each search
DRAWS = 4  # places tried for the centre that a swap moves
STEPS = 3  # of Lloyd's algorithm
GAIN = 0.1  # of one cluster's share of the cost: a swap must save it, so that clusters keep their numbers


class Clustering(State):
    """Arrays of events have a row for each field, so that loops run along the events."""

    _migrations = (renamed({"due": "schedule.next"}),)

    contamination: float = setting()
    schedule: Schedule
    fields: Fields
    reservoir: Reservoir
    events: Matrix = array("fields", "capacity", fill=ABSENT)
    origin: Floats = array("fields")
    unit: Floats = array("fields")
    centres: Matrix = array("clusters", "fields")  # like all that follows, in units from the origin
    cap: float
    kept: int = scratch()
    points: Matrix = scratch("fields", "capacity")
    trial: Matrix = scratch("clusters", "fields")
    place: Floats = scratch("fields")
    nearest: Ints = scratch("capacity")
    least: Floats = scratch("capacity")
    second: Floats = scratch("capacity")
    distances: Floats = scratch("capacity")
    work: Floats = scratch("capacity")
    sums: Floats = scratch("clusters")
    counts: Floats = scratch("clusters")


@inline
def standardised(state: Clustering, slot: int, value: float) -> float:
    """Return NaN for a missing value, and 0 for a field that has been constant."""
    if math.isnan(value):
        return value
    unit = state.unit[slot]
    return clamp((value - state.origin[slot]) / unit, FARTHEST) if unit > 0.0 else 0.0


@compiled
def _standardise(state: Clustering) -> None:
    """Measure each field again, and express the events and the centres in the new units."""
    state.kept = held(state.reservoir)
    for slot in range(len(state.unit)):
        points, absent, count = state.points[slot], absent_value(state.fields, slot), 0
        for i in range(state.kept):
            value = state.events[slot, i]
            points[i] = state.distances[count] = absent if value == ABSENT else value
            count += int(math.isfinite(points[i]))
        origin, unit = state.origin[slot], state.unit[slot]
        if count:
            state.origin[slot], state.unit[slot] = bulk_mean_and_scale(state.distances[:count], state.work)
        for i in range(state.kept):
            points[i] = standardised(state, slot, points[i])
        for k in range(len(state.centres)):
            state.centres[k, slot] = standardised(state, slot, origin + unit * state.centres[k, slot])


@compiled
def _measure_from(state: Clustering, place: Floats) -> None:
    """Put in `distances` each event's squared distance from a place, over the fields that it has."""
    distances = state.distances[: state.kept]
    fill(distances, 0.0)
    for slot in range(len(place)):
        points = state.points[slot][: state.kept]
        for i in range(0, len(points), LANES):
            gap = load(points, i) - place[slot]
            square = gap * gap
            store(distances, i, load(distances, i) + where(square > 0.0, square, splat(0.0)))


@compiled
def _share_of(state: Clustering, values: Floats, share: float) -> float:
    copy(state.work[: state.kept], values)
    return quantile(state.work[: state.kept], share)


@inline
def _surely_clean(state: Clustering) -> float:
    """Return the share of the sample that is clean even if chance has put more outliers in it."""
    return max(0.5, 1.0 - most_outliers(state.contamination, state.kept) / state.kept)


@compiled
def _blank_spikes(state: Clustering) -> None:
    """Treat each field's remote minority as missing: among many fields, most events may hold a spike."""
    for slot in range(len(state.points)):
        points = state.points[slot]
        for i in range(state.kept):
            state.distances[i] = 0.0 if math.isnan(points[i]) else points[i] * points[i]
        limit = max(GAP * GAP, REMOTE * _share_of(state, state.distances, _surely_clean(state)))
        for i in range(state.kept):
            points[i] = math.nan if state.distances[i] > limit else points[i]


@inline
def _is_blank(state: Clustering, event: int) -> bool:
    for slot in range(len(state.points)):
        if state.unit[slot] > 0.0 and not math.isnan(state.points[slot, event]):
            return False
    return True


@compiled
def _leave_out_remote(state: Clustering) -> None:
    """Drop a remote minority, which would otherwise win a centre that the clusters can spare."""
    fill(state.place, 0.0)
    _measure_from(state, state.place)
    limit, kept = REMOTE * _share_of(state, state.distances, _surely_clean(state)), 0
    for i in range(state.kept):
        if state.distances[i] <= limit and not _is_blank(state, i):
            for slot in range(len(state.points)):
                state.points[slot, kept] = state.points[slot, i]
            kept += 1
    state.kept = max(kept, 1)


@compiled
def _assign(state: Clustering, centres: Matrix) -> float:
    """Find each event's two nearest centres, and return the cost."""
    nearest, least, second, distances = state.nearest, state.least, state.second, state.distances
    count, cost = state.kept, 0.0
    for i in range(count):
        nearest[i], least[i], second[i] = 0, math.inf, math.inf
    for k in range(len(centres)):
        _measure_from(state, centres[k])
        for i in range(count):
            nearest[i] = k if distances[i] < least[i] else nearest[i]
            second[i] = min(second[i], max(least[i], distances[i]))
            least[i] = min(least[i], distances[i])
    for i in range(count):
        cost += min(least[i], state.cap)
    return cost


@compiled
def _descend(state: Clustering, centres: Matrix) -> float:
    """Move each centre to the mean of its events within the cap, a few times, and return the cost."""
    sums, counts, nearest, least, cap = state.sums, state.counts, state.nearest, state.least, state.cap
    cost = _assign(state, centres)
    for _ in range(STEPS):
        for slot in range(len(state.points)):
            points = state.points[slot]
            fill(sums, 0.0)
            fill(counts, 0.0)
            for i in range(state.kept):
                if least[i] <= cap and not math.isnan(points[i]):
                    sums[nearest[i]] += points[i]
                    counts[nearest[i]] += 1.0
            for k in range(len(centres)):
                if counts[k] > 0.0:
                    centres[k, slot] = sums[k] / counts[k]
        before, cost = cost, _assign(state, centres)
        if cost == before:
            break
    return cost


@compiled
def _draw_place(state: Clustering, cost: float) -> None:
    """Put in `place` an event drawn in proportion to its cost, as k-means++ does."""
    left, chosen = uniform(state.reservoir.random) * cost, 0
    while chosen < state.kept - 1 and left >= min(state.least[chosen], state.cap):
        left -= min(state.least[chosen], state.cap)
        chosen += 1
    for slot in range(len(state.place)):
        value = state.points[slot, chosen]
        state.place[slot] = state.centres[state.nearest[chosen], slot] if math.isnan(value) else value


@compiled
def _propose_swap(state: Clustering, cost: float) -> None:
    """Put in `trial` the centres with one of them moved: the best of a few places, for the least missed."""
    missed, best, moved = state.sums, math.inf, 0
    for _ in range(DRAWS):
        _draw_place(state, cost)
        _measure_from(state, state.place)
        fill(missed, 0.0)
        with_all = 0.0
        for i in range(state.kept):
            offered = min(state.distances[i], state.cap)
            with_all += min(state.least[i], offered)
            missed[state.nearest[i]] += min(state.second[i], offered) - min(state.least[i], offered)
        for k in range(len(missed)):
            if with_all + missed[k] < best:
                best, moved = with_all + missed[k], k
                copy(state.trial[0], state.place)
    copy(state.trial[moved], state.trial[0])
    for k in range(len(missed)):
        if k != moved:
            copy(state.trial[k], state.centres[k])


@compiled
def _choose_cap(state: Clustering) -> float:
    """Return a cap well past the edge of the clean events, or just at it if that is far out.

    A far edge is a wide cluster, or one without a centre. With the cap there, its events cost as much
    as outliers do, and there are more of them.
    """
    _assign(state, state.centres)
    edge, middle = _share_of(state, state.least, _surely_clean(state)), _share_of(state, state.least, 0.5)
    if edge <= ROUNDING:  # events repeat exactly, and one deviation of the fields stands in
        return 1.0
    return max(LEAST_CAP * edge, min(CAP_OVER_EDGE * edge, CAP_OVER_MEDIAN * middle))


@compiled
def search(state: Clustering) -> None:
    """Improve the centres on the reservoir as it now is."""
    _standardise(state)
    _blank_spikes(state)
    _leave_out_remote(state)
    state.cap = _choose_cap(state)
    cost = _descend(state, state.centres)
    for _ in range(SWAPS):
        _assign(state, state.centres)
        _propose_swap(state, cost)
        trial_cost = _descend(state, state.trial)
        if cost - trial_cost > GAIN * cost / len(state.centres) + state.kept * ROUNDING:
            cost = trial_cost
            for k in range(len(state.centres)):
                copy(state.centres[k], state.trial[k])

"""The latest events, and the robust centre and scale that they give to each field.

Learners work on z = (value − centre) / scale, so units do not matter. Past the field's trusted range
z grows like a logarithm, as far as the field's own tail has reached, and there it is clipped (winsorised).
A value that a wide gap sets apart from both is a broken cell, which counts as missing.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, all_lanes, load, splat, store, total
from streamrobust.compiler.state import State, array, scratch
from streamrobust.saving.migrations import learners

from ..core.fields import ABSENT, Fields, absent_value
from ..core.order import median, quantile
from ..core.reservoir import Reservoir, admit, held, ring
from ..core.reweighting import LEVERAGE, leverage_weight
from ..core.scales import median_and_scale
from ..core.schedule import Schedule, is_due, restart
from .tails import BROKEN, LINK, WIDEST, extended, tamed

CAPACITY = 512  # a burst shorter than half of this is outliers, and a longer one is a new regime
CLIP = 10.0  # deviations to which a field is trusted until targets show that more is right
FAR_EVENTS = 192  # events with a field far out, after which the scaler is refitted
SHRINK = 0.8  # a scale falls by no more than this at once, as a slow field's recent spread understates it
STALE = 100.0  # a scale off by this factor was set by outliers, and what was learned in it is void
AWAY = 0.8  # of a class's events, outside a field's range: the class lives out there
FEWEST_AWAY = 3  # events, of which chance could not have spoiled all
_LARGEST = 1e308
_TINIEST = 2.3e-308  # added to a scale, so that a constant field has z = 0


class FieldScaler(State):
    """The axis "dense" runs over the first slots of the learner's `Fields`."""

    _migrations = learners.SCALER_STATE

    reservoir: Reservoir
    rows: Matrix = array("capacity", "dense", fill=ABSENT)
    targets: Floats = array("capacity")
    weights: Floats = array("capacity")
    centre: Floats = array("dense", fill=math.nan)
    scale: Floats = array("dense")  # 0 while the field has been constant
    low: Floats = array("dense", fill=-CLIP)
    high: Floats = array("dense", fill=CLIP)
    tails: Matrix = array(2, "dense")  # the size of z that the low and the high tail reach, or 0 if short
    schedule: Schedule
    far_events: int
    row: Floats = scratch("dense")  # the event at hand, in raw units
    gaps: Floats = scratch("dense")  # 1 where the event at hand has no usable value
    irregular: bool = scratch()  # whether it has a gap or a field far out; if not, `gaps` is stale
    stretch: Floats = scratch("dense")  # the last refit: new z = stretch · old z + shift
    shift: Floats = scratch("dense")
    work: Floats = scratch("capacity")

    def __init__(self, seed: int | None) -> None:
        reservoir = ring(CAPACITY, seed)
        super().__init__(capacity=CAPACITY, reservoir=reservoir, schedule=Schedule(growth=0.4, longest=8192))

    def in_raw_units(self, coefficients: Matrix) -> tuple[Matrix, Floats]:
        """Turn an intercept and slopes on z, as (coefficient, output), into slopes and intercepts."""
        scale, centre = self.scale[:, None], np.nan_to_num(self.centre)[:, None]
        slopes = np.divide(coefficients[1:], scale, np.zeros_like(coefficients[1:]), where=scale > 0)
        return slopes, coefficients[0] - (slopes * centre).sum(axis=0)


@inline
def standardise(scaler: FieldScaler, row: Floats, z: Floats) -> float:
    """Write a raw row's clipped z, with 0 for what is missing, and return the row's leverage weight."""
    squares, regular = splat(0.0), True
    for i in range(0, len(z), LANES):
        lanes = (load(row, i) - load(scaler.centre, i)) / (load(scaler.scale, i) + _TINIEST)
        store(z, i, lanes)
        squares += lanes * lanes
        regular &= all_lanes(abs(lanes) <= LEVERAGE)
    scaler.irregular = not regular
    return _spread_weight(total(squares), len(z)) if regular else _clip(scaler, z)


@inline
def _spread_weight(squares: float, fields: int) -> float:
    """Weigh down a row that is far out in many fields at once, though in none by much."""
    usual = 4.0 * fields + LEVERAGE * LEVERAGE
    if squares <= usual:
        return 1.0
    share = usual / squares
    return share * share * share  # falls faster than leverage grows, so a far cluster cannot bend the fit


@inline
def reaches(scaler: FieldScaler, j: int, z: float) -> tuple[float, float]:
    """Return the sizes at which a field's trusted range and its tail end, on the side of z."""
    return (scaler.high[j], scaler.tails[1, j]) if z > 0.0 else (-scaler.low[j], scaler.tails[0, j])


@inline
def _extend_tail(scaler: FieldScaler, j: int, value: float) -> None:
    z = (value - scaler.centre[j]) / scaler.scale[j]
    scaler.tails[int(z > 0.0), j] = extended(scaler.tails[int(z > 0.0), j], abs(z))


@compiled
def _clip(scaler: FieldScaler, z: Floats) -> float:
    farthest = squares = 0.0
    for j in range(len(z)):
        trusted, tail = reaches(scaler, j, z[j])
        z[j] = tamed(z[j], trusted, tail)
        scaler.gaps[j] = 1.0 if math.isnan(z[j]) else 0.0
        z[j] = 0.0 if math.isnan(z[j]) else z[j]
        relative = CLIP * min(abs(z[j]) / trusted, 1.0)
        farthest = max(farthest, relative)
        squares += relative * relative
    excess = max(0.0, farthest * farthest - LEVERAGE * LEVERAGE)  # the farthest field has a weight of its own
    return leverage_weight(farthest) * _spread_weight(squares - excess, len(z))


@inline
def unclipped(scaler: FieldScaler, j: int) -> float:
    """Return a field's z in the event at hand, however far out, or 0 if it has none."""
    z = (scaler.row[j] - scaler.centre[j]) / scaler.scale[j]
    return z if math.isfinite(z) else 0.0


@inline
def widen_range(scaler: FieldScaler, j: int, z: float) -> None:
    scaler.low[j] = min(scaler.low[j], max(z, -WIDEST))
    scaler.high[j] = max(scaler.high[j], min(z, WIDEST))


@inline
def narrow_range(scaler: FieldScaler, j: int, z: float) -> None:
    """Halve a widened range on the side of z."""
    if z > 0.0:
        scaler.high[j] = max(CLIP, 0.5 * scaler.high[j])
    else:
        scaler.low[j] = min(-CLIP, 0.5 * scaler.low[j])


@compiled
def stored_row(scaler: FieldScaler, fields: Fields, place: int, z: Floats) -> float:
    """Like `standardise`, for an event in the reservoir. It replaces the event at hand."""
    for j in range(len(z)):
        value = scaler.rows[place, j]
        scaler.row[j] = absent_value(fields, j) if value == ABSENT else value
    return standardise(scaler, scaler.row, z)


@compiled
def scale_new_fields(scaler: FieldScaler) -> bool:
    """Give a provisional scale to fields of the event at hand that have none, and say whether any did."""
    met = False
    for j in range(len(scaler.row)):
        value = scaler.row[j]
        if scaler.scale[j] > 0.0 or value == scaler.centre[j] or math.isnan(value):
            continue
        if math.isnan(scaler.centre[j]):
            scaler.centre[j] = 0.0 if value == 1.0 else value
        scaler.scale[j] = min(abs(value - scaler.centre[j]), _LARGEST)
        met = True
    if met:
        restart(scaler.schedule, scaler.reservoir.seen, 1 + min(scaler.reservoir.seen // 16, 15))
    return met


@inline
def store_row(scaler: FieldScaler, target: float, weight: float, leverage: float) -> int:
    """Put the event at hand in the reservoir, and return its place."""
    place = admit(scaler.reservoir)
    for i in range(0, len(scaler.row), LANES):
        store(scaler.rows[place], i, load(scaler.row, i))
    scaler.targets[place], scaler.weights[place] = target, weight
    scaler.far_events += int(leverage < 1.0)
    for j in range(len(scaler.row) if scaler.irregular else 0):
        _extend_tail(scaler, j, scaler.row[j])
    return place


@inline
def is_outdated(scaler: FieldScaler) -> bool:
    return is_due(scaler.schedule, scaler.reservoir.seen) or scaler.far_events >= FAR_EVENTS


@compiled
def _gather(scaler: FieldScaler, fields: Fields, j: int, reach: float) -> int:
    """Put a field's values within so many times its trusted range in `work`, and return their count."""
    count, absent = 0, absent_value(fields, j)
    span = reach * scaler.scale[j] if scaler.scale[j] > 0.0 else math.inf
    lowest, highest = scaler.centre[j] + span * scaler.low[j], scaler.centre[j] + span * scaler.high[j]
    for i in range(held(scaler.reservoir)):
        value = scaler.work[count] = absent if scaler.rows[i, j] == ABSENT else scaler.rows[i, j]
        count += int(math.isfinite(value) & (not value < lowest) & (not value > highest))
    return count


@compiled
def _is_on_sentinel(scaler: FieldScaler, j: int, centre: float) -> bool:
    """Say whether a field is stuck at its new centre, outside its trusted range, as on a sentinel."""
    if (
        scaler.scale[j] == 0.0
        or scaler.low[j] <= (centre - scaler.centre[j]) / scaler.scale[j] <= scaler.high[j]
    ):
        return False
    stuck = 0
    for i in range(held(scaler.reservoir)):
        stuck += int(scaler.rows[i, j] == centre)
    return 2 * stuck > held(scaler.reservoir)


@compiled
def refit_scaler(scaler: FieldScaler, fields: Fields) -> None:
    """Take each field's median and MAD from the reservoir, leaving the change in `stretch` and `shift`."""
    scaler.far_events = 0
    young = scaler.reservoir.seen <= CAPACITY
    for j in range(len(scaler.centre)):
        count = _gather(scaler, fields, j, math.inf if young else BROKEN)
        if 2 * count <= CAPACITY and not young:  # broken values count once they may be the greater part
            count = _gather(scaler, fields, j, math.inf)
        scaler.stretch[j], scaler.shift[j] = 1.0, 0.0
        if count == 0:
            continue
        centre, scale = median_and_scale(scaler.work[:count])
        before = scaler.scale[j]
        if scale == 0.0 or (not young and before < STALE * scale):
            scale = max(scale, before * (SHRINK if scale > 0.0 else 1.0))
        stretch, shift = before / scale, (scaler.centre[j] - centre) / scale
        if not (stretch <= STALE and abs(shift) <= STALE * STALE) or _is_on_sentinel(scaler, j, centre):
            stretch = shift = 0.0
        scaler.centre[j], scaler.scale[j], scaler.stretch[j], scaler.shift[j] = centre, scale, stretch, shift
        scaler.low[j] = min(-CLIP, stretch * scaler.low[j] + shift) if scaler.low[j] < -CLIP else -CLIP
        scaler.high[j] = max(CLIP, stretch * scaler.high[j] + shift) if scaler.high[j] > CLIP else CLIP
        _refit_tails(scaler, j, 0.0 if young else SHRINK * stretch)


@compiled
def _refit_tails(scaler: FieldScaler, j: int, kept: float) -> None:
    """Keep a share of a field's tails, and extend them through the reservoir until they meet a gap."""
    tails, reached = scaler.tails, -1.0
    tails[0, j], tails[1, j] = kept * tails[0, j], kept * tails[1, j]
    while tails[0, j] + tails[1, j] > reached:
        reached = tails[0, j] + tails[1, j]
        for i in range(held(scaler.reservoir)):
            if abs(scaler.rows[i, j] - scaler.centre[j]) > LINK * scaler.scale[j]:
                _extend_tail(scaler, j, scaler.rows[i, j])


@compiled
def shrink_ranges(scaler: FieldScaler) -> None:
    """Let widened ranges lapse, unless a class keeps them."""
    for j in range(len(scaler.low)):
        scaler.low[j], scaler.high[j] = min(-CLIP, SHRINK * scaler.low[j]), max(CLIP, SHRINK * scaler.high[j])


@compiled
def widen_for_class(scaler: FieldScaler, label: int) -> None:
    """Extend the range of each field to a class that lies outside it, and would pass for broken cells."""
    for j in range(len(scaler.centre)):
        members = away = 0
        for i in range(held(scaler.reservoir) if scaler.scale[j] > 0.0 else 0):
            if scaler.targets[i] == label and math.isfinite(scaler.rows[i, j]):
                z = scaler.work[members] = (scaler.rows[i, j] - scaler.centre[j]) / scaler.scale[j]
                members += 1
                away += int(abs(z) > LEVERAGE)
        if away >= max(FEWEST_AWAY, AWAY * members):
            values = scaler.work[:members]
            if quantile(values, 1.0 - AWAY) > LEVERAGE or quantile(values, AWAY) < -LEVERAGE:
                widen_range(scaler, j, 2.0 * median(values))


@compiled
def rescale_coefficients(scaler: FieldScaler, coefficients: Floats) -> None:
    """Carry an intercept and slopes through the last refit. A void field starts again from 0."""
    for j in range(len(scaler.stretch)):
        slope = coefficients[1 + j] / scaler.stretch[j] if scaler.stretch[j] > 1.0 / (STALE * STALE) else 0.0
        coefficients[0] -= slope * scaler.shift[j]
        coefficients[1 + j] = slope


@compiled
def rescale_products(scaler: FieldScaler, products: Matrix) -> None:
    """Carry the lower triangle of Σ row rowᵀ through the last refit, for rows that end in 1, z."""
    one = len(products) - len(scaler.stretch) - 1
    for j in range(len(products) - 1, one, -1):
        stretch, shift = scaler.stretch[j - one - 1], scaler.shift[j - one - 1]
        for k in range(j, one, -1):  # each entry needs the old sums against 1, so those change last
            other, moved = scaler.stretch[k - one - 1], scaler.shift[k - one - 1]
            products[j, k] = stretch * (other * products[j, k] + moved * products[j, one]) + shift * (
                other * products[k, one] + moved * products[one, one]
            )
        for k in range(one + 1):
            products[j, k] = stretch * products[j, k] + shift * products[one, k]

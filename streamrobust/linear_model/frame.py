"""The latest events, and the robust frame of reference that they give to each field.

Learners work on z = (value − centre) / scale, so units do not matter. Each z is guarded: it is clipped
to the field's trusted range, and one absurdly far outside it is a broken cell, which counts as missing.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, all_lanes, load, splat, store, total
from streamrobust.compiler.state import State, array, scratch

from ..core.fields import ABSENT, Fields, absent_value
from ..core.order import median, quantile
from ..core.reservoir import Reservoir, admit, held, ring
from ..core.reweighting import LEVERAGE, leverage_weight
from ..core.scales import median_and_scale
from ..core.schedule import Schedule, is_due, restart

CAPACITY = 512  # a burst shorter than half of this is outliers, and a longer one is a new regime
GUARD = 10.0  # deviations to which a field is trusted before any event has vouched for more
BROKEN = 10.0  # times the trusted range, past which a value is taken for missing
STRAYS = 192  # events with a field far out, after which the frame is measured again
SHRINK = 0.8  # a scale falls by no more than this at once, as a slow field's recent spread understates it
STALE = 100.0  # a frame off by this factor was set by outliers, and what was learned in it is void
AWAY = 0.8  # of a class's events, outside a field's range: the class lives out there
FEWEST_AWAY = 3  # events, of which chance could not have spoiled all
_LARGEST = 1e308
_FARTHEST = 1e50  # deviations to which a range is widened at most, so that sums of squares stay finite
_TINIEST = 2.3e-308  # added to a scale, so that a constant field has z = 0


class Frame(State):
    """The axis "dense" runs over the first slots of the learner's `Fields`."""

    reservoir: Reservoir
    rows: Matrix = array("capacity", "dense", fill=ABSENT)
    targets: Floats = array("capacity")
    weights: Floats = array("capacity")
    centre: Floats = array("dense", fill=math.nan)
    scale: Floats = array("dense")  # 0 while the field has been constant
    low: Floats = array("dense", fill=-GUARD)
    high: Floats = array("dense", fill=GUARD)
    schedule: Schedule
    strays: int
    row: Floats = scratch("dense")  # the event at hand, in raw units
    gaps: Floats = scratch("dense")  # 1 where the event at hand has no usable value
    irregular: bool = scratch()  # whether it has a gap or a field far out; if not, `gaps` is stale
    stretch: Floats = scratch("dense")  # the last change of frame: new z = stretch · old z + shift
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
def standardise(frame: Frame, row: Floats, z: Floats) -> float:
    """Write a raw row's guarded z, with 0 for what is missing, and return the row's leverage weight."""
    squares, regular = splat(0.0), True
    for i in range(0, len(z), LANES):
        lanes = (load(row, i) - load(frame.centre, i)) / (load(frame.scale, i) + _TINIEST)
        store(z, i, lanes)
        squares += lanes * lanes
        regular &= all_lanes(abs(lanes) <= LEVERAGE)
    frame.irregular = not regular
    return _spread_weight(total(squares), len(z)) if regular else _guard(frame, z)


@inline
def _spread_weight(squares: float, fields: int) -> float:
    """Weigh down a row that is far out in many fields at once, though in none by much."""
    usual = 4.0 * fields + LEVERAGE * LEVERAGE
    if squares <= usual:
        return 1.0
    share = usual / squares
    return share * share * share  # falls faster than leverage grows, so a far cluster cannot bend the fit


@compiled
def _guard(frame: Frame, z: Floats) -> float:
    farthest = squares = 0.0
    for j in range(len(z)):
        usable = BROKEN * frame.low[j] <= z[j] <= BROKEN * frame.high[j]
        frame.gaps[j] = 0.0 if usable else 1.0
        z[j] = max(frame.low[j], min(z[j], frame.high[j])) if usable else 0.0
        relative = GUARD * z[j] / (frame.high[j] if z[j] > 0.0 else frame.low[j])
        farthest = max(farthest, relative)
        squares += relative * relative
    excess = max(0.0, farthest * farthest - LEVERAGE * LEVERAGE)  # the farthest field has a weight of its own
    return leverage_weight(farthest) * _spread_weight(squares - excess, len(z))


@compiled
def stored_row(frame: Frame, fields: Fields, place: int, z: Floats) -> float:
    """Like `standardise`, for an event in the reservoir. It replaces the event at hand."""
    for j in range(len(z)):
        value = frame.rows[place, j]
        frame.row[j] = absent_value(fields, j) if value == ABSENT else value
    return standardise(frame, frame.row, z)


@compiled
def meet_new_values(frame: Frame) -> bool:
    """Give a provisional frame to fields of the event at hand that have none, and say whether any did."""
    met = False
    for j in range(len(frame.row)):
        value = frame.row[j]
        if frame.scale[j] > 0.0 or value == frame.centre[j] or math.isnan(value):
            continue
        if math.isnan(frame.centre[j]):
            frame.centre[j] = 0.0 if value == 1.0 else value
        frame.scale[j] = min(abs(value - frame.centre[j]), _LARGEST)
        met = True
    if met:
        restart(frame.schedule, frame.reservoir.seen, 1 + min(frame.reservoir.seen // 16, 15))
    return met


@inline
def remember(frame: Frame, target: float, weight: float, leverage: float) -> int:
    """Put the event at hand in the reservoir, and return its place."""
    place = admit(frame.reservoir)
    for i in range(0, len(frame.row), LANES):
        store(frame.rows[place], i, load(frame.row, i))
    frame.targets[place], frame.weights[place] = target, weight
    frame.strays += int(leverage < 1.0)
    return place


@inline
def is_outdated(frame: Frame) -> bool:
    return is_due(frame.schedule, frame.reservoir.seen) or frame.strays >= STRAYS


@compiled
def _gather(frame: Frame, fields: Fields, j: int, reach: float) -> int:
    """Put a field's values within so many times its trusted range in `work`, and return their count."""
    count, absent = 0, absent_value(fields, j)
    span = reach * frame.scale[j] if frame.scale[j] > 0.0 else math.inf
    lowest, highest = frame.centre[j] + span * frame.low[j], frame.centre[j] + span * frame.high[j]
    for i in range(held(frame.reservoir)):
        value = frame.work[count] = absent if frame.rows[i, j] == ABSENT else frame.rows[i, j]
        count += int(math.isfinite(value) & (not value < lowest) & (not value > highest))
    return count


@compiled
def _has_died(frame: Frame, j: int, centre: float) -> bool:
    """Say whether a field is stuck at its new centre, outside its trusted range, as on a sentinel."""
    if frame.scale[j] == 0.0 or frame.low[j] <= (centre - frame.centre[j]) / frame.scale[j] <= frame.high[j]:
        return False
    stuck = 0
    for i in range(held(frame.reservoir)):
        stuck += int(frame.rows[i, j] == centre)
    return 2 * stuck > held(frame.reservoir)


@compiled
def measure(frame: Frame, fields: Fields) -> None:
    """Take each field's frame from the reservoir, leaving the change in `stretch` and `shift`."""
    frame.strays = 0
    young = frame.reservoir.seen <= CAPACITY
    for j in range(len(frame.centre)):
        count = _gather(frame, fields, j, math.inf if young else BROKEN)
        if 2 * count <= CAPACITY and not young:  # broken values count once they may be the greater part
            count = _gather(frame, fields, j, math.inf)
        frame.stretch[j], frame.shift[j] = 1.0, 0.0
        if count == 0:
            continue
        centre, scale = median_and_scale(frame.work[:count])
        before = frame.scale[j]
        if scale == 0.0 or (not young and before < STALE * scale):
            scale = max(scale, before * (SHRINK if scale > 0.0 else 1.0))
        stretch, shift = before / scale, (frame.centre[j] - centre) / scale
        if not (stretch <= STALE and abs(shift) <= STALE * STALE) or _has_died(frame, j, centre):
            stretch = shift = 0.0
        frame.centre[j], frame.scale[j], frame.stretch[j], frame.shift[j] = centre, scale, stretch, shift
        frame.low[j] = (
            min(-GUARD, SHRINK * (stretch * frame.low[j] + shift)) if frame.low[j] < -GUARD else -GUARD
        )
        frame.high[j] = (
            max(GUARD, SHRINK * (stretch * frame.high[j] + shift)) if frame.high[j] > GUARD else GUARD
        )


@compiled
def widen_for_class(frame: Frame, label: int) -> None:
    """Extend the range of each field to a class that lies outside it, and would pass for broken cells."""
    for j in range(len(frame.centre)):
        members = away = 0
        for i in range(held(frame.reservoir) if frame.scale[j] > 0.0 else 0):
            if frame.targets[i] == label and math.isfinite(frame.rows[i, j]):
                z = frame.work[members] = (frame.rows[i, j] - frame.centre[j]) / frame.scale[j]
                members += 1
                away += int(abs(z) > LEVERAGE)
        if away >= max(FEWEST_AWAY, AWAY * members):
            values = frame.work[:members]
            if quantile(values, 1.0 - AWAY) > LEVERAGE:
                frame.high[j] = max(frame.high[j], min(2.0 * median(values), _FARTHEST))
            elif quantile(values, AWAY) < -LEVERAGE:
                frame.low[j] = min(frame.low[j], max(2.0 * median(values), -_FARTHEST))


@compiled
def restate_coefficients(frame: Frame, coefficients: Floats) -> None:
    """Carry an intercept and slopes through the last change of frame. A void field starts again from 0."""
    for j in range(len(frame.stretch)):
        slope = coefficients[1 + j] / frame.stretch[j] if frame.stretch[j] > 1.0 / (STALE * STALE) else 0.0
        coefficients[0] -= slope * frame.shift[j]
        coefficients[1 + j] = slope


@compiled
def restate_products(frame: Frame, products: Matrix) -> None:
    """Carry the lower triangle of Σ row rowᵀ through the last change of frame, for rows that end in 1, z."""
    one = len(products) - len(frame.stretch) - 1
    for j in range(len(products) - 1, one, -1):
        stretch, shift = frame.stretch[j - one - 1], frame.shift[j - one - 1]
        for k in range(j, one, -1):  # each entry needs the old sums against 1, so those change last
            other, moved = frame.stretch[k - one - 1], frame.shift[k - one - 1]
            products[j, k] = stretch * (other * products[j, k] + moved * products[j, one]) + shift * (
                other * products[k, one] + moved * products[one, one]
            )
        for k in range(one + 1):
            products[j, k] = stretch * products[j, k] + shift * products[one, k]

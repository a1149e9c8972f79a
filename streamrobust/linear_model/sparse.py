"""The part of a linear model that costs time only for the fields an event lists.

Each name has a weight and a step size of its own: a Kalman filter with a diagonal covariance. What those
weights add up to is an offset to the dense part, and both learn from one residual.
"""

import math

from streamrobust.compiler.jit import Column, Floats, Matrix, compiled
from streamrobust.compiler.state import State, array, scratch, setting

from ..core.fields import Fields
from .frame import BROKEN, GUARD

STEADY = 0.9  # a reading is listed in at least this share of the events since its first
PROVEN = 8  # events that show a field to be steady
RENEWAL = 200_000.0  # events after which a weight is as uncertain as a new one, so that it can follow change


class Sparse(State):
    """Built with the `prior` variance of an event's whole offset. A model has one output or one per class."""

    prior: float = setting()
    weights: Matrix = array("fields", "1+classes")  # in raw units
    known: Floats = array("fields")  # the share of the prior variance that events have removed
    centre: Floats = array("fields")  # 0 unless the field is steady
    scale: Floats = array("fields")
    usual_count: float
    offsets: Floats = scratch("1+classes")  # of the event at hand
    variance: float = scratch()  # of those offsets
    pulls: Floats = scratch("1+classes")  # minus the slope of its loss in each offset


@compiled
def _guarded(sparse: Sparse, slot: int, value: float) -> float:
    """Return a value less its centre, clipped like a dense one, and 0 if it is missing or broken."""
    gap, bound = value - sparse.centre[slot], GUARD * sparse.scale[slot]
    return max(-bound, min(gap, bound)) if abs(gap) <= BROKEN * bound and math.isfinite(gap) else 0.0


@compiled
def sum_offsets(sparse: Sparse, fields: Fields, values: Column) -> None:
    """Fill `offsets` for an event."""
    offsets = sparse.offsets
    for k in range(len(offsets)):
        offsets[k] = 0.0
    for i in range(len(values)):
        slot = fields.slots[i]
        if slot >= fields.pinned:
            gap = _guarded(sparse, slot, values[i])
            for k in range(len(offsets)):
                offsets[k] += sparse.weights[slot, k] * gap


@compiled
def observe(sparse: Sparse, fields: Fields, values: Column) -> None:
    """Follow each listed field's scale, and fill `variance`. Call it before `note_usage`."""
    count, unknown = 0, 0.0
    for i in range(len(values)):
        slot, value = fields.slots[i], values[i]
        if slot < fields.pinned or not math.isfinite(value) or value == sparse.centre[slot]:
            continue
        _follow(sparse, fields, slot, value)
        idle = fields.events - fields.last[slot] + 1
        sparse.known[slot] *= RENEWAL / (RENEWAL + idle)
        z = _guarded(sparse, slot, value) / sparse.scale[slot]
        unknown += (1.0 - sparse.known[slot]) * z * z
        count += 1
    sparse.usual_count += (max(count, 1) - sparse.usual_count) * (0.02 if sparse.usual_count > 0.0 else 1.0)
    sparse.variance = sparse.prior * unknown / sparse.usual_count


@compiled
def _follow(sparse: Sparse, fields: Fields, slot: int, value: float) -> None:
    """Step a field's scale, and a steady field's centre, towards their medians."""
    listed, scale = fields.listed[slot], sparse.scale[slot]
    gap = value - sparse.centre[slot]
    size = min(abs(gap), 1e300)
    if scale == 0.0 or (listed < 3 and size < scale):  # a first value may be a spike
        sparse.scale[slot] = size
    else:
        sparse.scale[slot] = max(scale / 1.05, min(size, scale * 1.05))
    if (
        listed >= PROVEN
        and fields.graded[slot]
        and listed >= STEADY * (fields.events - fields.first[slot] + 1)
    ):
        sparse.centre[slot] += max(-scale, min(gap, scale)) * max(0.002, 1.0 / (listed - PROVEN + 1))


@compiled
def nudge(sparse: Sparse, fields: Fields, values: Column, precision: float) -> None:
    """Learn an event from its `pulls` and the curvature of its loss, after `observe`."""
    gain = sparse.prior / sparse.usual_count / (1.0 + precision * sparse.variance)
    for i in range(len(values)):
        slot = fields.slots[i]
        if slot < fields.pinned or sparse.scale[slot] == 0.0:
            continue
        z, unknown = _guarded(sparse, slot, values[i]) / sparse.scale[slot], 1.0 - sparse.known[slot]
        step = gain * unknown * z
        for k in range(len(sparse.pulls)):
            sparse.weights[slot, k] += step * sparse.pulls[k] / sparse.scale[slot]
        sparse.known[slot] += step * precision * z * unknown

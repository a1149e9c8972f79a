"""The part of a linear model that costs time only for the fields an event lists.

Each name has a weight and a step size of its own: a Kalman filter with a diagonal covariance. What those
weights add up to is an offset to the dense part, and both learn from one residual.
"""

import math

from streamrobust.compiler.jit import Column, Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch, setting

from ..core.algebra import clamp, dot
from ..core.fields import Fields
from .scaler import CLIP
from .tails import extended, tamed

STEADY = 0.9  # a reading is listed in at least this share of the events since its first
PROVEN = 8  # events that show a field to be steady
RENEWAL = 200_000.0  # events after which a weight is as uncertain as a new one, so that it can follow change
GAIN_MEMORY, GAIN_PRIOR = 5000.0, 20.0  # in events; the precision of log gain before any
LEAST_GAIN = 0.05  # at 0 no evidence could raise it again


class Sparse(State):
    """Built with the `prior` variance of an event's whole offset. A model has one output or one per class."""

    prior: float = setting()
    weights: Matrix = array("fields", "1+classes")  # in raw units
    known: Floats = array("fields")  # the share of the prior variance that events have removed
    centre: Floats = array("fields")  # 0 unless the field is steady
    scale: Floats = array("fields")
    tails: Floats = array("fields")  # on either side, in scales
    usual_count: float
    gain: float = 1.0  # on every weight
    gain_precision: float
    offsets: Floats = scratch("1+classes")  # of the event at hand
    variance: float = scratch()  # of those offsets
    pulls: Floats = scratch("1+classes")  # minus the slope of its loss in each offset


@inline
def clipped_gap(sparse: Sparse, slot: int, value: float) -> float:
    """Return a value less its centre, tamed like a dense one, and 0 if it is missing or broken."""
    gap, scale = value - sparse.centre[slot], sparse.scale[slot]
    if not abs(gap) <= CLIP * scale:
        gap = scale * tamed(gap / scale, CLIP, sparse.tails[slot]) if scale > 0.0 else 0.0
    return gap if math.isfinite(gap) else 0.0


@compiled
def sum_offsets(sparse: Sparse, fields: Fields, values: Column) -> None:
    """Fill `offsets` for an event."""
    offsets = sparse.offsets
    for k in range(len(offsets)):
        offsets[k] = 0.0
    for i in range(len(values)):
        slot = fields.slots[i]
        if slot >= fields.pinned:
            gap = sparse.gain * clipped_gap(sparse, slot, values[i])
            for k in range(len(offsets)):
                offsets[k] += sparse.weights[slot, k] * gap


@compiled
def track_fields(sparse: Sparse, fields: Fields, values: Column) -> None:
    """Follow each listed field's scale. Call it before `note_usage`."""
    count = 0
    for i in range(len(values)):
        slot, value = fields.slots[i], values[i]
        if slot < fields.pinned or not math.isfinite(value) or value == sparse.centre[slot]:
            continue
        _follow(sparse, fields, slot, value)
        idle = fields.events - fields.last[slot] + 1
        sparse.known[slot] *= RENEWAL / (RENEWAL + idle)
        count += 1
    sparse.usual_count += (max(count, 1) - sparse.usual_count) * (0.02 if sparse.usual_count > 0.0 else 1.0)


@compiled
def offset_variance(sparse: Sparse, fields: Fields, values: Column) -> float:
    """Fill `variance` for an event, and return it. A name that is new counts as a flag."""
    unknown = 0.0
    for i in range(len(values)):
        slot = fields.slots[i]
        if slot < 0:
            unknown += 1.0
        elif slot >= fields.pinned and sparse.scale[slot] > 0.0:
            z = clipped_gap(sparse, slot, values[i]) / sparse.scale[slot]
            unknown += (1.0 - sparse.known[slot]) * z * z
    sparse.variance = sparse.prior * unknown / max(sparse.usual_count, 1.0)
    return sparse.variance


@compiled
def calibrate(sparse: Sparse, precision: float) -> None:
    """Take an online Newton step on log `gain`, from an event's `pulls`: Platt scaling of the offsets.

    Where the names say less than the prior assumes, their weights are mostly noise, and so are shrunk.
    """
    slope = dot(sparse.pulls, sparse.offsets)
    sparse.gain_precision *= 1.0 - 1.0 / GAIN_MEMORY
    sparse.gain_precision += precision * dot(sparse.offsets, sparse.offsets)
    step = slope / (GAIN_PRIOR + sparse.gain_precision)
    sparse.gain = max(LEAST_GAIN, min(sparse.gain * (1.0 + step), 1.0))


@inline
def _follow(sparse: Sparse, fields: Fields, slot: int, value: float) -> None:
    """Step a field's scale, and a steady field's centre, towards their medians."""
    listed, scale = fields.listed[slot], sparse.scale[slot]
    gap = value - sparse.centre[slot]
    size = min(abs(gap), 1e300)
    if scale == 0.0 or (listed < 3 and size < scale):  # a first value may be a spike
        sparse.scale[slot] = size
    else:
        sparse.scale[slot] = max(scale / 1.05, min(size, scale * 1.05))
        if size > scale:
            sparse.tails[slot] = extended(sparse.tails[slot], size / scale)
    if (
        listed >= PROVEN
        and fields.graded[slot]
        and listed >= STEADY * (fields.events - fields.first[slot] + 1)
    ):
        sparse.centre[slot] += clamp(gap, scale) * max(0.002, 1.0 / (listed - PROVEN + 1))


@compiled
def kalman_update(sparse: Sparse, fields: Fields, values: Column, precision: float) -> None:
    """Learn an event from its `pulls` and the curvature of its loss, after `offset_variance`."""
    gain = sparse.prior / sparse.usual_count / (1.0 + precision * sparse.variance)
    for i in range(len(values)):
        slot = fields.slots[i]
        if slot < fields.pinned or sparse.scale[slot] == 0.0:
            continue
        z, unknown = clipped_gap(sparse, slot, values[i]) / sparse.scale[slot], 1.0 - sparse.known[slot]
        step = gain * unknown * z
        for k in range(len(sparse.pulls)):
            sparse.weights[slot, k] += step * sparse.pulls[k] / sparse.scale[slot]
        sparse.known[slot] += step * precision * z * unknown

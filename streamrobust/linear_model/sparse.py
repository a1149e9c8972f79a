"""The part of a linear model that costs time only for the fields an event lists.

Normal equations cost the square of the fields. So past `DENSE_LIMIT` names they keep only the steady
readings, and every other name gets a weight and a step size of its own: a Kalman filter with a diagonal
covariance. What those weights add up to is an offset to the dense part, and both learn from one residual.
"""

import math

import numpy as np

from ..core.fields import Absent, Fields
from ..core.jit import Column, Floats, Ints, Matrix, compiled
from ..core.state import State, array, scratch, setting
from .frame import BROKEN, GUARD, Frame

DENSE_LIMIT = 256
MAX_FIELDS = 1 << 17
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


class Linear(State):
    """What the linear learners share. The first `fields.pinned` slots are dense, and the rest sparse."""

    fields: Fields
    frame: Frame
    sparse: Sparse
    offsets: Matrix = array("capacity", "1+classes")  # of the events in the reservoir
    wide: bool
    next_election: int
    rebuild_until: int  # up to this event the dense part is fitted to the reservoir alone

    def __init__(self, *, seed: int | None, absent: Absent, prior: float, **given: object) -> None:
        fields, frame = Fields(limit=MAX_FIELDS, absent=absent, spare_room=True), Frame(seed)
        capacity = len(frame.targets)
        super().__init__(
            fields=fields,
            frame=frame,
            sparse=Sparse(prior=prior),
            capacity=capacity,
            rebuild_until=capacity,
            **given,
        )

    def dense_terms(self) -> tuple[Matrix, Floats]:
        """Return the dense part's slopes, as (field, output), and its intercepts, in raw units."""
        raise NotImplementedError

    def absorb(self, intercepts: Floats) -> None:
        """Add to the intercepts, in raw units, and fit the dense part to the reservoir at the next event."""
        raise NotImplementedError

    def terms(self) -> tuple[Matrix, Floats]:
        """Like `dense_terms`, for all fields."""
        (slopes, intercepts), rest = self.dense_terms(), slice(self.fields.pinned, self.fields.known)
        weights = self.sparse.weights[rest, : len(intercepts)]
        return np.vstack([slopes, weights]), intercepts - (weights * self.sparse.centre[rest, None]).sum(
            axis=0
        )

    def on_new_fields(self) -> None:
        fields = self.fields
        if not self.wide and fields.known <= DENSE_LIMIT:
            self._set_dense(fields.known)
        elif fields.events >= self.next_election:
            self.wide, self.next_election = True, fields.events + min(fields.events + 1, 1024)
            self._elect(self._readings()[:DENSE_LIMIT])

    def _set_dense(self, count: int, keep: Ints | None = None) -> None:
        self.resize("dense", count, keep)
        self.fields.pinned = count

    def _readings(self) -> Ints:
        fields, known = self.fields, slice(self.fields.known)
        if fields.events == 0:
            return np.arange(fields.known)
        listed, chances = fields.listed[known], fields.events - fields.first[known] + 1
        proven = listed >= min(PROVEN, fields.events)
        return np.flatnonzero(proven & (listed >= STEADY * chances) & (fields.graded[known] > 0))

    def _elect(self, chosen: Ints) -> None:
        """Make these slots the dense ones. The others take what was learned about them to the sparse part."""
        frame, sparse, dense = self.frame, self.sparse, np.arange(self.fields.pinned)
        if np.array_equal(chosen, dense):
            return
        leaving = np.setdiff1d(dense, chosen)
        slopes = self.dense_terms()[0][leaving]
        outputs = slice(slopes.shape[1])
        sparse.weights[leaving, outputs], sparse.centre[leaving] = slopes, 0.0
        sparse.scale[leaving] = np.maximum(frame.scale[leaving], np.abs(np.nan_to_num(frame.centre[leaving])))
        sparse.known[leaving] = self.fields.listed[leaving] / (self.fields.listed[leaving] + PROVEN)
        intercepts = np.zeros(slopes.shape[1])
        for slot, slope in zip(leaving, slopes, strict=True):
            stored = np.nan_to_num(frame.rows[:, slot], posinf=0.0)
            bound = GUARD * sparse.scale[slot]
            self.offsets[:, outputs] += stored.clip(-bound, bound)[:, None] * slope
            intercepts -= np.nan_to_num(frame.centre[slot]) * slope
        self._set_dense(len(chosen), chosen[chosen < len(dense)])
        self.fields.rearrange(
            np.concatenate([chosen, np.setdiff1d(np.arange(self.fields.known), chosen)]), self
        )
        self.absorb(intercepts)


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
def nudge(sparse: Sparse, fields: Fields, values: Column, pulls: Floats, precision: float) -> None:
    """Learn an event, after `observe`.

    `pulls` is minus the slope of its loss in each output, and `precision` is the loss's curvature.
    """
    gain = sparse.prior / sparse.usual_count / (1.0 + precision * sparse.variance)
    for i in range(len(values)):
        slot = fields.slots[i]
        if slot < fields.pinned or sparse.scale[slot] == 0.0:
            continue
        z, unknown = _guarded(sparse, slot, values[i]) / sparse.scale[slot], 1.0 - sparse.known[slot]
        step = gain * unknown * z
        for k in range(len(pulls)):
            sparse.weights[slot, k] += step * pulls[k] / sparse.scale[slot]
        sparse.known[slot] += step * precision * z * unknown

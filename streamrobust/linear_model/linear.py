"""What the default learners share: a dense and a sparse part, three memories, and when each is updated.

Normal equations cost the square of the fields. So past `DENSE_LIMIT` names they keep only the steady
readings, and every other name goes to the sparse part.
"""

import math
from collections.abc import Hashable
from typing import Annotated, Any, ClassVar

import numpy as np

from streamrobust.compiler.jit import Column, Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, below, scratch, setting
from streamrobust.saving.migrations import learners
from streamrobust.saving.versions import Migrations

from ..core.algebra import add_scaled, copy, multiply
from ..core.challenger import RefitTrigger, calls_for_challenge, challenge_soon
from ..core.fields import Event, Fields, note_usage, spread_over
from ..core.parameters import Range
from ..core.reweighting import DOWNWEIGHTED
from .scaler import CAPACITY, CLIP, FieldScaler, is_outdated, reaches, standardise, store_row
from .sparse import PROVEN, STEADY, Sparse, clipped_gap, sum_offsets
from .tails import tamed

DENSE_LIMIT = 256
MAX_FIELDS = 1 << 17
MEMORIES = (20_000.0, 2000.0, 250.0)  # in events
COMPARED_OVER = 2000.0  # events over which the memories are compared
DOMINATED = 15.0  # nats by which a long memory must trail, after losing a reservoir's worth of batches
BATCH = 64  # events between solves, once the stream is mature

Memory = Annotated[float, Range(10, 1e12)]


class Linear(State):
    """What the linear learners share. The first `fields.pinned` slots are dense, and the rest sparse."""

    _migrations: ClassVar[Migrations] = learners.LINEAR_STATE

    fields: Fields
    scaler: FieldScaler
    sparse: Sparse
    offsets: Matrix = array("capacity", "1+classes")  # of the events in the reservoir
    wide: bool
    next_selection: int
    rebuild_until: int  # up to this event the dense part is fitted to the reservoir alone
    trigger: RefitTrigger
    memory: float = setting()  # 0 to choose among `MEMORIES`
    errors: Floats = array("memories")
    losing_for: Floats = array("memories")  # events
    best: int = below("memories")
    losses: Floats = scratch("memories")  # on the last batch, in nats
    batched: int = below("batch_size")  # the latest events, which the dense part has yet to learn
    downweighted: int  # events so far
    leverage: float = scratch()  # the weight that the fields of the event at hand allow it

    def __init__(self, model: Any, prior: float, **given: object) -> None:
        super().__init__(
            fields=Fields(limit=MAX_FIELDS, absent=model.absent, spare_room=True),
            scaler=FieldScaler(model.seed),
            sparse=Sparse(prior=prior),
            trigger=RefitTrigger(CAPACITY),
            capacity=CAPACITY,
            rebuild_until=CAPACITY,
            memory=model.memory or 0.0,
            memories=1 if model.memory else len(MEMORIES),
            batch_size=BATCH,
            **given,
        )

    def dense_terms(self) -> tuple[Matrix, Floats]:
        """Return the dense part's slopes, as (field, output), and its intercepts, in raw units."""
        raise NotImplementedError

    def add_to_intercepts(self, amounts: Floats) -> None:
        raise NotImplementedError

    def terms(self) -> tuple[Matrix, Floats]:
        """Like `dense_terms`, for all fields."""
        (slopes, intercepts), rest = self.dense_terms(), slice(self.fields.pinned, self.fields.known)
        weights = self.sparse.gain * self.sparse.weights[rest, : len(intercepts)]
        return np.vstack([slopes, weights]), intercepts - (weights * self.sparse.centre[rest, None]).sum(
            axis=0
        )

    def clipped(self, x: Event) -> dict[Hashable, float]:
        """Return the value that stands for each far field of the event at hand."""
        clipped = {}
        for name, slot, value in self._listed(x):
            is_dense = slot < self.fields.pinned
            part = self.scaler if is_dense else self.sparse
            centre, scale = float(part.centre[slot]), float(part.scale[slot])
            if scale > 0.0:  # or it has been constant, and so has no slope yet
                z = (value - centre) / scale
                trusted, tail = reaches(self.scaler, slot, z) if is_dense else (CLIP, self.sparse.tails[slot])
                if abs(z) > trusted:
                    clipped[name] = centre + scale * tamed(z, float(trusted), float(tail))
        return clipped

    def parts(self, x: Event, dense: Floats, outputs: Floats) -> dict[Hashable, float]:
        """Name the dense fields' contributions to the event at hand, and add those of the sparse ones."""
        parts: dict[Any, float] = dict.fromkeys(x, 0.0)
        parts |= {name: part for name, part in zip(self.fields.names, dense.tolist(), strict=False) if part}
        for name, slot, value in self._listed(x):
            if slot >= self.fields.pinned:
                slope = self.sparse.gain * (self.sparse.weights[slot, : len(outputs)] @ outputs)
                parts[name] = float(slope * clipped_gap(self.sparse, slot, value))
        return parts

    def _listed(self, x: Event) -> list[tuple[Hashable, int, float]]:
        """Return the name, slot and value of each known field that has a value in the event at hand."""
        listed = zip(x, self.fields.slots.tolist(), self.fields.values.tolist(), strict=False)
        return [(name, slot, value) for name, slot, value in listed if slot >= 0 and math.isfinite(value)]

    def on_new_fields(self) -> None:
        fields = self.fields
        if fields.known <= DENSE_LIMIT and not self.wide:
            self._set_dense(fields.known)
        elif fields.events >= self.next_selection:
            self.wide, self.next_selection = True, fields.events + min(fields.events + 1, 1024)
            self._select_dense(self._readings()[:DENSE_LIMIT])
        fields.settled_until = self.next_selection if self.wide else 0

    def _set_dense(self, count: int, keep: Ints | None = None) -> None:
        self.resize("dense", count, keep)
        self.fields.pinned = count

    def _readings(self) -> Ints:
        fields = self.fields
        if fields.events == 0:
            return np.arange(fields.known)
        proven = np.flatnonzero(fields.listed[: fields.known] >= min(PROVEN, fields.events))
        chances = fields.events - fields.first[proven] + 1
        return proven[(fields.listed[proven] >= STEADY * chances) & (fields.graded[proven] > 0)]

    def _select_dense(self, chosen: Ints) -> None:
        """Make these slots the dense ones. The others take what was learned about them to the sparse part."""
        scaler, sparse, dense = self.scaler, self.sparse, np.arange(self.fields.pinned)
        if np.array_equal(chosen, dense):
            return
        leaving = np.setdiff1d(dense, chosen)
        slopes = self.dense_terms()[0][leaving]
        outputs = slice(slopes.shape[1])
        sparse.weights[leaving, outputs], sparse.centre[leaving] = slopes / sparse.gain, 0.0
        sparse.scale[leaving] = np.maximum(
            scaler.scale[leaving], np.abs(np.nan_to_num(scaler.centre[leaving]))
        )
        sparse.known[leaving] = self.fields.listed[leaving] / (self.fields.listed[leaving] + PROVEN)
        intercepts, bounds = np.zeros(slopes.shape[1]), CLIP * sparse.scale[leaving]
        stored = np.nan_to_num(scaler.rows[:, leaving], posinf=0.0).clip(-bounds, bounds)
        for values, centre, slope in zip(
            stored.T, np.nan_to_num(scaler.centre[leaving]), slopes, strict=True
        ):
            self.offsets[:, outputs] += values[:, None] * slope
            intercepts -= centre * slope
        self._set_dense(len(chosen), chosen[chosen < len(dense)])
        self.fields.rearrange(
            np.concatenate([chosen, np.setdiff1d(np.arange(self.fields.known), chosen)]), self
        )
        self.add_to_intercepts(intercepts)
        self.rebuild_until, self.trigger.schedule.next = max(self.rebuild_until, scaler.reservoir.seen + 1), 0


@inline
def load_event(model: Linear, values: Column, z: Floats) -> None:
    """Make an event the one at hand: fill its `z`, its leverage weight and its offsets."""
    spread_over(model.scaler.row, model.fields, values)
    model.leverage = standardise(model.scaler, model.scaler.row, z)
    if model.wide:
        sum_offsets(model.sparse, model.fields, values)


@inline
def store_event(model: Linear, values: Column, y: float, w: float, weight: float) -> int:
    """Put the event at hand in the reservoir, count it by its robust `weight`, and return its place."""
    note_usage(model.fields, values)
    place = store_row(model.scaler, y, w, model.leverage)
    if model.wide:
        copy(model.offsets[place], model.sparse.offsets)
    model.batched += 1
    model.downweighted += int(weight < DOWNWEIGHTED)
    return place


@inline
def updates_due(model: Linear, missed: bool) -> tuple[bool, bool, bool]:
    """Say whether to learn the batch, to refit the scaler and to challenge. Each implies those before."""
    now = model.scaler.reservoir.seen
    challenge = calls_for_challenge(model.trigger, 1.0 if missed else 0.0, now <= model.rebuild_until)
    rescale = is_outdated(model.scaler) or challenge
    return rescale or model.batched >= min(BATCH, now // 32), rescale, challenge


@inline
def restart_from_reservoir(model: Linear) -> None:
    """After a takeover, go on refitting until the old regime has left the reservoir."""
    now = model.scaler.reservoir.seen
    if now > CAPACITY:
        model.rebuild_until = now + CAPACITY // 2
        challenge_soon(model.trigger)


@inline
def memory_of(model: Linear, index: int) -> float:
    return model.memory if model.memory > 0.0 else MEMORIES[index]


@compiled
def fade_in(sums: Matrix, fresh: Matrix, kept: float) -> None:
    """Keep a share of a lower triangle, and add another to it."""
    for j in range(len(fresh)):
        multiply(sums[j, : j + 1], kept)
        add_scaled(sums[j, : j + 1], fresh[j], 1.0)


@compiled
def choose_memory(model: Linear, events: int) -> None:
    """Add up the `losses` on a batch that no memory had seen, and use the one with the lowest total."""
    multiply(model.errors, COMPARED_OVER / (COMPARED_OVER + events))
    add_scaled(model.errors, model.losses, 1.0)
    model.best = 0
    for index in range(len(model.errors)):
        if model.errors[index] < model.errors[model.best]:
            model.best = index


@compiled
def is_dominated(model: Linear, index: int, events: int) -> bool:
    """After `choose_memory`, say whether a longer memory only ever loses, and should copy the best."""
    best = model.best
    losing = index < best and model.losses[index] > model.losses[best]
    model.losing_for[index] = max(0.0, model.losing_for[index] + (events if losing else -2 * events))
    if model.losing_for[index] <= CAPACITY or model.errors[index] <= model.errors[best] + DOMINATED:
        return False
    model.errors[index], model.losing_for[index] = model.errors[best], 0.0
    return True

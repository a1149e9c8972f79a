"""A robust running mean of several fields at once."""

import math
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from river import base

from streamrobust.compiler.jit import Column, Floats, Ints, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.envelope import Saved

from ..core.algebra import clamp, copy, fill
from ..core.blocks import BlockMeans, closed_means, closes_block, pool
from ..core.fields import ABSENT, Absent, Event, Fields, absent_value, note_usage, pending, spread
from ..core.order import median, median_and_mad
from ..core.parameters import Contamination, parameters
from ..core.reweighting import leverage_weight
from ..core.scores import EFFICIENT_BETA, huber_weight
from ..core.values import as_table
from .windowed import BlockSize, check_mergeable, measure_blocks

MOST_FIELDS = 10_000
MOST_BLOCKS = 100_000
FIELD_BETA = 2.0  # deviations at which a field's own pull is bounded, as the distance over many would not
_FARTHEST = 1e100  # deviations, whose squares can still be summed
_MAX_STEPS = 50
_TOLERANCE = 1e-6  # of a step, in deviations of a block's mean


class _VectorBlocks(State):
    """`BlockMeans` for every field, over the same blocks. A mean is NaN where its block had no value."""

    size: int = setting()
    fields: Fields
    seen: int
    closed: int
    means: Matrix = array("fields", "blocks", fill=ABSENT)
    open_events: int
    open_counts: Ints = array("fields")
    open_means: Floats = array("fields")
    scale: Floats = scratch("fields")
    weights: Floats = scratch("blocks")
    work: Floats = scratch("blocks")


@compiled
def _add(state: _VectorBlocks, values: Column) -> None:
    spread(state.fields, values)
    note_usage(state.fields, values)
    row, listed, counts, means = state.fields.row, state.fields.listed, state.open_counts, state.open_means
    for slot in range(len(row)):
        if listed[slot] and not math.isnan(row[slot]):  # spare slots must stay as they are
            counts[slot] += 1
            means[slot] += row[slot] / counts[slot] - means[slot] / counts[slot]
    state.seen += 1
    state.open_events += 1
    if closes_block(state.open_events, state.size, state.seen):
        place = state.closed % len(state.work)
        for slot in range(len(row)):
            if listed[slot]:
                state.means[slot, place] = means[slot] if counts[slot] else math.nan
                counts[slot], means[slot] = 0, 0.0
        state.closed += 1
        state.open_events = 0


@kernel
def _update(state: _VectorBlocks) -> None:
    _add(state, pending(state.fields))


@kernel
def _update_many(state: _VectorBlocks, X: Table) -> None:
    for i in range(len(X)):
        _add(state, X[i])


@inline
def _deviations(mean: float, absent: float, centre: float, scale: float) -> float:
    """Return how far a block's mean lies from the centre: NaN if it has none."""
    gap = ((absent if mean == ABSENT else mean) - centre) / scale
    return gap if math.isnan(gap) else clamp(gap, _FARTHEST)


@compiled
def _start(state: _VectorBlocks, blocks: int, centre: Floats) -> None:
    """Take each field's median, and its MAD for a scale."""
    for slot in range(len(centre)):
        means, absent, count = state.means[slot], absent_value(state.fields, slot), 0
        for i in range(blocks):
            state.work[count] = absent if means[i] == ABSENT else means[i]
            count += int(math.isfinite(state.work[count]))
        centre[slot], state.scale[slot] = median_and_mad(state.work[:count]) if count else (math.nan, 0.0)


@compiled
def _weigh(state: _VectorBlocks, blocks: int, centre: Floats) -> None:
    """Give each block Huber's weight for its distance from the centre, with β just past the median one."""
    squares = state.weights[:blocks]
    fill(squares, 0.0)
    for slot in range(len(centre)):
        means, absent, scale = state.means[slot], absent_value(state.fields, slot), state.scale[slot]
        for i in range(blocks if 0.0 < scale < math.inf else 0):
            gap = _deviations(means[i], absent, centre[slot], scale)
            squares[i] += 0.0 if math.isnan(gap) else gap * gap
    copy(state.work[:blocks], squares)
    beta = math.sqrt(median(state.work[:blocks]) + EFFICIENT_BETA**2)
    for i in range(blocks):
        state.weights[i] = huber_weight(math.sqrt(squares[i]), beta)


@compiled
def _step(state: _VectorBlocks, blocks: int, centre: Floats) -> float:
    """Move the centre to the weighted mean of the blocks, and return the largest move in deviations.

    A spoiled block would keep Huber's full pull, and a quarter of them are spoiled, so far out it fades.
    """
    largest = 0.0
    for slot in range(len(centre)):
        means, absent, scale = state.means[slot], absent_value(state.fields, slot), state.scale[slot]
        pull = mass = 0.0
        for i in range(blocks if 0.0 < scale < math.inf else 0):
            gap = _deviations(means[i], absent, centre[slot], scale)
            if not math.isnan(gap):
                weight = min(state.weights[i], huber_weight(gap, FIELD_BETA)) * leverage_weight(gap)
                pull += weight * gap
                mass += weight
        if mass > 0.0:
            centre[slot] += scale * (pull / mass)
            largest = max(largest, abs(pull / mass))
    return largest


@kernel
def _estimate(state: _VectorBlocks, centre: Floats) -> None:
    """Iterative reweighting (§4.5.1)."""
    blocks = min(state.closed, len(state.work))
    _start(state, blocks, centre)
    for _ in range(_MAX_STEPS if blocks else 0):
        _weigh(state, blocks, centre)
        if _step(state, blocks, centre) <= _TOLERANCE:
            break


@parameters
class MultivariateMean(Saved, base.Base):
    """Huber's spatial estimate of the centre of the mean vectors of consecutive blocks (HOME).

    A block is weighed by its distance over all the fields, each in its own robust scale, so a bad event
    loses its say in every field. Time and memory are in proportion to the fields, of which there may be
    10,000: each takes up to 27 kB by default. Like `HuberOfMeans`, small blocks read skewed fields low, and a
    flag that is set in few of the blocks as 0.

    Parameters
    ----------
    contamination
        The largest share of outliers to resist in a field. It sets the size of the blocks.
    window
        How many of the latest events count. By default 10,000, or 32 blocks if that is more.
    block_size
        Overrides the size that `contamination` gives. With 1, this is the spatial Huber estimate.
    absent
        What an absent key means: "zero", "missing", or "auto" to guess for each field.

    Examples
    --------
    >>> mean = MultivariateMean()
    >>> for celsius, hpa in [(20, 1012), (21, 1014), (-9999, 0), (19, 1013), (20, None)]:
    ...     mean.update({"celsius": celsius, "hpa": hpa})
    >>> {field: round(value) for field, value in mean.get().items()}
    {'celsius': 20, 'hpa': 1013}

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, §4.4 and §4.9.
    """

    contamination: Contamination = 0.05
    window: int | None = None
    block_size: BlockSize | None = None
    absent: Absent = "auto"

    def __post_init__(self) -> None:
        fields = Fields(limit=MOST_FIELDS, absent=self.absent, spare_room=True)
        self._state = _VectorBlocks(fields=fields, **measure_blocks(self, MOST_BLOCKS))

    def update(self, x: Event) -> None:
        """Add an event. `None`, NaN and ±inf are left out of their own field's mean."""
        self._state.fields.read(x, self._state)
        _update(self._state)

    def update_many(self, X: Any) -> None:
        """Add the rows of an Arrow table or batch, a pandas or polars frame, or an array, in order."""
        names, table = as_table(X)
        for rows, _, learn in self._state.fields.plan(names, len(table), self._state, False):
            if learn:
                _update_many(self._state, table[rows])

    def get(self) -> dict[Hashable, float]:
        """Return the mean of each field that has a value in the window."""
        names = self._state.fields.names
        _estimate(self._state, centre := np.empty(len(names)))
        return {name: mean for name, mean in zip(names, centre.tolist(), strict=True) if not math.isnan(mean)}

    def merge(self, other: Self) -> Self:
        """Pool the full blocks of another mean with the same settings into this one, and return this one."""
        check_mergeable(self, other)
        state, theirs = self._state, other._state
        if len({*state.fields.names, *theirs.fields.names}) > MOST_FIELDS:
            raise ValueError(f"together they are over the limit of {MOST_FIELDS:,} fields")
        their_means = dict(zip(theirs.fields.names, theirs.means, strict=False))
        state.fields.read(dict.fromkeys(their_means), state)
        kept, unlisted = _pooled_places(state, theirs), np.full(len(state.work), ABSENT)
        for means, name in zip(state.means, state.fields.names, strict=False):
            means[: len(kept)] = np.concatenate([means, their_means.get(name, unlisted)])[kept]
        _pool_usage(state.fields, theirs.fields)
        state.closed, state.seen = len(kept), state.seen + theirs.seen
        return self


def _pooled_places(*states: _VectorBlocks) -> Ints:
    """Say which places of two rings, laid end to end, are kept: `pool` is run on their numbers."""
    places = np.arange(2.0 * len(states[0].work)).reshape(2, -1)
    ours, theirs = (
        BlockMeans(blocks=len(row), means=row, closed=state.closed)
        for row, state in zip(places, states, strict=True)
    )
    pool(ours, theirs)
    return closed_means(ours).astype(np.int64)


def _pool_usage(into: Fields, other: Fields) -> None:
    """Add up how the names were used, which decides what an absent key means."""
    slot_of = {name: slot for slot, name in enumerate(into.names)}
    slots, count = [slot_of[name] for name in other.names], len(other.names)
    spans = other.last[:count] - other.first[:count] + 1
    into.last[slots] += spans - (into.listed[slots] == 0)
    into.listed[slots] += other.listed[:count]
    into.graded[slots] |= other.graded[:count]
    into.events += other.events

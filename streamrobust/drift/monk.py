"""A robust test for change in a stream's distribution."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import field
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from river import base

from streamrobust.compiler.jit import Column, Floats, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import State, array, setting
from streamrobust.saving.envelope import Saved

from ..anomaly.field_scale import any_value
from ..core.algebra import add_scaled, clear, copy, multiply
from ..core.fields import Absent, Fields, note_usage, pending, spread
from ..core.frames import as_frame
from ..core.parameters import Contamination, Range, check_parameters, parameters
from ..core.random import seeded
from ..core.reservoir import Reservoir, admit
from ..core.values import as_column, as_table
from .attribution import moved_slots
from .comparison import (
    BLOCKS,
    MAJORITY,
    MOST_REFERENCE,
    WARNING_BLOCKS,
    WARNING_COUNT,
    Comparison,
    add_block,
    blocks_past,
    measure_departures,
)
from .embedding import IMAGE, MOST_PARTNERS, Embedding, embed, fit_embedding

MAX_FIELDS = 512
CAPACITY = 256  # events that the embedding is fitted to
BARE_NAME = "x"  # of a number that comes without one
QUIET, WARNING, DRIFT = range(3)


class _Monk(State):
    fields: Fields
    embedding: Embedding
    comparison: Comparison
    most_odd: int = setting()  # events that a block leaves out, if they have wild or missing values
    status: int
    # The open block: how many events it has, how many of them are odd, and the summed images of each sort.
    count: int
    odd: int
    sums: Matrix = array(*IMAGE)
    odd_sums: Matrix = array(*IMAGE)
    departures: Matrix = array(*IMAGE)  # at the last alarm

    def resize(self, size: str, length: int, keep: Any = None) -> None:
        super().resize(size, length, keep)
        super().resize("partners", min(max(length - 1, 0), MOST_PARTNERS))
        if keep is not None:  # pairs are known by their slots, which have moved
            _restart(self)
            self.departures[:] = 0.0


@parameters
class MONK(Saved, base.DriftAndWarningDetector):
    """Detects a lasting change in the mean, spread or correlation of one or more fields.

    It is a kernel two-sample test by median of means, at a constant cost for each event. Units, spikes and
    bursts of up to an eighth of the window do not move it. It needs three windows of events before it can
    raise an alarm, and starts afresh after each.

    Parameters
    ----------
    run_length
        The mean number of events between false alarms, at the least.
    window
        How many of the latest events are tested. A clear change is found after about 0.6 of it. A longer
        window finds smaller changes, and suits slower signals.
    contamination
        The largest share of events with wild or missing values that is not a change in itself.
    absent
        What an absent key means: "zero", "missing", or "auto" to tell indicators from readings.
    seed
        Fixes all randomness.

    Examples
    --------
    >>> import random
    >>> from streamrobust import drift
    >>> noise = random.Random(0).gauss
    >>> detector = drift.MONK(seed=0)
    >>> for i in range(3000):
    ...     volts = -9999 if i % 50 == 0 else noise(230, 2)
    ...     detector.update({"volts": volts, "hertz": noise(50, 0.01 if i < 2000 else 0.03)})
    ...     if detector.drift_detected:
    ...         print(round(i, -2), detector.drifted_fields)
    2100 ['hertz']

    References
    ----------
    [^1]: Mathieu (2021), M-estimation and Median of Means applied to statistical learning, chapter 7.
    """

    run_length: Annotated[float, Range(100, 1e15)] = field(default=10_000, kw_only=False)
    window: Annotated[int, Range(8 * BLOCKS, 10**9)] = 176
    contamination: Contamination = 0.1
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        check_parameters(self)
        block_size, capacity = round(self.window / BLOCKS), min(self.window, CAPACITY)
        usual_odd = self.contamination * block_size
        reservoir = Reservoir(capacity=capacity, reach=self.window, random=seeded(self.seed))
        self._state = _Monk(
            fields=Fields(limit=MAX_FIELDS, absent=self.absent),
            embedding=Embedding(capacity=capacity, reservoir=reservoir),
            comparison=Comparison(
                window=BLOCKS, history=MOST_REFERENCE, block_size=block_size, run_length=self.run_length
            ),
            most_odd=int(min(usual_odd + 2 * math.sqrt(usual_odd), 0.75 * block_size)),
        )

    @property
    def drift_detected(self) -> bool:
        """Whether the last update raised an alarm."""
        return self._state.status == DRIFT

    @property
    def warning_detected(self) -> bool:
        """Whether the newest events look changed, though not yet for long enough to raise an alarm."""
        return self._state.status == WARNING

    @property
    def drifted_fields(self) -> list[Hashable]:
        """The fields that had moved at the last alarm, clearest first."""
        names = self._state.fields.names
        return [names[slot] for slot in moved_slots(self._state.departures)]

    def update(self, x: Any) -> None:
        """Take a number, or a dict of fields.

        A bare `True` or `False` says whether a model was wrong, as in river's `DriftRetrainingClassifier`:
        only a rise in its share is then a drift.
        """
        bare = type(x) is not dict and not isinstance(x, Mapping)
        self._state.fields.read({BARE_NAME: x} if bare else x, self._state)
        _step(self._state, bare and isinstance(x, bool | np.bool_))

    def update_many(self, X: Any) -> NDArray[np.bool_]:
        """Take a column of numbers or the rows of a table, and return which of them raised an alarm."""
        if as_frame(X) is not None or np.ndim(X) != 1:
            (names, table), errors = as_table(X), False
        else:
            names, table, errors = (BARE_NAME,), as_column(X, BARE_NAME)[:, None], _holds_booleans(X)
        statuses = np.zeros(len(table))
        for rows, _, learn in self._state.fields.plan(names, len(table), self._state, answer=False):
            if learn:
                _run(self._state, table[rows], errors, statuses[rows])
        return statuses == DRIFT


def _holds_booleans(column: Any) -> bool:
    """Say whether a column is of `True` and `False`, among which some may be missing."""
    values = np.asarray(column)
    return values.dtype == bool or (values.dtype == object and any(type(value) is bool for value in values))


@inline
def _restart(state: _Monk) -> None:
    state.embedding.reservoir.seen = state.comparison.filled = state.comparison.kept = 0
    _open_block(state)


@compiled
def _open_block(state: _Monk) -> None:
    state.count = state.odd = 0
    clear(state.sums)
    clear(state.odd_sums)


@compiled
def _update(state: _Monk, values: Column, errors: bool) -> None:
    fields, embedding, reservoir = state.fields, state.embedding, state.embedding.reservoir
    spread(fields, values)
    note_usage(fields, values)
    if state.status == DRIFT:
        state.status = QUIET
    if not any_value(fields.row):
        return
    if reservoir.seen < reservoir.reach:
        place = admit(reservoir)
        if place >= 0:
            copy(embedding.events[place], fields.row)
        if reservoir.seen == reservoir.reach:
            fit_embedding(embedding, fields)
        return
    odd = embed(embedding, fields)
    for kind in range(len(state.sums)):
        add_scaled(state.odd_sums[kind] if odd else state.sums[kind], embedding.image[kind], 1.0)
    state.count += 1
    state.odd += int(odd)
    if state.count >= state.comparison.block_size:
        _close_block(state, errors)


@inline
def _close_block(state: _Monk, errors: bool) -> None:
    comparison, mean = state.comparison, state.sums
    left_out = state.odd if state.odd <= state.most_odd else 0
    for kind in range(len(mean)):
        add_scaled(mean[kind], state.odd_sums[kind], 0.0 if left_out else 1.0)
        multiply(mean[kind], 1.0 / (state.count - left_out))
    kinds = 1 if errors else len(mean)  # the first feature alone says all there is to say of a flag
    add_block(comparison, mean, kinds)
    _open_block(state)
    risen = blocks_past(comparison, BLOCKS, 1.0, kinds) >= MAJORITY
    fallen = blocks_past(comparison, BLOCKS, -1.0, kinds) >= MAJORITY
    rising = blocks_past(comparison, WARNING_BLOCKS, 1.0, kinds) >= WARNING_COUNT
    falling = blocks_past(comparison, WARNING_BLOCKS, -1.0, kinds) >= WARNING_COUNT
    if risen or (fallen and not errors):
        state.status = DRIFT
        measure_departures(comparison, state.departures)
        _restart(state)
        return
    state.status = WARNING if rising or (falling and not errors) else QUIET
    if fallen:  # the model has improved, and is held to its new standard
        comparison.kept = 0


@kernel
def _step(state: _Monk, errors: bool) -> None:
    _update(state, pending(state.fields), errors)


@kernel
def _run(state: _Monk, table: Table, errors: bool, statuses: Floats) -> None:
    for i in range(len(table)):
        _update(state, table[i], errors)
        statuses[i] = state.status

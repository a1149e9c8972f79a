"""A standard scaler that spikes cannot move."""

import math
from collections.abc import Hashable
from typing import Annotated, Any

import numpy as np
from river import base

from streamrobust.compiler.jit import Column, Floats, Ints, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.envelope import Saved

from ..core.algebra import clamp, copy
from ..core.fields import Absent, Event, Fields, absent_value, note_usage, pending
from ..core.frames import as_frame
from ..core.parameters import Positive, Range, check_parameters, parameters
from ..core.random import Random, seeded, uniform
from ..core.reservoir import choose_place
from ..core.scales import LEAST_SCALE, bulk_mean_and_scale
from ..core.values import as_table

MOST_FIELDS = 10_000
SAMPLE = 1024  # values kept of each field
REFRESH_GROWTH = 8  # a field is measured again once it has 1/8 more values,
LONGEST_WAIT = 512  # or this many more


class _Scaling(State):
    """Each field has a reservoir of its own values, so an event costs only as much as the fields it lists."""

    window: int = setting()
    clip: float = setting()
    fields: Fields
    random: Random
    samples: Matrix = array("fields", "sample")
    seen: Ints = array("fields")
    due: Ints = array("fields")
    centre: Floats = array("fields")
    scale: Floats = array("fields")
    values: Floats = scratch("sample")
    work: Floats = scratch("sample")


@compiled
def _measure(state: _Scaling, slot: int) -> None:
    seen = state.seen[slot]
    values = state.values[: min(seen, len(state.values))]
    copy(values, state.samples[slot])
    state.centre[slot], state.scale[slot] = bulk_mean_and_scale(values, state.work)
    state.due[slot] = seen + min(1 + seen // REFRESH_GROWTH, LONGEST_WAIT, state.window // REFRESH_GROWTH)


@compiled
def _learn(state: _Scaling, values: Column) -> None:
    note_usage(state.fields, values)
    capacity, draw = len(state.values), uniform(state.random)  # one draw, whatever the order of the keys
    for i in range(len(values)):
        if math.isfinite(values[i]):
            slot = state.fields.slots[i]
            place = choose_place(state.seen[slot], capacity, state.window, draw)
            state.seen[slot] += 1
            if place >= 0:
                state.samples[slot, place] = values[i]
            if state.seen[slot] >= state.due[slot] and state.seen[slot] > 0:
                _measure(state, slot)


@inline
def _scaled(state: _Scaling, slot: int, value: float) -> float:
    if slot < 0 or not math.isfinite(value) or state.seen[slot] == 0:
        return 0.0
    fields, centre, scale = state.fields, state.centre[slot], state.scale[slot]
    if fields.listed[slot] < fields.events and absent_value(fields, slot) == 0.0:
        centre, scale = 0.0, max(scale, abs(centre))  # a key that is left out must go on meaning 0
    if value == centre:
        return 0.0
    # The first departure from a constant is read as a flag being set.
    scaled = (value - centre) / scale if scale > 0.0 else math.copysign(1.0 / LEAST_SCALE, value - centre)
    return clamp(scaled, state.clip)


@kernel
def _learn_one(state: _Scaling) -> None:
    _learn(state, pending(state.fields))


@kernel
def _transform_one(state: _Scaling) -> None:
    values = pending(state.fields)
    for i in range(len(values)):
        values[i] = _scaled(state, state.fields.slots[i], values[i])


@kernel
def _learn_many(state: _Scaling, X: Table) -> None:
    for row in range(len(X)):
        _learn(state, X[row])


@kernel
def _transform_many(state: _Scaling, X: Table, columns: Matrix) -> None:
    for i in range(len(columns)):
        for row in range(len(X)):
            columns[i, row] = _scaled(state, state.fields.slots[i], X[row, i])


@parameters
class RobustScaler(Saved, base.MiniBatchTransformer):
    """Standardise each field by the mean and deviation of its bulk, and clip what lies far out.

    The bulk is all of a field's values up to the first wide gap, so clean data is scaled much as by
    river's `StandardScaler`, and up to a quarter of the values may be outliers. A flag moves the result
    by 2, however rare it is. A missing value, and a field that has not been learned, give 0.

    A key that is absent stays absent. Where that means 0, as after river's encoders, the field is
    divided by its usual size and not centred. Of more than 10,000 names, the rarest are forgotten.

    Parameters
    ----------
    clip
        The largest size of a result, so that the next step meets no spike either. `None` for no limit.
    window
        The mean age, in its own values, of the sample that is kept of a field.
    absent
        What an absent key means: "zero", "missing", or "auto" to guess for each field.
    seed
        Fixes the sampling.

    Examples
    --------
    >>> scaler = RobustScaler(seed=0)
    >>> for hpa in [1011, 1015, -9999, 1011, 1015]:
    ...     scaler.learn_one({"hpa": hpa})
    >>> scaler.transform_one({"hpa": 1017}), scaler.transform_one({"hpa": -9999})
    ({'hpa': 2.0}, {'hpa': -5.0})
    """

    clip: Positive | None = 5.0
    window: Annotated[int, Range(REFRESH_GROWTH, 10**15)] = 10_000
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        check_parameters(self)
        self._state = _Scaling(
            fields=Fields(limit=MOST_FIELDS, absent=self.absent, spare_room=True),
            random=seeded(self.seed),
            sample=min(SAMPLE, self.window),
            window=self.window,
            clip=self.clip or np.finfo(float).max,
        )

    def learn_one(self, x: Event) -> None:
        self._state.fields.read(x, self._state)
        _learn_one(self._state)

    def transform_one(self, x: Event) -> dict[Hashable, float]:
        fields = self._state.fields
        fields.read(x)
        _transform_one(self._state)
        return dict(zip(x, fields.values[: len(x)].tolist(), strict=True))

    def learn_many(self, X: Any) -> None:
        """Learn the rows of an Arrow table or batch, a pandas or polars frame, or an array, in order."""
        names, table = as_table(X)
        for rows, _, learn in self._state.fields.plan(names, len(table), self._state, False):
            if learn:
                _learn_many(self._state, table[rows])

    def transform_many(self, X: Any) -> Any:
        """Return the scaled rows, in a table of the same kind."""
        names, table = as_table(X)
        columns = np.empty(table.shape[::-1])
        for _ in self._state.fields.plan(names, len(table), None, True):
            _transform_many(self._state, table, columns)
        if (frame := as_frame(X)) is None:
            return columns.T
        if frame.implementation.is_pandas_like():
            return type(X)(columns.T, index=X.index, columns=X.columns)
        build = type(X).from_pydict if frame.implementation.is_pyarrow() else type(X)
        return build(dict(zip(names, columns, strict=True)))

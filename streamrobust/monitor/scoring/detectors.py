"""Each key's two detectors, and the kernels that run those of many keys."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from streamrobust.anomaly import detection
from streamrobust.anomaly.answers import Answers
from streamrobust.anomaly.neighbours import Probe, anchors_for
from streamrobust.anomaly.sample import CAPACITY, Sample
from streamrobust.anomaly.series import scoring
from streamrobust.anomaly.series.history import BLOCKS, CHANNELS
from streamrobust.anomaly.series.judging import Field
from streamrobust.compiler.jit import Column, Ints, Table, kernel
from streamrobust.compiler.packed import Packed
from streamrobust.compiler.prefetch import prefetch
from streamrobust.compiler.records import size_of
from streamrobust.compiler.state import State
from streamrobust.compiler.states import States
from streamrobust.core.values import check_count
from streamrobust.pipeline.read.cells import fold
from streamrobust.saving.migrations.series_records import without_estimators

from ..policy import KeyPolicy, for_each

CONTAMINATION = 0.1
SEED = 0  # A resumed or replayed run must give the same scores.
FEW_FIELDS, SMALL_CAPACITY = 12, 256  # With a time, the relations of so few fields need only so many events.
SMALL_BYTES = 8192  # A packed key's scalars and small arrays lie within about this many bytes.
FIELD_BYTES = size_of(Field) - 4 * CHANNELS * BLOCKS  # Each reading touches this much of its field.


def _multivariate(capacity: int) -> detection.Detection:
    check_count("capacity", capacity, SMALL_CAPACITY, CAPACITY)
    return detection.Detection(
        contamination=CONTAMINATION, window=2000, absent="missing", seed=SEED, capacity=capacity
    )


def working_space(fields: int) -> tuple[Probe, Sample]:
    """Return what a thread needs to run `score_multivariate`."""
    return Probe(fields=fields, dealt=anchors_for(CONTAMINATION)), Sample(fields=fields)


def capacity_for(names: tuple[str, ...], *, timed: bool) -> int:
    """Return the size of a new key's reservoir, which would otherwise be a third of its memory."""
    return SMALL_CAPACITY if timed and len(names) <= FEW_FIELDS else CAPACITY


class Detectors(State):
    """The states of a `RobustDetector`, which checks the relations between fields, and a `SeriesDetector`."""

    multivariate: detection.Detection
    seasonal: scoring.Series

    def __init__(self, capacity: int = CAPACITY) -> None:
        super().__init__(
            multivariate=_multivariate(capacity),
            seasonal=scoring.Series(timed=True, contamination=CONTAMINATION, absent="missing"),
        )

    def export(self) -> dict[str, Any]:
        """Export each by itself, since one that is not in use has no fields."""
        return {"multivariate": self.multivariate.export(), "seasonal": self.seasonal.export()}

    def restore(self, saved: dict[str, Any]) -> None:
        if "multivariate" in saved:
            self.multivariate = _multivariate(len(saved["multivariate"]["values"]["neighbours"]["events"]))
        for name in saved.keys() & {"multivariate", "seasonal"}:
            getattr(self, name).restore(saved[name])

    def align(
        self,
        names: tuple[str, ...],
        initialise_from: Mapping[str, str],
        policy: KeyPolicy,
        *,
        timed: bool,
    ) -> None:
        """Get ready for rows with these fields, and forget others. A new one may inherit another's past."""
        self.multivariate.lenient = any([*policy.min_change.values(), *policy.min_share.values()])
        uses: list[tuple[Any, Any, bool]] = [
            (self.multivariate, self.multivariate.neighbours.fields, has_relations(names, timed=timed)),
            (self.seasonal, self.seasonal.fields, timed),
        ]
        for state, fields, is_used in uses:
            wanted = dict.fromkeys(names if is_used else (), 0.0)
            fields.read({})
            for new, old in initialise_from.items():
                if new not in fields.names and old in fields.names:
                    fields.duplicate(old, new, state)
            if len(kept := [slot for slot, name in enumerate(fields.names) if name in wanted]) < fields.known:
                fields.rearrange(np.array(kept, np.int64), state)
                state.resize("fields", len(kept))
            fields.read(wanted, state)
            state.min_change[:] = for_each(policy.min_change, fields.names)
            state.min_share[:] = for_each(policy.min_share, fields.names)


class HeldRows(msgspec.Struct):
    names: tuple[str, ...]
    rows: np.ndarray  # Each has its time, its offset and its values.


class KeyDetectors(msgspec.Struct):
    """A key gets its detectors only once it has a few rows, so that many rare keys cost little."""

    _migrations = (without_estimators,)

    detectors: Packed[Detectors] | None = None
    names: tuple[str, ...] = ()  # The detectors are aligned to these.
    held: list[HeldRows] = []
    trained_to: float = -math.inf  # This is the last time in a saved model, until the key's first row.
    is_behind: bool = False  # That row was no later.


def has_relations(names: tuple[str, ...], *, timed: bool) -> bool:
    """Tell whether the multivariate detector runs. A lone field with a time is left to the seasonal one."""
    return len(names) > 1 or not timed


def folded_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Name the fields for the detectors, so that letter case and spaces in a header change no score."""
    folded: dict[str, None] = {}
    for slot, name in enumerate(map(fold, names)):
        folded[f"{name}\0{slot}" if name in folded else name] = None
    return tuple(folded)


@kernel
def score_seasonal(
    keys: States[Detectors],
    starts: Ints,
    stops: Ints,
    times: Column,
    offsets: Column,
    table: Table,
    out: Answers,
) -> None:
    for i in range(len(keys)):
        state = keys[i].seasonal
        prefetch(keys[i], SMALL_BYTES)
        for slot in range(len(state.sizes)):
            prefetch(state.known[slot], FIELD_BYTES)
        scoring.score_rows(state, times, offsets, table, starts[i], stops[i], True, out)


@kernel
def score_multivariate(
    keys: States[Detectors],
    starts: Ints,
    stops: Ints,
    table: Table,
    probe: Probe,
    sample: Sample,
    out: Answers,
) -> None:
    for i in range(len(keys)):
        state = keys[i].multivariate
        prefetch(keys[i], SMALL_BYTES)
        prefetch(state.neighbours.anchors, 4 * state.neighbours.anchors.size)
        detection.score_rows(state, probe, sample, table, starts[i], stops[i], True, out)

"""The four kinds of stage that a `Pipeline` is made of: read → gather → for each key → output.

All that a stage changes is in its `state`, which is saved in the head, or in its `KeyState`, which is saved
in each key's part. Both are msgspec structs, with their own `_migrations`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa

from .keys import Group
from .models import KeyModel, KeyModels
from .read.cells import Cells, Floats, Ints, Labels, Mask
from .rows import Rows

THREAD_ROWS = 2_000  # fewer are not worth handing to a thread

K = TypeVar("K")
T = TypeVar("T")
Record = dict[str, Any]
Models = Mapping[str, KeyModel]


class Stage:
    """`name` is what its states are saved under. One that is absent from saved state starts afresh."""

    name: ClassVar[str]
    state: Any = None
    portable = False  # whether the state is about the columns alone, and so is saved with the models

    def restored(self) -> None:
        """Bring a `state` that has just been taken back in line with this run's settings."""

    def summary(self, models: Models) -> list[str]:
        return []


class ReadStage(Stage, ABC):
    @abstractmethod
    def read(self, cells: Cells, rows: Rows) -> None:
        """Add columns to `rows`, which has all the rows of `cells`, and reject those that are bad."""


class GatherStage(Stage, ABC):
    """Holds good rows back, or makes other rows of them."""

    @abstractmethod
    def gather(self, rows: Rows) -> Iterable[Rows]:
        """Take in rows, and return those that the models should get now."""

    @abstractmethod
    def holds_rows(self) -> bool: ...

    @abstractmethod
    def flush(self) -> Iterable[Rows]:
        """Return what is left when the stream ends. The pipeline undoes any change of state."""


class KeyStage(Stage, ABC, Generic[K]):
    """Sees every stretch, after the stages listed before it, and may keep a `KeyState` for each key."""

    KeyState: type[K]
    active = True

    @abstractmethod
    def run(self, stretch: "Stretch") -> None: ...

    def new_key(self) -> K:
        return self.KeyState()

    def adopt(self, state: K) -> None:
        """Bring a key's state that has just been taken back in line with this run's policy."""

    def transplant(self, state: K) -> None:
        """Let a key's state forget what ties it to the source that taught it."""

    def move_fields(self, state: K, before: tuple[str, ...], after: tuple[str, ...]) -> None:
        """Follow a change of settings or of source. Fields that merely join at the end are not announced."""

    def open_incidents(self, models: Models, row: int) -> list[Record]:
        """Return an "ongoing" record, with its `key`, for each incident that these keys have open."""
        return []

    def states(self, models: Models) -> Iterator[tuple[str, K]]:
        """Yield the keys for which this stage has a state, with that state."""
        return ((key, model.states[self.name]) for key, model in models.items() if self.name in model.states)


class Output(ABC):
    """Writes the lines of a stretch, in input order."""

    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def lines(self, stretch: "Stretch") -> pa.RecordBatch: ...

    def last_lines(self, unfinished: Callable[[], list[Record]]) -> list[pa.RecordBatch]:
        """Write what remains to be said of keys that are dropped, or whose stream has ended."""
        return []


@dataclass(kw_only=True)
class Stretch:
    """Consecutive rows among which no field joins and no key is evicted, sorted by key and then by position.

    Attributes
    ----------
    groups
        Each key, with the slice of its rows that its model has yet to learn. After a restore that may be
        fewer than all, since a part can be newer than the head. A stage's `state` must follow all rows.
    models
        Those of all keys. A stage that changes one outside `groups` gets it from `models.edit`.
    evicted
        The models that were dropped just before these rows.
    incidents
        The records that the stages so far have written, each with its `row` and `key`.
    """

    positions: Ints
    partition: int | None
    origin: int
    names: tuple[str, ...]
    offshoots: dict[str, str]
    values: Floats
    extras: dict[str, np.ndarray]
    texts: dict[str, list[str]]
    groups: list[Group]
    models: KeyModels
    evicted: Models
    threads: int
    incidents: list[Record] = field(default_factory=list)
    _results: dict[type, Any] = field(default_factory=dict)

    def put(self, result: Any) -> None:
        """Leave a result for later stages, which ask for it by its class."""
        self._results[type(result)] = result

    def get(self, kind: type[T]) -> T:
        return self._results[kind]

    def find(self, kind: type[T]) -> T | None:
        """Like `get`, for the result of a stage that may be absent."""
        return self._results.get(kind)

    def labels(self, name: str) -> Labels:
        return Labels(self.extras[name], self.texts[name])

    def in_input_order(self, wanted: Mask | None = None) -> Ints:
        """Return the indices of the wanted rows, by default all, in the order in which they came."""
        chosen = np.arange(len(self.positions)) if wanted is None else np.flatnonzero(wanted)
        return chosen[np.argsort(self.extras["index"][chosen], kind="stable")]

    def states(self, stage: KeyStage[K]) -> list[K]:
        """Return a stage's state for each of the groups."""
        name, held = stage.name, [self.models[key].states for key, _ in self.groups]
        return [its[name] if name in its else its.setdefault(name, stage.new_key()) for its in held]

    def for_each_key(self, stage: KeyStage[K], step: Callable[[K, slice], None]) -> None:
        """Call `step` with each key's state and rows. Keys share nothing, so threads change no result."""

        def run(share: list[tuple[K, Group]]) -> None:
            for state, group in share:
                step(state, group.rows)

        work, size = list(zip(self.states(stage), self.groups, strict=True)), len(self.positions)
        count = min(self.threads, len(work), size // THREAD_ROWS)
        if count < 2:
            return run(work)
        middles = [(rows.start + rows.stop) / 2 for _, rows in self.groups]
        cuts = np.searchsorted(middles, np.linspace(0, size, count + 1)).tolist()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(run, [work[start:stop] for start, stop in pairwise(cuts)]))
        return None

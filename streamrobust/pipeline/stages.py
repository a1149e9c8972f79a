"""The kinds of stage that a `Pipeline` runs: read → gather → for each key → across keys → output.

All that a stage changes is in its `state`, which is saved in the head, or in its `KeyState`, which is saved
in each key's part. Both are msgspec structs, with their own `_migrations`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import pyarrow as pa

from .keys import KeyRows, key_rows
from .models import KeyModel
from .read.cells import Cells, Floats, Ints, Mask
from .rows import Rows
from .threads import Threads

K = TypeVar("K")  # what a stage keeps for one key
R = TypeVar("R", bound=Rows)
F = TypeVar("F")  # the findings: what the stages make of a batch
Models = Mapping[str, KeyModel]


class Stage:
    """`name` is what its states are saved under. One that is absent from saved state starts afresh."""

    name: ClassVar[str]
    state: Any = None
    portable = False  # whether the state holds for any source, and so is saved with the models

    def restored(self) -> None:
        """Bring a `state` that has just been taken back in line with this run's settings."""

    def summary(self, models: Models) -> list[str]:
        return []


class ReadStage(Stage, ABC, Generic[R]):
    @abstractmethod
    def read(self, cells: Cells, rows: R) -> None:
        """Fill in columns of `rows`, which has all the rows of `cells`, and reject those that are bad."""


class GatherStage(Stage, ABC, Generic[R]):
    """Holds good rows back, or makes other rows of them."""

    @abstractmethod
    def gather(self, rows: R) -> Iterable[R]:
        """Take in rows, and return those that the models should get now."""

    def holds_rows(self) -> bool:
        return False

    def flush(self) -> Iterable[R]:
        """Return what is left when the stream ends. The pipeline undoes any change of state."""
        return []


class KeyStage(Stage, ABC, Generic[K, R, F]):
    """Keeps a `KeyState` for each key, and judges that key's rows by it alone."""

    KeyState: type[K]

    @abstractmethod
    def run(self, batch: "KeyedBatch[R]", found: F) -> None: ...

    def new_key(self) -> K:
        return self.KeyState()

    def adopt(self, state: K) -> None:
        """Bring a key's state that has just been taken back in line with this run's policy."""

    def transplant(self, state: K) -> None:
        """Let a key's state forget what ties it to the source that taught it."""

    def states(self, models: Models) -> Iterator[tuple[str, K]]:
        """Yield the keys for which this stage has a state, with that state."""
        return ((key, model[self.name]) for key, model in models.items() if self.name in model)


class AcrossKeysStage(Stage, ABC, Generic[R, F]):
    """Sees the findings of all keys together. It touches no model, since those may be at the next batch."""

    @abstractmethod
    def run(self, batch: "KeyedBatch[R]", found: F) -> None:
        """Take in a batch. The pipeline undoes any change of state that the last, empty one makes."""


class Output(ABC, Generic[R, F]):
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def lines(self, batch: "KeyedBatch[R]", found: F) -> pa.RecordBatch:
        """Write the lines of a batch, in input order."""


@dataclass(frozen=True, kw_only=True)
class Stages(Generic[R, F]):
    """A processor's stages, in running order. `rows` and `findings` make the values that they hand on.

    No `KeyedBatch` has more than `most_cells` values, which bounds the memory of its findings.
    """

    rows: type[R]
    read: Sequence[ReadStage[Any]]
    gather: Sequence[GatherStage[R]] = ()
    findings: Callable[["KeyedBatch[R]"], F]
    for_each_key: Sequence[KeyStage[Any, R, F]]
    across_keys: Sequence[AcrossKeysStage[R, F]] = ()
    output: Output[R, F]
    most_cells: int = 2**62


@dataclass(kw_only=True)
class KeyedBatch(Generic[R]):
    """Consecutive rows among which no field joins and no key is evicted, sorted by key and then by position.

    Attributes
    ----------
    rows, values
        The rows, with their numeric fields taken out as a matrix.
    keys, bounds, models
        The keys, where the rows of each start and those of the last end, and their models.
    arrival
        The indices of the rows in the order in which they came.
    evicted
        The keys whose models were dropped just before these rows.
    is_last
        Whether the stream has ended. Such a batch has no rows, and only the stages across keys see it.
    """

    rows: R
    values: Floats
    keys: list[str]
    bounds: Ints
    models: list[KeyModel]
    arrival: Ints
    evicted: list[str]
    threads: Threads
    is_last: bool = False

    @cached_property
    def key_rows(self) -> list[KeyRows]:
        """Each key, with the slice of its rows."""
        return key_rows(self.keys, self.bounds)

    def in_input_order(self, wanted: Mask | None = None) -> Ints:
        """Return the indices of the wanted rows, by default all, in the order in which they came."""
        return self.arrival if wanted is None else self.arrival[wanted[self.arrival]]

    def states(self, stage: KeyStage[K, Any, Any]) -> list[K]:
        """Return a stage's state for each of `keys`."""
        name = stage.name
        return [it[name] if name in it else it.setdefault(name, stage.new_key()) for it in self.models]

    def for_each_key(self, stage: KeyStage[K, Any, Any], step: Callable[[K, slice], None]) -> None:
        """Call `step` with each key's state and rows."""
        states = self.states(stage)

        def run(keys: range) -> None:
            for i in keys:
                step(states[i], self.key_rows[i].rows)

        self.threads.share_keys(run, self.bounds)

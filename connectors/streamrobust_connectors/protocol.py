"""The one protocol that files, Kafka and Spark drive.

A processor is a deterministic function of its rows and their positions. Nothing it does depends on
where batches are cut, on the order or Arrow types of a batch's columns, or on the clock.

Its state is a small *head* and any number of named *parts*, one for each model. To save it:

1. Call `snapshot` between two batches, say before position S.
2. Store `part(name)` for each changed name, before the next batch.
3. Store the head, with S. Only now may the new parts take the place of the old.

To resume, call `restore` on a new processor with the last stored head and the parts as they were at that
snapshot, then feed it the rows from S on. The head holds what the models share, so it fits no other parts.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamrobust.saving.migrations.settings import upgraded_settings

__all__ = ["Batch", "Processor", "Reject", "Result", "Snapshot", "StreamError"]

ADJUSTABLE = "adjustable"


class StreamError(Exception):
    """The run cannot go on. The message is one line that tells the user why."""


class Reject(NamedTuple):
    """A bad row, by its position in the stream. It was left out, or used without its bad value."""

    position: int
    cause: str


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a stream.

    Parameters
    ----------
    rows
        Flat columns of any type. Numbers may come as text. An absent column is a column of nulls.
    positions
        The row number or offset of each row. They increase along the stream, with or without gaps. The
        samples of one message share its position, and are never parted by a snapshot.
    rejects
        Rows of this stretch that could not be decoded, and so are not in `rows`.
    fixed_columns
        Whether the stream will never have other columns, so that a misspelt name is known at once.
    partition
        The partition of a topic in which `positions` count.
    origin
        Which of several merged streams the rows are from, such as the partitions of a topic that one process
        reads. One origin may be far ahead of another in time.
    on_request
        Columns that are used only where a setting names them.
    """

    rows: pa.RecordBatch
    positions: NDArray[np.int64]
    rejects: Sequence[Reject] = ()
    fixed_columns: bool = False
    partition: int | None = None
    origin: int = 0
    on_request: Sequence[str] = ()


class Result(NamedTuple):
    """What a batch gave.

    `output` is in input order. Its first column, `row`, is the position of the row that gave each line,
    which may be in an earlier batch. The columns of an empty output may still change.
    `rejects` holds the batch's own rejects and the processor's, in order of position.
    """

    output: pa.RecordBatch
    rejects: Sequence[Reject] = ()


class Snapshot(NamedTuple):
    """The head of the state, and the names of the parts changed or dropped since the last snapshot."""

    head: bytes
    changed: Sequence[str]


class Processor(Protocol):
    """Arrow batches in, Arrow batches out, with state that can be handed over and taken back."""

    def settings(self) -> dict[str, Any]:
        """Return, as JSON values, everything that must be the same for saved state to be resumed.

        Those that may differ all the same are listed under "adjustable".
        """

    def process(self, batch: Batch) -> Result:
        """Answer each row, then learn it. A bad row is rejected; a hopeless stream raises StreamError."""

    def finish(self) -> Result:
        """Return the last lines of a stream that has ended, leaving the state as it is.

        Raises StreamError if the stream never held what the settings ask for.
        """

    def snapshot(self) -> Snapshot:
        """Hand over the head, and start a new list of changed parts."""

    def part(self, name: str) -> bytes | None:
        """Hand over a part of the latest snapshot, or None if it has been dropped and should be deleted."""

    def restore(self, head: bytes, parts: Iterable[tuple[str, bytes]]) -> None:
        """Take back saved state, before the first batch. Raises StreamError if it is damaged."""

    def summary(self) -> list[str]:
        """Describe the stream so far, in a few lines for the user."""


def _shown(setting: Any) -> str:
    if isinstance(setting, list):
        setting = ",".join(map(str, setting)) or None
    return "not set" if setting is None else repr(setting)


def check_settings(saved: Mapping[str, Any], current: Mapping[str, Any], place: str) -> None:
    """Refuse to resume the state kept in `place` under other settings, naming those that differ."""
    saved = upgraded_settings(saved, current)
    changes = [
        f"{name} was {_shown(saved.get(name))} and is now {_shown(current.get(name))}"
        for name in sorted({*saved, *current})
        if saved.get(name) != current.get(name) and name not in (ADJUSTABLE, *current.get(ADJUSTABLE, ()))
    ]
    if changes:
        raise StreamError(f"the settings differ from those saved in {place}: {'; '.join(changes)}")

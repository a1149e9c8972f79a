"""What the driver asks of a source and of a sink."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from .protocol import Batch, Reject

Bookmark = dict[str, Any]
Mark = dict[str, int]


class Letter(NamedTuple):
    """A bad row: its place in a few words, such as "line 7", and its record for the dead letters."""

    place: str
    record: dict[str, Any]


class Chunk(NamedTuple):
    """A stretch of a source, after which reading can resume. An idle source may give one with no batches.

    Attributes
    ----------
    bookmark
        The JSON values that `Source.resume` needs to go on after this chunk.
    letter
        Describes a row that was rejected from one of the batches.
    share, lag
        How much of the source has been read, from 0 to 1, and how many rows wait; None if it cannot tell.
    save
        Whether a checkpoint must follow, rows or none, since this place could not be found again.
    provisional
        Whether it may read differently next time, as a last line that is still being written does.
        It is the last chunk, and is kept out of the checkpoint.
    """

    batches: Iterable[Batch]
    bookmark: Bookmark
    letter: Callable[[Reject], Letter]
    share: float | None = None
    lag: int | None = None
    save: bool = False
    provisional: bool = False


class Source(Protocol):
    """Rows to process, which are `endless` if they may never end, as a pipe or a topic.

    `dead_letters` is the schema of its letters, and `notes` tells what it skipped.
    """

    dead_letters: pa.Schema
    notes: list[str]
    endless: bool

    def settings(self) -> dict[str, Any]:
        """Return, as JSON values, everything that must be the same for a bookmark to be resumed."""

    def resume(self, bookmark: Bookmark) -> None:
        """Go on after the chunk with this bookmark. Raises StreamError if the source has changed."""

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        """Read on to the end."""

    def locate(self, output: pa.RecordBatch) -> pa.RecordBatch:
        """Say where each line's row came from, if its `row` does not. The rows are of the latest chunk."""
        return output


class Sink(Protocol):
    """A place for output rows. A subclass that holds nothing back needs only `write`."""

    def write(self, rows: pa.RecordBatch) -> None:
        """Add rows. Empty batches come too, and the last of them gives an empty output its columns."""

    def mark(self) -> Mark | None:
        """Make all that was written durable, and return what a resumed run needs to go on from here."""
        return None

    def close(self, ok: bool) -> None:
        """End the output; `ok` is false if the run failed."""
        return

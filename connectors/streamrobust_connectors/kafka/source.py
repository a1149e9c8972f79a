"""A topic as a source of the driver that files use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..formats.metrics import SAMPLE_MESSAGES
from ..ports import Bookmark, Chunk, Letter
from ..protocol import Reject
from .client import Fetched
from .connection import Connection
from .cursor import NOTHING, Cursor
from .decoding import Decoding
from .records import LETTERS, letter_about, located
from .subscription import ReadRange
from .topic import Topic

START_AFRESH = "use a new folder for --state"
MAX_RUNS = 20_000  # more messages than a processor holds its lines back for


class TopicSource:
    """All partitions of a topic as one stream, whose positions count the messages in the order read."""

    dead_letters = LETTERS

    def __init__(self, cursor: Cursor) -> None:
        self.notes: list[str] = []
        self.endless = not cursor.range.until_end
        self._cursor, self._name = cursor, cursor.connection.topic.name
        self._count = 0
        self._resumed = False
        # The first position, the partition and the first offset of each run of consecutive messages,
        # back to the last line of output. Anything older is given the partition −1.
        self._runs = [[-1, -1, -1]]

    def settings(self) -> dict[str, Any]:
        return {"input topic": self._name}

    def resume(self, bookmark: Bookmark) -> None:
        self._cursor.resume(dict(enumerate(bookmark["offsets"])), bookmark["topic_id"], START_AFRESH)
        self._count, self._runs, self._resumed = bookmark["count"], bookmark["runs"], True

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        if (
            not self._resumed and self._cursor.range.start != "earliest"
        ):  # a later run might resolve it otherwise
            yield self._chunk(NOTHING)._replace(save=True, lag=None)
        behind = True
        for fetched in self._cursor:
            if len(fetched.offsets):
                fetched = fetched.between(0, int(fetched.offsets[:max_rows][-1]) + 1)
                self._cursor.take(fetched)
            chunk = self._chunk(fetched)
            if behind and self._count and not chunk.lag:  # retention deletes the backlog first
                behind, chunk = False, chunk._replace(save=self.endless)
            yield chunk

    def locate(self, output: pa.RecordBatch) -> pa.RecordBatch:
        """Name the message behind each line, in place of its position."""
        if not len(output):
            return located(output, 0)
        positions, runs = output["row"].to_numpy(), np.array(self._runs)
        found = np.searchsorted(runs[:, 0], positions, "right") - 1
        first, partitions, offsets = runs[found].T
        self._runs = self._runs[:1] + self._runs[max(found.min(), 1) :]
        offsets = np.where(partitions < 0, -1, offsets + positions - first)
        return located(output.set_column(0, "row", pa.array(offsets)), partitions)

    def _chunk(self, fetched: Fetched) -> Chunk:
        first, offsets = self._count, fetched.offsets
        self._count += len(offsets)
        starts = np.flatnonzero(np.diff(offsets, prepend=-2) != 1).tolist()
        new = [[first + at, fetched.partition, int(offsets[at])] for at in starts]
        self._runs = self._runs[:1] + self._runs[1:][-MAX_RUNS:] + new

        def letter(reject: Reject) -> Letter:
            offset = int(offsets[reject.position - first])
            return letter_about(self._name, fetched, Reject(offset, reject.cause))

        batches = self._cursor.decoding.batches(replace(fetched, offsets=np.arange(first, self._count)))
        batches = (replace(batch, origin=fetched.partition) for batch in batches)
        reached = [offset for _, offset in sorted(self._cursor.offsets.items())]
        bookmark = {
            "offsets": reached,
            "count": self._count,
            "runs": self._runs,
            "topic_id": self._cursor.topic_id,
        }
        return Chunk(batches, bookmark, letter, lag=self._cursor.lag)


def oldest_messages(topic: Topic, *, wait: bool) -> Sequence[bytes | None]:
    """Return a few messages from the start of a topic. If it is empty, perhaps `wait` for the first."""
    with Connection(topic) as connection:
        cursor = Cursor(connection, Decoding(None, None), ReadRange("earliest", until_end=not wait), None)
        cursor.poll_size.messages = SAMPLE_MESSAGES
        return next((fetched.values for fetched in cursor if fetched.values), [])

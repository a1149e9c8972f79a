"""Events from one source and their labels from another, as one stream with one bookmark."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from .ports import Bookmark, Chunk, Letter, Source
from .protocol import Reject, StreamError
from .waiting import Timer

LABELS = -1  # the `origin` of a batch of labels, whose positions count in their own source
RECHECK_SECONDS = 1.0  # An idle topic makes each look wait, so the events get this long between two.


class WithLabels:
    """Before each chunk of events, it reads all the labels that there are.

    One checkpoint holds the place in both sources and what was learned, so a resumed run learns each row of
    either exactly once. Files of labels are read once in a run, and a topic all along.
    """

    def __init__(self, events: Source, labels: Source) -> None:
        self.endless, self._follows = events.endless, labels.endless
        if self._follows and "input topic" not in labels.settings():
            raise StreamError("labels cannot come from a pipe of their own: send them among the events")
        self.dead_letters, self.notes = events.dead_letters, events.notes
        self._events, self._labels = events, labels
        self._of_events: Bookmark = {}
        self._of_labels: Bookmark | None = None

    def settings(self) -> dict[str, Any]:
        return self._events.settings()

    def resume(self, bookmark: Bookmark) -> None:
        """The labels' bookmark lies within that of the events, so a run that had none can gain labels."""
        self._of_events = {name: it for name, it in bookmark.items() if name != "labels"}
        self._of_labels = bookmark.get("labels")
        for source, own in ((self._events, self._of_events), (self._labels, self._of_labels)):
            if own:
                source.resume(own)

    def locate(self, output: pa.RecordBatch) -> pa.RecordBatch:
        return self._events.locate(output)

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        labels = self._labels.chunks(max_rows)
        yield from self._catch_up(labels)
        checked = Timer()
        for chunk in self._events.chunks(max_rows):
            if checked.seconds > RECHECK_SECONDS:
                yield from self._catch_up(labels)
                checked.reset()
            self._of_events = chunk.bookmark
            yield chunk._replace(bookmark=self._bookmark())

    def _catch_up(self, labels: Iterator[Chunk]) -> Iterator[Chunk]:
        for chunk in labels:
            self._of_labels = chunk.bookmark
            batches = (replace(batch, origin=LABELS) for batch in chunk.batches)

            def letter(reject: Reject, chunk: Chunk = chunk) -> Letter:
                place, record = chunk.letter(reject)
                return Letter(f"labels, {place}", record | {"cause": f"in the labels: {reject.cause}"})

            yield Chunk(batches, self._bookmark(), letter, save=chunk.save)
            if self._follows and chunk.lag == 0:
                return

    def _bookmark(self) -> Bookmark:
        return self._of_events | {"labels": self._of_labels}

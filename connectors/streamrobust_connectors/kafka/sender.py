"""Writing to a topic outside a transaction: at least once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import pyarrow as pa

from ..ports import Sink
from ..protocol import StreamError
from .client import MAX_RECORDS, Record, Writer
from .connection import Connection
from .records import letter_record, output_records, size
from .topic import Topic


class Sender(Sink):
    """Sends to a topic inside a `with` block. It creates the topic if need be, and waits out any outage."""

    def __init__(self, topic: Topic, stopped: Callable[[], bool] = bool) -> None:
        self._connection = Connection(topic, stopped)
        self._writer: Writer | None = None
        try:
            self.destination = self._connection.destination(topic.name)
        except StreamError:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def write(self, rows: pa.RecordBatch) -> None:
        self.send(output_records(rows, self.destination, 0))

    def send(self, records: Sequence[Record]) -> None:
        """Return once all are stored. After an outage they are all sent again."""
        if (largest := max(map(size, records), default=0)) > self.destination.max_bytes:
            raise StreamError(
                f"a message of {largest:,} bytes is too large for the topic {self.destination.name}: "
                "raise its max.message.bytes"
            )
        for first in range(0, len(records), MAX_RECORDS):
            self._connection.persist(partial(self._send, records[first : first + MAX_RECORDS]))

    def _send(self, records: Sequence[Record]) -> None:
        writer, self._writer = self._writer or self._connection.writer([self.destination]), None
        writer.send(records)
        self._writer = writer  # One that has failed goes with its connection.


class LetterSender(Sender):
    """Sends dead letters, shortened to fit."""

    def write(self, rows: pa.RecordBatch) -> None:
        self.send([letter_record(self.destination, row) for row in rows.to_pylist()])

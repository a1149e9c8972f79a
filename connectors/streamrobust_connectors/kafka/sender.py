"""Writing to a topic outside a transaction: at least once."""

from collections.abc import Callable, Sequence

from ..protocol import StreamError
from .client import MAX_RECORDS, Record, Writer
from .connection import Connection
from .errors import RetriableError
from .records import size
from .topic import Topic


class Sender:
    """Sends to a topic, creating it if need be, and waits out any outage."""

    def __init__(self, topic: Topic, stopped: Callable[[], bool] = bool) -> None:
        self._connection = Connection(topic, stopped)
        self._writer: Writer | None = None
        try:
            self.destination = self._connection.destination(topic.name)
        except StreamError:
            self.close()
            raise

    def send(self, records: Sequence[Record]) -> None:
        """Return once all are stored. After an outage they are all sent again."""
        if (largest := max(map(size, records), default=0)) > self.destination.max_bytes:
            raise StreamError(
                f"a message of {largest:,} bytes is too large for the topic {self.destination.name}: "
                "raise its max.message.bytes"
            )
        for first in range(0, len(records), MAX_RECORDS):
            self._send(records[first : first + MAX_RECORDS])

    def _send(self, records: Sequence[Record]) -> None:
        while True:
            try:
                self._writer = self._writer or self._connection.writer([self.destination])
                return self._writer.send(records)
            except RetriableError as cause:
                self._writer = None
                if not self._connection.recover(cause):
                    raise

    def close(self) -> None:
        self._connection.close()

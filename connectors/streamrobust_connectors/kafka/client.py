"""The small interface that both client libraries are put behind.

Reading and group membership are kept apart. A `Member` only learns which partitions are its own, and a
`Reader` reads from exactly the offsets it is told, so a rebalance can never move a position unseen.

No call blocks for ever. One that may work later raises `RetriableError`; any other failure is a StreamError.
"""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..waiting import T, in_background
from .errors import RetriableError

CONNECT_SECONDS = 5  # leaves room to start up and still report a bad address within 15 seconds
METADATA_SECONDS = 4  # for requests that a broker answers from memory
REQUEST_SECONDS = 10
CLOSE_SECONDS = 3
POLL_MESSAGES = 20_000  # enough to make the cost of a batch negligible
MAX_RECORDS = 10_000  # sent at a time, so that they are stored well within any timeout
MAX_BATCH_BYTES = 256 << 10
MAX_SEND_BYTES = 64 << 20  # out of the way: each topic's own limit is checked before sending

Edge = Literal["first", "stable", "last"]  # stable: the end, or where the oldest open transaction begins


class Description(NamedTuple):
    """A topic. One that is made anew gets another `id`, which is empty before Kafka 2.8."""

    id: str
    partitions: int
    replicas: int


@dataclass(frozen=True)
class Fetched:
    """Consecutive messages of one partition."""

    partition: int
    offsets: NDArray[np.int64]
    values: Sequence[bytes | None]
    keys: Sequence[bytes | None]

    @classmethod
    def of(cls, partition: int, messages: Sequence[Any], *getters: Callable[[Any], Any]) -> "Fetched":
        """Take a library's messages apart, with its `getters` of the offset, the value and the key."""
        offsets, values, keys = (map(getter, messages) for getter in getters)
        return cls(partition, np.fromiter(offsets, np.int64, len(messages)), list(values), list(keys))

    def between(self, start: int, end: int = sys.maxsize) -> "Fetched":
        """Keep the messages from offset `start` up to, but not including, `end`."""
        low, high = np.searchsorted(self.offsets, [start, end])
        kept = slice(low, high)
        return Fetched(self.partition, self.offsets[kept], self.values[kept], self.keys[kept])


class Record(NamedTuple):
    """A message to send. With no partition, its key chooses one as in Kafka's Java client."""

    topic: str
    partition: int | None
    key: bytes | None
    value: bytes | None


class Commit(NamedTuple):
    """A group's next offset in a partition, and the text stored with it."""

    offset: int
    metadata: str = ""


@dataclass(frozen=True, eq=False)
class Assignment:
    """The partitions of one generation of a group, and the proof of membership that fences a zombie."""

    partitions: Sequence[int]
    membership: Any


class Reader(Protocol):
    """Reads the committed messages of one topic."""

    def assign(self, offsets: Mapping[int, int]) -> None:
        """Read just these partitions from now on, from these offsets."""

    def poll(self, seconds: float, limit: int) -> list[Fetched]:
        """Return the messages at hand, waiting only if there are none."""

    def position(self, partition: int) -> int:
        """Return the next offset to be read, which passes over transaction markers too."""

    def close(self) -> None: ...


class Member(Protocol):
    """A place in a consumer group."""

    def poll(self, before_rebalance: Callable[[], None] | None) -> Assignment | None:
        """Stay in the group. Return the same object until it rebalances, and None while it does.

        `before_rebalance` is called when the partitions are about to be given up and commits still count.
        """

    def committed(self, partitions: Collection[int]) -> dict[int, Commit]:
        """Return the group's offsets, once no open transaction can change them."""

    def commit(self, commits: Mapping[int, Commit]) -> None: ...

    def close(self) -> None: ...


class Writer(Protocol):
    """Sends messages, in order and without duplicates of its own making."""

    def send(self, records: Sequence[Record]) -> None:
        """Send, and wait until all are stored."""

    def transact(
        self, records: Sequence[Record], topic: str, commits: Mapping[int, Commit], assignment: Assignment
    ) -> None:
        """Store the records and the group's offsets in `topic`, all or none."""

    def close(self) -> None: ...


class Client(Protocol):
    """A connection to a cluster of so many `brokers`. `unused` names the settings that it passed over."""

    brokers: int
    unused: Sequence[str]

    def describe(self, topic: str) -> Description | None:
        """Return None if there is no such topic."""

    def config(self, topic: str) -> dict[str, str]:
        """Return a topic's configuration, which is empty without the right DescribeConfigs."""

    def create(self, topic: str, partitions: int | None, replicas: int, config: Mapping[str, str]) -> None:
        """Ask for a topic, unless it exists. It may take a moment to appear."""

    def offsets(self, topic: str, partitions: Collection[int], edge: Edge | int) -> dict[int, int]:
        """Return each partition's edge, or its first offset since a time in milliseconds (else -1)."""

    def reader(self, topic: str, group: str | None) -> Reader: ...

    def member(self, topic: str, group: str) -> Member: ...

    def writer(self, batch_bytes: int, transactional_id: str | None) -> Writer: ...

    def close(self) -> None: ...


def within(seconds: float, call: Callable[[], T]) -> T:
    """Make a call that has no timeout of its own, and abandon it when the time is up."""
    if not wait([future := in_background(call)], seconds).done:
        raise RetriableError(f"the broker did not answer within {seconds:g} seconds")
    return future.result()


def close_quietly(close: Callable[[], object]) -> None:
    """Close a client that may have lost its broker. Nothing depends on a clean close."""
    with suppress(Exception):
        within(CLOSE_SECONDS, close)

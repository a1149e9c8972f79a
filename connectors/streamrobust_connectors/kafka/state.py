"""The state topic: a compacted topic whose partition N holds the models of the input's partition N.

| Key         | Value                                                                |
|-------------|----------------------------------------------------------------------|
| `head`      | a `Head`, as MessagePack, with its version                           |
| `piece/N`   | a piece of a head that is too large for one message                  |
| `part/NAME` | a part of the processor's state, or null once it is dropped          |
| `newest`    | in decimal, the input offset at which anything here was last written |

The metadata of each committed offset repeats the head's offset, which shows up a lost state topic.
"""

import re
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec

from streamrobust.saving.migrations.connectors import STATE_TOPIC_HEAD

from ..protocol import StreamError
from ..saved import pack, unpack
from .client import Commit, Record
from .connection import Connection, check_same_topic
from .errors import log
from .reading import partitions_changed
from .records import size
from .timer import Timer

MAX_MODEL_BYTES = 8_000_000  # for a new state topic: about the most that hosted Kafka services allow
MAX_PIECE_BYTES = 1 << 20
OPEN_TRANSACTION_SECONDS = 30  # between warnings; a dead worker's transaction has timed out by then
START_AFRESH = "use a new group to start with new models"

_HEAD, _NEWEST, _PART = b"head", b"newest", b"part/"
_METADATA = "streamrobust snapshot="


class Head(msgspec.Struct):
    """The processor's head as it was just before `offset`. It is `blank` until a row has been used.

    A large `state` is empty here, and is kept in the named `pieces`.
    """

    offset: int
    settings: dict[str, Any]
    blank: bool
    state: bytes
    topic_id: str
    pieces: list[str] = []

    _migrations = STATE_TOPIC_HEAD


@dataclass
class Saved:
    """What the state topic holds for one partition."""

    head: Head
    newest: int
    parts: dict[str, bytes] = field(repr=False)


class StateTopic:
    def __init__(self, connection: Connection, group: str) -> None:
        self.input = connection.describe()
        self._connection = connection
        self._group = group
        self.name = re.sub(r"[^\w.-]", "_", group, flags=re.ASCII) + ".state"
        config = {"cleanup.policy": "compact", "max.message.bytes": str(MAX_MODEL_BYTES)}
        config["segment.bytes"] = str(128 << 20)  # only closed segments are compacted
        self.destination = connection.destination(self.name, self.input.partitions, config)
        if (connection.client.config(self.name) or config)["cleanup.policy"] != "compact":
            raise StreamError(f"the topic {self.name} would lose models: set its cleanup.policy to compact")
        if self.destination.replicas < connection.replicas:
            log.warning(
                "%s has a replication factor of %d, so its models may go with a broker: "
                "raise it to %d with kafka-reassign-partitions.sh",
                *(self.name, self.destination.replicas, connection.replicas),
            )
        self.check_partitions(self.input.partitions)

    def check_partitions(self, now: int) -> None:
        if now != self.destination.partitions:
            raise partitions_changed(
                self._connection.topic.name, self.destination.partitions, now, START_AFRESH
            )

    def split(self, partition: int, head: Head, in_use: Collection[str]) -> tuple[Head, list[Record]]:
        """Take a large head's state out into pieces, which must not overwrite those of the head `in_use`."""
        step = min(self.destination.max_bytes // 2, MAX_PIECE_BYTES)
        if len(head.state) <= step:
            return head, []
        free = (name for number in count() if (name := f"piece/{number}") not in in_use)
        pieces = {next(free): head.state[at : at + step] for at in range(0, len(head.state), step)}
        records = [Record(self.name, partition, name.encode(), piece) for name, piece in pieces.items()]
        return msgspec.structs.replace(head, state=b"", pieces=list(pieces)), records

    def head(self, partition: int, head: Head) -> Record:
        return self._record(partition, _HEAD, pack(head), f"the state of partition {partition}")

    def part(self, partition: int, name: str, state: bytes | None) -> Record:
        return self._record(partition, _PART + name.encode(), state, f"the model {name!r:.80}")

    def newest(self, partition: int, offset: int) -> Record:
        return Record(self.name, partition, _NEWEST, b"%d" % offset)

    def _record(self, partition: int, key: bytes, value: bytes | None, what: str) -> Record:
        record = Record(self.name, partition, key, value)
        if size(record) > self.destination.max_bytes:
            raise StreamError(
                f"{what} takes {size(record):,} bytes, more than a message in {self.name} may: "
                "raise that topic's max.message.bytes"
            )
        return record

    def load(self, partitions: Collection[int], keep_alive: Callable[[], None]) -> dict[int, Saved]:
        """Read the partitions to their very end, which waits for any transaction that is still open."""
        client = self._connection.client
        first = client.offsets(self.name, partitions, "first")
        last = client.offsets(self.name, partitions, "last")
        latest: dict[int, dict[bytes | None, bytes | None]] = {at: {} for at in last if first[at] < last[at]}
        if not latest:
            return {}
        with closing(client.reader(self.name, self._group)) as reader:
            reader.assign({at: first[at] for at in latest})
            quiet = Timer()
            while any(reader.position(at) < last[at] for at in latest):
                keep_alive()
                if quiet.every(OPEN_TRANSACTION_SECONDS):
                    log.warning(
                        "waiting for a transaction that is open in %s; "
                        "if this lasts, look for it with kafka-transactions.sh find-hanging",
                        self.name,
                    )
                for fetched in reader.poll(0.1):
                    quiet.reset()
                    latest[fetched.partition].update(zip(fetched.keys, fetched.values, strict=True))
        return {at: self._decode(at, values) for at, values in latest.items() if values}

    def _decode(self, partition: int, values: dict[Any, Any]) -> Saved:
        try:
            head = unpack(values[_HEAD], Head, self.name)
            head.state += b"".join(values[name.encode()] for name in head.pieces)
            parts = {
                key.removeprefix(_PART).decode(): value
                for key, value in values.items()
                if key.startswith(_PART) and value is not None
            }
            return Saved(head, int(values[_NEWEST]), parts)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise StreamError(f"partition {partition} of {self.name} is damaged: {START_AFRESH}") from None

    def check_agrees(self, partition: int, saved: Saved | None, commit: Commit | None) -> None:
        """Refuse a group's offset and saved models that were not committed together, or for this topic."""
        if saved:
            check_same_topic(self._connection.topic.name, saved.head.topic_id, self.input.id, START_AFRESH)
        expected = commit.metadata if commit and commit.metadata.startswith(_METADATA) else None
        if expected and (saved is None or expected != metadata(saved.head.offset)):
            raise StreamError(
                f"{self.name} has lost the models of partition {partition}: {START_AFRESH}, "
                f"or delete {self.name} and reset the offsets of the group {self._group}"
            )
        if saved and (commit is None or commit.offset < saved.newest):
            now = f"was reset to {commit.offset}" if commit else "has expired or was deleted"
            raise StreamError(
                f"the offset of the group {self._group} in partition {partition} {now}, but its models have "
                f"learned up to {saved.newest}: set it to {saved.newest} or later, or {START_AFRESH}"
            )


def metadata(snapshot_offset: int) -> str:
    return f"{_METADATA}{snapshot_offset}"

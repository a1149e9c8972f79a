"""The state topic: a compacted topic whose partition N holds the models of the input's partition N.

| Key                | Value                                                           |
|--------------------|-----------------------------------------------------------------|
| `head`             | a `Head`, as MessagePack, with its version                      |
| `piece/N`          | a piece of a head that is too large for one message             |
| `a/NAME`, `b/NAME` | a part of the processor's state, under one of the two keys      |
| `notifications`    | the notifier's ledger, which belongs to no snapshot             |

The head lists the records that belong to it, and a new snapshot writes only to other keys. So a snapshot may
take many transactions, and the last one stays whole until the new head is committed.

The metadata of each committed offset repeats the head's offset, which shows up a lost state topic.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec

from streamrobust.saving.migrations.connectors import STATE_TOPIC_HEAD, unlisted_parts

from ..protocol import Processor, StreamError
from ..saved import pack, unpack
from ..waiting import Timer
from .client import POLL_MESSAGES, Commit, Record
from .connection import Connection, check_partitions, check_same_topic
from .errors import log
from .records import size

MAX_MODEL_BYTES = 8_000_000  # for a new state topic: about the most that hosted Kafka services allow
MAX_PIECE_BYTES = 1 << 20
OPEN_TRANSACTION_SECONDS = 30  # between warnings; a dead worker's transaction has timed out by then
START_AFRESH = "use a new group to start with new models"

LEDGER, _HEAD = "notifications", "head"
_METADATA = "streamrobust snapshot="


class Head(msgspec.Struct):
    """The processor's head as it was just before `offset`. It is `blank` until a row has been used.

    `state` is MessagePack of the processor's head and the keys of its parts. If that is large, it is empty
    here, and is kept in the named `pieces`.
    """

    offset: int
    settings: dict[str, Any]
    blank: bool
    state: bytes
    topic_id: str
    pieces: list[str] = []
    lists_parts: bool = True

    _migrations = STATE_TOPIC_HEAD


@dataclass
class Saved:
    """What the state topic holds for one partition. No model has learned the offset `learned_to`."""

    head: Head
    learned_to: int
    part_keys: list[str]
    records: dict[str, bytes] = field(repr=False)

    def parts(self) -> Iterator[tuple[str, bytes]]:
        return ((_name(key), self.records[key]) for key in self.part_keys)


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
        check_partitions(self._connection.topic.name, self.destination.partitions, now, START_AFRESH)

    def record(self, partition: int, key: str, value: bytes | None, what: str = "a record") -> Record:
        record = Record(self.name, partition, key.encode(), value)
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
                for fetched in reader.poll(0.1, POLL_MESSAGES):
                    quiet.reset()
                    latest[fetched.partition].update(zip(fetched.keys, fetched.values, strict=True))
        return {at: self._decode(at, values) for at, values in latest.items() if values}

    def _decode(self, partition: int, values: dict[Any, Any]) -> Saved:
        try:
            records = {key.decode(): value for key, value in values.items() if value is not None}
            head = unpack(records[_HEAD], Head, self.name)
            head.state += b"".join(records[name] for name in head.pieces)
            if head.lists_parts:
                head.state, keys = msgspec.msgpack.decode(head.state, type=tuple[bytes, list[str]])
                learned_to = head.offset
            else:
                keys, learned_to = unlisted_parts(records)
            if not records.keys() >= set(keys):
                raise KeyError("a part is missing")
            return Saved(head, learned_to, keys, records)
        except (AttributeError, KeyError, TypeError, ValueError, msgspec.DecodeError):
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
        if saved and (commit is None or commit.offset < saved.learned_to):
            now = f"was reset to {commit.offset}" if commit else "has expired or was deleted"
            raise StreamError(
                f"the offset of the group {self._group} in partition {partition} {now}, but its models have "
                f"learned up to {saved.learned_to}: set it to {saved.learned_to} or later, or {START_AFRESH}"
            )


class SnapshotWriter:
    """Turns one partition's snapshots into records. If any of them fails to commit, discard it.

    Attributes
    ----------
    offset
        That of the last head that it gave or was given, if any.
    """

    def __init__(self, topic: StateTopic, partition: int, saved: Saved | None) -> None:
        self.offset = saved.head.offset if saved else None
        self._topic, self._partition = topic, partition
        self._part_keys = {_name(key): key for key in saved.part_keys} if saved else {}
        self._pieces = saved.head.pieces if saved else []
        self._written = set(saved.records if saved else ()) - {LEDGER}  # A crash may have left some.

    def records(self, processor: Processor, head: Head) -> Iterator[Record]:
        """Yield the changed parts, then the head, and last the deletions of what it does not list."""
        state, changed = processor.snapshot()
        for name in changed:
            in_use = self._part_keys.pop(name, None)
            if (part := processor.part(name)) is not None:
                key = self._part_keys[name] = f"b/{name}" if in_use == f"a/{name}" else f"a/{name}"
                yield self._record(key, part, f"the model {name!r:.80}")
        head.state = msgspec.msgpack.encode([state, list(self._part_keys.values())])
        yield from self._split(head)
        self.offset, self._pieces = head.offset, head.pieces
        yield self._record(_HEAD, pack(head), f"the state of partition {self._partition}")
        listed = {_HEAD, *self._pieces, *self._part_keys.values()}
        for key in sorted(self._written - listed):
            yield self._topic.record(self._partition, key, None)
        self._written = listed

    def _split(self, head: Head) -> Iterator[Record]:
        """Move a large head's state into pieces, under keys that the last head does not use."""
        step = min(self._topic.destination.max_bytes // 2, MAX_PIECE_BYTES)
        if len(head.state) > step:
            state, head.state = head.state, b""
            free = (key for number in count() if (key := f"piece/{number}") not in self._pieces)
            for at, key in zip(range(0, len(state), step), free, strict=False):
                head.pieces.append(key)
                yield self._record(key, state[at : at + step], "a piece of the state")

    def _record(self, key: str, value: bytes, what: str) -> Record:
        self._written.add(key)
        return self._topic.record(self._partition, key, value, what)


def _name(part_key: str) -> str:
    return part_key.partition("/")[2]


def metadata(snapshot_offset: int) -> str:
    return f"{_METADATA}{snapshot_offset}"

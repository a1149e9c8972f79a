"""The state topic: a compacted topic whose partition N holds the models of the input's partition N.

| Key         | Value                                                                        |
|-------------|------------------------------------------------------------------------------|
| `head`      | a `Head`, as MessagePack                                                     |
| `part/NAME` | a part of the processor's state, or null once it is dropped                  |
| `newest`    | in decimal, the input offset at which anything here was last written         |

The metadata of each committed offset repeats the head's offset, which shows up a lost state topic.
"""

import re
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ..protocol import StreamError
from .client import Commit, Record
from .connection import Connection, Destination, Timer, log
from .reading import partitions_changed
from .records import size

VERSION = 1
MAX_MODEL_BYTES = 8_000_000  # for a new state topic: about the most that hosted Kafka services allow
OPEN_TRANSACTION_SECONDS = 30  # between warnings; a dead worker's transaction has timed out by then
START_AFRESH = "use a new group to start with new models"

_HEAD, _NEWEST, _PART = b"head", b"newest", b"part/"
_METADATA = "streamrobust snapshot="


class Head(msgspec.Struct):
    """The processor's head as it was just before `offset`. It is `blank` until a row has been used."""

    version: int
    offset: int
    settings: dict[str, Any]
    blank: bool
    state: bytes


@dataclass
class Saved:
    """What the state topic holds for one partition."""

    head: Head
    newest: int
    parts: dict[str, bytes] = field(repr=False)


class StateTopic:
    def __init__(self, connection: Connection, group: str, partitions: int) -> None:
        self._connection = connection
        self._group = group
        self.name = re.sub(r"[^\w.-]", "_", group, flags=re.ASCII) + ".state"
        config = {"cleanup.policy": "compact", "max.message.bytes": str(MAX_MODEL_BYTES)}
        config["segment.bytes"] = str(128 << 20)  # only closed segments are compacted
        self._destination: Destination = connection.destination(self.name, partitions, config)
        if connection.config(self.name)["cleanup.policy"] != "compact":
            raise StreamError(f"the topic {self.name} would lose models: set its cleanup.policy to compact")
        self.check_partitions(partitions)

    def check_partitions(self, count: int) -> None:
        if count != self._destination.partitions:
            raise partitions_changed(
                self._connection.topic.name, self._destination.partitions, count, START_AFRESH
            )

    def head(self, partition: int, head: Head) -> Record:
        value = msgspec.msgpack.encode(head)
        return self._record(partition, _HEAD, value, f"the state of partition {partition}")

    def part(self, partition: int, name: str, state: bytes | None) -> Record:
        return self._record(partition, _PART + name.encode(), state, f"the model {name!r:.80}")

    def newest(self, partition: int, offset: int) -> Record:
        return Record(self.name, partition, _NEWEST, b"%d" % offset)

    def _record(self, partition: int, key: bytes, value: bytes | None, what: str) -> Record:
        record = Record(self.name, partition, key, value)
        if size(record) > self._destination.max_bytes:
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
        with closing(client.reader(self.name)) as reader:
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
            if (version := msgspec.msgpack.decode(values[_HEAD])["version"]) != VERSION:
                raise StreamError(
                    f"{self.name} has format {version}, and this release reads format {VERSION}"
                )
            parts = {
                key.removeprefix(_PART).decode(): value
                for key, value in values.items()
                if key.startswith(_PART) and value is not None
            }
            return Saved(msgspec.msgpack.decode(values[_HEAD], type=Head), int(values[_NEWEST]), parts)
        except (AttributeError, KeyError, TypeError, ValueError, msgspec.DecodeError):
            raise StreamError(f"partition {partition} of {self.name} is damaged: {START_AFRESH}") from None

    def check_agrees(self, partition: int, saved: Saved | None, commit: Commit | None) -> None:
        """Refuse a group's offset and saved models that were not committed together."""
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

"""Output rows and dead letters as Kafka messages."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from ..formats.encoding import json_objects
from ..ports import Letter
from ..protocol import Reject
from .client import Fetched, Record
from .connection import Destination

LETTERS = pa.schema(
    {
        "topic": pa.string(),
        "partition": pa.int32(),
        "offset": pa.int64(),
        "cause": pa.string(),
        "text": pa.string(),
    }
)
MAX_CAUSE_CHARACTERS = 500
_WORST_ESCAPE = 6  # JSON spells a control character as \u0000


def located(output: pa.RecordBatch, partition: ArrayLike) -> pa.RecordBatch:
    """Put the `partition` before each line of output, and call its `row` an `offset`."""
    numbers = pa.array(np.full(len(output), partition, np.int32))
    return pa.record_batch([numbers, *output.columns], ["partition", "offset", *output.schema.names[1:]])


def output_records(lines: pa.RecordBatch, destination: Destination, partition: int) -> list[Record]:
    """Make a JSON message of each line. It is keyed by the line's `key`, or else sent to `partition`."""
    if not len(lines):
        return []
    values = json_objects(lines).cast(pa.binary()).to_pylist()
    keys = [None] * len(lines)
    if "key" in lines.schema.names:
        keys = lines["key"].cast(pa.string()).cast(pa.binary()).to_pylist()
    return [keyed(destination, key, value, partition) for key, value in zip(keys, values, strict=True)]


def keyed(destination: Destination, key: bytes | None, value: bytes, partition: int = 0) -> Record:
    """Address a message so that those of one key, and those of no key, stay in order."""
    return Record(destination.name, partition % destination.partitions if key is None else None, key, value)


def size(record: Record) -> int:
    return len(record.key or b"") + len(record.value or b"")


def letter_about(topic: str, fetched: Fetched, reject: Reject) -> Letter:
    """Describe the message that was left out at the reject's offset."""
    (offset, cause), partition = reject, fetched.partition
    value = next(iter(fetched.between(offset, offset + 1).values), None)
    text = None if value is None else value.decode(errors="backslashreplace")
    record = dict(zip(LETTERS.names, (topic, partition, offset, cause, text), strict=True))
    return Letter(f"partition {partition}, offset {offset}", record)


def letter_record(destination: Destination, letter: dict[str, Any]) -> Record:
    """Make a message of a dead letter, cutting its text short if it would not fit."""
    letter = letter | {"cause": letter["cause"][:MAX_CAUSE_CHARACTERS]}
    if len(value := msgspec.json.encode(letter)) > destination.max_bytes:
        short = letter | {"text": "", "truncated": True}
        room = max(0, destination.max_bytes - len(msgspec.json.encode(short))) // _WORST_ESCAPE
        value = msgspec.json.encode(short | {"text": (letter["text"] or "")[:room]})
    return keyed(destination, None, value, letter.get("partition", 0))

"""Where reading starts and ends, and how messages become batches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from ..formats.messages import Decoder, as_text, decode_messages
from ..protocol import Batch, Processor, StreamError
from .client import Fetched
from .connection import Connection, log

MESSAGE_KEY = "@key"
MAX_TRACKED_KEYS = 10_000  # a producer that scatters keys gives itself away long before

Start = Literal["earliest", "latest"] | int | datetime


class ReadRange(NamedTuple):
    """Where a first run starts, and whether a run stops at what was the end of the topic when it began."""

    start: Start
    until_end: bool


def start_offsets(connection: Connection, partitions: Collection[int], start: Start) -> dict[int, int]:
    """Resolve a start position, keeping within what each partition holds."""
    first = connection.client.offsets(connection.topic.name, partitions, "first")
    end = connection.client.offsets(connection.topic.name, partitions, "stable")
    if isinstance(start, datetime):
        moment = start if start.tzinfo else start.replace(tzinfo=UTC)
        found = connection.client.offsets(
            connection.topic.name, partitions, max(0, int(moment.timestamp() * 1000))
        )
        return {at: end[at] if offset < 0 else offset for at, offset in found.items()}
    if isinstance(start, int):
        return {at: min(max(start, first[at]), end[at]) for at in partitions}
    if start not in ("earliest", "latest"):
        raise StreamError(f"the start is earliest, latest, an offset or a time, not {start!r}")
    return first if start == "earliest" else end


def check_held(connection: Connection, offsets: Mapping[int, int], remedy: str) -> None:
    """Refuse to go on from offsets that the topic does not hold."""
    if not offsets:
        return
    name = connection.topic.name
    first = connection.client.offsets(name, offsets, "first")
    last = connection.client.offsets(name, offsets, "last")
    for at, offset in offsets.items():
        if offset < first[at]:
            raise StreamError(
                f"partition {at} of {name} is needed from offset {offset}, "
                f"but retention has deleted everything before {first[at]}: {remedy}"
            )
        if offset > last[at]:
            raise StreamError(
                f"partition {at} of {name} was read up to offset {offset}, "
                f"but now ends at {last[at]}, so it is not the same stream: {remedy}"
            )


def partitions_changed(topic: str, before: int, now: int, remedy: str) -> StreamError:
    return StreamError(
        f"the number of partitions of {topic} was {before} and is now {now}, "
        f"which moves keys away from their models: {remedy}"
    )


def plain_settings(processor: Processor) -> dict[str, Any]:
    """Return the settings as they will read once saved, where a tuple is a list."""
    return dict(msgspec.json.decode(msgspec.json.encode(processor.settings())))


def located(output: pa.RecordBatch, partition: ArrayLike) -> pa.RecordBatch:
    """Put the `partition` before each line of output, and call its `row` an `offset`."""
    numbers = pa.array(np.full(len(output), partition, np.int32))
    return pa.record_batch([numbers, *output.columns], ["partition", "offset", *output.schema.names[1:]])


class Decoding(NamedTuple):
    """Turns messages into batches. `key` is the field that models are kept by."""

    key: str | None
    decoder: Decoder | None

    def batches(self, fetched: Fetched) -> Iterator[Batch]:
        if not len(fetched.offsets):
            return
        keys = _texts(fetched.keys) if self.key == MESSAGE_KEY else None
        for batch in decode_messages(fetched.values, fetched.offsets, decoder=self.decoder):
            if keys is not None:
                columns = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
                columns[MESSAGE_KEY] = keys.take(np.searchsorted(fetched.offsets, batch.positions))
                batch = replace(batch, rows=pa.record_batch(columns))
            yield batch


class KeyPlacement:
    """Passes batches on, and warns once if a key is spread over partitions."""

    def __init__(self, key: str | None) -> None:
        self._key = key
        self._partitions: dict[str | None, int] = {}

    def __call__(self, batches: Iterable[Batch], partition: int) -> Iterator[Batch]:
        for batch in batches:
            if self._key in batch.rows.schema.names:
                self._note(pc.unique(batch.rows[self._key]).drop_null().to_pylist(), partition)
            yield batch

    def _note(self, keys: list[Any], partition: int) -> None:
        for key in map(as_text, keys):
            if (first := self._partitions.get(key, partition)) != partition:
                log.warning(
                    "the key %.80r is in partitions %d and %d, and gets a model in each: "
                    "give each message its %s as the message key",
                    *(key, first, partition, self._key),
                )
                self._key = None
                return
            if len(self._partitions) < MAX_TRACKED_KEYS:
                self._partitions[key] = partition


def _texts(keys: Sequence[bytes | None]) -> pa.Array:
    coded = pa.array(keys, pa.binary()).dictionary_encode()
    distinct = [key.decode(errors="backslashreplace") for key in coded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(coded.indices)

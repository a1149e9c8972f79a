"""Where reading starts and ends, and how messages become batches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from ..formats.messages import Decoder, decode_messages
from ..formats.metrics import METRIC_FORMATS, SAMPLE_MESSAGES, decode_samples, metric_format
from ..names import LABELS, as_label, fold, join_key, key_columns
from ..protocol import Batch, Processor, Reject, StreamError
from .client import Fetched
from .connection import Connection
from .errors import RetriableError, log
from .registry import SchemaRegistry, is_framed
from .topic import Topic

MESSAGE_KEY = "@key"
FRAMED_HINT = "not JSON, but framed as Avro, Protobuf or JSON Schema: give --schema-registry"
MAX_TRACKED_KEYS = 10_000  # a producer that scatters keys gives itself away long before

Start = Literal["earliest", "latest"] | int | datetime


class ReadRange(NamedTuple):
    """Where a first run starts, whether it stops at the end, and whether it goes on past deleted input."""

    start: Start
    until_end: bool
    skip_deleted: bool = False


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


def find_metric_format(
    topic: Topic, group: str | None, key: str | None, *, wait: bool
) -> tuple[str | None, bool]:
    """Name the metric format of a topic's oldest messages, if any, and tell whether they were waited for."""
    messages: list[bytes | None] = []
    has_waited = False
    with Connection(topic) as connection:
        while not messages:
            try:
                connection.refresh()
                reader = connection.reader(group)
                reader.assign(connection.firsts)
                while not (
                    messages := [it for got in reader.poll(0.1, SAMPLE_MESSAGES) for it in got.values]
                ):
                    connection.probe()
                    if has_waited or any(reader.position(at) < end for at, end in connection.ends.items()):
                        continue
                    if not wait:
                        return None, False
                    log.info("%s is empty: waiting for a message, which will show its format", topic.name)
                    has_waited = True
            except RetriableError as cause:
                connection.recover(cause)
    return metric_format(messages, key), has_waited


def check_not_past_end(connection: Connection, offsets: Mapping[int, int], remedy: str) -> None:
    name = connection.topic.name
    for at, last in (connection.client.offsets(name, offsets, "last") if offsets else {}).items():
        if offsets[at] > last:
            raise StreamError(
                f"partition {at} of {name} was read up to offset {offsets[at]}, "
                f"but now ends at {last}, so it is not the same stream: {remedy}"
            )


def held_offsets(
    connection: Connection, offsets: Mapping[int, int], skip_deleted: bool, remedy: str
) -> dict[int, int]:
    """Return the offsets to go on from. One that the topic does not hold is refused, or moved up."""
    if not offsets:
        return {}
    check_not_past_end(connection, offsets, remedy)
    name = connection.topic.name
    first = connection.client.offsets(name, offsets, "first")
    for at, offset in offsets.items():
        if offset < first[at] and not skip_deleted:
            raise StreamError(
                f"partition {at} of {name} is needed from offset {offset}, but retention has deleted "
                f"everything before {first[at]}: add --skip-deleted to go on from the saved models without "
                f"those {first[at] - offset:,} messages, or {remedy}"
            )
        if offset < first[at]:
            log.warning(
                "retention deleted offsets %d to %d of partition %d of %s: "
                "the models never saw those %s messages",
                *(offset, first[at] - 1, at, name, f"{first[at] - offset:,}"),
            )
    return {at: max(offset, first[at]) for at, offset in offsets.items()}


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
    """Turns messages into batches. `key` names the fields that models are kept by.

    A `format` of metrics takes the place of JSON. A tombstone, which has a key and no value, is passed over.
    """

    key: str | None
    decoder: Decoder | None
    topic: str = ""
    format: str | None = None

    @property
    def uses_message_key(self) -> bool:
        return MESSAGE_KEY in key_columns(self.key, ())

    def is_ready(self, fetched: Fetched) -> bool:
        """Tell whether `batches` could decode these messages without waiting for a schema registry."""
        return not isinstance(registry := self.decoder, SchemaRegistry) or all(
            registry.try_to_load(messages, subject) for subject, messages in self._by_subject(fetched).items()
        )

    def _by_subject(self, fetched: Fetched) -> dict[str, Sequence[bytes | None]]:
        keys = {f"{self.topic}-key": fetched.keys} if self.uses_message_key else {}
        return {f"{self.topic}-value": fetched.values} | keys

    def batches(self, fetched: Fetched) -> Iterator[Batch]:
        if None in fetched.values:
            fetched = _without_tombstones(fetched)
        if not len(fetched.offsets):
            return
        if self.format in METRIC_FORMATS:
            yield from decode_samples(fetched.values, fetched.offsets, self.format)
            return
        if isinstance(self.decoder, SchemaRegistry):
            for subject, messages in self._by_subject(fetched).items():
                self.decoder.load(messages, subject)
        keys = self._key_texts(fetched.keys) if self.uses_message_key else None
        for batch in decode_messages(fetched.values, fetched.offsets, decoder=self.decoder):
            if batch.rejects and not self.decoder:
                batch = replace(batch, rejects=[_with_hint(fetched, reject) for reject in batch.rejects])
            if keys is not None:
                columns = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
                columns[MESSAGE_KEY] = keys.take(np.searchsorted(fetched.offsets, batch.positions))
                batch = replace(batch, rows=pa.record_batch(columns))
            yield batch

    def _key_texts(self, keys: Sequence[bytes | None]) -> pa.Array:
        coded = pa.array(keys, pa.binary()).dictionary_encode()
        return pa.array(map(self._key_text, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)

    def _key_text(self, key: bytes) -> str | None:
        if isinstance(self.decoder, SchemaRegistry) and is_framed(key):
            with suppress(Exception):  # a binary number starts with zeros too
                found = self.decoder(key)
                values = found.values() if isinstance(found, dict) else [found]
                return join_key([as_label(value) for value in values])
        return key.decode(errors="backslashreplace")


def _without_tombstones(fetched: Fetched) -> Fetched:
    kept = [value is not None or key is None for value, key in zip(fetched.values, fetched.keys, strict=True)]
    values, keys = list(compress(fetched.values, kept)), list(compress(fetched.keys, kept))
    return Fetched(fetched.partition, fetched.offsets[kept], values, keys)


def _with_hint(fetched: Fetched, reject: Reject) -> Reject:
    value = fetched.values[int(np.searchsorted(fetched.offsets, reject.position))]
    return Reject(reject.position, FRAMED_HINT) if is_framed(value) else reject


def _distinct(rows: pa.RecordBatch) -> Iterable[Sequence[Any]]:
    table = pa.table(rows.drop_null()).group_by(rows.schema.names, use_threads=False).aggregate([])
    return zip(*table.to_pydict().values(), strict=True)


class KeyPlacement:
    """Passes batches on, and warns once if a key is spread over partitions."""

    def __init__(self, key: str | None) -> None:
        self._key = key
        self._advice = f"give each message its {key} as the message key"
        if key == LABELS:
            self._advice = "key the messages, by partition_metrics_by_resource_attributes or routing_tag"
        self._partitions: dict[str, int] = {}

    def __call__(self, batches: Iterable[Batch], partition: int) -> Iterator[Batch]:
        for batch in batches:
            columns = {fold(name): name for name in batch.rows.schema.names}
            names = [columns.get(fold(name)) for name in key_columns(self._key, columns)]
            if names and None not in names:
                self._note(_distinct(batch.rows.select(names)), partition)
            yield batch

    def _note(self, keys: Iterable[Sequence[Any]], partition: int) -> None:
        for key in (join_key(list(map(as_label, values))) for values in keys):
            if (first := self._partitions.get(key, partition)) != partition:
                log.warning(
                    "the key %.80r is in partitions %d and %d, and gets a model in each: %s",
                    *(key, first, partition, self._advice),
                )
                self._key = None
                return
            if len(self._partitions) < MAX_TRACKED_KEYS:
                self._partitions[key] = partition

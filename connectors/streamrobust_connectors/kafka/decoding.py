"""How messages become batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..formats.messages import Decoder, decode_messages
from ..formats.metrics import METRIC_FORMATS, decode_samples
from ..names import LABELS, as_label, fold, join_key, key_columns
from ..protocol import Batch, Reject
from .client import Fetched
from .errors import log
from .registry import SchemaRegistry, is_framed

MESSAGE_KEY = "@key"
FRAMED_HINT = "not JSON, but framed as Avro, Protobuf or JSON Schema: give --schema-registry"
MAX_TRACKED_KEYS = 10_000  # a producer that scatters keys gives itself away long before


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


class KeyPlacement:
    """Passes batches on, and warns once if a key is spread over partitions."""

    def __init__(self, key: str | None) -> None:
        self._key = key
        self._advice = f"give each message its {key} as the message key"
        if key == LABELS:
            self._advice = "key the messages, by partition_metrics_by_resource_attributes or routing_tag"
        self._partitions: dict[tuple[Any, ...], int] = {}

    def __call__(self, batches: Iterable[Batch], partition: int) -> Iterator[Batch]:
        for batch in batches:
            columns = {fold(name): name for name in batch.rows.schema.names}
            names = [columns.get(fold(name)) for name in key_columns(self._key, columns)]
            if names and None not in names:
                self._note(batch.rows.select(names), partition)
            yield batch

    def _note(self, keys: pa.RecordBatch, partition: int) -> None:
        distinct = pa.table(keys.drop_null()).group_by(keys.schema.names, use_threads=False).aggregate([])
        for key in zip(*distinct.to_pydict().values(), strict=True):
            if (first := self._partitions.get(key, partition)) != partition:
                log.warning(
                    "the key %.80r is in partitions %d and %d, and gets a model in each: %s",
                    *(join_key(list(map(as_label, key))), first, partition, self._advice),
                )
                self._key = None
                return
            if len(self._partitions) < MAX_TRACKED_KEYS:
                self._partitions[key] = partition

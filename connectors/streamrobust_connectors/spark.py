"""The same processors in Spark Structured Streaming, one for each key."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from .formats.encoding import json_objects
from .formats.messages import Decoder, decode_json, flat_event
from .kafka.client import Fetched
from .kafka.decoding import Decoding
from .kafka.records import letter_about, located
from .kafka.registry import SchemaRegistry
from .names import key_of
from .protocol import Batch, Processor, Reject, Result, StreamError, check_settings
from .saved import pack, plain_settings, unpack

try:
    import google.protobuf  # noqa: F401  (Spark's state server needs it, and says so only inside a task)
    import pandas as pd
    from pyspark.sql import DataFrame, functions
    from pyspark.sql.streaming import StatefulProcessor, StatefulProcessorHandle
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error.name} is not installed: run pip install ".[spark]"') from None

__all__ = ["process_by_key"]

_COLUMNS = {"key": "string", "value": "string", "partition": "int", "offset": "long", "cause": "string"}


def process_by_key(
    messages: DataFrame,
    make_processor: Callable[[], Processor],
    *,
    decoder: Decoder | None = None,
    one_for_each: Literal["key", "partition"] = "key",
    format: Literal["otlp", "influx", "telegraf"] | None = None,
) -> DataFrame:
    """Run a processor on a stream from Spark's Kafka source, with its state in the query's checkpoint.

    The session must keep state in RocksDB, as `transformWithStateInPandas` requires.

    Parameters
    ----------
    messages
        A streaming frame with the Kafka source's columns.
    make_processor
        Makes a new processor, and is pickled for the executors. The messages are grouped by the `key` in its
        settings, where `@key` is the message key, and each key of each partition gets a processor of its own.
    decoder
        Turns a message's value into a dict, in place of JSON, as a `SchemaRegistry` does.
    one_for_each
        With "partition", the keys of a partition share a processor, and so are a fleet, with its routine,
        groups and silences. Keep it the same for the life of a checkpoint.
    format
        The messages' metric format. One message holds many keys, so a partition has one processor.

    Returns
    -------
    A frame of `key`, `value`, `partition`, `offset` and `cause`. For a result, `value` is its JSON and
    `cause` is null. For a message that was left out, `value` is its text and `cause` says why.
    Spark's Kafka sink takes a column `partition` for the destination, so give it just `key` and `value`.
    """
    if one_for_each not in ("key", "partition"):
        raise ValueError(f'one_for_each is "key" or "partition", not {one_for_each!r}')
    decoding = Decoding(key := make_processor().settings().get("key"), decoder, format=format)

    def key_fields(topics: pd.Series, values: pd.Series) -> pd.Series:
        if isinstance(decoder, SchemaRegistry):
            for topic, its_values in values.groupby(topics):
                decoder.load(its_values, f"{topic}-value")
        return pd.Series([_key_field(value, key, decoder) for value in values], dtype=object)

    if not key or format or one_for_each == "partition":
        model = functions.lit("")
    elif decoding.uses_message_key:
        model = functions.hex("key")
    else:  # read by our own decoder, since Spark's differs on NaN, dotted names and 7.0
        model = functions.pandas_udf(key_fields, "string")("topic", "value")  # type: ignore[call-overload]
    return (
        messages.select("topic", "partition", "offset", "key", "value", model.alias("model"))
        .groupBy("topic", "partition", "model")
        .transformWithStateInPandas(
            _Keyed(make_processor, decoding),
            outputStructType=", ".join(f"{name} {kind}" for name, kind in _COLUMNS.items()),
            outputMode="Append",
            timeMode="None",
        )
    )


def _key_field(value: bytes | None, key: str | None, decoder: Decoder | None) -> str | None:
    try:
        return key_of(flat_event(value, decoder or decode_json), key)
    except ValueError:
        return None  # the processor of this group will reject it, with the cause


def _process(processor: Processor, batch: Batch) -> Result:
    """Process a batch. A processor that gives up has seen just one key, which must not end the query."""
    try:
        return processor.process(batch)
    except StreamError as error:
        rejects = [*batch.rejects, *(Reject(position, str(error)) for position in batch.positions.tolist())]
        return Result(pa.record_batch({}), sorted(rejects))


def _results(output: pa.RecordBatch, partition: int) -> list[tuple[Any, ...]]:
    if not len(output):
        return []
    keys = output["key"].to_pylist() if "key" in output.schema.names else [None] * len(output)
    lines = zip(
        keys, json_objects(located(output, partition)).to_pylist(), output["row"].to_pylist(), strict=True
    )
    return [(key, text, partition, offset, None) for key, text, offset in lines]


class _State(msgspec.Struct):
    settings: dict[str, Any]
    head: bytes
    parts: dict[str, bytes]


class _Keyed(StatefulProcessor):
    def __init__(self, make_processor: Callable[[], Processor], decoding: Decoding) -> None:
        self._make_processor = make_processor
        self._decoding = decoding

    def init(self, handle: StatefulProcessorHandle) -> None:
        self._stored = handle.getValueState("processor", "state binary")

    def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: Any) -> Iterator[Any]:
        topic, partition, _ = key
        messages = pd.concat(rows).sort_values("offset")  # the shuffle keeps no order
        offsets, values = messages["offset"].to_numpy(np.int64), messages["value"].tolist()
        fetched = Fetched(partition, offsets, values, messages["key"].tolist())
        processor, parts = self._load()
        lines: list[tuple[Any, ...]] = []
        for batch in self._decoding._replace(topic=topic).batches(fetched):
            output, rejects = _process(processor, replace(batch, partition=partition))
            lines += _results(output, partition)
            letters = [letter_about(topic, fetched, reject).record for reject in rejects]
            lines += [(None, it["text"], partition, it["offset"], it["cause"]) for it in letters]
        self._save(processor, parts)
        if lines:
            yield pd.DataFrame(lines, columns=list(_COLUMNS), dtype=object)

    def _load(self) -> tuple[Processor, dict[str, bytes]]:
        processor = self._make_processor()
        if (stored := self._stored.get()) is None:
            return processor, {}
        try:
            state = unpack(stored[0], _State, "the query's checkpoint")
        except ValueError as error:
            raise StreamError(f"the query's checkpoint is damaged: {error}") from None
        check_settings(state.settings, plain_settings(processor), "the query's checkpoint")
        processor.restore(state.head, state.parts.items())
        return processor, state.parts

    def _save(self, processor: Processor, parts: dict[str, bytes]) -> None:
        head, changed = processor.snapshot()
        latest = parts | {name: processor.part(name) for name in changed}
        kept = {name: part for name, part in latest.items() if part is not None}
        self._stored.update((pack(_State(plain_settings(processor), head, kept)),))

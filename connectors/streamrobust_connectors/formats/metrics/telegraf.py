"""Telegraf's JSON: an object with `name`, `tags`, `fields` and `timestamp`, or a batch under `metrics`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from ...names import join_labels
from .samples import Sample, epoch_microseconds


class _Metric(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    fields: dict[str, float | bool | str | None]
    timestamp: int | float | str
    tags: dict[str, Any] = {}


class _Batch(msgspec.Struct):
    metrics: list[_Metric] | None = None


_decode_metric, _decode_batch = msgspec.json.Decoder(_Metric).decode, msgspec.json.Decoder(_Batch).decode


def is_telegraf(message: bytes) -> bool:
    try:
        return bool(_metrics(message))
    except (ValueError, RecursionError):
        return False


def decode(message: bytes) -> Iterator[Sample | str]:
    """Yield a sample named `name.field` for each number and boolean."""
    for metric in _metrics(message):
        labels, time = join_labels(metric.tags), _microseconds(metric.timestamp)
        for name, value in metric.fields.items():
            if isinstance(value, float | bool):
                yield Sample(labels, time, f"{metric.name}.{name}", float(value))


def _metrics(message: bytes) -> list[_Metric]:
    batch = _decode_batch(message).metrics if b'"metrics"' in message else None
    return [_decode_metric(message)] if batch is None else batch


def _microseconds(stamp: int | float | str) -> int:
    if not isinstance(stamp, str):
        return epoch_microseconds(stamp)
    time = datetime.fromisoformat(stamp if datetime.fromisoformat(stamp).tzinfo else f"{stamp}Z")
    return round(time.timestamp() * 1e6)

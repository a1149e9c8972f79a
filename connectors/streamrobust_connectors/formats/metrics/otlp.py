"""OpenTelemetry's metrics (OTLP), as JSON or, with the extra `otlp`, as Protobuf."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...names import join_labels
from ...protocol import StreamError
from .otlp_json import parse_json
from .samples import CUMULATIVE, DELTA, Sample

NO_RECORDED_VALUE = 1  # a flag of a data point
_SDK = "telemetry."  # attributes that name the library, and would give every series a new key at its upgrade

_JSON = re.compile(rb'\s*\{\s*(?:"\w+"\s*:|\})')
_JSON_METRICS = re.compile(rb'\s*\{\s*"resourceMetrics"\s*:')
# The first field and its length, and then the first or second field of the message in it.
PROTOBUF = re.compile(rb"\n[\x80-\xff]{0,4}[\x02-\x7f][\n\x12].*?\x12", re.DOTALL)
_SCALARS = ("string_value", "int_value", "bool_value", "double_value")


def is_otlp(message: bytes) -> bool:
    return bool(_JSON_METRICS.match(message) or PROTOBUF.match(message))


def decode(message: bytes) -> Iterator[Sample | str]:
    """Yield the data points. Their labels are the attributes of the resource and of the point."""
    requests = parse_json(message) if _JSON.match(message) else [_parse_protobuf(message)]
    for resource in (resource for request in requests for resource in request.resource_metrics):
        shared = {name: it for name, it in _attributes(resource.resource) if not name.startswith(_SDK)}
        plain = join_labels(shared)
        for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
            if (kind := metric.WhichOneof("data")) in (None, "name"):
                continue
            for point in (data := getattr(metric, kind)).data_points:
                if not 0 < point.time_unix_nano < 2**64:
                    yield f"a point of {metric.name!r:.60} has no time"
                    continue
                labels = join_labels(shared | dict(_attributes(point))) if point.attributes else plain
                blank = Sample(labels, point.time_unix_nano // 1000, metric.name, None)
                if not point.flags & NO_RECORDED_VALUE:
                    yield from _samples(blank, kind, data, point)
                elif kind in ("gauge", "sum"):
                    yield blank


def _parse_protobuf(message: bytes) -> Any:
    try:
        from google.protobuf.message import DecodeError
        from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
    except ModuleNotFoundError:
        if not PROTOBUF.match(message):
            raise ValueError("not JSON") from None
        raise StreamError('OTLP as Protobuf needs its library: run pip install ".[otlp]"') from None
    try:
        if (parsed := MetricsData.FromString(message)).resource_metrics:
            return parsed
    except DecodeError:
        pass
    raise ValueError("neither its JSON nor its Protobuf")


def _attributes(holder: Any) -> Iterator[tuple[str, Any]]:
    """Leave out lists and maps, such as a process's arguments."""
    for attribute in holder.attributes:
        if (kind := attribute.value.WhichOneof("value")) in _SCALARS:
            yield attribute.key, getattr(attribute.value, kind)


def _samples(blank: Sample, kind: str, data: Any, point: Any) -> Iterable[Sample | str]:
    labels, time, name = blank[:3]
    start = point.start_time_unix_nano // 1000 if 0 < point.start_time_unix_nano < 2**64 else None
    temporality = (
        DELTA if kind not in ("gauge", "summary") and data.aggregation_temporality == DELTA else None
    )
    if kind in ("gauge", "sum"):
        if (which := point.WhichOneof("value")) not in ("as_double", "as_int"):
            return [f"a point of {name!r:.60} has no value"]
        if kind == "sum" and data.is_monotonic:  # any other cumulative sum is a level, as a gauge is
            temporality = temporality or CUMULATIVE
        return [Sample(labels, time, name, float(getattr(point, which)), temporality, start)]
    bounds, counts = _BUCKETS[kind](point)
    if len(counts) != len(bounds) + bool(counts):
        return [f"a point of {name!r:.60} has {len(bounds)} bounds for {len(counts)} buckets"]
    total = float(point.sum or 0) if kind == "summary" or point.HasField("sum") else None
    histogram = total, list(map(float, bounds)), list(map(float, counts))
    quantiles = point.quantile_values if kind == "summary" else ()
    return [
        Sample(labels, time, name, float(point.count), temporality or CUMULATIVE, start, *histogram),
        *(Sample(labels, time, f"{name}.p{100 * it.quantile:g}", float(it.value)) for it in quantiles),
    ]


def _exponential_buckets(point: Any) -> tuple[list[float], list[int]]:
    """Bucket i holds the values in (bⁱ, bⁱ⁺¹], where b = 2^(2^−scale). Negative values mirror that."""

    def edges(side: Any) -> list[float]:
        indices = side.offset + np.arange(len(side.bucket_counts) + 1.0)
        return list(np.exp2(np.clip(indices * 2.0**-point.scale, -1000, 1000))) if side.bucket_counts else []

    below, above = edges(point.negative), edges(point.positive)
    bounds = [*(-edge for edge in reversed(below)), 0.0, *above]
    counts = [0, *reversed(point.negative.bucket_counts)] if below else []
    return bounds, [*counts, point.zero_count, *([0, *point.positive.bucket_counts] if above else []), 0]


_BUCKETS: dict[str, Any] = {
    "histogram": lambda point: (point.explicit_bounds, point.bucket_counts),
    "exponential_histogram": _exponential_buckets,
    "summary": lambda point: ((), ()),
}

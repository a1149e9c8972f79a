"""OTLP's JSON, as structs that answer like the Protobuf classes, so that one reader serves both.

Protobuf's own JSON parser is many times slower, and takes the ids of exemplars for base64 where OTLP has hex.
"""

from typing import Any

import msgspec

_TEMPORALITIES = {"AGGREGATION_TEMPORALITY_DELTA": 1, "AGGREGATION_TEMPORALITY_CUMULATIVE": 2}

Double = float | str  # text for NaN and the infinities


class _Message(msgspec.Struct, rename="camel", frozen=True):
    def HasField(self, name: str) -> bool:
        return getattr(self, name) is not None

    def WhichOneof(self, _: str) -> str | None:
        return next(filter(self.HasField, self.__struct_fields__), None)


class _Value(_Message, frozen=True):
    string_value: str | None = None
    int_value: int | None = None
    bool_value: bool | None = None
    double_value: Double | None = None


class _Attribute(_Message, frozen=True):
    key: str = ""
    value: _Value = _Value()


class _Buckets(_Message, frozen=True):
    offset: int = 0
    bucket_counts: tuple[int, ...] = ()


class _Quantile(_Message, frozen=True):
    quantile: float = 0.0
    value: Double = 0.0


class _Point(_Message, frozen=True):
    as_double: Double | None = None
    as_int: int | None = None
    sum: Double | None = None
    attributes: tuple[_Attribute, ...] = ()
    start_time_unix_nano: int = 0
    time_unix_nano: int = 0
    flags: int = 0
    count: int = 0
    bucket_counts: tuple[int, ...] = ()
    explicit_bounds: tuple[Double, ...] = ()
    scale: int = 0
    zero_count: int = 0
    positive: _Buckets = _Buckets()
    negative: _Buckets = _Buckets()
    quantile_values: tuple[_Quantile, ...] = ()


class _Data(_Message, frozen=True):
    data_points: tuple[_Point, ...] = ()
    temporality: int | str = msgspec.field(name="aggregationTemporality", default=0)
    is_monotonic: bool = False

    @property
    def aggregation_temporality(self) -> Any:
        """The specification asks for a number, but Protobuf's libraries write the name by default."""
        return _TEMPORALITIES.get(str(self.temporality), self.temporality)


class _Metric(_Message, frozen=True):
    gauge: _Data | None = None
    sum: _Data | None = None
    histogram: _Data | None = None
    exponential_histogram: _Data | None = None
    summary: _Data | None = None
    name: str = ""


class _Resource(_Message, frozen=True):
    attributes: tuple[_Attribute, ...] = ()


class _ScopeMetrics(_Message, frozen=True):
    metrics: tuple[_Metric, ...] = ()


class _ResourceMetrics(_Message, frozen=True):
    resource: _Resource = _Resource()
    scope_metrics: tuple[_ScopeMetrics, ...] = ()


class _MetricsData(_Message, frozen=True):
    resource_metrics: tuple[_ResourceMetrics, ...]


parse_json = msgspec.json.Decoder(_MetricsData, strict=False).decode_lines  # 64-bit integers come as text

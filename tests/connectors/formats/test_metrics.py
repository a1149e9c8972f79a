"""Each metric format, through the pivot, down to the values that a monitor judges."""

import json
import sys
from functools import partial

import numpy as np
import pytest
from opentelemetry.sdk.metrics import Counter, Histogram
from opentelemetry.sdk.metrics.export import AggregationTemporality
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation

from streamrobust_connectors import StreamError
from streamrobust_connectors.formats.metrics import METRICS, decode_samples, metric_format
from tests.connectors.telemetry import Clock, Service, as_json, as_protobuf
from tests.pipeline.read.wide import wide_rows
from tests.streaming import MONDAY

ENCODINGS = [as_protobuf, as_json, partial(as_json, use_integers_for_enums=False)]


def read(format, messages, **flags):
    assert metric_format(messages[:1], None) == format
    return wide_rows(list(decode_samples(messages, range(len(messages)), format)), **METRICS | flags)


def test_the_line_protocol_with_its_escapes_and_types():
    line = rb'my\ pump,z=1,si\,te=a\=b\ c on=t,n=-7i,u=8u,note="x, y=\"1\" z",r\ pm=1e3 1704067200000'
    rows, rejects = read("influx", [b"# a comment\n" + line + b"\r\n"])
    fields = {"my pump.on": 1, "my pump.n": -7, "my pump.u": 8, "my pump.r pm": 1000}
    assert (rows, rejects) == ([('"si,te=a=b c",z=1', MONDAY, fields)], [])


@pytest.mark.parametrize("zeros", [0, 3, 6, 9])
def test_the_unit_of_a_time_is_told_by_its_size(zeros):
    assert read("influx", [b"m x=1 %d" % (MONDAY * 10**zeros)])[0] == [("{}", MONDAY, {"m.x": 1})]


@pytest.mark.parametrize(
    ("format", "message", "cause"),
    [
        ("influx", b"m x=1", "no time"),
        ("influx", b"m x=one 1", "'x' is not a number: 'one'"),
        ("influx", b"m," + b"a=b," * 200_000, "not in the line protocol"),
        ("influx", b"\xff", "cannot be read as the line protocol"),
        ("influx", None, "no value"),
        ("telegraf", b'{"name": "m", "fields": {}}', "missing required field `timestamp`"),
        ("telegraf", b'{"name": "m", "fields": {"x": 1}, "timestamp": 1e30}', "not a time"),
        ("telegraf", b'{"name": "m", "fields": {"x": 1}, "timestamp": "noon"}', "noon"),
        ("otlp", b'{"resourceLogs": []}', "missing required field `resourceMetrics`"),
        ("otlp", b"\x0a\x05\x12", "neither its JSON nor its Protobuf"),
        ("otlp", b'{"resourceMetrics": ' + b"[" * 100_000, "cannot be read as OTLP"),
        ("prometheus", b'{"status": "error", "error": "bad query"}', "bad query"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_message_has_its_cause(format, message, cause):
    (batch,) = decode_samples([message], [7], format)
    ((position, said),) = batch.rejects
    assert (position, len(batch.rows)) == (7, 0)
    assert cause in said


def test_a_bad_line_does_not_take_the_rest_of_its_message_along():
    rows, rejects = read("influx", [b"m x=1 %d\nm y=\nm z=2 %d" % (MONDAY, MONDAY)])
    assert (rows, len(rejects)) == ([("{}", MONDAY, {"m.x": 1, "m.z": 2})], 1)


def test_telegraf_joins_the_measurements_of_a_host_and_reads_batches():
    def metric(name, fields, stamp=MONDAY, **tags):
        return {"fields": fields, "name": name, "tags": {"host": "a"} | tags, "timestamp": stamp}

    batch = {
        "metrics": [
            metric("mem", {"used": 5}, "2024-01-01T01:00:00+01:00"),
            metric("disk", {"free": 3}, dev="sda"),
        ]
    }
    messages = [
        json.dumps(it).encode() for it in (metric("cpu", {"user": 1.5, "on": True, "up": "2 days"}), batch)
    ]
    assert read("telegraf", messages)[0] == [
        ("dev=sda,host=a", MONDAY, {"disk.free": 3}),
        ("host=a", MONDAY, {"cpu.on": 1, "cpu.user": 1.5, "mem.used": 5}),
    ]
    assert read("telegraf", messages, key="Host")[0] == [
        ("a", MONDAY, {"cpu.on": 1, "cpu.user": 1.5, "mem.used": 5, "disk.free{dev=sda}": 3})
    ]
    assert [key for key, *_ in read("telegraf", messages, ignore=["dev"])[0]] == ["host=a"]
    assert (metric_format(messages, "host"), metric_format(messages, "tags.host")) == ("telegraf", None)


@pytest.mark.parametrize(
    "message",
    [
        b'{"status": "success", "data": {"ms": 3}}',
        b'{"name": "a", "fields": {"x": 1}, "timestamp": 1, "level": "info"}',
        b"time heat rpm",
        b"level=info took=3 1704067200",
        b"\nx\n1\n",
    ],
)
def test_other_data_is_not_taken_for_metrics(message):
    assert metric_format([message], None) is None


def exports(encode, use, **reading):
    """Call `use` with a meter and the minute before each of three exports. The last follows a restart."""
    with Clock() as clock:
        service, messages = Service("a", **reading), []
        for minute in range(3):
            if minute == 2:
                clock.seconds += 40
                service = Service("a", **reading)
            use(service.meter, minute)
            clock.seconds = MONDAY + 60 * (minute + 1)
            messages.append(encode(service.export()))
    return messages


@pytest.mark.parametrize("encode", ENCODINGS)
@pytest.mark.parametrize("temporality", [AggregationTemporality.CUMULATIVE, AggregationTemporality.DELTA])
def test_otlp_counters_become_rates_and_histograms_three_fields(encode, temporality):
    def use(meter, minute):
        meter.create_gauge("cpu").set(minute)
        meter.create_up_down_counter("queued").add(-2)
        meter.create_counter("served").add(120 * (minute + 1), {"code": 200})
        for value in [20] * 18 + [60] * 2:
            meter.create_histogram("ms").record(value * 10**minute)

    messages = exports(encode, use, preferred_temporality={Counter: temporality, Histogram: temporality})
    rows, rejects = read("otlp", messages)
    found = {(key, (time - MONDAY) // 60): fields for key, time, fields in rows}
    assert not rejects
    assert found["code=200,host.name=a", 2] == {"served": 4}
    assert found["code=200,host.name=a", 3] == {"served": 18}  # in the 20 seconds since the restart
    assert found["host.name=a", 2] == pytest.approx(
        {"cpu": 1, "queued": -4, "ms.count": 1 / 3, "ms.mean": 240, "ms.p95": 625}
    )
    assert (found["host.name=a", 1]["cpu"], found["host.name=a", 3]["ms.mean"]) == (0, 2400)
    assert (("code=200,host.name=a", 1) in found) == (temporality == AggregationTemporality.DELTA)


@pytest.mark.parametrize("encode", ENCODINGS[:2])
def test_an_exponential_histogram_that_changes_its_scale(encode):
    values = np.random.default_rng(0).lognormal([[0], [3], [0]], [[0.1], [1], [1]], (3, 400))

    def use(meter, minute):
        for value in [0, *values[minute]]:
            meter.create_histogram("ms").record(value)

    messages = exports(
        encode, use, preferred_aggregation={Histogram: ExponentialBucketHistogramAggregation()}
    )
    rows, _ = read("otlp", messages)
    assert [fields["ms.p95"] for *_, fields in rows] == pytest.approx(
        np.quantile(values[1:], 0.95, axis=1), 0.05
    )


def test_otlp_points_without_a_value_and_summaries():
    def message(minute, **metrics):
        for data in metrics.values():
            (its,) = data.values()
            its["dataPoints"][0]["timeUnixNano"] = (MONDAY + 60 * minute) * 10**9
        listed = [{"name": name} | data for name, data in metrics.items()]
        return json.dumps({"resourceMetrics": [{"scopeMetrics": [{"metrics": listed}]}]}).encode()

    def gauge(**point):
        return {"gauge": {"dataPoints": [point]}}

    def summary(count):
        point = {"count": count, "sum": 2 * count, "quantileValues": [{"quantile": 0.99, "value": 9}]}
        return {"summary": {"dataPoints": [point]}}

    odd = {"a": gauge(asInt="0", flags=1), "b": gauge(asDouble="+Inf"), "c": gauge(), "d": gauge(asInt="0")}
    rows, rejects = read("otlp", [message(0, s=summary(60)), message(1, s=summary(180), **odd)])
    assert [fields for *_, fields in rows] == [
        {"s.p99": 9},
        {"s.count": 2, "s.mean": 2, "s.p99": 9},
        {"d": 0},
    ]
    assert rejects == [(1, "a point of 'c' has no value")]


def test_protobuf_without_its_library_names_the_extra(monkeypatch):
    message = exports(as_protobuf, lambda meter, _: meter.create_gauge("cpu").set(1))[0]
    monkeypatch.setitem(sys.modules, "opentelemetry.proto.metrics.v1.metrics_pb2", None)
    with pytest.raises(StreamError, match=r"pip install .*\[otlp\]"):
        read("otlp", [message])


def test_a_saved_answer_with_a_counter_and_a_histogram():
    def series(name, values, **labels):
        points = [[MONDAY + 60 * minute, str(value)] for minute, value in enumerate(values)]
        return {"metric": {"__name__": name, "job": "a"} | labels, "values": points}

    result = [
        series("heap", [1, "NaN", 3]),
        series("served_total", [600, 720, 60]),
        series("ms_bucket", [5, 95, 95], le="100"),
        series("ms_bucket", [5, 105, 105], le="200"),
        series("ms_bucket", [5, 105, 105], le="+Inf"),
        series("ms_sum", [50, 8050, 8050]),
        series("ms_count", [5, 105, 105]),
    ]
    answer = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    assert [fields for *_, fields in read("prometheus", [json.dumps(answer, indent=1).encode()])[0]] == [
        {"heap": 1},
        {"served_total": 2, "ms.count": pytest.approx(100 / 60), "ms.mean": 80, "ms.p95": 150},
        {"heap": 3, "served_total": 1, "ms.count": 0},
    ]

"""Topics of metrics, whose messages each hold many samples."""

import signal
from datetime import datetime
from functools import partial

import pytest

from streamrobust.monitor import Monitor
from streamrobust_connectors.formats.metrics import METRICS, decode_samples
from streamrobust_connectors.kafka import replay
from tests.connectors import telemetry
from tests.streaming import feed

from .commands import Command
from .record_group import in_spark


def test_otlp_is_told_by_its_content_and_delivered_exactly_once(bench):
    """The topic is empty at first, and the worker is killed while it holds counters and open rows."""
    messages = [telemetry.as_protobuf(request) for _, request in telemetry.fleet()]
    messages[400] = b"junk"
    command = "monitor", bench.broker.url(bench.source), "--out", bench.broker.url(bench.out), "--emit", "all"
    command += "--group", bench.group, "--kafka-client", bench.client, "--checkpoint-every", 100
    bench.create(partitions=1)
    with Command(*command) as first:
        first.until(lambda: "waiting for a message" in first.said)
        for stop in (250, 301):
            bench.send(messages[bench.total_committed() : stop])
            first.until(lambda stop=stop: bench.total_committed() == stop)
    bench.send(messages[301:])
    with Command(*command) as second:
        second.until(lambda: bench.total_committed() == len(messages))
        second.signal(signal.SIGTERM)
        assert second.wait() == 130
    batches = decode_samples(messages, range(len(messages)), "otlp")
    expected, _ = feed(Monitor(emit="all", **METRICS), batches, finish=False)
    assert len(expected) > 600
    assert [
        (it["offset"], it["key"], datetime.fromisoformat(it["time"]), it["score"]) for it in bench.lines()
    ] == [(it["row"], it["key"], it["time"], it["score"]) for it in expected]
    assert [letter["offset"] for letter in bench.lines(f"{bench.out}.dead-letters")] == [400]


@pytest.mark.parametrize("client", ["kafka-python"])
def test_lines_of_metrics_are_replayed_as_they_are(bench, tmp_path):
    lines = [b"cpu,host=a user=%d,idle=2 170406720%d" % (second, second) for second in range(3)]
    (tmp_path / "cpu.lp").write_bytes(b"\n".join(lines))
    replay(tmp_path / "cpu.lp", bench.topic())
    assert [message.value() for message in bench.messages()] == lines


def test_sparks_state_holds_the_open_rows():
    lines = [
        f"{name},host=a x={second} {1704067200 + second}" for second in range(9) for name in ("cpu", "mem")
    ]
    make = partial(Monitor, emit="all", **METRICS)
    first, state = in_spark(make, None, lines[:9], 0, "influx")
    whole, _ = in_spark(make, None, lines, 0, "influx")
    assert first + in_spark(make, state, lines[9:], 9, "influx")[0] == whole
    assert len(whole) == 9

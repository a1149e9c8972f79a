"""State that each release wrote is continued whole.

The files in `saved/` never change: a new release adds its own, with `record_group.py`.
"""

import json
import lzma
import shutil
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from confluent_kafka import TopicPartition

from streamrobust_connectors.kafka import run

from .record_group import KILLED, LATER, in_spark, monitor
from .support import Digest, digests, events, live_keys

SAVED = Path(__file__).with_name("saved")


def filled(bench, source):
    bench.source = source  # which is part of the saved settings
    if not bench.partitions(source):
        bench.create(partitions=1)
        bench.send(events(0, 30))
    return digests(bench.messages())[20:]


def test_state_topic_of_format_1(bench):
    expected, saved = filled(bench, "saved"), json.loads((SAVED / "state-topic-1.json").read_text())
    bench.create(f"{bench.group}.state", partitions=1, cleanup_policy="compact")
    producer = bench.producer()
    for key, value in saved["messages"]:
        producer.produce(f"{bench.group}.state", bytes.fromhex(value), key)
    producer.flush()
    bench.commit([TopicPartition(bench.source, 0, saved["offset"], saved["metadata"])])
    digest = bench.run().processors[0]
    assert bench.lines() == expected
    assert digest.rows == 30


def test_state_folder_of_format_1(bench, tmp_path):
    expected, lines = filled(bench, "saved"), []
    shutil.copy(SAVED / "topic-checkpoint-1.db", tmp_path / "checkpoint.db")
    sink = SimpleNamespace(write=lambda rows: lines.extend(rows.to_pylist()), mark=dict, close=bool)
    progress, _ = run(Digest, bench.topic(), sink, state=tmp_path, until_end=True)
    assert lines == expected
    assert (progress.resumed, progress.rows) == (20, 30)


def test_spark_state_of_format_1():
    def continued(state, start, stop):
        return in_spark(Digest, state, list(map(json.dumps, events(start, stop))), start)

    lines, state = continued((SAVED / "spark-state-1.bin").read_bytes(), 20, 30)
    assert lines + continued(state, 30, 40)[0] == continued(None, 0, 40)[0][20:]


@pytest.fixture(params=sorted(SAVED.glob("group-*")), ids=lambda path: path.name)
def recording(request):
    return opened(request.param)


def opened(path):
    return msgspec.msgpack.decode(lzma.decompress(path.read_bytes()))


def assert_knows_the_pump(lines):
    """New models would need more than two rows to find the spike, and spoilt ones would find more."""
    assert [line["offset"] for line in lines] == list(range(KILLED, LATER))
    spike = lines[2]
    assert spike["alert"]
    assert (spike["fields"][0]["field"], spike["fields"][0]["expected"]) == ("heat", pytest.approx(60, abs=2))
    assert not any(line["alert"] for line in lines[:2] + lines[20:] if line["score"] > spike["score"] / 2)


def lay_out(bench, source, recording, monkeypatch):
    # The recorded state names the id that its own broker gave to the topic.
    monkeypatch.setattr("streamrobust_connectors.kafka.state.check_same_topic", lambda *_: None)
    bench.source, state, producer = source, f"{bench.group}.state", bench.producer()
    partitions = len(recording["inputs"])
    if not bench.partitions(bench.source):
        bench.create(partitions=partitions)
        for partition, values in enumerate(recording["inputs"]):
            bench.send(values, partition=partition)
    bench.create(state, partitions=partitions, cleanup_policy="compact", max_message_bytes=8_000_000)
    for partition, messages in enumerate(recording["state"]):
        for key, value in messages:
            producer.produce(state, value, key, partition)
    producer.flush()
    bench.commit(
        [TopicPartition(bench.source, at, *commit) for at, commit in enumerate(recording["commits"])]
    )


def test_parts_that_a_release_left_newer_than_their_head_learn_no_row_twice(bench, monkeypatch):
    lay_out(bench, "torn", opened(SAVED / "torn-0.2.0.msgpack.xz"), monkeypatch)
    learned = []
    bench.run(lambda: monitor(observers=[lambda scored: learned.extend(scored.positions.tolist())]))
    assert sorted(learned) == [*range(1800, 2100, 3), *range(2100, 2400)]  # Only "a" has rows to replay.
    assert [line["offset"] for line in bench.lines()] == list(range(2100, 2400))
    for key in "abc":
        own = [line | {"offset": line["offset"] // 3} for line in bench.lines() if line["key"] == key]
        assert_knows_the_pump(own)
    assert live_keys(bench) == ["a/a", "a/b", "a/c", "head"]


def test_a_group_of_monitors_that_a_release_started_goes_on(bench, recording, monkeypatch):
    lay_out(bench, "pumps", recording, monkeypatch)
    bench.create(bench.out, partitions=2)
    bench.send(recording["lines"], topic=bench.out)
    bench.run(monitor)
    lines = bench.lines()
    assert [(it["partition"], it["offset"]) for it in lines] == list(product(range(2), range(LATER)))
    assert_knows_the_pump(lines[KILLED:LATER])
    assert_knows_the_pump(lines[LATER + KILLED :])


@pytest.mark.slow
def test_a_monitor_that_a_release_left_in_spark_goes_on(recording):
    assert_knows_the_pump(in_spark(monitor, recording["spark"], recording["inputs"][0][KILLED:], KILLED)[0])

"""State that each released format wrote, after the first 20 events, is continued whole.

The files in `saved/` never change: a new format gets new ones.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from confluent_kafka import TopicPartition

from streamrobust_connectors.kafka import run
from streamrobust_connectors.kafka.reading import Decoding
from streamrobust_connectors.spark import _Keyed

from .support import Digest, digests, events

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


def in_spark(stored, start, stop):
    """Give one group some events as Spark would, and return its lines and its new state."""
    cell = [stored]
    keyed = _Keyed(Digest, Decoding("device", None))
    keyed._stored = SimpleNamespace(get=lambda: cell[-1] and (cell[-1],), update=cell.extend)
    values = [json.dumps(event).encode() for event in events(start, stop)]
    rows = pd.DataFrame({"offset": range(start, stop), "key": None, "value": values})
    (frame,) = keyed.handleInputRows(("saved", 0, ""), iter([rows[::-1]]), None)
    return list(map(json.loads, frame["value"])), cell[-1]


def test_spark_state_of_format_1():
    lines, state = in_spark((SAVED / "spark-state-1.bin").read_bytes(), 20, 30)
    later, _ = in_spark(state, 30, 40)
    assert lines + later == in_spark(None, 0, 40)[0][20:]

"""Record what a release leaves in Kafka and in Spark: `python record_group.py`, with that release installed.

The group is stopped once, and then killed with more committed than its models hold.
"""

import json
import lzma
import random
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pandas as pd
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from streamrobust import __version__
from streamrobust.monitor import Monitor
from streamrobust_connectors.kafka import Broker
from streamrobust_connectors.kafka.decoding import Decoding
from streamrobust_connectors.spark import _Keyed

SAVED, KILLED, LATER = 600, 700, 800  # messages of each partition
FLAGS = ["--key", "device", "--time", "at", "--emit", "all"]


def readings(device):
    """A reading a minute, with a spike soon after the kill."""
    rng = random.Random(device)
    rows = [{"rpm": rng.gauss(900, 5), "heat": rng.gauss(60, 1)} for _ in range(LATER)]
    rows[KILLED + 2]["heat"] = 120
    rows = [{name: round(value, 2) for name, value in row.items()} for row in rows]
    return [json.dumps({"device": device, "at": 1772352000 + 60 * i} | row) for i, row in enumerate(rows)]


def in_spark(make_processor, stored, values, start, format=None):
    """Give one group some messages as Spark would, and return its lines and its new state."""
    cell = [stored]
    keyed = _Keyed(make_processor, Decoding("device", None, format=format))
    keyed._stored = SimpleNamespace(get=lambda: cell[-1] and (cell[-1],), update=cell.extend)
    rows = {"offset": range(start, start + len(values)), "key": None, "value": map(str.encode, values)}
    (frame,) = keyed.handleInputRows(("saved", 0, ""), iter([pd.DataFrame(rows)[::-1]]), None)
    return list(map(json.loads, frame["value"])), cell[-1]


def monitor(**more):
    return Monitor(key="device", time="at", emit="all", **more)


def main():
    inputs = [readings("a"), readings("b")]
    with Broker() as broker:
        broker.create("pumps", len(inputs))
        config = {"bootstrap.servers": f"127.0.0.1:{broker.port}"}
        producer = Producer(config)
        consumer = Consumer(config | {"group.id": "g", "enable.partition.eof": True})
        command = [sys.executable, "-m", "streamrobust", "monitor", broker.url("pumps"), *FLAGS]
        command += ["--out", broker.url("scores"), "--group", "g"]

        def send(start, stop):
            for partition, values in enumerate(inputs):
                for value in values[start:stop]:
                    producer.produce("pumps", value, partition=partition)
            producer.flush()

        def committed():
            return consumer.committed([TopicPartition("pumps", at) for at in range(len(inputs))])

        def read(topic, partition):
            consumer.assign([TopicPartition(topic, partition, 0)])
            while not (error := (message := consumer.poll()).error()):
                yield message.key(), message.value()
            assert error.code() == KafkaError._PARTITION_EOF

        send(0, SAVED)
        subprocess.run([*command, "--until-end"], check=True)
        with subprocess.Popen(command) as worker:
            send(SAVED, KILLED)
            while any(place.offset < KILLED for place in committed()):
                time.sleep(0.1)
            worker.kill()
        recording = {
            "inputs": inputs,
            "commits": [(place.offset, place.metadata) for place in committed()],
            "state": [list(read("g.state", at)) for at in range(len(inputs))],
            "lines": [line for at in range(len(inputs)) for _, line in read("scores", at)],
            "spark": in_spark(monitor, None, inputs[0][:KILLED], 0)[1],
        }
    with (Path(__file__).with_name("saved") / f"group-{__version__}.msgpack.xz").open("xb") as file:
        file.write(lzma.compress(msgspec.msgpack.encode(recording)))


if __name__ == "__main__":
    main()

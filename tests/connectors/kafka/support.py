"""A small deterministic processor, and a way to fill and read topics that does not use the connector."""

import json
import operator
import threading
import time
import uuid
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cached_property

import pyarrow as pa
from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from streamrobust_connectors import Reject, Result, Snapshot
from streamrobust_connectors.kafka import Topic, client_confluent, client_python, run

from ..servers import PATIENCE, wait_until

CLIENTS = ("kafka-python", "confluent")
WRITERS = {"kafka-python": client_python.PythonWriter, "confluent": client_confluent.ConfluentWriter}
PASSWORD = "correct-horse-battery"


class Digest:
    """Folds each key's values into a hash, so that one row lost or repeated changes every later line."""

    def __init__(self, key="device", salt=0, padding=0):
        self.key, self.salt, self.padding = key, salt, padding
        self.models, self.changed, self.rows = {}, set(), 0

    def settings(self):
        return {"key": self.key, "salt": self.salt}

    def process(self, batch):
        lines, rejects = [], list(batch.rejects)
        for position, row in zip(batch.positions.tolist(), batch.rows.to_pylist(), strict=True):
            self.rows += 1
            if row.get("x") is None:
                rejects.append(Reject(position, "no x"))
                continue
            key = row[self.key]
            self.models[key] = zlib.crc32(str(row["x"]).encode(), self.models.get(key, self.salt))
            self.changed.add(key)
            lines.append({"row": position, "key": key, "digest": self.models[key]})
        schema = pa.schema({"row": pa.int64(), "key": pa.string(), "digest": pa.int64()})
        return Result(pa.RecordBatch.from_pylist(lines, schema), sorted(rejects))

    def finish(self):
        return Result(pa.record_batch({"row": pa.array([], pa.int64())}))

    def snapshot(self):
        changed, self.changed = sorted(self.changed), set()
        return Snapshot(b"%d" % self.rows, changed)

    def part(self, name):
        return json.dumps([self.models[name]]).encode() + b" " * self.padding

    def restore(self, head, parts):
        self.rows = int(head)
        self.models = {name: json.loads(part)[-1] for name, part in parts}  # Recorded parts have two numbers.

    def summary(self):
        return [f"{self.rows} rows"]


def events(start, stop, keys=7):
    return [{"device": f"d{i % keys}", "x": i} for i in range(start, stop)]


def digests(messages, key="device"):
    """What `Digest` must give for a topic's messages, worked out plainly."""
    state, lines = {}, []
    for message in messages:
        event = json.loads(message.value())
        place = (message.partition(), event[key])
        state[place] = zlib.crc32(str(event["x"]).encode(), state.get(place, 0))
        lines.append(
            {"partition": place[0], "offset": message.offset(), "key": place[1], "digest": state[place]}
        )
    return in_order(lines)


def in_order(lines):
    return sorted(lines, key=lambda line: (line["partition"], line["offset"]))


def live_keys(bench):
    """Return the keys that compaction would leave in the state topic."""
    latest = {message.key().decode(): message.value() for message in bench.messages(f"{bench.group}.state")}
    return sorted(key for key, value in latest.items() if value is not None)


class Bench:
    """An input and an output topic with new names, on the shared broker."""

    def __init__(self, broker, client):
        self.broker, self.client = broker, client
        self.config = {
            "bootstrap.servers": f"127.0.0.1:{broker.port}",
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
        }
        self.admin = AdminClient(self.config)
        name = uuid.uuid4().hex[:8]
        self.source, self.out, self.group = f"in-{name}", f"out-{name}", f"group-{name}"
        self.stop = threading.Event()
        self._opened = ExitStack()
        self._futures = []
        self._threads = ThreadPoolExecutor()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop.set()
        self._threads.shutdown()
        self._opened.close()

    def create(self, name=None, partitions=3, replicas=-1, **config):
        name = name or self.source
        config = {setting.replace("_", "."): str(value) for setting, value in config.items()}
        answers = self.admin.create_topics([NewTopic(name, partitions, replicas, config=config)])
        answers[name].result()
        wait_until(lambda: self.partitions(name))

    def partitions(self, name):
        return list(self.admin.list_topics(name, timeout=PATIENCE).topics[name].partitions)

    def producer(self, **config):
        config = {setting.replace("_", "."): value for setting, value in config.items()}
        fixed = {"max.in.flight": 1, "message.max.bytes": 10 << 20, "retry.backoff.ms": 10}
        return Producer(self.config | fixed | config)

    def send(self, values, *, partition=-1, topic=None, producer=None):
        """Send dicts as JSON, keyed by device, and anything else as it is."""
        if not producer and not self.partitions(topic or self.source):
            self.create(topic)
        producer = producer or self.producer()
        for value in values:
            key, value = (
                (value.get("device"), json.dumps(value)) if isinstance(value, dict) else (None, value)
            )
            producer.produce(topic or self.source, value, key, partition)
        assert producer.flush(PATIENCE) == 0

    def messages(self, name=None):
        """Read all that is committed. A reader stops at an open transaction, so let those end first."""
        name = name or self.source
        written = self.ends(name, IsolationLevel.READ_UNCOMMITTED)
        wait_until(lambda: all(map(operator.ge, self.ends(name, IsolationLevel.READ_COMMITTED), written)))
        waiting = set(self.partitions(name))
        quick = {"group.id": "tests", "enable.partition.eof": True, "fetch.wait.max.ms": 1}
        consumer = Consumer(
            self.config | quick | {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
        )
        consumer.assign([TopicPartition(name, partition, 0) for partition in waiting])
        found, deadline = [], time.monotonic() + PATIENCE
        while waiting:
            assert time.monotonic() < deadline, "gave up reading"
            for message in consumer.consume(10_000, 0.01):
                if not message.error():
                    found.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    waiting.discard(message.partition())
        consumer.close()
        return found

    def ends(self, name, level):
        wanted = {TopicPartition(name, at): OffsetSpec.latest() for at in sorted(self.partitions(name))}
        answers = self.admin.list_offsets(wanted, isolation_level=level, request_timeout=PATIENCE)
        return [answers[place].result().offset for place in wanted]

    def lines(self, name=None):
        return in_order(json.loads(message.value()) for message in self.messages(name or self.out))

    @cached_property
    def _group_consumer(self):
        settings = {
            "group.id": self.group,
            "isolation.level": "read_uncommitted",
            "enable.auto.commit": False,
        }
        return self._opened.enter_context(closing(Consumer(self.config | settings)))

    def committed(self):
        places = [TopicPartition(self.source, at) for at in self.partitions(self.source)]

        def ask():
            with suppress(KafkaException):  # a broker that has just started is not yet the coordinator
                return self._group_consumer.committed(places, PATIENCE)

        return {place.partition: place.offset for place in wait_until(ask) if place.offset >= 0}

    def total_committed(self):
        return sum(self.committed().values())

    def reset(self, offsets):
        """Move the group's offsets, as an operator would."""
        self.commit([TopicPartition(self.source, *place) for place in offsets.items()])

    def commit(self, places):
        self._group_consumer.commit(offsets=places, asynchronous=False)

    def delete_before(self, offset):
        for answer in self.admin.delete_records([TopicPartition(self.source, 0, offset)]).values():
            answer.result()

    def make_anew(self):
        self.admin.delete_topics([self.source])[self.source].result()
        wait_until(lambda: not self.partitions(self.source))
        self.create(partitions=1)

    def snapshot_offset(self, partition=0):
        """Return the offset as of which the state topic holds the partition's models."""
        (place,) = self._group_consumer.committed([TopicPartition(self.source, partition)], PATIENCE)
        return int((place.metadata or "=-1").rstrip("\0").rpartition("=")[2])

    def topic(self, name=None, **config):
        config = {setting.replace("_", "."): value for setting, value in config.items()}
        return Topic(self.broker.url(name or self.source), client=self.client, config=config)

    def run(self, make_processor=Digest, source=None, **options):
        options = {"group": self.group, "until_end": True, "stop": self.stop} | options
        source = source or self.topic()
        return run(make_processor, source, f"kafka://{source.servers}/{self.out}", **options)

    def in_background(self, call, *args, **options):
        self._futures.append(self._threads.submit(call, *args, **options))
        return self._futures[-1]

    def until(self, condition):
        """Wait for something that the calls in the background should bring about, unless one fails."""

        def check():
            for future in filter(Future.done, self._futures):
                future.result()
            return condition()

        wait_until(check)

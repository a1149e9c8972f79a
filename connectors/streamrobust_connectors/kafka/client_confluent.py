"""confluent-kafka behind the client interface."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from ..collector import without_collections
from ..protocol import StreamError
from .client import (
    CONNECT_SECONDS,
    MAX_SEND_BYTES,
    METADATA_SECONDS,
    POLL_MESSAGES,
    REQUEST_SECONDS,
    Assignment,
    Commit,
    Edge,
    Fetched,
    Record,
    RetriableError,
    bad_credentials,
    close_quietly,
    unreachable,
    within,
)

_PERMANENT = {
    KafkaError._INVALID_ARG,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_CONSUMERS_ONLY = ("session.timeout.ms", "max.poll.interval.ms")
_PRODUCERS_ONLY = ("transaction.timeout.ms", "compression.type")

_log = logging.getLogger("confluent_kafka")  # else librdkafka writes to standard error
_log.addHandler(logging.NullHandler())


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        if error.code() in _PERMANENT:
            raise StreamError(f"Kafka refused: {error.str()}") from None
        raise RetriableError(error.str()) from None


class ConfluentClient:
    @_translated()
    def __init__(self, servers: str, settings: Mapping[str, Any]) -> None:
        self._settings: dict[str, Any] = {
            **settings,
            "bootstrap.servers": servers,
            "reconnect.backoff.max.ms": 1000,
            "allow.auto.create.topics": False,
            "logger": _log,
        }
        failures: dict[int, str] = {}

        def note(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                failures[error.code()] = re.sub(r"^\S+: | \(after \d+ms.*", "", error.str())

        self._admin = AdminClient(self._merged({"error_cb": note}, _CONSUMERS_ONLY))
        answer = self._admin.describe_cluster(request_timeout=CONNECT_SECONDS)
        while not answer.done():
            self._admin.poll(0.01)
            if KafkaError._AUTHENTICATION in failures:
                raise bad_credentials(servers)
        if answer.exception():
            raise unreachable(servers, next(iter(failures.values()), ""))

    def _merged(self, settings: Mapping[str, Any], without: Collection[str]) -> dict[str, Any]:
        return {name: value for name, value in {**self._settings, **settings}.items() if name not in without}

    @_translated()
    def partitions(self, topic: str) -> int:
        self._admin.poll(0)  # empties the queue of log lines
        found = self._admin.list_topics(topic, timeout=METADATA_SECONDS).topics[topic]
        if found.error and found.error.code() in _PERMANENT:
            raise KafkaException(found.error)
        return len(found.partitions)

    @_translated()
    def config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
        answer = self._admin.describe_configs([resource], request_timeout=METADATA_SECONDS)[resource]
        return {name: entry.value for name, entry in answer.result().items()}

    @_translated()
    def create(self, topic: str, partitions: int | None, config: Mapping[str, str]) -> None:
        wanted = NewTopic(topic, partitions or -1, config=dict(config))
        try:
            self._admin.create_topics([wanted], request_timeout=REQUEST_SECONDS)[topic].result()
        except KafkaException as exception:
            if exception.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise

    @_translated()
    def offsets(self, topic: str, partitions: Collection[int], edge: Edge | int) -> dict[int, int]:
        if isinstance(edge, int):
            spec = OffsetSpec.for_timestamp(edge)
        else:
            spec = OffsetSpec.earliest() if edge == "first" else OffsetSpec.latest()
        level = IsolationLevel.READ_COMMITTED if edge == "stable" else IsolationLevel.READ_UNCOMMITTED
        wanted = {TopicPartition(topic, partition): spec for partition in partitions}
        answers = self._admin.list_offsets(wanted, isolation_level=level, request_timeout=METADATA_SECONDS)
        return {place.partition: answer.result().offset for place, answer in answers.items()}

    @_translated()
    def reader(self, topic: str) -> "_Reader":
        settings = {
            "group.id": "streamrobust",  # required, though a reader neither joins nor commits
            "auto.offset.reset": "error",
            "check.crcs": True,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,  # the default idles for a second whenever the queue fills
            "queued.max.messages.kbytes": 16 << 10,
        }
        return _Reader(self._consumer(settings), topic)

    @_translated()
    def member(self, topic: str, group: str) -> "_Member":
        heartbeat = self._settings["session.timeout.ms"] // 10
        return _Member(self._consumer({"group.id": group, "heartbeat.interval.ms": heartbeat}), topic)

    def _consumer(self, settings: Mapping[str, Any]) -> Consumer:
        fixed = {"enable.auto.commit": False, "isolation.level": "read_committed"}
        return Consumer(self._merged({**fixed, **settings}, _PRODUCERS_ONLY))

    @_translated()
    def writer(self, transactional_id: str | None = None) -> "_Writer":
        settings = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "message.max.bytes": MAX_SEND_BYTES,
            "batch.size": 256 << 10,
            "queue.buffering.max.messages": 0,  # no limit: every send ends in a flush
            "retry.backoff.ms": 5,  # a transaction is asked to wait while the one before it is wound up
        }
        if transactional_id:
            settings["transactional.id"] = transactional_id
        producer = Producer(self._merged(settings, _CONSUMERS_ONLY))
        if transactional_id:
            producer.init_transactions(REQUEST_SECONDS)
        return _Writer(producer)

    def close(self) -> None:
        del self._admin


class _Reader:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic
        self._starts: Mapping[int, int] = {}
        consumer.list_topics(topic, METADATA_SECONDS)  # else it looks for the leaders only after a second

    @_translated()
    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign([TopicPartition(self._topic, *place) for place in offsets.items()])
        self._starts = dict(offsets)

    @_translated()
    @without_collections()
    def poll(self, seconds: float, limit: int = POLL_MESSAGES) -> list[Fetched]:
        # `consume` waits for its whole count, so wait for one message only.
        messages = self._consumer.consume(limit, 0) or self._consumer.consume(1, seconds)
        if error := next(filter(None, map(Message.error, messages)), None):
            raise KafkaException(error)
        partitions = np.fromiter(map(Message.partition, messages), np.int32, len(messages))
        boxed = np.fromiter(messages, object, len(messages))
        return [_fetched(at, boxed[partitions == at].tolist()) for at in np.unique(partitions).tolist()]

    @_translated()
    def position(self, partition: int) -> int:
        (place,) = self._consumer.position([TopicPartition(self._topic, partition)])
        return max(place.offset, self._starts[partition])

    def close(self) -> None:
        close_quietly(self._consumer.close)


def _fetched(partition: int, messages: Sequence[Message]) -> Fetched:
    offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
    values = list(map(Message.value, messages))
    return Fetched(partition, offsets, values, list(map(Message.key, messages)))


class _Member:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic
        self._assignment: Assignment | None = None
        consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.assign([])  # a member reads nothing
        partitions = sorted(place.partition for place in places)
        self._assignment = Assignment(partitions, consumer.consumer_group_metadata())

    def _revoked(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._assignment = None

    @_translated()
    def poll(self) -> Assignment | None:
        event = self._consumer.poll(0 if self._assignment else 0.05)
        if event is not None and event.error():
            raise KafkaException(event.error())
        return self._assignment

    @_translated()
    def committed(self, partitions: Collection[int]) -> dict[int, Commit]:
        places = [TopicPartition(self._topic, partition) for partition in partitions]
        found = self._consumer.committed(places, REQUEST_SECONDS)
        if error := next((place.error for place in found if place.error), None):
            raise KafkaException(error)
        return {it.partition: Commit(it.offset, it.metadata or "") for it in found if it.offset >= 0}

    @_translated()
    def commit(self, offsets: Mapping[int, int]) -> None:
        places = [TopicPartition(self._topic, *place) for place in offsets.items()]
        within(REQUEST_SECONDS, lambda: self._consumer.commit(offsets=places, asynchronous=False))

    def close(self) -> None:
        close_quietly(self._consumer.close)


class _Writer:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    @_translated()
    def send(self, records: Sequence[Record]) -> None:
        failures: list[KafkaError] = []

        def report(error: KafkaError | None, _: Message) -> None:
            if error:
                failures.append(error)

        for topic, partition, key, value in records:
            self._producer.produce(topic, value, key, -1 if partition is None else partition, report)
        if self._producer.flush(REQUEST_SECONDS):
            raise RetriableError(f"the broker did not answer within {REQUEST_SECONDS} seconds")
        if failures:
            raise KafkaException(failures[0])

    @_translated()
    def transact(
        self, records: Sequence[Record], topic: str, commits: Mapping[int, Commit], assignment: Assignment
    ) -> None:
        places = [TopicPartition(topic, at, commit.offset, commit.metadata) for at, commit in commits.items()]
        self._producer.begin_transaction()
        self.send(records)
        self._producer.send_offsets_to_transaction(places, assignment.membership, REQUEST_SECONDS)
        self._producer.commit_transaction(REQUEST_SECONDS)

    def close(self) -> None:
        self._producer.purge(blocking=False)
        self._producer.poll(0)
        del self._producer

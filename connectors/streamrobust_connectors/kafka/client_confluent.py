"""confluent-kafka behind the client interface."""

import logging
import re
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from .client import (
    CONNECT_SECONDS,
    MAX_SEND_BYTES,
    METADATA_SECONDS,
    REQUEST_SECONDS,
    Description,
    Edge,
)
from .confluent_sessions import ConfluentMember, ConfluentReader, ConfluentWriter, translated
from .errors import RetriableError, bad_credentials, unreachable

_CONSUMERS_ONLY = re.compile(r"session\.|max\.poll\.|heartbeat\.|check\.crcs|fetch\.|queued\.")
_PRODUCERS_ONLY = re.compile(r"transaction\.|compression\.|linger\.|request\.timeout\.")

_log = logging.getLogger("confluent_kafka")  # else librdkafka writes to standard error
_log.addHandler(logging.NullHandler())


@contextmanager
def _unless(code: int) -> Iterator[None]:
    """Suppress the error of this code."""
    try:
        yield
    except KafkaException as exception:
        if exception.args[0].code() != code:
            raise


class ConfluentClient:
    unused: Sequence[str] = ()

    @translated()
    def __init__(self, servers: str, settings: Mapping[str, Any]) -> None:
        self._settings: dict[str, Any] = {
            "reconnect.backoff.max.ms": max(1000, settings.get("reconnect.backoff.ms", 0)),
            "heartbeat.interval.ms": settings["session.timeout.ms"] // 10,
            "check.crcs": True,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,  # the default idles for a second whenever the queue fills
            "queued.max.messages.kbytes": 16 << 10,
            **settings,
            "bootstrap.servers": servers,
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
            if cause := failures.get(KafkaError._AUTHENTICATION):
                raise RetriableError(cause) if "OAUTHBEARER token" in cause else bad_credentials(servers)
        if answer.exception():
            raise unreachable(servers, next(iter(failures.values()), ""))
        self.brokers = len(answer.result().nodes)

    def _merged(self, settings: Mapping[str, Any], without: re.Pattern[str]) -> dict[str, Any]:
        return {name: it for name, it in {**self._settings, **settings}.items() if not without.match(name)}

    def describe(self, topic: str) -> Description | None:
        self._admin.poll(0)  # empties the queue of log lines
        answers = self._admin.describe_topics(TopicCollection([topic]), request_timeout=METADATA_SECONDS)
        with translated(f" ({topic})"), _unless(KafkaError.UNKNOWN_TOPIC_OR_PART):
            found = answers[topic].result()
            halves = found.topic_id.get_most_significant_bits(), found.topic_id.get_least_significant_bits()
            identity = struct.pack(">qq", *halves).hex() if any(halves) else ""
            replicas = max((len(partition.replicas) for partition in found.partitions), default=0)
            return Description(identity, len(found.partitions), replicas)
        return None

    @translated()
    def config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
        answer = self._admin.describe_configs([resource], request_timeout=METADATA_SECONDS)[resource]
        with _unless(KafkaError.TOPIC_AUTHORIZATION_FAILED):
            return {name: entry.value for name, entry in answer.result().items()}
        return {}

    def create(self, topic: str, partitions: int | None, replicas: int, config: Mapping[str, str]) -> None:
        wanted = NewTopic(topic, partitions or -1, replicas, config=dict(config))
        with translated(f" (creating {topic})"), _unless(KafkaError.TOPIC_ALREADY_EXISTS):
            self._admin.create_topics([wanted], request_timeout=REQUEST_SECONDS)[topic].result()

    @translated()
    def offsets(self, topic: str, partitions: Collection[int], edge: Edge | int) -> dict[int, int]:
        if isinstance(edge, int):
            spec = OffsetSpec.for_timestamp(edge)
        else:
            spec = OffsetSpec.earliest() if edge == "first" else OffsetSpec.latest()
        level = IsolationLevel.READ_COMMITTED if edge == "stable" else IsolationLevel.READ_UNCOMMITTED
        wanted = {TopicPartition(topic, partition): spec for partition in partitions}
        answers = self._admin.list_offsets(wanted, isolation_level=level, request_timeout=METADATA_SECONDS)
        return {place.partition: answer.result().offset for place, answer in answers.items()}

    @translated()
    def reader(self, topic: str, group: str | None) -> ConfluentReader:
        # The library insists on a group, and looks it up, though a reader neither joins nor commits.
        settings = {"group.id": group or "streamrobust", "auto.offset.reset": "error"}
        return ConfluentReader(self._consumer(settings), topic)

    @translated()
    def member(self, topic: str, group: str) -> ConfluentMember:
        return ConfluentMember(self._consumer({"group.id": group}), topic)

    def _consumer(self, settings: Mapping[str, Any]) -> Consumer:
        fixed = {
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "group.protocol": "classic",  # librdkafka means to change its default
        }
        return Consumer(self._merged({**fixed, **settings}, _PRODUCERS_ONLY))

    @translated()
    def writer(self, batch_bytes: int, transactional_id: str | None) -> ConfluentWriter:
        settings = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "message.max.bytes": MAX_SEND_BYTES,
            "batch.size": batch_bytes,
            "queue.buffering.max.messages": 0,  # no limit: every send ends in a flush
            "retry.backoff.ms": 5,  # a transaction is asked to wait while the one before it is wound up
        }
        if transactional_id:
            settings["transactional.id"] = transactional_id
        producer = Producer(self._merged(settings, _CONSUMERS_ONLY))
        if transactional_id:
            producer.init_transactions(REQUEST_SECONDS)
        return ConfluentWriter(producer)

    def close(self) -> None:
        del self._admin

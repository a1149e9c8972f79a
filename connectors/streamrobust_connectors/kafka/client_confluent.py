"""confluent-kafka behind the client interface."""

import logging
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from ..protocol import StreamError
from .client import (
    CONNECT_SECONDS,
    MAX_SEND_BYTES,
    METADATA_SECONDS,
    REQUEST_SECONDS,
    Assignment,
    Commit,
    Description,
    Edge,
    Fetched,
    Record,
    close_quietly,
    within,
)
from .errors import RetriableError, bad_credentials, classify, unreachable

_log = logging.getLogger("confluent_kafka")  # else librdkafka writes to standard error
_log.addHandler(logging.NullHandler())
# Consumers and producers share settings.
_log.addFilter(lambda record: "CONFWARN" not in record.getMessage())


def _classified(error: KafkaError, place: str = "") -> StreamError:
    in_protocol = error.code() >= KafkaError.UNKNOWN  # librdkafka's own codes lie below
    return classify(error.code() if in_protocol else None, error.name(), error.str() + place)


@contextmanager
def translated(place: str = "") -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        raise _classified(exception.args[0], place) from None


@contextmanager
def _unless(code: int) -> Iterator[None]:
    """Suppress the error of this code."""
    try:
        yield
    except KafkaException as exception:
        if exception.args[0].code() != code:
            raise


class ConfluentReader:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic
        self._starts: Mapping[int, int] = {}
        consumer.list_topics(topic, METADATA_SECONDS)  # else it looks for the leaders only after a second

    @translated()
    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign([TopicPartition(self._topic, *place) for place in offsets.items()])
        self._starts = dict(offsets)

    @translated()
    def poll(self, seconds: float, limit: int) -> list[Fetched]:
        # `consume` waits for its whole count, so wait for one message only.
        messages = self._consumer.consume(limit, 0) or self._consumer.consume(1, seconds)
        if failures := list(filter(None, map(Message.error, messages))):
            for error in failures:
                if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # a reader needs no group
                    raise KafkaException(error)
            messages = [message for message in messages if not message.error()]
        found = defaultdict[Any, list[Message]](list)
        for partition, run in groupby(messages, Message.partition):
            found[partition] += run
        return [Fetched.of(*its, Message.offset, Message.value, Message.key) for its in found.items()]

    @translated()
    def position(self, partition: int) -> int:
        (place,) = self._consumer.position([TopicPartition(self._topic, partition)])
        return max(place.offset, self._starts[partition])

    def close(self) -> None:
        close_quietly(self._consumer.close)


class ConfluentMember:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic
        self._assignment: Assignment | None = None
        self._before_rebalance: Callable[[], None] | None = None
        self._failure: BaseException | None = None
        consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost)

    def _assigned(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.assign([])  # a member reads nothing
        partitions = sorted(place.partition for place in places)
        self._assignment = Assignment(partitions, consumer.consumer_group_metadata())

    def _revoked(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        try:
            if self._assignment and self._before_rebalance:
                self._before_rebalance()
        except BaseException as error:  # kept out of the library's C code, and raised by `poll`
            self._failure = error
        self._assignment = None

    def _lost(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._assignment = None

    @translated()
    def poll(self, before_rebalance: Callable[[], None] | None) -> Assignment | None:
        self._before_rebalance = before_rebalance
        try:
            event = self._consumer.poll(0 if self._assignment else 0.05)
        finally:
            self._before_rebalance = None
        if self._failure:
            raise self._failure
        if event is not None and event.error():
            raise KafkaException(event.error())
        return self._assignment

    @translated()
    def committed(self, partitions: Collection[int]) -> dict[int, Commit]:
        places = [TopicPartition(self._topic, partition) for partition in partitions]
        found = self._consumer.committed(places, REQUEST_SECONDS)
        if error := next((place.error for place in found if place.error), None):
            raise KafkaException(error)
        return {it.partition: Commit(it.offset, it.metadata or "") for it in found if it.offset >= 0}

    @translated()
    def commit(self, commits: Mapping[int, Commit]) -> None:
        places = [TopicPartition(self._topic, at, *commit) for at, commit in commits.items()]
        within(REQUEST_SECONDS, lambda: self._consumer.commit(offsets=places, asynchronous=False))

    def close(self) -> None:
        close_quietly(self._consumer.close)


class ConfluentWriter:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    @translated()
    def send(self, records: Sequence[Record]) -> None:
        failures: list[StreamError] = []

        def report(error: KafkaError | None, message: Message) -> None:
            if error:
                failures.append(_classified(error, f" ({message.topic()})"))

        try:
            for topic, partition, key, value in records:
                self._producer.produce(topic, value, key, -1 if partition is None else partition, report)
        except KafkaException as exception:  # often just the consequence of a failure not yet reported
            failures.append(_classified(exception.args[0]))
        if self._producer.flush(REQUEST_SECONDS):
            failures.append(RetriableError(f"the broker did not answer within {REQUEST_SECONDS} seconds"))
        if failures:
            raise min(failures, key=lambda failure: isinstance(failure, RetriableError))

    @translated()
    def transact(
        self, records: Sequence[Record], topic: str, commits: Mapping[int, Commit], assignment: Assignment
    ) -> None:
        places = [TopicPartition(topic, at, *commit) for at, commit in commits.items()]
        self._producer.begin_transaction()
        self.send(records)
        self._producer.send_offsets_to_transaction(places, assignment.membership, REQUEST_SECONDS)
        self._producer.commit_transaction(REQUEST_SECONDS)

    def close(self) -> None:
        with suppress(KafkaException):  # a producer that was fenced raises that again
            self._producer.purge(blocking=False)
            self._producer.poll(0)
        del self._producer


class ConfluentClient:
    @translated()
    def __init__(self, servers: str, settings: Mapping[str, Any]) -> None:
        self._settings: dict[str, Any] = {
            "check.crcs": True,
            "fetch.queue.backoff.ms": 10,  # the default idles for a second whenever the queue fills
            "queued.max.messages.kbytes": 16 << 10,
            "max.partition.fetch.bytes": 4
            << 20,  # A poll is then one or two batches, and each has a fixed cost.
            **settings,
            "bootstrap.servers": servers,
            "allow.auto.create.topics": False,
            "logger": _log,
        }
        failures: dict[int, str] = {}

        def note(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                failures[error.code()] = re.sub(r"^\S+: | \(after \d+ms.*", "", error.str())

        self.unused: Sequence[str] = []
        self._admin = self._open_admin(note)
        answer = self._admin.describe_cluster(request_timeout=CONNECT_SECONDS)
        while not answer.done():
            self._admin.poll(0.01)
            if cause := failures.get(KafkaError._AUTHENTICATION):
                raise RetriableError(cause) if "OAUTHBEARER token" in cause else bad_credentials(servers)
        if answer.exception():
            raise unreachable(servers, next(iter(failures.values()), ""))
        self.brokers = len(answer.result().nodes)

    def _open_admin(self, on_error: Any) -> AdminClient:
        """Drop the settings that librdkafka does not know, of which it names one at a time."""
        while True:
            try:
                return AdminClient({**self._settings, "error_cb": on_error})
            except KafkaException as exception:
                if not (
                    unknown := re.match('No such configuration property: "(.*)"', exception.args[0].str())
                ):
                    raise
                self.unused = [*self.unused, unknown[1]]
                del self._settings[unknown[1]]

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
        return Consumer({**self._settings, **fixed, **settings})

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
        producer = Producer(self._settings | settings)
        if transactional_id:
            producer.init_transactions(REQUEST_SECONDS)
        return ConfluentWriter(producer)

    def close(self) -> None:
        del self._admin

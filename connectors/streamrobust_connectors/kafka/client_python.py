"""kafka-python behind the client interface."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    OffsetSpec,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource
from kafka.consumer.fetcher import Fetcher
from kafka.protocol.api_key import ApiKey

from ..protocol import StreamError
from .client import (
    CLOSE_SECONDS,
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
from .errors import classify
from .python_connecting import arguments, bootstrap, open_client

_FENCING_VERSION = 3  # of TxnOffsetCommit: the first with the member's generation, in Kafka 2.5
_END = "\0"  # confluent-kafka ends a commit's metadata with this, and reads past the end without it


@contextmanager
def translated(place: str = "") -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        # The producer wraps a broker's error in a plain one, which keeps only its text.
        quoted = re.search(r"\[Error (-?\d+)\]", str(error))
        code = getattr(error, "errno", int(quoted[1]) if quoted else None)
        raise classify(code, type(error).__name__, f"{error}{place}") from None


class _PartitionRecords(Fetcher.PartitionRecords):
    def _contains_abort_marker(self, batch: Any) -> bool:
        """Compaction may leave a control batch with no record, which the library takes for granted."""
        return batch.is_control_batch and any(record.abort for record in batch)


class PythonReader:
    def __init__(self, consumer: KafkaConsumer, topic: str) -> None:
        consumer._fetcher.PartitionRecords = _PartitionRecords
        self._consumer = consumer
        self._topic = topic

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign([TopicPartition(self._topic, partition) for partition in offsets])
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(self._topic, partition), offset)

    @translated()
    def poll(self, seconds: float, limit: int) -> list[Fetched]:
        found = self._consumer.poll(timeout_ms=seconds * 1000, max_records=limit)
        getters = attrgetter("offset"), attrgetter("value"), attrgetter("key")
        return [Fetched.of(place.partition, messages, *getters) for place, messages in found.items()]

    @translated()
    def position(self, partition: int) -> int:
        return int(self._consumer.position(TopicPartition(self._topic, partition), timeout_ms=0) or 0)

    def close(self) -> None:
        close_quietly(self._consumer.close)


class PythonMember(ConsumerRebalanceListener):
    def __init__(self, consumer: KafkaConsumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic
        self._assignment: Assignment | None = None
        consumer.subscribe([topic], listener=self)
        # A member that leads a join before it knows the topic hands out no partitions at all.
        within(METADATA_SECONDS, lambda: consumer.partitions_for_topic(topic))

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        for place in assigned:
            self._consumer.seek(place, 0)  # never read; spares the library from looking up a position
        # Taken now, as it later decays to generation −1, which the broker lets commit unchecked.
        membership = self._consumer.group_metadata()
        if membership.generation_id >= 0:
            self._assignment = Assignment(sorted(place.partition for place in assigned), membership)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._assignment = None

    @translated()
    def poll(self, before_rebalance: Callable[[], None] | None) -> Assignment | None:
        coordinator = self._consumer._coordinator
        # A real poll would start the rebalance by itself, on a thread that must not be kept waiting.
        if self._assignment and not coordinator.need_rejoin() and not coordinator.coordinator_unknown():
            coordinator.poll_heartbeat()
        else:
            if before_rebalance and self._is_current() and coordinator.need_rejoin():
                before_rebalance()
            # A join that ends between two polls is thrown away, so wait for it inside one.
            poll = partial(self._consumer.poll, timeout_ms=100)
            within(REQUEST_SECONDS, poll)  # in case it overruns its timeout while the coordinator is away
        if not self._is_current():
            self._assignment = None
        return self._assignment

    def _is_current(self) -> bool:
        return self._assignment is not None and self._assignment.membership == self._consumer.group_metadata()

    @translated()
    def committed(self, partitions: Collection[int]) -> dict[int, Commit]:
        ask = partial(self._consumer.committed, metadata=True, timeout_ms=REQUEST_SECONDS * 1000)
        found = {partition: ask(TopicPartition(self._topic, partition)) for partition in partitions}
        return {
            partition: Commit(it.offset, (it.metadata or "").removesuffix(_END))
            for partition, it in found.items()
            if it
        }

    @translated()
    def commit(self, commits: Mapping[int, Commit]) -> None:
        self._consumer.commit(_offsets(self._topic, commits), timeout_ms=REQUEST_SECONDS * 1000)

    def close(self) -> None:
        close_quietly(lambda: self._consumer.close(timeout_ms=CLOSE_SECONDS * 500))


def _offsets(topic: str, commits: Mapping[int, Commit]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {
        TopicPartition(topic, at): OffsetAndMetadata(offset, text + _END, -1)
        for at, (offset, text) in commits.items()
    }


class PythonWriter:
    def __init__(self, producer: KafkaProducer, transaction_seconds: float) -> None:
        self._producer = producer
        self._transaction_seconds = transaction_seconds

    @translated()
    def send(self, records: Sequence[Record]) -> None:
        sent = [self._producer.send(topic, value, key, partition=at) for topic, at, key, value in records]
        self._producer.flush(REQUEST_SECONDS)
        for record, future in zip(records, sent, strict=True):
            if not future.succeeded():
                with translated(f" ({record.topic})"):
                    future.get(timeout=0)

    @translated()
    def transact(
        self, records: Sequence[Record], topic: str, commits: Mapping[int, Commit], assignment: Assignment
    ) -> None:
        def attempt() -> None:
            self._producer.begin_transaction()
            self.send(records)
            self._producer.send_offsets_to_transaction(_offsets(topic, commits), assignment.membership)
            self._producer.commit_transaction()

        within(self._transaction_seconds + CLOSE_SECONDS, attempt)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)
        self._producer._sender.force_close()  # `close` gives up before this if a message is unsent


class PythonClient:
    def __init__(self, servers: str, settings: Mapping[str, Any]) -> None:
        self._settings, unused = arguments(settings)
        self.unused: Sequence[str] = unused
        self._settings["bootstrap_servers"], self._admin = bootstrap(servers, self._settings)
        self.brokers = len(self._admin._manager.cluster.brokers())

    @translated()
    def _ask(self, request: Any, *args: Any, **options: Any) -> Any:
        return within(METADATA_SECONDS, partial(request, *args, **options))

    def describe(self, topic: str) -> Description | None:
        (found,) = self._ask(self._admin.describe_topics, [topic])
        if (code := found["error_code"]) == errors.UnknownTopicOrPartitionError.errno:
            return None
        if code:
            raise classify(code, "", str(errors.for_code(code)(topic)))
        identity = str(found.get("topic_id") or "").replace("-", "")
        replicas = max((len(partition["replica_nodes"]) for partition in found["partitions"]), default=0)
        return Description(identity if identity.strip("0") else "", len(found["partitions"]), replicas)

    def config(self, topic: str) -> dict[str, str]:
        found = self._ask(self._admin.describe_configs, [ConfigResource("topic", topic)], config_filter="all")
        return {name: entry["value"] for name, entry in found["topic"][topic].items()}

    def create(self, topic: str, partitions: int | None, replicas: int, config: Mapping[str, str]) -> None:
        wanted = {"num_partitions": partitions or -1, "replication_factor": replicas, "configs": config}
        with translated(), suppress(errors.TopicAlreadyExistsError):
            within(REQUEST_SECONDS, lambda: self._admin.create_topics({topic: wanted}))

    def offsets(self, topic: str, partitions: Collection[int], edge: Edge | int) -> dict[int, int]:
        spec = (
            edge if isinstance(edge, int) else OffsetSpec.EARLIEST if edge == "first" else OffsetSpec.LATEST
        )
        found = self._ask(
            self._admin.list_partition_offsets,
            {TopicPartition(topic, partition): spec for partition in partitions},
            isolation_level="read_committed" if edge == "stable" else "read_uncommitted",
        )
        return {place.partition: answer.offset for place, answer in found.items()}

    @translated()
    def reader(self, topic: str, group: str | None) -> PythonReader:
        return PythonReader(self._consumer(auto_offset_reset="none"), topic)

    @translated()
    def member(self, topic: str, group: str) -> PythonMember:
        return PythonMember(self._consumer(group_id=group), topic)

    def _consumer(self, **settings: Any) -> KafkaConsumer:
        return open_client(
            KafkaConsumer,
            self._settings,
            enable_auto_commit=False,
            isolation_level="read_committed",
            **settings,
        )

    @translated()
    def writer(self, batch_bytes: int, transactional_id: str | None) -> PythonWriter:
        if transactional_id and self._newest_version(ApiKey.TxnOffsetCommit) < _FENCING_VERSION:
            raise StreamError(
                "exactly once needs Kafka 2.5 or later: this broker cannot fence a stale worker"
            )
        producer = open_client(
            KafkaProducer,
            self._settings,
            transactional_id=transactional_id,
            max_request_size=MAX_SEND_BYTES,
            max_block_ms=REQUEST_SECONDS * 1000,
            batch_size=batch_bytes,
            delivery_timeout_ms=120_000 + self._settings.get("request_timeout_ms", 0),  # must be the longer
            retry_backoff_ms=5,  # a transaction is asked to wait while the one before it is wound up
        )
        writer = PythonWriter(producer, self._settings["transaction_timeout_ms"] / 1000)
        if transactional_id:
            try:
                producer.init_transactions()
            except BaseException:
                writer.close()
                raise
        return writer

    def _newest_version(self, request: int) -> int:
        # The public `api_versions` fails on a broker that knows more requests than the library does.
        return int(self._admin._manager.broker_version_data.api_versions.get(request, (0, 0))[1])

    def close(self) -> None:
        close_quietly(self._admin.close)

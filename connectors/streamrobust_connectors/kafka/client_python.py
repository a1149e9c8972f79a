"""kafka-python behind the client interface."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    OffsetSpec,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource

from ..collector import without_collections
from ..protocol import StreamError
from .client import (
    CLOSE_SECONDS,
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
from .topic import SETTINGS

_END = "\0"  # confluent-kafka ends a commit's metadata with this, and reads past the end without it
_PERMANENT = (
    errors.AuthorizationError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidConfigurationError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.UnsupportedCodecError,
)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except _PERMANENT as error:
        raise StreamError(f"Kafka refused: {error}") from None
    except errors.KafkaError as error:
        raise RetriableError(str(error)) from None


class _Failures(logging.Handler):
    """While entered, keeps the reasons why connections failed, which the library only logs."""

    def __enter__(self) -> list[str]:
        self._causes: list[str] = []
        logging.getLogger("kafka.net.manager").addHandler(self)
        return self._causes

    def __exit__(self, *_: object) -> None:
        logging.getLogger("kafka.net.manager").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to") and isinstance(record.args, tuple):
            self._causes.append(str(record.args[1]).replace("KafkaConnectionError: ", ""))


class PythonClient:
    def __init__(self, servers: str, settings: Mapping[str, Any]) -> None:
        self._settings: dict[str, Any] = {SETTINGS[name]: value for name, value in settings.items()} | {
            "bootstrap_servers": servers.split(","),
            "bootstrap_timeout_ms": CONNECT_SECONDS * 1000,
            "reconnect_backoff_max_ms": 1000,
            "metrics_enabled": False,
            "allow_auto_create_topics": False,
        }
        if "sasl.password" in settings:  # their debug lines quote every request, the login included
            for name in ("kafka.net.connection", "kafka.protocol.parser"):
                logging.getLogger(name).setLevel(logging.INFO)
        with _Failures() as causes:
            try:
                self._admin = self._open(KafkaAdminClient)
            except (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError):
                raise bad_credentials(servers) from None
            except errors.KafkaError:
                if any("Sasl" in cause for cause in causes):
                    raise bad_credentials(servers) from None
                # The library drops the broker's refusal if the connection ends in the same read.
                if "sasl.password" in settings and "socket disconnected" in causes:
                    raise bad_credentials(servers, RetriableError) from None
                raise unreachable(servers, next(iter(causes), "")) from None

    def _open(self, kind: Any, **settings: Any) -> Any:
        shared = {name: value for name, value in self._settings.items() if name in kind.DEFAULT_CONFIG}
        client = kind.__new__(kind)
        try:
            client.__init__(**shared, **settings)
        except errors.KafkaError:
            if hasattr(client, "_client"):  # the library leaves its thread and sockets behind
                close_quietly(client._client.close)
            raise
        return client

    @_translated()
    def _ask(self, request: Any, *args: Any, **options: Any) -> Any:
        return within(METADATA_SECONDS, partial(request, *args, **options))

    @_translated()
    def partitions(self, topic: str) -> int:
        (found,) = self._ask(self._admin.describe_topics, [topic])
        if found["error_code"] == errors.TopicAuthorizationFailedError.errno:
            raise errors.TopicAuthorizationFailedError(topic)
        return len(found["partitions"])

    def config(self, topic: str) -> dict[str, str]:
        found = self._ask(self._admin.describe_configs, [ConfigResource("topic", topic)], config_filter="all")
        return {name: entry["value"] for name, entry in found["topic"][topic].items()}

    @_translated()
    def create(self, topic: str, partitions: int | None, config: Mapping[str, str]) -> None:
        wanted = {topic: {"num_partitions": partitions or -1, "configs": config}}
        with suppress(errors.TopicAlreadyExistsError):
            within(REQUEST_SECONDS, lambda: self._admin.create_topics(wanted))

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

    @_translated()
    def reader(self, topic: str) -> "_Reader":
        consumer = self._consumer(auto_offset_reset="none", fetch_max_wait_ms=100, fetch_max_bytes=16 << 20)
        return _Reader(consumer, topic)

    @_translated()
    def member(self, topic: str, group: str) -> "_Member":
        heartbeat = self._settings["session_timeout_ms"] // 10
        return _Member(self._consumer(group_id=group, heartbeat_interval_ms=heartbeat), topic)

    def _consumer(self, **settings: Any) -> KafkaConsumer:
        return self._open(
            KafkaConsumer, enable_auto_commit=False, isolation_level="read_committed", **settings
        )

    @_translated()
    def writer(self, transactional_id: str | None = None) -> "_Writer":
        producer = self._open(
            KafkaProducer,
            transactional_id=transactional_id,
            max_request_size=MAX_SEND_BYTES,
            max_block_ms=REQUEST_SECONDS * 1000,
            batch_size=256 << 10,
            linger_ms=50,  # every send ends in a flush
            retry_backoff_ms=5,  # a transaction is asked to wait while the one before it is wound up
        )
        writer = _Writer(producer, self._settings["transaction_timeout_ms"] / 1000)
        if transactional_id:
            try:
                producer.init_transactions()
            except BaseException:
                writer.close()
                raise
        return writer

    def close(self) -> None:
        close_quietly(self._admin.close)


class _Reader:
    def __init__(self, consumer: KafkaConsumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign([TopicPartition(self._topic, partition) for partition in offsets])
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(self._topic, partition), offset)

    @_translated()
    @without_collections()
    def poll(self, seconds: float, limit: int = POLL_MESSAGES) -> list[Fetched]:
        found = self._consumer.poll(timeout_ms=seconds * 1000, max_records=limit)
        return [_fetched(place.partition, messages) for place, messages in found.items()]

    @_translated()
    def position(self, partition: int) -> int:
        return int(self._consumer.position(TopicPartition(self._topic, partition), timeout_ms=0) or 0)

    def close(self) -> None:
        close_quietly(self._consumer.close)


def _fetched(partition: int, messages: Sequence[Any]) -> Fetched:
    offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
    values = list(map(attrgetter("value"), messages))
    return Fetched(partition, offsets, values, list(map(attrgetter("key"), messages)))


class _Member(ConsumerRebalanceListener):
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

    @_translated()
    def poll(self) -> Assignment | None:
        # A join that ends between two polls is thrown away, so wait for it inside one.
        poll = partial(self._consumer.poll, timeout_ms=0 if self._assignment else 100)
        within(REQUEST_SECONDS, poll)  # in case it overruns its timeout while the coordinator is away
        if self._assignment and self._assignment.membership != self._consumer.group_metadata():
            self._assignment = None
        return self._assignment

    @_translated()
    def committed(self, partitions: Collection[int]) -> dict[int, Commit]:
        ask = partial(self._consumer.committed, metadata=True, timeout_ms=REQUEST_SECONDS * 1000)
        found = {partition: ask(TopicPartition(self._topic, partition)) for partition in partitions}
        return {
            partition: Commit(it.offset, (it.metadata or "").removesuffix(_END))
            for partition, it in found.items()
            if it
        }

    @_translated()
    def commit(self, offsets: Mapping[int, int]) -> None:
        commits = {partition: Commit(offset) for partition, offset in offsets.items()}
        self._consumer.commit(_offsets(self._topic, commits), timeout_ms=REQUEST_SECONDS * 1000)

    def close(self) -> None:
        close_quietly(lambda: self._consumer.close(timeout_ms=CLOSE_SECONDS * 500))


def _offsets(topic: str, commits: Mapping[int, Commit]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {
        TopicPartition(topic, at): OffsetAndMetadata(offset, text + _END, -1)
        for at, (offset, text) in commits.items()
    }


class _Writer:
    def __init__(self, producer: KafkaProducer, transaction_seconds: float) -> None:
        self._producer = producer
        self._transaction_seconds = transaction_seconds

    @_translated()
    def send(self, records: Sequence[Record]) -> None:
        sent = [self._producer.send(topic, value, key, partition=at) for topic, at, key, value in records]
        self._producer.flush(REQUEST_SECONDS)
        for future in sent:
            if not future.succeeded():
                future.get(timeout=0)

    @_translated()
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

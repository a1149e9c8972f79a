"""kafka-python behind the client interface."""

import logging
import queue
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetSpec,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource
from kafka.protocol.api_key import ApiKey

from ..protocol import StreamError
from .client import (
    CONNECT_SECONDS,
    MAX_SEND_BYTES,
    METADATA_SECONDS,
    REQUEST_SECONDS,
    Description,
    Edge,
    close_quietly,
    within,
)
from .errors import RetriableError, bad_credentials, classify, unreachable
from .python_sessions import PythonMember, PythonReader, PythonWriter, translated
from .python_settings import arguments

_FENCING_VERSION = 3  # of TxnOffsetCommit: the first with the member's generation, in Kafka 2.5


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
        given, unused = arguments(settings)
        self.unused: Sequence[str] = unused
        self._settings: dict[str, Any] = {
            "reconnect_backoff_max_ms": 1000,
            "heartbeat_interval_ms": settings["session.timeout.ms"] // 10,
            "fetch_max_wait_ms": 100,
            "fetch_max_bytes": 16 << 20,
            "linger_ms": 50,  # every send ends in a flush
            **given,
            "bootstrap_timeout_ms": CONNECT_SECONDS * 1000,
            "metrics_enabled": False,
            "allow_auto_create_topics": False,
        }
        if logs_in := "sasl.mechanism" in settings:  # their debug lines quote every request, the login too
            for name in ("kafka.net.connection", "kafka.protocol.parser"):
                logging.getLogger(name).setLevel(logging.INFO)
        with _Failures() as causes:
            try:
                self._settings["bootstrap_servers"], self._admin = self._first_to_answer(servers.split(","))
            except (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError):
                raise bad_credentials(servers) from None
            except errors.KafkaError:
                if any("Sasl" in cause for cause in causes):
                    raise bad_credentials(servers) from None
                # The library drops the broker's refusal if the connection ends in the same read.
                if logs_in and "socket disconnected" in causes:
                    raise bad_credentials(servers, RetriableError) from None
                raise unreachable(servers, next(iter(causes), "")) from None
        self.brokers = len(self._admin._manager.cluster.brokers())

    def _first_to_answer(self, servers: list[str]) -> tuple[str, KafkaAdminClient]:
        """Try all servers at once. The library picks one at random, and may spend all its time on it."""
        answers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        first = threading.Lock()

        def attempt(server: str) -> None:
            try:
                admin = self._open(KafkaAdminClient, bootstrap_servers=server)
            except Exception as error:
                answers.put((server, error))
            else:
                answers.put((server, admin)) if first.acquire(blocking=False) else close_quietly(admin.close)

        for server in servers:
            threading.Thread(target=attempt, args=[server], daemon=True).start()
        for _ in servers:
            server, answer = answers.get()
            if not isinstance(answer, Exception):
                return server, answer
        raise answer

    def _open(self, kind: Any, **settings: Any) -> Any:
        shared = {name: value for name, value in self._settings.items() if name in kind.DEFAULT_CONFIG}
        client = kind.__new__(kind)
        try:
            client.__init__(**shared | settings)
        except errors.KafkaError:
            if hasattr(client, "_client"):  # the library leaves its thread and sockets behind
                close_quietly(client._client.close)
            raise
        return client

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
        return self._open(
            KafkaConsumer, enable_auto_commit=False, isolation_level="read_committed", **settings
        )

    @translated()
    def writer(self, batch_bytes: int, transactional_id: str | None) -> PythonWriter:
        if transactional_id and self._newest_version(ApiKey.TxnOffsetCommit) < _FENCING_VERSION:
            raise StreamError(
                "exactly once needs Kafka 2.5 or later: this broker cannot fence a stale worker"
            )
        producer = self._open(
            KafkaProducer,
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

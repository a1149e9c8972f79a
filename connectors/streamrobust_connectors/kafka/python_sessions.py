"""kafka-python's consumer and producer as a reader, a member and a writer."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.consumer.fetcher import Fetcher

from .client import (
    CLOSE_SECONDS,
    METADATA_SECONDS,
    POLL_MESSAGES,
    REQUEST_SECONDS,
    Assignment,
    Commit,
    Fetched,
    Record,
    close_quietly,
    within,
)
from .errors import classify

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
    def poll(self, seconds: float, limit: int = POLL_MESSAGES) -> list[Fetched]:
        found = self._consumer.poll(timeout_ms=seconds * 1000, max_records=limit)
        return [_fetched(place.partition, messages) for place, messages in found.items()]

    @translated()
    def position(self, partition: int) -> int:
        return int(self._consumer.position(TopicPartition(self._topic, partition), timeout_ms=0) or 0)

    def close(self) -> None:
        close_quietly(self._consumer.close)


def _fetched(partition: int, messages: Sequence[Any]) -> Fetched:
    offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
    values = list(map(attrgetter("value"), messages))
    return Fetched(partition, offsets, values, list(map(attrgetter("key"), messages)))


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
    def poll(self, before_rebalance: Callable[[], None] | None = None) -> Assignment | None:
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

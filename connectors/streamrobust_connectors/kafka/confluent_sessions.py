"""confluent-kafka's consumer and producer as a reader, a member and a writer."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from ..protocol import StreamError
from .client import (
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
from .errors import RetriableError, classify


def _classified(error: KafkaError, place: str = "") -> StreamError:
    in_protocol = error.code() >= KafkaError.UNKNOWN  # librdkafka's own codes lie below
    return classify(error.code() if in_protocol else None, error.name(), error.str() + place)


@contextmanager
def translated(place: str = "") -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        raise _classified(exception.args[0], place) from None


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
    def poll(self, seconds: float, limit: int = POLL_MESSAGES) -> list[Fetched]:
        # `consume` waits for its whole count, so wait for one message only.
        messages = self._consumer.consume(limit, 0) or self._consumer.consume(1, seconds)
        if failures := list(filter(None, map(Message.error, messages))):
            for error in failures:
                if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # a reader needs no group
                    raise KafkaException(error)
            messages = [message for message in messages if not message.error()]
        partitions = np.fromiter(map(Message.partition, messages), np.int32, len(messages))
        boxed = np.fromiter(messages, object, len(messages))
        return [_fetched(at, boxed[partitions == at].tolist()) for at in np.unique(partitions).tolist()]

    @translated()
    def position(self, partition: int) -> int:
        (place,) = self._consumer.position([TopicPartition(self._topic, partition)])
        return max(place.offset, self._starts[partition])

    def close(self) -> None:
        close_quietly(self._consumer.close)


def _fetched(partition: int, messages: Sequence[Message]) -> Fetched:
    offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
    values = list(map(Message.value, messages))
    return Fetched(partition, offsets, values, list(map(Message.key, messages)))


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
    def poll(self, before_rebalance: Callable[[], None] | None = None) -> Assignment | None:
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
    def commit(self, offsets: Mapping[int, int]) -> None:
        places = [TopicPartition(self._topic, *place) for place in offsets.items()]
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
        places = [TopicPartition(topic, at, commit.offset, commit.metadata) for at, commit in commits.items()]
        self._producer.begin_transaction()
        self.send(records)
        self._producer.send_offsets_to_transaction(places, assignment.membership, REQUEST_SECONDS)
        self._producer.commit_transaction(REQUEST_SECONDS)

    def close(self) -> None:
        with suppress(KafkaException):  # a producer that was fenced raises that again
            self._producer.purge(blocking=False)
            self._producer.poll(0)
        del self._producer

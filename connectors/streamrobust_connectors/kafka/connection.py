"""A connection to a cluster that notices an outage and waits it out."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple, Self

from ..protocol import StreamError
from .client import REQUEST_SECONDS, Client, Member, Reader, RetriableError, Writer
from .topic import Topic

PROBE_SECONDS = 2.0
SLEEP_SECONDS = 0.05
MAX_PAUSE_SECONDS = 10.0  # between attempts, when the same failure keeps coming back
FRAMING_BYTES = 256  # what Kafka adds to a message before it checks the size

log = logging.getLogger(__package__)


class Timer:
    """Tells when a while has passed. The clock decides when work is saved, never what the results are."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._start = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def every(self, seconds: float) -> bool:
        due = self.seconds >= seconds
        if due:
            self.reset()
        return due


class Destination(NamedTuple):
    """A topic to write to, with the most that a message's key and value may take together."""

    name: str
    partitions: int
    max_bytes: int


def connect(topic: Topic) -> Client:
    """Connect to the topic's cluster with the client library that it names."""
    if topic.client == "kafka-python":
        from .client_python import PythonClient

        return PythonClient(topic.servers, topic._settings)
    try:
        from .client_confluent import ConfluentClient
    except ModuleNotFoundError:
        raise StreamError('confluent-kafka is not installed: run pip install ".[confluent]"') from None
    return ConfluentClient(topic.servers, topic._settings)


class Connection:
    """Owns every client opened for a topic. Only the first connection has to succeed at once."""

    def __init__(self, topic: Topic, stopped: Callable[[], bool] = bool) -> None:
        self.topic = topic
        self.stopped = stopped
        self.ends: dict[int, int] = {}
        self._opened = ExitStack()
        self._probed = Timer()
        self._recovered = Timer()
        self._pause = 0.0
        self._connect()

    def _connect(self) -> None:
        self.client = self._opened.enter_context(closing(connect(self.topic)))
        self._probe_failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    def reader(self) -> Reader:
        return self._opened.enter_context(closing(self.client.reader(self.topic.name)))

    def member(self, group: str) -> Member:
        return self._opened.enter_context(closing(self.client.member(self.topic.name, group)))

    def writer(self, transactional_id: str | None = None) -> Writer:
        return self._opened.enter_context(closing(self.client.writer(transactional_id)))

    def partitions(self) -> range:
        """Return the partitions of the topic, which must exist."""
        if not (count := self.client.partitions(self.topic.name)):
            raise StreamError(f"there is no topic {self.topic.name} at {self.topic.servers}")
        return range(count)

    def destination(
        self, name: str, partitions: int | None = None, config: Mapping[str, str] | None = None
    ) -> Destination:
        """Describe a topic to write to, creating it if it is missing."""
        if not (count := self.client.partitions(name)):
            self.client.create(name, partitions, config or {})
            log.info("created the topic %s", name)
            waiting = Timer()
            while not (count := self.client.partitions(name)):
                if waiting.seconds > REQUEST_SECONDS:
                    raise RetriableError(f"the new topic {name} has not appeared")
                time.sleep(0.02)
        return Destination(name, count, int(self.config(name)["max.message.bytes"]) - FRAMING_BYTES)

    def config(self, name: str) -> dict[str, str]:
        if not (config := self.client.config(name)):
            raise StreamError(f"Kafka refused to describe the topic {name}: it takes DescribeConfigs rights")
        return config

    def probe(self) -> None:
        """Now and then refresh `ends`. This also tells an outage from a quiet topic, which clients do not."""
        if not self._probed.every(PROBE_SECONDS):
            return
        try:
            self.ends = self.client.offsets(self.topic.name, self.partitions(), "stable")
            self._probe_failed = False
        except RetriableError:
            if self._probe_failed:
                raise
            self._probe_failed = True  # once may be just a change of leader

    def recover(self, cause: RetriableError) -> bool:
        """Close every client and connect again, however long it takes. Return False if told to stop."""
        if self.stopped():
            return False
        log.warning("Kafka at %s interrupted the run (%s); waiting for it", self.topic.servers, cause)
        self.close()
        again = self._recovered.seconds < 2 * MAX_PAUSE_SECONDS
        self._pause = min(2 * self._pause + 0.1, MAX_PAUSE_SECONDS) if again else 0.0
        while self.wait(self._pause):
            with suppress(RetriableError):
                self._connect()
                log.warning("connected to %s again", self.topic.servers)
                self._recovered.reset()
                return True
            self._pause = max(self._pause, SLEEP_SECONDS)
        return False

    def wait(self, seconds: float) -> bool:
        """Let time pass. Return False as soon as told to stop."""
        waiting = Timer()
        while not self.stopped() and (left := seconds - waiting.seconds) > 0:
            time.sleep(min(left, SLEEP_SECONDS))
        return not self.stopped()

"""A connection to a cluster that notices an outage and waits it out."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple, Self

from ..protocol import StreamError
from ..waiting import T, Timer
from .client import MAX_BATCH_BYTES, REQUEST_SECONDS, Client, Description, Edge, Writer
from .errors import RetriableError, log
from .topic import Topic

PROBE_SECONDS = 2.0
SLEEP_SECONDS = 0.05
MAX_PAUSE_SECONDS = 10.0  # between attempts, when the same failure keeps coming back
FRAMING_BYTES = 256  # what Kafka adds to a message before it checks the size
DEFAULT_MESSAGE_BYTES = 1 << 20  # Kafka's own max.message.bytes
REPLICAS = 3  # as Kafka keeps of offsets and transactions
TOPIC_CHECK_SECONDS = 0.1  # too short to delete a topic, make it anew and fill it up to the old offsets


class Destination(NamedTuple):
    """A topic to write to, with the most that a message's key and value may take together."""

    name: str
    partitions: int
    replicas: int
    max_bytes: int


def connect(topic: Topic) -> Client:
    """Connect to the topic's cluster with the client library that it names."""
    settings = {
        "reconnect.backoff.max.ms": max(1000, topic._settings.get("reconnect.backoff.ms", 0)),
        "heartbeat.interval.ms": topic._settings["session.timeout.ms"] // 10,
        "fetch.wait.max.ms": 100,
    } | topic._settings
    if topic.client == "kafka-python":
        from .client_python import PythonClient

        return PythonClient(topic.servers, settings)
    try:
        from .client_confluent import ConfluentClient
    except ModuleNotFoundError:
        raise StreamError('confluent-kafka is not installed: run pip install ".[confluent]"') from None
    return ConfluentClient(topic.servers, settings)


def check_same_topic(name: str, before: str, now: str, remedy: str) -> None:
    """Compare two of a topic's ids, if both are known."""
    if before and now and before != now:
        raise StreamError(f"the topic {name} was deleted and made anew, so it is another stream: {remedy}")


def check_partitions(name: str, before: int, now: int, remedy: str) -> None:
    if before != now:
        raise StreamError(
            f"the number of partitions of {name} was {before} and is now {now}, "
            f"which moves keys away from their models: {remedy}"
        )


class Connection:
    """Owns every client opened for a topic. Only the first connection has to succeed at once."""

    def __init__(self, topic: Topic, stopped: Callable[[], bool] = bool) -> None:
        self.topic = topic
        self.stopped = stopped
        self.firsts: dict[int, int] = {}
        self.ends: dict[int, int] = {}
        self._description: Description | None = None
        self._described = Timer()
        self._opened = ExitStack()
        self._probed = Timer()
        self._recovered = Timer()
        self._pause = 0.0
        self._connect()
        if unused := sorted([*topic._passed_over, *self.client.unused]):
            log.info("passed over these Kafka settings: %s", ", ".join(unused))

    def _connect(self) -> None:
        self.client: Client = self.own(connect(self.topic))
        self._probe_failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    def own(self, session: Any) -> Any:
        """Close a client's session when the connection closes."""
        return self._opened.enter_context(closing(session))

    def writer(self, destinations: Iterable[Destination], transactional_id: str | None = None) -> Writer:
        """Open a writer. A topic's max.message.bytes is the limit of a whole batch."""
        batch_bytes = min(MAX_BATCH_BYTES, *(destination.max_bytes for destination in destinations))
        return self.own(self.client.writer(batch_bytes, transactional_id))

    def describe(self) -> Description:
        """Describe the topic, which must exist and be the one that it was."""
        if not (found := self.client.describe(self.topic.name)):
            raise StreamError(f"there is no topic {self.topic.name} at {self.topic.servers}")
        if self._description:
            check_same_topic(
                self.topic.name, self._description.id, found.id, "use a new group or state folder"
            )
        self._description = found
        self._described.reset()
        return found

    def partitions(self) -> range:
        return range(self.describe().partitions)

    def confirm_topic(self) -> None:
        """Make sure that what was just read came from the same topic. Clients follow a topic by its name."""
        if self._described.seconds > TOPIC_CHECK_SECONDS:
            self.describe()

    def destination(
        self, name: str, partitions: int | None = None, config: Mapping[str, str] | None = None
    ) -> Destination:
        """Describe a topic to write to, creating it if it is missing."""
        wanted = {"max.message.bytes": str(DEFAULT_MESSAGE_BYTES), **(config or {})}
        if not (found := self.client.describe(name)):
            self.client.create(name, partitions, self.replicas, config or {})
            log.info("created the topic %s", name)
            waiting = Timer()
            while not (found := self.client.describe(name)):
                if waiting.seconds > REQUEST_SECONDS:
                    raise RetriableError(f"the new topic {name} has not appeared")
                time.sleep(0.02)
        limit = int((self.client.config(name) or wanted)["max.message.bytes"])
        return Destination(name, found.partitions, found.replicas, limit - FRAMING_BYTES)

    @property
    def replicas(self) -> int:
        """How many copies a new topic gets. A broker's own default is often one."""
        return max(min(REPLICAS, self.client.brokers), self._description.replicas if self._description else 1)

    def offsets(self, partitions: Collection[int], edge: Edge | int) -> dict[int, int]:
        return self.client.offsets(self.topic.name, partitions, edge) if partitions else {}

    def refresh(self) -> None:
        """Look up `firsts` and `ends`: the offsets between which each partition can be read."""
        partitions = self.partitions()
        self.firsts, self.ends = self.offsets(partitions, "first"), self.offsets(partitions, "stable")

    def probe(self) -> None:
        """Now and then `refresh`. This also tells an outage from a quiet topic, which clients do not."""
        if not self._probed.every(PROBE_SECONDS):
            return
        try:
            self.refresh()
            self._probe_failed = False
        except RetriableError:
            if self._probe_failed:
                raise
            self._probe_failed = True  # once may be just a change of leader

    def persist(self, call: Callable[[], T]) -> T:
        """Repeat a call after each outage. Only if told to stop meanwhile is the outage raised."""
        while True:
            try:
                return call()
            except RetriableError as cause:
                if not self.recover(cause):
                    raise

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

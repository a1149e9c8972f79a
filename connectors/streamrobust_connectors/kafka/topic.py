"""Where a topic is, and how to connect to it."""

import re
from itertools import combinations
from typing import Literal, get_args

from ..protocol import StreamError
from .settings import Config, read_settings

ClientName = Literal["kafka-python", "confluent"]

_SERVER = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
_URL = re.compile(rf"kafka://({_SERVER}(?:,{_SERVER})*)/([\w.-]{{1,249}})/?", re.ASCII)


class Topic:
    """A Kafka topic, and the way to reach it.

    Parameters
    ----------
    url
        `kafka://host:port/topic`. Several hosts may be listed, with commas between them.
    config
        Client settings such as `sasl.password`, or the path of a provider's properties file.
        Environment variables such as `STREAMROBUST_KAFKA_SASL_PASSWORD` take precedence.
    client
        The client library. `confluent` is faster, and is an extra.

    Examples
    --------
    >>> Topic("kafka://localhost/sensors", config={"client.id": "plant-7"})
    Topic('kafka://localhost:9092/sensors')
    """

    def __init__(
        self,
        url: str,
        *,
        config: Config = None,
        client: ClientName = "kafka-python",
    ) -> None:
        if "@" in url or "?" in url:
            raise StreamError("a Kafka URL takes no credentials or options: give them as client settings")
        if not (match := _URL.fullmatch(url)):
            raise StreamError(f"{url} is not of the form kafka://host:port/topic")
        if client not in get_args(ClientName):
            raise StreamError(f"the Kafka client is kafka-python or confluent, not {client}")
        self.servers = ",".join(s if re.search(r":\d+$", s) else f"{s}:9092" for s in match[1].split(","))
        self.name = match[2]
        self.client = client
        self._settings, _, self._passed_over = read_settings(config)

    def __str__(self) -> str:
        return f"kafka://{self.servers}/{self.name}"

    def __repr__(self) -> str:
        return f"Topic({str(self)!r})"


def as_topic(topic: Topic | str, beside: Topic | None = None) -> Topic:
    """Return a topic as it is. A URL shares the client and settings of `beside`, if it is in that cluster."""
    if isinstance(topic, Topic):
        return topic
    found = Topic(topic)
    if beside and _same_cluster(found, beside):
        found.client, found._settings = beside.client, beside._settings
    return found


def check_distinct(source: Topic | None, *outputs: Topic | None) -> None:
    """Refuse to write to the input, or to mix the output and the dead letters."""
    written = [topic for topic in outputs if topic]
    if source and any(_same_topic(source, topic) for topic in written):
        raise StreamError(f"{source} is the input, so it cannot be written to")
    if any(_same_topic(*pair) for pair in combinations(written, 2)):
        raise StreamError(f"{written[0]} cannot take both the output and the dead letters")


def check_same_cluster(source: Topic, *outputs: Topic) -> None:
    """Refuse topics that cannot be written to in one transaction with the source's offsets."""
    for other in outputs:
        if not _same_cluster(source, other):
            raise StreamError(f"{other} must be in the same cluster as {source}: give both the same host")


def _same_topic(one: Topic, other: Topic) -> bool:
    return one.name == other.name and _same_cluster(one, other)


def _same_cluster(one: Topic, other: Topic) -> bool:
    return not set(one.servers.split(",")).isdisjoint(other.servers.split(","))

"""Where a topic is, and how to connect to it."""

import os
import re
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Literal, get_args

from ..protocol import StreamError

ClientName = Literal["kafka-python", "confluent"]

ENVIRONMENT_PREFIX = "STREAMROBUST_KAFKA_"

# The settings that users may give: librdkafka's name for each, then kafka-python's.
SETTINGS = {
    "security.protocol": "security_protocol",
    "sasl.mechanism": "sasl_mechanism",
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
    "ssl.ca.location": "ssl_cafile",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.key.location": "ssl_keyfile",
    "ssl.key.password": "ssl_password",
    "client.id": "client_id",
    "client.rack": "client_rack",
    "compression.type": "compression_type",
    "session.timeout.ms": "session_timeout_ms",
    "max.poll.interval.ms": "max_poll_interval_ms",
    "transaction.timeout.ms": "transaction_timeout_ms",
}
_DEFAULTS = {
    "client.id": "streamrobust",
    # A dead worker's partitions wait for both of these.
    "session.timeout.ms": "10000",
    "transaction.timeout.ms": "10000",
}
_CHOICES = {
    "security.protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl.mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"),
    "compression.type": ("gzip", "snappy", "lz4", "zstd"),
}
# Usual in a provider's sample file. The first comes from the URL, and the others are fixed here.
_IGNORED = {"bootstrap.servers", "acks", "client.dns.lookup"}

_SERVER = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
_URL = re.compile(rf"kafka://({_SERVER}(?:,{_SERVER})*)/([\w.-]{{1,249}})/?", re.ASCII)


class Secret(str):
    """Text that stays hidden when a client logs its configuration."""

    def __repr__(self) -> str:
        return "'***'"


class Topic:
    """A Kafka topic, and the way to reach it.

    Parameters
    ----------
    url
        `kafka://host:port/topic`. Several hosts may be listed, with commas between them.
    config
        Client settings such as `sasl.password`, or the path of a file of `name=value` lines.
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
        config: Mapping[str, str | int] | str | os.PathLike[str] | None = None,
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
        given = config if isinstance(config, Mapping) else _read_file(Path(config)) if config else {}
        self._settings = _checked({**_DEFAULTS, **given, **_read_environment()})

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


def _read_file(path: Path) -> dict[str, str]:
    """Read a properties file. No error quotes a line, since any line may hold a password."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise StreamError(f"cannot read the Kafka settings in {path}: {error.strerror}") from None
    except UnicodeError:
        raise StreamError(f"the Kafka settings in {path} are not UTF-8 text") from None
    settings = {}
    for number, line in enumerate(lines, 1):
        name, equals, value = (piece.strip() for piece in line.partition("="))
        name = "sasl.mechanism" if name == "sasl.mechanisms" else name
        if not line.strip() or name.startswith(("#", "!")) or name in _IGNORED:
            continue
        if not equals or name not in SETTINGS:
            raise StreamError(
                f"line {number} of {path} is not name=value with one of these names: {', '.join(SETTINGS)}"
            )
        settings[name] = value
    return settings


def _read_environment() -> dict[str, str]:
    names = {ENVIRONMENT_PREFIX + name.upper().replace(".", "_"): name for name in SETTINGS}
    return {name: os.environ[variable] for variable, name in names.items() if os.environ.get(variable)}


def _checked(given: Mapping[str, str | int]) -> dict[str, str | int]:
    settings = {name: _checked_value(name, str(value)) for name, value in given.items()}
    if str(settings.get("security.protocol")).startswith("SASL"):
        settings.setdefault("sasl.mechanism", "PLAIN")
        if not settings.keys() >= {"sasl.username", "sasl.password"}:
            raise StreamError("SASL needs the Kafka settings sasl.username and sasl.password")
    elif "sasl.password" in settings:
        raise StreamError(
            "sasl.password needs the Kafka setting security.protocol=SASL_SSL or SASL_PLAINTEXT"
        )
    return settings


def _checked_value(name: str, value: str) -> str | int:
    if name not in SETTINGS:
        raise StreamError(f"{name} is not one of the Kafka settings: {', '.join(SETTINGS)}")
    if name.endswith(".password"):
        return Secret(value)
    if name.endswith(".ms"):
        if not value.isdecimal():
            raise StreamError(f"the Kafka setting {name} must be a whole number")
        return int(value)
    if name.endswith(".location") and not Path(value).is_file():
        raise StreamError(f"the Kafka setting {name} names no file")
    if name in _CHOICES:
        for choice in _CHOICES[name]:
            if choice.lower() == value.lower():
                return choice
        raise StreamError(f"the Kafka setting {name} must be one of {', '.join(_CHOICES[name])}")
    return value

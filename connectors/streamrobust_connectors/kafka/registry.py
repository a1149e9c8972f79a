"""Messages in Confluent's wire format: a zero byte, a schema's id in four bytes, and the payload."""

import time
from collections.abc import Iterable
from typing import Any

from ..formats.messages import Decoder, decode_json
from ..protocol import StreamError
from ..waiting import Timer
from .errors import log
from .settings import Config, read_settings

FRAME_BYTES = 5
RETRY_SECONDS = 1.0
UNKNOWN_SECONDS = 10.0  # for which an id that the registry lacks is not asked for again


def is_framed(message: bytes | None) -> bool:
    """No JSON text starts with a zero byte."""
    return message is not None and len(message) >= FRAME_BYTES and not message[0]


class SchemaRegistry:
    """A decoder of Avro, Protobuf and JSON Schema messages, each by the schema that it was written with.

    A message that is not framed is read as JSON. A registry that is down is waited for.

    Parameters
    ----------
    url
        The registry's address, or several with commas between them.
    config
        As for `Topic`. It holds the registry's login, `basic.auth.user.info`, and its certificates.
    """

    def __init__(self, url: str, *, config: Config = None) -> None:
        if "@" in url or not url.startswith(("http://", "https://")):
            raise StreamError(
                "a schema registry's URL is http://host:port or https://host:port, "
                "and its login is the Kafka setting basic.auth.user.info"
            )
        self.url = url
        self._settings = read_settings(config).registry
        self._open()

    def _open(self) -> None:
        try:
            from .schemas import SchemaClient
        except ImportError:
            raise StreamError(
                'the schema registry\'s client is missing: run pip install ".[registry]"'
            ) from None
        self._client = SchemaClient(self.url, self._settings)
        self._decoders: dict[bytes, Decoder] = {}
        self._unknown: set[bytes] = set()
        self._unknown_age = Timer()
        self._outage: Timer | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"url": self.url, "_settings": self._settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __repr__(self) -> str:
        return f"SchemaRegistry({self.url!r})"

    def __call__(self, message: bytes) -> Any:
        if decoder := self._decoders.get(frame := message[:FRAME_BYTES]):
            return decoder(message[FRAME_BYTES:])
        if not is_framed(message):
            return decode_json(message)
        if frame in self._unknown:
            raise ValueError(f"the registry has no schema {int.from_bytes(frame)}")
        self.load([message])
        return self(message)

    def load(self, messages: Iterable[bytes | None], subject: str | None = None) -> None:
        """Fetch the schemas of these messages, however long it takes."""
        while not self.try_to_load(messages, subject):
            time.sleep(RETRY_SECONDS)

    def try_to_load(self, messages: Iterable[bytes | None], subject: str | None = None) -> bool:
        """Fetch the schemas of these messages. Return False if the registry is down.

        Each of a registry's contexts has ids of its own, and the `subject` tells it which is meant.
        """
        if self._unknown_age.every(UNKNOWN_SECONDS):
            self._unknown.clear()
        frames = {message[:FRAME_BYTES] for message in messages if message}
        for frame in sorted(filter(is_framed, frames - self._decoders.keys() - self._unknown)):
            if self._outage and self._outage.seconds < RETRY_SECONDS:
                return False
            try:
                decoder = self._client.decoder(int.from_bytes(frame), subject)
            except ConnectionError as cause:
                if not self._outage:
                    log.warning(
                        "the schema registry at %s does not answer (%s); waiting for it", self.url, cause
                    )
                self._outage = Timer()
                return False
            if self._outage:
                log.warning("the schema registry at %s answers again", self.url)
                self._outage = None
            if decoder:
                self._decoders[frame] = decoder
            else:
                self._unknown.add(frame)
        return True

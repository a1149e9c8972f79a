"""Alertmanager and plain webhooks. A URL may hold a password or a token, so no message quotes one."""

import base64
import re
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, quote, unquote, urlsplit

import msgspec

from ..protocol import StreamError
from .notices import Notice

REQUEST_SECONDS = 10
EXPIRY = timedelta(minutes=5)  # Alertmanager then resolves an alert that was not sent again
CLOCK_SKEW = timedelta(seconds=5)  # Alertmanager ignores an earlier end that is still ahead of its own clock

_BAD_CONTENT = (400, 413, 422)
_FORMS = "alertmanager://HOST:PORT, alertmanager+https://HOST:PORT, or a webhook's https:// or http:// URL"


class Rejected(Exception):
    """The receiver will never take these notices."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST would become a GET, and count as delivered."""

    def redirect_request(self, *_: Any) -> None:
        return None


class Receiver(ABC):
    """Takes `batch_size` notices at a time, and must see each fire for `min_firing_seconds`."""

    batch_size = 1
    min_firing_seconds = 0.0

    def __init__(self, url: SplitResult) -> None:
        host = url.netloc.rpartition("@")[2]
        self.name = f"{url.scheme}://{host}"
        self._url = quote(url._replace(netloc=host, fragment="").geturl(), safe="!#$%&'()*+,/:;=?@[]")
        self._headers = {"Content-Type": "application/json", "User-Agent": "streamrobust"}
        if url.username:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        self._opener = urllib.request.build_opener(_NoRedirects)

    def wants(self, notice: Notice) -> bool:
        return True

    @abstractmethod
    def send(self, notices: Sequence[Notice]) -> None:
        """Raise ConnectionError if it is worth trying again, and otherwise `Rejected`."""

    def _post(self, body: Any) -> None:
        request = urllib.request.Request(self._url, msgspec.json.encode(body), self._headers)
        try:
            self._opener.open(request, timeout=REQUEST_SECONDS).close()
        except HTTPError as error:
            error.close()
            raise (Rejected if error.code in _BAD_CONTENT else ConnectionError)(
                f"status {error.code}"
            ) from None
        except (OSError, HTTPException, UnicodeError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            raise ConnectionError(getattr(cause, "strerror", None) or type(cause).__name__) from None


class Webhook(Receiver):
    """Gets each notice as a JSON object."""

    def wants(self, notice: Notice) -> bool:
        return notice.status != "superseded"

    def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            self._post(notice)


class Alertmanager(Receiver):
    """Gets alerts through its API, version 2."""

    batch_size = 200
    min_firing_seconds = 10.0  # it tells nobody of an alert that resolves within its route's group_wait

    def __init__(self, url: SplitResult) -> None:
        scheme = "https" if url.scheme.endswith("https") else "http"
        netloc = url.netloc if url.port or scheme == "https" else f"{url.netloc}:9093"
        super().__init__(SplitResult(scheme, netloc, url.path.rstrip("/") + "/api/v2/alerts", url.query, ""))

    def send(self, notices: Sequence[Notice]) -> None:
        now = datetime.fromtimestamp(time.time(), UTC) - CLOCK_SKEW
        self._post([_alert(notice, now) for notice in notices])


def _alert(notice: Notice, now: datetime) -> dict[str, Any]:
    labels = {"alertname": "streamrobust", "source": notice.source, "incident": notice.id}
    labels |= {"kind": notice.kind, "severity": notice.severity}
    for column, value in notice.labels.items():
        name = re.sub(r"\W", "_", column, flags=re.ASCII).strip("_") or "key"
        while name in labels or name[0].isdigit():
            name = f"key_{name}"
        labels[name] = value
    return {
        "labels": labels,
        "annotations": {"summary": notice.summary},
        "startsAt": min(notice.start or now, now),
        "endsAt": now + EXPIRY if notice.status == "firing" else now,
    } | ({"generatorURL": notice.url} if notice.url else {})


def receiver_at(url: str) -> Receiver:
    kinds: dict[str, type[Receiver]] = {"http": Webhook, "https": Webhook}
    kinds |= {"alertmanager": Alertmanager, "alertmanager+https": Alertmanager}
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in kinds and parts.hostname and parts.port != 0:
            return kinds[parts.scheme](parts)
    except ValueError:  # of the port
        pass
    raise StreamError(f"--notify takes {_FORMS}")

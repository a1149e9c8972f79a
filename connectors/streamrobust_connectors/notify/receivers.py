"""Webhooks and Alertmanager. A URL may hold a password or a token, so no message quotes one."""

import html
import math
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import SplitResult, quote

import msgspec

from .. import web
from ..names import label_name
from ..protocol import StreamError
from .pages import Notice, Page, Receipt

REQUEST_SECONDS = 10
MAX_RETRY_AFTER = 900.0
MAX_ANSWER_BYTES = 8 << 20  # Alertmanager's status holds its whole configuration.
SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")

# Alertmanager tells a receiver of a group's alerts once in its `group_interval`, 5 minutes by default, and an
# alert that is over by then is never seen firing.
MIN_FIRING_SECONDS = 315.0
REPEAT_SECONDS = 30.0  # Alertmanager forgets its alerts at a restart, and asks that they be sent again.
SAVED_EXPIRY_SECONDS = 26 * 3600.0  # A saved page stays firing while the monitor is down, until a daily run.
CLOCK_SKEW_SECONDS = 5.0  # Alertmanager ignores an earlier end that is still ahead of its own clock.

_FORMS = "alertmanager://HOST:PORT, alertmanager+https://HOST:PORT, or a webhook's https:// or http:// URL"


class Refusal(ConnectionError):
    """An answer other than success. `retry_after` is the seconds that the receiver asks for, or 0."""

    def __init__(self, status: int, retry_after: str) -> None:
        super().__init__(f"status {status}")
        self.is_of_content = status in (400, 413, 422)
        self.retry_after = 0.0
        with suppress(ValueError):
            if retry_after.isdecimal():
                seconds = float(retry_after)
            else:
                seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
            self.retry_after = min(seconds, MAX_RETRY_AFTER)


class Receiver:
    """A webhook. It gets each page once as it fires and once as it resolves, as a JSON object."""

    look_seconds = math.inf

    def __init__(self, url: SplitResult, headers: Mapping[str, str]) -> None:
        self._url = url._replace(netloc=url.netloc.rpartition("@")[2], fragment="")
        tls = ssl.create_default_context() if url.scheme == "https" else None
        self._session = web.Session(url, {"Content-Type": "application/json", **headers}, tls)

    def __str__(self) -> str:
        return f"{self._url.scheme}://{self._url.netloc}"

    def look(self) -> str | None:
        """Ask how the receiver is, if it can be asked, and return what is wrong."""
        return None

    def next_receipt(self, page: Page, last: Receipt | None, clock: float) -> Receipt | None:
        """Return the receipt for what should be sent now, if anything."""
        if last is None:
            return Receipt("firing", clock, clock)
        return None if last.status == page.notice.status else Receipt("resolved", clock, clock)

    def send(self, page: Page, receipt: Receipt, *, is_saved: bool) -> None:
        """Send a page with the receipt's status. Raises ConnectionError, or the `Refusal` that is one."""
        end = page.notice.end if receipt.status == "resolved" else None
        notice = msgspec.structs.replace(page.notice, status=receipt.status, end=end)
        # Slack has a meaning of its own for "fields", so it gets nothing but the text.
        members = {} if self._url.hostname in SLACK_HOSTS else msgspec.structs.asdict(notice)
        self._request(self._url, members | {"text": _text(notice)})

    def _request(self, url: SplitResult, body: Any = None) -> bytes:
        data, wanted = (None, MAX_ANSWER_BYTES) if body is None else (msgspec.json.encode(body), 0)
        address = quote(url.geturl(), "!#$%&'()*+,/:;=?@[]")
        response, answer = self._session.request(address, data, REQUEST_SECONDS, wanted)
        if not 200 <= response.status < 300:
            raise Refusal(response.status, response.headers.get("Retry-After", "").strip())
        return answer


def _text(notice: Notice) -> str:
    """Write a chat's message in Slack's markup, in which only &, < and > must be escaped."""
    lines = [f"{'Resolved' if notice.status == 'resolved' else notice.severity.title()}: {notice.summary}"]
    lines += [f"Keys: {notice.listed_keys}"] * (notice.members > 1)
    text = html.escape("\n".join(lines), quote=False)
    return text + (f"\n<{html.escape(notice.url, quote=False)}|Open the incident>" if notice.url else "")


class _Status(msgspec.Struct):
    uptime: datetime


class Alertmanager(Receiver):
    """Gets alerts through its API, version 2."""

    look_seconds = REPEAT_SECONDS

    def __init__(self, url: SplitResult, headers: Mapping[str, str]) -> None:
        scheme = "https" if url.scheme.endswith("https") else "http"
        netloc = url.netloc if url.port or scheme == "https" else f"{url.netloc}:9093"
        prefix = re.sub(r"(/api/v2(/alerts)?)?/*$", "", url.path)
        super().__init__(SplitResult(scheme, netloc, prefix, url.query, ""), headers)
        self._started: float | None = None

    def look(self) -> str | None:
        try:
            status = msgspec.json.decode(self._request(self._api("status")), type=_Status)
        except (ConnectionError, msgspec.DecodeError) as error:
            return str(error) if isinstance(error, ConnectionError) else "its answer is not Alertmanager's"
        self._started = status.uptime.timestamp()
        return None

    def next_receipt(self, page: Page, last: Receipt | None, clock: float) -> Receipt | None:
        """Keep each status up until Alertmanager has run long enough to pass it on."""
        if last is None:
            return Receipt("firing", clock, clock)
        passed_on, may_repeat = last.since + MIN_FIRING_SECONDS, clock >= last.repeated + REPEAT_SECONDS
        if self._started is not None and last.since < self._started < min(passed_on, clock):
            return Receipt(last.status, clock, clock)
        if last.status == "resolved":  # One that does not say when it started may have forgotten.
            may_repeat &= self._started is None and clock < passed_on
        elif not page.is_firing and clock >= passed_on:
            return Receipt("resolved", clock, clock)
        return Receipt(last.status, last.since, clock) if may_repeat else None

    def send(self, page: Page, receipt: Receipt, *, is_saved: bool) -> None:
        # An alert starts when it is sent. An older one would be passed on at once, without the `group_wait`
        # in which the pages of other partitions join it.
        start = receipt.since
        if receipt.status == "resolved":
            start, end = start - MIN_FIRING_SECONDS, start - CLOCK_SKEW_SECONDS
        elif page.is_firing:
            end = receipt.repeated + (SAVED_EXPIRY_SECONDS if is_saved else MIN_FIRING_SECONDS)
        else:  # It then resolves by itself, even if this run has ended.
            end = start + MIN_FIRING_SECONDS
        times = {"startsAt": datetime.fromtimestamp(start, UTC), "endsAt": datetime.fromtimestamp(end, UTC)}
        self._request(self._api("alerts"), [_alert(page.notice) | times])

    def _api(self, name: str) -> SplitResult:
        return self._url._replace(path=f"{self._url.path}/api/v2/{name}")


def _alert(notice: Notice) -> dict[str, Any]:
    labels = {"alertname": "streamrobust", "source": notice.source, "incident": notice.id}
    labels |= {"kind": notice.kind, "severity": notice.severity}
    for column, value in notice.labels.items():
        labels[label_name(column, labels)] = value
    annotations = {"summary": notice.summary}
    annotations |= {"keys": notice.listed_keys} if notice.members > 1 else {}
    annotations |= {"start": msgspec.to_builtins(notice.start)} if notice.start else {}
    return {"labels": labels, "annotations": annotations} | (
        {"generatorURL": notice.url} if notice.url else {}
    )


_KINDS: dict[str, type[Receiver]] = {"http": Receiver, "https": Receiver}
_KINDS |= {"alertmanager": Alertmanager, "alertmanager+https": Alertmanager}


def receivers_at(urls: list[str], headers: Mapping[str, str]) -> list[Receiver]:
    """Give each receiver the headers that are meant for it: those named "NAME", or "HOST NAME"."""
    places = [web.checked_url(url, _KINDS, f"--notify takes {_FORMS}") for url in urls]
    hosts = {place.hostname for place in places}
    own: dict[str | None, dict[str, str]] = {host: {} for host in hosts}
    for spelt, value in headers.items():
        host, _, name = spelt.strip().rpartition(" ")
        if host.lower() not in hosts and (host or len(hosts) > 1):
            raise StreamError(
                "a header or a token must not reach the wrong receiver: put one of "
                f"{', '.join(sorted(map(str, hosts)))} and a space before it"
            )
        own[host.lower() or places[0].hostname][name] = value
    return [_KINDS[place.scheme](place, own[place.hostname]) for place in places]

"""What is read of an incident, what a receiver is told of its group, and what is saved of that."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Protocol, cast

import msgspec
from msgspec.structs import replace

MAX_KEYS = 20  # A notice names so many of an outage's keys. Its link leads to the rest.

Status = Literal["firing", "resolved"]

_EPOCH = datetime.fromtimestamp(0, UTC)


class Incident(Protocol):
    """A monitor's record of an incident, which is a `msgspec.Struct`. Times are in microseconds."""

    row: int
    time: int | None
    partition: int | None
    key: str
    labels: Mapping[str, str]
    tags: Mapping[str, str]
    id: str
    group: str
    members: int
    shared: Mapping[str, str]
    status: str
    first_kind: str
    severity: str
    start: int
    end: int | None
    fields: Sequence[Any]
    summary: str


class Notice(msgspec.Struct, frozen=True, kw_only=True):
    """A group of incidents at one severity, as a webhook gets it."""

    id: str
    status: Status = "firing"
    severity: str
    kind: str
    source: str
    labels: dict[str, str]
    summary: str
    fields: list[dict[str, Any]]
    members: int = 1
    shared: dict[str, str] = {}
    keys: list[str] = []
    start: datetime | None
    end: datetime | None = None
    url: str | None

    @property
    def listed_keys(self) -> str:
        more = self.members - len(self.keys)
        return ", ".join(self.keys) + f" and {more:,} more" * (more > 0)


class Receipt(msgspec.Struct, frozen=True):
    """The status that a receiver has of a page, since when, and when it was last sent. Times are Unix's."""

    status: Status
    since: float
    repeated: float


class Page(msgspec.Struct, frozen=True):
    """A notice and its fate.

    Attributes
    ----------
    receipts
        By receiver, with None for one that has taken nothing yet. Each outbox writes its own entry.
    changed
        When it last fired or came to an end.
    reopened
        Since when its group has been open again, though the page is resolved.
    """

    notice: Notice
    receipts: dict[str, Receipt | None]
    changed: float
    reopened: float | None = None

    @property
    def is_firing(self) -> bool:
        return self.notice.status == "firing"

    @property
    def is_settled(self) -> bool:
        return not self.is_firing and all(it and it.status == "resolved" for it in self.receipts.values())


class CaughtUp(msgspec.Struct, frozen=True):
    """When a run first caught up: the clock's time, its position, and the rows' time where news begins."""

    at: float
    position: int
    time: float | None


class Ledger(msgspec.Struct):
    """What notification saves of one stream. The pages, oldest first, reflect its rows before `position`."""

    pages: dict[str, Page] = {}
    position: int = 0
    caught_up: CaughtUp | None = None


def page_name(record: Incident) -> str:
    return f"{record.group}/{record.severity}"


def first_notice(leader: Incident, source: str, url: str | None) -> Notice:
    """Describe a group by its leader. Alertmanager knows an alert by its labels, so those never change."""
    return Notice(
        id=leader.group,
        severity=leader.severity,
        kind=leader.first_kind,
        source=source,
        labels={**leader.tags, **leader.labels},
        summary="",
        fields=[],
        keys=[leader.key] if leader.key else [],
        start=None if leader.time is None else _time(leader.start),
        url=url,
    )


def updated(notice: Notice, record: Incident, leader: Incident | None) -> Notice:
    """Take in a member's record. The summary is that of the `leader`, where it is known."""
    if record.key and record.key not in notice.keys and len(notice.keys) < MAX_KEYS:
        notice = replace(notice, keys=[*notice.keys, record.key])
    if record.members >= notice.members:
        notice = replace(notice, members=record.members, shared=dict(record.shared))
    if leader:
        summary = replace(cast(Any, leader), members=notice.members, shared=notice.shared).summary
        summary = summary if leader.key else f"{notice.source}: {summary}"
        notice = replace(notice, summary=summary, fields=msgspec.to_builtins(leader.fields))
    if record.status == "closed" and record.time is not None and record.end is not None:
        notice = replace(notice, end=_time(record.end))
    return notice


def _time(microseconds: int) -> datetime | None:
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return None

"""What a receiver is told of an incident."""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import msgspec

Record = Any  # a monitor's `Incident`

_EPOCH = datetime.fromtimestamp(0, UTC)


class Notice(msgspec.Struct, frozen=True):
    """An incident at one severity. It is "superseded" when the incident goes on at another."""

    id: str
    status: Literal["firing", "resolved", "superseded"]
    severity: str
    kind: str
    source: str
    labels: dict[str, str]
    summary: str
    fields: list[dict[str, Any]]
    start: datetime | None
    end: datetime | None
    url: str | None

    @property
    def alert(self) -> tuple[str, str]:
        """What one notice fires and a later one ends."""
        return self.id, self.severity


def notice_of(record: Record, source: str, url: str | None) -> Notice:
    closed, timed = record.status == "closed", record.time is not None
    return Notice(
        id=record.id,
        status="resolved" if closed else "firing",
        severity=record.severity,
        kind=record.first_kind,  # to Alertmanager, another kind would be another alert
        source=source,
        labels=record.labels,
        summary=record.summary if record.key else f"{source}: {record.summary}",
        fields=msgspec.to_builtins(record.fields),
        start=_time(record.start) if timed else None,
        end=_time(record.end) if timed and closed else None,
        url=url,
    )


def _time(microseconds: int) -> datetime | None:
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return None

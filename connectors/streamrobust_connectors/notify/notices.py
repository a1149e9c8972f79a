"""What a receiver is told of an incident."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import msgspec

Record = Mapping[str, Any]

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


def notice_of(record: Record, source: str, run: str, url: str | None) -> Notice:
    """Describe an incident's record. Its `id` is the same wherever `source` and `run` are."""
    identity = msgspec.json.encode([source, run, record["id"]])
    closed, timed = record["status"] == "closed", record["start"] != record["start_row"]
    reasons = "; ".join(map(_absence if record["kind"] == "missing" else _reason, record["fields"]))
    return Notice(
        id=hashlib.sha256(identity).hexdigest()[:16],
        status="resolved" if closed else "firing",
        severity=record.get("severity", "warning"),
        kind=record["first_kind"],  # to Alertmanager, another kind would be another alert
        source=source,
        labels=record["labels"],
        summary=f"{record['key'] or source}: {record['kind']}" + (f" ({reasons})" if reasons else ""),
        fields=record["fields"],
        start=_time(record["start"]) if timed else None,
        end=_time(record["end"]) if timed and closed else None,
        url=url,
    )


def _time(microseconds: int) -> datetime | None:
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return None


def _absence(item: Record) -> str:
    """A gap or a silent key names the time's column, which has no entry for a value."""
    return f"{item['field']} has no value" if "value" in item else "no rows"


def _reason(item: Record) -> str:
    """Write "heat is 95, expected 60", with enough digits to tell the two apart."""
    name, value, expected = item["field"], item.get("value"), item.get("expected")
    if category := item.get("category"):
        return f"{name} is {category}, which is rare"
    if value is None:
        return str(name)
    if expected is None:
        return f"{name} is {value:.6g}"
    digits = next((n for n in range(5, 16) if f"{value:.{n}g}" != f"{expected:.{n}g}"), 5) + 1
    return f"{name} is {value:.{digits}g}, expected {expected:.{digits}g}"

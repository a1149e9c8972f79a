"""The one record of an incident, which the output, the dashboard, the notifier and the backtest all read."""

from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

from ..scoring.explanations import Reason

Kind = Literal["outlier", "change of regime", "stuck", "missing"]
Status = Literal["open", "ongoing", "closed"]
Severity = Literal["warning", "critical"]
KINDS = get_args(Kind)


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    """How an incident stands at one row. Times are in microseconds since 1970.

    Attributes
    ----------
    row, time
        Where and when the record was written. `time` is None if the monitor has no time.
    partition
        The partition of a topic in which rows count, or None.
    key, labels, tags
        The key, the value of each of its columns, and those of the other columns that describe it.
    id
        No other incident has it. It follows from the rows alone, so a replay gives it again.
    incident
        Its number among those of its key.
    group, members, shared
        The `id` of the incident that leads its outage, or its own; the number of keys in that outage so far;
        and the labels and tags that they all have. `group` changes at most once, on turning critical.
    first_kind
        The kind that it had when it reached its severity.
    start, end, start_row, end_row
        Its first and last row. Without a time, `start` and `end` are rows too. An "open" one has no end.
    alerts, peak_score
        The number of its rows that were alerts, and their highest score.
    magnitude
        The worst that it has been. It is critical from 1 / sensitivity.
    fields
        The fields at fault, the worst first. Where rows are missing, that is the time's column.
    """

    row: int
    time: int | None = None
    partition: int | None = None
    key: str = ""
    labels: dict[str, str] = {}
    tags: dict[str, str] = {}
    id: str
    incident: int
    group: str
    members: int = 1
    shared: dict[str, str] = {}
    status: Status
    kind: Kind
    first_kind: Kind
    severity: Severity
    start: int
    end: int | None
    start_row: int
    end_row: int | None
    alerts: int = 0
    peak_score: float = 0.0
    magnitude: float = 0.0
    fields: list[Reason] = []
    lacks_rows: bool = False

    @property
    def is_critical(self) -> bool:
        return self.severity == "critical"

    @property
    def summary(self) -> str:
        """One line for a person, such as "pump-7: outlier (heat is 95, expected 60.25)"."""
        reasons = "no rows" if self.lacks_rows else "; ".join(map(str, self.fields))
        text = f"{self.key}: " * bool(self.key) + self.kind + f" ({reasons})" * bool(reasons)
        if self.members > 1:
            shared = ", ".join(f"{name}={value}" for name, value in self.shared.items())
            text += f", among {self.members:,} keys" + f" with {shared}" * bool(shared)
        return text


def pages(records: Iterable[Incident]) -> list[Incident]:
    """Return each group's first critical record."""
    first: dict[str, Incident] = {}
    for record in records:
        if record.is_critical:
            first.setdefault(record.group, record)
    return list(first.values())

"""An incident, and the records that are written of it."""

import math
from typing import Any, ClassVar

import msgspec

from streamrobust.saving.versions import Migrations

from ..scoring.explanations import MOST_FIELDS

Item = dict[str, Any]
Record = dict[str, Any]
OUTLIER, REGIME, STUCK, MISSING = "outlier", "change of regime", "stuck", "missing"

Moment = tuple[int, float]  # a row, and its time in seconds or NaN


class Incident(msgspec.Struct):
    """`weights` say how much each of `fields` matters, and `slots` which fields a fault is in now."""

    number: int
    kind: str
    start: Moment
    end: Moment
    slots: list[int] = []
    fields: list[Item] = []
    weights: list[float] = []
    alerts: int = 0
    peak: float = 0.0
    critical: bool = False
    fresh: float = -math.inf  # the key's count of rows when it opened or turned critical
    told_peak: float = 0.0
    first_kind: str = ""  # when it opened or turned critical

    _migrations: ClassVar[Migrations] = (
        lambda old: (
            old | {"weights": [item.get("share") or 1.0 for item in old["fields"]], "told_peak": old["peak"]}
        ),
    )

    def escalate(self, rows: float) -> None:
        self.critical, self.fresh, self.first_kind = True, float(rows), self.kind

    def note(self, item: Item, weight: float) -> None:
        """Keep each field's greatest departure, and the fields that matter most."""
        names = [known["field"] for known in self.fields]
        if item["field"] in names:
            at = names.index(item["field"])
            known, weight = self.fields.pop(at), max(weight, self.weights.pop(at))
            item = max(known, item, key=_departure)
        at = sum(other >= weight for other in self.weights)
        self.fields = [*self.fields[:at], item, *self.fields[at:]][:MOST_FIELDS]
        self.weights = [*self.weights[:at], weight, *self.weights[at:]][:MOST_FIELDS]

    def record(self, row: int, status: str) -> Record:
        start, end = (at if math.isnan(time) else round(time * 1e6) for at, time in (self.start, self.end))
        fields, whole = list(self.fields), sum(self.weights)
        if self.kind in (OUTLIER, REGIME) and whole:
            fields = [
                item | {"share": weight / whole} for item, weight in zip(fields, self.weights, strict=True)
            ]
        return {
            "row": row,
            "incident": self.number,
            "status": status,
            "kind": self.kind,
            "first_kind": self.first_kind or self.kind,
            "start": start,
            "end": None if status == "open" else end,
            "start_row": self.start[0],
            "end_row": None if status == "open" else self.end[0],
            "alerts": self.alerts,
            "peak_score": self.peak,
            "severity": "critical" if self.critical else "warning",
            "fields": fields,
        }


def _departure(item: Item) -> float:
    return 0.0 if None in (item.get("value"), item.get("expected")) else abs(item["value"] - item["expected"])

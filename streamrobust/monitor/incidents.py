"""One key's alerts and faults, gathered into incidents that open and close."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from .bursts import Burst
from .explanations import EXPLANATION, LEAST_SHARE, Item, explain_row
from .faults import MISSING, STUCK, Runs, Silences, advance
from .scorer import Sheet
from .times import TIME

OUTLIER, REGIME = "outlier", "change of regime"
FAULTS = {STUCK: "stuck", MISSING: "missing"}
SUSTAINING_SCORE = 3.0  # along time, scores fall to this once a shift is no longer new, whatever the rate

Record = dict[str, Any]


def incident_schema(*, keyed: bool, timed: bool) -> pa.Schema:
    """Return the columns of incidents. Without a time, `start` and `end` are rows."""
    moment = TIME if timed else pa.int64()
    columns = {"row": pa.int64()} | ({"key": pa.string()} if keyed else {})
    columns |= {"incident": pa.int64(), "status": pa.string(), "kind": pa.string()}
    columns |= {"start": moment, "end": moment, "start_row": pa.int64(), "end_row": pa.int64()}
    return pa.schema(columns | {"alerts": pa.int64(), "peak_score": pa.float64(), "fields": EXPLANATION})


@dataclass
class _Incident:
    number: int
    kind: str
    start: tuple[int, float]
    end: tuple[int, float]
    slots: list[int]  # the faulty fields, or the one that led the first alert
    fields: list[Item] = field(default_factory=list)
    alerts: int = 0
    peak: float = 0.0

    def record(self, row: int, status: str) -> Record:
        start, end = (at if math.isnan(time) else round(time * 1e6) for at, time in (self.start, self.end))
        return {
            "row": row,
            "incident": self.number,
            "status": status,
            "kind": self.kind,
            "start": start,
            "end": None if status == "open" else end,
            "start_row": self.start[0],
            "end_row": None if status == "open" else self.end[0],
            "alerts": self.alerts,
            "peak_score": self.peak,
            "fields": self.fields,
        }


def _extend(incident: _Incident, burst: Burst, sheet: Sheet, i: int) -> None:
    slot = incident.slots[0]
    leads = bool(sheet.shares[i].argmax() == slot)
    burst.add_alert(sheet.values.item(i, slot), sheet.expected.item(i, slot), leads=leads)
    incident.end, incident.kind = sheet.moment(i), REGIME if burst.is_lasting else OUTLIER


class Incidents:
    """The open incidents of one key: at most one run of alerts, and any number of faults."""

    def __init__(self) -> None:
        self.count = 0
        self._runs, self._silences = Runs(), Silences()
        self._faults: list[_Incident] = []
        self._alerting: tuple[_Incident, Burst] | None = None
        self._last = (0, math.nan)

    def follow(self, sheet: Sheet, at: slice, time_name: str) -> list[Record]:
        """Take in a key's rows, and return a record for each incident that they open or close."""
        runs, start, stop = self._runs, at.start, at.stop
        if len(sheet.names) > len(runs.value):
            runs.resize("fields", len(sheet.names))
        columns = sheet.values, sheet.positions, sheet.times, sheet.scores, sheet.threshold
        records: list[Record] = []
        while (i := advance(runs, self._silences, *columns, start, stop)) < stop:
            records += self._stay_quiet(sheet, start, i)
            is_news = sheet.scores[i] >= sheet.threshold and not self._blame_fault(sheet, i)
            if runs.changed:
                before = sheet.moment(i - 1) if i > at.start else self._last
                records += self._follow_faults(sheet, i, before, time_name)
                is_news = is_news and not self._blame_fault(sheet, i)
            records += self._alert(sheet, i) if is_news else self._stay_quiet(sheet, i, i + 1)
            start = i + 1
        self._last = sheet.moment(stop - 1)
        return records + self._stay_quiet(sheet, start, stop)

    def unfinished(self, row: int) -> list[Record]:
        """Return a record for each incident that is still open."""
        if not self._faults and not self._alerting:
            return []
        incidents = [replace(fault, end=self._last) for fault in self._faults]
        incidents += [self._alerting[0]] if self._alerting else []
        return [incident.record(row, "ongoing") for incident in sorted(incidents, key=lambda i: i.number)]

    def _open(self, kind: str, start: tuple[int, float], slots: list[int]) -> _Incident:
        self.count += 1
        return _Incident(self.count, kind, start, start, slots)

    def _blame_fault(self, sheet: Sheet, i: int) -> bool:
        """Count an alert towards the open fault of its leading field, if there is one."""
        for fault in self._faults:
            if fault.kind == FAULTS[STUCK] and sheet.shares[i].argmax() in fault.slots:
                fault.alerts, fault.peak = fault.alerts + 1, max(fault.peak, sheet.scores.item(i))
                return True
        return False

    def _alert(self, sheet: Sheet, i: int) -> list[Record]:
        lead, score = int(sheet.shares[i].argmax()), sheet.scores.item(i)
        values, expected, shares = (rows[i].tolist() for rows in (sheet.values, sheet.expected, sheet.shares))
        if self._alerting is None:
            burst = Burst(sheet.timed, expected[lead], rising=values[lead] > expected[lead])
            self._alerting = self._open(OUTLIER, sheet.moment(i), [lead]), burst
        incident, burst = self._alerting
        incident.alerts += 1
        if score > incident.peak and (incident.alerts == 1 or shares[incident.slots[0]] >= LEAST_SHARE):
            incident.fields = explain_row(sheet.names, values, expected, shares)
        incident.peak = max(incident.peak, score)
        _extend(incident, burst, sheet, i)
        return [incident.record(incident.end[0], "open")] if incident.alerts == 1 else []

    def _stay_quiet(self, sheet: Sheet, start: int, stop: int) -> list[Record]:
        if self._alerting is None or start == stop:
            return []
        incident, burst = self._alerting
        while sheet.timed and not burst.quiet and start < stop and sheet.scores[start] >= SUSTAINING_SCORE:
            if sheet.shares[start].argmax() != incident.slots[0]:
                break
            _extend(incident, burst, sheet, start)
            start += 1
        stop = min(stop, start + burst.quiet_needed)
        burst.add_quiet(sheet.values[start:stop, incident.slots[0]].tolist())
        if burst.quiet_needed:
            return []
        incident.kind = REGIME if burst.stayed else OUTLIER
        self._alerting = None
        return [incident.record(sheet.positions.item(stop - 1), "closed")]

    def _follow_faults(self, sheet: Sheet, i: int, before: tuple[int, float], time_name: str) -> list[Record]:
        row = sheet.positions.item(i)
        records = []
        if self._silences.gap:
            silence = self._open(FAULTS[MISSING], (before[0], float(sheet.times[i] - self._silences.gap)), [])
            silence.end, silence.fields = sheet.moment(i), [{"field": time_name}]
            records += [silence.record(row, "open"), silence.record(row, "closed")]
        for kind, name in FAULTS.items():
            faulty = set(np.flatnonzero(self._runs.faulty[kind]).tolist())
            for fault in [fault for fault in self._faults if fault.kind == name]:
                fault.slots = [slot for slot in fault.slots if slot in faulty]
                faulty.difference_update(fault.slots)
                if not fault.slots:
                    self._faults.remove(fault)
                    fault.end = before
                    records.append(fault.record(row, "closed"))
            if faulty:
                records += self._begin_fault(sheet, row, kind, sorted(faulty))
        return records

    def _begin_fault(self, sheet: Sheet, row: int, kind: int, slots: list[int]) -> list[Record]:
        """Open a fault. Alerts that a stuck field has already set off turn out to have been its start."""
        runs = self._runs
        first = min(slots, key=lambda slot: runs.start_row[kind, slot])
        start = int(runs.start_row[kind, first]), float(runs.start_time[kind, first])
        known = self._alerting[0] if kind == STUCK and self._alerting else None
        if known and known.slots[0] in slots and known.start[0] >= start[0]:
            fault, self._alerting = known, None
            fault.kind, fault.slots, fault.start = FAULTS[kind], slots, start
        else:
            fault = self._open(FAULTS[kind], start, slots)
        values = runs.value.tolist() if kind == STUCK else [None] * len(sheet.names)
        fault.fields = [{"field": sheet.names[slot], "value": values[slot]} for slot in slots]
        self._faults.append(fault)
        return [] if fault is known else [fault.record(row, "open")]

    def export(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "runs": self._runs.export(),
            "silences": self._silences.export(),
            "faults": [asdict(fault) for fault in self._faults],
            "alerting": self._alerting and [asdict(part) for part in self._alerting],
            "last": self._last,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.count, self._last = saved["count"], saved["last"]
        self._runs.restore(saved["runs"])
        self._silences.restore(saved["silences"])
        self._faults = [_Incident(**fault) for fault in saved["faults"]]
        if alerting := saved["alerting"]:
            self._alerting = _Incident(**alerting[0]), Burst(**alerting[1])

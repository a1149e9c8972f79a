"""One key's alerts and faults, gathered into incidents that open and close."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .cells import Floats, Ints
from .explanations import EXPLANATION, Item, explain_row
from .faults import MISSING, STUCK, Runs, Silences, advance
from .keyed import TIME

OUTLIER, REGIME = "outlier", "change of regime"
FAULTS = {STUCK: "stuck", MISSING: "missing"}
FEWEST_QUIET, MOST_QUIET = 30, 300  # rows without an alert close an incident: as many as it has lasted
REGIME_ALERTS = 3  # after fewer, a value that stays near theirs is as likely to be following its cycle
REGIME_SHARE = 0.75  # of the quiet rows, nearer to the alerts than to what was expected before them

Record = dict[str, Any]


def incident_schema(*, keyed: bool, timed: bool) -> pa.Schema:
    """Return the columns of incidents. Without a time, `start` and `end` are rows."""
    moment = TIME if timed else pa.int64()
    columns = {"row": pa.int64()} | ({"key": pa.string()} if keyed else {})
    columns |= {"incident": pa.int64(), "status": pa.string(), "kind": pa.string()}
    columns |= {"start": moment, "end": moment, "start_row": pa.int64(), "end_row": pa.int64()}
    return pa.schema(columns | {"alerts": pa.int64(), "peak_score": pa.float64(), "fields": EXPLANATION})


class Seen(NamedTuple):
    """The scored rows of one key. Times are in seconds, and NaN if there are none."""

    names: tuple[str, ...]
    positions: Ints
    times: Floats
    values: Floats
    scores: Floats
    expected: Floats
    shares: Floats

    def part(self, at: slice) -> "Seen":
        arrays = self.values[at], self.scores[at], self.expected[at], self.shares[at]
        return Seen(self.names, self.positions[at], self.times[at], *arrays)

    def moment(self, i: int) -> tuple[int, float]:
        return int(self.positions[i]), float(self.times[i])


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


@dataclass
class _Burst:
    """What tells when a run of alerts is over, and whether its leading field came back."""

    baseline: float
    level: float = 0.0  # the field's mean over the alerts
    rows: int = 0
    quiet: int = 0
    quiet_away: int = 0


class Incidents:
    """The open incidents of one key: at most one run of alerts, and any number of faults."""

    def __init__(self) -> None:
        self.count = 0
        self._runs, self._silences = Runs(), Silences()
        self._faults: list[_Incident] = []
        self._alerting: tuple[_Incident, _Burst] | None = None
        self._last = (0, math.nan)

    def follow(self, seen: Seen, threshold: float, time_name: str) -> list[Record]:
        """Take in rows, and return a record for each incident that they open or close."""
        if len(seen.names) > len(self._runs.value):
            self._runs.resize("fields", len(seen.names))
        records: list[Record] = []
        start = 0
        while start < len(seen.scores):
            change = advance(self._runs, self._silences, seen.values, seen.positions, seen.times, start)
            records += self._follow_alerts(seen, threshold, start, change)
            if change < len(seen.scores):
                records += self._follow_faults(seen, change, time_name)
                records += self._follow_alerts(seen, threshold, change, change + 1)
            start = change + 1
        self._last = seen.moment(-1)
        return records

    def unfinished(self, row: int) -> list[Record]:
        """Return a last record for each incident that is still open."""
        records = (
            [incident.record(row, "ongoing") for incident in self._alerting[:1]] if self._alerting else []
        )
        for fault in self._faults:
            records.append(replace(fault, end=self._last).record(row, "ongoing"))
        return sorted(records, key=lambda record: record["incident"])

    def _open(self, kind: str, start: tuple[int, float], slots: list[int]) -> _Incident:
        self.count += 1
        return _Incident(self.count, kind, start, start, slots)

    def _follow_alerts(self, seen: Seen, threshold: float, start: int, stop: int) -> list[Record]:
        records = []
        for i in (start + np.flatnonzero(seen.scores[start:stop] >= threshold)).tolist():
            lead = int(seen.shares[i].argmax())
            fault = next((fault for fault in self._faults if lead in fault.slots), None)
            if fault:
                fault.alerts, fault.peak = fault.alerts + 1, max(fault.peak, float(seen.scores[i]))
            else:
                records += self._stay_quiet(seen, start, i) + self._alert(seen, i, lead)
                start = i + 1
        return records + self._stay_quiet(seen, start, stop)

    def _alert(self, seen: Seen, i: int, lead: int) -> list[Record]:
        if self._alerting is None:
            self._alerting = (
                self._open(OUTLIER, seen.moment(i), [lead]),
                _Burst(float(seen.expected[i, lead])),
            )
        incident, burst = self._alerting
        incident.alerts, incident.end = incident.alerts + 1, seen.moment(i)
        if seen.scores[i] > incident.peak:
            incident.peak = float(seen.scores[i])
            incident.fields = explain_row(seen.names, seen.values[i], seen.expected[i], seen.shares[i])
        if not math.isnan(value := float(seen.values[i, incident.slots[0]])):
            burst.level += value / incident.alerts - burst.level / incident.alerts
        burst.rows, burst.quiet, burst.quiet_away = burst.rows + burst.quiet + 1, 0, 0
        return [incident.record(incident.end[0], "open")] if incident.alerts == 1 else []

    def _stay_quiet(self, seen: Seen, start: int, stop: int) -> list[Record]:
        if self._alerting is None or start == stop:
            return []
        incident, burst = self._alerting
        needed = min(max(burst.rows, FEWEST_QUIET), MOST_QUIET)
        stop = min(stop, start + needed - burst.quiet)
        halves = seen.values[start:stop, incident.slots[0]] / 2  # whose differences cannot overflow
        burst.quiet_away += int((abs(halves - burst.level / 2) < abs(halves - burst.baseline / 2)).sum())
        burst.quiet += stop - start
        if burst.quiet < needed:
            return []
        if incident.alerts >= REGIME_ALERTS and burst.quiet_away >= REGIME_SHARE * burst.quiet:
            incident.kind = REGIME
        self._alerting = None
        return [incident.record(int(seen.positions[stop - 1]), "closed")]

    def _follow_faults(self, seen: Seen, i: int, time_name: str) -> list[Record]:
        row, before = int(seen.positions[i]), seen.moment(i - 1) if i else self._last
        records = []
        if self._silences.gap:
            silence = self._open(FAULTS[MISSING], (before[0], float(seen.times[i] - self._silences.gap)), [])
            silence.end, silence.fields = seen.moment(i), [{"field": time_name}]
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
                records += self._begin_fault(seen, row, kind, sorted(faulty))
        return records

    def _begin_fault(self, seen: Seen, row: int, kind: int, slots: list[int]) -> list[Record]:
        """Open a fault. Alerts that a stuck field has already set off turn out to have been its start."""
        runs = self._runs
        first = min(slots, key=lambda slot: runs.start_row[kind, slot])
        start = int(runs.start_row[kind, first]), float(runs.start_time[kind, first])
        known = self._alerting[0] if kind == STUCK and self._alerting else None
        if known and known.slots[0] in slots:
            fault, self._alerting = known, None
            fault.kind, fault.slots = FAULTS[kind], slots
            fault.start = start if start[0] < fault.start[0] else fault.start
        else:
            fault = self._open(FAULTS[kind], start, slots)
        values = runs.value.tolist() if kind == STUCK else [None] * len(seen.names)
        fault.fields = [{"field": seen.names[slot], "value": values[slot]} for slot in slots]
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
            self._alerting = _Incident(**alerting[0]), _Burst(**alerting[1])

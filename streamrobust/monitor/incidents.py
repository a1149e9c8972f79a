"""One key's alerts and faults, gathered into incidents that open and close."""

import math

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from .bursts import Burst
from .explanations import EXPLANATION, LEAST_SHARE, Item
from .faults import MISSING, STUCK, Runs, Silences, advance
from .scorer import ScoreBuffer
from .stages import KeyStage, Models, Record, Stretch
from .times import TIME

OUTLIER, REGIME = "outlier", "change of regime"
FAULTS = {STUCK: "stuck", MISSING: "missing"}
CATEGORY = -1  # in place of the slot of a field
SUSTAINING_SCORE = 3.0  # along time, scores fall to this once a shift is no longer new, whatever the rate


def incident_types(*, timed: bool) -> dict[str, pa.DataType]:
    """Return the columns of incidents. Without a time, `start` and `end` are rows."""
    moment = TIME if timed else pa.int64()
    columns = {"incident": pa.int64(), "status": pa.string(), "kind": pa.string()}
    columns |= {"start": moment, "end": moment, "start_row": pa.int64(), "end_row": pa.int64()}
    return columns | {"alerts": pa.int64(), "peak_score": pa.float64(), "fields": EXPLANATION}


class _Incident(msgspec.Struct):
    number: int
    kind: str
    start: tuple[int, float]
    end: tuple[int, float]
    slots: list[int]  # the faulty fields, or the one that led the first alert
    fields: list[Item] = []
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


def _lead(found: ScoreBuffer, i: int) -> int:
    return CATEGORY if i in found.categories or not found.names else int(found.shares[i].argmax())


def _reading(found: ScoreBuffer, i: int, slot: int) -> tuple[float, float]:
    return (math.nan, math.nan) if slot < 0 else (found.values.item(i, slot), found.expected.item(i, slot))


def _extend(incident: _Incident, burst: Burst, found: ScoreBuffer, i: int) -> None:
    burst.add_alert(*_reading(found, i, incident.slots[0]), leads=_lead(found, i) == incident.slots[0])
    incident.end, incident.kind = found.moment(i), REGIME if burst.is_lasting else OUTLIER


class Incidents(msgspec.Struct):
    """The open incidents of one key: at most one run of alerts, and any number of faults."""

    count: int = 0
    runs: Runs = msgspec.field(default_factory=Runs)
    silences: Silences = msgspec.field(default_factory=Silences)
    faults: list[_Incident] = []
    alerting: tuple[_Incident, Burst] | None = None
    last: tuple[int, float] = (0, math.nan)

    def follow(self, found: ScoreBuffer, at: slice, time_name: str) -> list[Record]:
        """Take in a key's rows, and return a record for each incident that they open or close."""
        runs, start, stop = self.runs, at.start, at.stop
        if len(found.names) > len(runs.value):
            runs.resize("fields", len(found.names))
        columns = found.values, found.positions, found.times, found.scores, found.threshold
        records: list[Record] = []
        if not all(fault.slots for fault in self.faults):
            row, gone = found.positions.item(start), [fault for fault in self.faults if not fault.slots]
            records += [replace(fault, end=self.last).record(row, "closed") for fault in gone]
            self.faults = [fault for fault in self.faults if fault.slots]
        while (i := advance(runs, self.silences, *columns, start, stop)) < stop:
            records += self._stay_quiet(found, start, i)
            is_news = found.scores[i] >= found.threshold and not self._blame_fault(found, i)
            if runs.changed:
                before = found.moment(i - 1) if i > at.start else self.last
                records += self._follow_faults(found, i, before, time_name)
                is_news = is_news and not self._blame_fault(found, i)
            records += self._alert(found, i) if is_news else self._stay_quiet(found, i, i + 1)
            start = i + 1
        self.last = found.moment(stop - 1)
        return records + self._stay_quiet(found, start, stop)

    def unfinished(self, row: int) -> list[Record]:
        """Return a record for each incident that is still open."""
        if not self.faults and not self.alerting:
            return []
        incidents = [replace(fault, end=self.last) for fault in self.faults]
        incidents += [self.alerting[0]] if self.alerting else []
        return [incident.record(row, "ongoing") for incident in sorted(incidents, key=lambda i: i.number)]

    def _open(self, kind: str, start: tuple[int, float], slots: list[int]) -> _Incident:
        self.count += 1
        return _Incident(self.count, kind, start, start, slots)

    def _blame_fault(self, found: ScoreBuffer, i: int) -> bool:
        """Count an alert towards the open fault of its leading field, if there is one."""
        for fault in self.faults:
            if fault.kind == FAULTS[STUCK] and _lead(found, i) in fault.slots:
                fault.alerts, fault.peak = fault.alerts + 1, max(fault.peak, found.scores.item(i))
                return True
        return False

    def _alert(self, found: ScoreBuffer, i: int) -> list[Record]:
        lead, score = _lead(found, i), found.scores.item(i)
        if self.alerting is None:
            value, expected = _reading(found, i, lead)
            burst = Burst(found.timed, expected, rising=value > expected)
            self.alerting = self._open(OUTLIER, found.moment(i), [lead]), burst
        incident, burst = self.alerting
        incident.alerts += 1
        slot = incident.slots[0]
        if score > incident.peak and (lead == slot or (slot >= 0 and found.shares[i, slot] >= LEAST_SHARE)):
            incident.fields = found.explain(i)
        incident.peak = max(incident.peak, score)
        _extend(incident, burst, found, i)
        return [incident.record(incident.end[0], "open")] if incident.alerts == 1 else []

    def _stay_quiet(self, found: ScoreBuffer, start: int, stop: int) -> list[Record]:
        if self.alerting is None or start == stop:
            return []
        incident, burst = self.alerting
        while found.timed and not burst.quiet and start < stop and found.scores[start] >= SUSTAINING_SCORE:
            if _lead(found, start) != incident.slots[0]:
                break
            _extend(incident, burst, found, start)
            start += 1
        stop = min(stop, start + burst.quiet_needed)
        burst.add_quiet([_reading(found, i, incident.slots[0])[0] for i in range(start, stop)])
        if burst.quiet_needed:
            return []
        incident.kind = REGIME if burst.stayed else OUTLIER
        self.alerting = None
        return [incident.record(found.positions.item(stop - 1), "closed")]

    def _follow_faults(
        self, found: ScoreBuffer, i: int, before: tuple[int, float], time_name: str
    ) -> list[Record]:
        row = found.positions.item(i)
        records = []
        if self.silences.gap:
            silence = self._open(FAULTS[MISSING], (before[0], float(found.times[i] - self.silences.gap)), [])
            silence.end, silence.fields = found.moment(i), [{"field": time_name}]
            records += [silence.record(row, "open"), silence.record(row, "closed")]
        for kind, name in FAULTS.items():
            faulty = set(np.flatnonzero(self.runs.faulty[kind]).tolist())
            for fault in [fault for fault in self.faults if fault.kind == name]:
                fault.slots = [slot for slot in fault.slots if slot in faulty]
                faulty.difference_update(fault.slots)
                if not fault.slots:
                    self.faults.remove(fault)
                    fault.end = before
                    records.append(fault.record(row, "closed"))
            if faulty:
                records += self._begin_fault(found, row, kind, sorted(faulty))
        return records

    def _begin_fault(self, found: ScoreBuffer, row: int, kind: int, slots: list[int]) -> list[Record]:
        """Open a fault. Alerts that a stuck field has already set off turn out to have been its start."""
        runs = self.runs
        first = min(slots, key=lambda slot: runs.start_row[kind, slot])
        start = int(runs.start_row[kind, first]), float(runs.start_time[kind, first])
        known = self.alerting[0] if kind == STUCK and self.alerting else None
        if known and known.slots[0] in slots and known.start[0] >= start[0]:
            fault, self.alerting = known, None
            fault.kind, fault.slots, fault.start = FAULTS[kind], slots, start
        else:
            fault = self._open(FAULTS[kind], start, slots)
        values = runs.value.tolist() if kind == STUCK else [None] * len(found.names)
        fault.fields = [{"field": found.names[slot], "value": values[slot]} for slot in slots]
        self.faults.append(fault)
        return [] if fault is known else [fault.record(row, "open")]


class TrackingState(msgspec.Struct):
    evicted_incidents: int = 0


class Tracking(KeyStage[Incidents]):
    """Follows each key's incidents through the `ScoreBuffer`. `counted` puts their number in the summary."""

    name = "incidents"
    KeyState = Incidents

    def __init__(self, time_name: str, *, active: bool, counted: bool) -> None:
        self.state = TrackingState()
        self.active, self._time_name, self._counted = active, time_name, counted

    def run(self, stretch: Stretch) -> None:
        found = stretch.get(ScoreBuffer)
        self.state.evicted_incidents += sum(incidents.count for _, incidents in self.states(stretch.evicted))
        for incidents, (key, at) in zip(stretch.states(self), stretch.groups, strict=True):
            records = incidents.follow(found, at, self._time_name)
            stretch.incidents += [record | {"key": key} for record in records]

    def move_fields(self, state: Incidents, before: tuple[str, ...], after: tuple[str, ...]) -> None:
        """An incident goes on in the fields that remain. With none, it closes as any other would."""
        fresh = len(before)
        state.runs.resize("fields", fresh + 1)
        order = [before.index(name) if name in before else fresh for name in after]
        state.runs.resize("fields", len(after), np.array(order, np.int64))
        for fault in state.faults:
            fault.slots = [order.index(slot) for slot in fault.slots if slot in order]
        if state.alerting:
            (slot,) = state.alerting[0].slots
            state.alerting[0].slots = [order.index(slot) if slot in order else CATEGORY]

    def open_incidents(self, models: Models, row: int) -> list[Record]:
        return [record | {"key": key} for key, its in self.states(models) for record in its.unfinished(row)]

    def summary(self, models: Models) -> list[str]:
        count = self.state.evicted_incidents + sum(incidents.count for _, incidents in self.states(models))
        return [f"Incidents: {count:,}"] if self._counted else []

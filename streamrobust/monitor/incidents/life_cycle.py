"""One key's open incidents, and what each row that is news does to them."""

import math
from typing import ClassVar

import msgspec
import numpy as np
from msgspec.structs import replace

from streamrobust.anomaly.series.scoring import BASELINE, DRIFT, MAGNITUDE, SEASON, SPREAD
from streamrobust.compiler.jit import Floats
from streamrobust.saving.versions import Export, Migrations

from ..scoring.scores import Scores
from . import stuck as faults
from .recovery import BACK, CALM, CLEAR, GOING, SETTLED, WORSE, begin, release
from .state import MISSING, OUTLIER, REGIME, STUCK, Incident, Moment, Record
from .watch import NAMED_SHARE, Thresholds, Watch

CATEGORIES = 0  # their slot among the excursions, in which a field's is one more than its column
JOINING = 30  # rows after an incident opened or turned critical, in which other fields are part of it
FAULT_KINDS = {faults.STUCK: STUCK, faults.MISSING: MISSING}
RESTING = -1.0  # holds a field whose critical fault has just ended, so that its recovery is no new page
SCORE_WEIGHT = 0.2  # a score of 5 weighs as much as a magnitude of 1


def _with_watch(old: Export) -> Export:
    """Version 1 had one run of alerts at most. Its field is held as one that is back."""
    runs, alerting = old["runs"], old["alerting"]
    values = {"runs": runs["values"], "pulse": {"gaps": old["silences"]["values"]}, "age": math.inf}
    if alerting:
        holder, calm = np.zeros((2, 1 + runs["sizes"]["fields"]))
        slot = alerting[0]["slots"][0] + 1
        holder[slot], calm[slot] = alerting[0]["number"], min(alerting[1]["quiet"], CALM)
        values["excursions"] = {
            "holder": holder,
            "calm": calm,
            "back": holder * BACK,
            "level": holder * math.nan,
        }
    watch = {"sizes": runs["sizes"], "values": values}
    return old | {"watch": watch, "excursions": alerting[:1] if alerting else []}


class Incidents(msgspec.Struct):
    """`partition` is the stream by whose uptime the key falls silent."""

    count: int = 0
    watch: Watch = msgspec.field(default_factory=Watch)
    excursions: list[Incident] = []
    faults: list[Incident] = []
    silence: Incident | None = None
    last: Moment = (0, math.nan)
    partition: int = 0

    _migrations: ClassVar[Migrations] = (_with_watch,)

    def open(self, kind: str, start: Moment) -> Incident:
        self.count += 1
        return Incident(self.count, kind, start, start, fresh=float(self.watch.rows), first_kind=kind)

    def unfinished(self, row: int, time: float) -> list[Record]:
        """Return a record for each incident that is still open, at that row and time of the stream."""
        incidents = [replace(fault, end=self.last) for fault in self.faults]
        incidents += map(self.so_far, self.excursions)
        if self.silence:
            incidents.append(replace(self.silence, end=(row, max(self.silence.end[1], time))))
        return [incident.record(row, "ongoing") for incident in sorted(incidents, key=lambda it: it.number)]

    def held(self, incident: Incident) -> list[int]:
        return (self.watch.excursions.holder == incident.number).nonzero()[0].tolist()

    def so_far(self, incident: Incident) -> Incident:
        """Return a copy that is up to date with the fields that it holds."""
        state, slots = self.watch.excursions, self.held(incident)
        ends = [(int(row), time) for row, time in state.end[slots].tolist()]
        is_lasting = any(state.away[slot] >= CALM and state.back[slot] < BACK for slot in slots)
        return replace(incident, end=max([incident.end, *ends]), kind=REGIME if is_lasting else incident.kind)


class News:
    """One row at which `advance` stopped. `records` are what is to be said of it."""

    def __init__(
        self, key: Incidents, found: Scores, i: int, thresholds: Thresholds, directions: Floats
    ) -> None:
        self._key, self._watch, self._state = key, key.watch, key.watch.excursions
        self._found, self._i, self._directions = found, i, directions
        self._now, self._score = found.moment(i), found.scores.item(i)
        self._is_alert = bool(self._score >= thresholds.alert)
        self._is_relation = bool(found.by_relation[i])
        self._known, self._changed = key.count, set[int]()
        self._closed: list[Incident] = []

    def records(self, before: Moment) -> list[Record]:
        key, watch, row = self._key, self._watch, self._now[0]
        if watch.runs_changed:
            self._follow_faults(before)
        if watch.has_news:
            self._follow_excursions()
        if watch.is_large:
            sizes = watch.sizes.tolist()
            ranked = sorted(range(len(sizes)), key=lambda column: -sizes[column])
            self._take(
                [column + 1 for column in ranked if sizes[column] >= min(max(sizes), 1.0)], critical=True
            )
        if self._is_alert:
            self._alert()
        records = [incident.record(row, "closed") for incident in self._closed]
        for incident in [*key.faults, *key.excursions]:
            if incident.number > self._known:
                records.append(incident.record(row, "open"))
            elif incident.number in self._changed or incident.peak > 2 * incident.told_peak > 0:
                so_far = replace(incident, end=self._now) if incident.slots else key.so_far(incident)
                records.append(so_far.record(row, "ongoing"))
            else:
                incident.told_peak = incident.told_peak or incident.peak
                continue
            incident.told_peak = incident.peak
        return records

    def _holder(self, slot: int) -> Incident | None:
        number = self._state.holder.item(slot)
        return next((incident for incident in self._key.excursions if incident.number == number), None)

    def _follow_excursions(self) -> None:
        state = self._state
        for slot in state.news.nonzero()[0].tolist():
            news, incident = state.news[slot], self._holder(slot)
            if news != WORSE:
                if incident and news == SETTLED:
                    incident.kind = REGIME
                release(state, slot, self._watch.clock)
                self._let_go(slot)
            elif incident:
                self._changed.add(incident.number)
                self._describe(incident, slot)
            state.news[slot] = GOING

    def _let_go(self, slot: int) -> None:
        key, incident = self._key, self._holder(slot)
        if incident:
            incident.end = key.so_far(incident).end
        self._state.holder[slot] = self._state.paged[slot] = 0.0
        if incident and not key.held(incident):
            key.excursions.remove(incident)
            self._closed.append(incident)

    def _alert(self) -> None:
        """Count the alert for the incident of its leading field, and take in the fields that it names."""
        found, i, state = self._found, self._i, self._state
        shares = found.shares[i].tolist()
        ranked = sorted(range(len(shares)), key=lambda column: -shares[column])
        slots = [column + 1 for column in ranked if shares[column] >= min(max(shares), NAMED_SHARE) > 0]
        if i in found.categories or not slots:
            slots.insert(0, CATEGORIES)
            state.calm[CATEGORIES], state.end[CATEGORIES] = 0.0, self._now
        elif self._is_relation:
            state.end[slots[0]] = self._now
        if self._watch.is_certain and not state.paged[slots[0]]:
            self._take([slot for slot in slots if self._matters(slot)], critical=True)
        self._take(slots, critical=False)
        stuck = (fault for fault in self._key.faults if fault.kind == STUCK and slots[0] - 1 in fault.slots)
        if incident := self._holder(slots[0]) or next(stuck, None):
            incident.alerts, incident.peak = incident.alerts + 1, max(incident.peak, self._score)

    def _matters(self, slot: int) -> bool:
        if slot == CATEGORIES:
            return True
        at = self._i, slot - 1
        return not (self._found.values[at] - self._found.expected[at]) * self._directions[slot - 1] < 0

    def _take(self, slots: list[int], *, critical: bool) -> None:
        """Give these fields, the leader first, to an incident: a fresh one, the leader's, or a new one."""
        key, state = self._key, self._state
        stuck = self._watch.runs.faulty[faults.STUCK]
        slots = [slot for slot in slots if state.holder[slot] != RESTING and not (slot and stuck[slot - 1])]
        free = [slot for slot in slots if not (state.paged[slot] if critical else state.holder[slot])]
        if free:
            fresh = [it for it in key.excursions if self._watch.rows - it.fresh <= JOINING]
            choices = [it for it in fresh if it.critical], [self._holder(free[0])], fresh
            incident = next((it for choice in choices for it in choice if it), None)
            if incident is None:
                key.excursions.append(incident := key.open(OUTLIER, self._start(free[0])))
            for slot in free:
                self._hold(incident, slot)
                state.paged[slot] = critical
            if critical and not incident.critical:
                incident.escalate(self._watch.rows)
            self._changed.add(incident.number)
        for slot in slots:
            if holder := self._holder(slot):
                self._describe(holder, slot)

    def _start(self, slot: int) -> Moment:
        row, time = self._state.start[slot].tolist()
        return (int(row), time) if self._found.timed and slot != CATEGORIES else self._now

    def _hold(self, incident: Incident, slot: int) -> None:
        state, former = self._state, self._holder(slot)
        if former is not None and former is not incident:
            self._let_go(slot)
        if former is None or self._drifts(slot):  # a drift began long before the alert that held the field
            begin(state, slot, *self._departure(slot), self._watch.clock)
            state.end[slot] = self._now
        state.holder[slot] = incident.number

    def _drifts(self, slot: int) -> bool:
        details = self._found.details
        return self._state.size[slot] > 1.0 and self._state.size[slot] > abs(
            details[self._i, slot - 1, MAGNITUDE]
        )

    def _reading(self, slot: int) -> tuple[float, float]:
        """Return a field's value and what was expected, which is the baseline for one that drifts."""
        found, at = self._found, (self._i, slot - 1)
        expected = found.details.item(*at, BASELINE) if self._drifts(slot) else found.expected.item(at)
        return found.values.item(at), expected

    def _departure(self, slot: int) -> tuple[float, float]:
        """Return the level and the depth with which a field's excursion begins."""
        if slot == CATEGORIES:
            return math.nan, math.nan
        value, expected = self._reading(slot)
        if not self._found.timed:
            return expected, value - expected
        details, depth = self._found.details[self._i, slot - 1].tolist(), value - expected
        if self._drifts(slot):  # one value says little of a drift that is within the noise
            depth = math.copysign(max(abs(depth) - 2 * details[SPREAD], details[SPREAD]), details[DRIFT])
        elif self._is_relation:  # what the other fields expect of it is no guide to its own course
            expected = details[BASELINE]
            depth = math.copysign(max(abs(value - expected), CLEAR * details[SPREAD]), depth)
        return expected - details[SEASON], depth

    def _describe(self, incident: Incident, slot: int) -> None:
        found, i = self._found, self._i
        weight = SCORE_WEIGHT * self._score * self._is_alert
        if slot == CATEGORIES:
            for rare in found.categories.get(i, ()):
                if rare.category is not None:
                    incident.note(msgspec.to_builtins(rare), weight * (rare.share or 0.0))
            return
        value, expected = (number if number == number else None for number in self._reading(slot))
        item = {"field": found.names[slot - 1], "value": value, "expected": expected}
        size = max(self._state.size.item(slot), weight * found.shares.item(i, slot - 1))
        incident.note(item, min(size, 1e300))

    def _follow_faults(self, before: Moment) -> None:
        key = self._key
        for kind, name in FAULT_KINDS.items():
            severities = self._watch.runs.faulty[kind]
            faulty = set(severities.nonzero()[0].tolist())
            for fault in [fault for fault in key.faults if fault.kind == name]:
                for column in set(fault.slots) - faulty if fault.critical else ():
                    self._rest(column + 1, self._watch.runs.last_fault[kind, column])
                fault.slots = [column for column in fault.slots if column in faulty]
                faulty.difference_update(fault.slots)
                if not fault.slots:
                    key.faults.remove(fault)
                    self._closed.append(replace(fault, end=before))
            if faulty:
                self._begin_fault(kind, sorted(faulty))
            for fault in key.faults:
                if (
                    fault.kind == name
                    and not fault.critical
                    and severities[fault.slots].max() == faults.CRITICAL
                ):
                    fault.escalate(self._watch.rows)
                    self._changed.add(fault.number)

    def _rest(self, slot: int, rows: float) -> None:
        if not self._state.holder[slot]:
            begin(self._state, slot, math.nan, math.nan, self._watch.clock)
            self._state.holder[slot], self._state.paged[slot] = RESTING, 1.0
            self._state.away[slot] = rows

    def _begin_fault(self, kind: int, columns: list[int]) -> None:
        """Open a fault. An incident that only stuck fields have set off turns out to have been its start."""
        key, runs, state = self._key, self._watch.runs, self._state
        first = min(columns, key=lambda column: runs.start_row[kind, column])
        start = int(runs.start_row[kind, first]), float(runs.start_time[kind, first])
        slots = [column + 1 for column in columns] if kind == faults.STUCK else []
        known = (it for it in key.excursions if it.start[0] >= start[0] and set(key.held(it)) <= set(slots))
        if fault := next(known, None):
            held = key.held(fault)
            state.holder[held] = state.paged[held] = 0.0
            key.excursions.remove(fault)
            self._changed.add(fault.number)
        fault = fault or key.open(FAULT_KINDS[kind], start)
        fault.kind, fault.start, fault.slots = FAULT_KINDS[kind], start, columns
        values = runs.value.tolist() if kind == faults.STUCK else [None] * len(runs.value)
        fault.fields = [{"field": self._found.names[column], "value": values[column]} for column in columns]
        key.faults.append(fault)

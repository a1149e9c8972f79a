"""The stage that follows every key's incidents, and finds the keys that have fallen silent."""

import copy
import math

import msgspec
import numpy as np
from msgspec.structs import replace

from streamrobust.compiler.compaction import compact
from streamrobust.compiler.jit import Floats, Matrix
from streamrobust.pipeline.models import KeyModels
from streamrobust.pipeline.read.cells import fold
from streamrobust.pipeline.stages import KeyedBatch, KeyStage, Models

from ..findings import Findings
from ..rows import MonitorRows
from ..scoring.scores import Scores
from .life_cycle import Incidents, News
from .silence import UPTIME, StreamClock, tick
from .state import MISSING, Record
from .watch import Thresholds, Watch, advance

SIGNS = {"up": 1.0, "down": -1.0, "both": 0.0}


class TrackingState(msgspec.Struct):
    evicted_incidents: int = 0
    clocks: dict[int, StreamClock] = {}  # for each partition


class _Timeline:
    """A batch's clocks for each row, and its rows in the order in which they came."""

    def __init__(self, batch: KeyedBatch[MonitorRows], found: Scores, clock: StreamClock) -> None:
        order = batch.in_input_order() if found.timed else np.empty(0, np.int64)
        self._found, self._order, ordered = found, order, np.empty((len(order), 3))
        tick(clock, found.times[order], ordered)
        self.clocks: Matrix = np.empty_like(ordered)
        self.clocks[order], self._uptimes = ordered, ordered[:, UPTIME].copy()

    def first_past(self, deadline: float) -> int:
        """Return the index of the first row at that uptime."""
        return self._order.item(self._uptimes.searchsorted(deadline))


class Tracking(KeyStage[Incidents, MonitorRows, Findings]):
    """Reads the `Scores`. `counted` puts the number of incidents in the summary.

    `directions` are by field, or under "" for all. `silences` says whether a key may fall silent.
    """

    name = "incidents"
    KeyState = Incidents

    def __init__(
        self,
        time_name: str,
        thresholds: Thresholds,
        directions: dict[str, str],
        *,
        counted: bool,
        silences: bool,
    ) -> None:
        self.state = TrackingState()
        self._time_name, self._thresholds, self._counted, self._silences = (
            time_name,
            thresholds,
            counted,
            silences,
        )
        self._signs = {fold(name): SIGNS[direction] for name, direction in directions.items()}
        self._soonest: dict[int, float] = {}  # for each partition, a time before which no deadline falls

    def restored(self) -> None:
        self._soonest = {}

    @property
    def sensitivity(self) -> float:
        return float(self._thresholds.sensitivity)

    def at(self, sensitivity: float) -> "Tracking":
        """Return a copy of a stage that has yet to run, with another sensitivity."""
        other = copy.deepcopy(self)
        other._thresholds.sensitivity = sensitivity
        return other

    def transplant(self, state: Incidents) -> None:
        """Keep what is known of usual runs and gaps. The time between the two sources is no gap."""
        old, state.watch = state.watch, Watch(age=state.watch.age)
        state.watch.resize("fields", len(old.sizes))
        for name in ("ended", "longest", "lowest"):
            getattr(state.watch.runs, name)[:] = getattr(old.runs, name)
        state.watch.pulse.gaps, state.watch.pulse.absences = old.pulse.gaps, old.pulse.absences
        old.pulse.gaps.latest = old.pulse.absences.latest = math.nan
        state.count, state.excursions, state.faults, state.silence = 0, [], [], None

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        found.updates += self.follow(batch, found.scores)

    def follow(self, batch: KeyedBatch[MonitorRows], found: Scores) -> list[Record]:
        partition = batch.rows.partition or batch.rows.origin
        self.state.evicted_incidents += sum(incidents.count for _, incidents in self.states(batch.evicted))
        clock = self.state.clocks.get(partition) or self.state.clocks.setdefault(partition, StreamClock())
        timeline, soonest = _Timeline(batch, found, clock), self._soonest.get(partition, -math.inf)
        directions = np.array([self._signs.get(fold(name), self._signs.get("", 0.0)) for name in found.names])
        records = []
        for incidents, (key, at) in zip(batch.states(self), batch.key_rows, strict=True):
            if incidents.partition != partition:
                incidents.partition, incidents.watch.pulse.deadline = partition, math.inf
            records += [it | {"key": key} for it in self._follow(incidents, found, at, timeline, directions)]
            soonest = min(soonest, incidents.watch.pulse.deadline)
        self._soonest[partition] = soonest
        if self._silences and soonest <= clock.uptime:
            records += self._find_silent(batch.models, found, timeline, partition)
        return sorted(records, key=lambda record: (record["row"], record["key"]))

    def _follow(
        self, key: Incidents, found: Scores, at: slice, timeline: _Timeline, directions: Floats
    ) -> list[Record]:
        watch, start, thresholds = key.watch, at.start, self._thresholds
        if len(found.names) > len(watch.sizes):
            watch.resize("fields", len(found.names))
            compact(watch)
        records = (
            self._close_orphans(key, found.positions.item(start)) if key.faults or key.excursions else []
        )
        findings = found.values, found.expected, found.shares, found.details, timeline.clocks
        columns = directions, *findings, found.positions, found.times, found.scores, found.evidence
        while (i := advance(watch, thresholds, *columns, start, at.stop)) < at.stop:
            key.last = found.moment(i - 1) if i > at.start else key.last
            if watch.pulse_changed:
                records += self._follow_pulse(key, found, i, timeline)
            records += News(key, found, i, thresholds, directions).records(key.last)
            start = i + 1
        if key.silence:  # it came back on another partition
            records.append(
                replace(key.silence, end=found.moment(at.start)).record(
                    found.positions.item(at.start), "closed"
                )
            )
        key.last, key.silence = found.moment(at.stop - 1), None
        return records

    def _close_orphans(self, key: Incidents, row: int) -> list[Record]:
        """Close the incidents whose fields are no longer used."""
        gone = [replace(fault, end=key.last) for fault in key.faults if not fault.slots]
        gone += [incident for incident in key.excursions if not key.held(incident)]
        key.faults = [fault for fault in key.faults if fault.slots]
        key.excursions = [incident for incident in key.excursions if incident not in gone]
        return [incident.record(row, "closed") for incident in gone]

    def _follow_pulse(self, key: Incidents, found: Scores, i: int, timeline: _Timeline) -> list[Record]:
        pulse, row, records = key.watch.pulse, found.positions.item(i), []
        if pulse.missed == pulse.missed and not key.silence and self._silences:
            records += self._fall_silent(key, found, timeline.first_past(pulse.missed))
        if key.silence:
            records.append(replace(key.silence, end=found.moment(i)).record(row, "closed"))
            key.silence = None
        if pulse.has_gap:
            start_row, start, end_row, end = pulse.gap.tolist()
            gap = key.open(MISSING, (int(start_row), start))
            gap.end, gap.fields = (int(end_row), end), [{"field": self._time_name}]
            records += [gap.record(row, "open"), gap.record(row, "closed")]
        return records

    def _find_silent(
        self, models: KeyModels, found: Scores, timeline: _Timeline, partition: int
    ) -> list[Record]:
        uptime, records, soonest = self.state.clocks[partition].uptime, [], math.inf
        for name, key in self.states(models):
            if key.partition != partition or key.silence:
                continue
            if (deadline := key.watch.pulse.deadline) > uptime:
                soonest = min(soonest, deadline)
                continue
            opened = self._fall_silent(
                models.edit(name).states[self.name], found, timeline.first_past(deadline)
            )
            records += [record | {"key": name} for record in opened]
        self._soonest[partition] = soonest
        return records

    def _fall_silent(self, key: Incidents, found: Scores, i: int) -> list[Record]:
        silence = key.silence = key.open(MISSING, key.last)
        silence.critical, silence.end, silence.fields = True, found.moment(i), [{"field": self._time_name}]
        return [silence.record(found.positions.item(i), "open")]

    def move_fields(self, state: Incidents, before: tuple[str, ...], after: tuple[str, ...]) -> None:
        """An incident goes on in the fields that remain."""
        fresh = len(before)
        state.watch.resize("fields", fresh + 1)
        order = [before.index(name) if name in before else fresh for name in after]
        state.watch.resize("fields", len(after), np.array(order, np.int64))
        for fault in state.faults:
            fault.slots = [order.index(slot) for slot in fault.slots if slot in order]

    def open_incidents(self, models: Models, row: int) -> list[Record]:
        times = {partition: float(clock.confirmed) for partition, clock in self.state.clocks.items()}
        return [
            record | {"key": key}
            for key, its in self.states(models)
            if its.faults or its.excursions or its.silence
            for record in its.unfinished(row, times.get(its.partition, math.nan))
        ]

    def summary(self, models: Models) -> list[str]:
        count = self.state.evicted_incidents + sum(incidents.count for _, incidents in self.states(models))
        return [f"Incidents: {count:,}"] if self._counted else []

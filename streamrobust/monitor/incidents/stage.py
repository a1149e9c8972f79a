"""The stage that takes each batch through the kernel, the life cycle and the groups."""

import math
from collections.abc import Callable, Iterable
from typing import ClassVar

import msgspec
import numpy as np
from msgspec.structs import replace

from streamrobust.pipeline.stages import FleetStage, KeyedBatch, Models
from streamrobust.saving.migrations.incidents import gathered_from_keys
from streamrobust.saving.versions import Migrations

from ..findings import Findings
from ..fleet.groups import Groups, GroupsState
from ..fleet.membership import Fleets, move_fields
from ..fleet.replacement import Births
from ..planned import Planned
from ..policy import Policies
from ..rows import MonitorRows
from ..scoring.explanations import Reason
from .episodes import ENDED, NONE, SILENT, announce, begin, clear_news, find
from .habits import Habits, KeyHabits
from .life_cycle import IncidentState, LifeCycle, Moment
from .pauses import SHORTEST_FAULT
from .readings import WHOLE_ROW, Readings
from .record import Incident
from .severity import FACTORS
from .watch import Watch, advance, leave_fleet

SILENCE_MAGNITUDE = 1 / min(FACTORS)  # A silent key is critical at every sensitivity.


class TrackingState(msgspec.Struct):
    """`keys` has the key at each index of the watch's arrays, or None where one has been dropped."""

    keys: list[str | None] = []
    fields: tuple[str, ...] = ()
    watch: Watch = msgspec.field(default_factory=Watch)
    incidents: dict[str, list[IncidentState]] = {}
    groups: GroupsState = msgspec.field(default_factory=GroupsState)
    births: Births = msgspec.field(default_factory=Births)
    at: Moment = msgspec.field(default_factory=Moment)
    dropped_incidents: int = 0

    _migrations: ClassVar[Migrations] = (gathered_from_keys,)


class Tracking(FleetStage[MonitorRows, Findings]):
    """Fills in the findings' `incidents`.

    Parameters
    ----------
    rows
        Says what kind of stream it is.
    describe
        Gives a key's labels and its tags as of a row.
    counted
        Whether the summary gives the number of incidents.

    Attributes
    ----------
    trials
        For a backtest: further groups, each with the list to which its records go.
    """

    name = "tracking"

    def __init__(
        self,
        rows: Readings,
        fleets: Fleets,
        policies: Policies,
        planned: Planned,
        describe: Callable[[str, int], tuple[dict[str, str], dict[str, str]]],
        time_name: str,
        *,
        counted: bool,
    ) -> None:
        self.state = TrackingState()
        self.trials: list[tuple[Groups, list[Incident]]] = []
        self._rows, self._fleets, self._policies, self._planned = rows, fleets, policies, planned
        self._describe, self._time_name, self._counted = describe, time_name, counted
        self._found: Findings  # Those of the batch in hand.
        self.restored()

    def restored(self) -> None:
        """Derive again what is not saved."""
        keys, routine = self.state.keys, self._fleets.state.routine
        self._indices = {key: index for index, key in enumerate(keys) if key is not None}
        self._policy_of = np.array([self._policies.index_of(key or "") for key in keys], np.int64)
        self._rows.table, self._known = self._policies.table(self.state.fields), self.state
        routine.keys[:] = np.bincount(self.state.watch.member_of, minlength=1 + len(routine.keys))[1:]

    def _follow_state(self) -> None:
        """At the end of a stream the pipeline lends a copy of the state, and then takes it back."""
        if self._known is not self.state:
            self.restored()

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        self._follow_state()
        self._found = found
        if batch.is_last:
            self._release()
            found.incidents += self.open_incidents()
            return
        state, watch = self.state, self.state.watch
        state.at = self._moment(batch, batch.arrival.item(0))
        self._drop(batch.evicted)
        self._load(batch, found)
        place, room = -1, 4 * (1 + len(state.fields))
        while True:
            watch.episodes.make_room(room)
            watch.is_awaited = any(groups.state.waiting for groups, _ in self._all_groups())
            place = advance(watch, self._fleets.state.routine, self._rows, batch.arrival, place + 1)
            if place == len(batch.arrival):
                break
            self._take_news(batch, found, batch.arrival.item(place))
        state.at = self._moment(batch, batch.arrival.item(-1))

    def _take_news(self, batch: KeyedBatch[MonitorRows], found: Findings, i: int) -> None:
        state, watch, uptime = self.state, self.state.watch, batch.rows.uptime.item(i)
        state.at = self._moment(batch, i)
        own = replace(state.at, time=found.scores.times.item(i)) if self._rows.timed else state.at
        self._publish(own, found.scores.categories.get(i, [None])[0])
        if watch.is_birth:
            self._welcome(self._rows.fleet, uptime)
        if watch.is_overdue:
            self._find_silent(uptime)
        if watch.ends_sweep:
            self._spare_replaced(uptime)
            self._release()

    def _moment(self, batch: KeyedBatch[MonitorRows], i: int) -> Moment:
        rows = batch.rows
        time = rows.now.item(i) if self._rows.timed else rows.uptime.item(i)
        time = time if time == time else rows.times.item(i) / 1e6
        return Moment(rows.positions.item(i), time, rows.step.item(i), rows.origin, rows.partition)

    # From the episodes' news to records.

    def _publish(self, at: Moment, rare: Reason | None = None) -> None:
        """Take the episodes' news through the life cycle and the groups."""
        episodes, by_key = self.state.watch.episodes, dict[int, list[int]]()
        if not episodes.changes:
            return
        for episode in episodes.changed[: episodes.changes].tolist():
            by_key.setdefault(episodes.key.item(episode), []).append(episode)
        life_cycle = self._life_cycle()
        for index, changed in by_key.items():
            for update in life_cycle.update(self.state.keys[index] or "", changed, at, rare):
                for groups, records in self._all_groups():
                    records += groups.take(update, at)
        clear_news(episodes)

    def _release(self) -> None:
        for groups, records in self._all_groups():
            records += groups.release(self.state.at) if groups.state.waiting else []

    def _all_groups(self) -> list[tuple[Groups, list[Incident]]]:
        return [(Groups(self.state.groups), self._found.incidents), *self.trials]

    def _life_cycle(self) -> LifeCycle:
        state = self.state
        names, row = (self._time_name, *state.fields), state.at.row
        return LifeCycle(
            state.incidents,
            state.watch,
            names,
            lambda key: self._describe(key, row),
            timed=self._rows.timed,
            is_fleet=self._fleets.state.routine.keys.sum() > 1,
        )

    def open_incidents(self) -> list[Incident]:
        """Return an "ongoing" record for each open incident."""
        state, life_cycle, groups = self.state, self._life_cycle(), Groups(self.state.groups)
        return [
            groups.stamped(life_cycle.record(key, incident, "ongoing", state.at))
            for key in sorted(state.incidents)
            for incident in state.incidents[key]
            if incident.id not in state.groups.waiting
        ]

    # Keys that fall silent, are replaced, or are dropped.

    def _find_silent(self, uptime: float) -> None:
        state, arrivals = self.state, self.state.watch.arrivals
        overdue = np.flatnonzero((arrivals.deadline <= uptime) & (arrivals.origin == state.at.origin))
        grace = SHORTEST_FAULT * state.at.step
        state.watch.episodes.make_room(len(overdue))
        for key in sorted(state.keys[index] or "" for index in overdue.tolist()):
            index = self._indices[key]
            retirement = arrivals.heard_at[index] + self._rows.table.retire_after[self._policy_of[index]]
            if self._planned.covers(key, (state.at.time - grace) * 1e6, state.at.time * 1e6):
                arrivals.deadline[index] = uptime + grace
            elif self._is_replaced(index) or (uptime >= retirement and not self._falls_silent(index)):
                self._retire(index)
            else:
                arrivals.deadline[index] = max(retirement, uptime + grace)
                self._open_silence(index)
        self._publish(state.at)

    def _falls_silent(self, index: int) -> bool:
        watch = self.state.watch
        is_open = find(watch.episodes, index, WHOLE_ROW, SILENT) != NONE
        return bool(watch.arrivals.is_expected[index] and not is_open and not self._rows.gathered)

    def _open_silence(self, index: int) -> None:
        """With `--every`, a key's empty intervals have told of it long before."""
        arrivals, episodes = self.state.watch.arrivals, self.state.watch.episodes
        if self._falls_silent(index):
            row, time = arrivals.last[index]
            episode = begin(episodes, index, WHOLE_ROW, SILENT, row, time, arrivals.age[index])
            episodes.magnitude[episode] = SILENCE_MAGNITUDE

    def _fleet_name(self, fleet: int) -> str:
        return f"{self.state.at.origin}/{fleet}"

    def _is_replaced(self, index: int) -> bool:
        watch = self.state.watch
        fleet, arrivals = self._fleet_name(watch.arrivals.fleet.item(index)), watch.arrivals
        return self.state.births.claim(
            fleet, arrivals.heard_at[index], arrivals.rows[index], self.state.at.step
        )

    def _welcome(self, fleet: int, uptime: float) -> None:
        """A new key may be the late heir of one that has already paged for its silence."""
        self.state.births.note(self._fleet_name(fleet), uptime)
        episodes = self.state.watch.episodes
        silent = episodes.key[(episodes.kind == SILENT)].tolist() if self.state.incidents else []
        for key in sorted({self.state.keys[index] or "" for index in silent} & self._indices.keys()):
            index = self._indices[key]
            if find(episodes, index, WHOLE_ROW, SILENT) != NONE and self._is_replaced(index):
                self._retire(index)
                return self._publish(self.state.at)
        return None

    def _spare_replaced(self, uptime: float) -> None:
        """With `--every`, a key that has been replaced shows as a fall in its count. That is no page."""
        waiting = self.state.groups.waiting
        for record in list(waiting.values()) if self._rows.gathered else ():
            lead, index = record.fields[0], self._indices[record.key]
            has_fallen = lead.field == self.state.fields[0] and (lead.value or 0) < (lead.expected or 0)
            if has_fallen and self._is_replaced(index):
                for groups, records in self._all_groups():
                    records += filter(None, [groups.state.waiting.pop(record.id, None)])
                self._retire(index)
                self._publish(self.state.at)

    def _retire(self, index: int) -> None:
        """End a key's episodes, and expect no more of it. Its model stays until its room is needed."""
        watch, at = self.state.watch, self.state.at
        for episode in watch.episodes.of_key(index):
            if watch.episodes.kind[episode] == SILENT:
                watch.episodes.end[episode] = at.row, at.time
            announce(watch.episodes, episode, ENDED)
        self._found.retired.append(self.state.keys[index] or "")
        leave_fleet(watch, self._fleets.state.routine, index)
        watch.is_retired[index], watch.arrivals.deadline[index] = True, math.inf

    def _drop(self, keys: Iterable[str]) -> None:
        if indices := [self._indices.pop(key) for key in keys if key in self._indices]:
            for index in indices:
                self._retire(index)
            self._publish(self.state.at)
            self.state.dropped_incidents += int(self.state.watch.incidents[indices].sum())
            self.state.watch.clear("keys", indices)
            for index in indices:
                self.state.keys[index] = None

    # From a batch to the kernel's arrays.

    def _load(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        state, rows, scores, readings = self.state, batch.rows, found.scores, self._rows
        if state.fields != rows.names:
            self._move_fields(rows.names)
        if len(state.watch.peers.sweep) < (fleets := len(self._fleets.state.routine.keys)):
            state.watch.resize("fleets", fleets)
        keys = [key for key, _ in batch.key_rows]
        self._admit([key for key in keys if key not in self._indices], found.habits)
        lengths = np.diff([*(own.start for _, own in batch.key_rows), len(rows)])
        readings.keys = np.repeat([self._indices[key] for key in keys], lengths)
        readings.fleets, readings.policies = found.fleets, self._policy_of[readings.keys]
        for name in ("now", "uptime", "sweep", "step"):
            setattr(readings, name, np.ascontiguousarray(getattr(rows, name)))
        for name in (
            "positions",
            "times",
            "scores",
            "evidence",
            "values",
            "expected",
            "forecasts",
            "shares",
            "details",
        ):
            setattr(readings, name, np.ascontiguousarray(getattr(scores, name)))
        readings.planned, readings.rare = rows.planned, np.zeros(len(rows), bool)
        readings.rare[list(scores.categories)] = True
        readings.origin, state.watch.arrivals.soonest = rows.origin, -math.inf

    def _admit(self, keys: list[str], habits: Callable[[str], KeyHabits | None]) -> None:
        if not keys:
            return
        state = self.state
        if (short := len(self._indices) + len(keys) - len(state.keys)) > 0:
            state.keys += [None] * max(short, len(state.keys) // 4)
            state.watch.resize("keys", len(state.keys))
            self._policy_of = np.resize(self._policy_of, len(state.keys))
        free = (index for index, key in enumerate(state.keys) if key is None)
        for key, index in zip(keys, free, strict=False):
            state.keys[index], self._indices[key] = key, index
            self._policy_of[index] = self._policies.index_of(key)
            if known := habits(key):
                known.give_to(state.watch, index, state.fields)

    def _move_fields(self, names: tuple[str, ...]) -> None:
        """An incident goes on in the fields that remain."""
        state, episodes = self.state, self.state.watch.episodes
        slots = np.array([WHOLE_ROW, *(1 + names.index(it) if it in names else -1 for it in state.fields)])
        for incidents in state.incidents.values():
            for episode in (episode for incident in incidents for episode in incident.open):
                if slots[episodes.slot[episode]] < 0:
                    announce(episodes, episode, ENDED)
        self._publish(state.at)
        episodes.slot[:] = slots[episodes.slot].clip(0)
        move_fields(state.watch, state.fields, names)
        state.fields, self._rows.table = names, self._policies.table(names)

    def habits_of(self, key: str) -> dict[str, KeyHabits]:
        """Return what a saved model should keep of a key beside its detectors, by the stage's name."""
        self._follow_state()
        index, state = self._indices.get(key), self.state
        return {} if index is None else {Habits.name: KeyHabits.of(state.watch, index, state.fields)}

    def summary(self, models: Models) -> list[str]:
        count = self.state.dropped_incidents + int(self.state.watch.incidents.sum())
        return [f"Incidents: {count:,}"] * self._counted

"""The stage that takes each batch through the kernel, and acts on each row at which that stops."""

import math

import numpy as np
from msgspec.structs import replace

from streamrobust.pipeline.keys import places_in
from streamrobust.pipeline.stages import AcrossKeysStage, KeyedBatch, Models

from ..findings import Findings
from ..fleet.membership import Fleets, move_fields
from ..planned import Planned
from ..policy import Policies
from ..rows import MonitorRows
from .absence import Absences
from .episodes import ENDED, note_update
from .habits import Habits, KeyHabits
from .life_cycle import Moment, Stream
from .readings import WHOLE_ROW, Readings
from .record import Incident
from .recorder import Recorder, Trial
from .state import TrackingState
from .tracker import track_rows

FROM_ROWS = "now", "uptime", "sweep", "step", "planned", "positions"
FROM_SCORES = "times", "scores", "evidence", "values", "expected", "forecasts", "shares", "details"
EPISODE_KINDS = 4  # At most so many episodes begin in one field in one row.


class Tracking(AcrossKeysStage[MonitorRows, Findings]):
    """Fills in the findings' `incidents` and `retired`. `counted` puts their number in the summary.

    `latest` gathers the records until it is emptied, and `time` is the last row's time and step. A backtest
    adds to `trials`.
    """

    name = "tracking"

    def __init__(
        self,
        readings: Readings,
        stream: Stream,
        fleets: Fleets,
        policies: Policies,
        planned: Planned,
        *,
        counted: bool,
    ) -> None:
        self.state = TrackingState()
        self.trials: list[Trial] = []
        self.latest: list[Incident] = []
        self.time = math.nan, 0.0
        self._readings, self._stream, self._fleets, self._counted = readings, stream, fleets, counted
        self._policies, self._planned = policies, planned
        self._table_fields: tuple[str, ...] | None = None

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        recorder = Recorder(
            self.state, self._fleets.state.routine, self._stream, found.incidents, self.trials
        )
        if batch.is_last:
            recorder.page_waiting()
            found.incidents += recorder.open_incidents()
        else:
            self._track(batch, found, recorder)
            self._readings.resize("rows", 0)  # The batch's arrays must go before the next one's are made.
            self.time = batch.rows.now.item(batch.arrival[-1]), batch.rows.step.item(batch.arrival[-1])
        self.latest += found.incidents

    def _track(self, batch: KeyedBatch[MonitorRows], found: Findings, recorder: Recorder) -> None:
        state, tracker, routine = self.state, self.state.tracker, self._fleets.state.routine
        absences = Absences(state, routine, self._readings, self._planned, recorder, found.retired)
        state.at = self._moment(batch, batch.arrival.item(0))
        if dropped := [key for key in batch.evicted if key in state.indices]:
            for key in dropped:
                absences.retire(state.indices[key])
            recorder.record_updates(state.at)
            state.forget(dropped)
        if state.fields != batch.rows.names:
            self._move_fields(batch.rows.names, recorder)
        self._load(batch, found)

        place = -1
        while True:
            tracker.episodes.make_room(EPISODE_KINDS * (1 + len(state.fields)))
            tracker.is_awaited = recorder.is_waiting
            place = track_rows(tracker, routine, self._readings, batch.arrival, place + 1)
            i = batch.arrival.item(min(place, len(batch.arrival) - 1))
            state.at = self._moment(batch, i)
            if place == len(batch.arrival):
                return
            own = replace(state.at, time=found.scores.times.item(i)) if self._stream.timed else state.at
            recorder.record_updates(own, found.scores.categories.get(i, [None])[0])
            if tracker.is_birth:
                absences.welcome(batch.rows.uptime.item(i))
            if tracker.is_overdue:
                absences.review_overdue(batch.rows.uptime.item(i))
            if tracker.ends_sweep:
                absences.spare_replaced()
                recorder.page_waiting()

    def _moment(self, batch: KeyedBatch[MonitorRows], i: int) -> Moment:
        rows = batch.rows
        time = rows.now.item(i) if self._stream.timed else rows.uptime.item(i)
        time = time if time == time else rows.times.item(i) / 1e6
        return Moment(rows.positions.item(i), time, rows.step.item(i), rows.origin, rows.partition)

    def _load(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        """Make room for the batch's keys and fleets, and show its arrays to the kernel."""
        state, rows, scores, readings = self.state, batch.rows, found.scores, self._readings
        if len(state.tracker.peers.sweep) < (fleets := len(self._fleets.state.routine.keys)):
            state.tracker.resize("fleets", fleets)
        if self._table_fields != state.fields:
            readings.table, self._table_fields = self._policies.table(state.fields), state.fields
        indices = places_in(state.indices, batch.keys)
        if new := [batch.keys[i] for i in np.flatnonzero(indices < 0).tolist()]:
            for key, index in zip(new, state.admit(new), strict=True):
                state.tracker.policy[index] = self._policies.index_of(key)
                if habits := found.habits.get(key):
                    habits.give_to(state.tracker, index, state.fields)
            indices = places_in(state.indices, batch.keys)
        readings.keys = np.repeat(indices, np.diff(batch.bounds))
        readings.fleets = found.fleets
        for name in FROM_ROWS:
            setattr(readings, name, np.ascontiguousarray(getattr(rows, name)))
        for name in FROM_SCORES:
            setattr(readings, name, np.ascontiguousarray(getattr(scores, name)))
        readings.rare = np.zeros(len(rows), bool)
        readings.rare[list(scores.categories)] = True
        readings.origin, state.tracker.arrivals.soonest = rows.origin, -math.inf

    def _move_fields(self, names: tuple[str, ...], recorder: Recorder) -> None:
        """An incident goes on in the fields that remain."""
        state, episodes = self.state, self.state.tracker.episodes
        slots = np.array([WHOLE_ROW, *(1 + names.index(it) if it in names else -1 for it in state.fields)])
        for incidents in state.incidents.values():
            for episode in (episode for incident in incidents for episode in incident.open):
                if slots[episodes.slot[episode]] < 0:
                    note_update(episodes, episode, ENDED)
        recorder.record_updates(state.at)
        episodes.slot[:] = slots[episodes.slot].clip(0)
        move_fields(state.tracker, state.fields, names)
        state.fields = names

    def restored(self) -> None:
        """Give the keys this run's policies, and count them anew in fleets that may be a saved model's."""
        tracker, routine = self.state.tracker, self._fleets.state.routine
        for key, index in self.state.indices.items():
            tracker.policy[index] = self._policies.index_of(key)
        routine.keys[:] = np.bincount(tracker.member_of, minlength=1 + len(routine.keys))[1:]

    def open_incidents(self) -> list[Incident]:
        return Recorder(self.state, self._fleets.state.routine, self._stream, []).open_incidents()

    def habits_of(self, key: str) -> dict[str, KeyHabits]:
        """Return what a saved model should keep of a key beside its detectors, by the stage's name."""
        index, state = self.state.indices.get(key), self.state
        return {} if index is None else {Habits.name: KeyHabits.of(state.tracker, index, state.fields)}

    def summary(self, models: Models) -> list[str]:
        count = self.state.dropped_incidents + int(self.state.tracker.incidents.sum())
        unused = self._policies.unused(self.state.tracker.policy[list(self.state.indices.values())].tolist())
        notes = [f"Note: No key has the settings for {pattern!r}." for pattern in unused]
        return [f"Incidents: {count:,}"] * self._counted + notes

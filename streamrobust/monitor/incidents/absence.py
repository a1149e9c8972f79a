"""What becomes of a key that is overdue: it is excused, it pages as silent, or it is retired."""

import math

import numpy as np

from ..fleet.replacement import Families
from ..fleet.routine import Routine
from ..planned import Planned
from .episodes import ENDED, NONE, SILENT, begin, find, note_update
from .pauses import SHORTEST_FAULT
from .readings import WHOLE_ROW, Readings
from .recorder import Recorder
from .severity import FACTORS
from .state import TrackingState
from .tracker import leave_fleet

SILENCE_MAGNITUDE = 1 / min(FACTORS)  # A silent key is critical at every sensitivity.


class Absences:
    """Acts at the state's moment. The keys that it retires are added to `retired`."""

    def __init__(
        self,
        state: TrackingState,
        routine: Routine,
        readings: Readings,
        planned: Planned,
        recorder: Recorder,
        retired: list[str],
    ) -> None:
        self._state, self._tracker, self._arrivals = state, state.tracker, state.tracker.arrivals
        self._routine, self._readings, self._planned = routine, readings, planned
        self._recorder, self._retired = recorder, retired

    def review_overdue(self, uptime: float) -> None:
        state, arrivals, at = self._state, self._arrivals, self._state.at
        overdue = np.flatnonzero((arrivals.deadline <= uptime) & (arrivals.origin == at.origin)).tolist()
        grace, families = SHORTEST_FAULT * at.step, Families(self._established)
        self._tracker.episodes.make_room(len(overdue))
        for key, index in sorted((state.keys[index], index) for index in overdue):
            retirement = (
                arrivals.heard_at[index] + self._readings.table.retire_after[self._tracker.policy[index]]
            )
            # With `--every`, a key's empty intervals have told of its silence long before.
            pages = arrivals.is_expected[index] and not (self._is_silent(index) or self._readings.gathered)
            if self._planned.covers(key, (at.time - grace) * 1e6, at.time * 1e6):
                arrivals.deadline[index] = uptime + grace
            elif self._is_replaced(index, families) or (uptime >= retirement and not pages):
                self.retire(index)
            else:
                arrivals.deadline[index] = max(retirement, uptime + grace)
                if pages:
                    episodes, (row, time) = self._tracker.episodes, arrivals.last[index]
                    episode = begin(episodes, index, WHOLE_ROW, SILENT, row, time, arrivals.age[index])
                    episodes.magnitude[episode] = SILENCE_MAGNITUDE
        self._recorder.record_updates(at)

    def welcome(self, uptime: float) -> None:
        """Note the birth of the key in hand. It may be the late heir of one whose silence has paged."""
        state, episodes, families = self._state, self._tracker.episodes, Families(self._established)
        state.births.note(self._fleet_name(self._readings.fleet), state.keys[self._readings.key], uptime)
        silent = set(episodes.key[episodes.kind == SILENT].tolist()) if state.incidents else ()
        for _, index in sorted((state.keys[index], index) for index in silent):
            if self._is_silent(index) and self._is_replaced(index, families):
                self.retire(index)
                return self._recorder.record_updates(state.at)
        return None

    def spare_replaced(self) -> None:
        """With `--every`, a key that has been replaced shows as a fall in its count. That is no page."""
        state, families = self._state, Families(self._established)
        for record in list(state.groups.waiting.values()) if self._readings.gathered else ():
            lead, index = record.fields[0], state.indices[record.key]
            has_fallen = lead.field == state.fields[0] and (lead.value or 0) < (lead.expected or 0)
            if has_fallen and self._is_replaced(index, families):
                self._recorder.spare(record.id)
                self.retire(index)
                self._recorder.record_updates(state.at)

    def retire(self, index: int) -> None:
        """End a key's episodes, and expect no more of it. Its model stays until its room is needed."""
        episodes, at = self._tracker.episodes, self._state.at
        for episode in episodes.of_key(index):
            if episodes.kind[episode] == SILENT:
                episodes.end[episode] = at.row, at.time
            note_update(episodes, episode, ENDED)
        leave_fleet(self._tracker, self._routine, index)
        self._tracker.is_retired[index], self._arrivals.deadline[index] = True, math.inf
        self._retired.append(self._state.keys[index])

    def _is_silent(self, index: int) -> bool:
        return find(self._tracker.episodes, index, WHOLE_ROW, SILENT) != NONE

    def _is_replaced(self, index: int, families: Families) -> bool:
        arrivals, step = self._arrivals, self._state.at.step
        fleet = self._fleet_name(arrivals.fleet.item(index))
        life = arrivals.heard_at[index] - arrivals.rows[index] * step, arrivals.heard_at[index]
        return self._state.births.claim(fleet, self._state.keys[index], life, step, families)

    def _established(self) -> list[str]:
        """Return the keys with at least half the rows of the longest-lived, retired ones too."""
        rows = self._arrivals.rows
        return [self._state.keys[i] for i in np.flatnonzero(2 * rows >= rows.max()).tolist()]

    def _fleet_name(self, fleet: int) -> str:
        return f"{self._state.at.origin}/{fleet}"

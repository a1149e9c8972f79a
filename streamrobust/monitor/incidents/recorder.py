"""The one way from the episodes' updates to records: through the life cycle, and then the groups."""

from collections.abc import Sequence

from ..fleet.groups import Groups
from ..fleet.routine import Routine
from ..scoring.explanations import Reason
from .episodes import clear_updates
from .life_cycle import LifeCycle, Moment, Stream
from .record import Incident
from .state import TrackingState

Trial = tuple[Groups, list[Incident]]


class Recorder:
    """Adds to `records`. Each of a backtest's `trials` has groups of its own, and a list for its records."""

    def __init__(
        self,
        state: TrackingState,
        routine: Routine,
        stream: Stream,
        records: list[Incident],
        trials: Sequence[Trial] = (),
    ) -> None:
        self._state, self._routine, self._stream = state, routine, stream
        self._all = [(Groups(state.groups), records), *trials]

    @property
    def is_waiting(self) -> bool:
        """Tell whether a critical incident waits for the end of the sweep."""
        return any(groups.state.waiting for groups, _ in self._all)

    def record_updates(self, at: Moment, rare: Reason | None = None) -> None:
        """Take in the episodes' updates. `rare` is the category that the row's alert names."""
        episodes, by_key = self._state.tracker.episodes, dict[int, list[int]]()
        if not episodes.update_count:
            return
        for episode in episodes.updated[: episodes.update_count].tolist():
            by_key.setdefault(episodes.key.item(episode), []).append(episode)
        life_cycle = self._life_cycle()
        for key, changed in sorted((self._state.keys[index], it) for index, it in by_key.items()):
            for update in life_cycle.update(key, changed, at, rare):
                for groups, records in self._all:
                    records += groups.take(update, at)
        clear_updates(episodes)

    def page_waiting(self) -> None:
        """End a sweep: the incidents that have turned critical in it get their groups, and their records."""
        for groups, records in self._all:
            records += groups.group_waiting(self._state.at) if groups.state.waiting else []

    def spare(self, id: str) -> None:
        """Let an incident that was about to page stay a warning."""
        for groups, records in self._all:
            records += filter(None, [groups.state.waiting.pop(id, None)])

    def open_incidents(self) -> list[Incident]:
        """Return an "ongoing" record for each open incident."""
        state, life_cycle, (groups, _) = self._state, self._life_cycle(), self._all[0]
        return [
            groups.stamped(life_cycle.record(key, incident, "ongoing", state.at))
            for key in sorted(state.incidents)
            for incident in state.incidents[key]
            if incident.id not in state.groups.waiting
        ]

    def _life_cycle(self) -> LifeCycle:
        state, is_fleet = self._state, sum(self._routine.keys.tolist()) > 1
        return LifeCycle(state.incidents, state.tracker, state.fields, self._stream, is_fleet=is_fleet)

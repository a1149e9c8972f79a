"""An incident's life: which episodes make it, when it gets a record, and when it closes.

`LifeCycle.update` is the whole of it. How severe the incident is, and to whom that matters, comes later.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..scoring.explanations import MOST_FIELDS, Reason
from .episodes import BEGAN, DEPARTED, ENDED, GAP, MISSING, SETTLED, SILENT, STUCK, UNLIKE, WORSENED
from .readings import WHOLE_ROW
from .record import Incident, Kind, Status
from .severity import CRITICAL_MAGNITUDE
from .tracker import Tracker

# A field joins an incident within so many rows of its opening or turning critical. In a fleet the groups
# gather what belongs together, and a longer time would hide a key's next fault.
JOINING_ROWS, FLEET_JOINING_ROWS = 30, 5
STILL_AWAY_ROWS = 3  # One of the incident's fields must have been at fault this lately.
KINDS: dict[int, Kind] = {DEPARTED: "outlier", UNLIKE: "outlier", STUCK: "stuck"}
KINDS |= dict.fromkeys((MISSING, SILENT, GAP), "missing")


class Moment(msgspec.Struct):
    """Where a stream is. `time` is in seconds, and is its uptime if it has no time."""

    row: int = 0
    time: float = 0.0
    step: float = 0.0
    origin: int = 0
    partition: int | None = None


class Episode(msgspec.Struct, frozen=True):
    """A copy of one of the kernel's. Its start and end are a row and a time."""

    kind: int
    start: tuple[float, float]
    end: tuple[float, float]
    magnitude: float
    alerts: int
    peak_score: float
    reason: Reason
    weight: float
    has_settled: bool


class IncidentState(msgspec.Struct):
    """An open incident. `fresh` is its key's count of rows when it opened or turned critical."""

    id: str
    number: int
    fresh: float
    open: list[int] = []
    ended: list[Episode] = []
    magnitude: float = 0.0
    category: Reason | None = None


class IncidentUpdate(NamedTuple):
    """An incident as a warning in a group of its own. Unless it `is_reported`, only its size has risen."""

    record: Incident
    is_reported: bool


class Stream(NamedTuple):
    """What records must say of their stream. `describe` gives a key's labels, and its tags as of a row."""

    time_column: str
    describe: Callable[[str, int], tuple[dict[str, str], dict[str, str]]]

    @property
    def timed(self) -> bool:
        return bool(self.time_column)


class LifeCycle:
    """Works on the open incidents of each key."""

    def __init__(
        self,
        incidents: dict[str, list[IncidentState]],
        tracker: Tracker,
        fields: tuple[str, ...],
        stream: Stream,
        *,
        is_fleet: bool,
    ) -> None:
        self._incidents, self._tracker, self._episodes = incidents, tracker, tracker.episodes
        self._names = stream.time_column, *fields  # The time's column stands for the whole row.
        self._describe, self._timed, self._is_fleet = stream.describe, stream.timed, is_fleet

    def update(self, key: str, changed: list[int], at: Moment, rare: Reason | None) -> list[IncidentUpdate]:
        """Take in the updates of one key's episodes. `rare` is the category that the row's alert names."""
        episodes, incidents = self._episodes, self._incidents.setdefault(key, [])
        known, touched, is_reported = len(incidents), dict[int, IncidentState](), set[int]()

        # An episode that begins joins an incident, or else opens one.
        for episode in changed:
            if episodes.updates.item(episode) & BEGAN:
                incident = self._joined_by(episode, incidents)
                if incident is None:
                    incidents.append(incident := self._open(key, episode, at))
                incident.open.append(episode)
        opened = {incident.number for incident in incidents[known:]}

        # An incident is reported when it has gained a field, doubled or become the baseline.
        for episode in changed:
            incident = next(it for it in incidents if episode in it.open)
            touched[incident.number], update = incident, episodes.updates.item(episode)
            if episodes.slot.item(episode) == WHOLE_ROW and episodes.kind.item(episode) == DEPARTED:
                incident.category = rare or incident.category
            if update & (BEGAN | WORSENED | SETTLED):
                is_reported.add(incident.number)
            if update & ENDED:
                incident.open.remove(episode)
                incident.ended = _merged([*incident.ended, self._copy(episode, incident)])

        # An incident closes with its last episode.
        updates = []
        for number, incident in sorted(touched.items()):
            statuses: list[Status] = ["open"] if number in opened else []
            statuses += ["closed"] if not incident.open else [] if statuses else ["ongoing"]
            for status in statuses:
                record = self.record(key, incident, status, at)
                updates.append(IncidentUpdate(record, status != "ongoing" or number in is_reported))
            if not incident.open:
                incidents.remove(incident)
            elif incident.magnitude < CRITICAL_MAGNITUDE <= record.magnitude:
                incident.fresh = self._tracker.arrivals.rows.item(episodes.key.item(incident.open[0]))
            incident.magnitude = record.magnitude
        if not incidents:
            del self._incidents[key]
        return updates

    def _joined_by(self, episode: int, incidents: list[IncidentState]) -> IncidentState | None:
        """Return the incident that has the same fault by another sign, or else a fresh one of its kind."""
        episodes = self._episodes
        kind, slot = episodes.kind.item(episode), episodes.slot.item(episode)
        if kind in (SILENT, GAP):
            return None
        rows = self._tracker.arrivals.rows.item(episodes.key.item(episode))
        for incident in incidents if kind in (STUCK, UNLIKE) else ():
            for other in incident.open:
                is_same = episodes.slot[other] == slot and episodes.kind[other] == DEPARTED
                if is_same and (kind == UNLIKE or not episodes.stands[other]):
                    return incident
        joining = FLEET_JOINING_ROWS if self._is_fleet else JOINING_ROWS
        for incident in sorted(incidents, key=lambda it: it.magnitude < CRITICAL_MAGNITUDE):
            for other in incident.open if rows - incident.fresh <= joining else ():
                if (
                    KINDS[episodes.kind.item(other)] == KINDS[kind]
                    and episodes.calm[other] <= STILL_AWAY_ROWS
                ):
                    return incident
        return None

    def _open(self, key: str, episode: int, at: Moment) -> IncidentState:
        """The id comes from where the incident is and from all that its key has read, so no other has it."""
        tracker, index = self._tracker, self._episodes.key.item(episode)
        tracker.incidents[index] += 1
        number, start = tracker.incidents.item(index), self._episodes.start[episode].tolist()
        facts = repr((key, at.partition, at.row, number, start, tracker.checksum.item(index)))
        id = hashlib.blake2b(facts.encode(), digest_size=8).hexdigest()
        return IncidentState(id, number, tracker.arrivals.rows.item(index))

    def _copy(self, episode: int, incident: IncidentState) -> Episode:
        episodes = self._episodes
        kind, slot = episodes.kind.item(episode), episodes.slot.item(episode)
        value, expected = episodes.value.item(episode), episodes.expected.item(episode)
        reason = Reason(self._names[slot], _known(value), _known(expected))
        return Episode(
            kind,
            tuple(episodes.start[episode].tolist()),
            tuple(episodes.end[episode].tolist()),
            episodes.magnitude.item(episode),
            int(episodes.alerts.item(episode)),
            episodes.peak_score.item(episode),
            incident.category or reason if slot == WHOLE_ROW and kind == DEPARTED else reason,
            episodes.weight.item(episode),
            bool(episodes.stands.item(episode)),
        )

    def record(self, key: str, incident: IncidentState, status: Status, at: Moment) -> Incident:
        """Say how an incident stands. Its kind is that of the field that matters most."""
        episodes = _merged([*incident.ended, *(self._copy(it, incident) for it in incident.open)])
        lead, (labels, tags) = episodes[0], self._describe(key, at.row)
        kind = KINDS[lead.kind]
        if kind == "outlier" and any(it.has_settled for it in episodes):
            kind = "change of regime"
        start, end = min(it.start for it in episodes), max(it.end for it in episodes)
        end = max(end, (at.row, at.time)) if lead.kind == SILENT and incident.open else end
        reasons, whole = [it.reason for it in episodes[:MOST_FIELDS]], sum(it.weight for it in episodes)
        if lead.kind in (DEPARTED, UNLIKE) and whole:
            reasons = [replace(it.reason, share=it.weight / whole) for it in episodes[:MOST_FIELDS]]
        return Incident(
            row=at.row,
            time=round(at.time * 1e6) if self._timed else None,
            partition=at.partition,
            key=key,
            labels=labels,
            tags=tags,
            id=incident.id,
            incident=incident.number,
            group=incident.id,
            status=status,
            kind=kind,
            first_kind=kind,
            severity="warning",
            start=self._moment(start),
            end=None if status == "open" else self._moment(end),
            start_row=int(start[0]),
            end_row=None if status == "open" else int(end[0]),
            alerts=sum(it.alerts for it in episodes),
            peak_score=max(it.peak_score for it in episodes),
            magnitude=max(it.magnitude for it in episodes),
            fields=reasons,
            lacks_rows=lead.kind in (SILENT, GAP),
        )

    def _moment(self, place: tuple[float, float]) -> int:
        return round(place[1] * 1e6) if self._timed else int(place[0])


def _known(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _merged(episodes: Iterable[Episode]) -> list[Episode]:
    """Make one of each field's episodes, and put first the fields that matter most."""
    by_field: dict[str, Episode] = {}
    for new in episodes:
        if old := by_field.get(new.reason.field):
            new = replace(
                max(old, new, key=lambda it: (it.kind == STUCK, it.weight)),
                start=min(old.start, new.start),
                end=max(old.end, new.end),
                magnitude=max(old.magnitude, new.magnitude),
                alerts=old.alerts + new.alerts,
                peak_score=max(old.peak_score, new.peak_score),
                weight=max(old.weight, new.weight),
                has_settled=old.has_settled or new.has_settled,
            )
        by_field[new.reason.field] = new
    return sorted(by_field.values(), key=lambda it: -it.weight)

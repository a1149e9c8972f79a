"""The incidents that the page lists: all that are open, and the latest and the worst of those that closed."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ..monitor.incidents import FAULTS, OUTLIER, REGIME, Record
from .roster import Name

KINDS = (OUTLIER, REGIME, *FAULTS.values())
LISTED = 200  # closed incidents, of one key and of all keys together
ALL_KEPT, FEWEST_KEPT = 20_000, 4  # with many keys, each keeps its share of the first number
LASTING_SEVERITY = 2  # in thresholds: the least for any kind but an outlier, since a fault may score nothing


@dataclass(frozen=True, slots=True)
class Incident:
    """The latest record of an incident. `order` counts the records of the run."""

    name: Name
    record: Record
    severity: float
    order: int


class Ledger:
    """Incidents by the slot of their key."""

    def __init__(self) -> None:
        self.opened = 0
        self.closed: Counter[str] = Counter()
        self.open: dict[int, dict[int, Incident]] = {}
        self._past: dict[int, list[Incident]] = {}
        self._all_past: list[Incident] = []
        self._kept = LISTED
        self._order = 0

    def resize(self, keys: int) -> None:
        self._kept = min(LISTED, max(FEWEST_KEPT, ALL_KEPT // keys))
        for past in self._past.values():
            _thin(past, self._kept)

    def note(self, slot: int, name: Name, record: Record, threshold: float) -> float:
        """Take in a record, and return its incident's severity, on the scale of scores."""
        least = 0.0 if record["kind"] == OUTLIER else LASTING_SEVERITY * threshold
        self._order += 1
        incident = Incident(name, record, max(record["peak_score"], least), self._order)
        self.opened += record["status"] == "open"
        if record["status"] != "closed":
            self.open.setdefault(slot, {})[record["incident"]] = incident
            return incident.severity
        self.closed[record["kind"]] += 1
        self.open.get(slot, {}).pop(record["incident"], None)
        if not self.open.get(slot):
            self.open.pop(slot, None)
        for past, kept in ((self._past.setdefault(slot, []), self._kept), (self._all_past, LISTED)):
            past.append(incident)
            if len(past) >= 2 * kept:
                _thin(past, kept)
        return incident.severity

    def suspend(self, slots: Iterable[int]) -> None:
        """Take the open incidents of these keys off the list, until records say that they go on."""
        for slot in self.open.keys() & slots:
            del self.open[slot]

    def forget(self, slot: int) -> None:
        self.open.pop(slot, None)
        self._past.pop(slot, None)

    def open_now(self, slot: int | None = None) -> list[Incident]:
        """Return the open incidents of one key, or of all."""
        groups = self.open.values() if slot is None else [self.open.get(slot, {})]
        return [incident for group in groups for incident in group.values()]

    def listed(self, slot: int | None = None) -> list[Incident]:
        """Return the incidents worth showing, of one key or of all."""
        past = list(self._all_past if slot is None else self._past.get(slot, ()))
        _thin(past, LISTED)
        return _worst(self.open_now(slot), LISTED // 2) + past


def _worst(incidents: Iterable[Incident], count: int) -> list[Incident]:
    return heapq.nlargest(count, incidents, key=lambda incident: incident.severity)


def _thin(past: list[Incident], kept: int) -> None:
    """Keep so many: half of them the latest, and half the worst of the others."""
    if len(past) > kept:
        earlier = slice(0, len(past) - kept // 2)
        past[earlier] = sorted(_worst(past[earlier], kept - kept // 2), key=lambda incident: incident.order)

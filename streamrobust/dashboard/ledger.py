"""The incidents that the page lists: all that are open, and the latest and the worst of those that closed."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from .roster import Name

Record = dict[str, Any]
LISTED = 200  # closed incidents, of one key and of all keys together
ALL_KEPT, FEWEST_KEPT = 20_000, 4  # with many keys, each keeps its share of the first number
LASTING_SIZE = 2  # in thresholds: the least for any kind but an outlier, since a fault may score nothing
EVERY, CRITICAL = range(2)


@dataclass(frozen=True, slots=True)
class Incident:
    """The latest record of an incident. `order` counts the records of the run."""

    slot: int
    name: Name
    record: Record
    is_critical: bool
    weight: float
    order: int

    @property
    def number(self) -> int:
        return int(self.record["incident"])

    @property
    def is_open(self) -> bool:
        return bool(self.record["status"] != "closed")

    @property
    def rank(self) -> tuple[bool, float]:
        return self.is_critical, self.weight


def weigh(record: Record, threshold: float, rows_a_step: int | None) -> float:
    """Return an incident's peak score times the root of its length, as its noise would add up.

    Length is in minutes, or without a time in steps of so many rows. It is at least the number of alerts.
    """
    size = max(record["peak_score"], 0.0 if record["kind"] == "outlier" else LASTING_SIZE * threshold)
    span = 0 if record["end"] is None else record["end"] - record["start"]
    return float(size * math.sqrt(max(1, record["alerts"], span / (rows_a_step or 60e6))))


class Ledger:
    """Incidents by the slot of their key. `counts` has the number of `EVERY` one and of `CRITICAL` ones."""

    def __init__(self) -> None:
        self.opened = self.critical = 0
        self.closed: Counter[str] = Counter()
        self.counts = np.zeros((0, 2), np.int64)
        self.open: dict[int, dict[int, Incident]] = {}
        self._unclosed: dict[int, dict[int, bool]] = {}  # suspended ones too, and whether each is critical
        self._past: dict[int, list[Incident]] = {}
        self._all_past: list[Incident] = []
        self._kept = LISTED
        self._order = 0

    def resize(self, keys: int) -> None:
        self.counts = np.pad(self.counts, ((0, keys - len(self.counts)), (0, 0)))
        self._kept = min(LISTED, max(FEWEST_KEPT, ALL_KEPT // keys))
        for past in self._past.values():
            _thin(past, self._kept)

    def note(self, slot: int, name: Name, record: Record, weight: float) -> Incident:
        self._order += 1
        incident = Incident(slot, name, record, record.get("severity") == "critical", weight, self._order)
        self._count(incident)
        if incident.is_open:
            self.open.setdefault(slot, {})[incident.number] = incident
            return incident
        self.closed[record["kind"]] += 1
        self.open.get(slot, {}).pop(incident.number, None)
        if not self.open.get(slot):
            self.open.pop(slot, None)
        for past, kept in ((self._past.setdefault(slot, []), self._kept), (self._all_past, LISTED)):
            past.append(incident)
            if len(past) >= 2 * kept:
                _thin(past, kept)
        return incident

    def was_left_open(self, slot: int, record: Record) -> bool:
        """Tell whether a record that comes a second time is of an incident that has not yet closed."""
        return record["incident"] in self._unclosed.get(slot, ()) and record["status"] == "ongoing"

    def suspend(self, slots: Iterable[int]) -> None:
        """Take the open incidents of these keys off the list, until records say that they go on."""
        for slot in self.open.keys() & slots:
            self._unclosed[slot] = {number: it.is_critical for number, it in self.open.pop(slot).items()}

    def forget(self, slot: int) -> None:
        for by_slot in (self.open, self._unclosed, self._past):
            by_slot.pop(slot, None)
        self.counts[slot] = 0

    def open_now(self, slot: int | None = None) -> list[Incident]:
        """Return the open incidents of one key, or of all."""
        groups = self.open.values() if slot is None else [self.open.get(slot, {})]
        return [incident for group in groups for incident in group.values()]

    def listed(self) -> list[Incident]:
        """Return the incidents of the run that are worth showing."""
        return _worst(self.open_now(), LISTED // 2) + _thinned(self._all_past)

    def listed_of(self, slot: int, name: Name) -> list[Incident]:
        """Return those of one key, which include any that the run's list has."""
        shared = (incident for incident in _thinned(self._all_past) if incident.name == name)
        past = {incident.order: incident for incident in (*_thinned(self._past.get(slot, [])), *shared)}
        return _worst(self.open_now(slot), LISTED // 2) + list(past.values())

    def _count(self, incident: Incident) -> None:
        unclosed = self._unclosed.setdefault(incident.slot, {})
        was_critical = unclosed.pop(incident.number, None)
        if incident.record["status"] == "open" and incident.number not in self.open.get(incident.slot, ()):
            was_critical = None  # a key whose model was dropped numbers its incidents anew
        if was_critical is None:
            self.opened += incident.record["status"] == "open"
            self.counts[incident.slot, EVERY] += 1
        if incident.is_critical and not was_critical:
            self.critical += 1
            self.counts[incident.slot, CRITICAL] += 1
        if incident.is_open:
            unclosed[incident.number] = incident.is_critical


def _worst(incidents: Iterable[Incident], count: int) -> list[Incident]:
    return heapq.nlargest(count, incidents, key=attrgetter("is_critical", "weight"))


def _thinned(past: list[Incident]) -> list[Incident]:
    _thin(past := past.copy(), LISTED)
    return past


def _thin(past: list[Incident], kept: int) -> None:
    """Keep so many: a quarter of them the latest, and the rest the worst of the others."""
    if len(past) > kept:
        earlier = slice(0, len(past) - kept // 4)
        past[earlier] = sorted(_worst(past[earlier], kept - kept // 4), key=attrgetter("order"))

"""The keys that the page knows, each in a numbered slot, and how much trouble each is in."""

from typing import NamedTuple

import numpy as np

from streamrobust.compiler.jit import Floats, Ints

HALF_LIFE = 300  # rows for each key, after which an alert counts half
FORGOTTEN = 1.0  # trouble below this is none, so that calm keys keep their order
PROTECTED_SHARE, EVICTED_SHARE = 0.05, 0.1

_TALLY = np.dtype(
    [
        ("rows", np.int64),
        ("alerts", np.int64),
        ("position", np.int64),  # of the last row
        ("seen", np.int64),  # the number of the last stretch that had the key
        ("peak", np.float64),
        ("worst", np.float64),  # the highest score, or weight of an incident
        ("lately", np.float64),  # the same, fading
    ]
)


class Name(NamedTuple):
    """A key. Each partition of a topic has models of its own, and so its own keys."""

    key: str
    partition: int | None = None

    @property
    def id(self) -> str:
        return self.key if self.partition is None else f"{self.partition}:{self.key}"


class Roster:
    """At most `limit` keys. When it is full the stalest go, except those in most trouble."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.slots: dict[str, int] = {}
        self.names: list[Name] = []
        self.tally = np.zeros(0, _TALLY)
        self.dropped = 0
        self._free: list[int] = []
        self._stretches = 0

    def admit(self, keys: list[str], partition: int | None) -> tuple[Ints, Ints]:
        """Return the slots of at most `limit` distinct keys, and the slots that were emptied to make room."""
        ids = keys if partition is None else [Name(key, partition).id for key in keys]
        slots = np.array([self.slots.get(id, -1) for id in ids], np.int64)
        self._stretches += 1
        self.tally["seen"][slots[slots >= 0]] = self._stretches
        newcomers = np.flatnonzero(slots < 0).tolist()
        emptied = self._evict(len(self.slots) + len(newcomers) - self.limit)
        for i in newcomers:
            slots[i] = self.slots[ids[i]] = slot = self._free.pop() if self._free else len(self.names)
            self.names[slot : slot + 1] = [Name(keys[i], partition)]
        if len(self.names) > len(self.tally):
            room = min(1 << (len(self.names) - 1).bit_length(), self.limit)
            self.tally = np.concatenate([self.tally, np.zeros(room - len(self.tally), _TALLY)])
        self.tally["position"][slots[newcomers]] = -1
        self.tally["seen"][slots] = self._stretches
        return slots, emptied

    def fade(self, rows: int) -> None:
        self.tally["lately"] = self._faded(self.tally["lately"], rows)

    def blame(self, slots: Ints, weights: Floats, ages: Ints) -> None:
        """Note trouble that came so many rows of the stream ago."""
        np.maximum.at(self.tally["worst"], slots, weights)
        np.maximum.at(self.tally["lately"], slots, self._faded(weights, ages))

    def _faded(self, trouble: Floats, rows: int | Ints) -> Floats:
        faded = trouble * 0.5 ** (rows / (HALF_LIFE * len(self.slots)))
        return np.where(faded < FORGOTTEN, 0.0, faded)

    def _evict(self, needed: int) -> Ints:
        if needed <= 0:
            return np.zeros(0, np.int64)
        tally = self.tally
        protected = np.zeros(len(tally), bool)
        for column in ("worst", "lately"):
            protected[np.argsort(-tally[column])[: int(PROTECTED_SHARE * self.limit)]] = True
        idle = np.flatnonzero((tally["seen"] > 0) & (tally["seen"] < self._stretches))
        ranked = idle[np.lexsort((tally["seen"][idle], protected[idle]))]
        emptied = ranked[: max(needed, min(int(EVICTED_SHARE * self.limit), int((~protected[idle]).sum())))]
        for slot in emptied.tolist():
            del self.slots[self.names[slot].id]
            self._free.append(slot)
        tally[emptied] = 0
        self.dropped += len(emptied)
        return emptied

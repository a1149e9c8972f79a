"""The keys that the page knows, each in a numbered slot, with a tally of its rows and its trouble."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamrobust.compiler.jit import Floats, Ints
from streamrobust.monitor import Incident

from .buckets import Parts, ScoredRows

HALF_LIFE = 300  # After this many rows for each key, an alert's score counts half.
FORGOTTEN = 1.0  # A score that has faded below this counts as none, so that calm keys keep their order.
PROTECTED_SHARE = 0.05  # This share of the keys, those in most trouble, is the last to be dropped.
DROPPED_SHARE = 0.1  # This share of a full roster goes at once, so that it is seldom sorted.

TALLY = np.dtype(
    [
        ("rows", np.int64),
        ("blank", np.int64),  # rows with no value
        ("alerts", np.int64),
        ("incidents", np.int64),
        ("critical", np.int64),
        ("position", np.int64),  # of the last row
        ("at", np.float64),  # the time or position of the last row
        ("seen", np.int64),  # the number of the last batch that had the key, or 0 in a free slot
        ("peak", np.float64),  # the highest score of an alert
        ("lately", np.float64),  # the same, fading
        ("magnitude", np.float64),  # the highest of an incident
        ("judged", np.bool_),  # whether a row has scored above 0, which none does in the warm-up
        ("retired", np.bool_),  # whether the monitor has let go of it
    ],
    align=True,
)


class Name(NamedTuple):
    """A key. Each partition of a topic has models of its own, and so its own keys."""

    key: str
    partition: int | None = None

    @classmethod
    def of(cls, record: Incident) -> "Name":
        return cls(record.key, record.partition)

    @property
    def id(self) -> str:
        return self.key if self.partition is None else f"{self.partition}:{self.key}"


class Roster:
    """At most `limit` keys. When it is full the stalest go, except those in most trouble.

    `in_use` gives the slots that are the very last to go.
    """

    def __init__(self, limit: int, in_use: Callable[[], list[int]]) -> None:
        self.limit = limit
        self.slots: dict[str, int] = {}
        self.names: list[Name] = []
        self.tally = np.zeros(0, TALLY)
        self.dropped = 0
        self._in_use = in_use
        self._free: list[int] = []
        self._batches = 0

    def admit(self, keys: list[str], partition: int | None) -> tuple[Ints, list[int]]:
        """Return the slots of at most `limit` distinct keys, and the slots that were emptied to make room."""
        ids = keys if partition is None else [Name(key, partition).id for key in keys]
        slots = np.array([self.slots.get(id, -1) for id in ids], np.int64)
        self._batches += 1
        self.tally["seen"][slots[slots >= 0]] = self._batches
        newcomers = np.flatnonzero(slots < 0).tolist()
        emptied = self._make_room(len(self.slots) + len(newcomers) - self.limit)
        for i in newcomers:
            slots[i] = self.slots[ids[i]] = slot = self._free.pop() if self._free else len(self.names)
            self.names[slot : slot + 1] = [Name(keys[i], partition)]
        if len(self.names) > len(self.tally):
            room = min(1 << (len(self.names) - 1).bit_length(), self.limit)
            self.tally = np.concatenate([self.tally, np.zeros(room - len(self.tally), TALLY)])
        self.tally["position"][slots[newcomers]] = -1
        self.tally["seen"][slots] = self._batches
        return slots, emptied

    def find(self, text: str) -> int | None:
        """Return the slot of a key, given with its partition or without."""
        plain = (slot for slot in self.slots.values() if self.names[slot].key == text)
        return self.slots[text] if text in self.slots else next(plain, None)

    def without_replayed(self, rows: ScoredRows, parts: Parts) -> Parts:
        """Skip the rows that a rebalance brings again. Intervals that close together share a position."""
        starts, heard = parts.starts.copy(), np.flatnonzero(parts.starts < parts.stops)
        for i in heard[rows.positions[starts[heard]] <= self.tally["position"][parts.slots[heard]]].tolist():
            last, own = self.tally[parts.slots[i]], parts.rows(i)
            is_same = (rows.positions[own] == last["position"]) & (rows.at[own] <= last["at"])
            starts[i] += np.count_nonzero((rows.positions[own] < last["position"]) | is_same)
        return parts._replace(starts=starts)

    def add(self, rows: ScoredRows, parts: Parts) -> Ints:
        """Tally some rows of each key, and return the indices of the alerts among them."""
        (slots, starts, stops), tally = parts, self.tally

        def owned(indices: Ints) -> tuple[Ints, Ints]:
            """Keep the rows that are in the parts, and give the slot of each."""
            places = np.searchsorted(starts, indices, "right") - 1
            is_owned = (places >= 0) & (indices < stops[places])
            return indices[is_owned], slots[places[is_owned]]

        tally["rows"][slots] += stops - starts
        tally["position"][slots], tally["at"][slots] = rows.positions[stops - 1], rows.at[stops - 1]
        tally["retired"][slots] = False
        if not tally["judged"][slots].all():
            tally["judged"][owned(np.flatnonzero(rows.scores))[1]] = True
        if rows.values.shape[1] and len(unscored := np.flatnonzero(rows.scores == 0)):
            unscored = unscored[np.isnan(rows.values[unscored, 0])]
            np.add.at(tally["blank"], owned(unscored[np.isnan(rows.values[unscored]).all(axis=1)])[1], 1)
        tally["lately"] = self._faded(tally["lately"], int((stops - starts).sum()))
        alerts, owners = owned(np.flatnonzero(rows.scores >= rows.threshold))
        if len(alerts):
            scores, ages = rows.scores[alerts], rows.positions.max() - rows.positions[alerts]
            np.add.at(tally["alerts"], owners, 1)
            np.maximum.at(tally["peak"], owners, scores)
            np.maximum.at(tally["lately"], owners, self._faded(scores, ages))
        return alerts

    def _faded(self, scores: Floats, rows: int | Ints) -> Floats:
        faded = scores * 0.5 ** (rows / (HALF_LIFE * len(self.slots)))
        return np.where(faded < FORGOTTEN, 0.0, faded)

    def _make_room(self, needed: int) -> list[int]:
        if needed <= 0:
            return []
        tally, few = self.tally, int(PROTECTED_SHARE * self.limit)
        protection = np.zeros(len(tally), int)
        protection[np.lexsort((-tally["peak"], -tally["magnitude"]))[:few]] = 1
        protection[np.argsort(-tally["lately"])[:few]] = 1
        protection[self._in_use()] = 2
        idle = np.flatnonzero((tally["seen"] > 0) & (tally["seen"] < self._batches))
        ranked = idle[np.lexsort((tally["seen"][idle], protection[idle]))]
        count = max(needed, min(int(DROPPED_SHARE * self.limit), int((protection[idle] == 0).sum())))
        emptied: list[int] = ranked[:count].tolist()
        for slot in emptied:
            del self.slots[self.names[slot].id]
        self._free += emptied
        tally[emptied] = 0
        self.dropped += len(emptied)
        return emptied

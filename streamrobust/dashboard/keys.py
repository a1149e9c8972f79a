"""The keys that the dashboard knows, each in a numbered slot of the history."""

from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

import numpy as np

from streamrobust.compiler.jit import Ints
from streamrobust.monitor import Incident

PROTECTED_SHARE = 0.05  # This share of the keys, those in most trouble, is the last to be dropped.
DROPPED_SHARE = 0.1  # This share of the most keys goes at once, so that they are seldom sorted.


class Key(NamedTuple):
    """Each partition of a topic has models of its own, and so its own keys."""

    text: str
    partition: int | None = None

    @classmethod
    def of(cls, record: Incident) -> "Key":
        return cls(record.key, record.partition)

    @property
    def id(self) -> str:
        return self.text if self.partition is None else f"{self.partition}:{self.text}"


class Keys:
    """`slots` has the slot of each key's id, and `in_slot` the key of each slot."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.slots: dict[str, int] = {}
        self.in_slot: list[Key] = []
        self.dropped = 0
        self._free: list[int] = []

    def slot_of(self, record: Incident) -> int:
        """Every incident that is kept has its key kept too."""
        return self.slots[Key.of(record).id]

    def find(self, text: str) -> int | None:
        """Return the slot of a key, given with its partition or without."""
        plain = (slot for slot in self.slots.values() if self.in_slot[slot].text == text)
        return self.slots[text] if text in self.slots else next(plain, None)

    def look_up(self, texts: list[str], partition: int | None) -> Ints:
        """Return each key's slot, or −1."""
        ids = texts if partition is None else map(Key("", partition).id.__add__, texts)
        return np.fromiter(map(self.slots.get, ids, repeat(-1)), np.int64, len(texts))

    def add(self, key: Key) -> None:
        self.slots[key.id] = slot = self._free.pop() if self._free else len(self.in_slot)
        self.in_slot[slot : slot + 1] = [key]

    def drop_stalest(
        self, needed: int, stats: np.ndarray, batch: int, last_to_go: Iterable[int]
    ) -> list[int]:
        """Free and return `needed` slots or more, of keys that were last seen before this batch."""
        protection, few = np.zeros(len(stats), int), int(PROTECTED_SHARE * self.limit)
        protection[np.lexsort((-stats["peak"], -stats["magnitude"]))[:few]] = 1
        protection[np.argsort(-stats["lately"])[:few]] = 1
        protection[list(last_to_go)] = 2
        idle = np.flatnonzero((stats["seen"] > 0) & (stats["seen"] < batch))
        count = max(needed, min(int(DROPPED_SHARE * self.limit), int((protection[idle] == 0).sum())))
        freed: list[int] = idle[np.lexsort((stats["seen"][idle], protection[idle]))][:count].tolist()
        for slot in freed:
            del self.slots[self.in_slot[slot].id]
        self._free += freed
        self.dropped += len(freed)
        return freed

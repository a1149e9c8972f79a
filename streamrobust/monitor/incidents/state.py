"""All that the monitor keeps of its incidents, for all keys together."""

from typing import ClassVar

import msgspec

from streamrobust.saving.migrations.incidents import gathered_from_keys
from streamrobust.saving.versions import Migrations, renamed

from ..fleet.groups import GroupsState
from ..fleet.replacement import Births
from .life_cycle import IncidentState, Moment
from .tracker import Tracker


class TrackingState(msgspec.Struct):
    """`keys` has the key at each index of the tracker's arrays, and `indices` each key's index."""

    keys: list[str] = []
    indices: dict[str, int] = {}
    fields: tuple[str, ...] = ()
    tracker: Tracker = msgspec.field(default_factory=Tracker)
    incidents: dict[str, list[IncidentState]] = {}
    groups: GroupsState = msgspec.field(default_factory=GroupsState)
    births: Births = msgspec.field(default_factory=Births)
    at: Moment = msgspec.field(default_factory=Moment)
    dropped_incidents: int = 0

    _migrations: ClassVar[Migrations] = (gathered_from_keys, renamed({"watch": "tracker"}))

    def admit(self, keys: list[str]) -> list[int]:
        """Give new keys an index each: those of dropped keys first."""
        if (short := len(self.indices) + len(keys) - len(self.keys)) > 0:
            self.keys += [""] * max(short, len(self.keys) // 4)
            self.tracker.resize("keys", len(self.keys))
        indices = sorted(set(range(len(self.keys))).difference(self.indices.values()))[: len(keys)]
        for key, index in zip(keys, indices, strict=True):
            self.keys[index], self.indices[key] = key, index
        return indices

    def forget(self, keys: list[str]) -> None:
        indices = [self.indices.pop(key) for key in keys]
        self.dropped_incidents += int(self.tracker.incidents[indices].sum())
        self.tracker.clear("keys", indices)

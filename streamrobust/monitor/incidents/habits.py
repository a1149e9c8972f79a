"""What a saved model keeps of a key's pauses, so that a service started from it knows the usual ones."""

import msgspec
import numpy as np

from streamrobust.pipeline.stages import KeyedBatch, KeyStage

from ..findings import Findings
from ..rows import MonitorRows
from .tracker import Tracker


class KeyHabits(msgspec.Struct):
    """`ended` and `longest` have a line for the whole row, and then one for each of `fields`."""

    fields: tuple[str, ...]
    age: float
    totals: np.ndarray
    ended: np.ndarray
    longest: np.ndarray

    @classmethod
    def of(cls, tracker: Tracker, key: int, fields: tuple[str, ...]) -> "KeyHabits":
        pauses, arrivals = tracker.pauses, tracker.arrivals
        return cls(
            fields, arrivals.age.item(key), arrivals.totals[key], pauses.ended[key], pauses.longest[key]
        )

    def give_to(self, tracker: Tracker, key: int, fields: tuple[str, ...]) -> None:
        shared = [name for name in fields if name in self.fields]
        slots, own = ([0, *(1 + names.index(name) for name in shared)] for names in (fields, self.fields))
        tracker.arrivals.age[key], tracker.arrivals.totals[key] = self.age, self.totals
        tracker.pauses.ended[key, slots], tracker.pauses.longest[key, slots] = (
            self.ended[own],
            self.longest[own],
        )


class Habits(KeyStage[KeyHabits, MonitorRows, Findings]):
    """Hands a new key's habits, if its model came with any, to the stage that follows incidents."""

    name = "habits"
    KeyState = KeyHabits

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        for key, model in zip(batch.keys, batch.models, strict=True):
            if self.name in model:
                found.habits[key] = model.pop(self.name)

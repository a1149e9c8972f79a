"""Which fleet each row is of: one for all keys, or with `--peers` one for each set of keys that are alike."""

import msgspec
import numpy as np

from streamrobust.compiler.state import State
from streamrobust.pipeline.stages import AcrossKeysStage, KeyedBatch, Models

from ..findings import Findings
from ..rows import MonitorRows
from .routine import Routine

MAX_FLEETS = 2_000
UNMATCHED = 0  # This is the fleet of the keys that have no peers.


class FleetsState(msgspec.Struct):
    numbers: dict[str, int] = {}
    overflow: bool = False
    fields: tuple[str, ...] = ()
    routine: Routine = msgspec.field(default_factory=Routine)


class Fleets(AcrossKeysStage[MonitorRows, Findings]):
    """Fills in the findings' `fleets`, and keeps what is routine in each, which holds for any source."""

    name = "fleets"
    portable = True

    def __init__(self) -> None:
        self.state = FleetsState()

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        state, (codes, texts) = self.state, batch.rows.peers
        found.fleets = np.zeros(len(batch.rows), np.int64)
        if len(codes):
            if not state.numbers.keys() >= set(texts):
                self._admit(
                    [texts[code] for code in dict.fromkeys(codes[batch.arrival].tolist()) if code >= 0]
                )
            found.fleets = np.array([*(state.numbers.get(it, UNMATCHED) for it in texts), UNMATCHED])[codes]
        if len(state.routine.keys) <= len(state.numbers):
            state.routine.resize("fleets", 1 + len(state.numbers))
        if not batch.is_last and state.fields != batch.rows.names:
            move_fields(state.routine, state.fields, batch.rows.names)
            state.fields = batch.rows.names

    def _admit(self, names: list[str]) -> None:
        numbers = self.state.numbers
        for name in names:
            if len(numbers) < MAX_FLEETS:
                numbers.setdefault(name, 1 + len(numbers))
            self.state.overflow |= name not in numbers

    def summary(self, models: Models) -> list[str]:
        line = f"Sets of peers: {len(self.state.numbers):,}"
        line += "; the keys of any further ones were compared with no peers" * self.state.overflow
        return [line] * bool(self.state.numbers)


def move_fields(state: State, before: tuple[str, ...], after: tuple[str, ...]) -> None:
    """Give a state's arrays these fields, each with what it had learned, or afresh."""
    state.resize("fields", len(before) + 1)
    order = [before.index(name) if name in before else len(before) for name in after]
    state.resize("fields", len(after), np.array(order, np.int64))

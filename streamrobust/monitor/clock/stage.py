"""The stage that gives each row the readings of its stream's clock."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np

from streamrobust.compiler.jit import Floats, Ints, Matrix, kernel
from streamrobust.pipeline.stages import GatherStage, Models

from ..rows import MonitorRows
from .rounds import tick
from .state import DEFAULT_STEP, Clock, KeyedClock, slots_of

DISORDER = 0.05  # The summary speaks up if more than this share of the keys' steps go back in time.
NOW, UPTIME, SWEEP, STEP = range(4)


@kernel
def keep_time(clock: Clock, slots: Ints, stamps: Floats, found: Matrix) -> None:
    """Give the clock's readings after each row. Without `stamps`, a row of each key takes `DEFAULT_STEP`."""
    for i in range(len(slots)):
        if len(stamps):
            tick(clock, slots[i], stamps[i])
        else:
            clock.untimed += 0.0 if math.isnan(clock.stamps[slots[i]]) else DEFAULT_STEP / clock.active
            tick(clock, slots[i], clock.untimed)
        found[NOW, i], found[UPTIME, i] = clock.now, clock.uptime
        found[SWEEP, i], found[STEP, i] = clock.sweep, clock.step


class StreamClockState(msgspec.Struct):
    origins: dict[int, KeyedClock] = {}


class StreamClock(GatherStage[MonitorRows]):
    """Fills in the rows' `now`, `uptime`, `sweep` and `step`, from a clock for each origin.

    Parameters
    ----------
    step
        The seconds between a key's rows, where that is known.
    """

    name = "stream clock"

    def __init__(self, step: float | None, max_keys: int) -> None:
        self.state = StreamClockState()
        self._step, self._max_keys = step or 0.0, max_keys

    def gather(self, rows: MonitorRows) -> Iterable[MonitorRows]:
        if len(rows):
            origins, found = self.state.origins, np.empty((STEP + 1, len(rows)))
            origin = origins.get(rows.origin) or origins.setdefault(rows.origin, KeyedClock())
            origin.prepare(self._max_keys, self._step if len(rows.times) else DEFAULT_STEP)
            slots = slots_of(rows.keys.texts, origin.slots, origin.clock)
            keep_time(origin.clock, slots[rows.keys.codes], rows.times / 1e6, found)
            rows.now, rows.uptime, rows.step = found[NOW], found[UPTIME], found[STEP]
            rows.sweep = found[SWEEP].astype(np.int64)
        return [rows]

    def summary(self, models: Models) -> list[str]:
        back = sum(origin.clock.steps_back for origin in self.state.origins.values())
        steps = back + sum(origin.clock.steps_forward for origin in self.state.origins.values())
        if back <= DISORDER * steps + 1:
            return []
        return [
            f"Note: Rows are out of order: {back / steps:.0%} are earlier than their key's row before. "
            "Trends, cycles and gaps are judged in the order of the rows, so sort by time."
        ]

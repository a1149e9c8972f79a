"""What a backtest adds to the report: the known faults, those that were missed, and the false pages."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Ints
from streamrobust.monitor.periods import Period

from .excerpts import Excerpt
from .recording import Batch

MOST_KEYS = 8  # A fault of more keys than this has no single rows kept.
FAULT_RANK = True, True, 1.0, 0.0  # A fault's rows are worth as much as those of the least page.


@dataclass
class BacktestResults:
    """`faults` is set while the rows come, and the rest at the end.

    `false_pages` has the ids of groups. `table` has the figures of each sensitivity, and `chosen` is the
    index of the one whose incidents are shown.
    """

    faults: Sequence[Period] = ()
    missed: Sequence[Period] = ()
    false_pages: Collection[str] = ()
    table: Sequence[Mapping[str, Any]] = ()
    chosen: int = 0

    def excerpts(
        self, batch: Batch, keys: list[str], slots: Ints, stats: Any, unit: float
    ) -> Iterator[Excerpt]:
        """Yield the faults among the rows of a batch, which has these keys in these slots."""
        if not self.faults:
            return
        first, last, slot_of = (
            batch.at.min() * unit,
            batch.at.max() * unit,
            dict(zip(keys, slots, strict=True)),
        )
        for fault in (it for it in self.faults if it.start <= last and first <= it.end):
            covered = [text] if (text := fault.key_text) in slot_of else list(filter(fault.covers, keys))
            for key in covered if len(covered) <= MOST_KEYS else ():
                slot = int(slot_of[key])
                own = np.arange(stats["start"][slot], stats["stop"][slot])
                if len(since := own[batch.at[own] >= fault.start / unit]):
                    end = min(since[batch.at[since] >= fault.end / unit], default=since[-1])
                    rows = batch.positions.item(since[0]), batch.positions.item(end)
                    yield Excerpt(fault_id(fault, key), slot, *rows, FAULT_RANK)


def fault_id(fault: Period, key: str) -> str:
    return f"fault-{fault.start}-{key}"

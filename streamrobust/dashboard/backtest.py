"""What a backtest adds to the page: the known faults, those that were missed, and the false pages."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrobust.monitor.periods import Period

from .buckets import Parts, ScoredRows
from .excerpts import Span

MOST_KEYS = 8  # A fault of more keys than this has no single rows kept.
FAULT_RANK = True, True, 1.0, 0.0  # A fault's rows are worth as much as those of the least page.


class Table(NamedTuple):
    """Figures, spelt as they are to be shown. `chosen` is the index of a row to highlight."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    chosen: int | None = None


@dataclass
class BacktestResults:
    """`faults` is set while the rows come, and the rest at the end. `false_pages` has the ids of groups."""

    faults: Sequence[Period] = ()
    missed: Sequence[Period] = ()
    false_pages: Collection[str] = ()
    table: Table | None = None

    def spans(
        self, rows: ScoredRows, parts: Parts, places: Mapping[str, int], *, timed: bool
    ) -> Iterator[Span]:
        """Yield the faults among these rows. `places` has each key's place among the parts."""
        unit = 1e6 if timed else 1
        first, last = (rows.at.min() * unit, rows.at.max() * unit) if self.faults else (0, 0)
        for fault in (it for it in self.faults if it.start <= last and first <= it.end):
            keys = [text] if (text := fault.key_text) in places else list(filter(fault.covers, places))
            for key in keys if len(keys) <= MOST_KEYS else ():
                own = parts.rows(places[key])
                at, positions = rows.at[own], rows.positions[own]
                if len(since := np.flatnonzero(at >= fault.start / unit)):
                    past = since[at[since] >= fault.end / unit]
                    end_row = positions.item(past[0]) if len(past) else None
                    yield Span(
                        fault_id(fault, key), places[key], positions.item(since[0]), end_row, FAULT_RANK
                    )


def fault_id(fault: Period, key: str) -> str:
    return f"fault-{fault.start}-{key}"

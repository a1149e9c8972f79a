"""`--planned`: periods that neither page nor are learned."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamrobust.pipeline.read.cells import Labels
from streamrobust.pipeline.stages import GatherStage, Models

from .periods import Period
from .rows import MonitorRows


class Planned(GatherStage[MonitorRows]):
    """Marks the rows in these periods and blanks their values, so that no model judges or learns them."""

    name = "planned"

    def __init__(self, periods: Sequence[Period]) -> None:
        self._periods, self._rows = periods, 0
        self._starts, self._ends = np.array([it[:2] for it in periods], np.int64).reshape(-1, 2).T

    def covers(self, key: str, start: float, end: float) -> bool:
        """Tell whether any of a key's time between these two moments is planned."""
        return any(period.covers(key) for period in self._overlapping(start, end))

    def _overlapping(self, start: float, end: float) -> list[Period]:
        found = np.flatnonzero((self._starts <= end) & (self._ends >= start))
        return [self._periods[i] for i in found.tolist()]

    def gather(self, rows: MonitorRows) -> Iterable[MonitorRows]:
        moments = rows.times if len(rows.times) else rows.positions
        rows.planned = planned = np.zeros(len(rows), bool)
        for period in self._overlapping(moments.min(), moments.max()) if len(rows) else ():
            is_covered = np.array([period.covers(key) for key in rows.keys.texts])
            planned |= is_covered[rows.keys.codes] & (period.start <= moments) & (moments <= period.end)
        if planned.any():
            self._rows += int(planned.sum())
            rows.columns = [np.where(planned, np.nan, column) for column in rows.columns]
            rows.categories = {
                name: Labels(np.where(planned, -1, codes), texts)
                for name, (codes, texts) in rows.categories.items()
            }
        return [rows]

    def summary(self, models: Models) -> list[str]:
        return [f"Planned: {self._rows:,} of this run's rows were not judged"] * bool(self._periods)

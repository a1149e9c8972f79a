"""Each key's detectors, and how their scores become one."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamrobust.anomaly import RobustDetector, SeriesDetector
from streamrobust.anomaly.explanation import MinChange

from .cells import Floats, Ints, fold

SEED = 0  # a resumed or replayed run must give the same scores
TWO_CHANCES = math.log10(2)  # two detectors raise twice the false alarms of one


class Detectors:
    """One key's check across fields and, if there is a time, its check of each field along time."""

    def __init__(self, *, timed: bool, min_change: MinChange) -> None:
        if isinstance(min_change, Mapping):
            min_change = {fold(name): size for name, size in min_change.items()}
        self.across = RobustDetector(min_change=min_change, absent="missing", seed=SEED)
        self.along = SeriesDetector(time="time", min_change=min_change, absent="missing") if timed else None

    def export(self) -> list[Any]:
        return [self.across, self.along]

    def restore(self, saved: list[Any]) -> None:
        self.across, self.along = saved


class _Findings:
    """What one kind of detector made of each row."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.scores, self.expected, self.shares = np.zeros(shape[0]), np.zeros(shape), np.zeros(shape)

    def part(self, at: slice) -> tuple[Floats, Floats, Floats]:
        return self.scores[at], self.expected[at], self.shares[at]


class Sheet:
    """A stretch of rows, sorted by key. Each key's detectors `fill` their slice, and then it is `closed`.

    Times are in seconds, and NaN if there are none. `expected` and `shares` are sure to mean something only
    for alerts.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        positions: Ints,
        times: Floats | None,
        values: Floats,
        threshold: float,
        *,
        margins: bool,
    ) -> None:
        self.names, self.positions, self.values, self.threshold = names, positions, values, threshold
        self.timed = times is not None
        self.times = np.full(len(values), np.nan) if times is None else times
        self.margins = np.full(values.shape, np.nan) if margins and self.timed else None
        self._folded = _folded(names)
        self._both = self.timed and len(names) > 1  # one field has no relations to check
        self._own_threshold = threshold + TWO_CHANCES * self._both
        self._main = _Findings(values.shape)
        self._across = _Findings(values.shape) if self._both else self._main
        self.scores, self.expected, self.shares = self._main.part(slice(None))
        self.forecasts = None if self.margins is None else self.expected

    def fill(self, detectors: Detectors, at: slice) -> None:
        """Score each of a key's rows, then learn it."""
        names, values, threshold = self._folded, self.values[at], self._own_threshold
        if detectors.along is not None:
            margins = None if self.margins is None else self.margins[at]
            detectors.along._watch(names, self.times[at], values, threshold, *self._main.part(at), margins)
        if self._both or not self.timed:
            low = threshold - 1e-9  # so that no rounding in `close` leaves an alert unexplained
            detectors.across._watch(names, values, low, *self._across.part(at))

    def close(self) -> None:
        """Keep the higher score of each row. An alert that the check along time raised is explained by it."""
        if self._both:
            along, across = (np.maximum(f.scores - TWO_CHANCES, 0) for f in (self._main, self._across))
            np.maximum(along, across, out=self.scores)
            taken = (across >= self.threshold) & (along < self.threshold)
            if self.forecasts is not None and taken.any():
                self.forecasts = self.expected.copy()
            self.expected[taken], self.shares[taken] = (
                self._across.expected[taken],
                self._across.shares[taken],
            )

    def moment(self, i: int) -> tuple[int, float]:
        """Return the position and the time of a row."""
        return self.positions.item(i), self.times.item(i)


def _folded(names: tuple[str, ...]) -> tuple[str, ...]:
    """Name the fields for the detectors, so that letter case and spaces in a header change no score."""
    folded: dict[str, None] = {}
    for slot, name in enumerate(map(fold, names)):
        folded[f"{name}\n{slot}" if name in folded else name] = None
    return tuple(folded)

"""Each key's detectors, and how their scores become one."""

import math
from typing import Any

import numpy as np

from streamrobust.anomaly import RobustDetector, SeriesDetector
from streamrobust.anomaly.explanation import MinChange

from .cells import Floats, Ints, fold

SEED = 0  # a resumed or replayed run must give the same scores
HELD_ROWS = 20  # well within the warm-up of both detectors, in which every score is 0
TWO_CHANCES = math.log10(2)  # two detectors raise twice the false alarms of one


class Detectors:
    """One key's check across fields and, if there is a time, its check of each field along time.

    They are built only once the key has a few rows, so that a long tail of rare keys costs little.
    """

    def __init__(self, *, timed: bool, min_change: MinChange) -> None:
        self.across: RobustDetector | None = None
        self.along: SeriesDetector | None = None
        self._timed = timed
        self._min_change = min_change
        self._held: list[tuple[tuple[str, ...], Floats, Floats]] = []

    def holds(self, names: tuple[str, ...], times: Floats, values: Floats) -> bool:
        """Keep a young key's rows for later, or else build the detectors and teach them those kept."""
        if len(values) + sum(len(held) for *_, held in self._held) <= HELD_ROWS:
            self._held.append((names, times.copy(), values.copy()))
            return True
        self.across = RobustDetector(min_change=self._min_change, absent="missing", seed=SEED)
        if self._timed:
            self.along = SeriesDetector(time="time", min_change=self._min_change, absent="missing")
        while self._held:
            names, times, values = self._held.pop(0)
            sheet = Sheet(names, np.arange(len(values)), times if self._timed else None, values, math.inf)
            sheet.fill(self, slice(None))
        return False

    def export(self) -> list[Any]:
        return [self.across, self.along, self._held]

    def restore(self, saved: list[Any]) -> None:
        self.across, self.along, self._held = saved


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
        margins: bool = False,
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
        if detectors.across is None and detectors.holds(names, self.times[at], values):
            self.expected[at] = np.nan
        if detectors.along is not None:
            margins = None if self.margins is None else self.margins[at]
            detectors.along._watch(names, self.times[at], values, threshold, *self._main.part(at), margins)
        if detectors.across is not None and (self._both or not self.timed):
            low = threshold - 1e-9  # so that no rounding in `close` leaves an alert unexplained
            detectors.across._explain_many(names, values, low, *self._across.part(at))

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
        folded[f"{name}\0{slot}" if name in folded else name] = None
    return tuple(folded)

"""What the detectors make of a batch of rows, and how their scores become one."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from msgspec.structs import replace

from streamrobust.anomaly.base import NO_ROWS
from streamrobust.anomaly.series.detector import NO_DETAILS
from streamrobust.anomaly.series.scoring import DETAILS
from streamrobust.pipeline.read.cells import Floats, Ints

from .detectors import Detectors, folded_names
from .explanations import Reason, explain_row

TWO_CHANCES = math.log10(2)  # two detectors raise twice the false alarms of one


class _DetectorScores:
    """What one kind of detector made of each row."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.scores, self.expected, self.shares = np.zeros(shape[0]), np.zeros(shape), np.zeros(shape)

    def part(self, at: slice) -> tuple[Floats, Floats, Floats]:
        return self.scores[at], self.expected[at], self.shares[at]


class Scores:
    """A batch of rows, sorted by key. Each key's detectors `fill` their slice, and then it is `closed`.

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
        offsets: Ints | None = None,
        margins: bool = False,
    ) -> None:
        self.names, self.positions, self.values, self.threshold = names, positions, values, threshold
        self.timed = times is not None
        self.times = np.full(len(values), np.nan) if times is None else times
        self.margins = np.full(values.shape, np.nan) if margins and self.timed else None
        self.details = np.zeros((*values.shape, DETAILS)) if self.timed else NO_DETAILS
        self._offsets = np.zeros(len(values)) if offsets is None else offsets.astype(float)
        self.folded = folded_names(names)
        self._both = self.timed and len(names) > 1  # one field has no relations to check
        self._own_threshold = threshold + TWO_CHANCES * self._both
        self._main = _DetectorScores(values.shape)
        self._across = _DetectorScores(values.shape) if self._both else self._main
        self.scores, self.expected, self.shares = self._main.part(slice(None))
        self.evidence = np.zeros(len(values))  # the scores of all but the check along time
        self.by_relation = np.zeros(len(values), bool)  # the alerts that the check along time did not raise
        self.categories: dict[int, list[Reason]] = {}  # the explanations of alerts that have a rare category
        self.forecasts = self.expected  # These stay those of each field's own past, if there is a time.

    def fill(self, detectors: Detectors, at: slice, *, side_by_side: bool = False) -> None:
        """Score each of a key's rows, then learn it. Its two detectors share nothing."""
        if side_by_side and self._both:
            with ThreadPoolExecutor(1) as pool:
                across = pool.submit(self._fill_across, detectors, at)
                self._fill_along(detectors, at)
                across.result()
        else:
            self._fill_along(detectors, at)
            self._fill_across(detectors, at)

    def _fill_along(self, detectors: Detectors, at: slice) -> None:
        if detectors.along is not None:
            margins = NO_ROWS if self.margins is None else self.margins[at]
            inputs = self.folded, self.times[at], self._offsets[at], self.values[at], self._own_threshold
            detectors.along._watch(*inputs, *self._main.part(at), margins, self.details[at])

    def _fill_across(self, detectors: Detectors, at: slice) -> None:
        if detectors.across is not None and (self._both or not self.timed):
            low = self._own_threshold - 1e-9  # so that no rounding in `close` leaves an alert unexplained
            detectors.across._explain_many(self.folded, self.values[at], low, *self._across.part(at))

    def close(self) -> None:
        """Keep the higher score of each row. An alert that the check along time raised is explained by it."""
        if not self.timed:
            self.evidence = self.scores
        if self._both:
            along, across = (np.maximum(f.scores - TWO_CHANCES, 0) for f in (self._main, self._across))
            np.maximum(along, across, out=self.scores)
            self.evidence = across
            taken = self.by_relation = (across >= self.threshold) & (along < self.threshold)
            if taken.any():
                self.forecasts = self.expected.copy()
            self.expected[taken], self.shares[taken] = (
                self._across.expected[taken],
                self._across.shares[taken],
            )

    def add_categories(self, scores: Floats, rarest: Callable[[int], Reason]) -> None:
        """Keep the higher score of each row. A rare category takes half of the blame, or else all of it."""
        for i in np.flatnonzero(scores >= self.threshold).tolist():
            self.shares[i] *= (is_alert := self.scores[i] >= self.threshold)
            others = [replace(it, share=(it.share or 0.0) / 2) for it in self.explain(i)] if is_alert else []
            self.categories[i] = [replace(rarest(i), share=0.5 if others else 1.0), *others]
        np.maximum(self.scores, scores, out=self.scores)
        np.maximum(self.evidence, scores, out=self.evidence)

    def explain(self, i: int) -> list[Reason]:
        """Return an alert's explanation."""
        numbers = (rows[i].tolist() for rows in (self.values, self.expected, self.shares))
        return self.categories.get(i) or explain_row(self.names, *numbers)

    def moment(self, i: int) -> tuple[int, float]:
        """Return the position and the time of a row."""
        return self.positions.item(i), self.times.item(i)

"""What the detectors make of a batch of rows, and how their scores become one."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from msgspec.structs import replace

from streamrobust.anomaly.answers import Answers
from streamrobust.anomaly.series.scoring import DETAILS
from streamrobust.compiler.states import States
from streamrobust.pipeline.read.cells import Floats, Ints, Mask

from .detectors import (
    Detectors,
    folded_names,
    has_relations,
    score_multivariate,
    score_seasonal,
    working_space,
)
from .explanations import Reason, explain

TWO_CHANCES = math.log10(2)  # Two detectors raise twice the false alarms of one (Bonferroni's correction).


class Scores:
    """A batch of rows, sorted by key. The keys' detectors `fill` their rows, and then `close` joins them.

    Times are in seconds, and NaN if there are none. Without them, only alerts have `expected` and `shares`.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        times: Floats | None,
        values: Floats,
        threshold: float,
        *,
        offsets: Ints | None = None,
        margins: bool = False,
    ) -> None:
        self.names, self.values, self.threshold = names, values, threshold
        self.folded, self.timed = folded_names(names), times is not None
        self.times = np.full(len(values), np.nan) if times is None else times
        self.offsets = np.zeros(len(values)) if offsets is None else offsets.astype(float)
        self.margins = np.full(values.shape, np.nan) if margins and self.timed else None
        self.details = np.empty((*values.shape, DETAILS) if self.timed else (0, 0, DETAILS))
        self._both = self.timed and has_relations(names, timed=True)
        own_threshold = threshold + TWO_CHANCES * self._both
        self._main = _answers(values, own_threshold)
        self._main.details = self.details
        if self.margins is not None:
            self._main.margins = self.margins
        # This threshold is a little lower, so that no rounding in `close` leaves an alert unexplained.
        self._multivariate = _answers(values, own_threshold - 1e-9) if self._both else self._main
        self.scores, self.expected, self.shares = self._main.scores, self._main.expected, self._main.shares
        self.evidence = np.zeros(len(values))  # These are the scores of all but the seasonal detector.
        self.categories: dict[int, list[Reason]] = {}  # These explain the alerts that have a rare category.
        self.forecasts = self.expected  # These stay those of each field's own past, if there is a time.
        if not self.timed:
            self.pass_over(slice(None))

    def fill(self, keys: States[Detectors], starts: Ints, stops: Ints, *, side_by_side: bool = False) -> None:
        """Score each of these keys' rows, then learn it. A key's two detectors share nothing."""

        def seasonal() -> None:
            score_seasonal(keys, starts, stops, self.times, self.offsets, self.values, self._main)

        def multivariate() -> None:
            space = working_space(len(self.names))
            score_multivariate(keys, starts, stops, self.values, *space, self._multivariate)

        if self._both and side_by_side:
            with ThreadPoolExecutor(1) as pool:
                other = pool.submit(multivariate)
                seasonal()
                other.result()
            return
        if self.timed:
            seasonal()
        if self._both or not self.timed:
            multivariate()

    def pass_over(self, rows: Mask | slice) -> None:
        """Give no verdict on rows that the detectors may not `fill`."""
        self.expected[rows], self.shares[rows] = np.nan, 0.0
        if self.timed:
            self.details[rows] = 0.0

    def close(self) -> None:
        """Keep the higher score of each row. The seasonal detector explains the alerts that it raised."""
        if not self.timed:
            self.evidence = self.scores
        if self._both:
            other = self._multivariate
            seasonal, self.evidence = (np.maximum(it.scores - TWO_CHANCES, 0) for it in (self._main, other))
            np.maximum(seasonal, self.evidence, out=self.scores)
            taken = (self.evidence >= self.threshold) & (seasonal < self.threshold)
            if taken.any():
                self.forecasts = self.expected.copy()
            self.expected[taken], self.shares[taken] = other.expected[taken], other.shares[taken]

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
        return self.categories.get(i) or explain(self.names, *numbers)


def _answers(values: Floats, threshold: float) -> Answers:
    """The seasonal detector writes every row. Only the multivariate one's alerts are read."""
    expected, shares = np.empty(values.shape), np.empty(values.shape)
    return Answers(threshold=threshold, scores=np.zeros(len(values)), expected=expected, shares=shares)

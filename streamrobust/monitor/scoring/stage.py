"""The stage that gives each key its detectors, and scores its rows."""

import math
from typing import Any

import numpy as np

from streamrobust.anomaly import RobustDetector, SeriesDetector
from streamrobust.anomaly.explanation import MinChange, check_min_change
from streamrobust.pipeline.read.cells import fold
from streamrobust.pipeline.stages import THREAD_ROWS, KeyedBatch, KeyStage, Models
from streamrobust.saving.versions import FORMAT_VERSION

from ..findings import Findings
from ..rows import MonitorRows
from .detectors import Detectors, folded_names
from .scores import Scores

SEED = 0  # a resumed or replayed run must give the same scores
HELD_ROWS = 20  # well within the warm-up of both detectors, in which every score is 0


class Scoring(KeyStage[Detectors, MonitorRows, Findings]):
    """Scores each row, then learns it.

    `margins` asks for the bands that observers draw.
    """

    name = "scores"
    KeyState = Detectors

    def __init__(self, *, timed: bool, rate: float, min_change: MinChange, margins: bool) -> None:
        self._timed, self._threshold, self._margins = timed, -math.log10(rate), margins
        self._min_change = check_min_change(min_change or None)
        if isinstance(self._min_change, dict):
            self._min_change = {fold(name): size for name, size in self._min_change.items()}

    def no_scores(self, batch: KeyedBatch[MonitorRows]) -> Findings:
        rows = batch.rows
        times, offsets = (rows.times / 1e6, rows.offsets) if self._timed else (None, None)
        given = rows.names, rows.positions, times, batch.values, self._threshold
        return Findings(Scores(*given, offsets=offsets, margins=self._margins))

    def run(self, batch: KeyedBatch[MonitorRows], findings: Findings) -> None:
        found = findings.scores
        folded = dict(zip(batch.rows.names, found.folded, strict=True))
        initialise_from = {
            folded[new]: folded[old]
            for new, old in batch.rows.initialise_from.items()
            if new in folded and old in folded
        }
        has_spare_thread = batch.threads > len(batch.key_rows) and len(batch.rows.positions) >= THREAD_ROWS

        def score(detectors: Detectors, at: slice) -> None:
            if detectors.trained_to > -math.inf:
                detectors.is_behind = found.times.item(at.start) <= detectors.trained_to
                detectors.trained_to = -math.inf
            if detectors.across is not None:
                if initialise_from:
                    detectors.inherit(initialise_from)
                found.fill(detectors, at, side_by_side=has_spare_thread)
            elif self._holds(detectors, found, at):
                found.expected[at] = np.nan
            else:
                found.fill(detectors, at)
                detectors.compact()

        if batch.rows.names:
            batch.for_each_key(self, score)
        found.close()

    def adopt(self, state: Detectors) -> None:
        state.across, state.along = (self._with_min_change(it) for it in (state.across, state.along))
        state.compact()

    def transplant(self, state: Detectors) -> None:
        state.is_behind = False
        if state.along:
            state.trained_to = float(np.fmax.reduce(state.along._state.judge.sensors.time, initial=-math.inf))

    def _with_min_change(self, detector: Any) -> Any:
        if detector is None or detector.min_change == self._min_change:
            return detector
        parameters, saved = detector._saved()
        return detector._rebuild(FORMAT_VERSION, parameters | {"min_change": self._min_change}, saved)

    def move_fields(self, state: Detectors, before: tuple[str, ...], after: tuple[str, ...]) -> None:
        """The detectors know fields by name, so they need only forget those that have gone."""
        state.keep_only(set(folded_names(after)))

    def _holds(self, detectors: Detectors, found: Scores, at: slice) -> bool:
        """Keep a young key's rows for later, or else build the detectors and teach them those kept."""
        if at.stop - at.start + sum(len(values) for *_, values in detectors.held) <= HELD_ROWS:
            detectors.held.append((found.folded, found.times[at].copy(), found.values[at].copy()))
            return True
        detectors.across = RobustDetector(min_change=self._min_change, absent="missing", seed=SEED)
        if self._timed:
            detectors.along = SeriesDetector(time="time", min_change=self._min_change, absent="missing")
        while detectors.held:
            names, times, values = detectors.held.pop(0)
            early = Scores(names, np.arange(len(times)), times if self._timed else None, values, math.inf)
            early.fill(detectors, slice(None))
        return False

    def summary(self, models: Models) -> list[str]:
        if behind := sum(detectors.is_behind for _, detectors in self.states(models)):
            return [
                f"Note: For {behind:,} of the keys, the rows begin within the history that --model learned. "
                "A fault that it has already seen may pass for usual."
            ]
        return []

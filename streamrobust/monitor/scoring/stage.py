"""The stage that gives each key its detectors, and scores its rows."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from streamrobust.anomaly import RobustDetector, SeriesDetector
from streamrobust.anomaly.explanation import MinChange, check_min_change
from streamrobust.pipeline.read.cells import fold
from streamrobust.pipeline.stages import THREAD_ROWS, KeyStage, Models, Stretch
from streamrobust.saving.versions import FORMAT_VERSION

from .categories import Rarities
from .detectors import Detectors, folded_names
from .scores import ScoreBuffer

SEED = 0  # a resumed or replayed run must give the same scores
HELD_ROWS = 20  # well within the warm-up of both detectors, in which every score is 0


class ScoringState(msgspec.Struct):
    judged: bool = False  # whether any score was above 0
    evicted_alerts: int = 0


class Scoring(KeyStage[Detectors]):
    """Scores each row, then learns it. Leaves a `ScoreBuffer`.

    `margins` asks for the bands that observers draw, and `rows` tells how many rows have been scored.
    Set `details` for what incidents are judged by.
    """

    name = "scores"
    KeyState = Detectors
    details = False

    def __init__(
        self, *, timed: bool, rate: float, min_change: MinChange, margins: bool, rows: Callable[[], int]
    ) -> None:
        self.state = ScoringState()
        self._timed, self._threshold, self._margins, self._rows = timed, -math.log10(rate), margins, rows
        self._min_change = check_min_change(min_change or None)
        if isinstance(self._min_change, dict):
            self._min_change = {fold(name): size for name, size in self._min_change.items()}

    def run(self, stretch: Stretch) -> None:
        times = stretch.extras["time"] / 1e6 if self._timed else None
        found = ScoreBuffer(
            stretch.names,
            stretch.positions,
            times,
            stretch.values,
            self._threshold,
            offsets=stretch.extras.get("offset"),
            margins=self._margins,
            details=self.details,
        )

        folded = dict(zip(stretch.names, found.folded, strict=True))
        offshoots = {
            folded[new]: folded[old]
            for new, old in stretch.offshoots.items()
            if new in folded and old in folded
        }
        has_spare_thread = stretch.threads > len(stretch.groups) and len(stretch.positions) >= THREAD_ROWS

        def score(detectors: Detectors, at: slice) -> None:
            if detectors.trained_to > -math.inf:
                detectors.is_behind = found.times.item(at.start) <= detectors.trained_to
                detectors.trained_to = -math.inf
            if detectors.across is not None:
                if offshoots:
                    detectors.inherit(offshoots)
                found.fill(detectors, at, side_by_side=has_spare_thread)
            elif self._holds(detectors, found, at):
                found.expected[at] = np.nan
            else:
                found.fill(detectors, at)
                detectors.compact()

        if stretch.names:
            stretch.for_each_key(self, score)
        found.close()
        if rarities := stretch.find(Rarities):
            found.add_categories(rarities)
        stretch.put(found)
        self.state.judged |= bool(found.scores.any())
        self.state.evicted_alerts += sum(detectors.alerts for _, detectors in self.states(stretch.evicted))
        starts, states = [rows.start for _, rows in stretch.groups], stretch.states(self)
        alerts = np.flatnonzero(found.scores >= found.threshold)
        for index in np.searchsorted(starts, alerts, "right").tolist():
            states[index - 1].alerts += 1

    def adopt(self, state: Detectors) -> None:
        state.across, state.along = (self._with_min_change(it) for it in (state.across, state.along))
        state.compact()

    def transplant(self, state: Detectors) -> None:
        state.alerts, state.is_behind = 0, False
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

    def _holds(self, detectors: Detectors, found: ScoreBuffer, at: slice) -> bool:
        """Keep a young key's rows for later, or else build the detectors and teach them those kept."""
        if at.stop - at.start + sum(len(values) for *_, values in detectors.held) <= HELD_ROWS:
            detectors.held.append((found.folded, found.times[at].copy(), found.values[at].copy()))
            return True
        detectors.across = RobustDetector(min_change=self._min_change, absent="missing", seed=SEED)
        if self._timed:
            detectors.along = SeriesDetector(time="time", min_change=self._min_change, absent="missing")
        while detectors.held:
            names, times, values = detectors.held.pop(0)
            early = ScoreBuffer(
                names, np.arange(len(times)), times if self._timed else None, values, math.inf
            )
            early.fill(detectors, slice(None))
        return False

    def summary(self, models: Models) -> list[str]:
        alerts = self.state.evicted_alerts + sum(detectors.alerts for _, detectors in self.states(models))
        share = alerts / max(self._rows(), 1)
        lines = [f"Alerts: {alerts:,} ({share:.2%} of rows) with a score of {self._threshold:.3g} or more"]
        if self._rows() and not self.state.judged:
            lines.append("Note: Every score was 0. The first 60 or so rows of each key are not judged.")
        if behind := sum(detectors.is_behind for _, detectors in self.states(models)):
            lines.append(
                f"Note: For {behind:,} of the keys, the rows begin within the history that --model learned. "
                "A fault that it has already seen may pass for usual."
            )
        return lines

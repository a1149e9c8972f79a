"""Each key's detectors, and how their scores become one."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import numpy as np

from streamrobust.anomaly import RobustDetector, SeriesDetector
from streamrobust.anomaly.base import NO_ROWS
from streamrobust.anomaly.explanation import MinChange, check_min_change
from streamrobust.anomaly.series.detector import NO_DETAILS
from streamrobust.anomaly.series.scoring import DETAILS
from streamrobust.compiler.compaction import compact
from streamrobust.saving.versions import FORMAT_VERSION

from .categories import Rarities
from .cells import Floats, Ints, fold
from .explanations import Item, explain_row
from .stages import THREAD_ROWS, KeyStage, Models, Stretch

SEED = 0  # a resumed or replayed run must give the same scores
HELD_ROWS = 20  # well within the warm-up of both detectors, in which every score is 0
TWO_CHANCES = math.log10(2)  # two detectors raise twice the false alarms of one


class Detectors(msgspec.Struct):
    """One key's check across fields and, if there is a time, its check of each field along time.

    They are built only once the key has a few rows, so that a long tail of rare keys costs little.
    """

    across: RobustDetector | None = None
    along: SeriesDetector | None = None
    held: list[tuple[tuple[str, ...], np.ndarray, np.ndarray]] = []  # names, times and values
    alerts: int = 0
    trained_to: float = -math.inf  # the last time in a saved model, until the key's first row
    is_behind: bool = False  # that row was no later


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
                _inherit(detectors, offshoots)
                found.fill(detectors, at, side_by_side=has_spare_thread)
            elif self._holds(detectors, found, at):
                found.expected[at] = np.nan
            else:
                found.fill(detectors, at)
                _compact(detectors)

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
        _compact(state)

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
        kept = set(_folded(after))
        for detector in filter(None, (state.across, state.along)):
            slots = [slot for slot, name in enumerate(detector._fields.names) if name in kept]
            detector._fields.rearrange(np.array(slots, np.int64), detector._state)
            detector._state.resize("fields", len(slots))

    def _holds(self, detectors: Detectors, found: "ScoreBuffer", at: slice) -> bool:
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


def _inherit(detectors: Detectors, offshoots: dict[str, str]) -> None:
    for detector in filter(None, (detectors.across, detectors.along) if offshoots else ()):
        known = detector._fields.names
        for new, old in offshoots.items():
            if new not in known and old in known:
                detector._fields.duplicate(old, new, detector._state)


def _compact(detectors: Detectors) -> None:
    for detector in filter(None, (detectors.across, detectors.along)):
        compact(detector._state)


class _Findings:
    """What one kind of detector made of each row."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.scores, self.expected, self.shares = np.zeros(shape[0]), np.zeros(shape), np.zeros(shape)

    def part(self, at: slice) -> tuple[Floats, Floats, Floats]:
        return self.scores[at], self.expected[at], self.shares[at]


class ScoreBuffer:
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
        offsets: Ints | None = None,
        margins: bool = False,
        details: bool = False,
    ) -> None:
        self.names, self.positions, self.values, self.threshold = names, positions, values, threshold
        self.timed = times is not None
        self.times = np.full(len(values), np.nan) if times is None else times
        self.margins = np.full(values.shape, np.nan) if margins and self.timed else None
        self.details = np.zeros((*values.shape, DETAILS)) if details and self.timed else NO_DETAILS
        self._offsets = np.zeros(len(values)) if offsets is None else offsets.astype(float)
        self.folded = _folded(names)
        self._both = self.timed and len(names) > 1  # one field has no relations to check
        self._own_threshold = threshold + TWO_CHANCES * self._both
        self._main = _Findings(values.shape)
        self._across = _Findings(values.shape) if self._both else self._main
        self.scores, self.expected, self.shares = self._main.part(slice(None))
        self.evidence = np.zeros(len(values))  # the scores of all but the check along time
        self.by_relation = np.zeros(len(values), bool)  # the alerts that the check along time did not raise
        self.categories: dict[int, list[Item]] = {}  # the explanations of alerts that have a rare category
        self.forecasts = None if self.margins is None else self.expected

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
            if self.forecasts is not None and taken.any():
                self.forecasts = self.expected.copy()
            self.expected[taken], self.shares[taken] = (
                self._across.expected[taken],
                self._across.shares[taken],
            )

    def add_categories(self, rarities: Rarities) -> None:
        """Keep the higher score of each row, and explain the alerts that have a rare category."""
        for i in np.flatnonzero(rarities.scores >= self.threshold).tolist():
            self.shares[i] *= (is_alert := self.scores[i] >= self.threshold)
            self.categories[i] = rarities.explain(i, self.explain(i) if is_alert else ())
        np.maximum(self.scores, rarities.scores, out=self.scores)
        np.maximum(self.evidence, rarities.scores, out=self.evidence)

    def explain(self, i: int) -> list[Item]:
        """Return an alert's explanation."""
        numbers = (rows[i].tolist() for rows in (self.values, self.expected, self.shares))
        return self.categories.get(i) or explain_row(self.names, *numbers)

    def moment(self, i: int) -> tuple[int, float]:
        """Return the position and the time of a row."""
        return self.positions.item(i), self.times.item(i)


def _folded(names: tuple[str, ...]) -> tuple[str, ...]:
    """Name the fields for the detectors, so that letter case and spaces in a header change no score."""
    folded: dict[str, None] = {}
    for slot, name in enumerate(map(fold, names)):
        folded[f"{name}\0{slot}" if name in folded else name] = None
    return tuple(folded)

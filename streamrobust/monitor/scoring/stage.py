"""The stage that gives each key its detectors, and scores its rows."""

import math

import numpy as np

from streamrobust.compiler.packed import Packed
from streamrobust.compiler.states import States
from streamrobust.pipeline.stages import THREAD_ROWS, KeyedBatch, KeyStage, Models

from ..findings import Findings
from ..policy import Policies
from ..rows import MonitorRows
from .detectors import Detectors, HeldRows, KeyDetectors
from .scores import Scores

HELD_ROWS = 20  # This is well within the warm-up of both detectors, in which every score is 0.


class Scoring(KeyStage[KeyDetectors, MonitorRows, Findings]):
    """Scores each row, then learns it.

    `margins` asks for the bands that observers draw.
    """

    name = "scores"
    KeyState = KeyDetectors

    def __init__(self, *, timed: bool, rate: float, policies: Policies, margins: bool) -> None:
        self._timed, self._threshold, self._margins = timed, -math.log10(rate), margins
        self._policies = policies
        # New keys get copies of these: for each policy, the latest fields and their detectors.
        self._blanks: dict[int, tuple[tuple[str, ...], Packed[Detectors]]] = {}

    def no_scores(self, batch: KeyedBatch[MonitorRows]) -> Findings:
        rows = batch.rows
        times, offsets = (rows.times / 1e6, rows.offsets) if self._timed else (None, None)
        given = rows.names, rows.positions, times, batch.values, self._threshold
        return Findings(Scores(*given, offsets=offsets, margins=self._margins))

    def run(self, batch: KeyedBatch[MonitorRows], findings: Findings) -> None:
        found = findings.scores
        if found.names:
            self._score(batch, found)
        found.close()

    def _score(self, batch: KeyedBatch[MonitorRows], found: Scores) -> None:
        states, names = batch.states(self), found.folded
        folded = dict(zip(found.names, names, strict=True))
        initialise_from = {
            folded[new]: folded[old]
            for new, old in batch.rows.initialise_from.items()
            if new in folded and old in folded
        }
        for i in [i for i, state in enumerate(states) if state.names != names]:
            key, at = batch.key_rows[i]
            self._prepare(states[i], self._policies.index_of(key), found, at, initialise_from)
        has_spare_thread = batch.threads > len(states) and len(batch.rows) >= THREAD_ROWS

        def score(keys: range) -> None:
            built = {i: it for i in keys if (it := states[i].detectors)}
            at = np.fromiter(built, np.int64, len(built))
            bounds = batch.bounds[at], batch.bounds[at + 1]
            found.fill(States[Detectors](built.values()), *bounds, side_by_side=has_spare_thread)

        batch.share_keys(score)

    def _prepare(
        self, state: KeyDetectors, policy: int, found: Scores, at: slice, initialise_from: dict[str, str]
    ) -> None:
        """Keep a young key's rows for later, or else get its detectors ready for them."""
        if state.trained_to > -math.inf:
            state.is_behind, state.trained_to = found.times.item(at.start) <= state.trained_to, -math.inf
        if not state.detectors and at.stop - at.start + sum(len(it.rows) for it in state.held) <= HELD_ROWS:
            rows = np.column_stack([found.times[at], found.offsets[at], found.values[at]])
            if state.held and state.held[-1].names == found.folded:
                rows = np.concatenate([state.held.pop().rows, rows])
            state.held.append(HeldRows(found.folded, rows))
            found.expected[at] = np.nan
            return
        while state.held:
            held = state.held.pop(0)
            times, count = held.rows[:, 0] if self._timed else None, np.array([len(held.rows)])
            early = Scores(held.names, count, times, held.rows[:, 2:], math.inf, offsets=held.rows[:, 1])
            detectors = self._aligned(state, policy, held.names, initialise_from)
            early.fill(States[Detectors]([detectors]), 0 * count, count)
        self._aligned(state, policy, found.folded, initialise_from)

    def _aligned(
        self, state: KeyDetectors, policy: int, names: tuple[str, ...], initialise_from: dict[str, str]
    ) -> Packed[Detectors]:
        settings = names, initialise_from, self._policies.all[policy]
        if not state.detectors:
            if policy not in self._blanks or self._blanks[policy][0] != names:
                self._blanks[policy] = names, Packed(Detectors().align(*settings, timed=self._timed))
            state.detectors = self._blanks[policy][1].copy()
        elif state.names != names:
            state.detectors = Packed(state.detectors.unpacked().align(*settings, timed=self._timed))
        state.names = names
        return state.detectors

    def adopt(self, state: KeyDetectors) -> None:
        """What `align` sets is not saved, so it is due again."""
        state.names = ()

    def transplant(self, state: KeyDetectors) -> None:
        state.is_behind = False
        if state.detectors:
            times = np.asarray(state.detectors.view().seasonal.known)["sensor"]["time"]
            state.trained_to = float(np.fmax.reduce(times, initial=-math.inf))

    def summary(self, models: Models) -> list[str]:
        if behind := sum(detectors.is_behind for _, detectors in self.states(models)):
            return [
                f"Note: For {behind:,} of the keys, the rows begin within the history that --model learned. "
                "A fault that it has already seen may pass for usual."
            ]
        return []

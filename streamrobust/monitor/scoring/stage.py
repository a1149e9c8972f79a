"""The stage that gives each key its detectors, and scores its rows."""

import math

import numpy as np

from streamrobust.compiler.packed import Packed
from streamrobust.compiler.states import States
from streamrobust.pipeline.stages import THREAD_ROWS, KeyedBatch, KeyStage, Models

from ..findings import Findings
from ..policy import Policies
from ..rows import MonitorRows
from .detectors import Detectors, HeldRows, KeyDetectors, capacity_for
from .scores import Scores

HELD_ROWS = 20  # This is well within the warm-up of both detectors, in which every score is 0.
PREPARED_KEYS = 500  # The held rows of this many keys are scored at a time, which bounds their memory.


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
        due = [
            (state, self._policies.index_of(batch.keys[i]))
            for i, state in enumerate(states)
            if state.names != names and not self._holds(state, found, batch.key_rows[i].rows)
        ]
        folded = dict(zip(found.names, names, strict=True))
        pairs = ((folded.get(new), folded.get(old)) for new, old in batch.rows.initialise_from.items())
        initialise_from = {new: old for new, old in pairs if new and old}
        for first in range(0, len(due), PREPARED_KEYS):
            self._prepare(due[first : first + PREPARED_KEYS], names, initialise_from)
        has_spare_thread = batch.threads > len(states) and len(batch.rows) >= THREAD_ROWS

        def score(keys: range) -> None:
            built = {i: it for i in keys if (it := states[i].detectors)}
            at = np.fromiter(built, np.int64, len(built))
            bounds = batch.bounds[at], batch.bounds[at + 1]
            found.fill(States[Detectors](built.values()), *bounds, side_by_side=has_spare_thread)

        batch.share_keys(score)

    def _holds(self, state: KeyDetectors, found: Scores, at: slice) -> bool:
        """Keep a young key's rows for later, or else return False."""
        if state.trained_to > -math.inf:
            state.is_behind, state.trained_to = found.times.item(at.start) <= state.trained_to, -math.inf
        if state.detectors or at.stop - at.start + sum(len(it.rows) for it in state.held) > HELD_ROWS:
            return False
        rows = np.column_stack([found.times[at], found.offsets[at], found.values[at]])
        if state.held and state.held[-1].names == found.folded:
            rows = np.concatenate([state.held.pop().rows, rows])
        state.held.append(HeldRows(found.folded, rows))
        found.expected[at] = np.nan
        return True

    def _prepare(
        self, keys: list[tuple[KeyDetectors, int]], names: tuple[str, ...], initialise_from: dict[str, str]
    ) -> None:
        """Align the detectors of these keys, each with its policy. New ones first learn the held rows."""

        def aligned(state: KeyDetectors, policy: int, fields: tuple[str, ...]) -> Packed[Detectors]:
            if not state.detectors:
                state.detectors, state.names = self._blank(names, policy).copy(), names
            if state.names != fields:
                own = state.detectors.unpacked()
                own.align(fields, initialise_from, self._policies.all[policy], timed=self._timed)
                state.detectors, state.names = Packed(own), fields
            return state.detectors

        while waiting := [(state, policy) for state, policy in keys if state.held]:
            fields = waiting[0][0].held[0].names
            alike = [(state, policy) for state, policy in waiting if state.held[0].names == fields]
            parts = [state.held.pop(0).rows for state, _ in alike]
            rows, bounds = np.concatenate(parts), np.cumsum([0, *map(len, parts)])
            times = rows[:, 0] if self._timed else None
            early = Scores(fields, np.arange(len(rows)), times, rows[:, 2:], math.inf, offsets=rows[:, 1])
            early.fill(States[Detectors](aligned(*key, fields) for key in alike), bounds[:-1], bounds[1:])
        for key in keys:
            aligned(*key, names)

    def _blank(self, names: tuple[str, ...], policy: int) -> Packed[Detectors]:
        if policy not in self._blanks or self._blanks[policy][0] != names:
            new = Detectors(capacity_for(names, timed=self._timed))
            new.align(names, {}, self._policies.all[policy], timed=self._timed)
            self._blanks[policy] = names, Packed(new)
        return self._blanks[policy][1]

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

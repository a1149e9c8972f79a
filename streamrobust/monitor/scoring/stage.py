"""The stage that gives each key its detectors, and scores its rows."""

import math

import numpy as np

from streamrobust.compiler.packed import Packed
from streamrobust.compiler.states import States
from streamrobust.pipeline.read.cells import Mask
from streamrobust.pipeline.stages import KeyedBatch, KeyStage, Models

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

    def new_findings(self, batch: KeyedBatch[MonitorRows]) -> Findings:
        rows = batch.rows
        times, offsets = (rows.times / 1e6, rows.offsets) if self._timed else (None, None)
        given = rows.names, times, batch.values, self._threshold
        return Findings(Scores(*given, offsets=offsets, margins=self._margins))

    def run(self, batch: KeyedBatch[MonitorRows], findings: Findings) -> None:
        found = findings.scores
        if found.names:
            self._score(batch, found)
        found.close()

    def _score(self, batch: KeyedBatch[MonitorRows], found: Scores) -> None:
        states, names, bounds = batch.states(self), found.folded, batch.bounds
        is_due = np.array([state.names != names for state in states])
        is_held = self._hold(states, np.flatnonzero(is_due).tolist(), bounds.tolist(), found)
        folded = dict(zip(found.names, names, strict=True))
        pairs = ((folded.get(new), folded.get(old)) for new, old in batch.rows.initialise_from.items())
        initialise_from = {new: old for new, old in pairs if new and old}
        has_spare_thread = batch.threads.count > len(states) and batch.threads.are_worth(len(batch.rows))

        def score(keys: range) -> None:
            at = keys.start + np.flatnonzero(~is_held[keys.start : keys.stop])
            due = [(states[i], self._policies.index_of(batch.keys[i])) for i in at[is_due[at]].tolist()]
            for first in range(0, len(due), PREPARED_KEYS):
                self._prepare(due[first : first + PREPARED_KEYS], names, initialise_from)
            detectors = States[Detectors]([it for i in at.tolist() if (it := states[i].detectors)])
            found.fill(detectors, bounds[at], bounds[at + 1], side_by_side=has_spare_thread)

        batch.threads.share_keys(score, bounds)

    def _hold(self, states: list[KeyDetectors], due: list[int], bounds: list[int], found: Scores) -> Mask:
        """Keep the rows of young keys for later, and return which keys those are."""
        is_held, table = np.zeros(len(states), bool), None
        for i in due:
            state, start, stop = states[i], bounds[i], bounds[i + 1]
            if state.trained_to > -math.inf:
                state.is_behind, state.trained_to = found.times.item(start) <= state.trained_to, -math.inf
            if state.detectors or stop - start + sum(len(it.rows) for it in state.held) > HELD_ROWS:
                continue
            table = np.column_stack([found.times, found.offsets, found.values]) if table is None else table
            earlier = [state.held.pop().rows] if state.held and state.held[-1].names == found.folded else []
            state.held.append(HeldRows(found.folded, np.concatenate([*earlier, table[start:stop]])))
            is_held[i] = True
        if table is not None:
            found.pass_over(np.repeat(is_held, np.diff(bounds)))
        return is_held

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
            early = Scores(fields, times, rows[:, 2:], math.inf, offsets=rows[:, 1])
            early.fill(States[Detectors](aligned(*key, fields) for key in alike), bounds[:-1], bounds[1:])
        for key in keys:
            aligned(*key, names)

    def _blank(self, names: tuple[str, ...], policy: int) -> Packed[Detectors]:
        fields, blank = self._blanks.get(policy, ((), None))
        if blank is None or fields != names:
            new = Detectors(capacity_for(names, timed=self._timed))
            new.align(names, {}, self._policies.all[policy], timed=self._timed)
            self._blanks[policy] = names, (blank := Packed(new))
        return blank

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

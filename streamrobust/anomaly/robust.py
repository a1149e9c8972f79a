"""Outliers among several fields."""

import math
from typing import Annotated, Any

import numpy as np

from streamrobust.compiler.jit import Floats, Table, kernel
from streamrobust.compiler.state import scratch

from ..core.fields import Absent, Event, pending, spread
from ..core.parameters import Contamination, Range, parameters
from ..core.values import as_table
from .answers import NO_ANSWERS, Answers
from .base import Detector
from .detection import Detection, explain_event, learn_scored, score_event, score_rows
from .explanation import Contribution, MinChange, ranked
from .neighbours import Probe, anchors_for, fit_neighbours
from .sample import Sample


class _Single(Detection):
    """An event is usually scored and then learned, so `score_one` leaves its results for `learn_one`."""

    probe: Probe
    remembered: bool = scratch()
    scored_row: Floats = scratch("fields", fill=math.inf)


@parameters
class RobustDetector(Detector):
    """Scores how unusual an event is among the recent ones, on raw units and with no tuning.

    It finds wild values, broken relations between fields, and events that fall between operating modes.
    Earlier faults do not hide later ones, and a lasting change becomes the new normal. It takes no account
    of the events' order: for values with a trend or a daily cycle, use `SeriesDetector`.

    A score is −log10 of the chance that a normal event is as extreme, so 3 is one in a thousand. It is 0
    for the first 64 events. An event is judged on the fields that it has, of which there may be 512.

    Parameters
    ----------
    contamination
        The largest share of the events that may be faults. A group of alike events that is larger than
        this is an operating mode, and normal.
    window
        The mean age, in events, of the sample that says what is normal. A lasting change stops alerting
        after about `contamination * window` events.
    min_change
        The smallest departure from its expected value that is worth an alert, in a field's own unit:
        one number for all fields, or one for each name. A field that departs by less does not count.
    absent
        What an absent key means: "zero", "missing", or "auto" to tell indicators from readings.
    seed
        Fixes all randomness.

    Examples
    --------
    >>> import random
    >>> from streamrobust import anomaly
    >>> noise = random.Random(0).gauss
    >>> detector = anomaly.RobustDetector(seed=0)
    >>> for _ in range(2000):
    ...     load = noise(50, 10)
    ...     detector.learn_one({"load": load, "rpm": 30 * load + noise(0, 30), "heat": load + noise(20, 1)})
    >>> detector.score_one({"load": 60, "rpm": 1800, "heat": 80}) < 1
    True

    A heat of 65 is common, but not at this load.

    >>> event = {"load": 60, "rpm": 1800, "heat": 65}
    >>> detector.score_one(event) > 3
    True
    >>> worst = detector.explain_one(event)[0]
    >>> worst.field, round(worst.expected, -1)
    ('heat', 80.0)
    """

    contamination: Contamination = 0.1
    window: Annotated[int, Range(100, 10**9)] = 2000
    min_change: MinChange = None
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        self._check_parameters()
        self._state = _Single(
            contamination=self.contamination,
            window=self.window,
            absent=self.absent,
            seed=self.seed,
            probe=Probe(dealt=anchors_for(self.contamination)),
        )
        self._state.lenient = self.min_change is not None
        self._fields = self._state.neighbours.fields

    def learn_one(self, x: Event) -> None:
        """Learn an event, faulty or not."""
        self._fields.read(x, self._state)
        if _learn_one(self._state):
            _fit(self._state, self._sample())

    def score_one(self, x: Event) -> float:
        """Return −log10 of the chance that a normal event is as extreme."""
        self._fields.read(x)
        if self.min_change is None:
            return _score_one(self._state)
        return self._explain_pending()

    def explain_one(self, x: Event) -> list[Contribution]:
        """Return each judged field's value, expected value and share of the score, largest share first."""
        self._fields.read(x)
        self._explain_pending()
        probe, values = self._state.probe, self._fields.row
        return ranked(self._fields.names, values.tolist(), probe.expected.tolist(), probe.shares.tolist())

    def _many(self, X: Any, *, answer: bool, learn: bool) -> Floats:
        names, table = as_table(X)
        found = Answers(scores=np.empty(len(table)))
        for rows, answers, learns in self._plan(names, len(table), answer=answer, learn=learn):
            out = found if answers else NO_ANSWERS
            _run(self._state, self._sample(), table, rows.start, rows.stop, learns, out)
        return found.scores

    def _sample(self) -> Sample:
        return Sample(fields=len(self._fields.row))

    def _explain_pending(self) -> float:
        self._align_min_change()
        return _explain_one(self._state)


@kernel
def _score_one(state: _Single) -> float:
    fields = state.neighbours.fields
    spread(fields, pending(fields))
    for j in range(len(fields.row)):
        state.scored_row[j] = fields.row[j]
    state.remembered = True
    return score_event(state, state.probe)


@kernel
def _learn_one(state: _Single) -> bool:
    fields, same = state.neighbours.fields, state.remembered
    spread(fields, pending(fields))
    for j in range(len(fields.row)):
        same &= fields.row[j] == state.scored_row[j]
    if not same:
        score_event(state, state.probe)
    state.remembered = False
    return learn_scored(state, state.probe, pending(fields))


@kernel
def _fit(state: _Single, sample: Sample) -> None:
    fit_neighbours(state.neighbours, state.probe, sample)


@kernel
def _explain_one(state: _Single) -> float:
    fields, state.remembered = state.neighbours.fields, False
    spread(fields, pending(fields))
    score_event(state, state.probe)
    return explain_event(state, state.probe)


@kernel
def _run(
    state: _Single, sample: Sample, table: Table, start: int, stop: int, learn: bool, out: Answers
) -> None:
    state.remembered = False
    score_rows(state, state.probe, sample, table, start, stop, learn, out)

"""The estimator: it lays events out, and leaves the rest to the kernels."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Floats
from streamrobust.saving.migrations.series import take_over
from streamrobust.saving.versions import Export, replaced

from ...core.fields import Absent, Event
from ...core.parameters import Contamination, parameters
from ...core.times import as_moment, timed_table
from ...core.values import as_table
from ..answers import NO_ANSWERS, Answers
from ..base import Detector
from ..explanation import Contribution, MinChange, ranked
from .scoring import Series, step_many, step_one


@parameters
class SeriesDetector(Detector):
    """Scores how unusual values are for their time, on raw units and with no period to give.

    It learns each field's level, its daily, weekly and monthly cycles and any period of its own. It finds
    spikes, dips inside the usual range, level shifts and sensors that get stuck. Cycles follow local time, by
    the offsets of the times. A counter that only grows is judged by its rate. Times may have gaps, repeat or
    come late. Fields are judged one by one: `RobustDetector` checks their relations.

    A score is −log10 of the chance that a normal event is as extreme, so 3 is one in a thousand. It is 0
    for the first 53 events.

    Parameters
    ----------
    time
        The field that holds the time: a datetime, ISO 8601 text, or an epoch number in seconds,
        milliseconds, microseconds or nanoseconds. Without it, events are taken to be a second apart.
    contamination
        The largest share of the events that may be faults.
    min_change
        The smallest departure from its expected value that is worth an alert, in a field's own unit:
        one number for all fields, or one for each name. A field that departs by less does not count.
    absent
        What an absent key means: "zero", "missing", or "auto" to tell indicators from readings.
    seed
        Taken so that detectors can replace each other. This one draws nothing at random.

    Examples
    --------
    >>> import math, random
    >>> from datetime import datetime, timedelta
    >>> from streamrobust import anomaly
    >>> noise = random.Random(0).gauss
    >>> detector = anomaly.SeriesDetector(time="at")
    >>> for hour in range(24 * 28):
    ...     at = datetime(2024, 1, 1) + timedelta(hours=hour)
    ...     detector.learn_one({"at": at, "orders": 200 if 8 <= at.hour < 20 else 40, "wait": noise(3, 0.2)})

    Shops often take 200 orders an hour, but not at midnight.

    >>> event = {"at": "2024-01-29T00:00", "orders": 200, "wait": 3.1}
    >>> detector.score_one(event) > 3
    True
    >>> worst = detector.explain_one(event)[0]
    >>> worst.field, round(worst.expected)
    ('orders', 40)
    """

    _migrations = (replaced,)

    time: Hashable | None = None
    contamination: Contamination = 0.1
    min_change: MinChange = None
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        self._check_parameters()
        self._state = Series(
            timed=self.time is not None, contamination=self.contamination, absent=self.absent
        )
        self._fields = self._state.fields

    def _rebuild_from(self, old: Export, version: int) -> None:
        take_over(self._state, old)

    def learn_one(self, x: Event) -> None:
        """Learn an event, faulty or not. One whose time is missing teaches nothing."""
        self._one(x, learn=True)

    def score_one(self, x: Event) -> float:
        """Return −log10 of the chance that a normal event is as extreme, or 0 if its time is missing."""
        return self._one(x, learn=False)

    def explain_one(self, x: Event) -> list[Contribution]:
        """Return each judged field's value, expected value and share of the score, largest share first."""
        self._one(x, learn=False)
        found = np.asarray(self._state.findings)
        shares = found["share"] / (found["share"].sum() or 1.0)
        return ranked(
            self._fields.names, self._fields.row.tolist(), found["expected"].tolist(), shares.tolist()
        )

    def _one(self, x: Event, *, learn: bool) -> float:
        time, offset = math.nan, 0.0
        if self.time is not None:
            x = dict(x)
            if self.time not in x:
                raise ValueError(f"the event has no {self.time!r}, which should hold its time")
            time, offset = as_moment(x.pop(self.time), self.time)
        self._fields.read(x, self._state if learn else None)
        if self.min_change is not None:
            self._align_min_change()
        return step_one(self._state, time, offset, learn)

    def _many(self, X: Any, *, answer: bool, learn: bool) -> Floats:
        if self.time is None:
            names, table = as_table(X)
            times = offsets = np.zeros(len(table))
        else:
            names, times, offsets, table = timed_table(X, self.time)
        found = Answers(scores=np.empty(len(table)))
        for rows, answers, learns in self._plan(names, len(table), answer=answer, learn=learn):
            out = found if answers else NO_ANSWERS
            step_many(self._state, times, offsets, table, rows.start, rows.stop, learns, out)
        return found.scores

"""k-means whose centres outliers can neither drag nor capture."""

import math
from collections.abc import Hashable
from dataclasses import field
from typing import Annotated, Any

import numpy as np
from river import base

from streamrobust.compiler.jit import Column, Ints, Table, compiled, kernel
from streamrobust.saving.envelope import Saved

from ..core.fields import Absent, Event, Fields, note_usage, pending, spread
from ..core.parameters import Contamination, Range, check_parameters, parameters
from ..core.random import seeded
from ..core.reservoir import Reservoir, admit
from ..core.rows import like
from ..core.schedule import Schedule, is_due
from ..core.values import as_table, check_count
from .search import Clustering, search, standardised

MOST_FIELDS = 1000
SAMPLE = 1024  # events kept, at least,
SAMPLE_PER_CLUSTER = 64  # and for each cluster
SEARCH_GROWTH = 1 / 16  # the centres are searched for again once the stream is this much longer


@compiled
def _nearest(state: Clustering) -> int:
    """Each field counts only up to the cap, so that a spike in one leaves the choice to the others."""
    row, best, nearest = state.fields.row, (math.inf, math.inf), 0
    for slot in range(len(row)):
        state.place[slot] = standardised(state, slot, row[slot])
    for k in range(len(state.centres)):
        capped = plain = 0.0
        for slot in range(len(row)):
            gap = state.place[slot] - state.centres[k, slot]
            if not math.isnan(gap):
                capped += min(gap * gap, state.cap)
                plain += gap * gap
        if (capped, plain) < best:
            best, nearest = (capped, plain), k
    return nearest


@compiled
def _learn(state: Clustering, values: Column) -> None:
    note_usage(state.fields, values)
    row, present = state.fields.row, False
    for slot in range(len(row)):
        present |= not math.isnan(row[slot])
    if not present:
        return
    place = admit(state.reservoir)
    if place >= 0:
        for slot in range(len(row)):
            state.events[slot, place] = row[slot]
    if is_due(state.schedule, state.reservoir.seen):
        search(state)


@kernel
def _predict_one(state: Clustering) -> int:
    spread(state.fields, pending(state.fields))
    return _nearest(state)


@kernel
def _run(state: Clustering, X: Table, out: Ints, answer: bool, learn: bool) -> None:
    for i in range(len(X)):
        spread(state.fields, X[i])
        if answer:
            out[i] = _nearest(state)
        if learn:
            _learn(state, X[i])


@kernel
def _learn_one(state: Clustering) -> None:
    spread(state.fields, pending(state.fields))
    _learn(state, pending(state.fields))


@parameters
class RobustKMeans(Saved, base.Clusterer):
    """k-means whose centres outliers can neither drag nor capture, whenever they arrive.

    Distances are in robust deviations of each field, so no scaler is needed. The centres are fitted
    again and again on a sample of the stream, where any one of them may jump to a better place while the
    others keep their numbers. A missing value is left out of an event's distances.

    Parameters
    ----------
    n_clusters
        The number of centres.
    contamination
        The largest share of outliers to resist. A remote cluster with a smaller share counts as outliers.
    window
        The mean age of the sample, in events. Clusters that have moved are followed in about that time.
    absent
        What an absent key means: "zero", "missing", or "auto" to guess for each field.
    seed
        Fixes the sampling and the search.

    Examples
    --------
    >>> model = RobustKMeans(2, seed=0)
    >>> for watts in [1e9] + [59, 1999, 60, 2000, 61, 2001] * 25:
    ...     model.learn_one({"watts": watts})
    >>> sorted(round(center["watts"], -1) for center in model.centers.values())
    [60.0, 2000.0]
    >>> model.predict_one({"watts": 70}) == model.predict_one({"watts": 1800})
    False
    """

    n_clusters: Annotated[int, Range(1, 200)] = field(default=5, kw_only=False)
    contamination: Contamination = 0.1
    window: int = 5000
    absent: Absent = "auto"
    seed: int | None = None

    def __post_init__(self) -> None:
        check_parameters(self)
        check_count("window", self.window, self.n_clusters, 10**15)
        capacity = min(self.window, max(SAMPLE, SAMPLE_PER_CLUSTER * self.n_clusters))
        self._state = Clustering(
            fields=Fields(limit=MOST_FIELDS, absent=self.absent),
            reservoir=Reservoir(capacity=capacity, reach=self.window, random=seeded(self.seed)),
            capacity=capacity,
            clusters=self.n_clusters,
            contamination=self.contamination,
            schedule=Schedule(growth=SEARCH_GROWTH, longest=min(capacity, self.window // 8)),
        )

    @property
    def centers(self) -> dict[int, dict[Hashable, float]]:
        """Each cluster's centre, in the fields' own units."""
        state = self._state
        with np.errstate(over="ignore"):
            centres = np.nan_to_num(state.origin + state.unit * state.centres).tolist()
        return {k: dict(zip(state.fields.names, centre, strict=True)) for k, centre in enumerate(centres)}

    def learn_one(self, x: Event) -> None:
        self._state.fields.read(x, self._state)
        _learn_one(self._state)

    def predict_one(self, x: Event) -> int:
        self._state.fields.read(x)
        return _predict_one(self._state)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of an Arrow table or batch, a pandas or polars frame, or an array, in order."""
        self._many(X, answer=False, learn=True)

    def predict_many(self, X: Any) -> Any:
        """Return each row's cluster, as a NumPy array, or as a Series for a pandas frame."""
        return self._many(X, answer=True, learn=False)

    def predict_learn_many(self, X: Any) -> Any:
        """Return each row's cluster as it was just before that row was learned."""
        return self._many(X, answer=True, learn=True)

    def _many(self, X: Any, *, answer: bool, learn: bool) -> Any:
        state, (names, table) = self._state, as_table(X)
        out = np.zeros(len(table), np.int64)
        for rows, answering, learning in state.fields.plan(
            names, len(table), state if learn else None, answer
        ):
            _run(state, table[rows], out[rows], answering, learning)
        return like(X, out)

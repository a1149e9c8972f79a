"""Intervals that hold for a stale model, by conformalised quantile regression (Romano et al., 2019).

An estimator's own bounds assume that it has learned each event before the next. Both are moved out by a
margin: the quantile, at the coverage, of max(lower − y, y − upper) over events that were as stale.
"""

import math

import msgspec
import numpy as np

from streamrobust.core.conformal import good_reach
from streamrobust.pipeline.read.cells import Floats, Ints, Labels

from .rows import aligned, text_at
from .tasks import BOUNDS, OWN_BOUNDS

JUDGED = 1024  # The margin for late labels is taken from this many of them,
RENEWED_EVERY = 16  # and anew after this many.
SAMPLED, REACH = 512, 4096  # A saved model keeps so many events, spread over about so many of the latest.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples, modulo 1, are spread evenly over every cycle of the stream.


class Margin(msgspec.Struct):
    """A key's margin, and its latest late targets, each with the bounds that the estimator gave its event."""

    coverage: float = 0.0
    size: float = 0.0
    is_signed: bool = False  # Until a good target has been negative, no bound is moved below 0.
    judged: np.ndarray = msgspec.field(default_factory=lambda: np.empty((0, 3)))
    fresh: list[tuple[float, float, float]] = []

    def widen(self, answers: Floats) -> None:
        """Fill in the bounds that are written, for one answer or many."""
        own = answers[..., OWN_BOUNDS]
        wide = own + np.array([-self.size, self.size])
        answers[..., BOUNDS] = wide if self.is_signed else np.maximum(wide, np.minimum(own, 0.0))

    def add(self, target: float, lower: float, upper: float) -> None:
        self.fresh.append((target, lower, upper))
        if len(self.fresh) == RENEWED_EVERY:
            self.judged, self.fresh = np.concatenate([self.judged, self.fresh])[-JUDGED:], []
            self.fit(self.judged[:, 0], self.judged[:, 1:])

    def fit(self, targets: Floats, bounds: Floats) -> None:
        """The margin is 0 where the bounds hold already. Gross errors are left out, as the estimators do."""
        is_finite = np.isfinite(bounds).all(axis=1)
        targets, (lower, upper) = targets[is_finite], bounds[is_finite].T
        with np.errstate(over="ignore"):
            errors = targets - (lower / 2 + upper / 2)
            is_good = abs(errors) <= good_reach(errors, errors.copy())
            scores = np.sort(np.maximum(lower - targets, targets - upper)[is_good])
        rank = math.ceil((len(scores) + 1) * self.coverage)
        self.size = max(0.0, scores.item(rank - 1)) if rank <= len(scores) else 0.0
        self.is_signed = bool((targets[is_good] < 0).any() or (lower < 0).any())


class Sample(msgspec.Struct):
    """A reservoir of the events that a key has learned, by Algorithm R with a capped count and even draws.

    A model that no longer learns is about as far from the events to come as from those as long ago. So its
    errors on this sample, a backcast, give its margin.
    """

    seen: int = 0
    names: tuple[str, ...] = ()
    values: np.ndarray = msgspec.field(default_factory=lambda: np.empty((0, 0)))
    targets: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0))
    flags: list[str | None] = []

    def __post_init__(self) -> None:
        count = min(self.seen, SAMPLED)
        shapes = self.values.shape, self.targets.shape, len(self.flags)
        if shapes != ((count, len(self.names)), (count,), count):
            raise ValueError("the sample of events does not match its count")

    def add(self, names: tuple[str, ...], values: Floats, targets: Floats, flags: Labels, rows: Ints) -> None:
        """Take in these rows of a batch."""
        if names != self.names:
            self.names, self.values = names, aligned(self.values, self.names, names)
        if room := min(SAMPLED - len(self.targets), len(rows)):
            self.values = np.concatenate([self.values, np.empty((room, len(names)))])
            self.targets, self.flags = np.append(self.targets, np.empty(room)), self.flags + [None] * room
        counts = self.seen + 1 + np.arange(len(rows))
        drawn = (counts * _GOLDEN % 1 * np.minimum(counts, REACH)).astype(np.int64)
        places = np.where(counts <= SAMPLED, counts - 1, drawn)
        latest = dict(zip(places[places < SAMPLED].tolist(), rows[places < SAMPLED].tolist(), strict=True))
        into, taken = list(latest), list(latest.values())
        self.values[into], self.targets[into] = values[taken], targets[taken]
        for place, row in latest.items() if len(flags.codes) or any(self.flags) else ():
            self.flags[place] = text_at(flags, row)
        self.seen += len(rows)

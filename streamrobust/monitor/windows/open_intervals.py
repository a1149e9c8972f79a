"""The events of each key and interval, in bounded room: exact counts, and an even sample of the numbers."""

import math

import msgspec
import numpy as np

from streamrobust.compiler.jit import Floats, Ints, compiled, kernel
from streamrobust.core.blocks import EARLY_BLOCKS, block_size_for, huber_of_means
from streamrobust.core.fences import Fences
from streamrobust.core.order import select
from streamrobust.core.totals import fenced_mean
from streamrobust.pipeline.read.cells import Mask, distinct
from streamrobust.pipeline.rows import unread

SAMPLE = 512  # events of one key and interval, to within a few: its mean is then known to 4% of a deviation
JUNK = 0.05  # of the events, at most, which is also what the quantile leaves out
BLOCK = block_size_for(JUNK)
QUANTILE = 0.95
MAX_SHARES = 16  # values of one column that are counted apart
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fill [0, 1) evenly, and keep step with no period


class Events(msgspec.Struct):
    """Events in the order in which they came. `keys` are tracks, and `codes` are −1 for no value."""

    keys: np.ndarray
    intervals: np.ndarray
    offsets: np.ndarray
    numbers: dict[str, np.ndarray]
    codes: dict[str, np.ndarray]


class Windows(msgspec.Struct):
    """One entry for each key's track and interval that has had events, sorted by track and then by interval.

    Attributes
    ----------
    offsets
        From UTC, of the last event.
    tallies
        For each column of codes, how often each came.
    owners, tickets, numbers
        The sample, sorted by window: each event's window, its number in [0, 1), and its values. An event
        stays while its ticket is below SAMPLE / count, so the sample does not depend on when it is thinned.
    """

    keys: np.ndarray = unread()
    intervals: np.ndarray = unread()
    offsets: np.ndarray = unread()
    counts: np.ndarray = unread()
    tallies: dict[str, np.ndarray] = {}
    owners: np.ndarray = unread()
    tickets: np.ndarray = msgspec.field(default_factory=lambda: np.zeros(0))
    numbers: dict[str, np.ndarray] = {}

    def added(self, batches: list[Events]) -> "Windows":
        """Return these windows with more events in them."""
        if not batches:
            return self
        old = len(self.keys)
        keys, intervals, offsets = (
            np.concatenate([getattr(part, name) for part in (self, *batches)])
            for name in ("keys", "intervals", "offsets")
        )
        order, window, starts = _grouped(keys, intervals)
        weights = np.where(order < old, np.append(self.counts, 0).take(order, mode="clip"), 1)
        before = np.cumsum(weights) - weights
        counts = np.add.reduceat(weights, starts)
        tickets = (before - before[starts][window]) * GOLDEN
        tickets -= np.floor(tickets)
        moved = np.empty_like(window)  # the window of each old one, and of each event
        moved[order] = window

        limits = SAMPLE / counts
        kept = np.flatnonzero(self.tickets < limits[moved[self.owners]])
        drawn = np.flatnonzero((tickets < limits[window]) & (order >= old))
        owners = np.concatenate([moved[self.owners[kept]], window[drawn]])
        by_owner = np.argsort(owners, kind="stable")
        sampled = np.concatenate([kept, order[drawn] - old + len(self.owners)])[by_owner]
        sizes = [len(self.owners), *(len(events.keys) for events in batches)]
        numbers = _stacked([self.numbers, *(events.numbers for events in batches)], sizes, np.nan)

        tallies, width = {}, MAX_SHARES + 2
        for name, codes in _stacked([events.codes for events in batches], sizes[1:], -1).items():
            found = np.bincount(moved[old:] * width + codes + 1, minlength=len(starts) * width)
            tallies[name] = found.reshape(-1, width)[:, 1:]
        for name, tally in self.tallies.items():
            tallies.setdefault(name, np.zeros((len(starts), width - 1), np.int64))[moved[:old]] += tally

        last = order[np.append(starts[1:], len(order)) - 1]
        return Windows(
            keys[last],
            intervals[last],
            offsets[last],
            counts,
            tallies,
            owners[by_owner],
            np.concatenate([self.tickets[kept], tickets[drawn]])[by_owner],
            {name: values[sampled] for name, values in numbers.items()},
        )

    def filter(self, wanted: Mask) -> "Windows":
        sampled = wanted[self.owners]
        return Windows(
            self.keys[wanted],
            self.intervals[wanted],
            self.offsets[wanted],
            self.counts[wanted],
            {name: tally[wanted] for name, tally in self.tallies.items()},
            (np.cumsum(wanted) - 1)[self.owners[sampled]],
            self.tickets[sampled],
            {name: values[sampled] for name, values in self.numbers.items()},
        )

    def summarise(self, name: str, typical: bool) -> tuple[Floats, Floats]:
        """Return a number's robust mean and high quantile in each window, NaN where it has no value."""
        means, highs = np.full((2, len(self.keys)), np.nan)
        if name in self.numbers:
            bounds = np.searchsorted(self.owners, np.arange(len(self.keys) + 1))
            room = np.empty((2, 2 * np.diff(bounds).max(initial=0)))
            summarise(self.numbers[name], bounds, typical, Fences(contamination=JUNK), means, highs, *room)
        return means, highs


@kernel
def summarise(
    values: Floats,
    bounds: Ints,
    typical: bool,
    fences: Fences,
    means: Floats,
    highs: Floats,
    present: Floats,
    work: Floats,
) -> None:
    """Give each slice its mean without gross errors, and a quantile that is one of its values."""
    for window in range(len(bounds) - 1):
        count = 0
        for i in range(bounds[window], bounds[window + 1]):
            present[count] = values[i]
            count += int(not math.isnan(values[i]))
        if count == 0:
            continue
        if typical:
            means[window] = _typical(present[:count], work)
        else:
            means[window], _ = fenced_mean(present[:count], 1, fences, work)
        highs[window] = select(present[:count], int(QUANTILE * (count - 1)))


@compiled
def _typical(values: Floats, work: Floats) -> float:
    """Return Huber's estimate on small block means, which reads skewed values low."""
    parts = max(min(len(values), EARLY_BLOCKS), len(values) // BLOCK)
    for block in range(parts):
        start, stop = block * len(values) // parts, (block + 1) * len(values) // parts
        work[block] = 0.0
        for i in range(start, stop):
            work[block] += (values[i] - work[block]) / (i - start + 1)
    return huber_of_means(work[:parts], work[parts:])


def _grouped(keys: Ints, intervals: Ints) -> tuple[Ints, Ints, Ints]:
    """Sort by key and interval. Return the order, each sorted entry's group, and where each group starts."""
    ranks = _ranks(intervals)
    pairs = _ranks(keys) * (ranks.max() + 1) + ranks
    pairs = pairs.astype(np.min_scalar_type(pairs.max()))  # a radix sort, to 16 bits
    order = np.argsort(pairs, kind="stable")
    pairs = pairs[order]
    is_first = np.append(True, pairs[1:] != pairs[:-1])
    return order, np.cumsum(is_first) - 1, np.flatnonzero(is_first)


def _ranks(values: Ints) -> Ints:
    found, indices = distinct(values)
    return np.argsort(np.argsort(found))[indices]


def _stacked(tables: list[dict[str, np.ndarray]], sizes: list[int], fill: float) -> dict[str, np.ndarray]:
    names = dict.fromkeys(name for table in tables for name in table)
    parts = list(zip(tables, sizes, strict=True))
    return {
        name: np.concatenate([table[name] if name in table else np.full(size, fill) for table, size in parts])
        for name in names
    }

"""Gross errors, told from a long tail by the gap that sets them apart.

A tail thins out steadily, however long it is. So `Fences` keep a histogram of the logarithm of the
residuals' sizes, and stand where it is nearly empty, with a minority of the events beyond. Errors of all
sizes leave no gap but a *shelf*, on which the histogram stops thinning out, as no tail with a mean does.
With neither, a fence stands a gap's width past the end of the tail, not counting a few strays.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch, setting
from streamrobust.saving.migrations import learners

from .algebra import clear, fill, multiply, total_of
from .blocks import most_outliers

BINS, UNIT_BIN = 128, 48  # of half an octave: sizes from 2⁻²⁴ to 2⁴⁰ units
GAP_BINS = 6  # a factor of 8, which a long tail seldom skips
VALLEY_BINS = 3  # a factor of 2.8, which is enough before a crowd of errors
CROWD = 3.0  # events, which chance may put together at the end of a tail
FADED = 0.5  # of an event: a stretch with less counts as empty
SPARSE = 0.25  # a gap may hold this share of the count beyond it, as errors of many sizes leave none empty
SHELF = 0.6  # of the count in `GAP_BINS` lies beyond them: for a tail that has a mean, it is under 1/7
MOST_ON_SHELF = 0.25  # of the events that are not tied
FEWEST_INSIDE = 1 / 3  # of the events that are not tied: in a mostly-zero target, errors are many
MEMORY = 20_000.0  # events


class Fences(State):
    """The range of plausible residuals. At most `contamination` of the events lie beyond either end.

    Events whose target equals the median are tied. They are counted apart, or the claims among zeros would
    lie beyond a gap.
    """

    _migrations = learners.FENCES_STATE

    contamination: float = setting()
    valleys: bool = setting()  # whether a crowd of errors is set apart by a narrower gap
    unit: float  # 0 until a residual has not been
    counts: Matrix = array(2, BINS)  # of negative residuals, and of positive ones
    tied: Floats = array(BINS)
    events: float
    mostly_tied: bool
    low: float = -math.inf
    high: float = math.inf
    beyond: Floats = scratch(BINS + GAP_BINS + 1)  # on one side, the count from each bin on


@inline
def is_plausible(fences: Fences, residual: float, tied: bool) -> bool:
    return tied or fences.low <= residual <= fences.high


@inline
def fence_reach(fences: Fences) -> float:
    """Return the size past which no residual is plausible."""
    return max(fences.high, -fences.low)


@inline
def _bin_of(fences: Fences, size: float) -> int:
    """A bin is centred on each power of √2, so that no round ratio is on an edge."""
    position = UNIT_BIN + 0.5 + 2.0 * math.log2(size / fences.unit) if size > 0.0 else 0.0
    return int(max(0.0, min(position, BINS - 1.0)))


@inline
def _size_at(fences: Fences, position: float) -> float:
    return fences.unit * 2.0 ** (0.5 * (position - UNIT_BIN - 0.5))


@inline
def count_residual(fences: Fences, residual: float, tied: bool) -> None:
    """Count a residual, plausible or not. The fences move at the next `place_fences`."""
    size = min(abs(residual), 1e308)
    fences.events += 1.0
    fences.unit = fences.unit or size
    if tied or size == 0.0:
        fences.tied[_bin_of(fences, size)] += 1.0
    else:
        fences.counts[int(residual > 0.0), _bin_of(fences, size)] += 1.0


@compiled
def place_fences(fences: Fences, level: float) -> None:
    """Find the gaps. `level` is the value of the tied targets, in the residuals' units."""
    untied = total_of(fences.counts[0]) + total_of(fences.counts[1])
    fences.mostly_tied = 2.0 * untied < fences.events
    first = _end_of_bulk(fences, level, untied)
    if first:
        fences.low = -_reach(fences, fences.counts[0], first, untied)
        fences.high = _reach(fences, fences.counts[1], first, untied)
    if fences.events > MEMORY:
        fade_fences(fences, MEMORY / fences.events)


@compiled
def _end_of_bulk(fences: Fences, level: float, untied: float) -> int:
    """Return the first bin in which a gap may begin, or 0 while all events are tied.

    The bulk holds half of all events. Among zeros it also holds `FEWEST_INSIDE` of the rest. Among ties at
    another level it need reach no farther than that level, so that a constant is told from its sentinels.
    """
    farthest = _bin_of(fences, abs(level)) if level else BINS
    inside = tied = 0.0
    for b in range(BINS if untied else 0):
        inside += fences.counts[0, b] + fences.counts[1, b]
        tied += fences.tied[b]
        if 2.0 * (inside + tied) >= fences.events and (inside >= FEWEST_INSIDE * untied or b >= farthest):
            return b + 2  # a bin to spare, as a count's residuals come in steps
    return 0


@compiled
def _reach(fences: Fences, counts: Floats, first: int, untied: float) -> float:
    """Return the size at which one side's fence stands: at the innermost gap or shelf, or past the tail."""
    beyond, last = fences.beyond, first
    for b in range(BINS - 1, -1, -1):
        beyond[b] = beyond[b + 1] + counts[b]
        last = max(last, b + 1) if counts[b] else last
    most = most_outliers(fences.contamination, fences.events)
    end = _end_of_gap(fences, first, min(last, BINS), GAP_BINS, most)
    if fences.valleys:
        end = min(end, _end_of_gap(fences, first, min(last, BINS), VALLEY_BINS, most))
    errors = beyond[min(end, BINS)]
    for start in range(first, min(end, BINS) - GAP_BINS):
        middle, stop = start + GAP_BINS // 2, start + GAP_BINS
        is_shelf = beyond[stop] - errors >= max(FADED, SHELF * (beyond[start] - beyond[stop]))
        if is_shelf and beyond[middle] <= min(most, MOST_ON_SHELF * untied):
            return _size_at(fences, middle)
        if beyond[start] - errors <= CROWD:  # or each stray error would move the fence out for a larger one
            return _size_at(fences, stop)
    return _size_at(fences, end)


@compiled
def _end_of_gap(fences: Fences, first: int, last: int, width: int, most: float) -> int:
    """Return the bin at which the innermost gap of that width ends, between the bins `first` and `last`.

    A wide gap is measured against all events beyond it, and a narrow one against the densest stretch of
    them. A gap that is not empty holds the end of the tail or the least of the errors, so it ends in the
    middle of its emptiest stretch.
    """
    end, fewest, errors, densest = last + GAP_BINS, math.inf, 0.0, 0.0
    for stop in range(last + width, first + width - 1, -1):
        beyond = fences.beyond[stop]
        within = fences.beyond[stop - width] - beyond
        within = within if within >= FADED else 0.0
        densest = max(densest, beyond - fences.beyond[min(stop + width, BINS)])
        is_gap = within <= SPARSE * (beyond if width == GAP_BINS else densest - CROWD) and beyond <= most
        if is_gap and (within <= fewest or beyond > (1.0 + SPARSE) * errors):
            end, fewest, errors = stop - width // 2 * int(within >= 1.0), within, beyond
    return end


@compiled
def plausible_sigma(fences: Fences) -> float:
    """Return the root mean square of the plausible residuals, to the precision of the bins."""
    squares, count, square = 0.0, 0.0, 2.0**-UNIT_BIN
    for b in range(BINS):
        size = fences.unit * math.sqrt(square)
        inside = fences.tied[b] + fences.counts[0, b] * (size < -fences.low)
        inside += fences.counts[1, b] * (size < fences.high)
        squares, count, square = squares + inside * square, count + inside, 2.0 * square
    return min(fences.unit * math.sqrt(squares / count), 1e300) if count else 0.0


@compiled
def fade_fences(fences: Fences, kept: float) -> None:
    multiply(fences.counts[0], kept)
    multiply(fences.counts[1], kept)
    multiply(fences.tied, kept)
    fences.events *= kept


@compiled
def clear_fences(fences: Fences, unit: float) -> None:
    fences.unit, fences.events, fences.low, fences.high = unit, 0.0, -math.inf, math.inf
    clear(fences.counts)
    fill(fences.tied, 0.0)

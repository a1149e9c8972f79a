"""The search for a period of a field's own, by the average magnitude difference function (AMDF).

As in YIN (de Cheveigné and Kawahara, 2002), a lag is a period if the difference at that lag is a small
share of its mean over all shorter lags, which a trend or a random walk never gives.
"""

from streamrobust.compiler.jit import Floats, compiled

from .cycles import DAY, Cycle, mean_at, start_cycle

LAPS, LONGEST_LAG = 3, 170
SLOTS = LAPS * LONGEST_LAG
DEPTH = 0.4  # of the mean difference
MULTIPLE = 1.25  # a longer lag must fit this much better, or it is taken for a multiple
WIDENING = 4.0  # after a search in vain, the slots are this much wider for the next


@compiled
def start_search(cycle: Cycle, field: int, interval: float, centre: float) -> None:
    """Gather one long lap, in slots wider than the last search had, or else of one reading each."""
    width = WIDENING * cycle.width[field]
    is_searching = cycle.laps[field] == 1.0 and interval < width < DAY / LONGEST_LAG
    start_cycle(cycle, field, width if is_searching else interval, float(SLOTS), 1.0, centre)


@compiled
def find_period(cycle: Cycle, field: int, ordered: Floats, differences: Floats) -> int:
    """Return the lag, in slots, at which a lap of `SLOTS` repeats itself, or 0."""
    oldest = int(cycle.slot[field] % SLOTS)
    for i in range(SLOTS):
        mean = mean_at(cycle, field, oldest + i - SLOTS if oldest + i >= SLOTS else oldest + i)
        ordered[i] = mean if mean == mean else ordered[i - 1] if i else 0.0
    for lag in range(LONGEST_LAG + 1):
        differences[lag] = 0.0
    for i in range(SLOTS - LONGEST_LAG):
        here, later = ordered[i], ordered[i:]
        for lag in range(LONGEST_LAG + 1):
            differences[lag] += abs(later[lag] - here)
    best, total = 0, differences[1]
    for lag in range(2, LONGEST_LAG + 1):
        total += differences[lag]
        margin = 1.0 if lag == best + 1 else MULTIPLE
        if differences[lag] < DEPTH * total / lag and (
            not best or margin * differences[lag] < differences[best]
        ):
            best = lag
    return best

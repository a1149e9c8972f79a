"""The search for a period of a field's own, by the average magnitude difference function (AMDF).

As in YIN (de Cheveigné and Kawahara, 2002), a lag is a period if d(lag) = Σ |x(t + lag) − x(t)| is a small
share of its mean over all shorter lags, which a trend or a random walk never gives.
"""

from streamrobust.compiler.jit import Floats, compiled
from streamrobust.compiler.lanes import LANES, load_whole, splat, store
from streamrobust.compiler.records import Record, on_stack
from streamrobust.compiler.state import array

from .cycles import DAY, Cycle, mean_at, start_cycle
from .halves import Ring

LAPS, LONGEST_LAG = 3, 170
SLOTS = LAPS * LONGEST_LAG
DEPTH = 0.4  # A period's difference is under this share of the mean one.
MULTIPLE = 1.25  # A longer lag must fit this much better, or it is taken for a multiple.
WIDENING = 4.0  # After a search in vain, the slots are this much wider for the next.


class _Work(Record):
    ordered: Floats = array(SLOTS + LANES)
    differences: Floats = array(LONGEST_LAG + 1)


_new_work = on_stack(_Work)


@compiled
def start_search(cycle: Cycle, ring: Ring, interval: float, centre: float) -> None:
    """Gather one long lap, in slots wider than the last search had, or else of one reading each."""
    width = WIDENING * cycle.width
    is_searching = cycle.laps == 1.0 and interval < width < DAY / LONGEST_LAG
    start_cycle(cycle, ring, width if is_searching else interval, float(SLOTS), 1.0, centre)


@compiled
def find_period(cycle: Cycle, ring: Ring) -> int:
    """Return the lag, in slots, at which a lap of `SLOTS` repeats itself, or 0."""
    work = _new_work()
    ordered, differences = work.ordered, work.differences
    for i in range(SLOTS):
        mean = mean_at(cycle, ring, cycle.slot + i)
        ordered[i] = mean if mean == mean else ordered[i - 1]
    for lag in range(0, LONGEST_LAG + 1, 2 * LANES):
        near = far = splat(0.0)
        for i in range(SLOTS - LONGEST_LAG):
            near = near + abs(load_whole(ordered, i + lag) - ordered[i])
            far = far + abs(load_whole(ordered, i + lag + LANES) - ordered[i])
        store(differences, lag, near)
        store(differences, lag + LANES, far)
    best, total = 0, differences[1]
    for lag in range(2, LONGEST_LAG + 1):
        total += differences[lag]
        is_better = not best or (1.0 if lag == best + 1 else MULTIPLE) * differences[lag] < differences[best]
        if is_better and differences[lag] < DEPTH * total / lag:
            best = lag
    return best

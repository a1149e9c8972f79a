"""Sensors that stick at an ordinary value, which no range can show.

While a field is stuck, its error is one offset that every event repeats, and that would bias the fit. So a
run of n equal readings gets the variance n · slope² added to σ², and teaches about as much as a few events.
"""

from streamrobust.compiler.jit import Floats, compiled, inline
from streamrobust.compiler.lanes import LANES, any_lane, load, splat, store, where
from streamrobust.compiler.state import State, array

from .scaler import CAPACITY

LONG_RUN = 8.0  # times the field's mean run, which a geometric run passes with the chance e⁻⁸
MEMORY = 2000.0  # events over which the mean run is taken


class Runs(State):
    previous: Floats = array("dense")
    lengths: Floats = array("dense")  # how often that value has been repeated
    change_rates: Floats = array("dense")  # the share of events that bring a new value: 1 / the mean run
    seen: int


@inline
def track_runs(runs: Runs, row: Floats) -> bool:
    """Follow an event's raw values, and say whether any field is in a long run."""
    runs.seen += 1
    share, long = 1.0 / min(runs.seen, MEMORY), False
    for i in range(0, len(row), LANES):
        values, rates = load(row, i), load(runs.change_rates, i)
        repeated = values == load(runs.previous, i)
        lengths = where(repeated, load(runs.lengths, i) + 1.0, splat(0.0))
        rates += share * (where(repeated, splat(0.0), splat(1.0)) - rates)
        store(runs.previous, i, values)
        store(runs.lengths, i, lengths)
        store(runs.change_rates, i, rates)
        long |= any_lane(lengths * rates > LONG_RUN)
    return long


@compiled
def stuck_weight(runs: Runs, row: Floats, slopes: Floats, sigma: float) -> float:
    """Return 1 / (1 + Σ n · (slope / σ)²) over a row's stuck fields. A run that lasts is a new regime."""
    variance = 1.0
    for j in range(len(row)):
        length, effect = runs.lengths[j], slopes[j] / sigma
        if row[j] == runs.previous[j] and length * runs.change_rates[j] > LONG_RUN and 2 * length < CAPACITY:
            variance += length * effect * effect
    return 1.0 / variance

"""The regression challenger: Algorithm 3 of §6.7 with Newton steps, on the reservoir.

Each step cuts the events into fresh random blocks, keeps the half with the lower mean loss, and jumps
to their least-squares fit. With blocks of one event this is the concentration step of least trimmed squares.
"""

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled
from streamrobust.compiler.state import State, scratch, setting

from ..core.algebra import copy, dot, fill
from ..core.blocks import block_size_for, most_outliers
from ..core.challenger import HELD_OUT
from ..core.order import median, quantile
from ..core.reservoir import Reservoir, block, block_means, partition, place_of
from .ridge import Ridge, fit_weighted

SCOUTING_STEPS, FINAL_STEPS = 2, 4
TIED = 0.6  # with a smaller share of targets that differ from the median, ties can fill the better half
SCATTERED = 0.1  # runs for each such target: with fewer they are a burst, or the end of a regime
CENTRAL, NEWEST, ALL = range(3)  # the starts: they escape leverage points, an old regime, and bad luck


class TrimmedFit(State):
    """Working space. The caller fills `design` and `trust`, which is each event's weight before any fit."""

    contamination: float = setting()
    block_size: int = setting()
    must_fit: float = scratch()  # a share of the events, where targets are tied; otherwise 0
    design: Matrix = scratch("capacity", "2+dense")
    trust: Floats = scratch("capacity")
    weights: Floats = scratch("capacity")
    losses: Floats = scratch("capacity")
    order: Ints = scratch("capacity")
    means: Floats = scratch("capacity")
    work: Floats = scratch("capacity")
    products: Matrix = scratch("2+dense", "2+dense")
    trial: Floats = scratch("1+dense")
    best: Floats = scratch("1+dense")

    def __init__(self, capacity: int, contamination: float) -> None:
        size = block_size_for(contamination)
        super().__init__(capacity=capacity, contamination=contamination, block_size=size)


@compiled
def fill_losses(fit: TrimmedFit, count: int, coefficients: Floats) -> None:
    """Write each event's absolute residual."""
    for i in range(count):
        fit.losses[i] = abs(fit.design[i, 0] - dot(coefficients, fit.design[i, 1:]))


@compiled
def _keep_better_half(fit: TrimmedFit, reservoir: Reservoir, count: int) -> float:
    """Give weight only to the blocks whose mean loss is at most the median, and return that median."""
    order, size = partition(reservoir) if fit.block_size > 1 else fit.order[:count], 0
    for i in range(count):
        place = order[i] if fit.block_size > 1 else i
        fit.order[size] = place
        size += int(place % HELD_OUT != 0)
        fit.weights[i] = 0.0
    blocks = max(1, size // fit.block_size)
    block_means(fit.means[:blocks], fit.losses, fit.order[:size])
    copy(fit.work[:blocks], fit.means)
    middle = median(fit.work[:blocks])
    for index in range(blocks):
        members = block(fit.order[:size], index, blocks)
        for i in range(len(members)):
            fit.weights[members[i]] = fit.trust[members[i]] if fit.means[index] <= middle else 0.0
    return middle


@compiled
def _descend(fit: TrimmedFit, ridge: Ridge, reservoir: Reservoir, count: int, steps: int) -> float:
    """Take steps from the current `losses`, and return the robust loss of the `trial` that they reach."""
    fill(fit.trial, 0.0)
    for _ in range(steps):
        _keep_better_half(fit, reservoir, count)
        fit_weighted(ridge, fit.products, fit.design, fit.weights[:count], fit.trial)
        fill_losses(fit, count, fit.trial)
    return _keep_better_half(fit, reservoir, count)


@compiled
def challenger(fit: TrimmedFit, ridge: Ridge, reservoir: Reservoir, count: int) -> None:
    """Leave in `best` the best fit found to the events that are not held out."""
    lowest = -1.0
    for start in (CENTRAL, NEWEST, ALL):
        for i in range(count):
            fit.work[i] = fit.design[i, 0]
        middle = median(fit.work[:count])
        for i in range(count):
            z, age = fit.design[i, 2:], place_of(reservoir, i)
            distance = dot(z, z) + (len(z) + 1) * (fit.design[i, 0] - middle) ** 2
            fit.losses[i] = distance if start == CENTRAL else age if start == NEWEST else 0.0
        loss = _descend(fit, ridge, reservoir, count, 1 + SCOUTING_STEPS)
        if lowest < 0.0 or loss < lowest:
            lowest = loss
            copy(fit.best, fit.trial)
    fill_losses(fit, count, fit.best)
    _descend(fit, ridge, reservoir, count, FINAL_STEPS)
    copy(fit.best, fit.trial)


@compiled
def held_out_loss(fit: TrimmedFit, count: int, coefficients: Floats) -> float:
    """Return the median absolute residual of the events that the challenger has not seen."""
    fill_losses(fit, count, coefficients)
    judges = 0
    for i in range(0, count, HELD_OUT):
        fit.work[judges] = fit.losses[i]
        judges += int(fit.trust[i] > 0.0)
    return quantile(fit.work[: max(judges, 1)], max(fit.must_fit, 0.5))


@compiled
def allow_for_ties(fit: TrimmedFit, targets: Floats, usual: float) -> None:
    """Note whether most targets equal the `usual` one, while the rest are too many to be outliers.

    A constant then fits the better half exactly. So fits are judged on all but `contamination` of the events.
    """
    count, others, runs = len(targets), 0, 0
    for i in range(count):
        others += int(targets[i] != usual)
        runs += int(targets[i] != usual and targets[(i + 1) % count] == usual)
    outliers = most_outliers(fit.contamination, count) + 1.0
    tied = outliers < others < TIED * count and runs > SCATTERED * others
    fit.must_fit = 1.0 - outliers / count if tied else 0.0


@compiled
def tied_sigma(fit: TrimmedFit, count: int, coefficients: Floats) -> float:
    """Return the σ that leaves weight to the targets that are not tied, or 0 if there is no need."""
    if fit.must_fit == 0.0:
        return 0.0
    fill_losses(fit, count, coefficients)
    return quantile(fit.losses[:count], fit.must_fit)

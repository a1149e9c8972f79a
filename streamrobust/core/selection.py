"""The robust risk of a set of losses, and the rows whose gradients make up its gradient (§5.4.1, §6.7.1).

The rows are cut into random blocks. The median of the blocks' mean losses has the gradient of one block;
Huber's estimate of them has the mean gradient of the blocks that lie within Δ/√n of it, n rows to a block.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Ints, compiled, inline
from streamrobust.compiler.state import State, scratch, setting

from .algebra import copy, fill
from .groups import members_of, sort_by_group
from .order import median_and_mad, select
from .random import Random, permute
from .reservoir import block, block_means
from .scores import HUBER, reweighted_mean

MEDIAN, SHARP_HUBER, SMOOTH_HUBER = range(3)
AGGREGATORS = {"median": MEDIAN, "huber": SHARP_HUBER, "smooth-huber": SMOOTH_HUBER}

FEWEST_BLOCKS = 3  # of a rare class: the median of fewer resists nothing
_ROUNDING = 1e-12  # equal losses give block means this far apart, and a window must hold them all
_NEWTON_STEPS = 3  # from Huber's estimate to the smoothed one, which is next to it


def _tabulate_smooth_huber(knots: int) -> tuple[Floats, Floats]:
    """Return ρ′ and ρ″ on [1, 2], for Huber's loss at 3/2 convolved with the bump function of §6.2.1."""
    middles = (np.arange(knots) + 0.5) / knots - 0.5
    bump = np.cumsum([0.0, *(math.exp(-4.0 / (1.0 - 4.0 * x * x)) for x in middles)])
    second = 1.0 - bump / bump[-1]
    return 1.0 + np.cumsum([0.0, *(second[1:] + second[:-1])]) / (2 * knots), second


_KNOTS = 256
_SMOOTH_FIRST, _SMOOTH_SECOND = _tabulate_smooth_huber(_KNOTS)


@inline
def derivatives(aggregator: int, x: float) -> tuple[float, float]:
    """Return ρ′(x) and ρ″(x)."""
    if abs(x) <= 1.0:
        return x, 1.0
    if aggregator != SMOOTH_HUBER or not abs(x) < 2.0:
        return math.copysign(1.5 if aggregator == SMOOTH_HUBER else 1.0, x), 0.0
    position = (abs(x) - 1.0) * _KNOTS
    knot = int(position)
    past = position - knot
    first = _SMOOTH_FIRST[knot] * (1.0 - past) + _SMOOTH_FIRST[knot + 1] * past
    return math.copysign(first, x), _SMOOTH_SECOND[knot] * (1.0 - past) + _SMOOTH_SECOND[knot + 1] * past


class Selection(State):
    """Built with the number of `rows`. Its owner writes `losses` and `groups`, then calls `weigh_rows`.

    Each group, which is a class or else everything, is cut and judged apart from the others.
    """

    aggregator: int = setting()
    block_size: int = setting()
    n_blocks: int = setting()  # overrides the size, unless 0
    delta: float = setting()  # 0 takes Δ from the MAD of the blocks' means
    tolerated: float = setting()  # a loss that, alone in its block, never takes it out of the MAD's window
    frozen: bool = setting()  # keeps each group's latest Δ
    permutations: int = setting()  # that Algorithm 2 sees; with 0 the risk is that of one partition
    random: Random
    losses: Floats = scratch("rows")
    groups: Ints = scratch("rows")
    weights: Floats = scratch("rows")
    windows: Floats = scratch("classes")  # Δ/√n
    by_group: Ints = scratch("rows")
    ends: Ints = scratch("classes")
    member_losses: Floats = scratch("rows")
    order: Ints = scratch("rows")
    means: Floats = scratch("rows")
    work: Floats = scratch("rows")


@compiled
def weigh_rows(selection: Selection, rows: int) -> float:
    """Return the robust risk of the first rows, and give them `weights` that add up to 1."""
    fill(selection.weights[:rows], 0.0)
    wanted = selection.n_blocks if selection.n_blocks else rows / selection.block_size
    risk = 0.0
    sort_by_group(selection.by_group, selection.ends, selection.groups[:rows], 0)
    for group in range(len(selection.ends)):
        members = members_of(selection.by_group, selection.ends, group)
        size = len(members)
        for i in range(size):
            selection.member_losses[i] = selection.losses[members[i]]
        if size:
            fewest = FEWEST_BLOCKS if size < rows or not selection.n_blocks else 1
            means = selection.means[: min(size, max(fewest, math.ceil(wanted * size / rows)))]
            centre = _locate(selection, group, means, size)
            _weigh_blocks(selection, means, members, centre, selection.windows[group], size / rows)
            risk += centre * size / rows
    return risk


@compiled
def _cut(selection: Selection, means: Floats, size: int) -> None:
    permute(selection.random, selection.order[:size])
    block_means(means, selection.member_losses, selection.order[:size])


@compiled
def _locate(selection: Selection, group: int, means: Floats, size: int) -> float:
    """Return a group's robust risk, and leave the means of its last partition in `means`."""
    aggregator, work = selection.aggregator, selection.work[: len(means)]
    _cut(selection, means, size)
    copy(work, means)
    if aggregator == MEDIAN:
        return select(work, (len(work) - 1) // 2)

    centre, spread = median_and_mad(work)
    if not selection.frozen:
        n = size / len(means)
        window = selection.delta / math.sqrt(n) if selection.delta else max(spread, selection.tolerated / n)
        selection.windows[group] = max(window, _ROUNDING * abs(centre))
    window = selection.windows[group]
    if window == 0.0:
        return centre
    centre = reweighted_mean(means, centre, derivatives(aggregator, math.inf)[0] * window, HUBER, 0.0)
    for _ in range(_NEWTON_STEPS if aggregator == SMOOTH_HUBER else 0):
        pull, mass = _pull(aggregator, means, centre, window)
        centre += window * pull / max(mass, 1.0)

    # Algorithm 2. Dividing by the curvature seen so far gives the step 1/t in the right units.
    seen = _pull(aggregator, means, centre, window)[1]
    for _ in range(selection.permutations if len(means) < size else 0):
        _cut(selection, means, size)
        pull, mass = _pull(aggregator, means, centre, window)
        seen += mass
        centre += window * pull / max(seen, 1.0)
    return centre


@compiled
def _pull(aggregator: int, means: Floats, centre: float, window: float) -> tuple[float, float]:
    pull = mass = 0.0
    for j in range(len(means)):
        first, second = derivatives(aggregator, (means[j] - centre) / window)
        pull, mass = pull + first, mass + second
    return pull, mass


@compiled
def _weigh_blocks(
    selection: Selection, means: Floats, members: Ints, centre: float, window: float, share: float
) -> None:
    """Split a group's share among its blocks by ρ″, or give it to the nearest if none is in the window."""
    nearest, mass, weights = 0, 0.0, selection.work
    for j in range(len(means)):
        gap = means[j] - centre
        if abs(gap) < abs(means[nearest] - centre):
            nearest = j
        weights[j] = 0.0
        if selection.aggregator != MEDIAN:
            weights[j] = derivatives(selection.aggregator, gap / window)[1] if gap else 1.0
        mass += weights[j]
    if mass == 0.0:
        weights[nearest] = mass = 1.0
    for j in range(len(means)):
        if weights[j]:
            places = block(selection.order[: len(members)], j, len(means))
            for i in range(len(places)):
                selection.weights[members[places[i]]] = share * weights[j] / (mass * len(places))

"""The weight of an event, from how its loss compares with the latest ones of its class (§2.6.3)."""

import math

from streamrobust.compiler.jit import Floats, compiled, kernel
from streamrobust.compiler.state import State, array, scratch, setting

from ..core.blocks import median_of_means
from ..core.order import median, select
from ..core.random import Random, permute, uniform
from ..core.reservoir import block_means, held
from ..core.risk import Losses, next_place, relative_loss
from ..core.scores import huber_weight

BETA = 3.0**2  # median losses, up to which an event has full weight: 2 deviations of a normal error
NEGLIGIBLE = 0.01  # a smaller weight is 0, so that steps which take no weight never meet the event
NEIGHBOURS = 10  # one event in so many counts as near
FEWEST = 10  # losses that an event can be judged by
# β is at least a log loss of 2: a model that discounts its honest errors grows overconfident.
LEAST_ROOT_LOG_LOSS = math.sqrt(2.0 / BETA)


class Weighing(State):
    """Built with the size of the `window`. It holds the roots of the losses."""

    block_size: int = setting()  # 0 for Huber's weights
    least_unit: float = setting()
    losses: Losses
    random: Random
    predictions: Floats = array("window")  # of a regressor
    peers: Floats = scratch("window")
    downweighted: int


@compiled
def _median_of_means_weight(state: Weighing, peers: Floats, loss: float) -> float:
    """Return the chance that the event, put in a random block, leaves its total within β of the median one.

    It is relative to that chance for a loss of 0. The median block alone would hold too few to learn from.
    """
    size, order = (
        min(state.block_size, max(1, len(peers) // FEWEST)),
        state.losses.reservoir.order[: len(peers)],
    )
    means = state.losses.means[: len(peers) // size]
    permute(state.random, order)
    block_means(means, peers, order[: size * len(means)])
    limit = size * median_of_means(means, state.losses.work) + BETA
    with_it = without_it = 0
    for j in range(len(means)):
        others = 0.0
        for i in range(j * size + 1, (j + 1) * size):
            others += peers[order[i]]
        with_it += int(others + loss <= limit)
        without_it += int(others <= limit)
    return with_it / max(without_it, 1)


@kernel
def record(state: Weighing, group: int, root: float, prediction: float) -> None:
    place = next_place(state.losses, group)
    state.losses.values[0, place], state.predictions[place] = root, prediction


@compiled
def _local_unit(state: Weighing, prediction: float) -> float:
    """Return the median error of the events with the nearest predictions: noise may grow with the target."""
    count, work = held(state.losses.reservoir), state.losses.work
    if count < NEIGHBOURS * FEWEST // 2:
        return 0.0
    for place in range(count):
        work[place] = abs(state.predictions[place] - prediction)
    reach, near = select(work[:count], max(FEWEST, count // NEIGHBOURS)), 0
    for place in range(count):
        work[near] = state.losses.values[0, place]
        near += int(abs(state.predictions[place] - prediction) <= reach)
    return median(work[:near]) if near else 0.0


@kernel
def weigh(state: Weighing, group: int, root: float, prediction: float) -> float:
    """Return a weight from 0 to 1, for the root of a loss."""
    roots, groups, count = state.losses.values[0], state.losses.groups, 0
    for place in range(held(state.losses.reservoir)):
        state.peers[count] = roots[place]
        # Exact hits say nothing of the size of other errors, unless that size has a floor.
        count += int(groups[place] == group and roots[place] + state.least_unit > 0.0)
    if count < FEWEST // 2:
        return 1.0
    peers = state.peers[:count]
    unit = max(median(peers), state.least_unit)
    if not state.least_unit and relative_loss(root, unit) > BETA:
        unit = max(unit, _local_unit(state, prediction))
    if state.block_size:
        for i in range(count):
            peers[i] = relative_loss(peers[i], unit)
        weight = _median_of_means_weight(state, peers, relative_loss(root, unit))
    else:
        weight = huber_weight(relative_loss(root, unit), BETA)
    return weight if weight >= NEGLIGIBLE else 0.0


@kernel
def draw(state: Weighing) -> float:
    return uniform(state.random)

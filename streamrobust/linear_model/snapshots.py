"""Earlier copies of a model's coefficients, by which an event whose target came late was really predicted."""

from streamrobust.compiler.jit import Cube, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, setting

from ..core.algebra import copy

PER_HORIZON = 4  # so that the copy that stands in is at most a quarter too old


class Snapshots(State):
    horizon: int = setting()
    coefficients: Cube = array("snapshots", "memories", "1+dense")  # the newest first
    times: Ints = array("snapshots")  # in events learned

    def __init__(self, horizon: int, memories: int) -> None:
        super().__init__(horizon=horizon, memories=memories, snapshots=PER_HORIZON + 2 if horizon else 0)


@compiled
def take_snapshot(snapshots: Snapshots, coefficients: Matrix, now: int, replace_all: bool) -> None:
    """Keep a copy if one is due, or put it in place of all the others."""
    count = len(snapshots.times)
    if not count or not (replace_all or PER_HORIZON * (now - snapshots.times[0]) >= snapshots.horizon):
        return
    for k in range(count - 1, -1, -1):
        fresh = replace_all or k == 0
        snapshots.times[k] = now if fresh else snapshots.times[k - 1]
        for index in range(len(coefficients)):
            source = coefficients[index] if fresh else snapshots.coefficients[k - 1, index]
            copy(snapshots.coefficients[k, index], source)


@inline
def as_predicted(snapshots: Snapshots, current: Matrix, now: int) -> Matrix:
    """Return the coefficients from `horizon` events before that time."""
    if not snapshots.horizon:
        return current
    k = 0
    while k < len(snapshots.times) - 1 and snapshots.times[k] > now - snapshots.horizon:
        k += 1
    return snapshots.coefficients[k]

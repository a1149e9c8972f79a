"""Online Huber reweighting: each event gets a weight from its residual, in a robust running scale."""

from streamrobust.compiler.jit import inline
from streamrobust.compiler.state import State, setting

from .order import MAD_TO_SIGMA
from .scores import huber_weight

TRUSTED = 2.0  # deviations within which a residual has full weight
REJECTED = 5.0  # deviations from which only the floor is left
FLOOR = 0.02  # of Huber's weight: enough for a rare category with a large effect to be learned
LEVERAGE = 5.0  # deviations within which a field has full weight


@inline
def residual_weight(deviations: float, floor: float) -> float:
    """Return Huber's weight past `TRUSTED`, tapering to `floor` of it by `REJECTED`."""
    if deviations <= TRUSTED:
        return 1.0
    taper = max(0.0, (REJECTED - deviations) / (REJECTED - TRUSTED))
    return huber_weight(deviations, TRUSTED) * (floor + (1.0 - floor) * taper)


@inline
def leverage_weight(deviations: float) -> float:
    """Return a weight that keeps an event's pull on the normal equations bounded, however far out it lies."""
    weight = huber_weight(deviations, LEVERAGE)
    return weight * weight


class RunningScale(State):
    """The running median of absolute residuals, as a normal deviation, in constant time and memory.

    Each residual moves it up or down by the same small factor, so a spike counts no more than any other.
    """

    memory: float = setting()
    seen: int
    sigma: float


@inline
def track_scale(scale: RunningScale, residual: float) -> None:
    """Follow one finite residual. Exact zeros say nothing about the size of the others."""
    size = MAD_TO_SIGMA * abs(residual)
    if size == 0.0:
        return
    scale.seen += 1
    factor = 1.0 + 3.0 / min(scale.seen, scale.memory)
    scale.sigma = size if scale.seen == 1 else min(max(size, scale.sigma / factor), scale.sigma * factor)

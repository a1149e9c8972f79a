"""Online Huber reweighting: each event gets a weight from its residual, in a robust running scale."""

from streamrobust.compiler.jit import inline

from .scores import huber_weight

TRUSTED = 2.0  # deviations within which a residual has full weight
REJECTED = 5.0  # deviations from which only the floor is left
FLOOR = 0.02  # of Huber's weight: enough for a rare category with a large effect to be learned
LEVERAGE = 5.0  # deviations within which a field has full weight
DOWNWEIGHTED = 0.5  # an event with less weight is counted as distrusted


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

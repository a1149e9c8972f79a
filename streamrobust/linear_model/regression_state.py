"""What `RobustRegressor` has learned, and how that predicts and weighs an event.

Targets are held as t = (y − offset − origin) / unit, with an origin and a unit from the last rebuild.
"""

from typing import Any

from streamrobust.compiler.jit import Cube, Floats, Matrix, compiled, inline
from streamrobust.compiler.state import array, scratch, setting
from streamrobust.saving.migrations import learners

from ..core.algebra import clamp
from ..core.fences import Fences, is_plausible
from ..core.reweighting import FLOOR, residual_weight
from ..core.scales import RunningScale
from ..core.schedule import Schedule
from ..core.totals import MOST_RELATIVE_NOISE, Bias, Skew
from .level import Level, correction
from .linear import Linear
from .ridge import FIRST_RIDGE, Ridge
from .scaler import CAPACITY
from .short_memory import ShortMemory, follows_below_zero, is_following, is_in_burst, short_correction
from .trimmed_fit import TrimmedFit

LEAST_SIGMA = 1e-12  # an exact fit would otherwise give no weight to anything new
SPARSE_PRIOR = 4.0  # the variance, in σ², that an event's unknown sparse fields add
FAR_MEMORY = 50.0  # events with a far prediction
FARTHEST = 1e150  # in t, so that squares are finite


class Regression(Linear):
    _migrations = learners.REGRESSION_STATE

    automatic: bool = setting()  # whether `skew` decides `mean`
    mean: bool  # whether it fits the plausible targets by least squares, or all by Huber reweighting
    origin: float
    unit: float  # 0 while the target has been constant
    signed: bool  # whether a trusted target has been negative
    products: Cube = array("memories", "2+dense", "2+dense")
    coefficients: Matrix = array("memories", "1+dense")
    batch: Matrix = array("batch_size", "2+dense")
    batch_weights: Floats = array("batch_size")
    residuals: Floats = array("capacity")  # of the events in the reservoir as they were predicted, in t
    noise: RunningScale  # their MAD, or for the mean their root mean square
    relative_noise: RunningScale  # the MAD of the residual over the `far_excess`, where there is one
    least_sigma: float = LEAST_SIGMA
    largest_weight: float  # of the recent ones that the user gave
    reference_sigma: float  # σ at the last challenge
    median: float  # of the reservoir's targets, at the last challenge
    fences: Fences
    skew: Skew
    bias: Bias
    level: Level
    short: ShortMemory
    ridge: Ridge
    tuning: Schedule
    fit: TrimmedFit
    design: Floats = scratch("2+dense", fill=1.0)  # of the event at hand: t, 1, z
    coverage: float = scratch()  # of the intervals that a batch asks for, or 0

    def __init__(self, model: Any) -> None:
        """Take the parameters of a `RobustRegressor`."""
        super().__init__(
            model,
            SPARSE_PRIOR,
            automatic=model.estimate == "auto",
            mean=model.estimate == "mean",
            noise=RunningScale(memory=CAPACITY),
            relative_noise=RunningScale(memory=FAR_MEMORY),
            fences=Fences(contamination=model.contamination, valleys=model.estimate == "auto"),
            short=ShortMemory(model.follow_bursts, model.horizon),
            level=Level(horizon=model.horizon),
            ridge=Ridge(automatic=model.l2 is None, strength=FIRST_RIDGE if model.l2 is None else model.l2),
            tuning=Schedule(growth=0.3, longest=4096),
            fit=TrimmedFit(CAPACITY, model.contamination),
        )

    def coefficients_in_use(self) -> Floats:
        """Return the intercept and the slopes on z that predict now, in the target's units."""
        short = self.short.unit * self.short.coefficients if is_following(self.short) else 0.0
        return self.unit * (self.coefficients[self.best] + short)

    def dense_terms(self) -> tuple[Matrix, Floats]:
        slopes, intercepts = self.scaler.in_raw_units(self.coefficients_in_use()[:, None])
        return slopes, intercepts + (self.origin + self.unit * (correction(self.level) + self.bias.value))

    def add_to_intercepts(self, amounts: Floats) -> None:
        self.origin += amounts[0]


@inline
def noise_sigma(model: Regression) -> float:
    return max(model.noise.sigma, model.least_sigma)


@inline
def standard_target(model: Regression, target: float) -> float:
    return clamp((target - model.origin) / model.unit, FARTHEST) if model.unit > 0.0 else 0.0


@inline
def floored(model: Regression, value: float) -> float:
    """Keep a prediction or a bound from being negative, unless a target has been."""
    return value if model.signed or follows_below_zero(model.short) else max(value, 0.0)


@inline
def in_raw_units(model: Regression, t: float) -> float:
    """Undo `standard_target`, for the event at hand."""
    return model.origin + model.unit * t + model.sparse.offsets[0]


@inline
def corrected(model: Regression, fitted: float) -> float:
    """Add to the fit of the event at hand what the latest events have shown."""
    return fitted + correction(model.level) + short_correction(model.short, model.design[1:])


@inline
def prediction(model: Regression, fitted: float) -> float:
    return floored(model, in_raw_units(model, corrected(model, fitted) + model.bias.value))


@compiled
def relative_variance(model: Regression) -> float:
    """Return the variance of the residual at hand over σ²: 1 + Σ (slope / σ)² over its missing fields."""
    variance, coefficients = 1.0, model.coefficients[model.best]
    for j in range(len(model.scaler.gaps) if model.scaler.irregular else 0):
        effect = model.scaler.gaps[j] * coefficients[1 + j] / noise_sigma(model)
        variance += effect * effect
    return variance


@inline
def far_spread(model: Regression, excess: float) -> float:
    """Return the noise of an event with that `far_excess`, over σ."""
    if excess <= 0.0:
        return 1.0
    return max(1.0, min(model.relative_noise.sigma, MOST_RELATIVE_NOISE) * excess / noise_sigma(model))


@inline
def is_inside_fences(model: Regression, y: float, residual: float) -> bool:
    return is_plausible(model.fences, residual, y == model.median)


@inline
def target_weight(model: Regression, y: float, residual: float, sigma: float, leverage: float) -> float:
    """Return the redescending Huber weight of a residual. For the mean, only gross errors get less than 1."""
    if model.mean and is_inside_fences(model, y, residual) and not is_in_burst(model.short):
        return 1.0
    return residual_weight(abs(residual) / sigma, FLOOR * leverage)

"""What `RobustRegressor` has learned, and how that predicts and weighs an event.

Targets are held as t = (y − offset − origin) / unit, with an origin and a unit from the last rebuild.
"""

from streamrobust.compiler.jit import Cube, Floats, Matrix, compiled, inline
from streamrobust.compiler.state import array, scratch, setting
from streamrobust.saving.versions import Export, chain, renamed

from ..core.fields import Absent
from ..core.reweighting import FLOOR, residual_weight
from ..core.scales import RunningScale
from ..core.schedule import Schedule
from ..core.totals import Bias, Fences, is_plausible, track_target
from .level import Level, correction
from .linear import Linear, count_memories
from .ridge import FIRST_RIDGE, Ridge
from .scaler import CAPACITY
from .snapshots import Snapshots
from .stuck import Runs
from .trimmed_fit import TrimmedFit

LEAST_SIGMA = 1e-12  # an exact fit would otherwise give no weight to anything new
SPARSE_PRIOR = 4.0  # the variance, in σ², that an event's unknown sparse fields add
SQUARES_MEMORY = 4000.0  # events: the mean square of a long tail settles far more slowly than its median
FARTHEST = 1e150  # in t, so that squares are finite


def _note_sign(saved: Export) -> Export:
    return saved | {"signed": bool((saved["scaler"]["targets"] < 0.0).any())}


class Regression(Linear):
    _migrations = (
        *Linear._migrations,
        chain(renamed({"calm_sigma": "reference_sigma", "heaviest": "largest_weight"}), _note_sign),
    )

    mean: bool = setting()  # whether it estimates the mean, or the typical value
    origin: float
    unit: float  # 0 while the target has been constant
    signed: bool  # whether a trusted target has been negative
    products: Cube = array("memories", "2+dense", "2+dense")
    coefficients: Matrix = array("memories", "1+dense")
    batch: Matrix = array("batch_size", "2+dense")
    batch_weights: Floats = array("batch_size")
    residuals: Floats = array("capacity")  # of the events in the reservoir as they were predicted, in t
    noise: RunningScale  # their MAD, or for the mean their root mean square
    least_sigma: float = LEAST_SIGMA
    largest_weight: float  # of the recent ones that the user gave
    reference_sigma: float  # σ at the last challenge
    median: float  # of the reservoir's targets, at the last challenge
    fences: Fences  # around the residuals, for the mean
    bias: Bias
    level: Level
    snapshots: Snapshots
    runs: Runs
    ridge: Ridge
    tuning: Schedule
    fit: TrimmedFit
    design: Floats = scratch("2+dense", fill=1.0)  # of the event at hand: t, 1, z
    coverage: float = scratch()  # of the intervals that a batch asks for, or 0

    def __init__(
        self,
        *,
        mean: bool,
        horizon: int,
        contamination: float,
        l2: float | None,
        memory: float | None,
        absent: Absent,
        seed: int | None,
    ) -> None:
        super().__init__(
            seed=seed,
            absent=absent,
            prior=SPARSE_PRIOR,
            memory=memory,
            mean=mean,
            noise=RunningScale(memory=SQUARES_MEMORY if mean else CAPACITY),
            fences=Fences(contamination=contamination),
            level=Level(horizon=horizon),
            snapshots=Snapshots(horizon, count_memories(memory)),
            ridge=Ridge(automatic=l2 is None, strength=FIRST_RIDGE if l2 is None else l2),
            tuning=Schedule(growth=0.3, longest=4096),
            fit=TrimmedFit(CAPACITY, contamination),
        )

    def dense_terms(self) -> tuple[Matrix, Floats]:
        slopes, intercepts = self.scaler.in_raw_units(self.unit * self.coefficients[self.best, :, None])
        return slopes, intercepts + (self.origin + self.unit * (correction(self.level) + self.bias.value))

    def add_to_intercepts(self, amounts: Floats) -> None:
        self.origin += amounts[0]


@inline
def noise_sigma(model: Regression) -> float:
    return max(model.noise.sigma, model.least_sigma)


@inline
def standard_target(model: Regression, target: float) -> float:
    return max(-FARTHEST, min((target - model.origin) / model.unit, FARTHEST)) if model.unit > 0.0 else 0.0


@inline
def floored(model: Regression, value: float) -> float:
    """Keep a prediction or a bound from being negative, unless a target has been."""
    return value if model.signed else max(value, 0.0)


@inline
def in_raw_units(model: Regression, t: float) -> float:
    """Undo `standard_target`, for the event at hand."""
    return model.origin + model.unit * t + model.sparse.offsets[0]


@inline
def prediction(model: Regression, fitted: float) -> float:
    return floored(model, in_raw_units(model, fitted + correction(model.level) + model.bias.value))


@compiled
def relative_variance(model: Regression) -> float:
    """Return the variance of the residual at hand over σ²: 1 + Σ (slope / σ)² over its missing fields."""
    variance, coefficients = 1.0, model.coefficients[model.best]
    for j in range(len(model.scaler.gaps) if model.scaler.irregular else 0):
        effect = model.scaler.gaps[j] * coefficients[1 + j] / noise_sigma(model)
        variance += effect * effect
    return variance


@inline
def is_inside_fences(model: Regression, y: float, residual: float) -> bool:
    """A target equal to the median, as the zeros among claims are, is never a gross error."""
    return y == model.median or is_plausible(model.fences, residual)


@inline
def count_residual(model: Regression, y: float, residual: float) -> None:
    """Put those targets in no bin of the fences, or the claims would lie beyond a gap."""
    track_target(model.fences, 0.0 if y == model.median else residual)


@inline
def target_weight(model: Regression, y: float, residual: float, sigma: float, leverage: float) -> float:
    """Return the redescending Huber weight of a residual. For the mean, only gross errors get less than 1."""
    if model.mean and is_inside_fences(model, y, residual):
        return 1.0
    return residual_weight(abs(residual) / sigma, FLOOR * leverage)


@inline
def fence_reach(model: Regression) -> float:
    """For the mean, return the size past which no residual is plausible."""
    return max(model.fences.high, -model.fences.low)

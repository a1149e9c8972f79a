"""Following a sudden change within tens of events, with no harm to the model if it proves to be a burst.

When a model starts to miss, its errors since then are regressed on the fields, by Huber reweighting with an
evidence-tuned ridge. That fit corrects the predictions while a CUSUM test finds it clearly better. The model
itself is not touched, so it is back as soon as it predicts one event clearly better.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch, setting

from ..core.algebra import clamp, copy, dot, fill
from ..core.order import MAD_TO_SIGMA, median
from ..core.reweighting import REJECTED, TRUSTED, residual_weight
from .ridge import FIRST_RIDGE, Ridge, fit_weighted, tune
from .scaler import CAPACITY

WINDOW = 96  # events that are fitted
ONSET, MOST_MISSES = 6, 12  # misses less hits, at which fitting starts, and at which the count stops
CONVINCING = 12.0  # nats, at most one an event: 30% of outliers give such a run once in 10⁸ events
MARGIN = 3.0  # nats that the evidence may pass that by: less than one clear miss of the fit takes away
LONGEST_BURST = CAPACITY // 2
ROUNDS = 4  # of reweighting
LONGEST_WAIT = 16  # events between fits
_FARTHEST = 1e100  # deviations, so that squares are finite


class ShortMemory(State):
    """The caller's axis "dense" is the fields. Errors and corrections are in the caller's units."""

    follows: bool = setting()  # whether the fit corrects predictions, or only tells of a change
    needed: float = setting()  # the evidence at which it is convincing
    misses: int  # a CUSUM of errors beyond `TRUSTED` deviations
    count: int  # events since `misses` was 0
    next_fit: int  # 0 before the first
    evidence: float
    unit: float  # the model's σ when the misses began
    last_target: float
    signed: bool  # whether the fit has explained a negative target
    rows: Matrix = array(WINDOW, "2+dense")  # a ring of (error / unit, 1, z)
    coefficients: Floats = array("1+dense")
    ridge: Ridge
    products: Matrix = scratch("2+dense", "2+dense")
    weights: Floats = scratch(WINDOW)
    work: Floats = scratch(WINDOW)

    def __init__(self, follows: bool, horizon: int) -> None:
        # Where targets come late, a change must also have lasted as long as they take.
        super().__init__(follows=follows, needed=CONVINCING + horizon, ridge=Ridge(automatic=True))


@inline
def is_convincing(short: ShortMemory) -> bool:
    return short.evidence >= short.needed


@inline
def is_following(short: ShortMemory) -> bool:
    return is_convincing(short) and short.follows


@inline
def follows_below_zero(short: ShortMemory) -> bool:
    return short.signed and is_following(short)


@inline
def is_in_burst(short: ShortMemory) -> bool:
    """Say whether the model keeps missing, though not yet for long. Such errors tell nothing of the noise."""
    return short.misses >= ONSET and short.count < LONGEST_BURST


@inline
def extends_burst(short: ShortMemory, error: float, sigma: float) -> bool:
    """Like `is_in_burst` for the next event, and sooner: a long tail seldom follows two misses."""
    is_third = short.misses >= 2 and abs(error) > REJECTED * sigma and short.count < LONGEST_BURST
    return is_third or is_in_burst(short)


@inline
def has_lasted(short: ShortMemory) -> bool:
    """Say whether there has been a change, which has become a new regime."""
    return is_convincing(short) and short.count >= LONGEST_BURST


@inline
def short_correction(short: ShortMemory, design: Floats) -> float:
    """Return what to add to the model's prediction for a row of (1, z)."""
    return short.unit * dot(short.coefficients, design) if is_following(short) else 0.0


@inline
def is_of_interest(short: ShortMemory, error: float, sigma: float) -> bool:
    """Say whether `track_change` needs an event, which is seldom."""
    return short.misses > 0 or abs(error) > TRUSTED * sigma > 0.0


@inline
def forget_change(short: ShortMemory) -> None:
    short.misses, short.count, short.next_fit, short.evidence, short.signed = 0, 0, 0, 0.0, False


@compiled
def track_change(short: ShortMemory, design: Floats, target: float, error: float, sigma: float) -> None:
    """Follow the model's error, from before the correction, on a row of (1, z)."""
    most_gain = 0.0 if target == short.last_target != 0.0 else 1.0  # a repeated sentinel is no new regime
    short.last_target = target
    short.misses = min(short.misses + (1 if abs(error) > TRUSTED * sigma else -1), MOST_MISSES)
    if short.misses <= 0:
        forget_change(short)
        return
    short.unit = short.unit if short.count else sigma
    row = short.rows[short.count % WINDOW]
    row[0] = clamp(error / short.unit, _FARTHEST)
    copy(row[1:], design)
    short.count += 1
    if short.next_fit:
        gain = _log_ratio(row[0], row[0] - dot(short.coefficients, design), sigma / short.unit)
        short.evidence = max(0.0, min(short.evidence + min(gain, most_gain), short.needed + MARGIN))
        short.signed |= target < 0.0 and min(gain, most_gain) >= 1.0
    if short.misses >= ONSET and short.count >= short.next_fit:
        _fit(short, min(short.count, WINDOW))
        short.next_fit = short.count + min(1 + short.count // 8, LONGEST_WAIT)


@inline
def _log_ratio(without: float, corrected: float, sigma: float) -> float:
    """Return the log-likelihood ratio of the corrected error to the other, under Cauchy noise."""
    noise = max(1.0, min(sigma, _FARTHEST)) ** 2
    return math.log((noise + without * without) / (noise + corrected * corrected))


@compiled
def _fit(short: ShortMemory, count: int) -> None:
    """Fit the ring from nothing, starting at its median error."""
    coefficients, rows, weights, work = short.coefficients, short.rows, short.weights[:count], short.work
    for i in range(count):
        work[i] = rows[i, 0]
    fill(coefficients, 0.0)
    coefficients[0], short.ridge.strength = median(work[:count]), FIRST_RIDGE
    for _ in range(ROUNDS):
        for i in range(count):
            work[i] = weights[i] = abs(rows[i, 0] - dot(coefficients, rows[i, 1:]))
        sigma = max(1.0, MAD_TO_SIGMA * median(work[:count]))
        for i in range(count):
            weights[i] = residual_weight(weights[i] / sigma, 0.0)
        fit_weighted(short.ridge, short.products, rows, weights, coefficients)
        tune(short.ridge, short.products, coefficients, sigma)

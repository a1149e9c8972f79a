"""The covariance of the fields within one operating mode, from the differences of close pairs.

The events are cut into random blocks of two. The two of a close pair are both normal and of one mode, so
Σ w·(x − x′)(x − x′)ᵀ needs no centre, and neither outliers nor other modes can stretch it. Closeness is by
the Mahalanobis distance of the round before, as in the concentration steps of the MCD estimator.
"""

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, load_whole, splat, store
from streamrobust.compiler.state import State, array

from ..core.algebra import cholesky, dot, fill, solve_factored
from ..core.order import select
from .sample import Sample

ROUNDS = 4  # Each round chooses the close pairs by the last one's covariance.
CLOSE_SHARE = 0.4  # This share of the pairs have full weight, which then falls as distance⁻⁸.
DRAFT_PAIRS, DRAFT_PAIRS_PER_FIELD = 64, 8  # All rounds but the last use only so many pairs.
SHRINKAGE = 0.5  # Each variance is raised by the share SHRINKAGE · fields / pairs.


class Covariance(State):
    precision: Matrix = array("fields", "fields")  # This is the inverse of the scatter.


@compiled
def squared_lengths(into: Floats, precision: Matrix, vectors: Matrix) -> None:
    """Write vᵀ P v for the first columns v of a matrix, which has room for whole lanes of them."""
    for start in range(0, len(into), LANES):
        sums = splat(0.0)
        for j in range(len(precision)):
            row, own, others = precision[j], load_whole(vectors[j], start), splat(0.0)
            for k in range(j):
                others += load_whole(vectors[k], start) * row[k]
            sums += own * (own * row[j] + 2.0 * others)
        store(into, start, sums)


@compiled
def fit_covariance(covariance: Covariance, sample: Sample, noise: Floats, varying: float) -> None:
    """Fit to a standardised sample, in which `varying` fields differ in an average pair.

    `noise` is added to each field's variance. A field with none, and no variation, is left out.
    """
    width, precision, scatter, gaps = len(noise), covariance.precision, sample.scatter, sample.differences
    draft_pairs = DRAFT_PAIRS
    for j in range(width):
        fill(precision[j], 0.0)
        precision[j, j] = 1.0
        draft_pairs += DRAFT_PAIRS_PER_FIELD * (noise[j] > 0.0)
    for lag in range(ROUNDS, 0, -1):
        pairs = sample.size if lag == 1 else min(sample.size, draft_pairs)
        weights, weighted = sample.values[:pairs], sample.work[:pairs]
        for j in range(width):
            _subtract_lagged(gaps[j, :pairs], sample.columns[j, : sample.size], lag)
        squared_lengths(weights, precision, gaps)
        # Close pairs vary less than all the pairs of a mode: for normal data, by about this factor.
        factor = (1.0 + 4.0 / max(varying, 1.0)) / (2.0 * _weigh(weights, sample.work))
        for j in range(width):
            for i in range(0, pairs, LANES):
                store(weighted, i, load(weights, i) * load(gaps[j], i) * factor)
            for k in range(j + 1):
                scatter[j, k] = dot(weighted, gaps[k, :pairs])
            scatter[j, j] += scatter[j, j] * SHRINKAGE * varying / pairs + noise[j]
        _invert(precision, scatter)


@inline
def _subtract_lagged(into: Floats, column: Floats, lag: int) -> None:
    """Pair each event with the one `lag` before it, as if the last came before the first."""
    for i in range(lag):
        into[i] = column[i] - column[len(column) - lag + i]
    for i in range(lag, len(into), LANES):
        store(into, i, load(column, i) - load(column, i - lag))


@inline
def _weigh(lengths: Floats, work: Floats) -> float:
    """Replace squared lengths by weights, and return their sum."""
    unequal = 0
    for i in range(len(lengths)):
        work[unequal] = lengths[i]
        unequal += lengths[i] > 0.0
    close = select(work[:unequal], int(CLOSE_SHARE * unequal)) if unequal else 1.0
    weight = 0.0
    for i in range(len(lengths)):
        ratio = close / max(lengths[i], close)
        lengths[i] = (ratio * ratio) * (ratio * ratio)
        weight += lengths[i]
    return weight


@inline
def _invert(precision: Matrix, scatter: Matrix) -> None:
    """Invert by the lower triangle. The result is exactly symmetric, as the distances assume."""
    cholesky(scatter)
    for j in range(len(precision)):
        fill(precision[j], 0.0)
        precision[j, j] = 1.0
        solve_factored(scatter, precision[j])
        for k in range(j):
            precision[k, j] = precision[j, k]

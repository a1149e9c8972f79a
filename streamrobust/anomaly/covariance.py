"""The covariance of the fields within one operating mode, from the differences of close pairs.

The events are cut into random blocks of two. The two of a close pair are both normal and of one mode, so
Σ w·(x − x′)(x − x′)ᵀ needs no centre, and neither outliers nor other modes can stretch it. Closeness is by
the Mahalanobis distance of the round before, as in the concentration steps of the MCD estimator.
"""

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, splat, store, total
from streamrobust.compiler.state import State, array, scratch

from ..core.algebra import add_outer_products, cholesky, fill, solve_lower, solve_upper
from ..core.order import select

ROUNDS = 4  # Each round chooses the close pairs by the last one's covariance.
CLOSE_SHARE = 0.4  # This share of the pairs have full weight, which then falls as distance⁻⁸.
DRAFT_PAIRS, DRAFT_PAIRS_PER_FIELD = 64, 8  # All rounds but the last use only so many pairs.
SHRINKAGE = 0.5  # Each variance is raised by the share SHRINKAGE · fields / pairs.
CHUNK = 16  # This many differences are held at once.


class Covariance(State):
    precision: Matrix = array("fields", "fields")  # This is the inverse of the scatter.
    scatter: Matrix = scratch("fields", "fields")
    differences: Matrix = scratch(CHUNK, "fields")


@compiled
def squared_length(precision: Matrix, vector: Floats) -> float:
    """Return the squared Mahalanobis length, vᵀ P v."""
    sums = splat(0.0)
    for start in range(0, len(vector), LANES):
        product = splat(0.0)
        for j in range(len(vector)):
            product += load(precision[j], start) * vector[j]
        sums += product * load(vector, start)
    return total(sums)


@compiled
def fit_covariance(covariance: Covariance, rows: Matrix, noise: Floats, varying: float, work: Matrix) -> None:
    """Fit to standardised events in random order, of which `varying` fields differ in an average pair.

    `noise` is added to each field's variance. A field with none, and no variation, is left out. `work` is
    two rows of working space.
    """
    width, precision, scatter = len(noise), covariance.precision, covariance.scatter
    draft_pairs = DRAFT_PAIRS
    for j in range(width):
        fill(precision[j], 0.0)
        precision[j, j] = 1.0
        draft_pairs += DRAFT_PAIRS_PER_FIELD * (noise[j] > 0.0)
    for lag in range(ROUNDS, 0, -1):
        pairs = len(rows) if lag == 1 else min(len(rows), draft_pairs)
        weights = work[0, :pairs]
        for i in range(pairs):
            weights[i] = squared_length(precision, _difference(covariance, 0, rows, i, lag))
        # Close pairs vary less than all the pairs of a mode: for normal data, by about this factor.
        factor = (1.0 + 4.0 / max(varying, 1.0)) / (2.0 * _weigh(weights, work[1]))
        for j in range(width):
            fill(scatter[j], 0.0)
        for start in range(0, pairs, CHUNK):
            stop = min(start + CHUNK, pairs)
            for i in range(start, stop):
                _difference(covariance, i - start, rows, i, lag)
                weights[i] *= factor
            add_outer_products(scatter, covariance.differences, weights[start:stop])
        for j in range(width):
            scatter[j, j] += scatter[j, j] * SHRINKAGE * varying / pairs + noise[j]
        cholesky(scatter)
        for j in range(width):
            fill(precision[j], 0.0)
            precision[j, j] = 1.0
            solve_lower(scatter, precision[j])
            solve_upper(scatter, precision[j])


@inline
def _difference(covariance: Covariance, place: int, rows: Matrix, index: int, lag: int) -> Floats:
    into, one, other = covariance.differences[place], rows[index], rows[index - lag]
    for i in range(0, len(into), LANES):
        store(into, i, load(one, i) - load(other, i))
    return into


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

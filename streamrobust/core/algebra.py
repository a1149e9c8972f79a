"""Small dense linear algebra on contiguous arrays, in a fixed order of sums."""

import math
import sys

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.lanes import LANES, load, load_whole, splat, store, total

# A pivot this small beside its diagonal is rounding error: the column repeats earlier ones.
DEPENDENT = 1e-11
LARGEST = sys.float_info.max


@inline
def clamp(value: float, limit: float) -> float:
    """Keep a value within ±limit."""
    return max(-limit, min(value, limit))


@inline
def total_of(values: Floats) -> float:
    found = 0.0
    for i in range(len(values)):
        found += values[i]
    return found


@inline
def dot(a: Floats, b: Floats) -> float:
    """Return the sum of products, over the length of `a`."""
    sums = splat(0.0)
    for i in range(0, len(a), LANES):
        sums += load(a, i) * load(b, i)
    return total(sums)


@inline
def squared_distance(a: Floats, b: Floats) -> float:
    sums = splat(0.0)
    for i in range(0, len(a), LANES):
        gap = load(a, i) - load(b, i)
        sums += gap * gap
    return total(sums)


@inline
def copy(into: Floats, values: Floats) -> None:
    for i in range(0, len(into), LANES):
        store(into, i, load(values, i))


@inline
def fill(into: Floats, value: float) -> None:
    for i in range(0, len(into), LANES):
        store(into, i, splat(value))


@inline
def clear(matrix: Matrix) -> None:
    for j in range(len(matrix)):
        fill(matrix[j], 0.0)


@inline
def multiply(into: Floats, factor: float) -> None:
    for i in range(0, len(into), LANES):
        store(into, i, load(into, i) * factor)


@inline
def add_scaled(into: Floats, values: Floats, factor: float) -> None:
    for i in range(0, len(into), LANES):
        store(into, i, load(into, i) + load(values, i) * factor)


@compiled
def add_outer_products(gram: Matrix, rows: Matrix, weights: Floats) -> None:
    """Add Σ weight · row rowᵀ to the lower triangle of `gram`. What lies above it is not meaningful.

    Four rows of the result are summed at once, so that each load of an event serves four of them.
    """
    last = len(gram) - 1
    for a in range(0, len(gram), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for start in range(0, d + 1, LANES):
            sum_a, sum_b = load(gram[a], start), load(gram[b], start)
            sum_c, sum_d = load(gram[c], start), load(gram[d], start)
            for i in range(len(weights)):
                row = rows[i]
                weighted = load(row, start) * weights[i]
                sum_a += weighted * row[a]
                sum_b += weighted * row[b]
                sum_c += weighted * row[c]
                sum_d += weighted * row[d]
            store(gram[a], start, sum_a)
            store(gram[b], start, sum_b)
            store(gram[c], start, sum_c)
            store(gram[d], start, sum_d)


@compiled
def times_symmetric(into: Floats, matrix: Matrix, vector: Floats) -> None:
    """Multiply a vector by the symmetric matrix that has this lower triangle."""
    for j in range(len(into)):
        into[j] = dot(matrix[j, : j + 1], vector)
        add_scaled(into[:j], matrix[j], vector[j])


@inline
def _less_dot(value: float, a: Floats, b: Floats) -> float:
    """Subtract `dot(a, b)`, taking the last entries singly: a load of lanes would wait for their stores."""
    whole = len(a) - len(a) % LANES
    if whole:
        sums = splat(0.0)
        for i in range(0, whole, LANES):
            sums += load_whole(a, i) * load_whole(b, i)
        value -= total(sums)
    for k in range(whole, len(a)):
        value -= a[k] * b[k]
    return value


@compiled
def cholesky(matrix: Matrix) -> None:
    """Replace the lower triangle of a positive semi-definite matrix by L, where L Lᵀ is the matrix.

    The diagonal holds 1 / L[j, j], and 0 for a column that repeats earlier ones: solutions leave it out.
    """
    for j in range(len(matrix)):
        row = matrix[j]
        pivot = _less_dot(row[j], row[:j], row)
        inverse = 1.0 / math.sqrt(pivot) if pivot > DEPENDENT * abs(row[j]) else 0.0
        row[j] = inverse
        for i in range(j + 1, len(matrix)):
            matrix[i, j] = _less_dot(matrix[i, j], row[:j], matrix[i]) * inverse


@compiled
def solve_lower(factor: Matrix, vector: Floats) -> None:
    """Replace a vector v by L⁻¹v, given the result of `cholesky`."""
    for j in range(len(vector)):
        vector[j] = _less_dot(vector[j], vector[:j], factor[j]) * factor[j, j]


@compiled
def solve_upper(factor: Matrix, vector: Floats) -> None:
    """Replace a vector v by L⁻ᵀv, given the result of `cholesky`."""
    for j in range(len(vector) - 1, -1, -1):
        vector[j] *= factor[j, j]
        whole, solved = j - j % LANES, vector[j]
        add_scaled(vector[:whole], factor[j], -solved)
        for k in range(whole, j):
            vector[k] -= factor[j, k] * solved


@inline
def solve_factored(factor: Matrix, vector: Floats) -> None:
    """Replace a vector v by A⁻¹v, given the result of `cholesky` for the matrix A."""
    solve_lower(factor, vector)
    solve_upper(factor, vector)

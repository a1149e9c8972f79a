"""The string subsequence kernel."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from streamrobust.compiler.jit import Cube, Floats, Ints, Matrix, compiled, kernel
from streamrobust.compiler.lanes import LANES, load, splat, store, where
from streamrobust.compiler.state import State, scratch, setting

from ..core.algebra import copy, fill
from ..core.values import check_count, check_range


@dataclass(frozen=True)
class Subsequence:
    """Compare strings by the subsequences they share, gaps allowed, scaled so that k(s, s) = 1.

    A string shorter than `length` has no subsequence, and its product with any string is 0.

    Parameters
    ----------
    length
        Characters in a subsequence.
    decay
        An occurrence that spans n characters counts `decay ** n`.

    Examples
    --------
    >>> Subsequence(2, decay=0.5)(["cat"], ["cat", "car", "dog"]).round(3)
    array([[1.   , 0.444, 0.   ]])

    References
    ----------
    [^1]: Lodhi et al. (2002), Text classification using string kernels.
    """

    length: int = 3
    _: KW_ONLY
    decay: float = 0.8

    def __post_init__(self) -> None:
        check_count("length", self.length, 1, 100)
        check_range("decay", self.decay, 0, 1, ends="(]")

    def __call__(self, left: Sequence[str], right: Sequence[str]) -> NDArray[np.float64]:
        a, b = _encode(left), _encode(right)
        if left is right:
            rows, columns = np.triu_indices(len(a))
            matrix = np.empty((len(a), len(a)))
            matrix[rows, columns] = matrix[columns, rows] = self._products(a, rows, a, columns)
        else:
            rows, columns = np.divmod(np.arange(len(a) * len(b)), len(b))
            matrix = self._products(a, rows, b, columns).reshape(len(a), len(b))
        norms = np.outer(self._norms(a), self._norms(b))
        return np.divide(matrix, norms, out=np.zeros_like(matrix), where=norms > 0)

    def _products(self, a: NDArray, rows: NDArray, b: NDArray, columns: NDArray) -> NDArray[np.float64]:
        pair = _Comparison(decay=self.decay, length=self.length, left=a.shape[1], right=b.shape[1])
        products = np.empty(len(rows))
        _compare_pairs(pair, a, np.ascontiguousarray(rows), b, np.ascontiguousarray(columns), products)
        return products

    def _norms(self, codes: NDArray) -> NDArray[np.float64]:
        each = np.arange(len(codes))
        return np.sqrt(self._products(codes, each, codes, each))


def _encode(strings: Sequence[str]) -> NDArray[np.float64]:
    """Return a row of code points for each string, padded with NaN, which matches nothing."""
    if isinstance(strings, str) or not all(isinstance(string, str) for string in strings):
        raise ValueError("the subsequence kernel takes lists of strings")
    codes = np.full((len(strings), max(map(len, strings), default=0)), np.nan)
    for row, string in zip(codes, strings, strict=True):
        row[: len(string)] = list(map(ord, string))
    return codes


class _Comparison(State):
    """Working space for a pair of strings in each lane. Lanes run along the last axis."""

    decay: float = setting()
    s: Matrix = scratch("left", LANES)
    t: Matrix = scratch("right", LANES)
    # prefix[n, j] is Lodhi's K′ₙ between the part of s read so far and the first j characters of t.
    prefix: Cube = scratch("length", "1+right", LANES)
    totals: Floats = scratch(LANES)


@kernel
def _compare_pairs(pair: _Comparison, a: Matrix, rows: Ints, b: Matrix, columns: Ints, into: Floats) -> None:
    """Write the unscaled kernel of a[rows[i]] and b[columns[i]] for each i."""
    for first in range(0, len(into), LANES):
        used = min(LANES, len(into) - first)
        for lane in range(used):
            for i in range(len(pair.s)):
                pair.s[i, lane] = a[rows[first + lane], i]
            for j in range(len(pair.t)):
                pair.t[j, lane] = b[columns[first + lane], j]
        _compare_lanes(pair)
        copy(into[first : first + used], pair.totals)


@compiled
def _compare_lanes(pair: _Comparison) -> None:
    """Run Lodhi's recursion, one character of s at a time."""
    prefix, t, decay, longest = pair.prefix, pair.t, pair.decay, len(pair.prefix) - 1
    for n in range(len(prefix)):
        for j in range(len(t) + 1):
            fill(prefix[n, j], 1.0 if n == 0 else 0.0)
    zero, matched, totals = splat(0.0), splat(decay * decay), splat(0.0)
    for i in range(len(pair.s)):
        letters = load(pair.s[i], 0)
        for j in range(len(t)):
            match = where(abs(letters - load(t[j], 0)) < 0.5, matched, zero)
            totals = totals + match * load(prefix[longest, j], 0)
        for n in range(longest, 0, -1):
            tail = zero
            for j in range(len(t)):
                match = where(abs(letters - load(t[j], 0)) < 0.5, matched, zero)
                tail = tail * decay + match * load(prefix[n - 1, j], 0)
                store(prefix[n, j + 1], 0, load(prefix[n, j + 1], 0) * decay + tail)
    store(pair.totals, 0, totals)

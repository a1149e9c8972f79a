"""Each field's values as bins: quantiles for numbers, and one for each common category.

A spike then counts as no more than the largest ordinary value, and units do not matter.
"""

import math

from streamrobust.compiler.jit import Floats, Ints, Matrix, compiled, inline
from streamrobust.compiler.state import State, array

from ..core.algebra import fill
from ..core.order import select
from .categories import FIRST_CODE

BINS = 128
MISSING = 0  # the bin of missing values, and of categories too rare to have their own
FEWEST = 3  # events in a bin
_LAST_NUMBER = math.nextafter(FIRST_CODE, 0.0)


class Bins(State):
    """Bin b ends at `edges[field, b − 1]`: first those of numbers, then the codes of the categories."""

    edges: Matrix = array("fields", BINS - 1, fill=math.inf)
    numeric: Ints = array("fields", below="bins")  # how many bins hold numbers
    used: Ints = array("fields", below="bins")  # how many hold numbers or a category

    def __init__(self) -> None:
        super().__init__(bins=BINS)


@inline
def bin_of(bins: Bins, field: int, value: float) -> int:
    edges, below, step = bins.edges[field], 0, BINS // 2
    while step:
        below += step * int(edges[below + step - 1] < value)
        step //= 2
    if value < FIRST_CODE:
        return 1 + below if below < bins.numeric[field] else MISSING
    return 1 + below if below < BINS - 1 and edges[below] == value else MISSING


@compiled
def measure_bins(bins: Bins, field: int, values: Floats, most: int) -> None:
    """Set a field's bins from its finite values, which are reordered."""
    _sort(values)
    numbers = 0
    while numbers < len(values) and values[numbers] < FIRST_CODE:
        numbers += 1
    edges, codes = bins.edges[field], values[numbers:]
    room = most if numbers == 0 else most // 2
    fewest = FEWEST
    while _list_categories(edges[:0], codes, fewest) > room:
        fewest += 1 + fewest // 8
    fill(edges, math.inf)
    categories = _list_categories(edges[:0], codes, fewest)
    numeric = bins.numeric[field] = _cut_numbers(edges[: most - categories], values[:numbers])
    bins.used[field] = numeric + _list_categories(edges[numeric:], codes, fewest)


@compiled
def _sort(values: Floats) -> None:
    """Sort in place, by splitting ever shorter runs at their middle rank."""
    width = 1
    while 2 * width < len(values):
        width *= 2
    while width:
        for start in range(0, len(values) - width, 2 * width):
            select(values[start : start + 2 * width], width)
        width //= 2


@compiled
def _list_categories(into: Floats, codes: Floats, fewest: int) -> int:
    """Count the sorted codes that come at least so often, and write as many of them as fit."""
    count = run = 0
    for i in range(len(codes)):
        run = run + 1 if i and codes[i] == codes[i - 1] else 1
        if run == fewest:
            if count < len(into):
                into[count] = codes[i]
            count += 1
    return count


@compiled
def _cut_numbers(edges: Floats, numbers: Floats) -> int:
    """Cut sorted numbers into bins of about equal counts that part no ties, and return how many."""
    if len(numbers) == 0:
        return 0
    distinct = 1
    for i in range(1, len(numbers)):
        distinct += int(numbers[i] > numbers[i - 1])
    count = start = 0
    for i in range(1, len(numbers)):
        if numbers[i] > numbers[i - 1]:
            distinct -= 1
            left = len(edges) - count
            if (
                left > 1
                and i - start >= FEWEST
                and (distinct < left or (i - start) * left >= len(numbers) - start)
            ):
                # Just off the middle, where on a grid of values rounding would decide the side.
                edges[count] = max(numbers[i - 1], 0.501 * numbers[i - 1] + 0.499 * numbers[i])
                count, start = count + 1, i
    edges[count] = _LAST_NUMBER
    return count + 1

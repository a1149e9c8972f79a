"""What an observer of a monitor is shown."""

from dataclasses import dataclass

import pyarrow as pa

from .cells import Floats, Ints
from .keys import Group


@dataclass(frozen=True, kw_only=True)
class Scored:
    """A stretch of scored rows, sorted by key and then by position. The arrays are never changed again.

    Attributes
    ----------
    groups
        Each key, with the slice of the arrays that holds its rows. Without a key there is one, named "".
    positions
        The row number or offset of each row.
    times
        In seconds since 1970, or None if the monitor has no time.
    names
        The fields: the columns of `values`, `expected` and `shares`. Later stretches may add to their end.
    values
        NaN where missing.
    expected, shares
        What each value should have been, and its share of the score. They are sure to be filled in only
        for alerts. Elsewhere `expected` is NaN, unless it came at no cost, as it does with a time.
    scores, threshold
        A row is an alert if its score is at least the threshold.
    incidents
        The records of the incidents that these rows opened or closed.
    """

    groups: list[Group]
    positions: Ints
    times: Floats | None
    names: tuple[str, ...]
    values: Floats
    expected: Floats
    shares: Floats
    scores: Floats
    threshold: float
    incidents: pa.RecordBatch

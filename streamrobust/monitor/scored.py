"""What an observer of a monitor is shown."""

from dataclasses import dataclass, field

import pyarrow as pa

from streamrobust.pipeline.keys import Group
from streamrobust.pipeline.read.cells import Floats, Ints
from streamrobust.pipeline.stages import Record


@dataclass(frozen=True, kw_only=True)
class Scored:
    """A stretch of scored rows, sorted by key and then by position. The arrays are never changed again.

    Attributes
    ----------
    groups
        Each key, with the slice of the arrays that holds its rows. Without a key there is one, named "".
    positions
        The row number or offset of each row.
    partition
        The partition of a topic in which the positions count, or None.
    times
        In seconds since 1970, or None if the monitor has no time.
    names
        The fields: the columns of `values`, `expected` and `shares`. Later stretches may add to their end.
    values
        NaN where missing.
    expected, shares
        What each value should have been, and its share of the score. Without a time, they mean
        something only for alerts.
    forecasts, margins
        With a time, what each field's own past foretold, which is `expected` except in alerts that the
        check across fields raised, and how far a value may be from it before it sets off an alert.
    scores, threshold
        A row is an alert if its score is at least the threshold.
    incidents
        The records of the incidents that these rows opened or closed, and then an "ongoing" one for each
        that these keys still have open, or in a run's first stretch any key.
        Their times are in microseconds since 1970.
    evicted
        The keys whose models were dropped just before these rows.
    categories
        The text of each column that is judged as a category, for each row.
    rare
        The explanation of each alert that has a rare category, by its index in the arrays.
    every
        The seconds in an interval, if each row stands for the events of one.
    key_columns
        The columns whose values make a key.
    """

    groups: list[Group]
    positions: Ints
    partition: int | None
    times: Floats | None
    names: tuple[str, ...]
    values: Floats
    expected: Floats
    shares: Floats
    forecasts: Floats | None
    margins: Floats | None
    scores: Floats
    threshold: float
    incidents: list[Record]
    evicted: list[str]
    categories: dict[str, pa.Array] = field(default_factory=dict)
    rare: dict[int, list[Record]] = field(default_factory=dict)
    every: float | None = None
    key_columns: tuple[str, ...] = ()

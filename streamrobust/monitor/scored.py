"""What those who watch a monitor are shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from streamrobust.pipeline.keys import KeyRows, key_rows
from streamrobust.pipeline.read.cells import Floats, Ints
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.stages import AcrossKeysStage, KeyedBatch

from .findings import Findings
from .incidents.record import Incident
from .rows import MonitorRows
from .scoring.explanations import Reason


@dataclass(frozen=True, kw_only=True)
class Scored:
    """A batch of scored rows, sorted by key and then by position. The arrays are never changed again.

    When the stream ends, one more has the last records, and no rows or fields.

    Attributes
    ----------
    keys, bounds
        The keys, and where the rows of each start and those of the last end. Without a key there is one, "".
    positions
        The row number or offset of each row.
    partition
        The partition of a topic in which the positions count, or None.
    times
        In seconds since 1970, or None if the monitor has no time.
    names
        The fields: the columns of `values`, `expected` and `shares`. Later batches may add to their end.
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
        The records that these rows gave, as in the output.
    evicted
        The keys that were retired during these rows, or whose models were dropped just before them.
    categories
        The text of each column that is judged as a category, for each row.
    rare
        The explanation of each alert that has a rare category, by its index in the arrays.
    every
        The seconds in an interval, if each row stands for the events of one.
    key_columns
        The columns whose values make a key.
    """

    keys: list[str]
    bounds: Ints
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
    incidents: list[Incident]
    evicted: list[str]
    categories: dict[str, pa.Array]
    rare: dict[int, list[Reason]]
    every: float | None
    key_columns: tuple[str, ...]

    @cached_property
    def key_rows(self) -> list[KeyRows]:
        """Each key, with the slice of the arrays that holds its rows."""
        return key_rows(self.keys, self.bounds)


class Observers(AcrossKeysStage[MonitorRows, Findings]):
    """Shows each batch to the observers."""

    name = "observers"

    def __init__(
        self, observers: Sequence[Callable[[Scored], None]], keys: KeyColumns, every: float | None
    ) -> None:
        self._observers, self._keys, self._every = observers, keys, every

    def run(self, batch: KeyedBatch[MonitorRows], findings: Findings) -> None:
        found = findings.scores
        scored = Scored(
            keys=batch.keys,
            bounds=batch.bounds,
            key_columns=tuple(self._keys.names),
            positions=batch.rows.positions,
            partition=batch.rows.partition,
            times=found.times if found.timed else None,
            names=found.names,
            values=found.values,
            expected=found.expected,
            shares=found.shares,
            forecasts=found.forecasts if found.timed else None,
            margins=found.margins,
            scores=found.scores,
            threshold=found.threshold,
            incidents=findings.incidents,
            evicted=findings.retired,
            categories={name: column.to_arrow() for name, column in batch.rows.categories.items()},
            rare=found.categories,
            every=self._every,
        )
        for observer in self._observers:
            observer(scored)

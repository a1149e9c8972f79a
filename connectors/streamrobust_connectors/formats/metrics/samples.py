"""The long table that every metric format is read into: a row for each sample of each series."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ...names import LABELS

TIME, NAME, VALUE = "@time", "@name", "@value"
DELTA, CUMULATIVE = 1, 2  # OTLP's numbers for the two temporalities
FIRST_IN_A_FINER_UNIT = 10**11  # as seconds the year 5138, and as milliseconds 1973


class Sample(NamedTuple):
    """One value of a series, with times in microseconds since 1970.

    Attributes
    ----------
    labels
        As `names.join_labels` spells them.
    temporality
        For a counter or a histogram: whether `value` counts since `start` (CUMULATIVE) or since the sample
        before (DELTA). It is None for a level.
    sum, bounds, counts
        For a histogram, whose `value` is the number of observations: their sum, the upper bounds of all
        buckets but the last, and the number in each bucket.
    """

    labels: str
    time: int
    name: str
    value: float | None
    temporality: int | None = None
    start: int | None = None
    sum: float | None = None
    bounds: Sequence[float] | None = None
    counts: Sequence[float] | None = None


# From a message to its samples. A text among them says why a part of the message was left out.
SampleDecoder = Callable[[bytes], Iterable[Sample | str]]

SCHEMA = pa.schema(
    {
        LABELS: pa.string(),
        TIME: pa.timestamp("us", "UTC"),
        NAME: pa.string(),
        VALUE: pa.float64(),
        "@temporality": pa.int8(),
        "@start": pa.int64(),
        "@sum": pa.float64(),
        "@bounds": pa.list_(pa.float64()),
        "@counts": pa.list_(pa.float64()),
    }
)


def sample_table(samples: Sequence[Sample]) -> pa.RecordBatch:
    columns: Any = zip(*samples, strict=True) if samples else [[]] * len(SCHEMA)
    return pa.record_batch(list(map(pa.array, columns, SCHEMA.types)), schema=SCHEMA)


@functools.lru_cache(maxsize=64)
def epoch_microseconds(ticks: int | float) -> int:
    """Read a time since 1970 in seconds, milliseconds, microseconds or nanoseconds, told by its size."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if abs(ticks) < FIRST_IN_A_FINER_UNIT * per_second:
            return int(ticks * 10**6 // per_second)
    raise ValueError(f"{ticks!s:.40} is not a time")

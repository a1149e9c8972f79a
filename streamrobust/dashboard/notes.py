"""What a command adds to the page besides the rows: known stretches of time, and tables of figures."""

from collections.abc import Sequence
from typing import NamedTuple


class Range(NamedTuple):
    """A labelled stretch, which is drawn on the charts of one key, or with None on those of every key.

    `start` and `end` are in seconds since 1970, or are row numbers if the stream has no time.
    """

    start: float
    end: float
    label: str = ""
    key: str | None = None


class Table(NamedTuple):
    """Figures, spelt as they are to be shown. `chosen` is the index of a row to highlight."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    chosen: int | None = None

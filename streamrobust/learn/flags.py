"""Columns with thousands of values, for the linear learner: one-hot encoding that lists only the 1s."""

from collections.abc import Sequence

import numpy as np

from streamrobust.pipeline.read.cells import Cells
from streamrobust.pipeline.read.fields import MAX_FIELDS
from streamrobust.pipeline.stages import ReadStage

from .categories import MAX_CATEGORIES, EncodedFields
from .rows import LabelledRows, as_labels

SEPARATOR = "\x1f"  # between the names of one row's flags


class SparseFlags(ReadStage[LabelledRows]):
    """Reads `flags`. List it right after the fields.

    The first values of a column that repeat become fields of the table. Once there is no room for more, each
    other value is a flag `column=value` that only its own rows list. The learner keeps the commonest.
    """

    name = "sparse flags"

    def __init__(self, fields: EncodedFields) -> None:
        self._fields = fields

    def read(self, cells: Cells, rows: LabelledRows) -> None:
        joined = dict(zip(rows.names, rows.joined, strict=True))
        table_full_from = rows.joined[-1] if len(rows.names) >= MAX_FIELDS else len(rows)
        columns, start = [], len(rows)
        for name, values in self._fields.encoded().items():
            arrivals = sorted(joined[f"{name}={value}"] for value in values)
            full_from = min([table_full_from, *arrivals[MAX_CATEGORIES - 1 :]])
            if full_from < len(rows):
                columns.append(flags_of(cells, name, values))
                columns[-1][:full_from], start = "", min(start, full_from)
        if columns:
            rows.flags = as_labels([None] * start + joined_flags(columns)[start:])


def flags_of(cells: Cells, name: str, dense: Sequence[str]) -> np.ndarray:
    """Return the name of each row's flag in a column, or "" if it has no value or one of the `dense` ones."""
    (codes, texts), skipped = cells.categories(cells.column(name)), set(dense)
    return np.array([*("" if text in skipped else f"{name}={text}" for text in texts), ""], object)[codes]


def joined_flags(columns: list[np.ndarray]) -> list[str | None]:
    return [SEPARATOR.join(filter(None, names)) for names in zip(*columns, strict=True)]


def as_fields(flags: str | None) -> dict[str, float]:
    return dict.fromkeys(flags.split(SEPARATOR), 1.0) if flags else {}

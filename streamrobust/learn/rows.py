"""What `learn` and `predict` read of each row, besides its fields."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

import msgspec
import numpy as np

from streamrobust.pipeline.read.cells import Floats, Labels
from streamrobust.pipeline.rows import Rows, unread
from streamrobust.saving.migrations.learning import HELD_ROWS
from streamrobust.saving.versions import Migrations


class LabelledRows(Rows):
    """Rows with targets.

    Attributes
    ----------
    targets, labelled
        Each row's target as a number, or NaN, and whether the row is to be learned now.
    flags
        The names of each row's sparse flags: see `SparseFlags`.
    ids, is_bare
        The text by which a label finds its event, and whether the row is too bare to be an event itself.
    events, is_late
        After the join, each row's `Event`, and whether the row only teaches one that was answered earlier.
    """

    targets: np.ndarray = unread()
    labelled: np.ndarray = unread()
    flags: Labels = msgspec.field(default_factory=Labels.none)
    ids: Labels = msgspec.field(default_factory=Labels.none)
    is_bare: np.ndarray = unread()
    events: np.ndarray = unread()
    is_late: np.ndarray = unread()

    _migrations: ClassVar[Migrations] = HELD_ROWS

    def texts(self, column: Labels) -> list[str | None]:
        """Return each row's text in one of the columns, which may not have been read."""
        if not len(column.codes):
            return [None] * len(self)
        return np.array([*column.texts, None], object)[column.codes].tolist()


def text_at(column: Labels, row: int) -> str | None:
    """Like `LabelledRows.texts`, for one row."""
    return column.texts[column.codes[row]] if len(column.codes) and column.codes[row] >= 0 else None


def as_labels(texts: Sequence[str | None]) -> Labels:
    """Undo `LabelledRows.texts`."""
    distinct = [text for text in dict.fromkeys(texts) if text is not None]
    code_of = dict(zip([None, *distinct], itertools.count(-1)))
    return Labels(np.fromiter(map(code_of.__getitem__, texts), np.int64, len(texts)), distinct)


def aligned(values: Floats, before: Sequence[str], after: Sequence[str]) -> Floats:
    """Put the columns of kept rows under other names of fields. A field that they lack is missing."""
    place_of = {name: place for place, name in enumerate(before[: values.shape[1]])}
    padded = np.column_stack([values, np.full(len(values), np.nan)])
    return padded[:, [place_of.get(name, -1) for name in after]]

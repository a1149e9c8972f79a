"""Events and labels as the join keeps them, and how a row shows which of the two it is."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from streamrobust.pipeline.read.cells import Cells, Labels, no_such_field, to_labels
from streamrobust.pipeline.read.times import NO_TIME, Times
from streamrobust.pipeline.stages import ReadStage
from streamrobust_connectors import Batch, Reject, StreamError

from .rows import LabelledRows
from .targets import Targets

MAX_ID_LENGTH = 256
AGREEING = 3  # So many events on end must have reached a time before the clock does.


class Event(msgspec.Struct, gc=False):
    """A row that may yet get a label, or another label.

    Attributes
    ----------
    answer, number
        What it was told, until that has been judged, and how many events of its key came before it. The
        number is kept only while the key has learned nothing.
    origin, since
        The clock that times its wait, and that clock's time when the wait began: infinite until the clock
        has reached the event, and None if there was no clock yet.
    """

    key: str
    values: bytes
    flags: str | None = None
    label: float | None = None
    answer: bytes = b""
    number: int | None = None
    origin: int = 0
    since: float | None = None


class EventClock(msgspec.Struct):
    """The running maximum of the earliest of the last three stamps, which two wrong stamps cannot move."""

    now: float = -math.inf
    latest: list[tuple[str | None, int]] = []  # the ids and stamps of those events

    def advance(self, id: str | None, stamp: int) -> str | None:
        """Take in an event, and return the id of the earlier one whose time `now` has become."""
        self.latest = [*self.latest[1 - AGREEING :], (id, stamp)]
        if len(self.latest) < AGREEING:
            return None
        self.now = max(self.now, min(stamp for _, stamp in self.latest))
        return self.latest[0][0]


class Ids(ReadStage[LabelledRows]):
    """Reads `ids`, as text."""

    name = "ids"

    def __init__(self, column: str) -> None:
        self._column = column

    def read(self, cells: Cells, rows: LabelledRows) -> None:
        rows.ids = to_labels(cells.column(self._column))


class BareRows(ReadStage[LabelledRows]):
    """Reads `is_bare`: a row has no field, or no key. List it before the calendar makes fields of times."""

    name = "bare rows"

    def read(self, cells: Cells, rows: LabelledRows) -> None:
        _reject_long_ids(cells, rows)
        has_field = np.zeros(len(rows), bool)
        if len(rows.times):  # Until the stream has shown a field, the time may be all that its events have.
            before = min(rows.joined, default=len(rows))
            has_field[:before] = rows.times[:before] != NO_TIME
        for start, column in zip(rows.joined, rows.columns, strict=True):
            has_field[start:] |= ~np.isnan(column[start:])
        cells.reject(rows.labelled & ~has_field & (rows.ids.codes < 0), "this label has no id")
        codes, keys = rows.keys
        needs_no_key = (codes < 0) & rows.labelled & (rows.ids.codes >= 0)
        rows.is_bare = ~has_field | needs_no_key
        rows.keys = Labels(np.where(needs_no_key, len(keys), codes), [*keys, ""])


def read_labels(
    batch: Batch, settings: Mapping[str, Any], targets: Targets, clock: Times | None
) -> tuple[LabelledRows, list[Reject]]:
    """Read a batch from the labels' own source. Only the id, the target and any time count."""
    cells = Cells(batch, settings["missing"])
    rows = LabelledRows(positions=batch.positions, origin=batch.origin)
    for name in (settings["id"], settings["target"]):
        if cells.find(name) is None and cells.fixed:
            raise StreamError(f"in the labels, {no_such_field(name, cells.columns)}")
    targets.read(cells, rows)
    Ids(settings["id"]).read(cells, rows)
    if clock:
        clock.read(cells, rows)
    _reject_long_ids(cells, rows)
    cells.reject(rows.ids.codes < 0, f"{settings['id']!r} has no value")
    cells.reject(~rows.labelled, f"{settings['target']!r} has no value")
    return rows.take(np.flatnonzero(cells.good)), cells.rejects()


def _reject_long_ids(cells: Cells, rows: LabelledRows) -> None:
    long = [code for code, id in enumerate(rows.ids.texts) if len(id) > MAX_ID_LENGTH]
    cells.reject(np.isin(rows.ids.codes, long), "the id is too long")

"""From a batch to its good rows. A stream with nothing of use is given up."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamrobust_connectors import Batch, Reject, StreamError
from streamrobust_connectors.formats.debezium import unwrapped

from ..rows import Rows
from ..stages import Models, R, ReadStage, Stage, Stages
from .cells import Cells, fold, is_within, listing, no_such_field
from .key_columns import KeyColumns
from .pivot import Pivot, Wide

MAX_NAMES = 2_000  # columns of any kind that are kept track of
USELESS_ROWS = 1_000  # A stream is given up after so many rows with no key, time or number at all.


class FieldStage(ReadStage[Rows]):
    """Finds the fields among a batch's columns. `state.names` is empty until it has found any."""

    name = "fields"
    state: Any

    @abstractmethod
    def seen(self) -> list[str]:
        """Return the names of the columns that have been considered."""

    def is_of_use(self) -> bool:
        """Tell whether any column has turned out to be a field."""
        return bool(self.state.names)


class ReaderState(msgspec.Struct):
    rows: int = 0
    accepted: int = 0
    unseen: list[str] = []  # of the named columns
    unmatched: list[str] = []  # of the ignored ones
    named: list[str] = []  # in the settings of the run that saved this


class Reader(Stage):
    """Runs the read stages, and counts rows.

    Parameters
    ----------
    named
        The columns that the user has named, besides the key's. It is an error if one of them never comes.
    ignored
        Columns to leave out. A table must have them, but in other streams they need not come.
    missing
        Further values that stand for a missing one.
    needs_fields
        Whether a stream without numbers is of no use.
    pivot
        Makes wide rows of long ones, before the read stages see them.
    """

    name = "reader"

    def __init__(
        self,
        keys: KeyColumns,
        fields: FieldStage,
        named: Sequence[str],
        ignored: Sequence[str],
        missing: Sequence[str],
        *,
        needs_fields: bool = True,
        pivot: Pivot | None = None,
    ) -> None:
        self.state = ReaderState(unseen=list(named), unmatched=list(ignored), named=list(named))
        self.keys, self.fields, self.pivot = keys, fields, pivot
        self._named, self._ignored, self._missing = list(named), list(ignored), missing
        self._came: dict[str, None] = {}  # names to suggest in place of a misspelt one
        self._needs_fields = needs_fields
        self._last_cause = ""

    def restored(self) -> None:
        """Look out for the names in this run's settings, unless they have come before."""
        state, came = self.state, set(map(fold, self.fields.seen()))
        state.unseen = [
            name
            for name in self._named
            if name in state.unseen or not (name in state.named or fold(name) in came)
        ]
        state.unmatched = [name for name in state.unmatched if name in self._ignored]
        state.named = self._named

    def read(self, batch: Batch, stages: Stages[R, Any]) -> tuple[list[R], list[Reject]]:
        """Return a batch's good rows, and its rejects."""
        batch = unwrapped(batch, [*self.keys.names, *self._named, *self.fields.seen()])
        if self.pivot:
            batches, rejects = self._read_long(self.pivot, batch, stages)
        else:
            rows, rejects = self._read(batch, stages)
            batches = [rows]
        state = self.state
        self._last_cause = rejects[-1].cause if rejects else self._last_cause
        if state.rows >= USELESS_ROWS and not (state.accepted and self.fields.is_of_use()):
            self.check()
        return batches, rejects

    def holds_rows(self) -> bool:
        return bool(self.pivot and self.pivot.holds_rows())

    def flush(self, stages: Stages[R, Any]) -> list[R]:
        """Return the rows that the pivot still holds."""
        return [self._read(wide.batch, stages, wide)[0] for wide in self.pivot.flush()] if self.pivot else []

    def _read_long(self, pivot: Pivot, batch: Batch, stages: Stages[R, Any]) -> tuple[list[R], list[Reject]]:
        cells = Cells(pivot.with_key_columns(batch), self._missing)
        self._find_names(cells, is_whole=False)
        read = [self._read(wide.batch, stages, wide) for wide in pivot.widen(cells, batch.origin)]
        rejects = cells.rejects()
        self.state.rows += len(rejects)
        causes = dict(reject for _, of_wide in read for reject in of_wide) | dict(rejects)
        return [rows for rows, _ in read], sorted(map(Reject._make, causes.items()))

    def _read(self, batch: Batch, stages: Stages[R, Any], wide: Wide | None = None) -> tuple[R, list[Reject]]:
        cells = Cells(batch, self._missing)
        rows = stages.rows(positions=batch.positions, partition=batch.partition, origin=batch.origin)
        rows.are_as_read = not wide
        self._find_names(cells, is_whole=cells.fixed)
        if wide:
            rows.keys, rows.times, rows.offsets = wide.keys, wide.times, wide.offsets
        else:
            self.keys.read(cells, rows)
        for stage in stages.read:
            if not (self.pivot and stage is self.pivot.times):
                stage.read(cells, rows)
        self.keys.require(cells, rows)
        rows = rows if cells.good.all() else rows.take(np.flatnonzero(cells.good))
        self.state.rows += len(batch.positions) + len(batch.rejects)
        self.state.accepted += len(rows)
        return rows, cells.rejects()

    def _find_names(self, cells: Cells, *, is_whole: bool) -> None:
        """Tick off the named columns. If no others can come, one that is absent is refused at once."""
        state = self.state
        self.keys.find(cells)
        state.unseen = [name for name in cells.whole(state.unseen) if cells.find(name) is None]
        unmatched = cells.whole(state.unmatched)
        state.unmatched = [name for name in unmatched if not any(is_within(c, [name]) for c in cells.names)]
        if self._unseen() and len(self._came) < MAX_NAMES:
            self._came |= dict.fromkeys(cells.names)
        if is_whole and (absent := self._unseen() + state.unmatched):
            raise StreamError(no_such_field(absent[0], cells.names))

    def _unseen(self) -> list[str]:
        keys = [] if self.keys.state.names else self.keys.names
        return [name for name in keys if fold(name) not in map(fold, self._came)] + self.state.unseen

    def check(self) -> None:
        """Raise StreamError if the stream so far has lacked anything that the settings ask for."""
        state, seen = self.state, self.fields.seen()
        if not state.rows:
            raise StreamError("there are no rows")
        if self._came and (unseen := self._unseen()):
            raise StreamError(no_such_field(unseen[0], self._came))
        if not state.accepted:
            raise StreamError(f"no row could be used: {self._last_cause}")
        if self.fields.is_of_use() or not self._needs_fields:
            return
        if len(seen) == 1 and re.search(r"[,;:|\s]", seen[0]):
            raise StreamError(f"there are no numbers in the one column {seen[0]!r:.80}: check --delimiter")
        raise StreamError(
            f"there are no numbers in {listing(seen)}" if seen else "there are no fields to use"
        )

    def summary(self, models: Models) -> list[str]:
        matched = [name for name in self._ignored if name not in self.state.unmatched]
        groups = {"Not used (ignored)": matched, "To be ignored, but never came": self.state.unmatched}
        return [f"{title}: {listing(names)}" for title, names in groups.items() if names]

"""From a batch to its good rows. A stream with nothing of use is given up."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamrobust_connectors import Batch, Reject, StreamError

from ..rows import Rows
from ..stages import Models, R, ReadStage, Stage, Stages
from .cells import Cells, fold, is_within, listing, no_such_field
from .key_columns import KeyColumns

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
    ) -> None:
        self.state = ReaderState(unseen=list(named), unmatched=list(ignored), named=list(named))
        self.keys, self.fields = keys, fields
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

    def read(self, batch: Batch, stages: Stages[R, Any]) -> tuple[R, list[Reject]]:
        """Return a batch's good rows, and its rejects."""
        cells = Cells(batch, self._missing)
        rows = stages.rows(positions=batch.positions, partition=batch.partition, origin=batch.origin)
        self._find_names(cells)
        self.keys.read(cells, rows)
        for stage in stages.read:
            stage.read(cells, rows)
        self.keys.require(cells, rows)
        rows = rows if cells.good.all() else rows.take(np.flatnonzero(cells.good))
        rejects, state = cells.rejects(), self.state
        state.rows += len(batch.positions) + len(batch.rejects)
        state.accepted += len(rows)
        self._last_cause = rejects[-1].cause if rejects else self._last_cause
        if state.rows >= USELESS_ROWS and not (state.accepted and self.fields.is_of_use()):
            self.check()
        return rows, rejects

    def _find_names(self, cells: Cells) -> None:
        state = self.state
        self.keys.find(cells)
        state.unseen = [name for name in cells.whole(state.unseen) if cells.find(name) is None]
        unmatched = cells.whole(state.unmatched)
        state.unmatched = [name for name in unmatched if not any(is_within(c, [name]) for c in cells.columns)]
        if self._unseen() and len(self._came) < MAX_NAMES:
            self._came |= dict.fromkeys(cells.columns)
        if cells.fixed and (absent := self._unseen() + state.unmatched):
            raise StreamError(no_such_field(absent[0], cells.columns))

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

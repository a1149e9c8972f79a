"""From a batch to its good rows: their keys and fields. A stream with nothing of use is given up."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamrobust_connectors import Batch, Reject, StreamError

from .cells import Cells, Ints, Labels, is_within, listing, no_such_field, to_labels
from .fields import MAX_NAMES, Table

MAX_KEY_LENGTH = 256
PATIENCE = 1_000  # rows with no key, time or number at all, after which a stream is given up

Extras = dict[str, NDArray[Any]]


class FieldSource(Protocol):
    """Finds the fields among a batch's columns. `names` is empty until it has found any."""

    names: list[str]

    def read(self, cells: Cells) -> Table: ...

    def seen(self) -> list[str]: ...

    def summary(self) -> list[str]: ...

    def export(self) -> dict[str, Any]: ...

    def restore(self, saved: dict[str, Any]) -> None: ...


class Parsed(NamedTuple):
    """The good rows of a batch. `extras` holds a processor's own columns, such as times or targets."""

    positions: Ints
    keys: Labels
    fields: Table
    extras: Extras
    partition: int | None

    def export(self) -> list[Any]:
        extras = {
            name: found.tolist() if found.dtype == object else found for name, found in self.extras.items()
        }
        return [self.positions, list(self.keys), list(self.fields), extras, self.partition]

    @classmethod
    def restore(cls, saved: list[Any]) -> "Parsed":
        positions, keys, fields, extras, partition = saved
        extras = {
            name: np.array(found, object) if isinstance(found, list) else found
            for name, found in extras.items()
        }
        return cls(positions, Labels(*keys), Table(*fields), extras, partition)


class Reader:
    """Reads keys and fields, and counts rows.

    Parameters
    ----------
    named
        The columns that the user has named. It is an error if one of them never comes.
    ignored
        Columns to leave out. A table must have them, but in other streams they need not come.
    """

    def __init__(
        self,
        fields: FieldSource,
        key: str | None,
        named: Sequence[str],
        ignored: Sequence[str],
        missing: Sequence[str],
    ) -> None:
        self.fields = fields
        self.rows = self.accepted = 0
        self._key = key
        self._missing = missing
        self._unseen = list(named)
        self._ignored = ignored
        self._unmatched = list(ignored)
        self._came: dict[str, None] = {}  # names to suggest in place of a misspelt one
        self._last_cause = ""

    def open(self, batch: Batch) -> Cells:
        cells = Cells(batch, self._missing)
        self._unseen = [name for name in self._unseen if cells.find(name) is None]
        self._unmatched = [n for n in self._unmatched if not any(is_within(c, [n]) for c in cells.columns)]
        if cells.fixed and (absent := self._unseen + self._unmatched):
            raise StreamError(no_such_field(absent[0], cells.columns))
        if self._unseen and len(self._came) < MAX_NAMES:
            self._came |= dict.fromkeys(cells.columns)
        return cells

    def keys(self, cells: Cells) -> Labels:
        if self._key is None:
            return Labels(np.zeros(len(cells.positions), np.int64), [""])
        keys = to_labels(cells.column(self._key))
        if too_long := [code for code, key in enumerate(keys.texts) if len(key) > MAX_KEY_LENGTH]:
            cells.reject(np.isin(keys.codes, too_long), f"the key is longer than {MAX_KEY_LENGTH} characters")
        return keys

    def good_rows(self, cells: Cells, keys: Labels, fields: Table, extras: Extras) -> Parsed:
        """Reject the rows without a key, and leave out all that have been rejected."""
        cells.reject(keys.codes < 0, f"{self._key!r} has no value")
        if cells.good.all():
            return Parsed(cells.positions, keys, fields, extras, cells.partition)
        good = np.flatnonzero(cells.good)
        joined = np.searchsorted(good, fields.joined).tolist()
        return Parsed(
            cells.positions[good],
            Labels(keys.codes[good], keys.texts),
            Table(fields.names, joined, [column[good] for column in fields.columns]),
            {name: column[good] for name, column in extras.items()},
            cells.partition,
        )

    def close(self, cells: Cells) -> list[Reject]:
        """Count a batch's rows, and return its rejects."""
        rejects = cells.rejects()
        accepted = int(cells.good.sum())
        self.rows += accepted + len(rejects)
        self.accepted += accepted
        self._last_cause = rejects[-1].cause if rejects else self._last_cause
        if self.rows >= PATIENCE and not (self.accepted and self.fields.names):
            self.check()
        return rejects

    def check(self) -> None:
        """Raise StreamError if the stream so far has lacked anything that the settings ask for."""
        seen = self.fields.seen()
        if not self.rows:
            raise StreamError("there are no rows")
        if self._unseen and (self._came or self.accepted):
            raise StreamError(no_such_field(self._unseen[0], self._came))
        if not self.accepted:
            raise StreamError(f"no row could be used: {self._last_cause}")
        if not self.fields.names and len(seen) == 1 and re.search(r"[,;:|\s]", seen[0]):
            raise StreamError(f"there are no numbers in the one column {seen[0]!r:.80}: check --delimiter")
        if not self.fields.names:
            raise StreamError(
                f"there are no numbers in {listing(seen)}" if seen else "there are no fields to use"
            )

    def summary(self) -> list[str]:
        matched = [name for name in self._ignored if name not in self._unmatched]
        groups = {"Not used (ignored)": matched, "To be ignored, but never came": self._unmatched}
        return self.fields.summary() + [
            f"{title}: {listing(names)}" for title, names in groups.items() if names
        ]

    def export(self) -> dict[str, Any]:
        return {
            "counts": [self.rows, self.accepted],
            "unseen": [self._unseen, self._unmatched],
            "fields": self.fields.export(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        (self.rows, self.accepted), (self._unseen, self._unmatched) = saved["counts"], saved["unseen"]
        self.fields.restore(saved["fields"])

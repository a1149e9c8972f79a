"""Each row's key, from one column or several."""

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust_connectors.names import LABELS, join_key, key_columns, labels_of

from ..rows import Rows
from ..stages import Stage
from .cells import Cells, Ints, Labels, distinct, to_labels

MAX_KEY_LENGTH = 256  # of each column's value
MAX_LABELS_LENGTH = 4096  # of all the labels of a series


class KeyColumnsState(msgspec.Struct):
    names: list[str] = []  # once they have been found among a batch's columns


class KeyColumns(Stage):
    """Reads the key as text. That of several columns is their values with commas between."""

    name = "key columns"

    def __init__(self, key: str | None) -> None:
        self.state = KeyColumnsState()
        self._key = key

    @property
    def names(self) -> list[str]:
        return self.state.names or key_columns(self._key, ())

    @property
    def is_labels(self) -> bool:
        """Whether a key is all the labels of a series of metrics, which differ from key to key."""
        return self._key == LABELS

    def find(self, cells: Cells) -> None:
        """Settle which of the commas in the setting part two names, and which belong to one."""
        if not self.state.names:
            names = key_columns(self._key, cells.names)
            self.state.names = names if all(cells.find(name) is not None for name in names) else []

    def read(self, cells: Cells, rows: Rows) -> None:
        parts = [to_labels(cells.column(name)) for name in self.names]
        most = MAX_LABELS_LENGTH if self.is_labels else MAX_KEY_LENGTH
        for codes, texts in parts:
            if max(map(len, texts), default=0) > most:
                too_long = [code for code, text in enumerate(texts) if len(text) > most]
                cells.reject(np.isin(codes, too_long), f"the key is longer than {most} characters")
        rows.keys = _combined(parts, len(rows))

    def require(self, cells: Cells, rows: Rows) -> None:
        """Reject the rows that no stage has found a key for."""
        if (keyless := rows.keys.codes < 0).any():
            for name in self.names:
                cells.reject(keyless & (to_labels(cells.column(name)).codes < 0), f"{name!r} has no value")

    def labels(self, key: str) -> dict[str, str]:
        """Return the value of each of the key's columns."""
        return labels_of(key, self.names)

    def types(self) -> dict[str, pa.DataType]:
        """Return the columns that say which row a line of output is about."""
        types = {"row": pa.int64()} | ({"key": pa.string()} if self._key else {})
        if self.is_labels:
            types["labels"] = pa.map_(pa.string(), pa.string())
        elif len(self.names) > 1:
            types["labels"] = pa.struct(dict.fromkeys(self.names, pa.string()))
        return types

    def columns(self, positions: Ints, keys: Labels, chosen: Ints) -> dict[str, pa.Array]:
        """Return those columns for the chosen rows."""
        columns, types = {"row": pa.array(positions[chosen])}, self.types()
        if "key" in types:
            columns["key"] = keys.to_arrow(chosen)
        if "labels" in types:
            used, indices = np.unique(keys.codes[chosen], return_inverse=True)
            labels = [self.labels(keys.texts[code]) for code in used.tolist()]
            columns["labels"] = pa.array(labels, types["labels"]).take(indices)
        return columns


def _combined(parts: list[Labels], count: int) -> Labels:
    if len(parts) < 2:
        return parts[0] if parts else Labels(np.zeros(count, np.int64), [""])
    whole = np.logical_and.reduce([part.codes >= 0 for part in parts])
    if not whole.any():
        return Labels(np.full(count, -1), [])
    codes, values = parts[0].codes[whole], [(text,) for text in parts[0].texts]
    for part in parts[1:]:
        found, indices = distinct(codes * len(part.texts) + part.codes[whole])
        pairs = (divmod(pair, len(part.texts)) for pair in found.tolist())
        values = [(*values[before], part.texts[last]) for before, last in pairs]
        codes = indices.astype(np.int64)
    all_codes = np.full(count, -1)
    all_codes[whole] = codes
    return Labels(all_codes, [join_key(value) for value in values])

"""Rows on their way from the read stages to the models."""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from .read.cells import Ints, Labels


class Rows(msgspec.Struct):
    """Rows in input order. Each read stage adds its columns.

    Attributes
    ----------
    positions, partition
        The row number or offset of each row, and the partition of a topic in which those count.
    names, joined, columns
        The numeric fields in the order in which they joined the stream, the row at which each did (0 if in
        an earlier batch), and their values, NaN where missing.
    origin
        Which of several merged streams they are from.
    offshoots
        Fields that join with the past of another, and that other.
    extras
        Any other column by name, such as "key", "time", "offset" or "target".
    texts
        For each of the extras that is text, the texts into which it holds indices.
    """

    positions: np.ndarray
    partition: int | None = None
    names: tuple[str, ...] = ()
    joined: list[int] = []
    columns: list[np.ndarray] = []
    extras: dict[str, np.ndarray] = {}
    texts: dict[str, list[str]] = {}
    origin: int = 0
    offshoots: dict[str, str] = {}

    def labels(self, name: str) -> Labels:
        return Labels(self.extras[name], self.texts[name])

    def set_labels(self, name: str, labels: Labels) -> None:
        self.extras[name], self.texts[name] = labels

    def take(self, indices: Ints) -> "Rows":
        """Return the rows at these increasing indices."""
        joined: Any = np.searchsorted(indices, self.joined).tolist()
        columns = [column[indices] for column in self.columns]
        extras = {name: column[indices] for name, column in self.extras.items()}
        return replace(self, positions=self.positions[indices], joined=joined, columns=columns, extras=extras)

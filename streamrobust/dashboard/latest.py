"""The latest rows of every key, one by one."""

from typing import NamedTuple

import numpy as np

from streamrobust.compiler.jit import Cube, Floats, Matrix

AT, POSITION, SCORE, SCALARS = range(4)  # a stored row begins with these numbers,
VALUES, BAND_LOW, BAND_HIGH, EXPECTED, PARTS = range(5)  # and then has each of these for all its fields


class Rows(NamedTuple):
    """Single rows. The matrices have a column for each field; `expected` is NaN unless an alert blames it."""

    at: Floats
    position: Floats
    score: Floats
    values: Matrix
    band_low: Matrix
    band_high: Matrix
    expected: Matrix

    @classmethod
    def of(cls, stored: Matrix) -> "Rows":
        return cls(*stored.T[:SCALARS], *np.split(stored[:, SCALARS:], PARTS, axis=1))


class Latest:
    """A ring for each key. A key's rows are numbered from 0, and row n is kept in place n % `length`.

    `firsts` has the number of each key's first row that was not lost in a restart.
    """

    def __init__(self) -> None:
        self.counts, self.firsts = np.zeros((2, 0), np.int64)
        self.rings: Cube = np.empty((0, 1, SCALARS))

    @property
    def length(self) -> int:
        return int(self.rings.shape[1])

    @property
    def row_bytes(self) -> int:
        return int(8 * self.rings.shape[2])

    def resize(self, keys: int, length: int, fields: int) -> None:
        """Make room for more keys or fields. The rings may only get shorter."""
        rings = np.empty((keys, length, SCALARS + PARTS * fields))
        for slot in np.flatnonzero(self.counts).tolist():
            numbers = np.array(self.numbers(slot)[-length:], int)
            rings[slot, numbers % length] = widened(self.rings[slot, numbers % self.length], fields)
        self.rings = rings
        self.counts, self.firsts = (np.pad(it, (0, keys - len(it))) for it in (self.counts, self.firsts))

    def restore(self, slot: int, count: int, stored: Matrix) -> None:
        """Give a key the last of the `count` rows that it has had."""
        stored = stored[-self.length :]
        self.counts[slot], self.firsts[slot] = count, count - len(stored)
        self.rings[slot, np.arange(count - len(stored), count) % self.length] = stored

    def numbers(self, slot: int) -> range:
        """Return the numbers of the rows that a key still has."""
        count = self.counts.item(slot)
        return range(max(self.firsts.item(slot), count - self.length), count)

    def copy(self, slot: int, wanted: range) -> Matrix:
        """Return those of the wanted rows that a key has."""
        held = self.numbers(slot)
        numbers = np.arange(max(wanted.start, held.start), min(wanted.stop, held.stop))
        return self.rings[slot, numbers % self.length]

    def column(self, slot: int, scalar: int) -> Floats:
        held = self.numbers(slot)
        return self.rings[slot, np.arange(held.start, held.stop) % self.length, scalar]


def widened(stored: Matrix, fields: int) -> Matrix:
    """Give stored rows the fields that have come since, with no values."""
    had = (stored.shape[1] - SCALARS) // PARTS
    if had == fields:
        return stored
    ends = SCALARS + had * np.arange(1, PARTS + 1)
    return np.insert(stored, ends.repeat(fields - had), np.nan, axis=1)

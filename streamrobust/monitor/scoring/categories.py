"""Columns of text or codes, judged by how often each value comes."""

import hashlib
import math

import msgspec
import numpy as np

from streamrobust.compiler.jit import Floats, Ints, compiled, kernel
from streamrobust.compiler.state import State, array, upto
from streamrobust.pipeline.read.cells import Cells, fold, listing
from streamrobust.pipeline.stages import KeyedBatch, KeyStage, Models, ReadStage

from ..findings import Findings
from ..rows import MonitorRows
from .explanations import Reason

MAX_VALUES = 256  # This many values are counted apart for each key and column: enough for the countries.
MAX_TOTAL = 200_000  # Counts are halved here, so that an old value is forgotten and a score can pass 5.
MAX_SHOWN = 256  # An explanation shows this many characters of a value.
NO_VALUE = -1


class Frequencies(State):
    """The counts of a column's commonest values, by their hashes. A new one takes the rarest one's place."""

    used: int = upto("values")
    hashes: Ints = array("values")
    counts: Floats = array("values")
    dropped: float  # These are the counts of the values that lost their place, which all pass for rare.
    total: float


@compiled
def _place(table: Frequencies, value: int) -> int:
    rarest = 0
    for slot in range(table.used):
        if table.hashes[slot] == value:
            return slot
        if table.counts[slot] < table.counts[rarest]:
            rarest = slot
    slot = table.used if table.used < len(table.hashes) else rarest
    table.used = max(table.used, slot + 1)
    table.dropped += table.counts[slot]
    table.hashes[slot], table.counts[slot] = value, 0.0
    return slot


@kernel
def count_values(table: Frequencies, values: Ints, scores: Floats) -> None:
    """Count each value, and score it by −log10 of the share of rows whose value is at most as frequent.

    That share is a conformal p-value, so it needs no warm-up, and a column of identifiers scores 0.
    """
    for i in range(len(values)):
        if values[i] == NO_VALUE:
            continue
        slot = _place(table, values[i])
        table.counts[slot] += 1
        table.total += 1
        as_rare = table.dropped
        for other in range(table.used):
            as_rare += table.counts[other] * (table.counts[other] <= table.counts[slot])
        scores[i] = max(0.0, math.log10(table.total / as_rare))
        if table.total >= MAX_TOTAL:
            table.total, table.dropped = table.total / 2, table.dropped / 2
            for other in range(table.used):
                table.counts[other] /= 2


class KeyCategories(msgspec.Struct):
    tables: dict[str, Frequencies] = {}  # They are kept by the column's folded name.


class Categories(ReadStage[MonitorRows], KeyStage[KeyCategories, MonitorRows, Findings]):
    """Reads the rows' `categories`, and raises the score of a row that has a rare one."""

    name = "categories"
    KeyState = KeyCategories

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def read(self, cells: Cells, rows: MonitorRows) -> None:
        self._names = cells.whole(self._names)
        for name in self._names:
            rows.categories[name] = cells.categories(cells.column(name))

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        columns = [batch.rows.categories[name] for name in self._names]
        hashed = [np.array([*map(_hash, texts), NO_VALUE])[codes] for codes, texts in columns]
        scores = np.zeros((len(columns), len(batch.rows.positions)))
        work = list(zip(map(fold, self._names), hashed, scores, strict=True))

        def count(state: KeyCategories, at: slice) -> None:
            for name, values, own in work:
                if name not in state.tables:
                    state.tables[name] = Frequencies()
                    state.tables[name].resize("values", MAX_VALUES)
                count_values(state.tables[name], values[at], own[at])

        batch.for_each_key(self, count)
        chances = len(columns) * (2 if batch.rows.names else 1)  # Bonferroni's correction
        highest = np.maximum(scores.max(axis=0) - math.log10(chances), 0)
        leaders = scores.argmax(axis=0)

        def rarest(row: int) -> Reason:
            codes, texts = columns[leaders[row]]
            return Reason(self._names[leaders[row]], category=texts[codes[row]][:MAX_SHOWN])

        found.scores.add_categories(highest, rarest)

    def summary(self, models: Models) -> list[str]:
        return [f"Categories: {listing(self._names)}"]


def _hash(text: str) -> int:
    """Return 62 bits, the most that a saved integer may have, and the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 2

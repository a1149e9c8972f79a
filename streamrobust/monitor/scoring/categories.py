"""Columns of text or codes, judged by how often each value comes."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.compiler.jit import Floats, Ints, compiled, kernel
from streamrobust.compiler.state import State, array, upto
from streamrobust.pipeline.read.cells import Cells, Labels, fold, listing
from streamrobust.pipeline.rows import Rows
from streamrobust.pipeline.stages import KeyStage, Models, ReadStage, Stretch

from .explanations import EXPLANATION, Item

MAX_VALUES = 256  # counted apart for each key and column: enough for the countries
MAX_TOTAL = 200_000  # counts are halved here, so that an old value is forgotten and a score can pass 5
MAX_SHOWN = 256  # characters of a value in an explanation
NO_VALUE = -1

CATEGORY_EXPLANATION = pa.list_(pa.struct([*EXPLANATION.value_type, pa.field("category", pa.string())]))


class Frequencies(State):
    """The counts of a column's commonest values, by their hashes. A new one takes the rarest one's place."""

    used: int = upto("values")
    hashes: Ints = array("values")
    counts: Floats = array("values")
    dropped: float  # the counts of the values that lost their place, which all pass for rare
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


class Rarities(NamedTuple):
    """For each row of a stretch, the score of its rarest category, and which of the columns holds that."""

    scores: Floats
    leaders: Ints
    names: list[str]
    columns: list[Labels]

    def values(self) -> dict[str, pa.Array]:
        return {name: column.to_arrow() for name, column in zip(self.names, self.columns, strict=True)}

    def explain(self, row: int, others: Sequence[Item] = ()) -> list[Item]:
        """Name a row's rarest category. `others` are the fields that made it an alert as well."""
        codes, texts = self.columns[self.leaders[row]]
        share = 0.5 if others else 1.0
        own = {"field": self.names[self.leaders[row]], "value": None, "expected": None, "share": share}
        halved = [item | {"share": item["share"] / 2} for item in others]
        return [own | {"category": texts[codes[row]][:MAX_SHOWN]}, *halved]


class KeyCategories(msgspec.Struct):
    tables: dict[str, Frequencies] = {}  # by the column's folded name


class Categories(ReadStage, KeyStage[KeyCategories]):
    """Reads each column as the extra "category NAME", and leaves `Rarities` for the scorer."""

    name = "categories"
    KeyState = KeyCategories

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def read(self, cells: Cells, rows: Rows) -> None:
        self._names = cells.whole(self._names)
        for name in self._names:
            rows.set_labels(f"category {name}", cells.categories(cells.column(name)))

    def run(self, stretch: Stretch) -> None:
        columns = [stretch.labels(f"category {name}") for name in self._names]
        hashed = [np.array([*map(_hash, texts), NO_VALUE])[codes] for codes, texts in columns]
        scores = np.zeros((len(columns), len(stretch.positions)))
        work = list(zip(map(fold, self._names), hashed, scores, strict=True))

        def count(state: KeyCategories, at: slice) -> None:
            for name, values, found in work:
                if name not in state.tables:
                    state.tables[name] = Frequencies()
                    state.tables[name].resize("values", MAX_VALUES)
                count_values(state.tables[name], values[at], found[at])

        stretch.for_each_key(self, count)
        chances = len(columns) * (2 if stretch.names else 1)  # Bonferroni's correction
        highest = np.maximum(scores.max(axis=0) - math.log10(chances), 0)
        stretch.put(Rarities(highest, scores.argmax(axis=0), self._names, columns))

    def summary(self, models: Models) -> list[str]:
        return [f"Categories: {listing(self._names)}"]


def _hash(text: str) -> int:
    """Return 62 bits, the most that a saved integer may have, and the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 2

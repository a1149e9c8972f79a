"""Notices a key that mixes several series: its times repeat, and another column would tell the rows apart."""

import zlib

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.pipeline.read.cells import Cells, Ints, Labels, listing, to_labels
from streamrobust.pipeline.read.fields import FieldChoice
from streamrobust.pipeline.rows import Rows
from streamrobust.pipeline.stages import Models, ReadStage

SAMPLE_ROWS, SAMPLE_COLUMNS = 5_000, 20
COMMON = 0.2  # A key is suspect if more than this share of the rows repeat a time.
RARE = 0.1  # A column that belongs in the key leaves at most this share of the repeats.
ROWS_FOR_EACH = 20  # A column with fewer rows than this for each value holds readings or ids.
MOST_VALUES = SAMPLE_ROWS // ROWS_FOR_EACH + 1
_STAMP = ""  # This name stands for the key and the time among the columns.


class RepeatsState(msgspec.Struct):
    """The first rows' cells, as hashes, until there are enough for a verdict."""

    sample: dict[str, np.ndarray] = {}
    verdict: list[str] | None = None


class RepeatedTimes(ReadStage[Rows]):
    """List it after the clock and the choice of fields."""

    name = "repeated times"

    def __init__(self, choice: FieldChoice) -> None:
        self.state = RepeatsState()
        self._choice = choice

    def read(self, cells: Cells, rows: Rows) -> None:
        state = self.state
        if state.verdict is not None:
            return
        held = len(state.sample.get(_STAMP, ()))
        chosen = np.flatnonzero(cells.good & (rows.keys.codes >= 0))[: SAMPLE_ROWS - held]
        stamps = _hashes(Labels(rows.keys.codes[chosen], rows.keys.texts)) << 31 ^ rows.times[chosen]
        found = {_STAMP: stamps}
        for name in self._choice.seen()[:SAMPLE_COLUMNS]:
            column = cells.column(name).take(chosen)
            is_readings = pa.types.is_primitive(column.type) and len(column.unique()) > MOST_VALUES
            found[name] = np.zeros(len(chosen), np.int64) if is_readings else _hashes(to_labels(column))
        absent = np.zeros(held, np.int64)
        state.sample = {
            name: np.concatenate([state.sample.get(name, absent), it]) for name, it in found.items()
        }
        if held + len(chosen) == SAMPLE_ROWS:
            state.sample, state.verdict = {}, self._separators()

    def _separators(self) -> list[str]:
        sample = dict(self.state.sample)
        stamps = sample.pop(_STAMP, np.zeros(0, np.int64))
        repeats = len(stamps) - len(np.unique(stamps))
        if repeats <= COMMON * len(stamps):
            return []
        # A row with no value has the hash 0, and could not be given a key.
        few = {
            name: it
            for name, it in sample.items()
            if it.all() and ROWS_FOR_EACH * len(np.unique(it)) <= len(it)
        }
        left = {name: len(it) - np.unique([stamps, it], axis=1).shape[1] for name, it in few.items()}
        return sorted(name for name, count in left.items() if count <= RARE * repeats)

    def summary(self, models: Models) -> list[str]:
        names = self._separators() if self.state.verdict is None else self.state.verdict
        choice = f"one of {listing(names)}" if names[1:] else listing(names)
        return [
            f"Note: Times repeat within a key, so it may mix several series. Add {choice} to --key."
        ] * bool(names)


def _hashes(labels: Labels) -> Ints:
    return np.array([*(zlib.crc32(text.encode()) for text in labels.texts), 0], np.int64)[labels.codes]

"""What a backtest must know of the rows themselves: their steps, the time that they cover, their labels."""

from dataclasses import dataclass, field

import numpy as np

from streamrobust.pipeline.read.cells import Cells, Floats, Ints, Mask, no_such_field
from streamrobust.pipeline.rows import Rows
from streamrobust.pipeline.stages import ReadStage
from streamrobust_connectors import StreamError

from .periods import Period

JOINED = 10  # Labelled rows up to this many of their key's rows apart are one fault.
OCTAVES = 65  # Steps are counted by their binary exponent.
RARE_SHARE, RARE_COUNT = 0.01, 2  # This share of a key's steps, or this many, may be gaps or wrong times.
GAP_OCTAVES = 3  # A gap is at least 2³ times as long as any of the other steps.
ERA = 32 * 86_400_000_000  # History is cut where a whole era, which is longer than any month, has no row.


@dataclass(slots=True)
class KeyHistory:
    """`counts` and `sums` are of the steps from row to row, by octave. A step back counts against the sum."""

    rows: int = 0
    last: int | None = None
    counts: Ints = field(default_factory=lambda: np.zeros(OCTAVES, np.int64))
    sums: Floats = field(default_factory=lambda: np.zeros(OCTAVES))
    labelled_at: int | None = None  # the number of its last labelled row
    fault: int = 0  # the index of that row's fault

    def add(self, moments: Ints) -> None:
        steps = np.diff(moments, prepend=moments[:1] if self.last is None else self.last)
        steps = steps[steps != 0].astype(float)
        octaves = np.frexp(steps)[1]
        self.counts += np.bincount(octaves, minlength=OCTAVES)
        self.sums += np.bincount(octaves, steps, OCTAVES)
        self.rows, self.last = self.rows + len(moments), moments.item(-1)

    def coverage(self) -> tuple[float, float]:
        """Return the time for which the key sent rows, and its mean step, both with gaps left out."""
        count = int(self.counts.sum())
        usual = max(count - max(RARE_COUNT, int(RARE_SHARE * count)), (count + 1) // 2)
        kept = slice(int(self.counts.cumsum().searchsorted(usual)) + GAP_OCTAVES + 1)
        span = abs(float(self.sums[kept].sum()))
        return span, span / max(int(self.counts[kept].sum()), 1)


class History(ReadStage[Rows]):
    """Follows each key's rows. Their moments are times in microseconds, or else positions.

    `labelled` has a fault for each run of rows that are true in `column`.
    """

    name = "history"

    def __init__(self, column: str | None) -> None:
        self.keys: dict[str, KeyHistory] = {}
        self.labelled: list[Period] = []
        self._column = column
        self._eras: dict[int, tuple[int, int]] = {}  # the first and last moment in each

    def read(self, cells: Cells, rows: Rows) -> None:
        codes, names = rows.keys
        if not len(good := np.flatnonzero(cells.good & (codes >= 0))):
            return
        moments = (rows.times if len(rows.times) else rows.positions)[good]
        codes, is_labelled = codes[good], self._labels(cells)[good]
        order = np.argsort(codes, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            name = names[codes[own[0]]]
            key = self.keys.get(name) or self.keys.setdefault(name, KeyHistory())
            for i in np.flatnonzero(is_labelled[own]).tolist():
                self._label(name, key, key.rows + i, moments.item(own[i]))
            key.add(moments[own])
        for era in np.unique(eras := moments // ERA).tolist():
            within = np.concatenate([moments[eras == era], np.array(self._eras.get(era, []), np.int64)])
            self._eras[era] = int(within.min()), int(within.max())

    def extents(self) -> list[tuple[int, int]]:
        """Return the first and last moment of each part of the history. A row dated 1970 is a part alone."""
        parts: list[tuple[int, int]] = []
        for era, (first, last) in sorted(self._eras.items()):
            parts.append((parts.pop()[0] if era - 1 in self._eras else first, last))
        return parts

    def _label(self, name: str, key: KeyHistory, number: int, moment: int) -> None:
        """Lengthen the key's last fault or begin another. A wrong time does not stretch one over years."""
        is_near = key.labelled_at is not None and number - key.labelled_at <= JOINED
        if is_near and abs(moment - (fault := self.labelled[key.fault]).end) < ERA:
            self.labelled[key.fault] = Period(min(fault.start, moment), max(fault.end, moment), (name,))
        else:
            key.fault = len(self.labelled)
            self.labelled.append(Period(moment, moment, (name,)))
        key.labelled_at = number

    def _labels(self, cells: Cells) -> Mask:
        if self._column is None:
            return np.zeros(len(cells.positions), bool)
        if cells.fixed and cells.find(self._column) is None:
            raise StreamError(f"--labels is no file, and {no_such_field(self._column, cells.columns)}")
        values, is_text = cells.numbers(column := cells.column(self._column))
        if is_text.any():
            word = column[int(is_text.argmax())].as_py()
            raise StreamError(
                f"a label must be 1 or true for a fault and 0 or false otherwise, not {word!r:.40}"
            )
        return values > 0

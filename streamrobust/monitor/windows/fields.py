"""The fields of an interval: its count, a mean and a quantile of each number, and the shares of texts."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.pipeline.read.cells import Cells, Floats, Ints, fold, listing, to_mask, to_numbers
from streamrobust.pipeline.read.column_types import is_mostly_numbers
from streamrobust.pipeline.read.fields import MAX_FIELDS, FieldChoice
from streamrobust.pipeline.stages import Models, ReadStage
from streamrobust_connectors.names import rejoined

from ..rows import MonitorRows
from .open_intervals import MAX_SHARES, QUANTILE, Windows

TRIAL_VALUES = 200  # a column with at most FEW distinct values among so many has few
FEW = 12
CODE_SPACING = 10  # whole numbers this far apart on average, as HTTP's are, name things and measure nothing
MAX_VALUE_LENGTH = 100
COUNT, OTHER = "count", "(other)"


def high_of(column: str) -> str:
    return f"{column}.p{QUANTILE * 100:.0f}"


class _Column(msgspec.Struct):
    kind: Literal["trial", "shares", "plain"] = "trial"
    named: bool = False  # in --categories
    trial: dict[str, int] = {}
    values: list[str] = []  # that have a share, by code
    established: int = 0  # how many of them came in the trial


class _Field(msgspec.Struct):
    name: str
    since: int  # the position of the row with which it joined
    kind: Literal["count", "mean", "high", "share", "other"]
    column: str = ""
    code: int = 0


class IntervalFieldsState(msgspec.Struct):
    columns: dict[str, _Column] = {}
    fields: list[_Field] = msgspec.field(default_factory=lambda: [_Field(COUNT, -1, "count")])


class IntervalFields(ReadStage[MonitorRows]):
    """Tells quantities from columns with few values, and reads the latter as the rows' `codes`.

    Parameters
    ----------
    categories
        Columns that get shares whatever they hold.
    tuned
        Fields that have settings of their own.
    """

    name = "interval fields"
    portable = True

    def __init__(self, choice: FieldChoice, categories: Sequence[str], tuned: Sequence[str]) -> None:
        self.state = IntervalFieldsState()
        self._choice, self._categories, self._tuned = choice, categories, tuned

    def restored(self) -> None:
        """Forget the columns that the settings now leave out, or put to another use."""
        state = self.state
        named = set(map(fold, rejoined(self._categories, state.columns)))
        state.columns = {
            name: column
            for name, column in state.columns.items()
            if (fold(name) in named if column.named else name in self._choice.seen())
        }
        state.fields = [it for it in state.fields if it.kind == "count" or it.column in state.columns]
        for field in state.fields:
            field.since = -1

    def read(self, cells: Cells, rows: MonitorRows) -> None:
        named, state, joining = cells.whole(self._categories), self.state, []
        first_numbers = dict(zip(rows.names, rows.joined, strict=True))
        summarised = {field.column for field in state.fields}
        for name in sorted({*named, *self._choice.seen()}):
            column, start = state.columns.setdefault(name, _Column(named=name in named)), 0
            if column.kind == "trial":
                start = self._try(column, cells, cells.column(name))
            if column.kind == "shares":
                rows.codes[name], firsts = _encode(column, cells, cells.column(name), start)
                since = [start] * column.established * (name not in summarised) + firsts
                for code, row in enumerate(since, len(column.values) - len(since)):
                    joining.append(_Field(f"{name}={column.values[code]}", row, "share", name, code))
                joining += [_Field(f"{name}={OTHER}", start, "other", name)] * (name not in summarised)
            elif column.kind == "plain" and name in first_numbers and name not in summarised:
                row, mean = max(start, first_numbers[name]), f"{name}.mean" if name == COUNT else name
                joining += [
                    _Field(mean, row, "mean", name),
                    _Field(high_of(name), row, "high", name),
                ]
        for field in sorted(joining, key=lambda it: it.since)[: MAX_FIELDS - len(state.fields)]:
            field.since = cells.positions.item(field.since) if len(cells.positions) else -1
            state.fields.append(field)

    def _try(self, column: _Column, cells: Cells, values: pa.Array) -> int:
        """Go on with a column's trial, and return the row at which it ended, if it did."""
        counts, present = Counter(column.trial), np.flatnonzero(to_mask(values.is_valid()))
        for rows in np.array_split(present, range(TRIAL_VALUES, len(present), TRIAL_VALUES)):
            codes, texts = cells.categories(values.take(rows))
            for row, code in zip(rows[codes >= 0].tolist(), codes[codes >= 0].tolist(), strict=True):
                counts[texts[code][:MAX_VALUE_LENGTH]] += 1
                if counts.total() == TRIAL_VALUES or (len(counts) > FEW and not column.named):
                    column.kind, column.trial = "plain", {}
                    if column.named or (len(counts) <= FEW and self._are_categories(counts)):
                        column.kind, column.values = "shares", [text for text, _ in counts.most_common(FEW)]
                        column.established = len(column.values)
                    return row
        column.trial = dict(counts)
        return 0

    def _are_categories(self, counts: Counter[str]) -> bool:
        """Tell whether a few values are texts, a flag or codes, which a robust mean would be blind to."""
        numbers, times = to_numbers(pa.array(list(counts))).values, np.array(list(counts.values()))
        if not is_mostly_numbers(times[~np.isnan(numbers)].sum(), times[np.isnan(numbers)].sum()):
            return True
        repeated = numbers[(times > 1) & ~np.isnan(numbers)]
        if self._choice.is_explicit or len(repeated) < 2 or (repeated % 1).any():
            return False
        return set(numbers) == {0, 1} or bool(np.ptp(repeated) >= CODE_SPACING * len(repeated))

    def quantities(self) -> list[str]:
        """Return the columns whose numbers an interval may need."""
        return [name for name, column in self.state.columns.items() if column.kind != "shares"]

    def initialise_from(self) -> dict[str, str]:
        """Return each share that came after the trial, with that of the other values: both had been 0."""
        shares = (it for it in self.state.fields if it.kind == "share")
        late = (it for it in shares if it.code >= self.state.columns[it.column].established)
        return {it.name: f"{it.column}={OTHER}" for it in late}

    def values(self, windows: Windows) -> list[Floats]:
        """Return each field's value in each window."""
        means = {it.column: windows.summarise(it.column) for it in self.state.fields if it.kind == "mean"}
        absent = np.zeros((len(windows.counts), MAX_SHARES + 1))
        with np.errstate(invalid="ignore"):
            tallies = {name: windows.tallies.get(name, absent) for name in self._shared()}
            shares = {name: tally / tally.sum(axis=1, keepdims=True) for name, tally in tallies.items()}

        def of(field: _Field) -> Floats:
            if field.kind == "count":
                return windows.counts.astype(np.float64)
            if field.kind in ("mean", "high"):
                return means[field.column][field.kind == "high"]
            return shares[field.column][:, field.code if field.kind == "share" else MAX_SHARES]

        return [of(field) for field in self.state.fields]

    def _shared(self) -> list[str]:
        return [name for name, column in self.state.columns.items() if column.kind == "shares"]

    def summary(self, models: Models) -> list[str]:
        used = {field.column for field in self.state.fields}
        rest = [(name, column.kind) for name, column in self.state.columns.items() if name not in used]
        names = {fold(field.name) for field in self.state.fields}
        groups = {
            "Named in the settings, but no field": [name for name in self._tuned if fold(name) not in names],
            "Fields used": [field.name for field in self.state.fields],
            "Not used (text with many values; see --categories)": [n for n, kind in rest if kind == "plain"],
            "Not used (too few values so far)": [name for name, kind in rest if kind == "trial"],
        }
        return [f"{title}: {listing(names)}" for title, names in groups.items() if names]


def _encode(column: _Column, cells: Cells, values: pa.Array, start: int) -> tuple[Ints, list[int]]:
    """Return the codes from row `start` on, and the rows at which new values got codes of their own."""
    indices, texts = cells.categories(values.slice(start))
    known, firsts = {text: code for code, text in enumerate(column.values)}, []
    texts = [text[:MAX_VALUE_LENGTH] for text in texts]
    for index, text in enumerate(texts):  # in order of appearance
        if text not in known and len(known) < MAX_SHARES:
            known[text] = len(known)
            firsts.append(start + int((indices == index).argmax()))
    column.values = list(known)
    codes = np.array([*(known.get(text, MAX_SHARES) for text in texts), -1], np.int8)[indices]
    return np.concatenate([np.full(start, -1, np.int8), codes]), firsts

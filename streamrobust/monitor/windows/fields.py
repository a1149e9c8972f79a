"""The fields of an interval: its count, a mean and a quantile of each number, and the shares of texts."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, Literal

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.pipeline.read.cells import Cells, Floats, Ints, fold, listing, to_mask, to_numbers
from streamrobust.pipeline.read.column_types import FEW_VALUES, guess_type
from streamrobust.pipeline.read.fields import MAX_FIELDS, PAST_LIMIT, FieldChoice
from streamrobust.pipeline.stages import Models, ReadStage
from streamrobust.saving.migrations.intervals import with_typical_values
from streamrobust.saving.versions import Migrations
from streamrobust_connectors.names import rejoined

from ..rows import MonitorRows
from .open_intervals import MAX_SHARES, QUANTILE, Windows

TRIAL_VALUES = 200  # A column has few values if it has no more than FEW_VALUES among this many.
LARGEST_CODE = 999  # A whole number up to this that fills the trial may be a flag or a status.
MAX_VALUE_LENGTH = 100
COUNT, OTHER = "count", "(other)"


def high_of(column: str) -> str:
    return f"{column}.p{QUANTILE * 100:.0f}"


class _Column(msgspec.Struct):
    kind: Literal["trial", "shares", "plain"] = "trial"
    named: bool = False  # Whether it is in --categories.
    trial: dict[str, int] = {}
    values: list[str] = []  # Those that have a share, by code.
    established: int = 0  # The number of them that came in the trial.
    # A column of one number has shares, and is also summarised from when later values show it a quantity.
    doubt: Literal["none", "open", "quantity"] = "none"


class _Field(msgspec.Struct):
    name: str
    since: int  # The position of the row with which it joined.
    kind: Literal["count", "mean", "high", "share", "other"]
    column: str = ""
    code: int = 0


class IntervalFieldsState(msgspec.Struct):
    _migrations: ClassVar[Migrations] = (with_typical_values,)

    typical: bool = False  # whether the baselines were learned from typical values, rather than from means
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
        present = {(field.column, field.kind) for field in state.fields}
        for name in sorted({*named, *self._choice.seen()}):
            column, start = state.columns.setdefault(name, _Column(named=name in named)), 0
            if column.kind == "trial":
                start = self._try(column, cells, cells.column(name))
            if column.kind == "shares":
                rows.codes[name], firsts, shown = _encode(column, cells, cells.column(name), start)
                is_new = not {(name, "share"), (name, "other")} & present
                since = [start] * column.established * is_new + firsts
                for code, row in enumerate(since, len(column.values) - len(since)):
                    joining.append(_Field(f"{name}={column.values[code]}", row, "share", name, code))
                joining += [_Field(f"{name}={OTHER}", start, "other", name)] * is_new
                start = shown
            is_quantity = column.kind == "plain" or column.doubt == "quantity"
            if is_quantity and name in first_numbers and (name, "mean") not in present:
                row, mean = max(start, first_numbers[name]), f"{name}.mean" if name == COUNT else name
                joining += [_Field(mean, row, "mean", name), _Field(high_of(name), row, "high", name)]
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
                if counts.total() == TRIAL_VALUES or (len(counts) > FEW_VALUES and not column.named):
                    self._settle(column, counts)
                    return row
        column.trial = dict(counts)
        return 0

    def _settle(self, column: _Column, counts: Counter[str]) -> None:
        """Give shares to texts, flags and codes, which a robust mean would be blind to."""
        column.kind, column.trial = "plain", {}
        if not column.named:
            kind, repeated = guess_type(counts), [text for text, count in counts.items() if count > 1]
            if len(counts) > FEW_VALUES or (self._choice.is_explicit and kind not in ("text", "flag")):
                return
            if kind != "text" and len(repeated) == 1 and _may_be_codes([*repeated, *counts]):
                column.doubt = "open"
            elif kind in ("counts", "quantity"):
                return
        column.kind, column.values = "shares", [text for text, _ in counts.most_common(FEW_VALUES)]
        column.established = len(column.values)

    def quantities(self) -> list[str]:
        """Return the columns whose numbers an interval may need."""
        return [
            name
            for name, column in self.state.columns.items()
            if column.kind != "shares" or column.doubt != "none"
        ]

    def initialise_from(self) -> dict[str, str]:
        """Return each share that came after the trial, with that of the other values: both had been 0."""
        shares = (it for it in self.state.fields if it.kind == "share")
        late = (it for it in shares if it.code >= self.state.columns[it.column].established)
        return {it.name: f"{it.column}={OTHER}" for it in late}

    def values(self, windows: Windows) -> list[Floats]:
        """Return each field's value in each window."""
        means = {
            it.column: windows.summarise(it.column, self.state.typical)
            for it in self.state.fields
            if it.kind == "mean"
        }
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
        rest = {name: column.kind for name, column in self.state.columns.items() if name not in used}
        numeric = {name for name, trial in self._choice.state.columns.items() if trial.is_numeric}
        names = {fold(field.name) for field in self.state.fields}
        texts = [name for name, kind in rest.items() if kind == "plain" and name not in numeric]
        untried = [name for name, kind in rest.items() if kind == "trial"]
        groups = {
            "Named in the settings, but no field": [name for name in self._tuned if fold(name) not in names],
            "Fields used": [field.name for field in self.state.fields],
            "Not used (text with many values; see --categories)": texts,
            "Not used (too few values so far)": untried,
            PAST_LIMIT.format(MAX_FIELDS): [name for name in rest if name not in {*texts, *untried}],
        }
        return [f"{title}: {listing(names)}" for title, names in groups.items() if names]


def _may_be_codes(values: list[str]) -> bool:
    """Tell whether a column that began with the first of these numbers may yet be a flag or codes."""
    kind = guess_type(dict.fromkeys(values, TRIAL_VALUES))
    is_constant = kind == "counts" and len(set(values)) == 1
    first = to_numbers(pa.array(values[:1])).values[0]
    return (kind in ("flag", "codes") or is_constant) and 0 <= first <= LARGEST_CODE


def _encode(column: _Column, cells: Cells, values: pa.Array, start: int) -> tuple[Ints, list[int], int]:
    """Return the codes from row `start` on, the rows at which new values got codes of their own, and the row
    at which the column showed itself a quantity, if it did."""
    indices, texts = cells.categories(values.slice(start))
    known, firsts, shown = {text: code for code, text in enumerate(column.values)}, [], start
    texts = [text[:MAX_VALUE_LENGTH] for text in texts]
    for index, text in enumerate(texts):  # They are in order of appearance.
        if text in known or len(known) == MAX_SHARES or column.doubt == "quantity":
            continue
        row = start + int((indices == index).argmax())
        is_number = column.doubt == "open" and not np.isnan(to_numbers(pa.array([text])).values[0])
        if is_number and not _may_be_codes([*known, text]):
            column.doubt, shown = "quantity", row
        else:
            known[text] = len(known)
            firsts.append(row)
    column.values = list(known)
    codes = np.array([*(known.get(text, MAX_SHARES) for text in texts), -1], np.int8)[indices]
    return np.concatenate([np.full(start, -1, np.int8), codes]), firsts, shown

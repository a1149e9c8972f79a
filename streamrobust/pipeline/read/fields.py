"""Which columns are fields. It is decided row by row, so it does not depend on where batches are cut."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.core.values import is_row_index
from streamrobust_connectors.names import rejoined

from ..rows import Rows
from ..stages import Models
from .cells import Cells, Floats, fold, is_within, listing, to_mask
from .column_types import TRIAL_VALUES, Column, Verdicts
from .key_columns import KeyColumns
from .reader import MAX_NAMES, FieldStage

MAX_FIELDS = 256  # A model costs the square of its fields.
PAST_LIMIT = "Not used (past the limit of {} fields; choose with --fields)"

Found = dict[str, tuple[Floats, int | None]]  # Each field's values, and the row at which it may join.


class FieldsState(msgspec.Struct):
    names: list[str] = []
    columns: dict[str, Column] = {}
    overflow: bool = False


class FieldChoice(FieldStage):
    """Finds the numeric fields of a stream. A column joins with its first number.

    Text where a number belongs is reported, and the row goes on without that value. A column may be text
    for some keys only.

    Parameters
    ----------
    chosen
        Use exactly these columns.
    excluded
        Columns that are never fields, besides the key's.
    ignored
        The same, with all that is nested in them.
    """

    portable = True
    is_quiet = False  # This is set where a later stage says which fields are used.

    def __init__(
        self, keys: KeyColumns, chosen: Sequence[str], excluded: Sequence[str], ignored: Sequence[str]
    ) -> None:
        if len(chosen) > MAX_FIELDS:
            raise ValueError(f"{len(chosen):,} fields were chosen, and the limit is {MAX_FIELDS}")
        if clash := [name for name in chosen if fold(name) in map(fold, [*keys.names, *excluded, *ignored])]:
            raise ValueError(f"{clash[0]!r} cannot be a field, since it is ignored or has another role")
        self.state = FieldsState()
        self._keys, self._chosen, self._excluded, self._ignored = keys, chosen, excluded, ignored

    def read(self, cells: Cells, rows: Rows) -> None:
        state, found = self.state, Found()
        for name, column in reversed(self._candidates(cells)):  # So a row's first cause is reported last.
            found |= self._fields_of(name, column, cells, rows)
        known = set(state.names)
        joining = [(row, name) for name, (_, row) in found.items() if row is not None and name not in known]
        joining.sort(key=lambda it: (it[0], fold(it[1]), it[1]))
        room = MAX_FIELDS - len(state.names)
        state.overflow |= len(joining) > room
        rows.joined = [0] * len(state.names) + [row for row, _ in joining[:room]]
        state.names += [name for _, name in joining[:room]]
        absent = np.full(len(rows), np.nan)
        rows.names = tuple(state.names)
        rows.columns = [found[name][0] if name in found else absent for name in state.names]

    def _fields_of(self, name: str, column: pa.Array, cells: Cells, rows: Rows) -> Found:
        trial = self.state.columns[name]
        if trial.is_settled and not trial.is_numeric:
            return {}
        numbers = cells.numbers(column)
        if self._keys.names:
            numbers = trial.without_foreign_texts(numbers, rows.keys)
        return self._numeric(name, column, cells, trial.judge(column, numbers))

    def _numeric(self, name: str, column: pa.Array, cells: Cells, verdicts: Verdicts) -> Found:
        cells.report(verdicts.is_bad & cells.good, f"{name!r} is not a number", column)
        return {name: (verdicts.values, first_value(verdicts.values))}

    def _chosen_column(self) -> Column:
        """Return the trial of a column that the user has named: it holds numbers."""
        return Column(numbers=TRIAL_VALUES)

    def _candidates(self, cells: Cells) -> list[tuple[str, pa.Array]]:
        if chosen := cells.whole(self._chosen):
            for name in chosen:
                self.state.columns.setdefault(name, self._chosen_column())
            return [(name, cells.column(name)) for name in sorted(set(chosen))]
        excluded = {fold(name) for name in (*self._keys.names, *cells.whole(self._excluded))}
        ignored = cells.whole(self._ignored)
        columns = {
            name: column
            for name, column in cells.columns.items()
            if not (fold(name) in excluded or is_within(name, ignored) or is_row_index(name))
        }
        new = [
            (0 if cells.fixed else int(to_mask(column.is_valid()).argmax()), name)
            for name, column in columns.items()
            if name not in self.state.columns and (cells.fixed or column.null_count < len(column))
        ]
        room = MAX_NAMES - len(self.state.columns)
        self.state.overflow |= len(new) > room
        self.state.columns |= {name: Column() for _, name in sorted(new)[:room]}
        return [(name, columns[name]) for name in sorted(columns) if name in self.state.columns]

    def restored(self) -> None:
        """Forget the columns that the settings now leave out, and their fields."""
        state = self.state
        gone = [name for name in state.columns if not self._is_wanted(name, list(state.columns))]
        flags = {f"{name}={text}" for name in gone for text in state.columns.pop(name).sightings}
        state.names = [name for name in state.names if name not in gone and name not in flags]

    def _is_wanted(self, name: str, columns: list[str]) -> bool:
        if self._chosen:
            return fold(name) in map(fold, rejoined(self._chosen, columns))
        is_excluded = fold(name) in map(fold, rejoined(self._excluded, columns))
        return not is_excluded and not is_within(name, rejoined(self._ignored, columns))

    @property
    def is_explicit(self) -> bool:
        return bool(self._chosen)

    def is_of_use(self) -> bool:
        trials = (self.state.columns[name] for name in self.state.names if name in self.state.columns)
        return any(trial.is_numeric or not trial.is_settled for trial in trials)

    def seen(self) -> list[str]:
        return list(self.state.columns)

    def used(self) -> list[str]:
        """Return the columns that count as numbers now."""
        columns = self.state.columns
        return [name for name in self.state.names if name in columns and columns[name].is_numeric]

    def summary(self, models: Models) -> list[str]:
        groups = {} if self.is_quiet else self._groups()
        lines = [f"{title}: {listing(names)}" for title, names in groups.items() if names]
        if mixed := [f"{name} ({it.word!r:.30})" for name, it in self.state.columns.items() if it.is_mixed]:
            advice = "If it means no value, pass it to --missing."
            lines.append(f"Note: Text is mixed with numbers in {listing(mixed)}. {advice}")
        return lines

    def _groups(self) -> dict[str, list[str]]:
        """Sort the columns by what became of them."""
        used, columns = self.used(), self.state.columns
        rest = {name: trial for name, trial in columns.items() if name not in used}
        numeric = [name for name, trial in rest.items() if trial.is_numeric]
        return {
            "Fields used": sorted(used, key=fold),
            "Text among the first numbers counted as missing": [it for it in used if columns[it].passed],
            "Not used (text)": [name for name, it in rest.items() if it.has_text and not it.is_numeric],
            "Not used (no values)": [name for name, it in rest.items() if not (it.has_text or it.numbers)],
            PAST_LIMIT.format(MAX_FIELDS): numeric or ["further names"] * self.state.overflow,
        }


def first_value(values: Floats) -> int | None:
    """Return the first row that has a value."""
    row = int(np.isnan(values).argmin()) if len(values) else None
    return None if row is None or np.isnan(values[row]) else row

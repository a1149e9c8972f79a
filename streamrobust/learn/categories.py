"""Columns of text as a learner's fields: a flag for each value, or one field of codes."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from streamrobust.ensemble.categories import as_number_or_code, code_of
from streamrobust.pipeline.read.cells import Cells, Floats, Labels, fold, listing
from streamrobust.pipeline.read.column_types import TRIAL_VALUES, Column
from streamrobust.pipeline.read.fields import FieldChoice, Found, first_value
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.rows import Rows
from streamrobust.pipeline.stages import Models
from streamrobust_connectors.names import rejoined

MAX_CATEGORIES = 50  # This many values of one column are fields of the table, and later ones sparse flags.
MAX_CANDIDATES = 200  # This many distinct texts of one column are remembered in case they come again.
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}")


class EncodedFields(FieldChoice):
    """Finds fields among the columns of text too. Text where a number belongs leaves its row out.

    Parameters
    ----------
    categories
        With "flags", each text that comes twice joins as `column=text`. With "codes", the column joins with
        its texts as a boosted learner's codes. Times are no categories.
    nominal
        Columns that hold categories even where they spell numbers.
    """

    def __init__(
        self,
        keys: KeyColumns,
        chosen: Sequence[str],
        excluded: Sequence[str],
        ignored: Sequence[str],
        *,
        categories: Literal["flags", "codes"],
        nominal: Sequence[str] = (),
    ) -> None:
        super().__init__(keys, chosen, excluded, ignored)
        self._categories, self._nominal = categories, nominal

    def assume(self, numbers: Sequence[str], categories: Mapping[str, Sequence[str]]) -> None:
        """Start with the fields of a saved model: its numbers, and its columns of text with their flags."""
        self.state.columns |= {name: Column(numbers=TRIAL_VALUES) for name in numbers}
        self.state.names += numbers
        for name, values in categories.items():
            self.state.columns[name] = Column(texts=TRIAL_VALUES, sightings=dict.fromkeys(values, 2))
            self.state.names += [name] if self._categories == "codes" else [f"{name}={it}" for it in values]

    def read(self, cells: Cells, rows: Rows) -> None:
        self._is_bad = np.zeros(len(rows), bool)
        super().read(cells, rows)
        cells.good &= ~self._is_bad

    def _chosen_column(self) -> Column:
        return Column()

    def _fields_of(self, name: str, column: pa.Array, cells: Cells, rows: Rows) -> Found:
        trial, found, is_category = self.state.columns[name], Found(), np.ones(len(column), bool)
        if is_nominal := fold(name) in map(fold, cells.whole(self._nominal)):
            trial.texts = TRIAL_VALUES
        if trial.is_numeric or not trial.is_settled:
            verdicts = trial.judge(column, cells.numbers(column))
            found, is_category = self._numeric(name, column, cells, verdicts), verdicts.is_category
            self._is_bad |= verdicts.is_bad
        if not is_category.any():
            return found
        labels = cells.categories(column)
        is_time = np.array([*(bool(_DATE.match(text)) for text in labels.texts), False])[labels.codes]
        trial.has_times |= bool((is_time & is_category).any())
        labels = labels._replace(codes=np.where(is_category & ~is_time, labels.codes, -1))
        if self._categories == "codes":
            numbers = found[name][0] if found else np.nan
            values = np.where(labels.codes < 0, numbers, codes(labels, name, is_nominal=is_nominal))
            return {name: (values, first_value(values))}
        seconds = _second_sightings(trial.sightings, labels)
        repeated = (text for text, count in trial.sightings.items() if count == 2)
        return found | {f"{name}={text}": (flag(labels, text), seconds.get(text)) for text in repeated}

    def is_of_use(self) -> bool:
        return super().is_of_use() or bool(self.encoded())

    def nominal(self) -> list[str]:
        named = set(map(fold, rejoined(self._nominal, self.state.columns)))
        return [name for name in self.state.columns if fold(name) in named]

    def encoded(self) -> dict[str, list[str]]:
        """Return the columns of text that are in use, each with its values that have flags."""
        names = set(self.state.names)
        texts = {name: it.sightings for name, it in self.state.columns.items() if not it.is_numeric}
        if self._categories == "codes":
            return {name: [] for name in texts if name in names}
        flagged = {name: [text for text in seen if f"{name}={text}" in names] for name, seen in texts.items()}
        return {name: values for name, values in flagged.items() if values}

    def _groups(self) -> dict[str, list[str]]:
        groups, encoded = super()._groups(), list(self.encoded())
        groups["Not used (text)"] = [name for name in groups["Not used (text)"] if name not in encoded]
        return {"Fields used": [], "Text encoded": encoded} | groups

    def summary(self, models: Models) -> list[str]:
        lines = super().summary(models)
        if dated := listing([name for name, trial in self.state.columns.items() if trial.has_times]):
            lines.append(f"Note: The times in {dated} were not used. Pass a column of times to --time.")
        return lines


def flag(labels: Labels, text: str) -> Floats:
    """Return 1 where a column holds the text, 0 where it holds another, and NaN where it holds none."""
    code = labels.texts.index(text) if text in labels.texts else len(labels.texts)
    return np.where(labels.codes < 0, np.nan, labels.codes == code)


def codes(labels: Labels, name: str, *, is_nominal: bool) -> Floats:
    """Return a column's texts as a boosted learner reads them. In a nominal one, numbers are names too."""
    read = code_of if is_nominal else as_number_or_code
    return np.array([*(read(text, name) for text in labels.texts), np.nan])[labels.codes]


def _second_sightings(sightings: dict[str, int], labels: Labels) -> dict[str, int]:
    """Count a column's texts, and return those that come for the second time, with the row where they do."""
    rows = np.flatnonzero(labels.codes >= 0)
    firsts = rows[np.unique(labels.codes[rows], return_index=True)[1]]
    rows = np.setdiff1d(rows, firsts, assume_unique=True)
    seconds = rows[np.unique(labels.codes[rows], return_index=True)[1]]
    repeated: dict[str, int] = {}
    room = MAX_CATEGORIES - list(sightings.values()).count(2)
    for row in np.union1d(firsts, seconds).tolist():
        text = labels.texts[labels.codes[row]]
        if text not in sightings and len(sightings) < MAX_CANDIDATES:
            sightings[text] = 1
        elif sightings.get(text) == 1 and len(repeated) < room:
            sightings[text], repeated[text] = 2, row
    return repeated

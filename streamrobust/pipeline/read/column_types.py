"""What a column holds, as its first values show: numbers or text, and quantities or names."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from .cells import Floats, Ints, Labels, Mask, Numbers, to_labels, to_numbers

TRIAL_VALUES = 100  # This many values settle whether a column holds numbers.
NUMBERS_PER_TEXT = 4  # A column with more text than this among its numbers holds codes, not readings.
FEW_VALUES = 12  # Numbers with more distinct values than this are a quantity.
CODE_SPACING = 10  # Whole numbers this far apart on average, as HTTP's are, name things and measure nothing.
MOST_FOREIGN = 20_000  # After this many texts of keys that give no number, they count against a column.
MIXED = 10  # A column with this many of both numbers and texts may have a word for no value.

ColumnType = Literal["text", "flag", "codes", "counts", "quantity"]


def is_mostly_numbers(numbers: Any, texts: Any) -> Any:
    """Tell whether a column with these counts holds numbers."""
    return numbers >= np.maximum(1, NUMBERS_PER_TEXT * texts)


def guess_type(counts: Mapping[str, int]) -> ColumnType:
    """Tell what a column holds, from how often each of its values has come.

    A few whole numbers are "codes" if they lie far apart, and otherwise "counts", which may also be ranks or
    numbered classes.

    >>> [guess_type(dict.fromkeys(it.split(), 5)) for it in ("a 1", "0 1", "200 404", "0 1 3", "0.5 1")]
    ['text', 'flag', 'codes', 'counts', 'quantity']
    """
    numbers = to_numbers(pa.array(list(counts), pa.string())).values
    times, is_text = np.array(list(counts.values())), np.isnan(numbers)
    if not is_mostly_numbers(times[~is_text].sum(), times[is_text].sum()):
        return "text"
    distinct = np.unique(numbers[~is_text])
    if len(distinct) > FEW_VALUES or (distinct % 1).any():
        return "quantity"
    if set(distinct) <= {0, 1}:
        return "flag"
    repeated = numbers[~is_text & (times > 1)]  # One wild value makes no codes of counts.
    is_spaced = len(repeated) > 1 and np.ptp(repeated) >= CODE_SPACING * len(repeated)
    return "codes" if is_spaced else "counts"


class Verdicts(NamedTuple):
    """A column's numbers, the cells with text where a number belongs, and those that may be categories."""

    values: Floats
    is_bad: Mask
    is_category: Mask


class Column(msgspec.Struct):
    """The trial of whether a column holds numbers. It goes row by row, so batch cuts change nothing."""

    numbers: int = 0
    texts: int = 0
    passed: int = 0  # The texts that came before it looked numeric, and so made no row bad.
    rejected: int = 0
    word: str | None = None  # Its first text.
    numeric_keys: list[str] = []  # The keys that gave its numbers on trial.
    text_keys: dict[str, int] = {}  # The keys that gave only texts, with how many.
    sightings: dict[str, int] = {}  # How often each of its first categories has come, up to twice.
    has_times: bool = False

    @property
    def is_settled(self) -> bool:
        return self.numbers + self.texts >= TRIAL_VALUES

    @property
    def is_numeric(self) -> bool:
        return bool(is_mostly_numbers(self.numbers, self.texts))

    @property
    def has_text(self) -> bool:
        return bool(self.texts or self.text_keys)

    @property
    def is_mixed(self) -> bool:
        return (self.rejected if self.is_numeric else self.numbers if self.is_settled else 0) >= MIXED

    def judge(self, column: pa.Array, cells: Numbers) -> Verdicts:
        """Go on with the trial, and judge each cell by the values before it."""
        values, is_text = cells
        if self.word is None and is_text.any():
            self.word = to_labels(column.slice(int(is_text.argmax()), 1), ()).texts[0]
        if self.is_settled:
            self.rejected += int(is_text.sum())
            return Verdicts(values, is_text, np.zeros(len(values), bool))
        on_trial = np.flatnonzero(is_text | ~np.isnan(values))
        if not self.numbers and self.texts <= 1 and is_text[on_trial[:1]].any():
            on_trial = self._without_opening_repeats(column, on_trial)
        on_trial = on_trial[: TRIAL_VALUES - self.numbers - self.texts]
        texts = self.texts + np.concatenate([[0], np.cumsum(is_text[on_trial])])
        numbers = self.numbers + np.concatenate([[0], np.cumsum(~is_text[on_trial])])
        before = np.searchsorted(on_trial, np.arange(len(values)))
        is_numeric = is_mostly_numbers(numbers, texts)[before]
        is_over = ~is_numeric & ((numbers + texts)[before] == TRIAL_VALUES)
        is_bad, is_passed = is_text & is_numeric, is_text & ~is_numeric & ~is_over
        self.numbers, self.texts = int(numbers[-1]), int(texts[-1])
        self.passed, self.rejected = self.passed + int(is_passed.sum()), self.rejected + int(is_bad.sum())
        return Verdicts(np.where(is_over, np.nan, values), is_bad, is_over | is_passed)

    def _without_opening_repeats(self, column: pa.Array, rows: Ints) -> Ints:
        """Count the word with which a column opens only once: a sensor may say "off" until it starts."""
        codes, texts = to_labels(column.take(rows), ())
        if texts[0] != self.word:
            return rows
        return np.delete(rows, slice(1 - self.texts, int(np.append(codes, 1).astype(bool).argmax())))

    def without_foreign_texts(self, cells: Numbers, keys: Labels) -> Numbers:
        """Take the texts of keys that give no number for missing values, such as a door's "open"."""
        is_text, start = cells.is_text.copy(), 0
        left, foreign = TRIAL_VALUES - self.numbers - self.texts, sum(self.text_keys.values())
        for row in map(int, np.flatnonzero(is_text | ~np.isnan(cells.values)) if left else ()):
            key, start = keys.texts[keys.codes[row]] if keys.codes[row] >= 0 else "", row + 1
            has_room = key in self.text_keys or len(self.text_keys) < TRIAL_VALUES
            if is_text[row] and has_room and foreign < MOST_FOREIGN and key not in self.numeric_keys:
                self.text_keys[key] = self.text_keys.get(key, 0) + 1
                is_text[row], foreign = False, foreign + 1
                continue
            if not is_text[row] and key not in self.numeric_keys:
                self.numeric_keys.append(key)
                self.passed += (opening := self.text_keys.pop(key, 0))
                foreign -= opening
            if not (left := left - 1):
                break
        if not left and foreign >= MIXED:
            is_text[start:] = False
        return Numbers(cells.values, is_text)

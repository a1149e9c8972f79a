"""Which columns are fields. It is decided row by row, so it does not depend on where batches are cut."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.core.values import is_row_index
from streamrobust.ensemble.categories import as_number_or_code, code_of
from streamrobust_connectors.names import rejoined

from ..rows import Rows
from ..stages import Models
from .cells import Cells, Floats, Ints, Labels, Mask, Numbers, fold, is_within, listing, to_labels, to_mask
from .key_columns import KeyColumns
from .reader import MAX_NAMES, FieldStage

MAX_FIELDS = 256  # a model costs the square of its fields
TRIAL_VALUES = 100  # a column's kind is settled by this many values
NUMBERS_PER_TEXT = 4  # a column with more text than this among its numbers holds codes, not readings
MAX_CATEGORIES = 50  # of one text column; later ones share the intercept
MAX_CANDIDATES = 200  # distinct texts of one column that are remembered in case they come again
MOST_FOREIGN = 20_000  # texts of keys that give no number, after which they count against a column
MIXED = 10  # a column with so many of both numbers and texts may have a word for no value
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}")


class _Column(msgspec.Struct):
    """What a column has held on trial, and how often each of its first texts has come, up to twice."""

    numbers: int = 0
    texts: int = 0
    passed: int = 0  # texts that came before it looked numeric, and so rejected no row
    rejected: int = 0
    word: str | None = None  # its first text
    sightings: dict[str, int] = {}
    has_times: bool = False
    numeric_keys: list[str] = []  # that gave its numbers on trial
    text_keys: dict[str, int] = {}  # that gave only texts, with how many

    @property
    def settled(self) -> bool:
        return self.numbers + self.texts >= TRIAL_VALUES

    @property
    def numeric(self) -> bool:
        return bool(is_mostly_numbers(self.numbers, self.texts))

    @property
    def has_text(self) -> bool:
        return bool(self.texts or self.text_keys)

    @property
    def mixed(self) -> bool:
        return (self.rejected if self.numeric else self.numbers if self.settled else 0) >= MIXED


class FieldsState(msgspec.Struct):
    names: list[str] = []
    columns: dict[str, _Column] = {}
    overflow: bool = False


class FieldChoice(FieldStage):
    """Finds the fields of a stream.

    A column joins with its first number. Text in a column that has so far been numeric makes its row bad.
    With the `categories` "flags", each text that comes twice in another column joins as `column=text`. With
    "codes", the column joins with its texts as a boosted learner's codes. Times are no categories.

    Parameters
    ----------
    chosen
        Use exactly these columns. They are numeric from the start, unless `categories` is set.
    excluded
        Columns that are never fields, besides the key's.
    ignored
        The same, with all that is nested in them.
    nominal
        Columns that hold categories even where they spell numbers.
    lenient
        Whether a bad row's other numbers are used, and a column may be text for some keys only.
    """

    portable = True
    is_quiet = False  # set where a later stage says which fields are used

    def __init__(
        self,
        keys: KeyColumns,
        chosen: Sequence[str],
        excluded: Sequence[str],
        ignored: Sequence[str],
        *,
        categories: Literal["flags", "codes"] | None,
        nominal: Sequence[str] = (),
        lenient: bool = False,
    ) -> None:
        if len(chosen) > MAX_FIELDS:
            raise ValueError(f"{len(chosen):,} fields were chosen, and the limit is {MAX_FIELDS}")
        if clash := [name for name in chosen if fold(name) in map(fold, [*keys.names, *excluded, *ignored])]:
            raise ValueError(f"{clash[0]!r} cannot be a field, since it is ignored or has another role")
        self.state = FieldsState()
        self._keys, self._chosen, self._excluded, self._ignored = keys, chosen, excluded, ignored
        self._categories, self._nominal, self._lenient = categories, nominal, lenient

    @property
    def is_explicit(self) -> bool:
        return bool(self._chosen)

    def is_of_use(self) -> bool:
        on_trial = (
            not self.state.columns[name].settled for name in self.state.names if name in self.state.columns
        )
        return bool(self.used() or self.encoded() or any(on_trial))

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

    def read(self, cells: Cells, rows: Rows) -> None:
        """Add the fields, and reject the rows that have text in a numeric one."""
        found: dict[str, Floats] = {}
        newcomers: list[tuple[int, str]] = []
        known, faulty = set(self.state.names), []
        nominal = set(map(fold, cells.whole(self._nominal)))
        for name, column in self._candidates(cells):
            seen = self.state.columns[name]
            if is_nominal := fold(name) in nominal:
                seen.texts = TRIAL_VALUES
            is_category = np.ones(len(column), bool)
            if seen.numeric or not seen.settled:
                numbers = cells.numbers(column)
                if self._lenient and self._keys.names:
                    numbers = _without_foreign_texts(seen, numbers, rows.keys)
                found[name], is_bad, is_category = _try(seen, column, numbers)
                seen.rejected += int(is_bad.sum())
                faulty += [(name, column, is_bad)] if is_bad.any() else []
                if name not in known and (present := ~np.isnan(found[name])).any():
                    newcomers.append((int(present.argmax()), name))
            if self._categories and is_category.any():
                labels = cells.categories(column)
                is_time = np.array([*(bool(_DATE.match(text)) for text in labels.texts), False])[labels.codes]
                seen.has_times |= bool((is_time & is_category).any())
                labels = labels._replace(codes=np.where(is_category & ~is_time, labels.codes, -1))
                if self._categories == "codes":
                    found[name] = np.where(
                        labels.codes < 0,
                        found.get(name, np.nan),
                        codes(labels, name, is_nominal=is_nominal),
                    )
                    newcomers += [(int(row), name) for row in np.flatnonzero(~np.isnan(found[name]))[:1]]
                    continue
                newcomers += [(row, f"{name}={text}") for row, text in _second_sightings(seen, labels)]
                repeated = (text for text, count in seen.sightings.items() if count == 2)
                found |= {f"{name}={text}": flag(labels, text) for text in repeated}
        self._report(cells, faulty, found)
        newcomers = sorted(
            {n: (row, n) for row, n in newcomers if n not in known}.values(), key=_by_row_and_name
        )
        room = MAX_FIELDS - len(self.state.names)
        self.state.overflow |= len(newcomers) > room
        joined = [0] * len(self.state.names) + [row for row, _ in newcomers[:room]]
        self.state.names += [name for _, name in newcomers[:room]]
        absent = np.full(len(cells.positions), np.nan)
        rows.names, rows.joined = tuple(self.state.names), joined
        rows.columns = [found.get(name, absent) for name in rows.names]

    def _report(
        self, cells: Cells, faulty: list[tuple[str, pa.Array, Mask]], found: dict[str, Floats]
    ) -> None:
        if not faulty:
            return
        is_good, is_spared = cells.good.copy(), self._lenient & ~np.isnan(list(found.values())).all(axis=0)
        for name, column, is_bad in reversed(faulty):  # so that the first cause stands
            cells.report(is_bad & is_good, f"{name!r} is not a number", column)
            cells.good &= is_spared | ~is_bad

    def _candidates(self, cells: Cells) -> list[tuple[str, pa.Array]]:
        if chosen := cells.whole(self._chosen):
            for name in chosen:
                self.state.columns.setdefault(name, _Column(0 if self._categories else TRIAL_VALUES))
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
        self.state.columns |= {name: _Column() for _, name in sorted(new)[:room]}
        return [(name, columns[name]) for name in sorted(columns) if name in self.state.columns]

    def seen(self) -> list[str]:
        return list(self.state.columns)

    def used(self) -> list[str]:
        """Return the columns that count as numbers now."""
        return [
            name
            for name in self.state.names
            if name in self.state.columns and self.state.columns[name].numeric
        ]

    def nominal(self) -> list[str]:
        named = set(map(fold, rejoined(self._nominal, self.state.columns)))
        return [name for name in self.state.columns if fold(name) in named]

    def encoded(self) -> dict[str, list[str]]:
        """Return the columns of text that have flags, with the values that do."""
        names = set(self.state.names)
        if self._categories == "codes":
            return {
                name: [] for name, seen in self.state.columns.items() if name in names and not seen.numeric
            }
        texts = ((name, seen.sightings) for name, seen in self.state.columns.items() if not seen.numeric)
        flagged = {name: [text for text in seen if f"{name}={text}" in names] for name, seen in texts}
        return {name: values for name, values in flagged.items() if values}

    def summary(self, models: Models) -> list[str]:
        if self.is_quiet:
            return self._notes()
        used = self.used()
        rest = {name: seen for name, seen in self.state.columns.items() if name not in used}
        encoded = list(self.encoded())
        groups = {
            "Fields used": sorted(used, key=fold),
            "Text encoded": encoded,
            "Text among the first numbers counted as missing": [
                n for n in used if self.state.columns[n].passed
            ],
            "Not used (text)": [
                n for n, seen in rest.items() if seen.has_text and not seen.numeric and n not in encoded
            ],
            "Not used (no values)": [
                n for n, seen in rest.items() if not seen.has_text and n not in self.state.names
            ],
        }
        if self.state.overflow:
            groups[f"Not used (past the limit of {MAX_FIELDS} fields; choose with --fields)"] = [
                name for name, seen in rest.items() if seen.numeric
            ] or ["further names"]
            groups["Not used (no values)"] = [n for n, seen in rest.items() if not seen.texts + seen.numbers]
        return [f"{title}: {listing(names)}" for title, names in groups.items() if names] + self._notes()

    def _notes(self) -> list[str]:
        notes = []
        if mixed := [
            f"{name} ({seen.word!r:.30})" for name, seen in self.state.columns.items() if seen.mixed
        ]:
            notes.append(
                f"Note: Text is mixed with numbers in {listing(mixed)}. "
                "If it means no value, pass it to --missing."
            )
        if dated := [name for name, seen in self.state.columns.items() if seen.has_times]:
            notes.append(
                f"Note: The times in {listing(dated)} were not used. Pass a column of times to --time."
            )
        if full := [name for name, values in self.encoded().items() if len(values) == MAX_CATEGORIES]:
            notes.append(
                f"Note: Only {MAX_CATEGORIES} values of a column get flags, which {listing(full)} reached."
            )
        return notes


def flag(labels: Labels, text: str) -> Floats:
    """Return 1 where a column holds the text, 0 where it holds another, and NaN where it holds none."""
    code = labels.texts.index(text) if text in labels.texts else len(labels.texts)
    return np.where(labels.codes < 0, np.nan, labels.codes == code)


def codes(labels: Labels, name: str, *, is_nominal: bool) -> Floats:
    """Return a column's texts as a boosted learner reads them. In a nominal one, numbers are names too."""
    read = code_of if is_nominal else as_number_or_code
    return np.array([*(read(text, name) for text in labels.texts), np.nan])[labels.codes]


def _by_row_and_name(newcomer: tuple[int, str]) -> tuple[int, str, str]:
    row, name = newcomer
    return row, fold(name), name


def is_mostly_numbers(numbers: Any, texts: Any) -> Any:
    """Tell whether a column with these counts holds readings."""
    return numbers >= np.maximum(1, NUMBERS_PER_TEXT * texts)


def _without_foreign_texts(seen: _Column, cells: Numbers, keys: Labels) -> Numbers:
    """Take the texts of keys that give no number for missing values, such as a door's "open"."""
    is_text, left, foreign = (
        cells.is_text.copy(),
        TRIAL_VALUES - seen.numbers - seen.texts,
        sum(seen.text_keys.values()),
    )
    start = 0
    for row in map(int, np.flatnonzero(is_text | ~np.isnan(cells.values)) if left else ()):
        key, start = keys.texts[keys.codes[row]] if keys.codes[row] >= 0 else "", row + 1
        has_room = foreign < MOST_FOREIGN and (key in seen.text_keys or len(seen.text_keys) < TRIAL_VALUES)
        if is_text[row] and has_room and key not in seen.numeric_keys:
            seen.text_keys[key], is_text[row], foreign = seen.text_keys.get(key, 0) + 1, False, foreign + 1
            continue
        if not is_text[row] and key not in seen.numeric_keys:
            seen.numeric_keys.append(key)
            seen.passed += (opening := seen.text_keys.pop(key, 0))
            foreign -= opening
        if not (left := left - 1):
            break
    if not left and foreign >= MIXED:
        is_text[start:] = False
    return Numbers(cells.values, is_text)


def _try(seen: _Column, column: pa.Array, cells: Numbers) -> tuple[Floats, Mask, Mask]:
    """Go on with a column's trial. Return its values, the rows to reject and those that hold a category."""
    values, is_text = cells
    if seen.word is None and is_text.any():
        seen.word = to_labels(column.slice(int(is_text.argmax()), 1), ()).texts[0]
    if seen.settled:
        return values, is_text, np.zeros(len(values), bool)
    on_trial = np.flatnonzero(is_text | ~np.isnan(values))
    if not seen.numbers and seen.texts <= 1 and is_text[on_trial[:1]].any():
        on_trial = _without_opening_repeats(seen, column, on_trial)
    on_trial = on_trial[: TRIAL_VALUES - seen.numbers - seen.texts]
    texts = seen.texts + np.concatenate([[0], np.cumsum(is_text[on_trial])])
    numbers = seen.numbers + np.concatenate([[0], np.cumsum(~is_text[on_trial])])
    before = np.searchsorted(on_trial, np.arange(len(values)))  # how many of those come before each row
    numeric = is_mostly_numbers(numbers, texts)[before]
    is_over = ~numeric & ((numbers + texts)[before] == TRIAL_VALUES)
    seen.numbers, seen.texts = int(numbers[-1]), int(texts[-1])
    seen.passed += int((is_text & ~numeric & ~is_over).sum())
    return np.where(is_over, np.nan, values), is_text & numeric, is_over | (is_text & ~numeric)


def _without_opening_repeats(seen: _Column, column: pa.Array, rows: Ints) -> Ints:
    """Count the word with which a column opens only once: a sensor may say "off" until it starts."""
    codes, texts = to_labels(column.take(rows), ())
    if texts[0] != seen.word:
        return rows
    return np.delete(rows, slice(1 - seen.texts, int(np.append(codes, 1).astype(bool).argmax())))


def _second_sightings(seen: _Column, labels: Labels) -> list[tuple[int, str]]:
    """Count a column's texts, and return those that come for the second time, with the row where they do."""
    rows = np.flatnonzero(labels.codes >= 0)
    firsts = rows[np.unique(labels.codes[rows], return_index=True)[1]]
    rows = np.setdiff1d(rows, firsts, assume_unique=True)
    seconds = rows[np.unique(labels.codes[rows], return_index=True)[1]]
    sightings = seen.sightings
    repeated: list[tuple[int, str]] = []
    room = MAX_CATEGORIES - list(sightings.values()).count(2)
    for row in np.union1d(firsts, seconds).tolist():
        text = labels.texts[labels.codes[row]]
        if text not in sightings and len(sightings) < MAX_CANDIDATES:
            sightings[text] = 1
        elif sightings.get(text) == 1 and len(repeated) < room:
            sightings[text] = 2
            repeated.append((row, text))
    return repeated

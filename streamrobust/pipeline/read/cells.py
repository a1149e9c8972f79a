"""The columns of a batch as numbers and text, with the same result whichever Arrow type carried them."""

import difflib
import functools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamrobust_connectors import Batch, Reject
from streamrobust_connectors.formats.encoding import iso_times
from streamrobust_connectors.formats.numbers import NO_VALUE
from streamrobust_connectors.formats.units import without_units
from streamrobust_connectors.names import as_label, as_text, fold, listing, rejoined

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

_NUMBER = r"^[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?$"
_RESPELLINGS = (
    ("−", "-"),
    (r"^([-+(]?) ?[$€£] ?(.*)$|^(.*?) ?[$€£%](\)?)$", r"\1\2\3\4"),  # a unit changes no score
    (r"^\((.*)\)$|^(.*)-$", r"-\1\2"),  # as accountants write negatives
    ("^true$", "1"),
    ("^false$", "0"),
)
_NO_TEXT = {"", "?", "n/a", "nan", "null"}  # fewer than for numbers: NA is a region, and None a category


class Numbers(NamedTuple):
    """A column's values, NaN where there is no number, and which of those cells hold something else."""

    values: Floats
    is_text: Mask


class Labels(NamedTuple):
    """A column as indices into its distinct texts, with −1 where it has none."""

    codes: np.ndarray
    texts: list[str]

    @classmethod
    def none(cls) -> "Labels":
        return cls(np.zeros(0, np.int64), [])

    def to_arrow(self, rows: Ints | slice = slice(None)) -> pa.Array:
        codes = self.codes[rows]
        return pa.array(self.texts, pa.string()).take(pa.array(codes, mask=codes < 0))


def is_within(name: str, groups: Iterable[str]) -> bool:
    """Tell whether a name is one of these, or is nested in one."""
    return any(f"{fold(name)}.".startswith(f"{fold(group)}.") for group in groups)


def no_such_field(name: str, known: Iterable[str]) -> str:
    """Say that a field is not there, and what may have been meant."""
    names = {fold(other): other for other in known}
    nested = [other for other in names if other.endswith(f".{fold(name)}")]
    if close := nested or difflib.get_close_matches(fold(name), names, 1):
        return f"there is no field {name!r}: did you mean {names[close[0]]!r}?"
    return f"there is no field {name!r}" + (f", only {listing(list(names.values()))}" if names else "")


class Cells:
    """One batch, read by name, and the causes for which its rows have been rejected.

    `columns` are those that may become fields unasked. The rest of its `names` must be asked for.

    Parameters
    ----------
    missing
        Further spellings of a missing value. A number among them matches however it is written.
    """

    def __init__(self, batch: Batch, missing: Collection[str] = ()) -> None:
        self.positions = batch.positions
        self.partition = batch.partition
        self.fixed = batch.fixed_columns
        self.names = batch.rows.schema.names
        self._all = dict(zip(self.names, map(_takeable, batch.rows.columns), strict=True))
        self.columns = {name: it for name, it in self._all.items() if name not in batch.on_request}
        self.good = np.ones(len(self.positions), bool)
        self._causes = dict(batch.rejects)
        self.missing = sorted({word.strip().lower() for word in missing})
        self._sentinels = to_numbers(pa.array(self.missing, pa.string())).values if missing else ()
        self._has_commas = any("," in name for name in self.names)
        self._spellings: dict[str, list[str]] = {}
        for name in sorted(self.names):
            self._spellings.setdefault(fold(name), []).append(name)

    def whole(self, names: Sequence[str]) -> list[str]:
        """Mend a list of names that was split at a comma in one of them."""
        return rejoined(names, self.names) if self._has_commas else list(names)

    def find(self, name: str) -> pa.Array | None:
        """Return the column that a user means by this name."""
        found = [self._all[spelling] for spelling in self._spellings.get(fold(name), ())]
        if name in self._all and self.fixed:
            found = [self._all[name]]
        if len(found) > 1:
            return pc.coalesce(*(to_labels(column).to_arrow() for column in found))
        return found[0] if found else None

    def column(self, name: str) -> pa.Array:
        """Like `find`, with nulls for a column that is absent."""
        found = self.find(name)
        return pa.nulls(len(self.positions)) if found is None else found

    def numbers(self, column: pa.Array) -> Numbers:
        values, is_text = to_numbers(column, self.missing)
        for sentinel in self._sentinels:
            values = np.where(values == sentinel, np.nan, values)
        return Numbers(values, is_text)

    def categories(self, column: pa.Array) -> Labels:
        return to_labels(column, _NO_TEXT.union(self.missing))

    def reject(self, rows: Mask, cause: str, column: pa.Array | None = None) -> None:
        """Leave rows out, each for its first cause only. Its value in `column` is added to the cause."""
        self.report(rows & self.good, cause, column)
        self.good &= ~rows

    def report(self, rows: Mask, cause: str, column: pa.Array | None = None) -> None:
        """Count rows as bad, and use them all the same unless they are also rejected."""
        if len(indices := np.flatnonzero(rows)):
            causes = [cause] * len(indices)
            if column is not None:
                values = to_labels(column.take(indices)).to_arrow().to_pylist()
                causes = [f"{cause}: {value!r:.60}" for value in values]
            self.report_each(dict(zip(indices.tolist(), causes, strict=True)))

    def report_each(self, causes: dict[int, str]) -> None:
        """Like `report`, with a cause for the index of each row."""
        self._causes |= {self.positions.item(index): cause for index, cause in causes.items()}

    def rejects(self) -> list[Reject]:
        return sorted(map(Reject._make, self._causes.items()))


def to_numbers(column: pa.Array, missing: Sequence[str] = ()) -> Numbers:
    """Read numbers, numeric text, and true and false as 1 and 0. Infinities are missing values."""
    if pa.types.is_dictionary(column.type):
        entries, codes = _in_use(column)
        values, is_text = to_numbers(entries, missing)
        return Numbers(np.append(values, np.nan)[codes], np.append(is_text, False)[codes])
    column = plain(column)
    is_text = np.zeros(len(column), bool)
    if pa.types.is_string(column.type):
        column, is_text = _parse(column, missing)
    elif not is_numeric(column.type):
        return Numbers(np.full(len(column), np.nan), to_mask(column.is_valid()))
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    infinite = np.isinf(values)
    return Numbers(np.where(infinite, np.nan, values) if infinite.any() else values, is_text)


def to_labels(column: pa.Array, missing: Collection[str] = ("",)) -> Labels:
    """Read any column as text without the spaces around it. Python sees only the distinct values."""
    if pa.types.is_dictionary(column.type):
        entries, indices = _in_use(column)
        labels = to_labels(entries, missing)
        return Labels(np.append(labels.codes, -1)[indices], labels.texts)
    column = plain(column)
    if pa.types.is_timestamp(column.type):
        column = iso_times(column)
    elif pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        column = pa.array(map(as_text, column.to_pylist()), pa.string())
    encoded = column.dictionary_encode()
    texts: dict[str, int] = {}
    spelt = map(as_label, encoded.dictionary.to_pylist())
    codes = [texts.setdefault(it, len(texts)) if it.lower() not in missing else -1 for it in spelt]
    return Labels(np.array([*codes, -1])[encoded.indices.fill_null(-1).to_numpy()], list(texts))


def distinct(values: Ints) -> tuple[Ints, Ints]:
    """Return the distinct values in order of appearance, and each one's index into them, without sorting."""
    encoded = pa.array(values).dictionary_encode()
    return encoded.dictionary.to_numpy(), encoded.indices.to_numpy()


def _in_use(column: pa.DictionaryArray) -> tuple[pa.Array, Ints]:
    """Return the entries that are in use, in order of appearance, and each row's index into them, or −1."""
    used = column.indices.dictionary_encode()
    return column.dictionary.take(used.dictionary), used.indices.fill_null(-1).to_numpy()


def _takeable(column: pa.Array) -> pa.Array:
    """Undo the layouts from which Arrow cannot take rows: runs, and the views in which polars keeps text."""
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    kind = _without_views(column.type)
    return column if kind == column.type else column.cast(kind)


@functools.lru_cache
def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if "_view" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(_without_views(member.type)) for member in kind])
    if hasattr(kind, "value_type"):
        return pa.large_list(_without_views(kind.value_type))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def plain(column: pa.Array) -> pa.Array:
    """Undo the ways in which Arrow can store the same values."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_large_string(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.string())
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        try:
            return column.cast(pa.string())
        except pa.ArrowInvalid:
            return column
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def to_mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def _parse(column: pa.Array, missing: Sequence[str]) -> tuple[pa.Array, Mask]:
    try:
        column[:100].cast(pa.float64())  # a cast is slow to fail on a long column of words
        return column.cast(pa.float64()), np.zeros(len(column), bool)
    except pa.ArrowInvalid:
        pass
    is_plain = to_mask(pc.match_substring_regex(column, _NUMBER))
    odd = column.filter(~is_plain).dictionary_encode()  # so that a column of a few words costs little
    words = pc.utf8_lower(pc.utf8_trim_whitespace(odd.dictionary))
    texts = pc.utf8_normalize(words, "NFKC")
    for pattern, replacement in _RESPELLINGS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    texts = pc.coalesce(without_units(odd.dictionary), texts)
    is_number = pc.match_substring_regex(texts, _NUMBER)
    is_absent = pc.or_(
        pc.match_substring_regex(words, NO_VALUE), pc.is_in(words, pa.array(missing, pa.string()))
    )
    is_text = np.zeros(len(column), bool)
    is_text[~is_plain] = to_mask(pc.invert(pc.or_(is_number, is_absent)).take(odd.indices))
    mended = pc.replace_with_mask(
        column, pa.array(~is_plain), pc.if_else(is_number, texts, None).take(odd.indices)
    )
    return mended.cast(pa.float64()), is_text

"""How the names that users type find columns, and how a key is spelt."""

import csv
import functools
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

LABELS = "@labels"  # the column with all the labels of a metric's series
NO_LABELS = "{}"
_NEEDS_QUOTES = re.compile('[,"\r\n]').search
_PLAIN_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")  # no-break spaces look like the plain one


@functools.lru_cache(maxsize=1 << 16)
def fold(name: str) -> str:
    """Drop what people do not see as part of a name: letter case, spare spaces, how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def listing(names: Sequence[str], most: int = 20) -> str:
    """Join names for a message, leaving out the tail of a long list."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def rejoined(names: Sequence[str], columns: Iterable[str]) -> list[str]:
    """Put together again the neighbours in a list that are the pieces of one column's name.

    >>> rejoined(["Date Time", "GMT-04:00", "rpm"], ["Date Time, GMT-04:00", "rpm"])
    ['Date Time, GMT-04:00', 'rpm']
    """
    known = {tuple(_pieces(fold(column))): column for column in columns} if len(names) > 1 else {}
    found, folded, start = [], [fold(name) for name in names], 0
    longest = max(map(len, known), default=1)
    while start < len(names):
        runs = (tuple(folded[start : start + count]) for count in range(longest, 1, -1))
        run = next((run for run in runs if run in known and any((it,) not in known for it in run)), ())
        found.append(known[run] if run else names[start])
        start += len(run) or 1
    return found


def key_columns(key: str | None, columns: Iterable[str]) -> list[str]:
    """Return the columns that a processor's `key` setting names, given those that there are."""
    if not key or "," not in key:
        return [key] if key else []
    columns = list(columns)
    if fold(key) in map(fold, columns):
        return [key]
    return list(dict.fromkeys(rejoined(_pieces(key), columns))) or [key]


def as_text(value: Any) -> str | None:
    """Spell a value the same whichever column type carried it: 7, 7.0 and "7" are all "7"."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_label(value: Any) -> str:
    """Spell a value as part of a key, without the spaces around it. A missing one is empty."""
    if isinstance(value, str) and value.isascii():
        return value.strip()
    text = as_text(value) if value == value else None
    return unicodedata.normalize("NFC", text or "").translate(_PLAIN_SPACES).strip()


def key_of(row: Mapping[str, Any], key: str | None) -> str | None:
    """Return a row's key as a processor spells it, or None if a part of it is missing.

    >>> key_of({"device": " a", "port": 80.0}, "Device,port")
    'a,80'
    """
    cells = {fold(name): value for name, value in row.items() if value is not None}
    values = [as_label(cells.get(fold(name))) for name in key_columns(key, row)]
    return join_key(values) if values and all(values) else None


def join_key(values: Sequence[str]) -> str:
    """Spell a key. The values of several columns are a line of CSV, so no two keys are spelt alike.

    >>> join_key(["web1", "disk,read"])
    'web1,"disk,read"'
    """
    return values[0] if len(values) == 1 else _csv_line(values)


def split_key(key: str, count: int) -> list[str]:
    """Undo `join_key`, for a key of `count` columns."""
    return [key][:count] if count < 2 else next(csv.reader([key]))


def join_labels(labels: Mapping[str, Any]) -> str:
    """Spell a series' labels as a key. One with no value does not count, as in Prometheus.

    >>> join_labels({"port": 80, "host": "a,b", "zone": ""})
    '"host=a,b",port=80'
    """
    pairs = sorted((as_label(name).replace("=", "_"), as_label(value)) for name, value in labels.items())
    return _csv_line([f"{name}={value}" for name, value in pairs if value]) or NO_LABELS


def split_labels(key: str) -> dict[str, str]:
    """Undo `join_labels`."""
    return dict(pair.split("=", 1) for pair in next(csv.reader([key])) if "=" in pair)


def labels_of(key: str, columns: Sequence[str]) -> dict[str, str]:
    """Return the value of each of a key's columns, or each label of a series."""
    if list(columns) == [LABELS]:
        return split_labels(key)
    return dict(zip(columns, split_key(key, len(columns)), strict=False))


def label_name(column: str, taken: Container[str]) -> str:
    """Name a label after its column, as far as Prometheus and the names that are taken allow.

    >>> label_name("Site no.", ()), label_name("kind", ["kind"])
    ('Site_no', 'key_kind')
    """
    name = re.sub(r"\W", "_", column, flags=re.ASCII).strip("_") or "key"
    while name in taken or name[0].isdigit():
        name = f"key_{name}"
    return name


class SeriesNames:
    """Gives each series of metrics its key and its field.

    By default all labels make the key. Where `key` names some, the rest join the field's name, unless they
    are ignored. `columns` names the parts of what `place` gives as the key.

    Examples
    --------
    >>> SeriesNames("host", ["pid"]).place("core=0,host=a,pid=7", "load")
    (('a',), 'load{core=0}')
    """

    def __init__(self, key: str | None, ignore: Sequence[str] = ()) -> None:
        self.columns = key_columns(key, ()) or [LABELS]
        self._ignored = set(map(fold, ignore))
        self.is_plain = self.columns == [LABELS] and not ignore
        self.ignored_so_far: set[str] = set()

    def place(self, labels: str, name: str) -> tuple[tuple[str, ...], str]:
        if self.is_plain:
            return (labels,), name
        given = split_labels(labels)
        kept = {label: it for label, it in given.items() if fold(label) not in self._ignored}
        self.ignored_so_far |= given.keys() - kept.keys()
        values = {fold(label): it for label, it in kept.items()} | {LABELS: join_labels(kept)}
        taken = set(map(fold, self.columns))
        rest = {label: it for label, it in kept.items() if fold(label) not in taken and LABELS not in taken}
        key = tuple(values.get(fold(column), "") for column in self.columns)
        return key, f"{name}{{{join_labels(rest)}}}" if rest else name


def _csv_line(values: Sequence[str]) -> str:
    return ",".join('"' + it.replace('"', '""') + '"' if _NEEDS_QUOTES(it) else it for it in values)


def _pieces(name: str) -> list[str]:
    return [piece.strip() for piece in name.split(",") if piece.strip()]

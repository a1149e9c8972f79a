"""How the names that users type find columns, and how a key of several columns is spelt."""

import csv
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence


@functools.lru_cache(maxsize=1 << 16)
def fold(name: str) -> str:
    """Drop what people do not see as part of a name: letter case, spare spaces, how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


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


def join_key(values: Sequence[str]) -> str:
    """Spell a key. The values of several columns are a line of CSV, so no two keys are spelt alike.

    >>> join_key(["web1", "disk,read"])
    'web1,"disk,read"'
    """
    if len(values) == 1:
        return values[0]
    return ",".join('"' + it.replace('"', '""') + '"' if re.search('[,"\r\n]', it) else it for it in values)


def split_key(key: str, count: int) -> list[str]:
    """Undo `join_key`, for a key of `count` columns."""
    return [key][:count] if count < 2 else next(csv.reader([key]))


def _pieces(name: str) -> list[str]:
    return [piece.strip() for piece in name.split(",") if piece.strip()]

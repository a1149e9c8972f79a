"""How a table was saved, judged from its first lines: delimiter, header and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .formats.messages import MAX_COLUMNS, MAX_MESSAGE_BYTES
from .protocol import StreamError

DELIMITERS = "\t;|,"  # a tie goes to the earlier one, since a comma may also be a decimal mark
MAX_TITLE_ROWS = 50
SETTLED_ROWS = 3  # this many rows of numbers on end are the data: no header comes after them

SPACES = " \u00a0\u202f\u2009'’"  # all of them are used to group thousands
BEFORE, AFTER = "[-+−($€£ ]*", "(?:[eE][-+]?[0-9]+)?[-)%$€£ \u00a0]*"  # signs and units, around the digits
_NUMBER = re.compile(rf"{BEFORE}[.,]?\d[\d.,{SPACES}]*{AFTER}")
UNSURE = rf"{BEFORE}[1-9]\d{{0,2}}[.,]\d{{3}}{AFTER}"  # 1,234 and 1.234 can each be read two ways

csv.field_size_limit(max(csv.field_size_limit(), MAX_MESSAGE_BYTES))


def number_pattern(mark: str) -> str:
    """Return a regular expression for the numbers with this decimal mark, grouped in thousands or not."""
    group = f"[{SPACES}{',' if mark == '.' else '.'}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    return rf"^{BEFORE}(?:{whole}(?:[{mark}][0-9]+)?|[{mark}][0-9]+){AFTER}$"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file. Whatever is None is worked out from the file.

    Parameters
    ----------
    format
        "csv" (any delimited text), "jsonl", "parquet" or "arrow".
    encoding
        The encoding of text.
    delimiter, decimal
        The character between cells, and the decimal mark.
    header_line
        The line of the column names, from 1. With 0 there is none, and they are column1, column2...
    """

    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None


class Dialect(NamedTuple):
    """The layout of a table. A column without a name is left out; `decimal` is None until one is seen."""

    delimiter: str
    decimal: str | None
    names: list[str]
    skipped_lines: int
    notes: list[str]


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class _Table:
    """The sample, as one delimiter cuts it."""

    def __init__(self, lines: Sequence[str], delimiter: str, header_line: int | None) -> None:
        self.delimiter = delimiter
        self.rows = list(_rows(lines, delimiter, max((header_line or 0) - 1, 0)))
        widths = Counter(len(row.cells) for row in reversed(self.rows)).most_common(1)
        self.width = widths[0][0] if widths else 0
        self.regular = [row for row in self.rows if len(row.cells) == self.width]
        columns = list(zip(*(row.cells for row in self.regular), strict=True))
        self.filled = [sum(map(bool, column)) for column in columns]
        counts = [sum(map(_is_number, column)) for column in columns]
        self.numeric = [i for i, count in enumerate(counts) if count and 3 * count >= self.filled[i] - 1]
        self.numbers = sum(counts)
        self.header = self._find_header() if header_line is None else None
        if header_line and self.rows:
            self.header = self.rows[0]

    def numbers_in(self, row: _Row) -> int:
        return sum(_is_number(row.cells[i]) for i in self.numeric if i < len(row.cells))

    def _find_header(self) -> _Row | None:
        """Of the rows above the data with words where it has numbers, pick the one with the most names."""
        best, most, run = None, 0, 0
        used = max((i + 1 for i, count in enumerate(self.filled) if 2 * count > len(self.regular)), default=0)
        for before, row in zip([None, *self.rows], self.rows[:MAX_TITLE_ROWS], strict=False):
            if len(row.cells) < used:
                continue
            words = sum(_is_word(row.cells[i]) for i in self.numeric if i < len(row.cells))
            if self.numeric and words <= self.numbers_in(row):
                run += 2 * self.numbers_in(row) >= len(self.numeric)
                if run == SETTLED_ROWS:
                    break
                continue
            names = len(set(filter(_is_word, row.cells[: self.width])))
            after_gap = bool(self.numeric) and before is not None and row.first_line > before.last_line + 1
            if names > most or (names == most and after_gap):
                best, most, run = row, names, 0
        return best


def sniff(lines: Sequence[str], reading: Reading, *, complete: bool) -> Dialect | None:
    """Work out the dialect from the first lines. Unless they are `complete`, None asks for more."""
    tables = [_Table(lines, delimiter, reading.header_line) for delimiter in reading.delimiter or DELIMITERS]
    table = max(tables, key=lambda t: (t.numbers > 0, t.header is not None, t.numbers, t.width))
    header = table.header
    if not complete and not (table.numeric and table.regular[-1] is not header):
        return None
    if not table.rows:
        raise StreamError("it is empty")
    if table.width > MAX_COLUMNS:
        raise StreamError(f"it has {table.width:,} columns, and the limit is {MAX_COLUMNS:,}")
    if header is None and reading.header_line is None:
        line = table.regular[0].first_line
        raise StreamError(
            f"line {line} looks like data, not column names: pass --no-header, or --header-line {line}"
        )
    top = header or table.regular[0]
    skipped, notes = top.last_line if header else top.first_line - 1, []
    if any(line.strip() for line in lines[: top.first_line - 1]):
        notes.append(f"The table starts at line {top.first_line}; what is above it was skipped.")
    body = [row for row in table.rows if row.first_line > skipped]
    if header and len(body) > 1 and _holds_units(body[0], table):
        skipped = body.pop(0).last_line
        notes.append(f"Line {skipped} was skipped as a row of units.")
    names = _names(header.cells, table.width) if header else [f"column{i + 1}" for i in range(table.width)]
    notes += [
        f"Column {i + 1} was left out, since it has no name."
        for i, count in enumerate(table.filled)
        if count and not names[i]
    ]
    return Dialect(table.delimiter, reading.decimal or _decimal(body, table.delimiter), names, skipped, notes)


def unsure(cell: str, place: str) -> StreamError:
    """Ask for the decimal mark."""
    return StreamError(f"{cell} {place} may be a decimal or thousands: pass --decimal with the decimal mark")


def split_cells(lines: Sequence[str], delimiter: str) -> list[str]:
    """Return the cells of the first record, without the spaces around them."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def record_length(lines: Sequence[str], delimiter: str) -> int:
    """Count the lines of the first record; 0 if its quotes are not closed properly within `lines`."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        next(reader)
    except csv.Error:
        return 0
    return reader.line_num


def _rows(lines: Sequence[str], delimiter: str, start: int) -> Iterator[_Row]:
    while start < len(lines):
        end = start + (record_length(lines[start:], delimiter) or 1)
        if any(cells := split_cells(lines[start:end], delimiter)):
            yield _Row(start + 1, end, cells)
        start = end


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not _is_number(cell) and cell.lower() not in {"na", "n/a", "nan"}


def _holds_units(row: _Row, table: _Table) -> bool:
    cells = [row.cells[i] for i in table.numeric if i < len(row.cells)]
    return any(map(_is_word, cells)) and not table.numbers_in(row)


def _names(cells: list[str], width: int) -> list[str]:
    names, seen = [], Counter[str]()
    for cell in cells + [""] * (width - len(cells)):
        name = " ".join(cell.split())
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    while len(names) > width and not names[-1]:
        names.pop()
    return names


def _decimal(rows: list[_Row], delimiter: str) -> str | None:
    marked = [(row.first_line, cell) for row in rows for cell in row.cells if "," in cell or "." in cell]
    patterns = {mark: re.compile(number_pattern(mark)) for mark in ".,"}
    readings = [[mark for mark in patterns if patterns[mark].match(cell)] for _, cell in marked]
    if votes := Counter(marks[0] for marks in readings if len(marks) == 1):
        return votes.most_common(1)[0][0]
    for line, cell in marked:
        if re.fullmatch(UNSURE, cell) and ("," in cell or delimiter == ";"):
            raise unsure(cell, f"on line {line}")
    return "." if delimiter == "," else None

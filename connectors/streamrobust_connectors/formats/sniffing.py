"""How a table was saved, judged from its first lines: delimiter, header rows and decimal mark."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from ..dialect import ALIGNED, Reading
from ..protocol import StreamError
from .cells import record_length, split_cells
from .columns import check_width, distinct_names
from .numbers import UNSURE, is_missing_word, looks_like_number, number_pattern

DELIMITERS = "\t;|,"  # a tie goes to the earlier one, since a comma may also be a decimal mark
MAX_TITLE_ROWS = 50
MAX_SUBHEADERS = 5  # units, types, a rule and the like; a longer run is data that lacks numbers
SETTLED_ROWS = 3  # this many rows of numbers on end are the data: no header comes after them


class Dialect(NamedTuple):
    """The layout of a table.

    Attributes
    ----------
    decimal
        None until a decimal mark has been seen.
    names
        A column without a name is left out.
    skipped_lines
        How many lines come before the data.
    heading
        Those of them that are no data wherever they come again, as in joined files or the output of vmstat.
    """

    delimiter: str
    decimal: str | None
    names: list[str]
    skipped_lines: int
    heading: list[str]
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
        counts = [sum(map(looks_like_number, column)) for column in columns]
        self.numeric = [i for i, count in enumerate(counts) if count and 3 * count >= self.filled[i] - 1]
        self.numbers = sum(counts)
        self.header = self._find_header() if header_line is None else None
        if header_line and self.rows:
            self.header = self.rows[0]
        if delimiter == ALIGNED and self.header and len(self.header.cells) > max(self.numeric, default=0):
            self.width = min(self.width, len(self.header.cells))  # the last column holds spaces

    def numeric_cells(self, row: _Row) -> list[str]:
        return [row.cells[i] for i in self.numeric if i < len(row.cells)]

    def numbers_in(self, row: _Row) -> int:
        return sum(map(looks_like_number, self.numeric_cells(row)))

    def is_uncut(self) -> bool:
        """Tell whether the delimiter has found neither names for its columns nor one column of numbers."""
        if len((self.header or self.regular[-1]).cells) > 1:
            return self.header is None
        pattern = re.compile(f"{number_pattern('.')}|{number_pattern(',')}")
        return 2 * sum(bool(pattern.match(row.cells[0])) for row in self.regular) < len(self.rows) - 1

    def _find_header(self) -> _Row | None:
        """Of the rows above the data with words where it has numbers, pick the one with the most names."""
        best, most, run = None, 0, 0
        filled = [i for i, count in enumerate(self.filled) if 2 * count > len(self.regular)]
        needs_name = max(self.numeric if self.delimiter == ALIGNED else filled, default=-1)
        for before, row in zip([None, *self.rows], self.rows[:MAX_TITLE_ROWS], strict=False):
            if len(row.cells) <= needs_name:
                continue
            if self.numeric and sum(map(_is_word, self.numeric_cells(row))) <= self.numbers_in(row):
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
    table = _best_table(lines, reading)
    header = table.header
    if not complete and not (table.numeric and table.regular[-1] is not header):
        return None
    if not table.rows:
        raise StreamError("it is empty")
    check_width(table.width)
    if header is None and reading.header_line is None:
        raise _no_header(table)
    top = header or table.regular[0]
    skipped, notes = top.last_line if header else top.first_line - 1, []
    if any(line.strip() for line in lines[: top.first_line - 1]):
        notes.append(f"The table starts at line {top.first_line}; what is above it was skipped.")
    body = [row for row in table.rows if row.first_line > skipped]
    if header and (subheaders := _subheaders(body, table)):
        first, skipped, body = subheaders[0].first_line, subheaders[-1].last_line, body[len(subheaders) :]
        which = f"Line {first} was" if first == skipped else f"Lines {first} to {skipped} were"
        notes.append(f"{which} skipped as units or other parts of the header.")
    names = _names(header, table) if header else [f"column{i + 1}" for i in range(table.width)]
    notes += [
        f"Column {i + 1} was left out, since it has no name."
        for i, name in enumerate(names)
        if not name and any(row.cells[i] for row in body if i < len(row.cells))
    ]
    above = _rows(lines[:skipped], table.delimiter, 0) if table.numeric else ()
    heading = ["".join(lines[r.first_line - 1 : r.last_line]) for r in above if not table.numbers_in(r)]
    decimal = reading.decimal or _decimal(body, table.delimiter)
    return Dialect(table.delimiter, decimal, names, skipped, heading, notes)


def unsure(cell: str, place: str) -> StreamError:
    """Ask for the decimal mark."""
    return StreamError(f"{cell} {place} may be a decimal or thousands: pass --decimal with the decimal mark")


def _best_table(lines: Sequence[str], reading: Reading) -> _Table:
    """Prefer the delimiter that finds numbers under names. Spaces come last, since any text holds some."""
    delimiters = [reading.delimiter] if reading.delimiter else DELIMITERS
    tables = [_Table(lines, delimiter, reading.header_line) for delimiter in delimiters]
    table = max(tables, key=lambda t: (t.numbers > 0, t.header is not None, t.numbers, t.width))
    if reading.delimiter or not table.rows or not table.is_uncut():
        return table
    aligned = _Table(lines, ALIGNED, reading.header_line)
    is_better = aligned.width > 1 and (aligned.header or len(aligned.numeric) > len(table.numeric))
    return aligned if aligned.numeric and is_better else table


def _no_header(table: _Table) -> StreamError:
    first = table.regular[0]
    above = [row for row in table.rows if row.first_line < first.first_line]
    if above and len(above[-1].cells) > 1 and all(map(_is_word, above[-1].cells)):
        return StreamError(
            f"line {above[-1].first_line} has {len(above[-1].cells)} names, and line {first.first_line} has "
            f"{table.width} cells: check --delimiter, or pass --no-header"
        )
    return StreamError(
        f"line {first.first_line} looks like data, not column names: pass --no-header, "
        f"or --header-line {first.first_line} if it does hold the names"
    )


def _subheaders(body: list[_Row], table: _Table) -> list[_Row]:
    """Return the rows under the names that say more about the columns, such as their units or types.

    Such a row has no number where the data has them, and no cell of a form that the data has in that column,
    as a time or a key would be.
    """
    data = [row for row in body if table.numbers_in(row)]
    forms = {form for row in data for form in _forms(row)}

    def describes_columns(row: _Row) -> bool:
        says_nothing = all(is_missing_word(cell) and not _is_rule(cell) for cell in row.cells)
        return not (table.numbers_in(row) or says_nothing or forms.intersection(_forms(row)))

    found = list(takewhile(describes_columns, body))
    repeats = len({tuple(row.cells) for row in found}) < len(found)
    return found if data and len(found) <= MAX_SUBHEADERS and not repeats else []


def _forms(row: _Row) -> Iterator[tuple[int, str]]:
    """Yield the column of each cell that has a value, and its text with all digits alike."""
    return ((i, re.sub(r"\d+", "0", cell)) for i, cell in enumerate(row.cells) if not is_missing_word(cell))


def _rows(lines: Sequence[str], delimiter: str, start: int) -> Iterator[_Row]:
    while start < len(lines):
        end = start + (record_length(lines[start:], delimiter) or 1)
        if any(cells := split_cells(lines[start:end], delimiter)):
            yield _Row(start + 1, end, cells)
        start = end


def _is_rule(cell: str) -> bool:
    return re.fullmatch("[-–—]+", cell) is not None


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not looks_like_number(cell) and not is_missing_word(cell)


def _names(header: _Row, table: _Table) -> list[str]:
    cells, width = header.cells, table.width
    if table.delimiter == ALIGNED and len(cells) > width and cells[0] == "#":  # a comment, as NumPy writes
        cells = cells[1:]
    names = distinct_names(" ".join(cell.split()) for cell in cells + [""] * (width - len(cells)))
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

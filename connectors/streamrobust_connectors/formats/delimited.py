"""Lines of CSV or TSV into a batch of text columns, with every bad line accounted for."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from ..dialect import ALIGNED
from ..protocol import Batch, Reject
from .cells import delimiting_character, record_length, split_cells
from .encoding import joined
from .messages import MAX_MESSAGE_BYTES
from .numbers import AFTER, BEFORE, SPACES, UNSURE, number_pattern
from .sniffing import Dialect, unsure

MAX_RECORD_LINES = 100  # a quote still open after this many lines is a stray one


class Records(NamedTuple):
    """Consecutive records: their bytes, the index of each one's first line, and how many lines they use."""

    texts: pa.Array
    starts: NDArray[np.int64]
    lines: int


def find_records(lines: pa.Array, delimiter: str, limit: int, *, ended: bool) -> Records:
    """Group about `limit` lines into records, since a quoted cell may hold line breaks.

    A record that may go on past the last line is left for later, unless the stream has `ended`.
    """
    is_start = np.ones(len(lines), bool)
    end, reached = min(limit, len(lines)), 0
    for first in np.flatnonzero(_leaves_quote_open(lines[:end], delimiter)).tolist():
        if first < reached:
            continue
        ahead = [
            line.decode(errors="replace") for line in lines[first : first + MAX_RECORD_LINES].to_pylist()
        ]
        length = record_length(ahead, delimiter)
        may_go_on = not length and len(ahead) < MAX_RECORD_LINES and not ended
        if may_go_on and record_length([*ahead, '"\n'], delimiter):
            end = first
            break
        reached = first + length
        is_start[first + 1 : reached] = False
    end = max(end, reached)
    starts = np.flatnonzero(is_start[:end])
    _, offsets, data = lines.buffers()
    bounds = np.frombuffer(offsets, np.int32)[lines.offset + np.append(starts, end)] if end else [0]
    buffers = [None, pa.py_buffer(np.asarray(bounds, np.int32)), data]
    return Records(pa.Array.from_buffers(pa.binary(), len(starts), buffers), starts, end)


def hold_data(records: pa.Array, dialect: Dialect) -> NDArray[np.bool_]:
    """Tell which records are neither blank nor the heading over again."""
    blank = rf'^(?:\s|{re.escape(delimiting_character(dialect.delimiter))}|"")*$'
    repeated = pc.is_in(records, pa.array(dialect.heading, pa.binary()))
    return ~pc.or_(pc.match_substring_regex(records, blank), repeated).to_numpy(zero_copy_only=False)


def parse(records: pa.Array, positions: NDArray[np.int64], dialect: Dialect) -> Batch:
    """Split records that hold data into columns of text, with numbers respelt the plain way."""
    causes = _unreadable(records, dialect.delimiter)
    good = np.delete(np.arange(len(records)), list(causes))
    read = _read_aligned if dialect.delimiter == ALIGNED else _read
    table, ragged = read(records.take(good) if causes else records, dialect)
    if ragged:
        misfits = good[ragged]
        good = np.delete(good, ragged)
        mended = []
        for index, record in zip(misfits.tolist(), records.take(misfits).to_pylist(), strict=True):
            try:
                mended.append(_mend(record.decode(), dialect))
            except ValueError as error:
                causes[index] = str(error)
        if mended:
            good = np.concatenate([good, [index for index in misfits if index not in causes]])
            extra = pa.table(list(zip(*mended, strict=True)), schema=table.schema)
            table, good = pa.concat_tables([table, extra]).take(np.argsort(good)), np.sort(good)
    if dialect.decimal is None and dialect.delimiter != ";":  # semicolons are there to free the comma
        _refuse_unsure(table, positions[good])
    columns = {
        name: _respell(column.combine_chunks(), dialect.decimal)
        for name, column in zip(dialect.names, table.columns, strict=True)
        if name
    }
    rejects = [Reject(int(positions[index]), cause) for index, cause in sorted(causes.items())]
    return Batch(pa.record_batch(columns), positions[good], rejects, fixed_columns=True)


def _holds(texts: pa.Array, characters: str) -> bool:
    """Tell, far faster than a pattern would, that none of the characters is anywhere in the texts."""
    data = joined(texts).to_pybytes()
    return any(character.encode()[:1] in data for character in characters)


def _leaves_quote_open(texts: pa.Array, delimiter: str) -> NDArray[np.bool_]:
    if not _holds(texts, '"'):
        return np.zeros(len(texts), bool)
    cut = r" \t" if delimiter == ALIGNED else re.escape(delimiter)
    cell = rf'(?:"(?:[^"]|"")*"(?:[^"{cut}][^{cut}]*)?|[^"{cut}][^{cut}]*|)'
    return ~pc.match_substring_regex(texts, rf"^{cell}(?:[{cut}]{cell})*$").to_numpy(zero_copy_only=False)


def _unreadable(records: pa.Array, delimiter: str) -> dict[int, str]:
    """Find the records that would stop the parser, or swallow their neighbours."""
    unclosed = np.flatnonzero(_leaves_quote_open(records, delimiter))
    causes = dict.fromkeys(unclosed.tolist(), "a quote is not closed")
    try:
        records.cast(pa.string())
    except pa.ArrowInvalid:
        for index, record in enumerate(records.to_pylist()):
            if record.decode(errors="ignore").encode() != record:
                causes[index] = "not UTF-8 text"
    too_long = np.flatnonzero(pc.binary_length(records).to_numpy() > MAX_MESSAGE_BYTES)
    return causes | dict.fromkeys(too_long.tolist(), f"longer than the limit of {MAX_MESSAGE_BYTES:,} bytes")


def _read(records: pa.Array, dialect: Dialect) -> tuple[pa.Table, list[int]]:
    """Return the records with the usual number of cells as a table, and the indices of the others."""
    names = [str(i) for i in range(len(dialect.names))]
    if not len(records):
        return pa.schema(dict.fromkeys(names, pa.string())).empty_table(), []
    data, ragged = joined(records), []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row.number - 1)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=note
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, default_column_type=pa.string(), null_values=[""], strings_can_be_null=True
        ),
    )
    return table, ragged


def _read_aligned(records: pa.Array, dialect: Dialect) -> tuple[pa.Table, list[int]]:
    """Like `_read`, cutting at runs of spaces. The last cell takes the rest, and quotes count as unusual."""
    texts, width = pc.ascii_trim_whitespace(records.cast(pa.string())), len(dialect.names)
    cells = pc.ascii_split_whitespace(texts, max_splits=width - 1)
    usual = pc.and_not(pc.equal(pc.list_value_length(cells), width), pc.match_substring(texts, '"'))
    cells = cells.filter(usual)
    table = pa.table({str(i): pc.list_element(cells, i) for i in range(width)})
    return table, pc.indices_nonzero(pc.invert(usual)).to_pylist()


def _mend(record: str, dialect: Dialect) -> list[str | None]:
    """Fit a record that differs from the header only in empty cells at its end."""
    cells, width = split_cells([record], dialect.delimiter), len(dialect.names)
    if dialect.delimiter == ALIGNED and len(cells) > width:
        cells[width - 1 :] = [" ".join(cells[width - 1 :])]
    if any(cells[width:]) or any(dialect.names[len(cells) :]):
        named = max(i + 1 for i, name in enumerate(dialect.names) if name)
        raise ValueError(f"the table has {named} columns, and this row has {len(cells)}")
    return [cell or None for cell in cells[:width]] + [None] * (width - len(cells))


def _refuse_unsure(table: pa.Table, positions: NDArray[np.int64]) -> None:
    for column in (column.combine_chunks() for column in table.columns):
        if _holds(column, ","):
            found = pc.and_(pc.match_substring(column, ","), pc.match_substring_regex(column, f"^{UNSURE}$"))
            if (row := pc.index(found, True).as_py()) >= 0:
                raise unsure(column[row].as_py(), f"in row {positions[row]}")


def _respell(column: pa.Array, mark: str | None) -> pa.Array:
    """Turn 1.234,5 into 1234.5. Until a decimal mark has been seen, either will do."""
    if mark is None:
        grouped = f"[1-9][0-9]{{0,2}}(?:[{SPACES}][0-9]{{3}})+(?:[.,][0-9]+)?"
        pattern, groups = f"^{BEFORE}(?:[0-9]*,[0-9]+|{grouped}){AFTER}$", SPACES
    else:
        pattern, groups = number_pattern(mark), SPACES + ("," if mark == "." else ".")
    if not _holds(column, groups + ","):
        return column
    is_number = pc.match_substring_regex(column, pattern)
    if not pc.any(is_number).as_py():
        return column
    plain = column
    for character in groups:
        plain = pc.replace_substring(plain, character, "") if _holds(plain, character) else plain
    return pc.if_else(is_number, pc.replace_substring(plain, ",", "."), column)

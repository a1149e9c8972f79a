"""One record of delimited text at a time, by Python's own reader: slow, but it takes any number of cells."""

import csv
from collections.abc import Sequence
from typing import Any

from ..dialect import ALIGNED
from .messages import MAX_MESSAGE_BYTES

csv.field_size_limit(max(csv.field_size_limit(), MAX_MESSAGE_BYTES))


def delimiting_character(delimiter: str) -> str:
    return " " if delimiter == ALIGNED else delimiter


def split_cells(lines: Sequence[str], delimiter: str) -> list[str]:
    """Return the cells of the first record, without the spaces around them."""
    return [cell.strip() for cell in next(_reader(lines, delimiter, strict=False))]


def record_length(lines: Sequence[str], delimiter: str) -> int:
    """Count the lines of the first record; 0 if its quotes are not closed properly within `lines`."""
    reader = _reader(lines, delimiter, strict=True)
    try:
        next(reader)
    except csv.Error:
        return 0
    return int(reader.line_num)


def _reader(lines: Sequence[str], delimiter: str, *, strict: bool) -> Any:
    texts = (line.replace("\t", " ").strip() for line in lines) if delimiter == ALIGNED else lines
    return csv.reader(texts, delimiter=delimiting_character(delimiter), skipinitialspace=True, strict=strict)

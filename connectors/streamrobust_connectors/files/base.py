"""What all files and pipes share as sources."""

import gzip
import io
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..dialect import Reading
from ..formats.encoding import spell_row
from ..ports import Bookmark, Chunk, Letter
from ..protocol import Reject

CHUNK_ROWS = 131_072  # each of 1,000 keys gets enough rows to outweigh the cost of a call
GZIP = b"\x1f\x8b"
DEAD_LETTERS = pa.schema({"row": pa.int64(), "line": pa.int64(), "cause": pa.string(), "text": pa.string()})


class FileSource(ABC):
    """An open file or pipe.

    Attributes
    ----------
    live, endless
        Whether it cannot be read again, and whether it may never end.
    rows, rows_before
        How many rows it has given, and how many others come before them in the stream.
    """

    def __init__(self, file: io.BufferedReader, reading: Reading) -> None:
        self.reading = reading
        self.notes: list[str] = []
        self.endless = not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self.live = self.endless or not isinstance(file.name, str | Path)
        self.rows = self.rows_before = 0
        self._file = file

    def close(self) -> None:
        self._file.close()

    def metric_format(self, key: str | None) -> str | None:
        """Name the metric format of the content, if any, and read it as that from now on."""
        return None

    @cached_property
    def _unzipped(self) -> io.BufferedIOBase:
        return gzip.GzipFile(fileobj=self._file) if self._file.peek(2).startswith(GZIP) else self._file

    def _share(self) -> float | None:
        return None if self.live else self._file.tell() / max(os.fstat(self._file.fileno()).st_size, 1)

    def _number(self, count: int) -> NDArray[np.int64]:
        self.rows += count
        return self.rows_before + np.arange(self.rows - count, self.rows)

    @abstractmethod
    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        """Read on to the end. A pipe gives its rows as soon as they arrive."""

    @abstractmethod
    def seek(self, bookmark: Bookmark) -> bool:
        """Pass over what was read before, and tell whether it is still the same."""


def row_letters(rows: pa.RecordBatch, first: int, rows_before: int = 0) -> Callable[[Reject], Letter]:
    """Describe the bad rows of a table, which has no text to quote. `first` is its first row's position."""

    def letter(reject: Reject) -> Letter:
        row, cause = reject
        record = {"row": row, "cause": cause, "text": spell_row(rows, row - first)}
        return Letter(f"row {row - rows_before}", record)

    return letter

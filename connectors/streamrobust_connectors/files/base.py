"""What all files and pipes share as sources."""

import gzip
import io
import os
import stat
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..dialect import Reading
from ..formats.encoding import spell_row
from ..ports import Bookmark, Chunk, Letter, Source
from ..protocol import Batch, Reject, StreamError

CHUNK_ROWS = 131_072  # each of 1,000 keys gets enough rows to outweigh the cost of a call
PIPE = ""  # stands for a pipe among the names of files
_GZIP = b"\x1f\x8b"
DEAD_LETTERS = pa.schema({"row": pa.int64(), "line": pa.int64(), "cause": pa.string(), "text": pa.string()})


class FileSource(Source):
    """An open file or pipe.

    Attributes
    ----------
    live, endless
        Whether it cannot be read again, and whether it may never end.
    rows, rows_before
        How many rows it has given, and how many others come before them in the stream.
    """

    dead_letters = DEAD_LETTERS

    def __init__(self, name: str, file: io.BufferedReader, reading: Reading) -> None:
        self.name = name
        self.reading = reading
        self.notes: list[str] = []
        self.endless = not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self.live = self.endless or not isinstance(file.name, str | Path)
        self.rows = self.rows_before = 0
        self.resumed_from: Bookmark | None = None
        self._file = file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def settings(self) -> dict[str, Any]:
        return asdict(self.reading)

    def metric_format(self, key: str | None) -> str | None:
        """Name the metric format that the content is in, if any. See `formats.metrics.metric_format`."""
        return None

    def read_as(self, format: str) -> None:
        """Settle the format, before anything has been read."""
        self.reading = replace(self.reading, format=format)

    @cached_property
    def _unzipped(self) -> io.BufferedIOBase:
        return gzip.GzipFile(fileobj=self._file) if self._file.peek(2).startswith(_GZIP) else self._file

    def chunks(self, max_rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        """Read on to the end. A pipe gives its rows as soon as they arrive."""
        with explained(self.name):
            for chunk in self._chunks(min(max_rows, CHUNK_ROWS)):
                if self.live:  # so that a later run can go on in a file that holds the same rows
                    chunk = chunk._replace(bookmark={"rows": self.rows, "files": {PIPE: chunk.bookmark}})
                yield chunk

    def resume(self, bookmark: Bookmark) -> None:
        """Go on from a bookmark. A pipe cannot go back, so what it gives is taken to be new rows."""
        with explained(self.name):
            if not self.live and not self._seek(bookmark):
                raise StreamError("it has changed since the checkpoint was saved")
        self.rows, self.resumed_from = bookmark["rows"], bookmark

    def _share(self) -> float | None:
        return None if self.live else self._file.tell() / max(os.fstat(self._file.fileno()).st_size, 1)

    def is_file(self, path: Path) -> bool:
        """Tell whether the path leads to this very file."""
        return path.exists() and os.path.samestat(os.fstat(self._file.fileno()), path.stat())

    def _number(self, count: int) -> NDArray[np.int64]:
        self.rows += count
        return self.rows_before + np.arange(self.rows - count, self.rows)

    @abstractmethod
    def _chunks(self, max_rows: int) -> Iterator[Chunk]: ...

    @abstractmethod
    def _seek(self, bookmark: Bookmark) -> bool: ...


def row_letters(rows: pa.RecordBatch, first: int, rows_before: int = 0) -> Callable[[Batch, Reject], Letter]:
    """Describe the bad rows of a table, which has no text to quote. `first` is its first row's position."""

    def letter(batch: Batch, reject: Reject) -> Letter:
        row, cause = reject
        record = {"row": row, "cause": cause, "text": spell_row(rows, row - first)}
        return Letter(f"row {row - rows_before}", record)

    return letter


def first_bytes(file: io.BufferedReader) -> bytes:
    """Look at the start of a file's content, without taking it."""
    start = file.peek(1)
    return zlib.decompressobj(wbits=31).decompress(start, len(start) + 1000) if start[:2] == _GZIP else start


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (StreamError, OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise StreamError(f"cannot read {name}: {cause}") from None

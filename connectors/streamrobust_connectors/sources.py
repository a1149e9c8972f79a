"""Files and pipes as chunks of Arrow batches, in bounded memory."""

import codecs
import gzip
import io
import os
import re
import stat
import sys
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray

from . import delimited
from .dialect import Dialect, Reading, sniff
from .encoding import spell_row
from .lines import BLOCK_BYTES, LineReader
from .messages import MAX_CELLS, MAX_COLUMNS, MAX_MESSAGE_BYTES, decode_messages
from .ports import Bookmark, Chunk, Letter
from .protocol import Batch, Reject, StreamError

FORMATS = ("csv", "jsonl", "parquet", "arrow")
CHUNK_ROWS = 131_072  # each of 1,000 keys gets enough rows to outweigh the cost of a call
SAMPLE_LINES = 200  # from which the dialect is judged
SAMPLE_BYTES = 1 << 20  # or fewer lines, when they are very long

_SIGNATURES = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}
_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"

_DEAD_LETTERS = pa.schema({"row": pa.int64(), "line": pa.int64(), "cause": pa.string(), "text": pa.string()})


class FileSource(ABC):
    """An open file or pipe."""

    dead_letters = _DEAD_LETTERS

    def __init__(self, name: str, file: io.BufferedReader, reading: Reading) -> None:
        self.name = name
        self.reading = reading
        self.notes: list[str] = []
        self.live = _is_live(file)
        self._file = file
        self._rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def settings(self) -> dict[str, Any]:
        return asdict(self.reading)

    def chunks(self, max_rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        """Read on to the end. A pipe gives its rows as soon as they arrive."""
        with _explained(self.name):
            yield from self._chunks(min(max_rows, CHUNK_ROWS))

    def resume(self, bookmark: Bookmark) -> None:
        """Go on from a bookmark. A pipe cannot go back, so what it gives is taken to be new rows."""
        with _explained(self.name):
            if not self.live and not self._seek(bookmark):
                raise StreamError("it has changed since the checkpoint was saved")
        self._rows = bookmark["rows"]

    def locate(self, output: pa.RecordBatch) -> pa.RecordBatch:
        return output

    def _share(self) -> float | None:
        return None if self.live else self._file.tell() / max(os.fstat(self._file.fileno()).st_size, 1)

    def is_file(self, path: Path) -> bool:
        """Tell whether the path leads to this very file."""
        return path.exists() and os.path.samestat(os.fstat(self._file.fileno()), path.stat())

    def _number(self, count: int) -> NDArray[np.int64]:
        self._rows += count
        return np.arange(self._rows - count, self._rows)

    @abstractmethod
    def _chunks(self, max_rows: int) -> Iterator[Chunk]: ...

    @abstractmethod
    def _seek(self, bookmark: Bookmark) -> bool: ...


class _TextSource(FileSource):
    """CSV and JSON Lines. A file may have grown since its bookmark, but not otherwise changed."""

    def __init__(self, name: str, file: io.BufferedReader, reading: Reading) -> None:
        super().__init__(name, file, reading)
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        self._lines = LineReader(stream, reading.encoding, live=self.live)

    @cached_property
    def _dialect(self) -> Dialect | None:
        """The layout of a table, or None for JSON Lines."""
        lines, wanted = self._lines, SAMPLE_LINES + (self.reading.header_line or 0)
        while True:
            lines.fill()
            sample, complete = _sample(lines.pending[:wanted], self.reading.encoding)
            complete |= lines.ended or len(sample) == wanted
            if not complete and not (self.live and "".join(sample).strip()):
                continue
            if self._is_json(sample):
                return None
            if dialect := sniff(sample, self.reading, complete=complete):
                self.notes += dialect.notes
                lines.skip_to(dialect.skipped_lines)
                return dialect

    def _is_json(self, sample: list[str]) -> bool:
        text = "".join(sample).strip()
        if not text:
            raise StreamError("it is empty")
        if self.reading.format == "csv":
            return False
        if re.match(r"\[\s*\{|\{ *\n", text):
            raise StreamError("it is one JSON document, not one object a line: convert it with jq -c '.[]'")
        named = Path(self.name.lower().removesuffix(".gz")).suffix in {".jsonl", ".ndjson", ".json"}
        objects = sum(line.lstrip().startswith("{") for line in sample)
        return self.reading.format == "jsonl" or named or text[0] == "{" or 2 * objects > len(sample)

    def _chunks(self, max_rows: int) -> Iterator[Chunk]:
        dialect, lines = self._dialect, self._lines
        while len(lines.pending) or not lines.ended:
            if dialect:
                limit = min(max_rows, MAX_CELLS // len(dialect.names))
                found = delimited.find_records(lines.pending, dialect.delimiter, limit, ended=lines.ended)
            else:
                texts = lines.pending[:max_rows]
                found = delimited.Records(texts, np.arange(len(texts)), len(texts))
            if found.lines:
                yield self._chunk(found, dialect)
            else:
                lines.fill()

    def _chunk(self, found: delimited.Records, dialect: Dialect | None) -> Chunk:
        blank = rf'^(?:\s|{re.escape(dialect.delimiter)}|"")*$' if dialect else r"^\s*$"
        kept = ~pc.match_substring_regex(found.texts, blank).to_numpy(zero_copy_only=False)
        texts = found.texts if kept.all() else found.texts.filter(kept)
        numbers = self._lines.taken + 1 + found.starts[kept]
        first, positions = self._rows, self._number(len(texts))
        self._lines.take(found.lines)

        def letter(batch: Batch, reject: Reject) -> Letter:
            row, line = reject.position, int(numbers[reject.position - first])
            text = texts[row - first].as_py().removesuffix(b"\n").decode(errors="backslashreplace")
            return Letter(f"line {line}", {"row": row, "line": line, "cause": reject.cause, "text": text})

        batches: Iterable[Batch]
        if dialect:
            batches = [delimited.parse(texts, positions, dialect)]
        else:
            batches = decode_messages(pc.binary_slice(texts, 0, -1).to_pylist(), positions)
        bookmark = {"rows": self._rows, "lines": self._lines.taken, "checksum": self._lines.checksum}
        return Chunk(batches, bookmark, letter, self._share())

    def _seek(self, bookmark: Bookmark) -> bool:
        _ = self._dialect  # judged from the top of the file, as it was the first time
        self._lines.skip_to(bookmark.get("lines", 0))
        return (self._lines.taken, self._lines.checksum) == (bookmark.get("lines"), bookmark["checksum"])


class _TableSource(FileSource):
    """Parquet and Arrow IPC."""

    def __init__(
        self, name: str, file: io.BufferedReader, reading: Reading, kind: str, resumable: bool
    ) -> None:
        super().__init__(name, file, reading)
        self._kind = kind
        self._total = self._skip = 0
        self._checksum = 0
        if resumable and not self.live:
            while block := file.read(BLOCK_BYTES):
                self._checksum = zlib.crc32(block, self._checksum)
            file.seek(0)

    def _share(self) -> float | None:
        return self._rows / self._total if self._total else super()._share()

    def _chunks(self, max_rows: int) -> Iterator[Chunk]:
        for stored in self._stored_batches():
            stored.validate(full=True)
            skipped = min(self._skip, len(stored))
            self._skip -= skipped
            for start in range(skipped, len(stored), max_rows):
                yield self._chunk(flatten(stored.slice(start, max_rows)))

    def _chunk(self, rows: pa.RecordBatch) -> Chunk:
        first, positions = self._rows, self._number(len(rows))

        def letter(batch: Batch, reject: Reject) -> Letter:
            row, cause = reject
            return Letter(f"row {row}", {"row": row, "cause": cause, "text": spell_row(rows, row - first)})

        bookmark = {"rows": self._rows, "checksum": self._checksum}
        return Chunk([Batch(rows, positions, fixed_columns=True)], bookmark, letter, self._share())

    def _stored_batches(self) -> Iterator[pa.RecordBatch]:
        if self._kind == "arrow" and not self._file.peek(4).startswith(b"ARRO"):
            yield from pa.ipc.open_stream(self._file)
        elif self.live:
            raise StreamError(f"a {self._kind} file cannot be read from a pipe: give its path")
        elif self._kind == "arrow":
            reader = pa.ipc.open_file(self._file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            parquet = pyarrow.parquet.ParquetFile(
                self._file, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
            )
            self._total = parquet.metadata.num_rows
            size = min(CHUNK_ROWS, MAX_CELLS // max(parquet.metadata.num_columns, 1) + 1)
            yield from parquet.iter_batches(size, use_threads=False)

    def _seek(self, bookmark: Bookmark) -> bool:
        self._skip = bookmark["rows"]
        return bookmark["checksum"] == self._checksum


def open_source(path: str | Path, reading: Reading | None = None, *, resumable: bool = True) -> FileSource:
    """Open a file, or standard input for "-". The format is told by the first bytes, then by the name.

    A table that must be `resumable` is read through once for its checksum.
    """
    reading = reading or Reading()
    piped = str(path) == "-"
    name = "standard input" if piped else str(path)
    with _explained(name):
        _check(reading)
        file: io.BufferedReader = io.BufferedReader(
            io.FileIO(sys.stdin.fileno() if piped else path, closefd=not piped)
        )
        start = file.peek(4)[:4]
        if start == _ZIP:
            file.close()
            raise StreamError("it is a workbook or a zip archive: save or unpack it as CSV")
        kind = reading.format or _SIGNATURES.get(start)
        if kind in ("parquet", "arrow"):
            return _TableSource(name, file, reading, kind, resumable)
        return _TextSource(name, file, reading)


def flatten(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Give the members of structs dotted names of their own, as nested JSON gets."""
    while any(map(pa.types.is_struct, rows.schema.types)):
        table = pa.Table.from_batches([rows]).flatten()
        rows = pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
    if rows.num_columns > MAX_COLUMNS:
        raise StreamError(f"it has {rows.num_columns:,} columns, and the limit is {MAX_COLUMNS:,}")
    return rows


def _check(reading: Reading) -> None:
    if reading.format not in (None, *FORMATS):
        raise StreamError(f"the format must be one of {', '.join(FORMATS)}")
    if reading.decimal not in (None, ".", ","):
        raise StreamError("the decimal mark must be a point or a comma")
    if reading.delimiter is not None and not re.fullmatch(r"[\t !#-~]", reading.delimiter):
        raise StreamError("the delimiter must be one ASCII character, and not a quote")
    try:
        "".encode(codecs.lookup(reading.encoding).name)
    except LookupError:
        raise StreamError(f"there is no encoding named {reading.encoding!r}") from None


def _is_live(file: io.BufferedReader) -> bool:
    return not isinstance(file.name, str | Path) or not stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def _sample(lines: pa.Array, encoding: str) -> tuple[list[str], bool]:
    """Decode the first lines, and tell whether they are as many as should be looked at."""
    sample: list[str] = []
    size = 0
    for number, line in enumerate(lines.to_pylist(), 1):
        if len(line) > MAX_MESSAGE_BYTES:
            if number == 1:
                raise StreamError(f"line 1 is longer than the limit of {MAX_MESSAGE_BYTES:,} bytes")
            line = b"\n"
        try:
            sample.append(line.decode())
        except UnicodeDecodeError:
            raise StreamError(
                f"line {number} is not {encoding.upper()} text: name the encoding, as in --encoding cp1252"
            ) from None
        size += len(line)
        if size > SAMPLE_BYTES and number > 4:
            return sample, True
    return sample, False


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (StreamError, OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise StreamError(f"cannot read {name}: {cause}") from None

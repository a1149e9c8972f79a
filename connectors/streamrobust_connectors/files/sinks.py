"""Where output goes: JSON Lines, CSV, Parquet and Arrow files, and standard output."""

import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from ..formats.encoding import iso_times, joined, json_objects, json_values
from ..ports import Mark, Sink
from ..protocol import StreamError

TAIL_BYTES = 1 << 16  # of an output file, checked before a resumed run appends to it
GROUP_ROWS = 65_536  # sparse alerts are gathered, so that a Parquet file is not mostly metadata

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_TABLES = (".parquet", ".arrow", ".feather")


class StandardOutput:
    """JSON Lines on standard output. A closed pipe raises BrokenPipeError."""

    def write(self, rows: pa.RecordBatch) -> None:
        with writing_to("standard output"):
            data = memoryview(_json_lines(rows, False))
            while data:
                data = data[os.write(sys.stdout.fileno(), data) :]

    def mark(self) -> None:
        return None

    def close(self, ok: bool) -> None:
        pass


class _TextFile:
    """A file that only grows. Nothing in it is touched before the first write."""

    def __init__(self, path: Path, spell: Callable[[pa.RecordBatch, bool], Any], mark: Mark | None) -> None:
        self._path = path
        self._spell = spell
        self._size = mark["size"] if mark else 0
        self._file: io.FileIO | None = None
        if mark and self._size and self._tail() != mark["checksum"]:
            raise StreamError(
                f"{path} has changed or gone since the checkpoint was saved: "
                "put it back, or use a new state folder"
            )

    def write(self, rows: pa.RecordBatch, *, last: bool = False) -> None:
        if self._file is None:
            self._file = io.FileIO(self._path, "ab")
            self._file.truncate(self._size)
        data = memoryview(self._spell(rows, self._size == 0) if len(rows) or last else b"")
        self._size += len(data)
        while data:
            data = data[self._file.write(data) :]

    def mark(self) -> Mark:
        if self._file:
            os.fsync(self._file.fileno())
        return {"size": self._size, "checksum": self._tail() or 0}

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _tail(self) -> int | None:
        if not self._path.exists() or self._path.stat().st_size < self._size:
            return None
        with self._path.open("rb") as file:
            start = file.seek(max(self._size - TAIL_BYTES, 0))
            return zlib.crc32(file.read(self._size - start))


class _TableFile:
    """A file that is readable only once it has been closed."""

    def __init__(self, path: Path, suffix: str) -> None:
        self._path = path
        self._open = pyarrow.parquet.ParquetWriter if suffix == ".parquet" else pa.ipc.new_file
        self._writer: Any = None
        self._held: list[pa.RecordBatch] = []
        self._held_rows = 0

    def write(self, rows: pa.RecordBatch, *, last: bool = False) -> None:
        if self._writer is None and (len(rows) or last):
            self._writer = self._open(str(self._path), rows.schema)
        self._held += [rows] if len(rows) else []
        self._held_rows += len(rows)
        if self._held_rows >= GROUP_ROWS:
            self._flush()

    def mark(self) -> None:
        return None

    def close(self) -> None:
        if self._writer:
            try:
                self._flush()
            finally:
                self._writer.close()

    def _flush(self) -> None:
        held, self._held, self._held_rows = self._held, [], 0
        if held:
            self._writer.write_batch(pa.concat_batches(held))


class _FileSink:
    """Writes a file of any format. An earlier file is replaced only by a run that ends well."""

    def __init__(self, path: Path, resumable: bool, mark: Mark | None) -> None:
        self._path = path
        self._target = path.resolve()  # a link stays a link
        self._schema: pa.Schema | None = None
        suffix = path.suffix.lower()
        earlier = mark is None and path.exists() and path.stat().st_size > 0
        if resumable and suffix in _TABLES:
            raise StreamError(f"{path} could not be resumed after a crash: with --state, use .jsonl or .csv")
        if resumable and earlier:
            raise StreamError(f"{path} holds output that the checkpoint does not know: move it away first")
        self._draft = Path(f"{self._target}.partial") if earlier or suffix in _TABLES else path
        self._file: _TextFile | _TableFile
        if suffix in _TABLES:
            self._file = _TableFile(self._draft, suffix)
        elif suffix in _DELIMITERS:
            delimiter = _DELIMITERS[suffix]
            self._file = _TextFile(self._draft, lambda rows, first: _csv(rows, delimiter, first), mark)
        elif suffix in _JSON_LINES:
            self._file = _TextFile(self._draft, _json_lines, mark)
        else:
            raise StreamError(f"cannot tell the format of {path}: use .jsonl, .csv, .tsv, .parquet or .arrow")

    def write(self, rows: pa.RecordBatch) -> None:
        self._schema = rows.schema
        with writing_to(self._path):
            self._file.write(rows)

    def mark(self) -> Mark | None:
        with writing_to(self._path):
            return self._file.mark()

    def close(self, ok: bool) -> None:
        with writing_to(self._path) if ok else suppress(OSError):
            with closing(self._file):
                if ok and self._schema is not None:
                    self._file.write(pa.RecordBatch.from_pylist([], self._schema), last=True)
            if ok and self._schema is not None and self._draft != self._path:
                self._draft.replace(self._target)


def open_sink(path: str | Path, *, resumable: bool = False, mark: Mark | None = None) -> Sink:
    """Open a file for output, in the format of its extension, or standard output for "-".

    A `resumable` file goes on from its `mark`, dropping what was written after it.
    """
    if str(path) == "-":
        return StandardOutput()
    with writing_to(path):
        check_writable(Path(path))
        return _FileSink(Path(path), resumable, mark)


def check_writable(path: Path) -> None:
    """Refuse at the start a file that could not be written at the end."""
    if path.is_dir():
        raise StreamError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise StreamError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise StreamError(f"cannot write {path}: Permission denied")


def check_apart(path: str | Path, *others: str | Path | None) -> None:
    """Refuse to use one file for two things, by whichever names."""
    path = Path(path)
    for other in (Path(other) for other in others if other and str(other) != "-"):
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise StreamError(f"{other} is named twice, and one use would overwrite the other")


@contextmanager
def writing_to(place: str | Path) -> Iterator[None]:
    """Turn a failure to write into one line that names the place."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamError(
            f"cannot write {place}: {os.strerror(error.errno) if error.errno else error}"
        ) from None


def _json_lines(rows: pa.RecordBatch, first: bool) -> pa.Buffer | bytes:
    return joined(json_objects(rows, end="\n")) if len(rows) else b""


def _csv(rows: pa.RecordBatch, delimiter: str, first: bool) -> bytes:
    header = delimiter.join(_text_cells(pa.array(rows.schema.names)).to_pylist()) + "\n" if first else ""
    lines = pc.binary_join_element_wise(*(_cells(column).fill_null("") for column in rows.columns), delimiter)
    return header.encode() + joined(pc.binary_join_element_wise(lines, "\n", "")).to_pybytes()


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        return iso_times(column)
    if pa.types.is_nested(column.type):
        return _text_cells(json_values(column))
    texts = column.cast(pa.string())
    return texts if pa.types.is_primitive(column.type) else _text_cells(texts)


def _text_cells(texts: pa.Array) -> pa.Array:
    """Quote what needs it, and put an apostrophe before what a spreadsheet would run as a formula."""
    formula = pc.and_not(
        pc.match_substring_regex(texts, r"^\s*[-=+@]|^[\t\r]"),
        pc.match_substring_regex(texts, r"^-[0-9]+(\.[0-9]+)?$"),
    )
    texts = pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, r'[",;\t\r\n]'), quoted, texts)

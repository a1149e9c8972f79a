"""Output files of each format: text that only grows, and tables that are whole once closed."""

import csv
import io
import os
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from ..formats.encoding import csv_header, csv_lines, json_lines
from ..ports import Mark
from ..protocol import StreamError

TAIL_BYTES = 1 << 16  # of an output file, checked before a resumed run appends to it
GROUP_ROWS = 65_536  # sparse alerts are gathered, so that a Parquet file is not mostly metadata


class TextFile:
    """JSON Lines, or with a `delimiter` CSV. Nothing in the file is touched before the first write.

    Parameters
    ----------
    size
        How many bytes of the file are kept. A table that is continued keeps the columns of its header.
    extent
        A file in which the size is recorded before each write that reaches it. After a crash, this tells
        the run's own lines from any that were added.
    """

    def __init__(self, path: Path, delimiter: str | None, size: int = 0, extent: Path | None = None) -> None:
        self._path, self._delimiter, self._size, self._extent = path, delimiter, size, extent
        self._file: io.FileIO | None = None
        self._names: list[str] | None = None
        if delimiter and size and path.exists():
            with path.open(encoding="utf-8", errors="replace", newline="") as file:
                self._names = next(csv.reader([file.readline(TAIL_BYTES)], delimiter=delimiter))

    def check(self, mark: Mark) -> None:
        """Refuse to go on from a checkpoint if that would cut or follow anything but this run's output."""
        if self._size and self._tail() != mark["checksum"]:
            raise StreamError(
                f"{self._path} has changed or gone since the checkpoint was saved: "
                "put it back, or use a new state folder"
            )
        if self._path.exists() and self._extent and self._extent.exists():
            recorded = self._extent.read_bytes()
            with self._path.open("rb") as file:
                own = (
                    file.seek(max(int(recorded), self._size))
                    if recorded.isdigit()
                    else file.seek(0, os.SEEK_END)
                )
                if file.readline(TAIL_BYTES).endswith(b"\n") or file.read(1):
                    raise StreamError(
                        f"{self._path} has lines after byte {own:,} that the run did not write: "
                        "move them away, or use a new state folder"
                    )

    def continues_with(self, schema: pa.Schema) -> bool:
        """Tell whether rows of this schema would follow on from the file as it is."""
        with self._path.open("rb") as file:
            file.seek(self._size - 1)
            return file.read(1) == b"\n" and (
                self._names is None or _without_entries(self._names, schema) == schema.names
            )

    def write(self, rows: pa.RecordBatch, *, last: bool = False) -> None:
        data = memoryview(self._spell(rows) if len(rows) or (last and not self._size) else b"")
        if is_first := self._file is None:
            self._file = io.FileIO(self._path, "ab")
            self._file.truncate(self._size)
            os.fsync(self._file.fileno())
        self._size += len(data)
        if self._extent and (data or is_first):
            with self._extent.open("r+b" if self._extent.exists() else "wb", buffering=0) as extent:
                extent.write(b"%020d" % self._size)
                os.fsync(extent.fileno())
        while data:
            data = data[self._file.write(data) :]

    def mark(self) -> Mark:
        if self._file:
            os.fsync(self._file.fileno())
        return {"size": self._size, "checksum": self._tail() or 0}

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spell(self, rows: pa.RecordBatch) -> pa.Buffer | bytes:
        if self._delimiter is None:
            return json_lines(rows)
        rows = _with_entries(rows, self._names)
        names = self._names or rows.schema.names
        ours = set(rows.schema.names)
        if not (ours.issubset(names) or ours.issuperset(names)):
            raise StreamError(f"{self._path} has other columns than this run writes: give --out a new name")
        header = b"" if self._names else csv_header(names, self._delimiter)
        self._names = names
        columns = [rows[name] if name in ours else pa.nulls(len(rows)) for name in names]
        return header + csv_lines(columns, self._delimiter)

    def _tail(self) -> int | None:
        if not self._path.exists() or self._path.stat().st_size < self._size:
            return None
        with self._path.open("rb") as file:
            start = file.seek(max(self._size - TAIL_BYTES, 0))
            return zlib.crc32(file.read(self._size - start))


def _with_entries(rows: pa.RecordBatch, header: list[str] | None) -> pa.RecordBatch:
    """Give the entries of each map columns of their own, `map.key`, so that a spreadsheet can sort by them.

    The first rows of a file settle which keys get one. The map's own cell always holds them all.
    """
    for field in [field for field in rows.schema if pa.types.is_map(field.type)]:
        column, prefix = rows[field.name], f"{field.name}."
        keys = [name.removeprefix(prefix) for name in header or () if name.startswith(prefix)]
        for key in keys if header else column.keys.unique().to_pylist():
            rows = rows.append_column(prefix + key, pc.map_lookup(column, pa.scalar(key), "first"))
    return rows


def _without_entries(header: list[str], schema: pa.Schema) -> list[str]:
    prefixes = tuple(f"{field.name}." for field in schema if pa.types.is_map(field.type))
    return [name for name in header if not name.startswith(prefixes)]


class TableFile:
    """Parquet or Arrow: a file that is readable only once it has been closed."""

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

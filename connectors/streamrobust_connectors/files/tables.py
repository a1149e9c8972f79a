"""Parquet and Arrow IPC as chunks of Arrow batches, in bounded memory."""

import io
import zlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet

from ..dialect import Reading
from ..formats.columns import flatten
from ..formats.lines import BLOCK_BYTES
from ..formats.messages import MAX_CELLS
from ..ports import Bookmark, Chunk
from ..protocol import Batch, StreamError
from .base import CHUNK_ROWS, FileSource, row_letters


class TableSource(FileSource):
    """A file that is resumed only if it has not changed at all."""

    def __init__(self, file: io.BufferedReader, reading: Reading, kind: str, resumable: bool) -> None:
        super().__init__(file, reading)
        self._kind = kind
        self._total = self._skip = 0
        self._checksum = 0
        if resumable and not self.live:
            while block := file.read(BLOCK_BYTES):
                self._checksum = zlib.crc32(block, self._checksum)
            file.seek(0)

    def _share(self) -> float | None:
        return self.rows / self._total if self._total else super()._share()

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        for stored in self._stored_batches():
            stored.validate(full=True)
            skipped = min(self._skip, len(stored))
            self._skip -= skipped
            for start in range(skipped, len(stored), max_rows):
                yield self._chunk(flatten(stored.slice(start, max_rows)))

    def _chunk(self, rows: pa.RecordBatch) -> Chunk:
        letter = row_letters(rows, self.rows_before + self.rows, self.rows_before)
        batch = Batch(rows, self._number(len(rows)), fixed_columns=True)
        return Chunk([batch], {"rows": self.rows, "checksum": self._checksum}, letter, self._share())

    def _stored_batches(self) -> Iterator[pa.RecordBatch]:
        if self._kind == "arrow" and not self._file.peek(4).startswith(b"ARRO"):
            yield from pa.ipc.open_stream(self._file)
        elif self.live:
            raise StreamError(f"a {self._kind} file cannot be read from a pipe: give its path")
        elif self._kind == "arrow":
            reader = pa.ipc.open_file(self._file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from self._parquet_batches()

    def _parquet_batches(self) -> Iterator[pa.RecordBatch]:
        """Keep text dictionary-encoded and batches small, since a small file may hold very much."""
        metadata = pyarrow.parquet.read_metadata(self._file)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        row_bytes = max((group.total_byte_size / max(group.num_rows, 1) for group in groups), default=0)
        size = min(CHUNK_ROWS, MAX_CELLS * 8 / max(8 * metadata.num_columns, row_bytes, 1))
        texts = list(range(metadata.num_columns))  # every leaf, nested or not: only text is affected
        options = {"pre_buffer": False, "buffer_size": 1 << 16, "page_checksum_verification": True}
        parquet = pyarrow.parquet.ParquetFile(self._file, metadata=metadata, read_dictionary=texts, **options)
        self._total = metadata.num_rows
        yield from parquet.iter_batches(max(int(size), 1), use_threads=False)

    def seek(self, bookmark: Bookmark) -> bool:
        self._skip = bookmark["rows"]
        return bookmark["checksum"] == self._checksum

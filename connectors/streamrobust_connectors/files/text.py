"""Delimited text and JSON as chunks of Arrow batches."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..dialect import Reading
from ..formats import delimited
from ..formats.lines import LineReader
from ..formats.messages import MAX_CELLS, MAX_MESSAGE_BYTES, decode_messages
from ..formats.metrics import METRIC_FORMATS, SAMPLE_MESSAGES, decode_samples, metric_format
from ..formats.sniffing import Dialect, sniff
from ..ports import Bookmark, Chunk, Letter
from ..protocol import Batch, Reject, StreamError
from .base import FileSource

SAMPLE_LINES = 200  # from which the dialect is judged
SAMPLE_BYTES = 1 << 20  # or fewer lines, when they are very long


class TextSource(FileSource):
    """Tables and messages in lines. A file may have grown since its bookmark, but not otherwise changed."""

    def __init__(self, file: io.BufferedReader, reading: Reading) -> None:
        super().__init__(file, reading)
        self._lines = LineReader(self._unzipped, reading.encoding, live=self.live)

    def metric_format(self, key: str | None) -> str | None:
        lines = self._lines
        while not lines.ended and len(lines.pending) < SAMPLE_LINES and not _has_content(lines.pending):
            lines.fill()
        if found := metric_format(lines.pending[:SAMPLE_MESSAGES].to_pylist(), key):
            self.reading = replace(self.reading, format=found)
        return found

    @cached_property
    def _dialect(self) -> Dialect | None:
        """The layout of a table, or None for a message on each line."""
        if self.reading.format in METRIC_FORMATS:
            return None
        lines, wanted = self._lines, SAMPLE_LINES + (self.reading.header_line or 0)
        while True:
            sample, complete = _sample(lines.pending[:wanted], self.reading.encoding)
            complete |= lines.ended or len(sample) == wanted
            if complete or (
                self.live and "".join(sample).strip()
            ):  # A pipe may give no more for a long time.
                if self._is_json(sample):
                    return None
                if dialect := sniff(sample, self.reading, complete=complete):
                    self.notes += dialect.notes
                    lines.skip_to(dialect.skipped_lines)
                    return dialect
            lines.fill()

    def _is_json(self, sample: list[str]) -> bool:
        text = "".join(sample).strip()
        if not text:
            raise StreamError("it is empty")
        if self._lines.array.is_array or self.reading.format == "csv":
            return bool(self._lines.array.is_array)
        if re.match(r"\{ *\n", text):
            raise StreamError(
                "it is one JSON object, not an array of rows: take them out with jq -c '.NAME[]'"
            )
        named = Path(str(self._file.name).lower().removesuffix(".gz")).suffix in {
            ".jsonl",
            ".ndjson",
            ".json",
        }
        objects = sum(line.lstrip().startswith("{") for line in sample)
        return self.reading.format == "jsonl" or named or text[0] == "{" or 2 * objects > len(sample)

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        dialect, lines = self._dialect, self._lines
        while len(lines.pending) or not lines.ended:
            whole = lines.pending[:-1] if lines.unterminated else lines.pending
            if (found := _find(whole, dialect, max_rows, ended=False)).lines:
                yield self._chunk(found, dialect)
            elif lines.ended:  # in the middle of a line or of a quoted cell, which a writer may yet finish
                found = _find(lines.pending, dialect, max_rows, ended=True)
                yield self._chunk(found, dialect)._replace(provisional=not self.live)
            else:
                lines.fill()

    def _chunk(self, found: delimited.Records, dialect: Dialect | None) -> Chunk:
        if dialect:
            kept = delimited.hold_data(found.texts, dialect)
        else:
            kept = ~pc.match_substring_regex(found.texts, r"^\s*$").to_numpy(zero_copy_only=False)
        texts = found.texts if kept.all() else found.texts.filter(kept)
        numbers = self._lines.taken + 1 + found.starts[kept]
        first, positions = self.rows_before + self.rows, self._number(len(texts))
        self._lines.take(found.lines)

        def letter(reject: Reject) -> Letter:
            row, line = reject.position, int(numbers[reject.position - first])
            text = texts[row - first].as_py().removesuffix(b"\n").decode(errors="backslashreplace")
            record = {"row": row, "cause": reject.cause, "text": text}
            if self._lines.array.is_array:
                return Letter(f"item {line}", record)
            return Letter(f"line {line}", {"row": row, "line": line} | record)

        batches: Iterable[Batch]
        if dialect:
            batches = [delimited.parse(texts, positions, dialect)]
        else:
            messages, format = pc.binary_slice(texts, 0, -1).to_pylist(), self.reading.format
            batches = (
                decode_samples(messages, positions, format)
                if format in METRIC_FORMATS
                else decode_messages(messages, positions)
            )
        bookmark = {"rows": self.rows, "lines": self._lines.taken, "checksum": self._lines.checksum}
        return Chunk(batches, bookmark, letter, self._share(), lag=0 if self._lines.is_drained() else None)

    def seek(self, bookmark: Bookmark) -> bool:
        _ = self._dialect  # judged from the top of the file, as it was the first time
        self._lines.skip_to(bookmark.get("lines", 0))
        return (self._lines.taken, self._lines.checksum) == (bookmark.get("lines"), bookmark["checksum"])


def _has_content(lines: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(lines, r"^\s*[^\s#]")).as_py())


def _find(lines: pa.Array, dialect: Dialect | None, max_rows: int, *, ended: bool) -> delimited.Records:
    if dialect:
        limit = min(max_rows, MAX_CELLS // len(dialect.names))
        return delimited.find_records(lines, dialect.delimiter, limit, ended=ended)
    texts = lines[:max_rows]
    return delimited.Records(texts, np.arange(len(texts)), len(texts))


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
                f"line {number} is not {encoding.upper()} text: pass --encoding, such as cp1252 or utf-16"
            ) from None
        size += len(line)
        if size > SAMPLE_BYTES and number > 4:
            return sample, True
    return sample, False

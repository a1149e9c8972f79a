"""Files of metrics that are not cut into lines: OTLP as Protobuf or indented, and Prometheus's answers."""

import io
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

import pyarrow as pa

from ..dialect import Reading
from ..formats.lines import BLOCK_BYTES, has_more
from ..formats.messages import MAX_MESSAGE_BYTES
from ..formats.metrics import BATCH_SAMPLES, METRIC_FORMATS, decode_samples, otlp, prometheus
from ..formats.metrics.samples import Sample, sample_table
from ..ports import Bookmark, Chunk, Letter
from ..protocol import Reject, StreamError
from .base import FileSource
from .tables import TableSource

MAX_DOCUMENT_BYTES = 256 << 20  # ten million points, which are sorted in memory
_LENGTH_BYTES = 4
_ZSTD = b"\x28\xb5\x2f\xfd"
_FRAME = re.compile(rb"\x00...(?:%s|%s)" % (otlp.PROTOBUF.pattern, re.escape(_ZSTD)), re.DOTALL)
_INDENTED_OTLP = re.compile(rb'\s*\{ *\r?\n\s*"resourceMetrics"')


def is_framed(start: bytes) -> bool:
    return bool(_FRAME.match(start))


def document_format(start: bytes, encoding: str) -> str | None:
    """Name the format of a file that is one message, from its first bytes."""
    if prometheus.is_answer(text := _as_utf8(start, encoding, "ignore")):
        return "prometheus"
    is_otlp = _INDENTED_OTLP.match(text) or (encoding == "utf-8" and otlp.PROTOBUF.match(start))
    return "otlp" if is_otlp else None


class DocumentSource(TableSource):
    """A file that is one message. Its rows are its samples, in order of time."""

    def metric_format(self, key: str | None) -> str:
        return self._kind

    def _stored_batches(self) -> Iterator[pa.RecordBatch]:
        document = bytearray()
        while len(document) <= MAX_DOCUMENT_BYTES and (block := self._unzipped.read(BLOCK_BYTES)):
            document += block
        if len(document) > MAX_DOCUMENT_BYTES:
            raise StreamError(f"it is one message of more than {MAX_DOCUMENT_BYTES:,} bytes, the limit")
        title, _, decode = METRIC_FORMATS[self._kind]
        message = bytes(document)
        try:
            if not otlp.PROTOBUF.match(message):
                message = _as_utf8(message, self.reading.encoding)
            samples: Iterator[Sample] = map(_whole, decode(message))
            if self._kind != "prometheus":  # whose decoder sorts millions of points at less cost
                samples = iter(sorted(samples, key=attrgetter("time")))
            while some := list(islice(samples, BATCH_SAMPLES)):
                yield sample_table(some)
        except ValueError as error:
            raise StreamError(f"as {title}, {error}") from None


class FramedSource(FileSource):
    """Messages that each follow their length, as the OpenTelemetry Collector's file exporter writes them."""

    def __init__(self, file: io.BufferedReader, reading: Reading) -> None:
        super().__init__(file, reading)
        self._checksum = 0

    def metric_format(self, key: str | None) -> str:
        return "otlp"

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        messages, size = [], 0
        for message in self._messages():
            messages.append(message)
            size += len(message)
            if len(messages) >= max_rows or size >= BLOCK_BYTES or self._is_drained():
                yield self._chunk(messages)
                messages, size = [], 0
        if messages:
            yield self._chunk(messages)

    def _is_drained(self) -> bool:
        return self.endless and not has_more(self._file)

    def _messages(self) -> Iterator[bytes]:
        while prefix := self._unzipped.read(_LENGTH_BYTES):
            if (length := int.from_bytes(prefix)) > MAX_MESSAGE_BYTES:
                raise StreamError(f"it is damaged, or has a message of over {MAX_MESSAGE_BYTES:,} bytes")
            if len(prefix + (message := self._unzipped.read(length))) < _LENGTH_BYTES + length:
                self.notes.append("The last message is cut short, and was left for a later run.")
                return
            self._checksum = zlib.crc32(message, self._checksum)
            yield message

    def _chunk(self, messages: list[bytes]) -> Chunk:
        positions = self._number(len(messages))

        def letter(reject: Reject) -> Letter:
            row, cause = reject
            text = messages[row - positions[0]].decode(errors="backslashreplace")
            return Letter(f"message {row - self.rows_before + 1}", {"row": row, "cause": cause, "text": text})

        batches = decode_samples(list(map(_decompressed, messages)), positions, "otlp")
        lag = 0 if self._is_drained() else None
        return Chunk(batches, {"rows": self.rows, "checksum": self._checksum}, letter, self._share(), lag)

    def seek(self, bookmark: Bookmark) -> bool:
        skipped = sum(1 for _ in islice(self._messages(), bookmark["rows"]))
        return (skipped, self._checksum) == (bookmark["rows"], bookmark["checksum"])


def _as_utf8(text: bytes, encoding: str, errors: str = "strict") -> bytes:
    return text.decode(encoding, errors).removeprefix("\ufeff").encode()


def _whole(found: Sample | str) -> Sample:
    if isinstance(found, str):
        raise ValueError(found)
    return found


def _decompressed(message: bytes) -> bytes:
    """One that is damaged stays as it is, and is then rejected."""
    try:
        compression = "zstd" if message.startswith(_ZSTD) else None
        return bytes(pa.input_stream(pa.py_buffer(message), compression).read(MAX_MESSAGE_BYTES + 1))
    except OSError:
        return message

"""Which kind of source a file or pipe is, by its first bytes."""

import io
import sys
import zlib
from pathlib import Path

from ..dialect import Reading
from ..protocol import StreamError
from ..stopping import StoppableFile
from .base import GZIP, FileSource
from .metrics import DocumentSource, FramedSource, document_format, is_framed
from .tables import TableSource
from .text import TextSource

_SIGNATURES = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}
_ZIP = b"PK\x03\x04"


def open_source(path: str | Path, reading: Reading, *, resumable: bool) -> FileSource:
    """Open a file, or standard input for "-". The format is told by the first bytes, then by the name.

    A table that must be `resumable` is read through once for its checksum.
    """
    piped = str(path) == "-"
    file: io.BufferedReader = io.BufferedReader(
        StoppableFile(sys.stdin.fileno() if piped else path, closefd=not piped)
    )
    start = file.peek(1)
    if start.startswith(GZIP):
        start = zlib.decompressobj(wbits=31).decompress(start, len(start) + 1000)
    if start.startswith(_ZIP):
        file.close()
        raise StreamError("it is a workbook or a zip archive: save or unpack it as CSV")
    kind = reading.format or _SIGNATURES.get(start[:4])
    if kind in ("parquet", "arrow"):
        return TableSource(file, reading, kind, resumable)
    if kind in (None, "otlp") and is_framed(start):
        return FramedSource(file, reading)
    found = document_format(start, reading.encoding)
    if kind == "prometheus" or (found and kind in (None, found)):
        return DocumentSource(file, reading, str(kind or found), resumable)
    return TextSource(file, reading)

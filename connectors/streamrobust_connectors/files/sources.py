"""Which kind of source a file or pipe is, by its first bytes."""

import io
import sys
from pathlib import Path

from ..dialect import Reading, check_reading
from ..protocol import StreamError
from ..stopping import StoppableFile
from .base import FileSource, explained, first_bytes
from .metrics import DocumentSource, FramedSource, document_format, is_framed
from .tables import TableSource
from .text import TextSource

_SIGNATURES = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}
_ZIP = b"PK\x03\x04"


def open_source(path: str | Path, reading: Reading | None = None, *, resumable: bool = True) -> FileSource:
    """Open a file, or standard input for "-". The format is told by the first bytes, then by the name.

    A table that must be `resumable` is read through once for its checksum.
    """
    reading = reading or Reading()
    piped = str(path) == "-"
    name = "standard input" if piped else str(path)
    with explained(name):
        check_reading(reading)
        file: io.BufferedReader = io.BufferedReader(
            StoppableFile(sys.stdin.fileno() if piped else path, closefd=not piped)
        )
        start = first_bytes(file)
        if start.startswith(_ZIP):
            file.close()
            raise StreamError("it is a workbook or a zip archive: save or unpack it as CSV")
        kind = reading.format or _SIGNATURES.get(start[:4])
        if kind in ("parquet", "arrow"):
            return TableSource(name, file, reading, kind, resumable)
        if kind in (None, "otlp") and is_framed(start):
            return FramedSource(name, file, reading)
        found = document_format(start, reading.encoding)
        if kind == "prometheus" or (found and kind in (None, found)):
            return DocumentSource(name, file, reading, str(kind or found), resumable)
        return TextSource(name, file, reading)

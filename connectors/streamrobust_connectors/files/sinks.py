"""Where output goes, and how an earlier result is kept until a new one is complete."""

import os
import shutil
import sys
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from ..formats.encoding import json_lines
from ..job import Progress
from ..ports import Mark, Sink
from ..protocol import StreamError
from .paths import PARTIAL, PREVIOUS, check_writable, holds_result, writing_to
from .writers import TableFile, TextFile

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".jsonl": None, ".ndjson": None, ".json": None}
_TABLES = (".parquet", ".arrow", ".feather")


class StandardOutput(Sink):
    """JSON Lines on standard output. A closed pipe raises BrokenPipeError."""

    def write(self, rows: pa.RecordBatch) -> None:
        with writing_to("standard output"):
            data = memoryview(json_lines(rows))
            while data:
                data = data[os.write(sys.stdout.fileno(), data) :]


class FileSink:
    """Writes a file of any format. An earlier result is replaced only by a run that reaches its end.

    Until then the new output is in NAME.partial. The output of a source that may never end is instead added
    to the earlier lines, where it can be followed; if the source does end, those move to NAME.previous.
    `progress` tells whether the run was stopped, and gets a note if the output is not under its own name.
    """

    def __init__(
        self, path: Path, progress: Progress, mark: Mark | None, extent: Path | None, endless: bool
    ) -> None:
        self._progress = progress
        self._path, self._suffix, self._endless = path, path.suffix.lower(), endless
        self._target = path.resolve() if path.is_symlink() else path  # a link stays a link
        self._draft = Path(f"{self._target}{PARTIAL}")
        self._earlier = path.stat().st_size if mark is None and holds_result(path) else 0
        self._schema: pa.Schema | None = None
        self._file: TextFile | TableFile | None = None
        self._is_drafted = False
        if self._suffix not in (*_DELIMITERS, *_TABLES):
            raise StreamError(f"cannot tell the format of {path}: use .jsonl, .csv, .tsv, .parquet or .arrow")
        if extent and self._suffix in _TABLES:
            raise StreamError(f"{path} could not be resumed after a crash: with --state, use .jsonl or .csv")
        if extent and self._earlier:
            raise StreamError(f"{path} holds output that the checkpoint does not know: move it away first")
        if self._suffix in _DELIMITERS and not self._earlier:
            self._file = TextFile(path, _DELIMITERS[self._suffix], mark["size"] if mark else 0, extent)
            if mark:
                self._file.check(mark)

    def write(self, rows: pa.RecordBatch) -> None:
        self._schema = rows.schema
        with writing_to(self._path):
            if len(rows) and not self._file:
                self._file = self._open_earlier(rows.schema) or self._open_draft()
            if self._file:
                self._file.write(rows)

    def mark(self) -> Mark | None:
        with writing_to(self._path):
            return self._file.mark() if self._file else None

    def close(self, ok: bool) -> None:
        keeps_earlier = bool(self._earlier) and self._progress.stopped
        if not ok or self._schema is None or (keeps_earlier and not self._file):
            with suppress(OSError):
                if self._file:
                    self._file.close()
            return
        with writing_to(self._path):
            with closing(self._file or self._open_draft()) as file:
                file.write(pa.RecordBatch.from_pylist([], self._schema), last=True)
            if keeps_earlier and self._is_drafted:
                self._progress.notes.append(
                    f"{self._path} is left as it was. This run's output is in {self._draft}."
                )
            elif keeps_earlier:
                self._progress.notes.append(
                    f"This run's output was added to the earlier lines of {self._path}."
                )
            elif self._is_drafted or self._earlier:
                self._replace()

    def _open_earlier(self, schema: pa.Schema) -> TextFile | None:
        if not (self._endless and self._suffix in _DELIMITERS):
            return None
        file = TextFile(self._path, _DELIMITERS[self._suffix], self._earlier)
        return file if file.continues_with(schema) else None

    def _open_draft(self) -> TextFile | TableFile:
        self._is_drafted = True
        if self._suffix in _TABLES:
            return TableFile(self._draft, self._suffix)
        return TextFile(self._draft, _DELIMITERS[self._suffix])

    def _replace(self) -> None:
        """Put the new output in place, once it is on the disk."""
        if not self._is_drafted:
            self._draft_added_lines()
        with self._draft.open("r+b") as draft:
            os.fsync(draft.fileno())
        if self._endless and self._earlier:
            previous = self._target.replace(f"{self._target}{PREVIOUS}")
            os.truncate(previous, self._earlier)
            self._progress.notes.append(f"What {self._path} held before is now in {previous}.")
        self._draft.replace(self._target)

    def _draft_added_lines(self) -> None:
        with self._path.open("rb") as both, self._draft.open("wb") as draft:
            draft.write(both.readline() if _DELIMITERS[self._suffix] else b"")
            both.seek(self._earlier)
            shutil.copyfileobj(both, draft)


def open_sink(
    path: str | Path,
    progress: Progress,
    mark: Mark | None = None,
    extent: Path | None = None,
    *,
    endless: bool = False,
) -> Sink:
    """Open a file for output, in the format of its extension, or standard output for "-".

    A file that can be resumed records its size in `extent`. It goes on from its `mark`, dropping what the
    run wrote after it. `endless` says that the source may never end.
    """
    if str(path) == "-":
        return StandardOutput()
    with writing_to(path):
        check_writable(Path(path))
        return FileSink(Path(path), progress, mark, extent, endless)

"""Files, folders and globs, or one pipe, as a stream with a bookmark for each file."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ..dialect import Reading
from ..ports import Bookmark, Chunk, Letter, Source
from ..protocol import Batch, Reject, StreamError
from .base import CHUNK_ROWS, DEAD_LETTERS, FileSource
from .paths import Names, as_paths, list_files, partition_values
from .sources import open_source

MAX_NOTES = 20
PIPE = ""  # stands for a pipe among the names of files


class FileSequence(Source):
    """Files in order of name, whose rows are numbered as those of one file.

    A resumed run reads the files that are new, and the new rows of those that have grown. A file whose size
    and time of change are as when it was read to its end is not opened. One that has been moved, renamed
    or compressed is known by its checksum. A pipe cannot go back, so what it gives is taken to be new.
    """

    def __init__(self, names: Names, reading: Reading | None, *, resumable: bool) -> None:
        self.names, self.notes = as_paths(names), []
        self._reading, self._resumable = reading or Reading(), resumable
        pipes = [path for path in self.names if str(path) == "-" or path.is_fifo() or path.is_char_device()]
        if not self.names or (pipes and len(self.names) > 1):
            raise StreamError("the source must be one pipe, or one or more files")
        self._paths = {PIPE: pipes[0]} if pipes else {str(path.resolve()): path for path in list_files(names)}
        self._several = list(self._paths.values()) != self.names[:1]
        self._partitions = {name: partition_values(path) for name, path in self._paths.items()}
        if columns := dict.fromkeys(chain.from_iterable(self._partitions.values())):
            self.notes.append(f"The folders' names give {', '.join(columns)}, for any flag that names them.")
        self.dead_letters = DEAD_LETTERS
        if self._several:
            self.dead_letters = DEAD_LETTERS.insert(1, pa.field("file", pa.string()))
        self._stamps = {name: _stamp(path) if name else [1] for name, path in self._paths.items()}
        self._bookmarks: dict[str, Bookmark] = {}  # in the order of reading
        self._rows = 0
        self._noted: set[str] = set()
        self._file: FileSource | None = None
        self._open_at: tuple[str, Bookmark | None] | None = None
        # A single file is opened now, so that a bad one is refused before anything else is done.
        self.endless = not self._several and self._open(next(iter(self._paths)), None).endless

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def settings(self) -> dict[str, Any]:
        return asdict(self._reading)

    def metric_format(self, key: str | None) -> str | None:
        """Name the metric format of the first file, if any, and read all of them as that."""
        first = next((name for name in self._paths if self._stamps[name][0]), None)
        if first is None:
            return None
        file = self._open(first, None)
        with _explained(self._paths[first]):
            found = file.metric_format(key)
        if found:
            self._reading = replace(self._reading, format=found)
        return found

    def resume(self, bookmark: Bookmark) -> None:
        self._rows = bookmark["rows"]
        if PIPE in self._paths:
            return
        saved = bookmark["files"]
        self._bookmarks = {name: mark for name, mark in saved.items() if name and Path(name).exists()}
        last = next(reversed(saved), None)
        unlisted = {name: mark for name, mark in saved.items() if name not in self._paths}
        for name in self._paths:
            if name not in saved:
                self._recognise(name, unlisted, last)
            elif not self._is_read(name):
                self._open(name, saved[name])
        if PIPE in unlisted:
            self._open(next(iter(self._paths)), saved[PIPE])  # raises, with the cause

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        unread = [name for name in self._paths if not self._is_read(name)]
        self._note_late()
        total, done = max(sum(self._stamps[name][0] for name in unread), 1), 0
        for name in unread:
            size = self._stamps[name][0]
            if self._several and not size:
                continue
            file = self._open(name, self._bookmarks.get(name))
            with _explained(self._paths[name]):
                for chunk in self._read(name, file, min(max_rows, CHUNK_ROWS)):
                    share = (done + size * (chunk.share or 0)) / total if name else None
                    yield chunk._replace(share=share, provisional=chunk.provisional and name == unread[-1])
            done += size

    def _read(self, name: str, file: FileSource, max_rows: int) -> Iterator[Chunk]:
        file.rows_before = self._rows - file.rows
        for chunk in file.chunks(max_rows):
            self._rows = file.rows_before + file.rows
            self._bookmarks.pop(name, None)
            self._bookmarks[name] = chunk.bookmark
            self._take_notes(name, file)
            chunk = chunk._replace(bookmark={"rows": self._rows, "files": dict(self._bookmarks)})
            if partition := self._partitions[name]:
                chunk = chunk._replace(batches=map(partial(_with_columns, partition), chunk.batches))
            yield _of_one_among_several(chunk, str(self._paths[name])) if self._several else chunk
        self._take_notes(name, file)
        if name in self._bookmarks:
            self._bookmarks[name] = self._bookmarks[name] | {"stamp": self._stamps[name]}

    def _is_read(self, name: str) -> bool:
        return self._bookmarks.get(name, {}).get("stamp") == self._stamps[name]

    def _recognise(self, name: str, unlisted: dict[str, Bookmark], last: str | None) -> None:
        """Give a file the bookmark that it had under another name, if there is one."""
        for old in [old for old in unlisted if old == last or _base_name(old) == _base_name(name)]:
            try:
                self._open(name, unlisted[old])
            except StreamError:
                continue
            self._bookmarks[name] = unlisted.pop(old)
            return

    def _open(self, name: str, bookmark: Bookmark | None) -> FileSource:
        """Open a file at a bookmark, unless it is open there already."""
        if self._file and self._open_at == (name, bookmark):
            return self._file
        self._close()
        with _explained(self._paths[name]):
            self._file = file = open_source(self._paths[name], self._reading, resumable=self._resumable)
            if bookmark and not file.seek(bookmark):
                raise StreamError("it has changed since the checkpoint was saved")
        file.rows, self._open_at = bookmark["rows"] if bookmark else 0, (name, bookmark)
        return file

    def _close(self) -> None:
        if self._file:
            self._file.close()
        self._file = self._open_at = None

    def _take_notes(self, name: str, file: FileSource) -> None:
        """Pass on each note once, since daily files are all alike."""
        for note in file.notes:
            if note not in self._noted and len(self._noted) < MAX_NOTES:
                self._noted.add(note)
                self.notes.append(f"{self._paths[name]}: {note}" if self._several else note)

    def _note_late(self) -> None:
        names = list(self._paths)
        reached = max((i for i, name in enumerate(names) if name in self._bookmarks), default=0)
        if late := [
            name for name in names[:reached] if name not in self._bookmarks and self._stamps[name][0]
        ]:
            self.notes.append(f"{self._paths[late[0]]} came late, so it was read after files that follow it.")


def _of_one_among_several(chunk: Chunk, file: str) -> Chunk:
    """Name the file in dead letters, and allow for other columns in later files."""

    def letter(reject: Reject) -> Letter:
        place, record = chunk.letter(reject)
        return Letter(f"{file}, {place}", record | {"file": file})

    return chunk._replace(batches=map(partial(replace, fixed_columns=False), chunk.batches), letter=letter)


def _with_columns(values: dict[str, str | None], batch: Batch) -> Batch:
    """They are used only on request, since a year, month or day would otherwise be taken for a reading."""
    rows, added = batch.rows, [name for name in values if name not in batch.rows.schema.names]
    for name in added:
        rows = rows.append_column(name, pa.repeat(pa.scalar(values[name], pa.string()), len(batch.positions)))
    return replace(batch, rows=rows, on_request=added)


def _stamp(path: Path) -> list[int]:
    with _explained(path):
        status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _base_name(name: str) -> str:
    return Path(name).name.removesuffix(".gz")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (StreamError, OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise StreamError(f"cannot read {'standard input' if str(path) == '-' else path}: {cause}") from None

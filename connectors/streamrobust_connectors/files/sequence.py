"""Files, folders and globs as one stream, with a bookmark for each file."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ..dialect import Reading
from ..ports import Bookmark, Chunk, Letter, Source
from ..protocol import Batch, Reject, StreamError
from .base import DEAD_LETTERS, PIPE, FileSource, explained
from .paths import Names, as_paths, list_files, partition_values
from .sources import open_source

MAX_NOTES = 20


class FileSequence(Source):
    """Files in order of name, whose rows are numbered as those of one file.

    A resumed run reads the files that are new, and the new rows of those that have grown. A file whose size
    and time of change are as when it was read to its end is not opened. One that has been moved, renamed
    or compressed is known by its checksum.
    """

    def __init__(self, names: Names, reading: Reading, *, resumable: bool) -> None:
        self.notes: list[str] = []
        self._reading, self._resumable = reading, resumable
        self._paths = {str(path.resolve()): path for path in list_files(names)}
        self._several = list(self._paths.values()) != as_paths(names)[:1]
        self._partitions = {name: partition_values(path) for name, path in self._paths.items()}
        if columns := dict.fromkeys(chain.from_iterable(self._partitions.values())):
            self.notes.append(f"The folders' names give {', '.join(columns)}, for any flag that names them.")
        self.dead_letters = DEAD_LETTERS
        if self._several:
            self.dead_letters = DEAD_LETTERS.insert(1, pa.field("file", pa.string()))
        self._stamps = {name: _stamp(path) for name, path in self._paths.items()}
        self._bookmarks: dict[str, Bookmark] = {}  # in the order of reading
        self._rows = 0
        self._noted: set[str] = set()
        self._file: FileSource | None = None
        self._open_name: str | None = None
        if not self._several:
            self._open(next(iter(self._paths)), None)  # a bad one is refused before anything else is done

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def settings(self) -> dict[str, Any]:
        return asdict(self._reading)

    def metric_format(self, key: str | None) -> str | None:
        first = next((name for name in self._paths if self._stamps[name][0]), None)
        return self._open(first, None).metric_format(key) if first else None

    def read_as(self, format: str) -> None:
        self._reading = replace(self._reading, format=format)
        self._close()

    def resume(self, bookmark: Bookmark) -> None:
        self._rows = bookmark["rows"]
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
            for chunk in self._read(name, max_rows, is_last=name == unread[-1]):
                yield chunk._replace(share=(done + size * (chunk.share or 0)) / total)
            done += size

    def _read(self, name: str, max_rows: int, *, is_last: bool) -> Iterator[Chunk]:
        file = self._open(name, self._bookmarks.get(name))
        file.rows_before = self._rows - file.rows
        for chunk in file.chunks(max_rows):
            self._rows = file.rows_before + file.rows
            self._bookmarks.pop(name, None)
            self._bookmarks[name] = chunk.bookmark
            self._take_notes(file)
            chunk = chunk._replace(
                bookmark={"rows": self._rows, "files": dict(self._bookmarks)},
                provisional=chunk.provisional and is_last,
            )
            if partition := self._partitions[name]:
                chunk = chunk._replace(batches=map(partial(_with_columns, partition), chunk.batches))
            yield _of_one_among_several(chunk, file.name) if self._several else chunk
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
        if self._file and self._open_name == name and self._file.resumed_from == bookmark:
            return self._file
        self._close()
        self._file = open_source(self._paths[name], self._reading, resumable=self._resumable)
        if bookmark:
            self._file.resume(bookmark)
        self._open_name = name
        return self._file

    def _close(self) -> None:
        if self._file:
            self._file.__exit__()
        self._file = self._open_name = None

    def _take_notes(self, file: FileSource) -> None:
        """Pass on each note once, since daily files are all alike."""
        for note in file.notes:
            if note not in self._noted and len(self._noted) < MAX_NOTES:
                self._noted.add(note)
                self.notes.append(f"{file.name}: {note}" if self._several else note)

    def _note_late(self) -> None:
        names = list(self._paths)
        reached = max((i for i, name in enumerate(names) if name in self._bookmarks), default=0)
        if late := [
            name for name in names[:reached] if name not in self._bookmarks and self._stamps[name][0]
        ]:
            self.notes.append(f"{self._paths[late[0]]} came late, so it was read after files that follow it.")


def open_stream(names: Names, reading: Reading | None, *, resumable: bool) -> FileSource | FileSequence:
    """Open one pipe, "-" for standard input, or any number of files, folders and globs."""
    paths = as_paths(names)
    pipes = [path for path in paths if str(path) == "-" or path.is_fifo() or path.is_char_device()]
    if not paths or (pipes and len(paths) > 1):
        raise StreamError("the source must be one pipe, or one or more files")
    if pipes:
        return open_source(pipes[0], reading, resumable=resumable)
    return FileSequence(paths, reading or Reading(), resumable=resumable)


def _of_one_among_several(chunk: Chunk, file: str) -> Chunk:
    """Name the file in dead letters, and allow for other columns in later files."""

    def letter(batch: Batch, reject: Reject) -> Letter:
        place, record = chunk.letter(batch, reject)
        return Letter(f"{file}, {place}", record | {"file": file})

    return chunk._replace(batches=map(partial(replace, fixed_columns=False), chunk.batches), letter=letter)


def _with_columns(values: dict[str, str | None], batch: Batch) -> Batch:
    """They are used only on request, since a year, month or day would otherwise be taken for a reading."""
    rows, added = batch.rows, [name for name in values if name not in batch.rows.schema.names]
    for name in added:
        rows = rows.append_column(name, pa.repeat(pa.scalar(values[name], pa.string()), len(batch.positions)))
    return replace(batch, rows=rows, on_request=added)


def _stamp(path: Path) -> list[int]:
    with explained(str(path)):
        status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _base_name(name: str) -> str:
    return Path(name).name.removesuffix(".gz")

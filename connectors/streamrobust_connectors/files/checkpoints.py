"""A state folder: one SQLite file, in which a checkpoint is one transaction."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import filelock
import msgspec

from streamrobust.saving.migrations.connectors import CHECKPOINT
from streamrobust.saving.versions import version_of

from ..protocol import StreamError
from ..saved import up_to_date
from .paths import writing_to

FILE_NAME = "checkpoint.db"
LEDGER_NAME = "notifications"
WAIT_SECONDS = 600  # a run and a reader of its checkpoint take turns

_TABLES = """
    CREATE TABLE checkpoint (version INTEGER, record BLOB, head BLOB, checksum INTEGER);
    CREATE TABLE parts (name TEXT PRIMARY KEY, data BLOB);
    INSERT INTO checkpoint VALUES (NULL, NULL, NULL, NULL);
"""


class Checkpoint(msgspec.Struct):
    """What the driver wants to remember, as JSON values, and the head of the processor's state."""

    record: dict[str, Any]
    head: bytes

    _migrations = CHECKPOINT


class StateFolder:
    """The latest checkpoint of a run. Entering it locks the folder against other runs.

    The checkpoint lists the checksum of every part, and has one of its own, so any damage is noticed.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._file = self.path / FILE_NAME
        self._lock = filelock.FileLock(self.path / "lock", blocking=False)
        self._checksums: dict[str, int] = {}

    def __enter__(self) -> Self:
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise StreamError(f"another run is using the state in {self.path}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def extent(self, role: str) -> Path:
        """Return the file in which an output records how far it has been written."""
        return self.path / f"{role}.size"

    def ledger(self) -> bytes | None:
        """Return what the notifier last saved. It is kept apart, so that no page waits for the models."""
        file = self.path / LEDGER_NAME
        return file.read_bytes() if file.exists() else None

    def save_ledger(self, ledger: bytes) -> None:
        draft = self.path / f"{LEDGER_NAME}.new"
        with writing_to(self.path):
            with draft.open("wb") as file:
                file.write(ledger)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path / LEDGER_NAME)

    @contextmanager
    def load(self) -> Iterator[tuple[Checkpoint | None, Iterator[tuple[str, bytes]]]]:
        """Give the checkpoint, or None if there is none yet, and its parts one at a time."""
        if not self._file.exists():
            yield None, iter(())
            return
        with self._reading(), closing(sqlite3.connect(self._file, WAIT_SECONDS)) as database:
            database.execute("BEGIN")
            yield self._checkpoint(database), self._parts(database)

    def save(self, checkpoint: Checkpoint, parts: Iterable[tuple[str, bytes | None]] = ()) -> None:
        """Replace the checkpoint and the given parts, all or nothing. A part of None is deleted."""
        first = not self._file.exists()
        file = self._file.with_suffix(".new") if first else self._file
        checksums = dict(self._checksums)
        try:
            if first:
                file.unlink(missing_ok=True)
            with closing(sqlite3.connect(file, WAIT_SECONDS)) as database, database:
                database.executescript(_TABLES if first else "")
                for name, data in parts:
                    if data is None:
                        database.execute("DELETE FROM parts WHERE name = ?", (name,))
                        checksums.pop(name, None)
                    else:
                        database.execute("REPLACE INTO parts VALUES (?, ?)", (name, data))
                        checksums[name] = zlib.crc32(data)
                record = json.dumps([checkpoint.record, checksums]).encode()
                database.execute(
                    "UPDATE checkpoint SET version = ?, record = ?, head = ?, checksum = ?",
                    (version_of(Checkpoint), record, checkpoint.head, zlib.crc32(record + checkpoint.head)),
                )
            file.replace(self._file)
        except (sqlite3.Error, OSError) as error:
            raise StreamError(f"cannot save a checkpoint in {self.path}: {error}") from None
        self._checksums = checksums

    def _checkpoint(self, database: sqlite3.Connection) -> Checkpoint:
        match database.execute("SELECT version, record, head, checksum FROM checkpoint").fetchall():
            case [(int(version), bytes(record), bytes(head), checksum)] if version > 0 and (
                zlib.crc32(record + head) == checksum
            ):
                values, self._checksums = json.loads(record)
                return Checkpoint(up_to_date(Checkpoint, version, values, str(self._file)), head)
        raise sqlite3.DatabaseError("its checksum is wrong")

    def _parts(self, database: sqlite3.Connection) -> Iterator[tuple[str, bytes]]:
        for name, checksum in self._checksums.items():
            match database.execute("SELECT data FROM parts WHERE name = ?", (name,)).fetchall():
                case [(bytes(data),)] if zlib.crc32(data) == checksum:
                    yield name, data
                case _:
                    raise sqlite3.DatabaseError(f"the part {name!r} is missing or altered")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise StreamError(f"the checkpoint {self._file} is damaged: {error}") from None

"""One run of a processor on one stream: its batches, checkpoints and pages, and how far it has come."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from .files.checkpoints import Checkpoint, StateFolder
from .notify import Notifier
from .notify.follower import Follower, open_ledger
from .notify.outbox import Deliveries
from .ports import Bookmark, Chunk, Sink, Source
from .protocol import ADJUSTABLE, Processor, StreamError, check_settings

CHECKPOINT_ROWS = 1_000_000  # a few seconds of work
CHECKPOINT_SECONDS = 60  # a slow stream would otherwise go unsaved for days
PAGED_SHARE = 0.1  # At most this share of the time goes into the checkpoints that follow pages.


@dataclass
class Progress:
    """How far a run has come.

    Attributes
    ----------
    rows, rejected
        The rows read, and the bad ones among them.
    resumed, resumed_rejected
        How many of each were read by earlier runs.
    share
        How much of the source has been read, from 0 to 1, if its size is known.
    lag
        How many rows are waiting to be read, if the source can tell.
    checkpoint_time
        When state was last saved, in seconds since 1970.
    stopped
        Whether a signal ended the run.
    notes
        What the reader skipped or guessed, and where output went that is not under its own name.
    partitions
        The partitions that a worker of a group holds now, or None if the run is no such worker.
    processors
        The processors that run now: by partition in such a worker, and otherwise the one under None.
    deliveries
        How notification is going, for each receiver.
    """

    rows: int = 0
    rejected: int = 0
    resumed: int = 0
    share: float | None = None
    lag: int | None = None
    checkpoint_time: float | None = None
    stopped: bool = False
    notes: list[str] = field(default_factory=list)
    resumed_rejected: int = 0
    partitions: Sequence[int] | None = None
    processors: Mapping[int | None, Processor] = field(default_factory=dict, repr=False)
    deliveries: Sequence[Deliveries] = ()


class Job:
    """The order of writes and checkpoints that makes a crash at any point harmless.

    Output is made durable first, and the checkpoint that records its length second. A resumed run cuts the
    output back to that length, and the processor, being deterministic, writes the rest again.
    """

    def __init__(self, processor: Processor, source: Source, folder: StateFolder | None) -> None:
        self.sinks: dict[str, Sink] = {}
        self.progress = Progress(notes=source.notes, processors={None: processor})
        self._follower: Follower | None = None
        self._processor = processor
        self._source = source
        self._folder = folder
        self._settings: dict[str, Any] = {}
        self._bookmark: Bookmark | None = None
        self._claimed = self._sealed = False
        self._saved_rows = self._last_chunk_rows = 0
        self._saved_at, self._saving_seconds = time.monotonic(), 0.0
        self._has_paged = False

    def resume(self, outputs: Mapping[str, str | Path | Sink]) -> dict[str, Any]:
        """Take back the checkpoint, if there is one, and return the marks of the outputs."""
        if not self._folder:
            return {}
        names = {role: path.name if (path := file_of(output)) else None for role, output in outputs.items()}
        self._settings = self._processor.settings() | self._source.settings() | names
        with self._folder.load() as (checkpoint, parts):
            if checkpoint is None:
                return {}
            record, saved = checkpoint.record, checkpoint.record["settings"]
            marks = {role: record["marks"].get(role) for role in names if saved.get(role) == names[role]}
            if record["bookmark"] is None:
                return marks
            if any(
                saved.get(it) != self._settings[it]
                for it in self._settings.get(ADJUSTABLE, ())
                if it in saved
            ):
                saved = saved | names  # other settings may give other columns, which need a new file
            check_settings(saved, self._settings, str(self._folder.path))
            self._source.resume(record["bookmark"])
            self._processor.restore(checkpoint.head, parts)
        self._bookmark, self._claimed = record["bookmark"], len(marks) == len(names)
        self._saved_rows = self.progress.rows = self.progress.resumed = record["rows"]
        self.progress.rejected = self.progress.resumed_rejected = record["rejected"]
        return marks

    def attach_follower(self, notifier: Notifier) -> Follower:
        """Start to send on the incidents of the resumed processor, and what earlier runs left unsent."""
        folder = self._folder
        ledger = open_ledger(folder.ledger(), str(folder.path)) if folder else None
        store = folder.save_ledger if folder else None
        self._follower = notifier.follow(self._processor, ledger, endless=self._source.endless, store=store)
        self._follower.dispatch()
        self.progress.deliveries = notifier.deliveries
        return self._follower

    def process(self, chunk: Chunk, on_reject: Callable[[str, str], None] | None) -> None:
        self._claim_outputs()
        if chunk.provisional and self._folder:
            self._seal()
        self._last_chunk_rows = 0
        for batch in chunk.batches:
            output, rejects = self._processor.process(batch)
            self.sinks["out"].write(self._source.locate(output))
            letters = [chunk.letter(reject) for reject in rejects]
            self._write_dead_letters([letter.record for letter in letters])
            if on_reject:
                for letter, reject in zip(letters, rejects, strict=True):
                    on_reject(letter.place, reject.cause)
            self._last_chunk_rows += len(batch.positions) + len(batch.rejects)
            if self._follower:
                self._follower.collect()
        self._bookmark = chunk.bookmark
        self.progress.rows += self._last_chunk_rows
        self.progress.share, self.progress.lag = chunk.share, chunk.lag
        if self._follower:
            self._has_paged |= self._follower.commit(self.progress.rows, chunk.lag) and self._source.endless

    def checkpoint_is_due(self, every: int) -> bool:
        """Tell whether another chunk like the last would leave too much unsaved.

        A page is saved soon: a pipe cannot be read again, and its incident must go on under the same id.
        """
        unsaved = self.progress.rows - self._saved_rows
        seconds = self._saving_seconds / PAGED_SHARE if self._has_paged else CHECKPOINT_SECONDS
        age = time.monotonic() - self._saved_at
        return unsaved + self._last_chunk_rows > every or age >= min(seconds, CHECKPOINT_SECONDS)

    def checkpoint(self, *, always: bool = False) -> None:
        if self._folder and not self._sealed and (always or self.progress.rows > self._saved_rows):
            started, self._has_paged = time.monotonic(), False
            head, changed = self._processor.snapshot()
            parts = ((name, self._processor.part(name)) for name in changed)
            self._folder.save(Checkpoint(self._record(), head), parts)
            self._saved_rows, self._saved_at = self.progress.rows, time.monotonic()
            self._saving_seconds = self._saved_at - started
            self.progress.checkpoint_time = time.time()

    def end(self, *, stopped: bool) -> None:
        """Save the state, then write the closing lines: a run that goes on from here takes them back."""
        self.progress.stopped = stopped
        last = None if stopped else self._processor.finish().output
        self.checkpoint()
        if last is not None:
            self.sinks["out"].write(self._source.locate(last))
            self._write_dead_letters([])
            if self._follower:
                if not self._folder:  # Otherwise the rows that were held back wait for the next run.
                    self._follower.collect()
                self._follower.commit(self.progress.rows, lag=0)

    def _seal(self) -> None:
        """Save for the last time, unless the run would fail here: then its settings must stay free."""
        try:
            self._processor.finish()
        except StreamError:
            pass
        else:
            self.checkpoint()
        self._sealed = True

    def _claim_outputs(self) -> None:
        """Record the empty outputs as this run's own, so that it may cut them back after an early crash."""
        if self._folder and not self._claimed:
            if self._bookmark is None:
                self._folder.save(Checkpoint(self._record(), b""))
            else:
                self.checkpoint(always=True)
            self._claimed = True

    def _write_dead_letters(self, letters: list[dict[str, Any]]) -> None:
        self.progress.rejected += len(letters)
        if "dead_letter" in self.sinks:
            self.sinks["dead_letter"].write(pa.RecordBatch.from_pylist(letters, self._source.dead_letters))

    def _record(self) -> dict[str, Any]:
        return {
            "settings": self._settings,
            "bookmark": self._bookmark,
            "rows": self.progress.rows,
            "rejected": self.progress.rejected,
            "marks": {role: sink.mark() for role, sink in self.sinks.items()},
        }


def file_of(output: str | Path | Sink | None) -> Path | None:
    return Path(output) if isinstance(output, str | Path) and str(output) != "-" else None

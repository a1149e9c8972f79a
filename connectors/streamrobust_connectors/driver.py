"""Drive a processor from a file, a pipe or Python, with dead letters and checkpoints."""

import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .dialect import Reading
from .files.base import FileSource
from .files.checkpoints import Checkpoint, StateFolder
from .files.paths import Names, check_apart, check_not_read
from .files.sequence import open_stream
from .files.sinks import FileSink, open_sink
from .formats.columns import flatten
from .labelled import WithLabels
from .notify import Notifier
from .notify.follower import Follower, open_ledger
from .notify.outbox import Deliveries
from .ports import Bookmark, Chunk, Sink, Source
from .protocol import ADJUSTABLE, Batch, Processor, Reject, StreamError, check_settings
from .stopping import Stopper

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
    notes: Sequence[str] = ()
    resumed_rejected: int = 0
    partitions: Sequence[int] | None = None
    deliveries: Sequence[Deliveries] = ()


def run(
    processor: Processor,
    source: Names | Source,
    out: str | Path | Sink,
    *,
    labels: Names | Source | None = None,
    reading: Reading | None = None,
    dead_letter: str | Path | Sink | None = None,
    state: str | Path | None = None,
    checkpoint_every: int = CHECKPOINT_ROWS,
    stop: threading.Event | None = None,
    notifier: Notifier | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_reject: Callable[[str, str], None] | None = None,
) -> Progress:
    """Feed files or a pipe to a new processor, until it ends or Ctrl-C or SIGTERM comes.

    Parameters
    ----------
    source
        A file, a folder, a glob or a list of them, read in order of name, or "-" for standard input.
    labels
        Further files, with the labels of a `Learner` that was made with `labels=True`.
    out, dead_letter
        Paths, or "-" for standard output. A bad row goes to `dead_letter` with its line and cause.
    state
        A folder for checkpoints. If it holds one, the run goes on from there, and the output files end up
        as an unbroken run would have left them.
    checkpoint_every
        The most rows between two checkpoints.
    stop
        Set it from another thread to stop after the batch in hand, as Ctrl-C does.
    notifier
        Sends a monitor's outages on. With `state`, what is not yet delivered is kept there.
    on_progress
        Called after each batch.
    on_reject
        Called with the place and the cause of each bad row.
    """
    with ExitStack() as stack:
        outputs = {"out": out} | ({"dead_letter": dead_letter} if dead_letter else {})
        written = [path for path in map(_file, [*outputs.values(), state]) if path]
        if isinstance(source, str | Path | Sequence):
            for path in written:
                check_not_read(path, source)
            source = stack.push(open_stream(source, reading, resumable=state is not None))
        _check_distinct(source, written)
        if isinstance(labels, str | Path | Sequence):
            for path in written:
                check_not_read(path, labels)
            alike = reading and replace(reading, format=None)
            labels = stack.push(open_stream(labels, alike, resumable=state is not None))
        source = WithLabels(source, labels) if labels else source
        folder = stack.enter_context(StateFolder(state)) if state else None
        job = _Job(processor, source, folder)
        try:
            marks = job.resume(outputs)
        except StreamError as error:
            raise StreamError(f"{error}; to start afresh, use a new state folder") from None
        if notifier:
            stack.callback(job.notify(notifier).release)
            stack.callback(notifier.drain)
        for role, output in outputs.items():
            if isinstance(output, str | Path):
                extent, endless = folder.extent(role) if folder else None, getattr(source, "endless", False)
                output = open_sink(output, mark=marks.get(role), extent=extent, endless=endless)
            job.sinks[role] = output
            stack.push(_closer(output, job.progress))
        stopper = stack.enter_context(Stopper())
        for chunk in stopper.until_stopped(source.chunks(checkpoint_every)):
            job.process(chunk, on_reject)
            if chunk.save or job.checkpoint_is_due(checkpoint_every):
                job.checkpoint(always=chunk.save)
            if on_progress:
                on_progress(job.progress)
            if stop and stop.is_set():
                break
        job.end(stopped=stopper.requested or bool(stop and stop.is_set()))
        return job.progress


def transform(
    processor: Processor,
    batches: Iterable[pa.RecordBatch] | pa.Table,
    *,
    on_reject: Callable[[Reject], None] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Feed record batches to a new processor, and yield its output as soon as there is any.

    A table, a single batch, or a pandas or polars frame will do too.
    A stream that gives no lines yields one empty batch. Bad rows go to `on_reject`, or raise warnings.
    """
    if hasattr(batches, "__arrow_c_stream__") and not isinstance(batches, pa.RecordBatchReader):
        batches = pa.RecordBatchReader.from_stream(batches)
    position = lines = 0
    for rows in batches:
        result = processor.process(Batch(flatten(rows), position + np.arange(len(rows))))
        position += len(rows)
        for reject in result.rejects:
            if on_reject:
                on_reject(reject)
            else:
                warnings.warn(f"row {reject.position} was left out: {reject.cause}", stacklevel=2)
        if len(result.output):
            lines += len(result.output)
            yield result.output
    if len(last := processor.finish().output) or not lines:
        yield last


class _Job:
    """The order of writes and checkpoints that makes a crash at any point harmless.

    Output is made durable first, and the checkpoint that records its length second. A resumed run cuts the
    output back to that length, and the processor, being deterministic, writes the rest again.
    """

    def __init__(self, processor: Processor, source: Source, folder: StateFolder | None) -> None:
        self.sinks: dict[str, Sink] = {}
        self.progress = Progress(notes=source.notes)
        self._endless = getattr(source, "endless", False)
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
        names = {role: path.name if (path := _file(output)) else None for role, output in outputs.items()}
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

    def notify(self, notifier: Notifier) -> Follower:
        """Start to send on the incidents of the resumed processor, and what earlier runs left unsent."""
        folder = self._folder
        ledger = open_ledger(folder.ledger(), str(folder.path)) if folder else None
        store = folder.save_ledger if folder else None
        self._follower = notifier.follow(self._processor, ledger, endless=self._endless, store=store)
        self._follower.publish()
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
            letters = [chunk.letter(batch, reject) for reject in rejects]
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
            self._has_paged |= self._follower.commit(self.progress.rows, chunk.lag) and self._endless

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


def _file(output: str | Path | Sink | None) -> Path | None:
    return Path(output) if isinstance(output, str | Path) and str(output) != "-" else None


def _check_distinct(source: Source, written: list[Path]) -> None:
    for i, path in enumerate(written):
        if isinstance(source, FileSource) and source.is_file(path):
            raise StreamError(f"{path} is the input, so it cannot be written to")
        check_apart(path, *written[i + 1 :])


def _closer(sink: Sink, progress: Progress) -> Callable[..., None]:
    def close(error: object, *_: object) -> None:
        if isinstance(sink, FileSink):
            sink.stopped = progress.stopped
        sink.close(error is None)
        if isinstance(sink, FileSink) and sink.note:
            progress.notes = [*progress.notes, sink.note]

    return close

"""Drive a processor from a file, a pipe or Python, with dead letters and checkpoints."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from .dialect import Reading
from .files.checkpoints import StateFolder
from .files.paths import Names, check_apart, check_not_read
from .files.sequence import FileSequence
from .files.sinks import open_sink
from .formats.columns import flatten
from .job import CHECKPOINT_ROWS, Job, Progress, file_of
from .labelled import WithLabels
from .notify import Notifier
from .ports import Sink, Source
from .protocol import Batch, Processor, Reject, StreamError
from .stopping import Stopper

TABLE_CELLS = 1 << 22  # A table is fed in batches of about 32 MB.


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
        written = [path for path in map(file_of, [*outputs.values(), state]) if path]
        for index, path in enumerate(written):
            check_apart(path, *written[index + 1 :])

        def opened(source: Names | Source, reading: Reading | None) -> Source:
            if isinstance(source, str | Path | Sequence):
                source = FileSequence(source, reading, resumable=state is not None)
            if isinstance(source, FileSequence):
                stack.push(source)
                for path in written:
                    check_not_read(path, source.names)
            return source

        source = opened(source, reading)
        if labels:
            source = WithLabels(source, opened(labels, reading and replace(reading, format=None)))
        folder = stack.enter_context(StateFolder(state)) if state else None
        job = Job(processor, source, folder)
        try:
            marks = job.resume(outputs)
        except StreamError as error:
            raise StreamError(f"{error}; to start afresh, use a new state folder") from None
        if notifier:
            stack.callback(job.attach_follower(notifier).detach)
            stack.callback(notifier.drain)
        for role, output in outputs.items():
            if isinstance(output, str | Path):
                extent = folder.extent(role) if folder else None
                output = open_sink(output, job.progress, marks.get(role), extent, endless=source.endless)
            job.sinks[role] = output
            stack.push(lambda error, *_, sink=output: sink.close(error is None))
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
    if isinstance(batches, pa.Table) and "dictionary" not in str(batches.schema.types):
        batches = _large_batches(batches)  # Arrow cannot join all chunks that have dictionaries of their own.
    elif hasattr(batches, "__arrow_c_stream__") and not isinstance(batches, pa.RecordBatchReader):
        batches = pa.RecordBatchReader.from_stream(batches)
    position = lines = 0
    for rows in batches:
        result = processor.process(Batch(flatten(rows), position + np.arange(len(rows))))
        position += len(rows)
        for reject in result.rejects:
            if on_reject:
                on_reject(reject)
            else:
                warnings.warn(f"row {reject.position} was not used in full: {reject.cause}", stacklevel=2)
        if len(result.output):
            lines += len(result.output)
            yield result.output
    if len(last := processor.finish().output) or not lines:
        yield last


def _large_batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Cut a table by its size, however it is stored. A processor's threads are idle between two batches."""
    size = max(1, TABLE_CELLS // max(table.num_columns, 1))
    for start in range(0, len(table), size):
        yield from table.slice(start, size).combine_chunks().to_batches()

"""From flags to a running stream, with its progress and its summary."""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import typer

import streamrobust_connectors
from streamrobust_connectors import Processor, Progress, StreamError
from streamrobust_connectors.files import paths
from streamrobust_connectors.notify import Notifier
from streamrobust_connectors.ports import Sink

from . import kafka, sources
from .options import StreamOptions
from .terminal import Display

STOPPED, PIPE_CLOSED = 130, 141  # the statuses by which shells know Ctrl-C and a closed pipe
SUMMARY_SHARE = 0.01  # of the time, at most, goes into the summaries that the dashboard shows


class Saving(NamedTuple):
    """Where to save models at the end of a run, and what writes those of its processors to a path."""

    path: Path
    write: Callable[[list[Any], Path], None]


def run(
    make_processor: Callable[[], Processor],
    options: StreamOptions,
    *,
    observers: Sequence[Callable[[Progress], None]] = (),
    sink: Sink | None = None,
    save: Saving | None = None,
    notifier: Notifier | None = None,
    on_summary: Callable[[list[str]], None] | None = None,
) -> Progress:
    """Run a stream to its end, with progress and then a summary.

    `sink` takes the place of the flag's.
    `save` gets the processors: one, or from topic to topic one for each partition held at the end.
    `on_summary` gets the summary so far, now and then, and with it the causes of the first bad rows.
    """
    sources.check(options)
    if save:
        check_result(save.path, options)
    made: WeakValueDictionary[int, Processor] = WeakValueDictionary()  # a partition's goes with it
    numbers = itertools.count()

    def make() -> Processor:
        made[next(numbers)] = processor = make_processor()
        return processor

    try:
        processor = make_processor() if kafka.is_used(options) else make()
    except ValueError as error:
        raise StreamError(str(error)) from None
    started = next_summary = time.monotonic()
    with Display() as display, kafka.messages_on(display, "streamrobust_connectors.prometheus"):

        def observe(progress: Progress) -> None:
            nonlocal next_summary
            for observer in (display.progress, *observers):
                observer(progress)
            if on_summary and progress.rows and (now := time.monotonic()) >= next_summary:
                lines = [line for held in made.values() for line in held.summary()]
                on_summary(_for_dashboard(_describe(progress, now - started, options) + lines, display))
                next_summary = now + (time.monotonic() - now) / SUMMARY_SHARE

        if prepare := getattr(processor, "_compile_ahead", None):
            prepare()
        out = sink or (display.sink() if options.out == "-" else options.out)
        try:
            if kafka.is_used(options):
                progress, processors = kafka.run(make, options, out, display, observe, notifier)
            else:
                progress = streamrobust_connectors.run(
                    processor,
                    options.opened or options.source,
                    out,
                    labels=options.labels,
                    reading=options.reading.reading(),
                    dead_letter=options.dead_letter,
                    state=options.state,
                    checkpoint_every=options.checkpoint_every,
                    notifier=notifier,
                    on_progress=observe,
                    on_reject=display.reject,
                )
                processors = {None: processor}
        except BrokenPipeError:
            raise typer.Exit(PIPE_CLOSED) from None
    summaries = []
    for partition, held in processors.items():
        summaries += ([] if partition is None else [f"Partition: {partition}"]) + held.summary()
    lines = [*_describe(progress, time.monotonic() - started, options), *summaries]
    display.summary(lines)
    if on_summary:
        on_summary(_for_dashboard(lines, display))
    if save:
        _save(save, list(processors.values()), progress, display)
    return progress


def check_result(path: Path, options: StreamOptions) -> None:
    """Refuse at the start a file that the run could not, or must not, write at its end."""
    paths.check_writable(path)
    paths.check_apart(path, *options.sources, options.out, options.dead_letter, options.labels)
    paths.check_not_read(path, options.sources)


def _save(save: Saving, processors: list[Processor], progress: Progress, display: Display) -> None:
    keeps_earlier = progress.stopped and paths.holds_result(save.path)
    path = Path(f"{save.path}{paths.PARTIAL}") if keeps_earlier else save.path
    with paths.writing_to(path):
        try:
            save.write(processors, path)
        except ValueError as error:
            raise StreamError(f"cannot write {path}: {error}") from None
    if keeps_earlier:
        display.say(f"{save.path} is left as it was. This run's model is in {path}.")


def leave(progress: Progress) -> None:
    """End a command with the status of its run."""
    if progress.stopped:
        raise typer.Exit(STOPPED)


def _describe(progress: Progress, seconds: float, options: StreamOptions) -> list[str]:
    line = f"Rows: {progress.rows - progress.resumed:,} in {seconds:.1f} s"
    if progress.resumed:
        line += f", after {progress.resumed:,} in earlier runs"
    if progress.stopped:
        resumes = options.state or kafka.is_between_topics(options)
        line += "; stopped, and the same command resumes" if resumes else "; stopped"
    lines = [line, *(f"Note: {note}" for note in progress.notes)]
    if progress.rejected:
        fate = (
            f"kept in {options.dead_letter}"
            if options.dead_letter
            else "not used in full; --dead-letter keeps them"
        )
        lines.append(f"Bad rows: {progress.rejected:,}, {fate}")
    return lines


def _for_dashboard(lines: list[str], display: Display) -> list[str]:
    """Add the causes of bad rows, and say only once what several partitions have to say."""
    return [*dict.fromkeys(lines), *(f"Bad row: {reject}" for reject in display.first_rejects)]

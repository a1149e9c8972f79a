"""From flags to a running stream: the one place that tells files from Kafka."""

import time
from collections.abc import Callable, Sequence

import typer

import streamrobust_connectors
from streamrobust_connectors import Processor, Progress, StreamError
from streamrobust_connectors.ports import Source

from .options import StreamOptions
from .terminal import Display

STOPPED, PIPE_CLOSED = 130, 141  # the statuses by which shells know Ctrl-C and a closed pipe


def is_kafka(*places: str | None) -> bool:
    """Tell whether any of the sources or sinks is a topic."""
    return any(place and place.startswith("kafka://") for place in places)


def run(
    make_processor: Callable[[], Processor],
    options: StreamOptions,
    *,
    observers: Sequence[Callable[[Progress], None]] = (),
    source: Source | None = None,
) -> Progress:
    """Run a stream to its end, with progress and then a summary. Give `source` if it is already open."""
    try:
        processor = make_processor()
    except ValueError as error:
        raise StreamError(str(error)) from None
    started = time.monotonic()
    with Display() as display:

        def observe(progress: Progress) -> None:
            for observer in (display.progress, *observers):
                observer(progress)

        try:
            if is_kafka(options.source, options.out, options.dead_letter):
                raise StreamError("Kafka is not supported")
            progress = streamrobust_connectors.run(
                processor,
                source or options.source,
                display.sink() if options.out == "-" else options.out,
                reading=options.reading.reading(),
                dead_letter=options.dead_letter,
                state=options.state,
                checkpoint_every=options.checkpoint_every,
                on_progress=observe,
                on_reject=display.reject,
            )
        except BrokenPipeError:
            raise typer.Exit(PIPE_CLOSED) from None
    display.summary([*_describe(progress, time.monotonic() - started, options), *processor.summary()])
    return progress


def leave(progress: Progress) -> None:
    """End a command with the status of its run."""
    if progress.stopped:
        raise typer.Exit(STOPPED)


def _describe(progress: Progress, seconds: float, options: StreamOptions) -> list[str]:
    line = f"Rows: {progress.rows - progress.resumed:,} in {seconds:.1f} s"
    if progress.resumed:
        line += f", after {progress.resumed:,} in earlier runs"
    if progress.stopped:
        line += "; stopped, and the same command resumes" if options.state else "; stopped"
    lines = [line, *(f"Note: {note}" for note in progress.notes)]
    if progress.rejected:
        fate = (
            f"kept in {options.dead_letter}" if options.dead_letter else "left out; --dead-letter keeps them"
        )
        lines.append(f"Bad rows: {progress.rejected:,}, {fate}")
    return lines

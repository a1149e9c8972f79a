"""From flags to a running stream, with its progress and its summary."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

import streamrobust
from streamrobust_connectors import Processor, Progress, StreamError, kafka
from streamrobust_connectors.files import paths
from streamrobust_connectors.kafka.running import default_dead_letters, is_topic
from streamrobust_connectors.notify import Notifier
from streamrobust_connectors.ports import Sink

from .options import StreamOptions
from .sources import is_queried
from .terminal import Display, say, summarise

if TYPE_CHECKING:
    from streamrobust.dashboard.dashboard import Dashboard

PIPE_CLOSED = 141  # the status by which shells know a closed pipe
SUMMARY_SHARE = 0.01  # of the time, at most, goes into the summaries that the dashboard shows


class Saving(NamedTuple):
    """Where to save at the end of a run, and what makes one model of the processors that it then holds."""

    path: Path
    gather: Callable[[list[Any]], Any]


def run(
    make_processor: Callable[[], Processor],
    options: StreamOptions,
    *,
    sink: Sink | None = None,
    save: Saving | None = None,
    notifier: Notifier | None = None,
    dashboard: "Dashboard | None" = None,
) -> Progress:
    """Run a stream to its end, with progress and then a summary. A `sink` takes the place of the flag's."""
    _check(options, save)
    place, registry = options.client.place, options.schema_registry
    if options.is_between_topics and not options.dead_letter:
        options.dead_letter = default_dead_letters(place(options.out))
    started = next_summary = time.monotonic()
    numbers = itertools.count()

    def make() -> Processor:
        try:
            processor = make_processor()
        except ValueError as error:
            raise StreamError(str(error)) from None
        if next(numbers) == 0 and (prepare := getattr(processor, "_compile_ahead", None)):
            prepare()
        return processor

    def tell(dashboard: "Dashboard", lines: list[str]) -> None:
        """Add the causes of bad rows, and say only once what several partitions have to say."""
        dashboard.on_summary([*dict.fromkeys(lines), *(f"Bad row: {it}" for it in display.first_rejects)])

    def observe(progress: Progress) -> None:
        nonlocal next_summary
        display.progress(progress)
        if dashboard:
            dashboard.on_progress(progress)
            if progress.rows and (now := time.monotonic()) >= next_summary:
                # By the clock, one stall would hold the next summary up for minutes.
                spent = time.thread_time()
                lines = [line for held in progress.processors.values() for line in held.summary()]
                tell(dashboard, _describe(progress, now - started, options) + lines)
                next_summary = now + (time.thread_time() - spent) / SUMMARY_SHARE

    try:
        with Display() as display:
            progress, processors = kafka.run(
                make,
                options.opened or place(options.source),
                sink or (display.sink() if options.out == "-" else place(options.out)),
                labels=place(options.labels),
                dead_letter=place(options.dead_letter),
                group=options.group,
                state=options.state,
                start=options.start if options.start is not None else "earliest",
                until_end=options.until_end,
                skip_deleted=options.skip_deleted,
                decoder=kafka.SchemaRegistry(registry, config=options.client.kafka_config)
                if registry
                else None,
                reading=options.reading.reading(),
                checkpoint_every=options.checkpoint_every,
                notifier=notifier,
                on_progress=observe,
                on_reject=display.reject,
            )
    except BrokenPipeError:
        raise typer.Exit(PIPE_CLOSED) from None
    lines = _describe(progress, time.monotonic() - started, options)
    for partition, held in processors.items():
        lines += ([] if partition is None else [f"Partition: {partition}"]) + held.summary()
    summarise(lines)
    if dashboard:
        tell(dashboard, lines)
    if save:
        _save(save, progress)
    return progress


def _check(options: StreamOptions, save: Saving | None) -> None:
    """Refuse at the start what the run could not read, and could not or must not write at its end."""
    if is_queried(options) and not options.opened:
        raise StreamError("a Prometheus is a source for monitor and backtest")
    if not is_topic(options.source) and (options.schema_registry or options.skip_deleted):
        raise typer.BadParameter("--schema-registry and --skip-deleted are for a source that is a topic")
    if save:
        paths.check_writable(save.path)
        paths.check_apart(save.path, *options.sources, options.out, options.dead_letter, options.labels)
        paths.check_not_read(save.path, options.sources)


def _save(save: Saving, progress: Progress) -> None:
    keeps_earlier = progress.stopped and paths.holds_result(save.path)
    path = Path(f"{save.path}{paths.PARTIAL}") if keeps_earlier else save.path
    with paths.writing_to(path):
        try:
            streamrobust.save(save.gather(list(progress.processors.values())), path)
        except ValueError as error:
            raise StreamError(f"cannot write {path}: {error}") from None
    if keeps_earlier:
        say(f"{save.path} is left as it was. This run's model is in {path}.")


def _describe(progress: Progress, seconds: float, options: StreamOptions) -> list[str]:
    line = f"Rows: {progress.rows - progress.resumed:,} in {seconds:.1f} s"
    if progress.resumed:
        line += f", after {progress.resumed:,} in earlier runs"
    if progress.stopped:
        resumes = options.state or options.is_between_topics
        line += "; stopped, and the same command resumes" if resumes else "; stopped"
    lines = [line, *(f"Note: {note}" for note in progress.notes)]
    if progress.rejected:
        kept = options.dead_letter
        fate = f"kept in {kept}" if kept else "not used in full; --dead-letter keeps them"
        lines.append(f"Bad rows: {progress.rejected:,}, {fate}")
    return lines

"""Run a processor between a source and a sink of which at least one is a topic."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, TypeGuard, cast

from .. import driver
from ..dialect import Reading
from ..driver import CHECKPOINT_ROWS
from ..formats.messages import Decoder
from ..job import Progress
from ..notify import Notifier
from ..ports import Sink, Source
from ..protocol import Processor, StreamError
from ..stopping import Stopper
from .adapters import LetterSink, TopicSink, TopicSource
from .connection import Connection
from .reading import Decoding, ReadRange, Start
from .sender import Sender
from .topic import Topic, as_topic, check_distinct, check_same_cluster
from .worker import Worker, WorkerOptions

File = str | Path
Place = Topic | File


class Outcome(NamedTuple):
    """How a run ended. `processors` are by partition between topics, and otherwise the one is under None."""

    progress: Progress
    processors: dict[int | None, Processor]


def run(
    make_processor: Callable[[], Processor],
    source: Place | Source,
    out: Place | Sink,
    *,
    labels: Place | None = None,
    dead_letter: Place | None = None,
    group: str | None = None,
    state: str | Path | None = None,
    start: Start = "earliest",
    until_end: bool = False,
    skip_deleted: bool = False,
    decoder: Decoder | None = None,
    reading: Reading | None = None,
    checkpoint_every: int = CHECKPOINT_ROWS,
    stop: threading.Event | None = None,
    notifier: Notifier | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_reject: Callable[[str, str], None] | None = None,
) -> Outcome:
    """Process a stream until Ctrl-C or SIGTERM comes. From topic to topic this is exactly once.

    Parameters
    ----------
    make_processor
        Makes a new processor. If the `key` in its settings has `@key`, each message's key is that field.
    source, out, dead_letter
        Topics, paths, or "-". A topic that is written to is created if it is missing, and takes the source's
        client settings if it is given as a URL. Between topics, dead letters go to `OUT.dead-letters`
        by default.
    labels
        A second topic or file, with the labels of a `Learner`. One process then reads both, keeps its
        checkpoints in `state`, and writes to a topic at least once.
    group
        The consumer group that shares the partitions. Between topics it also names the topic of models,
        `GROUP.state`, and is `streamrobust.SOURCE.OUT` by default.
    state
        A folder for checkpoints, unless both ends are topics.
    start
        Where a first run starts: "earliest", "latest", an offset, or a time (UTC if it has no zone).
    until_end
        Return once all that the topic held at the start has been processed.
    skip_deleted
        Go on from the saved models though retention has deleted messages that they never saw.
    decoder
        Turns a message's value into a dict, in place of JSON, as a `SchemaRegistry` does.
    reading
        How to read a source that is a file, or the metric format of a topic.
    checkpoint_every
        The most rows between two checkpoints; between topics, of each partition.
    stop
        Set it from another thread to save the models and stop reading a topic.
    notifier
        Sends a monitor's incidents on.
    on_progress
        Called after each poll, idle ones too.
    on_reject
        Called with the place and the cause of each bad row.
    """
    processor = make_processor()
    format = reading.format if reading else None
    read_range = ReadRange(start, until_end, skip_deleted)
    origin = as_topic(source) if is_topic(source) else None
    decoding = Decoding(processor.settings().get("key"), decoder, origin.name if origin else "", format)
    halted = (stop or threading.Event()).is_set
    check_places(source, out, dead_letter, labels, group, state)
    if not origin and start != "earliest":
        raise StreamError("--start is for a source that is a topic")

    if origin and is_topic(out) and not labels:
        output = as_topic(out)
        letters = as_topic(dead_letter if is_topic(dead_letter) else default_dead_letters(output))
        group = group or default_group(origin, output)
        options = WorkerOptions(output.name, letters.name, group, read_range, checkpoint_every)
        with Stopper() as stopper, Connection(origin, lambda: stopper.requested or halted()) as connection:
            worker = Worker(connection, options, make_processor, decoding, notifier, on_progress, on_reject)
            processors = worker.run()
            return Outcome(worker.progress, processors)

    with ExitStack() as stack:

        def topic_to_write(place: Topic | str) -> Sender:
            return stack.enter_context(closing(Sender(as_topic(place, origin), halted)))

        rows = cast(File | Source, source)
        if origin:
            connection = stack.enter_context(Connection(origin, halted))
            rows = stack.enter_context(TopicSource(connection, decoding, read_range, group))
        answers = cast(File | Source | None, labels)
        if is_topic(labels):
            second = stack.enter_context(Connection(as_topic(labels, origin), halted))
            whole, plain = (
                ReadRange("earliest", until_end, skip_deleted),
                Decoding(None, decoder, second.topic.name),
            )
            answers = stack.enter_context(TopicSource(second, plain, whole, None))
        progress = driver.run(
            processor,
            rows,
            TopicSink(topic_to_write(out)) if is_topic(out) else cast(File | Sink, out),
            labels=answers,
            reading=reading,
            dead_letter=LetterSink(topic_to_write(dead_letter))
            if is_topic(dead_letter)
            else cast(File | None, dead_letter),
            state=state,
            checkpoint_every=checkpoint_every,
            notifier=notifier,
            on_progress=on_progress,
            on_reject=on_reject,
        )
    progress.stopped |= halted()
    return Outcome(progress, {None: processor})


def is_topic(place: object) -> TypeGuard[Topic | str]:
    return isinstance(place, Topic) or (isinstance(place, str) and place.startswith("kafka://"))


def default_group(source: Topic, out: Topic) -> str:
    return f"streamrobust.{source.name}.{out.name}"


def default_dead_letters(out: Topic) -> str:
    return f"{out}.dead-letters"


def check_places(
    source: object, out: object, dead_letter: object, labels: object, group: str | None, state: File | None
) -> None:
    """Refuse what would break delivery. This needs no connection."""
    topics = [as_topic(place) if is_topic(place) else None for place in (source, out, dead_letter, labels)]
    check_distinct(*topics)
    origin, output, letters, _ = topics
    if labels and group:
        raise StreamError(
            "one process reads the events and their labels: leave out --group, and give --state"
        )
    if origin and output and not labels:
        if state or (dead_letter and not letters):
            raise StreamError(
                "from topic to topic, models and dead letters are kept in Kafka: "
                + ("leave out --state" if state else "give --dead-letter a kafka:// address")
            )
        check_same_cluster(origin, output, letters or output)
    elif group and not origin:
        raise StreamError("--group is for a source that is a topic")
    elif group and (state or (isinstance(out, str | Path) and str(out) != "-")):
        raise StreamError(
            "--group goes with output to a topic, or to standard output without --state: "
            "for a file that is resumed, use --state alone"
        )

"""Run a processor between a source and a sink of which at least one is a topic."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from .. import driver
from ..dialect import Reading
from ..files.paths import Names
from ..formats.messages import Decoder
from ..job import Progress
from ..ports import Sink, Source
from ..protocol import Processor, StreamError
from ..stopping import Stopper
from .connection import Connection
from .cursor import Cursor
from .decoding import Decoding
from .sender import LetterSender, Sender
from .source import TopicSource
from .subscription import ReadRange, Start, Subscription
from .topic import Topic, as_topic, check_distinct, check_same_cluster
from .worker import Worker

Place = Topic | str | Path


class Outcome(NamedTuple):
    """How a run ended. `processors` are by partition between topics, and otherwise the one is under None."""

    progress: Progress
    processors: Mapping[int | None, Processor]


def run(
    make_processor: Callable[[], Processor],
    source: Topic | Names | Source,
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
    stop: threading.Event | None = None,
    **options: Any,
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
    stop, options
        As for `streamrobust_connectors.run`: `checkpoint_every`, which between topics counts in each
        partition, `notifier`, `on_progress` and `on_reject`.
    """
    processor = make_processor()
    check_places(source, out, dead_letter, labels, group, state)
    origin = as_topic(source) if is_topic(source) else None
    if not origin and start != "earliest":
        raise StreamError("--start is for a source that is a topic or a Prometheus")
    key, format = processor.settings().get("key"), reading.format if reading else None
    decoding = Decoding(key, decoder, origin.name if origin else "", format)
    read_range, halted = ReadRange(start, until_end, skip_deleted), (stop or threading.Event()).is_set

    if origin and is_topic(out) and not labels:
        output = as_topic(out)
        letters = as_topic(dead_letter if is_topic(dead_letter) else default_dead_letters(output))
        group = group or f"streamrobust.{origin.name}.{output.name}"
        with Stopper() as stopper, Connection(origin, lambda: stopper.requested or halted()) as connection:
            subscription = Subscription(connection, decoding, read_range, group)
            progress = Worker(make_processor, subscription, output.name, letters.name, **options).run()
        return Outcome(progress, progress.processors)

    with ExitStack() as stack:

        def to_write(place: Any, kind: type[Sender]) -> Any:
            return stack.enter_context(kind(as_topic(place, origin), halted)) if is_topic(place) else place

        cursor = None
        rows: Any = source
        if origin:
            cursor = Cursor(stack.enter_context(Connection(origin, halted)), decoding, read_range, group)
            rows = TopicSource(cursor)
        answers: Any = labels
        if is_topic(labels):
            second = stack.enter_context(Connection(as_topic(labels, origin), halted))
            plain, whole = Decoding(None, decoder, second.topic.name), read_range._replace(start="earliest")
            answers = TopicSource(Cursor(second, plain, whole, None))
        options |= {"labels": answers, "reading": reading, "state": state, "stop": stop}
        sink, letter_sink = to_write(out, Sender), to_write(dead_letter, LetterSender)
        progress = driver.run(processor, rows, sink, dead_letter=letter_sink, **options)
        if cursor:  # All that it handed out has been written by now.
            cursor.commit_at_exit()
    return Outcome(progress, progress.processors)


def is_topic(place: object) -> TypeGuard[Topic | str]:
    return isinstance(place, Topic) or (isinstance(place, str) and place.startswith("kafka://"))


def default_dead_letters(out: Topic) -> str:
    return f"{out}.dead-letters"


def check_places(
    source: object, out: object, dead_letter: object, labels: object, group: str | None, state: object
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

"""From flags to a run that reads or writes a topic."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from streamrobust_connectors import Processor, Progress, kafka
from streamrobust_connectors.kafka.reading import find_metric_format
from streamrobust_connectors.kafka.running import check_places, default_dead_letters, default_group, is_topic
from streamrobust_connectors.notify import Notifier
from streamrobust_connectors.ports import Sink

from .options import ClientOptions, StreamOptions, parse_start
from .terminal import Display


def is_used(options: StreamOptions) -> bool:
    """Tell whether the flags name a topic, or anything that needs one."""
    if not is_topic(options.source) and (options.kafka.schema_registry or options.kafka.skip_deleted):
        raise typer.BadParameter("--schema-registry and --skip-deleted are for a source that is a topic")
    places = (options.source, options.out, options.dead_letter, options.labels)
    return any(map(is_topic, places)) or bool(options.kafka.group)


def is_between_topics(options: StreamOptions) -> bool:
    return is_topic(options.source) and is_topic(options.out) and not options.labels


def run(
    make_processor: Callable[[], Processor],
    options: StreamOptions,
    out: str | Sink,
    display: Display,
    on_progress: Callable[[Progress], None],
    notifier: Notifier | None,
) -> kafka.Outcome:
    """Run a stream, and fill in `options.dead_letter` where it has a default."""
    client = options.kafka.client
    if is_between_topics(options) and not options.dead_letter:
        options.dead_letter = default_dead_letters(topic(options.out, client))

    def place(text: Any) -> Any:
        return topic(str(text), client) if is_topic(text) else text

    registry = options.kafka.schema_registry
    with messages_on(display):
        return kafka.run(
            make_processor,
            options.opened or place(options.source),
            place(out) if isinstance(out, str) else out,
            labels=place(options.labels),
            dead_letter=place(options.dead_letter) if options.dead_letter else None,
            group=options.kafka.group,
            state=options.state,
            start=parse_start(options.start) if options.start and is_topic(options.source) else "earliest",
            until_end=options.until_end,
            skip_deleted=options.kafka.skip_deleted,
            decoder=kafka.SchemaRegistry(registry, config=client.kafka_config) if registry else None,
            reading=options.reading.reading(),
            checkpoint_every=options.checkpoint_every,
            notifier=notifier,
            on_progress=on_progress,
            on_reject=display.reject,
        )


def find_format(options: StreamOptions, key: str | None) -> str | None:
    """Tell the metric format of a topic. One that is empty is waited for, unless a key tells enough."""
    check_places(options.source, options.out, options.dead_letter, None, options.kafka.group, options.state)
    if options.kafka.schema_registry:
        return None
    with messages_on(Display()):
        source, wait = topic(options.sources[0], options.kafka.client), not (key or options.until_end)
        group = options.kafka.group
        if is_between_topics(options):  # the only group for which the account need have a right
            group = group or default_group(source, topic(options.out, options.kafka.client))
        found, has_waited = find_metric_format(source, group, key, wait=wait)
    if has_waited and options.start == "latest":  # which was the beginning when the command was given
        options.start = None
    return found


def topic(url: str, client: ClientOptions) -> kafka.Topic:
    return kafka.Topic(url, config=client.kafka_config, client=client.kafka_client)


@contextmanager
def messages_on(display: Display, package: str = kafka.__name__) -> Iterator[None]:
    """Show what a connector logs."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            display.say(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "dim")

    logger, handler = logging.getLogger(package), Handler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)

"""`streamrobust broker` and `streamrobust replay`: what it takes to try Kafka out."""

import time
from typing import Annotated

import typer

from streamrobust_connectors import Progress, StreamError, kafka
from streamrobust_connectors.stopping import Stopper

from .flags import flag
from .options import ClientOptions, ReadingOptions
from .terminal import Display, say, summarise


def broker(
    topics: Annotated[list[str] | None, typer.Argument(metavar="TOPIC", help="Topics to create.")] = None,
    port: int = flag("PORT", "The port on 127.0.0.1.", 9092, min=1, max=65535),
) -> None:
    """Run a throwaway Kafka broker until Ctrl-C. It needs Java 17, and Maven the first time."""
    with Stopper() as stopper, kafka.Broker(port=port) as node:
        for name in topics or ():
            node.create(name)
        say(f"Kafka is ready at {node.url('')}; Ctrl-C stops it and deletes its data")
        while node.running and not stopper.requested:
            time.sleep(0.1)
        if not stopper.requested:
            raise StreamError("the broker has stopped by itself")


def replay(
    *,
    source: Annotated[str, typer.Argument(metavar="FILE", help="A file, or - for standard input.")],
    url: Annotated[str, typer.Argument(metavar="TOPIC", help="kafka://host:port/topic, created if missing.")],
    key: str | None = flag("A,B", "The fields that become the message key."),
    rate: float | None = flag("ROWS", "Rows a second.", show_default="as fast as possible"),
    reading: ReadingOptions,
    client: ClientOptions,
) -> Progress:
    """Send the rows of a file to a topic as JSON messages."""
    destination, started = client.topic(url), time.monotonic()
    with Display() as display:
        progress = kafka.replay(
            source,
            destination,
            key=key,
            rate=rate,
            reading=reading.reading(),
            on_progress=display.progress,
            on_reject=display.reject,
        )
    sent, seconds = progress.rows - progress.rejected, time.monotonic() - started
    lines = [f"Sent: {sent:,} messages to {destination} in {seconds:.1f} s"]
    lines += [f"Note: {note}" for note in progress.notes]
    summarise(lines + ([f"Bad rows: {progress.rejected:,}, left out"] if progress.rejected else []))
    return progress

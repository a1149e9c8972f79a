"""A topic as the `(x, y)` pairs that river's loops expect."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from ..formats.messages import Decoder, Event, decode_json, flat_event
from ..protocol import Reject
from .connection import Connection
from .cursor import Cursor
from .decoding import FRAMED_HINT, Decoding
from .errors import log
from .records import letter_about, letter_record
from .registry import is_framed
from .sender import Sender
from .subscription import ReadRange, Start
from .topic import Topic, as_topic, check_distinct


def iter_topic(
    topic: Topic | str,
    *,
    target: str | None = None,
    group: str | None = None,
    start: Start = "earliest",
    until_end: bool = False,
    decoder: Decoder | None = None,
    dead_letter: Topic | str | None = None,
) -> Iterator[tuple[Event, Any]]:
    """Iterate over a topic's messages as `(x, y)`, like the functions of `river.stream`.

    Parameters
    ----------
    topic
        The topic to read.
    target
        The field that becomes `y`. Without it, and where it is absent, `y` is None.
    group
        The consumer group to share the partitions with and to commit to. A message is committed only once
        the loop has asked for the next, so after a `break`, an exception or a crash none is lost, and the
        last may come again. Without a group, all partitions are read and nothing is committed.
    start
        Where to start if the group has no offset: `earliest`, `latest`, an offset or a time.
    until_end
        Stop at what was the end of the topic when the iteration began.
    decoder
        Turns a message's value into a dict, in place of JSON, as a `SchemaRegistry` does.
        Nested fields get dotted names.
    dead_letter
        A topic for the messages that cannot be decoded. They are also logged as warnings.
    """
    topic = as_topic(topic)
    check_distinct(topic, as_topic(dead_letter) if dead_letter else None)
    with ExitStack() as stack:
        connection = stack.enter_context(Connection(topic))
        cursor = Cursor(connection, Decoding(None, decoder, topic.name), ReadRange(start, until_end), group)
        stack.callback(cursor.commit_at_exit)
        letters = stack.enter_context(Sender(as_topic(dead_letter, topic))) if dead_letter else None
        for fetched in cursor:
            for offset, value in zip(fetched.offsets.tolist(), fetched.values, strict=True):
                try:
                    x = flat_event(value, decoder or decode_json)
                except ValueError as error:
                    cause = FRAMED_HINT if is_framed(value) and not decoder else str(error)
                    place, letter = letter_about(topic.name, fetched, Reject(offset, cause))
                    log.warning("left out %s of %s: %s", place, topic.name, cause)
                    if letters:
                        letters.send([letter_record(letters.destination, letter)])
                else:
                    y = x.pop(target, None) if target else None
                    yield x, y
                cursor.offsets[fetched.partition] = offset + 1
                if cursor.commit_is_due:
                    break

"""Send the rows of a file to a topic, for trying things out."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ..dialect import Reading
from ..files.sequence import FileSequence
from ..formats.metrics import METRIC_FORMATS
from ..job import Progress
from ..names import fold, key_columns, key_of
from ..ports import Chunk
from ..protocol import Batch, Reject, StreamError
from ..stopping import Stopper
from .client import MAX_RECORDS, Record
from .connection import Destination
from .records import keyed
from .sender import Sender
from .topic import Topic, as_topic

SENDS_A_SECOND = 20  # at a given rate: smooth to the eye, and few enough for any broker

_is_json_number = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?").fullmatch
_encode = msgspec.json.Encoder(enc_hook=str).encode


def replay(
    source: str | Path,
    topic: Topic | str,
    *,
    key: str | None = None,
    rate: float | None = None,
    reading: Reading | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_reject: Callable[[str, str], None] | None = None,
) -> Progress:
    """Send each row of a file or pipe as a JSON message, until it ends or Ctrl-C or SIGTERM comes.

    Text that spells a number is sent as a number, and empty cells are left out. Lines of metrics are sent as
    they are.

    Parameters
    ----------
    topic
        It is created if it is missing.
    key
        The field, or several with commas between, that becomes the message key and so chooses the partition.
        Without it, all rows go to partition 0, which keeps them in order.
    rate
        Rows a second. By default, as many as the broker takes.
    on_progress
        Called after each send.
    on_reject
        Called with the place and the cause of each row that cannot be read.
    """
    if rate is not None and not 0 < rate < float("inf"):
        raise StreamError(f"the rate must be a positive number of rows a second, not {rate}")
    step = min(max(int(rate / SENDS_A_SECOND), 1), MAX_RECORDS) if rate else MAX_RECORDS
    reading = reading or Reading()
    with FileSequence(source, reading, resumable=False) as file, Sender(as_topic(topic)) as sender:
        progress, to = Progress(notes=file.notes), sender.destination
        is_metrics = reading.format in METRIC_FORMATS or file.metric_format(key)

        def sends() -> Iterator[list[Record]]:
            due = time.monotonic()
            for chunk in file.chunks(MAX_RECORDS):
                progress.share = chunk.share
                for batch in chunk.batches:
                    progress.rows += len(batch.rejects)
                    progress.rejected += len(batch.rejects)
                    for reject in batch.rejects:
                        if on_reject:
                            on_reject(chunk.letter(reject).place, reject.cause)
                    records = _lines(chunk, batch, key, to) if is_metrics else _records(batch, key, to)
                    for first in range(0, len(records), step):
                        time.sleep(max(due - time.monotonic(), 0))
                        yield (sent := records[first : first + step])
                        # Time that was lost, as to an outage, is not made up for in a burst.
                        due = max(due, time.monotonic() - 1) + (len(sent) / rate if rate else 0)

        with Stopper() as stopper:
            for records in stopper.until_stopped(sends()):
                sender.send(records)
                progress.rows += len(records)
                if on_progress:
                    on_progress(progress)
        progress.stopped = stopper.requested
        return progress


def _lines(chunk: Chunk, batch: Batch, key: str | None, destination: Destination) -> list[Record]:
    """Return the messages that a batch of samples came from. A dead letter would have the same text."""
    letters = [chunk.letter(Reject(row, "")).record for row in dict.fromkeys(batch.positions.tolist())]
    if key or not all("line" in letter for letter in letters):
        raise StreamError("metrics are sent as they are, from a file with a message on each line")
    return [keyed(destination, None, letter["text"].encode()) for letter in letters]


def _records(batch: Batch, key: str | None, destination: Destination) -> list[Record]:
    names = batch.rows.schema.names
    wanted = {fold(name): name for name in key_columns(key, names)}
    keys = [name for name in names if fold(name) in wanted]
    absent = [name for folded, name in wanted.items() if folded not in map(fold, keys)]
    if absent and len(batch.rows) and (batch.fixed_columns or batch.positions[0] == 0):
        raise StreamError(
            f"there is no field {absent[0]!r} to key the messages by, only {', '.join(names):.200}"
        )
    records = []
    for row in batch.rows.to_pylist():
        label = key_of({name: row[name] for name in keys}, key)
        event = {name: it if name in keys else _typed(it) for name, it in row.items() if it not in (None, "")}
        records.append(keyed(destination, label.encode() if label else None, _encode(event)))
    return records


def _typed(value: Any) -> Any:
    return msgspec.Raw(value) if isinstance(value, str) and _is_json_number(value) else value

"""Metric formats. Each is read into one long table of samples, which a monitor pivots into rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...names import LABELS, key_of
from ...protocol import Batch, Reject
from ..messages import check_message, decode_json, flat_event
from . import influx, otlp, prometheus, telegraf
from .samples import NAME, TIME, VALUE, Sample, SampleDecoder, sample_table

SAMPLE_MESSAGES = 20  # from which a stream's format is judged
BATCH_SAMPLES = 100_000  # a batch ends with the message that brings it to so many
METRICS: dict[str, Any] = {"key": LABELS, "time": [TIME], "pivot": [NAME, VALUE]}  # for a `Monitor`
_has_content = re.compile(rb"^[ \t]*[^\s#]", re.MULTILINE).search  # besides blank lines and comments


class MetricFormat(NamedTuple):
    title: str
    recognises: Callable[[bytes], bool]
    decode: SampleDecoder


METRIC_FORMATS = {
    "otlp": MetricFormat("OTLP", otlp.is_otlp, otlp.decode),
    "telegraf": MetricFormat("Telegraf's JSON", telegraf.is_telegraf, telegraf.decode),
    "prometheus": MetricFormat("an answer of Prometheus", prometheus.is_answer, prometheus.decode),
    "influx": MetricFormat("the line protocol", influx.is_line_protocol, influx.decode),
}


def metric_format(messages: Sequence[bytes | None], key: str | None) -> str | None:
    """Name the format of at least half of a stream's first messages, if it is one of metrics.

    A `key` that names columns of the plain JSON, such as `tags.host`, asks for the plain JSON.
    """
    given = [message for message in messages if message and _has_content(message)]
    found = Counter(
        next((name for name, it in METRIC_FORMATS.items() if it.recognises(m)), "") for m in given
    )
    for message in given if key else ():
        with suppress(ValueError):
            if key_of(flat_event(message, decode_json) | {"@key": "any"}, key):
                return None
    return next((name for name, count in found.items() if name and 2 * count >= len(given)), None)


def decode_samples(
    messages: Sequence[bytes | None], positions: ArrayLike, format: str | None
) -> Iterator[Batch]:
    """Decode messages into batches of samples, each at the position of its message.

    Examples
    --------
    >>> (batch,) = decode_samples([b"cpu,host=a user=7,idle=93 1700000000", b"cpu"], [0, 1], "influx")
    >>> batch.rows["@name"].to_pylist(), batch.positions.tolist(), batch.rejects
    (['cpu.user', 'cpu.idle'], [0, 0], [Reject(position=1, cause="not in the line protocol: 'cpu'")])
    """
    title, _, decode = METRIC_FORMATS[str(format)]
    samples: list[Sample] = []
    at: list[int] = []
    rejects: list[Reject] = []
    for message, position in zip(messages, np.asarray(positions).tolist(), strict=True):
        try:
            found = list(decode(check_message(message)))
        except (ValueError, ArithmeticError, RecursionError) as error:
            found = [f"cannot be read as {title}: {error!s:.200}"]
        good = sorted((it for it in found if not isinstance(it, str)), key=attrgetter("time"))
        if len(good) < len(found):
            rejects.append(Reject(position, next(it for it in found if isinstance(it, str))))
        samples += good
        at += [position] * len(good)
        if len(samples) >= BATCH_SAMPLES:
            yield Batch(sample_table(samples), np.array(at, np.int64), rejects)
            samples, at, rejects = [], [], []
    if samples or rejects:
        yield Batch(sample_table(samples), np.array(at, np.int64), rejects)

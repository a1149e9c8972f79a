"""InfluxDB's line protocol: `measurement,tag=text field=1.5,count=7i 1700000000000000000`."""

import functools
import re
from collections.abc import Iterator

from ...names import join_labels
from .samples import Sample, epoch_microseconds

_NAME = r"(?:[^\\,= ]|\\.)++"
_VALUE = r'"(?:[^\\"]|\\.)*+"|[^," ]++'
_SERIES = rf"(?:[^\\, ]|\\.)++(?:,{_NAME}=(?:[^\\, ]|\\.)++)*+"
_LINE = re.compile(rf"({_SERIES}) +((?:{_NAME}=(?:{_VALUE}),?)++)(?: +(-?[0-9]{{1,19}}))?")
_FIELD = re.compile(rf"({_NAME})=({_VALUE})")
_PIECE = re.compile(r"(?:[^\\,]|\\.)+")
_TAG = re.compile(rf"({_NAME})=(.+)")
_ESCAPE = re.compile(r"\\([,= ])")
_BOOLEANS = dict.fromkeys(["t", "T", "true", "True", "TRUE"], 1.0)
_BOOLEANS |= dict.fromkeys(["f", "F", "false", "False", "FALSE"], 0.0)


def is_line_protocol(message: bytes) -> bool:
    """A log line of `name=value` pairs may fit the grammar too, but has an equals sign in its first word."""
    lines = _lines(message[: 1 << 16].decode(errors="replace"))[:2]
    return any(
        re.match("[^=]+[, ]", line) and isinstance(next(_samples(line), None), Sample) for line in lines
    )


def decode(message: bytes) -> Iterator[Sample | str]:
    """Yield a sample named `measurement.field` for each number and boolean."""
    for line in _lines(message.decode()):
        yield from _samples(line)


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if line and line[0] != "#"]


def _samples(line: str) -> Iterator[Sample | str]:
    if not (match := _LINE.fullmatch(line)):
        yield f"not in the line protocol: {line!r:.60}"
        return
    series, fields, stamp = match.groups()
    if stamp is None:
        yield "the line has no time"
        return
    (measurement, labels), time = _series(series), epoch_microseconds(int(stamp))
    for name, text in _FIELD.findall(fields):
        try:
            if text[0] != '"':
                value = _BOOLEANS[text] if text in _BOOLEANS else float(text.rstrip("iu"))
                yield Sample(labels, time, f"{measurement}.{_unescaped(name)}", value)
        except ValueError:
            yield f"{name!r:.60} is not a number: {text!r:.60}"


@functools.lru_cache(maxsize=1 << 14)
def _series(text: str) -> tuple[str, str]:
    measurement, *tags = _PIECE.findall(text)
    pairs = (pair for tag in tags for pair in _TAG.findall(tag))
    return _unescaped(measurement), join_labels({_unescaped(name): _unescaped(it) for name, it in pairs})


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text

"""What a user may say about how a file was saved. `formats/sniffing.py` works out the rest."""

import codecs
import re
from dataclasses import dataclass

from .protocol import StreamError

FORMATS = ("csv", "jsonl", "parquet", "arrow", "otlp", "influx", "telegraf", "prometheus")
ALIGNED = "spaces"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file. Whatever is None is worked out from the file.

    Parameters
    ----------
    format
        "csv" (any delimited text), "jsonl" (also a JSON array), "parquet" or "arrow". The metric formats
        "otlp", "influx", "telegraf" and "prometheus" give a table of samples: see `formats.metrics.METRICS`.
    encoding
        The encoding of text.
    delimiter
        The character between cells, or "spaces" for any run of spaces and tabs.
    decimal
        The decimal mark.
    header_line
        The line of the column names, from 1. With 0 there is none, and they are column1, column2...
    """

    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None


def check_reading(reading: Reading) -> None:
    if reading.format not in (None, *FORMATS):
        raise StreamError(f"the format must be one of {', '.join(FORMATS)}")
    if reading.decimal not in (None, ".", ","):
        raise StreamError("the decimal mark must be a point or a comma")
    if reading.delimiter is not None and not re.fullmatch(rf"[\t !#-~]|{ALIGNED}", reading.delimiter):
        raise StreamError(f"the delimiter must be tab, {ALIGNED} or one ASCII character that is not a quote")
    try:
        "".encode(codecs.lookup(reading.encoding).name)
    except LookupError:
        raise StreamError(f"there is no encoding named {reading.encoding!r}") from None

"""What a user may say about how a file was saved. `formats/sniffing.py` works out the rest."""

import codecs
import re
from dataclasses import dataclass
from typing import Literal, get_args

from .protocol import StreamError

Format = Literal["csv", "jsonl", "parquet", "arrow", "otlp", "influx", "telegraf", "prometheus"]
FORMATS = get_args(Format)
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

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise StreamError(f"the format must be one of {', '.join(FORMATS)}")
        if self.decimal not in (None, ".", ","):
            raise StreamError("the decimal mark must be a point or a comma")
        if self.delimiter is not None and not re.fullmatch(rf"[\t !#-~]|{ALIGNED}", self.delimiter):
            raise StreamError(f"the delimiter is tab, {ALIGNED} or one ASCII character that is not a quote")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise StreamError(f"there is no encoding named {self.encoding!r}") from None

"""The flags that several commands share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import typer

from streamrobust_connectors import Reading, StreamError
from streamrobust_connectors.dialect import FORMATS, Format
from streamrobust_connectors.job import CHECKPOINT_ROWS
from streamrobust_connectors.kafka.running import is_topic
from streamrobust_connectors.kafka.topic import ClientName, Topic

from .flags import Flags, flag

FIELDS, RUNNING, KAFKA, TIMES = "Fields", "Output and state", "Kafka", "Time"


def names(lists: list[str]) -> list[str]:
    """Split lists of names at their commas. A comma that is part of a name is written twice."""
    pieces = (name for text in lists for name in text.replace(",,", "\0").split(","))
    return [name.replace("\0", ",").strip() for name in pieces if name.strip()]


def length(text: str, *, least: int = 0) -> timedelta:
    from streamrobust.pipeline.durations import parse_duration

    return timedelta(microseconds=parse_duration("it", text, least=least))


def headers(lines: list[str]) -> dict[str, str]:
    if not all(":" in line for line in lines):
        raise ValueError("a header is NAME: VALUE")
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _start(text: str) -> str | int | datetime:
    if text in ("earliest", "latest"):
        return text
    with suppress(ValueError):
        return datetime.now(UTC) - length(text, least=1000)
    with suppress(ValueError):
        return int(text) if text.isdecimal() else datetime.fromisoformat(text)
    raise ValueError(
        "give earliest, latest, an offset, a length such as 14d, or a time such as 2026-03-01T08:00"
    )


def _missing(lists: list[str]) -> list[str]:
    for value in lists:
        if re.fullmatch(r"[-+]?\d+,\d+", value):
            raise ValueError(f"{value} may be one number or two: write a decimal point, or repeat the flag")
    return names(lists)


def _key(lists: list[str]) -> str | None:
    return ",".join(lists) or None


class ReadingOptions(Flags, panel="Reading"):
    format: Format | None = flag("NAME", f"One of {', '.join(FORMATS)}.")
    encoding: str = flag("NAME", "The encoding of text.", "utf-8")
    delimiter: str | None = flag("CHAR", "The character between cells, tab or spaces.")
    decimal: Literal[".", ","] | None = flag(None, "The decimal mark.")
    header_line: int | None = flag("N", "The line with the column names.", min=1)
    no_header: bool = flag(None, "There are no names: use column1, column2...", False)

    def reading(self) -> Reading:
        if self.no_header and self.header_line:
            raise typer.BadParameter("--no-header and --header-line exclude each other")
        return Reading(
            format=self.format,
            encoding=self.encoding,
            delimiter="\t" if self.delimiter in ("tab", r"\t") else self.delimiter,
            decimal=self.decimal,
            header_line=0 if self.no_header else self.header_line,
        )


class ClientOptions(Flags, panel=KAFKA):
    kafka_config: Path | None = flag("FILE", "Client settings, such as TLS and SASL.")
    kafka_client: ClientName = flag(None, "The client library.", "kafka-python")

    def topic(self, url: str) -> Topic:
        return Topic(url, config=self.kafka_config, client=self.kafka_client)

    def place(self, place: Any) -> Any:
        """Give a topic's URL these settings, and leave any other source or sink as it is."""
        return self.topic(str(place)) if is_topic(place) else place


class SourceOptions(Flags):
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="Files, a folder or a glob, - for standard input, kafka://host:port/topic or prometheus://host.",
        ),
    ]
    start: Any = flag(
        "WHERE",
        "Where a first run starts: so long ago, as in 14d, a time, latest, or in a topic an offset.",
        read=_start,
        panel=RUNNING,
        show_default="a topic's earliest message, or 7d of a Prometheus",
    )
    reading: ReadingOptions
    schema_registry: str | None = flag("URL", "The registry of Avro, Protobuf and JSON Schema.", panel=KAFKA)
    client: ClientOptions


class StreamOptions(SourceOptions, panel=RUNNING):
    out: str = flag("SINK", "A .jsonl, .csv, .tsv, .parquet or .arrow file, or a topic.", "-")
    dead_letter: str | None = flag("SINK", "Keep bad rows here, with their causes.")
    state: Path | None = flag("DIR", "Keep checkpoints here, and resume from them.")
    checkpoint_every: int = flag("ROWS", "The most rows between checkpoints.", CHECKPOINT_ROWS, min=1)
    until_end: bool = flag(None, "Stop at the present end of a topic or a Prometheus.", False)
    group: str | None = flag("NAME", "The consumer group that shares the work.", panel=KAFKA)
    skip_deleted: bool = flag(None, "Go on past input that retention has deleted.", False, panel=KAFKA)

    def __post_init__(self) -> None:
        if len(self.sources) > 1 and any("://" in source for source in self.sources):
            raise typer.BadParameter("a URL must be the only source", param_hint="SOURCE")
        self.login = None  # It is taken out of a Prometheus's URL, which dashboards and notifications show.
        if found := re.fullmatch(r"(prometheus[+\w]*://)(.*)@(.*)", self.sources[0]):
            self.sources, self.login = [found[1] + found[3]], unquote(found[2])
        self.source = self.sources[0] if len(self.sources) == 1 else self.sources
        self.opened: Any = None  # Once set, it takes the place of the source.
        self.labels: str | None = None  # This is a second source, of a learner's labels.

    @property
    def is_between_topics(self) -> bool:
        return is_topic(self.source) and is_topic(self.out) and not self.labels


class TimeOptions(Flags, panel=TIMES):
    time: list[str] | None = flag("FIELD", "The field with the time, or two, as in Date,Time.", read=names)
    time_format: str | None = flag("FORMAT", "day-first, month-first, s, ms, serial or a strptime pattern.")
    time_zone: str | None = flag("ZONE", "Whose day the cycles follow, such as Europe/Berlin.")


class RowOptions(Flags, panel=FIELDS):
    missing: list[str] | None = flag("A,B", "Values that stand for a missing one.", read=_missing)
    threads: int | None = flag("N", "Threads that share the keys.", min=1, panel=RUNNING)


class ModelOptions(RowOptions, panel=FIELDS):
    key: str | None = flag("A,B", "Keep one model for each value of these fields.", read=_key)
    fields: list[str] | None = flag("A,B", "Use only these fields.", read=names)
    ignore: list[str] | None = flag("A,B", "Leave these fields out.", read=names)
    max_keys: int | None = flag("N", "The most keys that have a model.", min=1, show_default="10000")


@contextmanager
def reading_model(path: Path) -> Iterator[None]:
    """Say in one line why a saved model cannot be opened."""
    try:
        yield
    except OSError as error:
        raise StreamError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise StreamError(str(error)) from None

"""The flags that several commands share, in groups that each command takes as one parameter."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import typer

from streamrobust_connectors import Reading
from streamrobust_connectors.driver import CHECKPOINT_ROWS
from streamrobust_connectors.ports import Source

FIELDS, READING, RUNNING, KAFKA = "Fields", "Reading", "Output and state", "Kafka"
TIMES = "Time"


def option(metavar: str | None, help: str, panel: str | None = None, *names: str, **more: Any) -> Any:
    """Declare a flag."""
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, **more)


@dataclass(kw_only=True)
class ReadingOptions:
    format: Annotated[
        Literal["csv", "jsonl", "parquet", "arrow", "otlp", "influx", "telegraf", "prometheus"] | None,
        option("NAME", "csv, jsonl, parquet, arrow, otlp, influx, telegraf or prometheus.", READING),
    ] = None
    encoding: Annotated[str, option("NAME", "The encoding of text.", READING)] = "utf-8"
    delimiter: Annotated[
        str | None, option("CHAR", "The character between cells, tab or spaces.", READING)
    ] = None
    decimal: Annotated[Literal[".", ","] | None, option(None, "The decimal mark.", READING)] = None
    header_line: Annotated[int | None, option("N", "The line with the column names.", READING, min=1)] = None
    no_header: Annotated[
        bool, option(None, "There are no names: use column1, column2...", READING, "--no-header")
    ] = False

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


@dataclass(kw_only=True)
class ClientOptions:
    kafka_config: Annotated[Path | None, option("FILE", "Client settings, such as TLS and SASL.", KAFKA)] = (
        None
    )
    kafka_client: Annotated[
        Literal["kafka-python", "confluent"], option(None, "The client library.", KAFKA)
    ] = "kafka-python"


Registry = Annotated[
    str | None, option("URL", "Read Avro, Protobuf and JSON Schema with this registry.", KAFKA)
]


@dataclass(kw_only=True)
class KafkaOptions:
    group: Annotated[str | None, option("NAME", "The consumer group that shares the work.", KAFKA)] = None
    skip_deleted: Annotated[
        bool,
        option(
            None, "Go on from the saved models past input that retention deleted.", KAFKA, "--skip-deleted"
        ),
    ] = False
    schema_registry: Registry = None
    client: ClientOptions


Start = Annotated[
    str | None,
    option(
        "WHERE",
        "Where a first run starts: so long ago, as in 14d, a time, latest, or in a topic an offset.",
        RUNNING,
        show_default="a topic's earliest message, or 7d of a Prometheus",
    ),
]


@dataclass(kw_only=True)
class StreamOptions:
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="Files, a folder or a glob, - for standard input, kafka://host:port/topic or prometheus://host.",
        ),
    ]
    out: Annotated[
        str, option("SINK", "A .jsonl, .csv, .tsv, .parquet or .arrow file, or a topic.", RUNNING)
    ] = "-"
    dead_letter: Annotated[str | None, option("SINK", "Keep bad rows here, with their causes.", RUNNING)] = (
        None
    )
    state: Annotated[Path | None, option("DIR", "Keep checkpoints here, and resume from them.", RUNNING)] = (
        None
    )
    checkpoint_every: Annotated[int, option("ROWS", "The most rows between checkpoints.", RUNNING, min=1)] = (
        CHECKPOINT_ROWS
    )
    start: Start = None
    until_end: Annotated[
        bool, option(None, "Stop at the present end of a topic or a Prometheus.", RUNNING, "--until-end")
    ] = False
    reading: ReadingOptions
    kafka: KafkaOptions
    opened: Source | None = field(default=None, init=False)  # takes the place of `sources` once it is set
    labels: str | None = field(default=None, init=False)  # a second source, of a learner's labels
    login: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        """Take a login out of a Prometheus's URL, which pages and notifications show."""
        if found := re.fullmatch(r"(prometheus[+\w]*://)(.*)@(.*)", self.sources[0]):
            self.sources, self.login = [found[1] + found[3], *self.sources[1:]], unquote(found[2])

    @property
    def source(self) -> str | list[str]:
        if len(self.sources) > 1 and any("://" in source for source in self.sources):
            raise typer.BadParameter("a URL must be the only source", param_hint="SOURCE")
        return self.sources[0] if len(self.sources) == 1 else self.sources


@dataclass(kw_only=True)
class TimeOptions:
    time: Annotated[
        list[str] | None, option("FIELD", "The field with the time, or two, as in Date,Time.", TIMES)
    ] = None
    time_format: Annotated[
        str | None, option("FORMAT", "day-first, month-first, s, ms, serial or a strptime pattern.", TIMES)
    ] = None
    time_zone: Annotated[
        str | None, option("ZONE", "Whose day the cycles follow, such as Europe/Berlin.", TIMES)
    ] = None

    def arguments(self) -> dict[str, Any]:
        """Return the flags as a processor's parameters."""
        return {"time": split_names(self.time), "time_format": self.time_format, "time_zone": self.time_zone}


@dataclass(kw_only=True)
class RowOptions:
    missing: Annotated[list[str] | None, option("A,B", "Values that stand for a missing one.", FIELDS)] = None
    threads: Annotated[int | None, option("N", "Threads that share the keys.", RUNNING, min=1)] = None

    def arguments(self) -> dict[str, Any]:
        """Return the flags as a processor's parameters."""
        for value in self.missing or ():
            if re.fullmatch(r"[-+]?\d+,\d+", value):
                advice = f"{value} may be one number or two: write a decimal point, or repeat the flag"
                raise typer.BadParameter(advice, param_hint="--missing")
        return {"missing": split_names(self.missing), "threads": self.threads}


@dataclass(kw_only=True)
class ModelOptions:
    keys: Annotated[
        list[str] | None, option("A,B", "Keep one model for each value of these fields.", FIELDS, "--key")
    ] = None
    fields: Annotated[list[str] | None, option("A,B", "Use only these fields.", FIELDS)] = None
    ignore: Annotated[list[str] | None, option("A,B", "Leave these fields out.", FIELDS)] = None
    max_keys: Annotated[
        int | None,
        option("N", "The most keys that have a model.", FIELDS, min=1, show_default="10000"),
    ] = None
    rows: RowOptions

    @property
    def key(self) -> str | None:
        return ",".join(self.keys or ()) or None

    def arguments(self) -> dict[str, Any]:
        """Return the flags as a processor's parameters."""
        own = {"key": self.key, "fields": split_names(self.fields), "ignore": split_names(self.ignore)}
        return own | ({"max_keys": self.max_keys} if self.max_keys else {}) | self.rows.arguments()


def length(text: str, flag: str, *, least: int = 1000) -> timedelta:
    from streamrobust.pipeline.durations import parse_duration

    try:
        return timedelta(microseconds=parse_duration("it", text, least=least))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def parse_headers(lines: Iterable[str], flag: str) -> dict[str, str]:
    headers = {}
    for name, colon, value in (line.partition(":") for line in lines):
        if not colon:
            raise typer.BadParameter("a header is NAME: VALUE", param_hint=flag)
        headers[name.strip()] = value.strip()
    return headers


def parse_start(text: str) -> Literal["earliest", "latest"] | int | datetime:
    if text in ("earliest", "latest"):
        return "latest" if text == "latest" else "earliest"
    with suppress(typer.BadParameter):
        return datetime.now(UTC) - length(text, "--start")
    try:
        return int(text) if text.isdecimal() else datetime.fromisoformat(text)
    except ValueError:
        advice = "give earliest, latest, an offset, a length such as 14d, or a time such as 2026-03-01T08:00"
        raise typer.BadParameter(advice, param_hint="--start") from None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of a command's dataclass parameters as flags of their own."""

    @functools.wraps(command)
    def call(**flags: Any) -> None:
        _build(command, flags)

    parameters = list(_flags(command))
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def _flags(target: Any) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(target).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _flags(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _build(target: Any, flags: dict[str, Any]) -> Any:
    kinds = {name: parameter.annotation for name, parameter in inspect.signature(target).parameters.items()}
    return target(
        **{name: _build(kind, flags) if is_dataclass(kind) else flags[name] for name, kind in kinds.items()}
    )


def split_names(lists: list[str] | None) -> list[str]:
    """Split lists of names at their commas. A comma that is part of a name is written twice."""
    names = (name for text in lists or () for name in text.replace(",,", "\0").split(","))
    return [name.replace("\0", ",").strip() for name in names if name.strip()]

"""The table of URL schemes, and what each kind of source settles for a monitor before it is made."""

import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import typer

from streamrobust_connectors import StreamError
from streamrobust_connectors.files.sequence import FileSequence
from streamrobust_connectors.formats.metrics import METRIC_FORMATS, METRICS, metric_format
from streamrobust_connectors.kafka.running import check_places
from streamrobust_connectors.kafka.source import oldest_messages
from streamrobust_connectors.names import fold

from .flags import Flags, flag
from .options import StreamOptions, headers, length
from .terminal import say

# Long enough for a weekly cycle to show, and within Prometheus's default retention.
HISTORY = timedelta(days=7)

Arguments = dict[str, Any]


def _queries(given: list[str]) -> dict[str, str]:
    """Return the queries by name. One that is given no name is its own."""
    matches = ((re.fullmatch(r"([\w.:/ -]+)=(?!=)(.*)", it, re.DOTALL), it) for it in given)
    return {(match[1] if match else text).strip(): match[2] if match else text for match, text in matches}


class PrometheusOptions(Flags, panel="Prometheus"):
    query: dict[str, str] | None = flag(
        "FIELD=PROMQL", "A query, and its field's name. Repeat.", read=_queries
    )
    step: timedelta = flag("LENGTH", "The time between two rows.", "1m", read=length)
    delay: timedelta = flag("LENGTH", "How far to stay behind the present.", "1m", read=length)
    prometheus_login: str | None = flag("USER:PASSWORD", "A login.", envvar="STREAMROBUST_PROMETHEUS_LOGIN")
    prometheus_token: str | None = flag("TOKEN", "A bearer token.", envvar="STREAMROBUST_PROMETHEUS_TOKEN")
    prometheus_header: Any = flag("'NAME: VALUE'", "A header, such as X-Scope-OrgID. Repeat.", read=headers)
    prometheus_ca: Path | None = flag("FILE", "The certificates to trust.")
    prometheus_cert: Path | None = flag("FILE", "A client certificate and its key, as PEM.")


def _open_prometheus(stream: StreamOptions, options: PrometheusOptions, given: Arguments) -> Arguments:
    """The queries are the fields, so that one which is taken out is forgotten and does not go missing."""
    from streamrobust_connectors.prometheus import RangeQueries, Server

    token, queries = options.prometheus_token, options.query or {}
    server = Server(
        stream.sources[0],
        login=options.prometheus_login or stream.login,
        headers=({"Authorization": f"Bearer {token.strip()}"} if token else {})
        | (options.prometheus_header or {}),
        ca=options.prometheus_ca,
        certificate=options.prometheus_cert,
    )
    start = {None: HISTORY, "latest": options.delay + timedelta(seconds=1)}.get(stream.start, stream.start)
    if not isinstance(start, datetime | timedelta):
        advice = "give a length such as 14d, a time such as 2026-03-01T08:00, or latest"
        raise typer.BadParameter(advice, param_hint="--start")
    times: Any = {"step": options.step, "start": start, "delay": options.delay, "until_end": stream.until_end}
    stream.opened, stream.start = RangeQueries(server, queries, key=given.get("key"), **times), None
    others = set(map(fold, [*given.get("ignore", ()), *given.get("categories", ())]))
    fields = [] if given.get("key") else [name for name in queries if fold(name) not in others]
    return METRICS | {"pivot": None, "fields": fields}


def _format_of_files(stream: StreamOptions, key: str | None) -> str | None:
    """The source stays open for the run, since a pipe cannot be opened twice."""
    stream.opened = source = FileSequence(
        stream.source, stream.reading.reading(), resumable=bool(stream.state)
    )
    return source.metric_format(key)


def _format_of_topic(stream: StreamOptions, key: str | None) -> str | None:
    """A topic that is empty is waited for, unless a key tells enough."""
    check_places(stream.source, stream.out, stream.dead_letter, None, stream.group, stream.state)
    if stream.schema_registry:
        return None
    topic = stream.client.topic(stream.sources[0])
    if not (messages := oldest_messages(topic, wait=False)) and not (key or stream.until_end):
        say(f"{topic.name} is empty: waiting for a message, which will show its format", style="dim")
        messages = oldest_messages(topic, wait=True)
        if stream.start == "latest":  # which was the beginning when the command was given
            stream.start = None
    return metric_format(messages, key)


# Each scheme has what tells the metric format of its source, or None if the source is queried.
SCHEMES = {None: _format_of_files, "kafka": _format_of_topic, "prometheus": None, "prometheus+https": None}


def is_queried(stream: StreamOptions) -> bool:
    return SCHEMES[_scheme(stream)] is None


def _scheme(stream: StreamOptions) -> str | None:
    scheme, is_url, _ = stream.sources[0].partition("://")
    if is_url and scheme not in SCHEMES:
        forms = "kafka://HOST:PORT/TOPIC or prometheus://HOST:PORT"
        raise StreamError(f"a source is files, - for standard input, {forms}; not {scheme}://")
    return scheme if is_url else None


def settle(stream: StreamOptions, prometheus: PrometheusOptions, given: Arguments) -> Arguments:
    """Return a monitor's arguments, with the key, time and pivot that a source of metrics gives by itself."""
    is_laid_out = given.get("time") or given.get("pivot")
    if find_format := SCHEMES[_scheme(stream)]:
        if not (stream.reading.format or is_laid_out):
            stream.reading.format = find_format(stream, given.get("key"))  # type: ignore[assignment]
        if stream.reading.format not in METRIC_FORMATS:
            return given
    if is_laid_out or given.get("time_format"):
        raise StreamError("metrics have their own times and names: leave out --time and --pivot")
    return (METRICS if find_format else _open_prometheus(stream, prometheus, given)) | given

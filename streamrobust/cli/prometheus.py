"""From flags to range queries on a Prometheus."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamrobust_connectors.formats.metrics.samples import TIME
from streamrobust_connectors.names import LABELS, fold

from .options import StreamOptions, length, option, parse_headers, parse_start

if TYPE_CHECKING:
    from streamrobust_connectors.prometheus import RangeQueries

PROMETHEUS = "Prometheus"
HISTORY = "7d"  # long enough for a weekly cycle to show, and within Prometheus's default retention


@dataclass(kw_only=True)
class PrometheusOptions:
    query: Annotated[
        list[str] | None, option("FIELD=PROMQL", "A query, and the name of its field. Repeat.", PROMETHEUS)
    ] = None
    step: Annotated[str, option("LENGTH", "The time between two rows.", PROMETHEUS)] = "1m"
    delay: Annotated[str, option("LENGTH", "How far to stay behind the present.", PROMETHEUS)] = "1m"
    prometheus_login: Annotated[
        str | None,
        option("USER:PASSWORD", "A basic login.", PROMETHEUS, envvar="STREAMROBUST_PROMETHEUS_LOGIN"),
    ] = None
    prometheus_token: Annotated[
        str | None, option("TOKEN", "A bearer token.", PROMETHEUS, envvar="STREAMROBUST_PROMETHEUS_TOKEN")
    ] = None
    prometheus_header: Annotated[
        list[str] | None, option("'NAME: VALUE'", "A header, such as X-Scope-OrgID. Repeat.", PROMETHEUS)
    ] = None
    prometheus_ca: Annotated[Path | None, option("FILE", "The certificates to trust.", PROMETHEUS)] = None
    prometheus_cert: Annotated[
        Path | None, option("FILE", "A client certificate and its key, as PEM.", PROMETHEUS)
    ] = None

    def queries(self) -> dict[str, str]:
        """Return the queries by name. One that is given no name is its own."""
        matches = ((re.fullmatch(r"([\w.:/ -]+)=(?!=)(.*)", it, re.DOTALL), it) for it in self.query or ())
        return {(match[1] if match else text).strip(): match[2] if match else text for match, text in matches}

    def headers(self) -> dict[str, str]:
        token = {"Authorization": f"Bearer {self.prometheus_token.strip()}"} if self.prometheus_token else {}
        return token | parse_headers(self.prometheus_header or (), "--prometheus-header")


def source(stream: StreamOptions, options: PrometheusOptions, key: str | None) -> "RangeQueries":
    from streamrobust_connectors.prometheus import RangeQueries, Server

    server = Server(
        stream.sources[0],
        login=options.prometheus_login or stream.login,
        headers=options.headers(),
        ca=options.prometheus_ca,
        certificate=options.prometheus_cert,
    )
    delay, start = length(options.delay, "--delay", least=0), parse_start(stream.start or HISTORY)
    if start != "latest" and not isinstance(start, datetime):
        advice = "give a length such as 14d, a time such as 2026-03-01T08:00, or latest"
        raise typer.BadParameter(advice, param_hint="--start")
    return RangeQueries(
        server,
        options.queries(),
        step=length(options.step, "--step"),
        start=start if isinstance(start, datetime) else delay + timedelta(seconds=1),
        delay=delay,
        until_end=stream.until_end,
        key=key,
    )


def flags(options: PrometheusOptions, given: dict[str, Any]) -> dict[str, Any]:
    """The queries are the fields, so that one which is taken out is forgotten and does not go missing."""
    others = set(map(fold, [*given["ignore"], *given["categories"]]))
    fields = [] if given["key"] else [name for name in options.queries() if fold(name) not in others]
    return {"key": LABELS, "time": [TIME], "fields": fields}

"""The table of URL schemes, and what each kind of source settles for a monitor before it is made."""

from collections.abc import Callable
from typing import Any, NamedTuple

from streamrobust_connectors import StreamError
from streamrobust_connectors.files.sequence import FileSequence, open_stream
from streamrobust_connectors.formats.metrics import METRIC_FORMATS, METRICS

from . import kafka, prometheus
from .options import StreamOptions
from .prometheus import PrometheusOptions

Flags = dict[str, Any]


class Kind(NamedTuple):
    """A kind of source. `find_format` looks at its first messages, given the key that the user chose."""

    form: str
    find_format: Callable[[StreamOptions, str | None], str | None] | None


def _format_of_files(stream: StreamOptions, key: str | None) -> str | None:
    source = open_stream(stream.source, stream.reading.reading(), resumable=False)
    if isinstance(source, FileSequence):
        with source:
            return source.metric_format(key)
    stream.opened = source  # a pipe cannot be opened twice
    if found := source.metric_format(key):
        source.read_as(found)
    return found


FILES = Kind("files", _format_of_files)
PROMETHEUS = Kind("prometheus://HOST:PORT", None)
SCHEMES = {
    "kafka": Kind("kafka://HOST:PORT/TOPIC", kafka.find_format),
    "prometheus": PROMETHEUS,
    "prometheus+https": PROMETHEUS,
}


def kind_of(stream: StreamOptions) -> Kind:
    scheme, is_url, _ = stream.source.partition("://") if isinstance(stream.source, str) else ("", "", "")
    if is_url and scheme not in SCHEMES:
        forms = ", ".join(dict.fromkeys(kind.form for kind in SCHEMES.values()))
        raise StreamError(f"a source is files, - for standard input, or one of {forms}; not {scheme}://")
    return SCHEMES[scheme] if is_url else FILES


def check(stream: StreamOptions) -> None:
    """Refuse a source that this command cannot read as it is asked to."""
    kind = kind_of(stream)
    if kind is PROMETHEUS and not stream.opened:
        raise StreamError("a Prometheus is a source for monitor and backtest")
    if kind is FILES and stream.start not in (None, "earliest"):
        raise StreamError("--start is for a source that is a topic or a Prometheus")


def settle(stream: StreamOptions, queries: PrometheusOptions, flags: Flags) -> Flags:
    """Return a monitor's flags, with the key, time and pivot that a source of metrics gives by itself."""
    kind = kind_of(stream)
    if kind.find_format is None:
        stream.opened = prometheus.source(stream, queries, flags["key"])
        return _with(flags, prometheus.flags(queries, flags))
    if not (stream.reading.format or flags["time"] or flags["pivot"]):
        stream.reading.format = kind.find_format(stream, flags["key"])  # type: ignore[assignment]
    return _with(flags, METRICS) if stream.reading.format in METRIC_FORMATS else flags


def _with(flags: Flags, given: Flags) -> Flags:
    if flags["time"] or flags["pivot"] or flags["time_format"]:
        raise StreamError("metrics have their own times and names: leave out --time and --pivot")
    return flags | {name: flags[name] or value for name, value in given.items()}

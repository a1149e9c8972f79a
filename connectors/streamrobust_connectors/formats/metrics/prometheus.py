"""Prometheus's answer to `query_range`, whether it has just come or was saved."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...names import join_labels
from .samples import CUMULATIVE, Sample

METRIC_NAME = "__name__"
_SERIES = rb'\[\s*\{\s*"(?:metric"|values"\s*:\s*\[\s*\[)'  # for tools that put the members in another order
_ANSWER = re.compile(rb'\s*\{[^{]*"data"\s*:\s*\{\s*"result(?:Type"|"\s*:\s*%s)' % _SERIES)
_NO_POINTS = msgspec.Raw(b"[]")


class _Series(msgspec.Struct):
    metric: dict[str, str] = {}
    values: msgspec.Raw = _NO_POINTS
    value: msgspec.Raw = _NO_POINTS  # of an instant query
    histograms: msgspec.Raw = _NO_POINTS


class _Data(msgspec.Struct):
    result: list[_Series] | None = None


class Answer(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics's way to warn

    def doubt(self) -> str | None:
        """Say why series may be missing. The engine's own warnings are about the query, not the data."""
        doubts = [text for text in self.warnings or () if not text.startswith("PromQL ")]
        return next(iter(doubts), "it is marked isPartial" if self.is_partial else None)


class Matrix(NamedTuple):
    """The labels of each series, and for each point its series, its time in microseconds and its value."""

    labels: list[dict[str, str]]
    series: NDArray[np.int64]
    times: NDArray[np.int64]
    values: NDArray[np.float64]


parse_answers = msgspec.json.Decoder(Answer).decode_lines


def is_answer(start: bytes) -> bool:
    return bool(_ANSWER.match(start[:500]))


def matrix(answers: Sequence[Answer]) -> Matrix:
    """Read the points with no Python object for each. Raises ValueError."""
    if failure := next((answer for answer in answers if answer.status != "success"), None):
        raise ValueError(f"the query failed: {failure.error:.300}")
    found = [series for answer in answers if answer.data for series in answer.data.result or ()]
    if any(len(series.histograms) > len(_NO_POINTS) for series in found):
        raise ValueError("it gives native histograms: wrap it in histogram_quantile or histogram_count")
    texts = (bytes(max(it.values, it.value, key=len)).translate(None, b'[]" \t\r\n') for it in found)
    cells = pc.split_pattern(pa.array([text or None for text in texts], pa.large_string()), ",")
    points = cells.flatten().cast(pa.float64()).to_numpy().reshape(-1, 2)
    series = np.repeat(np.arange(len(found)), pc.list_value_length(cells).fill_null(0).to_numpy() // 2)
    if len(series) != len(points) or not (np.abs(points[:, 0]) < 1e11).all():
        raise ValueError("its points are not pairs of a time and a value")
    times = np.round(points[:, 0] * 1000).astype(np.int64) * 1000
    return Matrix([it.metric for it in found], series, times, points[:, 1])


def decode(message: bytes) -> Iterator[Sample | str]:
    """Yield the points of one or more answers in order of time. Names declare counters and histograms."""
    answers = parse_answers(message)
    if doubt := next(filter(None, map(Answer.doubt, answers)), None):
        raise ValueError(f"it is partial, and would look like an outage: {doubt:.300}")
    found = matrix(answers)
    if not len(found.times):
        raise ValueError("it holds no series")
    roles = _roles(found.labels)
    order = np.argsort(found.times, kind="stable")
    for step in np.split(order, np.flatnonzero(np.diff(found.times[order])) + 1):
        time = int(found.times[step[0]])
        histograms: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        for series, value in zip(found.series[step].tolist(), found.values[step].tolist(), strict=True):
            labels, name, part = roles[series]
            if part:
                histograms[labels, name][part] = value
            else:
                yield Sample(labels, time, name, value, CUMULATIVE if name.endswith("_total") else None)
        yield from (_histogram(labels, time, name, parts) for (labels, name), parts in histograms.items())


def _roles(series: list[dict[str, str]]) -> list[tuple[str, str, str | None]]:
    """Give each series its labels and name, and its part in a histogram: "sum", "count" or a bound."""
    names = [labels.get(METRIC_NAME, "value") for labels in series]
    with_bound = (name for name, labels in zip(names, series, strict=True) if "le" in labels)
    histograms = {name.removesuffix("_bucket") for name in with_bound if name.endswith("_bucket")}
    roles: list[tuple[str, str, str | None]] = []
    for name, labels in zip(names, series, strict=True):
        stem, _, part = name.rpartition("_")
        if stem in histograms and part in ("bucket", "sum", "count"):
            roles.append((join_labels(labels | {METRIC_NAME: "", "le": ""}), stem, labels.get("le", part)))
        else:
            roles.append((join_labels(labels | {METRIC_NAME: ""}), name, None))
    return roles


def _histogram(labels: str, time: int, name: str, parts: dict[str, float]) -> Sample:
    """Prometheus's buckets each hold all the values up to their bound."""
    total, count = parts.pop("sum", None), parts.pop("count", None)
    up_to = dict(sorted((float(bound), value) for bound, value in parts.items()))
    if (count := up_to.pop(np.inf, count)) is None:
        return Sample(labels, time, name, None, CUMULATIVE, bounds=[], counts=[])
    counts = np.diff([0, *up_to.values(), count]).tolist()
    return Sample(labels, time, name, count, CUMULATIVE, None, total, list(up_to), counts)

"""The dashboard for Prometheus. It is read when it is scraped, so the stream pays nothing for metrics."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from itertools import filterfalse
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamrobust.monitor.incidents.record import KINDS, Severity
from streamrobust_connectors.names import label_name

from .dashboard import Dashboard
from .keys import Key
from .points import Points

SEVERITIES = get_args(Severity)
OWN_LABELS = ("field", "severity", "partition")


class DashboardCollector(Collector):
    """Gives the totals, in which no label holds a key, and at most `key_series` series of single keys."""

    def __init__(self, dashboard: Dashboard, key_series: int) -> None:
        self._dashboard, self._key_series = dashboard, key_series

    def collect(self) -> Iterator[Metric]:
        with self._dashboard.lock:
            totals = list(_totals(self._dashboard))
        yield from totals
        if self._key_series:
            yield from _of_keys(self._dashboard, self._key_series)


def _totals(dashboard: Dashboard) -> Iterator[Metric]:
    progress, counts, still_open = dashboard.progress, dashboard.counts, dashboard.incidents.open.values()
    by_field = dict.fromkeys(dashboard.fields, 0) | dashboard.alerts_by_field
    closed = dict.fromkeys(KINDS, 0) | dashboard.closed_by_kind
    opened = dict.fromkeys(KINDS, 0) | Counter(record.kind for record in still_open)
    critical = [record.group for record in still_open if record.is_critical]
    yield _counter("events", "Rows read, good or bad.", counts["rows"])
    yield _counter("dead_letters", "Bad rows, left out or used without their bad value.", counts["rejected"])
    yield _counter("alerts", "Rows whose score reached the threshold.", counts["alerts"])
    yield _by("field", by_field, _counter("field_alerts", "Alerts by leading field."))
    yield _counter("incidents_opened", "Incidents that have opened.", counts["opened"])
    yield _by("kind", closed, _counter("incidents_closed", "Incidents that have closed."))
    yield _by("kind", opened, _gauge("incidents_open", "Incidents that are open now."))
    yield _counter("critical_incidents", "Incidents that have turned critical.", counts["critical"])
    yield _gauge("critical_incidents_open", "Critical incidents that are open now.", len(critical))
    yield _counter("pages", "Groups of incidents that have turned critical.", counts["pages"])
    yield _gauge("critical_groups_open", "Groups with an open critical incident.", len(set(critical)))
    yield _gauge("keys", "Keys on the dashboard.", len(dashboard.keys.slots))
    yield _gauge("lag_events", "Rows waiting to be read, if the source can tell.", progress.lag)
    yield _gauge("checkpoint_timestamp_seconds", "When state was saved.", progress.checkpoint_time)
    yield _gauge("last_event_timestamp_seconds", "When a row was last read.", dashboard.last_row_time)
    if receivers := progress.deliveries:
        sent, waiting, dropped, failures = map(sum, zip(*map(astuple, receivers), strict=True))
        yield _counter("notifications_sent", "Notifications that a receiver took.", sent)
        yield _counter("notifications_dropped", "Notifications that were given up.", dropped)
        yield _counter("notification_failures", "Requests to a receiver that failed.", failures)
        yield _gauge("notifications_waiting", "Notifications that are yet to be taken.", waiting)


def _of_keys(dashboard: Dashboard, most: int) -> Iterator[Metric]:
    """Keys with a critical incident come first, then those that came first. A silent one has no score."""
    with dashboard.lock:
        keys, history, fields = dashboard.keys, dashboard.history, dashboard.fields
        counts = Counter((Key.of(it), it.severity) for it in dashboard.incidents.open.values())
        silent = {Key.of(it) for it in dashboard.incidents.open.values() if it.lacks_rows}
        live = [keys.in_slot[it] for it in keys.slots.values() if not history.stats[it].retired]
        live = sorted(filterfalse(dashboard.has_moved, live), key=lambda key: not counts[key, "critical"])
        chosen = live[: most // (1 + 2 * len(fields) + len(SEVERITIES))]
        lasts = [history.latest(keys.slots[key.id], int(key not in silent)) for key in chosen]
    score = _gauge("key_score", "The score of a key's latest row.")
    low = _gauge("key_expected_low", "The lower edge of the band of a field's latest value.")
    high = _gauge("key_expected_high", "The upper edge of that band.")
    incidents = _gauge("key_incidents_open", "A key's incidents that are open now.")
    for key, rows in zip(chosen, lasts, strict=True):
        labels = {} if key.partition is None else {"partition": str(key.partition)}
        for column, value in dashboard.labels(key.text).items():
            labels[label_name(column, (*labels, *OWN_LABELS))] = value
        _by("severity", {it: counts[key, it] for it in SEVERITIES}, incidents, labels)
        if len(rows):
            last = Points.of_rows(rows, dashboard.threshold)
            score.add_sample(score.name, labels, last.peak.item())
            _by("field", dict(zip(fields, last.band_low[0].tolist(), strict=True)), low, labels)
            _by("field", dict(zip(fields, last.band_high[0].tolist(), strict=True)), high, labels)
    yield from (score, low, high, incidents)
    yield _gauge("score_threshold", "The least score of an alert.", dashboard.threshold)
    yield _gauge("keys_left_out", "Keys for which --key-metrics has no room.", len(live) - len(chosen))


def _counter(name: str, text: str, value: int | None = None) -> Metric:
    return CounterMetricFamily(f"streamrobust_{name}", text, value)


def _gauge(name: str, text: str, value: float | None = None) -> Metric:
    """With None the gauge has no sample: an unknown lag is not a lag of 0."""
    return GaugeMetricFamily(f"streamrobust_{name}", text, value)


def _by(
    label: str, values: Mapping[str, float], metric: Metric, others: dict[str, str] | None = None
) -> Metric:
    """Give a metric a sample for each value of a label, which has the `others` too."""
    name = metric.name + "_total" * (metric.type == "counter")
    for text, value in values.items():
        if math.isfinite(value):
            metric.add_sample(name, (others or {}) | {label: text}, value)
    return metric

"""A dashboard's totals for Prometheus. No label holds a key, so the number of series is bounded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamrobust.monitor.incidents.record import KINDS

from .dashboard import Dashboard


class TotalsCollector(Collector):
    """Reads the dashboard when it is scraped, so the stream pays nothing for metrics."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard

    def collect(self) -> Iterator[Metric]:
        dashboard = self._dashboard
        with dashboard.lock:
            progress, counts, keys = dashboard.progress, dashboard.counts.copy(), len(dashboard.roster.slots)
            by_field = dict.fromkeys(dashboard.fields, 0) | dashboard.alerts_by_field
            closed, still_open = dashboard.closed_by_kind.copy(), list(dashboard.ledger.open.values())
        open_kinds = Counter(record.kind for record in still_open)
        rejected = progress.rejected - progress.resumed_rejected
        yield _counter("events", "Rows read, good or bad.", progress.rows - progress.resumed)
        yield _counter("dead_letters", "Bad rows, left out or used without their bad value.", rejected)
        yield _counter("alerts", "Rows whose score reached the threshold.", counts["alerts"])
        yield _labelled(CounterMetricFamily, "field_alerts", "Alerts by leading field.", "field", by_field)
        yield _counter("incidents_opened", "Incidents that have opened.", counts["opened"])
        for family, name, text, by_kind in (
            (CounterMetricFamily, "incidents_closed", "Incidents that have closed.", closed),
            (GaugeMetricFamily, "incidents_open", "Incidents that are open now.", open_kinds),
        ):
            yield _labelled(family, name, text, "kind", {kind: by_kind[kind] for kind in KINDS})
        yield _counter("critical_incidents", "Incidents that have turned critical.", counts["critical"])
        critical = [record.group for record in still_open if record.is_critical]
        yield _gauge("critical_incidents_open", "Critical incidents that are open now.", len(critical))
        yield _counter("pages", "Groups of incidents that have turned critical.", counts["pages"])
        yield _gauge("critical_groups_open", "Groups with an open critical incident.", len(set(critical)))
        yield _gauge("keys", "Keys on the page.", keys)
        yield _gauge("lag_events", "Rows waiting to be read, if the source can tell.", progress.lag)
        yield _gauge("checkpoint_timestamp_seconds", "When state was saved.", progress.checkpoint_time)
        yield _gauge("last_event_timestamp_seconds", "When a row was last read.", dashboard.last_row_time)
        if receivers := progress.deliveries:
            sent, waiting, dropped, failures = map(sum, zip(*map(astuple, receivers), strict=True))
            yield _counter("notifications_sent", "Notifications that a receiver took.", sent)
            yield _counter("notifications_dropped", "Notifications that were given up.", dropped)
            yield _counter("notification_failures", "Requests to a receiver that failed.", failures)
            yield _gauge("notifications_waiting", "Notifications that are yet to be taken.", waiting)


def _counter(name: str, text: str, value: int) -> Metric:
    return CounterMetricFamily(f"streamrobust_{name}", text, value)


def _gauge(name: str, text: str, value: float | None) -> Metric:
    """With None the gauge has no sample: an unknown lag is not a lag of 0."""
    return GaugeMetricFamily(f"streamrobust_{name}", text, value)


def _labelled(
    family: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    text: str,
    label: str,
    values: dict[str, int],
) -> Metric:
    metric = family(f"streamrobust_{name}", text, labels=[label])
    for label_value, value in values.items():
        metric.add_metric([label_value], value)
    return metric

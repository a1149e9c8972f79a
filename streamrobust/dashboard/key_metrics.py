"""Each key's score, expected band and open incidents as Prometheus series, to be drawn beside the data."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamrobust.monitor.incidents.record import Severity
from streamrobust_connectors.names import label_name

from .dashboard import Dashboard
from .latest import Rows
from .roster import Name

SEVERITIES = get_args(Severity)
OWN_LABELS = ("field", "severity", "partition")
FAMILIES = {
    "key_score": "The score of a key's latest row.",
    "key_expected_low": "The lower edge of the band in which a field's latest value was expected.",
    "key_expected_high": "The upper edge of the band in which a field's latest value was expected.",
    "key_incidents_open": "A key's incidents that are open now.",
}


class KeyCollector(Collector):
    """Gives at most `most` series. Keys with a critical incident come first, then those that came first."""

    def __init__(self, dashboard: Dashboard, most: int) -> None:
        self._dashboard, self._most = dashboard, most

    def collect(self) -> Iterator[Metric]:
        dashboard = self._dashboard
        with dashboard.lock:
            roster, latest, fields = dashboard.roster, dashboard.history.latest, dashboard.fields
            still_open = list(dashboard.ledger.open.values())
            critical = {dashboard.slot_of(record) for record in still_open if record.is_critical}
            retired = roster.tally["retired"].tolist()
            slots = [
                it
                for it in roster.slots.values()
                if not (retired[it] or dashboard.has_moved(roster.names[it]))
            ]
            slots.sort(key=lambda slot: slot not in critical)
            chosen = slots[: self._most // (1 + 2 * len(fields) + len(SEVERITIES))]
            lasts = [(roster.names[slot], latest.copy(slot, latest.numbers(slot)[-1:])) for slot in chosen]
        silent = {Name.of(record) for record in still_open if record.lacks_rows}
        counts = Counter((Name.of(record), record.severity) for record in still_open)
        families = [GaugeMetricFamily(f"streamrobust_{name}", text) for name, text in FAMILIES.items()]
        score, low, high, incidents = families
        for name, stored in lasts:
            labels, last = self._labels(name), Rows.of(stored)
            for severity in SEVERITIES:
                _add(incidents, labels | {"severity": severity}, counts[name, severity])
            if len(stored) and name not in silent:
                _add(score, labels, last.score.item())
                for field, *edges in zip(
                    fields, last.band_low[0].tolist(), last.band_high[0].tolist(), strict=True
                ):
                    for family, edge in zip((low, high), edges, strict=True):
                        _add(family, labels | {"field": field}, edge)
        yield from families
        yield GaugeMetricFamily(
            "streamrobust_score_threshold", "The least score of an alert.", dashboard.threshold
        )
        text = "Keys for whose series --key-metrics leaves no room."
        yield GaugeMetricFamily("streamrobust_keys_left_out", text, len(slots) - len(chosen))

    def _labels(self, name: Name) -> dict[str, str]:
        labels = {} if name.partition is None else {"partition": str(name.partition)}
        for column, value in self._dashboard.labels(name.key).items():
            labels[label_name(column, (*labels, *OWN_LABELS))] = value
        return labels


def _add(family: Metric, labels: dict[str, str], value: float) -> None:
    if math.isfinite(value):
        family.add_sample(family.name, labels, value)

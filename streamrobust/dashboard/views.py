"""The dashboard as the JSON values that a browser lists: totals, keys, and a card for each group."""

import time
from collections.abc import Sequence

import numpy as np

from streamrobust.compiler.activity import is_compiling
from streamrobust.monitor import Incident
from streamrobust.monitor.periods import Period

from .backtest import fault_id
from .charts import Chart, View
from .dashboard import Dashboard
from .history import COUNTS
from .incidents import is_open, is_page, latest_and_worst, rank
from .keys import Key
from .points import END, PEAK, SCORE, START

LISTED_KEYS = 100
LISTED = 200  # A list has this many critical groups, warnings, incidents of one key, or members of one group.
SPARK_BARS = 36
FORGOTTEN = 1.0  # A score that has faded below this counts as none, so that calm keys keep their order.
OF_RECORD = "id", "group", "kind", "fields", "start_row", "alerts", "peak_score", "magnitude"
OF_RUN = (
    "source",
    "fields",
    "timed",
    "every",
    "threshold",
    "status",
    "started",
    "last_row_time",
    "last_good_time",
)
OF_PROGRESS = "resumed", "share", "lag", "partitions", "checkpoint_time"


class Views:
    """Views of one moment, to be made while holding the lock. Places are in the units of the charts.

    With `recent` they are about how things stand now, and otherwise about the whole run.
    """

    def __init__(self, dashboard: Dashboard, *, recent: bool) -> None:
        self._dashboard, self._recent, self._unit = dashboard, recent, dashboard.unit
        self._keys, self._stats, self._backtest = dashboard.keys, dashboard.history.table, dashboard.backtest
        self._records, still_open = dashboard.incidents.records(), dashboard.incidents.open.values()
        self._groups: dict[str, list[Incident]] = {}  # in the order of their last records
        for record in self._records:
            self._groups[record.group] = members = self._groups.pop(record.group, [])
            members.append(record)
        self._leaders = [max(its, key=rank) if len(its) > 1 else its[0] for its in self._groups.values()]
        self._open_groups = {record.group for record in still_open}
        self._worst_open = {self._keys.slot_of(it): it for it in sorted(still_open, key=rank)}
        self._reached = np.median(dashboard.reached).item()
        self._breadths: dict[str, View] = {}

    def overview(self, search: str = "", most: int = LISTED_KEYS) -> View:
        """Return the totals, the groups, and the keys in most trouble that have each word of `search`."""
        ranked = self._ranking()
        if words := search.lower().split():
            names = {slot: self._name(self._keys.in_slot[slot])["searched"] for slot in ranked}
            ranked = [slot for slot in ranked if all(word in names[slot] for word in words)]
        return {
            "summary": self._summary(),
            "recent": self._recent,
            "matches": len(ranked),
            "keys": [self._key(slot) for slot in ranked[:most]],
            "incidents": [self.card(it, leads=True) for it in self._listed(True) + self._listed(False)],
            "missed": [self._missed(fault) for fault in self._backtest.missed],
            "notes": self._dashboard.notes,
            "table": self._backtest.table,
            "chosen": self._backtest.chosen,
        }

    def detail(self, id: str, zoom: Sequence[float] = (), incident: str | None = None) -> View | None:
        """Return one key's incidents and charts, or None if the dashboard does not have it.

        With a `zoom` or the id of an `incident`, the charts are of the whole run and of the single rows that
        are kept there.
        """
        if (slot := self._keys.find(id)) is None:
            return None
        key, chart = self._keys.in_slot[slot], Chart(self._dashboard, slot)
        own = [it for it in self._records if it.key == key.text and it.partition == key.partition]
        faults = [it for it in self._backtest.faults if it.covers(key.text)]
        is_latest = self._recent and not zoom and incident is None
        return self._key(slot) | {
            "cards": [self.card(record) for record in latest_and_worst(own, LISTED, rank)],
            "has_wrong_times": chart.has_wrong_times,
            "whole": None if is_latest else chart.whole(),
            "excerpts": chart.latest() if is_latest else chart.near(zoom, incident),
            "faults": [[it.start / self._unit, it.end / self._unit] for it in faults],
        }

    def members(self, group: str) -> list[View]:
        """Return the cards of a group: its leader first, and then the worst."""
        return [self.card(it) for it in sorted(self._groups[group], key=rank, reverse=True)[:LISTED]]

    def card(self, record: Incident, *, leads: bool = False) -> View:
        """Describe an incident. An open one goes on to its key's last row, and a silence with the stream."""
        end = (record.start if record.end is None else record.end) / self._unit
        if is_open(record):
            last = self._reached if record.lacks_rows else self._stats["at"].item(self._keys.slot_of(record))
            end = max(end, last)
        return {
            **{name: getattr(record, name) for name in OF_RECORD},
            **self._name(Key.of(record)),
            **self._breadth(record.group),
            **({"kind": "silent", "fields": []} if record.lacks_rows else {}),
            "start": record.start / self._unit,
            "end": end,
            "open": is_open(record),
            "group_open": record.group in self._open_groups if leads else is_open(record),
            "critical": record.is_critical,
            "false": record.group in self._backtest.false_pages,
        }

    def _listed(self, is_critical: bool) -> list[Incident]:
        """Return the leaders that are worth listing. Those of open groups and false pages always are."""
        leaders = [it for it in self._leaders if it.is_critical == is_critical]
        still_open = sorted((it for it in leaders if it.group in self._open_groups), key=rank)[-LISTED:]
        closed = [it for it in leaders if it.group not in self._open_groups]
        false = [it for it in closed if it.group in self._backtest.false_pages]
        return [*{it.id: it for it in false + latest_and_worst(closed, LISTED, rank) + still_open}.values()]

    def _breadth(self, group: str) -> View:
        """The record that knows of the most keys has the labels that all of them share."""
        if group not in self._breadths:
            widest = max(self._groups[group], key=lambda it: (it.members, it.row))
            members = max(widest.members, len({it.key for it in self._groups[group]}))
            self._breadths[group] = {"members": members, "shared": [*widest.shared.items()]}
        return self._breadths[group]

    def _missed(self, fault: Period) -> View:
        """Describe a missed fault. One of several keys is shown on the key that scored highest in it."""
        keys, start, end = self._keys, fault.start / self._unit, fault.end / self._unit

        def peak(key: Key) -> float:
            its = self._dashboard.history.whole(keys.slots[key.id])
            return float(its[(its[:, START] <= end) & (start <= its[:, END]), PEAK].max(initial=0))

        if (key := Key(fault.key_text)).id not in keys.slots:
            known = (keys.in_slot[slot] for slot in keys.slots.values())
            key = max((it for it in known if fault.covers(it.text)), key=peak, default=key)
        return self._name(key) | {
            "id": fault_id(fault, key.text),
            "kind": "missed",
            "fields": [],
            "start": start,
            "end": round(end, 3),  # A day ends at midnight, and not a microsecond before.
            "scope": None if key.text == fault.key_text else fault.key_text or "*",
        }

    def _name(self, key: Key) -> View:
        labels = self._dashboard.labels(key.text)
        labels = {} if key.text in labels.values() else labels  # A key of one column speaks for itself.
        names = {"key_id": key.id, "key": key.text, "partition": key.partition, "labels": [*labels.items()]}
        return names | {"searched": " ".join([*labels, key.text]).lower()}

    def _key(self, slot: int) -> View:
        key, worst, history = self._keys.in_slot[slot], self._worst_open.get(slot), self._dashboard.history
        peaks = history.latest(slot)[:, SCORE] if self._recent else history.whole(slot)[:, PEAK]
        bars = min(SPARK_BARS, len(peaks))
        return {
            **self._name(key),
            **dict(zip(COUNTS, self._stats.item(slot), strict=False)),
            "lately": round(self._stats["lately"].item(slot), 2),  # Its last bits depend on the batches.
            "open": worst and self.card(worst),
            "moved": self._dashboard.has_moved(key),
            "spark": np.maximum.reduceat(peaks, np.arange(bars) * len(peaks) // max(bars, 1))
            .round(1)
            .tolist(),
        }

    def _ranking(self) -> list[int]:
        """Return the slots in use: by what is open and then by recent alerts, or else by their worst ever."""
        stats, (tiers, magnitudes) = self._stats, np.zeros((2, len(self._stats)))
        for slot, record in self._worst_open.items():
            tiers[slot], magnitudes[slot] = 1 + record.is_critical + is_page(record), record.magnitude
        if self._recent:
            ranked = np.lexsort((-stats["lately"] * (stats["lately"] >= FORGOTTEN), -magnitudes, -tiers))
        else:
            ranked = np.lexsort((-stats["peak"], -stats["magnitude"], stats["critical"] == 0))
        return list(ranked[stats["seen"][ranked] > 0].tolist())

    def _summary(self) -> View:
        dashboard, counts = self._dashboard, self._dashboard.counts
        critical = [record.group for record in self._leaders if record.is_critical]
        warnings = [record for record in self._records if not record.is_critical]
        return {
            **{name: getattr(dashboard, name) for name in OF_RUN},
            **{name: getattr(dashboard.progress, name) for name in OF_PROGRESS},
            **{name: counts[name] for name in ("rows", "rejected", "alerts")},
            "keyed": bool(dashboard.key or dashboard.key_columns),
            "compiling": is_compiling(),
            "now": time.time(),
            "keys": len(dashboard.keys.slots),
            "dropped_keys": dashboard.keys.dropped,
            "critical": len(critical) + counts["dropped_pages"],
            "critical_open": len(self._open_groups.intersection(critical)),
            "critical_keys": sum(record.is_critical for record in self._worst_open.values()),
            "warnings": len(warnings) + counts["dropped_warnings"],
            "warnings_open": sum(map(is_open, warnings)),
            "knows": bool(self._records) or dashboard.is_restored or bool(self._stats["judged"].any()),
            "doubt": _doubt(dashboard),
        }


def _doubt(dashboard: Dashboard) -> str | None:
    """Say why a dashboard with no incidents would be no sign that all is well, if that is so."""
    partitions, stats, counts = dashboard.progress.partitions, dashboard.history.table, dashboard.counts
    is_live = (stats["rows"] > 0) & ~stats["retired"]
    rows, blank, judged = (stats[name][is_live].sum() for name in ("rows", "blank", "judged"))
    if partitions is not None and not partitions:
        return "This worker holds no partition, so it watches nothing."
    if 2 * (bad := counts["rejected"]) > counts["rows"]:
        return f"{100 * bad // counts['rows']}% of the rows were bad, so a fault may have gone unseen."
    if not counts["scored"]:
        if dashboard.is_restored:
            return "No row has been judged since the restart. This is how things stood when they were saved."
        return "No row has been judged yet." if dashboard.status == "running" else "No row was judged."
    if 2 * blank > rows:
        return f"{100 * blank // rows}% of the rows had no value, so a fault may have gone unseen."
    if 2 * judged < (live := is_live.sum()):
        whose = f" of {live - judged:,} of the {live:,} keys" if live > 1 else ""
        return f"No row{whose} has scored above 0. A key's first rows are only learned, not judged."
    return None

"""A dashboard as the JSON values that the page lists: totals, keys and groups of incidents."""

import time
from collections.abc import Sequence

import numpy as np

from streamrobust.compiler.activity import is_compiling

from .cards import Cards, key_name
from .charts import Chart, View
from .dashboard import Dashboard
from .latest import SCORE
from .ledger import is_open, is_page, latest_and_worst
from .roster import Name

LISTED_KEYS = 100
LISTED_INCIDENTS = 200  # The page lists this many of one key.
SPARK_POINTS = 36


def overview(cards: Cards, *, recent: bool, search: str = "", most: int = LISTED_KEYS) -> View:
    """Return the run's totals, its groups, and the keys in most trouble that have each word of `search`."""
    dashboard = cards.dashboard
    with dashboard.lock:
        ranked = [dashboard.roster.names[slot] for slot in _ranking(cards, recent)]
        summary = _summary(cards)
    if words := search.casefold().split():
        names = (" ".join([*dict(key_name(dashboard, it)["labels"]), it.key]).casefold() for it in ranked)
        ranked = [it for it, name in zip(ranked, names, strict=True) if all(word in name for word in words)]
    return {
        "summary": summary,
        "matches": len(ranked),
        "keys": list(filter(None, (listed_key(cards, name, recent) for name in ranked[:most]))),
        "incidents": cards.leaders(),
        "notes": dashboard.notes,
        "table": dashboard.backtest.table and dashboard.backtest.table._asdict(),
    }


def detail(
    cards: Cards, key: str, *, recent: bool, zoom: Sequence[float] | None = None, incident: str | None = None
) -> View | None:
    """Return one key's incidents and charts, or None if the dashboard does not have it.

    The charts are of its latest rows if they are `recent`, or else of its whole run. With a `zoom` or the
    id of an `incident`, they are of the whole run and of the single rows that are kept there.
    """
    dashboard = cards.dashboard
    with dashboard.lock:
        if (slot := dashboard.roster.find(key)) is None:
            return None
        name, facts, chart = dashboard.roster.names[slot], _facts(cards, slot), Chart(dashboard, slot)
        is_going_on = incident in dashboard.ledger.open
    own = latest_and_worst([it for it in cards.records if it.key == name.key], LISTED_INCIDENTS)
    is_close, unit = zoom is not None or incident is not None, cards.unit
    latest = chart.latest() if recent and not is_close else []
    return facts | {
        "incidents": [cards.incident(record) for record in own if Name.of(record) == name],
        "strays": chart.strays,
        "whole": chart.whole() if is_close or not recent else None,
        "excerpts": chart.near(zoom, incident, is_open=is_going_on) if is_close else latest,
        "faults": [
            [it.start / unit, it.end / unit] for it in dashboard.backtest.faults if it.covers(name.key)
        ],
    }


def listed_key(cards: Cards, name: Name, recent: bool) -> View | None:
    dashboard = cards.dashboard
    with dashboard.lock:
        if (slot := dashboard.roster.slots.get(name.id)) is None:
            return None
        facts, history = _facts(cards, slot), dashboard.history
        peaks = history.latest.column(slot, SCORE) if recent else history.peaks(slot)
    points = min(SPARK_POINTS, len(peaks))
    spark = np.maximum.reduceat(peaks, np.arange(points) * len(peaks) // max(points, 1))
    return facts | {"spark": spark.round(1).tolist()}


def _ranking(cards: Cards, recent: bool) -> list[int]:
    """Return the slots in use: by what is open and then by recent alerts, or else by their worst ever."""
    roster = cards.dashboard.roster
    tally = roster.tally
    tiers, magnitudes = np.zeros(len(tally), int), np.zeros(len(tally))
    for name, record in cards.worst_open.items() if recent else ():
        if (slot := roster.slots.get(name.id)) is not None:
            tiers[slot], magnitudes[slot] = 1 + record.is_critical + is_page(record), record.magnitude
    if recent:
        ranked = np.lexsort((-tally["lately"], -magnitudes, -tiers))
    else:
        ranked = np.lexsort((-tally["peak"], -tally["magnitude"], tally["critical"] == 0))
    return list(ranked[tally["seen"][ranked] > 0].tolist())


def _summary(cards: Cards) -> View:
    dashboard, progress = cards.dashboard, cards.dashboard.progress
    critical = [group for group in cards.groups.values() if group.leader.is_critical]
    warnings = [record for record in cards.records if not record.is_critical]
    return {
        "source": dashboard.source,
        "keyed": bool(dashboard.key or dashboard.key_columns),
        "fields": dashboard.fields,
        "timed": dashboard.timed,
        "every": dashboard.every,
        "threshold": dashboard.threshold,
        "status": dashboard.status,
        "compiling": is_compiling(),
        "started": dashboard.started,
        "now": time.time(),
        "last_row_time": dashboard.last_row_time,
        "last_good_time": dashboard.last_good_time,
        "rows": progress.rows - progress.resumed,
        "resumed": progress.resumed,
        "rejected": progress.rejected - progress.resumed_rejected,
        "share": progress.share,
        "lag": progress.lag,
        "partitions": progress.partitions,
        "checkpoint_time": progress.checkpoint_time,
        "alerts": dashboard.counts["alerts"],
        "keys": len(dashboard.roster.slots),
        "dropped_keys": dashboard.roster.dropped,
        "critical": len(critical) + dashboard.ledger.dropped["pages"],
        "critical_open": sum(group.is_open for group in critical),
        "critical_keys": sum(record.is_critical for record in cards.worst_open.values()),
        "warnings": len(warnings) + dashboard.ledger.dropped["warnings"],
        "warnings_open": sum(map(is_open, warnings)),
        "knows": bool(cards.records) or dashboard.is_restored or bool(dashboard.roster.tally["judged"].any()),
        "doubt": _doubt(dashboard),
    }


def _doubt(dashboard: Dashboard) -> str | None:
    """Say why a page with no incidents would be no sign that all is well, if that is so."""
    progress, tally = dashboard.progress, dashboard.roster.tally
    read, bad = progress.rows - progress.resumed, progress.rejected - progress.resumed_rejected
    live = tally[(tally["rows"] > 0) & ~tally["retired"]]
    rows, blank, unjudged = live["rows"].sum(), live["blank"].sum(), np.count_nonzero(~live["judged"])
    if progress.partitions is not None and not progress.partitions:
        return "This worker holds no partition, so it watches nothing."
    if 2 * bad > read:
        return f"{100 * bad // read}% of the rows were bad, so a fault may have gone unseen."
    if not dashboard.counts["scored"]:
        if dashboard.is_restored:
            return "No row has been judged since the restart. This is how things stood when they were saved."
        return "No row has been judged yet." if dashboard.status == "running" else "No row was judged."
    if 2 * blank > rows:
        return f"{100 * blank // rows}% of the rows had no value, so a fault may have gone unseen."
    if 2 * unjudged > len(live):
        whose = f" of {unjudged:,} of the {len(live):,} keys" if len(live) > 1 else ""
        return f"No row{whose} has scored above 0. A key's first rows are only learned, not judged."
    return None


def _facts(cards: Cards, slot: int) -> View:
    dashboard = cards.dashboard
    name, tally = dashboard.roster.names[slot], dashboard.roster.tally[slot]
    worst = cards.worst_open.get(name)
    told = "rows", "blank", "alerts", "peak", "lately", "judged", "retired"
    return {
        **key_name(dashboard, name),
        **{column: tally[column].item() for column in told},
        "critical": tally["critical"].item(),
        "warnings": tally["incidents"].item() - tally["critical"].item(),
        "open": worst and cards.incident(worst),
        "moved": dashboard.has_moved(name),
    }

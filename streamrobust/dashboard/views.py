"""A board as the JSON values that the page lists."""

import time
from collections.abc import Sequence

import numpy as np

from streamrobust.compiler.activity import is_compiling
from streamrobust_connectors.names import split_key

from .board import Board
from .charts import Chart, View
from .latest import SCORE
from .ledger import CRITICAL, EVERY, Incident
from .roster import Name

LISTED_KEYS = 100
SPARK_POINTS = 36


def overview(board: Board, *, recent: bool, search: str = "", most: int = LISTED_KEYS) -> View:
    """Return the run's totals, its incidents, and the keys in most trouble among those that hold `search`."""
    with board.lock:
        slots, names = board.ranking(lately=recent).tolist(), list(board.roster.names)
        summary, incidents = _summary(board), board.ledger.listed()
    if wanted := search.casefold():
        slots = [slot for slot in slots if wanted in names[slot].key.casefold()]
    keys = [_key(board, names[slot].id, recent) for slot in slots[:most]]
    return {
        "summary": summary,
        "matches": len(slots),
        "keys": [key for key in keys if key],
        "incidents": [_incident(board, incident) for incident in incidents],
        "notes": board.notes,
        "tables": [table._asdict() for table in board.tables],
    }


def detail(
    board: Board, id: str, *, recent: bool, zoom: Sequence[float] | None = None, incident: int | None = None
) -> View | None:
    """Return one key's incidents and charts, or None if the board does not have it.

    The charts are of its latest rows if they are `recent`, or else of its whole run. With a `zoom` or the
    number of an `incident`, they are of the whole run and of the single rows that are kept there.
    """
    with board.lock:
        if (slot := board.roster.slots.get(id)) is None:
            return None
        name = board.roster.names[slot]
        facts, incidents = _facts(board, slot), board.ledger.listed_of(slot, name)
        chart = Chart(board, slot)
    is_close = zoom is not None or incident is not None
    return facts | {
        "incidents": [_incident(board, incident) for incident in incidents],
        "strays": chart.strays,
        "whole": chart.whole() if is_close or not recent else None,
        "excerpts": chart.near(zoom, incident) if is_close else chart.latest() if recent else [],
        "ranges": [labelled._asdict() for labelled in board.ranges if labelled.key in (None, name.key)],
    }


def _summary(board: Board) -> View:
    progress, still_open = board.progress, board.ledger.open_now()
    return {
        "source": board.source,
        "key": board.key,
        "fields": board.fields,
        "timed": board.timed,
        "every": board.every,
        "threshold": board.threshold,
        "status": board.status,
        "compiling": is_compiling(),
        "started": board.started,
        "now": time.time(),
        "last_row_time": board.last_row_time,
        "rows": progress.rows - progress.resumed,
        "resumed": progress.resumed,
        "rejected": progress.rejected - progress.resumed_rejected,
        "share": progress.share,
        "lag": progress.lag,
        "partitions": progress.partitions,
        "checkpoint_time": progress.checkpoint_time,
        "alerts": board.alerts,
        "keys": len(board.roster.slots),
        "dropped_keys": board.roster.dropped,
        "open": len(still_open),
        "closed": board.ledger.closed.total(),
        "critical": board.ledger.critical,
        "critical_open": sum(incident.is_critical for incident in still_open),
    }


def _name(board: Board, name: Name) -> View:
    columns = board.key_columns
    labels = list(zip(columns, split_key(name.key, len(columns)), strict=True)) if len(columns) > 1 else None
    return {"id": name.id, "key": name.key, "partition": name.partition, "labels": labels}


def _facts(board: Board, slot: int) -> View:
    name, tally, counts = board.roster.names[slot], board.roster.tally[slot], board.ledger.counts[slot]
    worst = max(board.ledger.open_now(slot), key=lambda incident: incident.rank, default=None)
    return {
        **_name(board, name),
        **{column: tally[column].item() for column in ("rows", "alerts", "peak", "lately")},
        "incident_count": counts.item(EVERY),
        "critical_count": counts.item(CRITICAL),
        "open": worst and _incident(board, worst),
        "moved": board.has_moved(name),
    }


def _key(board: Board, id: str, recent: bool) -> View | None:
    with board.lock:
        if (slot := board.roster.slots.get(id)) is None:
            return None
        facts, history = _facts(board, slot), board.history
        peaks = history.latest.column(slot, SCORE) if recent else history.peaks(slot)
    points = min(SPARK_POINTS, len(peaks))
    spark = np.maximum.reduceat(peaks, np.arange(points) * len(peaks) // max(points, 1))
    return facts | {"spark": spark.round(1).tolist(), "judged": bool(peaks.any())}


def _incident(board: Board, incident: Incident) -> View:
    """Describe an incident, with its ends in the units of the charts. A silence goes on with the stream."""
    record, unit = incident.record, 1e6 if board.timed else 1
    is_silent = record["kind"] == "missing" and not any(
        it["field"] in board.fields for it in record["fields"]
    )
    start, end = (record[name] and record[name] / unit for name in ("start", "end"))
    end = start if end is None else end
    return {
        **_name(board, incident.name),
        **{name: record[name] for name in ("incident", "start_row", "end_row", "alerts", "peak_score")},
        "kind": "silent" if is_silent else record["kind"],
        "fields": [] if is_silent else record["fields"],
        "start": start,
        "end": max(end, board.latest_at) if is_silent and incident.is_open else end,
        "open": incident.is_open,
        "critical": incident.is_critical,
        "weight": incident.weight,
        "order": incident.order,
    }

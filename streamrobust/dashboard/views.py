"""A board as the JSON values that the page draws."""

import math
import time
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Floats

from .board import Board
from .history import Buckets
from .ledger import Incident

LISTED_KEYS = 100
SPARK_POINTS = 36
DIGITS = 4  # of a field's usual spread: finer than a pixel, and than anyone reads

View = dict[str, Any]


def overview(board: Board, *, recent: bool, search: str = "", most: int = LISTED_KEYS) -> View:
    """Return the run's totals, its incidents, and the keys in most trouble among those that hold `search`."""
    with board.lock:
        trouble, names = board.trouble(lately=recent), list(board.roster.names)
        in_use = board.roster.tally["seen"][: len(names)] > 0
        summary, incidents = _summary(board), board.ledger.listed()
    ranked = np.argsort(-trouble, kind="stable")
    slots, wanted = ranked[in_use[ranked]].tolist(), search.casefold()
    slots = [slot for slot in slots if wanted in names[slot].key.casefold()] if wanted else slots
    keys = [_key(board, names[slot].id, recent) for slot in slots[:most]]
    return {
        "summary": summary,
        "matches": len(slots),
        "keys": [key for key in keys if key],
        "incidents": list(map(_incident, incidents)),
    }


def detail(board: Board, id: str, *, recent: bool) -> View | None:
    """Return one key's charts and incidents, or None if the board does not have it."""
    with board.lock:
        if (slot := board.roster.slots.get(id)) is None:
            return None
        facts, incidents = _facts(board, slot), board.ledger.listed(slot)
        fields, recent = board.fields, recent and board.history.has_recent(slot)
        buckets = board.history.buckets(slot, recent=recent)
    order = np.argsort(buckets.start, kind="stable")  # rows may come late
    buckets = Buckets(*(column[order] for column in buckets))
    return facts | {
        "recent": recent,
        "incidents": list(map(_incident, incidents)),
        "buckets": {
            "rows": buckets.rows.astype(int).tolist(),
            "start": buckets.start.tolist(),
            "end": buckets.end.tolist(),
            "peak": buckets.peak.round(2).tolist(),
            "alerts": buckets.alerts.astype(int).tolist(),
        },
        "fields": [_field(name, buckets, j) for j, name in enumerate(fields)],
    }


def _summary(board: Board) -> View:
    progress, now = board.progress, time.time()
    return {
        "source": board.source,
        "key": board.key,
        "timed": board.timed,
        "threshold": board.threshold,
        "status": board.status,
        "started": board.started,
        "now": now,
        "last_row_time": board.last_row_time,
        "rows": progress.rows - progress.resumed,
        "resumed": progress.resumed,
        "rejected": progress.rejected - progress.resumed_rejected,
        "share": progress.share,
        "lag": progress.lag,
        "checkpoint_time": progress.checkpoint_time,
        "alerts": board.alerts,
        "keys": len(board.roster.slots),
        "dropped_keys": board.roster.dropped,
        "open": sum(map(len, board.ledger.open.values())),
        "closed": board.ledger.closed.total(),
    }


def _facts(board: Board, slot: int) -> View:
    name, tally = board.roster.names[slot], board.roster.tally[slot]
    worst = max(board.ledger.open_now(slot), key=lambda incident: incident.severity, default=None)
    counts = {column: tally[column].item() for column in ("rows", "alerts", "peak", "worst", "lately")}
    return {"id": name.id, **name._asdict(), **counts, "open": worst and _incident(worst)}


def _key(board: Board, id: str, recent: bool) -> View | None:
    with board.lock:
        if (slot := board.roster.slots.get(id)) is None:
            return None
        facts, peaks = _facts(board, slot), board.history.peaks(slot, recent=recent)
    points = min(SPARK_POINTS, len(peaks))
    spark = np.maximum.reduceat(peaks, np.arange(points) * len(peaks) // max(points, 1))
    return facts | {"spark": spark.round(1).tolist()}


def _incident(incident: Incident) -> View:
    record = incident.record
    shown = ("incident", "kind", "start", "end", "start_row", "end_row", "alerts", "peak_score", "fields")
    return {name: record[name] for name in shown} | {
        "id": incident.name.id,
        "key": incident.name.key,
        "partition": incident.name.partition,
        "open": record["status"] != "closed",
        "severity": incident.severity,
        "order": incident.order,
    }


def _field(name: str, buckets: Buckets, j: int) -> View:
    """Describe one chart. What is not finite is sent as null, and so is a `high` that equals `low`."""
    low, high = buckets.low[:, j], buckets.high[:, j]
    marked, decimals = np.flatnonzero(buckets.mark_score[:, j]), _decimals(np.concatenate([low, high]))
    return {
        "name": name,
        "low": _rounded(low, decimals),
        "high": _rounded(high, decimals) if (high > low).any() else None,
        "band_low": _rounded(buckets.band_low[:, j], decimals),
        "band_high": _rounded(buckets.band_high[:, j], decimals),
        "marks": {
            "bucket": marked.tolist(),
            "score": buckets.mark_score[marked, j].round(2).tolist(),
            "value": buckets.mark_value[marked, j].tolist(),
            "expected": _rounded(buckets.mark_expected[marked, j], decimals),
        },
    }


def _decimals(values: Floats) -> int | None:
    """Return how many decimals are worth sending, going by the middle half of the values."""
    ordered = np.sort(values[np.isfinite(values)]).tolist()
    spread = ordered[len(ordered) * 3 // 4] - ordered[len(ordered) // 4] if ordered else 0.0
    return max(0, DIGITS - 1 - math.floor(math.log10(spread))) if 1e-15 < spread < math.inf else None


def _rounded(values: Floats, decimals: int | None) -> list[float]:
    if decimals is not None:
        with np.errstate(over="ignore"):
            rounded = values.round(decimals)
        values = np.where(np.isfinite(rounded), rounded, values)
    return list(values.tolist())

"""A board as the JSON values that the page lists: totals, keys and groups of incidents."""

import time
from collections.abc import Sequence

import numpy as np

from streamrobust.compiler.activity import is_compiling

from .board import Board
from .cards import Cards, key_name
from .charts import Chart, View
from .latest import SCORE
from .ledger import is_open, is_page, latest_and_worst
from .roster import Name

LISTED_KEYS = 100
LISTED_INCIDENTS = 200  # The page lists this many of one key.
SPARK_POINTS = 36


def overview(cards: Cards, *, recent: bool, search: str = "", most: int = LISTED_KEYS) -> View:
    """Return the run's totals, its groups, and the keys in most trouble that have each word of `search`."""
    board = cards.board
    with board.lock:
        ranked = [board.roster.names[slot] for slot in _ranking(cards, recent)]
        summary = _summary(cards)
    if words := search.casefold().split():
        names = (" ".join([*dict(key_name(board, it)["labels"]), it.key]).casefold() for it in ranked)
        ranked = [it for it, name in zip(ranked, names, strict=True) if all(word in name for word in words)]
    return {
        "summary": summary,
        "matches": len(ranked),
        "keys": list(filter(None, (listed_key(cards, name, recent) for name in ranked[:most]))),
        "incidents": cards.leaders(),
        "notes": board.notes,
        "table": board.verdicts.table and board.verdicts.table._asdict(),
    }


def detail(
    cards: Cards, key: str, *, recent: bool, zoom: Sequence[float] | None = None, incident: str | None = None
) -> View | None:
    """Return one key's incidents and charts, or None if the board does not have it.

    The charts are of its latest rows if they are `recent`, or else of its whole run. With a `zoom` or the
    id of an `incident`, they are of the whole run and of the single rows that are kept there.
    """
    board = cards.board
    with board.lock:
        if (slot := board.roster.find(key)) is None:
            return None
        name, facts, chart = board.roster.names[slot], _facts(cards, slot), Chart(board, slot)
        is_going_on = incident in board.ledger.open
    own = latest_and_worst([it for it in cards.records if it.key == name.key], LISTED_INCIDENTS)
    is_close, unit = zoom is not None or incident is not None, cards.unit
    latest = chart.latest() if recent and not is_close else []
    return facts | {
        "incidents": [cards.incident(record) for record in own if Name.of(record) == name],
        "strays": chart.strays,
        "whole": chart.whole() if is_close or not recent else None,
        "excerpts": chart.near(zoom, incident, is_open=is_going_on) if is_close else latest,
        "faults": [[it.start / unit, it.end / unit] for it in board.verdicts.faults if it.covers(name.key)],
    }


def listed_key(cards: Cards, name: Name, recent: bool) -> View | None:
    board = cards.board
    with board.lock:
        if (slot := board.roster.slots.get(name.id)) is None:
            return None
        facts, history = _facts(cards, slot), board.history
        peaks = history.latest.column(slot, SCORE) if recent else history.peaks(slot)
    points = min(SPARK_POINTS, len(peaks))
    spark = np.maximum.reduceat(peaks, np.arange(points) * len(peaks) // max(points, 1))
    return facts | {"spark": spark.round(1).tolist()}


def _ranking(cards: Cards, recent: bool) -> list[int]:
    """Return the slots in use: by what is open and then by recent alerts, or else by their worst ever."""
    roster = cards.board.roster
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
    board, progress = cards.board, cards.board.progress
    critical = [group for group in cards.groups.values() if group.leader.is_critical]
    warnings = [record for record in cards.records if not record.is_critical]
    return {
        "source": board.source,
        "keyed": bool(board.key or board.key_columns),
        "fields": board.fields,
        "timed": board.timed,
        "every": board.every,
        "threshold": board.threshold,
        "status": board.status,
        "compiling": is_compiling(),
        "started": board.started,
        "now": time.time(),
        "last_row_time": board.last_row_time,
        "last_good_time": board.last_good_time,
        "rows": progress.rows - progress.resumed,
        "resumed": progress.resumed,
        "rejected": progress.rejected - progress.resumed_rejected,
        "share": progress.share,
        "lag": progress.lag,
        "partitions": progress.partitions,
        "checkpoint_time": progress.checkpoint_time,
        "alerts": board.counts["alerts"],
        "keys": len(board.roster.slots),
        "dropped_keys": board.roster.dropped,
        "critical": len(critical) + board.ledger.dropped["pages"],
        "critical_open": sum(group.is_open for group in critical),
        "critical_keys": sum(record.is_critical for record in cards.worst_open.values()),
        "warnings": len(warnings) + board.ledger.dropped["warnings"],
        "warnings_open": sum(map(is_open, warnings)),
        "knows": bool(cards.records) or board.is_restored or bool(board.roster.tally["judged"].any()),
        "doubt": _doubt(board),
    }


def _doubt(board: Board) -> str | None:
    """Say why a page with no incidents would be no sign that all is well, if that is so."""
    progress, tally = board.progress, board.roster.tally
    read, bad = progress.rows - progress.resumed, progress.rejected - progress.resumed_rejected
    live = tally[(tally["rows"] > 0) & ~tally["retired"]]
    rows, blank, unjudged = live["rows"].sum(), live["blank"].sum(), np.count_nonzero(~live["judged"])
    if progress.partitions is not None and not progress.partitions:
        return "This worker holds no partition, so it watches nothing."
    if 2 * bad > read:
        return f"{100 * bad // read}% of the rows were bad, so a fault may have gone unseen."
    if not board.counts["scored"]:
        if board.is_restored:
            return "No row has been judged since the restart. This is how things stood when they were saved."
        return "No row has been judged yet." if board.status == "running" else "No row was judged."
    if 2 * blank > rows:
        return f"{100 * blank // rows}% of the rows had no value, so a fault may have gone unseen."
    if 2 * unjudged > len(live):
        whose = f" of {unjudged:,} of the {len(live):,} keys" if len(live) > 1 else ""
        return f"No row{whose} has scored above 0. A key's first rows are only learned, not judged."
    return None


def _facts(cards: Cards, slot: int) -> View:
    board = cards.board
    name, tally = board.roster.names[slot], board.roster.tally[slot]
    worst = cards.worst_open.get(name)
    told = "rows", "blank", "alerts", "peak", "lately", "judged", "retired"
    return {
        **key_name(board, name),
        **{column: tally[column].item() for column in told},
        "critical": tally["critical"].item(),
        "warnings": tally["incidents"].item() - tally["critical"].item(),
        "open": worst and cards.incident(worst),
        "moved": board.has_moved(name),
    }

"""`streamrobust backtest`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pyarrow as pa
import typer

from streamrobust_connectors import Progress
from streamrobust_connectors.kafka.running import is_topic

from .monitor_options import MonitorOptions
from .options import KAFKA, ClientOptions, KafkaOptions, ReadingOptions, Start, StreamOptions, grouped, option
from .page import PAGE, PageOptions, watch
from .running import leave, run
from .sources import settle
from .terminal import Display

if TYPE_CHECKING:
    from streamrobust.dashboard.board import Board
    from streamrobust.monitor.backtest import Backtest, Fault


class _Nowhere:
    def write(self, rows: pa.RecordBatch) -> None:
        pass

    def mark(self) -> None:
        return None

    def close(self, ok: bool) -> None:
        pass


@grouped
def backtest(
    *,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help="The history: files or a URL.")],
    labels: Annotated[
        str | None,
        option("COLUMN_OR_FILE", "A column that is 1 in faults, or a file of their start and end."),
    ] = None,
    start: Start = None,
    judging: MonitorOptions,
    reading: ReadingOptions,
    report: Annotated[
        Path | None, option("FILE.html", "Draw the history, its faults and its pages.", PAGE)
    ] = None,
    schema_registry: Annotated[
        str | None, option("URL", "Read Avro, Protobuf and JSON Schema with this registry.", KAFKA)
    ] = None,
    client: ClientOptions,
) -> None:
    """Count the pages that history would have sent, at several sensitivities."""
    from streamrobust.monitor.backtest import Backtest
    from streamrobust.monitor.known_faults import read_faults

    flags, made = judging.arguments(), list["Backtest"]()
    registry = schema_registry if is_topic(sources[0]) else None  # the service's config may name one
    kafka = KafkaOptions(schema_registry=registry, client=client)
    stream = StreamOptions(sources=sources, start=start, until_end=True, reading=reading, kafka=kafka)
    flags = settle(stream, judging.prometheus, flags)
    known = read_faults(Path(labels), flags) if labels and Path(labels).is_file() else labels
    if flags["key"] and isinstance(known, list) and known and all(fault.key is None for fault in known):
        Display().say(
            f"{labels} does not name the {flags['key']}, so each fault counts for every key.", style="yellow"
        )

    def tried(board: "Board | None" = None) -> Progress:
        def make() -> Backtest:
            made.append(Backtest(known, flags | {"observers": [board.on_scored] if board else []}))
            return made[-1]

        shown: dict[str, Any] = (
            {"observers": [board.on_progress], "on_summary": board.on_summary} if board else {}
        )
        progress = run(make, stream, sink=_Nowhere() if labels else None, **shown)
        if not progress.stopped:
            _conclude(made[-1], board, judging.sensitivity, labelled=bool(labels), timed=bool(flags["time"]))
        return progress

    page = PageOptions(report=report)
    leave(watch(tried, page, source=stream.source, key=flags["key"]) if report else tried())


def _conclude(test: "Backtest", board: "Board | None", chosen: float, *, labelled: bool, timed: bool) -> None:
    rows, display = [], Display()
    outcomes = test.outcomes()
    drawn = min(range(len(outcomes)), key=lambda i: abs(outcomes[i].sensitivity - chosen))
    missed = f"Missed at a sensitivity of {chosen:g}: {_listed(outcomes[drawn].missed, timed)}"
    for outcome in outcomes:
        row: dict[str, Any] = {"sensitivity": outcome.sensitivity, "pages": outcome.pages}
        rate = None if math.isnan(outcome.per_week) else float(f"{outcome.per_week:.3g}")
        if labelled:
            row |= {
                "caught": outcome.caught,
                "missed": len(outcome.missed),
                "false_pages": outcome.false_pages,
            }
            delay = None if math.isnan(outcome.delay) else round(outcome.delay, 3)
            row |= {"false_per_key_week": rate, "delay_seconds" if timed else "delay_rows": delay}
        rows.append(row if labelled else row | {"per_key_week": rate})
    if labelled:
        if not test.faults():
            display.say("The labels name no fault within this history.", style="yellow")
        if left_out := test.left_out():
            display.say(
                f"Not counted (no such key, or outside the history): {_listed(left_out, timed)}",
                style="yellow",
            )
        if outcomes[drawn].missed:
            display.say(missed)
        sink = display.sink()
        sink.write(pa.RecordBatch.from_pylist(rows))
        sink.close(True)
    else:
        text = "Pages at a sensitivity of {sensitivity:g}: {pages:,}, or {per_key_week} for each key and week"
        display.summary([text.format(**row) for row in rows])
    if board:
        _draw(board, test, rows, drawn, f" {missed}." if outcomes[drawn].missed else "")


def _listed(faults: "list[Fault]", timed: bool) -> str:
    from streamrobust.pipeline.read.cells import listing

    starts = (f"{np.datetime64(int(it.start), 's')}Z" if timed else f"row {it.start:.0f}" for it in faults)
    return listing(
        [f"{it.key} at {start}" if it.key else start for it, start in zip(faults, starts, strict=True)]
    )


def _draw(board: "Board", test: "Backtest", rows: list[dict[str, Any]], drawn: int, missed: str) -> None:
    from streamrobust.dashboard.verdicts import Table

    titles = [name.replace("_key_week", " key and week").replace("_", " ").capitalize() for name in rows[0]]
    cells = [["–" if value is None else f"{value:,g}" for value in row.values()] for row in rows]
    board.verdicts.table = Table("Backtest", titles, cells, missed, drawn)

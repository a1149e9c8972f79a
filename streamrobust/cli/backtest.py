"""`streamrobust backtest`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from streamrobust_connectors import Progress
from streamrobust_connectors.kafka.running import is_topic
from streamrobust_connectors.names import listing
from streamrobust_connectors.ports import Sink

from .dashboard import DASHBOARD, DashboardOptions, watch
from .flags import flag
from .monitor_options import MonitorOptions
from .options import SourceOptions, StreamOptions
from .running import run
from .sources import PrometheusOptions, settle
from .terminal import Display, say, summarise

if TYPE_CHECKING:
    from streamrobust.dashboard.dashboard import Dashboard
    from streamrobust.monitor import Scored
    from streamrobust.monitor.backtest import Backtest
    from streamrobust.monitor.known_faults import Outcome
    from streamrobust.monitor.periods import Period


class _Nowhere(Sink):
    def write(self, rows: pa.RecordBatch) -> None:
        pass


def backtest(
    *,
    labels: str | None = flag("COLUMN_OR_FILE", "A column that is 1 in faults, or a file of their periods."),
    judging: MonitorOptions,
    prometheus: PrometheusOptions,
    history: SourceOptions,
    report: Path | None = flag("FILE.html", "Draw the history, its faults and its pages.", panel=DASHBOARD),
) -> Progress:
    """Count the pages that history would have sent, at several sensitivities."""
    from streamrobust.monitor.backtest import Backtest
    from streamrobust.monitor.periods import read_periods

    if not is_topic(history.sources[0]):
        history.schema_registry = None  # The service's config may name one.
    stream = StreamOptions(**vars(history), until_end=True)
    given = settle(stream, prometheus, judging.arguments())
    key, timed, cautions = given.get("key"), bool(given.get("time")), list[str]()
    known: str | list[Period] | None = labels
    if labels and Path(labels).is_file():
        settings: Any = {name: given.get(name) for name in ("key", "time_format", "time_zone")}
        known = read_periods(Path(labels), timed=timed, **settings)
        if key and known and not any(fault.key_text for fault in known):
            cautions.append(f"{labels} names no {key.lstrip('@')}, so each fault counts for every key.")
            say(cautions[0], style="yellow")

    def work(dashboard: "Dashboard | None" = None) -> Progress:
        def make() -> Backtest:
            def observe(scored: "Scored") -> None:
                if dashboard:
                    dashboard.backtest.faults = test.known_faults()
                    dashboard.on_scored(scored)

            test = Backtest(known, given | {"observers": [observe] if dashboard else []})
            return test

        progress = run(make, stream, sink=_Nowhere() if labels else None, dashboard=dashboard)
        if not progress.stopped:
            test = cast(Backtest, progress.processors[None])
            _conclude(test, dashboard, cautions, labelled=bool(labels), timed=timed)
        return progress

    if not report:
        return work()
    return watch(
        work, DashboardOptions(report=report), source=stream.source, key=key, max_keys=given.get("max_keys")
    )


def _conclude(
    test: "Backtest", dashboard: "Dashboard | None", cautions: list[str], *, labelled: bool, timed: bool
) -> None:
    outcomes, faults, weeks = test.outcomes(), test.faults(), test.weeks()
    chosen = [outcome.sensitivity for outcome in outcomes].index(test.settings()["sensitivity"])
    rows, own = [_figures(it, weeks, labelled=labelled, timed=timed) for it in outcomes], outcomes[chosen]
    if labelled:
        found = [] if faults else ["The labels name no fault within this history."]
        if left_out := sorted(set(test.known_faults()).difference(faults)):
            found.append(f"Not counted (no such key, or outside the history): {_listed(left_out, timed)}")
        for caution in found:
            say(caution, style="yellow")
        cautions = cautions + found
        if own.missed:
            say(f"Missed at a sensitivity of {own.sensitivity:g}: {_listed(own.missed, timed)}")
        sink = Display().sink()
        sink.write(pa.RecordBatch.from_pylist(rows))
        sink.close(True)
    else:
        text = "Pages at a sensitivity of {sensitivity:g}: {pages:,}, or {per_key_week} for each key and week"
        summarise([text.format(**row) for row in rows])
    if dashboard:
        from streamrobust.dashboard.backtest import BacktestResults

        false_pages = {page.group for page in own.false_pages if labelled}
        dashboard.catch_up()
        dashboard.backtest = BacktestResults(faults, own.missed, false_pages, rows, chosen)
        dashboard.notes = [*dashboard.notes, *(f"Note: {caution}" for caution in cautions)]


def _figures(outcome: "Outcome", weeks: float, *, labelled: bool, timed: bool) -> dict[str, Any]:
    """Without labels every page counts as false, so the rate is that of all pages."""
    rate = float(f"{len(outcome.false_pages) / weeks:.3g}") if weeks else None
    row = {"sensitivity": outcome.sensitivity, "pages": len(outcome.pages)}
    if not labelled:
        return row | {"per_key_week": rate}
    delay = None if math.isnan(outcome.delay) else round(outcome.delay / (1e6 if timed else 1), 3)
    counts = {
        "caught": outcome.caught,
        "missed": len(outcome.missed),
        "false_pages": len(outcome.false_pages),
    }
    return row | counts | {"false_per_key_week": rate, "delay_seconds" if timed else "delay_rows": delay}


def _listed(faults: "list[Period]", timed: bool) -> str:
    starts = (f"{np.datetime64(it.start // 10**6, 's')}Z" if timed else f"row {it.start}" for it in faults)
    pairs = zip((fault.key_text for fault in faults), starts, strict=True)
    return listing([f"{key} at {start}" if key else start for key, start in pairs])

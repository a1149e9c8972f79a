"""`--serve` and `--report`: from flags to a dashboard that watches a run."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from streamrobust_connectors import Progress, StreamError
from streamrobust_connectors.files.paths import PARTIAL, check_writable, holds_result, writing_to
from streamrobust_connectors.stopping import LONGEST_WAIT, Stopper

from .flags import Flags, flag
from .terminal import Display, say

if TYPE_CHECKING:
    from streamrobust.dashboard.dashboard import Dashboard
    from streamrobust.dashboard.server import Server

DASHBOARD = "Dashboard and report"
LOOPBACK = "127.0.0.1"
MAX_KEY_SERIES = 100_000  # A scrape of this many takes about two seconds.
DEMO_PORT = 8050
DEMO_STEP_SECONDS = 0.1  # This stands for ten minutes of the pumps' time.
DEMO_HEAD_START = 1_900  # These steps are not waited for, so that the dashboard opens on an outage.


class DashboardOptions(Flags, panel=DASHBOARD):
    serve: int | None = flag("PORT", "Serve a dashboard, /metrics and /healthz.", min=0, max=65535)
    host: str | None = flag("ADDRESS", "Where to listen. The dashboard has no login.", show_default=LOOPBACK)
    key_metrics: int | None = flag("N", "Add up to N series of keys to /metrics.", min=1, max=MAX_KEY_SERIES)
    report: Path | None = flag("FILE.html", "Write the run as one HTML file.")

    def __post_init__(self) -> None:
        for name, value in (("--host", self.host), ("--key-metrics", self.key_metrics)):
            if value and self.serve is None:
                raise typer.BadParameter("it needs --serve", param_hint=name)
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise typer.BadParameter("the name must end in .html", param_hint="--report")

    @property
    def wanted(self) -> bool:
        return self.serve is not None or self.report is not None


def watch(
    run: Callable[["Dashboard"], Progress],
    options: DashboardOptions,
    *,
    source: str | list[str],
    key: str | None,
    max_keys: int | None = None,
    linger: bool = False,
) -> Progress:
    """Call `run` with a dashboard to keep informed, serve the dashboard meanwhile, and then write its report.

    With `linger`, the dashboard of a stream that has ended stays up until Ctrl-C.
    """
    try:
        from streamrobust.dashboard.dashboard import MAX_KEYS, Dashboard
    except ModuleNotFoundError as error:
        raise StreamError(str(error)) from None
    if options.report:
        check_writable(options.report)
    dashboard = Dashboard(_title(source), key, max_keys=max_keys or MAX_KEYS)
    with ExitStack() as stack:
        server = None
        if options.serve is not None:
            server = stack.enter_context(_listen(dashboard, options.serve, options))
            dashboard.url = server.url
            say(f"Dashboard: {server.url}{'' if server.is_private else ' (on the network, with no login)'}")
        dashboard.end(progress := run(dashboard))
        if options.report:
            say(f"Report: {options.report}{_report(dashboard, options.report, progress)}")
        if server and linger and not progress.stopped:
            with Stopper() as stopper:
                say(f"The stream has ended. The dashboard stays at {server.url} until Ctrl-C.")
                for _ in stopper.until_stopped(map(time.sleep, repeat(LONGEST_WAIT))):
                    pass
    return progress


def serve_demo(port: int) -> None:
    """Monitor a simulated fleet at a pace that people can follow, until Ctrl-C."""

    def run(dashboard: "Dashboard") -> Progress:
        import numpy as np

        from streamrobust.dashboard.simulation import readings
        from streamrobust.monitor import Monitor
        from streamrobust_connectors import Batch

        monitor = Monitor(
            key="pump", time="time", rate=1e-4, emit="incidents", observers=[dashboard.on_scored]
        )
        progress = Progress(stopped=True)  # the only way in which it ends
        with Display() as display, Stopper() as stopper:
            say("Twelve simulated pumps, with a fault every few seconds. Ctrl-C stops them.")
            sink = display.sink()
            for rows in stopper.until_stopped(readings(DEMO_HEAD_START, DEMO_STEP_SECONDS)):
                sink.write(monitor.process(Batch(rows, progress.rows + np.arange(len(rows)))).output)
                progress.rows += len(rows)
                dashboard.on_progress(progress)
        return progress

    watch(run, DashboardOptions(serve=port), source="Simulated pumps", key="pump")


def _title(source: str | list[str]) -> str:
    if isinstance(source, list):
        return f"{Path(source[0]).name} and {len(source) - 1:,} more"
    return "standard input" if source == "-" else source if "://" in source else Path(source).resolve().name


def _report(dashboard: "Dashboard", path: Path, progress: Progress) -> str:
    """Write the report, and return what to say of it. A last line with no line end is read by every run."""
    from streamrobust.dashboard.report import write_report

    if progress.resumed and progress.rows - progress.resumed <= 1 and path.exists():
        return ", left as it was: there are too few new rows"
    keeps_earlier = progress.stopped and holds_result(path)
    written = path.with_suffix(PARTIAL + path.suffix) if keeps_earlier else path
    with writing_to(written):
        write_report(dashboard, written)
    if keeps_earlier:
        return f", left as it was. This run's report is {written}"
    return ""


def _listen(dashboard: "Dashboard", port: int, options: DashboardOptions) -> "Server":
    from streamrobust.dashboard.server import Server

    host = options.host or LOOPBACK
    try:
        return Server(dashboard, host, port, options.key_metrics or 0)
    except OSError as error:
        raise StreamError(f"cannot listen on port {port} of {host}: {error.strerror}") from None

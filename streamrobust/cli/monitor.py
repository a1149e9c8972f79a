"""`streamrobust monitor`."""

import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import typer

from streamrobust_connectors import Progress
from streamrobust_connectors.files.paths import check_apart
from streamrobust_connectors.notify import Notifier

from .dashboard import DashboardOptions, watch
from .flags import Flags, flag
from .monitor_options import MonitorOptions
from .options import RUNNING, StreamOptions, headers, length
from .running import Saving, run
from .sources import PrometheusOptions, settle

if TYPE_CHECKING:
    from streamrobust.dashboard.dashboard import Dashboard


def _seconds(text: str) -> float:
    return math.inf if text == "all" else length(text).total_seconds()


class NotifyOptions(Flags, panel="Notification"):
    notify: list[str] | None = flag(
        "URL",
        "Send outages to alertmanager://HOST:PORT or to a webhook. Repeat.",
        envvar="STREAMROBUST_NOTIFY",
    )
    notify_token: str | None = flag("TOKEN", "A bearer token.", envvar="STREAMROBUST_NOTIFY_TOKEN")
    notify_header: list[str] | None = flag("'NAME: VALUE'", "A header for the receiver. Repeat.")
    notify_history: float | None = flag(
        "LENGTH|all",
        "How old rows may be and still page, until the run has caught up.",
        read=_seconds,
        show_default="1h, or three steps",
    )
    notify_warnings: bool = flag(None, "Send warnings too.", False)
    dashboard_url: str | None = flag(
        "URL", "The dashboard, for links.", name="--page-url", show_default="that of --serve"
    )

    def __post_init__(self) -> None:
        # A bad setting is refused now, and not when a quiet source gives its first row.
        self.notifier(["-"], None)

    def notifier(self, sources: list[str], served_at: str | None) -> Notifier | None:
        if not self.notify:
            return None
        try:
            sent = headers(
                self.notify_header or os.environ.get("STREAMROBUST_NOTIFY_HEADER", "").splitlines()
            )
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--notify-header") from None
        if self.notify_token:
            host, _, token = self.notify_token.strip().rpartition(" ")
            sent[f"{host} Authorization"] = f"Bearer {token}"
        return Notifier(
            self.notify,
            source=_name(sources),
            dashboard_url=self.dashboard_url or served_at,
            headers=sent,
            history=self.notify_history,
            warnings=self.notify_warnings,
        )


def _name(sources: list[str]) -> str:
    """Call a stream by its topic or file, or by the folder of its files, which stays as more are added."""
    first = Path(sources[0])
    return "stdin" if sources == ["-"] else (first if len(sources) == 1 else first.absolute().parent).name


def monitor(
    *,
    emit: Literal["alerts", "incidents", "all"] = flag(None, "What to write.", "alerts"),
    judging: MonitorOptions,
    prometheus: PrometheusOptions,
    save: Path | None = flag("MODEL", "Save the models here at the end.", panel=RUNNING),
    stream: StreamOptions,
    shown: DashboardOptions,
    notify: NotifyOptions,
) -> Progress:
    """Find and explain anomalies in a file, a pipe, a topic or a Prometheus."""
    from streamrobust.monitor import Monitor
    from streamrobust.monitor.model import pooled

    if judging.model:
        check_apart(judging.model, stream.out, stream.dead_letter)
    given: dict[str, Any] = judging.arguments() | {"emit": emit}

    def gather(monitors: list[Monitor]) -> Any:
        return pooled([it.model() for it in monitors], given.get("model"))

    def work(dashboard: "Dashboard | None" = None) -> Progress:
        # Only now, since a quiet pipe must not hold up the dashboard.
        arguments = settle(stream, prometheus, given)
        make: Callable[[], Monitor] = partial(Monitor, **arguments)
        if dashboard:
            from streamrobust.dashboard.saved import WatchedMonitor

            dashboard.key, make = arguments.get("key"), partial(WatchedMonitor, dashboard, **arguments)
        saving = Saving(save, gather) if save else None
        with (
            notify.notifier(stream.sources, dashboard.url if dashboard else None) or nullcontext() as notifier
        ):
            return run(make, stream, save=saving, notifier=notifier, dashboard=dashboard)

    if not shown.wanted:
        return work()
    key, max_keys, linger = judging.keys.key, judging.keys.max_keys, not stream.until_end
    return watch(work, shown, source=stream.source, key=key, max_keys=max_keys, linger=linger)

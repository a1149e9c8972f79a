"""`streamrobust monitor`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import streamrobust
from streamrobust_connectors import Progress
from streamrobust_connectors.files.paths import check_apart

from .dashboard import DashboardOptions, watch
from .monitor_options import MonitorOptions
from .notify import NotifyOptions, notifying
from .options import RUNNING, StreamOptions, grouped, option
from .running import Saving, leave, run
from .sources import settle

if TYPE_CHECKING:
    from streamrobust.dashboard.dashboard import Dashboard


@grouped
def monitor(
    *,
    emit: Annotated[Literal["alerts", "incidents", "all"], option(None, "What to write.")] = "alerts",
    judging: MonitorOptions,
    save: Annotated[Path | None, option("MODEL", "Save the models here at the end.", RUNNING)] = None,
    stream: StreamOptions,
    shown: DashboardOptions,
    notify: NotifyOptions,
) -> None:
    """Find and explain anomalies in a file, a pipe, a topic or a Prometheus."""
    from streamrobust.monitor import Monitor
    from streamrobust.monitor.model import pooled

    if judging.model:
        check_apart(judging.model, stream.out, stream.dead_letter)
    flags = judging.arguments()

    def write(monitors: list[Monitor], path: Path) -> None:
        streamrobust.save(pooled([it.model() for it in monitors], flags["model"]), path)

    saving = Saving(save, write) if save else None

    def watched(dashboard: "Dashboard") -> Progress:
        from streamrobust.dashboard.saved import WatchedMonitor

        flags.update(settle(stream, judging.prometheus, flags))  # a quiet pipe must not hold up the dashboard
        dashboard.key = flags["key"]
        with notifying(notify, stream.sources, dashboard) as notifier:
            return run(
                partial(WatchedMonitor, dashboard, emit=emit, **flags),
                stream,
                observers=[dashboard.on_progress],
                save=saving,
                on_summary=dashboard.on_summary,
                notifier=notifier,
            )

    if not shown.wanted:
        flags.update(settle(stream, judging.prometheus, flags))
        with notifying(notify, stream.sources) as notifier:
            return leave(run(partial(Monitor, emit=emit, **flags), stream, save=saving, notifier=notifier))
    key, max_keys, linger = judging.keys.key, judging.keys.max_keys, not stream.until_end
    return leave(watch(watched, shown, source=stream.source, key=key, max_keys=max_keys, linger=linger))

"""`--notify`: from flags to a notifier that lasts as long as a run."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from streamrobust_connectors import notify
from streamrobust_connectors.notify import Notifier

from .kafka import messages_on
from .options import length, option, parse_headers
from .terminal import Display

if TYPE_CHECKING:
    from streamrobust.dashboard.dashboard import Dashboard

NOTIFICATION = "Notification"


@dataclass(kw_only=True)
class NotifyOptions:
    notify: Annotated[
        list[str] | None,
        option(
            "URL",
            "Send outages to alertmanager://HOST:PORT or to a webhook. Repeat for more.",
            NOTIFICATION,
            envvar="STREAMROBUST_NOTIFY",
        ),
    ] = None
    notify_token: Annotated[
        str | None, option("TOKEN", "A bearer token.", NOTIFICATION, envvar="STREAMROBUST_NOTIFY_TOKEN")
    ] = None
    notify_header: Annotated[
        list[str] | None, option("'NAME: VALUE'", "A header for the receiver. Repeat.", NOTIFICATION)
    ] = None
    notify_history: Annotated[
        str | None,
        option(
            "LENGTH|all",
            "How old rows may be and still page, until the run has caught up.",
            NOTIFICATION,
            show_default="1h, or three steps",
        ),
    ] = None
    notify_warnings: Annotated[
        bool, option(None, "Send warnings too.", NOTIFICATION, "--notify-warnings")
    ] = False
    dashboard_url: Annotated[
        str | None,
        option(
            "URL", "The dashboard, for links.", NOTIFICATION, "--page-url", show_default="that of --serve"
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.notify:  # A bad setting is refused now, and not when a quiet source gives its first row.
            self.notifier("", None)

    def notifier(self, source: str, served_at: str | None) -> Notifier:
        history = math.inf if self.notify_history == "all" else None
        if self.notify_history and not history:
            history = length(self.notify_history, "--notify-history", least=0).total_seconds()
        return Notifier(
            self.notify or (),
            source=source,
            dashboard_url=self.dashboard_url or served_at,
            headers=self._headers(),
            history=history,
            warnings=self.notify_warnings,
        )

    def _headers(self) -> dict[str, str]:
        lines = self.notify_header or os.environ.get("STREAMROBUST_NOTIFY_HEADER", "").splitlines()
        headers = parse_headers(lines, "--notify-header")
        if self.notify_token:
            host, _, token = self.notify_token.strip().rpartition(" ")
            headers[f"{host} Authorization"] = f"Bearer {token}"
        return headers


@contextmanager
def notifying(
    options: NotifyOptions, sources: list[str], dashboard: "Dashboard | None" = None
) -> Iterator[Notifier | None]:
    """Give the notifier that the flags ask for, if any."""
    if not options.notify:
        yield None
        return
    notifier = options.notifier(_name(sources), dashboard.url if dashboard else None)
    with messages_on(Display(), notify.__name__), notifier:
        yield notifier


def _name(sources: list[str]) -> str:
    """Call a stream by its topic or file, or by the folder of its files, which stays as more are added."""
    first = Path(sources[0])
    return "stdin" if sources == ["-"] else (first if len(sources) == 1 else first.absolute().parent).name

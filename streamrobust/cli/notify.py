"""`--notify`: from flags to a notifier that lasts as long as a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

from streamrobust_connectors import notify

from .kafka import messages_on
from .options import option
from .terminal import Display

if TYPE_CHECKING:
    from streamrobust.dashboard.board import Board

NOTIFICATION = "Notification"


@dataclass(kw_only=True)
class NotifyOptions:
    notify: Annotated[
        list[str] | None,
        option(
            "URL",
            "Send incidents to alertmanager://HOST:PORT or to a webhook. Repeat for more.",
            NOTIFICATION,
            envvar="STREAMROBUST_NOTIFY",
        ),
    ] = None
    page_url: Annotated[
        str | None,
        option("URL", "The live page's address, for links.", NOTIFICATION, show_default="that of --serve"),
    ] = None


@contextmanager
def notifying(
    options: NotifyOptions, sources: list[str], board: "Board | None" = None
) -> Iterator[notify.Notifier | None]:
    """Give the notifier that the flags ask for, if any. At the end it delivers what is still waiting."""
    if not options.notify:
        yield None
        return
    page = options.page_url or (board.url if board else None)

    def link(key: str, partition: int | None) -> str:
        return f"{page}#{urlencode({'key': key if partition is None else f'{partition}:{key}'})}"

    with (
        messages_on(Display(), notify.__name__),
        notify.Notifier(options.notify, source=_name(sources), link=link if page else None) as notifier,
    ):
        yield notifier


def _name(sources: list[str]) -> str:
    """Call a stream by its topic or file, or by the folder of its files, which stays as more are added."""
    first = Path(sources[0])
    return "stdin" if sources == ["-"] else (first if len(sources) == 1 else first.absolute().parent).name

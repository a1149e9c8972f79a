"""The receivers of a run, and the policy for what they are sent."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Self
from urllib.parse import quote, unquote, urlencode

from .. import web
from ..protocol import Processor, StreamError
from .follower import Follower, HasIncidents
from .history import History
from .outbox import Deliveries, Outbox
from .pages import Incident, Ledger, Notice, first_notice
from .receivers import receivers_at


class Notifier:
    """Tells receivers of a run's outages, from threads of its own. Use it in a `with` block.

    Parameters
    ----------
    urls
        One or several of `alertmanager://HOST:PORT`, `alertmanager+https://HOST:PORT` and webhooks' URLs.
    source
        What to call the stream.
    dashboard_url
        The address of the dashboard, for links.
    headers
        Sent with each request. Where the receivers have several hosts, each name is "HOST NAME".
    history
        For how many seconds rows are recent enough to page, until the run has caught up: by default an hour
        or three steps. With `math.inf`, everything pages.
    warnings
        Whether to send warnings too, and not only what is critical.
    """

    def __init__(
        self,
        urls: str | Sequence[str],
        *,
        source: str,
        dashboard_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        history: float | None = None,
        warnings: bool = False,
    ) -> None:
        self._outboxes, seen = list[Outbox](), Counter[str]()
        for receiver in receivers_at([urls] if isinstance(urls, str) else list(urls), headers or {}):
            seen[str(receiver)] += 1  # A path may be a secret, so saved state tells them apart by number.
            self._outboxes.append(Outbox(receiver, f"{receiver} {seen[str(receiver)]}"))
        self._source, self._dashboard_url, self._history = (
            source,
            dashboard_url and _checked_dashboard(dashboard_url),
            history,
        )
        self._severities = ("warning", "critical") if warnings else ("critical",)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drain()
        for outbox in self._outboxes:
            outbox.close()

    def drain(self) -> None:
        """Give the receivers a little time to take what is due."""
        for outbox in self._outboxes:
            outbox.drain()

    @property
    def deliveries(self) -> list[Deliveries]:
        """The counts of each receiver, which stay up to date."""
        return [outbox.deliveries for outbox in self._outboxes]

    def follow(
        self,
        processor: Processor,
        ledger: Ledger | None = None,
        *,
        endless: bool,
        store: Callable[[bytes], None] | None = None,
    ) -> Follower:
        """Follow a processor whose state has been restored. Give a `ledger` if the run will save it."""
        if not isinstance(processor, HasIncidents):
            raise StreamError("only a monitor has incidents to send on")
        return Follower(
            processor,
            ledger or Ledger(),
            History(self._history, ledger.caught_up if ledger else None, endless=endless),
            severities=self._severities,
            describe=self._describe,
            outboxes=self._outboxes,
            is_saved=ledger is not None,
            store=store,
        )

    def _describe(self, leader: Incident) -> Notice:
        key = leader.key if leader.partition is None else f"{leader.partition}:{leader.key}"
        url = (
            self._dashboard_url and f"{self._dashboard_url}#{urlencode({'incident': leader.id, 'key': key})}"
        )
        return first_notice(leader, self._source, url)


def _checked_dashboard(url: str) -> str:
    """Return the dashboard's address in a form that Alertmanager can parse, which takes a path."""
    advice = "--page-url takes an http:// or https:// address, with no login and no #"
    parts = web.checked_url(url, ("http", "https"), advice)
    if parts.username or parts.fragment:
        raise StreamError(advice)
    path = quote(unquote(parts.path or "/"), "/:@")
    return parts._replace(path=path, query=quote(parts.query, "%&+=")).geturl()

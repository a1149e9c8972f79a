"""Which of a processor's incidents are news, and which are history."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, Self, runtime_checkable

from msgspec.structs import replace

from ..protocol import Processor, StreamError
from .notices import Notice, Record, notice_of
from .outbox import Deliveries, Outbox
from .receivers import receiver_at

NOT_GAINING_SECONDS = 60.0  # after which a run that cannot keep up pages late rather than never
PAUSE_SECONDS = 15.0  # between two batches: an outage, or compiling, and no sign of the run's speed


@runtime_checkable
class HasIncidents(Protocol):
    """A processor that gives incidents beside its output, as `Monitor` does."""

    def latest_incidents(self) -> Sequence[Record]: ...

    def open_incidents(self) -> Sequence[Record]: ...


class Notifier:
    """Tells receivers of a run's incidents, from threads of its own. Use it in a `with` block.

    Parameters
    ----------
    urls
        One or several of `alertmanager://HOST:PORT`, `alertmanager+https://HOST:PORT` and webhooks' URLs.
    source
        What to call the stream. It is part of each incident's identity, so keep it across restarts.
    link
        Gives the address of a page about a key, from the key and its partition.
    """

    def __init__(
        self,
        urls: str | Sequence[str],
        *,
        source: str,
        link: Callable[[str, int | None], str | None] | None = None,
    ) -> None:
        receivers = [receiver_at(url) for url in ([urls] if isinstance(urls, str) else urls)]
        self._outboxes = [Outbox(receiver) for receiver in receivers]
        self._source, self._link = source, link

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for outbox in self._outboxes:
            outbox.close()

    @property
    def deliveries(self) -> list[Deliveries]:
        """The counts of each receiver, which stay up to date."""
        return [outbox.deliveries for outbox in self._outboxes]

    def follow(self, processor: Processor, partition: int | None = None) -> "Follower":
        """Follow a new processor, before its state is restored."""
        if not isinstance(processor, HasIncidents):
            raise StreamError("only a monitor has incidents to send on")

        def describe(record: Record) -> Notice:
            return notice_of(record, self._source, self._link and self._link(record.key, partition))

        return Follower(processor, describe, self._outboxes)


class _CatchingUp:
    """Watches the lag. A run that works without a pause and does not gain will never reach the end."""

    def __init__(self) -> None:
        self.worked = False
        self._least_lag = self._worked_at = self._gained_at = -math.inf

    def is_over(self, lag: int) -> bool:
        worked, self.worked, now = self.worked, False, time.monotonic()
        if worked:
            if lag < self._least_lag or now - self._worked_at > PAUSE_SECONDS:
                self._least_lag, self._gained_at = lag, now
            self._worked_at = now
        return not lag or (worked and now - self._gained_at > NOT_GAINING_SECONDS)


class Follower:
    """Follows one processor. Until that has caught up with its source, incidents may end but none fires."""

    def __init__(
        self, processor: HasIncidents, describe: Callable[[Record], Notice], outboxes: Sequence[Outbox]
    ) -> None:
        self._processor, self._describe, self._outboxes = processor, describe, outboxes
        self._records: list[Record] = []
        self._open: dict[str, Notice] = {}
        self._untold: set[str] = set()  # the open incidents that no run can have fired
        self._reached = 0.0
        self._live = False
        self._catching_up = _CatchingUp()

    def restored(self, reached: float) -> None:
        """Take up saved state. Earlier runs may have fired what opened before the position `reached`."""
        self._reached = reached
        self._open = {notice.id: notice for notice in map(self._describe, self._processor.open_incidents())}

    def collect(self) -> None:
        """Call this after each batch."""
        self._records += self._processor.latest_incidents()
        self._catching_up.worked = True

    def publish(self, lag: int | None) -> None:
        """Send on what has been collected, given how many rows are still waiting, if that is known."""
        records, self._records = self._records, []
        notices = [notice for record in records for notice in self._notices(record)]
        if not self._live and lag is not None and self._catching_up.is_over(lag):
            self._live = True
            self._untold.clear()
            notices += self._open.values()
        for outbox in self._outboxes if notices else ():
            outbox.put(notices)

    def release(self) -> None:
        """Leave the open incidents to the worker that takes this processor's place."""
        for outbox in self._outboxes:
            outbox.forget(notice.alert for notice in self._open.values())

    def _notices(self, record: Record) -> Iterable[Notice]:
        notice = self._describe(record)
        before, notices = self._open.pop(notice.id, None), []
        if before and before.severity != notice.severity:
            notices.append(replace(before, status="superseded"))
        elif not before and not self._live and record.row >= self._reached:
            self._untold.add(notice.id)
        if notice.status == "resolved" and not (before and before.alert == notice.alert):
            notices.append(replace(notice, status="firing", end=None))  # over as soon as it was known
        untold = notice.id in self._untold
        if notice.status == "firing":
            self._open[notice.id] = notice
        else:
            self._untold.discard(notice.id)
        return [it for it in (*notices, notice) if not untold and (self._live or it.status != "firing")]

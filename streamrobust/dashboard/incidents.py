"""The latest record of each incident, by its id: all that are open, and many of those that have closed."""

import heapq
import math
import time
from collections.abc import Callable
from typing import TypeVar

from streamrobust.monitor import Incident

KEPT_SECONDS = 30 * 86_400  # A closed incident is kept for this long, by the clock.
MOST_CLOSED = 10_000  # Past this many closed incidents, a fifth of them go.
LATEST_SHARE = 0.25  # This share of a shortened list is the latest incidents, and the rest is the worst.

T = TypeVar("T")
Rank = tuple[bool, bool, float, float]


def is_open(record: Incident) -> bool:
    return record.status != "closed"


def is_page(record: Incident) -> bool:
    """Tell whether an incident is critical and leads its group."""
    return record.is_critical and record.id == record.group


def rank(record: Incident) -> Rank:
    """The worst incident has the highest rank."""
    return record.is_critical, is_page(record), record.magnitude, record.peak_score


def latest_and_worst(items: list[T], count: int, rank: Callable[[T], Rank]) -> list[T]:
    """Shorten a list that has the latest last, and keep its order."""
    earlier = max(0, len(items) - int(LATEST_SHARE * count))
    worst = heapq.nlargest(count - (len(items) - earlier), range(earlier), lambda i: rank(items[i]))
    return [items[i] for i in sorted(worst)] + items[earlier:]


class Incidents:
    """`open` and `closed` have their latest record last."""

    def __init__(self) -> None:
        self.open: dict[str, Incident] = {}
        self.closed: dict[str, Incident] = {}
        self.closed_at: dict[str, float] = {}  # when each one's last record came, in seconds since 1970
        self._oldest = math.inf  # No time in `closed_at` is earlier.

    def get(self, id: str) -> Incident | None:
        return self.open.get(id) or self.closed.get(id)

    def records(self) -> list[Incident]:
        return [*self.closed.values(), *self.open.values()]

    def is_news(self, record: Incident) -> bool:
        """Tell a new record from one that a replay of the rows brings again."""
        if (held := self.get(record.id)) is None or record.row > held.row:
            return True
        has_worsened = record.is_critical and not held.is_critical
        return is_open(held) and (record.row == held.row or has_worsened or not is_open(record))

    def put(self, record: Incident, closed_at: float | None = None) -> None:
        self.remove(record.id)
        if is_open(record):
            self.open[record.id] = record
        else:
            self.closed[record.id], self.closed_at[record.id] = record, closed_at or time.time()
            self._oldest = min(self._oldest, self.closed_at[record.id])

    def remove(self, id: str) -> None:
        for table in (self.open, self.closed, self.closed_at):
            table.pop(id, None)

    def surplus(self) -> list[Incident]:
        """Return the closed incidents that are too old, or for which there is no room."""
        oldest = time.time() - KEPT_SECONDS
        if len(self.closed) <= MOST_CLOSED and self._oldest >= oldest:
            return []
        kept = [record for id, record in self.closed.items() if self.closed_at[id] >= oldest]
        if len(kept) > MOST_CLOSED:
            kept = latest_and_worst(kept, MOST_CLOSED * 4 // 5, rank)
        self._oldest = min((self.closed_at[record.id] for record in kept), default=math.inf)
        return [self.closed[id] for id in self.closed.keys() - {record.id for record in kept}]

"""The latest record of each incident, by its id: all that are open, and many of those that have closed."""

import heapq
import time
from collections import Counter
from collections.abc import Iterable

from streamrobust.monitor import Incident

KEPT_SECONDS = 30 * 86_400  # A closed incident is kept for this long, by the clock.
MOST_CLOSED = 10_000  # Past this many closed incidents, a fifth of them go.
LATEST_SHARE = 0.25  # This share of a shortened list is the latest incidents, and the rest is the worst.

Rank = tuple[bool, bool, float, float]


def is_open(record: Incident) -> bool:
    return record.status != "closed"


def is_page(record: Incident) -> bool:
    """Tell whether an incident is critical and leads its group."""
    return record.is_critical and record.id == record.group


def rank(record: Incident) -> Rank:
    """The worst incident has the highest rank."""
    return record.is_critical, is_page(record), record.magnitude, record.peak_score


def latest_and_worst(records: list[Incident], count: int) -> list[Incident]:
    """Shorten a list that has the latest last, and keep its order."""
    earlier = max(0, len(records) - int(LATEST_SHARE * count))
    worst = heapq.nlargest(count - (len(records) - earlier), range(earlier), lambda i: rank(records[i]))
    return [records[i] for i in sorted(worst)] + records[earlier:]


class Ledger:
    """Each table has its latest record last.

    Attributes
    ----------
    closed_at
        When each closed incident's last record came, in seconds since 1970.
    dropped
        How many "pages" and "warnings" have left the table.
    """

    def __init__(self) -> None:
        self.open: dict[str, Incident] = {}
        self.closed: dict[str, Incident] = {}
        self.closed_at: dict[str, float] = {}
        self.dropped: Counter[str] = Counter()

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

    def remove(self, id: str) -> None:
        for table in (self.open, self.closed, self.closed_at):
            table.pop(id, None)

    def surplus(self) -> list[Incident]:
        """Return the closed incidents that are too old, or for which there is no room."""
        oldest = time.time() - KEPT_SECONDS
        if len(self.closed) <= MOST_CLOSED and min(self.closed_at.values(), default=oldest) >= oldest:
            return []
        kept = [record for id, record in self.closed.items() if self.closed_at[id] >= oldest]
        if len(kept) > MOST_CLOSED:
            kept = latest_and_worst(kept, MOST_CLOSED * 4 // 5)
        return [self.closed[id] for id in self.closed.keys() - {record.id for record in kept}]

    def drop(self, records: Iterable[Incident]) -> None:
        for record in records:
            self.remove(record.id)
            self.dropped.update(pages=is_page(record), warnings=not record.is_critical)

"""The single rows around incidents and known faults, collected from the rings before they are overwritten."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from streamrobust.compiler.jit import Ints, Matrix

from .history import NEVER, History
from .incidents import Rank, latest_and_worst
from .points import POSITION, ROW, SCORE, order

EXCERPT_BYTES = 16 << 20
REACH = 32  # This many rows are kept before and after the opening, the peak and the end.
OPENING_ROWS = 195  # The opening lasts this long, so that an excerpt's first 260 rows have no gap.
MOST_FOLLOWED = 1_000  # In one batch, at most this many excerpts begin or change, the worst.
FAVOURED = 200  # This many of the latest and worst incidents are the last to lose their rows.
NEW_WARNINGS, NEW_IN_BACKLOG = 16, 4  # Once that many have rows, a batch adds at most this many warnings.
BY_RANK = attrgetter("rank")


@dataclass(slots=True)
class Excerpt:
    """Rows of the key in a slot, around two positions. One that is still going on has no `end_row`."""

    id: str
    slot: int
    start_row: int
    end_row: int | None
    rank: Rank
    rows: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    due: int = NEVER  # as in `KeyStats`

    def with_latest(self, latest: Matrix) -> tuple[Matrix, bool]:
        """Return the rows worth keeping of its own and these, and whether later ones could be too."""
        rows = latest
        if len(self.rows):
            earlier = order(self.rows).searchsorted(order(latest[0])) if len(latest) else None
            rows = np.concatenate([self.rows[:earlier], latest])
        start, end = int(rows[:, POSITION].searchsorted(self.start_row)), len(rows) - 1
        if self.end_row is not None:
            end = int(rows[:, POSITION].searchsorted(self.end_row, "right")) - 1
        peak = start + int(rows[start : end + 1, SCORE].argmax()) if start < end else (end := start)
        is_kept = np.zeros(len(rows), bool)
        for first, last in ((start, min(end, start + OPENING_ROWS)), (peak, peak), (end, end)):
            is_kept[max(0, first - REACH) : last + REACH + 1] = True
        return rows[is_kept], end + REACH >= len(rows)


class Excerpts:
    """As many excerpts as fit in `EXCERPT_BYTES`, by their ids."""

    def __init__(self, history: History) -> None:
        self.kept: dict[str, Excerpt] = {}
        self._growing: dict[int, dict[str, Excerpt]] = {}  # by slot
        self._history, self._bytes = history, 0

    def follow(self, excerpts: Iterable[Excerpt], positions: Ints) -> None:
        """Begin or update those that are worth it, before the batch that has these positions is recorded.

        A backlog has warnings by the hundred in each batch, whose rows would only push one another out.
        """
        keys, length, _ = self._history.rings.shape
        room = max(NEW_IN_BACKLOG if len(positions) > 2 * keys else NEW_WARNINGS, FAVOURED - len(self.kept))
        for new in heapq.nlargest(MOST_FOLLOWED, excerpts, BY_RANK):
            if not (new.rank[0] or new.id in self.kept) and (room := room - 1) < 0:
                continue
            excerpt, key = self.kept.setdefault(new.id, new), self._history.stats[new.slot]
            excerpt.end_row, excerpt.rank = new.end_row, new.rank
            # It is due when the ring is about to lose the row that is `REACH` before the one with news.
            if (row := new.start_row if excerpt is new else new.end_row) is not None:
                due = self._history.number(new.slot, row, positions) - REACH + length
                excerpt.due = min(excerpt.due, due)
            key.due = min(key.due, excerpt.due)
            self._growing.setdefault(new.slot, {})[new.id] = excerpt

    def collect(self, slot: int) -> None:
        """Give the ring's rows to those of a key's excerpts that are due."""
        key, latest, growing = self._history.stats[slot], self._history.latest(slot), {}
        for id, excerpt in self._growing.pop(slot, {}).items():
            if excerpt.due <= key.recorded:
                rows, wants_more = excerpt.with_latest(latest)
                self._set_rows(excerpt, rows)
                excerpt.due = key.recorded + self._history.rings.shape[1] if wants_more else NEVER
            if excerpt.due < NEVER:
                growing[id] = excerpt
        key.due = min((excerpt.due for excerpt in growing.values()), default=NEVER)
        if growing:
            self._growing[slot] = growing

    def restore(self, excerpt: Excerpt, rows: Matrix) -> None:
        self.drop(excerpt.id)
        self._set_rows(excerpt, rows)
        excerpt.due = 0
        self.kept[excerpt.id] = self._growing.setdefault(excerpt.slot, {})[excerpt.id] = excerpt
        self.collect(excerpt.slot)

    def lay_out(self, before: Sequence[str], fields: Sequence[str]) -> None:
        """Go ahead of the history, whose rings may get shorter."""
        for excerpt in self.kept.values():
            self._set_rows(excerpt, ROW.aligned(self.rows(excerpt), before, fields))
            if excerpt.due < NEVER:
                key = self._history.stats[excerpt.slot]
                excerpt.due = key.due = key.recorded

    def rows(self, excerpt: Excerpt) -> Matrix:
        """Return an excerpt's rows as far as they have come."""
        if excerpt.due == NEVER:
            return excerpt.rows
        return excerpt.with_latest(self._history.latest(excerpt.slot))[0]

    def _set_rows(self, excerpt: Excerpt, rows: Matrix) -> None:
        self._bytes += rows.nbytes - excerpt.rows.nbytes
        excerpt.rows = rows

    def thin(self) -> None:
        """If the room is full, free a quarter. The last to go are the favoured, and before them the worst."""
        if self._bytes > EXCERPT_BYTES:
            every = list(self.kept.values())
            lists = every, [it for it in every if it.rank[1]]  # Pages are favoured among themselves too.
            favoured = {it.id for its in lists for it in latest_and_worst(its, FAVOURED, BY_RANK)}
            for excerpt in sorted(every, key=lambda it: (it.id in favoured, it.rank)):
                if 4 * self._bytes > 3 * EXCERPT_BYTES:
                    self.drop(excerpt.id)

    def drop(self, id: str) -> None:
        if excerpt := self.kept.pop(id, None):
            self._bytes -= excerpt.rows.nbytes
            self._growing.get(excerpt.slot, {}).pop(id, None)

"""The single rows around incidents and known faults, copied out of the latest rows before they pass."""

import heapq
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from streamrobust.compiler.jit import Floats, Ints, Matrix

from .buckets import Parts, ScoredRows
from .latest import POSITION, Latest
from .ledger import Rank

EXCERPT_BYTES = 32 << 20
REACH = 32  # A window has this many rows on each side of its middle.
OPENING_WINDOWS = 4  # This many windows follow one another from the start, so that 260 rows have no gap.
MOST_FOLLOWED = 1_000  # In one batch, rows are kept for at most this many spans, the worst.
FAVOURED = 200  # This many of the latest and worst incidents are the last to lose their rows.
NEW_WARNINGS = 16  # Once that many have rows, a batch adds those of at most this many warnings.


class Span(NamedTuple):
    """Some rows of the key at a place among a batch's parts. One that is still going on has no `end_row`."""

    id: str
    place: int
    start_row: int
    end_row: int | None
    rank: Rank


@dataclass(slots=True)
class Excerpt:
    """Windows of rows, by the number of their middle row. One is None until its last row has come.

    `start` is the number of the span's first row, and `peak` the window that is kept for its peak alone.
    """

    slot: int
    rank: Rank
    windows: dict[int, Matrix | None] = field(default_factory=dict)
    start: int | None = None
    peak: int | None = None
    peak_score: float = 0.0


class Excerpts:
    """The rows around the start, peak and end of as many spans as fit in `EXCERPT_BYTES`, by their ids."""

    def __init__(self, latest: Latest) -> None:
        self.kept: dict[str, Excerpt] = {}
        self.due: dict[int, list[tuple[int, str]]] = {}  # for each slot, a heap of windows' middles and ids
        self._latest = latest
        self._windows = 0

    @property
    def is_full(self) -> bool:
        return self._windows > self._room

    @property
    def _reach(self) -> int:
        return min(REACH, (self._latest.length - 1) // 2)

    @property
    def _room(self) -> int:
        return EXCERPT_BYTES // ((2 * REACH + 1) * self._latest.row_bytes)

    def follow(self, spans: Iterable[Span], rows: ScoredRows, parts: Parts) -> None:
        """Ask for the windows of the spans that are worth it, before their keys get these rows.

        A backlog has warnings by the hundred in each batch, whose rows would only push one another out.
        """
        room = max(NEW_WARNINGS, FAVOURED - len(self.kept))
        for span in heapq.nlargest(MOST_FOLLOWED, spans, attrgetter("rank")):
            is_new_warning = not (span.rank[0] or span.id in self.kept)
            if not is_new_warning or (room := room - 1) >= 0:
                own = parts.rows(span.place)
                self._follow(span, parts.slots.item(span.place), rows.positions[own], rows.scores[own])

    def _follow(self, span: Span, slot: int, positions: Ints, scores: Floats) -> None:
        id, count = span.id, self._latest.counts.item(slot)
        excerpt = self.kept.get(id) or self.kept.setdefault(id, Excerpt(slot, span.rank))
        excerpt.rank = span.rank
        if excerpt.start is None:
            excerpt.start = self._number(slot, positions, span.start_row)
        end = count + len(positions) - 1
        if span.end_row is not None:
            found = self._number(slot, positions, span.end_row)
            end = self._latest.numbers(slot).start if found is None else found
        if excerpt.start is not None:
            step = 2 * self._reach + 1
            for middle in range(excerpt.start, max(end, excerpt.start) + 1, step)[:OPENING_WINDOWS]:
                self._want(id, middle)
        if span.end_row is not None or not excerpt.windows:
            self._want(id, end)
        first = max(0, (excerpt.start or 0) - count)
        own = scores[first : max(0, end + 1 - count)]
        if len(own) and own.item(highest := int(own.argmax())) > excerpt.peak_score:
            excerpt.peak_score = own.item(highest)
            self._move_peak(id, count + first + highest)

    def cut(self, slot: int) -> int | None:
        """Copy a key's windows that are complete. Return how many more rows the next one needs, if any."""
        due, count = self.due[slot], self._latest.counts.item(slot)
        while due and due[0][0] + self._reach < count:
            middle, id = heapq.heappop(due)
            if (excerpt := self.kept.get(id)) and excerpt.windows.get(middle, ()) is None:
                excerpt.windows[middle] = self._copy(slot, middle)
        if not due:
            del self.due[slot]
        return due[0][0] + self._reach + 1 - count if due else None

    def windows(self, slot: int) -> dict[str, list[Matrix]]:
        """Return the stored rows of each of a key's spans, as far as they have come."""
        return {
            id: [self._copy(slot, middle) if rows is None else rows for middle, rows in it.windows.items()]
            for id, it in self.kept.items()
            if it.slot == slot
        }

    def restore(self, id: str, excerpt: Excerpt) -> None:
        self.drop(id)
        self.kept[id] = excerpt
        self._windows += len(excerpt.windows)
        for middle in (middle for middle, rows in excerpt.windows.items() if rows is None):
            heapq.heappush(self.due.setdefault(excerpt.slot, []), (middle, id))

    def thin(self, favoured: Collection[str]) -> None:
        """Free a quarter of the room. The `favoured` are the last to go, and before them the worst."""
        for id in sorted(self.kept, key=lambda id: (id in favoured, self.kept[id].rank)):
            if 4 * self._windows <= 3 * self._room:
                break
            self.drop(id)

    def drop(self, id: str) -> None:
        if excerpt := self.kept.pop(id, None):
            self._windows -= len(excerpt.windows)

    def forget(self, slots: Collection[int]) -> None:
        for slot in slots:
            self.due.pop(slot, None)
        for id in [id for id, excerpt in self.kept.items() if excerpt.slot in slots]:
            self.drop(id)

    def _number(self, slot: int, coming: Ints, position: int) -> int | None:
        """Return the number of a key's row, or None if it has passed."""
        numbers = self._latest.numbers(slot)
        if len(coming) and position >= coming[0]:
            return numbers.stop + min(int(coming.searchsorted(position)), len(coming) - 1)
        found = int(self._latest.column(slot, POSITION).searchsorted(position, "right"))
        return numbers[found - 1] if found else None

    def _want(self, id: str, middle: int) -> bool:
        """Add a window, unless the row is already near the middle of one."""
        excerpt, reach = self.kept[id], self._reach
        if any(2 * abs(middle - other) <= reach for other in excerpt.windows if other != excerpt.peak):
            return False
        if middle == excerpt.peak:
            excerpt.peak = None
            return False
        excerpt.windows[middle] = None
        heapq.heappush(self.due.setdefault(excerpt.slot, []), (middle, id))
        self._windows += 1
        return True

    def _move_peak(self, id: str, middle: int) -> None:
        excerpt = self.kept[id]
        if excerpt.peak is not None:
            del excerpt.windows[excerpt.peak]
            excerpt.peak, self._windows = None, self._windows - 1
        excerpt.peak = middle if self._want(id, middle) else None

    def _copy(self, slot: int, middle: int) -> Matrix:
        return self._latest.copy(slot, range(middle - self._reach, middle + self._reach + 1))

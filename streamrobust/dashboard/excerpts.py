"""The single rows around incidents, copied out of the latest rows before they pass."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field

from streamrobust.compiler.jit import Floats, Ints, Matrix

from .latest import POSITION, Latest
from .ledger import Incident

EXCERPT_BYTES = 32 << 20
REACH = 32  # rows on each side of an incident's start, peak and end
OPENING_WINDOWS = 4  # that follow one another from the start, so that up to 260 rows have no gap


@dataclass(slots=True)
class _Excerpt:
    """Windows of rows, by the number of their middle row. One is None until its last row has come."""

    incident: Incident
    windows: dict[int, Matrix | None] = field(default_factory=dict)
    start: int | None = None
    peak: int | None = None  # the window that is kept for the peak alone


class Excerpts:
    """The rows of as many incidents as fit in `EXCERPT_BYTES`, by slot and number."""

    def __init__(self, latest: Latest) -> None:
        self.due: dict[int, list[tuple[int, int]]] = {}  # heaps of each window's middle and its incident
        self._latest = latest
        self._kept: dict[int, dict[int, _Excerpt]] = {}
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

    def note(self, incident: Incident, positions: Ints, scores: Floats) -> None:
        """Ask for an incident's windows, given the rows that its key is about to get."""
        slot, record = incident.slot, incident.record
        kept = self._kept.setdefault(slot, {})
        if incident.number in kept and not kept[incident.number].incident.is_open:
            self._windows -= len(kept.pop(incident.number).windows)  # the number is being used again
        is_new = incident.number not in kept
        excerpt = kept.setdefault(incident.number, _Excerpt(incident))
        has_risen = is_new or record["peak_score"] > excerpt.incident.record["peak_score"]
        excerpt.incident, count = incident, self._latest.counts.item(slot)
        if excerpt.start is None:
            excerpt.start = self._find(slot, positions, record["start_row"])
        end = count + len(positions) - 1
        if not incident.is_open:
            found = self._find(slot, positions, record["end_row"])
            end = self._latest.numbers(slot).start if found is None else found
        if excerpt.start is not None:
            step = 2 * self._reach + 1
            for middle in range(excerpt.start, max(end, excerpt.start) + 1, step)[:OPENING_WINDOWS]:
                self._want(excerpt, middle)
        if not incident.is_open or not excerpt.windows:
            self._want(excerpt, end)
        first = max(0, (excerpt.start or 0) - count)
        if has_risen and record["alerts"] > 1 and len(own := scores[first : max(0, end + 1 - count)]):
            self._move_peak(excerpt, count + first + int(own.argmax()))

    def cut(self, slot: int) -> int | None:
        """Copy a key's windows that are complete. Return how many more rows the next one needs, if any."""
        due, count = self.due[slot], self._latest.counts.item(slot)
        while due and due[0][0] + self._reach < count:
            middle, number = heapq.heappop(due)
            if (excerpt := self._kept[slot].get(number)) and middle in excerpt.windows:
                excerpt.windows[middle] = self._copy(slot, middle)
        if not due:
            del self.due[slot]
        return due[0][0] + self._reach + 1 - count if due else None

    def windows(self, slot: int) -> dict[int, list[Matrix]]:
        """Return the stored rows of each of a key's incidents, as far as they have come."""
        return {
            number: [self._copy(slot, at) if rows is None else rows for at, rows in excerpt.windows.items()]
            for number, excerpt in self._kept.get(slot, {}).items()
        }

    def thin(self, listed: Iterable[Incident]) -> None:
        """Free a quarter of the room. The `listed` incidents are the last to go, and then the worst."""
        favoured = {(incident.slot, incident.number) for incident in listed}
        ranked = sorted(
            (excerpt for kept in self._kept.values() for excerpt in kept.values()),
            key=lambda it: ((it.incident.slot, it.incident.number) in favoured, it.incident.rank),
        )
        for excerpt in ranked:
            if 4 * self._windows <= 3 * self._room:
                break
            self._windows -= len(self._kept[excerpt.incident.slot].pop(excerpt.incident.number).windows)

    def forget(self, slot: int) -> None:
        self.due.pop(slot, None)
        self._windows -= sum(len(excerpt.windows) for excerpt in self._kept.pop(slot, {}).values())

    def _find(self, slot: int, coming: Ints, position: int) -> int | None:
        """Return the number of a key's row, or None if it has passed."""
        numbers = self._latest.numbers(slot)
        if len(coming) and position >= coming[0]:
            return numbers.stop + min(int(coming.searchsorted(position)), len(coming) - 1)
        found = int(self._latest.column(slot, POSITION).searchsorted(position, "right"))
        return numbers[found - 1] if found else None

    def _want(self, excerpt: _Excerpt, middle: int) -> bool:
        """Add a window, unless the row is already near the middle of one."""
        if any(2 * abs(middle - other) <= self._reach for other in excerpt.windows if other != excerpt.peak):
            return False
        if middle == excerpt.peak:
            excerpt.peak = None
            return False
        excerpt.windows[middle] = None
        heapq.heappush(self.due.setdefault(excerpt.incident.slot, []), (middle, excerpt.incident.number))
        self._windows += 1
        return True

    def _move_peak(self, excerpt: _Excerpt, middle: int) -> None:
        if excerpt.peak is not None:
            del excerpt.windows[excerpt.peak]
            excerpt.peak, self._windows = None, self._windows - 1
        excerpt.peak = middle if self._want(excerpt, middle) else None

    def _copy(self, slot: int, middle: int) -> Matrix:
        return self._latest.copy(slot, range(middle - self._reach, middle + self._reach + 1))

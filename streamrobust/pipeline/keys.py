"""Which keys have a model. Eviction goes by position in the stream, never by the clock or the batch."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from .read.cells import Ints

MAX_KEYS = 10_000
EVICTED_SHARE = 0.1  # of a full table, at once, so that a stream of new keys is seldom cut


class Group(NamedTuple):
    """The rows of one key, as a slice of a stretch that has been sorted by key."""

    key: str
    rows: slice


class Cut(NamedTuple):
    """Consecutive rows among which no key is evicted.

    Attributes
    ----------
    order
        Their indices, sorted by key and then by position.
    evicted
        The keys that must go before the first of them.
    """

    order: Ints
    groups: list[Group]
    evicted: list[str]


class KeyTableState(msgspec.Struct):
    last_seen: dict[str, int] = {}
    evictions: int = 0


class KeyTable:
    """The position at which each key was last seen. When a new key finds it full, the stalest tenth goes."""

    name = "keys"

    def __init__(self, limit: int) -> None:
        self.state = KeyTableState()
        self._limit = limit

    def cuts(self, codes: Ints, keys: list[str], positions: Ints) -> Iterator[Cut]:
        """Cut rows into stretches, and note their keys. `codes` are indices into `keys`."""
        last_seen, start, span = self.state.last_seen, 0, len(codes)
        while start < len(codes):
            is_full = len(last_seen) >= self._limit and keys[codes[start]] not in last_seen
            evicted = self._evict() if is_full else []
            order, groups = _group(codes[start : start + span], keys)
            arrivals = sorted(order[group.rows.start] for group in groups if group.key not in last_seen)
            if len(arrivals) > (room := max(0, self._limit - len(last_seen))):
                order, groups = _group(codes[start : start + arrivals[room]], keys)
            order += start
            lasts = positions[order[[group.rows.stop - 1 for group in groups]]]
            last_seen.update(zip((group.key for group in groups), lasts.tolist(), strict=True))
            yield Cut(order, groups, evicted)
            start += len(order)
            span = 2 * len(order)  # looking further would be wasted on the next cut

    def summary(self, key: str | None) -> list[str]:
        line = f"Keys: {len(self.state.last_seen):,} of {key}"
        if evictions := self.state.evictions:
            line += f"; {evictions:,} models were dropped to stay within --max-keys {self._limit}"
        return [line] if key else []

    def _evict(self) -> list[str]:
        last_seen = self.state.last_seen
        stalest = sorted(last_seen, key=lambda key: (last_seen[key], key))
        evicted = stalest[: len(last_seen) - self._limit + max(1, int(EVICTED_SHARE * self._limit))]
        for key in evicted:
            del last_seen[key]
        self.state.evictions += len(evicted)
        return evicted


def _group(codes: Ints, keys: list[str]) -> tuple[Ints, list[Group]]:
    order = np.argsort(codes.astype(np.min_scalar_type(len(keys))), kind="stable")  # a radix sort, to 16 bits
    ordered = codes[order]
    starts = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1])
    bounds = zip(ordered[starts].tolist(), starts.tolist(), [*starts[1:].tolist(), len(codes)], strict=True)
    return order, [Group(keys[code], slice(start, stop)) for code, start, stop in bounds]

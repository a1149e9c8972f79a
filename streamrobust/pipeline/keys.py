"""Which keys have a model. Eviction goes by position in the stream, never by the clock or the batch."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from streamrobust_connectors.names import LABELS

from .read.cells import Ints

MAX_KEYS = 10_000
EVICTED_SHARE = 0.1  # This share of a full table goes at once, so that a stream of new keys is seldom cut.


class KeyRows(NamedTuple):
    """The rows of one key, as a slice of a batch that has been sorted by key."""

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
    key_rows: list[KeyRows]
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
        """Cut rows where keys are evicted, and note their keys. `codes` are indices into `keys`."""
        last_seen, start, span = self.state.last_seen, 0, len(codes)
        while start < len(codes):
            is_full = len(last_seen) >= self._limit and keys[codes[start]] not in last_seen
            evicted = self._evict() if is_full else []
            order, key_rows = _sorted_by_key(codes[start : start + span], keys)
            arrivals = sorted(order[own.rows.start] for own in key_rows if own.key not in last_seen)
            if len(arrivals) > (room := max(0, self._limit - len(last_seen))):
                order, key_rows = _sorted_by_key(codes[start : start + arrivals[room]], keys)
            order += start
            lasts = positions[order[[own.rows.stop - 1 for own in key_rows]]]
            last_seen.update(zip((own.key for own in key_rows), lasts.tolist(), strict=True))
            yield Cut(order, key_rows, evicted)
            start += len(order)
            span = 2 * len(order)  # looking further would be wasted on the next cut

    def summary(self, key: str | None) -> list[str]:
        line = f"Keys: {len(self.state.last_seen):,} of {'labels' if key == LABELS else key}"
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


def _sorted_by_key(codes: Ints, keys: list[str]) -> tuple[Ints, list[KeyRows]]:
    order = np.argsort(codes.astype(np.min_scalar_type(len(keys))), kind="stable")  # a radix sort, to 16 bits
    ordered = codes[order]
    starts = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1])
    bounds = zip(ordered[starts].tolist(), starts.tolist(), [*starts[1:].tolist(), len(codes)], strict=True)
    return order, [KeyRows(keys[code], slice(start, stop)) for code, start, stop in bounds]

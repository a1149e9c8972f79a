"""Which keys have a model. That goes by the count of rows, never by the clock or the batch."""

from collections.abc import Iterator
from itertools import repeat
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from streamrobust.saving.migrations.checkpoints import with_row_count
from streamrobust.saving.versions import Migrations
from streamrobust_connectors.names import LABELS

from .read.cells import Ints

MAX_KEYS = 10_000
IDLE_TURNS = 10  # A key may make way once it has missed so many times as many rows as there can be keys.
EVICTED_SHARE = 0.1  # At most this share of a full table goes at once, so a stream of new keys is seldom cut.


class KeyRows(NamedTuple):
    """The rows of one key, as a slice of a batch that has been sorted by key."""

    key: str
    rows: slice


def key_rows(keys: list[str], bounds: Ints) -> list[KeyRows]:
    starts = bounds.tolist()
    return list(map(KeyRows, keys, map(slice, starts, starts[1:])))


class Cut(NamedTuple):
    """Consecutive rows among which no key is evicted.

    Attributes
    ----------
    order
        The indices of those that have a model, sorted by key and then by position.
    keys, bounds
        Their keys in that order, and where the rows of each start and those of the last end.
    evicted
        The keys that must go before the first of them.
    refused
        The indices of the others, whose keys found no room.
    """

    order: Ints
    keys: list[str]
    bounds: Ints
    evicted: list[str]
    refused: Ints


class KeyTableState(msgspec.Struct):
    """`last_seen` and `next_try` count `rows`. No key can be idle before `next_try`."""

    last_seen: dict[str, int] = {}
    rows: int = 0
    next_try: int = 0
    evictions: int = 0
    refusals: int = 0

    _migrations: ClassVar[Migrations] = (with_row_count,)


class KeyTable:
    """When a new key finds the table full, idle keys make way. If there are none, its rows are refused.

    So a fleet that outgrows the limit costs only the keys beyond it. Dropping the stalest would cost them
    all, since keys that report in turn are each the stalest just before they are due.
    """

    name = "keys"

    def __init__(self, limit: int) -> None:
        self.state = KeyTableState()
        self.cause = f"there is no room for the key: raise --max-keys from {limit}"
        self._limit = limit

    def cuts(self, codes: Ints, keys: list[str]) -> Iterator[Cut]:
        """Cut rows where keys are evicted, and note their keys. `codes` are indices into `keys`."""
        state, last_seen, start, span = self.state, self.state.last_seen, 0, len(codes)
        while start < len(codes):
            is_full = len(last_seen) >= self._limit and keys[codes[start]] not in last_seen
            evicted = self._evict() if is_full and state.rows >= state.next_try else []
            part, refused = codes[start : start + span], np.zeros(0, np.int64)
            order, present, bounds = _sorted_by_key(part, keys)
            arrivals = np.sort(order[bounds[:-1]][places_in(last_seen, present) < 0])
            if len(beyond := arrivals[max(0, self._limit - len(last_seen)) :]):
                is_refused = np.isin(part, part[beyond])
                tries = np.flatnonzero(is_refused[(wait := max(state.next_try - state.rows, 1)) :])
                is_refused = is_refused[: wait + tries[0] if len(tries) else None]
                refused, taken = np.flatnonzero(is_refused), np.flatnonzero(~is_refused)
                order, present, bounds = _sorted_by_key(part[taken], keys)
                order = taken[order]
                state.refusals += len(refused)
            lasts = state.rows + order[bounds[1:] - 1]
            last_seen.update(zip(present, lasts.tolist(), strict=True))
            yield Cut(start + order, present, bounds, evicted, start + refused)
            length = len(order) + len(refused)
            start, span, state.rows = start + length, 2 * length, state.rows + length

    def _evict(self) -> list[str]:
        state, last_seen, idle = self.state, self.state.last_seen, IDLE_TURNS * self._limit
        stalest, most = sorted(last_seen, key=last_seen.__getitem__), max(1, int(EVICTED_SHARE * self._limit))
        if len(last_seen) > self._limit:  # The limit was lowered at a restart.
            evicted = stalest[: len(last_seen) - self._limit + 1]
        elif not (evicted := [key for key in stalest[:most] if last_seen[key] + idle <= state.rows]):
            state.next_try = max(last_seen[stalest[0]] + idle, state.rows + most)
        for key in evicted:
            del last_seen[key]
        state.evictions += len(evicted)
        return evicted

    def summary(self, key: str | None) -> list[str]:
        line = f"Keys: {len(self.state.last_seen):,} of {'labels' if key == LABELS else key}"
        if evictions := self.state.evictions:
            line += f"; {evictions:,} idle ones were dropped to stay within --max-keys {self._limit}"
        if refusals := self.state.refusals:
            line += f"; {refusals:,} rows of further keys were left out (--max-keys {self._limit})"
        return [line] if key else []


def places_in(table: dict[str, int], keys: list[str]) -> Ints:
    """Return each key's number in a table, or −1."""
    return np.fromiter(map(table.get, keys, repeat(-1)), np.int64, len(keys))


def _sorted_by_key(codes: Ints, keys: list[str]) -> tuple[Ints, list[str], Ints]:
    order = np.argsort(codes.astype(np.min_scalar_type(len(keys))), kind="stable")  # a radix sort, to 16 bits
    ordered = codes[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    return order, [keys[code] for code in ordered[starts].tolist()], np.append(starts, len(codes))

"""How a pipeline uses threads. They change no result, and none outlives the call that started it."""

import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Semaphore
from typing import TypeVar

import numpy as np

from streamrobust.core.values import check_count

from .read.cells import Ints

MAX_THREADS = 8  # By default there are no more, since reading and writing take one.
THREAD_ROWS = 2_000  # Fewer rows than this are not worth handing to a thread.
SHARES = 8  # The keys are cut into this many ranges for each thread, so that all finish together.

T = TypeVar("T")


class Threads:
    """The stages share `count` turns to work: by default one for each processor."""

    def __init__(self, count: int | None) -> None:
        self.count = min(os.cpu_count() or 1, MAX_THREADS) if count is None else count
        check_count("threads", self.count, 1, 1024)
        self._turns = Semaphore(self.count)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Threads, (self.count,)

    def are_worth(self, rows: int) -> bool:
        return self.count > 1 and rows >= THREAD_ROWS

    def share_keys(self, work: Callable[[range], None], bounds: Ints) -> None:
        """Call `work` with ranges of keys that have about as many rows each. `bounds` part the keys' rows."""
        keys, rows = len(bounds) - 1, bounds.item(-1)
        shares = min(SHARES * self.count, keys, rows // THREAD_ROWS)
        if min(shares, self.count) < 2:
            return work(range(keys))

        def take_turn(part: range) -> None:
            with self._turns:
                work(part)

        cuts = np.searchsorted((bounds[:-1] + bounds[1:]) / 2, np.linspace(0, rows, shares + 1)).tolist()
        with ThreadPoolExecutor(self.count) as pool:
            list(pool.map(take_turn, [range(start, stop) for start, stop in pairwise(cuts) if start < stop]))
        return None

    def one_ahead(self, items: Iterator[T]) -> Generator[T, None, None]:
        """Yield each item while another thread makes the next. No item may be None."""
        with ThreadPoolExecutor(1) as pool:
            item = next(items, None)
            while item is not None:
                with self._turns:
                    upcoming = pool.submit(next, items, None)
                    yield item
                item = upcoming.result()

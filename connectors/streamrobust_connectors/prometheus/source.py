"""Range queries as a stream: history in spans, and then each step as it comes."""

import logging
import math
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..files.base import DEAD_LETTERS, row_letters
from ..formats.metrics.prometheus import Matrix
from ..names import SeriesNames
from ..ports import Bookmark, Chunk, Source
from ..protocol import Batch, StreamError
from ..waiting import in_background
from .client import Server, TooLarge
from .table import Key, Points, fields_of, table

log = logging.getLogger(__package__)

SPAN_POINTS = 500_000  # so that each of 1,000 keys gets enough rows to outweigh the cost of a call
FIRST_SPAN_STEPS, MAX_SPAN_STEPS = 30, 10_000  # Prometheus answers 11,000 steps at most
LONGEST_PAUSE_SECONDS = 10.0
PATIENCE_SECONDS = 60.0  # for which a run that is meant to end waits for a server
IDLE_SECONDS = 0.2

_QUOTED = r"""\"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`"""
_SELECTOR = re.compile(rf"""(?!(?i:nan|inf)$)(?:[a-zA-Z_:][\w:]*+)?\s*+(?:\{{(?:{_QUOTED}|[^}}"'`])*+\}})?""")
_MILLISECOND = timedelta(milliseconds=1)


class RangeQueries(Source):
    """A source with a row for each step and set of labels, and a field for each query.

    Give it to `streamrobust_connectors.run` with `Monitor(key="@labels", time="@time")`.

    Parameters
    ----------
    queries
        PromQL, by the name of its field.
    start
        Where a first run starts: a time, or how long ago.
    delay
        How far to stay behind the present. Samples land after their time, and no step is asked for twice.
    until_end
        Stop at the present.
    key, ignore
        The monitor's settings, if they name labels.
    """

    dead_letters = DEAD_LETTERS

    def __init__(
        self,
        server: Server | str,
        queries: Mapping[str, str],
        *,
        step: timedelta = timedelta(minutes=1),
        start: datetime | timedelta = timedelta(days=7),
        delay: timedelta = timedelta(minutes=1),
        until_end: bool = False,
        key: str | None = None,
        ignore: Sequence[str] = (),
    ) -> None:
        if not queries or step < _MILLISECOND:
            raise StreamError("a Prometheus needs a step and a query, as in --query heap=heap_bytes")
        self.notes: list[str] = []
        self.endless = not until_end
        self._server = Server(server) if isinstance(server, str) else server
        self._step, self._delay = step // _MILLISECOND, delay // _MILLISECOND
        self._queries = {name: self._without_repeats(query.strip()) for name, query in queries.items()}
        self._names = SeriesNames(key, ignore)
        first = datetime.now(UTC) - start if isinstance(start, timedelta) else start
        first = first if first.tzinfo else first.replace(tzinfo=UTC)
        self._next = math.ceil(first.timestamp() * 1000 / self._step) * self._step
        self._rows = 0
        self._latest_keys: list[Key] = []
        self._latest_times: list[int] = []  # the last two at which any series had a value
        self._unanswered = dict.fromkeys(queries)
        self._closed = threading.Event()

    def _without_repeats(self, query: str) -> str:
        """A bare selector repeats its newest sample for five minutes, so a dead series would look stuck."""
        return f"last_over_time({query}[{self._step}ms])" if query and _SELECTOR.fullmatch(query) else query

    def settings(self) -> dict[str, Any]:
        return {"step": f"{self._step / 1000:g}s"}

    def resume(self, bookmark: Bookmark) -> None:
        self._next, self._rows, self._latest_times = bookmark["next"], bookmark["rows"], bookmark["times"]
        self._latest_keys = list(map(tuple, bookmark["keys"]))
        self._unanswered.clear()

    def _bookmark(self) -> Bookmark:
        return {
            "next": self._next,
            "rows": self._rows,
            "times": self._latest_times,
            "keys": self._latest_keys,
        }

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        """Yield each span while a thread fetches the next, and chunks with no rows while there is none."""
        idle = self._chunk(pa.record_batch({}))
        fetch = partial(next, self._spans(max_rows), None)
        coming = in_background(fetch)
        try:
            while True:
                while not wait([coming], IDLE_SECONDS).done:
                    yield idle
                if (chunk := coming.result()) is None:
                    return
                coming = in_background(fetch)
                yield chunk
                idle = chunk._replace(batches=(), save=False)
        finally:
            self._closed.set()

    def _present(self) -> int:
        return (int(time.time() * 1000) - self._delay) // self._step * self._step

    def _spans(self, max_rows: int) -> Iterator[Chunk]:
        first, end, span = self._next, self._present(), FIRST_SPAN_STEPS
        ceiling, is_behind = float(MAX_SPAN_STEPS), True
        while not self._closed.is_set() and (self.endless or self._next <= end):
            end = self._present() if self.endless else end
            if self._next > end:
                self._closed.wait(min(IDLE_SECONDS, self._step / 10_000))
                continue
            wanted = min(span, (end - self._next) // self._step + 1)
            steps, rows = self._patiently(wanted)
            if steps < wanted:
                ceiling = steps
            ceiling = min(ceiling * 1.1, MAX_SPAN_STEPS)
            fields = max(rows.num_columns - len(self._names.columns) - 1, 1)
            fitting = steps * min(SPAN_POINTS / fields, max_rows) / max(len(rows), 1)
            span = max(int(min(fitting, 4 * span, ceiling)), 1)
            lag = max((end - self._next) // self._step + 1, 0) * max(len(self._latest_keys), 1)
            if caught_up := is_behind and not lag:
                is_behind = False
                for name in self._unanswered:
                    log.warning("the query %s has given no series so far", name)
            share = None if self.endless else (self._next - first) / (end + self._step - first)
            yield self._chunk(rows)._replace(share=share, lag=lag, save=caught_up and self._rows > 0)

    def _patiently(self, steps: int) -> tuple[int, pa.RecordBatch]:
        """Fetch the next span, with fewer steps if it must be, and say how many it has."""
        failed_at, pause = None, 0.1
        while not self._closed.is_set():
            try:
                rows = self._fetch(steps)
            except TooLarge as error:
                if steps == 1:
                    raise StreamError(str(error)) from None
            except ConnectionError as cause:
                if self._closed.is_set():
                    break
                if failed_at is None:
                    failed_at = time.monotonic()
                    log.warning("%s gives no whole answer (%s); waiting for it", self._server, cause)
                if not self.endless and time.monotonic() > failed_at + PATIENCE_SECONDS:
                    raise StreamError(f"{self._server} gives no whole answer: {cause}") from None
                self._closed.wait(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))
            else:
                if failed_at is not None:
                    log.warning("%s answers again", self._server)
                return steps, rows
            steps = max(steps // 2, 1)  # a timeout, too, may come of too long a span
        raise StreamError("stopped")

    def _fetch(self, steps: int) -> pa.RecordBatch:
        """Ask every query about the next steps. Nothing changes unless all are answered."""
        last = self._next + (steps - 1) * self._step
        fields: dict[str, Points] = {}
        answered = []
        for name, query in self._queries.items():
            found = self._ask(name, query, last)
            fields |= fields_of(name, found, self._names)
            answered += [name] * bool(len(found.times))
        blanks = self._blanks(list(fields.values()), last)
        for name in answered:
            self._unanswered.pop(name, None)
        self._next = last + self._step
        return table(fields, blanks, self._names.columns)

    def _ask(self, name: str, query: str, last: int) -> Matrix:
        try:
            return self._server.query_range(query, self._next, last, self._step)
        except (ValueError, TooLarge) as error:
            kind = TooLarge if isinstance(error, TooLarge) else StreamError
            raise kind(f"{self._server} refused the query {name}: {error}") from None

    def _blanks(self, fields: list[Points], last: int) -> Points:
        """Find the rows to add where all the series have died, since no other row would show time passing.

        A step gets them if the gap is longer than the one before, and the server went on scraping. If it did
        not, it is the server that was down.
        """
        steps = range(self._next * 1000, last * 1000 + 1, self._step * 1000)
        filled = {time for it in fields for time in pa.array(it.times).unique().to_pylist()}
        keys, times, scraping = self._latest_keys, self._latest_times, None
        blanks: list[tuple[int, Key]] = []
        for step in steps:
            if step in filled:
                times = [*times[-1:], step]
                if step + steps.step not in filled:
                    keys = sorted({it.keys[i] for it in fields for i in it.key[it.times == step].tolist()})
            elif len(times) == 2 and step - times[1] >= times[1] - times[0]:
                if scraping is None:
                    scraping = set(self._ask("up", f"count({self._without_repeats('up')})", last).times)
                blanks += [(step, key) for key in keys] if step in scraping else []
        self._latest_keys, self._latest_times = keys, times
        at = np.array([step for step, _ in blanks], np.int64)
        return Points([key for _, key in blanks], np.arange(len(at)), at, np.zeros(0))

    def _chunk(self, rows: pa.RecordBatch) -> Chunk:
        first = self._rows
        self._rows += len(rows)
        batches = [Batch(rows, np.arange(first, self._rows))] if len(rows) else []
        return Chunk(batches, self._bookmark(), row_letters(rows, first))

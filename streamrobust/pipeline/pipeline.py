"""A processor made of stages, with one model for each key. `Pipeline.process` is the way of a batch."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import pairwise, starmap
from typing import Any, Generic

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamrobust.core.values import check_count
from streamrobust.saving.migrations.checkpoints import unlearned_rows
from streamrobust.saving.structs import export_struct
from streamrobust_connectors import Batch, Reject, Result, Snapshot, StreamError

from . import checkpoint
from .keys import Cut, KeyTable
from .models import KeyModel, KeyModels
from .read.reader import Reader
from .stages import F, KeyedBatch, R, Stage, Stages
from .threads import Threads

LAST_SHARE = 0.2  # With threads, the last piece is this small, since its stages across keys run alone.

log = logging.getLogger(__name__)


class Pipeline(Generic[R, F]):
    """Reads each batch, sorts its good rows by key, and gives each key's rows to its model in one piece."""

    def __init__(
        self, settings: dict[str, Any], reader: Reader, stages: Stages[R, F], threads: int | None
    ) -> None:
        check_count("max_keys", settings["max_keys"], 1, 10**7)
        self._threads = Threads(threads)
        self._settings, self._reader, self._stages = settings, reader, stages
        self._table = KeyTable(settings["max_keys"])
        self._models = KeyModels()
        self._trained: Mapping[str, bytes] = {}  # the models that keys start from
        self._learned_to: dict[str, int] = {}  # see `unlearned_rows`
        self._refused: list[int] = []  # The positions of the batch's rows whose keys found no room.
        self._has_warned = False
        self._final_summary: list[str] | None = None

    def process(self, batch: Batch) -> Result:
        self._final_summary, self._refused = None, []
        batches, rejects = self._reader.read(batch, self._stages)
        lines = self._joined(self._answer(self._gather(batches)))
        refused = np.intersect1d(self._refused, batch.positions).tolist() if self._refused else []
        causes = dict.fromkeys(refused, self._table.cause) | dict(rejects)
        return Result(lines, sorted(map(Reject._make, causes.items())))

    def _gather(self, batches: list[R], *, flush: bool = False) -> list[R]:
        batches = self._reader.flush(self._stages) if flush else batches
        for stage in self._stages.gather:
            batches = [released for rows in batches for released in stage.gather(rows)]
            batches += stage.flush() if flush else []
        return batches

    def _holds_rows(self) -> bool:
        return self._reader.holds_rows() or any(stage.holds_rows() for stage in self._stages.gather)

    def _answer(self, batches: list[R]) -> list[pa.RecordBatch]:
        """With threads, the stages across keys take one batch while those for each key take the next."""
        judged = (self._for_each_key(batch) for rows in batches for batch in self._by_key(rows))
        is_overlapped = self._stages.across_keys and self._threads.are_worth(sum(map(len, batches)))
        with closing(self._threads.one_ahead(judged) if is_overlapped else judged) as pairs:
            # A loop's variables would keep one batch alive beside the next.
            return list(starmap(self._across_keys, pairs))

    def _for_each_key(self, batch: KeyedBatch[R]) -> tuple[KeyedBatch[R], F]:
        found = self._stages.findings(batch)
        for stage in () if batch.is_last else self._stages.for_each_key:
            stage.run(batch, found)
        return batch, found

    def _across_keys(self, batch: KeyedBatch[R], found: F) -> pa.RecordBatch:
        for stage in self._stages.across_keys:
            stage.run(batch, found)
        return self._stages.output.lines(batch, found)

    def finish(self) -> Result:
        """Return the lines that were still held back, and those that say how things stand at the end."""
        if not (self._stages.across_keys or self._holds_rows()):
            self._reader.check()
            return Result(self._joined([]))
        with self._undone():
            lines = self._answer(self._gather([], flush=True))
            self._reader.check()
            if self._stages.across_keys:
                lines.append(self._across_keys(*self._for_each_key(self._last_batch())))
            self._final_summary = self._describe()
            return Result(self._joined(lines))

    def _joined(self, lines: list[pa.RecordBatch]) -> pa.RecordBatch:
        lines = [batch for batch in lines if len(batch)]
        if len(lines) > 1:
            return pa.concat_batches(lines)
        return lines[0] if lines else pa.RecordBatch.from_pylist([], self._stages.output.schema())

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Let the stages work on copies of all states, which are then thrown away."""
        states, models = [(stage, stage.state) for stage in self._stateful()], self._models
        try:
            for stage, state in states:
                stage.state = copy.deepcopy(state)
            self._models = models.fork()
            yield
        finally:
            for stage, state in states:
                stage.state = state
            self._models = models

    @contextmanager
    def _as_ended(self) -> Iterator[None]:
        """Be as if the stream had ended here, and the models had got the rows that are held back."""
        if not self._holds_rows():
            yield
            return
        with self._undone():
            self._answer(self._gather([], flush=True))
            yield

    # From rows in input order to batches that are sorted by key.

    def _by_key(self, rows: R) -> Iterator[KeyedBatch[R]]:
        """Cut rows at their `_breaks`, and where a key is evicted."""
        rows = unlearned_rows(rows, self._learned_to)
        for start, stop in pairwise(self._breaks(rows)):
            width = int(np.searchsorted(rows.joined, start, "right"))
            bare = replace(rows, names=rows.names[:width], joined=[], columns=[])
            for cut in self._table.cuts(rows.keys.codes[start:stop], rows.keys.texts):
                if len(cut.refused):
                    self._refuse(rows, start + cut.refused)
                if not len(cut.order):
                    continue
                order, values = start + cut.order, np.empty((len(cut.order), width))
                for j, column in enumerate(rows.columns[:width]):
                    values[:, j] = column[order]
                yield self._keyed(bare.take(order), values, cut)

    def _breaks(self, rows: R) -> list[int]:
        """Break where a field joins, and so that the findings fit in memory and the threads stay busy."""
        count, most = len(rows), self._stages.most_cells // max(len(rows.names), 1)
        tail = int(LAST_SHARE * min(count, most))
        tail = tail if self._stages.across_keys and self._threads.are_worth(tail) else 0
        even = np.linspace(0, count - tail, 1 + math.ceil((count - tail) / most), dtype=int).tolist()
        return sorted({*even, *rows.joined, count})

    def _refuse(self, rows: R, indices: np.ndarray) -> None:
        """Rows that were made of several are no row of the source, so only the log can tell of those."""
        if rows.are_as_read:
            self._refused += rows.positions[indices].tolist()
        elif not self._has_warned:
            self._has_warned = True
            log.warning("%r is left out: %s", rows.keys.texts[rows.keys.codes[indices[0]]], self._table.cause)

    def _keyed(self, rows: R, values: np.ndarray, cut: Cut) -> KeyedBatch[R]:
        evicted = [key for key in cut.evicted if key in self._models]
        for key in evicted:
            self._models.drop(key)
        for key in cut.keys if self._trained else ():
            if key not in self._models and key in self._trained:
                self._models.add(key, self._transplanted(key))
        places = np.full(len(cut.order) + len(cut.refused), -1)
        places[cut.order - cut.refused.min(initial=cut.order.min())] = np.arange(len(cut.order))
        return KeyedBatch(
            rows=rows,
            values=values,
            keys=cut.keys,
            bounds=cut.bounds,
            models=self._models.edit_all(cut.keys),
            arrival=places[places >= 0],
            evicted=evicted,
            threads=self._threads,
        )

    def _last_batch(self) -> KeyedBatch[R]:
        none = np.zeros(0, np.int64)
        return KeyedBatch(
            rows=self._stages.rows(positions=none),
            values=np.zeros((0, 0)),
            keys=[],
            bounds=np.zeros(1, np.int64),
            models=[],
            arrival=none,
            evicted=[],
            threads=self._threads,
            is_last=True,
        )

    # What the processor says of itself.

    def settings(self) -> dict[str, Any]:
        return copy.deepcopy(self._settings)

    def summary(self) -> list[str]:
        return list(self._final_summary or self._describe())

    def _describe(self) -> list[str]:
        """Give the results first, and then what was read."""
        stages = self._stages
        listed = *stages.for_each_key, *stages.across_keys, *stages.read, *stages.gather, self._reader
        lines = [line for stage in dict.fromkeys(listed) for line in stage.summary(self._models)]
        return lines + self._table.summary(self._settings["key"])

    # Saved state, and models that start another run.

    def snapshot(self) -> Snapshot:
        return Snapshot(checkpoint.pack_head(self._stateful()), self._models.take_changed())

    def part(self, name: str) -> bytes | None:
        model = self._models.hand_over(name)
        return None if model is None else checkpoint.pack_part(model)

    def restore(self, head: bytes, parts: Iterable[tuple[str, bytes]]) -> None:
        try:
            states, models = checkpoint.unpack_state(head, parts, self._settings)
            for key, saved, is_migrated in models:
                self._models.restore(key, checkpoint.restore_model(saved, self._stages.for_each_key))
                if is_migrated:
                    self._models.edit(key)
                    self._learned_to[key] = saved["learned_to"]
            self._restore_states(states)
        except checkpoint.DAMAGE as error:
            raise StreamError(f"cannot restore the saved state: {error}") from None

    def _restore_states(self, states: dict[str, Any]) -> None:
        checkpoint.restore_states(states, self._stateful())
        for stage in self._all_stages():
            stage.restored()

    def _learned(self, more: Callable[[str], dict[str, Any]]) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return what holds for any source: the portable states, and each key's model with `more` states."""
        states = {stage.name: export_struct(stage.state) for stage in self._all_stages() if stage.portable}
        models = {key: checkpoint.pack_part(model | more(key)) for key, model in self._models.items()}
        return states, {**self._trained, **models}

    def _start_from(self, states: dict[str, Any], models: Mapping[str, bytes]) -> None:
        """Take what `_learned` gave. A key gets its model when it first comes."""
        try:
            self._restore_states(states)
        except checkpoint.DAMAGE as error:
            raise ValueError(f"the saved models are damaged: {error}") from None
        self._trained = models

    def _transplanted(self, key: str) -> KeyModel:
        try:
            saved, _ = checkpoint.unpack_part(self._trained[key], key)
            model = checkpoint.restore_model(saved, self._stages.for_each_key)
        except checkpoint.DAMAGE as error:
            raise StreamError(f"cannot use the saved models: {error}") from None
        for stage in self._stages.for_each_key:
            if stage.name in model:
                stage.transplant(model[stage.name])
        return model

    def _all_stages(self) -> list[Stage]:
        stages = self._stages
        running = *stages.read, *stages.gather, *stages.for_each_key, *stages.across_keys
        return list(
            dict.fromkeys([self._reader.keys, self._reader, *filter(None, [self._reader.pivot]), *running])
        )

    def _stateful(self) -> list[Any]:
        return [*(stage for stage in self._all_stages() if stage.state is not None), self._table]

"""What the processors share: one model for each key, and state that is handed over model by model."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from streamrobust.core.values import check_count
from streamrobust.saving.envelope import pack, unpack
from streamrobust_connectors import Batch, Result, Snapshot, StreamError
from streamrobust_connectors.collector import without_collections
from streamrobust_connectors.formats.messages import as_text

from .cells import Cells, Floats, Ints, Labels, Mask
from .keys import Group, KeyTable, Stretch
from .reader import Extras, FieldSource, Parsed, Reader

STATE_VERSION = 1
MAX_THREADS = 8  # more gain nothing, since reading and writing take one
THREAD_ROWS = 2_000  # fewer are not worth handing to a thread


class Model(Protocol):
    """All that is kept for one key."""

    def export(self) -> dict[str, Any]: ...

    def restore(self, saved: dict[str, Any]) -> None: ...


M = TypeVar("M", bound=Model)


@dataclass
class Entry(Generic[M]):
    model: M
    learned_to: int = -1  # the position of its last row


class Rows(NamedTuple):
    """A stretch of good rows, sorted by key and then by position."""

    positions: Ints
    keys: Labels
    names: tuple[str, ...]
    values: Floats
    extras: Extras
    partition: int | None

    def in_input_order(self, wanted: Mask | None = None) -> Ints:
        """Return the indices of the wanted rows, by default all, in the order in which they came."""
        chosen = np.arange(len(self.positions)) if wanted is None else np.flatnonzero(wanted)
        return chosen[np.argsort(self.positions[chosen], kind="stable")]


class KeyedProcessor(ABC, Generic[M]):
    """A processor that sorts each batch by key, and gives each key's rows to its model in one piece.

    `settings` has at least key, ignore, missing and max_keys. `named` are the columns that must come.
    """

    def __init__(
        self, settings: dict[str, Any], fields: FieldSource, named: Sequence[str], threads: int | None
    ) -> None:
        check_count("max_keys", settings["max_keys"], 1, 10**7)
        self._threads = min(os.cpu_count() or 1, MAX_THREADS) if threads is None else threads
        check_count("threads", self._threads, 1, 1024)
        self._settings = settings
        self._key: str | None = settings["key"]
        self._reader = Reader(fields, self._key, named, settings["ignore"], settings["missing"])
        self._keys = KeyTable(settings["max_keys"])
        self._entries: dict[str, Entry[M]] = {}
        self._changed: set[str] = set()

    @abstractmethod
    def _parse(self, cells: Cells) -> list[Parsed]:
        """Reject a batch's bad rows, and return the rows that the models should get now."""

    @abstractmethod
    def _new_model(self) -> M: ...

    @abstractmethod
    def _answer(self, rows: Rows, work: list[tuple[M, Group]]) -> pa.RecordBatch:
        """Run each model on its group, and return the output in input order."""

    @abstractmethod
    def _schema(self) -> pa.Schema: ...

    def _retire(self, key: str, model: M, position: int) -> list[pa.RecordBatch]:
        """Take note of an eviction before `position`, and return any last lines of that model."""
        return []

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    @without_collections()
    def process(self, batch: Batch) -> Result:
        cells = self._reader.open(batch)
        parsed = self._parse(cells)
        rejects = self._reader.close(cells)
        return Result(self._apply(parsed), rejects)

    def finish(self) -> Result:
        self._reader.check()
        return Result(self._apply([]))

    def summary(self) -> list[str]:
        lines = self._reader.summary()
        if self._key:
            lines.append(f"Keys: {len(self._keys.last_seen):,} of {self._key}")
        if self._keys.evictions:
            limit = self._settings["max_keys"]
            lines[-1] += f"; {self._keys.evictions:,} models were dropped to stay within --max-keys {limit}"
        return lines

    def snapshot(self) -> Snapshot:
        changed, self._changed = sorted(self._changed), set()
        return Snapshot(zlib.compress(pack([STATE_VERSION, self._export()]), 1), changed)

    def part(self, name: str) -> bytes | None:
        entry = self._entries.get(name)
        return pack([entry.learned_to, entry.model.export()]) if entry else None

    def restore(self, head: bytes, parts: Iterable[tuple[str, bytes]]) -> None:
        try:
            version, saved = unpack(zlib.decompress(head), "its head")
            if version != STATE_VERSION:
                raise ValueError(f"it has version {version}, and this release reads {STATE_VERSION}")
            self._restore(saved)
            for key, data in parts:
                learned_to, exported = unpack(data, f"the model of {key!r}")
                self._entries[key] = Entry(self._new_model(), learned_to)
                self._entries[key].model.restore(exported)
        except (ValueError, TypeError, LookupError, zlib.error) as error:
            raise StreamError(f"cannot restore the saved state: {error}") from None

    def _export(self) -> dict[str, Any]:
        return {"reader": self._reader.export(), "keys": [self._keys.last_seen, self._keys.evictions]}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._reader.restore(saved["reader"])
        self._keys.last_seen, self._keys.evictions = saved["keys"]

    def _models(self) -> dict[str, M]:
        return {key: self._entries[key].model for key in sorted(self._entries)}

    def _apply(self, batches: Iterable[Parsed]) -> pa.RecordBatch:
        """Cut rows into stretches in which no field joins and no key is evicted, and answer each."""
        outputs = []
        for positions, keys, fields, extras, partition in batches:
            for start, stop in pairwise(sorted({0, *fields.joined, len(positions)})):
                width, part = int(np.searchsorted(fields.joined, start, "right")), slice(start, stop)
                for stretch in self._keys.stretches(keys.codes[part], keys.texts, positions[part]):
                    order = start + stretch.order
                    rows = Rows(
                        positions[order],
                        Labels(keys.codes[order], keys.texts),
                        fields.names[:width],
                        _gather(fields.columns[:width], order),
                        {name: column[order] for name, column in extras.items()},
                        partition,
                    )
                    outputs += self._evict(stretch, int(rows.positions.min()))
                    outputs.append(self._answer(rows, self._work(stretch.groups, rows.positions)))
        outputs = [output for output in outputs if len(output)]
        if len(outputs) > 1:
            return pa.concat_batches(outputs)
        return outputs[0] if outputs else pa.RecordBatch.from_pylist([], self._schema())

    def _evict(self, stretch: Stretch, position: int) -> list[pa.RecordBatch]:
        """Drop models, except those restored from after this eviction, whose keys have since come back."""
        held = filter(self._entries.__contains__, stretch.evicted)
        gone = [key for key in held if self._entries[key].learned_to < position]
        self._changed.update(gone)
        return [lines for key in gone for lines in self._retire(key, self._entries.pop(key).model, position)]

    def _work(self, groups: list[Group], positions: Ints) -> list[tuple[M, Group]]:
        """Pair groups with their models, leaving out the rows that a restored model has already learned."""
        work = []
        for group in groups:
            key, rows = group
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = Entry(self._new_model())
            if entry.learned_to >= positions.item(rows.start):
                skipped = int(np.searchsorted(positions[rows], entry.learned_to, "right"))
                group = Group(key, rows := slice(rows.start + skipped, rows.stop))
            if rows.start < rows.stop:
                entry.learned_to = positions.item(rows.stop - 1)
                self._changed.add(key)
                work.append((entry.model, group))
        return work

    def _spread(self, step: Callable[[M, slice], None], work: list[tuple[M, Group]]) -> None:
        """Call `step` for each key. Models share nothing, so threads cannot change the results."""

        def run(share: list[tuple[M, Group]]) -> None:
            for model, group in share:
                step(model, group.rows)

        size = work[-1][1].rows.stop if work else 0
        count = min(self._threads, len(work), size // THREAD_ROWS)
        if count < 2:
            return run(work)
        middles = [(group.rows.start + group.rows.stop) / 2 for _, group in work]
        cuts = np.searchsorted(middles, np.linspace(0, size, count + 1)).tolist()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(run, [work[start:stop] for start, stop in pairwise(cuts)]))
        return None

    def _identity(self) -> dict[str, pa.DataType]:
        """Return the columns that say which row a line of output is about."""
        return {"row": pa.int64()} | ({"key": pa.string()} if self._key else {})

    def _identify(self, rows: Rows, chosen: Ints) -> dict[str, pa.Array]:
        key = {"key": rows.keys.to_arrow(chosen)} if self._key else {}
        return {"row": pa.array(rows.positions[chosen])} | key


def texts(value: Any) -> list[str]:
    """Take one value, several or none as a list of texts."""
    if value is None:
        return []
    return [str(as_text(item)) for item in ([value] if isinstance(value, str | float | int) else value)]


def _gather(columns: list[Floats], indices: Ints) -> Floats:
    values = np.empty((len(indices), len(columns)))
    for j, column in enumerate(columns):
        values[:, j] = column[indices]
    return values

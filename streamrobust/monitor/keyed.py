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

from streamrobust.core.saving import pack, unpack
from streamrobust.core.values import check_count
from streamrobust_connectors import Batch, Result, Snapshot, StreamError
from streamrobust_connectors.messages import as_text

from .cells import Cells, Floats, Ints, Labels, Mask, fold, listing, no_such_field, to_labels
from .fields import FieldChoice, Table
from .keys import MAX_KEY_LENGTH, Group, KeyTable, Stretch
from .times import Clock

STATE_VERSION = 1
PATIENCE = 1_000  # rows with no key, time or number at all, after which a stream is given up
MAX_THREADS = 8  # more gain nothing, since reading and writing take one
THREAD_ROWS = 2_000  # fewer are not worth handing to a thread
TIME = pa.timestamp("us", "UTC")


class Model(Protocol):
    """All that is kept for one key."""

    def export(self) -> dict[str, Any]: ...

    def restore(self, saved: dict[str, Any]) -> None: ...


M = TypeVar("M", bound=Model)


@dataclass
class _Entry(Generic[M]):
    model: M
    learned_to: int = -1  # the position of its last row


class Rows(NamedTuple):
    """A stretch of good rows, sorted by key. `indices` are their places in the batch."""

    indices: Ints
    positions: Ints
    keys: Labels
    times: Ints | None
    names: tuple[str, ...]
    values: Floats
    partition: int | None

    def in_input_order(self, wanted: Mask | None = None) -> Ints:
        """Return the indices of the wanted rows, by default all, in the order in which they came."""
        chosen = np.arange(len(self.indices)) if wanted is None else np.flatnonzero(wanted)
        return chosen[np.argsort(self.indices[chosen], kind="stable")]


class KeyedProcessor(ABC, Generic[M]):
    """A processor that sorts each batch by key, and gives each key's rows to its model in one piece."""

    def __init__(
        self,
        settings: dict[str, Any],
        *,
        reserved: Sequence[str] = (),
        categories: bool = False,
        threads: int | None = None,
    ) -> None:
        """`settings` has at least key, time, time_format, fields, ignore, missing and max_keys."""
        check_count("max_keys", settings["max_keys"], 1, 10**7)
        self._threads = min(os.cpu_count() or 1, MAX_THREADS) if threads is None else threads
        check_count("threads", self._threads, 1, 1024)
        lists = {name: _texts(settings[name]) for name in ("time", "fields", "ignore", "missing")}
        self._settings = settings = settings | lists
        self._key: str | None = settings["key"]
        self._clock = Clock(settings["time"], settings["time_format"]) if settings["time"] else None
        roles = [*filter(None, [self._key]), *settings["time"], *reserved]
        excluded = [*roles, *settings["ignore"]]
        if clash := [name for name in settings["fields"] if fold(name) in map(fold, excluded)]:
            raise ValueError(f"{clash[0]!r} cannot be a field, since it is ignored or has another role")
        self._fields = FieldChoice(settings["fields"], excluded, categories=categories)
        self._keys = KeyTable(settings["max_keys"])
        self._entries: dict[str, _Entry[M]] = {}
        self._changed: set[str] = set()
        self._unseen = [*roles, *settings["fields"], *settings["ignore"]]
        self._rows = self._accepted = 0
        self._last_cause = ""

    @abstractmethod
    def _new_model(self) -> M: ...

    @abstractmethod
    def _answer(self, rows: Rows, work: list[tuple[M, Group]], extras: Any) -> pa.RecordBatch:
        """Run each model on its group, and return the output in input order."""

    @abstractmethod
    def _schema(self) -> pa.Schema: ...

    def _read_extras(self, cells: Cells) -> Any:
        """Read what `_answer` needs besides keys, times and fields."""

    def _read_fields(self, cells: Cells) -> Table:
        return self._fields.read(cells)

    def _retire(self, key: str, model: M, position: int) -> pa.RecordBatch | None:
        """Take note of an eviction before `position`, and return any last lines of that model."""

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    def process(self, batch: Batch) -> Result:
        cells = Cells(batch, self._settings["missing"])
        self._look_for_names(cells)
        keys = self._read_keys(cells)
        times = self._clock.read(cells) if self._clock else None
        extras = self._read_extras(cells)
        table = self._read_fields(cells)
        good, outputs = np.flatnonzero(cells.good), []
        joined = np.searchsorted(good, table.joined)
        for start, stop in pairwise(np.union1d(joined, [0, len(good)]).tolist()):
            width, part = int(np.searchsorted(joined, start, "right")), good[start:stop]
            for stretch in self._keys.stretches(keys.codes[part], keys.texts, batch.positions[part]):
                indices = part[stretch.order]
                positions = batch.positions[indices]
                outputs += self._evict(stretch, int(positions.min()))
                values = _gather(table.columns[:width], indices)
                stamps = None if times is None else times[indices]
                labels = Labels(keys.codes[indices], keys.texts)
                rows = Rows(indices, positions, labels, stamps, table.names[:width], values, batch.partition)
                outputs.append(self._answer(rows, self._work(stretch.groups, positions), extras))
        rejects = cells.rejects()
        self._rows += len(batch.positions)
        self._accepted += len(good)
        self._last_cause = rejects[-1].cause if rejects else self._last_cause
        if self._rows >= PATIENCE and not (self._accepted and self._has_fields()):
            self._check_stream()
        return Result(self._join(outputs), rejects)

    def finish(self) -> Result:
        self._check_stream()
        if self._unseen:
            raise StreamError(no_such_field(self._unseen[0], self._fields.seen()))
        return Result(self._join([]))

    def summary(self) -> list[str]:
        lines = self._fields.summary()
        if self._settings["ignore"]:
            lines.append(f"Not used (ignored): {listing(self._settings['ignore'])}")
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
                self._entries[key] = _Entry(self._new_model(), learned_to)
                self._entries[key].model.restore(exported)
        except (ValueError, TypeError, LookupError, zlib.error) as error:
            raise StreamError(f"cannot restore the saved state: {error}") from None

    def _export(self) -> dict[str, Any]:
        return {
            "counts": [self._rows, self._accepted, self._keys.evictions],
            "keys": self._keys.last_seen,
            "unseen": self._unseen,
            "fields": self._fields.export(),
            "clock": self._clock and self._clock.export(),
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        self._rows, self._accepted, self._keys.evictions = saved["counts"]
        self._keys.last_seen, self._unseen = saved["keys"], saved["unseen"]
        self._fields.restore(saved["fields"])
        if self._clock:
            self._clock.restore(saved["clock"])

    def _models(self) -> dict[str, M]:
        return {key: self._entries[key].model for key in sorted(self._entries)}

    def _has_fields(self) -> bool:
        return bool(self._fields.names)

    def _look_for_names(self, cells: Cells) -> None:
        self._unseen = [name for name in self._unseen if cells.find(name) is None]
        if self._unseen and cells.fixed:
            raise StreamError(no_such_field(self._unseen[0], cells.columns))

    def _check_stream(self) -> None:
        """Give up on a stream in which nothing has been of use."""
        if not self._rows:
            raise StreamError(
                f"no row could be read: {self._last_cause}" if self._last_cause else "there are no rows"
            )
        if self._accepted and self._has_fields():
            return
        if self._unseen:
            raise StreamError(no_such_field(self._unseen[0], self._fields.seen()))
        if not self._accepted:
            raise StreamError(f"no row could be used: {self._last_cause}")
        seen = self._fields.seen()
        raise StreamError(
            f"there are no numbers in {listing(seen)}" if seen else "there are no fields to use"
        )

    def _read_keys(self, cells: Cells) -> Labels:
        if self._key is None:
            return Labels(np.zeros(len(cells.positions), np.int64), [""])
        keys = to_labels(cells.column(self._key))
        cells.reject(keys.codes < 0, f"{self._key!r} has no value")
        if too_long := [code for code, key in enumerate(keys.texts) if len(key) > MAX_KEY_LENGTH]:
            cells.reject(np.isin(keys.codes, too_long), f"the key is longer than {MAX_KEY_LENGTH} characters")
        return keys

    def _evict(self, stretch: Stretch, position: int) -> list[pa.RecordBatch]:
        """Drop models, except those restored from after this eviction, whose keys have since come back."""
        gone = [
            key
            for key in stretch.evicted
            if key in self._entries and self._entries[key].learned_to < position
        ]
        self._changed.update(gone)
        lines = [self._retire(key, self._entries.pop(key).model, position) for key in gone]
        return [batch for batch in lines if batch is not None]

    def _work(self, groups: list[Group], positions: Ints) -> list[tuple[M, Group]]:
        """Pair groups with their models, leaving out the rows that a restored model has already learned."""
        work = []
        for group in groups:
            key, rows = group
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = _Entry(self._new_model())
            if entry.learned_to >= positions[rows.start]:
                skipped = int(np.searchsorted(positions[rows], entry.learned_to, "right"))
                group = Group(key, rows := slice(rows.start + skipped, rows.stop))
            if rows.start < rows.stop:
                entry.learned_to = int(positions[rows.stop - 1])
                self._changed.add(key)
                work.append((entry.model, group))
        return work

    def _spread(self, step: Callable[[M, Group], None], work: list[tuple[M, Group]]) -> None:
        """Call `step` for each key. Models share nothing, so threads cannot change the results."""

        def run(share: list[tuple[M, Group]]) -> None:
            for model, group in share:
                step(model, group)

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
        return (
            {"row": pa.int64()}
            | ({"key": pa.string()} if self._key else {})
            | ({"time": TIME} if self._clock else {})
        )

    def _identify(self, rows: Rows, chosen: Ints) -> dict[str, pa.Array]:
        columns = {"row": pa.array(rows.positions[chosen])}
        if self._key:
            columns["key"] = rows.keys.to_arrow(chosen)
        if rows.times is not None:
            columns["time"] = pa.array(rows.times[chosen], TIME)
        return columns

    def _join(self, outputs: list[pa.RecordBatch]) -> pa.RecordBatch:
        outputs = [output for output in outputs if len(output)]
        if len(outputs) > 1:
            return pa.concat_batches(outputs)
        return outputs[0] if outputs else pa.RecordBatch.from_pylist([], self._schema())


def _texts(value: Any) -> list[str]:
    """Take one value, several or none as a list of texts."""
    if value is None:
        return []
    return [str(as_text(item)) for item in ([value] if isinstance(value, str | float | int) else value)]


def _gather(columns: list[Floats], indices: Ints) -> Floats:
    values = np.empty((len(indices), len(columns)))
    for j, column in enumerate(columns):
        values[:, j] = column[indices]
    return values

"""A processor made of stages, with one model for each key."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streamrobust.core.values import check_count
from streamrobust.saving.structs import export_struct
from streamrobust_connectors import Batch, Result, Snapshot, StreamError

from . import checkpoint as saved
from .keys import Cut, Group, KeyTable
from .models import KeyModel, KeyModels
from .read.cells import Floats, Ints
from .read.reader import Reader
from .rows import Rows
from .stages import GatherStage, KeyStage, Models, Output, ReadStage, Record, Stage, Stretch

MAX_THREADS = 8  # more gain nothing, since reading and writing take one


class Pipeline:
    """Reads each batch, sorts its good rows by key, and gives each key's rows to its model in one piece.

    The stages of each kind run in the order in which they are listed, and the summary follows the list too.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        reader: Reader,
        stages: Sequence[Stage],
        output: Output,
        threads: int | None,
    ) -> None:
        check_count("max_keys", settings["max_keys"], 1, 10**7)
        self._threads = min(os.cpu_count() or 1, MAX_THREADS) if threads is None else threads
        check_count("threads", self._threads, 1, 1024)
        self._settings = settings
        self._reader = reader
        self._table = KeyTable(settings["max_keys"])
        self._stages: list[Any] = [*stages, reader, reader.keys]
        self._output = output
        self._models = KeyModels()
        self._trained: Mapping[str, bytes] = {}  # the models that keys start from
        self._incidents: list[Record] = []  # of the latest batch
        self._final_summary: list[str] | None = None

    def settings(self) -> dict[str, Any]:
        return copy.deepcopy(self._settings)

    def process(self, batch: Batch) -> Result:
        self._incidents, self._final_summary = [], None
        rows, rejects = self._reader.read(batch, [it for it in self._stages if isinstance(it, ReadStage)])
        return Result(self._joined(self._answer(self._gather([rows]))), rejects)

    def finish(self) -> Result:
        """Return the lines that were still held back, and a last record for each open incident."""
        self._reader.check()
        self._incidents = []
        with self._as_ended() as lines:
            self._final_summary = self._describe() if lines else None
            return Result(self._joined(lines + self._output.last_lines(self._open_now)))

    def summary(self) -> list[str]:
        return list(self._final_summary or self._describe())

    def _describe(self) -> list[str]:
        lines = [line for stage in self._stages for line in stage.summary(self._models)]
        return lines + self._table.summary(self._settings["key"])

    def snapshot(self) -> Snapshot:
        return Snapshot(saved.pack_head(self._stateful()), self._models.take_changed())

    def part(self, name: str) -> bytes | None:
        model = self._models.hand_over(name)
        return saved.pack_part(model) if model else None

    def restore(self, head: bytes, parts: Iterable[tuple[str, bytes]]) -> None:
        try:
            saved.restore_head(head, self._stateful())
            fields = tuple(self._reader.fields.state.names)
            for stage in reversed(self._stages):
                stage.restored()
            for key, data in parts:
                self._models.restore(key, model := saved.restore_part(data, key, self._key_stages()))
                if not model.fields:  # as in the first layout, where the head alone names them
                    model.fields = fields
                    if fields != tuple(self._reader.fields.state.names):
                        self._models.edit(key)
        except saved.DAMAGE as error:
            raise StreamError(f"cannot restore the saved state: {error}") from None

    def _start_from(self, columns: dict[str, Any], models: Mapping[str, bytes]) -> None:
        """Take what `_learned` gave. A key gets its model when it first comes."""
        try:
            saved.restore_states(columns, self._stateful())
        except saved.DAMAGE as error:
            raise ValueError(f"the saved models are damaged: {error}") from None
        for stage in reversed(self._stages):
            stage.restored()
        self._trained = models

    def _learned(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        columns = {stage.name: export_struct(stage.state) for stage in self._stages if stage.portable}
        return columns, {**self._trained, **{key: saved.pack_part(it) for key, it in self._models.items()}}

    def _transplanted(self, key: str) -> KeyModel:
        try:
            model = saved.restore_part(self._trained[key], key, self._key_stages())
        except saved.DAMAGE as error:
            raise StreamError(f"cannot use the saved models: {error}") from None
        for stage in self._key_stages():
            if stage.name in model.states:
                stage.transplant(model.states[stage.name])
        return KeyModel(model.states, model.fields)

    def _stateful(self) -> list[Any]:
        return [stage for stage in (*self._stages, self._table) if stage.state is not None]

    def _key_stages(self) -> list[KeyStage[Any]]:
        return [stage for stage in self._stages if isinstance(stage, KeyStage) and stage.active]

    @contextmanager
    def _as_ended(self) -> Iterator[list[pa.RecordBatch]]:
        """Be as if the stream had ended here, and give the lines that were held back. Then go back."""
        if not any(isinstance(stage, GatherStage) and stage.holds_rows() for stage in self._stages):
            yield []
            return
        states, models = [(stage, stage.state) for stage in self._stateful()], self._models
        try:
            for stage, state in states:
                stage.state = copy.deepcopy(state)
            self._models = models.fork()
            yield self._answer(self._gather([], flush=True))
        finally:
            for stage, state in states:
                stage.state = state
            self._models = models

    def _gather(self, batches: list[Rows], *, flush: bool = False) -> list[Rows]:
        for stage in self._stages:
            if isinstance(stage, GatherStage):
                batches = [released for rows in batches for released in stage.gather(rows)]
                batches += stage.flush() if flush else []
        return batches

    def _answer(self, batches: list[Rows]) -> list[pa.RecordBatch]:
        lines = []
        for rows in batches:
            for stretch in self._stretches(rows):
                if stretch.evicted:
                    unfinished = self._open_incidents(stretch.evicted, int(stretch.positions.min()))
                    lines += self._output.last_lines(partial(list, unfinished))
                    closed = [record | {"status": "closed"} for record in unfinished]
                    self._incidents += identified(closed, stretch.evicted)
                for stage in self._key_stages():
                    stage.run(stretch)
                    stretch.incidents.sort(key=lambda record: record["row"])
                self._incidents += identified(stretch.incidents, self._models)
                lines.append(self._output.lines(stretch))
        return lines

    def _joined(self, lines: list[pa.RecordBatch]) -> pa.RecordBatch:
        lines = [batch for batch in lines if len(batch)]
        if len(lines) > 1:
            return pa.concat_batches(lines)
        return lines[0] if lines else pa.RecordBatch.from_pylist([], self._output.schema())

    def _stretches(self, rows: Rows) -> Iterator[Stretch]:
        """Cut rows where a field joins or a key is evicted."""
        codes, keys = rows.labels("key")
        for start, stop in pairwise(sorted({0, *rows.joined, len(rows.positions)})):
            width = int(np.searchsorted(rows.joined, start, "right"))
            for cut in self._table.cuts(codes[start:stop], keys, rows.positions[start:stop]):
                order, names = start + cut.order, rows.names[:width]
                positions = rows.positions[order]
                yield Stretch(
                    positions=positions,
                    partition=rows.partition,
                    origin=rows.origin,
                    names=names,
                    offshoots=rows.offshoots,
                    values=_matrix(rows.columns[:width], order),
                    extras={name: column[order] for name, column in rows.extras.items()} | {"index": order},
                    texts=rows.texts,
                    evicted=self._evict(cut, rows.positions.item(order.min())),
                    groups=self._unlearned(cut.groups, positions, names),
                    models=self._models,
                    threads=self._threads,
                )

    def _evict(self, cut: Cut, position: int) -> dict[str, KeyModel]:
        """Drop models, except those restored from after this eviction, whose keys have since come back."""
        held = [key for key in cut.evicted if key in self._models]
        return {key: self._models.drop(key) for key in held if self._models[key].restored_to < position}

    def _unlearned(self, groups: list[Group], positions: Ints, names: tuple[str, ...]) -> list[Group]:
        """Get each group's model ready, and leave out the rows that a restored one has already learned."""
        unlearned = []
        for group in groups:
            key, rows = group
            if key not in self._models and key in self._trained:
                self._models.add(key, self._transplanted(key))
            model = self._models.edit(key)
            if model.restored_to >= positions.item(rows.start):
                skipped = int(np.searchsorted(positions[rows], model.restored_to, "right"))
                group = Group(key, rows := slice(rows.start + skipped, rows.stop))
            if rows.start < rows.stop:
                if model.fields != names[: len(model.fields)]:
                    self._move_fields(model, names)
                if model.learned_to < 0:
                    model.first_row = positions.item(rows.start)
                model.fields, model.learned_to = names, positions.item(rows.stop - 1)
                unlearned.append(group)
        return unlearned

    def _move_fields(self, model: KeyModel, names: tuple[str, ...]) -> None:
        for stage in self._key_stages():
            if stage.name in model.states:
                stage.move_fields(model.states[stage.name], model.fields, names)

    def _open_incidents(self, models: Models, row: int) -> list[Record]:
        return [record for stage in self._key_stages() for record in stage.open_incidents(models, row)]

    def _open_now(self) -> list[Record]:
        return self._open_incidents(self._models, max(self._table.state.last_seen.values(), default=0))


def identified(records: list[Record], models: Models) -> list[Record]:
    """Add an `id` that no other incident has: a key that was dropped counts its incidents from 1 again."""
    return [it | {"id": f"{it['key']}/{models[it['key']].first_row}/{it['incident']}"} for it in records]


def _matrix(columns: list[Floats], indices: Ints) -> Floats:
    values = np.empty((len(indices), len(columns)))
    for j, column in enumerate(columns):
        values[:, j] = column[indices]
    return values

"""Events that wait for their labels, in a bounded buffer."""

from collections import OrderedDict

import msgspec
import numpy as np

from streamrobust.pipeline.read.cells import Cells, Floats, Labels
from streamrobust.pipeline.stages import KeyedBatch, Models, ReadStage

from .rows import LabelledRows

MAX_WAITING = 100_000
MAX_ID_LENGTH = 256
NONE = -1
NO_ANSWER = np.float64(np.nan).tobytes()


class WaitingState(msgspec.Struct):
    joined: int = 0
    dropped: int = 0
    events: dict[str, tuple[int, str, bytes]] = {}  # position, key and values by id, oldest first
    answers: dict[int, bytes] = {}  # by position

    def __post_init__(self) -> None:
        self.events = OrderedDict(self.events)  # a dict is slow to find its first entry after deletions


class Waiting(ReadStage[LabelledRows]):
    """The key and fields of each event without a target, by its id, and the answer that it was given.

    When the buffer is full, the event that has waited longest goes.
    """

    name = "waiting"

    def __init__(self, limit: int) -> None:
        self.state = WaitingState()
        self._limit = limit

    def read(self, cells: Cells, rows: LabelledRows) -> None:
        """Give each label the key and fields of its event, and reject those that have none."""
        ids, keys, labelled = rows.ids.to_arrow().to_pylist(), rows.keys, rows.labelled
        count, width = len(ids), len(rows.names)
        cells.reject(np.array([len(id or "") > MAX_ID_LENGTH for id in ids], bool), "the id is too long")
        values = np.column_stack(rows.columns) if width else np.empty((count, 0))
        widths = np.searchsorted(rows.joined, np.arange(count), "right").tolist()
        codes, code_of = keys.codes.copy(), {key: code for code, key in enumerate(keys.texts)}
        origins, drops, waits = np.full(count, NONE), np.full(count, NONE), np.zeros(count, bool)
        for i in np.flatnonzero(cells.good).tolist():
            if (id := ids[i]) is None:
                continue
            if labelled[i] and id in self.state.events:
                origins[i], key, stored = self.state.events.pop(id)
                codes[i] = code_of.setdefault(key, len(code_of))
                values[i] = _padded(stored, width, np.nan)
                self.state.joined += 1
            elif not labelled[i] and codes[i] != NONE:
                event = cells.positions.item(i), keys.texts[codes[i]], values[i, : widths[i]].tobytes()
                drops[i], waits[i] = self._keep(id, event), True
        is_bare = (np.isnan(values) | (np.arange(width) >= np.array(widths, int)[:, None])).all(axis=1)
        cells.reject(labelled & is_bare & (origins == NONE), "no event is waiting for this label")
        rows.events, rows.drops, rows.waits = origins, drops, waits
        rows.keys = Labels(codes, list(code_of))
        rows.columns = list(values.T)

    def _keep(self, id: str, event: tuple[int, str, bytes]) -> int:
        """Add an event, and return the position of the one that makes way for it."""
        gone = self.state.events.pop(id, None)
        if gone is None and len(self.state.events) >= self._limit:
            gone = self.state.events.pop(next(iter(self.state.events)))
        self.state.events[id] = event
        self.state.dropped += gone is not None
        return gone[0] if gone else NONE

    def recall(self, batch: KeyedBatch[LabelledRows], answers: Floats) -> None:
        """Remember the answers of events, and give each label its event's answer in place of its own."""
        order, positions, rows = batch.arrival, batch.rows.positions, batch.rows
        columns = (column[order].tolist() for column in (rows.events, rows.drops, rows.waits))
        for i, origin, dropped, waits in zip(order.tolist(), *columns, strict=True):
            self.state.answers.pop(dropped, None)
            if waits:
                self.state.answers[positions.item(i)] = answers[i].tobytes()
            elif origin != NONE:
                answers[i] = _padded(self.state.answers.pop(origin, NO_ANSWER), answers.shape[1], 0.0)

    def summary(self, models: Models) -> list[str]:
        joined, dropped, waiting = self.state.joined, self.state.dropped, len(self.state.events)
        line = f"Labels: {joined:,} joined to their events; {waiting:,} events still wait"
        return [line + f"; {dropped:,} were dropped (--max-waiting {self._limit})" * bool(dropped)]


def _padded(stored: bytes, width: int, fill: float) -> Floats:
    values = np.frombuffer(stored)
    return values if len(values) == width else np.append(values, [fill] * (width - len(values)))

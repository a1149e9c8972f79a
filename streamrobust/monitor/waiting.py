"""Events that wait for their labels, in a bounded buffer."""

from collections import OrderedDict
from typing import Any

import numpy as np

from .cells import Cells, Floats, Ints, Labels, Mask
from .fields import Table
from .reader import Extras

MAX_WAITING = 100_000
MAX_ID_LENGTH = 256
NONE = -1


class Waiting:
    """The key and fields of each event without a target, by its id, and the answer that it was given.

    When the buffer is full, the event that has waited longest goes.
    """

    def __init__(self, limit: int) -> None:
        self.joined = self.dropped = 0
        self._limit = limit
        self._events: OrderedDict[str, tuple[int, str, bytes]] = OrderedDict()
        self._answers: dict[int, bytes] = {}

    def join(
        self, cells: Cells, ids: list[str | None], labelled: Mask, keys: Labels, table: Table
    ) -> tuple[Labels, Table, Extras]:
        """Give each label the key and fields of its event, and reject those that have none.

        In the extras, "origin" is the position of a label's event, "waits" marks the events that were kept,
        and "drops" is the position of an event that the row pushed out.
        """
        count, width = len(ids), len(table.names)
        cells.reject(np.array([len(id or "") > MAX_ID_LENGTH for id in ids], bool), "the id is too long")
        values = np.column_stack(table.columns) if width else np.empty((count, 0))
        widths = np.searchsorted(table.joined, np.arange(count), "right").tolist()
        codes, code_of = keys.codes.copy(), {key: code for code, key in enumerate(keys.texts)}
        origins, drops, waits = np.full(count, NONE), np.full(count, NONE), np.zeros(count, bool)
        for i in np.flatnonzero(cells.good).tolist():
            if (id := ids[i]) is None:
                continue
            if labelled[i] and id in self._events:
                origins[i], key, stored = self._events.pop(id)
                codes[i] = code_of.setdefault(key, len(code_of))
                values[i] = _padded(stored, width, np.nan)
                self.joined += 1
            elif not labelled[i] and codes[i] != NONE:
                event = cells.positions.item(i), keys.texts[codes[i]], values[i, : widths[i]].tobytes()
                drops[i], waits[i] = self._keep(id, event), True
        is_bare = (np.isnan(values) | (np.arange(width) >= np.array(widths, int)[:, None])).all(axis=1)
        cells.reject(labelled & is_bare & (origins == NONE), "no event is waiting for this label")
        extras = {"origin": origins, "drops": drops, "waits": waits}
        return Labels(codes, list(code_of)), table._replace(columns=list(values.T)), extras

    def _keep(self, id: str, event: tuple[int, str, bytes]) -> int:
        """Add an event, and return the position of the one that makes way for it."""
        gone = self._events.pop(id, None)
        if len(self._events) == self._limit:
            gone = self._events.popitem(last=False)[1]
        self._events[id] = event
        self.dropped += gone is not None
        return gone[0] if gone else NONE

    def recall(self, order: Ints, positions: Ints, extras: Extras, answers: Floats) -> None:
        """Remember the answers of events, and give each label its event's answer in place of its own."""
        columns = (column[order].tolist() for column in (extras["origin"], extras["drops"], extras["waits"]))
        for i, origin, dropped, waits in zip(order.tolist(), *columns, strict=True):
            self._answers.pop(dropped, None)
            if waits:
                self._answers[positions.item(i)] = answers[i].tobytes()
            elif origin != NONE:
                answers[i] = _padded(self._answers.pop(origin), answers.shape[1], 0.0)

    def summary(self) -> str:
        line = f"Labels: {self.joined:,} joined to their events; {len(self._events):,} events still wait"
        return line + f"; {self.dropped:,} were dropped (--max-waiting {self._limit})" * bool(self.dropped)

    def export(self) -> list[Any]:
        return [
            self.joined,
            self.dropped,
            [[id, *event] for id, event in self._events.items()],
            self._answers,
        ]

    def restore(self, saved: list[Any]) -> None:
        self.joined, self.dropped, events, self._answers = saved
        self._events = OrderedDict((id, (position, key, values)) for id, position, key, values in events)


def _padded(stored: bytes, width: int, fill: float) -> Floats:
    values = np.frombuffer(stored)
    return values if len(values) == width else np.append(values, [fill] * (width - len(values)))

"""The join of labels to their events, whichever comes first, in bounded memory."""

import copy
import heapq
import math
from collections import OrderedDict
from typing import Any, ClassVar

import msgspec
import numpy as np

from streamrobust.pipeline.read.times import NO_TIME
from streamrobust.pipeline.stages import GatherStage, Models
from streamrobust.saving.migrations.learning import JOIN
from streamrobust.saving.versions import Migrations
from streamrobust_connectors import StreamError
from streamrobust_connectors.labelled import LABELS

from .events import Event, EventClock
from .rows import LabelledRows, aligned, as_labels
from .targets import Targets

MAX_WAITING = 100_000
MAX_READ_AHEAD = 2_000_000  # labels from a source of their own, which is read before the events
NO_VALUE = np.float64(np.nan).tobytes()


class JoinState(msgspec.Struct):
    """Each dict is by id, oldest first."""

    waiting: dict[str, Event] = {}
    learned: dict[str, Event] = {}  # in case a correction comes
    early: dict[str, float] = {}  # labels whose event has not come
    scheduled: list[tuple[int, int, str, float]] = []  # a heap of labels by their time, and then their number
    clocks: dict[int, EventClock] = {}  # by origin
    is_timed: bool = False
    names: tuple[str, ...] = ()  # of the events' values
    position: int = 0  # of the last event
    read: int = 0  # labels from a source of their own
    read_ahead: int = 0  # of those, since the last event
    joined: int = 0
    corrected: int = 0
    assumed: int = 0  # events that were learned as unlabelled
    expired: int = 0  # events whose wait ended with no label
    dropped: int = 0  # events whose wait was cut short
    unmatched: int = 0  # early labels that were dropped

    _migrations: ClassVar[Migrations] = JOIN

    def __post_init__(self) -> None:
        """A plain dict is slow to find its first entry after deletions."""
        self.waiting, self.learned = OrderedDict(self.waiting), OrderedDict(self.learned)
        self.early = OrderedDict(self.early)

    def __deepcopy__(self, memo: dict[int, Any]) -> "JoinState":
        """An event holds only immutable values, and there are too many to visit each."""
        return msgspec.structs.replace(
            self,
            waiting=OrderedDict((id, copy.copy(event)) for id, event in self.waiting.items()),
            learned=OrderedDict((id, copy.copy(event)) for id, event in self.learned.items()),
            early=OrderedDict(self.early),
            scheduled=list(self.scheduled),
            clocks=copy.deepcopy(self.clocks, memo),
        )


class _Step(msgspec.Struct, gc=False):
    """A row for the models: an event to answer, to learn, or both."""

    event: Event
    target: float | None
    teaches: bool
    is_late: bool
    id: str | None = None


class Join(GatherStage[LabelledRows]):
    """Passes each event on to be answered, and again to be learned when its label is known.

    Parameters
    ----------
    limit
        The most events that are kept. When it is reached, the oldest wait is cut short.
    wait
        In microseconds. With a wait, or a value for unlabelled events, every event is learned when its wait
        ends. To learn labels as they come would favour the class whose labels come first.
    reads_ahead
        Whether labels have a source of their own.
    """

    name = "waiting"

    def __init__(self, targets: Targets, limit: int, wait: int | None, *, reads_ahead: bool) -> None:
        self.state = JoinState()
        self._targets, self._limit, self._wait = targets, limit, wait
        self._label_limit = max(limit, MAX_READ_AHEAD) if reads_ahead else limit
        self._defers = wait is not None or targets.unlabelled is not None
        self._assumed: float | None = None
        self._steps: list[_Step] = []

    def gather(self, rows: LabelledRows) -> list[LabelledRows]:
        state, self._assumed = self.state, self._targets.assumed()
        ids = rows.texts(rows.ids)
        targets = [None if target != target else target for target in rows.targets.tolist()]
        times = rows.times.tolist() or [NO_TIME] * len(rows)
        if rows.origin == LABELS:
            for id, target, time in zip(ids, targets, times, strict=True):
                if id is not None and target is not None:
                    self._read_ahead(id, target, time)
            return self._released([0] * len(state.names), [state.position] * len(self._steps), rows.partition)

        self._follow(rows.names)
        values = np.column_stack(rows.columns).tobytes() if rows.names else b""
        firsts = len(NO_VALUE) * len(rows.names) * np.arange(len(rows))
        ends = firsts + len(NO_VALUE) * np.searchsorted(rows.joined, np.arange(len(rows)), "right")
        cells = [values[first:end] for first, end in zip(firsts.tolist(), ends.tolist(), strict=True)]
        keys, flags, starts = rows.texts(rows.keys), rows.texts(rows.flags), []
        is_bare, labelled = rows.is_bare.tolist(), rows.labelled.tolist()
        for i, (id, target) in enumerate(zip(ids, targets, strict=True)):
            starts.append(len(self._steps))
            waiting = state.waiting.get(id) if id is not None else None
            if is_bare[i]:
                is_label = labelled[i] or waiting is not None
            else:
                is_label = labelled[i] and waiting is not None and waiting.label is None
            if not is_label:
                event = Event(keys[i] or "", cells[i], flags[i], origin=rows.origin)
                self._take_event(id, event, target, times[i])
            elif id is not None and target is not None:
                self._take_label(id, target)
        starts.append(len(self._steps))
        state.position, state.read_ahead = int(rows.positions[-1]), 0
        positions = np.repeat(rows.positions, np.diff(starts)).tolist()
        return self._released([starts[row] for row in rows.joined], positions, rows.partition)

    def holds_rows(self) -> bool:
        return bool(self.state.scheduled)

    def flush(self) -> list[LabelledRows]:
        """Take the labels that came after the last event."""
        state, self._assumed = self.state, self._targets.assumed()
        self._take_scheduled(math.inf)
        return self._released([0] * len(state.names), [state.position] * len(self._steps), None)

    def _take_event(self, id: str | None, event: Event, target: float | None, time: int) -> None:
        state = self.state
        if id is not None:
            if id in state.waiting:
                self._end_wait(id, may_assume=False)
            state.learned.pop(id, None)
        if time != NO_TIME or state.is_timed:
            self._advance(event, id, time)
        if id in state.early:
            state.joined += 1
            early = state.early.pop(id)
            target = early if target is None else target
        waits = id is not None and (target is None or self._defers)
        event.label = target
        self._steps.append(_Step(event, target, target is not None and not waits, False, id))
        if id is not None:
            (state.waiting if waits else state.learned)[id] = event
        while len(state.waiting) > self._limit:
            state.dropped += 1
            self._end_wait(next(iter(state.waiting)))
        while len(state.waiting) + len(state.learned) > self._limit:
            del state.learned[next(iter(state.learned))]

    def _take_label(self, id: str, label: float) -> None:
        """A label that says the same as the last one changes nothing, so it may be delivered twice."""
        state = self.state
        if (event := state.waiting.get(id) or state.learned.get(id)) is None:
            state.early[id] = label
            if len(state.early) > self._label_limit:
                del state.early[next(iter(state.early))]
                state.unmatched += 1
        elif event.label != label:
            state.joined += event.label is None
            state.corrected += event.label is not None
            event.label = label
            if id in state.learned:
                self._steps.append(_Step(event, label, True, True))
            elif not self._defers:
                self._end_wait(id)

    def _end_wait(self, id: str, *, may_assume: bool = True) -> None:
        state = self.state
        event = state.learned[id] = state.waiting.pop(id)
        if event.label is None and may_assume and self._assumed is not None:
            event.label = self._assumed
            state.assumed += 1
        if event.label is None:
            state.expired += 1
        else:
            self._steps.append(_Step(event, event.label, True, True))

    def _advance(self, event: Event, id: str | None, time: int) -> None:
        """Move the clock on, and take the labels and end the waits that are then due."""
        state = self.state
        clock = state.clocks.get(event.origin) or state.clocks.setdefault(event.origin, EventClock())
        if time == NO_TIME:
            event.since = max(it.now for it in state.clocks.values())
            return
        event.since, timed = math.inf, clock.advance(id, time)
        if clock.now == -math.inf:
            return
        if timed is not None and timed in state.waiting:
            state.waiting[timed].since = clock.now
        if not state.is_timed:  # The waits of events that came before there was a clock start now.
            for untimed in (it for it in state.waiting.values() if it.since is None):
                untimed.since = clock.now
            state.is_timed = True
        self._take_scheduled(clock.now)
        while self._wait is not None and state.waiting:
            oldest, first = next(iter(state.waiting.items()))
            if (
                first.since is not None
                and state.clocks.get(first.origin, clock).now - first.since < self._wait
            ):
                break
            self._end_wait(oldest)

    def _read_ahead(self, id: str, label: float, time: int) -> None:
        """Take a label from the second source. One with a time is kept until the events reach that time."""
        state = self.state
        state.read, state.read_ahead = state.read + 1, state.read_ahead + 1
        if max(state.read_ahead, len(state.scheduled)) > self._label_limit:
            raise StreamError(
                f"more than {self._label_limit:,} labels are ahead of their events: raise --max-waiting"
            )
        if time == NO_TIME:
            self._take_label(id, label)
        else:
            heapq.heappush(state.scheduled, (time, state.read, id, label))

    def _take_scheduled(self, now: float) -> None:
        while self.state.scheduled and self.state.scheduled[0][0] <= now:
            self._take_label(*heapq.heappop(self.state.scheduled)[2:])

    def _follow(self, names: tuple[str, ...]) -> None:
        """Keep the events' values in line with the fields, of which a change of settings may drop some."""
        state = self.state
        if state.names != names[: len(state.names)]:
            for event in (*state.waiting.values(), *state.learned.values()):
                event.values = aligned(np.frombuffer(event.values)[None], state.names, names).tobytes()
        state.names = names

    def _released(self, joined: list[int], positions: list[int], partition: int | None) -> list[LabelledRows]:
        """Return the steps that have been taken, as rows."""
        steps, self._steps, width = self._steps, [], len(self.state.names)
        if not steps:
            return []
        events, blank = [step.event for step in steps], NO_VALUE * width
        values = b"".join([event.values for event in events])
        if len(values) < len(steps) * len(blank):  # Some came before the last field joined.
            values = b"".join([event.values + blank[len(event.values) :] for event in events])
        rows = LabelledRows(
            positions=np.array(positions, np.int64),
            partition=partition,
            keys=as_labels([event.key for event in events]),
            names=self.state.names,
            joined=joined,
            columns=list(np.frombuffer(values).reshape(len(steps), width).T),
            targets=np.array([step.target for step in steps], float),
            labelled=np.array([step.teaches for step in steps]),
            flags=as_labels([event.flags for event in events]),
            ids=as_labels([step.id for step in steps]),
            events=np.fromiter(events, object),
            is_late=np.array([step.is_late for step in steps]),
        )
        return [rows]

    def summary(self, models: Models) -> list[str]:
        state = self.state
        counts = {
            "corrected an earlier one": state.corrected,
            "found no event": len(state.early) + state.unmatched,
        }
        labels = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
        counts = {
            f"got no label, and were learned as {self._targets.unlabelled!r}": state.assumed,
            "got no label, and were not learned": state.expired,
        }
        events = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
        lines = [
            f"Labels: {state.joined:,} joined to their events{labels}",
            f"Events: {len(state.waiting):,} still wait{events}",
        ]
        if state.dropped:
            lines.append(f"Note: {state.dropped:,} waits were cut short by --max-waiting {self._limit}.")
        return lines

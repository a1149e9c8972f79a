"""Field handling: names become slots, and an event becomes a row of floats with NaN for what is missing."""

import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from streamrobust.compiler.atomic import atomic
from streamrobust.compiler.dicts import Dict, unpack
from streamrobust.compiler.jit import Column, Floats, IntMatrix, Ints, inline, kernel
from streamrobust.compiler.state import State, array, scratch, setting, upto
from streamrobust.compiler.threads import thread_id

from .slots import WAYS, cache_slot, find_slots, has_same_slots
from .values import Names, as_number, check_choice

Event = Mapping[Any, Any]
Absent = Literal["auto", "zero", "missing"]

ABSENT = math.inf  # the `fill` of stored events, for the time before a field's name was first seen
DROPPED_SHARE = 0.125  # of a full table, at once, so that making room costs little for each name
_IN_USE = (
    "an estimator serves one call at a time, and this one is in use: give each thread its own, or a lock"
)
_AUTO, _ZERO, _MISSING = range(3)


class Fields(State):
    """A capped table of names, and the event at hand.

    It is a member of a model's state, and grows every axis named "fields" of that state. When full,
    it drops the rarest names. `read` and `plan` lay an event out for a kernel, as `values[:count]` in
    the `slots` of their names, with −1 for a name that has not been learned.

    The axis is as long as `names`, unless `spare_room` lets it double, for streams of ever new names.
    """

    limit: int = setting()
    absent: int = setting()
    events: int
    pinned: int = upto("fields")  # the first slots, which are never dropped
    listed: Ints = array("fields")  # in how many events
    first: Ints = array("fields")
    last: Ints = array("fields")
    graded: Ints = array("fields")  # 1 once it has held a value other than 0 and 1
    row: Floats = scratch("fields")
    cache: IntMatrix = scratch("1+fields", WAYS)  # see `find_slots`
    cached_hashes: Ints = scratch("fields")  # by slot, or 0
    count: int = scratch()
    settled_until: int = scratch()  # up to this event, the model need not hear of names that find room
    reader: int = scratch()  # the thread that laid it out
    busy: bool = scratch()  # while a batch runs, an event is being read or the arrays grow
    slots: Ints = scratch(0)
    values: Floats = scratch(0)
    hashes: Ints = scratch(0)
    fresh: Ints = scratch(0)  # where in `slots` the new names are

    def __init__(self, *, limit: int, absent: Absent = "auto", spare_room: bool = False) -> None:
        choices = ("auto", "zero", "missing")
        check_choice("absent", absent, choices)
        super().__init__(limit=limit, absent=choices.index(absent))
        self._slot_of: dict[Hashable, int] = {}
        self._spare_room = spare_room

    @property
    def names(self) -> list[Hashable]:
        """The learned names, by slot."""
        return list(self._slot_of)

    @property
    def known(self) -> int:
        return len(self._slot_of)

    def read(self, x: Event, learner: State | None = None) -> None:
        """Lay out one event. Give the model's state as `learner` to admit new names.

        Raises ValueError, before anything has changed, if a value is not a number.
        """
        new = _lay_out(self, x, self._slot_of) if type(x) is dict else -1
        if new:
            if new < 0:
                x = {name: as_number(value, name) for name, value in x.items()}
                new = self._read_slowly(x)
            if new and learner is not None:
                try:
                    if _claim(self) and len(self._slot_of) + new <= len(self.row):
                        self._name(tuple(x), new)
                    else:
                        self._admit(tuple(x), new, learner)
                    _release_named(self, new)
                except BaseException:  # Ctrl-C could strike inside a `finally`, and leave the model claimed.
                    _release(self)
                    raise

    def plan(
        self, names: Names, rows: int, learner: State | None, answer: bool, first_lesson: int = 0
    ) -> Iterator[tuple[slice, bool, bool]]:
        """Lay out a batch, and yield (rows, whether to answer them, whether to learn them) for its kernel.

        As in a loop over the rows, new names are admitted only after the first row that teaches anything
        has been answered.
        """
        new = self._read_slowly(dict.fromkeys(names, 0.0))
        if learner is None:
            self.warn_if_all_new(names)
        try:
            _claim(self)
            if learner is None or first_lesson >= rows:
                yield slice(0, rows), answer, False
            elif not new:
                yield slice(0, rows), answer, True
            else:
                yield slice(0, first_lesson + 1), answer, False
                self._admit(names, new, learner)
                yield slice(first_lesson, first_lesson + 1), False, True
                yield slice(first_lesson + 1, rows), answer, True
            _release(self)
        except BaseException:
            _release(self)
            raise

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other threads out. The event at hand is lost."""
        _lay_out(self, {}, self._slot_of)
        try:
            _claim(self)
            yield
            _release(self)
        except BaseException:
            _release(self)
            raise

    def warn_if_all_new(self, names: Names) -> None:
        """Point out a table that would get one answer for every row, such as an array after frames."""
        if names and self._slot_of and self._slot_of.keys().isdisjoint(names):
            warnings.warn(
                f"the model knows none of these columns: it has learned {self.names[0]!r}, "
                f"for example, and was given {names[0]!r}",
                stacklevel=4,
            )

    def rearrange(self, order: Ints, learner: State) -> None:
        """Keep only these slots, in this order."""
        names, moved_to = self.names, np.full(self.known + 1, -1)
        moved_to[order] = np.arange(len(order))
        self._slot_of = {names[slot]: moved for moved, slot in enumerate(order.tolist())}
        self.slots[: self.count] = moved_to[self.slots[: self.count]]
        learner.resize("fields", len(self.row), order)

    def duplicate(self, name: Hashable, new_name: Hashable, learner: State) -> None:
        """Add a field with all that has been learned of another."""
        with self.claimed(), atomic(learner, self._slot_of):
            order = np.append(np.arange(self.known), self._slot_of[name])
            learner.resize("fields", len(order), order)
            self._slot_of[new_name] = self.known

    def _read_slowly(self, numbers: dict[Hashable, Any]) -> int:
        if (new := _lay_out(self, numbers, self._slot_of)) >= 0:
            return new
        count, most = len(numbers), self.limit - self.pinned
        if count > most:
            raise ValueError(f"an event has {count:,} fields, which is over the limit of {most:,}")
        if count > len(self.hashes):
            with self.claimed():
                self.values = np.empty(2 * count)
                # The reader goes by the length of the last, so an interruption leaves none too short.
                self.fresh, self.slots, self.hashes = np.empty((3, 2 * count), np.int64)
        return _lay_out(self, numbers, self._slot_of)

    def _admit(self, listed: Names, count: int, learner: State) -> None:
        """Give slots to the `count` new names among those that the event at hand lists."""
        needed = len(self._slot_of) + count
        with atomic(learner, self._slot_of):
            if needed > self.limit:
                self.rearrange(self._commonest(needed - self.limit), learner)
                needed = self.known + count
            if needed > len(self.row) or not self._spare_room:
                doubled = min(self.limit, 2 * len(self.row)) if self._spare_room else 0
                learner.resize("fields", max(needed, doubled))
            self._name(listed, count)
            learner.on_new_fields()

    def _name(self, listed: Any, count: int) -> None:
        slots, slot_of, places = self.slots, self._slot_of, self.fresh[:count].tolist()
        try:
            places.sort(key=listed.__getitem__ if type(listed[places[0]]) is str else _as_key(listed))
        except TypeError:  # names of several types
            places.sort(key=_as_key(listed))
        for i in places:
            slots[i] = slot_of[listed[i]] = len(slot_of)

    def _commonest(self, excess: int) -> Ints:
        """Return the slots to keep: those of the event at hand, and those listed most often and last."""
        ranked = np.lexsort((self.last[: self.known], self.listed[: self.known]))
        spare = ranked[~np.isin(ranked, self.slots[: self.count]) & (ranked >= self.pinned)]
        return np.setdiff1d(ranked, spare[: max(excess, int(DROPPED_SHARE * self.limit))])

    def _export(self) -> dict[str, Any]:
        return super()._export() | {"names": self.names}

    def _restore(self, values: dict[str, Any]) -> None:
        self._slot_of = {name: slot for slot, name in enumerate(values["names"])}
        if not len(values["names"]) == len(self._slot_of) <= self._sizes["fields"] <= self.limit:
            raise ValueError("the names of the fields do not match their arrays")
        super()._restore(values)
        self.count = 0


def _as_key(listed: Names) -> Callable[[int], tuple[bool, Any]]:
    """Order names of any type, so that slots do not depend on the order of an event's keys."""

    def key(i: int) -> tuple[bool, Any]:
        name = listed[i]
        return (
            (False, name) if isinstance(name, int) else (True, name if isinstance(name, str) else repr(name))
        )

    return key


@kernel
def _lay_out(fields: Fields, x: Dict, slot_of: Dict) -> int:
    """Return how many of an event's names are new, or −1 if it needs more room or has other values."""
    if fields.busy:
        raise RuntimeError(_IN_USE)
    fields.busy, fields.reader = True, thread_id()
    count = unpack(x, fields.hashes, fields.values)
    fits = 0 <= count <= fields.limit - fields.pinned
    fields.count = count if fits else 0
    new = 0 if has_same_slots(fields) else find_slots(fields, x, slot_of)
    fields.busy = False
    return new if fits else -1


@kernel
def _claim(fields: Fields) -> bool:
    """Keep other threads out, which cannot interrupt a kernel. Tell whether the fields are settled."""
    if fields.busy or fields.reader != thread_id():
        raise RuntimeError(_IN_USE)
    fields.busy = True
    return fields.events < fields.settled_until


@kernel
def _release(fields: Fields) -> None:
    if fields.reader == thread_id():
        fields.busy = False


@kernel
def _release_named(fields: Fields, count: int) -> None:
    """Like `_release`, once the first `count` of the `fresh` names have slots."""
    for k in range(count):
        cache_slot(fields, fields.fresh[k])
    fields.busy = False


@inline
def pending(fields: Fields) -> Floats:
    """Return the values that this thread's `read` laid out."""
    if fields.reader != thread_id():
        raise RuntimeError(_IN_USE)
    return fields.values[: fields.count]


@inline
def absent_value(fields: Fields, slot: int) -> float:
    """Return 0 for an indicator or a field that is usually absent, and NaN for a reading.

    How usual is judged up to its last appearance, so that a sensor that has died stays a reading.
    """
    if fields.absent != _AUTO:
        return 0.0 if fields.absent == _ZERO else math.nan
    chances = fields.last[slot] - fields.first[slot] + 1
    return math.nan if fields.graded[slot] and 2 * fields.listed[slot] > chances + 2 else 0.0


@inline
def _place(row: Floats, slots: Ints, values: Column) -> int:
    placed = 0
    for i in range(len(values)):
        if 0 <= slots[i] < len(row):
            row[np.uint64(slots[i])] = values[i] + values[i] * 0.0  # makes NaN of ±inf
            placed += 1
    return placed


@inline
def spread_over(row: Floats, fields: Fields, values: Column) -> None:
    """Fill a row for the first slots, as many as it is long. Every entry is then finite or NaN."""
    if _place(row, fields.slots, values) < len(row):
        for slot in range(len(row)):
            row[slot] = absent_value(fields, slot)
        _place(row, fields.slots, values)


@inline
def spread(fields: Fields, values: Column) -> None:
    """Put an event's values in `fields.row`, by slot."""
    spread_over(fields.row, fields, values)


@inline
def note_usage(fields: Fields, values: Column) -> None:
    """Record which names a learned event listed. Call it after `spread`."""
    now = fields.events = fields.events + 1
    slots, listed, last, graded = fields.slots, fields.listed, fields.last, fields.graded
    for i in range(len(values)):
        slot = np.uint64(slots[i])  # which spares the test for a negative index
        listed[slot] += 1
        last[slot] = now
        if not graded[slot]:
            fields.first[slot] = now if listed[slot] == 1 else fields.first[slot]
            graded[slot] = int(values[i] != 0.0 and values[i] != 1.0 and math.isfinite(values[i]))

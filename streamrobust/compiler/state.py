"""Named numbers and arrays that a kernel receives as a single pointer.

A kernel call pays for each array it is passed, and a model has dozens. So a `State` keeps one block of
8-byte words, holding its scalars and the address and shape of each array, and compiled code reads
`state.name` straight from that block. The declarations also say how to grow, save and check a state.
"""

import typing
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from streamrobust.saving.versions import RESIZED, Migrations, migrate, versioned

from .jit import numba_type
from .pointer import StateType, state_type

_MOST = 2**62  # No saved integer is larger, so counting on from one cannot overflow.


@dataclass(frozen=True)
class Member:
    """One declaration of a state."""

    shape: tuple[int | str, ...] = ()
    fill: float = 0
    saved: bool = True
    limit: str | None = None
    inclusive: bool = True
    name: str = ""
    hint: Any = None
    word: int = 0

    @cached_property
    def axes(self) -> list[tuple[int, str]]:
        """Each axis as its number of leading entries and the name of its size."""
        return [_parse(axis) for axis in self.shape]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        item = getattr(kind := numba_type(self.hint), "dtype", kind)
        return item if isinstance(item, np.dtype) else np.dtype(str(item))

    @cached_property
    def blank(self) -> Any:
        return blank(self.dtype) if self.dtype.names else self.fill

    def __get__(self, state: "State", owner: type) -> Any:
        """Reached only for an array of a state that was `Packed`."""
        return vars(state).setdefault(self.name, self.read(state))

    def read(self, state: "State") -> Any:
        """Return the member, and keep no new view of it."""
        if self.name in vars(state):
            return vars(state)[self.name]
        address, *shape = state._words[self.word : self.word + 1 + len(self.shape)].tolist()
        return np.ndarray(shape, self.dtype, state._block, address - state._base)

    def write(self, state: "State", value: Any) -> None:
        state._words[self.word] = value.ctypes.data if self.shape else value._address
        for word, length in enumerate(value.shape if self.shape else (), self.word + 1):
            state._words[word] = length
        vars(state)[self.name] = value


class _Scalar(Member):
    def read(self, state: "State", owner: type | None = None) -> Any:
        return state._floats[self.word] if self.hint is float else self.hint(state._words.item(self.word))

    __get__ = read

    def write(self, state: "State", value: Any) -> None:
        (state._floats if self.hint is float else state._words)[self.word] = value


def array(*shape: int | str, fill: float = 0, below: str | None = None) -> Any:
    """Declare an array. An axis is a number, the name of a size, or both, as in `"1+fields"`.

    Integers that index another array name the size that they stay `below`.
    """
    return Member(shape, fill, limit=below, inclusive=False)


def scratch(*shape: int | str, fill: float = 0) -> Any:
    """Declare working space, an array or a scalar. It is not saved, and growth empties it."""
    return Member(shape, fill, saved=False)


def setting() -> Any:
    """Declare a scalar that follows from the estimator's parameters, and so is not saved."""
    return Member(saved=False)


def upto(size: str) -> Any:
    """Declare a count that never passes a size."""
    return Member(limit=size)


def below(size: str) -> Any:
    """Declare an index into an axis of that size."""
    return Member(limit=size, inclusive=False)


class State:
    """Subclasses annotate their members: `int`, `float`, `bool`, an array alias or another `State`.

    The constructor takes members by name, and the sizes that arrays name. A size that is not given
    starts at 0, and grows through `resize` for the whole tree of states at once. Saved integers are
    never negative. A member that an export lacks keeps its default, and other changes to what is saved
    are listed in `_migrations`.
    """

    __slots__ = ("__dict__", "_address")  # compiled code finds the address right after the object's header
    _migrations: ClassVar[Migrations] = ()
    _members: ClassVar[dict[str, Member]] = {}
    _children: ClassVar[list[str]]  # the members that are states
    _sized: ClassVar[dict[str, list[Member]]]  # for each size, the arrays with such an axis
    _length: ClassVar[int]  # in words
    _kind: ClassVar[type]  # It is the class itself, under the name that `Packed` has for it too.
    _numba_type_: ClassVar[StateType]
    _block: NDArray[Any]  # It holds the whole tree, if that was `Packed`,
    _base: int  # and starts at this address.

    def __init_subclass__(cls) -> None:
        cls._members = members = dict(cls._members)
        word = sum(1 + len(member.shape) for member in members.values())
        for name, hint in typing.get_type_hints(cls, include_extras=True).items():
            if name.startswith("_") or name in members:
                continue
            default = vars(cls).get(name, 0)
            declared = default if isinstance(default, Member) else Member(fill=default)
            member = replace(declared, name=name, hint=hint, word=word)
            members[name] = _Scalar(**vars(member)) if hint in (int, float, bool) else member
            if member.shape or hint in (int, float, bool):  # a member state is a plain attribute, for speed
                setattr(cls, name, members[name])
            word += 1 + len(member.shape)
        layout = tuple((member.name, member.word, numba_type(member.hint)) for member in members.values())
        cls._children = [name for name, it in members.items() if not (it.shape or isinstance(it, _Scalar))]
        cls._sized = {member.limit: [] for member in members.values() if member.limit}
        for member in members.values():
            for size in dict.fromkeys(size for _, size in member.axes if size):
                cls._sized.setdefault(size, []).append(member)
        cls._length, cls._kind = word, cls
        cls._numba_type_ = state_type(cls, layout)

    def __init__(self, **given: Any) -> None:
        if unknown := given.keys() - self._sized.keys() - self._members.keys():
            raise TypeError(f"{type(self).__name__} has no {sorted(unknown)}")
        self._growing = tuple(size for size in self._sized if size not in given or size in self._children)
        self._sizes = {size: 0 if size in self._growing else given[size] for size in self._sized}
        self._words = np.zeros(self._length, np.int64)
        self._address = self._words.ctypes.data
        for name, member in self._members.items():
            if name in given or member.fill or not isinstance(member, _Scalar):
                setattr(self, name, given[name] if name in given else self._fresh(member))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._members:
            self._members[name].write(self, value)
        else:
            object.__setattr__(self, name, value)

    @cached_property
    def _floats(self) -> NDArray[np.float64]:
        return self._words.view(np.float64)

    def _shape(self, member: Member) -> tuple[int, ...]:
        return tuple([lead + self._sizes.get(size, 0) for lead, size in member.axes])

    def _fresh(self, member: Member) -> Any:
        if not member.shape:
            return member.fill if isinstance(member, _Scalar) else member.hint()
        made = np.zeros(self._shape(member), member.dtype)  # which takes no memory until it is written
        if member.fill or member.dtype.names:
            made[...] = member.blank
        return made

    def _tree(self) -> Iterator["State"]:
        yield self
        for name in self._children:
            yield from getattr(self, name)._tree()

    def resize(self, size: str, length: int, keep: NDArray[np.intp] | None = None) -> None:
        """Give each axis of that size a new length, starting with the entries `keep`, or all of them."""
        for state in self._tree():
            if size not in state._growing:
                continue
            state._sizes[size] = length
            for member in state._sized[size]:
                old, new = getattr(state, member.name), state._fresh(member)
                if member.saved and old.size:
                    for position, (lead, axis) in enumerate(member.axes):
                        if axis == size and keep is not None:
                            old = old.take(np.concatenate([np.arange(lead), lead + keep]), position)
                    shared = tuple(map(slice, map(min, old.shape, new.shape)))
                    new[shared] = old[shared]
                setattr(state, member.name, new)

    def clear(self, size: str, entries: list[int]) -> None:
        """Give these entries of each array whose first axis has that size their declared fill again."""
        for state in self._tree():
            for member in state._sized.get(size, ()):
                if member.axes[0] == (0, size):
                    getattr(state, member.name)[entries] = member.blank

    def on_new_fields(self) -> None:
        """Called on a model's state once its `Fields` has admitted new names."""

    def export(self) -> dict[str, Any]:
        """Return what has been learned, as arrays and plain values."""
        sizes = {size: state._sizes[size] for state in self._tree() for size in sorted(state._growing)}
        return {"sizes": sizes, "values": versioned(type(self), self._export())}

    def _export(self) -> dict[str, Any]:
        values = {}
        for name, member in self._members.items():
            value = member.read(self)
            if member.saved and isinstance(value, State):
                values[name] = versioned(type(value), value._export())
            elif member.saved:
                values[name] = _as_columns(value) if member.shape else member.hint(value)
        return values

    def restore(self, saved: dict[str, Any]) -> None:
        """Take back an `export`, refusing anything that could send a kernel outside its arrays."""
        for state in self._tree():
            state._sizes |= {size: int(n) for size, n in saved["sizes"].items() if size in state._growing}
        self._restore(migrate(type(self), saved["values"]))
        for state in self._tree():
            for name, member in state._members.items():
                if member.shape and not (member.saved and getattr(state, name).shape == state._shape(member)):
                    setattr(state, name, state._fresh(member))

    def _restore(self, values: dict[str, Any]) -> None:
        """Take the members that `values` has, which is an `_export` brought up to date."""
        resized = values.get(RESIZED, {})
        for name, member in self._members.items():
            if name not in values or not member.saved:
                continue
            if name in self._children:
                child = getattr(self, name)
                inner = migrate(type(child), values[name])
                child._restore(inner | {RESIZED: resized | inner.get(RESIZED, {})})
            elif member.dtype.names:
                setattr(self, name, _from_columns(self._fresh(member), values[name], name))
            elif changed := resized.keys() & {name, *(size for _, size in member.axes)}:
                repeat = any(map(resized.get, changed))
                setattr(self, name, self._checked(member, self._fitted(member, values[name], repeat)))
            else:
                setattr(self, name, self._checked(member, values[name]))

    def _fitted(self, member: Member, old: Any, repeat: bool) -> Any:
        """Cut an array to its declared shape, and pad it with its fill or with itself."""
        shape = self._shape(member)
        old = np.asarray(old)[tuple(map(slice, shape))]
        room = [(0, wanted - length) for wanted, length in zip(shape, old.shape, strict=True)]
        return np.pad(old, room, "wrap") if repeat else np.pad(old, room, constant_values=member.fill)

    def _checked(self, member: Member, value: Any) -> Any:
        found = np.array(value, order="C")
        if found.dtype != member.dtype or found.shape != self._shape(member):
            raise ValueError(f"{member.name} has the wrong type or shape")
        if member.dtype == np.int64 and found.size:
            highest = max(0, self._sizes[member.limit] - (not member.inclusive)) if member.limit else _MOST
            if found.min() < 0 or found.max() > highest:
                raise ValueError(f"{member.name} is out of range")
        return found if member.shape else value

    def __getstate__(self) -> dict[str, Any]:
        """Copy by value: the words hold addresses, which mean nothing to a copy."""
        own = {name: it for name, it in vars(self).items() if name not in ("_floats", "_block", "_base")}
        members = {name: member.read(self) for name, member in self._members.items()}
        return own | members | {"_words": np.zeros_like(self._words)}

    def __setstate__(self, copied: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in copied.items() if name not in self._members})
        self._address = self._words.ctypes.data
        for name in self._members:
            setattr(self, name, copied[name])


def blank(dtype: np.dtype[Any]) -> Any:
    """Return a `Record` of that type with its declared values."""
    made: Any = np.zeros((), dtype)
    for name, fill in typing.cast(Any, dtype.metadata)["fills"].items():
        made[name] = fill
    return made


def _as_columns(array: Any) -> Any:
    """Copy an array. One of records becomes an array for each member, so that their layout may change."""
    names = array.dtype.names
    return {name: _as_columns(array[name]) for name in names} if names else array.copy()


def _from_columns(array: Any, saved: Any, name: str) -> Any:
    """Undo `_as_columns`, into an array of the right shape."""
    if array.dtype.names:
        for member in saved.keys() & array.dtype.names:
            _from_columns(array[member], saved[member], member)
    elif (saved.dtype, saved.shape) == (array.dtype, array.shape):
        array[...] = saved
    else:
        raise ValueError(f"{name} has the wrong type or shape")
    return array


def _parse(axis: int | str) -> tuple[int, str]:
    if isinstance(axis, int):
        return axis, ""
    lead, _, size = axis.rpartition("+")
    return int(lead or 0), size

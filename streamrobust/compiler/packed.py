"""For thousands of models at once: a tree of states as one block of memory, with no Python object inside."""

import functools
import mmap
import pickle
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from .jit import Ints
from .state import State

S = TypeVar("S", bound=State)

_PAGE = mmap.PAGESIZE // 8  # in words


class Packed(Generic[S]):
    """A copy of a state, which kernels reach through `States` and Python through `view`.

    The words of all its states come first, and then its arrays from the smallest to the largest, so that what
    every event touches is adjacent. A page that holds only zeros takes no memory until it is written.
    """

    __slots__ = ("_address", "_block", "_kind", "_layout")

    item: ClassVar[type[State]]

    def __class_getitem__(cls, kind: Any) -> Any:
        """Make a true class, from which saved state can tell what to build."""
        return _packed_class(kind)

    def __init__(self, state: S) -> None:
        states = list(state._tree())
        starts = np.cumsum([0, *(it._length for it in states)]).tolist()
        start_of = {id(it): start for it, start in zip(states, starts, strict=False)}
        arrays = [
            (start_of[id(it)] + member.word, member.read(it))
            for it in states
            for member in it._members.values()
            if member.shape
        ]
        arrays.sort(key=lambda entry: entry[1].nbytes)
        places = np.cumsum([starts[-1], *(-(-array.nbytes // 8) for _, array in arrays)]).tolist()
        words = np.zeros(-(-places[-1] // _PAGE) * _PAGE, np.int64)
        words[: starts[-1]] = np.concatenate([it._words for it in states])
        targets = {word: place for (word, _), place in zip(arrays, places, strict=False)}
        for (_, array), place in zip(arrays, places, strict=False):
            words[place:].view(np.uint8)[: array.nbytes] = array.reshape(-1).view(np.uint8)
        for it in states:
            for name in it._children:
                targets[start_of[id(it)] + it._members[name].word] = start_of[id(getattr(it, name))]
        words[list(targets)] = 8 * np.array(list(targets.values()), np.int64)
        skeleton = pickle.dumps([(type(it), _python_members(it)) for it in states])
        self._kind, self._layout = type(state), _shared_layout(skeleton, tuple(targets))
        self._move_in(words, 0)

    def _move_in(self, words: Ints, address: int) -> None:
        """Take a copy of words whose addresses count from `address`."""
        self._block = np.frombuffer(mmap.mmap(-1, words.nbytes, access=mmap.ACCESS_COPY), np.int64)
        pages = words.reshape(-1, _PAGE)
        used = np.flatnonzero(pages.any(axis=1))
        self._block.reshape(pages.shape)[used] = pages[used]
        self._address = self._block.ctypes.data
        self._block[self._layout[1]] += self._address - address

    def copy(self) -> "Packed[S]":
        twin = object.__new__(Packed)
        twin._kind, twin._layout = self._kind, self._layout
        twin._move_in(self._block, self._address)
        return twin

    def __deepcopy__(self, memo: Any) -> "Packed[S]":
        return self.copy()

    def __reduce__(self) -> Any:
        return Packed, (self.unpacked(),)

    def unpacked(self) -> S:
        """Return a copy as an ordinary state."""
        return self.copy().view()

    def view(self) -> S:
        """Return the state itself, to be read or written. Only an `unpacked` one may be resized."""
        return _view(iter(pickle.loads(self._layout[0])), self._block, self._address, 0)


@functools.cache
def _packed_class(kind: Any) -> Any:
    return type("Packed", (Packed,), {"__slots__": (), "item": kind})


def _view(skeleton: Any, block: Ints, address: int, start: int) -> Any:
    """Return the next state of a skeleton, whose words are those of a block from `start`."""
    kind, members = next(skeleton)
    state = object.__new__(kind)
    vars(state).update(members, _words=block[start : start + kind._length], _block=block, _base=address)
    state._address = address + 8 * start
    for name in kind._children:
        child = (block.item(start + kind._members[name].word) - address) // 8
        vars(state)[name] = _view(skeleton, block, address, child)
    return state


def _python_members(state: State) -> dict[str, Any]:
    views = ("_words", "_floats", "_block", "_base")
    return {name: it for name, it in vars(state).items() if name not in state._members and name not in views}


@functools.lru_cache(maxsize=64)
def _shared_layout(skeleton: bytes, addresses: tuple[int, ...]) -> tuple[bytes, Ints]:
    """Let like states share their pickled Python members, and the list of the words that are addresses."""
    return skeleton, np.array(addresses, np.int64)

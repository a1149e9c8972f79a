"""For thousands of models at once: most of a state's arrays are smaller than their own Python objects."""

import itertools

import numpy as np

from .atomic import atomic
from .state import State


def compact(root: State) -> None:
    """Move all the arrays of a tree of states into one block. Views of them are made again on demand.

    An array that the caller still holds is then no longer the state's.
    """
    states = list(root._tree())
    arrays = [(state, member) for state in states for member in state._members.values() if member.shape]
    contents = [member.read(state).tobytes() for state, member in arrays]
    contents = [data + bytes(-len(data) % 8) for data in contents]
    block = np.frombuffer(bytearray().join(contents), np.uint8)
    addresses = itertools.accumulate(map(len, contents), initial=block.ctypes.data)
    with atomic(root):
        for (state, member), address in zip(arrays, addresses, strict=False):
            state._words[member.word] = address
            vars(state).pop(member.name, None)
        for state in states:
            kept = {name: value for name, value in vars(state).items() if name != "_floats"}
            state.__dict__ = kept | {"_block": block}  # a new dict, since one never shrinks

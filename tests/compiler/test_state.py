"""A kernel gets the state that it was compiled for, whole, or none."""

import numpy as np
import pytest

from streamrobust.compiler.jit import Floats, kernel
from streamrobust.compiler.state import State


class Counter(State):
    count: int = 3


class LongerCounter(Counter):
    more: int


class Stranger(State):
    count: int


@kernel
def count_of(counter: Counter) -> int:
    return counter.count


@kernel
def write_count(counter: Counter, out: Floats) -> None:
    out[0] = counter.count


@pytest.mark.parametrize("other", [None, 7, Stranger(), Counter], ids=["None", "number", "state", "class"])
def test_a_kernel_refuses_anything_but_its_own_state(other):
    assert count_of(Counter()) == count_of(LongerCounter()) == 3
    with pytest.raises(TypeError, match=r"takes a .*Counter"):
        count_of(other)
    with pytest.raises(TypeError):
        write_count(other, np.zeros(1))

"""A kernel gets the state that it was compiled for, whole, or none."""

import contextlib
import copy

import numpy as np
import pytest

from streamrobust.compiler.atomic import atomic
from streamrobust.compiler.jit import Floats, Ints, Matrix, kernel
from streamrobust.compiler.packed import Packed
from streamrobust.compiler.state import State, array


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


class Table(State):
    counter: Counter
    cells: Matrix = array(2, "fields")
    marks: Ints = array(3)


@kernel
def raise_cell(table: Table) -> float:
    table.cells[1, -1] += table.counter.count + table.marks[2]
    return table.cells[1, -1]


def test_an_unpacked_state_reads_grows_and_copies_as_before():
    table = Table()
    table.resize("fields", 2)
    table.marks[2] = 4
    table = Packed(table).unpacked()
    assert (raise_cell(table), table.cells.tolist()) == (7, [[0, 0], [0, 7]])
    table = Packed(table).unpacked()
    twin = copy.deepcopy(table)
    with contextlib.suppress(KeyboardInterrupt), atomic(table):
        table.resize("fields", 5)
        raise KeyboardInterrupt
    assert (raise_cell(table), raise_cell(twin), table.cells.shape) == (14, 14, (2, 2))
    table.resize("fields", 3)
    assert table.export()["values"]["cells"].tolist() == [[0, 0, 0], [0, 14, 0]]

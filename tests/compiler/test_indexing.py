"""Indices, slices and lanes mean in a kernel what they mean in NumPy."""

import itertools

import numpy as np
import pytest

from streamrobust.compiler.jit import Cube, Floats, Table, kernel
from streamrobust.compiler.lanes import LANES, load, store


def slices(cube: Cube, table: Table, i: int, start: int, stop: int, out: Floats) -> None:
    row, column, sheets = cube[1, i, start:stop], table[i, start:stop], cube[start:stop]
    out[0], out[1], out[2] = len(row), len(column), len(sheets)
    for k in range(len(row)):
        out[3] += (k + 1) * row[k] + (k + 2) * column[k] + (k + 3) * sheets[k][i][-1]
    out[i] += cube[i, -2, i] + table[i][i]


@kernel
def copy_lanes(into: Floats, values: Floats, start: int) -> None:
    store(into, start, load(values, start))


def test_indices_and_slices_are_pythons():
    rng, compiled = np.random.default_rng(0), kernel(slices)
    cube, table = rng.normal(size=(4, 4, 4)), rng.normal(size=(8, 4))[::2].T
    for arguments in itertools.product(range(-4, 4), range(-6, 7), range(-6, 7)):
        found, wanted = np.zeros((2, 4))
        compiled(cube, table, *arguments, found)
        slices(cube, table, *arguments, wanted)
        assert found.tolist() == wanted.tolist()


@pytest.mark.parametrize("start", [0, 3, 12])
def test_lanes_are_stored_up_to_the_end_and_no_further(start):
    values = np.arange(1.0, 25.0)
    for length in range(20):
        found, wanted = np.zeros((2, 24))
        copy_lanes(found[:length], values, start)
        wanted[start : min(length, start + LANES)] = values[start : min(length, start + LANES)]
        assert found.tolist() == wanted.tolist()

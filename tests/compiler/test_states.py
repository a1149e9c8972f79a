"""One kernel reaches many states of a class."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest

from streamrobust.compiler.jit import Floats, compiled, kernel
from streamrobust.compiler.state import State, array
from streamrobust.compiler.states import States


class Tally(State):
    calls: int
    totals: Floats = array("fields")


class Other(State):
    calls: int


@compiled
def _add(tally: Tally, value: float) -> None:
    tally.calls += 1
    tally.totals[-1] += value


@kernel
def add_each(tallies: States[Tally], values: Floats) -> int:
    for i in range(len(tallies)):
        _add(tallies[i], values[i])
    return tallies[0].calls


def test_a_kernel_changes_each_listed_state_also_after_it_has_grown():
    one, two = Tally(), Tally()
    tallies = States[Tally]([one, two, one])
    one.resize("fields", 1)
    two.resize("fields", 3)
    assert add_each(tallies, np.array([1.0, 2.0, 4.0])) == 2
    assert add_each(copy.deepcopy(tallies), np.ones(3)) == 4
    assert (one.totals.tolist(), two.totals.tolist()) == ([5], [0, 0, 2])


def test_states_of_another_class_are_refused():
    with pytest.raises(TypeError, match="must be a Tally"):
        States[Tally]([Tally(), Other()])
    with pytest.raises(TypeError):
        add_each(States[Other]([Other()]), np.ones(1))


def test_the_same_holds_with_the_compiler_off():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "each_listed_state"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True, capture_output=True)

"""Records and packed states act alike in kernels and in Python."""

import copy
import pickle

import numpy as np
import pytest

from streamrobust.compiler.jit import Floats, compiled, kernel
from streamrobust.compiler.packed import Packed
from streamrobust.compiler.records import Record, Records, on_stack
from streamrobust.compiler.state import State, array
from streamrobust.compiler.states import States


class Level(Record):
    is_set: bool
    mean: float = 2.0


class Sensor(Record):
    count: int
    own: Level
    levels: Records[Level] = array(2)
    recent: Floats = array(3, fill=1.0)


class Inner(State):
    sensors: Records[Sensor] = array("fields")


class Plant(State):
    inner: Inner
    ring: Floats = array(5000)


new_level = on_stack(Level)


@compiled
def _note(plant: Plant, value: float) -> float:
    sensor, local = plant.inner.sensors[1], new_level()
    local.mean += value
    sensor.count += 1
    sensor.own.is_set = True
    sensor.levels[1].mean += local.mean
    sensor.recent[-1] = plant.ring[3000] = sensor.own.mean + sensor.count
    return sensor.levels[1].mean + sensor.recent[2]


@kernel
def note(plants: States[Plant], value: float) -> float:
    return _note(plants[0], value)


def plant():
    made = Plant()
    made.resize("fields", 2)
    return made


def test_a_kernel_and_python_change_the_same_members():
    ours, plain = plant(), plant()
    assert (
        [note(States[Plant]([ours]), 5.0) for _ in range(2)]
        == [_note(plain, 5.0) for _ in range(2)]
        == [10, 16]
    )
    np.testing.assert_equal(ours.export(), plain.export())
    assert ours.export()["values"]["inner"]["sensors"]["levels"]["mean"].tolist() == [[2, 2], [2, 12]]


def test_records_are_restored_member_by_member():
    old, new = plant(), Plant()
    _note(old, 5.0)
    saved = old.export()
    del saved["values"]["inner"]["sensors"]["recent"]
    new.restore(saved)
    assert (new.inner.sensors[1].levels[1].mean, new.inner.sensors[1].recent.tolist()) == (7, [1, 1, 1])
    saved["values"]["inner"]["sensors"]["count"] = np.zeros(3, np.int64)
    with pytest.raises(ValueError, match="count has the wrong type or shape"):
        new.restore(saved)


def test_copies_of_a_packed_state_go_their_own_ways():
    packed = Packed(plant())
    assert note(States[Plant]([packed]), 5.0) == 10
    grown = packed.unpacked()
    grown.resize("fields", 3)
    copies = copy.deepcopy(packed), pickle.loads(pickle.dumps(packed)), Packed(grown), grown, packed
    assert [note(States[Plant]([it]), 5.0) for it in copies] == [16] * 5
    assert (packed.view().ring[3000], len(packed.view().inner.sensors)) == (4, 2)


def test_every_member_starts_on_a_word():
    """A misaligned number is slow to load, and some processors refuse it."""

    class Pair(Record):
        flag: bool
        value: float

    class Nest(Record):
        flag: bool
        pair: Pair
        last: bool

    dtype = Nest._numba_type_.dtype
    assert [dtype.fields[name][1] for name in dtype.names] == [0, 8, 24]
    assert dtype.itemsize == 32

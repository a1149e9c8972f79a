from typing import ClassVar

import msgspec
import numpy as np
import pytest

from streamrobust import FormatError, dumps, load, stats
from streamrobust.compiler.jit import Floats, Matrix
from streamrobust.compiler.state import State, array, below
from streamrobust.saving.envelope import pack, unpack
from streamrobust.saving.estimators import Saved
from streamrobust.saving.structs import export_struct, restore_struct
from streamrobust.saving.versions import FORMAT_VERSION, chain, migrate, renamed, replaced, resized


class Ring(State):
    at: int = below("capacity")
    rows: Matrix = array("capacity", "fields", fill=-1)


class Old(State):
    ring: Ring
    total: float
    spread: float


def old_export():
    old = Old(ring=Ring(capacity=2), total=3.0, spread=4.0)
    old.resize("fields", 1)
    old.ring.rows[:, 0], old.ring.at = [5, 6], 1
    return unpack(pack(old.export()), "it")


def test_a_new_member_takes_its_default_and_a_dropped_one_is_ignored():
    class New(State):
        total: float
        rate: float = 0.5
        scales: Floats = array("fields", fill=2)
        other: Ring

    new = New(other=Ring(capacity=3))
    new.restore(old_export())
    assert (new.total, new.rate, new.scales.tolist()) == (3.0, 0.5, [2.0])
    assert new.other.rows.tolist() == [[-1]] * 3


def test_members_move_and_each_migration_runs_once():
    class Scale(State):
        value: float

    class New(State):
        _migrations = (
            renamed({"spread": "scale.value", "ring.at": "at"}),
            lambda saved: saved | {"total": 2 * saved["total"]},
        )
        at: int
        total: float
        scale: Scale

    new, again, saved = New(), New(), old_export()
    new.restore(saved)
    again.restore(new.export())
    assert (again.at, again.total, again.scale.value) == (1, 6.0, 4.0)
    assert pack(saved) == pack(old_export())


@pytest.mark.parametrize(("repeat", "rows"), [(True, [5, 6, 5, 6]), (False, [5, 6, -1, -1])])
def test_an_array_changes_its_length_only_through_a_migration(repeat, rows):
    class New(Old):
        _migrations = (chain(resized("capacity", repeat=repeat), renamed({"spread": "total"})),)

    new = New(ring=Ring(capacity=4))
    new.restore(old_export())
    assert (new.ring.rows[:, 0].tolist(), new.total) == (rows, 4.0)
    with pytest.raises(ValueError, match="rows has the wrong type or shape"):
        Old(ring=Ring(capacity=4)).restore(old_export())
    with pytest.raises(ValueError, match="at is out of range"):
        New(ring=Ring(capacity=1)).restore(old_export())


def test_a_replaced_method_rebuilds_itself_and_a_new_parameter_takes_its_default():
    class Model(Saved):
        _migrations = (renamed({"values.spread": "values.scale"}), replaced, renamed({"values": "lost"}))

        def __init__(self, window, rate=0.1):
            self.window, self.rate, self._state = window, rate, Old(ring=Ring(capacity=1))

        def _rebuild_from(self, old, version):
            self._state.total = old["values"]["scale"] * version

    model = Model._rebuild(1, {"window": 7}, old_export())
    model = Model._rebuild(FORMAT_VERSION, *model._saved())
    assert (model.window, model.rate, model._state.total) == (7, 0.1, 8.0)


@pytest.mark.parametrize("part", [lambda model: model, lambda model: model._state])
def test_a_newer_class_is_refused_by_name(part, monkeypatch, tmp_path):
    kind = type(part(model := stats.Scale()))
    with monkeypatch.context() as patch:
        patch.setattr(kind, "_migrations", (*kind._migrations, dict))
        (tmp_path / "next.model").write_bytes(dumps(model))
    with pytest.raises(FormatError, match=rf"next\.model: {kind.__name__} was saved with version .* newer"):
        load(tmp_path / "next.model")


@pytest.mark.parametrize("version", [0, -1, 1.0, None, "1"])
def test_a_damaged_version_is_refused(version):
    with pytest.raises(ValueError, match="no version of Old"):
        migrate(Old, {"_version": version})


class Incident(msgspec.Struct):
    _migrations: ClassVar = (renamed({"top": "peak"}),)
    peak: float
    severity: str = "warning"


class Counts(State):
    seen: int


class Key(msgspec.Struct):
    open: Incident | None
    closed: dict[str, list[Incident]]
    scale: stats.Scale | None = None
    recent: Floats | None = None
    counts: Counts | None = None


def test_each_struct_of_a_tree_is_migrated_and_checked():
    key = restore_struct(Key, {"open": {"top": 2.0, "gone": 1}, "closed": {"a": [{"top": 3.0}]}})
    assert key == Key(Incident(2.0), {"a": [Incident(3.0)]})
    key.scale, key.recent, key.counts = stats.Scale(window=9), np.ones(2), Counts(seen=4)
    again = restore_struct(Key, unpack(pack(export_struct(key)), "it"))
    assert (again.closed, again.scale.window, again.recent.sum(), again.counts.seen) == (key.closed, 9, 2, 4)
    with pytest.raises(ValueError, match="Expected `float`"):
        restore_struct(Incident, {"top": "high"})

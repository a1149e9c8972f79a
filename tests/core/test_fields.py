from collections import Counter
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamrobust.compiler import dicts
from streamrobust.compiler.jit import Floats
from streamrobust.compiler.state import State, array
from streamrobust.core.fields import Fields, note_usage, pending, spread
from streamrobust.core.values import as_table


class Sums(State):
    fields: Fields
    sums: Floats = array("fields")

    def __init__(self, limit=8, **options):
        super().__init__(fields=Fields(limit=limit, **options))

    def add(self, x):
        self.fields.read(x, self)
        spread(self.fields, pending(self.fields))
        note_usage(self.fields, pending(self.fields))
        self.sums += np.nan_to_num(self.fields.row)

    def by_name(self):
        return dict(zip(self.fields.names, self.sums.tolist(), strict=False))


@pytest.mark.parametrize(
    "value", [-1, -1.0, 2.5, True, None, np.float32(2), np.int8(-1), Decimal("1.5"), 2**70]
)
def test_compiled_reading_matches_its_definition(value):
    model, slots, values = Sums(), np.empty(3, np.int64), np.empty(3)
    model.add({"a": 1, ("b", 2): 1})
    x = {("b", 2): value, 7: 3.0, "a": -1.0}
    model.fields.read(x)
    assert dicts.unpack(x, slots, values) == model.fields.count == 3
    assert model.fields.hashes[:3].tolist() == slots.tolist() == [0, 0, hash("a")]
    slots[:] = -1
    dicts.look_up(x, {("b", 2): 0, "a": 1}, slots)
    assert model.fields.slots[:3].tolist() == slots.tolist() == [0, -1, 1]
    np.testing.assert_array_equal(pending(model.fields), values)


def test_the_order_of_the_last_event_misleads_no_later_one():
    rng, names, model, wanted = np.random.default_rng(0), [*"abcdef"], Sums(), Counter()
    for _ in range(300):
        x = {names[j]: float(rng.integers(9)) for j in rng.permutation(6)[: rng.integers(1, 7)]}
        for _ in range(2):
            model.add(x)
            wanted.update(x)
    assert model.by_name() == wanted


def test_slots_stay_right_while_names_crowd_the_cache_and_are_dropped():
    rng, model = np.random.default_rng(0), Sums(limit=64, spare_room=True)
    for words in rng.zipf(1.3, (2000, 6)).tolist():
        x = {rng.choice([str, np.str_])(word): 1 for word in words}
        model.fields.read(x)
        slot_of = {name: slot for slot, name in enumerate(model.fields.names)}
        assert model.fields.slots[: len(x)].tolist() == [slot_of.get(name, -1) for name in x]
        model.add(x)


@pytest.mark.parametrize("kind", [Counter, MappingProxyType, pd.Series])
def test_any_mapping_is_an_event(kind):
    model = Sums()
    model.add(kind({"a": 2, "b": 3}))
    assert model.by_name() == {"a": 2, "b": 3}


@pytest.mark.parametrize("spare_room", [False, True])
def test_a_full_table_drops_the_rarest_names_and_keeps_the_others_whole(spare_room):
    model = Sums(spare_room=spare_room)
    for i in range(200):
        model.add({f"rare{i}": 1, "always": 2} | ({"often": 3} if i % 2 else {}))
    found = model.by_name()
    assert len(model.sums) <= 8
    assert (found.pop("always"), found.pop("often"), found["rare199"]) == (400, 300, 1)
    assert set(found.values()) == {1}


def test_an_event_over_the_limit_is_refused_and_changes_nothing():
    model = Sums()
    model.add(dict.fromkeys(range(8), 1))
    with pytest.raises(ValueError, match="9 fields, which is over the limit of 8"):
        model.add(dict.fromkeys(range(9), 1))
    assert model.by_name() == dict.fromkeys(range(8), 1)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (np.ones(3), "table of rows and fields"),
        (pa.table([[1], [2]], names=["a", "a"]), "two columns are named 'a'"),
        (pd.DataFrame({"when": pd.to_datetime(["2024-01-01"])}), "'when' must hold numbers, not times"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(X, cause):
    with pytest.raises(ValueError, match=cause):
        as_table(X)


def test_arrow_columns_of_any_numeric_kind_are_read():
    table = pa.table({"i": [1, None], "b": [True, False], "t": ["2.5", None], "d": [Decimal("0.5"), None]})
    np.testing.assert_array_equal(as_table(table)[1], [[1, 1, 2.5, 0.5], [np.nan, 0, np.nan, np.nan]])

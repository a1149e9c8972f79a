"""What every estimator promises."""

import importlib
import inspect
import itertools
import math
import pickle
import pkgutil
from copy import deepcopy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import base, checks, datasets, tree

import streamrobust
from streamrobust import anomaly, compose, dumps, loads
from streamrobust.core.fields import Fields
from streamrobust.saving.envelope import Saved
from tests.conformance.cases import CASES, NAMES, assert_same, each_case, flatten, stream

with_fields = each_case(lambda case: case.reads_fields)


def test_every_public_estimator_has_a_case():
    folders = [found.name for found in pkgutil.iter_modules(streamrobust.__path__) if found.ispkg]
    for name in ("monitor", "learn"):  # their models take batches of text, and have tests of their own
        folders.remove(name)
    packages = [importlib.import_module(f"streamrobust.{name}") for name in folders]
    exported = [getattr(package, name) for package in packages for name in getattr(package, "__all__", ())]
    estimators = {kind.__name__ for kind in exported if inspect.isclass(kind) and issubclass(kind, Saved)}
    assert estimators == {case.name for case in CASES}


@each_case(lambda case: isinstance(case.make(), base.Estimator))
@pytest.mark.slow
def test_rivers_checks_pass(case, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # which needs no download
    checks.check_estimator(case.make())


@with_fields
def test_units_change_nothing(case):
    factors = dict(zip(NAMES, (1e-7, 3e5, 1 / 0.3048), strict=True))
    events = case.events(700)
    converted = [({name: x[name] * factors[name] for name in x}, y) for x, y in events]
    expected = [case.in_units(answer, factors) for answer in case.follow(case.make(), events)]
    found = case.follow(case.make(), converted)
    np.testing.assert_allclose(flatten(found)[100:], flatten(expected)[100:], rtol=1e-4, atol=1e-9)


@each_case()
def test_memory_is_flat_in_rows(case):
    model, events, sizes = case.make(), case.events(3000), []
    for _ in range(2):
        for x, y in events * 4:
            case.learn(model, x, y)
        sizes.append(len(dumps(model)))
    assert sizes[1] <= 1.01 * sizes[0]


@with_fields
@pytest.mark.slow
def test_memory_is_bounded_in_names(case, monkeypatch):
    original = Fields.__init__
    monkeypatch.setattr(
        Fields, "__init__", lambda self, *, limit, **more: original(self, limit=min(limit, 16), **more)
    )
    monkeypatch.setattr("streamrobust.linear_model.linear.DENSE_LIMIT", 8)
    model, sizes = case.make(), []
    for i, (x, y) in enumerate(case.events(1400)):
        case.learn(model, x | {f"id{i:05}": 1.0}, y)
        sizes += [len(dumps(model))] if i % 50 == 49 else []
    assert max(sizes[21:]) <= 1.01 * max(sizes[:21])


@each_case()
def test_asking_changes_nothing(case):
    model = case.trained()
    before = dumps(model)
    for x, y in case.events(20, seed=1):
        case.ask(model, x, y)
        case.ask(model, {"new": 1e9}, y)
    assert dumps(model) == before


@each_case()
def test_a_seed_fixes_everything(case):
    assert dumps(case.trained()) == dumps(case.trained())


TABLES = {
    "arrow": pa.table,
    "record batch": pa.record_batch,
    "chunks": lambda columns: pa.concat_tables([pa.table(columns)[:1], pa.table(columns)[1:]]),
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "numpy": lambda columns: np.column_stack(list(columns.values())),
}


@each_case(lambda case: case.many)
@pytest.mark.parametrize("kind", TABLES)
def test_batches_equal_the_loop(case, kind):
    rng = np.random.default_rng(len(kind))
    X, y = stream(900)
    X, y = np.where(rng.random(X.shape) < 0.02, np.nan, X), case.targets(y)
    names = range(3) if kind == "numpy" else NAMES
    events = [(dict(zip(names, row, strict=True)), target) for row, target in zip(X.tolist(), y, strict=True)]
    looped, batched = case.make(), case.make()
    expected, found = case.follow(looped, events), []
    for start, stop in itertools.pairwise([0, 0, 1, *sorted(rng.integers(1, 900, 4)), 900]):
        table = TABLES[kind](dict(zip(NAMES, X[start:stop].T, strict=True)))
        found += case.many(batched, table, y[start:stop]) or []
    assert dumps(batched) == dumps(looped)
    if found:
        assert_same(found, expected)
    if case.ask_many:
        assert_same(
            case.ask_many(batched, table, y[start:]), [case.ask(looped, *event) for event in events[start:]]
        )
        assert dumps(batched) == dumps(looped)


def spoiled(case, value):
    """Return the answers to a stream in which every seventh reading of one field is this value."""
    events = [(x | {"load": value} if i % 7 == 0 else x, y) for i, (x, y) in enumerate(case.events(600))]
    return case.follow(case.make(), events)


@with_fields
def test_missing_values_are_all_alike(case):
    expected = spoiled(case, math.nan)
    assert np.isfinite(flatten(expected)).all()
    for value in (None, math.inf, -math.inf, "nan", 10**400):
        assert_same(spoiled(case, value), expected)


@with_fields
def test_numeric_text_is_a_number(case):
    assert_same(spoiled(case, "-0.03"), spoiled(case, -0.03))


@each_case(lambda case: case.reads_fields and "Boosted" not in case.name)  # which take it as a category
def test_other_text_is_refused_by_name_and_changes_nothing(case):
    model, (x, y) = case.trained(), case.events(1)[0]
    before = dumps(model)
    with pytest.raises(ValueError, match="load"):
        case.learn(model, {"new": 1.0} | x | {"load": "broken"}, y)
    if case.many and not isinstance(model, base.Wrapper):  # which hands rows on one by one
        with pytest.raises(ValueError, match="load"):
            case.many(model, pa.table({"new": [1.0, 2.0], "load": ["1", "broken"]}), [y, y])
    assert dumps(model) == before


@each_case(lambda case: case.supervised)
@pytest.mark.parametrize("missing", [None, math.nan, math.inf])
def test_a_missing_target_teaches_nothing(case, missing):
    model = case.trained(50)
    before = dumps(model)
    case.learn(model, {"heat": 1.0, "new": 2.0}, missing)
    assert dumps(model) == before


def takes_weights(case):
    model = case.make()
    return "w" in inspect.signature(getattr(model, "learn_one", None) or model.update).parameters


@each_case(takes_weights)
def test_a_weight_of_zero_teaches_nothing(case):
    model, (x, y) = case.trained(50), case.events(1)[0]
    before = dumps(model)
    case.learn(model, x | {"new": 2.0}, y, w=0)
    assert dumps(model) == before


@with_fields
def test_fields_come_and_go_in_any_order(case):
    rng = np.random.default_rng(0)
    events = [
        (
            {name: x[name] for name in x if rng.random() < 0.9}
            | {f"k{i % 5}": 1}
            | ({"late": i % 9} if i > 300 else {}),
            y,
        )
        for i, (x, y) in enumerate(case.events(700))
    ]
    shuffled = [({str(name): x[name] for name in rng.permutation(list(x))}, y) for x, y in events]
    expected = case.follow(case.make(), events)
    assert np.isfinite(flatten(expected)).all()
    assert_same(case.follow(case.make(), shuffled), expected)


def has_absent(case):
    return hasattr(case.make(), "absent")


@each_case(has_absent)
@pytest.mark.parametrize(
    ("absent", "reading", "indicator"),
    [("auto", math.nan, 0.0), ("zero", 0.0, 0.0), ("missing", math.nan, math.nan)],
)
def test_an_absent_key_stands_for(case, absent, reading, indicator):
    model = case.make().clone({"absent": absent})
    for i, (x, y) in enumerate(case.events(700)):
        case.learn(model, x | {"on": float(i % 3 == 0)}, y)
    stated, events = deepcopy(model), case.events(60, seed=1)
    found = case.follow(model, [({"heat": x["heat"], "load": x["load"]}, y) for x, y in events])
    expected = case.follow(stated, [(x | {"rpm": reading, "on": indicator}, y) for x, y in events])
    if case.name == "RobustScaler":  # it returns only the fields that it is given
        expected = [{name: answer[name] for name in ("heat", "load")} for answer in expected]
    assert_same(found, expected)


@each_case()
@pytest.mark.parametrize("rows", [0, 5, 700])
def test_a_saved_model_goes_on_bit_for_bit(case, rows, tmp_path):
    model, events = case.trained(rows), case.events(300, seed=1)
    streamrobust.save(model, tmp_path / "model")
    copies = [loads(dumps(model)), streamrobust.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    expected = case.follow(model, events)
    for copy in copies:
        assert_same(case.follow(copy, events), expected)
        assert dumps(copy) == dumps(model)


def test_a_wrapper_around_another_librarys_model_pickles_and_is_refused_by_name():
    for wrapper in (compose.Reweighted, anomaly.ResidualDetector):
        model = wrapper(tree.HoeffdingTreeRegressor(), seed=0)
        model.learn_one({"a": 1.0}, 2.0)
        assert type(pickle.loads(pickle.dumps(model))) is wrapper
        with pytest.raises(TypeError, match="HoeffdingTreeRegressor"):
            dumps(model)


EXTREMES = {
    "constant": lambda rng, rows: np.full((rows, 3), 7.0),
    "all missing": lambda rng, rows: np.full((rows, 3), np.nan),
    "tiny": lambda rng, rows: rng.normal(size=(rows, 3)) * 1e-300,
    "huge": lambda rng, rows: rng.uniform(-1, 1, (rows, 3)) * 1e308,
    "every size": lambda rng, rows: (
        rng.choice([-1, 1], (rows, 3)) * 10.0 ** rng.uniform(-300, 308, (rows, 3))
    ),
}


@with_fields
@pytest.mark.parametrize("kind", EXTREMES)
def test_extreme_fields_give_finite_answers(case, kind):
    rows = EXTREMES[kind](np.random.default_rng(0), 700).tolist()
    ordinary = case.events(700)
    extreme = [(dict(zip(NAMES, row, strict=True)), y) for row, (_, y) in zip(rows, ordinary, strict=True)]
    assert np.isfinite(flatten(case.follow(case.make(), extreme + ordinary + extreme))).all()

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import linear_model, preprocessing

from streamrobust.datasets import Classification, Corrupted
from streamrobust.preprocessing import RobustScaler


def scaled(values, at, **settings):
    scaler = RobustScaler(seed=0, **settings)
    scaler.learn_many(np.asarray(values, float)[:, None])
    return scaler.transform_many(np.asarray(at, float)[:, None])[:, 0]


def plain_bulk(values):
    """Start from the values near the median, and take in all within 5 of their deviations until none is."""
    gaps = values - np.median(values)
    radius = 2 * np.quantile(abs(gaps), 0.75)
    while True:
        inside = gaps[abs(gaps) <= radius]
        reach = 5 * np.sqrt(np.mean(inside[inside != 0] ** 2))
        if reach <= radius:
            return values[abs(gaps) <= radius]
        radius = reach


@pytest.mark.parametrize("seed", range(10))
def test_it_equals_a_plain_version_over_its_window(seed):
    values = np.random.default_rng(seed).standard_cauchy(50)
    bulk = plain_bulk(values[-15:])
    assert scaled(values, values, window=15, clip=None) == pytest.approx((values - bulk.mean()) / bulk.std())


@pytest.mark.parametrize("law", ["normal", "uniform", "exponential", "poisson"])
def test_against_river_clean_and_dirty(law):
    rng = np.random.default_rng(0)
    clean = getattr(rng, law)(size=3000).astype(float)
    dirty, at = np.where(rng.random(3000) < 0.2, -9999, clean), np.quantile(clean, [0.1, 0.9])

    def rivers(values):
        scaler = preprocessing.StandardScaler()
        for value in values.tolist():
            scaler.learn_one({"x": value})
        return np.array([scaler.transform_one({"x": value})["x"] for value in at])

    assert scaled(clean, at) == pytest.approx(rivers(clean), abs=0.25)
    assert scaled(dirty, at) == pytest.approx(rivers(clean), abs=0.25)
    assert np.ptp(rivers(dirty)) < 0.01


def test_in_a_pipeline_against_river_clean_and_dirty():
    clean = Classification(3000, seed=0)
    dirty = Corrupted(clean, cells=0.02, seed=0)

    def accuracy(scaler, stream):
        model, right = scaler | linear_model.LogisticRegression(), []
        for (x, y), (clean_x, _) in zip(stream, clean, strict=True):
            right.append(model.predict_one(clean_x) == y)
            model.learn_one(x, y)
        return np.mean(right[1000:])

    best = accuracy(preprocessing.StandardScaler(), clean)
    assert accuracy(RobustScaler(seed=0), clean) > best - 0.01
    assert accuracy(RobustScaler(seed=0), dirty) > best - 0.02
    assert accuracy(preprocessing.StandardScaler(), dirty) < best - 0.1


@pytest.mark.parametrize("share", [0.5, 0.1, 0.01, 0.0005, 0])
def test_a_flag_moves_the_result_by_two_however_rare(share):
    off, on = scaled(np.random.default_rng(0).random(5000) < share, [0, 1], clip=None)
    assert on - off == pytest.approx(2, abs=0.05)


def test_a_key_that_is_left_out_goes_on_meaning_zero():
    model = preprocessing.OneHotEncoder(drop_zeros=True) | RobustScaler(seed=0)
    for colour in np.random.default_rng(0).choice(["red", "blue"], 500, p=[0.98, 0.02]).tolist():
        model.learn_one({"colour": colour})
    assert model.transform_one({"colour": "blue"}) == {"colour_blue": 1.0}
    assert model.transform_one({"colour": "red"}) == {"colour_red": 1.0}


def test_a_new_level_is_followed():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(0, 1, 5000), rng.normal(1000, 10, 5000)])
    assert scaled(values, [1000, 1010], window=2000) == pytest.approx([0, 1], abs=0.15)


@pytest.mark.parametrize("unit", [1e-300, -3.0, 1e306])
def test_units_change_nothing(unit):
    values = np.random.default_rng(0).standard_t(3, 2000) + 7
    assert scaled(values * unit, values * unit) * np.sign(unit) == pytest.approx(scaled(values, values))


@pytest.mark.parametrize("clip", [5.0, None])
@pytest.mark.parametrize("seed", range(20))
def test_results_are_finite_whatever_comes(seed, clip):
    rng = np.random.default_rng(seed)
    extremes = [0, 5e-324, 1e-300, 1, 1.7e308, -1.7e308, math.nan, math.inf]
    values = rng.choice(rng.choice(extremes, rng.integers(1, 5)), rng.integers(1, 200))
    assert np.isfinite(scaled(values, extremes, clip=clip)).all()


def test_what_is_missing_constant_or_unknown_gives_zero():
    scaler = RobustScaler()
    for i in range(50):
        scaler.learn_one({"live": i, "fixed": 1e308, "dead": None})
    assert not any(scaler.transform_one({"live": None, "fixed": 1e308, "dead": 3, "new": 4}).values())


@pytest.mark.parametrize("kind", [pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_a_table_comes_back_as_its_own_kind(kind):
    columns, scaler = {"b": [1.0, 3.0], "a": [30, 10]}, RobustScaler()
    scaler.learn_many(kind(columns))
    assert scaler.transform_many(kind(columns)).equals(kind({"b": [-1.0, 1.0], "a": [1.0, -1.0]}))

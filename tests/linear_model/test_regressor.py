import math

import numpy as np
import pytest
from river import datasets as real
from river import linear_model, preprocessing

from streamrobust import datasets
from streamrobust.linear_model import RobustRegressor

ROWS = 6000
DAMAGE = {
    "targets": {"targets": 0.3},
    "leverage": {"leverage": 0.2},
    "cells": {"cells": 0.01},
    "bursts": {"targets": 0.1, "burst": 100},
}


def prequential(model, events):
    found = []
    for x, y in events:
        found.append(model.predict_one(x))
        model.learn_one(x, y)
    return np.array(found)


def rms(errors):
    return math.sqrt(np.mean(np.square(errors)))


def rivers():
    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def test_on_clean_data_it_beats_river():
    stream = datasets.Regression(ROWS, seed=0)
    ours, theirs = (
        rms((prequential(m, stream) - stream.truth)[2000:]) for m in (RobustRegressor(seed=0), rivers())
    )
    assert ours < 0.1 < theirs


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_that_ruins_river_costs_almost_nothing(damage):
    stream = datasets.Regression(ROWS, seed=1)
    dirty = datasets.Corrupted(stream, **DAMAGE[damage], seed=1)
    good = ~dirty.spoiled() & (np.arange(ROWS) >= 2000)
    ours, theirs = (
        rms((prequential(m, dirty) - stream.truth)[good]) for m in (RobustRegressor(seed=0), rivers())
    )
    assert ours < 0.15
    assert theirs > 5 * ours


def test_it_leaves_a_bad_start():
    stream = datasets.Regression(ROWS, seed=2)
    X, y = stream.arrays()
    y[:300] *= -5
    assert rms((RobustRegressor(seed=0).predict_learn_many(X, y) - stream.truth)[2000:]) < 0.12


@pytest.mark.parametrize("contamination", [0.05, 0.3])
def test_it_follows_a_change_of_regime_and_then_settles(contamination):
    stream = datasets.Regression(ROWS, change_at=2000, seed=3)
    errors = (
        RobustRegressor(contamination=contamination, seed=0).predict_learn_many(*stream.arrays())
        - stream.truth
    )
    assert rms(errors[2600:3000]) < 0.25
    assert rms(errors[4000:]) < 0.1


def test_a_rare_category_with_a_large_effect_is_learned():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=ROWS), rng.random(ROWS) < 0.02])
    model = RobustRegressor(seed=0)
    model.learn_many(X, X @ [1, 40] + rng.normal(size=ROWS))
    assert model.weights == pytest.approx({0: 1, 1: 40}, abs=0.4)


def test_a_stream_in_time_order_is_followed_better_than_by_river():
    events = list(real.TrumpApproval())
    truth = [y for _, y in events]
    ours, theirs = (
        np.abs(prequential(m, events) - truth)[200:].mean() for m in (RobustRegressor(seed=0), rivers())
    )
    assert ours < theirs


def test_the_chosen_ridge_helps_with_many_fields_and_few_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 120)) + rng.normal(size=(600, 1))
    truth = X @ rng.normal(0, 0.05, 120)
    y = truth + rng.normal(size=600)
    chosen, none = (
        rms((RobustRegressor(l2=l2, seed=0).predict_learn_many(X, y) - truth)[300:]) for l2 in (None, 0)
    )
    assert chosen < 0.7 * none


def test_a_set_memory_is_kept_to():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 1))
    y = np.where(np.arange(ROWS) < 5000, 1.0, 1.5) * X[:, 0] + rng.normal(size=ROWS)
    for memory, slope in ((200, 1.5), (1e9, 1.08)):
        model = RobustRegressor(memory=memory, seed=0)
        model.learn_many(X, y)
        assert model.weights[0] == pytest.approx(slope, abs=0.1)


def test_a_weight_counts_like_repeats():
    rng = np.random.default_rng(0)
    X, heavy = rng.normal(size=(ROWS, 1)), rng.random(ROWS) < 0.5
    model = RobustRegressor(seed=0)
    model.learn_many(X, X[:, 0] + 0.8 * heavy + rng.normal(size=ROWS), w=np.where(heavy, 3.0, 1.0))
    assert model.intercept == pytest.approx(0.6, abs=0.06)
    with pytest.raises(ValueError, match="w must be"):
        model.learn_one({0: 1.0}, 1.0, w=-1)


@pytest.mark.parametrize("noise", ["normal", "exponential", "laplace"])
@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_intervals_hold_their_coverage_on_good_rows(noise, coverage):
    rng, model, covered = np.random.default_rng(0), RobustRegressor(seed=0), []
    X, bad = rng.normal(size=(12_000, 3)), rng.random(12_000) < 0.1
    y = X @ [1, 2, 3] + getattr(rng, noise)(size=12_000) + 100 * bad
    for rows in np.split(np.arange(12_000), 120):
        lower, upper = model.predict_interval_many(X[rows], coverage).T
        covered += list((lower <= y[rows]) & (y[rows] <= upper))
        model.learn_many(X[rows], y[rows])
    assert np.mean(covered[1000:], where=~bad[1000:]) == pytest.approx(coverage, abs=0.015)
    x = dict(enumerate(X[0]))
    (lower, upper), (wider, _) = (model.predict_interval_one(row, coverage) for row in (x, x | {2: None}))
    assert [lower, upper] == model.predict_interval_many(X[:1], coverage)[0].tolist()
    assert model.predict_one(x | {2: None}) - wider > 2 * (model.predict_one(x) - lower)


def test_an_interval_is_infinite_before_there_is_evidence():
    model = RobustRegressor()
    assert model.predict_interval_one({"a": 1}) == (0, math.inf)
    model.learn_one({"a": 1}, -1)
    assert model.predict_interval_one({"a": 1}) == (-math.inf, math.inf)


@pytest.mark.parametrize("unit", [1e-300, 1e305])
def test_the_targets_unit_changes_nothing(unit):
    X, y = datasets.Regression(1500, n_features=3, seed=0).arrays()
    found, expected = (
        RobustRegressor(seed=0).predict_learn_many(X, y * factor) / factor for factor in (unit, 1)
    )
    np.testing.assert_allclose(found[100:], expected[100:], rtol=1e-6)


def test_targets_of_every_size_leave_it_able_to_learn():
    rng, stream, model = np.random.default_rng(0), datasets.Regression(3000, seed=0), RobustRegressor(seed=0)
    X, y = stream.arrays()
    wild = rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-300, 308, 3000)
    assert np.isfinite(model.predict_learn_many(X, wild)).all()
    assert np.isfinite(model.predict_learn_many(X, rng.uniform(-1, 1, 3000) * 1e308)).all()
    assert rms((model.predict_learn_many(X, y) - stream.truth)[2000:]) < 0.2


@pytest.mark.slow
def test_fifty_million_events_bring_no_decay():
    stream, model = datasets.Regression(1_000_000, n_features=2, seed=0), RobustRegressor(seed=0)
    X, y = stream.arrays()
    errors = [rms((model.predict_learn_many(X, y) - stream.truth)[20_000:]) for _ in range(50)]
    assert errors[-1] < 1.1 * errors[0] < 0.05


def test_thousands_of_one_hot_names_beside_a_reading():
    rng, encoder = np.random.default_rng(0), preprocessing.OneHotEncoder(drop_zeros=True)
    often = 1 / np.arange(1, 3001)
    shops, hpa = rng.choice(3000, 12_000, p=often / often.sum()), rng.normal(1013, 8, 12_000)
    truth, bad = rng.normal(0, 2, 3000)[shops] + 0.5 * hpa, rng.random(12_000) < 0.1
    events = []
    for shop, pressure, y in zip(shops, hpa, truth + rng.normal(0, 0.5, 12_000) + 500 * bad, strict=True):
        encoder.learn_one({"shop": shop})
        events.append((encoder.transform_one({"shop": shop}) | {"hpa": pressure}, y))
    errors = prequential(model := RobustRegressor(seed=0), events) - truth
    assert rms(errors[6000:][shops[6000:] < 100]) < 0.3
    assert model.weights["hpa"] == pytest.approx(0.5, abs=0.01)
    x = events[-1][0]
    assert model.predict_one(x) == pytest.approx(model.intercept + sum(model.weights[k] * x[k] for k in x))


@pytest.mark.parametrize(("rate", "contamination"), [(0.5, 0.3), (0.25, 0.1), (0.05, 0.01)])
def test_counts_that_are_mostly_zero_are_fitted_if_the_rest_are_too_many_for_outliers(rate, contamination):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (ROWS, 2))
    truth = rate * (1 + X[:, 0])
    y = rng.poisson(truth).astype(float)
    y[::400] = -9999
    found = RobustRegressor(contamination=contamination, seed=0).predict_learn_many(X, y)
    assert rms((found - truth)[3000:]) < 0.25 * rate


def test_a_constant_target_stays_exact_among_outliers():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(ROWS, 2)), np.where(rng.random(ROWS) < 0.25, 1e4, 7.0)
    assert RobustRegressor(seed=0).predict_learn_many(X, y)[1000:] == pytest.approx(7, abs=1e-3)


@pytest.mark.parametrize("death", range(2000, 4000, 125))
def test_a_sensor_that_sticks_on_a_sentinel_costs_only_what_it_explained(death):
    rng = np.random.default_rng(0)
    X = rng.normal(50, 5, (ROWS, 2))
    truth = X.sum(axis=1)
    X[death:, 0] = -999
    found = RobustRegressor(seed=0).predict_learn_many(X, truth + rng.normal(size=ROWS))
    assert rms((found - truth)[death:]) < 5.5


def test_a_change_is_followed_whenever_it_comes():
    errors = []
    for change in range(3000, 4400, 25):  # some come just before a routine challenge
        rng = np.random.default_rng(change)
        X = rng.normal(size=(change + 800, 5))
        truth = X @ np.full(5, 2.0) + np.where(np.arange(len(X)) < change, 0, 10 - 6 * X[:, 0])
        found = RobustRegressor(seed=0).predict_learn_many(X, truth + rng.normal(size=len(X)))
        errors.append(np.sqrt(np.mean((found - truth)[change + 500 :] ** 2)))
    assert max(errors) < 0.35


def test_a_wild_start_does_not_make_the_level_follow_noise():
    errors = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2500, 10))
        truth = X @ rng.normal(0, 2, 10)
        y = truth + rng.normal(size=2500) + 100 * (rng.random(2500) < 0.3)
        errors.append(
            np.sqrt(np.mean((RobustRegressor(seed=0).predict_learn_many(X, y) - truth)[1000:] ** 2))
        )
    assert max(errors) < 0.25


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("seed", range(3))
def test_a_signal_is_learned_after_a_long_time_with_none(seed, noise):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(6000, 3))
    truth = X @ [1.0, 2.0, 3.0] * (np.arange(6000) >= 4000)
    y = truth + rng.normal(size=6000) * np.where(truth, 0.3, noise)
    y[1000:1150] = 50
    predictions = RobustRegressor(seed=0).predict_learn_many(X, y)
    assert np.abs(predictions - truth)[4500:].mean() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_burst_in_a_constant_target_is_not_taken_for_its_rare_values(seed):
    X = np.random.default_rng(seed).normal(size=(4000, 3))
    for start in range(1400, 1620, 40):
        y = np.zeros(4000)
        y[start : start + 220] = 50 + X[start : start + 220] @ [10.0, 20.0, 30.0]
        assert np.abs(RobustRegressor(follow_bursts=False, seed=0).predict_learn_many(X, y)).max() < 1e-3

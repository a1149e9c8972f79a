"""Clean data that only looks dirty, for the linear and the boosted learners with their defaults."""

import math

import numpy as np
import pytest

from streamrobust.ensemble import BoostedClassifier, BoostedRegressor
from streamrobust.linear_model import RobustClassifier, RobustRegressor

ROWS = 10_000
LATE = slice(4000, None)
each_regressor = pytest.mark.parametrize("kind", [RobustRegressor, BoostedRegressor])
each_classifier = pytest.mark.parametrize("kind", [RobustClassifier, BoostedClassifier])
SKEWED = {
    "log-normal": lambda rng, scale: scale * rng.lognormal(0, 1.2, ROWS),
    "claims": lambda rng, scale: rng.lognormal(7, 0.8, ROWS) * (rng.random(ROWS) < 0.15 * scale),
    "counts": lambda rng, scale: rng.poisson(0.6 * scale).astype(float),
    "skewed downwards": lambda rng, scale: 60 - scale * rng.lognormal(2, 1, ROWS),
}


def rms(errors):
    return math.sqrt(np.mean(np.square(errors)))


@each_regressor
@pytest.mark.parametrize("target", SKEWED)
def test_totals_are_right_among_sentinels(kind, target):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 2))
    y = SKEWED[target](rng, np.exp(0.3 * X[:, 0]))
    found = kind(seed=0).predict_learn_many(X, np.where(rng.random(ROWS) < 0.01, 1e7, y))
    assert found[LATE].sum() == pytest.approx(y[LATE].sum(), rel=0.06)


def test_heavy_symmetric_noise_is_still_fitted_robustly():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 5))
    y = X.sum(axis=1) + rng.standard_t(1.5, ROWS)
    automatic, typical = (RobustRegressor(estimate=it, seed=0) for it in ("auto", "typical"))
    np.testing.assert_array_equal(automatic.predict_learn_many(X, y), typical.predict_learn_many(X, y))


def test_it_goes_back_to_the_robust_fit_when_the_skew_ends():
    rng, model = np.random.default_rng(0), RobustRegressor(seed=0)
    X = rng.normal(size=(6 * ROWS, 2))
    model.learn_many(X[:2000], rng.exponential(size=2000) - 1)
    assert model.weight_one({0: 0, 1: 0}, 7) == 1
    model.learn_many(X, rng.normal(size=len(X)))
    assert model.weight_one({0: 0, 1: 0}, 7) < 0.1


@each_regressor
@pytest.mark.parametrize("estimate", ["auto", "mean"])
@pytest.mark.parametrize("spread", [0.1, 0.6])
def test_what_a_flag_explains_is_no_outlier(kind, estimate, spread):
    rng, model = np.random.default_rng(0), kind(estimate=estimate, seed=0)
    X = np.column_stack([rng.random(ROWS) < 0.02, rng.normal(size=ROWS)])
    y = np.where(X[:, 0], 5000, 20) * rng.lognormal(0, spread, ROWS)
    found = model.predict_learn_many(X, np.where(rng.random(ROWS) < 0.01, 999_999, y))
    assert found[LATE].sum() == pytest.approx(y[LATE].sum(), rel=0.1)
    assert [model.weight_one({0: 1, 1: 0}, it) > 0.1 for it in (5500, 999_999)] == [True, False]


def test_one_wild_event_does_not_set_a_new_category():
    rng, model = np.random.default_rng(0), RobustRegressor(seed=0)
    X = np.column_stack([rng.normal(size=3000), np.arange(3000) == 1000])
    model.learn_many(X, X[:, 0] + rng.normal(size=3000) + 1e6 * X[:, 1])
    assert abs(model.weights[1]) < 10


@each_classifier
def test_a_far_value_keeps_its_direction_and_a_sentinel_is_missing(kind):
    rng, model = np.random.default_rng(0), kind(seed=0)
    delay = np.where(rng.random(ROWS) < 0.6, rng.normal(-3, 3, ROWS), rng.lognormal(2.8, 1.3, ROWS))
    model.learn_many(delay[:, None], delay + rng.normal(0, 15, ROWS) > 15)
    assert min(model.predict_proba_one({0: 60.0 * hours})[True] for hours in (2, 8, 13, 24)) > 0.95
    assert 60 < model.clipped_one({0: 480.0})[0] < model.clipped_one({0: 600.0})[0] < 480
    assert math.isnan(model.clipped_one({0: 999_999.0})[0])
    assert math.isnan(model.clipped_one({0: -999.0})[0])


@pytest.mark.parametrize("seed", range(20))
def test_a_line_holds_to_the_end_of_a_long_tail(seed):
    rng, model = np.random.default_rng(seed), RobustRegressor(seed=0)
    amount = rng.lognormal(3.5, 1.5, 2 * ROWS)
    model.learn_many(amount[:, None], 0.03 * amount * rng.normal(1, 0.02, len(amount)))
    assert model.predict_one({0: 10_000.0}) == pytest.approx(300, rel=0.02)


def test_a_lone_spike_is_no_tail():
    X, model = np.random.default_rng(0).normal(size=(2000, 1)), RobustRegressor(seed=0)
    y = X[:, 0].copy()
    X[1900] = 60
    model.learn_many(X, y)
    assert math.isnan(model.clipped_one({0: 200.0})[0])


def test_a_far_value_of_a_rarely_listed_field_keeps_its_direction():
    rng, model = np.random.default_rng(0), RobustRegressor(seed=0)
    for i, amount in enumerate(rng.lognormal(0, 1.8, 6000).tolist()):
        x = {f"w{i % 401}": 1} | ({"amount": amount} if i % 2 else {})
        model.learn_one(x, math.log1p(x.get("amount", 0)) + rng.normal(0, 0.3))
    usual, large, far = (model.predict_one({"amount": it}) for it in (1.0, 20.0, 500.0))
    assert usual < large < far


@each_classifier
def test_probabilities_are_calibrated_where_risk_has_a_floor_and_a_ceiling(kind):
    rng, model = np.random.default_rng(0), kind(seed=0)
    z = rng.normal(size=2 * ROWS)
    y = rng.random(len(z)) < 0.05 + 0.65 / (1 + np.exp(-4 * (z - 1)))
    found = model.predict_proba_learn_many(z[:, None], y)[:, model.classes.index(True)]
    for rows in (z < 0, z > 2):
        assert found[LATE][rows[LATE]].mean() == pytest.approx(y[LATE][rows[LATE]].mean(), rel=0.15)


@each_classifier
def test_the_probabilities_of_many_classes_add_up_and_give_the_prediction(kind):
    rng, model = np.random.default_rng(0), kind(seed=0)
    X = rng.normal(size=(3000, 2))
    model.learn_many(X, np.where(rng.random(3000) < 0.2, 0, np.digitize(X[:, 0], [-1, 0, 1])))
    found = model.predict_proba_many(X[:200])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert [model.predict_one(dict(enumerate(x))) for x in X[:200]] == [
        model.classes[k] for k in found.argmax(axis=1)
    ]

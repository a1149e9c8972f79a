"""Sudden changes are followed within tens of events, and bursts are forgotten at once."""

import math

import numpy as np
import pytest

from streamrobust import anomaly, dumps, loads
from streamrobust.ensemble import BoostedRegressor
from streamrobust.linear_model import RobustRegressor

ROWS, CHANGE = 4000, 3000
AFTER = np.arange(ROWS) >= CHANGE
each_regressor = pytest.mark.parametrize("kind", [RobustRegressor, BoostedRegressor])
each_noise = pytest.mark.parametrize("skewed", [False, True])


def stream(skewed=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 4))
    noise = (rng.lognormal(0, 0.8, ROWS) - 1.377) / 1.3 if skewed else rng.normal(size=ROWS)
    return X, 50 + X @ [3, -2, 1, 0], noise


def rms(errors):
    return math.sqrt(np.mean(np.square(errors)))


@each_regressor
@each_noise
@pytest.mark.parametrize(("factor", "shift"), [(1, 50), (1, -200), (1000, 0)])
def test_a_change_of_level_or_unit_is_followed_and_then_adopted(kind, skewed, factor, shift):
    X, truth, noise = stream(skewed)
    truth, factors = truth + shift * AFTER, np.where(AFTER, factor, 1)
    y = np.where(np.arange(ROWS) % 23 == 0, 1e9, (truth + noise) * factors)
    errors = kind(seed=0).predict_learn_many(X, y) / factors - truth
    assert np.quantile(np.abs(errors[CHANGE + 30 :]), 0.995) < 3
    assert rms(errors[CHANGE + 600 :]) < 0.4


@each_regressor
def test_new_slopes_are_followed(kind):
    X, truth, noise = stream()
    truth += AFTER * (X @ [-8, 0, 0, 6])
    errors = kind(seed=0).predict_learn_many(X, truth + noise) - truth
    assert rms(errors[CHANGE + 50 : CHANGE + 250]) < 3  # the change is 10


@each_regressor
@each_noise
def test_a_burst_is_forgotten_after_one_event(kind, skewed):
    X, truth, noise = stream(skewed)
    burst = ~AFTER & (np.arange(ROWS) >= CHANGE - 150)
    errors = kind(seed=0).predict_learn_many(X, truth + noise + 300 * burst) - truth
    assert errors[CHANGE - 1] == pytest.approx(300, abs=3)
    assert rms(errors[CHANGE + 1 : CHANGE + 200]) < 0.6


@each_regressor
def test_a_repeated_sentinel_is_not_followed_and_nothing_is_without_follow_bursts(kind):
    X, truth, noise = stream()
    rows = slice(CHANGE, CHANGE + 150)
    for model, wrong in ((kind(seed=0), -9999), (kind(follow_bursts=False, seed=0), truth + noise + 300)):
        found = model.predict_learn_many(X, np.where(AFTER, wrong, truth + noise))
        assert rms((found - truth)[rows]) < 0.3


@each_regressor
def test_a_model_that_is_following_saves_and_explains_itself(kind):
    (X, truth, noise), model, stop = stream(), kind(seed=0), CHANGE + 60
    y, x = truth + noise + 80 * AFTER, dict(enumerate(X[stop]))
    model.learn_many(X[:stop], y[:stop])
    low, high = model.predict_interval_one(x)
    assert truth[stop] + 75 < low < model.predict_one(x) < high < truth[stop] + 85
    if kind is RobustRegressor:
        assert model.predict_one(x) == pytest.approx(model.intercept + X[stop] @ [*model.weights.values()])
    copy = loads(dumps(model))
    np.testing.assert_array_equal(*(it.predict_learn_many(X[stop:], y[stop:]) for it in (model, copy)))


@each_regressor
def test_a_residual_detector_keeps_scoring_a_burst(kind):
    X, truth, noise = stream()
    scores = anomaly.ResidualDetector(kind(seed=0)).score_learn_many(X, truth + noise + 50 * AFTER)
    assert scores[CHANGE : CHANGE + 60].min() > 3

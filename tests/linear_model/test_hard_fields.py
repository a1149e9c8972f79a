"""Fields with long tails, stuck sensors and thousands of rare names."""

import numpy as np

from streamrobust.linear_model import RobustClassifier, RobustRegressor

ROWS = 12_000


def distance(X, seen, rng):
    """Return the root mean square distance from the true function, in noise deviations."""
    truth = X @ [2, -1, 1]
    found = RobustRegressor(seed=0).predict_learn_many(seen, truth + rng.normal(size=ROWS))
    return np.sqrt(np.mean((found - truth)[4000:][(seen == X).all(axis=1)[4000:]] ** 2))


def test_log_normal_fields():
    X = (rng := np.random.default_rng(0)).lognormal(0, 1.2, (ROWS, 3))
    assert distance(X, X, rng) < 0.3


def test_a_sensor_that_sticks_at_an_ordinary_value():
    X = (rng := np.random.default_rng(0)).normal(size=(ROWS, 3))
    rows, seen = np.arange(ROWS), X.copy()
    seen[:, 0] = X[np.where(rows % 1500 >= 1350, rows // 1500 * 1500 + 1349, rows), 0]
    assert distance(X, seen, rng) < 0.15


def test_probabilities_add_up_among_thousands_of_names():
    rng, model, found = np.random.default_rng(0), RobustClassifier(seed=0), []
    names = rng.integers(1400, size=(30_000, 5)) + 1400 * np.arange(5)
    labels = rng.random(30_000) < 1 / (1 + np.exp(3.8 - rng.normal(0, 0.35, 7000)[names].sum(axis=1)))
    for row, label in zip(names.tolist(), labels.tolist(), strict=True):
        found.append(model.predict_proba_one(x := dict.fromkeys(row, 1.0)).get(True, 0))
        model.learn_one(x, label)
    assert 0.85 < np.sum(found[10_000:]) / labels[10_000:].sum() < 1.15

"""Fields with long tails, long runs and thousands of rare names."""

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


def test_a_flag_that_stays_set_for_a_day_is_learned():
    X = (rng := np.random.default_rng(0)).normal(size=(ROWS, 3))
    X[:, 0] = 5 * (np.arange(ROWS) % 1500 >= 1452)
    assert distance(X, X, rng) < 0.1


def test_probabilities_add_up_among_thousands_of_names():
    rng, model, found = np.random.default_rng(0), RobustClassifier(seed=0), []
    names = rng.integers(1400, size=(30_000, 5)) + 1400 * np.arange(5)
    labels = rng.random(30_000) < 1 / (1 + np.exp(3.8 - rng.normal(0, 0.35, 7000)[names].sum(axis=1)))
    for row, label in zip(names.tolist(), labels.tolist(), strict=True):
        found.append(model.predict_proba_one(x := dict.fromkeys(row, 1.0)).get(True, 0))
        model.learn_one(x, label)
    assert 0.85 < np.sum(found[10_000:]) / labels[10_000:].sum() < 1.15

"""Streams and measures that the tests of the detectors share."""

import numpy as np


def correlated(seed, rows, fields=5, rho=0.3):
    """Return standard normal fields with one correlation between every pair."""
    rng = np.random.default_rng(seed)
    return np.sqrt(1 - rho) * rng.normal(size=(rows, fields)) + np.sqrt(rho) * rng.normal(size=(rows, 1))


def every(period, rows, length=1):
    """Mark the last `length` rows of each period."""
    return np.arange(rows) % period >= period - length


def events(X):
    return [dict(enumerate(row)) for row in X.tolist()]


def replay(model, *columns):
    """Score each event, then learn it."""
    scores = []
    for event in zip(*columns, strict=True):
        scores.append(model.score_one(*event))
        model.learn_one(*event)
    return np.array(scores)

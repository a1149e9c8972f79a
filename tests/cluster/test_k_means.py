import math

import numpy as np
import pytest
from river import cluster, preprocessing

from streamrobust.cluster import RobustKMeans
from streamrobust.datasets import Clusters, Corrupted


def fitted(X, n_clusters, **settings):
    model = RobustKMeans(n_clusters, seed=0, **settings)
    model.learn_many(X)
    return model


def centres(model):
    return np.array([list(centre.values()) for centre in model.centers.values()])


def purity(found, truth):
    """The share of events whose cluster is mostly of their own kind."""
    return sum(np.bincount(truth[found == k]).max() for k in set(found.tolist())) / len(truth)


@pytest.mark.parametrize("seed", range(5))
def test_it_equals_plain_k_means_on_the_good_events_of_its_window(seed):
    rng = np.random.default_rng(seed)
    middles = np.array([[0, 0], [0, 20], [20, 0], [20, 20]])
    X = middles[rng.integers(4, size=400)] + rng.uniform(-1, 1, (400, 2))
    good = rng.random(400) > 0.05
    X[~good] = rng.uniform(30, 1000, ((~good).sum(), 2))
    X, good = np.tile(X, (3, 1)), X[good]  # so that any window of 400 holds the same events
    plain = middles
    for _ in range(5):
        nearest = np.linalg.norm(good[:, None] - plain, axis=2).argmin(axis=1)
        plain = np.array([good[nearest == k].mean(axis=0) for k in range(4)])
    model = fitted(X, 4, window=400)
    assert centres(model)[model.predict_many(good)] == pytest.approx(plain[nearest])


@pytest.mark.parametrize("damage", [{"leverage": 0.1}, {"cells": 0.05}])
def test_against_river_clean_and_dirty(damage):
    clean = Clusters(2000, n_clusters=4, seed=0)

    def score(model, stream):
        for x, _ in stream:
            model.learn_one(x)
        return purity(np.array([model.predict_one(x) for x, _ in clean]), clean.arrays()[1])

    def rivers():
        return preprocessing.StandardScaler() | cluster.KMeans(4, halflife=0.05, seed=0)

    dirty = Corrupted(clean, seed=0, **damage)
    assert score(rivers(), clean) > 0.99
    assert score(RobustKMeans(4, seed=0), clean) > 0.99
    assert score(RobustKMeans(4, seed=0), dirty) > 0.99
    assert score(rivers(), dirty) < 0.8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_clusters", [3, 5])
@pytest.mark.parametrize("start", [0, 1500, 2700])
def test_a_burst_captures_no_centre_whenever_it_comes_even_a_spare_one(start, n_clusters, seed):
    X, y = Clusters(3000, seed=seed).arrays()
    dirty = X.copy()
    dirty[start : start + 250] = X.mean(axis=0) + 50 * X.std(axis=0)
    model = fitted(dirty, n_clusters)
    assert purity(model.predict_many(X), y) > 0.99
    assert ((X.min(axis=0) <= centres(model)) & (centres(model) <= X.max(axis=0))).all()


@pytest.mark.parametrize(("place", "contamination"), [((12, 12), 0.1), ((100, 100), 0.01)])
def test_a_small_cluster_is_kept_if_it_is_near_or_larger_than_the_contamination(place, contamination):
    rng = np.random.default_rng(0)
    y = rng.choice(4, 4000, p=[0.32, 0.32, 0.32, 0.04])
    X = np.array([(0, 0), (12, 0), (0, 12), place])[y] + rng.normal(size=(4000, 2))
    assert purity(fitted(X, 4, contamination=contamination).predict_many(X), y) > 0.99


@pytest.mark.parametrize("share", [0.2, 0.4])
def test_a_wide_cluster_beside_a_tight_one_is_not_outliers(share):
    rng = np.random.default_rng(0)
    watts = np.where(rng.random(3000) < share, rng.normal(2000, 100, 3000), rng.normal(60, 0.1, 3000))
    assert np.sort(centres(fitted(watts[:, None], 2))[:, 0]) == pytest.approx([60, 2000], rel=0.03)


def test_clusters_keep_their_numbers_and_are_followed_when_they_move():
    X, y = Clusters(8000, n_clusters=5, seed=0).arrays()
    X += np.linspace(0, 2, 8000)[:, None] * X.std(axis=0)
    found = RobustKMeans(5, window=300, seed=0).predict_learn_many(X)
    assert purity(found[200:], y[200:]) > 0.99


def test_among_many_fields_most_events_may_hold_a_spike():
    clean = Clusters(2000, n_features=30, separation=12, seed=0)
    (X, y), dirty = clean.arrays(), Corrupted(clean, cells=0.05, seed=0).arrays()[0]
    assert (dirty != X).any(axis=1).mean() > 0.7
    assert purity(fitted(dirty, 3).predict_many(X), y) > 0.99


def test_a_spike_or_a_gap_in_one_field_leaves_the_choice_to_the_others():
    X, _ = Clusters(2000, n_features=10, separation=12, seed=0).arrays()
    model = fitted(X, 3)
    right = model.predict_many(X)
    for value in (1e300, math.nan):
        X[:, 0] = value
        assert np.mean(model.predict_many(X) == right) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_units_change_nothing(seed):
    X, _ = Clusters(1000, n_features=3, seed=seed).arrays()
    units = np.array([1e-300, -7.0, 1e302])
    assert centres(fitted(X * units, 3)) / units == pytest.approx(centres(fitted(X, 3)))


@pytest.mark.parametrize("seed", range(30))
def test_centres_are_finite_whatever_comes(seed):
    rng = np.random.default_rng(seed)
    extremes = [0, 5e-324, 1e-300, 1, 1.7e308, -1.7e308, math.nan, math.inf]
    X = rng.choice(rng.choice(extremes, rng.integers(1, 5)), (rng.integers(1, 200), 3))
    model = fitted(X, 3)
    assert np.isfinite(centres(model)).all()
    assert set(model.predict_many(X).tolist()) <= {0, 1, 2}


def test_constant_and_dead_fields_change_nothing():
    X, _ = Clusters(1000, seed=0).arrays()
    padded = np.column_stack([X, np.full(1000, 1e308), np.full(1000, math.nan)])
    assert (fitted(padded, 3).predict_many(padded) == fitted(X, 3).predict_many(X)).all()
    assert (centres(fitted(np.full((100, 2), 4.0), 2)) == 4).all()

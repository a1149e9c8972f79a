import numpy as np
import pytest
from river import datasets as river_datasets
from scipy.spatial.distance import pdist

from streamrobust.datasets import Classification, Clusters, Corrupted, Regression, Sensors, Text


@pytest.mark.parametrize("make", [Regression, Classification, Clusters, Text, Sensors])
def test_events_match_arrays_and_follow_the_seed(make):
    stream = make(200, seed=1)
    X, y = stream.arrays()
    assert list(stream) == [
        (dict(zip(stream.fields, row, strict=True)), t) for row, t in zip(X, y, strict=True)
    ]
    assert list(stream) == list(make(200, seed=1)) != list(make(200, seed=2))
    assert make.__name__ in repr(stream)


def test_least_squares_finds_the_stated_coefficients_after_a_change():
    stream = Regression(600, noise=0, change_at=300, seed=0)
    X, y = stream.arrays()
    fitted = X @ list(stream.weights.values()) + stream.intercept
    np.testing.assert_allclose(fitted[300:], y[300:])
    assert np.std(fitted[:300] - y[:300]) > 1


@pytest.mark.parametrize("options", [{}, {"rare": 0.02}, {"n_classes": 4, "rare": 0.05}])
def test_labels_follow_the_stated_probabilities(options):
    stream = Classification(40_000, seed=0, **options)
    y = stream.arrays()[1].astype(int)
    assert np.bincount(y) / len(y) == pytest.approx(stream.truth.mean(axis=0), abs=0.006)
    assert np.mean(stream.truth.argmax(axis=1) == y) == pytest.approx(
        stream.truth.max(axis=1).mean(), abs=0.006
    )
    assert np.mean(y == y.max()) == pytest.approx(options.get("rare", 0.5), rel=0.1)


def test_clusters_lie_where_and_as_far_apart_as_stated():
    stream = Clusters(n_clusters=5, separation=6, seed=0)
    X, y = stream.arrays()
    offsets = X - stream.centers[y]
    assert abs(offsets.mean(axis=0) / offsets.std(axis=0)).max() < 0.05
    assert pdist(stream.centers / offsets.std(axis=0)).min() == pytest.approx(6, rel=0.03)


def test_every_sensor_fault_is_far_outside_the_noise():
    stream = Sensors(faults=0.05, seed=0)
    X, faulty = stream.arrays()
    moved = abs((X - stream.truth) / stream.truth.std(axis=0)).max(axis=1)
    assert faulty.mean() == pytest.approx(0.05, rel=0.15)
    assert moved[faulty].min() > 1.4
    assert moved[~faulty].max() == 0


@pytest.mark.parametrize(
    ("make", "damage", "share"),
    [
        (Regression, {"targets": 0.1}, 0.1),
        (Regression, {"targets": 0.1, "leverage": 0.1}, 0.2),
        (Regression, {"cells": 0.02}, 1 - 0.98**10),
        (Classification, {"flips": 0.2}, 0.2),
        (Clusters, {"flips": 0.2}, 0.2),
        (Text, {"flips": 0.1, "cells": 0.5}, 0.1),
    ],
)
@pytest.mark.parametrize("burst", [1, 5])
def test_exactly_the_reported_rows_differ(make, damage, share, burst):
    clean = make(5000, seed=0)
    dirty = Corrupted(clean, burst=burst, seed=0, **damage)
    (X, y), (seen_X, seen_y), spoiled = clean.arrays(), dirty.arrays(), dirty.spoiled()
    assert np.array_equal((seen_X != X).any(axis=1) | (seen_y != y), spoiled)
    assert spoiled.mean() == pytest.approx(share, rel=0.25)
    assert not np.ptp(spoiled.reshape(-1, burst).astype(int), axis=1).any()


def test_spikes_have_the_stated_size():
    clean = Regression(2000, seed=0)
    dirty = Corrupted(clean, targets=0.2, seed=0)
    y = clean.arrays()[1]
    sizes = (dirty.arrays()[1] - y)[dirty.spoiled()] / y[:500].std()
    assert 10 <= sizes.min() < 12
    assert 800 < sizes.max() <= 1000


def test_an_endless_dataset_needs_a_length():
    dirty = Corrupted(river_datasets.synth.Friedman(seed=0), targets=0.5)
    assert np.array_equal(dirty.spoiled(100), dirty.spoiled(200)[:100])
    with pytest.raises(ValueError, match="n_samples"):
        dirty.spoiled()


def test_text_and_missing_values_pass_through_and_the_source_is_kept():
    rows = [({"city": "Oslo", "gap": None, "nan": np.nan, "n": 1.0}, None)] * 3
    for x, y in Corrupted(rows, cells=1, targets=1):
        assert (x["city"], x["gap"], y) == ("Oslo", None, None)
        assert abs(x["n"]) >= 9
    assert rows[0][0]["n"] == 1.0
    assert not Corrupted(rows).spoiled().any()


@pytest.mark.parametrize(
    ("dataset", "options", "error", "message"),
    [
        (Regression(10), {"flips": 0.1}, ValueError, "use targets"),
        (Classification(10), {"targets": 0.1}, ValueError, "use flips"),
        (Regression(10), {"targets": 0.6, "leverage": 0.6}, ValueError, "targets \\+ flips"),
        (Regression(10).take(5), {}, TypeError, "only once"),
    ],
)
def test_damage_that_cannot_be_done_is_refused(dataset, options, error, message):
    with pytest.raises(error, match=message):
        Corrupted(dataset, **options)

import math

import numpy as np
import pytest
from river import stats

import streamrobust
from streamrobust.stats import MultivariateMean


def mean_of(X, **settings):
    mean = MultivariateMean(**settings)
    mean.update_many(X)
    return np.array(list(mean.get().values()))


def plain_home(X, size, blocks):
    """Blocks grow with the stream up to their size. Each is weighed as a whole, and in each field."""
    means, start = [], 0
    for seen in range(1, len(X) + 1):
        if seen - start >= min(size, seen // 8):
            means.append(X[start:seen].mean(axis=0))
            start = seen
    means = np.array(means[-blocks:])
    centre = np.median(means, axis=0)
    scale = 1.4826022185 * np.median(abs(means - centre), axis=0)
    for _ in range(200):
        gaps = abs(means - centre) / scale + 1e-30
        distance = np.linalg.norm(gaps, axis=1, keepdims=True)
        whole = np.minimum(1, np.sqrt(np.median(distance**2) + 1.345**2) / distance)
        centre = np.average(means, axis=0, weights=np.minimum(whole, 2 / gaps) * np.minimum(1, 5 / gaps) ** 2)
    return centre


@pytest.mark.parametrize("size", [1, 6])
@pytest.mark.parametrize("shape", [(9, 1), (100, 3), (1000, 20)])
def test_it_equals_a_plain_version_over_its_window(shape, size):
    X = np.random.default_rng(size).standard_t(2, shape)
    assert mean_of(X, block_size=size, window=300) == pytest.approx(
        plain_home(X, size, 300 // size), abs=1e-4
    )


@pytest.mark.parametrize("spoiled", ["rows", "cells"])
def test_against_river_clean_and_dirty(spoiled):
    rng = np.random.default_rng(0)
    clean = rng.normal(20, 1, (5000, 20))
    dirty = np.where(rng.random((5000, 1 if spoiled == "rows" else 20)) < 0.05, -9999, clean)

    def rivers(X):
        means = [stats.Mean() for _ in X.T]
        for mean, column in zip(means, X.T, strict=True):
            mean.update_many(column)
        return np.array([mean.get() for mean in means])

    best = np.linalg.norm(rivers(clean) - 20)
    assert np.linalg.norm(mean_of(clean) - 20) < 1.15 * best
    assert np.linalg.norm(mean_of(dirty) - 20) < 1.6 * best
    assert np.linalg.norm(rivers(dirty) - 20) > 1000 * best


def test_events_that_are_a_little_off_in_every_field_lose_their_say():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 200))
    X[::10] += 2
    assert mean_of(X, block_size=1).mean() < 0.6 * X.mean()


@pytest.mark.parametrize("seed", range(5))
def test_units_change_nothing(seed):
    rng = np.random.default_rng(seed)
    X, units = rng.standard_t(3, (500, 4)), np.array([1e-300, -1.0, 10 ** rng.uniform(-9, 9), 1e305])
    assert mean_of((X + 5) * units) / units - 5 == pytest.approx(mean_of(X), abs=1e-5)


def test_constants_extremes_and_fields_with_no_value():
    mean = MultivariateMean()
    assert mean.get() == {}
    for i in range(200):
        mean.update({"fixed": 1e308, "tiny": 1e-300, "wild": (-1) ** (i // 7) * 1.7e308, "dead": None})
    found = mean.get()
    assert math.isfinite(found.pop("wild"))
    assert found == {"fixed": 1e308, "tiny": 1e-300}


def test_absent_keys_are_zero_for_a_flag_and_missing_for_a_reading():
    mean, rng = MultivariateMean(contamination=0.005), np.random.default_rng(0)
    for reading, flag in rng.random((5000, 2)):
        mean.update(({"hpa": 1000 + flag} if reading < 0.9 else {}) | ({"red": 1} if flag < 0.3 else {}))
    assert mean.get() == pytest.approx({"hpa": 1000.5, "red": 0.3}, abs=0.03)


def test_a_reading_that_comes_late_was_missing_before():
    mean = MultivariateMean()
    for i in range(1000):
        mean.update({"old": 1.5} | ({"late": 20.0} if i > 900 else {}))
    assert mean.get() == {"old": 1.5, "late": 20.0}


def test_ten_thousand_fields():
    X = np.random.default_rng(0).normal(size=(200, 10_000))
    X[::25] = 1e9
    assert mean_of(X, window=200).std() < 1.5 / math.sqrt(200)
    with pytest.raises(ValueError, match="limit of 10,000"):
        mean_of(np.zeros((1, 10_001)))


def test_merging_equals_one_pass_over_both():
    X = np.random.default_rng(0).standard_t(3, (900, 3))
    first, second = MultivariateMean(block_size=1), MultivariateMean(block_size=1)
    first.update_many(X[:400, :2])
    second.update_many(X[400:])
    X[:400, 2] = math.nan
    before = streamrobust.dumps(second)
    assert list(first.merge(second).get().values()) == pytest.approx(mean_of(X, block_size=1), abs=1e-9)
    assert streamrobust.dumps(second) == before
    with pytest.raises(ValueError, match="settings"):
        first.merge(MultivariateMean())
    with pytest.raises(TypeError, match="Mean into"):
        first.merge(stats.Mean())


def test_merging_full_windows_keeps_the_newest_of_each():
    rng = np.random.default_rng(0)
    parts, means = rng.normal(size=(2, 130, 2)), [MultivariateMean(block_size=1, window=100) for _ in "ab"]
    for mean, part in zip(means, parts, strict=True):
        mean.update_many(part)
    newest = plain_home(np.vstack(parts[:, -50:]), 1, 100)
    assert list(means[0].merge(means[1]).get().values()) == pytest.approx(newest, abs=1e-4)

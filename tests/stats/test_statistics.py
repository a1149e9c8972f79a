import numpy as np
import pytest
import scipy.stats
from river import feature_extraction, preprocessing
from river import stats as plain

from streamrobust import stats

MEANS = [stats.MedianOfMeans, stats.HuberOfMeans, stats.MEstimator]
each_statistic = pytest.mark.parametrize("kind", [*MEANS, stats.Scale])


def fed(statistic, values):
    statistic.update_many(values)
    return statistic


def test_the_median_of_means_is_that_of_the_latest_blocks():
    values, means, block = np.random.default_rng(0).lognormal(size=1000), [], []
    for seen, value in enumerate(values, 1):
        block.append(value)
        if len(block) >= min(6, seen // 8):
            means, block = [*means, np.mean(block)], []
    assert fed(stats.MedianOfMeans(window=300), values).get() == pytest.approx(np.median(means[-50:]))


def test_the_scale_is_the_mad_of_the_window():
    values = np.random.default_rng(0).normal(size=1000)
    expected = scipy.stats.median_abs_deviation(values[-300:], scale="normal")
    assert fed(stats.Scale(window=300), values).get() == pytest.approx(expected)


@pytest.mark.parametrize("kind", MEANS)
def test_a_mean_matches_rivers_when_clean_and_survives_what_ruins_it(kind):
    rng = np.random.default_rng(0)
    values = rng.normal(20, 2, 5000)
    assert fed(kind(), values).get() == pytest.approx(fed(plain.Mean(), values).get(), abs=0.05)
    values[rng.random(5000) < 0.04] = -9999
    assert fed(kind(), values).get() == pytest.approx(20, abs=0.6)
    assert fed(plain.Mean(), values).get() < -300


@each_statistic
@pytest.mark.parametrize("unit", [1e-300, 1e305])
def test_a_statistic_follows_its_unit(kind, unit):
    values = np.random.default_rng(0).normal(20, 2, 500)
    assert fed(kind(), values * unit).get() / unit == pytest.approx(fed(kind(), values).get())


@each_statistic
def test_merged_halves_match_one_pass(kind):
    values = np.random.default_rng(0).normal(size=6000) + np.linspace(0, 1, 6000)
    merged = fed(kind(), values[:2000]).merge(fed(kind(), values[2000:]))
    assert merged.get() == pytest.approx(fed(kind(), values).get(), abs=0.04)


@each_statistic
def test_only_equal_settings_merge(kind):
    with pytest.raises(ValueError, match="cannot merge the settings"):
        kind().merge(kind(window=600))
    with pytest.raises(TypeError, match="cannot merge Mean"):
        kind().merge(plain.Mean())


@each_statistic
def test_a_statistic_works_in_agg_and_stat_imputer(kind):
    values = [20.0, 21.0, -9999.0, 19.0, 20.0]
    by_shop = feature_extraction.Agg(on="price", by="shop", how=kind())
    imputer = preprocessing.StatImputer(("price", kind()))
    for price in values:
        by_shop.learn_one({"shop": "a", "price": price})
        by_shop.learn_one({"shop": "b", "price": 0.0})
        imputer.learn_one({"price": price})
    expected = fed(kind(), values).get()
    assert list(by_shop.transform_one({"shop": "a"}).values()) == [expected]
    assert imputer.transform_one({"price": None}) == {"price": expected}

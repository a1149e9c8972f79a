import numpy as np
import pytest
from scipy import optimize

from streamrobust.batch import HuberOfMeans, MedianOfMeans, MEstimator

PSI = {
    "huber": lambda r: np.minimum(r, 1),
    "catoni": lambda r: np.log(1 + r + r**2 / 2),
    "polynomial": lambda r: r / (1 + r ** (1 - 1 / 3)),
}


def total_pull(points, centre, beta, psi):
    gaps = (points - centre) / beta
    distances = np.linalg.norm(gaps, axis=1, keepdims=True)
    return (gaps / distances * PSI[psi](distances)).sum(axis=0)


def plain_block_means(points, n_blocks, seed):
    shuffled = points[np.random.RandomState(seed).permutation(len(points))]
    return np.array([block.mean(axis=0) for block in np.split(shuffled, n_blocks)])


@pytest.mark.parametrize("psi", PSI)
@pytest.mark.parametrize(("dimension", "beta"), [(1, 0.7), (11, 2.0), (3, [0.5, 1, 8])])
def test_the_pulls_cancel_at_an_m_estimate(psi, dimension, beta):
    points = np.random.default_rng(0).pareto(2, (200, dimension))
    centre = MEstimator(psi=psi, beta=beta, p=3).fit(points).location_
    np.testing.assert_allclose(total_pull(points, centre, beta, psi), 0, atol=1e-6)


def test_mom_and_home_combine_the_block_means():
    points = np.random.default_rng(0).pareto(2, (210, 2))
    means = plain_block_means(points, 7, seed=3)
    mom = MedianOfMeans(n_blocks=7, random_state=3)
    assert mom.fit(points[:, 0]).location_ == pytest.approx(np.median(means[:, 0]))

    def distances(centre):
        return np.linalg.norm(means - centre, axis=1).sum()

    geometric = optimize.minimize(distances, (1, 1), method="Nelder-Mead", tol=1e-8).x
    np.testing.assert_allclose(mom.fit(points).location_, geometric, atol=1e-4)
    home = HuberOfMeans(beta=0.1, n_blocks=7, random_state=3).fit(points).location_
    np.testing.assert_allclose(total_pull(means, home, 0.1, "huber"), 0, atol=1e-6)


@pytest.mark.parametrize(
    "estimator", [MedianOfMeans(random_state=0), HuberOfMeans(random_state=0), MEstimator()]
)
@pytest.mark.parametrize("dimension", [1, 20])
def test_outliers_of_any_size_are_resisted_in_any_units(estimator, dimension):
    points = np.random.default_rng(0).normal(5, 1, (1000, dimension))
    points[:40] = 1e290
    centre = estimator.fit(points).location_
    assert np.abs(centre - 5).max() < 0.35
    np.testing.assert_allclose(estimator.fit(points * 1e-9 + 1e-6).location_, centre * 1e-9 + 1e-6, rtol=1e-8)
    np.testing.assert_array_equal(estimator.fit(np.full((9, dimension), 3.0)).location_, 3.0)


def test_lepski_takes_a_large_beta_on_skewed_data_and_stops_at_outliers():
    sample = np.random.default_rng(0).lognormal(size=2000)
    estimator = MEstimator(beta="lepski", sigma=2.2)
    clean_beta = estimator.fit(sample).beta_
    assert estimator.location_ == pytest.approx(sample.mean(), abs=0.01)
    sample[:100] = 1000
    assert estimator.fit(sample).beta_ < clean_beta / 2
    assert estimator.location_ < 4 < 50 < sample.mean()
    assert MEstimator(beta="lepski").fit(sample).beta_ < estimator.beta_


def test_a_beta_for_each_coordinate_protects_the_narrow_one():
    points = np.random.default_rng(0).normal(size=(200, 2)) * (1, 0.01)
    points[:30, 1] = 1
    shared = MEstimator().fit(points)
    own = MEstimator(beta="bootstrap", random_state=0).fit(points)
    assert abs(own.location_[1]) < abs(shared.location_[1]) / 5


@pytest.mark.parametrize(
    ("estimator", "radius", "confidence"),
    [
        (MedianOfMeans(n_blocks=20, random_state=0), 2 * (20 / 400) ** 0.5, 1 - np.exp(-20 / 8)),
        (MEstimator(beta=(400 / 6) ** 0.5), 8 * (6 / 400) ** 0.5, 1 - 2 * np.exp(-3) - np.exp(-50)),
    ],
    ids=["Theorem 9", "Theorem 11"],
)
def test_deviation_bounds_cover_the_mean(estimator, radius, confidence):
    rng = np.random.default_rng(0)
    laws = [  # each has mean 0 and deviation 1
        (rng.pareto(2.5, (100, 400)) - 2 / 3) / (20 / 9) ** 0.5,
        rng.standard_t(3, (100, 400)) / 3**0.5,
        (rng.binomial(1, 0.02, (100, 400)) - 0.02) / 0.14,
    ]
    for samples in laws:
        errors = np.abs([estimator.fit(sample).location_ for sample in samples])
        bound = estimator.deviation_bound(sigma=1)
        assert bound == pytest.approx((radius, confidence))
        assert np.mean(errors <= bound.radius) >= bound.confidence


@pytest.mark.parametrize(
    ("estimator", "shape", "message"),
    [
        (MedianOfMeans(), (50, 2), "one dimension"),
        (MEstimator(), 50, "given as a number"),
        (MEstimator(psi="catoni", beta=9), 50, "Huber's score"),
        (MEstimator(beta=1), 50, "at least"),
    ],
)
def test_no_bound_is_given_outside_its_theorem(estimator, shape, message):
    estimator.fit(np.random.default_rng(0).normal(size=shape))
    with pytest.raises(ValueError, match=message):
        estimator.deviation_bound(sigma=1)

import numpy as np
import pytest

from streamrobust.compiler.jit import kernel
from streamrobust.core import fences, totals

fenced_mean, track_bias = kernel(totals.fenced_mean), kernel(totals.track_bias)
track_tails, place_fences = kernel(totals.track_tails), kernel(fences.place_fences)
ROWS = 20_000
TARGETS = {
    "normal": lambda rng: rng.normal(50, 2, ROWS),
    "log-normal": lambda rng: rng.lognormal(0, 1.5, ROWS),
    "counts": lambda rng: rng.poisson(0.07, ROWS).astype(float),
    "claims": lambda rng: rng.lognormal(7, 1.2, ROWS) * (rng.random(ROWS) < 0.03),
}
ERRORS = {
    "none": lambda rng, count: np.empty(0),
    "sentinels": lambda rng, count: rng.choice([-1000.0, 1000.0, 1e300], count),
    "of many sizes": lambda rng, count: rng.uniform(200, 100_000, count),
}


def mean_of(values, contamination=0.3, valleys=True):
    state = fences.Fences(contamination=contamination, valleys=valleys)
    return fenced_mean(values, 1, state, np.empty(2 * len(values)))[0]


def followed(residuals, from_median=None):
    """Return fences and a test of skew that have followed these residuals, and the latter's verdict."""
    state, skew = fences.Fences(contamination=0.3, valleys=True), totals.Skew()
    sigma, skewed = 1.48 * np.median(np.abs(residuals)), False
    for i, pair in enumerate(zip(residuals, residuals if from_median is None else from_median, strict=True)):
        track_tails(state, skew, pair[0], sigma, pair[1])
        if i % 32 == 0:
            place_fences(state, 0.0)
            skewed |= totals.is_skewed(state, skew, False)
    return state, skewed


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("kind", TARGETS)
def test_the_fenced_mean_keeps_the_tail_and_leaves_out_gross_errors(kind, errors):
    rng = np.random.default_rng(1)
    good = TARGETS[kind](rng)
    targets = rng.permutation(np.concatenate([good, good.std() * ERRORS[errors](rng, 400)]))
    assert mean_of(targets) == pytest.approx(good.mean(), 0.03)


def test_a_far_group_that_is_larger_than_the_contamination_is_plausible():
    targets = np.random.default_rng(0).normal(size=1000) + np.repeat([0, 1000], [800, 200])
    assert [mean_of(targets, share) for share in (0.1, 0.3)] == pytest.approx([200, 0], abs=0.1)


def test_a_crowd_of_errors_is_set_apart_by_a_valley():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=5000) + 12 * (rng.random(5000) < 0.03)
    assert [mean_of(targets, valleys=it) for it in (True, False)] == pytest.approx([0, 0.36], abs=0.05)


def test_a_stray_error_does_not_make_room_for_a_larger_one():
    residuals = np.random.default_rng(0).exponential(size=513) - 0.7
    residuals[43] = 20
    assert residuals.max() < followed(residuals)[0].high < 50


def test_a_constant_is_told_from_its_sentinels_and_zeros_are_not_from_a_fixed_claim():
    rare = np.arange(1000) % 50 == 0
    assert mean_of(np.where(rare, -9999.0, 7.0)) == 7
    assert mean_of(np.where(rare, 500.0, 0.0)) == pytest.approx(10)


@pytest.mark.parametrize("mean", [0.3, 0.5, 0.7, 0.9, 1.1])
def test_the_steps_of_a_count_are_no_gap(mean):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(1, mean, 3000)).astype(float)
    state, _ = followed(counts - mean, counts - np.median(counts))
    assert state.high > counts.max() - mean


def test_the_plausible_sigma_is_the_root_mean_square_inside_the_fences():
    good = np.random.default_rng(0).standard_t(4, 3000)
    state, _ = followed(np.where(np.arange(3000) % 20 == 7, 1e6, good))
    assert kernel(fences.plausible_sigma)(state) == pytest.approx(good.std(), rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_skew_is_seen_early_and_heavy_tails_bursts_and_gross_errors_are_none(seed):
    rng = np.random.default_rng(seed)
    assert followed(rng.lognormal(size=500) - 1)[1]
    assert followed(rng.lognormal(size=1000) * (rng.random(1000) < 0.05))[1]
    heavy, burst = rng.standard_t(2, 5000), np.abs(np.arange(5000) - 3000) < 100
    assert not followed(heavy + 8 * burst + 1e4 * (rng.random(5000) < 0.2))[1]


def test_the_bias_is_the_mean_of_skewed_residuals_and_ignores_a_burst():
    residuals, bias = np.random.default_rng(0).lognormal(size=8192), totals.Bias()
    mean = residuals.mean()
    residuals[5200:5400] += 1000
    for residual in residuals:
        track_bias(bias, residual)
    assert bias.value == pytest.approx(mean, rel=0.02)

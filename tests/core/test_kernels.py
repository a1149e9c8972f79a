"""Each compiled building block against NumPy or SciPy, and against its own Python body."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from streamrobust.compiler.jit import kernel
from streamrobust.core import algebra, blocks, order, random, reservoir, reweighting, scales, scores

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
lengths = pytest.mark.parametrize("n", [1, 7, 8, 9, 26])
samples = st.lists(st.integers(-3, 3).map(float) | st.floats(-1e6, 1e6), min_size=1, max_size=60).map(
    np.array
)

dot, add_scaled, add_outer_products, times_symmetric, cholesky, solve_lower, solve_upper = map(
    kernel,
    [
        algebra.dot,
        algebra.add_scaled,
        algebra.add_outer_products,
        algebra.times_symmetric,
        algebra.cholesky,
        algebra.solve_lower,
        algebra.solve_upper,
    ],
)
select, quantile, median_and_mad = map(kernel, [order.select, order.quantile, order.median_and_mad])
median_and_scale = kernel(scales.median_and_scale)
m_estimate, uniform, permute = map(kernel, [scores.m_estimate, random.uniform, random.permute])


@lengths
def test_a_dot_product_has_the_same_bits_compiled_or_not(n):
    a, b = np.random.default_rng(n).normal(size=(2, n))
    assert dot(a, b) == algebra.dot(a, b) == pytest.approx(math.fsum(a * b))


@lengths
def test_lanes_write_nothing_past_the_end(n):
    padded = np.ones(n + 8)
    add_scaled(padded[:n], np.full(n + 8, 2.0), 3.0)
    assert padded.tolist() == [7.0] * n + [1.0] * 8


@lengths
def test_normal_equations_match_numpy(n):
    rng = np.random.default_rng(n)
    rows, weights, vector = rng.normal(size=(50, n)), rng.random(50), rng.normal(size=n)
    expected, gram, product = rows.T * weights @ rows, np.zeros((n, n)), np.empty(n)
    add_outer_products(gram, rows, weights)
    np.testing.assert_allclose(np.tril(gram), np.tril(expected))
    times_symmetric(product, gram, vector)
    np.testing.assert_allclose(product, expected @ vector)
    cholesky(gram)
    solve_lower(gram, product)
    solve_upper(gram, product)
    np.testing.assert_allclose(product, vector)


def test_a_repeated_column_is_left_out_of_a_solution():
    gram, vector = np.array([[2.0, 2.0], [2.0, 2.0]]), np.array([6.0, 6.0])
    cholesky(gram)
    solve_lower(gram, vector)
    solve_upper(gram, vector)
    assert vector == pytest.approx([3, 0])


@seeded
@given(samples, st.floats(0, 1))
def test_order_statistics_match_numpy(values, share):
    rank = int(share * (len(values) - 1))
    assert select(values.copy(), rank) == np.sort(values)[rank]
    assert quantile(values.copy(), share) == pytest.approx(np.quantile(values, share), abs=1e-6)
    expected = np.median(values), stats.median_abs_deviation(values, scale="normal")
    assert median_and_mad(values.copy()) == pytest.approx(expected, abs=1e-6)


PSI = {
    "huber": lambda r: np.clip(r, -1, 1),
    "catoni": lambda r: np.sign(r) * np.log(1 + abs(r) + r * r / 2),
    "polynomial": lambda r: r / (1 + abs(r) ** (1 - 1 / 5)),
}


@pytest.mark.parametrize("score", PSI)
def test_an_m_estimate_is_the_root_of_its_scores(score):
    values = np.random.default_rng(0).lognormal(size=301)
    beta = 1.5 * stats.median_abs_deviation(values, scale="normal")
    root = optimize.brentq(lambda theta: PSI[score]((values - theta) / beta).sum(), 0, 10)
    assert m_estimate(values, np.empty(301), 1.5, scores.SCORES[score], 5.0) == pytest.approx(root)


def test_the_generator_is_uniform_and_the_same_compiled_or_not():
    compiled, plain = random.seeded(3), random.seeded(3)
    draws = np.array([uniform(compiled) for _ in range(20_000)])
    assert draws[:50].tolist() == [random.uniform(plain) for _ in range(50)]
    assert stats.kstest(draws, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.02


def test_every_permutation_is_as_likely():
    generator, drawn = random.seeded(0), np.empty((6000, 3), np.int64)
    for row in drawn:
        permute(generator, row)
    counts = np.unique(drawn, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(("reach", "mean_age"), [(200, 99.5), (2000, 2000)])
def test_a_reservoir_reaches_as_far_back_as_it_says(reach, mean_age):
    sample = reservoir.Reservoir(capacity=200, reach=reach, random=random.seeded(0))
    ages = np.empty(201)  # the last place takes those that are passed over
    for age in reversed(range(20_000)):
        ages[reservoir.admit(sample)] = age
    assert ages[:200].mean() == pytest.approx(mean_age, rel=0.2 * (reach > 200))


@pytest.mark.parametrize(("share", "size"), [(0.01, 35), (0.05, 6), (0.1, 3), (0.17, 1), (0.49, 1)])
def test_block_size_follows_from_contamination(share, size):
    assert blocks.block_size_for(share) == size


def test_a_residuals_weight_falls_and_its_pull_is_bounded():
    sizes = np.geomspace(0.1, 1e300, 3000)
    weights = np.array([reweighting.residual_weight(size, 0.02) for size in sizes])
    assert (weights[sizes <= 2] == 1).all()
    assert (np.diff(weights) <= 0).all()
    assert (weights * sizes)[sizes >= 5] == pytest.approx(0.04)


@seeded
@given(samples)
def test_a_scale_is_the_mad_without_ties_and_is_zero_only_for_a_constant(values):
    distinct = np.unique(values)
    assert median_and_scale(distinct.copy()) == pytest.approx(median_and_mad(distinct.copy()), abs=1e-9)
    assert (median_and_scale(values.round(3))[1] == 0) == (np.ptp(values.round(3)) == 0)


def test_a_rare_flag_keeps_its_scale_among_as_many_spikes():
    assert median_and_scale(np.repeat([0.0, 1.0, 1e9], [480, 12, 20])) == (0, order.MAD_TO_SIGMA)


def test_a_running_scale_ignores_the_size_of_spikes():
    residuals, found = np.random.default_rng(0).normal(0, 3, 5000), []
    for spike in (1e3, 1e300):
        scale, residuals[50::50] = scales.RunningScale(memory=512), spike
        for residual in residuals:
            scales.track_scale(scale, residual)
        found.append(scale.sigma)
    assert found[0] == found[1] == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("length", range(1, 11))
def test_the_median_of_a_few_values_is_numpys(length):
    median = kernel(order.median_of_few)
    for values in np.random.default_rng(length).integers(-4, 5, (200, length)).astype(float):
        assert median(values.copy()) == np.median(values)

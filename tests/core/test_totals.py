import numpy as np
import pytest

from streamrobust.compiler.jit import kernel
from streamrobust.core import totals

fit_fences, track_bias = kernel(totals.fit_fences), kernel(totals.track_bias)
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


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("kind", TARGETS)
def test_fences_keep_the_total_and_leave_out_gross_errors(kind, errors):
    rng, fences = np.random.default_rng(1), totals.Fences(contamination=0.3)
    good = TARGETS[kind](rng)
    targets = np.concatenate([good, good.std() * ERRORS[errors](rng, 400)])
    fit_fences(fences, targets, np.empty_like(targets))
    assert targets[(fences.low <= targets) & (targets <= fences.high)].sum() == pytest.approx(
        good.sum(), 0.02
    )


def test_a_far_group_that_is_larger_than_the_contamination_is_plausible():
    targets = np.random.default_rng(0).normal(size=1000) + np.repeat([0, 1000], [800, 200])
    for contamination, inside in ((0.1, True), (0.3, False)):
        fit_fences(fences := totals.Fences(contamination=contamination), targets, np.empty(1000))
        assert totals.is_plausible(fences, 1000.0) == inside


def test_the_bias_is_the_mean_of_skewed_residuals_and_ignores_a_burst():
    residuals, bias = np.random.default_rng(0).lognormal(size=8192), totals.Bias()
    mean = residuals.mean()
    residuals[5200:5400] += 1000
    for residual in residuals:
        track_bias(bias, residual)
    assert bias.value == pytest.approx(mean, rel=0.02)

import math

import numpy as np
import pytest

from streamrobust.compiler.jit import kernel
from streamrobust.core import conformal

good_reach, bounds_within = kernel(conformal.good_reach), kernel(conformal.bounds_within)


def conformal_bounds(residuals, work, coverage):
    return bounds_within(residuals, work, coverage, good_reach(residuals, work))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_bounds_are_ranks_of_the_residuals_less_the_gross_ones(coverage):
    rng = np.random.default_rng(0)
    good = np.sort(rng.beta(1, 3, size=399) - 0.2)
    residuals = rng.permutation([*good, *rng.normal(100, 1, 100), math.nan])
    rank = round(200 * (1 - coverage))
    assert conformal_bounds(residuals, np.empty(500), coverage) == (good[rank - 1], good[-rank])


@pytest.mark.parametrize("count", [0, 18])
def test_too_few_residuals_give_no_bounds(count):
    assert conformal_bounds(np.ones(count), np.empty(count), 0.9) == (-math.inf, math.inf)

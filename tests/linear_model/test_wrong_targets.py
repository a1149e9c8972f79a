"""Wrong targets of all sizes leave no gap above the true ones, and must not be taken for a long tail."""

import numpy as np
import pyarrow as pa
import pytest

from streamrobust.ensemble import BoostedRegressor
from streamrobust.linear_model import RobustRegressor


@pytest.mark.parametrize("share", [0.002, 0.01, 0.05])
@pytest.mark.parametrize("make", [RobustRegressor, BoostedRegressor])
def test_errors_of_all_sizes_do_not_enter_the_mean_of_a_skewed_target(make, share):
    rng = np.random.default_rng(0)
    x = rng.normal(size=8000)
    y = 2 * x + rng.exponential(size=8000)
    seen = y + (rng.random(8000) < share) * y.std() * 10 ** rng.uniform(1, 3, 8000)
    found = np.asarray(make(seed=0).predict_learn_many(pa.table({"x": x}), seen))
    assert np.mean((found - y)[3000:]) == pytest.approx(0, abs=0.25)

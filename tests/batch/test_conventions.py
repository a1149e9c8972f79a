"""The estimators on whole arrays follow scikit-learn's conventions, and refuse bad settings by name."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import check_estimator

from streamrobust import batch

LEARNERS = [
    batch.MOMRegressor(max_iter=100),
    batch.MOMClassifier(max_iter=100),
    batch.RobustRiskRegressor(max_iter=30),
    batch.RobustRiskClassifier(max_iter=30),
    batch.MOMMLPRegressor(max_iter=100, n_blocks=1),
    batch.MOMMLPClassifier(max_iter=60),
    batch.MOMKernelClassifier(max_iter=15),
]
OTHERS = [
    batch.MedianOfMeans(),
    batch.HuberOfMeans(),
    batch.MEstimator(),
    batch.ReweightedRegressor(LinearRegression(), max_iter=2),
    batch.ReweightedClassifier(LogisticRegression(solver="newton-cholesky"), max_iter=2),
    batch.ReweightedKMeans(KMeans(3), max_iter=2),
]


def name_of(estimator):
    return type(estimator).__name__


@pytest.mark.parametrize("estimator", LEARNERS + OTHERS, ids=name_of)
@pytest.mark.slow
def test_scikit_learn_checks(estimator):
    takes_numbers = {"check_fit1d": "a mean takes a sample of numbers"}
    expected = None if hasattr(estimator, "predict") else takes_numbers
    results = check_estimator(estimator, expected_failed_checks=expected, on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("estimator", LEARNERS, ids=name_of)
def test_units_change_nothing(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(201, 2))
    y = X @ (1, 2) + rng.normal(size=201)
    y = y if is_regressor(estimator) else y > 0
    raw = pd.DataFrame(X * (2.0**-400, 2.0**400), columns=["tiny", "huge"])
    plain, scaled = (
        clone(estimator).set_params(random_state=0).fit(rows, y).predict(rows) for rows in (X, raw)
    )
    np.testing.assert_allclose(scaled.astype(float), plain.astype(float), rtol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (batch.MOMRegressor(n_blocks=21), "n_blocks must be a whole number from 1 to 20"),
        (batch.MOMRegressor(contamination=0.5), "contamination"),
        (batch.MOMRegressor(step=2), "step"),
        (batch.MOMClassifier(loss="squared"), "loss must be one of 'logistic'"),
        (batch.RobustRiskRegressor(delta=0), "delta"),
        (batch.RobustRiskRegressor(rho="tukey"), "rho"),
        (batch.RobustRiskRegressor(partition="none"), "partition"),
        (batch.MOMMLPRegressor(hidden_layer_sizes=(0,)), "hidden_layer_sizes"),
        (batch.MOMKernelClassifier(kernel=lambda a, b: 1.0), "one value for each pair"),
        (batch.MOMKernelClassifier(kernel=lambda a, b: -9 - a @ b.T), "not positive definite"),
        (batch.MEstimator(beta=[1, 2, 3]), "one for each of the 2 coordinates"),
        (batch.MEstimator(beta="lepski"), "in one dimension"),
        (batch.ReweightedRegressor(KNeighborsRegressor()), "takes no sample_weight"),
        (batch.ReweightedRegressor(LinearRegression(), loss=lambda *_: 0), "one number for each row"),
    ],
)
def test_bad_settings_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2)


def test_a_missing_scikit_learn_is_named_with_its_command():
    program = "import sys; sys.modules['sklearn'] = None; import streamrobust.batch"
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[batch]"' in found.stderr

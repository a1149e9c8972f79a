"""The default learners' kernels against plain NumPy and SciPy."""

import numpy as np
import pytest
from scipy import optimize, special

from streamrobust.compiler.jit import kernel
from streamrobust.linear_model import RobustClassifier, RobustRegressor, logistic, ridge, scaler


def test_a_change_of_frame_equals_starting_in_the_new_one():
    rng, reference = np.random.default_rng(0), scaler.FieldScaler(seed=0)
    reference.resize("dense", 3)
    reference.stretch[:], reference.shift[:] = rng.uniform(0.5, 2, 3), rng.normal(size=3)
    lead, z = np.column_stack([rng.normal(size=(40, 2)), np.ones(40)]), rng.normal(size=(40, 3))
    old, new = np.hstack([lead, z]), np.hstack([lead, z * reference.stretch + reference.shift])
    products, coefficients = old.T @ old, rng.normal(size=4)
    fitted = old[:, 2:] @ coefficients
    kernel(scaler.rescale_products)(reference, products)
    kernel(scaler.rescale_coefficients)(reference, coefficients)
    np.testing.assert_allclose(np.tril(products), np.tril(new.T @ new))
    np.testing.assert_allclose(new[:, 2:] @ coefficients, fitted)


def test_ridge_matches_numpy():
    rng, state = np.random.default_rng(0), ridge.Ridge(strength=3.0, dense=4)
    rows = np.column_stack([rng.normal(size=30), np.ones(30), rng.normal(1, 2, size=(30, 4))])
    products, found = rows.T @ rows, np.empty(5)
    kernel(ridge.solve)(state, products, found)
    penalised = products[1:, 1:] + 3 * np.diag(rows[:, 1:].var(axis=0))
    np.testing.assert_allclose(found, np.linalg.solve(penalised, products[1:, 0]))
    freedom = np.trace(np.linalg.solve(penalised, products[1:, 1:]))
    assert kernel(ridge.tune)(state, products, found, 1.0) == pytest.approx(freedom)


def test_the_evidence_is_the_slope_and_the_information_of_the_likelihood_with_flips():
    rng, n = np.random.default_rng(0), 60
    z, seen, trust = rng.normal(size=(n, 2)), rng.random(n) < 0.5, rng.random(n)
    parameters = np.array([0.5, 0.8, 0.3, -1.0, 2.0])

    def chance_seen(values):
        a, b = 0.2 * values[:2] ** 2 / (1 + values[:2] ** 2)
        return a + (1 - a - b) * special.expit(values[2] + z @ values[3:])

    state = logistic.Logistic(capacity=n, classes=2, dense=2, most_flips=0.2, total=2000.0)
    state.counts[:] = 1000
    state.design[:, 3:], state.labels[:], state.trust[:] = z, seen, trust
    state.chances[:, 1] = special.expit(parameters[2] + z @ parameters[3:])
    kernel(logistic.sum_evidence)(state, n, 1, parameters)
    q, slopes = chance_seen(parameters), optimize.approx_fprime(parameters, chance_seen)
    np.testing.assert_allclose(state.gradient, trust * (seen - q) / (q * (1 - q)) @ slopes, rtol=1e-4)
    np.testing.assert_allclose(
        np.tril(state.information), np.tril(slopes.T * trust / (q * (1 - q)) @ slopes), rtol=1e-4
    )


def test_on_clean_data_the_regressor_is_close_to_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal([1013, 5], [8, 0.1], (5000, 2))
    y = X @ [0.5, -30] + 7 + rng.normal(size=5000)
    model = RobustRegressor(seed=0)
    model.learn_many(X, y)
    design = np.column_stack([X, np.ones(5000)])
    assert np.std(model.predict_many(X) - design @ np.linalg.lstsq(design, y)[0]) < 0.02
    np.testing.assert_allclose(design @ [*model.weights.values(), model.intercept], model.predict_many(X))


@pytest.mark.parametrize("classes", [2, 4])
def test_the_classifiers_weights_give_its_probabilities(classes):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(3000, 2))
    y = np.argmax(Z @ rng.normal(size=(2, classes)) + rng.gumbel(size=(3000, classes)), axis=1)
    X, model = Z * [8, 0.1] + [1013, 5], RobustClassifier(denoise=True, seed=0)
    model.learn_many(X, y)
    odds = np.array([X @ list(model.weights[k].values()) + model.intercept[k] for k in model.classes]).T
    expected = special.expit(odds) if classes == 2 else special.softmax(odds, axis=1)
    np.testing.assert_allclose(model.predict_proba_many(X), expected)

"""MOMRegressor, MOMClassifier and KernelClassifier, beyond what every estimator must do."""

import numpy as np
import pytest
from river import linear_model, preprocessing

import streamrobust
from benchmarks.papers import data
from streamrobust.datasets import Classification, Corrupted, Regression
from streamrobust.kernel import KernelClassifier
from streamrobust.linear_model import MOMClassifier, MOMRegressor

ROWS, WARM = 4000, 1000


def follow(model, stream):
    answers = []
    for x, y in stream:
        answers.append(model.predict_one(x))
        model.learn_one(x, y)
    return np.array(answers)


def on_good_rows(model, clean, **dirt):
    """Return a model's answers to the good rows after the warm-up, and which rows those are."""
    stream = Corrupted(clean, seed=0, **dirt)
    good = ~stream.spoiled() & (np.arange(ROWS) >= WARM)
    return follow(model, stream)[good], good


def test_regression_against_river():
    clean = Regression(ROWS, seed=0)

    def error(model, **dirt):
        answers, good = on_good_rows(model, clean, **dirt)
        return np.abs(answers - clean.arrays()[1][good]).mean()

    def river():
        return preprocessing.StandardScaler() | linear_model.LinearRegression()

    benchmark = error(river())
    assert error(MOMRegressor(seed=0)) < benchmark
    assert error(MOMRegressor(seed=0), leverage=0.04) < benchmark
    assert error(MOMRegressor(contamination=0.1, seed=0), targets=0.05, leverage=0.05) < benchmark
    assert error(river(), targets=0.05, leverage=0.05) > 10 * benchmark


def test_classification_against_river():
    clean = Classification(ROWS, seed=0)

    def accuracy(model, **dirt):
        answers, good = on_good_rows(model, clean, **dirt)
        return np.mean(answers == clean.arrays()[1][good])

    def river():
        return preprocessing.StandardScaler() | linear_model.LogisticRegression()

    benchmark, dirt = accuracy(river()), {"flips": 0.03, "leverage": 0.05, "cells": 0.002}
    assert accuracy(MOMClassifier(seed=0)) > benchmark - 0.01
    assert accuracy(MOMClassifier(contamination=0.2, seed=0), **dirt) > benchmark - 0.01
    assert accuracy(river(), **dirt) < benchmark - 0.05


@pytest.mark.parametrize("dirt", ["none", "one point", "flips"])
def test_two_moons_with_a_tenth_of_outliers_against_river(dirt):
    rng = np.random.default_rng(0)
    X, y = data.moons(rng, 2000, 0.2)
    bad = rng.random(2000) < 0.1
    if dirt == "one point":
        X[bad], y[bad] = (0, 5), 1
    elif dirt == "flips":
        y ^= bad
    X_test, y_test = data.moons(rng, 500, 0.2)
    X, X_test = (rows * (1000, 0.001) + (5e6, 0) for rows in (X, X_test))

    def accuracy(model):
        follow(model, ((dict(enumerate(row)), label) for row, label in zip(X.tolist(), y == 1, strict=True)))
        return np.mean([model.predict_one(dict(enumerate(row))) for row in X_test.tolist()] == y_test)

    assert accuracy(KernelClassifier(seed=0)) > 0.94
    assert accuracy(preprocessing.StandardScaler() | linear_model.LogisticRegression()) < 0.89


@pytest.mark.parametrize("aggregator", ["median", "huber", "smooth-huber"])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_each_descent_leaves_a_bad_start_and_follows_a_change(aggregator, loss):
    stream = Regression(ROWS, n_features=5, change_at=2000, seed=1)
    X, y = (np.array(values) for values in stream.arrays())
    y[:300], y[::30] = 1e12 * np.arange(300), -1e300
    model = MOMRegressor(aggregator=aggregator, loss=loss, seed=0)
    errors = np.abs(model.predict_learn_many(X, y) - stream.truth)
    assert max(errors[1200:2000].mean(), errors[3000:].mean()) < 0.3
    np.testing.assert_allclose(
        X[:9] @ list(model.weights.values()) + model.intercept, model.predict_many(X[:9])
    )


@pytest.mark.parametrize("aggregator", ["median", "huber"])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "perceptron"])
def test_each_descent_separates_three_classes(aggregator, loss):
    stream = Classification(2000, n_features=4, n_classes=3, seed=0)
    X, y = stream.arrays()
    model = MOMClassifier(aggregator=aggregator, loss=loss, seed=0)
    answers = model.predict_learn_many(X, y)
    assert np.mean((answers == stream.truth.argmax(axis=1))[WARM:]) > 0.9
    scores = [X[:50] @ list(model.weights[c].values()) + model.intercept[c] for c in range(3)]
    np.testing.assert_array_equal(np.argmax(scores, axis=0), model.predict_many(X[:50]))


def test_targets_at_the_edge_of_the_floats_give_finite_predictions():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)), rng.choice([-1.7e308, 1.7e308], 200)
    assert np.isfinite(MOMRegressor(seed=0).predict_learn_many(X, y)).all()


def test_a_rare_class_is_not_taken_for_outliers():
    rng = np.random.default_rng(0)
    y = rng.random(ROWS) < 0.02
    answers = MOMClassifier(seed=0).predict_learn_many(rng.normal(size=(ROWS, 2)) + 3 * y[:, None], y)
    right = (answers == y)[WARM:]
    assert right[y[WARM:]].mean() > 0.75
    assert right.mean() > 0.99


def test_a_leverage_cluster_that_the_model_could_serve_does_not_hold_it():
    rng = np.random.default_rng(0)
    X, y = data.moons(rng, 3000, 0.2, outliers=300)
    order, (X_test, y_test) = rng.permutation(3000), data.moons(rng, 1000, 0.1)
    model = MOMClassifier(contamination=0.2, seed=0)
    model.learn_many(X[order], y[order])
    assert np.mean(model.predict_many(X_test) == y_test) > 0.86


def test_the_default_ridge_steadies_many_fields_and_spares_an_exact_fit():
    stream = Regression(2000, n_features=150, noise=4, seed=0)
    default, none = (
        np.abs(MOMRegressor(ridge=ridge, seed=0).predict_learn_many(*stream.arrays()) - stream.truth)[
            WARM:
        ].mean()
        for ridge in (None, 0)
    )
    assert default < 0.85 * none
    exact = Regression(1000, n_features=3, noise=0, seed=0)
    assert MOMRegressor(seed=0).predict_learn_many(*exact.arrays())[-1] == pytest.approx(
        exact.truth[-1], abs=1e-3
    )


@pytest.mark.parametrize("aggregator", ["median", "huber"])
def test_outliers_have_the_lowest_depth_and_asking_changes_nothing(aggregator):
    model = MOMRegressor(aggregator=aggregator, seed=0)
    assert model.depths() == []
    events = [(x, y + 500 * (i % 40 == 0)) for i, (x, y) in enumerate(Regression(1000, n_features=3, seed=0))]
    follow(model, events)
    before, depths = streamrobust.dumps(model), model.depths()
    assert streamrobust.dumps(model) == before
    assert sorted(event.position for event in depths) == list(range(488, 1000))
    assert all((event.x, event.y) == events[event.position] for event in depths)
    assert {event.position for event in depths[:20]} >= set(range(520, 1000, 40))
    if aggregator == "median":
        assert sum(event.depth for event in depths) == pytest.approx(6, abs=0.2)


def test_depths_give_back_labels_and_leave_out_missing_values():
    model = KernelClassifier(seed=0)
    model.learn_one({"a": 1.5, "b": None}, "cat")
    model.learn_one({"c": 2.5}, ("dog", 2))
    found = sorted(model.depths(), key=lambda event: event.position)
    assert [(event.x, event.y) for event in found] == [
        ({"a": 1.5}, "cat"),
        ({"a": 0, "b": 0, "c": 2.5}, ("dog", 2)),
    ]


def test_the_commonest_fields_keep_their_slopes_when_others_are_dropped():
    model, rng = MOMRegressor(interval=16, seed=0), np.random.default_rng(0)
    for i, value in enumerate(rng.normal(size=1100).tolist()):
        names = range(i, i + 20) if i % 50 == 0 else ()
        model.learn_one(dict.fromkeys(names, 1) | ({"z": value} if i else {}), 3 * value)
    assert len(model.weights) <= 256
    assert model.weights["z"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregator": "mean"},
        {"loss": "squared"},
        {"n_blocks": 513},
        {"step": 2},
        {"interval": 0},
        {"n_waves": 0},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=f"^{next(iter(settings))} must be"):
        KernelClassifier(**settings)

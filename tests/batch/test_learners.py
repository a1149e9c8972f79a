import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

from benchmarks.papers import data
from streamrobust import batch

SLOPES = np.array([3.0, -2.0, 1.0, 0.0])


def regression(rows=600, outliers=0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 1)) + 0.2 * rng.normal(size=(rows, 4))  # correlated at 0.96
    y = X @ SLOPES + 7 + rng.normal(0, 0.3, rows)
    X[:outliers], y[:outliers] = 9, -300
    return X, y


def distance_from_truth(model):
    X, _ = regression(seed=1)
    return np.sqrt(np.mean((model.predict(X) - X @ SLOPES - 7) ** 2))


def seeded(model):
    return clone(model).set_params(random_state=0)


@pytest.mark.parametrize(
    "model",
    [
        batch.MOMRegressor(),
        batch.RobustRiskRegressor(),
        batch.RobustRiskRegressor(rho="smooth-huber"),
        batch.RobustRiskRegressor(partition="fixed"),
        batch.RobustRiskRegressor(burn_in=10),
        batch.RobustRiskRegressor(delta=1.0),
        batch.RobustRiskRegressor(two_step=True),
        batch.ReweightedRegressor(LinearRegression()),
        batch.ReweightedRegressor(LinearRegression(), weighting="mom"),
    ],
    ids=repr,
)
def test_regressors_resist_a_leverage_cluster(model):
    X, y = regression(outliers=25)
    assert distance_from_truth(seeded(model).fit(X, y)) < 0.12
    assert distance_from_truth(LinearRegression().fit(X, y)) > 10


@pytest.mark.parametrize("kind", [batch.MOMRegressor, batch.RobustRiskRegressor])
def test_outliers_at_the_edge_of_the_floats_have_no_depth(kind):
    X, y = regression()
    X[:5], y[5:10] = 1e308, -1e308
    model = kind(random_state=0).fit(X, y)
    assert distance_from_truth(model) < 0.12
    assert model.depth_[:10].max() == 0 < np.median(model.depth_)


def test_one_block_gives_ridge_regression_and_logistic_regression():
    X, y = regression(rows=201)
    scale = np.median(np.abs(X - np.median(X, axis=0)), axis=0) * 1.482602218505602
    ours = batch.RobustRiskRegressor(n_blocks=1, ridge=0.1).fit(X, y)
    np.testing.assert_allclose(ours.coef_ * scale, Ridge(0.1 * 201).fit(X / scale, y).coef_, atol=1e-6)
    for labels in (y > 7, np.digitize(y, (6, 8))):
        ours = batch.MOMClassifier(n_blocks=1, per_class=False, ridge=0.01).fit(X, labels)
        theirs = LogisticRegression(C=1 / (2 * 0.01 * 201), tol=1e-10).fit(X / scale, labels)
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X / scale), atol=1e-4)


def test_fixed_blocks_select_the_same_rows_and_fresh_ones_do_not():
    X, y = regression(outliers=25)
    fixed, fresh = (
        batch.RobustRiskRegressor(partition=p, random_state=0).fit(X, y) for p in ("fixed", "fresh")
    )
    assert np.mean(np.isin(fixed.depth_, (0, 1))) > 0.9
    assert np.mean(np.isin(fresh.depth_, (0, 1))) < 0.1


def test_the_second_step_stays_within_the_excess_allowed():
    X, y = regression()
    free, held, tight = (
        batch.RobustRiskRegressor(two_step=True, max_excess=excess, random_state=0).fit(X, y).coef_
        for excess in (1e9, 0, 1e-12)
    )
    np.testing.assert_allclose(held, tight, atol=1e-6)
    assert np.abs(free - held).max() > 0.01


@pytest.mark.parametrize(
    "model",
    [
        *(batch.MOMClassifier(loss=loss) for loss in ("logistic", "hinge", "perceptron")),
        *(batch.RobustRiskClassifier(loss=loss) for loss in ("logistic", "hinge")),
        batch.RobustRiskClassifier(two_step=True),
        batch.ReweightedClassifier(LogisticRegression()),
        batch.ReweightedClassifier(LogisticRegression(), weighting="mom"),
        batch.ReweightedClassifier(LinearSVC()),
    ],
    ids=repr,
)
def test_classifiers_resist_a_leverage_cluster(model):
    rng = np.random.default_rng(0)
    train, test = data.blobs(rng, 1200, outliers=30), data.blobs(rng, 4000)
    assert seeded(model).fit(*train).score(*test) > 0.87 > LogisticRegression().fit(*train).score(*test)


def test_a_rare_class_is_learned_only_within_its_own_blocks():
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 50 == 0
    X = rng.normal(size=(2000, 2)) + 3 * y[:, None]
    apart, mixed = (batch.MOMClassifier(per_class=own, random_state=0).fit(X, y) for own in (True, False))
    assert apart.score(X[y], y[y]) > 0.8 > 0.2 > mixed.score(X[y], y[y])
    assert apart.score(X, y) > 0.98


@pytest.mark.parametrize(
    "model",
    [
        batch.MOMMLPClassifier(n_blocks=41, max_iter=1000),
        batch.MOMKernelClassifier(n_blocks=41),
        batch.MOMKernelClassifier(fast=True, n_blocks=5),
    ],
    ids=repr,
)
def test_curved_boundaries_with_outliers(model):
    rng = np.random.default_rng(0)
    train, test = data.moons(rng, 600, 0.15, outliers=15), data.moons(rng, 1000, 0.1)
    assert seeded(model).fit(*train).score(*test) > 0.95


def test_one_block_gives_kernel_logistic_regression():
    X, y = data.moons(np.random.default_rng(0), 61, 0.3)
    options = {"n_blocks": 1, "per_class": False, "ridge": 0.01, "kernel": lambda a, b: a @ b.T}
    Z = (X - np.median(X, axis=0)) / np.median(np.abs(X - np.median(X, axis=0)), axis=0) / 1.482602218505602
    Z = np.column_stack([Z, np.ones(61)])
    exact = LogisticRegression(C=1 / (2 * 0.01 * 61), fit_intercept=False, tol=1e-10).fit(Z, y)
    for fast in (False, True):
        found = batch.MOMKernelClassifier(fast=fast, **options).fit(X, y).decision_function(X)
        np.testing.assert_allclose(found, exact.decision_function(Z), atol=5e-3)


@pytest.mark.parametrize(
    "model",
    [batch.MOMMLPRegressor(), batch.ReweightedRegressor(DecisionTreeRegressor(min_samples_leaf=12))],
    ids=repr,
)
def test_a_curve_with_wrong_targets(model):
    X = np.linspace(-3, 3, 500)[:, None]
    y = np.sin(X[:, 0]) + 1000 * (np.arange(500) % 25 == 0)
    assert np.abs(seeded(model).fit(X, y).predict(X) - np.sin(X[:, 0])).mean() < 0.08


@pytest.mark.parametrize("weighting", ["huber", "mom"])
def test_outliers_capture_no_centre(weighting):
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [6, 0], [0, 6]])
    X = np.vstack([centres[np.arange(300) % 3] + rng.normal(0, 0.5, (300, 2)), rng.normal(200, 1, (12, 2))])
    ours = batch.ReweightedKMeans(KMeans(3, n_init=3), weighting=weighting, random_state=0).fit(X)

    def worst_gap(model):
        return np.linalg.norm(centres[:, None] - model.cluster_centers_, axis=2).min(axis=1).max()

    assert worst_gap(ours) < 0.2 < 2 < worst_gap(KMeans(3, random_state=0).fit(X))


def test_the_median_of_the_folds():
    X, y = regression(rows=90, outliers=2)
    errors = [
        np.mean((LinearRegression().fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2)
        for train, test in KFold(9).split(X)
    ]
    found = batch.median_cross_val_score(LinearRegression(), X, y, cv=9, scoring="neg_mean_squared_error")
    assert -found == pytest.approx(np.median(errors))


def test_a_search_by_the_median_picks_the_robust_model_and_one_by_the_mean_does_not():
    X, y = regression(rows=90)
    X[::30], y[::30] = 9, -300
    model, grid = batch.RobustRiskRegressor(max_iter=30, random_state=0), {"n_blocks": [1, 15]}
    for refit, chosen in ((batch.best_median, 15), (True, 1)):
        search = GridSearchCV(model, grid, cv=9, scoring="neg_mean_squared_error", refit=refit)
        assert search.fit(X, y).best_params_ == {"n_blocks": chosen}

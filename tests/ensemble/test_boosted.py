import numpy as np
import pyarrow as pa
import pytest

from streamrobust import dumps
from streamrobust.ensemble import BoostedClassifier, BoostedRegressor
from streamrobust.linear_model import RobustRegressor

ROWS = 5000
LATE = slice(-1500, None)


def curved(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return rng, X, X[:, 0] * X[:, 1] + 2 * np.sin(2 * X[:, 2])


def error(found, truth, rows=LATE):
    return np.abs(found - truth)[rows].mean()


def test_it_fits_curves_and_loses_little_to_dirt():
    rng, X, truth = curved()
    y = truth + 0.3 * rng.normal(size=ROWS)
    clean = error(BoostedRegressor(seed=0).predict_learn_many(X, y), truth)
    wrong, spiked = rng.random((2, ROWS)) < 0.05
    X[spiked, 3] = 1e9
    model = BoostedRegressor(seed=0)
    dirty = error(model.predict_learn_many(X, y + 1000 * wrong), truth)
    assert dirty < 1.15 * clean < 0.3 * error(RobustRegressor(seed=0).predict_learn_many(X, y), truth)
    assert (model.n_learned, model.n_downweighted) == (ROWS, pytest.approx(wrong.sum(), rel=0.3))
    assert list(model.importances)[-1] == 3
    assert sum(model.importances.values()) == pytest.approx(1)


def test_on_linear_data_it_is_close_to_the_linear_learner():
    rng, X, _ = curved(1500)
    y = X @ [1, 2, -1, 0] + rng.normal(size=1500)
    boosted, linear = (
        error(kind(seed=0).predict_learn_many(X, y), y, slice(100, None))
        for kind in (BoostedRegressor, RobustRegressor)
    )
    assert boosted < 1.03 * linear


def test_texts_are_categories_in_bounded_memory_and_in_any_batch():
    rng = np.random.default_rng(0)
    shop, effects = rng.integers(300, size=ROWS), rng.normal(0, 3, 300)
    size = np.where(rng.random(ROWS) < 0.1, None, rng.normal(size=ROWS))
    table = pa.table({"shop": [f"s{i}" for i in shop], "id": [f"id{i}" for i in range(ROWS)], "size": size})
    truth = effects[shop] + 5 * (size == None)  # noqa: E711
    batched, looped = BoostedRegressor(seed=0), BoostedRegressor(seed=0)
    found = batched.predict_learn_many(table, y := truth + 0.3 * rng.normal(size=ROWS))
    assert error(found, truth) < 0.4 * error(truth.mean(), truth)
    for event, target in zip(table.to_pylist(), y, strict=True):
        looped.learn_one(event, target)
    assert dumps(looped) == dumps(batched)
    looped.learn_many(table.set_column(1, "id", pa.array(f"new{i}" for i in range(ROWS))), y)
    assert len(dumps(looped)) < len(dumps(batched)) + 100


@pytest.mark.parametrize("kind", [BoostedRegressor, BoostedClassifier])
def test_thousands_of_categories_are_learned_and_columns_of_noise_are_not_important(kind):
    rng, rows = np.random.default_rng(0), 16_000
    shop, size = rng.integers(2000, size=rows), rng.normal(size=rows)
    texts = {"shop": shop, "till": rng.integers(300, size=rows), "id": range(rows)}
    table = pa.table({name: [f"x{i}" for i in codes] for name, codes in texts.items()} | {"size": size})
    truth = 2 * rng.normal(size=2000)[shop] + 1.5 * size
    y, model = truth + rng.normal(size=rows), kind(seed=0)
    if kind is BoostedRegressor:
        assert error(model.predict_learn_many(table, y), truth) < 0.6  # 1.6 without the shops
    else:
        assert (model.predict_learn_many(table, y > 0) == (truth > 0))[LATE].mean() > 0.81  # 0.71 without
    assert model.importances["till"] + model.importances["id"] < 0.03
    assert min(model.importances["shop"], model.importances["size"]) > 0.2


def test_a_classifier_with_a_horizon_does_not_lean_on_the_latest_labels():
    X, y = np.random.default_rng(0).normal(size=(3000, 2)), np.arange(3000) // 20 % 2
    prompt, late = (
        (BoostedClassifier(horizon=horizon, seed=0).predict_learn_many(X, y) == y)[LATE].mean()
        for horizon in (0, 24)
    )
    assert late < 0.6 < 0.8 < prompt


def test_many_classes_with_wrong_labels():
    rng, X, truth = curved()
    labels = np.digitize(truth, [-2, -1, 0, 1, 2])
    seen = np.where(rng.random(ROWS) < 0.1, rng.integers(6, size=ROWS), labels)
    clean, dirty = (
        (BoostedClassifier(seed=0).predict_learn_many(X, y) == labels)[LATE].mean() for y in (labels, seen)
    )
    assert dirty > clean - 0.06 > 0.6


@pytest.mark.parametrize("kind", [BoostedRegressor, BoostedClassifier])
def test_it_follows_a_change_of_regime_and_ignores_a_burst(kind):
    _, X, truth = curved(12_000)
    truth[9000:] *= -1
    seen = np.where(np.arange(12_000) // 100 == 60, -truth, truth)
    truth, seen = (1.0 * (y > 0) if kind is BoostedClassifier else y for y in (truth, seen))
    found = kind(seed=0).predict_learn_many(X, seen)
    found, usual = np.r_[0, found[1:]].astype(float), error(np.r_[0, found[1:]], truth, slice(5000, 6000))
    assert error(found, truth, slice(6200, 7000)) < 1.6 * usual
    assert error(found, truth, slice(11_000, None)) < 2 * usual


def test_intervals_widen_where_the_noise_does():
    rng, X, truth = curved(8000)
    is_loud = X[:, 3] > 0
    y, model = truth + rng.normal(size=8000) * np.where(is_loud, 3, 0.5), BoostedRegressor(seed=0)
    model.learn_many(X[:6000], y[:6000])
    lower, upper = model.predict_interval_many(X[6000:]).T
    inside, is_loud = (lower <= y[6000:]) & (y[6000:] <= upper), is_loud[6000:]
    assert [inside[is_loud].mean(), inside[~is_loud].mean()] == pytest.approx([0.9, 0.9], abs=0.06)
    assert model.predict_interval_one(dict(enumerate(X[6000]))) == (lower[0], upper[0])


@pytest.mark.parametrize("kind", [BoostedRegressor, RobustRegressor])
def test_the_mean_gets_the_total_of_claims_right_among_sentinels(kind):
    rng, X, _ = curved(30_000)
    y = rng.lognormal(6, 0.8, 30_000) * (rng.random(30_000) < 0.05 + 0.1 * (X[:, 0] > 0))
    seen, late = np.where(rng.random(30_000) < 0.01, 1e9, y), slice(6000, None)
    for estimate in ("auto", "mean"):
        found = kind(estimate=estimate, seed=0).predict_learn_many(X, seen)
        assert found[late].sum() == pytest.approx(y[late].sum(), rel=0.06)
        assert found.min() >= 0
    assert kind(estimate="typical", seed=0).predict_learn_many(X, seen)[late].sum() < 0.1 * y[late].sum()


@pytest.mark.parametrize("kind", [BoostedRegressor, RobustRegressor])
def test_a_horizon_keeps_intervals_honest_when_targets_come_late(kind):
    rng, X, _ = curved(4000)
    wander = np.convolve(rng.normal(size=4000), 0.95 ** np.arange(100))[:4000]
    events, y = [dict(enumerate(row)) for row in X.tolist()], X[:, 0] + wander

    def covered(model):
        inside = []
        for i in range(24, 4000):
            model.learn_one(events[i - 24], y[i - 24])
            low, high = model.predict_interval_one(events[i])
            inside.append(low <= y[i] <= high)
        return np.mean(inside[1000:])

    assert covered(kind(seed=0)) < 0.7 < 0.83 < covered(kind(horizon=24, seed=0)) < 0.95


def test_a_model_of_ten_fields_takes_under_two_megabytes():
    X, model = np.random.default_rng(0).normal(size=(9000, 10)), BoostedRegressor(seed=0)
    model.learn_many(X, X[:, 0] ** 2)
    states = [*model._state._tree(), *model._linear._state._tree()]
    assert (
        sum(it.nbytes for state in states for it in vars(state).values() if isinstance(it, np.ndarray)) < 2e6
    )

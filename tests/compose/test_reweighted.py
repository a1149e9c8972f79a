import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import base, datasets, evaluate, facto, linear_model, metrics, optim, preprocessing, tree

import streamrobust
from streamrobust.compose import Reweighted
from streamrobust.datasets import Classification, Corrupted, Regression

both_weightings = pytest.mark.parametrize("weighting", ["huber", "mom"])


class Notes(base.Regressor):
    """Predicts 0, and notes what it is taught."""

    def __init__(self):
        self.weights = {}

    def predict_one(self, x):
        return 0.0

    def learn_one(self, x, y, w=1.0):
        self.weights[x["row"]] = w


class NotesWithoutWeights(Notes):
    def learn_one(self, x, y):
        super().learn_one(x, y)


class NotesOfLabels(base.Classifier):
    __init__, learn_one = Notes.__init__, Notes.learn_one

    def predict_proba_one(self, x):
        return {False: 0.999, True: 0.001}


def weights(targets, kind=Notes, **settings):
    model = Reweighted(kind(), seed=0, **settings)
    for row, y in enumerate(targets):
        model.learn_one({"row": row}, y)
    return np.array([model.model.weights.get(row, 0.0) for row in range(len(targets))])


def test_huber_weights_equal_a_plain_version():
    y = np.random.default_rng(0).standard_cauchy(300)
    usual = np.array([np.median(abs(y[max(0, row - 49) : max(10, row + 1)])) for row in range(300)])
    plain = np.minimum(1, (3 * usual / y) ** 2)
    assert weights(y, window=50) == pytest.approx(np.where(plain < 0.01, 0, plain))


@pytest.mark.parametrize("error", [1.0, 2.3, 2.5, 4.0])
def test_mom_weights_equal_a_plain_simulation(error):
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(size=2000), error)
    blocks = rng.choice(y**2, (100_000, 3))
    limit, others = np.median(blocks.sum(axis=1)) + 9 * np.median(y**2), blocks[:, 1:].sum(axis=1)
    plain = np.mean(others + error**2 <= limit) / np.mean(others <= limit)
    assert weights(y, weighting="mom", window=2001)[-1] == pytest.approx(plain, abs=0.1)


def ratings():
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(2, 10, 2))
    return [
        ({"user": f"u{u}", "item": f"i{i}"}, float(3 + users[u] @ items[i] + rng.normal(0, 0.3)))
        for u, i in rng.integers(10, size=(2000, 2))
    ]


def friedman():
    return [({j: x[j] - 0.5 for j in range(5)}, y) for x, y in datasets.synth.Friedman(seed=0).take(2000)]


def factorisation_machine():
    return facto.FMRegressor(3, weight_optimizer=optim.SGD(0.02), latent_optimizer=optim.SGD(0.05), seed=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the plain machine diverges
@pytest.mark.parametrize(
    ("make", "stream"), [(tree.HoeffdingTreeRegressor, friedman), (factorisation_machine, ratings)]
)
def test_regressors_against_river_clean_and_dirty(make, stream):
    clean = stream()
    dirty = Corrupted(clean, targets=0.1, seed=0)

    def error(model, rows):
        for x, y in rows:
            model.learn_one(x, y)
        return np.mean([abs(model.predict_one(x) - y) for x, y in clean[:300]])

    best = error(make(), clean)
    assert not error(make(), dirty) < 10 * best
    for weighting in ("huber", "mom"):
        assert error(Reweighted(make(), weighting=weighting, seed=0), clean) < 1.1 * best
        assert error(Reweighted(make(), weighting=weighting, seed=0), dirty) < 1.1 * best


def test_a_classifier_against_river_clean_and_dirty():
    clean = Classification(3000, n_features=4, seed=0)
    dirty, truth = Corrupted(clean, flips=0.1, seed=0), clean.truth[:300, 1]

    def error(wrap, rows):
        model = preprocessing.StandardScaler() | wrap(linear_model.LogisticRegression(optim.SGD(0.05)))
        for x, y in rows:
            model.learn_one(x, y)
        return np.mean(abs([model.predict_proba_one(x)[True] for x, _ in clean.take(300)] - truth))

    def mom(model):
        return Reweighted(model, weighting="mom", seed=0)

    assert error(Reweighted, clean) < error(lambda model: model, clean) + 0.01
    assert error(Reweighted, dirty) < 0.9 * error(lambda model: model, dirty)
    assert error(mom, dirty) < 0.5 * error(lambda model: model, dirty)


def test_a_model_without_weights_learns_an_event_with_its_weight_for_a_chance():
    y = np.tile([1.0, 1.0, 1.0, 6.0], 500)
    assert set(weights(y)[3::4]) == {0.25}
    learned = weights(y, NotesWithoutWeights)
    assert learned[3::4].mean() == pytest.approx(0.25, abs=0.05)
    assert learned[::4].all()


@both_weightings
def test_a_rare_class_is_judged_by_its_own_losses(weighting):
    y = np.arange(2000) % 50 == 0
    assert weights(y.tolist(), NotesOfLabels, weighting=weighting)[y].min() > 0.9


@both_weightings
def test_a_first_spike_is_not_learned_and_a_lasting_change_is(weighting):
    rng = np.random.default_rng(0)
    found = weights([1e308, *rng.normal(size=599), *rng.normal(1000, 1, 400)], weighting=weighting)
    assert found[0] == 0
    assert found[1:600].mean() > 0.9
    assert not found[600:680].any()
    assert found[900:].min() > 0.9


@both_weightings
@pytest.mark.parametrize("unit", [1e-300, 1e304])
def test_units_change_nothing(weighting, unit):
    y = np.random.default_rng(0).standard_t(2, 200)
    assert weights(y * unit, weighting=weighting) == pytest.approx(weights(y, weighting=weighting))


@both_weightings
def test_constants_have_full_weight_and_missing_targets_none(weighting):
    for constant in (0.0, 1e308):
        found = weights([constant, None, math.nan, -math.inf] * 20, weighting=weighting)
        assert found.tolist() == [1, 0, 0, 0] * 20


def test_a_given_weight_multiplies_and_reaches_the_end_of_a_pipeline():
    model = Reweighted(preprocessing.OneHotEncoder() + (lambda x: x) | (notes := Notes()))
    for row in range(12):
        model.learn_one({"row": row}, 1.0, w=row)
    assert notes.weights == {row: row for row in range(1, 12)}


def test_river_takes_it_for_what_it_wraps():
    regressor = preprocessing.StandardScaler() | Reweighted(linear_model.LinearRegression())
    assert evaluate.progressive_val_score(Regression(2000, seed=0), regressor, metrics.MAE()).get() < 2
    classifier = Reweighted(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    assert evaluate.progressive_val_score(datasets.Phishing(), classifier, metrics.LogLoss()).get() < 0.5
    assert not metrics.MAE().works_with(classifier)
    with pytest.raises(TypeError, match="regressor or classifier"):
        Reweighted(preprocessing.StandardScaler())


@pytest.mark.parametrize("kind", [pa.table, pd.DataFrame, pl.DataFrame])
def test_a_batch_equals_the_loop(kind):
    y, model = np.random.default_rng(0).standard_cauchy(50), Reweighted(Notes())
    model.learn_many(kind({"row": range(50), "note": ["text"] * 50}), pa.array(y))
    assert [model.model.weights.get(row, 0.0) for row in range(50)] == weights(y).tolist()


@pytest.mark.parametrize("cut", [5, 100])
def test_a_pickled_copy_goes_on_alike_and_dumps_names_the_inner_model(cut):
    rows = list(Corrupted(friedman()[:200], targets=0.1, seed=0))
    model = Reweighted(tree.HoeffdingTreeRegressor(), weighting="mom", seed=0)
    for x, y in rows[:cut]:
        model.learn_one(x, y)
    copy = pickle.loads(pickle.dumps(model))
    for x, y in rows[cut:]:
        model.learn_one(x, y)
        copy.learn_one(x, y)
        assert copy.predict_one(x) == model.predict_one(x)
    with pytest.raises(TypeError, match="HoeffdingTreeRegressor"):
        streamrobust.dumps(model)

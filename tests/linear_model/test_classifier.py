import numpy as np
import pytest
from river import datasets as real
from river import feature_extraction, linear_model, preprocessing
from sklearn.datasets import load_iris
from sklearn.metrics import average_precision_score

from streamrobust import datasets, dumps, loads
from streamrobust.ensemble import BoostedClassifier
from streamrobust.linear_model import RobustClassifier

ROWS = 8000


def prequential(model, events):
    found = []
    for x, y in events:
        found.append(model.predict_one(x))
        model.learn_one(x, y)
    return np.array(found, object)


def excess_error(guesses, stream, rows):
    """Return how much more often these guesses are wrong than the best possible ones."""
    truth = stream.truth[rows]
    return np.mean(truth.max(axis=1) - truth[np.arange(len(truth)), guesses[rows].astype(int)])


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("damage", [{}, {"flips": 0.2}, {"leverage": 0.15}, {"cells": 0.01}], ids=str)
def test_it_is_near_the_best_possible_and_ahead_of_river(classes, damage):
    stream = datasets.Classification(ROWS, n_classes=classes, seed=0)
    dirty = datasets.Corrupted(stream, **damage, seed=0)
    good = ~dirty.spoiled() & (np.arange(ROWS) >= 3000)
    last = linear_model.LogisticRegression() if classes == 2 else linear_model.SoftmaxRegression()
    models = RobustClassifier(seed=0), preprocessing.StandardScaler() | last
    ours, theirs = (excess_error(prequential(model, dirty), stream, good) for model in models)
    assert ours < min(0.003 * classes, theirs)


def chances_where_sure(kind):
    """Return the mean chance, by default and denoised, where the labels are true 4 times in 5."""
    stream = datasets.Classification(20_000, seed=1)
    X, y = datasets.Corrupted(stream, flips=0.2, seed=1).arrays()
    for model in (kind(seed=0), kind(denoise=True, seed=0)):
        found = model.predict_proba_learn_many(X, y)[10_000:, model.classes.index(True)]
        yield found[stream.truth[10_000:, 1] > 0.99].mean()


def test_probabilities_are_those_of_the_seen_label_unless_denoised():
    assert list(chances_where_sure(RobustClassifier)) == pytest.approx([0.8, 0.99], abs=0.02)
    seen, denoised = chances_where_sure(BoostedClassifier)  # the trees put few labels down to flips
    assert 0.75 < seen < min(denoised, 0.85)


def test_a_rare_class_is_not_taken_for_outliers():
    stream = datasets.Classification(20_000, rare=0.01, seed=2)
    (X, y), model = stream.arrays(), RobustClassifier(seed=0)
    found = model.predict_proba_learn_many(X, y)[5000:, model.classes.index(True)]
    best = average_precision_score(y[5000:], stream.truth[5000:, 1])
    assert average_precision_score(y[5000:], found) > 0.9 * best
    assert found.mean() == pytest.approx(0.01, rel=0.3)


def test_a_rare_class_is_learned_when_half_of_its_labels_are_flips():
    ratios = []
    for seed in range(12):
        stream = datasets.Classification(10_000, rare=0.01, seed=seed)
        (X, y), model = stream.arrays(), RobustClassifier(seed=0)
        seen = y ^ (np.random.default_rng(100 + seed).random(len(y)) < 0.01)
        found = model.predict_proba_learn_many(X, seen)[3000:, model.classes.index(True)]
        ours, best = (average_precision_score(y[3000:], p) for p in (found, stream.truth[3000:, 1]))
        ratios.append(ours / best)
    assert np.mean(ratios) > 0.85


def test_it_follows_a_change_of_regime():
    stream = datasets.Classification(ROWS, change_at=4000, seed=3)
    guesses = RobustClassifier(seed=0).predict_learn_many(*stream.arrays())
    assert excess_error(guesses, stream, slice(5000, None)) < 0.006


@pytest.mark.parametrize("share", [0.3, 0.02])
def test_a_late_class_is_learned_even_where_another_was_certain(share):
    rng = np.random.default_rng(0)
    y = np.where(
        (np.arange(20_000) >= 10_000) & (rng.random(20_000) < share), 2, rng.integers(2, size=20_000)
    )
    X = np.array([[-2, 0], [2, 0], [5, 4]])[y] + rng.normal(size=(20_000, 2))
    right = RobustClassifier(seed=0).predict_learn_many(X, y) == y
    assert right[y == 2][60:].mean() > 0.8
    assert right[10_000:][y[10_000:] < 2].mean() > 0.96


def test_junk_labels_and_a_burst_do_no_lasting_harm():
    X = np.random.default_rng(0).normal(size=(6000, 5))
    truth = (3 * X[:, 0] + X[:, 1] > 0).astype(int)
    y = truth.copy()
    y[2000:2200], y[4000:4020] = 1 - y[2000:2200], np.arange(2, 22)
    right = RobustClassifier(seed=0).predict_learn_many(X, y) == truth
    assert right[2400:].reshape(-1, 400).mean(axis=1).min() > 0.96


@pytest.mark.parametrize("seed", range(4))
def test_no_class_is_explained_away_early_on(seed):
    segments = list(real.ImageSegments())
    for X, y in (
        load_iris(return_X_y=True),
        ([list(x.values()) for x, _ in segments], [y for _, y in segments]),
    ):
        order = np.random.default_rng(seed).permutation(len(y))
        X, y = np.array(X)[order], np.array(y)[order]
        assert (RobustClassifier(seed=0).predict_learn_many(X, y) == y)[len(y) // 5 :].mean() > 0.9


def test_text_with_flipped_labels_beside_rivers_logistic_regression():
    stream, words = datasets.Text(ROWS, seed=0), feature_extraction.TFIDF(on="text")
    truth, events = np.array([y for _, y in stream]), []
    for x, y in datasets.Corrupted(stream, flips=0.1, seed=0):
        words.learn_one(x)
        events.append((words.transform_one(x), y))
    models = RobustClassifier(seed=0), linear_model.LogisticRegression()
    ours, theirs = ((prequential(model, events) == truth)[ROWS // 2 :].mean() for model in models)
    assert ours > max(0.66, theirs)
    copy = loads(dumps(models[0]))
    assert prequential(copy, events[:300]).tolist() == prequential(models[0], events[:300]).tolist()
    assert dumps(copy) == dumps(models[0])


def test_it_says_nothing_before_a_label_and_is_sure_of_a_single_one():
    model = RobustClassifier()
    assert (model.predict_one({"a": 1}), model.predict_proba_one({"a": 1}), model.weights) == (None, {}, {})
    model.learn_one({"a": 1}, ("any", "label"))
    assert model.predict_proba_one({"a": 2}) == {("any", "label"): 1.0}


def test_too_many_classes_are_refused_and_change_nothing():
    model = RobustClassifier(seed=0)
    before = dumps(model)
    with pytest.raises(ValueError, match="limit of 256 classes"):
        model.learn_many(np.ones((300, 1)), np.arange(300))
    assert dumps(model) == before


@pytest.mark.parametrize("deviations", [30, 300, -1e6])
def test_a_rare_class_that_lies_far_out_is_not_taken_for_broken_cells(deviations):
    rng = np.random.default_rng(0)
    X, rare = rng.normal(size=(ROWS, 3)), rng.random(ROWS) < 0.02
    X[:, 0] += deviations * rare
    guesses = RobustClassifier(seed=0).predict_learn_many(X, rare)
    assert np.sum((guesses != rare)[1000:]) <= 3


def test_a_class_in_the_tail_of_a_skewed_field_is_learned():
    X = np.random.default_rng(0).lognormal(0, 2, (ROWS, 3))
    large = X[:, 0] > 50
    guesses = RobustClassifier(seed=0).predict_learn_many(X, large)
    assert np.mean((guesses != large)[1000:]) < 0.2 * large.mean()

import math

import numpy as np
import pytest
from river import base, linear_model, metrics, model_selection, optim, preprocessing
from scipy.special import expit, logit

import streamrobust
from streamrobust.datasets import Classification, Corrupted, Regression
from streamrobust.linear_model import RobustRegressor
from streamrobust.model_selection import TournamentClassifier, TournamentRegressor


class Reads(base.Regressor):
    """Predicts what one field says."""

    def __init__(self, field):
        self.field = field

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return x[self.field]


class ReadsProbability(base.Classifier):
    __init__, learn_one = Reads.__init__, Reads.learn_one

    def predict_proba_one(self, x):
        return {False: 1 - x[self.field], True: x[self.field]}


def leaders(make, predictions, y, **settings):
    kind = ReadsProbability if make is TournamentClassifier else Reads
    selector, found = make([kind(name) for name in predictions], **settings), []
    for *row, target in zip(*(column.tolist() for column in [*predictions.values(), y]), strict=True):
        selector.learn_one(dict(zip(predictions, row, strict=True)), target)
        found.append((selector.best_model or selector.models[0]).field)
    return found


def plain_home(values):
    blocks = min(8, len(values))
    means = np.array([part.mean() for part in np.split(values, np.arange(1, blocks) * len(values) // blocks)])
    centre = np.median(means)
    beta = 1.345 * 1.4826022185 * np.median(abs(means - centre))
    for _ in range(60):
        centre += np.clip(means - centre, -beta, beta).mean()
    return centre


def plain_noisy_log_losses(p, y):
    rates = 0.2 * np.bincount(y, minlength=2) / len(y)
    for _ in range(20):
        at_random = rates[y] / (rates[y] + (1 - rates.sum()) * p)
        rates = np.bincount(y, at_random, minlength=2) / len(y)
        rates *= min(1, 0.2 / rates.sum())
    return -np.log(rates[y] + (1 - rates.sum()) * p)


@pytest.mark.parametrize("make", [TournamentRegressor, TournamentClassifier])
def test_the_lead_changes_as_in_a_plain_version(make):
    rng = np.random.default_rng(0)
    P, classifier = rng.random((3, 100)), make is TournamentClassifier
    y = (rng.random(100) < 0.3).astype(int) if classifier else rng.standard_cauchy(100)
    leader, expected = 0, []
    for stop in range(1, 101):
        p, targets = P[:, max(0, stop - 30) : stop], y[max(0, stop - 30) : stop]
        if classifier:
            losses = np.array([plain_noisy_log_losses(np.where(targets, q, 1 - q), targets) for q in p])
        else:
            losses = np.minimum(((p - targets) / np.quantile(abs(p[leader] - targets), 0.75)) ** 2, 6.25)
        classes = [targets * classifier == c for c in set(targets * classifier)]
        excess = [
            sum(own.mean() * plain_home(row[own]) for own in classes) for row in losses - losses[leader]
        ]
        expected.append(leader := int(np.argmin(excess)))
    assert len(set(expected)) == 3
    assert leaders(make, dict(enumerate(P)), y, window=30) == expected


@pytest.mark.parametrize("burst", [1, 100])
def test_against_river_clean_and_dirty(burst):
    stream = Regression(2000, seed=0)
    models = {"high": stream.truth + 0.4, "low": stream.truth - 0.3, "true": stream.truth}
    clean, dirty = stream.arrays()[1], Corrupted(stream, targets=0.1, burst=burst, seed=0).arrays()[1]
    assert leaders(model_selection.GreedyRegressor, models, clean, metric=metrics.MSE())[-1] == "true"
    assert leaders(model_selection.GreedyRegressor, models, dirty, metric=metrics.MSE())[-1] == "high"
    assert leaders(TournamentRegressor, models, clean)[-1] == "true"
    assert leaders(TournamentRegressor, models, dirty)[-1] == "true"


@pytest.mark.parametrize("flips", [0, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_the_true_probabilities_win_where_the_mean_log_loss_prefers_timid_ones(flips, seed):
    stream = Classification(2000, seed=seed)
    z, y = logit(stream.truth[:, 1]), Corrupted(stream, flips=flips, seed=seed).arrays()[1]
    models = {"timid": expit(z / 2), "bold": expit(2 * z), "eager": expit(z + 2), "true": expit(z)}
    by_mean = max(models, key=lambda name: np.log(np.where(y, models[name], 1 - models[name]) + 1e-15).mean())
    assert by_mean == ("timid" if flips else "true")
    assert leaders(TournamentClassifier, models, y)[-1] == "true"


@pytest.mark.parametrize("seed", range(3))
def test_with_one_percent_of_positives_neither_never_nor_too_often_wins(seed):
    stream = Classification(2000, rare=0.01, seed=seed)
    p, y = stream.truth[:, 1], stream.arrays()[1]
    models = {"never": np.full(2000, 1e-6), "eager": expit(logit(p) + 2), "true": p}
    assert leaders(TournamentClassifier, models, y)[-1] == "true"


def test_the_lead_follows_a_change():
    y = np.random.default_rng(0).normal(np.repeat([0, 1], 500))
    found = leaders(TournamentRegressor, {"new": np.ones(1000), "old": np.zeros(1000)}, y, window=200)
    assert set(found[100:500]) == {"old"}
    assert set(found[700:]) == {"new"}


@pytest.mark.parametrize("unit", [1e-300, 1e304])
def test_units_change_nothing(unit):
    a, b, y = np.random.default_rng(0).standard_t(3, (3, 200))
    scaled = leaders(TournamentRegressor, {"a": a * unit, "b": b * unit}, y * unit)
    assert scaled == leaders(TournamentRegressor, {"a": a, "b": b}, y)


def test_a_model_that_has_diverged_loses_and_a_tie_changes_nothing():
    ones, lost = np.ones(50), np.full(50, math.nan)
    assert leaders(TournamentRegressor, {"lost": lost, "far": -1e300 * ones}, ones)[-1] == "far"
    assert leaders(TournamentClassifier, {"lost": lost, "unsure": ones / 2}, ones > 0)[-1] == "unsure"
    assert set(leaders(TournamentRegressor, {"a": ones, "b": ones}, ones)) == {"a"}
    assert set(leaders(TournamentRegressor, {"a": ones, "b": lost}, lost)) == {"a"}


def test_it_finds_a_learning_rate_and_a_clone_starts_afresh():
    models = [linear_model.LinearRegression(optim.SGD(rate)) for rate in (1e-5, 0.01, 0.5)]
    pipeline = preprocessing.StandardScaler() | (selector := TournamentRegressor(models))
    for x, y in Regression(1000, seed=0):
        pipeline.learn_one(x, y)
    assert selector.best_model is models[1]
    assert pipeline.predict_one(x) == pytest.approx(y, abs=4)
    assert not any(model.weights for model in selector.clone().models)


def test_a_tournament_of_our_own_models_is_saved_whole():
    selector, rows = (
        TournamentRegressor([RobustRegressor(seed=s) for s in (0, 1)]),
        list(Regression(200, seed=0)),
    )
    for x, y in rows[:100]:
        selector.learn_one(x, y)
    copy = streamrobust.loads(streamrobust.dumps(selector))
    for x, y in rows[100:]:
        selector.learn_one(x, y)
        copy.learn_one(x, y)
    assert streamrobust.dumps(copy) == streamrobust.dumps(selector)


def test_wrong_models_are_refused():
    with pytest.raises(TypeError, match="river classifier"):
        TournamentClassifier([Reads("a")])
    with pytest.raises(ValueError, match="twice"):
        TournamentRegressor([Reads("a")] * 2)
    with pytest.raises(ValueError, match="number of models"):
        TournamentRegressor([])

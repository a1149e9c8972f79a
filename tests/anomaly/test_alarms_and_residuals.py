import pickle

import numpy as np
import pyarrow as pa
import pytest
from river import anomaly as river_anomaly
from river import linear_model, naive_bayes, preprocessing
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import streamrobust
from streamrobust.anomaly import AlarmFilter, ResidualDetector, RobustDetector
from streamrobust.anomaly.labels import Labels, judge_many
from streamrobust.linear_model import RobustClassifier
from tests.anomaly.samples import correlated, events, every, replay

ROWS, WARM = 20_000, 2000
X = correlated(0, ROWS)
NOISE = np.random.default_rng(1).normal(size=ROWS)
CHANCE = np.random.default_rng(2).random(ROWS)
TARGET = X.sum(axis=1) + NOISE


def half_space_trees():
    return preprocessing.MinMaxScaler() | river_anomaly.HalfSpaceTrees(n_trees=5, seed=0)


@pytest.mark.parametrize("make", [lambda: RobustDetector(seed=0), half_space_trees])
def test_filter_keeps_its_rate(make):
    alarm = AlarmFilter(make(), rate=0.02)
    raised = list(map(alarm.classify, replay(alarm, events(X[:6000]))))
    assert not any(raised[:64])
    assert 0.01 < np.mean(raised[1000:]) < 0.035


@pytest.mark.parametrize("protect", [False, True])
def test_only_an_unprotected_detector_accepts_a_change(protect):
    alarm = AlarmFilter(RobustDetector(seed=0), protect_anomaly_detector=protect)
    found = replay(alarm, events(np.r_[X[:1000], X[1000:2000] + 50]))
    assert alarm.classify(np.median(found[-100:])) == protect


def test_filter_shields_a_river_model():
    plain = linear_model.LinearRegression()
    shielded = AlarmFilter(ResidualDetector(seed=0), rate=0.001) | plain.clone()
    spoiled = np.where(every(200, 2000), 1e6, TARGET[:2000])
    for x, y in zip(events(X[:2000]), spoiled.tolist(), strict=True):
        plain.learn_one(x, y)
        shielded.learn_one(x, y)
    ones = dict.fromkeys(range(5), 1.0)
    assert shielded.predict_one(ones) == pytest.approx(5, abs=0.7)
    assert abs(plain.predict_one(ones) - 5) > 100


def test_filter_around_another_detector_pickles_but_is_not_saved():
    alarm = AlarmFilter(half_space_trees())
    replay(alarm, events(X[:400]))
    copy = pickle.loads(pickle.dumps(alarm))
    assert np.array_equal(replay(alarm, events(X[400:500])), replay(copy, events(X[400:500])))
    with pytest.raises(TypeError, match="Pipeline"):
        streamrobust.dumps(alarm)


def test_wrappers_refuse_what_they_cannot_use():
    with pytest.raises(ValueError, match="rate"):
        AlarmFilter(RobustDetector(), rate=5)
    with pytest.raises(TypeError, match="anomaly detector"):
        AlarmFilter(linear_model.LinearRegression())
    with pytest.raises(TypeError, match="regressor or classifier"):
        ResidualDetector(RobustDetector())


@pytest.mark.parametrize("noise", [NOISE, NOISE * X[:, 0], -np.log(CHANCE), 0 * NOISE])
@pytest.mark.parametrize("dirty", [False, True])
def test_residual_scores_are_calibrated(noise, dirty):
    fault = every(20, ROWS) & dirty
    alert = ResidualDetector(seed=0).score_learn_many(X, X.sum(axis=1) + noise + 100 * fault)[WARM:] >= 3
    assert alert[fault[WARM:]].all()
    assert 0.0002 < alert[~fault[WARM:]].mean() < 0.003


def test_an_unusual_event_that_fits_is_normal():
    detector = ResidualDetector(seed=0)
    detector.learn_many(X[:2000], TARGET[:2000])
    x = {0: 3.0, 1: -3.0, 2: 3.0, 3: -3.0, 4: 3.0}
    assert detector.score_one(x, 3.0) < 1
    assert (
        3 < detector.score_one(x, 10.0) < detector.score_one(x, 1e9) < detector.score_one(x, 1e308) < np.inf
    )
    assert detector.score_one(x, None) == 0


def test_a_new_regime_hides_no_later_fault():
    fault, y = every(250, ROWS), np.where(np.arange(ROWS) < 10_000, TARGET, TARGET - 4 * X[:, 0])
    found = ResidualDetector(seed=0).score_learn_many(X, y + 8 * fault)
    assert (found[12_000:][fault[12_000:]] >= 3).mean() > 0.9


@pytest.mark.parametrize(("spikes", "theirs_below"), [(False, 1.0), (True, 0.7)])
def test_against_a_gaussian_score_of_river_residuals(spikes, theirs_below):
    fault, spike = every(50, 3000), every(97, 3000) & spikes
    y = TARGET[:3000] + 5 * fault + 1e6 * spike
    model, scorer, theirs = linear_model.LinearRegression(), river_anomaly.GaussianScorer(), []
    for x, target in zip(events(X[:3000]), y.tolist(), strict=True):
        residual = target - model.predict_one(x)
        theirs.append(scorer.score_one(None, residual))
        scorer.learn_one(None, residual)
        model.learn_one(x, target)
    ours, judged = ResidualDetector(seed=0).score_learn_many(X[:3000], y), (np.arange(3000) >= 500) & ~spike
    assert roc_auc_score(fault[judged], ours[judged]) > 0.99
    assert roc_auc_score(fault[judged], np.array(theirs)[judged]) <= theirs_below


@pytest.mark.parametrize("flips", [False, True])
@pytest.mark.parametrize("boast", [1, 2])
def test_label_scores_are_the_rank_among_good_examples(flips, boast):
    """Whatever the wrong labels, and however much the model exaggerates its log-odds."""
    log_odds = 2 * X.sum(axis=1) - 3
    truth = expit(log_odds) > CHANCE
    labels, claimed = truth ^ (every(20, ROWS) & flips), expit(boast * log_odds)
    found, state = np.empty(ROWS), Labels(contamination=0.1, classes=2)
    judge_many(state, np.c_[1 - claimed, claimed], labels.astype(float), np.ones(ROWS), found)
    judged = np.flatnonzero(labels)[-2000:]
    plain = np.array([np.mean(log_odds[truth] <= value) for value in log_odds[judged]])
    within = plain > 0.003
    ours, right = found[judged][within], -np.log10(plain[within])
    assert (ours < right + 0.2).all()
    assert (ours > right * (0.8 if boast == 1 else 0.55) - 0.1).all()


def test_finds_flipped_labels_and_spares_a_rare_class():
    truth, flipped = expit(4 * X.sum(axis=1) - 24) > CHANCE, every(50, ROWS)
    found = ResidualDetector(RobustClassifier(seed=0)).score_learn_many(X, truth ^ flipped)
    late = np.arange(ROWS) >= WARM
    assert truth.mean() < 0.05
    assert np.mean(found[late & flipped] >= 3) > 0.6
    assert np.mean(found[late & truth & ~flipped] >= 3) < 0.005


@pytest.mark.parametrize("model", [RobustClassifier(seed=0), naive_bayes.GaussianNB()])
def test_batches_of_labels_equal_the_loop(model):
    labels = [
        None if i % 31 == 0 else "late" if i > 300 and a > 1 else "ab"[b > 0]
        for i, (a, b) in enumerate(X[:600, :2].tolist())
    ]
    table = pa.table({"a": X[:600, 0], "b": X[:600, 1]})
    looped, batched = ResidualDetector(model.clone()), ResidualDetector(model.clone())
    found = [
        batched.score_learn_many(table[cut], pa.array(labels[cut]))
        for cut in (slice(1), slice(1, 200), slice(200, 600))
    ]
    assert np.array_equal(np.concatenate(found), replay(looped, table.to_pylist(), labels))
    assert batched.score_many(table[:1], ["unheard of"])[0] == looped.score_one({"a": 0}, "unheard of") > 2.5

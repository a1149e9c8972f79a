import numpy as np
import pytest
from river import drift as river_drift
from river import naive_bayes
from scipy.signal import lfilter

from streamrobust.drift import MONK
from tests.anomaly.samples import correlated, events, every

ROWS = 200_000
STEADY = {
    "normal": lambda X, rng: X,
    "heavy tails": lambda X, rng: rng.standard_t(2, X.shape),
    "counts": lambda X, rng: rng.poisson(0.3, X.shape),
    "flags": lambda X, rng: rng.random(X.shape) < [0.001, 0.01, 0.05, 0.2, 0.5],
    "slow": lambda X, rng: lfilter([1], [1, -0.9], X, axis=0),
    "bursts": lambda X, rng: X + 1000 * every(2000, ROWS, 20)[:, None],
    "spikes that come and go": lambda X, rng: X + 1e6 * (every(6000, ROWS, 3000) & every(13, ROWS))[:, None],
    "holes": lambda X, rng: np.where(rng.random(X.shape) < 0.05, np.nan, X),
}
CHANGES = {
    "mean": (0.6, lambda X: X + np.array([0, 1, 0, 0, 0]), {1}),
    "two means": (0.6, lambda X: X + np.array([2, 0, 0, -2, 0]), {0, 3}),
    "wider": (0.6, lambda X: X * [1, 1, 2, 1, 1], {2}),
    "narrower": (0.6, lambda X: X * [1, 1, 0.5, 1, 1], {2}),
    "correlation reversed": (0.6, lambda X: X * [1, 1, 1, -1, 1], {3}),
    "correlation begun": (0, lambda X: np.c_[X[:, :4], 0.8 * X[:, 1] + 0.6 * X[:, 4]], {1, 4}),
    "far jump": (0.6, lambda X: X + np.array([1e9, 0, 0, 0, 0]), {0}),
    "stuck": (0.6, lambda X: X * [0, 1, 1, 1, 1], {0}),
    "dead": (0.6, lambda X: X * [np.nan, 1, 1, 1, 1], {0}),
}


def alarms(X, **parameters):
    return np.flatnonzero(MONK(seed=0, **parameters).update_many(X))


@pytest.mark.parametrize("name", STEADY)
def test_false_alarms_are_no_more_than_promised(name):
    assert len(alarms(STEADY[name](correlated(0, ROWS), np.random.default_rng(0)))) <= 1.3 * ROWS / 10_000


@pytest.mark.parametrize("run_length", [3000, 30_000])
def test_run_length_sets_the_rate(run_length):
    assert 10 <= len(alarms(correlated(1, 30 * run_length), run_length=run_length)) <= 39


@pytest.mark.parametrize("name", CHANGES)
def test_finds_a_change_once_and_names_its_fields(name):
    rho, change, fields = CHANGES[name]
    X, detector = correlated(2, 5000, rho=rho), MONK(run_length=1e6, seed=0)
    X[2000:] = change(X[2000:])
    X[every(33, 5000), 4] = -9999
    (when,) = np.flatnonzero(detector.update_many(X))
    assert 2000 < when < 2200
    assert set(detector.drifted_fields) == fields


def test_starts_afresh_and_warns_first():
    values, detector, signals = correlated(0, 3000, 1)[:, 0] + np.repeat([0, 3, 0], 1000), MONK(seed=0), ""
    for value in values.tolist():
        detector.update(value)
        signals += "D" * detector.drift_detected + "w" * detector.warning_detected or "."
    assert [i // 200 for i, signal in enumerate(signals) if signal == "D"] == [5, 10]
    assert signals.count("w" * 16 + "D.") == 2
    assert [i for i, signal in enumerate(signals) if signal == "D"] == alarms(values).tolist()


def test_a_new_field_is_a_change_only_if_it_stays():
    detector, found = MONK(run_length=1e6, seed=0), []
    for i, x in enumerate(events(correlated(0, 4000, 2))):
        detector.update(x | {"new": 5.0} if i == 2000 or i >= 3000 else x)
        found += [(i // 200, detector.drifted_fields)] * detector.drift_detected
    assert found == [(15, ["new"])]


@pytest.mark.parametrize(("before", "after", "count"), [(0, 0.2, 1), (0.1, 0.4, 1), (0.4, 0.1, 0)])
def test_only_more_mistakes_are_a_drift(before, after, count):
    wrong = np.random.default_rng(0).random(4000) < np.repeat([before, after], 2000)
    assert (alarms(wrong) // 200).tolist() == [10] * count
    assert (alarms(wrong.astype(float))[:1] // 200).tolist() == [10]


@pytest.mark.parametrize("background", [True, False])
def test_retrains_a_river_classifier(background):
    X = correlated(0, 3000, 2)
    labels = (X[:, 0] > 0) ^ (np.arange(3000) >= 2000)
    plain = naive_bayes.GaussianNB()
    guarded = river_drift.DriftRetrainingClassifier(plain.clone(), MONK(seed=0), background)
    right = []
    for x, y in zip(events(X), labels.tolist(), strict=True):
        right.append([model.predict_one(x) == y for model in (plain, guarded)])
        plain.learn_one(x, y)
        guarded.learn_one(x, y)
    plain_accuracy, guarded_accuracy = np.mean(right[2200:], axis=0)
    assert plain_accuracy < 0.3
    assert guarded_accuracy > 0.95


@pytest.mark.parametrize("spikes", [False, True])
def test_against_adwin(spikes):
    values = correlated(3, 12_000, 1)[:, 0] + (np.arange(12_000) >= 10_000)
    values[every(1000, 12_000, 20) & spikes] = 1000
    peer, theirs = river_drift.ADWIN(), []
    for i, value in enumerate(values.tolist()):
        peer.update(value)
        theirs += [i] * peer.drift_detected
    assert (alarms(values) // 150).tolist() == [67]
    assert sum(i < 10_000 for i in theirs) > 5 if spikes else theirs[0] > 10_000


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_any_unit_gives_the_same_alarms(unit):
    X = correlated(0, 6000) + np.repeat([0, 1, 0], 2000)[:, None]
    assert len(alarms(X)) >= 2
    assert np.array_equal(alarms(X * unit), alarms(X))


def test_constant_missing_and_extreme_fields_are_steady():
    extreme = np.random.default_rng(0).choice([-1.7e308, 0, 5e-324, 1.7e308], 4000)
    X = np.c_[np.repeat([5.0, 5.1], 2000), np.full(4000, np.nan), extreme, np.zeros(4000)]
    detector = MONK(run_length=1e6, seed=0)
    assert (np.flatnonzero(detector.update_many(X)) // 150).tolist() in ([13], [14])
    assert detector.drifted_fields == [0]

import math
import tracemalloc
from functools import partial

import numpy as np
import pytest
from river import anomaly as river_anomaly
from river import preprocessing
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

import streamrobust
from streamrobust.anomaly import RobustDetector, robust
from streamrobust.anomaly.answers import Answers
from streamrobust.anomaly.sample import Sample
from tests.anomaly.samples import correlated, events, every, replay

ROWS, WARM = 30_000, 3000
STEADY = {
    "normal": lambda rng: correlated(1, ROWS),
    "one field": lambda rng: rng.normal(size=(ROWS, 1)),
    "forty fields": lambda rng: correlated(2, ROWS, 40),
    "heavy tails": lambda rng: rng.standard_t(3, (ROWS, 5)),
    "skewed": lambda rng: rng.lognormal(size=(ROWS, 5)),
    "counts": lambda rng: rng.poisson(2, (ROWS, 5)),
    "flags": lambda rng: np.c_[correlated(3, ROWS), rng.random((ROWS, 2)) < [0.3, 0.03]],
    "slow": lambda rng: lfilter([1], [1, -0.95], correlated(4, ROWS), axis=0),
    "two modes": lambda rng: rng.normal(size=(ROWS, 5)) + 10 * (rng.random((ROWS, 1)) < 0.3),
    "holes": lambda rng: np.where(rng.random((ROWS, 5)) < 0.1, np.nan, correlated(5, ROWS)),
}


def scores(X, **parameters):
    return RobustDetector(seed=0, **parameters).score_learn_many(X)


def trained(X, **parameters):
    detector = RobustDetector(seed=0, **parameters)
    detector.learn_many(X)
    return detector


@pytest.mark.parametrize("name", STEADY)
def test_scores_are_calibrated(name):
    found = scores(STEADY[name](np.random.default_rng(0)))[WARM:]
    assert 0.07 < np.mean(found >= 1) < 0.13
    assert 0.0002 < np.mean(found >= 3) < 0.0025


@pytest.mark.parametrize("period", [500, 20, 12])
def test_faults_do_not_hide_each_other(period):
    X, fault = correlated(0, ROWS), every(period, ROWS)
    X[fault, np.arange(fault.sum()) % 5] = 8
    alert, fault = scores(X)[WARM:] >= 3, fault[WARM:]
    assert alert[fault].mean() > 0.95
    assert alert[~fault].mean() < 0.0025


@pytest.mark.parametrize("side", [1, -1])
def test_a_long_tail_in_one_field_hides_no_fault_in_another(side):
    X, fault, spike = correlated(0, 12_000, rho=0), every(500, 12_000), every(1999, 12_000)
    X[:, 0] = side * np.exp(1.2 * X[:, 0])
    X[fault, 1], X[spike, 0] = 8, side * 1e6
    alert = scores(X)[WARM:] >= 3
    assert alert[fault[WARM:]].mean() > 0.9
    assert alert[spike[WARM:]].all()
    assert alert[~(fault | spike)[WARM:]].mean() < 0.0025


@pytest.mark.parametrize("share", [0.15, 0.2, 0.3])
def test_a_far_mode_is_no_long_tail(share):
    fault = every(500, 12_000)
    X = (
        correlated(0, 12_000, rho=0)
        + 10 * (fault | (np.random.default_rng(1).random(12_000) < share))[:, None]
    )
    X[fault, 1] += 12
    assert (scores(X)[WARM:][fault[WARM:]] >= 3).mean() > 0.9


def test_finds_a_fault_between_two_modes():
    fault = every(500, 10_000)
    level = np.where(fault, 5, 10 * (np.random.default_rng(0).random(10_000) < 0.3))
    assert (scores(correlated(1, 10_000, rho=0) + level[:, None])[fault] >= 3).mean() > 0.9


@pytest.mark.parametrize(("factor", "shift"), [(1, 10), (1, 1e6), (3, 0)])
def test_a_lasting_change_alerts_and_then_hides_nothing(factor, shift):
    X, fault = correlated(0, 14_000), every(250, 14_000) & (np.arange(14_000) > 9000)
    X[fault, 1] = 8
    X[5000:] = X[5000:] * factor + [shift, 0, 0, 0, 0]
    alert = scores(X) >= 3
    assert alert[5000:5100].mean() > 0.5
    assert alert[6000:][~fault[6000:]].mean() < 0.004
    assert alert[fault].mean() > 0.9


@pytest.mark.parametrize(("spikes", "theirs_below"), [(False, 1.0), (True, 0.8)])
def test_against_half_space_trees(spikes, theirs_below):
    X, fault = correlated(0, 2500), every(50, 2500)
    X[fault, np.arange(50) % 5] += 5
    spike = every(97, 2500) & spikes
    X[spike] = 1e6
    peer = preprocessing.MinMaxScaler() | river_anomaly.HalfSpaceTrees(seed=0)
    judged = (np.arange(2500) >= 500) & ~spike
    ours, theirs = (roc_auc_score(fault[judged], s[judged]) for s in (scores(X), replay(peer, events(X))))
    assert ours > 0.98
    assert theirs < min(ours, theirs_below)


def test_explains_two_faults_at_once():
    X = correlated(0, 3000, rho=0.9) * 10 + 100
    items = trained(X).explain_one({0: 110, 1: 1e9, 2: 110, 3: 80, 4: 110})
    assert [item.field for item in items[:2]] == [1, 3]
    assert [item.expected for item in items[:2]] == pytest.approx([110, 110], abs=4)
    assert sum(item.share for item in items) == pytest.approx(1)


def test_expects_the_values_of_the_nearest_mode():
    X = correlated(0, 4000, rho=0) + 20 * every(3, 4000)[:, None]
    worst = trained(X).explain_one({0: 20, 1: 20, 2: 0, 3: 20, 4: 20})[0]
    assert (worst.field, worst.value, worst.expected) == (2, 0, pytest.approx(20, abs=3))


def test_a_small_change_raises_no_alert():
    X = correlated(0, 3000, 2, rho=0) * 0.01
    strict, lenient = trained(X), trained(X, min_change={0: 1.0})
    assert strict.score_one({0: 0.5, 1: 0}) > 3
    assert lenient.score_one({0: 0.5, 1: 0}) < 1
    assert lenient.score_one({0: 1.5, 1: 0}) > 3
    assert lenient.score_one({0: 0.5, 1: 0.5}) > 3
    assert lenient.explain_one({0: 0.9, 1: 0.1})[0].field == 1


def test_a_smallest_change_gives_the_same_in_batches():
    X = correlated(0, 1500)
    looped = replay(RobustDetector(min_change=2.5, seed=0), events(X))
    assert np.array_equal(looped, scores(X, min_change=2.5))
    assert (looped < scores(X)).any()


def test_batch_explanations_are_those_of_single_events():
    X = correlated(0, 1001)
    X[1000, 2] = 30
    found, expected, shares = np.empty(1001), np.zeros((1001, 5)), np.zeros((1001, 5))
    state, out = (
        RobustDetector(seed=0)._state,
        Answers(threshold=3.0, scores=found, expected=expected, shares=shares),
    )
    state.neighbours.fields.read(dict.fromkeys((4, 3, 2, 1, 0), 0.0), state)
    robust._run(state, Sample(fields=5), X[:, ::-1], 0, len(X), True, out)
    for item in trained(X[:1000]).explain_one(events(X)[1000]):
        assert (expected[1000, 4 - item.field], shares[1000, 4 - item.field]) == (item.expected, item.share)
    assert not shares[found < 3].any()


@pytest.mark.parametrize("unit", [1e-300, 1e-9, 1e9, 1e300, 1e307])
def test_any_unit_gives_the_same_scores(unit):
    X = correlated(0, 2000)
    assert scores(X * unit) == pytest.approx(scores(X), abs=1e-6)


def test_extreme_values_leave_everything_finite():
    rng = np.random.default_rng(0)
    wild = rng.choice([-1.7e308, -1e300, 0, 5e-324, 1e-300, 1, 1e300, 1.7e308, np.nan, np.inf], (3000, 5))
    detector = RobustDetector(seed=0)
    assert np.isfinite(detector.score_learn_many(wild)).all()
    items = detector.explain_one(dict.fromkeys(range(5), -1.7e308))
    assert items
    assert np.isfinite([(item.expected, item.share) for item in items]).all()
    X, fault = correlated(1, 40_000), every(500, 40_000)
    X[fault, 0] = 10
    assert (detector.score_learn_many(X)[fault][-20:] >= 3).all()


@pytest.mark.parametrize("value", [0.0, 5.0, 1e-300, -1e300])
def test_any_departure_from_a_constant_alerts(value):
    detector = trained(np.full((500, 1), value))
    same, near, far = (detector.score_one({0: v}) for v in (value, value * 1.01 + 1e-9, value * 1e6 + 1))
    assert same < 1
    assert 3 < near < far < math.inf


def test_a_field_that_is_always_missing_changes_nothing():
    X = correlated(0, 2000)
    assert scores(np.c_[X, np.full(2000, np.nan)]) == pytest.approx(scores(X))
    assert not scores(np.full((500, 2), np.nan)).any()


def test_works_on_after_names_are_dropped():
    detector, X = RobustDetector(seed=0), correlated(0, 300, 2)
    detector.learn_one({f"old {i}": 1.0 for i in range(500)})
    for i, x in enumerate(events(X)):
        detector.learn_one(x | {f"new {i}": 1.0} if i % 10 == 0 else x)
    assert detector.score_one({0: 0, 1: 0}) < 1
    assert detector.explain_one({0: 0, 1: 50})[0].field == 1


def test_a_long_stream_stays_calibrated_and_small():
    X = correlated(0, 250_000, 10)
    trained(X[:100])
    tracemalloc.start()
    detector = trained(X[:5000])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    size = len(streamrobust.dumps(detector))
    rates = [np.mean(detector.score_learn_many(X) >= 3) for _ in range(4)]
    assert held < 160 * 1024
    assert len(streamrobust.dumps(detector)) < size + 100
    assert rates == pytest.approx([0.001] * 4, abs=0.0004)


def test_an_infinite_score_asks_for_no_explanation():
    """Only a damaged model gives one, and a plain batch has no room for explanations."""
    detector, guard = trained(correlated(0, 500)), np.zeros((10, 5))
    detector._state.calibration.inflation = 0.0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamrobust.anomaly.robust.Answers", partial(Answers, expected=guard, shares=guard))
        assert np.isinf(detector.score_many(correlated(1, 10))).all()
    assert not guard.any()


@pytest.mark.parametrize("wrong", [{"contamination": 0}, {"window": 5}, {"min_change": -1}, {"absent": "no"}])
def test_refuses_parameters_by_name(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        RobustDetector(**wrong)


@pytest.mark.parametrize("share", [0.03, 0.01])
def test_a_sparse_field_is_judged(share):
    X = correlated(0, ROWS)
    present = np.random.default_rng(1).random(ROWS) < share
    fault = np.isin(np.arange(ROWS), np.flatnonzero(present)[100::20])
    X[~present, 0], X[fault, 0] = np.nan, 50
    alert = scores(X) >= 3
    assert alert[fault].all()
    assert alert[~fault].mean() < 0.0025
    assert alert[present & ~fault].mean() < 0.03


@pytest.mark.parametrize("start", [5000, 5400, 5800])
def test_a_field_that_starts_late_is_soon_judged(start):
    X = correlated(0, start + 130)
    X[-1, 4] = 50
    detector = trained(X[:start, :4])
    found = detector.score_learn_many(X[start:])
    assert found[-1] > 3
    assert np.mean(found >= 3) < 0.03


def test_a_field_that_has_gone_leaves_the_reservoir():
    X = correlated(0, ROWS)
    X[WARM:, 0] = np.nan
    assert [part.field for part in trained(X).explain_one({0: 1.0, 1: 1.0})] == [1]


@pytest.mark.parametrize("fault", ["stuck", "offset"])
@pytest.mark.parametrize("seed", range(3))
def test_of_two_fields_that_disagree_the_one_with_a_record_is_blamed(fault, seed):
    X = correlated(seed, WARM + 120, 2, rho=0.99)
    X[WARM:, 1] = X[WARM, 1] if fault == "stuck" else X[WARM:, 1] + 2.5
    detector, blamed = trained(X[: WARM + 30]), []
    for x in events(X[WARM + 30 :]):
        if detector.score_one(x) >= 3:
            blamed.append(detector.explain_one(x)[0].field)
        detector.learn_one(x)
    assert len(blamed) > 10
    assert np.mean(blamed) > 0.95


@pytest.mark.parametrize("mean", [0.3, 1.0])
def test_the_steps_between_small_counts_are_no_gap_of_faults(mean):
    counts = np.random.default_rng(0).poisson(mean, (12_000, 1)).astype(float)
    assert (RobustDetector(seed=0).score_learn_many(counts)[2000:] >= 3).mean() < 0.0025


@pytest.mark.parametrize(("fields", "rho"), [(60, 0.9), (100, 0.5), (200, 0.9)])
def test_a_wide_stream_is_quiet_while_its_reservoir_fills_and_still_shows_faults(fields, rho):
    X = correlated(0, 900, fields, rho=rho)
    X[[300, 800], : fields // 4] += 4
    scores = RobustDetector(seed=0).score_learn_many(X)
    assert scores[[300, 800]].min() > 3
    assert np.count_nonzero(scores > 3) <= 6

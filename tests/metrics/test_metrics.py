import math
import pickle

import numpy as np
import pyarrow as pa
import pytest
from river import evaluate, linear_model, metrics, preprocessing

import streamrobust
from streamrobust.datasets import Classification, Corrupted, Regression
from streamrobust.metrics import RobustLogLoss, RobustMAE, RobustMSE


def score(metric, y_true, y_pred):
    for pair in zip(y_true, y_pred, strict=True):
        metric.update(*pair)
    return metric.get()


def plain_median_of_means(values, size=3):
    count = max(len(values) // size, min(len(values), 8))
    edges = np.arange(count + 1) * len(values) // count
    return np.median([part.mean() for part in np.split(values, edges[1:-1])])


@pytest.mark.parametrize("length", [1, 7, 100, 777])
def test_log_loss_equals_a_plain_version_over_its_window(length):
    rng = np.random.default_rng(length)
    y, p = rng.choice(["a", "b", "c"], length, p=[0.7, 0.25, 0.05]), rng.random(length)
    found = score(RobustLogLoss(window=300), y, [{label: q} for label, q in zip(y, p, strict=True)])
    y, losses = y[-300:], -np.log(p[-300:])
    assert found == pytest.approx(
        sum(np.mean(y == c) * plain_median_of_means(losses[y == c]) for c in set(y))
    )


@pytest.mark.parametrize("aggregator", ["median", "huber"])
@pytest.mark.parametrize("burst", [1, 100])
@pytest.mark.parametrize(("ours", "theirs"), [(RobustMSE, metrics.MSE), (RobustMAE, metrics.MAE)])
def test_errors_against_river_clean_and_dirty(ours, theirs, aggregator, burst):
    stream = Regression(seed=0)
    clean, dirty = stream.arrays()[1], Corrupted(stream, targets=0.1, burst=burst, seed=0).arrays()[1]
    right = score(theirs(), clean, stream.truth)
    assert 0.75 < score(ours(aggregator=aggregator), clean, stream.truth) / right < 1
    assert 0.85 < score(ours(aggregator=aggregator), dirty, stream.truth) / right < 2
    assert score(theirs(), dirty, stream.truth) / right > 50
    exact = ours(aggregator=aggregator, contamination=0.001)
    assert score(exact, clean, stream.truth) == pytest.approx(right, rel=0.03)


def test_log_loss_against_river_clean_and_dirty():
    stream = Classification(seed=0)
    p, clean = stream.truth[:, 1], stream.arrays()[1]
    dirty = Corrupted(stream, flips=0.1, seed=0).arrays()[1]
    right = score(metrics.LogLoss(), clean, p)
    assert score(RobustLogLoss(contamination=0.001), clean, p) == pytest.approx(right, rel=0.05)
    assert abs(score(RobustLogLoss(), dirty, p) - right) < 0.3 * (score(metrics.LogLoss(), dirty, p) - right)


def test_a_rare_class_counts():
    stream = Classification(rare=0.01, seed=0)
    y, best, never = stream.arrays()[1], stream.truth[:, 1], np.full(10_000, 1e-6)
    pooled = [plain_median_of_means(-np.log(np.where(y, p, 1 - p))) for p in (best, never)]
    assert pooled[1] < pooled[0]
    assert score(RobustLogLoss(), y, best) < 0.2 * score(RobustLogLoss(), y, never)


def test_progressive_validation_beside_rivers_metrics():
    model = preprocessing.StandardScaler() | linear_model.LinearRegression()
    both = evaluate.progressive_val_score(Regression(2000, seed=0), model, RobustMAE() + metrics.MAE())
    assert both.get()[0] == pytest.approx(both.get()[1], rel=0.3)
    model = preprocessing.StandardScaler() | linear_model.SoftmaxRegression()
    stream = Classification(2000, n_classes=3, seed=0)
    both = evaluate.progressive_val_score(stream, model, metrics.Accuracy() + RobustLogLoss())
    assert 0 < both.get()[1] < math.log(3)
    assert not RobustLogLoss().works_with(linear_model.LinearRegression())


@pytest.mark.parametrize("make", [RobustMSE, RobustMAE, RobustLogLoss])
def test_batches_and_saved_copies_go_on_like_the_loop(make):
    rng = np.random.default_rng(0)
    y, p = [[0.0, 1.0, None, math.inf][i] for i in rng.integers(4, size=900)], rng.random(900)
    first = make(window=200)
    first.update_many(pa.array(y[:500]), p[:500])
    for copy in (streamrobust.loads(streamrobust.dumps(first)), pickle.loads(pickle.dumps(first))):
        copy.update_many(y[500:], pa.array(p[500:]))
        assert copy.get() == score(make(window=200), y, p)


@pytest.mark.parametrize("make", [RobustMSE, RobustMAE, RobustLogLoss])
def test_what_is_missing_weightless_or_refused_adds_nothing(make):
    metric = make()
    metric.update(None, 0.5)
    metric.update(1, 0.5, w=0)
    with pytest.raises(ValueError, match="y_pred"):
        metric.update_many([1, 1], [0.5, "broken"])
    assert math.isnan(metric.get())


@pytest.mark.parametrize("aggregator", ["median", "huber"])
def test_a_model_that_has_diverged_scores_badly_and_finitely(aggregator):
    assert (
        1e299 < score(RobustMSE(aggregator=aggregator), [1e308, 1.0] * 20, [-1e308, math.nan] * 20) < math.inf
    )
    assert score(RobustLogLoss(aggregator=aggregator), [True], [math.nan]) == pytest.approx(34.54, abs=0.01)


def test_memory_is_bounded_however_many_classes_pass():
    metric, sizes = RobustLogLoss(window=100), []
    for start in (0, 2000):
        score(metric, range(start, start + 2000), [{}] * 2000)
        sizes.append(len(streamrobust.dumps(metric)))
    assert sizes[0] == sizes[1]

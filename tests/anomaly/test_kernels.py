"""The detectors' kernels beside plain versions. Called from Python, they run uncompiled."""

import numpy as np
import pytest
from scipy import stats

from streamrobust.anomaly import RobustDetector
from streamrobust.anomaly.covariance import Covariance, fit_covariance, squared_lengths
from streamrobust.anomaly.field_scale import standardise, unstandardise
from streamrobust.anomaly.neighbours import Probe, measure
from streamrobust.anomaly.sample import Sample
from streamrobust.core.calibration import Calibration, calibrated_score, distance_at, learn_distance
from streamrobust.drift import MONK
from streamrobust.drift.comparison import blocks_past
from streamrobust.drift.embedding import embed
from tests.anomaly.samples import correlated, every


@pytest.fixture(scope="module")
def neighbours():
    detector = RobustDetector(seed=0)
    detector.learn_many(correlated(0, 2000, 11, rho=0.7) * 3 + 7)
    return detector._state.neighbours


@pytest.mark.parametrize("missing", [[], [4], [0, 9, 10]])
def test_distance_is_a_median_of_minima(neighbours, missing):
    row, used = correlated(1, 1, 11)[0] * 2 + 7, np.setdiff1d(range(11), missing)
    gaps = ((row - neighbours.scales.centre) / neighbours.scales.scale - neighbours.anchors.T)[:, used]
    scatter = np.linalg.inv(neighbours.covariance.precision)[np.ix_(used, used)]
    distances = [np.sqrt(gap @ np.linalg.solve(scatter, gap)) for gap in gaps]
    nearest = sorted(min(distances[block::24]) for block in range(24))
    row[missing] = np.nan
    neighbours.fields.row[:] = row
    assert measure(neighbours, Probe(fields=11, dealt=120)) == pytest.approx(nearest[11])


def test_scales_find_the_centre_and_the_median_gap(neighbours):
    assert neighbours.scales.centre == pytest.approx(7, abs=0.8)
    assert neighbours.scales.scale == pytest.approx(3 * np.sqrt(2) * stats.norm.ppf(0.75), rel=0.25)


@pytest.mark.parametrize("value", [-1e200, -50.0, 7.0, 18.0, 1e6])
def test_standardising_can_be_undone(neighbours, value):
    assert unstandardise(neighbours.scales, 0, standardise(neighbours.scales, 0, value)) == pytest.approx(
        value
    )


def test_only_the_long_side_of_a_skewed_field_is_bent():
    detector, X = RobustDetector(seed=0), correlated(0, 8000, 3, rho=0)
    X[:, 1] = np.exp(1.5 * X[:, 1])
    X[every(12, 8000), 2] = np.geomspace(3, 1000, 8000 // 12)  # faults, which make no calibration
    detector.learn_many(X)
    scales = detector._state.neighbours.scales
    assert scales.softness.tolist() == [[4, 4], [4, 1], [4, 4]]
    assert scales.knees[1] == pytest.approx([2 - scales.low[1], 1])
    value = scales.centre[1] + 100 * scales.scale[1]
    assert standardise(scales, 1, value) == pytest.approx(1 + np.log(100))
    assert unstandardise(scales, 1, standardise(scales, 1, value)) == pytest.approx(value)


def test_squared_lengths_are_quadratic_forms(neighbours):
    precision, vectors, lengths = (
        neighbours.covariance.precision,
        correlated(2, 24, 11).T.copy(),
        np.zeros(19),
    )
    squared_lengths(lengths, precision, vectors)
    assert lengths == pytest.approx([vector @ precision @ vector for vector in vectors.T[:19]])


def test_covariance_is_the_correlation_within_a_mode():
    rows = correlated(0, 500, 3, rho=0.8)
    rows[np.random.default_rng(1).random(500) < 0.3] += [8, -8, 8]
    rows[every(20, 500), 0] = 40
    covariance, sample = Covariance(fields=3), Sample(fields=3, size=500)
    sample.columns[:, :500] = rows.T
    fit_covariance(covariance, sample, np.full(3, 1e-4), 3.0)
    scatter = np.linalg.inv(covariance.precision)
    spreads = np.sqrt(np.diag(scatter))
    assert spreads == pytest.approx(1, abs=0.5)
    assert scatter / np.outer(spreads, spreads) == pytest.approx(0.8 + 0.2 * np.eye(3), abs=0.12)


@pytest.mark.parametrize("law", [stats.chi(5), stats.halfnorm(), stats.expon(), stats.pareto(3)])
@pytest.mark.parametrize("faults", [False, True])
def test_tail_follows_the_true_law(law, faults):
    calibration, distances = Calibration(contamination=0.1), law.rvs(10_000, random_state=0)
    distances[every(20, 10_000) & faults] = 500
    for distance in distances:
        learn_distance(calibration, distance, calibrated_score(calibration, distance))
    for score in (0.5, 1, 2, 3):
        assert calibrated_score(calibration, law.isf(10.0**-score)) == pytest.approx(
            score, rel=0.3 if faults else 0.15
        )
        assert calibrated_score(calibration, distance_at(calibration, score)) == pytest.approx(score)


@pytest.fixture(scope="module")
def monk():
    detector = MONK(run_length=1e9, seed=0)
    detector.update_many(correlated(0, 2000, 3) + np.outer(np.arange(2000) >= 1950, [2, 0, 0]))
    return detector._state


def test_features_are_waves_of_the_angle(monk):
    scales, precision, row = (
        monk.embedding.scales,
        monk.embedding.covariance.precision,
        np.array([0.3, -1.0, 2.0]),
    )
    z = (row - scales.centre) / scales.scale
    angle = 2 * np.arctan((z - (scales.low + scales.high) / 2) * 2.69 / (2 * (scales.high - scales.low)))
    residual = 2 * np.arctan(precision @ z / np.sqrt(np.diag(precision)) / 2)
    sine = np.sin(angle)
    waves = [wave(phase) for phase in (angle, 2 * angle, residual) for wave in (np.sin, np.cos)]
    pairs = [[0, sine[1] * sine[0], sine[2] * sine[1]], [0, 0, sine[2] * sine[0]]]
    monk.fields.row[:] = row
    assert not embed(monk.embedding, monk.fields)
    assert monk.embedding.image == pytest.approx(np.array([*waves, *pairs]))


@pytest.mark.parametrize("side", [1.0, -1.0])
@pytest.mark.parametrize("newest", [1, 4, 11])
def test_blocks_past_a_limit_are_counted(monk, side, newest):
    comparison = monk.comparison
    blocks = np.roll(comparison.recent, -comparison.oldest, axis=0)[-newest:]
    counts = (side * (blocks - comparison.centre) > comparison.margin).sum(axis=0)
    assert blocks_past(comparison, newest, side, 8) == counts.max() > 0

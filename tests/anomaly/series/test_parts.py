"""The parts of SeriesDetector against slow, plain versions. Called from here they run as Python."""

import math
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from streamrobust.anomaly import SeriesDetector
from streamrobust.anomaly.series import cycles, forecast, novelty, scoring, sensors
from streamrobust.core.times import as_second, as_seconds


def one_field(state):
    state.resize("fields", 1)
    return state


def test_compiled_code_gives_the_bits_of_python():
    rng, i = np.random.default_rng(0), np.arange(700)
    times = 1.7e9 + 3600.0 * i
    level = 30 * np.sin(np.pi * i / 12) - 20 * (i // 24 % 7 >= 5) + 40 * (i > 600) + 15 * (i % 97 == 0)
    table = np.c_[level + rng.normal(size=700), np.cumsum(rng.poisson(9, 700))]
    table[500:520, 0] = table[499, 0]
    compiled, plain = SeriesDetector(time=2), SeriesDetector(time=2)
    found = []
    for time, row in zip(times, table, strict=True):
        plain._fields.read(dict(enumerate(row)), plain._state)
        found.append(scoring._step(plain._state, time, row, True))
    assert compiled.score_learn_many(np.c_[table, times]).tolist() == found


def test_a_cycle_is_the_mean_step_of_its_laps():
    laps = np.random.default_rng(0).normal(size=(6, 24)) + np.arange(24) % 12
    cycle = one_field(cycles.cycle_of(24.0, 24))
    for time, value in enumerate([laps[-1, -1], *laps.ravel(), 0.0], start=23):
        cycle.scale[0] = 100.0  # so that nothing is clipped
        cycles.visit(cycle, 0, float(time), value)
    steps = np.diff(np.r_[laps[-1, -1], laps.ravel()]).reshape(6, 24).mean(axis=0)
    assert cycle.unit[0] * cycle.steps[0] == pytest.approx(steps, abs=1e-4)
    assert cycles.locate(cycle, 0, 7 * 24 + 5.0)[0] == pytest.approx(steps[1:6].sum(), abs=1e-4)
    assert cycles.locate(cycle, 0, 7 * 24 - 3.0)[0] == pytest.approx(-steps[[22, 23, 0]].sum(), abs=1e-4)


@pytest.mark.parametrize(("spiked_laps", "learned"), [({4}, False), ({2, 4}, False), ({3, 4}, True)])
def test_once_is_a_fault_and_twice_a_habit(spiked_laps, learned):
    rng, cycle = np.random.default_rng(0), one_field(cycles.cycle_of(24.0, 24))
    cycles.reset_cycle(cycle, 0, 1.0)
    for time in range(5 * 24):
        cycles.visit(
            cycle, 0, float(time), rng.normal() + 1000 * (time % 24 == 9 and time // 24 in spiked_laps)
        )
    assert cycle.unit[0] * cycle.steps[0, 9] == pytest.approx(1000 * learned, abs=10)


def plain_forecasts(values):
    """Holt's smoothing of readings a second apart, with a gain that follows the signs of the errors."""
    level, trend, gain, pull = np.median(values[6:9]), 0.0, 0.5, 0.0
    scale = 1.482602218505602 * np.median(abs(np.diff(values[:9])))
    for seen, value in enumerate(values[9:], start=10):
        yield level + trend
        error = value - level - trend
        size = abs(error) / scale
        move = gain * error * min(1, 2 / size) * np.clip((5 - size) / 3, 0, 1)
        level, trend = level + trend + move, trend + 0.02 * gain * move
        last, pull = pull, np.clip(error / scale, -1, 1)
        gain = np.clip(gain + max(0.01, 1 / seen) * pull * last, 0.02, 1)
        scale += (min(math.sqrt(math.pi / 2) * abs(error), 3 * scale) - scale) / min(seen, 64)


def test_the_plain_model_is_robust_holt_smoothing():
    values = (
        0.2 * np.arange(250) + np.random.default_rng(0).normal(size=250) + 50 * (np.arange(250) % 40 == 39)
    )
    state, found = one_field(forecast.Forecast()), []
    for time, value in enumerate(values):
        state.tilt.tilt[0] = 0.0
        forecast.predict(state, 0, float(time), value)
        found.append(state.ahead[forecast.PLAIN])
        forecast.correct(state, 0, float(time), value)
    assert found[9:] == pytest.approx(list(plain_forecasts(values)))


@pytest.mark.parametrize("seed", range(3))
def test_landmarks_stand_for_the_whole_history(seed):
    values, marks = np.random.default_rng(seed).standard_t(2, 600), one_field(novelty.Landmarks())
    for i, value in enumerate(values):
        novelty.novelty(marks, 0, value, 0.0, 0.0, False)
        novelty.remember(marks, 0, False, False)
        kept, past = marks.values[0, novelty.VALUE, : marks.count[0, novelty.VALUE]], values[: i + 1]
        assert len(kept) <= novelty.LANDMARKS
        assert (np.diff(kept) > 0).all()
        assert set(kept) <= set(past)
        assert (kept[0], kept[-1]) == (past.min(), past.max())
    assert abs(values[:, None] - kept).min(axis=1).max() <= np.ptp(values) / 15


def test_a_trend_leaves_a_trail_of_landmarks():
    marks = one_field(novelty.Landmarks())
    for value in range(5000):
        novelty.novelty(marks, 0, float(value), 0.0, 0.0, False)
        novelty.remember(marks, 0, False, False)
    kept = marks.values[0, novelty.VALUE, : marks.count[0, novelty.VALUE]]
    assert 800 < kept[0] < 1200
    assert np.diff(kept).max() < 400


def test_novelty_is_the_gap_to_the_recent_range():
    marks = one_field(novelty.Landmarks())
    for i in range(4300):
        novelty.novelty(marks, 0, 1000.0 if i == 0 else 10.0 * (i % 2), 0.0, 0.0, False)
        novelty.remember(marks, 0, False, False)
    assert marks.values[0, novelty.VALUE, : marks.count[0, novelty.VALUE]].tolist() == [0, 10]
    marks.count[0, novelty.MEAN] = 0
    gaps = [novelty.novelty(marks, 0, value, 0.0, 0.0, False) for value in (10.0, 14.0, -1.0, 4.0, 0.1)]
    assert gaps == pytest.approx([0, 0.4, 0.1, 0.2, 0])


@pytest.mark.parametrize(("repeats", "times_rarity"), [(1, 0.2), (5, 1), (9, 1), (10, 1.25), (40, 1.75)])
def test_a_run_of_repeats_among_a_thousand_readings(repeats, times_rarity):
    state = one_field(sensors.Sensors())
    for time, value in enumerate([i % 2 for i in range(1001)] + [0] * (repeats - 1)):
        sensors.note_reading(state, 0, float(time), float(value))
    assert sensors.stuck_score(state, 0, 0.0, 1) == pytest.approx(3 * times_rarity)
    assert sensors.stuck_score(state, 0, 0.0, 10) == pytest.approx(2 * times_rarity)
    assert sensors.stuck_score(state, 0, 1.0, 1) == 0


@pytest.mark.parametrize(
    "time",
    [
        datetime(2024, 1, 1),
        datetime(2024, 1, 1, 9, tzinfo=timezone(timedelta(hours=9))),
        date(2024, 1, 1),
        np.datetime64("2024-01-01T00:00:00.000000000"),
        pd.Timestamp("2024-01-01", tz="UTC"),
        " 2024-01-01T01:00+01:00",
        "2024-01-01 00:00:00Z",
        "1704067200",
        *(1_704_067_200 * 1000**power for power in range(4)),
    ],
    ids=repr,
)
def test_times_are_read_as_seconds(time):
    assert as_second(time, "at") == as_seconds([time], "at")[0] == 1_704_067_200


@pytest.mark.parametrize(
    "time", [None, math.nan, math.inf, 1e300, pd.NaT, np.datetime64("NaT", "s")], ids=repr
)
def test_missing_times(time):
    assert math.isnan(as_second(time, "at"))
    assert math.isnan(as_seconds([time], "at")[0])

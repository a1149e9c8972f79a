"""The parts of SeriesDetector against slow, plain versions. Called from here they run as Python."""

import math
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from streamrobust.anomaly import SeriesDetector
from streamrobust.anomaly.series import (
    cycles,
    forecast,
    halves,
    history,
    magnitude,
    months,
    period,
    scoring,
    sensors,
)
from streamrobust.compiler.state import blank
from streamrobust.core.times import as_moment, as_moments


def new(kind):
    return blank(kind._numba_type_.dtype)[()]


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
        found.append(scoring.step(plain._state, time, 0.0, row, True))
    assert compiled.score_learn_many(np.c_[table, times]).tolist() == found


def test_half_floats_keep_ten_bits_and_a_flag():
    rng = np.random.default_rng(0)
    values = np.sort(np.r_[0.0, rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-5, 8.6, 3000)])
    for flag in (False, True):
        codes = [halves.to_half(value, flag) for value in values]
        assert codes == sorted(codes)
        assert {halves.flag_of(code) for code in codes} == {flag}
        assert -(2**15) < halves.to_half(-1e300, flag) == -halves.to_half(1e300, flag)
        assert np.allclose([halves.from_half(code) for code in codes], values, rtol=2**-9, atol=2**-11)
    assert math.isnan(halves.from_half(halves.EMPTY))


def ring_of(values, lag, laps):
    """Return a cycle that has learned two readings in each slot, and its ring."""
    cycle, ring, place = new(cycles.Cycle), np.zeros(lag * laps, np.int16), new(cycles.Place)
    cycles.start_cycle(cycle, ring, 2.0, float(lag), float(laps), 0.0)
    for time, value in enumerate(values):
        cycles.locate(cycle, ring, float(time), 1e9, place)
        cycles.add_reading(cycle, ring, place, value, 0.0, 1.0)
    return cycle, ring


@pytest.mark.parametrize("level", [0, 1e5])
def test_a_cycle_is_the_median_of_its_last_laps_block_means(level):
    laps = level + np.random.default_rng(0).normal(size=(16, 24, 2)) + np.arange(24)[:, None]
    laps[12, 5] += 1e6
    means, place = laps.mean(axis=2)[-7:], new(cycles.Place)
    cycles.locate(*ring_of([*laps.ravel(), level], 24, 7), laps.size + 2 * 5.0, 1e9, place)
    assert place.usual == pytest.approx(np.median(means[:, 4:7], axis=0), abs=0.2)
    assert place.oldest == pytest.approx(means[0, 4:7], abs=0.2)


@pytest.mark.parametrize(("lag", "wander"), [(7, 0), (47, 0), (150, 0), (0, 0), (0, 1)])
def test_the_period_is_that_of_a_cycle_and_not_of_noise(lag, wander):
    rng, slots = np.random.default_rng(0), np.arange(2 * period.SLOTS + 21) // 2
    values = rng.normal(size=len(slots)) + wander * rng.normal(size=len(slots)).cumsum()
    values += 9 * (slots % lag < lag / 3) if lag else 0
    assert period.find_period(*ring_of(values, period.SLOTS, 1)) == lag


def test_months_and_days_are_those_of_the_calendar():
    for days in [
        *range(-800, 800),
        *range(10_900, 11_100),
        *range(47_400, 47_600),
    ]:  # around 2000 and 2100 too
        day = date(1970, 1, 1) + timedelta(days)
        assert months.month_and_day(float(days)) == ((day.month - 3) % 12, day.day - 1)


def plain_forecasts(values):
    """Exponential smoothing with Huber weights, and a gain that follows the signs of the errors."""
    level, gain, pull = np.median(values[6:9]), 0.5, 0.0
    for seen, value in enumerate(values[9:], start=10):
        deviation = yield level
        size = abs(value - level) / deviation
        last, pull = pull, np.clip((value - level) / deviation, -1, 1)
        level += gain * (value - level) * min(1, 2 / size) * np.clip((5 - size) / 3, 0, 1)
        gain = np.clip(gain + max(0.01, 1 / seen) * pull * last, 0.02, 1)


def test_the_plain_model_is_robust_exponential_smoothing():
    values = np.random.default_rng(0).normal(size=250) + 50 * (np.arange(250) % 40 == 39)
    state, plain, deviation = new(forecast.Forecast), plain_forecasts(values), None
    ring, moment, made = (
        np.zeros(forecast.RING_SLOTS, np.int16),
        new(forecast.Moment),
        new(forecast.Prediction),
    )
    for time, value in enumerate(values[:9]):
        forecast.open_with(state, ring, float(time), value)
    for time, value in enumerate(values[9:], start=9):
        scoring.set_moment(moment, float(time), 0.0, 0.0)
        forecast.predict(state, ring, moment, value, made)
        assert state.origin + state.unit * made.expected == pytest.approx(plain.send(deviation))
        deviation = state.unit * made.deviation
        forecast.correct(state, ring, moment, value, made)


def test_history_is_that_of_its_blocks():
    values, state = (
        np.random.default_rng(0).standard_t(2, 8 * 64 + 4 * 64 + 24 * 64 + 5),
        new(history.History),
    )
    history.start_history(state)
    for value in values:
        history.remember(state, value, 1.0, abs(value), abs(value), 64.0)
    tail = int(state.filled)
    blocks, kept = values[-16 * 64 - tail : -tail].reshape(16, 64), values[-16 * 64 - tail :]
    assert history.usual_reach(state) == pytest.approx(np.sort(abs(blocks).max(axis=1))[-2])
    assert history.usual_drift(state) == pytest.approx(np.median(abs(blocks).mean(axis=1)))
    state.extremes[history.MEAN_HIGH] = 1e9
    gap = history.novelty(state, kept.max() + 0.1 * np.ptp(kept), 0.0, 1.0)
    assert gap == pytest.approx(0.1 / history.NOVEL_GAP * math.sqrt(len(kept) / history.MATURE), 1e-5)
    assert history.novelty(state, 0.0, 0.0, 1.0) == 0


def test_a_magnitude_is_the_largest_weighted_mean():
    errors, state = np.random.default_rng(0).normal(size=100) + 2, new(magnitude.Magnitudes)
    state.scales = scales = [30, 20, 10, 1]
    state.gains = np.divide(magnitude.WEIGHTS, scales)
    means = [
        lfilter([rate], [1, rate - 1], errors) / scale
        for rate, scale in zip(magnitude.RATES, scales, strict=True)
    ]
    wanted = [max(row, key=abs) for row in np.transpose(means[:3]) * magnitude.WEIGHTS[:3]]
    assert [magnitude.magnitude(state, error, 0.0, True) for error in errors] == pytest.approx(wanted)


def test_fields_that_move_together_count_for_more():
    alone, together = np.array([[0.1, 2.4, 0.5, 0.2], [2.4, 2.4, 0.5, 1.2]])
    assert magnitude.row_magnitude(alone, 4) == pytest.approx(2.4 / 4**0.3)
    assert magnitude.row_magnitude(together, 4) == pytest.approx(2.4 * 4**0.3 * 2**0.2 / 4**0.3)


@pytest.mark.parametrize(("repeats", "times_rarity"), [(1, 0.2), (5, 1), (9, 1), (10, 1.25), (40, 1.75)])
def test_a_run_of_repeats_among_a_thousand_readings(repeats, times_rarity):
    state = new(sensors.Sensor)
    for time, value in enumerate([-1, *(i % 2 for i in range(1, 1001))] + [0] * (repeats - 1)):
        sensors.note_reading(state, float(time), float(value))
    assert sensors.stuck_score(state, 0.0, 1) == pytest.approx(3 * times_rarity)
    assert sensors.stuck_score(state, 0.0, 10) == pytest.approx(2 * times_rarity)
    assert sensors.stuck_score(state, 1.0, 1) == 0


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
    assert as_moment(time, "at")[0] == as_moments([time], "at")[0][0] == 1_704_067_200


@pytest.mark.parametrize(
    "time", [None, math.nan, math.inf, 1e300, pd.NaT, np.datetime64("NaT", "s")], ids=repr
)
def test_missing_times(time):
    assert math.isnan(as_moment(time, "at")[0])
    assert math.isnan(as_moments([time], "at")[0][0])

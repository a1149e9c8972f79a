"""What SeriesDetector finds, and what it leaves alone."""

import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river.datasets import WaterFlow

import streamrobust
from streamrobust.anomaly import SeriesDetector
from streamrobust.anomaly.answers import Answers
from streamrobust.anomaly.series.scoring import DETAILS, MAGNITUDE, step_many

MONDAY, DAY, WEEK = 1_704_067_200.0, 288, 2016  # in seconds, and in readings five minutes apart


def clock(count, step=300.0):
    return MONDAY + step * np.arange(count)


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def wave(count):
    return 30 * np.sin(2 * np.pi * np.arange(count) / DAY)


def answers(values, times=None, **parameters):
    """Return all that is made of one field."""
    count = len(values)
    expected, shares, margins = np.zeros((3, count, 1))
    arrays = {"expected": expected, "shares": shares, "margins": margins}
    out = Answers(threshold=3.0, scores=np.zeros(count), details=np.zeros((count, 1, DETAILS)), **arrays)
    times, table = clock(count) if times is None else times, np.asarray(values, float)[:, None]
    state = SeriesDetector(time="at", **parameters)._state
    state.fields.read({"x": 0.0}, state)
    step_many(state, times, np.zeros(count), table, 0, count, True, out)
    return out


def watch(values, times=None, **parameters):
    """Return the scores, expected values and margins of one field."""
    out = answers(values, times, **parameters)
    return out.scores, out.expected[:, 0], out.margins[:, 0]


def magnitudes(values, times=None):
    return abs(answers(values, times).details[:, 0, MAGNITUDE])


def steady_streams():
    """Yield six weeks each of (name, times, usual values, noise, its deviation)."""
    rng, count = np.random.default_rng(0), 6 * WEEK
    i, times, z = np.arange(count), clock(count), noise(count)
    hour, weekend = i % DAY / 12, i // DAY % 7 >= 5
    yield "white noise", times, 0 * i, z, 1
    yield "trend", times, 0.0025 * i, z, 1
    yield "random walk", times, np.cumsum(z) - z, z, 1
    yield "heavy tails", times, 0 * i, rng.standard_t(3, count), 4
    yield "quiet weekends", times, 0.002 * i + wave(count) - 20 * weekend, z, 1
    yield "edges inside bins", times, 60 * ((hour >= 8.25) & (hour < 17.75) & ~weekend), z, 1.5
    yield "hourly job", times, 40 * (i % 12 == 3) + wave(count), z, 1
    rate = 20 + 400 * np.sin(np.pi * i / DAY) ** 4 * (1 - 0.5 * weekend)
    yield "traffic", times, rate, rng.poisson(rate) - rate, np.sqrt(rate)
    yield "rounded", times, 0 * i, np.round(wave(count) / 10 + 0.3 * z), 0.6
    yield "every hour", clock(count, 3600), 30 * np.sin(np.pi * i / 12) - 20 * (i // 24 % 7 >= 5), z, 1
    yield "every day", clock(count, 86_400), 0.05 * i - 20 * (i % 7 >= 5), z, 1
    uneven = np.cumsum(rng.exponential(300, count))
    yield "uneven times", MONDAY + uneven, 30 * np.sin(2 * np.pi * uneven / 86_400), z, 1


@pytest.mark.parametrize("stream", list(steady_streams()), ids=lambda stream: stream[0])
def test_keeps_its_promise_and_finds_faults(stream):
    name, times, usual, errors, deviation = stream
    rng, count = np.random.default_rng(1), len(times)
    kept, late = rng.random(count) > 0.02, np.arange(count) >= count // 2
    clean = watch((usual + errors)[kept], times[kept])[0][late[kept]]
    assert (clean >= 3).mean() < 0.004
    assert 0.001 < (clean >= 2).mean() < (0.1 if name == "random walk" else 0.025)  # a walk drifts

    fault = rng.random(count) < 0.005
    values = usual + errors + 8 * deviation * fault * rng.choice([-1, 1], count)
    alerts = watch(values[kept], times[kept])[0] >= 3
    assert alerts[(late & fault)[kept]].mean() >= 0.9
    assert alerts[(late & ~fault)[kept]].mean() < 0.004


def test_rare_blips_do_not_make_the_band_as_wide_as_themselves():
    blips = 1e4 * (np.random.default_rng(0).random(WEEK) < 0.004)
    assert np.nanmedian(watch(noise(WEEK) + blips)[2]) < 400


def test_the_band_holds_normal_values():
    values = wave(3 * WEEK) + noise(3 * WEEK)
    _, expected, margins = (found[WEEK:] for found in watch(values))
    assert (abs(values[WEEK:] - expected) > margins).mean() < 0.003
    assert 3.2 < np.median(margins) < 4.5


def test_the_rate_holds_over_many_fields():
    table = np.c_[clock(10_000), noise((10_000, 12))]
    assert 0.0002 < (SeriesDetector(time=0).score_learn_many(table) >= 3).mean() < 0.003


def test_a_spike_is_one_alert_whose_score_keeps_growing():
    peaks = []
    for size in (6, 10, 1e3, 1e9, 1e308):
        values = noise(2100)
        values[2000] = size
        scores = watch(values)[0]
        assert np.flatnonzero(scores[2000:] >= 3).tolist() == [0]
        peaks.append(scores[2000])
    assert (np.diff(peaks) > 0).all()
    assert peaks[1] > 6


def test_a_large_fault_scores_high_however_often_it_has_come():
    values = noise(4000)
    values[300], values[500::500] = 1e9, 100
    assert watch(values)[0][500::500].min() > 3.5


def test_a_new_fault_ranks_above_a_familiar_one():
    values = noise(4000)
    values[500::500], values[3900] = 20, -20
    scores = watch(values)[0]
    assert 3.3 < scores[1500::500].min() < scores[1500::500].max() < scores[3900] - 2


def test_a_spike_in_a_huge_value():
    assert watch(1e12 + 0.01 * noise(3000) + 0.09 * (np.arange(3000) == 2500))[0][2500] > 3


def test_a_light_that_is_off_every_night_is_not_stuck():
    hour = (np.arange(5 * DAY) / 12 + 9) % 24
    assert (
        watch(np.where((hour > 6) & (hour < 20), 300 + 9 * noise(5 * DAY), 0))[0][DAY:] >= 3
    ).mean() < 0.004


def test_noise_depends_on_the_hour():
    is_night = np.arange(2 * WEEK) % DAY < 96
    margins = watch(noise(2 * WEEK) * np.where(is_night, 10, 1))[2][WEEK:]
    assert 8 < np.median(margins[is_night[WEEK:]]) / np.median(margins[~is_night[WEEK:]]) < 12


def test_a_period_of_its_own():
    i = np.arange(8000)
    values = 2 + 9 * (i % 47 < 14) + 0.2 * noise(8000)
    values[47 * 160 + 5] = 2
    scores = watch(values, clock(8000, 60))[0]
    assert scores[47 * 160 + 5] > 4
    assert (scores[3000:] >= 3).mean() < 0.004


@pytest.mark.parametrize("kind", ["datetimes", "text", "arrow"])
def test_cycles_follow_summer_time(kind):
    times = [datetime.fromtimestamp(t, ZoneInfo("Europe/Berlin")) for t in clock(94 * DAY)[80 * DAY :]]
    values = 60 * np.array([8 <= time.hour < 18 for time in times]) + noise(len(times))
    table = {
        "datetimes": lambda: pd.DataFrame({"at": pd.Series(times, dtype=object), "x": values}),
        "text": lambda: pa.table({"at": [time.isoformat() for time in times], "x": values}),
        "arrow": lambda: pa.table({"at": times, "x": values}),
    }[kind]()
    assert (SeriesDetector(time="at").score_learn_many(table)[10 * DAY :] >= 3).mean() < 0.004


@pytest.mark.parametrize("size", [5, 10, 1e6])
def test_a_shift_alerts_and_becomes_the_baseline(size):
    scores, expected, _ = watch(noise(3000) + size * (np.arange(3000) >= 2000))
    assert (scores[2000:2030] >= 3).mean() > 0.7
    assert abs(expected[2010]) < 1
    assert (scores[2050:] >= 3).mean() < 0.005
    assert abs(expected[2100] - size) < 1


def test_a_second_outage_is_still_news():
    values = noise(3000)
    values[1000:1020] -= 40
    values[2000:2020] -= 40
    assert watch(values)[0][2002:2020].min() > 3.5


def test_a_small_shift_shows_in_the_bias():
    assert watch(noise(2040) + 2 * (np.arange(2040) >= 2000))[0][2000:].max() >= 3


def test_a_daily_rise_that_does_not_come():
    i = np.arange(12 * DAY)
    is_day = (i % DAY >= 108) & (i % DAY < 216) & (i // DAY != 10)
    scores, expected, _ = watch(np.where(is_day, 80, 20) * (1 + 0.03 * noise(len(i))))
    assert scores[10 * DAY + 109] > 3  # an edge may come five minutes late
    assert expected[10 * DAY + 109] == pytest.approx(80, abs=5)


@pytest.mark.parametrize("weekend", [1, 0.6])
def test_a_weekly_dip_is_large_twice_and_then_a_schedule(weekend):
    day, slot = np.divmod(np.arange(39 * DAY), DAY)
    dip = np.isin(day, (16, 23, 30)) & (slot >= 144) & (slot < 168)
    values = (100 + wave(len(day))) * np.where(dip, 0.3, 1) * np.where(day % 7 >= 5, weekend, 1)
    assert set(day[(magnitudes(values + noise(len(day))) > 2) & (day > 7)]) == {16, 23}


@pytest.mark.parametrize(("moved", "is_large"), [(None, True), (-1, False), (1, False)])
def test_a_job_of_two_rows_may_move_a_row_but_not_be_skipped(moved, is_large):
    counts = np.zeros((24, DAY))
    counts[:, 24:26] = np.random.default_rng(0).poisson(900, (24, 2))
    counts[23] = 0 if moved is None else np.roll(counts[23], moved)
    assert (magnitudes(counts.ravel())[8 * DAY :].max() > 2.5) == is_large


@pytest.mark.parametrize("step", [3600, 86_400])
def test_the_last_day_of_each_month_is_learned(step):
    times = clock(500 * 86_400 // step, step)
    days = times.astype("M8[s]").astype("M8[D]")
    is_last, is_late = (days + 1).astype("M8[M]") != days.astype("M8[M]"), times > MONDAY + 150 * 86_400
    factors = np.where(is_last, 3, 1) + 2 * (days == np.datetime64("2025-03-12"))
    factors[days == np.datetime64("2025-04-30")] = 20
    large = magnitudes(1000 * factors + 50 * noise(len(times)), times) > 2
    assert set(days[large & is_late].astype(str)) == {"2025-03-12", "2025-04-30"}


@pytest.mark.parametrize("seed", range(6))
def test_with_a_row_a_day_a_wednesday_at_a_sundays_level_is_large(seed):
    day, wednesday = np.arange(300), 7 * (20 + 3 * seed) + 2
    values = np.where((day % 7 >= 5) | (day == wednesday), 400, 1000) * (1 + 0.05 * noise(300, seed))
    assert np.flatnonzero(magnitudes(values, clock(300, 86_400))[60:] > 2.2).tolist() == [wednesday - 60]


def test_a_change_that_is_negligible_against_the_level_has_no_magnitude():
    step = np.arange(1000) >= 800
    assert not answers(8e9 + 4096 * step).details[:, 0, :2].any()
    assert magnitudes(8e9 + 1e9 * step).max() > 2
    assert (
        magnitudes(8e9 + np.cumsum(100 + 200 * step + noise(1000))).max() > 2
    )  # a counter's level is its rate


def test_the_rate_holds_in_the_first_rows():
    assert np.mean([watch(noise(240, seed))[0] >= 3 for seed in range(200)]) < 0.0013


@pytest.mark.parametrize("order", [np.random.default_rng(0).permutation(240), np.arange(240)[::-1]])
def test_readings_in_any_order_of_time_are_judged(order):
    scores = watch(noise(240) + 36 * (np.arange(240) == 200), clock(240)[order])[0]
    assert scores.argmax() == 200
    assert scores[200] > 6
    assert scores[53:].all()


def test_a_stuck_sensor_teaches_nothing_and_does_not_hide_the_next():
    values = wave(4000) + noise(4000)
    values[2000:2100], values[3000:3020] = values[1999], values[2999]
    scores = watch(values)[0]
    for spell in (slice(2005, 2100), slice(3010, 3020)):
        assert (scores[spell] >= 3).all()
    assert (scores[2100:2140] >= 2).sum() <= 3


def test_a_field_that_often_repeats_is_not_stuck():
    flags = np.random.default_rng(0).random(5000) < 0.05
    assert watch(flags)[0][~flags].max() < 3


def test_a_counter_is_judged_by_its_rate():
    counts = np.random.default_rng(0).poisson(100, 3000)
    counts[2000] = 300
    total = np.cumsum(counts)
    total[2500:] -= total[2499]  # a restart
    kept = np.r_[:1000, 1400:3000]
    scores, expected = np.zeros((2, 3000))
    scores[kept], expected[kept], _ = watch(total[kept], clock(3000)[kept])
    assert scores[2000] > 6
    assert expected[2000] == pytest.approx(total[1999] + 100, abs=10)
    assert scores[[1400, 2001, 2500, 2501]].max() < 3


@pytest.mark.parametrize("disorder", ["repeated", "late", "far future", "gap"])
def test_times_out_of_order(disorder):
    i = np.arange(4000)
    i = {"repeated": i // 2, "late": i - 10 * (i % 20 == 1), "gap": i + 500 * (i > 3000)}.get(disorder, i)
    times, values = MONDAY + 300.0 * i, 30 * np.sin(2 * np.pi * i / DAY) + noise(4000)
    times[3000] += 1e9 * (disorder == "far future")
    values[3500] += 10
    alerts = watch(values, times)[0] >= 3
    assert alerts[3500]
    assert alerts[2000:].sum() < 10


def test_water_flow_alerts_on_its_four_stretches():
    detector, alerts = SeriesDetector(time="Time"), []
    for row, (x, flow) in enumerate(WaterFlow()):
        alerts += [row] * (detector.score_one(x | {"flow": flow}) >= 3)
        detector.learn_one(x | {"flow": flow})
    stretches = [range(92, 112), range(210, 228), range(328, 331), range(871, 891)]
    assert all(any(row in stretch for row in alerts) for stretch in stretches)
    assert sum(not any(row in stretch for stretch in stretches) for row in alerts) <= 3


@pytest.mark.parametrize("unit", [1e-300, 0.37, -1e295])
def test_any_unit_gives_the_same_scores(unit):
    values = wave(3000) + noise(3000) + 10 * (np.arange(3000) == 2500)
    assert watch(unit * values)[0] == pytest.approx(watch(values)[0], abs=1e-4)


def test_recovers_from_values_of_every_size():
    rng, values = np.random.default_rng(0), noise(4000)
    values[:300] = rng.choice([-1, 1], 300) * 10 ** rng.uniform(-300, 308, 300)
    values[3000] = 10
    scores = watch(values)[0]
    assert np.isfinite(scores).all()
    assert scores[3000] >= 3
    assert (scores[2000:] >= 3).mean() < 0.005


@pytest.mark.parametrize("first", [0, 3, 8, 12])
def test_a_sentinel_at_the_start_does_no_harm(first):
    values = noise(1000)
    values[first], values[800] = 1e308, 10
    assert watch(values)[0][800] >= 3


def test_streams_without_noise():
    assert not watch(np.full(3000, 5.0))[0].any()
    assert not watch(np.full(3000, math.nan))[0].any()
    assert watch(0.1 * np.arange(4000))[0].max() < 1
    assert watch(wave(2 * WEEK))[0][WEEK:].max() < 3
    assert watch(5.0 + (np.arange(1000) == 900))[0][900] > 4


def test_explains_and_spares_small_changes():
    table = pa.table({"at": clock(1000), "a": noise(1000), "b": 50 + noise(1000, 1), "c": [None] * 1000})
    event = {"at": MONDAY + 300_000, "a": 0.5, "b": 60, "c": None}
    strict, lenient = SeriesDetector(time="at"), SeriesDetector(time="at", min_change={"b": 15})
    strict.learn_many(table)
    lenient.learn_many(table)
    worst, other = strict.explain_one(event)
    assert (worst.field, worst.value, other.field) == ("b", 60, "a")
    assert worst.expected == pytest.approx(50, abs=0.5)
    assert worst.share > 0.95
    assert worst.share + other.share == pytest.approx(1)
    assert lenient.score_one(event) < 1 < 3 < strict.score_one(event)
    assert lenient.score_one(event | {"b": 70}) > 3


def test_the_warm_up_scores_nothing():
    scores = watch(noise(60))[0]
    assert np.flatnonzero(scores)[0] == 53


def test_every_way_to_pass_times_gives_the_same_scores():
    seconds, values = clock(900), wave(900) + noise(900)
    stamps = seconds.astype("M8[s]").astype("M8[us]")
    wanted = watch(values)[0].tolist()
    for table in (
        pa.table({"at": stamps, "x": values}),
        pa.table({"x": values, "at": pa.array(stamps, pa.timestamp("us", "Asia/Tokyo"))}),
        pa.record_batch({"at": (1000 * seconds).astype(int), "x": values}),
        pd.DataFrame({"at": pd.to_datetime(stamps, utc=True), "x": values}),
        pl.DataFrame({"at": stamps.astype(str), "x": values}),
    ):
        assert SeriesDetector(time="at").score_learn_many(table).tolist() == wanted
    detector, found = SeriesDetector(time="at"), []
    for row, (second, value) in enumerate(zip(seconds, values, strict=True)):
        event = {"at": datetime.fromtimestamp(second, UTC), "x": value}
        found.append(detector.score_one(event))
        detector.learn_one(event)
        if row % 400 == 0:
            detector = streamrobust.loads(streamrobust.dumps(detector))
    assert found == wanted


def test_bad_times():
    detector = SeriesDetector(time="at")
    detector.learn_many(pa.table({"at": clock(200), "x": noise(200)}))
    before = streamrobust.dumps(detector)
    with pytest.raises(ValueError, match=r"'at' must be a datetime.*'03/04/2024'"):
        detector.learn_one({"at": "03/04/2024", "x": 1, "new": 2})
    with pytest.raises(ValueError, match="has no 'at'"):
        detector.learn_one({"x": 1})
    with pytest.raises(ValueError, match="one column must be named 'at'"):
        detector.learn_many(pa.table({"x": [1.0]}))
    assert detector.score_one({"at": None, "x": 1e9}) == 0
    assert streamrobust.dumps(detector) == before


def test_memory_is_small_and_flat():
    detector, sizes = SeriesDetector(time=0), []
    for part in np.split(np.c_[clock(20_000), noise((20_000, 10))], [1000]):
        detector.learn_many(part)
        sizes.append(len(streamrobust.dumps(detector)))
    assert sizes[1] - sizes[0] < 100
    assert sizes[1] < 85_000


def test_a_field_that_has_gone_back_to_zero_is_expected_at_exactly_zero():
    detector = SeriesDetector(time="at")
    for minute in range(3000):
        detector.learn_one({"at": 1_700_000_000 + 60 * minute, "errors": minute % 7 * (20 < minute < 200)})
    assert detector.explain_one({"at": 1_700_000_000 + 60 * 3000, "errors": 50})[0].expected == 0
